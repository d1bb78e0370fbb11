"""Rows of many columns wait for their partitions as records. The result is that of a run without partitions."""

import json
import random
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from dataset_tools import parts
from harness import ON_GPU, M, convert, proto, records, run, stats
from wire import field, varint

pytestmark = pytest.mark.skipif(ON_GPU, reason="rows that a GPU decodes wait as columns")

ROWS = 600
BAD = {3: b"\x08", 4: field(3, 2, b"\xff"), 411: field(4, 2, b"\x0a\x05")}
COUNTS = ["rows", "bad_rows", "unknown_fields", "unknown_bytes"]
SKIP, NULL = ("--on-error", "skip"), ("--on-error", "null")
SHAPED = ("--as", "text=int64", "--pivot", "labels=a,b")


def write_schema(first=""):
    others = " ".join(f"optional int32 f{number} = {number};" for number in range(10, 80))
    fields = "int32 k = 1; int32 n = 2; string text = 3; repeated Item items = 4; map<string, int32> labels = 5;"
    proto(f"""message M {{ {first} {fields} E e = 6; Item one = 7; {others} }}
        message Item {{ string name = 1; E e = 2; }} enum E {{ A = 0; B = 1; }}""")


def write_rows(key=lambda n: n % 7, bad=BAD, name="in.bin", header=b""):
    rng, rows = random.Random(1), []
    for n in range(ROWS):
        item = field(1, 2, b"x" * (n % 5)) + field(2, 0, varint(n % 3))
        row = field(1, 0, varint(key(n))) + field(2, 0, varint(n)) + field(3, 2, b"%d" % n if n % 90 else b"misfit")
        row += field(4, 2, item) * (n % 4) + field(5, 2, field(1, 2, rng.choice([b"a", b"b", b"c"])) + b"\x10\x07")
        row += field(6, 0, varint(n % 3)) + field(7, 2, item) * (n % 2) + field(rng.randrange(10, 90), 0, varint(n))
        rows.append(header + row + bad.get(n, b""))
    return records(rows, name)


def was_redecoded():
    return '"redecode"' in Path("timeline.json").read_text()


def assert_as_unpartitioned(*flags, source="in.bin"):
    flags = (source, *M, "--message", "M", "--keep", "_file,_row", "--rejects", "bad.jsonl", "--threads", 2, *flags)
    whole, counts, rejects = convert(*flags), stats(), Path("bad.jsonl").read_text()
    outputs = ("-o", "out/", "--force", "--stats", "stats.json", "--timeline", "timeline.json")
    run("convert", *flags, *outputs, "--partition-by", "bucket(5,_row)")
    assert [stats()[name] for name in COUNTS] == [counts[name] for name in COUNTS]
    assert Path("bad.jsonl").read_text() == rejects and {*counts["warnings"]} <= {*stats()["warnings"]}
    tables = [pq.ParquetFile(part).read() for part in parts()]
    assert len(tables) == 5 and sum(map(len, tables)) == len(whole) > 0
    for table in tables:
        assert table.to_pylist() == whole.filter(pc.is_in(whole["_row"], table["_row"])).to_pylist()


@pytest.mark.parametrize(
    "flags",
    [
        SKIP,
        NULL,
        (*NULL, "--nest", "m"),
        (*NULL, "--dialect", "spark", "--flatten"),
        (*SKIP, *SHAPED, "--where", "n > 100 and e <> 'B'", "--exclude", "n"),
        (*NULL, *SHAPED, "--where", "k < 4 or _malformed", "--unknown-fields", "keep"),
    ],
)
def test_rows_counts_and_rejects(flags):
    write_schema()
    write_rows()
    assert_as_unpartitioned(*flags)
    assert was_redecoded() and stats()["bad_rows"] >= len(BAD)


def test_exploded_rows_wait_as_columns():
    write_schema()
    write_rows()
    assert_as_unpartitioned(*SKIP, "--explode", "items")
    assert not was_redecoded()


def test_envelopes_of_several_types():
    write_schema()
    write_rows(header=b"\0\0\0\0\1\0")
    with Path("in.bin").open("ab") as file:
        file.write(b"\x07\0\0\0\0\1\2\2" + Path("in.bin").read_bytes())
    assert_as_unpartitioned(*NULL, "--envelope", "confluent", "--skip-other-types")
    assert was_redecoded() and stats()["other_types"] == 1


def test_a_table_with_null_records():
    write_schema()
    values = [field(2, 0, varint(n)) if n % 9 else None for n in range(ROWS)]
    pq.write_table(pa.table({"value": values, "tag": [f"t{n}" for n in range(ROWS)]}), "in.parquet")
    assert_as_unpartitioned("--column", "value", "--keep", "tag", source="in.parquet")
    assert was_redecoded()


@pytest.mark.parametrize("key, is_scattered", [(lambda n: n % 2, True), (lambda n: n // 300, False)])
def test_an_append_follows_the_columns_of_the_dataset(key, is_scattered):
    flags = (*M, "--message", "M", "-o", "out/", "--append", "--partition-by", "k", "--timeline", "timeline.json")
    for name, first in [("a.bin", "string gone = 8;"), ("b.bin", "string new = 9;")]:
        write_schema(first)
        run("convert", write_rows(key, {}, name), *flags, "--force", "--threads", 2)
    newest = pq.ParquetFile(parts("out/k=1")[1]).read()
    assert newest["n"].to_pylist() == [n for n in range(ROWS) if key(n) == 1] and was_redecoded() == is_scattered
    assert newest.column_names[:2] == ["gone", "n"] and newest["new"].to_pylist() == [""] * len(newest)


@pytest.mark.parametrize("flags, rows", [((), [3]), ((*SKIP, "--max-bad-rows", "2"), [3, 4, 411])])
def test_bad_rows_end_the_run_in_the_order_of_the_input(flags, rows):
    write_schema()
    output = ("-o", "out/", "--partition-by", "k", "--rejects", "bad.jsonl")
    assert "row 3" in run("convert", write_rows(), *M, "--message", "M", *output, *flags, status=1).stderr
    assert [json.loads(line)["row"] for line in Path("bad.jsonl").read_text().splitlines()] == rows
    assert not Path("out").exists()


def test_an_iceberg_table_gets_its_own_types(table):
    others = " ".join(f"uint32 f{number} = {number};" for number in range(3, 80))
    rows = [{"a": a, "t": a * 1000, "f9": 2**32 - 1 - a} for a in range(ROWS)]
    flags = ("--as", "t=timestamp[ms]", "--partition-by", "bucket(3,a)", "--timeline", "timeline.json", "--threads", 2)
    table.append(f"message M {{ int32 a = 1; int64 t = 2; {others} }}", rows, *flags)
    found = [{"a": row["a"], "t": row["t"].timestamp() * 1000, "f9": row["f9"]} for row in table.rows("a")]
    assert found == rows and was_redecoded()
