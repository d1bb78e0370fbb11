"""Files of records and tables, to batches or to other files."""

from __future__ import annotations

import json
import operator
import os
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from typing import Any, Unpack

import pyarrow as pa

from . import _native
from ._docs import takes
from ._errors import Error, UsageError, warn
from ._file_objects import Destination, Writable, is_file_object, name_of
from ._options import ConvertOptions, Path, ScanOptions
from ._progress import Progress, reporting
from ._source import Inputs, Source, list_inputs

COMPRESSED = {".gz", ".bz2", ".xz", ".zst", ".lz4"}
NOT_WRITTEN = {".csv", ".tsv", ".json", ".ndjson", ".avro", ".orc", ".feather", ".ipc", ".arrows"}


@takes(ConvertOptions)
def convert(
    inputs: Inputs,
    output: Path | Writable,
    schema: Any = None,
    message: str | None = None,
    *,
    progress: Progress = False,
    **options: Unpack[ConvertOptions],
) -> dict[str, Any]:
    """Converts records or tables, as the command does, and returns what its `--stats` writes.

    The output appears only when it is complete. Each warning in the stats is also raised as a `DataWarning`.

    Args:
        inputs: One or more files, folders, globs, URLs or binary file objects.
        output: A `.parquet`, `.arrow` or `.jsonl` file, or `iceberg://NAMESPACE.TABLE`. A `str` that ends in a slash,
            which `pathlib` would drop, is a folder of Parquet files. A binary file object gets Parquet, unless its name
            has one of the other extensions.
        schema: As for `Decoder`. With no schema, `registry` or `preset`, tables are rewritten.
        message: The full or unique short name of the records' message, if the schema leaves a choice.
        progress: True to show it on standard error, or a function of the bytes that are read and their total.
    """
    of_folders = [name for name in ("append", "partition_by", "file_size") if options.get(name)]
    if of_folders and is_file_object(output, "write"):
        raise UsageError(f"`{of_folders[0]}` needs a folder, and the output is a file object")
    with (
        Destination(output, output_extension(output)) as destination,
        Destination(options.get("rejects"), ".jsonl") as rejects,
        reporting(progress, "bytes") as report,
    ):
        source = Source(inputs, schema, message, {**options, "rejects": rejects.path}, ConvertOptions)
        stats: dict[str, Any] = json.loads(_native.convert(source, destination.path, report))
    for warning in stats["warnings"]:
        warn(warning)
    return stats


def output_extension(output: Path | Writable) -> str:
    """What a file object's name asks for. That of `gzip.open` has a second extension, and a temporary one any."""
    name = name_of(output) if is_file_object(output, "write") else ""
    stem, extension = os.path.splitext(name.lower())
    if extension in COMPRESSED:
        extension = os.path.splitext(stem)[1]
    if extension in NOT_WRITTEN:
        raise UsageError(f"{name}: the output can be .parquet, .arrow or .jsonl, not {extension}")
    return extension if extension in (".arrow", ".jsonl") else ".parquet"


@takes(ScanOptions)
def scan(
    inputs: Inputs,
    schema: Any = None,
    message: str | None = None,
    *,
    batch_size: int | None = None,
    progress: Progress = False,
    **options: Unpack[ScanOptions],
) -> pa.RecordBatchReader:
    """The rows that `convert` would write, as a stream in bounded memory that DuckDB and Polars can query.

    After its last batch it raises a `DataWarning` for rows that were skipped, and for whatever else `convert` warns of.

    Args:
        inputs: One or more files, folders, globs, URLs or binary file objects, or one `kafka://` URL.
        schema: As for `Decoder`. With no schema, `registry` or `preset`, tables are read as they are.
        message: The full or unique short name of the records' message, if the schema leaves a choice.
        batch_size: The rows in each batch but the last. By default a batch has a few megabytes.
        progress: True to show it on standard error, or a function of the bytes that are read and their total.
    """
    if batch_size is not None and operator.index(batch_size) < 1:
        raise UsageError("batch_size must be at least 1")
    inputs = list_inputs(inputs)

    def open_scan() -> OpenScan:
        return OpenScan(inputs, schema, message, progress, options)

    opened = open_scan()
    batches = read_here(opened, open_scan)
    return pa.RecordBatchReader.from_batches(opened.schema, resized(batches, batch_size) if batch_size else batches)


class OpenScan:
    def __init__(
        self, inputs: Inputs, schema: Any, message: str | None, progress: Progress, options: Mapping[str, Any]
    ):
        self.process = os.getpid()
        with ExitStack() as stack:
            rejects = stack.enter_context(Destination(options.get("rejects"), ".jsonl"))
            report = stack.enter_context(reporting(progress, "bytes"))
            source = Source(inputs, schema, message, {**options, "rejects": rejects.path}, ScanOptions)
            self.native = _native.Scan(source, report)
            self.schema = pa.table(self.native.empty()).schema
            self.held = stack.pop_all()

    def batches(self) -> Generator[pa.RecordBatch, None, None]:
        with self.held:
            try:
                while (batch := self.native.next()) is not None:
                    yield from pa.RecordBatchReader.from_stream(batch)
            finally:
                texts = self.native.close()
        for text in texts:
            warn(text)


def read_here(opened: OpenScan, open_again: Callable[[], OpenScan]) -> Generator[pa.RecordBatch, None, None]:
    """A forked child opens a scan of files again, if its parent had read no batch."""
    if opened.process != os.getpid() and opened.native.is_repeatable:
        opened = open_again()
    yield from opened.batches()


def resized(batches: Generator[pa.RecordBatch, None, None], size: int) -> Iterator[pa.RecordBatch]:
    """Only a batch that spans several of the scan's own is a copy."""
    pending: list[pa.RecordBatch] = []
    lacking = size
    with closing(batches):
        try:
            for batch in batches:
                while len(batch) >= lacking:
                    whole, batch = joined([*pending, batch.slice(0, lacking)]), batch.slice(lacking)
                    pending, lacking = [], size
                    yield from whole
                if len(batch):
                    pending.append(batch)
                    lacking -= len(batch)
        except Error:
            # As with any size, the rows before a failure come first.
            yield from joined(pending)
            raise
    yield from joined(pending)


def joined(batches: list[pa.RecordBatch]) -> list[pa.RecordBatch]:
    """One batch, unless a column's offsets cannot hold them all, or its dictionaries cannot be merged."""
    if len(batches) < 2:
        return batches
    try:
        whole: list[pa.RecordBatch] = pa.Table.from_batches(batches).combine_chunks().to_batches()
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return batches
    return whole
