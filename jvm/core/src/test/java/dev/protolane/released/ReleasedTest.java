package dev.protolane.released;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.protolane.BadRowException;
import dev.protolane.Decoder;
import dev.protolane.DeviceColumn;
import dev.protolane.GpuBudget;
import dev.protolane.ProtobufSchema;
import dev.protolane.ProtolaneException;
import java.io.IOException;
import java.io.ObjectInputStream;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.memory.RootAllocator;
import org.apache.arrow.vector.FieldVector;
import org.apache.arrow.vector.VarBinaryVector;
import org.apache.arrow.vector.complex.StructVector;
import org.apache.arrow.vector.types.pojo.Field;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/**
 * The API of release 0.1.0, from outside its package. Additions need no change here, and a change that needs one breaks
 * users' programs: leave this file as it is.
 */
class ReleasedTest {
  private static final Path EXAMPLES = Path.of("../../examples");
  private static final List<Path> INPUTS = List.of(EXAMPLES.resolve("orders.bin"));

  private static ProtobufSchema.Builder orders() {
    return ProtobufSchema.fromFile(EXAMPLES.resolve("orders.proto"), EXAMPLES).message("Order");
  }

  /** A compiled program links by the exact types of the parameters and the result. */
  private static void has(Class<?> owner, boolean isStatic, Class<?> result, String name, Class<?>... parameters)
      throws NoSuchMethodException {
    Method method = owner.getMethod(name, parameters);
    assertEquals(result, method.getReturnType(), name);
    assertEquals(isStatic, Modifier.isStatic(method.getModifiers()), name);
    assertEquals(0, method.getExceptionTypes().length, name);
  }

  @Test
  void methodsKeepTheirSignatures() throws NoSuchMethodException {
    Class<?> schema = ProtobufSchema.class;
    Class<?> schemaBuilder = ProtobufSchema.Builder.class;
    has(schema, true, schemaBuilder, "fromDescriptorSet", byte[].class);
    has(schema, true, schemaBuilder, "fromFile", Path.class, Path[].class);
    has(schema, false, byte[].class, "descriptorSet");
    has(schema, false, String.class, "convert", List.class, Path.class, Map.class);
    has(schemaBuilder, false, schemaBuilder, "message", String.class);
    has(schemaBuilder, false, schemaBuilder, "select", String[].class);
    has(schemaBuilder, false, schemaBuilder, "option", String.class, String.class);
    has(schemaBuilder, false, schemaBuilder, "sparkOption", String.class, String.class);
    has(schemaBuilder, false, schema, "build");

    Class<?> builder = Decoder.Builder.class;
    has(Decoder.class, true, builder, "builder", schema);
    has(Decoder.class, false, Field.class, "field", BufferAllocator.class);
    has(Decoder.class, false, StructVector.class, "decode", FieldVector.class, BufferAllocator.class);
    has(Decoder.class, false, List.class, "decode", DeviceColumn.class, BufferAllocator.class);
    has(Decoder.class, false, void.class, "close");
    has(builder, false, builder, "mode", Decoder.Mode.class);
    has(builder, false, builder, "device", String.class);
    has(builder, false, builder, "threads", int.class);
    has(builder, false, builder, "gpuBudget", GpuBudget.class);
    has(builder, false, Decoder.class, "build");
    GpuBudget.class.getConstructor(long.class);

    Class<?> column = DeviceColumn.class;
    has(column, true, column, "importFrom", long.class, Field.class, BufferAllocator.class);
    has(column, true, column, "upload", FieldVector.class, int.class, BufferAllocator.class);
    has(column, false, void.class, "exportTo", long.class);
    has(column, false, FieldVector.class, "download", BufferAllocator.class);
    has(column, false, Field.class, "field");
    has(column, false, long.class, "length");
    has(column, false, void.class, "close");
    assertTrue(AutoCloseable.class.isAssignableFrom(column));
    assertEquals(128, DeviceColumn.STRUCT_BYTES);

    has(BadRowException.class, false, long.class, "row");
    has(BadRowException.class, false, long.class, "offset");
    has(BadRowException.class, false, String.class, "path");
    assertTrue(ProtolaneException.class.isAssignableFrom(BadRowException.class));
    assertTrue(RuntimeException.class.isAssignableFrom(ProtolaneException.class));
  }

