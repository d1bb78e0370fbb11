"""--memory-limit holds, by the kernel's own count of the process's peak."""

import contextlib
import ctypes
import filecmp
import gzip
import json
import os
import random
import subprocess
import sys
from pathlib import Path

import protolane
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from harness import DEVICE, ON_GPU, M, command, records, run, write
from wire import delimited, field, varint

CPU_LIMIT = 256 << 20
LIMIT = 1 << 30 if ON_GPU else CPU_LIMIT
# A child's peak starts at its parent's size, so a small parent measures it.
MEASURE = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:])
print(status, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss << 10)
"""


def within_limit(*arguments, output="out.parquet", status=0, limit=LIMIT):
    line = command("convert", *arguments, "-o", output, "--memory-limit", limit)
    done = subprocess.run([sys.executable, "-c", MEASURE, *line], capture_output=True, text=True)
    ended, peak = map(int, done.stdout.split())
    assert ended == status, done.stderr
    assert peak <= limit
    assert Path(output).exists() == (status == 0) and not list(Path().glob(".protolane-*"))
    return done.stderr


def on_cpu_within_limit(*arguments, **options):
    """For limits on reading, which are the same on any device."""
    return within_limit(*arguments, "--device", "cpu", limit=CPU_LIMIT, **options)


# The limit is for what a call adds to the interpreter and its modules.
MEASURE_CALL = """
import json, re, sys, protolane
def resident(kind):
    return int(re.search(kind + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
before, error, options = resident("VmRSS"), "", json.loads(sys.argv[2])
try:
    exec(sys.argv[1])
except protolane.Error as failure:
    error = f"{type(failure).__name__}: {failure}"
print(json.dumps([resident("VmHWM") - before, error]))
"""
CONVERT = "protolane.convert(output='out.parquet', **options)"


def call_within_limit(code, **options):
    """Runs `code` in a new interpreter, where nothing watches the process. Gives its error, if it has one."""
    line = [sys.executable, "-c", MEASURE_CALL, code, json.dumps({"memory_limit": LIMIT, "device": DEVICE, **options})]
    environment = {**os.environ, "PYTHONPATH": str(Path(protolane.__file__).parents[1])}
    growth, error = json.loads(subprocess.check_output(line, env=environment))
    assert growth <= LIMIT
    return error


def zstd(content, copies=1):
    return pa.compress(content, "zstd", asbytes=True) * copies


def test_five_thousand_columns_over_nearly_empty_rows():
    """PROTOLANE_SPARSE_ROWS=2000000 runs it at full size."""
    count, rng = int(os.environ.get("PROTOLANE_SPARSE_ROWS", 20_000)), random.Random(1)
    fields = " ".join(f"optional {'string' if at % 5 == 0 else 'int64'} c{at} = {at};" for at in range(1, 5001))
    write("wide.proto", f'syntax = "proto3"; message W {{ {fields} }}'.encode())
    numbers = [rng.randrange(1000) * 5 + 1 for _ in range(count)]
    rows = [field(number, 0, varint(at)) for at, number in enumerate(numbers)]
    within_limit(records(rows), "--schema", "wide.proto")
    if count <= 100_000:
        table = pq.read_table("out.parquet", columns=["c1", "c4996", "c5"])
        assert table["c5"].null_count == count
        for number in (1, 4996):
            assert table[f"c{number}"].to_pylist() == [at if own == number else None for at, own in enumerate(numbers)]


@pytest.mark.parametrize("threads", [1, 16])
def test_an_input_that_inflates_far_past_the_limit(threads):
    piece = delimited([field(1, 0, b"\x07") + field(2, 2, b"x" * 1000)] * 10_000)
    within_limit(write("in.zst", zstd(piece, 60)), *M, "--threads", threads)
    assert pc.sum(pq.read_table("out.parquet", columns=["a"])["a"]).as_py() == 7 * 600_000


@pytest.mark.parametrize("threads", [1, 16])
def test_python_converts_and_scans_an_input_that_inflates_far_past_the_limit(threads):
    piece = delimited([field(1, 0, b"\x07") + field(2, 2, b"x" * 1000)] * 10_000)
    source = {"inputs": write("in.zst", zstd(piece, 60)), "schema": "m.proto", "threads": threads}
    assert call_within_limit(CONVERT, **source) == ""
    assert pq.read_metadata("out.parquet").num_rows == 600_000
    assert call_within_limit("assert sum(map(len, protolane.scan(**options))) == 600_000", **source) == ""


def message(name, field_type, count):
    return f"message {name} {{ {' '.join(f'optional {field_type} f{at} = {at};' for at in range(1, count + 1))} }}\n"


def types(count, fields=20):
    return message("M", "int32", 1) + "".join(message(f"T{at}", "int32", fields) for at in range(count))


SCALE = LIMIT // (256 << 20)
LARGE_SCHEMAS = {
    "many types": lambda: write("s.proto", types(10_000 * SCALE)),
    "many imports": lambda: write(
        "s.proto",
        "".join(f'import "{write(f"i{at}.proto", f"package p{at}; {types(500)}")}";' for at in range(20 * SCALE))
        + types(0),
    ),
    "many maps": lambda: write("s.proto", types(5000 * SCALE).replace("optional int32", "map<bool, bool>")),
    "a long package": lambda: write("s.proto", f"package {'p' * 1000}; {types(1500 * SCALE)}"),
    "a long option": lambda: write("s.proto", f"option (a) = {{ b: [{'{},' * 1_000_000 * SCALE} {{}}] }};"),
    "empty descriptors": lambda: write("s.desc", field(1, 2, field(4, 2, b"") * 2_000_000)),
    "long full names": lambda: write(
        "s.desc",
        field(
            1,
            2,
            field(1, 2, b"f" * 1000)
            + field(2, 2, b"p" * 1000)
            + b"".join(field(4, 2, field(1, 2, b"T%d" % at)) for at in range(50_000 * SCALE)),
        ),
    ),
    "a huge file": lambda: os.truncate(write("s.desc", b""), 8 << 30) or "s.desc",
    "a plan of long defaults": lambda: write(
        "s.proto",
        message("M", "I", 2000) + f'message I {{ optional bytes b = 1 [default = "{"x" * 100_000}"]; }}',
    ),
}


@pytest.mark.parametrize("kind", LARGE_SCHEMAS)
def test_a_schema_that_would_pass_the_limit_is_refused(kind):
    schema = LARGE_SCHEMAS[kind]()
    assert "--memory-limit" in within_limit(records([b"\x08\x01"]), "--schema", schema, "--message", "M", status=2)
    error = call_within_limit(CONVERT, inputs="in.bin", schema=schema, message="M")
    assert error.startswith("UsageError") and "`memory_limit`" in error


def test_a_large_invalid_schema_is_refused_for_its_mistake():
    stray, long = types(0) + "$ " * 2_000_000, f"package {'p' * 200_000}; {message('M', 'int32', 10_000)}"
    for source, cause in [(stray, "found `$`"), (long, "more than 1024 bytes")]:
        assert cause in call_within_limit(CONVERT, inputs=records([b""]), schema=write("s.proto", source))


@pytest.mark.skipif(ON_GPU, reason="the limit for a GPU has room for the most columns that a plan may have")
def test_more_columns_than_the_limit_has_room_for_are_refused():
    source = {"inputs": records([b""]), "schema": write("s.proto", message("M", "I", 99) + message("I", "int64", 1000))}
    assert "columns that `memory_limit` has room for" in call_within_limit(CONVERT, message="M", **source)


def test_generated_code_that_would_pass_the_limit_is_not_made():
    count = 2500 * SCALE
    fields = " ".join(f"optional T{at} f{at} = {at};" for at in range(1, count))
    inner = "".join(f"message T{at} {{ optional int32 f = {at}; }}" for at in range(1, count))
    source = {"inputs": records([b""]), "schema": write("s.proto", f"message M {{ {fields} }} {inner}"), "message": "M"}
    assert "generated code needs more" in call_within_limit(CONVERT, engine="compiled", **source)
    assert call_within_limit(CONVERT, **source) == ""


def test_a_large_schema_that_fits_the_limit_is_read():
    source = {"inputs": records([b"\x08\x07"]), "schema": write("s.proto", types(1500)), "message": "M"}
    assert call_within_limit(CONVERT, **source) == ""
    assert pq.read_table("out.parquet").to_pylist() == [{"f1": 7}]


def test_rewriting_with_many_threads():
    rows = [field(1, 0, varint(at)) + field(2, 2, b"%0200d" % at) for at in range(200_000)]
    run("convert", records(rows), *M, "-o", "in.parquet")
    within_limit("in.parquet", "--threads", 64)
    assert pq.read_table("out.parquet") == pq.read_table("in.parquet")


def test_a_missing_temporary_folder_is_named():
    flags = [records([b"\x08\x01"] * 100_000), *M, "-o", "out.parquet", "--row-group-rows", 1, "--device", "cpu"]
    error = run("convert", *flags, "--memory-limit", "256MiB", env={"TMPDIR": "nowhere"}, status=1).stderr
    assert "nowhere (TMPDIR)" in error and not Path("out.parquet").exists()


def test_millions_of_empty_rows_from_a_few_bytes():
    within_limit(write("in.gz", gzip.compress(bytes(1 << 20)) * 20), *M, "--framing", "delimited")
    assert pq.ParquetFile("out.parquet").metadata.num_rows == 20 << 20


@pytest.mark.parametrize("framing", ["single", "delimited", "grpc"])
def test_one_record_that_inflates(framing):
    megabyte = gzip.compress(bytes(1 << 20))
    content = {
        "single": megabyte * 2000,
        "delimited": gzip.compress(varint(200 << 20)) + megabyte * 200,
        "grpc": b"\x01" + (len(megabyte) * 2000).to_bytes(4, "big") + megabyte * 2000,
    }[framing]
    assert "--memory-limit" in within_limit(write("in.bin", content), *M, "--framing", framing, status=1)


def test_one_record_whose_columns_are_far_larger():
    fields = " ".join(f"optional int64 c{at} = {at};" for at in range(1, 1001))
    write("wide.proto", f'syntax = "proto3"; message W {{ message I {{ {fields} }} repeated I items = 1; }}'.encode())
    row = b"".join(field(1, 2, field(at % 1000 + 1, 0, b"\x01")) for at in range(400_000))
    error = within_limit(records([row]), "--schema", "wide.proto", status=1)
    assert ("no room" if ON_GPU else "--select") in error


def test_a_zstd_window_that_is_too_large():
    header = b"\x28\xb5\x2f\xfd\x00" + bytes([(30 - 10) << 3])
    repeated_zeros = (128 << 10 << 3 | 1 << 1).to_bytes(3, "little") + b"\x00"
    error = within_limit(write("in.zst", header + repeated_zeros * 20_000), *M, "--framing", "delimited", status=1)
    assert "window is more than an 8th of --memory-limit" in error


@pytest.mark.parametrize("name", ["in.arrow", "in.arrows", "in.parquet"])
def test_a_batch_or_page_that_another_library_would_inflate(name):
    count = LIMIT // 5
    table = pa.table({"zeros": pa.Array.from_buffers(pa.int64(), count, [None, pa.py_buffer(bytes(8 * count))])})
    if name.endswith("parquet"):
        table = pa.table({"zeros": [bytes(LIMIT)]})
        pq.write_table(table, name, compression="zstd", use_dictionary=False, write_statistics=False)
    else:
        new = pa.ipc.new_file if name.endswith("arrow") else pa.ipc.new_stream
        with new(name, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
            writer.write(table)
    assert "too much for --memory-limit" in within_limit(name, status=1)
    assert "too much for `memory_limit`" in call_within_limit(CONVERT, inputs=name)


@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
def test_arrow_batches_that_fit_are_read(new):
    table = pa.table({"n": range(50_000), "word": pa.array(["a", "b"] * 25_000).dictionary_encode()})
    with new("in.arrow", table.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
        writer.write_table(table, max_chunksize=7000)
    within_limit("in.arrow")
    assert pq.read_table("out.parquet").to_pydict() == table.to_pydict()


def test_bad_rows_that_wait_behind_a_slow_input():
    slow = zstd(bytes(1 << 20), 8)
    bad = zstd(delimited([field(2, 2, b"x" * 1_000_000)[:-1]]), 400)
    flags = [write("a.zst", slow), write("b.zst", bad), *M, "--framing", "delimited", "--on-error", "skip"]
    assert "400 bad rows" in within_limit(*flags)


def test_a_small_kept_column_does_not_hold_its_whole_arrow_batch():
    table = pa.table({"n": range(100), "unused": [bytes(100_000)] * 100})
    with pa.ipc.new_file("in.arrow", table.schema) as writer:
        writer.write(table)
    within_limit(*["in.arrow"] * 40, "--keep", "n")
    assert pq.read_table("out.parquet")["n"].to_pylist() == list(range(100)) * 40


def test_many_compressed_files_to_a_folder_and_to_a_slow_reader():
    piece = delimited([field(1, 0, b"\x07") + field(2, 2, b"x" * 1000)] * 10_000)
    for number in range(12):
        write(f"in/{number}.zst", zstd(piece, 6))
    source = {"inputs": "in", "schema": "m.proto", "threads": 16}
    assert call_within_limit("protolane.convert(output='out/', **options)", **source) == ""
    assert pq.read_table("out", columns=["a"]).num_rows == 720_000
    slowly = "import time; rows = protolane.scan(**options); next(rows); time.sleep(2); rows.close()"
    assert call_within_limit(slowly, **source) == ""


@contextlib.contextmanager
def gpu_with_only(free_bytes):
    cuda, context, free = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_size_t()
    assert cuda.cuInit(0) == cuda.cuCtxCreate_v2(ctypes.byref(context), 0, 0) == 0
    try:
        assert cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(ctypes.c_size_t())) == 0
        assert cuda.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(free.value - free_bytes)) == 0
        yield
    finally:
        cuda.cuCtxDestroy_v2(context)


@pytest.mark.skipif(not ON_GPU, reason="PROTOLANE_TEST_GPU is not set")
def test_a_gpu_that_another_process_has_filled():
    piece = delimited([field(1, 0, varint(at)) + field(2, 2, b"%0200d" % at) for at in range(100_000)])
    # There is enough for `auto` to start the GPU.
    flags = ["convert", *[write("in.bin", piece * 30)] * 6, *M, "--compression", "none", "--threads", 1, "--force"]
    run(*flags, "-o", "whole.parquet")
    reports = []
    for megabytes in (100, 700, 1000, 1500, 2200):
        with gpu_with_only(megabytes << 20):
            reports.append(run(*flags, "-o", "out.parquet", "--device", "auto").stderr)
        assert filecmp.cmp("out.parquet", "whole.parquet", shallow=False)
    assert "on cpu" in reports[0] and any("the CPU took over" in report for report in reports)
    with gpu_with_only(1000 << 20):
        assert "no room" in run(*flags, "-o", "never.parquet", status=1).stderr
    assert not Path("never.parquet").exists()


def test_a_limit_that_is_too_small_is_refused():
    assert "at least" in run("cat", records([b""]), *M, "--memory-limit", "10MB", status=2).stderr
