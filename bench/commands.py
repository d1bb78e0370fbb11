"""Benchmarks of whole commands, from files in memory to Snappy Parquet in memory, each beside its limit.

Speeds are GB/s of plain, delimited records, whatever form the input has. Every run's rows are counted.
"""

from __future__ import annotations

import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import inputs
import limits
import pyarrow.parquet as pq
import variants
from harness import Bench, print_header, print_row, seconds
from inputs import CORES, File, on_all_threads, scratch, total_bytes, total_rows

# What follows `-o`, in a run's own empty folder.
FOLDER = "out/"
ONE_FILE = "out.parquet"
OUTPUT_NAMES = {FOLDER: "a folder", ONE_FILE: "one file"}
DEVICE_NAMES = {"gpu": "GPU", "cpu": f"{CORES} cores"}
INPUT_NAMES = ["flat", "wide", "gzip", "zstd", "small-gzip", "tfrecord", "one-zstd"]
# The less common forms of input, `threads` and `start-up` take this share of `--gigabytes`.
SHORT_RUN_SHARE = 0.25
# A run that takes longer than this is not repeated.
LONG_RUN_SECONDS = 10


class RunFailed(Exception):
    """The command failed, or its output has the wrong number of rows."""


@dataclass(frozen=True)
class Timing:
    seconds: float
    output_bytes: int


@dataclass(frozen=True)
class Conversion:
    """One `protolane convert`. With `empty_cache`, it finds no compiled kernels, neither its own nor the driver's."""

    bench: Bench
    workload: str
    files: Sequence[File]
    device: str
    output: str = FOLDER
    flags: Sequence[str] = ()
    empty_cache: bool = False

    def __str__(self) -> str:
        return f"{self.workload} from {self.files[0].path.name} with --device {self.device} -o {self.output}"

    def start(self, folder: Path) -> subprocess.Popen[str]:
        paths = [file.path for file in self.files]
        # Thousands of paths would not fit on a command line.
        if len(paths) > 1000:
            paths = [paths[0].parent]
        line = [self.bench.binary, "convert", *paths, *self.bench.schema(self.workload), *self.flags]
        line += ["--device", self.device, "--compression", "snappy", "-o", f"{folder}/{self.output}"]
        environment = dict(os.environ)
        if self.empty_cache:
            environment.update(PROTOLANE_CACHE_DIR=str(folder / "cache"), CUDA_CACHE_DISABLE="1")
        return subprocess.Popen(list(map(str, line)), env=environment, stderr=subprocess.PIPE, text=True)

    def wait(self, process: subprocess.Popen[str]) -> None:
        _, errors = process.communicate()
        if process.returncode != 0:
            raise RunFailed(f"{self}: status {process.returncode}: {errors.strip()}")

    def run(self, folder: Path) -> None:
        self.wait(self.start(folder))

    def check(self, folder: Path) -> int:
        """Counts the rows in the output's footers, and returns the output's size."""
        output = folder / self.output
        parts = list(output.glob("part-*.parquet")) if self.output == FOLDER else [output]
        rows = sum(on_all_threads(lambda part: pq.read_metadata(part).num_rows, parts))
        if rows != total_rows(self.files):
            raise RunFailed(f"{self}: {rows} rows, not {total_rows(self.files)}")
        return sum(part.stat().st_size for part in parts)


def report(bench: Bench, failure: RunFailed) -> None:
    bench.failures.append(str(failure))
    print(f"Failed: {failure}", file=sys.stderr, flush=True)


def time_once(*conversions: Conversion) -> Timing:
    """Runs the conversions side by side. Checking and removing their output is not timed."""
    with scratch() as folder:
        folders = [folder / str(at) for at in range(len(conversions))]
        for own in folders:
            own.mkdir()
        with ThreadPoolExecutor(len(conversions)) as pool:
            elapsed = seconds(lambda: list(pool.map(Conversion.run, conversions, folders)))
        sizes = [conversion.check(own) for conversion, own in zip(conversions, folders, strict=True)]
        return Timing(elapsed, sum(sizes))


def measure(*conversions: Conversion, runs: int | None = None) -> Timing:
    """The median time. A failure is reported and takes NaN seconds, so that the suite's other rows are still had."""
    bench = conversions[0].bench
    timings: list[Timing] = []
    try:
        while len(timings) < (runs or bench.runs) and not any(own.seconds > LONG_RUN_SECONDS for own in timings):
            timings.append(time_once(*conversions))
    except RunFailed as failure:
        report(bench, failure)
        return Timing(math.nan, 0)
    return Timing(statistics.median(timing.seconds for timing in timings), timings[0].output_bytes)


