"""`--shard`: the shards of any input are disjoint, have the same columns, and together have every row."""

import base64
import gzip
import io
import json
import socket
from pathlib import Path

import protolane
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from compressors import pieces, zstd
from exports import avro, avro_record, jsonl
from harness import DEVICE, M, convert, json_lines, proto, records, run, write
from wire import delimited, field, varint

COUNT = 12_000
ROWS = [field(1, 0, varint(number)) + field(2, 2, b"x" * (number % 900)) for number in range(COUNT)]
DUMP = pa.table({"k": range(COUNT), "v": ROWS})
OF_TABLE = {"column": "v", "keep": "k"}
# Workers need not be alike.
WORKERS = [{"threads": 1}, {"threads": 3}, {"memory_limit": "256MiB", "device": "cpu"}]


def shards(inputs, count, schema="m.proto", **options):
    def read(index):
        own = {"device": DEVICE, **WORKERS[index % 3], **options}
        return protolane.scan(inputs() if callable(inputs) else inputs, schema, shard=(index, count), **own).read_all()

    return [read(index) for index in range(count)]


def parquet(name="in.parquet", table=DUMP, **options):
    pq.write_table(table, name, **options)
    return name


def arrow():
    with pa.ipc.new_file("in.arrow", DUMP.schema) as writer:
        writer.write_table(DUMP, max_chunksize=5000)
    return "in.arrow"


def uneven_files():
    cuts = [0, 0, 5, 9000, 9001, 9500, COUNT, COUNT]
    return [records(ROWS[cuts[at] : cuts[at + 1]], f"{at}.bin") for at in range(len(cuts) - 1)]


def as_base64():
    return [{"k": number, "v": base64.b64encode(row).decode()} for number, row in enumerate(ROWS)]


