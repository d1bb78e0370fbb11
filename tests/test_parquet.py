"""The Parquet writer and `inspect`, against pyarrow, DuckDB and Polars."""

import json
import math
import operator
import random
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from harness import DEVICE, convert, run, write
from tables import INTEGERS, T, assert_same, leaves, random_table, shapes_table, values
from test_corpus import SETS, meta

CODECS = ["none", "snappy", "zstd"]
READERS = ["pyarrow", "duckdb", "polars"]


def save(table, name="in.arrow"):
    with pa.ipc.new_file(name, table.schema) as writer:
        writer.write_table(table)
    return name


def rewrite(*args, codec="snappy", page=100, group=1 << 20):
    sizes = ["--page-rows", page, "--row-group-rows", group]
    run("convert", *args, "-o", "out.parquet", "--force", "--compression", codec, "--encodings", "compact", *sizes)
    return Path("out.parquet").read_bytes()


def read_with(reader, path="out.parquet"):
    if reader == "duckdb":
        return pytest.importorskip("duckdb").connect(config={"threads": 1}).sql(f"from '{path}'").to_arrow_table()
    if reader == "polars":
        polars = pytest.importorskip("polars")
        return polars.read_parquet(path).to_arrow(compat_level=polars.CompatLevel.oldest())
    table = pq.ParquetFile(path, page_checksum_verification=True).read()
    table.validate(full=True)
    return table


def inspect(path="out.parquet"):
    return {column["path"]: column for column in json.loads(run("inspect", path, "--json").stdout)["columns"]}


def check_inspect(path, table):
    arrays = [leaf for column in table.columns for leaf in leaves(column.combine_chunks())]
    schema = pq.ParquetFile(path).schema
    for (name, column), leaf, array in zip(inspect(path).items(), schema, arrays, strict=True):
        texts = values(array) if leaf.physical_type == "BYTE_ARRAY" else []
        size = sum(len(text.encode() if isinstance(text, str) else text) for text in texts if text)
        found = (name, column["values"], column["data_bytes"], sum(page["rows"] for page in column["pages"]))
        assert found == (leaf.path, len(array), size, table.num_rows)


