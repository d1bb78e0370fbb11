"""Benchmarks of generated code: the engines side by side, compile time, and encoding."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import variants
import workloads
from harness import NAMES, Bench, median_seconds, table

ENGINES = ["table", "compiled", "auto"]
ROUNDS = 5


def engines(bench: Bench) -> None:
    """The engines take turns, and each keeps its best round, since a shared machine's speed drifts."""

    def best(records: Path, flags: Sequence[str]) -> list[float]:
        speeds = [
            [bench.measure(records, [*flags, "--engine", engine], "cpu")["gbps"] for engine in ENGINES]
            for _ in range(ROUNDS)
        ]
        return [max(own) for own in zip(*speeds, strict=True)]

    inputs = [(name, bench.records(name), bench.schema(name)) for name in NAMES]
    if corpus := os.environ.get("PROTOLANE_CORPUS"):
        folder = Path(corpus) / "bazel-build-events"
        schema = ["--schema", str(folder / "schema.desc"), "--message", "BuildEvent"]
        inputs.append(("Bazel events", folder / "records.bin", schema))
    figures = [(name, best(records, flags)) for name, records, flags in inputs]
    rows = [(name, *own, own[1] / own[0], own[2] / max(own[:2])) for name, own in figures]
    table("Decode on one core, GB/s", ["workload", *ENGINES, "compiled / table", "auto / faster"], rows)


def compile_time(bench: Bench) -> None:
    def milliseconds(schema: Sequence[str]) -> float:
        runs = [partial(bench.run, "cat", os.devnull, *schema, "--engine", engine) for engine in ENGINES[:2]]
        return 1e3 * (median_seconds(runs[1]) - median_seconds(runs[0]))

    kinds, rows = (
        ["int64", "string", "double", "repeated sint32", "bool"],
        [("wide", milliseconds(bench.schema("wide")))],
    )
    for count in [500, 1000, 2500, 5000]:
        fields = "".join(f"{kinds[number % len(kinds)]} f{number} = {number};" for number in range(1, count + 1))
        (path := bench.data / "columns.proto").write_text(f'syntax = "proto3"; message M {{ {fields} }}')
        rows.append((f"{count} columns", milliseconds(["--schema", str(path)])))
    table("Compiling a decoder, ms", ["schema", "ms"], rows)


def encode(bench: Bench) -> None:
    import pyarrow as pa
    from ptars import HandlerPool

    rows = []
    for name in NAMES:
        descriptor = variants.message_class(bench.data / f"{name}.desc", workloads.MESSAGES[name]).DESCRIPTOR
        records, handler = (
            variants.read_rows(bench.records(name)),
            HandlerPool([descriptor.file]).get_for_message(descriptor),
        )
        batch = handler.array_to_record_batch(pa.array(records, pa.binary()))
        size, peer = sum(map(len, records)) / 1e9, partial(handler.record_batch_to_array, batch)
        own = partial(bench.measure, bench.records(name), [*bench.schema(name), "--defaults", "none"], "cpu", "encode")
        ours, theirs = map(max, zip(*[(own()["gbps"], size / median_seconds(peer)) for _ in range(3)], strict=True))
        rows.append((name, ours, theirs, ours / theirs))
    table("Encode on one core, GB/s", ["workload", "protolane", "ptars", "ratio"], rows)
