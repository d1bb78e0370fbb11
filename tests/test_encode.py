"""`encode` against Python's protobuf, and the choice of engine."""

import ctypes
import json
import random
import subprocess
from datetime import datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pytest
from generate import random_rows, random_schema
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError
from harness import M, command, compile_proto, convert, load, proto, records, run
from test_corpus import SETS, meta
from test_parquet import save
from wire import framed, split_delimited

LOSSLESS = ["--defaults", "none", "--time-unit", "struct"]


def encode(*args, output="out.bin"):
    run("encode", *args, "-o", output, "--force")
    return list(split_delimited(Path(output).read_bytes()))


@pytest.mark.parametrize("name", SETS)
def test_public_data_survives_a_round_trip(corpus, name):
    folder = corpus / name
    schema = ["--schema", folder / "schema.desc", "--message", meta(folder)["message"]]
    convert(folder / "records.bin", *schema, *LOSSLESS)
    parse, rows = load(*schema[1::2]).FromString, split_delimited((folder / "records.bin").read_bytes())
    assert [*map(parse, encode("out.parquet", *schema))] == [*map(parse, rows)]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("syntax", ["proto2", "proto3", "2023"])
def test_random_columns_encode_to_what_decodes_to_them(syntax, seed):
    rng = random.Random(f"encode {syntax} {seed}")
    proto(random_schema(rng, syntax), syntax)
    schema = ["--schema", compile_proto(), "--message", "M0"]
    cls = load("m.desc", "M0")
    flags = [*schema, "--defaults", "none", "--on-error", "skip", "--maps", rng.choice(["map", "list"])]
    flags += ["--enums", rng.choice(["name", "number"]), "--time-unit", rng.choice(["us", "struct"])]
    convert(records(random_rows(rng, cls.DESCRIPTOR, 60)), *flags, output="first.arrow")
    rows = encode("first.arrow", *schema, "--engine", "compiled")
    assert rows and encode("first.arrow", *schema, "--engine", "table") == rows
    assert run("cat", "out.bin", *flags).stdout == run("cat", "first.arrow").stdout
    for row in rows:
        try:
            cls.FromString(row)
        except DecodeError:
            # Past the recursion cut, bytes pass through with their text unchecked.
            assert syntax != "proto2"


def test_bytes_equal_those_of_python_protobuf():
    proto(
        """enum E { option allow_alias = true; Z = 0; A = 1; ALIAS = 1; }
        message M {
          int32 i = 1; sint64 z = 2; uint64 u = 3; float f = 4; optional bool b = 5; string s = 6; E e = 7;
          repeated int32 p = 8; repeated fixed32 r = 9 [packed = false]; map<string, int32> m = 10; M next = 11;
          google.protobuf.Timestamp t = 12; google.protobuf.Duration d = 13; google.protobuf.Int32Value w = 14;
          google.protobuf.Struct j = 15; bytes far = 536870911;
        }"""
    )
    cls = load(compile_proto(), "M")
    columns = {
        "far": [b"x" * 300, b""],
        "i": [-1.0, -0.0],
        "z": pa.array([-(2**63), 0]),
        "u": pa.array([2**64 - 1, 2**56], pa.uint64()),
        "f": [0.1, -0.0],
        "b": [False, None],
        "s": pa.array(["é", ""]).dictionary_encode(),
        "e": ["ALIAS", "7"],
        "p": pa.array([[0, 300], None], pa.large_list(pa.int16())),
        "r": pa.array([[1, 2], [3, 4]], pa.list_(pa.int8(), 2)),
        "m": pa.array([[("", 0)], []], pa.map_(pa.string(), pa.int64())),
        "next": [{"next": {"i": 5}}, None],
        "t": [datetime(1969, 12, 31, 23, 59, 59, 500), None],
        "d": [timedelta(microseconds=-1_500_000), timedelta(0)],
        "w": [0, None],
        "j": ['{"k": [1.5, null, {"a": true}]}', None],
    }
    first = text_format.Parse(
        f"""i: -1 z: {-(2**63)} u: {2**64 - 1} f: 0.1 b: false s: "é" e: A p: [0, 300] r: [1, 2]
        m {{ key: "" value: 0 }}
        next {{ next {{ i: 5 }} }} t {{ seconds: -1 nanos: 500000 }} d {{ seconds: -1 nanos: -500000000 }} w {{}}
        far: "{"x" * 300}" """,
        cls(),
    )
    json_format.Parse(columns["j"][0], first.j)
    second = text_format.Parse(f"u: {2**56} f: -0.0 e: 7 r: [3, 4] d {{}}", cls())
    assert encode(save(pa.table(columns)), *M) == [first.SerializeToString(), second.SerializeToString()]