def prepare_devices(bench: Bench, suite: str, **seeds: Sequence[File]) -> list[str]:
    """The devices to measure. A GPU's kernels are compiled here, on a seed of each workload, and not in a timed run."""
    if not bench.has_gpu:
        print(f"\nSkipped the GPU rows of {suite}: there is no usable GPU.", flush=True)
        return ["cpu"]
    for workload, own in seeds.items():
        measure(Conversion(bench, workload, own[:1], "gpu", ONE_FILE), runs=1)
    return ["gpu", "cpu"]


def gbps(files: Sequence[File], elapsed: float) -> float:
    return total_bytes(files) / elapsed / 1e9


def print_speeds_header(bench: Bench, title: str) -> None:
    header = ["input", "GB", "on", "to", "GB/s", "limit", "the limit's GB/s", "share of it"]
    print_header(f"{title}, medians of up to {bench.runs}", header)


def print_speed(label: str, conversion: Conversion, elapsed: float, limit: str = "", limit_seconds: float = 0) -> None:
    files = conversion.files
    row = [label, total_bytes(files) / 1e9, DEVICE_NAMES[conversion.device], OUTPUT_NAMES[conversion.output]]
    against = [limit, gbps(files, limit_seconds), f"{limit_seconds / elapsed:.0%}"] if limit else ["", "", ""]
    print_row([*row, gbps(files, elapsed), *against])


def plain_on_gpu(bench: Bench, workload: str, files: Sequence[File]) -> None:
    to_folder = Conversion(bench, workload, files, "gpu")
    print_speed(workload, to_folder, measure(to_folder).seconds)

    to_file = replace(to_folder, output=ONE_FILE)
    timing = measure(to_file)
    if math.isnan(timing.seconds):
        return print_speed(workload, to_file, timing.seconds)
    writing = limits.write_one_file(timing.output_bytes, bench.runs)
    written = timing.output_bytes / 1e9
    limit = f"one thread writing {written:.3g} GB, at {written / writing:.3g} GB/s"
    print_speed(workload, to_file, timing.seconds, limit, writing)


def plain_on_cores(bench: Bench, workload: str, files: Sequence[File]) -> None:
    apart = [Conversion(bench, workload, own, "cpu", ONE_FILE, ["--threads", "1"]) for own in inputs.shares(files)]
    limit_seconds = measure(*apart).seconds
    for output in (FOLDER, ONE_FILE):
        together = Conversion(bench, workload, files, "cpu", output)
        print_speed(workload, together, measure(together).seconds, f"{len(apart)} one-thread processes", limit_seconds)


def command(bench: Bench) -> None:
    """Plain files. This needs memory-backed storage of twice `--gigabytes`."""
    workloads = [name for name in ("flat", "wide") if bench.wants(name)]
    if not workloads:
        return
    seeds = dict(zip(workloads, inputs.seeds(bench, *workloads), strict=True))
    devices = prepare_devices(bench, "command", **seeds)
    print_speeds_header(bench, "The command on plain files")
    for workload, own in seeds.items():
        with scratch() as folder:
            files = inputs.plain_files(own, folder, bench.gigabytes)
            if "gpu" in devices:
                plain_on_gpu(bench, workload, files)
            plain_on_cores(bench, workload, files)


def compressed(bench: Bench) -> None:
    [seeds] = inputs.seeds(bench, "flat")
    devices = prepare_devices(bench, "compressed", flat=seeds)
    full, short = bench.gigabytes, bench.gigabytes * SHORT_RUN_SHARE

    def compare(label: str, files: Sequence[File], limit: str, limit_seconds: float) -> None:
        for device in devices:
            conversion = Conversion(bench, "flat", files, device)
            print_speed(label, conversion, measure(conversion).seconds, f"{limit} on {CORES} threads", limit_seconds)

    print_speeds_header(bench, "The command on other forms of flat")
    gzip_readers = [limits.inflate_with_zlib, limits.inflate_with_pyarrow]
    zstd_readers = [limits.inflate_zstd_at_once, limits.inflate_with_pyarrow]
    for form, make, gigabytes, limit, readers in [
        ("gzip", inputs.gzip_files, full, "inflating", gzip_readers),
        ("zstd", inputs.zstd_files, full, "inflating", zstd_readers),
        ("small-gzip", inputs.small_gzip_files, short, "inflating", gzip_readers),
        ("tfrecord", inputs.tfrecord_files, short, "reading", [limits.read]),
    ]:
        if bench.wants(form):
            with scratch() as folder:
                files = make(seeds, folder, gigabytes)
                compare(f"{form}, {len(files)} files", files, limit, limits.fastest(readers, files, bench.runs))
    if bench.wants("one-zstd"):
        with scratch() as folder:
            file, frames = inputs.one_zstd_file(seeds, folder, short)
            inflating = limits.inflate_frames(file, frames, bench.runs)
            compare(f"one-zstd, {len(frames)} frames", [file], "inflating", inflating)


