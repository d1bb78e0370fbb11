package dev.protolane;

import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;

/** The library in crates/jni, which is loaded from this jar. */
final class Native {
  static {
    String library = System.mapLibraryName("protolane_jni");
    String platform = System.getProperty("os.name") + "-" + System.getProperty("os.arch");
    try (InputStream stored = Native.class.getResourceAsStream(platform + "/" + library)) {
      if (stored == null) {
        throw new UnsatisfiedLinkError("this protolane jar has no native library for " + platform);
      }
      Path folder = Files.createTempDirectory("protolane");
      Path copy = folder.resolve(library);
      try {
        Files.copy(stored, copy, StandardCopyOption.REPLACE_EXISTING);
        System.load(copy.toAbsolutePath().toString());
      } finally {
        Files.deleteIfExists(copy);
        Files.delete(folder);
      }
    } catch (IOException cause) {
      throw new UnsatisfiedLinkError("protolane's native library cannot be unpacked: " + cause);
    }
  }

  private Native() {}

  static native byte[] compile(String path, String[] includes);

  /** Here and in {@link #convert}, each name of an option is followed by its value. */
  static native long open(byte[] descriptorSet, String[] options, long gpuMemory);

  static native void close(long decoder);

  static native void describe(long decoder, long outSchema);

  static native void decode(long decoder, long array, long schema, long outArray);

  static native long[] decodeColumn(long decoder, long column);

  static native long upload(int ordinal, long array, long schema);

  static native void download(long column, long outArray);

  static native long importColumn(long deviceArray, long schema);

  static native void exportColumn(long column, long outDeviceArray);

  static native long columnLength(long column);

  static native void closeColumn(long column);

  /** The descriptor set is null when a registry or a preset gives the types. */
  static native String convert(byte[] descriptorSet, String[] options, String[] inputs, String output);

  static native String[] findInputs(String path, String[] excluded);

  static native String sparkType(long decoder);

  static native long sparkDecode(long decoder, byte[][] buffers, int count);

  static native long openSparkEncoder(byte[] descriptorSet, String message, String sparkVersion, String rowType);

  static native void closeSparkEncoder(long encoder);

  static native long sparkEncode(long encoder, byte[][] buffers, int count);

  static native void freeArray(long array);
}
