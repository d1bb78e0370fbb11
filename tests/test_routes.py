"""`{message}` in the output gives each message of the input an output of its own."""

import base64
import gzip
import json
import os
import random
import shutil
import subprocess
from pathlib import Path

import protolane
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from dataset_tools import parts, report, snapshot
from harness import DEVICE, command, json_lines, records, run, stats, write
from stores import FaultProxy
from wire import delimited, varint

FOLDER = ("--registry", "schemas")
ROUTED = (*FOLDER, "-o", "out/{message}/", "--stats", "stats.json")
SKIP = ("--on-error", "skip", "--rejects", "bad/{message}.jsonl")


@pytest.fixture(autouse=True)
def schemas():
    head = 'syntax = "proto3"; package shop;'
    write("schemas/1.proto", head + "message Order { int32 a = 1; } message Refund { int32 cents = 1; }")
    write("schemas/2.proto", head + "message Visit { int32 page = 1; } message Order { int32 a = 1; bytes b = 2; }")


def row(message, number, padding=0):
    schema_id, indexes = {"order": (1, "00"), "refund": (1, "0202"), "visit": (2, "00"), "new": (2, "0202")}[message]
    body = b"\x08" + varint(number) + (b"\x12" + varint(padding) + bytes(padding) if padding else b"")
    return b"\0" + schema_id.to_bytes(4, "big") + bytes.fromhex(indexes) + body


def column(message, name):
    return [value for path in parts(f"out/{message}") for value in pq.read_table(path)[name].to_pylist()]


def rejects(message):
    return [base64.b64decode(line["data"]) for line in json_lines(Path(f"bad/{message}.jsonl").read_text())]


def test_each_row_goes_once_to_its_message_or_to_the_rejects():
    """Over several chunks and files. The only visit comes last."""
    rng, expected = random.Random(3), {"order": [], "refund": [], "cut": [], "nameless": [], "null": []}
    for file in range(3):
        frames = []
        for number in range(4000 * file, 4000 * (file + 1)):
            kind = rng.choice(["order", "new", "refund", "cut", "nameless", "null"])
            if kind in ("order", "new", "refund"):
                record = row(kind, number, padding=3000 * (kind == "new"))
                expected["order" if kind == "new" else kind].append(number)
            else:
                nameless = rng.choice([b"", b"{}", b"\0\0\0\0\x09\0", b"\0\0\0\0\x01\x02\x08"])
                record = {"cut": row("refund", number) + b"\x08", "nameless": nameless, "null": None}[kind]
                expected[kind].append(record)
            frames.append(b"\xff" * 4 if record is None else len(record).to_bytes(4, "big") + record)
        write(f"in/{file}.bin", b"".join(frames))
    visit = row("visit", 7)
    write("in/3.bin.gz", gzip.compress(len(visit).to_bytes(4, "big") + visit))

    run("convert", "in", "--framing", "u32be", *ROUTED, *SKIP)
    assert sorted(os.listdir("out")) == ["shop.Order", "shop.Refund", "shop.Visit"]
    assert column("shop.Order", "a") == expected["order"] and column("shop.Visit", "page") == [7]
    assert column("shop.Refund", "cents") == expected["refund"]
    assert (rejects("shop.Refund"), rejects("_routes")) == (expected["cut"], expected["nameless"])
    assert rejects("shop.Order") == []
    counts = {"shop.Order": len(expected["order"]), "shop.Refund": len(expected["refund"]), "shop.Visit": 1}
    assert (stats()["messages"], stats()["rows"]) == (counts, sum(counts.values()))
    assert stats()["bad_rows"] == len(expected["cut"]) + len(expected["nameless"])
    assert stats()["other_types"] == len(expected["null"])


def test_one_schema_routes_a_table_to_files():
    dump = pa.table({"offset": [5, 6, 7], "value": [row("refund", 1), row("order", 2), row("refund", 3)]})
    pq.write_table(dump, "dump.parquet")
    options = {"column": "value", "keep": "offset", "envelope": "confluent", "device": DEVICE}
    counts = protolane.convert("dump.parquet", "{message}.parquet", "schemas/1.proto", **options)
    assert counts["messages"] == {"shop.Order": 1, "shop.Refund": 2}
    assert pq.read_table("shop.Refund.parquet").to_pydict() == {"offset": [5, 7], "cents": [1, 3]}
    assert pq.read_table("shop.Order.parquet").to_pydict() == {"offset": [6], "a": [2]}


