"""Reading Parquet: sizes from metadata, and files with and without a decode index."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import convert, run, stats, write
from tables import assert_same, leaves, random_table, values
from test_parquet import rewrite, save


def sizes(path, rows):
    report = json.loads(run("inspect", path, "--rows", rows, "--json").stdout)
    return [(column["values"], column["data_bytes"], column["exact"]) for column in report["columns"]]


def actual(table):
    def size(array):
        found = [value.encode() if isinstance(value, str) else value for value in values(array)]
        return sum(len(value) for value in found if isinstance(value, bytes)) if is_bytes(array.type) else 0

    def is_bytes(kind):
        return any(word in str(kind) for word in ["string", "binary"])

    arrays = [leaf for column in table.columns for leaf in leaves(pa.concat_arrays(column.chunks))]
    return [(len(array), size(array)) for array in arrays]


@pytest.mark.parametrize("seed", range(6))
def test_sizes_are_exact_at_checkpoints_and_bounds_elsewhere(seed):
    rewrite(save(random_table(seed)), page=250, group=500)
    table = pq.ParquetFile("out.parquet").read()
    for start, end in [(0, 700), (50, 150), (450, 520)]:
        expected = [(*size, True) for size in actual(table.slice(start, end - start))]
        assert sizes("out.parquet", f"{start}..{end}") == expected
    for found, expected in zip(sizes("out.parquet", "61..139"), actual(table.slice(61, 78)), strict=True):
        assert found[:2] == expected if found[2] else found[0] >= expected[0] and found[1] >= expected[1]


def test_sizes_need_no_page():
    content = bytearray(rewrite(save(pa.table({"s": ["abc"] * 1000}))))
    end = 4 + pq.read_metadata("out.parquet").row_group(0).column(0).total_compressed_size
    content[4:end] = bytes(end - 4)
    assert sizes(write("blank.parquet", content), "100..") == [(900, 2700, True)]
    assert sizes("blank.parquet", "..5000") == [(1000, 3000, True)]
    assert sizes("blank.parquet", "5000..6000") == [(0, 0, True)]
    assert "<= 300" in run("inspect", "blank.parquet", "--rows", "1..2").stdout
    assert "1000..2000" in run("inspect", "blank.parquet", "--rows", "9..3", status=2).stderr


def test_sizes_without_an_index_come_from_the_footer():
    pq.write_table(pa.table({"n": range(100), "s": [["ab", "c"], []] * 50}), "in.parquet", row_group_size=50)
    assert sizes("in.parquet", "50..100") == [(50, 0, True), (50, 75, True)]
    assert sizes("in.parquet", "40..50") == [(10, 0, True), (50, 75, False)]


def test_stats_say_how_each_file_was_read():
    table = random_table(1)
    content = bytearray(rewrite(save(table)))
    Path("out.parquet").rename("indexed.parquet")
    pq.write_table(pq.ParquetFile("indexed.parquet").read(), "theirs.parquet")
    content[content.rindex(b"PLDX") + 9] ^= 1
    write("damaged.parquet", content)
    for name, indexed, warnings in [("indexed", 1, 0), ("theirs", 0, None), ("damaged", 0, 1)]:
        assert_same(convert(f"{name}.parquet"), table)
        assert (stats()["indexed_files"], stats()["unindexed_files"]) == (indexed, 1 - indexed)
        assert warnings is None or len(stats()["warnings"]) == warnings
        assert json.loads(run("inspect", "out.parquet", "--json").stdout)["decode_index"]["state"] == "valid"
    assert "decode index of damaged.parquet is damaged" in stats()["warnings"][0]


def test_kept_columns_come_in_the_order_given():
    rewrite(save(pa.table({"a": [1, 2, 3], "b": ["x", None, "z"], "c": [[1], [], None]})))
    rows = run("cat", "out.parquet", "--keep", "c,b", "--limit", "2").stdout
    assert rows == '{"c":["1"],"b":"x"}\n{"c":[],"b":null}\n'


def test_a_rewrite_keeps_intervals_and_uuids():
    duckdb = pytest.importorskip("duckdb")
    duckdb.sql("copy (select interval 14 month + interval 3 day as i, uuid() as u) to 'in.parquet'")
    assert convert("in.parquet")["i"].to_pylist() == [bytes([14, 0, 0, 0, 3, 0, 0, 0, 0, 0, 0, 0])]
    assert duckdb.sql("select u from 'out.parquet'").fetchall() == duckdb.sql("select u from 'in.parquet'").fetchall()


def test_small_dictionary_keys_survive_the_merging_of_row_groups():
    kind = pa.dictionary(pa.int8(), pa.string())
    words = [[f"{group} {word}" for word in range(100)] for group in range(3)]
    pq.write_table(pa.table({"d": pa.chunked_array([pa.array(own, kind) for own in words])}), "in.parquet", 100)
    assert convert("in.parquet")["d"].to_pylist() == sum(words, [])
    assert len(run("cat", "out.parquet").stdout.splitlines()) == 300


def test_a_name_that_two_columns_have_is_refused():
    pq.write_table(pa.table([[1], [2]], names=["a", "a"]), "in.parquet")
    assert "2 columns named `a`" in run("cat", "in.parquet", "--keep", "a", status=2).stderr
