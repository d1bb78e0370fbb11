"""Times `protolane stream` from a backlog to a dataset in memory, on each device, beside a consumer that discards.

scripts/servers install kafka kcat && python bench/stream_rate.py --binary target/release/protolane [--gigabytes 3]

It starts its own Kafka, and is meant for a machine that has cores for that too.
"""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq
from harness import MEMORY, ROOT, Bench, print_header, print_row
from stream import Cost, measure, run_kcat
from stream_lake import SUMMED, WORKLOAD, Records, Topic, running_kafka


def run_protolane(bench: Bench, topic: Topic, device: str) -> Cost:
    source = [topic.url, *bench.schema(WORKLOAD), "--envelope", "confluent"]
    with tempfile.TemporaryDirectory(dir=MEMORY) as folder:
        flags = ["-o", f"{folder}/", "--compression", "zstd", "--until", "end", "--device", device, "--quiet"]
        cost = measure([bench.binary, "stream", *source, *flags], {})
        topic.check(f"the dataset from {device}", pq.read_table(folder, columns=[SUMMED]))
    return cost


def median_cost(run: Callable[[], Cost], runs: int) -> Cost:
    """After one run that warms the broker, and fills the cache of kernels."""
    run()
    return sorted((run() for _ in range(runs)), key=lambda cost: cost.seconds)[runs // 2]


def compare(bench: Bench, topic: Topic) -> None:
    megabytes = topic.copies * topic.records.bytes / 1e6
    columns = ["Consumer", "MB/s", "Share of kcat's", "CPU seconds", "Peak MB"]
    print_header(f"A backlog of {megabytes:,.0f} MB in {topic.rows:,} records of `{WORKLOAD}`", columns)
    costs = {"kcat, which discards": median_cost(partial(run_kcat, topic), bench.runs)}
    for device in bench.devices:
        costs[f"protolane, `--device {device}`"] = median_cost(partial(run_protolane, bench, topic, device), bench.runs)
    for name, cost in costs.items():
        share = costs["kcat, which discards"].seconds / cost.seconds
        print_row([name, round(megabytes / cost.seconds), share, cost.cpu_seconds, round(cost.peak_megabytes)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", type=Path, default=ROOT / "target/release/protolane")
    parser.add_argument("--data", type=Path, default=ROOT / "bench/data", help="where workloads are kept")
    parser.add_argument("--gigabytes", type=float, default=3, help="of the backlog; default: %(default)s")
    args = parser.parse_args()
    if args.gigabytes <= 0:
        parser.error("--gigabytes must be positive")
    bench = Bench(args.binary, args.data)
    records = Records(bench, args.gigabytes * 1e9)
    with tempfile.TemporaryDirectory() as scratch, running_kafka(Path(scratch)) as kafka:
        topic = Topic(kafka, records, "backlog")
        topic.fill(max(1, round(args.gigabytes * 1e9 / records.bytes)))
        compare(bench, topic)


if __name__ == "__main__":
    main()
