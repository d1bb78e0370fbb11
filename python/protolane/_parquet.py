"""Parquet files."""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Sized
from typing import Any, Literal, Unpack, cast, overload

import pyarrow as pa

from . import _native
from ._device import DeviceTable, as_table, borrow, ordinal_of
from ._docs import takes
from ._errors import UsageError, warn
from ._file_objects import Destination, Readable, Writable, as_path, is_file_object, read_all
from ._options import Path, WriterOptions
from ._pairs import as_pairs, listed
from ._progress import Progress, counting_rows, reporting

WRITTEN_ROWS = 1 << 20
"""Ctrl-C is noticed between batches of at most this many rows."""


@overload
def read_parquet(
    path: Path | Readable,
    *,
    columns: Sequence[str] | None = None,
    rows: range | None = None,
    device: Literal["gpu"],
    threads: int | None = None,
    progress: Progress = False,
) -> DeviceTable: ...
@overload
def read_parquet(
    path: Path | Readable,
    *,
    columns: Sequence[str] | None = None,
    rows: range | None = None,
    device: str = "cpu",
    threads: int | None = None,
    progress: Progress = False,
) -> Any: ...
def read_parquet(
    path: Path | Readable,
    *,
    columns: Sequence[str] | None = None,
    rows: range | None = None,
    device: str = "cpu",
    threads: int | None = None,
    progress: Progress = False,
) -> pa.Table | DeviceTable:
    """Reads any Parquet file.

    Args:
        path: A file, a URL, or a binary file object, all of which is then read into memory.
        columns: The names or dotted paths to read. They keep the file's order. Default: all.
        rows: The range of rows to read. Default: all.
        device: "cpu" gives a `pyarrow.Table`, and "gpu" or "gpu:N" a `DeviceTable`.
        threads: How many threads read on the CPU. Default: one for each core.
        progress: True to show it on standard error, or a function of the rows that are read and their total.
    """
    if rows is not None and (rows.step != 1 or min(rows.start, rows.stop) < 0):
        raise UsageError("rows must be a range of row numbers with a step of 1")
    if threads is not None and threads < 1:
        raise UsageError("threads must be at least 1")
    names = None if columns is None else listed(columns)
    file = read_all(cast(Readable, path)) if is_file_object(path, "read") else as_path(path)
    reader = _native.ParquetReader(file, names, None if rows is None else (rows.start, rows.stop), threads)
    for warning in reader.warnings():
        warn(warning)
    with counting_rows(progress, reader.rows() if progress else 0) as count:
        if device in ("cpu", "auto"):
            return pa.table(reader.read(count))
        return as_table(pa.table(reader.empty()).schema, reader.read_device(ordinal_of(device), count), device)


@takes(WriterOptions)
def write_parquet(
    table: Any, path: Path | Writable, *, progress: Progress = False, **options: Unpack[WriterOptions]
) -> int:
    """Writes a Parquet file, which appears only when it is complete. Returns its size.

    Args:
        table: A table or a stream with Arrow's PyCapsule interface, or columns in GPU memory.
        path: A file, a URL or a binary file object.
        progress: True to show it on standard error, or a function of the rows that are taken and their total.
    """
    batches: Iterable[Sized]
    schema: object
    total: int | None
    if isinstance(table, DeviceTable):
        # The arrays give their own type, since pyarrow renames the entries of maps.
        schema, batches = table.batches[0], [batch._native for batch in table.batches]
        ordinal, total = table.batches[0]._native.ordinal(), len(table)
    elif (on_device := borrow(table)) is not None:
        schema, batches, ordinal, total = on_device, [on_device], on_device.ordinal(), len(on_device)
    else:
        source = table if hasattr(table, "__arrow_c_stream__") else pa.table(table)
        reader = source if isinstance(source, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(source)
        schema, ordinal, total = reader.schema, None, getattr(source, "num_rows", None)
        batches = (batch.slice(at, WRITTEN_ROWS) for batch in reader for at in range(0, len(batch), WRITTEN_ROWS))
    with Destination(path, ".parquet") as destination, reporting(progress, "rows") as report:
        checked = _native.Options(as_pairs(options, WriterOptions))
        writer, done = _native.ParquetWriter(destination.path, schema, checked, ordinal), 0
        try:
            if writer.warning:
                warn(writer.warning)
            for batch in batches:
                writer.write(batch)
                done += len(batch)
                if report is not None:
                    report(done, total)
            return writer.finish()
        finally:
            writer.discard()