FORMS = {
    "one plain file": lambda: (records(ROWS), {}),
    "gzip": lambda: (write("in.gz", gzip.compress(delimited(ROWS), 1)), {}),
    "zstd frames": lambda: (write("in.zst", b"".join(map(zstd, pieces(delimited(ROWS), 1 << 20)))), {}),
    "compressed records": lambda: (records(map(zstd, ROWS)), {"record_compression": "zstd"}),
    "uneven files": lambda: (uneven_files(), {}),
    "one row group": lambda: (parquet(), OF_TABLE),
    "row groups": lambda: (parquet(row_group_size=700), OF_TABLE),
    "arrow": lambda: (arrow(), OF_TABLE),
    "json lines": lambda: (jsonl(as_base64()), OF_TABLE),
    "avro": lambda: (avro(avro_record(k="long", v="bytes"), DUMP.to_pylist()), OF_TABLE),
    "a pipe": lambda: (lambda: io.BytesIO(delimited(ROWS)), {}),
    "parquet and a pipe": lambda: (
        lambda: [parquet(table=DUMP[:7000]), io.BytesIO(Path(parquet("rest.parquet", DUMP[7000:])).read_bytes())],
        OF_TABLE,
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_row_is_in_one_shard(form):
    inputs, options = FORMS[form]()
    parts = shards(inputs, 3, **options)
    numbers = [part["a"].to_pylist() for part in parts]
    assert sorted(sum(numbers, [])) == list(range(COUNT))
    for part, own in zip(parts, numbers, strict=True):
        assert own == sorted(own) and 0.3 * COUNT < len(own) < 0.37 * COUNT
        assert [len(text) for text in part["s"].to_pylist()] == [number % 900 for number in own]
        assert "k" not in part.schema.names or part["k"].to_pylist() == own


def test_more_shards_than_rows():
    parts = shards(records(ROWS[:3]), 8, keep="_row")
    assert sorted((row["_row"], row["a"]) for part in parts for row in part.to_pylist()) == [(0, 0), (1, 1), (2, 2)]


@pytest.mark.parametrize("of_tables", [False, True])
def test_a_shard_leaves_the_files_and_row_groups_of_others_alone(of_tables):
    if of_tables:
        names, options = [parquet(f"{at}.parquet", DUMP[:900]) for at in range(6)], OF_TABLE
    else:
        names, options = [records(ROWS[:900], f"{at}.bin") for at in range(6)], {}
    for name in names[1:4]:
        write(name, b"\xff" * Path(name).stat().st_size)
    assert protolane.scan(names, "m.proto", shard=(2, 3), **options).read_all()["a"].to_pylist() == [*range(900)] * 2
    with pytest.raises(protolane.Error, match="2.(bin|parquet)"):
        protolane.scan(names, "m.proto", shard=(1, 3), **options).read_all()

    stored = bytearray(Path(parquet(row_group_size=1000, use_dictionary=False)).read_bytes())
    stored[4:1000] = bytes(996)
    assert protolane.scan(write("in.parquet", stored), shard=(1, 2)).read_all() == DUMP[COUNT // 2 :]


def test_all_shards_take_their_columns_from_the_first_rows():
    proto("message M { map<string, int32> m = 1; }")
    entry = {key: field(1, 2, field(1, 2, key.encode()) + b"\x10\x01") for key in "xy"}
    names = [records([entry[key]] * 10_000, f"{key}.bin") for key in "xy"]
    whole = protolane.scan(names, "m.proto", pivot="m").read_all()
    assert pa.concat_tables(shards(names, 2, pivot="m")) == whole and whole.schema[0].type.names == ["x", "_rest"]
    piped = shards(lambda: io.BytesIO(delimited([entry["x"], entry["y"]])), 2, pivot="m")
    assert [(len(part), part.schema[0].type.names) for part in piped] == [(1, ["x", "y", "_rest"])] * 2

    # The second file alone would give a column of integers.
    names = [jsonl([{"k": 0.5}], "0.jsonl"), jsonl([{"k": 100}], "1.jsonl")]
    assert pa.concat_tables(shards(names, 2, schema=None))["k"].to_pylist() == [0.5, 100.0]

    feature = {
        key: field(1, 2, field(1, 2, field(1, 2, key) + field(2, 2, b"\x1a\x02\x08\x01"))) for key in [b"x", b"y"]
    }
    names = [records([row], f"{key.decode()}.bin") for key, row in feature.items()]
    assert [part.schema.names for part in shards(names, 2, None, preset="tf-example")] == [["x", "y", "_rest"]] * 2


def test_all_shards_take_the_first_rows_message_from_a_registry():
    write("schemas/1.proto", 'syntax = "proto3"; message One { int32 a = 1; }')
    write("schemas/2.proto", 'syntax = "proto3"; message Two { int32 b = 1; }')
    names = [records([f"00 0000000{number} 00 0807"], f"{number}.bin") for number in (1, 2)]
    with pytest.warns(protolane.DataWarning, match="Two .schema 2., not One"):
        parts = shards(names, 2, None, registry="schemas", on_error="null")
    assert pa.concat_tables(parts).to_pydict() == {"a": [7, None], "_malformed": [False, True]}


def test_each_bad_row_is_rejected_once_with_its_place():
    lines = ["!" if row % 7 == 3 else "CA==" if row % 7 == 5 else "CAE=" for row in range(300)]
    flags = (write("in.txt", "\n".join(lines)), *M, "--framing", "base64", "--on-error", "skip", "--keep", "_row")
    good = convert(*flags, "--rejects", "all.jsonl")["_row"].to_pylist()
    rows, rejects = [], []
    for index in range(3):
        rows += convert(*flags, "--rejects", "own.jsonl", "--shard", f"{index}/3")["_row"].to_pylist()
        rejects += json_lines(Path("own.jsonl").read_text())
    assert sorted(rows) == good and len(good) + len(rejects) == 300
    assert sorted(rejects, key=lambda reject: reject["row"]) == list(map(json.loads, open("all.jsonl")))


@pytest.mark.parametrize(
    "line, text",
    [
        ("cat in.bin --shard 2/2", "2 is not one of 2 shards"),
        ("cat in.bin --shard 2", "such as 0/4"),
        ("convert in.bin -o out/ --append --shard 0/2", "--append takes whole inputs"),
        ("convert in.bin -o {message}.parquet --envelope confluent --shard 0/2", "has no --shard"),
    ],
)
def test_refusals(line, text):
    records(ROWS[:1])
    assert text in run(*line.split(), *M, status=2).stderr


@pytest.mark.parametrize("line", [["cat"], ["stream", "-o", "out/"]])
def test_a_topic_has_no_shards(line):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        refused = run(*line, f"kafka://127.0.0.1:{unused.getsockname()[1]}/topic", *M, "--shard", "0/2", status=2)
    assert "--partitions divides a topic" in refused.stderr


@pytest.mark.parametrize("shard", [(2, 2), (-1, 2), (0, 0), (0,), "0/2", 1, (0.0, 2)])
def test_a_wrong_shard_in_python(shard):
    with pytest.raises(protolane.UsageError, match="shard.* must "):
        protolane.scan(records([]), "m.proto", shard=shard)
