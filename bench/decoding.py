"""Benchmarks of decoding."""

from __future__ import annotations

import importlib.util
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import variants
import workloads
from harness import NAMES, Bench, median_seconds, table


def gpu_decode(bench: Bench) -> None:
    if not bench.has_gpu:
        return print("\nSkipped gpu-decode: there is no usable GPU.")
    table("GPU decode, 512 MB in device memory, GB/s", NAMES, [[bench.gbps(name, "gpu") for name in NAMES]])
    small = bench.measure(bench.records("wide"), [*bench.schema("wide"), "--rows", "13500"], "gpu")
    table("GPU decode, 13,500 rows of wide", ["ms"], [[small["seconds"] * 1e3]])
    sets = public_sets()
    if not sets:
        return print("\nSkipped the public data: PROTOLANE_CORPUS is not set.")
    speeds = [bench.measure(folder / "records.bin", flags, "gpu")["gbps"] for folder, flags in sets.items()]
    table("GPU decode of public data, repeated to 512 MB, GB/s", [folder.name for folder in sets], [speeds])


def public_sets() -> dict[Path, list[str]]:
    """The folder and the flags of each set of over 100 rows."""
    corpus = os.environ.get("PROTOLANE_CORPUS")
    described = {file.parent: json.loads(file.read_text()) for file in sorted(Path(corpus or "").glob("*/meta.json"))}
    return {
        folder: ["--schema", str(folder / "schema.desc"), "--message", meta["message"]]
        for folder, meta in described.items()
        if corpus and meta.get("rows", 0) > 100
    }


def ptars_gbps(bench: Bench, name: str) -> float:
    import pyarrow as pa
    from ptars import HandlerPool

    descriptor = variants.message_class(bench.data / f"{name}.desc", workloads.MESSAGES[name]).DESCRIPTOR
    rows = variants.read_rows(bench.records(name))
    handler, array = HandlerPool([descriptor.file]).get_for_message(descriptor), pa.array(rows, pa.binary())
    return sum(map(len, rows)) / median_seconds(lambda: handler.array_to_record_batch(array)) / 1e9


def clickhouse_settings(name: str) -> str:
    schema = f"{Path(__file__).resolve().parent}/protos/{name}.proto:{workloads.MESSAGES[name].split('.')[-1]}"
    return f"format_schema = '{schema}', max_threads = 1, input_format_parallel_parsing = 0"


def clickhouse_gbps(bench: Bench, name: str) -> float:
    """ClickHouse reads a `.proto` file, which `otlp` lacks. It is measured if `chdb` is installed."""
    if name == "otlp" or importlib.util.find_spec("chdb") is None:
        return float("nan")
    import chdb

    query = f"select * from file('{bench.records(name)}', Protobuf) settings {clickhouse_settings(name)} format Null"
    return bench.records(name).stat().st_size / median_seconds(lambda: chdb.query(query), runs=3) / 1e9


def cpu_decode(bench: Bench) -> None:
    """Each program keeps its best of three rounds, since a shared machine's speed drifts."""
    rows = []
    for name in NAMES:
        rounds = [(bench.gbps(name, "cpu"), ptars_gbps(bench, name), clickhouse_gbps(bench, name)) for _ in range(3)]
        ours, *peers = map(max, zip(*rounds, strict=True))
        rows.append((name, ours, *peers, ours / max(peers), bench.gbps(name, "cores")))
    mean = statistics.geometric_mean(float(row[-2]) for row in rows)
    header = ["workload", "one core", "ptars", "ClickHouse", "times the faster", f"{os.cpu_count()} cores"]
    table(f"CPU decode, GB/s; {mean:.2f} times the faster peer as a geometric mean", header, rows)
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
