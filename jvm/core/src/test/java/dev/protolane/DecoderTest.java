package dev.protolane;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InvalidObjectException;
import java.io.ObjectInputStream;
import java.io.ObjectOutputStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.apache.arrow.memory.ArrowBuf;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.memory.RootAllocator;
import org.apache.arrow.vector.FieldVector;
import org.apache.arrow.vector.IntVector;
import org.apache.arrow.vector.VarBinaryVector;
import org.apache.arrow.vector.complex.StructVector;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledIfEnvironmentVariable;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;
import org.junit.jupiter.api.io.TempDir;

class DecoderTest {
  private static final Path EXAMPLES = Path.of("../../examples");
  /** An order with the id 7 and one item. */
  private static final String ORDER = "0807" + "2205" + "0a01611002";

  private final BufferAllocator allocator = new RootAllocator();

  /** This fails if any buffer has been left behind. */
  @AfterEach
  void closeAllocator() {
    allocator.close();
  }

  private static ProtobufSchema.Builder orders() {
    return ProtobufSchema.fromFile(EXAMPLES.resolve("orders.proto")).select("id", "items.sku");
  }

  private VarBinaryVector rows(int copies, String... hex) {
    VarBinaryVector rows = new VarBinaryVector("rows", allocator);
    for (int at = 0; at < copies * hex.length; at++) {
      if (hex[at % hex.length] != null) {
        rows.setSafe(at, HexFormat.of().parseHex(hex[at % hex.length]));
      }
    }
    rows.setValueCount(copies * hex.length);
    return rows;
  }

  private static List<String> drain(FieldVector vector) {
    try (vector) {
      return IntStream.range(0, vector.getValueCount()).mapToObj(at -> "" + vector.getObject(at)).toList();
    }
  }

  private static <T> List<Future<T>> inThreads(int count, Callable<T> task) {
    ExecutorService pool = Executors.newFixedThreadPool(count);
    List<Future<T>> results = IntStream.range(0, count).mapToObj(at -> pool.submit(task)).toList();
    pool.shutdown();
    return results;
  }

  @Test
  void badRowsAreNullOrNamed() {
    try (VarBinaryVector rows = rows(1, ORDER, null, "08012203" + "0a01ff", "");
        VarBinaryVector none = rows(0);
        Decoder permissive = Decoder.builder(orders().build()).mode(Decoder.Mode.PERMISSIVE).build();
        Decoder failing = Decoder.builder(orders().build()).build()) {
      List<String> expected =
          List.of("{\"id\":7,\"items\":[{\"sku\":\"a\"}]}", "null", "null", "{\"id\":0,\"items\":[]}");
      assertEquals(expected, drain(permissive.decode(rows, allocator)));
      assertEquals(List.of(), drain(permissive.decode(none, allocator)));
      BadRowException bad = assertThrows(BadRowException.class, () -> failing.decode(rows, allocator));
      assertEquals(List.of(2L, 4L, "items.sku"), List.of(bad.row(), bad.offset(), bad.path()));
    }
  }

  @Test
  void misuseIsExplained() {
    assertThrows(IllegalArgumentException.class, () -> ProtobufSchema.fromDescriptorSet(new byte[] {1}).build());
    assertThrows(IllegalArgumentException.class, () -> orders().select("nope").build());
    assertThrows(IllegalArgumentException.class, () -> orders().option("enums", "nope").build());
    assertThrows(ProtolaneException.class, () -> Decoder.builder(orders().build()).device("gpu:99").build());
    try (IntVector numbers = new IntVector("n", allocator);
        Decoder decoder = Decoder.builder(orders().build()).build()) {
      assertThrows(IllegalArgumentException.class, () -> decoder.decode(numbers, allocator));
    }
  }

  @Test
  void confluentIndexesCanBeLeftOut() {
    ProtobufSchema schema = orders().option("envelope", "confluent").option("confluent-indexes", "none").build();
    try (VarBinaryVector rows = rows(1, "0000000007" + ORDER);
        Decoder decoder = Decoder.builder(schema).build();
        StructVector decoded = decoder.decode(rows, allocator)) {
      assertEquals("7", decoded.getChild("id").getObject(0).toString());
    }
  }

  private static Object deserialize(String stored) throws IOException, ClassNotFoundException {
    return new ObjectInputStream(new ByteArrayInputStream(stored.getBytes(StandardCharsets.ISO_8859_1))).readObject();
  }

  @Test
  void aSchemaIsCheckedAgainWhenItIsDeserialized() throws Exception {
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    new ObjectOutputStream(bytes).writeObject(orders().build());
    String stored = bytes.toString(StandardCharsets.ISO_8859_1);
    assertEquals(orders().build(), deserialize(stored));
    assertThrows(InvalidObjectException.class, () -> deserialize(stored.replace("items.sku", "items.xyz")));
  }

  @Test
  void closingWhileOthersDecodeIsSafe() throws Exception {
    Decoder decoder = Decoder.builder(orders().build()).build();
    CountDownLatch calls = new CountDownLatch(200);
    Callable<IllegalStateException> untilClosed =
        () -> {
          try (VarBinaryVector rows = rows(100, ORDER)) {
            for (; ; calls.countDown()) {
              assertEquals(100, drain(decoder.decode(rows, allocator)).size());
            }
          } catch (IllegalStateException closed) {
            return closed;
          } finally {
            IntStream.range(0, 200).forEach(at -> calls.countDown());
          }
        };
    List<Future<IllegalStateException>> results = inThreads(4, untilClosed);
    calls.await();
    decoder.close();
    decoder.close();
    for (Future<IllegalStateException> result : results) {
      assertEquals("it has been closed", result.get().getMessage());
    }
  }