@pytest.fixture(scope="module")
def shapes():
    return shapes_table()


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("seed", range(9))
def test_random_nested_tables(seed, reader):
    table = random_table(seed)
    rewrite(save(table), codec=CODECS[seed % 3], page=[7, 64, 1000][seed // 3], group=[150, 1000][seed % 2])
    assert_same(read_with(reader), table)
    if reader == "pyarrow":
        assert read_with(reader).schema == table.schema
        check_inspect("out.parquet", table)


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("codec, page", [("none", 129), ("snappy", 200), ("zstd", 2000)])
def test_every_encoding(shapes, codec, page, reader):
    rewrite(save(shapes), codec=codec, page=page)
    assert_same(read_with(reader), shapes)


def test_shapes_reach_every_encoding(shapes):
    rewrite(save(shapes), page=200)
    pages = {name: column["pages"] for name, column in inspect().items()}
    expected = {"unique": "PLAIN", "few": "RLE_DICTIONARY", "constant": "RLE_DICTIONARY"}
    expected |= dict.fromkeys(["steps", "wrapping", "jumps"], "DELTA_BINARY_PACKED")
    for kind in INTEGERS:
        for shape, encoding in expected.items():
            for name in (f"{kind}_{shape}", f"{kind}_{shape}_gaps"):
                assert (pages[name][0]["encoding"], [page["rows"] for page in pages[name]]) == (encoding, [200] * 10)
    assert {page["bit_width"] for page in pages["string_constant"]} == {0}
    assert [page["bit_width"] for page in pages["int64_late"]][::9] == [6, 1]


@pytest.mark.parametrize("reader", READERS)
def test_extreme_deltas(reader):
    """The largest and smallest deltas side by side, which take a miniblock's every bit."""
    columns = {}
    for kind in INTEGERS:
        least = 0 if T.is_unsigned_integer(kind) else -(1 << kind.bit_width - 1)
        most, middle = least + (1 << kind.bit_width) - 1, least + (1 << kind.bit_width - 1)
        edges = [least, most, least, middle, least, middle - 1, most, middle - 1, most, middle]
        columns[str(kind)] = pa.array([*edges, *range(3000), *edges], kind)
    rewrite(save(pa.table(columns)), page=1000)
    assert {page["encoding"] for column in inspect().values() for page in column["pages"]} == {"DELTA_BINARY_PACKED"}
    assert_same(read_with(reader), pa.table(columns))


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    "nest, absent", [(lambda item: pa.struct([item]), None), (pa.list_, [])], ids=["struct", "list"]
)
def test_delta_chunk_with_an_empty_page(nest, absent, reader):
    """Polars panics on a delta page without values when its leaf is required and the struct above it is null."""
    kind = nest(pa.field("element", pa.int64(), nullable=False))
    table = pa.table({"v": pa.array([(at,) for at in range(200)] + [absent], kind)})
    rewrite(save(table), page=100)
    assert_same(read_with(reader), table)


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("rows", [0, 1])
def test_tiny_tables(rows, reader):
    table = random_table(1, rows)
    rewrite(save(table))
    assert_same(read_with(reader), table)


@pytest.mark.parametrize("name", SETS)
def test_corpus_records(corpus, name):
    folder = corpus / name
    source = [folder / "records.bin", "--schema", folder / "schema.desc", "--message", meta(folder)["message"]]
    table = convert(*source, output="out.arrow")
    rewrite(*source, codec=CODECS[SETS.index(name) % 3], page=300, group=2000)
    for reader in READERS:
        assert_same(read_with(reader), table)


def test_other_writers_files(corpus, subtests):
    paths = sorted((corpus / "parquet-testing").glob("*.parquet"))
    assert paths
    for path in paths:
        table = read_with("pyarrow", path)
        for leaf in pq.read_metadata(path).schema:
            if leaf.physical_type == "INT96":
                times = table[leaf.name].cast(pa.timestamp("us", "UTC"))
                table = table.set_column(table.column_names.index(leaf.name), leaf.name, times)
        with subtests.test(f"inspect {path.name}"):
            check_inspect(path, table)
        with subtests.test(f"rewrite {path.name}"):
            rewrite(path)
            assert_same(read_with("pyarrow"), table)
            check_inspect("out.parquet", table)
            assert read_with("pyarrow").schema == table.schema


KEPT = [
    *[(kind, [Decimal("-12.34"), Decimal("0.01")]) for kind in [pa.decimal32(9, 2), pa.decimal64(18, 2)]],
    *[(pa.decimal128(digits, 2), [Decimal("-12.34"), Decimal("0.01")]) for digits in [5, 15, 38]],
    (pa.decimal256(60, 2), [Decimal(-(10**50)), Decimal("0.01")]),
    (pa.date32(), [-1, 20000]),
    (pa.date64(), [-86_400_000, 86_400_000 * 20000]),
    *[(kind, [0, 86399]) for kind in [pa.time32("s"), pa.time32("ms"), pa.time64("us"), pa.time64("ns")]],
    *[
        (kind, [-1, 1_700_000_001])
        for unit in ["s", "ms", "us", "ns"]
        for kind in [pa.timestamp(unit), pa.timestamp(unit, "Asia/Tokyo"), pa.duration(unit)]
    ],
    (pa.int8(), [-128, 127]),
    (pa.int16(), [-32768, 32767]),
    (pa.uint8(), [0, 255]),
    (pa.uint16(), [0, 65535]),
    (pa.float16(), [-0.0, 1.5]),
    (pa.binary(3), [b"abc", b"\xff\0\0"]),
    *[(kind, ["", "more than twelve bytes é"]) for kind in [pa.large_string(), pa.string_view()]],
    *[(kind, [b"", b"\xff" * 20]) for kind in [pa.large_binary(), pa.binary_view()]],
    *[
        (kind(pa.int16()), [[1, None], [-3, 4]])
        for kind in [lambda item: pa.list_(item, 2), pa.large_list, pa.list_view, pa.large_list_view]
    ],
    (pa.dictionary(pa.int32(), pa.string()), ["b", "a"]),
    (pa.dictionary(pa.int32(), pa.int64()), [7, -7]),
    (pa.list_(pa.dictionary(pa.int32(), pa.string())), [["b", None], []]),
    (pa.struct({"d": pa.decimal128(5, 2), "s": pa.string()}), [(Decimal("1.50"), "x"), (None, None)]),
    (pa.null(), [None, None]),
]


@pytest.mark.parametrize("kind, pair", KEPT, ids=[str(kind) for kind, _ in KEPT])
def test_kept_types(kind, pair):
    """pyarrow gets the input back, or what it gets from its own file. A second rewrite changes nothing."""
    table = pa.table({"id": range(90), "kept": pa.array([pair[0], None, pair[1]] * 30, kind)})
    rewrite(save(table), page=7, group=50)
    pq.write_table(table, "theirs.parquet")
    ours, theirs = read_with("pyarrow"), read_with("pyarrow", "theirs.parquet")
    assert ours.schema in (table.schema, theirs.schema)
    assert_same(ours, table if ours.schema == table.schema else theirs)
    again = convert("out.parquet", output="again.parquet")
    assert again.schema == ours.schema
    assert_same(again, ours)


LONG = "k" * 200
GROUPS = {
    "uint32": [[0, 5], [2**31 - 1, 2**31], [2**32 - 1, 1], [2**31 + 1, 2**32 - 2]],
    "uint64": [[0, 5], [2**63 - 1, 2**63], [2**64 - 1, 1], [2**63 + 1, 2**64 - 2]],
    "uint8": [[0, 5], [127, 128], [255, 1]],
    "int64": [[-(2**63), -1], [-1, 1], [0, 2**63 - 1]],
    **dict.fromkeys(
        ["float", "double"],
        [[math.nan, 1.0], [1.0, math.nan], [math.nan] * 2, [-0.0] * 2, [0.0] * 2, [-math.inf, -1.0], [2.0, math.inf]],
    ),
    "string": [["", "a"], [LONG + "a", LONG + "b"], [LONG, LONG + "c"], ["k" + "語" * 90, "z"], ["\U0010ffff" * 60] * 2]
    + [["\x7f" * 99] * 2, ["\ud7ff" * 99] * 2],
    "binary": [[b"", b"\x7f"], [b"\x80", b"a"], [b"\xff" * 200, b"\xff" * 201], [b"a" + b"\xff" * 200] * 2],
}
COMPARISONS = {"=": operator.eq, "!=": operator.ne, "<": operator.lt, ">": operator.gt, ">=": operator.ge}


def filtered_ids(reader, kind):
    """A function from a condition to the ids found in the file, and those found in the table read whole."""
    if reader == "duckdb":
        database = pytest.importorskip("duckdb").connect(config={"threads": 1})
        database.sql("set disabled_optimizers = 'statistics_propagation'; create table whole as from 'out.parquet'")
        database.sql("reset disabled_optimizers")
        name = database.sql("select v from whole").types[0]

        def ids(sign, value):
            test, arguments = ("v is null", []) if value is None else (f"v {sign} ?::{name}", [value])
            return [
                database.execute(f"select id from {source} where {test} order by id", arguments).fetchall()
                for source in ["'out.parquet'", "whole"]
            ]
    elif reader == "polars":
        polars = pytest.importorskip("polars")
        whole, v = polars.read_parquet("out.parquet"), polars.col("v")

        def ids(sign, value):
            test = v.is_null() if value is None else COMPARISONS[sign](v, polars.lit(value, whole.schema["v"]))
            return [
                frame.filter(test).collect()["id"].to_list()
                for frame in [polars.scan_parquet("out.parquet"), whole.lazy()]
            ]
    else:
        whole, v = read_with(reader), pc.field("v")

        def ids(sign, value):
            test = v.is_null() if value is None else COMPARISONS[sign](v, pa.scalar(value, kind))
            return [
                table["id"].to_pylist() for table in [pq.read_table("out.parquet", filters=test), whole.filter(test)]
            ]

    return ids


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("name", GROUPS)
def test_filters_equal_a_full_scan(name, reader):
    kind, groups = pa.type_for_alias(name), GROUPS[name]
    column = [value for a, b in [*groups, [None, None]] for value in (a, b, b, a)] + [None, None, *groups[0]]
    table = pa.table({"id": range(len(column)), "v": pa.array(column, kind)})
    rewrite(save(table), page=2, group=4)
    ids, probes = filtered_ids(reader, kind), {repr(value): value for group in groups for value in group}
    conditions = [("is", None), *[(sign, value) for sign in COMPARISONS for value in probes.values()]]
    assert [condition for condition in conditions if operator.ne(*ids(*condition))] == []


@pytest.mark.parametrize("name", ["uint32", "uint64", "int64", "float", "double", "string"])
def test_pyarrow_can_use_the_bounds(name):
    column = pa.array([2, None, 1]).cast(name)
    rewrite(save(pa.table({"v": column})))
    found = pq.read_metadata("out.parquet").row_group(0).column(0).statistics
    assert (found.min, found.max, found.null_count) == (column[2].as_py(), column[0].as_py(), 1)


@pytest.mark.parametrize("seed", range(4))
def test_bytes_depend_only_on_the_rows(shapes, seed):
    table = random_table(seed) if seed else shapes
    table = table.append_column("price", pa.array([Decimal(at) for at in range(len(table))], pa.decimal128(20, 0)))
    options = {"codec": "none", "page": 64, "group": 450}
    expected = rewrite(save(table), "--threads", 1, "--device", "cpu", **options)
    for threads in [2, 5]:
        assert rewrite("in.arrow", "--threads", threads, "--device", DEVICE, **options) == expected
    for cuts in [[0, 1, 450, 450], sorted(random.Random(seed).sample(range(len(table)), 6))]:
        spans = enumerate(zip([0, *cuts], [*cuts, len(table)], strict=True))
        parts = [save(table.slice(start, end - start), f"part{at}.arrow") for at, (start, end) in spans]
        assert rewrite(*parts, **options) == expected


def test_inspect_prints_a_table():
    rewrite(save(pa.table({"id": range(2000), "tag": ["a"] * 1000 + ["a", "b", "c", "d"] * 250})), page=500)
    summary, _, header, first, second = run("inspect", "out.parquet").stdout.splitlines()
    assert summary.startswith("rows: 2,000; row groups: 1; decode index: 1") and "B; written by: protolane" in summary
    assert header.split()[:5] == ["column", "type", "encodings", "values", "string"]
    assert first.split()[:5] == ["id", "INT64", "DELTA_BINARY_PACKED", "2,000", "0"]
    assert second.split()[:3] + second.split()[-2:] == ["tag", "BYTE_ARRAY", "RLE_DICTIONARY", "0x2", "2x2"]


@pytest.mark.parametrize("codec", CODECS)
def test_a_damaged_page_is_reported(codec):
    content = bytearray(rewrite(save(pa.table({"v": [at / 7 for at in range(500)]})), codec=codec))
    chunk = pq.read_metadata("out.parquet").row_group(0).column(0)
    content[chunk.data_page_offset + chunk.total_compressed_size - 9] ^= 1
    write("bad.parquet", content)
    with pytest.raises(OSError, match="CRC"):
        read_with("pyarrow", "bad.parquet")
    for args in [["inspect", "bad.parquet"], ["convert", "bad.parquet", "-o", "again.parquet"]]:
        error = run(*args, status=1).stderr
        assert "bad.parquet" in error and "checksum" in error and "panicked" not in error
    assert not Path("again.parquet").exists()


@pytest.mark.parametrize("content", [b"", b"id,name\n1,not Parquet\n", b"PAR1" + b"\xff" * 40 + b"\x20\0\0\0PAR1"])
def test_inspect_refuses_other_files(content):
    done = run("inspect", write("bad.parquet", content), status=1)
    assert done.stdout == "" and "bad.parquet" in done.stderr and "panicked" not in done.stderr
