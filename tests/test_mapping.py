"""Column types, the mapping options, JSON text, and very deep or wide schemas."""

import json
import random

import pyarrow as pa
import pytest
from generate import TEXTS
from google.protobuf import json_format
from harness import M, compile_proto, convert, json_lines, load, proto, read, records, run, stats
from oracle import table_rows
from wire import field, varint


def decode(rows, *flags, **options):
    return table_rows(convert(records(rows), *M, *flags, **options))


def time_field(number, seconds, nanos=0):
    return field(number, 2, field(1, 0, varint(seconds)) + field(2, 0, varint(nanos)))


def list_of(kind):
    return pa.list_(pa.field("element", kind, nullable=False))


@pytest.mark.parametrize("output", ["out.parquet", "out.arrow"])
def test_column_types(output):
    key, value = pa.field("key", pa.string(), nullable=False), pa.field("value", pa.int32(), nullable=False)
    types = {
        **dict.fromkeys(["int32", "sint32", "sfixed32", "E", "google.protobuf.Int32Value"], pa.int32()),
        **dict.fromkeys(["int64", "sint64", "sfixed64"], pa.int64()),
        **dict.fromkeys(["uint32", "fixed32"], pa.uint32()),
        **dict.fromkeys(["uint64", "fixed64"], pa.uint64()),
        **dict.fromkeys(["string", "E", "google.protobuf.Struct"], pa.string()),
        **dict.fromkeys(["bytes", "M"], pa.binary()),
        "float": pa.float32(),
        "double": pa.float64(),
        "bool": pa.bool_(),
        "repeated M": list_of(pa.binary()),
        "map<string, int32>": pa.map_(key, value),
        "google.protobuf.Empty": pa.struct([("_present", pa.bool_())]),
        "google.protobuf.Any": pa.struct([("type_url", pa.string()), ("value", pa.binary())]),
        "google.protobuf.Timestamp": pa.timestamp("us", "UTC"),
        "google.protobuf.Duration": pa.duration("us"),
    }
    proto("enum E { A = 0; } message M {" + "".join(f"{kind} f{i} = {i};" for i, kind in enumerate(types, 1)) + "}")
    schema = convert(records([""]), *M, "--max-recursion", 1, output=output).schema
    assert schema == pa.schema((f"f{i}", kind) for i, kind in enumerate(types.values(), 1))
    assert schema.field(list(types).index("repeated M")).type.value_field.name == "element"
    assert convert(records([]), *M, "--max-recursion", 1, output=output).schema == schema
    proto("message M { map<string, int32> m = 1; }")
    assert convert(records([]), *M, "--maps", "list", output=output).schema.types == [list_of(pa.struct([key, value]))]


def test_times_at_the_ends_of_the_calendar():
    proto("message M { google.protobuf.Timestamp t = 1; }")
    rows = [time_field(1, -62135596800), time_field(1, 253402300799, 999_999_999)]
    assert decode(rows) == [{"t": -62135596800_000000}, {"t": 253402300799_999999}]
    assert stats()["times_truncated"] == 1 and stats()["warnings"]
    assert decode(rows, "--time-unit", "ns", "--on-error", "skip") == []


def test_repairs_are_counted():
    proto("message M { optional string s = 1; }", "proto2")
    assert decode(["0a 01 ff", "0a 01 ff 0a 01 61", "0a 01 ff 08"], "--on-error", "skip") == [
        {"s": "\ufffd"},
        {"s": "a"},
    ]
    assert decode(["0a 01 ff", "0a 01 61"]) == [{"s": "\ufffd"}, {"s": "a"}]
    assert stats()["strings_repaired"] == 1


def test_map_keys_stay_unique_after_repair():
    proto("message M { map<string, int32> m = 1; }", "proto2")
    assert decode(["0a 05 0a 01 ff 10 01 0a 05 0a 01 fe 10 02"]) == [{"m": [{"key": "\ufffd", "value": 2}]}]


