"""Runs protolane's benchmarks, and prints Markdown tables.

    cargo build --release --bins --examples && python bench/run.py [SUITE ...]

Suites that need a GPU or a peer library say so and are skipped without it.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
from pathlib import Path

import bindings
import commands
import compiling
import converting
import decoding
import gpu_codecs
import reading
import stream
import writing
from harness import ROOT, Bench

# These generate only the workloads that they use.
COMMAND_SUITES = {
    "command": commands.command,
    "compressed": commands.compressed,
    "dump": commands.dump,
    "threads": commands.threads,
    "start-up": commands.start_up,
}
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
    "gpu-convert": writing.gpu_convert,
    "cpu-write": writing.cpu_write,
    **COMMAND_SUITES,
    "cpu-convert": converting.cpu_convert,
    "sparse": converting.sparse,
    "gpu-read": reading.gpu_read,
    "gpu-codecs": gpu_codecs.gpu_codecs,
    "sizes": writing.sizes,
    "dictionaries": writing.dictionaries,
    "index": reading.index_sizes,
    "stream": stream.stream,
}
# `one-core` stands for these.
ONE_CORE_SUITES = ["cpu-decode", "cpu-convert", "sparse", "python"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    suites_help = f"any of {', '.join(SUITES)}, or one-core for {', '.join(ONE_CORE_SUITES)}; default: all"
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=suites_help)
    parser.add_argument("--binary", type=Path, default=ROOT / "target/release/protolane")
    parser.add_argument("--data", type=Path, default=ROOT / "bench/data", help="where workloads are kept")
    whole = parser.add_argument_group(f"whole commands ({', '.join(COMMAND_SUITES)})")
    whole.add_argument("--gigabytes", type=float, default=Bench.gigabytes, help="of records; default: %(default)s")
    whole.add_argument("--runs", type=int, default=Bench.runs, help="to take the median of; default: %(default)s")
    whole.add_argument(
        "--only",
        action="append",
        default=[],
        choices=commands.INPUT_NAMES,
        help="in `command` and `compressed`, measure only this input; may be repeated",
    )
    args = parser.parse_args()
    if args.gigabytes <= 0 or args.runs < 1:
        parser.error("--gigabytes and --runs must be positive")
    suites = [suite for name in args.suites or SUITES for suite in (ONE_CORE_SUITES if name == "one-core" else [name])]
    if unknown := set(suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(unknown)}")
    bench = Bench(args.binary, args.data, args.gigabytes, args.runs, args.only)
    if any(suite not in COMMAND_SUITES for suite in suites):
        bench.generate()
    print(subprocess.check_output([bench.binary, "devices"], text=True), end="")
    for suite in suites:
        SUITES[suite](bench)
    if bench.failures:
        sys.exit(f"{len(bench.failures)} measurements failed.")


if __name__ == "__main__":
    main()
