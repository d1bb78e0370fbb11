package dev.protolane;

/** The first row that cannot be decoded. */
public final class BadRowException extends ProtolaneException {
  private static final long serialVersionUID = 1;

  private final long row;
  private final long offset;
  private final String path;

  BadRowException(String message, long row, long offset, String path) {
    super(message);
    this.row = row;
    this.offset = offset;
    this.path = path;
  }

  /** Its number in the vector or in its file, from 0. */
  public long row() {
    return row;
  }

  /** The position in the row of the field at fault. */
  public long offset() {
    return offset;
  }

  /** That field's dotted path. */
  public String path() {
    return path;
  }
}
