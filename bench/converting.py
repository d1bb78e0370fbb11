"""Benchmarks of whole conversions, from files of records to Snappy Parquet."""

from __future__ import annotations

import importlib.util
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import variants
import workloads
from decoding import clickhouse_settings
from harness import NAMES, WORKLOAD_BYTES, Bench, median_seconds, table

MEMORY = "/dev/shm"
SEEDS = 13


def gpu_convert(bench: Bench) -> None:
    if not bench.has_gpu:
        return print("\nSkipped gpu-convert: there is no usable GPU.")
    names, rows = ["flat", "wide"], []
    for name, files in zip(names, bench.distinct(names, SEEDS), strict=True):
        flags = [*map(str, files[1:]), *bench.schema(name), "--size"]
        rows.append(
            (name, *(bench.measure(files[0], [*flags, size], "gpu", "convert")["gbps"] for size in ("512MB", "4GB")))
        )
    table("GPU convert, pinned host memory to host memory, GB/s", ["workload", "512 MB", "4 GB"], rows)


def joined(files: Sequence[Path], folder: str, gigabytes: float) -> list[Path]:
    """Files in `folder` that each hold all of `files`. A row comes again only several row groups later."""
    content = b"".join(file.read_bytes() for file in files)
    paths = [Path(folder, f"{at}.bin") for at in range(max(1, round(gigabytes * 1e9 / len(content))))]
    for path in paths:
        path.write_bytes(content)
    return paths


def command_gbps(bench: Bench, name: str, files: Sequence[Path], *flags: object, runs: int = 3) -> float:
    output = files[0].with_name("out.parquet")
    seconds = median_seconds(
        partial(bench.run, "convert", *files, *bench.schema(name), "-o", output, *flags),
        runs,
        before=partial(output.unlink, missing_ok=True),
    )
    return sum(file.stat().st_size for file in files) / seconds / 1e9


def apart_gbps(bench: Bench, name: str, files: Sequence[Path]) -> float:
    """One process on each core, with a file of its own: the most that this machine's cores can do together."""
    files, flags = files[: os.cpu_count()], [*bench.schema(name), "--device", "cpu", "--threads", "1", "--force"]
    started = time.perf_counter()
    with ThreadPoolExecutor(len(files)) as pool:
        list(pool.map(lambda file: bench.run("convert", file, "-o", file.with_suffix(".parquet"), *flags), files))
    return sum(file.stat().st_size for file in files) / (time.perf_counter() - started) / 1e9


def command(bench: Bench) -> None:
    """This needs 35 GB of memory-backed storage."""
    if not bench.has_gpu:
        return print("\nSkipped command: there is no usable GPU.")
    names, rows = ["flat", "wide"], []
    for name, files in zip(names, bench.distinct(names, SEEDS), strict=True):
        with tempfile.TemporaryDirectory(dir=MEMORY) as folder:
            large = joined(files, folder, 20)
            gpu = command_gbps(bench, name, large, "--device", "gpu")
            cores = command_gbps(bench, name, large, "--device", "cpu", runs=1)
            with one_core():
                one = command_gbps(bench, name, large[:1], "--device", "cpu", "--threads", 1, runs=1)
            rows.append((name, gpu, cores, one, apart_gbps(bench, name, large), gpu / cores, cores / one))
    header = [
        "workload",
        "GPU",
        f"{os.cpu_count()} cores",
        "one core",
        "a process a core",
        "GPU / cores",
        "cores / one",
    ]
    table("The command on 20 GB in memory-backed files, GB/s", header, rows)