def test_appending_reads_only_new_inputs_and_finds_new_messages():
    line = ("convert", "in", *ROUTED, *SKIP, "--append")
    records([row("order", 1), b"{}", row("order", 2)], "in/a.bin")
    run(*line)
    records([row("refund", 3), row("order", 4)], "in/b.bin")
    records([b"[]"], "in/c.bin")
    run(*line)
    before = snapshot()
    run(*line)
    assert snapshot() == before and (stats()["bytes"], stats()["messages"]) == (0, {})
    assert (column("shop.Order", "a"), column("shop.Refund", "cents")) == ([1, 2, 4], [3])
    assert rejects("_routes") == [b"{}", b"[]"]
    listed = zip(*(column("_routes", name) for name in ("file", "message", "rows")), strict=True)
    assert list(listed) == [
        ("in/a.bin", "shop.Order", 2),
        ("in/b.bin", "shop.Order", 1),
        ("in/b.bin", "shop.Refund", 1),
    ]


def test_a_run_that_fails_between_messages_is_finished_by_the_next(s3):
    records([row("order", 1), b"{}", row("refund", 2), row("visit", 3)], "in/a.bin")
    line = ("convert", "in", *FOLDER, "-o", s3.url("{message}/"), *SKIP, "--append")
    for number, refused in enumerate(["shop.Refund", "shop.Visit", "_routes"]):
        records([row("order", 10 + number)], f"in/b{number}.bin")
        with FaultProxy(
            s3, decide=lambda method, path, at=refused: "denied" if method == "PUT" and at in path else None
        ) as proxy:
            run(*line, env=proxy.env, status=1)
    run(*line, env=s3.env)
    rows = {name: report(s3.url(f"shop.{name}/"), s3.env)["rows"] for name in ("Order", "Refund", "Visit")}
    assert rows == {"Order": 4, "Refund": 1, "Visit": 1} and rejects("_routes") == [b"{}"]


def test_a_share_of_bad_rows_is_of_all_rows():
    records([b"{}", *(row("order", number) for number in range(9))])
    assert "1 of 10" in run("convert", "in.bin", *ROUTED, *SKIP, "--max-bad-rows", "5%", status=1).stderr
    assert not Path("out").exists()
    run("convert", "in.bin", *ROUTED, *SKIP, "--max-bad-rows", "15%", "--force")


@pytest.mark.parametrize(
    ("flags", "status", "reason"),
    [
        (FOLDER, 1, "row 2"),
        (("--schema", "m.proto"), 2, "--registry"),
        ((*FOLDER, "--message", "Order"), 2, "no --message"),
        ((*FOLDER, "--on-error", "skip", "--rejects", "bad.jsonl"), 2, "{message} in --rejects"),
        ((*FOLDER, "--on-error", "skip", "--select", "a"), 2, "shop.Refund: "),
    ],
)
def test_mistakes_write_nothing(flags, status, reason):
    records([row("order", 1), row("refund", 2), b"{}"])
    assert reason in run("convert", "in.bin", *flags, "-o", "out/{message}/", status=status).stderr
    assert not Path("out").exists()


def test_a_pipe_is_refused():
    done = subprocess.run(command("convert", "-", *ROUTED), input=delimited([row("order", 1)]), capture_output=True)
    assert done.returncode == 2 and b"must be a file" in done.stderr


def test_names_that_differ_only_in_case_are_refused():
    write("schemas/1.proto", 'syntax = "proto3"; message Order { int32 a = 1; } message ORDER { int32 a = 1; }')
    records([row("order", 1), row("refund", 2)])
    assert "cannot tell ORDER from Order" in run("convert", "in.bin", *ROUTED, status=2).stderr


def test_outputs_that_have_lost_their_inputs_are_noticed():
    Path("in").mkdir()
    line = ("convert", "in", *ROUTED)
    run(*line, "--append")
    records([row("order", 1), row("refund", 2)], "in/a.bin")
    run(*line, "--append")
    assert "give --append, or delete it" in run(*line, "--force", status=2).stderr
    shutil.rmtree("out/shop.Order")
    assert "out/shop.Order/, which is gone" in run(*line, "--append", status=2).stderr
    shutil.rmtree("out/_routes")
    run(*line, "--append")
    assert (column("shop.Order", "a"), column("shop.Refund", "cents")) == ([1], [2])


