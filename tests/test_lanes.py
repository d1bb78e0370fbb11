"""Inputs that are read side by side, pipes that are slow, and the threads that do it."""

import gzip
import json
import os
import queue
import random
import select
import struct
import subprocess
import threading
import time
import zlib
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import ON_GPU, M, command, convert, json_lines, run, stats, write
from wire import STREAM_FRAMINGS, delimited, field, framed, varint

COUNT = 4000


def numbered(numbers):
    """About 3 kB each, which do not compress, so that a few thousand fill several chunks."""
    rng = random.Random(1)
    sizes = [600_000 if number % 1000 == 500 else rng.randrange(2400) for number in numbers]
    return [
        field(1, 0, varint(n)) + field(2, 2, rng.randbytes(size).hex().encode())
        for n, size in zip(numbers, sizes, strict=True)
    ]


def zstd_frames(data, size):
    return b"".join(pa.compress(data[at : at + size], "zstd", asbytes=True) for at in range(0, len(data), size))


def test_one_uncompressed_file_is_the_same_for_every_form_of_input_and_any_threads():
    rows = numbered(range(COUNT))
    data, skippable = delimited(rows), struct.pack("<III", 0x184D2A50, 4, 0)
    pq.write_table(pa.table({"value": rows}), "dump.parquet", row_group_size=700)
    for first in range(0, COUNT, 40):
        write(f"small/{first:05}.gz", gzip.compress(delimited(rows[first : first + 40]), 1))
    forms = [
        [write("plain.bin", data)],
        [write("frames.zst", zstd_frames(data, 300_001))],
        [
            write(
                "large-frames.zst",
                skippable
                + zstd_frames(data[:7_000_000], 7_000_000)
                + skippable
                + zstd_frames(data[7_000_000:], 9_000_000),
            )
        ],
        [write("grpc.bin", framed("grpc", rows)), "--framing", "grpc"],
        ["small"],
        ["dump.parquet", "--column", "value"],
    ]
    options = [*M, "--compression", "none", "--row-group-rows", 900]
    assert convert("plain.bin", *options, "--threads", 1, "--device", "cpu")["a"].to_pylist() == list(range(COUNT))
    expected = Path("out.parquet").read_bytes()
    for form in forms:
        for threads in (1, 7):
            run("convert", *form, *options, "--threads", threads, "-o", "out.parquet", "--force")
            assert Path("out.parquet").read_bytes() == expected, (form, threads)


@pytest.mark.parametrize("framing", [framing for framing in STREAM_FRAMINGS if framing != "tfrecord"])
def test_a_bad_row_in_a_later_range_has_its_place_in_the_file(framing):
    rows = numbered(range(COUNT))
    rows[3333] = rows[3777] = b"\x08"
    flags = [write("in.zst", zstd_frames(framed(framing, rows), 1_000_000)), *M, "--framing", framing, "--threads", 4]
    error = run("convert", *flags, "-o", "out.parquet", status=1).stderr
    assert f"row 3333 (at byte {len(framed(framing, rows[:3333]))} of the file)" in error


def test_tfrecord_checksums_are_verified_in_every_range():
    good = framed("tfrecord", numbered(range(20)))
    data = bytearray(good * 300)
    for copy in (1, 150, 299):
        data[copy * len(good) + 13] ^= 1
    convert(write("in.tfrecord", data), *M, "--threads", 4, "--on-error", "skip", "--rejects", "bad.jsonl")
    assert [reject["row"] for reject in json_lines(Path("bad.jsonl").read_text())] == [20, 3000, 5980]
    assert stats()["rows"] == 5997


def test_a_damaged_frame_in_a_later_range_is_an_error():
    data = bytearray(zstd_frames(delimited(numbered(range(COUNT))), 1_000_000))
    data[data.index(b"\x28\xb5\x2f\xfd", len(data) * 3 // 4)] ^= 1
    error = run("convert", write("in.zst", data), *M, "-o", "out.parquet", "--threads", 4, status=1).stderr
    assert "damaged or cut short" in error and not Path("out.parquet").exists()


@pytest.mark.parametrize("compressed", [False, True], ids=["plain", "gzip"])
@pytest.mark.parametrize("threads", [1, 4])
def test_rows_from_a_pipe_are_printed_while_it_is_open(threads, compressed):
    deflater, lines = zlib.compressobj(wbits=31), queue.Queue()
    with subprocess.Popen(
        command("cat", "-", *M, "--threads", threads), stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        threading.Thread(target=lambda: [lines.put(line) for line in child.stdout], daemon=True).start()
        try:
            for count in (1, 1000, 1, 30_000):
                data = delimited([b"\x08\x05"] * count)
                child.stdin.write(deflater.compress(data) + deflater.flush(zlib.Z_SYNC_FLUSH) if compressed else data)
                child.stdin.flush()
                assert all(json.loads(lines.get(timeout=60)) == {"a": 5, "s": ""} for _ in range(count))
            child.stdin.write(deflater.flush() if compressed else b"")
        finally:
            child.stdin.close()
        assert child.wait(60) == 0


def test_a_bad_row_ends_the_run_while_a_later_pipe_has_no_writer():
    os.mkfifo("never")
    assert "row 0" in run("cat", write("in.bin", b"\x01\x08"), "never", *M, "--threads", 3, status=1).stderr


@pytest.mark.parametrize("framing", ["u32be", "grpc"])
def test_a_short_first_row_is_printed_at_once(framing):
    line = command("cat", "-", *M, "--framing", framing)
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as child:
        child.stdin.write(framed(framing, [b"\x08\x05"]))
        assert select.select([child.stdout], [], [], 60)[0] and json.loads(child.stdout.readline())["a"] == 5


def test_a_pipe_that_is_named_twice_is_read_by_one_lane_at_a_time():
    data = delimited(numbered(range(COUNT)))
    assert convert("-", "/dev/stdin", "-", *M, "--threads", 4, stdin=data)["a"].to_pylist() == list(range(COUNT))


def test_pipes_that_share_a_writer_do_not_wait_for_each_other_behind_a_slow_reader():
    table = pa.table({"value": [field(2, 2, b"x" * 2000)] * 1000})
    os.mkfifo("a"), os.mkfifo("b")

    def feed():
        for name, batches in ("a", 60), ("b", 1):
            with open(name, "wb") as pipe, pa.ipc.new_stream(pipe, table.schema) as writer:
                for _ in range(batches):
                    writer.write(table)

    threading.Thread(target=feed, daemon=True).start()
    line = command("cat", "a", "b", *M, "--column", "value", "--threads", 1)
    with subprocess.Popen(line, stdout=subprocess.PIPE) as child:
        try:
            time.sleep(1.5)
            assert child.communicate(timeout=120)[0].count(b"\n") == 61_000
        finally:
            child.kill()


def test_a_run_has_its_lanes_and_few_other_threads():
    line = command("convert", "-", *M, "-o", "out/", "--threads", 16, "--file-size", "1MB")
    with subprocess.Popen(line, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        piece, counts = delimited(numbered(range(400))), []
        for _ in range(40):
            child.stdin.write(piece)
            counts.append(len(os.listdir(f"/proc/{child.pid}/task")))
    assert child.returncode == 0 and 16 < max(counts) <= (24 if ON_GPU else 19)


def test_the_timeline_has_each_stage():
    convert(write("in.bin", delimited(numbered(range(10)))), *M, "--timeline", "run.json")
    names = {event["name"] for event in json.loads(Path("run.json").read_text()) if event["ph"] == "B"}
    assert names >= {"list", "read", "decode", "prepare", "cut", "encode", "write", "commit"}
