"""Measures `protolane stream` from Kafka to Iceberg, beside Iceberg's Kafka Connect sink and a consumer that discards.

scripts/servers install && python bench/stream.py --binary target/release/protolane [--gigabytes 1]

It starts its own Kafka, MinIO and catalog, which share the machine's cores with the consumer that is measured. The
temporary folder needs room for 20 times `--gigabytes`.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness import ROOT, Bench, table

sys.path.append(str(ROOT / "scripts"))

from lake.install import NotInstalled, class_path, program  # noqa: E402
from stream_connect import COMMIT_SECONDS, ConnectSink, peak_megabytes  # noqa: E402
from stream_lake import WORKLOAD, Lake, Topic, running_lake  # noqa: E402

GIGABYTES = 1.0
LONGER = 10


@dataclass
class Cost:
    cpu_seconds: float
    seconds: float
    peak_megabytes: float


def measure(command: Sequence[object], variables: dict[str, str]) -> Cost:
    started, peak = time.perf_counter(), 0.0
    with subprocess.Popen(list(map(str, command)), env=os.environ | variables, stdout=subprocess.DEVNULL) as process:
        while True:
            ended, status, usage = os.wait4(process.pid, os.WNOHANG)
            if ended:
                break
            # `usage.ru_maxrss` would include this process's memory.
            peak = max(peak, peak_megabytes(process.pid))
            time.sleep(0.02)
    if status:
        raise RuntimeError(f"{command} failed")
    return Cost(usage.ru_utime + usage.ru_stime, time.perf_counter() - started, peak)


def run_protolane(bench: Bench, lake: Lake, topic: Topic, name: str) -> Cost:
    source = [topic.url, *bench.schema(WORKLOAD), "--envelope", "confluent"]
    destination = ["-o", f"iceberg://{name}", "--catalog", lake.catalog.url, "--compression", "zstd"]
    flags = ["--until", "end", "--commit-every", f"{COMMIT_SECONDS}s", "--device", "cpu", "--quiet"]
    cost = measure([bench.binary, "stream", *source, *destination, *flags], lake.variables)
    lake.check(name, topic)
    return cost


def run_kcat(topic: Topic) -> Cost:
    reading = ["-C", "-t", topic.name, "-o", "beginning", "-c", topic.rows, "-q", "-f", ""]
    # By default, librdkafka rests for a second each time its queue is full.
    return measure([program("kcat"), "-b", topic.kafka.address, *reading, "-X", "fetch.queue.backoff.ms=10"], {})


def run_connect(lake: Lake, topic: Topic, name: str, folder: Path) -> tuple[Cost, Cost]:
    """The costs of the topic's backlog to a new worker, and of a second one as large to the same worker."""
    copies = topic.copies
    sink = ConnectSink(folder, lake, topic, name)

    def catch_up(cpu_before: float) -> Cost:
        started = time.perf_counter()
        sink.start()
        sink.wait_for_all_rows()
        return Cost(sink.cpu_seconds() - cpu_before, time.perf_counter() - started, sink.peak_megabytes())

    try:
        cold = catch_up(0)
        with sink.stopped():
            topic.fill(copies)
            cpu_so_far = sink.cpu_seconds()
        warm = catch_up(cpu_so_far)
    finally:
        sink.kill()
    lake.check(name, topic)
    return cold, warm


def compare(bench: Bench, lake: Lake, gigabytes: float, folder: Path) -> None:
    usual, long = Topic(lake.kafka, lake.records, "usual"), Topic(lake.kafka, lake.records, "long")
    usual.fill(max(1, round(gigabytes * 1e9 / lake.records.bytes)))
    long.fill(LONGER * usual.copies)
    megabytes = usual.copies * lake.records.bytes / 1e6
    about = f"{megabytes:,.0f} MB in {usual.rows:,} records of `{WORKLOAD}`"

    # This warms the broker, MinIO and the catalog.
    run_protolane(bench, lake, usual, "bench.first")
    ours = run_protolane(bench, lake, usual, "bench.usual")
    run_kcat(usual)
    discarding = run_kcat(long)
    ours_long = run_protolane(bench, lake, long, "bench.long")
    table(
        f"A backlog of {LONGER} times {about}",
        ["Consumer", "MB/s", "Share of kcat's", "CPU seconds"],
        [
            [name, round(LONGER * megabytes / cost.seconds), discarding.seconds / cost.seconds, cost.cpu_seconds]
            for name, cost in [("kcat, which discards", discarding), ("protolane, to Iceberg", ours_long)]
        ],
    )
    peaks = [ours.peak_megabytes, ours_long.peak_megabytes]
    table("protolane's peak memory, MB", [about, f"{LONGER} times that"], [list(map(round, peaks))])

    lake.create_like("bench.connect", "bench.usual")
    cold, warm = run_connect(lake, usual, "bench.connect", folder / "connect")
    consumers = [("protolane", ours), ("Kafka Connect, from its start", cold), ("Kafka Connect, warm", warm)]
    table(
        f"{about}, to an Iceberg table with Zstd",
        ["Consumer", "CPU seconds", "Times protolane's", "MB a CPU second", "Peak MB"],
        [
            [name, cpu := cost.cpu_seconds, cpu / ours.cpu_seconds, megabytes / cpu, round(cost.peak_megabytes)]
            for name, cost in consumers
        ],
    )


def stream(bench: Bench, gigabytes: float = GIGABYTES) -> None:
    try:
        class_path("connect")
        with tempfile.TemporaryDirectory() as scratch, running_lake(bench, gigabytes, Path(scratch)) as lake:
            compare(bench, lake, gigabytes, Path(scratch))
    except (NotInstalled, ModuleNotFoundError) as error:
        print(f"\nSkipped the streams: {error}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", type=Path, default=ROOT / "target/release/protolane")
    parser.add_argument("--data", type=Path, default=ROOT / "bench/data", help="where workloads are kept")
    parser.add_argument("--gigabytes", type=float, default=GIGABYTES, help="of a usual run; default: %(default)s")
    args = parser.parse_args()
    if args.gigabytes <= 0:
        parser.error("--gigabytes must be positive")
    stream(Bench(args.binary, args.data), args.gigabytes)


if __name__ == "__main__":
    main()
