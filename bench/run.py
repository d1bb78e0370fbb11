"""Runs protolane's benchmarks, and prints Markdown tables.

    cargo build --release --bins --examples && python bench/run.py [SUITE ...]

Suites that need a GPU or a peer library say so and are skipped without it.
"""

from __future__ import annotations

import argparse
import subprocess
from pathlib import Path

import bindings
import compiling
import converting
import decoding
import reading
import writing
from harness import ROOT, Bench

SUITES = {
    "gpu-decode": decoding.gpu_decode,
    "cpu-decode": decoding.cpu_decode,
    "engines": compiling.engines,
    "compile-time": compiling.compile_time,
    "encode": compiling.encode,
    "python": bindings.python,
    "fragments": decoding.fragments,
    "bad-rows": decoding.bad_rows,
    "maps": decoding.large_maps,
    "memory": decoding.memory,
    "gpu-write": writing.gpu_write,
    "cpu-write": writing.cpu_write,
    "gpu-convert": converting.gpu_convert,
    "command": converting.command,
    "start-up": converting.start_up,
    "cpu-convert": converting.cpu_convert,
    "gpu-read": reading.gpu_read,
    "sizes": writing.sizes,
    "dictionaries": writing.dictionaries,
    "index": reading.index_sizes,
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
