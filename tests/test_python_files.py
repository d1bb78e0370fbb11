"""File objects, sizes of batches, progress and Ctrl-C, in the Python package."""

import gzip
import io
import json
import os
import signal
import socket
import tempfile
import threading
import zipfile
from pathlib import Path

import protolane
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from forking import in_child
from harness import compile_proto, proto, records
from lake.minio import s3_variables
from wire import delimited, field, varint

COUNT = 30_000
TABLE = pa.table({"a": pa.array(range(COUNT), pa.int32()), "s": ["x" * 300] * COUNT})
ROWS = [field(1, 0, varint(number)) + field(2, 2, b"x" * 300) for number in range(COUNT)]
STORED = delimited(ROWS)


@pytest.fixture(autouse=True)
def temporary_files(tmp_path_factory, monkeypatch):
    """None may be left."""
    folder = tmp_path_factory.mktemp("temporary")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield
    assert not os.listdir(folder)


class Trickle:
    """Has nothing but `read`, gives less than it is asked for, and fails after `good` bytes."""

    def __init__(self, content, good=None):
        self.file, self.good, self.threads = io.BytesIO(content), good, set()

    def read(self, size):
        self.threads.add(threading.get_ident())
        if self.file.tell() == self.good:
            raise ConnectionError("the line is down")
        return self.file.read(min(size, 100_001, (self.good or len(STORED) * 2) - self.file.tell()))


def as_parquet(table):
    pq.write_table(table, file := io.BytesIO())
    file.seek(0)
    return file


@pytest.mark.parametrize("size", [1, 7000, COUNT, COUNT + 1])
def test_batches_have_the_size_that_is_asked_for(size):
    count = 5 if size == 1 else COUNT
    batches = list(protolane.scan([records(ROWS[:3], "a.bin"), records(ROWS[3:count])], "m.proto", batch_size=size))
    assert [len(batch) for batch in batches] == [min(size, count - at) for at in range(0, count, size)]
    assert pa.Table.from_batches(batches) == TABLE[:count]


@pytest.mark.parametrize(
    "index_type, last, sizes",
    [(pa.int32(), "z", [150, 50]), (pa.int8(), "z", [100, 50, 50]), (pa.int32(), None, [100, 50, 50])],
)
def test_batches_across_dictionaries_lose_no_row(index_type, last, sizes):
    expected = []
    for name in "ab":
        words = [*(f"{name}{at}" for at in range(99)), last]
        table = pa.table({"k": pa.DictionaryArray.from_arrays(pa.array(range(100), index_type), words)})
        with pa.ipc.new_file(f"{name}.arrow", table.schema) as writer:
            writer.write_table(table)
        expected += words
    batches = list(protolane.scan(["a.arrow", "b.arrow"], batch_size=150))
    assert [len(batch) for batch in batches] == sizes
    assert [word for batch in batches for word in batch["k"].to_pylist()] == expected


def test_the_rows_before_a_bad_one_come_first_in_batches_of_any_size():
    sizes = []
    with pytest.raises(protolane.DecodeError):
        for batch in protolane.scan(records([*ROWS[:5], b"\x08"]), "m.proto", batch_size=3):
            sizes.append(len(batch))
    assert sizes == [3, 2]
    assert list(protolane.scan(records([]), "m.proto", batch_size=3, shard=(0, 1))) == []
    with pytest.raises(protolane.UsageError, match="batch_size"):
        protolane.scan("in.bin", "m.proto", batch_size=0)


def test_inputs_of_every_kind_in_one_list():
    with zipfile.ZipFile("all.zip", "w") as archive:
        archive.writestr("day=1/member.bin", delimited(ROWS[:2]))
    positioned, trickle = io.BytesIO(b"junk" + delimited(ROWS[3:4])), Trickle(gzip.compress(delimited(ROWS[4:]), 0))
    positioned.seek(4)
    with zipfile.ZipFile("all.zip").open("day=1/member.bin") as member:
        inputs = [member, records(ROWS[2:3]), io.BytesIO(), positioned, trickle]
        table = protolane.scan(inputs, "m.proto", keep="_file,day").read_all()
        assert not member.closed
    assert table.select(["a", "s"]) == TABLE and trickle.threads == {threading.get_ident()}
    assert table["_file"].to_pylist()[1:4] == ["day=1/member.bin", "in.bin", "<file object>"]
    assert table["day"].to_pylist()[1:3] == ["1", None]


