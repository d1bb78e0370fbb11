"""Acceptance and values against upb, on random and hand-made rows."""

import os
import random
from pathlib import Path

import pytest
from generate import random_rows, random_schema
from google.protobuf import __version__ as protobuf_version
from harness import compile_proto, convert, load, proto, records, run
from oracle import Oracle, check
from wire import field

SEEDS = range(int(os.environ.get("PROTOLANE_SEEDS", 4)))
CONFORMANCE = [
    "proto2.TestAllTypesProto2",
    "proto3.TestAllTypesProto3",
    "editions.TestAllTypesEdition2023",
    "editions.proto2.TestAllTypesProto2",
    "editions.proto3.TestAllTypesProto3",
]


def compare(schema, cls, rows, oracle, output="out.parquet"):
    flags = ["--schema", schema, "--message", cls.DESCRIPTOR.full_name, "--on-error", "null", *oracle.flags()]
    good = check(convert(records(rows), *flags, "--engine", "compiled", output=output), cls, rows, oracle)
    compiled = Path(output).read_bytes()
    portable = {"PROTOLANE_PORTABLE": "1"}
    for engine, env in [("table", None), ("compiled", portable)]:
        run("convert", "in.bin", *flags, "--engine", engine, "-o", output, "--force", env=env)
        assert Path(output).read_bytes() == compiled, engine
    return good


def random_options(rng):
    return Oracle(
        defaults=rng.choice(["declared", "none", "all"]),
        enums=rng.choice(["name", "number"]),
        maps=rng.choice(["map", "list"]),
        time_unit=rng.choice(["us", "ns", "struct"]),
        max_recursion=rng.choice([1, 2]),
    )


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("syntax", ["proto2", "proto3", "2023"])
def test_random_schemas(syntax, seed):
    rng = random.Random(f"{syntax} {seed}")
    source = proto(random_schema(rng, syntax), syntax)
    cls = load(compile_proto(), "M0")
    rows = random_rows(rng, cls.DESCRIPTOR, 40)
    assert compare("m.desc", cls, rows, Oracle()) > 0
    compare("m.desc" if syntax == "2023" else source, cls, rows, random_options(rng), "out.arrow")


@pytest.mark.parametrize("seed", SEEDS[::4])
@pytest.mark.parametrize("name", CONFORMANCE)
def test_conformance_messages(corpus, name, seed):
    rng = random.Random(f"{name} {seed}")
    schema = corpus / "schemas-only/schema.desc"
    cls = load(schema, f"protobuf_test_messages.{name}")
    rows = random_rows(rng, cls.DESCRIPTOR, 60)
    compare(schema, cls, rows, Oracle(), "out.arrow")


@pytest.mark.skipif([*map(int, protobuf_version.split(".")[:2])] < [7, 37], reason="older releases accept more")
def test_long_tags_lengths_and_varints():
    proto("message M { optional int64 a = 1; optional bytes b = 2; repeated bool r = 3; optional M m = 4; }", "proto2")
    cls = load(compile_proto(), "M")
    rows = [
        bytes.fromhex(row) for row in ["00 00", "02 00", "0e", "0f", "0c", "0b", "0b 14", "2b 00 00 2c", "1a 01 80"]
    ]
    for padding in range(11):
        for last in (0, 1, 2, 0x0F, 0x10, 0x7F):
            tail = b"\x80" * padding + bytes([last])
            rows += [b"\x88" + tail + b"\x01", b"\x12\x81" + tail + b"x", b"\x2a\x81" + tail + b"x", b"\x08" + tail]
            rows += [b"\x28" + tail, field(3, 2, tail), b"\x22\x80" + tail, b"\x2b\xac" + tail]
    rows += [field(4, 2, row) for row in rows] + [field(9, 3, row) for row in rows]
    assert 0 < compare("m.desc", cls, rows, Oracle()) < len(rows)


def nest(levels, number, wire_type, inner=b""):
    for _ in range(levels):
        inner = field(number, wire_type, inner)
    return inner


def test_depth_limit_counts_messages_unknown_groups_and_map_entries():
    proto("message M { M m = 1; map<int32, int32> p = 2; }")
    cls = load(compile_proto(), "M")
    rows = []
    for depth in (100, 101):
        rows += [nest(depth, 9, 3), nest(1, 1, 2, nest(depth - 1, 9, 3)), nest(20, 1, 2, nest(depth - 20, 9, 3))]
        rows.append(field(2, 2, nest(depth - 1, 9, 3)))
    assert compare("m.desc", cls, rows, Oracle(max_recursion=25)) == 4


def test_depth_limit_inside_a_value():
    proto("message M { google.protobuf.Value v = 1; }")
    cls = load(compile_proto(), "M")
    rows = []
    for inner in (b"", field(6, 2, b""), field(6, 2, field(1, 2, b""))):
        for _ in range(49):
            inner = field(6, 2, field(1, 2, inner))
        rows.append(field(1, 2, inner))
    assert compare("m.desc", cls, rows, Oracle()) == 2
