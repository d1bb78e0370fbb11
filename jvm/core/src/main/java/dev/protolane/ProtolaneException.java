package dev.protolane;

/** Bad data, or a failure of a file or a GPU. Invalid options and schemas are {@link IllegalArgumentException}s. */
public class ProtolaneException extends RuntimeException {
  private static final long serialVersionUID = 1;

  ProtolaneException(String message) {
    super(message);
  }
}
