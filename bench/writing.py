"""Benchmarks of writing Parquet. None of them repeats a row, since that flatters a dictionary."""

from __future__ import annotations

import itertools
import json
import random
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from harness import NAMES, Bench, median_seconds, table

CODECS = ["none", "snappy", "zstd"]


def gpu_write(bench: Bench) -> None:
    if not bench.has_gpu:
        return print("\nSkipped gpu-write: there is no usable GPU.")
    names, rows = ["flat", "wide"], []
    for name, files in zip(names, bench.distinct(names, seeds=13), strict=True):
        flags = [*map(str, files[1:]), *bench.schema(name)]
        figures = [bench.measure(files[0], [*flags, "--compression", codec], "gpu", "write") for codec in CODECS]
        rows.append((name, *(figure["gbps"] for figure in figures)))
    table("GPU write of 512 MB of records, GB/s", ["workload", "uncompressed", "Snappy", "Zstd"], rows)


def gpu_convert(bench: Bench) -> None:
    """The seeds come in turn, so no row comes twice in a row group."""
    if not bench.has_gpu:
        return print("\nSkipped gpu-convert: there is no usable GPU.")
    names, rows = ["flat", "wide"], []
    for name, files in zip(names, bench.distinct(names, seeds=13), strict=True):
        flags = [*map(str, files[1:]), *bench.schema(name), "--size"]
        figures = [bench.measure(files[0], [*flags, size], "gpu", "convert") for size in ["512MB", "4GB"]]
        rows.append((name, *(figure["gbps"] for figure in figures)))
    table("Records in pinned memory to Snappy Parquet in host memory, GB/s", ["workload", "512 MB", "4 GB"], rows)


def as_arrow(bench: Bench, name: str, scratch: Path) -> tuple[Path, pa.Table]:
    path = scratch / f"{name}.arrow"
    bench.run("convert", bench.records(name), *bench.schema(name), "-o", path)
    return path, pa.ipc.open_file(path).read_all().combine_chunks()


def pyarrow_size(columns: pa.Table, **options: object) -> int:
    sink = pa.BufferOutputStream()
    pq.write_table(columns, sink, **options)
    return int(sink.tell())


def cpu_write(bench: Bench) -> None:
    peer = bench.binary.parent / "examples/arrow_rs_writer"
    if not peer.exists():
        return print(f"\nSkipped cpu-write: there is no {peer}.")
    pa.set_cpu_count(1)
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in NAMES:
            path, columns = as_arrow(bench, name, Path(scratch))
            ours = bench.measure(
                bench.records(name), [*bench.schema(name), "--rows", str(len(columns))], "cpu", "write"
            )
            peers = [median_seconds(partial(pyarrow_size, columns)), float(subprocess.check_output([peer, path]))]
            speeds = [ours["bytes"] / seconds / 1e9 for seconds in peers]
            rows.append((name, ours["gbps"], *speeds, ours["gbps"] / max(speeds)))
    table("CPU write with Snappy, one core, GB/s", ["workload", "protolane", "pyarrow", "arrow-rs", "ratio"], rows)


def our_size(bench: Bench, source: Path, *flags: object) -> int:
    bench.run("convert", source, "-o", source.with_suffix(".parquet"), "--force", *flags)
    return source.with_suffix(".parquet").stat().st_size


def sizes(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        sources, rows = [as_arrow(bench, name, Path(scratch)) for name in NAMES], []
        for codec in CODECS:
            theirs = [pyarrow_size(columns, compression=codec) for _, columns in sources]
            devices = ["cpu"] if codec == "none" else bench.devices
            for encodings, device in itertools.product(["compatible", "compact"], devices):
                flags = ["--compression", codec, "--encodings", encodings, "--device", device]
                ours = [our_size(bench, path, *flags) for path, _ in sources]
                ratios = [own / other for own, other in zip([*ours, sum(ours)], [*theirs, sum(theirs)], strict=True)]
                rows.append((codec if codec == "none" else f"{codec}, {device}", encodings, *ratios))
    table("File size as a share of pyarrow's, which has no deltas", ["codec", "encodings", *NAMES, "total"], rows)


def hot_then_cold(cardinality: int, hot_share: float) -> list[str]:
    """cuDF's dictionary benchmark: of a million strings, the first 80% are from a small hot set."""
    rng, hot = random.Random(0xC0DEFACE), int(cardinality * hot_share)
    return [f"k_{key}" for key in rng.choices(range(hot), k=800_000) + rng.choices(range(hot, cardinality), k=200_000)]


def dictionaries(bench: Bench) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch) / "strings.arrow"
        for cardinality, hot_share, order in itertools.product(
            [64_000, 100_000], [0.001, 0.01], ["forward", "reversed"]
        ):
            columns = pa.table({"s": hot_then_cold(cardinality, hot_share)[:: 1 if order == "forward" else -1]})
            with pa.ipc.new_file(source, columns.schema) as writer:
                writer.write(columns)
            for page_rows in [10_000, 100_000]:
                flags = ["--compression", "none", "--encodings", "compatible", "--device", bench.devices[-1]]
                ours = our_size(bench, source, *flags, "--page-rows", page_rows)
                pages = json.loads(bench.run("inspect", source.with_suffix(".parquet"), "--json"))["columns"][0][
                    "pages"
                ]
                widest = max(page["bit_width"] for page in pages)
                one_width = ours + sum(page["rows"] * (widest - page["bit_width"]) / 8 for page in pages)
                limits = {
                    "dictionary_pagesize_limit": 1 << 26,
                    "data_page_size": 1 << 26,
                    "max_rows_per_page": page_rows,
                }
                theirs = pyarrow_size(columns, compression="none", write_page_index=True, **limits)
                rows.append((cardinality, hot_share, order, page_rows, ours // 1000, ours / one_width, ours / theirs))
    header = ["values", "hot share", "order", "page rows", "kB", "share of one width", "share of pyarrow"]
    table("cuDF's dictionary cases, uncompressed, compatible encodings", header, rows)
