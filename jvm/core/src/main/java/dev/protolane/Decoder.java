package dev.protolane;

import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import java.util.stream.LongStream;
import org.apache.arrow.c.ArrowSchema;
import org.apache.arrow.c.Data;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.vector.FieldVector;
import org.apache.arrow.vector.complex.StructVector;
import org.apache.arrow.vector.types.pojo.ArrowType;
import org.apache.arrow.vector.types.pojo.Field;
import org.apache.arrow.vector.types.pojo.FieldType;

/**
 * Decodes serialized messages to struct vectors. Any number of threads may use it. Closing it waits for their calls,
 * and later ones throw {@link IllegalStateException}.
 */
public final class Decoder implements AutoCloseable {
  /** What becomes of a bad row. */
  public enum Mode {
    /** A {@link BadRowException}. */
    FAIL_FAST,
    /** A null row. */
    PERMISSIVE
  }

  final Handle handle;
  private final GpuBudget budget;
  private volatile Field field;

  private Decoder(Builder builder) {
    Map<String, String> options = new HashMap<>();
    options.put("device", builder.device);
    options.put("on-error", builder.mode == Mode.PERMISSIVE ? "null" : "fail");
    if (builder.threads != null) {
      options.put("threads", builder.threads.toString());
    }
    budget = builder.budget;
    handle = new Handle(builder.schema.open(options, budget == null ? 0 : budget.shareBytes()), Native::close);
  }

  /** Starts choosing the options of a decoder. */
  public static Builder builder(ProtobufSchema schema) {
    return new Builder(Objects.requireNonNull(schema));
  }

  /** The struct that it makes of each row. */
  public Field field(BufferAllocator allocator) {
    if (field == null) {
      try (ArrowSchema schema = ArrowSchema.allocateNew(allocator)) {
        handle.run(decoder -> Native.describe(decoder, schema.memoryAddress()));
        List<Field> columns = Data.importField(allocator, schema, null).getChildren();
        field = new Field("rows", FieldType.nullable(ArrowType.Struct.INSTANCE), columns);
      }
    }
    return field;
  }

  /** A struct for each value of a binary vector, and a null for each null. The caller closes the result. */
  public StructVector decode(FieldVector rows, BufferAllocator allocator) {
    Vectors.Borrower<FieldVector> decode =
        (array, schema) ->
            Vectors.receive(
                allocator, field(allocator), out -> handle.run(decoder -> Native.decode(decoder, array, schema, out)));
    return (StructVector) withinBudget(() -> Vectors.lend(allocator, rows, decode));
  }

  /**
   * Decodes a binary column on its GPU, to struct columns there that hold its rows in order. The caller closes them.
   */
  public List<DeviceColumn> decode(DeviceColumn rows, BufferAllocator allocator) {
    Field own = field(allocator);
    long[] batches =
        withinBudget(() -> handle.use(decoder -> rows.handle.use(column -> Native.decodeColumn(decoder, column))));
    return Collections.unmodifiableList(
        LongStream.of(batches).mapToObj(batch -> new DeviceColumn(batch, own)).collect(Collectors.toList()));
  }

  <T> T withinBudget(Supplier<T> call) {
    return budget == null ? call.get() : budget.withShare(call);
  }

  @Override
  public void close() {
    handle.close();
  }

  /** The options of a decoder. */
  public static final class Builder {
    private final ProtobufSchema schema;
    private Mode mode = Mode.FAIL_FAST;
    private String device = "auto";
    private Integer threads;
    private GpuBudget budget;

    private Builder(ProtobufSchema schema) {
      this.schema = schema;
    }

    /** Default: {@link Mode#FAIL_FAST}. */
    public Builder mode(Mode mode) {
      this.mode = Objects.requireNonNull(mode);
      return this;
    }

    /**
     * One of {@code auto} (the default), {@code cpu}, {@code gpu} and {@code gpu:N}. Of several GPUs, as in
     * {@code gpu:0,1} or {@code gpu:all}, a decoder uses the first.
     */
    public Builder device(String device) {
      this.device = Objects.requireNonNull(device);
      return this;
    }

    /** The threads that its calls share. By default all decoders share one for each core. */
    public Builder threads(int threads) {
      this.threads = threads;
      return this;
    }

    /** Keeps its work on a GPU within a budget, which other decoders may share. */
    public Builder gpuBudget(GpuBudget budget) {
      this.budget = Objects.requireNonNull(budget);
      return this;
    }

    /** The decoder. If a GPU was asked for and none is usable, a {@link ProtolaneException} says why. */
    public Decoder build() {
      return new Decoder(this);
    }
  }
}
