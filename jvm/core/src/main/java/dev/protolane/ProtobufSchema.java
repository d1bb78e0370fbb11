package dev.protolane;

import java.io.File;
import java.io.InvalidObjectException;
import java.io.Serializable;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.stream.Stream;

/** A message type and how it maps to columns. It is immutable, and checked when it is built or deserialized. */
public final class ProtobufSchema implements Serializable {
  private static final long serialVersionUID = 1;

  private final byte[] descriptorSet;
  /** Each option as {@code --name=value}. This is the serialized form. */
  private final String[] flags;
  /** The options that name the schema's file and its folders of imports, so that no output replaces those files. */
  private final transient List<String> origin;

  private ProtobufSchema(byte[] descriptorSet, String[] flags, List<String> origin) {
    this.origin = origin;
    this.descriptorSet = descriptorSet.clone();
    this.flags = flags.clone();
    Native.close(open(Collections.singletonMap("device", "cpu"), 0));
  }

  /** Starts from a serialized {@code FileDescriptorSet}. */
  public static Builder fromDescriptorSet(byte[] descriptorSet) {
    return new Builder(descriptorSet.clone(), Collections.emptyList());
  }

  /** Starts from a {@code .proto} file, whose imports lie beside it or under {@code includes}, or a descriptor set. */
  public static Builder fromFile(Path file, Path... includes) {
    String[] folders = Stream.of(includes).map(Path::toString).toArray(String[]::new);
    List<String> origin = new ArrayList<>(Arrays.asList("schema", file.toString()));
    for (String folder : folders) {
      origin.addAll(Arrays.asList("include", folder));
    }
    return new Builder(Native.compile(file.toString(), folders), origin);
  }

  /** The schema's types, as a serialized {@code FileDescriptorSet}. */
  public byte[] descriptorSet() {
    return descriptorSet.clone();
  }

  /**
   * Converts files of records to one Parquet, Arrow or JSON lines file, as the command does.
   *
   * @param options the command's other flags without their dashes, such as {@code compression} and {@code on-error}.
   *     A switch, such as {@code force}, takes {@code "true"} or the empty string.
   * @return the run's stats, as JSON
   */
  public String convert(List<Path> inputs, Path output, Map<String, String> options) {
    return convert(inputs, output.toString(), options);
  }

  /**
   * As {@link #convert}, to a folder of Parquet files that appears whole or not at all. The option {@code file-size}
   * says about how much goes in each file.
   */
  public String convertToFolder(List<Path> inputs, Path folder, Map<String, String> options) {
    return convert(inputs, folder.toAbsolutePath() + File.separator, options);
  }

  private String convert(List<Path> inputs, String output, Map<String, String> options) {
    Map<String, String> own = new HashMap<>(options);
    // The stats are returned, and not written to a file.
    own.remove("stats");
    String[] paths = inputs.stream().map(Path::toString).toArray(String[]::new);
    List<String> texts = new ArrayList<>(Arrays.asList(namesAndValues(own)));
    if (!own.containsKey("schema")) {
      texts.addAll(origin);
    }
    return Native.convert(descriptorSet, texts.toArray(new String[0]), paths, output);
  }

  long open(Map<String, String> options, long gpuMemory) {
    return Native.open(descriptorSet, namesAndValues(options), gpuMemory);
  }

  /** This schema's options and then the given ones, each name followed by its value. */
  String[] namesAndValues(Map<String, String> more) {
    List<String> texts = new ArrayList<>();
    for (String flag : flags) {
      int equals = flag.indexOf('=');
      if (!flag.startsWith("--") || equals < 0) {
        throw new IllegalArgumentException(flag + " is not an option");
      }
      texts.add(flag.substring(2, equals));
      texts.add(flag.substring(equals + 1));
    }
    for (Map.Entry<String, String> option : more.entrySet()) {
      texts.add(option.getKey());
      texts.add(Objects.requireNonNull(option.getValue()));
    }
    return texts.toArray(new String[0]);
  }

  private Object readResolve() throws InvalidObjectException {
    try {
      return new ProtobufSchema(descriptorSet, flags, Collections.emptyList());
    } catch (RuntimeException cause) {
      throw new InvalidObjectException("the schema is invalid: " + cause.getMessage());
    }
  }

  @Override
  public boolean equals(Object other) {
    if (!(other instanceof ProtobufSchema)) {
      return false;
    }
    ProtobufSchema schema = (ProtobufSchema) other;
    return Arrays.equals(flags, schema.flags) && Arrays.equals(descriptorSet, schema.descriptorSet);
  }

  @Override
  public int hashCode() {
    return 31 * Arrays.hashCode(flags) + Arrays.hashCode(descriptorSet);
  }

  @Override
  public String toString() {
    return String.join(" ", flags);
  }

  /** Chooses the message and its columns. */
  public static final class Builder {
    private static final List<String> MAPPING =
        Arrays.asList("any", "confluent-indexes", "defaults", "dialect", "enums", "envelope", "maps", "max-recursion",
          "spark-version", "time-unit");

    private final byte[] descriptorSet;
    private final List<String> flags = new ArrayList<>();
    private final List<String> origin;

    private Builder(byte[] descriptorSet, List<String> origin) {
      this.origin = origin;
      this.descriptorSet = descriptorSet;
    }

    /** The rows' message, by its full or unique short name. Optional when the schema has only one. */
    public Builder message(String name) {
      flags.add("--message=" + name);
      return this;
    }

    /** Builds only these dotted paths. */
    public Builder select(String... paths) {
      Stream.of(paths).forEach(path -> flags.add("--select=" + path));
      return this;
    }

    /** One of the command's flags for columns, without its dashes, such as {@code enums} or {@code dialect}. */
    public Builder option(String name, String value) {
      if (!MAPPING.contains(name)) {
        throw new IllegalArgumentException(name + " is not one of " + MAPPING);
      }
      flags.add("--" + name + "=" + value);
      return this;
    }

    /** An option of Spark's {@code from_protobuf}, for the {@code spark} dialect. The decoder has the mode. */
    public Builder sparkOption(String key, String value) {
      if (key.equalsIgnoreCase("mode")) {
        throw new IllegalArgumentException("the mode is an option of the decoder");
      }
      flags.add("--option=" + key + "=" + value);
      return this;
    }

    /** The schema, or an {@link IllegalArgumentException} that says what is wrong. */
    public ProtobufSchema build() {
      return new ProtobufSchema(descriptorSet, flags.toArray(new String[0]), origin);
    }
  }
}
