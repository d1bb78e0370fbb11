package dev.protolane;

import java.util.function.LongConsumer;
import java.util.function.LongFunction;
import org.apache.arrow.c.ArrowArray;
import org.apache.arrow.c.ArrowSchema;
import org.apache.arrow.c.Data;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.vector.FieldVector;
import org.apache.arrow.vector.types.pojo.Field;

/** Moves vectors through Arrow's C data interface, and releases its structs on every path. */
final class Vectors {
  interface Borrower<T> {
    T take(long array, long schema);
  }

  private Vectors() {}

  static <T> T withSchema(BufferAllocator allocator, Field field, LongFunction<T> call) {
    try (ArrowSchema schema = ArrowSchema.allocateNew(allocator)) {
      Data.exportField(allocator, field, null, schema);
      try {
        return call.apply(schema.memoryAddress());
      } finally {
        schema.release();
      }
    }
  }

  static <T> T lend(BufferAllocator allocator, FieldVector vector, Borrower<T> borrower) {
    try (ArrowArray array = ArrowArray.allocateNew(allocator)) {
      Data.exportVector(allocator, vector, null, array);
      try {
        return withSchema(allocator, vector.getField(), schema -> borrower.take(array.memoryAddress(), schema));
      } finally {
        // This does nothing once the borrower has taken the array over.
        array.release();
      }
    }
  }

  /** A vector of the array that {@code fill} writes at the address that it is given. */
  static FieldVector receive(BufferAllocator allocator, Field field, LongConsumer fill) {
    FieldVector vector = field.createVector(allocator);
    try (ArrowArray array = ArrowArray.allocateNew(allocator)) {
      fill.accept(array.memoryAddress());
      Data.importIntoVector(allocator, array, vector, null);
      return vector;
    } catch (RuntimeException failure) {
      vector.close();
      throw failure;
    }
  }
}
