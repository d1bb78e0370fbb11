package dev.protolane;

import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.vector.FieldVector;
import org.apache.arrow.vector.types.pojo.Field;

/** An Arrow array in GPU memory, which passes to and from other libraries through Arrow's C device interface. */
public final class DeviceColumn implements AutoCloseable {
  /** The size of a {@code struct ArrowDeviceArray}. */
  public static final int STRUCT_BYTES = 128;

  final Handle handle;
  private final Field field;

  DeviceColumn(long address, Field field) {
    handle = new Handle(address, Native::closeColumn);
    this.field = field;
  }

  /** Takes over the valid {@code struct ArrowDeviceArray} of {@code field} at an address, with no copy. */
  public static DeviceColumn importFrom(long address, Field field, BufferAllocator allocator) {
    long column = Vectors.withSchema(allocator, field, schema -> Native.importColumn(nonNull(address), schema));
    return new DeviceColumn(column, field);
  }

  /** Copies a vector to the GPU with this ordinal. */
  public static DeviceColumn upload(FieldVector vector, int ordinal, BufferAllocator allocator) {
    long column = Vectors.lend(allocator, vector, (array, schema) -> Native.upload(ordinal, array, schema));
    return new DeviceColumn(column, vector.getField());
  }

  /** Writes a {@code struct ArrowDeviceArray} at an address. It shares this column's memory, and may outlive it. */
  public void exportTo(long address) {
    handle.run(column -> Native.exportColumn(column, nonNull(address)));
  }

  /** A copy in host memory, which the caller closes. */
  public FieldVector download(BufferAllocator allocator) {
    return Vectors.receive(allocator, field, out -> handle.run(column -> Native.download(column, out)));
  }

  /** Its type. */
  public Field field() {
    return field;
  }

  /** How many values it has. */
  public long length() {
    return handle.use(Native::columnLength);
  }

  @Override
  public void close() {
    handle.close();
  }

  private static long nonNull(long address) {
    if (address == 0) {
      throw new IllegalArgumentException("the address is null");
    }
    return address;
  }
}
