"""Messages in memory: a list, an array, or a column of a table with others to keep."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from ._device import DeviceTable, borrow
from ._errors import UsageError


def as_arrays(data: Any) -> list[Any]:
    """Each is a `pyarrow.Array`, or a native array on a GPU."""
    if isinstance(data, bytes | bytearray | memoryview | str):
        raise TypeError("data must hold any number of messages; put a single one in a list")
    if hasattr(type(data), "columns"):
        raise UsageError("data is a table, so `column` must name its column of messages")
    if (on_device := borrow(data)) is not None:
        return [on_device]
    if hasattr(data, "__arrow_c_array__"):
        chunks = [pa.array(data) if not isinstance(data, pa.Array) else data]
    elif hasattr(data, "__arrow_c_stream__"):
        chunks = pa.chunked_array(data).chunks
    else:
        chunks = [pa.array(data, pa.large_binary())]
    indirect = (pa.types.is_null, pa.types.is_dictionary, pa.types.is_fixed_size_binary)
    return [
        chunk.cast(pa.large_binary()) if any(check(chunk.type) for check in indirect) else chunk for chunk in chunks
    ]


def as_bytes(row: pa.Scalar) -> bytes:
    """A message may also be a list of bytes, which may be signed."""
    value = row.as_py()
    return bytes(byte & 0xFF for byte in value) if isinstance(value, list) else bytes(value)


def as_host_table(table: Any) -> pa.Table:
    return table.to_pyarrow() if isinstance(table, DeviceTable) else pa.table(table)


def find_column(table: pa.Table, path: str, keyword: str) -> pa.ChunkedArray:
    """By its name, or else by its dotted path through structs. It is null where a struct above it is."""
    level = table
    while path not in level.column_names:
        above = [own.name for own in level.schema if path.startswith(f"{own.name}.") and pa.types.is_struct(own.type)]
        if not above:
            raise UsageError(f"the table has no `{path}` for `{keyword}`; it has {', '.join(level.column_names)}")
        level = level.select(above).flatten()
    if level.column_names.count(path) > 1:
        raise UsageError(f"the table has several columns `{path}`, which `{keyword}` names")
    return level[path]


def without_rows(column: pa.ChunkedArray, rows: Sequence[int]) -> pa.ChunkedArray:
    if not rows:
        return column
    bits = bytearray(b"\xff") * (len(column) // 8 + 1)
    for row in rows:
        bits[row // 8] ^= 1 << row % 8
    try:
        return column.filter(pa.Array.from_buffers(pa.bool_(), len(column), [None, pa.py_buffer(bits)]))
    except pa.ArrowNotImplementedError:
        # pyarrow can slice every type, but cannot filter views, which Polars gives for text.
        runs = [column[after + 1 : before] for after, before in zip([-1, *rows], [*rows, len(column)], strict=True)]
        return pa.chunked_array([chunk for run in runs for chunk in run.chunks], column.type)
