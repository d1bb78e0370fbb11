"""A file of records to a Snappy Parquet file on one core, beside the peers."""

from __future__ import annotations

import importlib.util
import os
import statistics
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import variants
import workloads
from decoding import clickhouse_settings
from harness import MEMORY, NAMES, Bench, median_seconds, table


def protolane_gbps(bench: Bench, name: str, records: Path) -> float:
    output = records.with_name("out.parquet")
    arguments = ["convert", records, *bench.schema(name), "-o", output, "--device", "cpu", "--threads", 1]
    seconds = median_seconds(partial(bench.run, *arguments), runs=1, before=partial(output.unlink, missing_ok=True))
    return records.stat().st_size / seconds / 1e9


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
            records = Path(folder, "records.bin")
            records.write_bytes(b"".join(file.read_bytes() for file in files))
            programs: list[Callable[[str, Path], float]] = [
                partial(protolane_gbps, bench),
                partial(ptars_gbps, bench),
                clickhouse_gbps,
            ]
            rounds = [[program(name, records) for program in programs] for _ in range(3)]
        own, *peers = map(max, zip(*rounds, strict=True))
        rows.append((name, own, *peers, own / max(peers)))
    mean = statistics.geometric_mean(float(row[-1]) for row in rows)
    header = ["workload", "protolane", "ptars and pyarrow", "ClickHouse", "times the faster"]
    table(f"File to file on one core, GB/s; {mean:.2f} times the faster peer as a geometric mean", header, rows)