@pytest.mark.parametrize(
    "columns, error",
    [
        ({"a": [1, 2**31]}, "row 1, field a: 2147483648 does not fit int32"),
        ({"a": [1.0, 1.5]}, "row 1, field a: 1.5 does not fit int32"),
        ({"f": [1e300, 0.0]}, "row 0, field f: 1e300 does not fit float"),
        ({"e": ["A", "C"]}, "row 1, field e: `C` is not a value of E"),
        ({"e": [1, 5]}, "row 1, field e: `5` is not a value of E"),
        ({"s": [b"ok", b"\xff"]}, "row 1, field s: it is not valid UTF-8"),
        ({"n": [[{"r": 1}] * 3, None, [{"r": 1}, {"r": None}]]}, "row 2, field n.r: this required field has no value"),
        ({"n": [[], [None, {"r": 1}]]}, "row 1, field n: a list cannot hold a null"),
        ({"n": [[b"\x08"]]}, "row 0, field n: it is not a valid M.N"),
        ({"x": [1, 1], "y": [None, 2]}, "row 1, field y: another member of its oneof has a value too"),
        ({"a": [1, 2**40], "e": ["C", "A"]}, "row 0, field e"),
        ({"a": [1, None], "_malformed": [False, True]}, "row 1, field _malformed"),
    ],
)
def test_a_value_that_does_not_fit_is_named(columns, error):
    proto(
        """enum E { A = 1; } message M { message N { required int32 r = 1; } optional int32 a = 1; optional float f = 2;
        optional E e = 3; optional string s = 4; repeated N n = 5; oneof o { int32 x = 6; int32 y = 7; } }""",
        "proto2",
    )
    assert f"in.arrow: {error}" in run("encode", save(pa.table(columns)), *M, "-o", "out.bin", status=1).stderr
    assert not Path("out.bin").exists()


def test_columns_that_are_not_fields():
    save(pa.table({"aa": [1], "a": [2]}))
    assert "Did you mean a?" in run("encode", "in.arrow", *M, "-o", "out.bin", status=2).stderr
    assert encode("in.arrow", *M, "--ignore-extra-columns") == [b"\x08\x02"]
    refusal = run("encode", save(pa.table({"s": [1]})), *M, "-o", "new.bin", status=2).stderr
    assert "column `s` has Int64, which does not fit its string field" in refusal


@pytest.mark.parametrize("framing", ["delimited", "u32be", "u32le", "grpc", "tfrecord"])
def test_framings(framing):
    run("encode", save(pa.table({"s": ["", "x" * 200]})), *M, "-o", "out.bin", "--framing", framing)
    assert Path("out.bin").read_bytes() == framed(framing, [b"", b"\x12\xc8\x01" + b"x" * 200])


def test_a_single_message():
    run("encode", save(pa.table({"a": [1]})), *M, "-o", "one.pb", "--framing", "single")
    assert Path("one.pb").read_bytes() == b"\x08\x01"
    done = run("encode", save(pa.table({"a": [1, 2]})), *M, "-o", "two.pb", "--framing", "single", status=1)
    assert "--framing single needs exactly one row" in done.stderr


def engines(*flags, **options):
    line = command("bench", records(["08 01"]), *M, "--stage", "decode,encode", "--json", "--device", "cpu", *flags)
    done = subprocess.run(line, capture_output=True, text=True, **options)
    return [figure["engine"] for figure in json.loads(done.stdout)] if done.returncode == 0 else done.stderr


def test_auto_compiles_what_repays_it():
    assert engines("--rows", 20_000) == ["compiled", "compiled"]
    assert engines("--rows", 20_000, "--engine", "table") == ["table", "table"]


def test_without_executable_memory_auto_falls_back():
    def refuse_executable_memory():
        if ctypes.CDLL(None).prctl(65, 1, 0, 0, 0):  # PR_SET_MDWE
            raise OSError

    try:
        assert engines("--rows", 20_000, preexec_fn=refuse_executable_memory) == ["table", "table"]
    except subprocess.SubprocessError:
        pytest.skip("this kernel cannot forbid executable memory")
    assert "native code cannot be made" in engines("--engine", "compiled", preexec_fn=refuse_executable_memory)