def dump(bench: Bench) -> None:
    [seeds] = inputs.seeds(bench, "flat")
    devices = prepare_devices(bench, "dump", flat=seeds)
    print_speeds_header(bench, "The command on a Parquet dump of flat")
    with scratch() as folder:
        files = inputs.dump_files(seeds, folder, bench.gigabytes)
        reading = limits.fastest([limits.read_table, limits.read_batches], files, bench.runs)
        for device in devices:
            conversion = Conversion(bench, "flat", files, device, flags=["--column", "value", "--keep", "offset"])
            limit = f"pyarrow reading on {CORES} threads"
            print_speed(f"{len(files)} files", conversion, measure(conversion).seconds, limit, reading)


def peak_threads(conversion: Conversion) -> int:
    """The most threads that the process is seen to have, looking every millisecond."""
    with scratch() as folder:
        process, peak = conversion.start(folder), 0
        while process.poll() is None:
            peak = max(peak, len(os.listdir(f"/proc/{process.pid}/task")))
            time.sleep(0.001)
        conversion.wait(process)
        conversion.check(folder)
    return peak


def threads(bench: Bench) -> None:
    [seeds] = inputs.seeds(bench, "flat")
    devices = prepare_devices(bench, "threads", flat=seeds)
    print_header("Peak threads under --threads 16, on plain files of flat", ["device", "to", "threads"])
    with scratch() as folder:
        files = inputs.plain_files(seeds, folder, bench.gigabytes * SHORT_RUN_SHARE)
        for device in devices:
            for output, name in OUTPUT_NAMES.items():
                try:
                    peak = peak_threads(Conversion(bench, "flat", files, device, output, ["--threads", "16"]))
                    print_row([device, name, peak])
                except RunFailed as failure:
                    report(bench, failure)


def first_rows(seed: File, count: int, folder: Path) -> File:
    path, rows = folder / f"{count}-rows.bin", variants.read_rows(seed.path)[:count]
    variants.write_rows(path, rows)
    return File(path, len(rows), path.stat().st_size)


def start_up_inputs(seeds: Sequence[File], folder: Path, gigabytes: float) -> list[list[File]]:
    """One row, 10,000 rows, one seed, and then 1, 2, 4, ... files."""
    files = inputs.plain_files(seeds, folder, gigabytes)
    small = [first_rows(seeds[0], 1, folder), first_rows(seeds[0], 10_000, folder), seeds[0]]
    return [[file] for file in small] + [files[: 1 << power] for power in range(len(files).bit_length())]


def in_turns(conversions: dict[str, Conversion], runs: int) -> dict[str, float]:
    """Median seconds. The conversions take turns, so that a drift in the machine's speed falls on them all."""
    times: dict[str, list[float]] = {name: [] for name in conversions}
    for _ in range(runs):
        for name, conversion in conversions.items():
            times[name].append(time_once(conversion).seconds)
    return {name: statistics.median(own) for name, own in times.items()}


def start_up(bench: Bench) -> None:
    [seeds] = inputs.seeds(bench, "flat")
    devices = prepare_devices(bench, "start-up", flat=seeds)
    columns = [*devices, "auto", "auto, empty cache"]
    print_header("The command on flat, to one file, seconds", ["rows", "MB", *columns, "slower auto / cpu"])
    ratios = []
    with scratch() as folder:
        for files in start_up_inputs(seeds, folder, bench.gigabytes * SHORT_RUN_SHARE):
            on = partial(Conversion, bench, "flat", files, output=ONE_FILE)
            conversions = {device: on(device) for device in [*devices, "auto"]}
            conversions["auto, empty cache"] = on("auto", empty_cache=True)
            # Runs of some milliseconds are noisy, and cheap.
            times = in_turns(conversions, bench.runs * 3 if len(files) == 1 else bench.runs)
            ratios.append(max(times["auto"], times["auto, empty cache"]) / times["cpu"])
            print_row([total_rows(files), round(total_bytes(files) / 1e6), *times.values(), ratios[-1]])
    print(f"\nAt its worst, auto takes {max(ratios):.2f} times as long as --device cpu.", flush=True)
    if bench.has_gpu:
        first = measure(Conversion(bench, "flat", seeds[:1], "gpu", ONE_FILE, empty_cache=True), runs=1)
        print(f"With an empty cache, one run of --device gpu on one seed takes {first.seconds:.3g} s.", flush=True)
