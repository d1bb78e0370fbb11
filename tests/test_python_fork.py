"""The Python package in a forked child. test_devices.py has the GPUs, and test_python_manual.py a DataLoader."""

import gc
import io
import os
import threading
from pathlib import Path

import protolane
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from forking import in_child
from harness import records
from wire import delimited, field, varint

# Enough for several batches, parallel loops and generated code.
COUNT = 40_000
TABLE = pa.table({"a": pa.array(range(COUNT), pa.int32()), "s": ["x" * 200] * COUNT})
ROWS = [field(1, 0, varint(number)) + field(2, 2, b"x" * 200) for number in range(COUNT)]

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def use_everything(decoder):
    name = f"{os.getpid()}-{threading.get_ident()}"
    assert decoder.decode(ROWS) == TABLE and decoder.decode(decoder.encode(TABLE)) == TABLE
    assert protolane.scan("in.bin", "m.proto").read_all() == TABLE
    protolane.write_parquet(TABLE, f"{name}.parquet", row_group_rows=1000, force=True)
    assert protolane.read_parquet(f"{name}.parquet") == TABLE
    for output in f"{name}.parquet", f"{name}/":
        protolane.convert("in.bin", output, "m.proto", row_group_rows=500, force=True)
        assert pq.read_table(output, use_threads=False) == TABLE
    assert protolane.convert(f"{name}.parquet", f"{name}.jsonl", force=True)["rows"] == COUNT


@pytest.mark.parametrize("options", [{}, {"threads": 2, "engine": "compiled"}])
def test_children_and_grandchildren_use_what_their_parents_have_used(options):
    records(ROWS)
    decoder = protolane.Decoder("m.proto", device="cpu", **options)

    def child():
        use_everything(decoder)
        in_child(lambda: use_everything(decoder))
        line = ["protolane", "convert", "in.bin", "--schema", "m.proto", "-o", "command.parquet"]
        assert protolane._native.main(line) == 0

    use_everything(decoder)
    in_child(child)
    assert decoder.decode(ROWS) == TABLE


def test_a_fork_in_the_middle_of_other_threads_work():
    records(ROWS)
    decoder, stop, rounds = protolane.Decoder("m.proto", device="cpu"), threading.Event(), []

    def work():
        while not stop.is_set():
            use_everything(decoder)
            rounds.append(True)
        rounds.append(False)

    def child():
        assert decoder.decode(ROWS[:20_000]) == TABLE[:20_000]
        assert protolane.convert("in.bin", f"{os.getpid()}.parquet", "m.proto", limit=10)["rows"] == 10

    threads = [threading.Thread(target=work) for _ in range(2)]
    for thread in threads:
        thread.start()
    try:
        for _ in range(int(os.environ.get("PROTOLANE_SEEDS", 4)) * 4):
            in_child(child)
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert rounds.count(False) == 2


@pytest.mark.filterwarnings("ignore::protolane.DataWarning")
@pytest.mark.parametrize("use", ["read", "drop"])
def test_a_started_scan_stays_the_parents(use):
    records([*ROWS, b"\x08"])
    rejects = io.BytesIO()
    scans = [protolane.scan("in.bin", "m.proto", on_error="skip", rejects=own) for own in ["bad.jsonl", rejects]]
    firsts = [scan.read_next_batch() for scan in scans]

    def child():
        if use == "read":
            with pytest.raises(protolane.UsageError, match="before the process forked"):
                scans[0].read_all()
        assert firsts[0]["a"][1].as_py() == 1
        scans.clear()
        firsts.clear()
        gc.collect()

    in_child(child)
    for first, scan in zip(firsts, scans, strict=True):
        assert pa.Table.from_batches([first, *scan]) == TABLE
    assert Path("bad.jsonl").read_bytes() == rejects.getvalue() and rejects.getvalue().count(b"\n") == 1


def test_a_scan_that_has_given_nothing_starts_again_unless_its_input_is_gone():
    of_file = protolane.scan(records(ROWS), "m.proto", batch_size=999)
    of_object = protolane.scan(io.BytesIO(delimited(ROWS)), "m.proto")

    def child():
        assert of_file.read_all() == TABLE
        with pytest.raises(protolane.UsageError, match="before the process forked"):
            of_object.read_all()

    in_child(child)
    assert of_file.read_all() == of_object.read_all() == TABLE


def test_a_child_leaves_a_file_that_its_parent_is_writing():
    parent = os.getpid()

    def batches():
        yield from TABLE.to_batches()
        if child := os.fork():
            assert os.waitpid(child, 0)[1] == 0
        yield from TABLE.to_batches()

    refusal = None
    try:
        protolane.write_parquet(pa.RecordBatchReader.from_batches(TABLE.schema, batches()), "t.parquet")
    except protolane.UsageError as error:
        refusal = error
    finally:
        if os.getpid() != parent:
            os._exit(0 if "before the process forked" in str(refusal) else 1)
    assert pq.read_table("t.parquet") == pa.concat_tables([TABLE] * 2)


def test_a_bucket_in_a_child(s3, monkeypatch):
    for name, value in s3.env.items():
        monkeypatch.setenv(name, value)
    url = s3.put("in.bin", delimited(ROWS))
    started = protolane.scan(url, "m.proto")
    first = started.read_next_batch()

    def copy(name):
        protolane.convert(url, s3.url(name), "m.proto", compression="none")
        assert protolane.read_parquet(s3.url(name)) == TABLE

    copy("before.parquet")
    in_child(lambda: copy("child.parquet"))
    copy("after.parquet")
    assert pq.read_table(io.BytesIO(s3.get("child.parquet"))) == TABLE == pa.Table.from_batches([first, *started])


def test_a_topic_and_a_catalog_in_a_child(new_topic, iceberg, catalog, namespace):
    topic = new_topic()

    def catch_up():
        output = f"iceberg://{namespace}.rows"
        assert protolane.stream(topic.url, output, "m.proto", until="end", catalog=catalog.url)["rows"] == 2

    for number, run in enumerate([catch_up, lambda: in_child(catch_up), catch_up]):
        topic.produce(ROWS[2 * number :][:2])
        run()
    assert sorted(iceberg.load_table(f"{namespace}.rows").scan().to_arrow()["a"].to_pylist()) == list(range(6))
