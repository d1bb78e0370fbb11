package dev.protolane;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;

/**
 * What the Spark extension needs of this package. <b>It is not part of the API</b>, and changes with the extension.
 *
 * <p>Types are Spark's JSON. Columns are given as {@code crates/jni/src/spark.rs} lays them out. A result is the
 * address of a {@code struct ArrowArray}, which the caller must {@link #free} once.
 */
public final class SparkBridge {
  private SparkBridge() {}

  /** The struct that a decoder of the {@code spark} dialect gives. */
  public static String rowType(Decoder decoder) {
    return decoder.handle.use(Native::sparkType);
  }

  /** Decodes a binary column. */
  public static long decode(Decoder decoder, byte[][] buffers, int count) {
    return decoder.withinBudget(() -> decoder.handle.use(own -> Native.sparkDecode(own, buffers, count)));
  }

  /** Frees a result. */
  public static void free(long array) {
    Native.freeArray(array);
  }

  /** The files that the command would read for a local path. */
  public static String[] findInputs(String path, String[] excluded) {
    return Native.findInputs(path, excluded);
  }

  /** The types of a schema's file, as a descriptor set. */
  public static byte[] compile(String path, String[] includes) {
    return Native.compile(path, includes);
  }

  /** The options of a schema, each name followed by its value. */
  public static List<String> options(ProtobufSchema schema) {
    return new ArrayList<>(Arrays.asList(schema.namesAndValues(Collections.emptyMap())));
  }

  /** As {@link ProtobufSchema#convert}, but an option may be repeated, and the descriptor set may be null. */
  public static String convert(byte[] descriptorSet, String[] namesAndValues, String[] inputs, String output) {
    return Native.convert(descriptorSet, namesAndValues, inputs, output);
  }

  /** Encodes structs as {@code to_protobuf} does, on any number of threads. */
  public static final class Encoder implements AutoCloseable {
    private final Handle handle;

    /** An {@link IllegalArgumentException} says why these structs must be left to Spark. */
    public Encoder(byte[] descriptorSet, String message, String sparkVersion, String rowType) {
      long encoder = Native.openSparkEncoder(descriptorSet, message, sparkVersion, rowType);
      handle = new Handle(encoder, Native::closeSparkEncoder);
    }

    /** A binary column, with a null for each row that is null or is left to Spark. */
    public long encode(byte[][] buffers, int count) {
      return handle.use(own -> Native.sparkEncode(own, buffers, count));
    }

    @Override
    public void close() {
      handle.close();
    }
  }
}
