"""Whatever stops a run, no partial file has the final name, and an existing output survives."""

import os
import resource
import signal
import subprocess
import time
from pathlib import Path

import pytest
from harness import M, command, convert, records, run, write
from wire import delimited, field

OLD = b"the old output"


def partial_files():
    return list(Path().glob(".protolane-*"))


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_signal_in_mid_run(stop):
    write("out.jsonl", OLD)
    line = command("convert", "-", *M, "-o", "out.jsonl", "--force", "--threads", 1)
    with subprocess.Popen(line, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        while not any(file.stat().st_size for file in partial_files()):
            process.stdin.write(delimited([b"\x08\x01"] * 100_000))
            process.stdin.flush()
            time.sleep(0.01)
        process.send_signal(stop)
        assert process.wait() == (-stop if stop == signal.SIGKILL else 130)
    assert Path("out.jsonl").read_bytes() == OLD
    assert len(partial_files()) == (stop == signal.SIGKILL)


@pytest.mark.parametrize("output", ["out.parquet", "out.arrow", "out.jsonl"])
def test_a_disk_that_fills(output):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    write(output, OLD)
    rows = [field(2, 2, os.urandom(20).hex().encode()) for _ in range(5000)]
    line = command("convert", records(rows), *M, "-o", output, "--force", "--device", "cpu")
    done = subprocess.run(line, capture_output=True, text=True, preexec_fn=limit_files)
    assert done.returncode == 1 and output in done.stderr and "too large" in done.stderr
    assert Path(output).read_bytes() == OLD and not partial_files()


def test_a_large_file_is_framed_alike_on_many_threads_and_its_broken_end_is_placed():
    rows = [field(1, 0, b"\x07") + field(2, 2, b"x" * (at % 700)) for at in range(30_000)]
    content = delimited(rows)
    table = convert(write("in.bin", content), *M, "--threads", 4)
    assert table == convert("in.bin", *M, "--threads", 1) and table.num_rows == len(rows)

    old = Path("out.parquet").read_bytes()
    error = run("convert", write("in.bin", content[:-1]), *M, "-o", "out.parquet", "--force", "--threads", 4, status=1)
    assert f"at byte {len(delimited(rows[:-1]))}, after {len(rows) - 1} records" in error.stderr
    assert Path("out.parquet").read_bytes() == old and not partial_files()


@pytest.mark.parametrize("unreadable", ["/proc/self/mem", "gone.bin"])
def test_an_input_that_cannot_be_read(unreadable):
    write("out.parquet", OLD)
    Path("gone.bin").symlink_to("nowhere")
    line = command("convert", records([b"\x08\x01"]), unreadable, *M, "-o", "out.parquet", "--force")
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.returncode in (1, 2) and unreadable in done.stderr
    assert Path("out.parquet").read_bytes() == OLD and not partial_files()