def test_what_one_output_refuses_stops_all():
    records([row("order", 1), row("refund", 2)], "in/a.bin")
    assert "shop.Refund: " in run("convert", "in", *ROUTED, "--partition-by", "bucket(2,a)", status=2).stderr
    run("convert", "in", *ROUTED, "--append")
    records([row("order", 3), row("refund", 4)], "in/b.bin")
    write("schemas/1.proto", Path("schemas/1.proto").read_text().replace("int32 cents", "int64 cents"))
    before = snapshot()
    assert "would now be Int64" in run("convert", "in", *ROUTED, "--append", status=2).stderr
    assert snapshot() == before


def test_the_entry_of_a_map_is_no_message():
    write("schemas/1.proto", 'syntax = "proto3"; message A { int32 a = 1; map<string, string> m = 2; }')
    entry = bytes.fromhex("0000000001040000")
    run("convert", records([entry, row("order", 1)]), *ROUTED, *SKIP)
    assert (column("A", "a"), rejects("_routes")) == ([1], [entry])


@pytest.mark.parametrize("kind", ["dataset", "table"])
def test_a_schema_that_is_registered_after_a_failure_loses_no_row(request, kind):
    """The orders have passed over the row that names it, and the refunds have failed."""
    line = ["convert", "in", *ROUTED, *SKIP, "--append"]
    if kind == "table":
        catalog, iceberg, namespace = map(request.getfixturevalue, ["catalog", "iceberg", "namespace"])
        line[line.index("out/{message}/")] = f"iceberg://{namespace}.{{message}}"
        line += ["--catalog", catalog.url]
    late, cut = b"\0\0\0\0\x09\0\x08\x02", row("refund", 0) + b"\x08"
    records([row("order", 1), late, cut, cut], "in/a.bin")
    assert "shop.Refund: " in run(*line, "--max-bad-rows", "1", status=1).stderr
    shutil.copy("schemas/1.proto", "schemas/9.proto")
    # A run without that input does not end the hold, which is not for the rows of others.
    records([late], "in/b.bin")
    run(*line, "--exclude-files", "a.bin")
    records([late], "in/c.bin")
    run(*line[:1], "./in", *line[2:])

    if kind == "table":
        orders = iceberg.load_table((namespace, "shop_Order")).scan().to_arrow()["a"].to_pylist()
    else:
        orders = column("shop.Order", "a")
        versions = {own["path"]: own["version"] for own in report("out/_routes/")["inputs"] if "a.bin" in own["path"]}
        hold = {"ids": ["9"], "inputs": versions, "has_all_inputs": False, "until": {}}
        first_commit = sorted(Path("out/_routes/_protolane/ledger").rglob("*.json"))[1]
        assert json.loads(first_commit.read_text())["commit"]["hold"] == hold
    assert sorted(orders) == [1, 2, 2] and rejects("_routes") == [late]


@pytest.mark.parametrize("files", [1, 300])
def test_a_message_whose_rows_are_all_held_gets_no_output_yet(files):
    line = ("convert", "in", *ROUTED, *SKIP, "--append")
    late, cut = b"\0\0\0\0\x09\0\x08\x02", row("refund", 0) + b"\x08"
    for number in range(files):
        records([late, row("order", number), cut, cut], f"in/{number}.bin")
    assert "shop.Refund: " in run(*line, "--max-bad-rows", files, status=1).stderr
    shutil.copy("schemas/2.proto", "schemas/9.proto")
    run(*line)
    assert rejects("_routes") == [late] * files and not Path("out/shop.Visit").exists()
    records([late], "in/new.bin")
    run(*line)
    assert column("shop.Visit", "page") == [2] and len(column("shop.Order", "a")) == files


def test_a_hold_is_not_for_an_input_that_has_been_written_again():
    line = ("convert", "in", *ROUTED, "--append")
    late, cut = b"\0\0\0\0\x09\0\x08\x02", row("order", 0) + b"\x08"
    records([late, cut, cut], "in/a.bin")
    assert "shop.Order: " in run(*line, *SKIP, "--max-bad-rows", "1", status=1).stderr
    shutil.copy("schemas/1.proto", "schemas/9.proto")
    records([late, row("order", 3)], "in/a.bin")
    run(*line)
    assert column("shop.Order", "a") == [2, 3]