  private static String decode(Decoder.Builder builder, String hex) {
    try (BufferAllocator allocator = new RootAllocator();
        VarBinaryVector rows = new VarBinaryVector("rows", allocator);
        Decoder decoder = builder.build()) {
      rows.setSafe(0, HexFormat.of().parseHex(hex));
      rows.setValueCount(1);
      try (StructVector decoded = decoder.decode(rows, allocator)) {
        return String.valueOf(decoded.getObject(0));
      }
    }
  }

  @Test
  void optionsKeepTheirNames() {
    ProtobufSchema.Builder options = orders().select("id").option("envelope", "skip:1").option("enums", "number");
    options.option("defaults", "all").option("maps", "list").option("time-unit", "ns").option("max-recursion", "3");
    ProtobufSchema schema = options.option("any", "json").option("dialect", "protobuf").build();
    Decoder.Builder builder = Decoder.builder(schema).device("cpu").threads(1).gpuBudget(new GpuBudget(16 << 20));
    assertEquals("{\"id\":7}", decode(builder, "ff0807"));
    assertEquals("null", decode(builder.mode(Decoder.Mode.PERMISSIVE), "ff08"));
    builder.mode(Decoder.Mode.FAIL_FAST);
    assertEquals("id", assertThrows(BadRowException.class, () -> decode(builder, "ff08")).path());
    assertThrows(IllegalArgumentException.class, () -> builder.device("no-such-device").build());
    assertThrows(IllegalArgumentException.class, () -> orders().option("no-such-option", "1").build());
  }

  @Test
  void aStoredSchemaIsRead() throws IOException, ClassNotFoundException {
    ProtobufSchema stored;
    try (ObjectInputStream in = new ObjectInputStream(getClass().getResourceAsStream("/released-schema.ser"))) {
      stored = (ProtobufSchema) in.readObject();
    }
    ProtobufSchema.Builder same = ProtobufSchema.fromDescriptorSet(stored.descriptorSet()).message("Order");
    same.select("id", "items.sku").option("dialect", "spark").option("spark-version", "4.0");
    assertNotEquals(same.build(), stored);
    same.sparkOption("emit.default.values", "true");
    assertEquals(same.build(), stored);
    assertEquals(same.build().hashCode(), stored.hashCode());
    assertTrue(stored.toString().contains("--select=items.sku"), stored.toString());
    assertEquals("{\"id\":0,\"items\":[{\"sku\":\"a\"}]}", decode(Decoder.builder(stored), "22030a0161"));
  }

  @Test
  void convertTakesTheCommandsFlags(@TempDir Path folder) throws IOException {
    ProtobufSchema schema = orders().build();
    Path lines = Files.createFile(folder.resolve("out.jsonl"));
    assertThrows(IllegalArgumentException.class, () -> schema.convert(INPUTS, lines, Map.of()));
    Map<String, String> options = new HashMap<>();
    options.putAll(Map.of("force", "", "select", "id,items.sku", "nest", "order", "limit", "2", "on-error", "skip"));
    options.putAll(Map.of("framing", "delimited", "max-message-size", "1MB", "memory-limit", "0.5GiB"));
    options.putAll(Map.of("device", "cpu", "threads", "1", "engine", "table", "enums", "number"));
    options.putAll(Map.of("compression", "zstd", "row-group-rows", "1", "page-rows", "1"));
    options.put("rejects", folder.resolve("bad.jsonl").toString());
    assertTrue(schema.convert(INPUTS, lines, options).contains("\"rows\":2,"));
    assertTrue(Files.readAllLines(lines).get(1).startsWith("{\"order\":{\"id\":"));
    assertTrue(Files.exists(folder.resolve("bad.jsonl")));

    Path table = folder.resolve("out.parquet");
    Map<String, String> spark = Map.of("dialect", "spark", "option", "mode=PERMISSIVE");
    assertTrue(schema.convert(INPUTS, table, spark).contains("\"rows\":5,"));
    assertThrows(IllegalArgumentException.class, () -> schema.convert(INPUTS, table, Map.of("no-such-flag", "1")));
    List<Path> missing = List.of(folder.resolve("missing.bin"));
    assertThrows(ProtolaneException.class, () -> schema.convert(missing, table, Map.of("force", "")));
  }
}
