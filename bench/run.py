"""Runs protolane's benchmarks, and prints Markdown tables.

    cargo build --release && python bench/run.py [SUITE ...]

Suites that need a GPU or a peer library say so and are skipped without it.
"""

from __future__ import annotations

import argparse
import importlib.util
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import variants
import workloads

ROOT = Path(__file__).resolve().parent.parent
NAMES = ["flat", "wide", "lists", "otlp", "skewed"]
WORKLOAD_BYTES = 40_000_000


@dataclass
class Bench:
    binary: Path
    data: Path

    @cached_property
    def has_gpu(self) -> bool:
        lines = subprocess.check_output([self.binary, "devices"], text=True).splitlines()
        return any(line.startswith("gpu:0") and "not usable" not in line for line in lines)

    @property
    def devices(self) -> list[str]:
        return ["cpu", "gpu"] if self.has_gpu else ["cpu"]

    def generate(self) -> None:
        self.data.mkdir(parents=True, exist_ok=True)
        missing = [name for name in NAMES if not (self.data / f"{name}.json").exists()]
        with ProcessPoolExecutor() as pool:
            list(pool.map(partial(workloads.generate, out=self.data, target_bytes=WORKLOAD_BYTES, seed=1), missing))

    def records(self, name: str) -> Path:
        return self.data / f"{name}.bin"

    def schema(self, name: str) -> list[str]:
        return ["--schema", str(self.data / f"{name}.desc"), "--message", workloads.MESSAGES[name]]

    def variant(self, name: str, make: Callable[[list[bytes], Any, float], list[bytes]], share: float) -> Path:
        path = self.data / f"{name}-{make.__name__}-{share}.bin"
        if not path.exists():
            kind = variants.message_class(self.data / f"{name}.desc", workloads.MESSAGES[name])
            variants.write_rows(path, make(variants.read_rows(self.records(name)), kind, share))
        return path

    def measure(self, records: Path, flags: Sequence[str], device: str, stage: str = "decode") -> dict[str, float]:
        """`device` is `gpu`, `cpu` for one core, or `cores` for all of them."""
        where = {
            "gpu": ["--device", "gpu"],
            "cpu": ["--device", "cpu", "--threads", "1"] + ([] if "--size" in flags else ["--size", "40MB"]),
            "cores": ["--device", "cpu"],
        }[device]
        command = [str(self.binary), "bench", str(records), "--stage", stage, "--json", *where, *flags]
        figure: dict[str, float] = json.loads(subprocess.check_output(command))[0]
        return figure

    def gbps(self, name: str, device: str, *flags: str, records: Path | None = None) -> float:
        return self.measure(records or self.records(name), [*self.schema(name), *flags], device)["gbps"]


def table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print(f"\n### {title}\n")
    for row in [header, ["---"] * len(header), *rows]:
        print("|", " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row), "|", flush=True)


def median_seconds(run: Callable[[], object], runs: int = 5) -> float:
    times = []
    for _ in range(runs + 1):
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:])


def gpu_decode(bench: Bench) -> None:
    if not bench.has_gpu:
        return print("\nSkipped gpu: there is no usable GPU.")
    table("GPU decode, 512 MB in device memory, GB/s", NAMES, [[bench.gbps(name, "gpu") for name in NAMES]])
    small = bench.measure(bench.records("wide"), [*bench.schema("wide"), "--rows", "13500"], "gpu")
    table("GPU decode, 13,500 rows of wide", ["ms"], [[small["seconds"] * 1e3]])


def ptars_gbps(bench: Bench, name: str) -> float:
    import pyarrow as pa
    from ptars import HandlerPool

    descriptor = variants.message_class(bench.data / f"{name}.desc", workloads.MESSAGES[name]).DESCRIPTOR
    rows = variants.read_rows(bench.records(name))
    handler, array = HandlerPool([descriptor.file]).get_for_message(descriptor), pa.array(rows, pa.binary())
    return sum(map(len, rows)) / median_seconds(lambda: handler.array_to_record_batch(array)) / 1e9