def start_up(bench: Bench) -> None:
    if not bench.has_gpu:
        return print("\nSkipped start-up: there is no usable GPU.")

    def seconds(files: Sequence[Path], output: str, *flags: object) -> float:
        arguments = ["convert", *files, *bench.schema("flat"), "-o", f"{folder}/{output}", *flags]
        return median_seconds(partial(bench.run, *arguments), 1, partial(Path(folder, output).unlink, missing_ok=True))

    [files], rows = bench.distinct(["flat"], SEEDS), []
    with tempfile.TemporaryDirectory(dir=MEMORY) as folder:
        # Each size is where `auto` changes its choice.
        for output, threads, each in [("out.parquet", 2, 96), ("out.parquet", 16, 96), ("out.arrow", 2, 1024)]:
            inputs = list(islice(cycle(files), round(threads * (each << 20) / WORKLOAD_BYTES)))
            times = [seconds(inputs, output, "--threads", threads, "--device", device) for device in ("gpu", "cpu")]
            rows.append((f"{output}, {threads} threads, {each} MiB each", *times))
        one_row = Path(folder, "one.bin")
        one_row.write_bytes(b"\0")
        rows.append(("one row", *(seconds([one_row], "out.parquet", "--device", device) for device in ("gpu", "cpu"))))
        started = time.perf_counter()
        line = [
            bench.binary,
            "convert",
            one_row,
            *bench.schema("flat"),
            "-o",
            f"{folder}/cold.parquet",
            "--device",
            "gpu",
        ]
        subprocess.run(
            list(map(str, line)),
            env={**os.environ, "PROTOLANE_CACHE_DIR": folder, "CUDA_CACHE_DISABLE": "1"},
            check=True,
            capture_output=True,
        )
        rows.append(("one row, empty cache", time.perf_counter() - started, float("nan")))
    table("The command on flat, seconds", ["job", "GPU", "CPU"], rows)


@contextmanager
def one_core() -> Iterator[None]:
    """Holds this process's threads, and its children, to one core."""
    cores = os.sched_getaffinity(0)

    def hold(allowed: set[int]) -> None:
        for thread in os.listdir("/proc/self/task"):
            os.sched_setaffinity(int(thread), allowed)

    hold({max(cores)})
    try:
        yield
    finally:
        hold(cores)


def ptars_gbps(bench: Bench, name: str, records: Path) -> float:
    """Framing is not timed, since ptars leaves it to Python."""
    import pyarrow as pa
    import pyarrow.parquet as pq
    from ptars import HandlerPool

    descriptor = variants.message_class(bench.data / f"{name}.desc", workloads.MESSAGES[name]).DESCRIPTOR
    handler, rows = HandlerPool([descriptor.file]).get_for_message(descriptor), variants.read_rows(records)
    array, output = pa.array(rows, pa.binary()), records.with_name("ptars.parquet")
    seconds = median_seconds(lambda: pq.write_table(pa.table(handler.array_to_record_batch(array)), output), runs=1)
    return records.stat().st_size / seconds / 1e9


def clickhouse_gbps(name: str, records: Path) -> float:
    """ClickHouse reads a `.proto` file, which `otlp` lacks. It is measured if `chdb` is installed."""
    if name == "otlp" or importlib.util.find_spec("chdb") is None:
        return float("nan")
    import chdb

    settings = (
        f"{clickhouse_settings(name)}, output_format_parquet_compression_method = 'snappy', "
        "output_format_parquet_parallel_encoding = 0, engine_file_truncate_on_insert = 1"
    )
    output = f"function file('{records.with_name('clickhouse.parquet')}', Parquet)"
    query = f"insert into {output} select * from file('{records}', Protobuf) settings {settings}"
    return records.stat().st_size / median_seconds(lambda: chdb.query(query), runs=1) / 1e9


def cpu_convert(bench: Bench) -> None:
    """Each program keeps its best of three rounds, since a shared machine's speed drifts."""
    rows = []
    for name, files in zip(NAMES, bench.distinct(NAMES, seeds=3), strict=True):
        with tempfile.TemporaryDirectory(dir=MEMORY) as folder, one_core():
            [records] = joined(files, folder, len(files) * WORKLOAD_BYTES / 1e9)
            ours = partial(command_gbps, bench, name, [records], "--device", "cpu", "--threads", 1, runs=1)
            rounds = [(ours(), ptars_gbps(bench, name, records), clickhouse_gbps(name, records)) for _ in range(3)]
        own, *peers = map(max, zip(*rounds, strict=True))
        rows.append((name, own, *peers, own / max(peers)))
    mean = statistics.geometric_mean(float(row[-1]) for row in rows)
    header = ["workload", "protolane", "ptars and pyarrow", "ClickHouse", "times the faster"]
    table(f"File to file on one core, GB/s; {mean:.2f} times the faster peer as a geometric mean", header, rows)