def test_extension_names():
    proto(
        """message M { optional int32 a = 1; extensions 100 to 200; }
        message X { extend M { optional int32 a = 101; } } extend M { optional int32 z = 100; }""",
        "proto2",
    )
    assert convert(records([""]), *M, "--message", "M").column_names == ["a", "z", "X.a"]


def test_select_checks_other_fields_for_framing_only():
    proto("message M { message I { int32 x = 1; string y = 2; } repeated I i = 1; oneof o { int32 a = 2; I b = 3; } }")
    rows = ["0a 05 08 01 12 01 ff 10 07 1a 01 ff", "10 07", "1a 05"]
    assert decode(rows, "--select", "a,i.x", "--on-error", "skip") == [{"i": [{"x": 1}], "a": None}, {"i": [], "a": 7}]


def test_bytes_past_the_cut_are_joined_and_not_inspected():
    proto("message M { M m = 1; }")
    assert decode(["0a 01 ff 0a 02 08 01", "0a 00", ""], "--max-recursion", 1) == [
        {"m": b"\xff\x08\x01"},
        {"m": b""},
        {"m": None},
    ]


def random_json(rng, depth=0):
    kind = rng.randrange(4 if depth < 3 else 2)
    if kind == 2:
        return [random_json(rng, depth + 1) for _ in range(rng.randrange(4))]
    if kind == 3:
        return {rng.choice(TEXTS): random_json(rng, depth + 1) for _ in range(rng.randrange(4))}
    return rng.choice([None, True, False, 0, -1.5, 1e300, 5e-324, 2**53, rng.random(), *TEXTS])


def test_struct_value_and_list_value_match_json_format():
    proto("message M { google.protobuf.Struct s = 1; google.protobuf.Value v = 2; google.protobuf.ListValue l = 3; }")
    cls, rng = load(compile_proto(), "M"), random.Random(1)
    documents = [{"s": {"k": random_json(rng)}, "v": random_json(rng), "l": [random_json(rng)]} for _ in range(100)]
    messages = [json_format.ParseDict(document, cls()) for document in documents]
    got = decode([message.SerializeToString() for message in messages])
    got = [{name: json.loads(text) for name, text in row.items()} for row in got]
    assert got == [json_format.MessageToDict(message) for message in messages]


RICH = """
enum E { A = 0; B = 1; }
message P {
  int64 big_one = 1; uint64 u = 2; bytes raw = 3; repeated double d = 4; float f = 5; repeated E e = 6;
  map<int32, string> m = 7; map<bool, int64> b = 8; repeated google.protobuf.Timestamp t = 9;
  repeated google.protobuf.Duration span = 10; google.protobuf.Int64Value w = 11; string s = 12;
}
message M { google.protobuf.Any a = 1; }
"""
RICH_ROW = {
    "big_one": "-9223372036854775808",
    "u": "18446744073709551615",
    "raw": "+/8=",
    "d": ["NaN", "Infinity", "-Infinity", 1e-300],
    "f": 0.1,
    "e": ["B", "A"],
    "m": {"-1": "x"},
    "b": {"true": "5"},
    "t": ["0001-01-01T00:00:00Z", "1969-12-31T23:59:59.500Z", "9999-12-31T23:59:59.999999Z"],
    "span": ["0s", "-0.500s", "315576000000.000001s"],
    "w": "0",
    "s": '"\\\n\0😀',
}


def test_json_rows_spell_values_as_protojson():
    proto(RICH)
    row = json_format.ParseDict(RICH_ROW, load(compile_proto(), "P")()).SerializeToString()
    assert json_lines(run("cat", records([row]), *M, "--message", "P").stdout) == [RICH_ROW]


