"""Decoding and encoding in memory."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal, Unpack, overload

import pyarrow as pa

from . import _native
from ._columns import as_arrays, as_bytes, as_host_table, find_column, without_rows
from ._device import DeviceArray, DeviceTable, as_table
from ._docs import takes
from ._errors import UsageError, warn
from ._options import DecoderOptions
from ._pairs import Pairs, listed, pairs_of_flags, split_names
from ._progress import Progress, counting_rows
from ._schemas import resolve

REJECTS = pa.schema(
    {"row": pa.int64(), "offset": pa.int64(), "path": pa.string(), "error": pa.string(), "data": pa.large_binary()}
)
TOO_LARGE = 0, "", "the row is too large: its columns would pass the limit for one row"
"""The one fault that a row's bytes do not show."""


@takes(DecoderOptions)
class Decoder:
    """Decodes messages of one type to columns, and encodes them back.

    It can be shared between threads, pickled, and used after a fork.

    Args:
        schema: A generated message class or module, a descriptor, the path of a `.proto` file or of a folder of them,
            or a descriptor set or its path, bytes or file object.
        message: The full or unique short name of the message, if the schema leaves a choice.
    """

    def __init__(self, schema: Any, message: str | None = None, **options: Unpack[DecoderOptions]) -> None:
        self.__setstate__(resolve(schema, message, options, DecoderOptions))

    def __getstate__(self) -> tuple[bytes, Pairs]:
        return self._descriptor_set, self._options

    def __setstate__(self, state: tuple[bytes, list[Any]]) -> None:
        self._descriptor_set, options = state
        self._options: Pairs = pairs_of_flags(options) if options and isinstance(options[0], str) else options
        for name, text in self._options:
            if name == "as" and "=message:" not in text:
                raise UsageError(f"`as_={text!r}` is for `scan` and `convert`; a Decoder takes only `message:NAME`")
        self._build()

    def _build(self) -> None:
        self._built = _native.Decoder(self._descriptor_set, _native.Options(self._options))
        self._process = os.getpid()

    @property
    def _current(self) -> _native.Decoder:
        # A forked child has none of the threads of its parent's decoder, nor its GPU.
        if self._process != os.getpid():
            self._build()
        return self._built

    @cached_property
    def schema(self) -> pa.Schema:
        """The columns of every result, after any that are kept."""
        return self.decode([]).schema

    @overload
    def decode(
        self,
        data: Any,
        *,
        column: str | None = None,
        keep: str | Sequence[str] = (),
        return_rejects: Literal[False] = False,
        progress: Progress = False,
    ) -> pa.Table: ...
    @overload
    def decode(
        self,
        data: Any,
        *,
        column: str | None = None,
        keep: str | Sequence[str] = (),
        return_rejects: Literal[True],
        progress: Progress = False,
    ) -> tuple[pa.Table, pa.Table]: ...
    def decode(
        self,
        data: Any,
        *,
        column: str | None = None,
        keep: str | Sequence[str] = (),
        return_rejects: bool = False,
        progress: Progress = False,
    ) -> pa.Table | tuple[pa.Table, pa.Table]:
        """A row for each message. A null gives a null row.

        A bad row raises `DecodeError`, unless `on_error` says otherwise. Skipped rows raise a `DataWarning`, unless the
        rejects are returned.

        Args:
            data: A list of bytes, a binary array with Arrow's PyCapsule interface, or with `column` a table.
            column: The name or dotted path of the table's column that holds the messages.
            keep: The table's columns to put before the decoded ones.
            return_rejects: Whether to return a second table, of the bad rows: each one's `row` in the data, the
                `offset` and `path` of its fault, the `error`, and its `data`.
            progress: True to show it on standard error, or a function of the rows that are done and their total.
        """
        native = self._current
        if return_rejects and native.on_error() == "fail":
            raise UsageError('`return_rejects=True` needs `on_error="skip"` or `on_error="null"`')
        kept = {}
        if column is not None:
            if isinstance(data, list | tuple | pa.Array | pa.ChunkedArray):
                raise UsageError(f"`column` needs a table, not {type(data).__name__}")
            given = as_host_table(data)
            data, kept = find_column(given, column, "column"), self._kept_columns(given, listed(keep or ()))
        elif keep:
            raise UsageError("`keep` needs a table, and `column` to name its column of messages")
        arrays = as_arrays(data)
        with counting_rows(progress, sum(map(len, arrays))) as count:
            batches, report = native.decode(arrays, count)
        table = pa.RecordBatchReader.from_stream(batches).read_all()
        bad_rows = report.bad_rows
        skipped = bad_rows if bad_rows and native.on_error() == "skip" else []
        for place, (name, own) in enumerate(kept.items()):
            table = table.add_column(place, name, without_rows(own, skipped))
        warn_of_changes(report)
        if return_rejects:
            return table, self._rejects(arrays, bad_rows)
        self._warn_of_skipped(arrays, skipped)
        return table

    def decode_device(self, data: Any) -> DeviceTable:
        """As `decode`, with the result left in GPU memory.

        Args:
            data: A list of bytes, or a binary array in host or GPU memory.
        """
        arrays = as_arrays(data)
        batches, report = self._current.decode_device(arrays)
        warn_of_changes(report)
        if self._current.on_error() == "skip":
            self._warn_of_skipped(arrays, report.bad_rows)
        device = dict(self._options).get("device", "auto")
        return as_table(self.schema, batches, device if device.startswith("gpu") else "gpu")

    def encode(self, table: Any, *, ignore_extra_columns: bool = False, progress: Progress = False) -> pa.ChunkedArray:
        """A message for each row, as `large_binary`. A value that does not fit its field raises `EncodeError`.

        Args:
            table: Anything that `pyarrow.table` takes, or a `DeviceTable`. Columns match fields by name.
            ignore_extra_columns: Whether columns that are not fields are left out. By default they are an error.
            progress: True to show it on standard error, or a function of the rows that are done and their total.
        """
        table = as_host_table(table)
        # A pandas frame brings its unnamed index along.
        table = table.drop_columns([name for name in table.column_names if name.startswith("__index_level_")])
        with counting_rows(progress, len(table)) as count:
            return pa.table(self._current.encode(table.to_batches(), ignore_extra_columns, count)).column(0)

    def _kept_columns(self, table: pa.Table, keep: list[str]) -> dict[str, pa.ChunkedArray]:
        kept, names = {}, []
        for text in keep:
            # As for `scan`, commas separate names, unless a column has them in its own.
            names += [text] if text in table.column_names else split_names(text)
        for name in names:
            if name in kept or name in self.schema.names:
                raise UsageError(f"with `keep`, two columns would be named `{name}`; rename the table's")
            kept[name] = find_column(table, name, "keep")
        return kept

    def _rejects(self, arrays: list[Any], rows: list[int]) -> pa.Table:
        native, rejects = self._current, []
        array: Any = []
        remaining, start = iter(arrays), 0
        for row in rows:
            while row >= start + len(array):
                start, array = start + len(array), next(remaining)
            if isinstance(array, _native.Array):
                array = DeviceArray(array).to_pyarrow()
            data = as_bytes(array[row - start])
            offset, path, error = native.explain(data) or TOO_LARGE
            rejects.append({"row": row, "offset": offset, "path": path, "error": error, "data": data})
        return pa.Table.from_pylist(rejects, REJECTS)

    def _warn_of_skipped(self, arrays: list[Any], rows: list[int]) -> None:
        if not rows:
            return
        text = f"{len(rows)} of the rows could not be decoded, and were skipped. The first: row {rows[0]}"
        # Rows on a GPU are not fetched for this.
        if not isinstance(arrays[0], _native.Array):
            [first] = self._rejects(arrays, rows[:1]).to_pylist()
            field = f", field {first['path']}" if first["path"] else ""
            text += f", byte offset {first['offset']}{field}: {first['error']}"
        warn(text)


def warn_of_changes(report: _native.Report) -> None:
    for text in dict.fromkeys(report.warnings):
        warn(text)
    if report.times_truncated:
        text = (
            f"digits below a microsecond were dropped from {report.times_truncated} of the times; "
            "time_unit='ns' keeps them, but Spark refuses Parquet files with such timestamps"
        )
        warn(text)
    if report.strings_repaired:
        text = f"invalid UTF-8 was replaced in {report.strings_repaired} of the strings"
        warn(text)