  private static long residentBytes() throws IOException {
    return 4096 * Long.parseLong(Files.readString(Path.of("/proc/self/statm")).split(" ")[1]);
  }

  @Test
  @EnabledOnOs(OS.LINUX)
  void nativeMemoryStaysFlatOverTenThousandBatches() throws IOException {
    try (VarBinaryVector rows = rows(2000, ORDER);
        Decoder decoder = Decoder.builder(orders().build()).build()) {
      long settled = 0;
      for (int batch = -3000; batch < 10_000; batch++) {
        settled = batch == 0 ? residentBytes() : settled;
        decoder.decode(rows, allocator).close();
      }
      // The batches have 260 MB in all.
      long growth = residentBytes() - settled;
      assertTrue(growth < 32 << 20, growth + " bytes");
    }
  }

  @Test
  void filesAreConverted(@TempDir Path folder) throws IOException {
    Path output = folder.resolve("out.jsonl");
    String stats = orders().build().convert(List.of(EXAMPLES.resolve("orders.bin")), output, Map.of("force", ""));
    assertTrue(stats.startsWith("{\"rows\":5,"), stats);
    assertEquals(5, Files.readAllLines(output).size());
  }

  @Test
  void encodingsCanBeChosen(@TempDir Path folder) throws IOException {
    List<Path> inputs = List.of(EXAMPLES.resolve("orders.bin"));
    Path output = folder.resolve("out.parquet");
    orders().build().convert(inputs, output, Map.of("encodings", "compatible"));
    long compatible = Files.size(output);
    orders().build().convert(inputs, output, Map.of("encodings", "compact", "force", ""));
    assertTrue(Files.size(output) < compatible);
  }

  @Test
  void filesAreConvertedToAFolder(@TempDir Path parent) throws IOException {
    Path folder = parent.resolve("out");
    orders().build().convertToFolder(List.of(EXAMPLES.resolve("orders.bin")), folder, Map.of("file-size", "1MB"));
    try (Stream<Path> files = Files.list(folder)) {
      assertEquals(1, files.filter(file -> file.toString().endsWith(".parquet")).count());
    }
  }

  @Test
  void noOutputReplacesTheSchemaAndNamesAreEscaped(@TempDir Path folder) throws IOException {
    Path file = Files.writeString(folder.resolve("m.proto"), "syntax = 'proto3'; message M { int32 a = 1; }");
    ProtobufSchema schema = ProtobufSchema.fromFile(file).build();
    List<Path> inputs = List.of(Files.write(folder.resolve("in\u001b.bin"), new byte[] {1, 8}));
    Path output = folder.resolve("out.jsonl");
    Map<String, String> options = Map.of("rejects", file.toString(), "force", "");
    assertThrows(IllegalArgumentException.class, () -> schema.convert(inputs, output, options));
    String message = assertThrows(BadRowException.class, () -> schema.convert(inputs, output, Map.of())).getMessage();
    assertTrue(message.contains("{1b}.bin"), message);
  }

  @Test
  void errorsNameOptionsAsTheMapsDo() {
    ProtobufSchema.Builder builder = orders().option("spark-version", "4.0");
    String message = assertThrows(IllegalArgumentException.class, builder::build).getMessage();
    assertEquals("`option` and `spark-version` need `dialect=spark`", message);
  }

  private List<String> throughTheDeviceInterface(DeviceColumn column) {
    try (ArrowBuf struct = allocator.buffer(DeviceColumn.STRUCT_BYTES)) {
      column.exportTo(struct.memoryAddress());
      column.close();
      try (DeviceColumn borrowed = DeviceColumn.importFrom(struct.memoryAddress(), column.field(), allocator)) {
        return drain(borrowed.download(allocator));
      }
    }
  }

  @Test
  @EnabledIfEnvironmentVariable(named = "PROTOLANE_TEST_GPU", matches = ".+")
  void eightThreadsDecodeOnAGpuUnderOneBudget() throws Exception {
    Decoder.Builder builder = Decoder.builder(orders().build()).mode(Decoder.Mode.PERMISSIVE);
    try (VarBinaryVector rows = rows(100_000, ORDER, null, "08", "0809");
        DeviceColumn column = DeviceColumn.upload(rows, 0, allocator);
        Decoder onCpu = builder.device("cpu").build();
        Decoder onGpu = builder.device("gpu").gpuBudget(new GpuBudget(32 << 20)).build()) {
      int expected = drain(onCpu.decode(rows, allocator)).hashCode();
      Callable<Integer> decode =
          () -> {
            List<DeviceColumn> batches = onGpu.decode(column, allocator);
            assertTrue(batches.size() > 1, "the budget should split the rows");
            int hash = 1;
            for (DeviceColumn batch : batches) {
              for (String row : throughTheDeviceInterface(batch)) {
                hash = 31 * hash + row.hashCode();
              }
            }
            return hash;
          };
      for (Future<Integer> result : inThreads(8, decode)) {
        assertEquals(expected, result.get());
      }
      try (StructVector fromHost = onGpu.decode(rows, allocator)) {
        assertEquals(rows.getValueCount() / 2, fromHost.getNullCount());
      }
    }
  }
}
