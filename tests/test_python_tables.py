"""Tables, rejects and warnings of a Decoder, and the source for Polars."""

import io
import os
import warnings

import pandas as pd
import polars as pl
import protolane
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import DEVICE, json_lines, proto, records, write
from polars.testing import assert_frame_equal
from wire import field

VALUES = [b"\x08\x01", b"\x08", None, b"\x08\x04\x12\x01\xff", b"\x08\x05"]
DUMP = pa.table({"k": list("abcde"), "v": VALUES, "n": range(5)})


@pytest.mark.parametrize(
    "form",
    [
        lambda: pa.concat_tables([DUMP[:1], DUMP[1:1], DUMP[1:3], DUMP[3:]]),
        lambda: DUMP.to_batches()[0],
        lambda: DUMP.to_reader(),
        lambda: DUMP.to_pydict(),
        lambda: pl.DataFrame(DUMP),
        lambda: pd.DataFrame(DUMP.to_pydict(), index=range(10, 15)),
    ],
)
@pytest.mark.parametrize("on_error", ["skip", "null"])
def test_a_table_gives_what_a_scan_of_its_file_gives(form, on_error):
    options = {"on_error": on_error, "device": DEVICE}
    with warnings.catch_warnings(action="error"):
        decoder = protolane.Decoder("m.proto", **options)
        table, rejects = decoder.decode(form(), column="v", keep=["n", "k"], return_rejects=True)
    assert table["k"].to_pylist() == list("ace" if on_error == "skip" else "abcde")
    assert rejects.select(["row", "path", "data"]).to_pylist() == [
        {"row": 1, "path": "a", "data": VALUES[1]},
        {"row": 3, "path": "s", "data": VALUES[3]},
    ]

    pq.write_table(DUMP, "in.parquet")
    with pytest.warns(protolane.DataWarning):
        scan = protolane.scan(
            "in.parquet", "m.proto", column="v", keep="n,k", rejects=(lines := io.BytesIO()), **options
        )
        assert table.to_pylist() == scan.read_all().to_pylist() and table.schema.names == scan.schema.names
    shared = ["row", "offset", "path", "error"]
    expected = [{name: line[name] for name in shared} for line in json_lines(lines.getvalue().decode())]
    assert rejects.select(shared).to_pylist() == expected


def test_paths_through_structs():
    table = pa.table({"m": [{"in": {"data": b"\x08\x07"}, "id": 1}, None], "m.id": [8, 9]})
    decoded = protolane.Decoder("m.proto", select="a").decode(table, column="m.in.data", keep="m.id")
    assert decoded.to_pydict() == {"m.id": [8, 9], "a": [7, None]}


def test_commas_separate_the_names_to_keep():
    table = {"v": [b""], "k": [1], "n": [2], "x,y": [3]}
    decoded = protolane.Decoder("m.proto", select="a").decode(table, column="v", keep=["n, k", "x,y"])
    assert decoded.to_pylist() == [{"n": 2, "k": 1, "x,y": 3, "a": 0}]


def test_bad_rows_that_are_lists_of_signed_bytes():
    decoder, rows = protolane.Decoder("m.proto", on_error="skip"), pa.array([[8, 1], [8, -1]], pa.list_(pa.int8()))
    with pytest.warns(protolane.DataWarning, match="row 1"):
        assert decoder.decode(rows)["a"].to_pylist() == [1]
    assert decoder.decode(rows, return_rejects=True)[1]["data"].to_pylist() == [b"\x08\xff"]


def test_no_rows_and_no_rejects():
    table, rejects = protolane.Decoder("m.proto", on_error="skip").decode(
        DUMP[:0], column="v", keep="k", return_rejects=True
    )
    assert (table.schema.names, len(table), len(rejects)) == (["k", "a", "s"], 0, 0)
    assert rejects.schema.names == ["row", "offset", "path", "error", "data"]


@pytest.mark.parametrize(
    "data, keywords, text",
    [
        (DUMP, {}, "`column` must name"),
        (pl.DataFrame(DUMP), {}, "`column` must name"),
        (pd.DataFrame({"v": VALUES}), {}, "`column` must name"),
        (VALUES, {"keep": "k"}, "`keep` needs a table"),
        (VALUES, {"column": "v"}, "`column` needs a table"),
        (VALUES, {"return_rejects": True}, 'needs `on_error="skip"`'),
        (DUMP, {"column": "w"}, "no `w` for `column`; it has k, v, n"),
        (DUMP, {"column": "v", "keep": "k.x"}, "no `k.x` for `keep`"),
        (DUMP, {"column": "n"}, "not Int64"),
        (DUMP, {"column": "v", "keep": ["k", "k"]}, "two columns would be named `k`"),
        (DUMP.rename_columns(list("avn")), {"column": "v", "keep": "a"}, "two columns would be named `a`"),
        (DUMP.rename_columns(list("vvn")), {"column": "v"}, "several columns `v`"),
    ],
)
def test_misuse_is_explained(data, keywords, text):
    with pytest.raises(protolane.UsageError, match=text):
        protolane.Decoder("m.proto").decode(data, **keywords)