def cpu_decode(bench: Bench) -> None:
    has_ptars = importlib.util.find_spec("ptars") is not None
    rows: list[list[str | float]] = []
    for name in NAMES:
        ours, theirs = bench.gbps(name, "cpu"), ptars_gbps(bench, name) if has_ptars else float("nan")
        rows.append([name, ours, theirs, ours / theirs, bench.gbps(name, "cores")])
    title = "CPU decode, GB/s" + ("" if has_ptars else " (ptars skipped: it is not installed)")
    table(title, ["workload", "one core", "ptars", "ratio", f"{os.cpu_count()} cores"], rows)
    whole, two = bench.gbps("wide", "cpu"), bench.gbps("wide", "cpu", "--select", "record_id,string_190")
    table("CPU decode of wide, one core, GB/s", ["all fields", "two fields", "ratio"], [[whole, two, two / whole]])


def fragments(bench: Bench) -> None:
    files = [bench.records("wide"), *(bench.variant("wide", variants.in_fragments, share) for share in (0.01, 1))]
    devices = ["cores", *bench.devices]
    rows = [(device, *(bench.gbps("wide", device, records=file) for file in files)) for device in devices]
    table("Decode of wide with rows in fragments, GB/s", ["device", "none", "1%", "all"], rows)


def bad_rows(bench: Bench) -> None:
    def kept(name: str, device: str) -> float:
        damaged = bench.variant(name, variants.with_bad_rows, 0.01)
        return bench.gbps(name, device, "--on-error", "null", records=damaged) / bench.gbps(name, device)

    rows = [(device, *(kept(name, device) for name in NAMES)) for device in bench.devices]
    table("Share of the speed that is kept with 1% bad rows", ["device", *NAMES], rows)


def large_maps(bench: Bench) -> None:
    schema, sizes = bench.data / "maps.proto", [4, 40, 400, 4_000, 40_000]
    schema.write_text(variants.MAP_SCHEMA)
    for keys in sizes:
        variants.write_rows(bench.data / f"maps-{keys}.bin", variants.maps(keys, 400_000))
    flags = ["--schema", str(schema)]
    rows = [
        (device, *(bench.measure(bench.data / f"maps-{keys}.bin", flags, device)["gbps"] for keys in sizes))
        for device in bench.devices
    ]
    table("Decode of maps by keys in a row, GB/s", ["device", *map(str, sizes)], rows)


def memory(bench: Bench) -> None:
    def peak_megabytes(name: str, copies: int) -> float:
        with tempfile.TemporaryDirectory() as scratch:
            flags = [*bench.schema(name), "--device", "cpu", "--threads", "2", "-o", f"{scratch}/out.parquet"]
            command = [str(bench.binary), "convert", *[str(bench.records(name))] * copies, *flags]
            with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
                status, peak = Path(f"/proc/{process.pid}/status"), 0
                while process.poll() is None:
                    peaks = [int(line.split()[1]) for line in status.read_text().splitlines() if "VmHWM" in line]
                    peak = max([peak, *peaks])
                    time.sleep(0.01)
            if process.returncode:
                raise RuntimeError(f"{command} failed")
            return peak * 1024 / 1e6

    rows = [(f"{copies * 40} MB", *(peak_megabytes(name, copies) for name in NAMES)) for copies in (10, 100)]
    table("Peak memory of convert with two threads, MB", ["input", *NAMES], rows)


SUITES = {
    "gpu": gpu_decode,
    "cpu": cpu_decode,
    "fragments": fragments,
    "bad-rows": bad_rows,
    "maps": large_maps,
    "memory": memory,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; default: all")
    parser.add_argument("--binary", type=Path, default=ROOT / "target/release/protolane")
    parser.add_argument("--data", type=Path, default=ROOT / "bench/data", help="where workloads are kept")
    args = parser.parse_args()
    if unknown := set(args.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(unknown)}")
    bench = Bench(args.binary, args.data)
    bench.generate()
    print(subprocess.check_output([bench.binary, "devices"], text=True), end="")
    for suite in args.suites or SUITES:
        SUITES[suite](bench)


if __name__ == "__main__":
    main()