def test_tables_and_schemas_from_file_objects():
    dump = pa.table({"v": ROWS})
    with pa.ipc.new_stream(stream := io.BytesIO(), dump.schema) as writer:
        writer.write_table(dump, max_chunksize=999)
    for file in as_parquet(dump), Trickle(stream.getvalue()), pa.BufferReader(stream.getvalue()):
        with open(compile_proto(), "rb") as schema:
            assert protolane.scan(file, schema, column="v", threads=1).read_all() == TABLE
    Path("in.csv").write_text("k,v\n7,CAE=\n")
    with open("in.csv", "rb") as named:
        assert protolane.scan(named, "m.proto", column="v").read_all()["a"].to_pylist() == [1]
    assert protolane.read_parquet(as_parquet(TABLE), columns=["a"], rows=range(5, 9)) == TABLE.select(["a"])[5:9]


@pytest.mark.parametrize("good", [0, len(delimited(ROWS[:20_000]))])
@pytest.mark.parametrize("options", [{}, {"on_broken_file": "salvage"}, {"column": "v", "input_format": "parquet"}])
def test_an_input_that_fails_is_not_taken_for_one_that_ends(good, options):
    with pytest.raises(ConnectionError, match="the line is down"):
        protolane.convert(Trickle(STORED, good), "out.parquet", "m.proto", **options)
    assert os.listdir() == ["m.proto"]


def test_outputs():
    class Unbuffered(io.RawIOBase):
        name, content = "rows.JSONL", b""

        def writable(self):
            return True

        def write(self, data):
            self.content += data[:5]
            return len(data[:5])

    stats = protolane.convert(io.BytesIO(STORED), parquet := io.BytesIO(), "m.proto")
    assert pq.read_table(parquet) == TABLE and stats["output_bytes"] == len(parquet.getvalue())
    assert protolane.write_parquet(TABLE, parquet := pa.BufferOutputStream()) == parquet.tell()
    assert pq.read_table(parquet.getvalue()) == TABLE
    protolane.convert(records(["0801"]), lines := Unbuffered(), "m.proto")
    assert lines.content == b'{"a":1,"s":""}\n'
    with open("out.arrow", "wb") as file:
        protolane.convert("in.bin", file, "m.proto")
    assert pa.ipc.open_file("out.arrow").read_all()["a"].to_pylist() == [1]


def test_the_name_of_an_output_is_not_given_another_format():
    with gzip.open("rows.jsonl.gz", "wb") as file:
        protolane.convert(records(["0801"]), file, "m.proto")
    assert gzip.decompress(Path("rows.jsonl.gz").read_bytes()) == b'{"a":1,"s":""}\n'
    with open("rows.csv", "wb") as file, pytest.raises(protolane.UsageError, match="rows.csv: .* not .csv"):
        protolane.convert("in.bin", file, "m.proto")


def test_a_failure_writes_rejects_and_no_output():
    output, rejects = io.BytesIO(), io.BytesIO()
    with pytest.raises(protolane.DecodeError):
        protolane.convert(records([*ROWS, b"\x08"]), output, "m.proto", rejects=rejects, row_group_rows=100)
    assert output.getvalue() == b"" and json.loads(rejects.getvalue())["row"] == COUNT
    # A scan that is never read leaves nothing either.
    protolane.scan("in.bin", "m.proto", rejects=io.BytesIO())