@pytest.mark.parametrize(
    "call",
    [
        lambda: protolane.Decoder("m.proto", on_error="skip").decode(VALUES),
        lambda: protolane.scan("in.bin", "m.proto", on_error="skip").read_all(),
        lambda: protolane.scan("in.bin", "m.proto", on_error="skip", batch_size=2).read_all(),
        lambda: protolane.convert("in.bin", "out.parquet", "m.proto", on_error="skip"),
    ],
)
def test_skipped_rows_are_warned_of_at_the_callers_line(call):
    records([value or b"" for value in VALUES])
    with pytest.warns(protolane.DataWarning, match="2 of the rows .* row 1.*byte offset 0, field a") as caught:
        call()
    assert [warning.filename for warning in caught] == [__file__]


def orders():
    proto("""message M {
        message Item { string sku = 1; int32 count = 2; }
        int32 id = 1; string note = 2; repeated Item items = 3; map<string, int32> labels = 4; Item best = 5;
    }""")
    item, label = field(1, 2, b"pen") + b"\x10\x02", field(1, 2, b"x") + b"\x10\x03"
    rest = field(2, 2, b"hi") + field(4, 2, label) + field(5, 2, item) + b"\x48\x01"
    return [bytes([8, number]) + field(3, 2, item) * (number % 3) + rest for number in range(20)]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"keep": "_row,_file", "limit": 9},
        {"select": ["id", "items.sku", "best.count"]},
        {"exclude": ["items.sku", "note"], "unknown_fields": "keep"},
        {"explode": "items", "flatten": True, "where": "id > 3 and note = 'hi'"},
        {"pivot": "labels", "as_": {"best.count": "float64"}, "where": "labels.x = 3"},
        {"nest": "m", "keep": "_row"},
        {"on_error": "null", "shard": (1, 2)},
        {"dialect": "spark", "option": {"mode": "PERMISSIVE"}},
    ],
)
def test_lazy_queries_give_what_eager_ones_give(options):
    lazy = protolane.scan_polars(records(orders()), "m.proto", **options)
    eager = pl.from_arrow(protolane.scan("in.bin", "m.proto", **options).read_all())
    assert lazy.collect_schema() == eager.schema and len(eager) > 5
    first, last = eager.columns[0], eager.columns[-1]
    queries = [lambda frame, name=name: frame.select(name) for name in eager.columns]
    queries += [
        lambda frame: frame,
        lambda frame: frame.select(pl.len()),
        lambda frame: frame.with_row_index().select("index"),
        lambda frame: frame.select(last, first).head(3),
        lambda frame: frame.head(6).filter(pl.col(first) > 3).select(last),
        lambda frame: frame.filter(pl.col(first) > 3).select(last).head(2),
        lambda frame: frame.filter(pl.col(first) > 99),
    ]
    for query in queries:
        assert_frame_equal(query(lazy).collect(), query(eager))
    assert_frame_equal(lazy.collect(engine="streaming"), eager)


def test_a_query_decodes_only_the_fields_and_rows_that_it_uses():
    lazy = protolane.scan_polars(records([*orders(), b"\x08\x63\x12\x01\xff"]), "m.proto")
    assert lazy.filter(pl.col("id") > 19).select("id", "best").collect().rows() == [(99, None)]
    assert lazy.head(20).collect().height == 20
    with pytest.raises(Exception, match="field note: the string is not valid UTF-8"):
        lazy.select("note").collect()


@pytest.mark.filterwarnings("ignore::protolane.DataWarning")
def test_every_query_skips_the_same_rows():
    lazy = protolane.scan_polars(records([*orders(), b"\x08\x63\x12\x01\xff"]), "m.proto", on_error="skip")
    assert lazy.select("id").collect().height == lazy.select("note").collect().height == 20


def test_an_extension_with_its_full_name_can_be_left_out():
    write("m.proto", "package p; message M { optional int32 a = 1; extensions 2; } extend M { optional string a = 2; }")
    lazy = protolane.scan_polars(records(["0807 120178"]), "m.proto")
    assert [lazy.select(name).collect().item() for name in ["a", "p.a"]] == [7, "x"]


def test_a_query_fails_if_a_type_has_changed_since_the_frame_was_made():
    lazy = protolane.scan_polars(records(["0807"]), "m.proto")
    proto("message M { bool a = 1; string s = 2; }")
    with pytest.raises(pl.exceptions.SchemaError):
        lazy.collect()


def test_a_lazy_frame_takes_only_what_can_be_read_again():
    os.mkfifo("pipe")
    for inputs in io.BytesIO(), "pipe":
        with pytest.raises(protolane.UsageError, match="no pipe or file object"):
            protolane.scan_polars(inputs, "m.proto")