@pytest.mark.parametrize(
    "document",
    [
        {},
        {"@type": "t/P"},
        {"@type": "type.googleapis.com/P", **RICH_ROW},
        {"@type": "t/P", "e": [7], "t": ["2020-01-01T00:00:00.000000001Z"]},
        {"@type": "t/M", "a": {"@type": "t/P", "big_one": "1"}},
        {"@type": "t/google.protobuf.Any", "value": {"@type": "t/P", "s": "x"}},
        {"@type": "t/google.protobuf.Duration", "value": "1.500s"},
        {"@type": "t/google.protobuf.Struct", "value": {"k": [1, None]}},
        {"@type": "t/google.protobuf.Int64Value", "value": "0"},
        {"@type": "t/google.protobuf.Empty"},
    ],
)
def test_any_as_json_matches_json_format(document):
    proto(RICH)
    cls = load(compile_proto(), "M")
    pool = cls.DESCRIPTOR.file.pool
    message = json_format.ParseDict({"a": document}, cls(), descriptor_pool=pool)
    [row] = decode([message.SerializeToString()], "--message", "M", "--any", "json")
    assert json.loads(row["a"]) == json_format.MessageToDict(
        message.a, preserving_proto_field_name=True, descriptor_pool=pool
    )


def test_any_that_cannot_be_unpacked_is_a_bad_row():
    proto(RICH)
    rows = [field(1, 2, field(1, 2, url) + field(2, 2, value)) for url, value in [(b"t/Nope", b""), (b"t/P", b"\x08")]]
    assert (
        decode(rows, "--message", "M", "--any", "json", "--on-error", "null") == [{"a": None, "_malformed": True}] * 2
    )


def deep_file(shape, output):
    """Converts a row that goes to the bottom of a schema 100 levels deep."""
    levels = 50 if "map" in shape else 100
    messages = [f"message L{i} {{ {shape.format(f'L{i + 1}')} c = 1; }}" for i in range(levels)]
    proto("\n".join(messages) + f"message L{levels} {{ string s = 1; }}")
    row = field(1, 2, b"bottom")
    for _ in range(levels):
        row = field(1, 2, field(2, 2, row) if "map" in shape else row)
    run("convert", records([row]), *M, "--message", "L0", "-o", output)


SHAPES = ["{}", "repeated {}", "map<int32, {}>"]


@pytest.mark.parametrize("output", ["out.parquet", "out.arrow"])
@pytest.mark.parametrize("shape", SHAPES)
def test_pyarrow_reads_a_schema_100_deep(shape, output):
    deep_file(shape, output)
    assert "bottom" in str(table_rows(read(output)))


@pytest.mark.parametrize("shape", SHAPES)
def test_duckdb_reads_a_schema_100_deep(shape):
    duckdb = pytest.importorskip("duckdb")
    deep_file(shape, "out.parquet")
    assert "bottom" in str(duckdb.connect().sql("from 'out.parquet'").fetchall())


def test_a_oneof_of_200_wide_messages():
    wide = "".join(f"int32 f{i} = {i};" for i in range(1, 16))
    members = "".join(f"W w{i} = {i};" for i in range(1, 201))
    proto(f"message M {{ message W {{ {wide} }} oneof o {{ {members} }} }}")
    [row] = decode(["0a 00"])
    assert [name for name, value in row.items() if value is not None] == ["w1"]


def test_spark_flags_reach_the_decoder():
    proto("message M { int32 a = 1; google.protobuf.Int32Value w = 2; }")
    spark = ["--dialect", "spark", "--option", "unwrap.primitive.wrapper.types=true"]
    assert decode(["12 00"], *spark) == [{"a": None, "w": None}]
    assert decode(["12 00"], *spark, "--spark-version", "4.4") == [{"a": None, "w": 0}]
    assert decode(["12 00"], *spark, "--option", "EMIT.default.values=true") == [{"a": 0, "w": 0}]
    assert decode(["08"], *spark, "--option", "mode=PERMISSIVE", "--nest", "n")[0]["n"] is None
    assert "row 0" in run("cat", records(["08"]), *M, *spark, status=1).stderr
    error = run("cat", records([""]), *M, "--option", "mode=PERMISSIVE", status=2).stderr
    assert error == "error: --option and --spark-version need --dialect spark\n"