def test_file_objects_that_cannot_serve():
    class NonBlocking:
        def read(self, size):
            return None

    with open(records([]), "rb") as readable, open("out", "wb") as writable, open("m.proto", "rb") as source:
        for call, error, text in [
            (lambda: protolane.scan(io.StringIO(), "m.proto"), TypeError, "open as text"),
            (lambda: protolane.scan(NonBlocking(), "m.proto").read_all(), TypeError, "must block"),
            (lambda: protolane.scan(writable, "m.proto"), protolane.UsageError, "out is not open to read"),
            (lambda: protolane.convert("in.bin", readable, "m.proto"), protolane.UsageError, "not open to write"),
            (lambda: protolane.convert(readable, "set/", "m.proto", append=True), protolane.UsageError, "in.bin"),
            (lambda: protolane.convert("in.bin", writable, partition_by="a"), protolane.UsageError, "a file object"),
            (lambda: protolane.scan(STORED, "m.proto"), TypeError, "io.BytesIO"),
            (lambda: protolane.read_parquet(b"PAR1"), TypeError, "io.BytesIO"),
            (lambda: protolane.Decoder(source), protolane.UsageError, "give m.proto by its path"),
            (lambda: protolane.stream("", writable, "m.proto"), TypeError, "must be paths"),
        ]:
            with pytest.raises(error, match=text):
                call()


CALLS = {
    "convert": (lambda **own: protolane.convert(records(ROWS), "out.parquet", "m.proto", **own), len(STORED)),
    "scan": (lambda **own: protolane.scan(records(ROWS), "m.proto", **own).read_all(), len(STORED)),
    "decode": (lambda **own: protolane.Decoder("m.proto").decode(ROWS, **own), COUNT),
    "encode": (lambda **own: protolane.Decoder("m.proto").encode(TABLE, **own), COUNT),
    "read_parquet": (lambda **own: protolane.read_parquet(as_parquet(TABLE), rows=range(9, 99), **own), 90),
    "write_parquet": (lambda **own: protolane.write_parquet(TABLE, "out.parquet", **own), COUNT),
}


@pytest.mark.parametrize("name", CALLS)
def test_progress_rises_to_its_total(name, capsys):
    (call, total), reports = CALLS[name], []
    call(progress=lambda *report: reports.append(report))
    assert reports == sorted(reports) and reports[-1] == (total, total) and capsys.readouterr().err == ""
    Path("out.parquet").unlink(missing_ok=True)
    call(progress=True)
    assert "(100%)" in (shown := capsys.readouterr().err).split("\r")[-1] and shown.count("\n") == 1


def test_progress_comes_during_the_work_and_can_stop_it():
    def stop_midway(done, total):
        if 0 < done < (total or float("inf")):
            raise TimeoutError

    class Endless:
        def read(self, size):
            return STORED[: len(delimited(ROWS[:100]))]

    with pytest.raises(TimeoutError):
        protolane.convert(Endless(), "out.parquet", "m.proto", progress=stop_midway)
    assert os.listdir() == ["m.proto"]
    with pytest.raises(TimeoutError):
        endless = pa.chunked_array([pa.array([b"\x1a\x00" * 100_000] * 10)] * 100_000)
        protolane.Decoder("m.proto", device="cpu").decode(endless, progress=stop_midway)


def interrupted(call):
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        call()


@pytest.mark.parametrize("options", [{"column": "v"}, {"pivot": "m"}])
def test_ctrl_c_stops_a_scan_that_waits_for_its_first_rows(options):
    proto("message M { map<string, int32> m = 1; }")
    os.mkfifo("pipe")
    pipe = os.open("pipe", os.O_RDWR)
    # With these it has a head, and waits for more rows.
    os.write(pipe, delimited([b"\x0a\x00"] * 9) if "pivot" in options else b"")
    interrupted(lambda: protolane.scan("pipe", "m.proto", rejects="bad.jsonl", **options))
    os.close(pipe)
    assert sorted(os.listdir()) == ["m.proto", "pipe"]


def test_ctrl_c_stops_the_wait_for_a_server(no_cloud, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1]
        for name, value in s3_variables(port).items():
            monkeypatch.setenv(name, value)

        def wait_for_each():
            interrupted(lambda: protolane.scan("s3://bucket/logs/", "m.proto"))
            interrupted(lambda: protolane.read_parquet("s3://bucket/t.parquet"))
            row = records(["00 00000001 00"])
            interrupted(lambda: protolane.convert(row, "out.parquet", registry=f"http://127.0.0.1:{port}"))

        # The requests that are left behind end with the child.
        in_child(wait_for_each)
