"""Columns in GPU memory."""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from . import _native
from ._errors import UsageError

DLPACK_CUDA = 2


def ordinal_of(device: str) -> int:
    """Of several GPUs, the first holds arrays."""
    if (ordinal := _native.first_gpu(device)) is None:
        raise UsageError(f"`{device}` is not a GPU; use gpu or gpu:N")
    return ordinal


def refuse_unknown(keywords: dict[str, Any]) -> None:
    if given := [name for name, value in keywords.items() if value is not None]:
        raise NotImplementedError(f"these keywords are not supported: {', '.join(given)}")


class DeviceArray:
    """An Arrow array in GPU memory, which other libraries borrow without a copy.

    It has Arrow's C device interface. An array of numbers or times also has DLPack: `torch.from_dlpack(array)`.
    """

    def __init__(self, native: _native.Array) -> None:
        self._native = native

    @staticmethod
    def from_arrow(array: Any, device: str = "gpu") -> DeviceArray:
        """Borrows an array that is on a GPU, or else copies it there.

        Args:
            array: An array with Arrow's C device interface, or anything that `pyarrow.array` takes.
            device: Where a copy goes: "gpu" or "gpu:N".
        """
        on_device = borrow(array)
        return DeviceArray(
            _native.Array.upload(pa.array(array), ordinal_of(device)) if on_device is None else on_device
        )

    def __len__(self) -> int:
        return len(self._native)

    def __repr__(self) -> str:
        return f"<protolane.DeviceArray of {len(self)} {self.type} on {self.device}>"

    @property
    def type(self) -> pa.DataType:
        """Its Arrow type."""
        return pa.field(self._native).type

    @property
    def device(self) -> str:
        """Where it is, as `gpu:N`."""
        return f"gpu:{self._native.ordinal()}"

    @property
    def null_count(self) -> int:
        """How many values are null. This copies the validity bitmap to the host."""
        return self._native.null_count()

    @property
    def offsets(self) -> DeviceArray:
        """For lists, maps and strings: where each starts in `values`, and where the last one ends."""
        return DeviceArray(self._native.offsets())

    @property
    def values(self) -> DeviceArray:
        """A list's items, the bytes of strings, or else the values themselves with no regard for nulls."""
        if (data := self._native.bytes()) is not None:
            return DeviceArray(data)
        is_list = pa.types.is_nested(self.type) and not pa.types.is_struct(self.type)
        return DeviceArray(self._native.children()[0] if is_list else self._native.without_validity())

    def __getitem__(self, name: str) -> DeviceArray:
        """A struct's field."""
        if not pa.types.is_struct(self.type) or (index := self.type.get_field_index(name)) < 0:
            raise KeyError(name)
        return DeviceArray(self._native.children()[index])

    def to_pyarrow(self) -> pa.Array:
        """A copy in host memory."""
        return pa.table(self._native.download()).column(0).chunk(0)

    def __arrow_c_schema__(self) -> object:
        return self._native.__arrow_c_schema__()

    def __arrow_c_device_array__(self, requested_schema: object = None, **keywords: Any) -> tuple[object, object]:
        refuse_unknown(keywords)
        return self._native.__arrow_c_schema__(), self._native.export()

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CUDA, self._native.ordinal()

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: object = None,
        dl_device: object = None,
        copy: bool | None = None,
    ) -> object:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("a column can only be shared where it is")
        if nulls := self.null_count:
            raise BufferError(f"DLPack has no nulls, and this column has {nulls}; .values ignores them")
        return self._native.dlpack()


class DeviceTable:
    """One or more batches of columns in GPU memory. It has Arrow's C device stream interface."""

    def __init__(self, schema: pa.Schema, batches: list[_native.Array]) -> None:
        self.schema = schema
        """Its columns."""
        self.batches = [DeviceArray(batch) for batch in batches]
        """A struct array of the columns for each batch. There is at least one."""

    def __len__(self) -> int:
        return sum(map(len, self.batches))

    def __repr__(self) -> str:
        return f"<protolane.DeviceTable of {len(self)} rows in {len(self.batches)} batches on {self.batches[0].device}>"

    def _only_batch(self) -> DeviceArray:
        if len(self.batches) > 1:
            raise UsageError(f"the table has {len(self.batches)} batches; take the columns of each of .batches")
        return self.batches[0]

    def __getitem__(self, name: str) -> DeviceArray:
        """A column, if there is only one batch."""
        return self._only_batch()[name]

    def to_pyarrow(self) -> pa.Table:
        """A copy in host memory."""
        return pa.Table.from_batches(
            [pa.RecordBatch.from_struct_array(batch.to_pyarrow()) for batch in self.batches], self.schema
        )

    def __arrow_c_schema__(self) -> object:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_device_array__(self, requested_schema: object = None, **keywords: Any) -> tuple[object, object]:
        return self._only_batch().__arrow_c_device_array__(requested_schema, **keywords)

    def __arrow_c_device_stream__(self, requested_schema: object = None, **keywords: Any) -> object:
        refuse_unknown(keywords)
        return _native.Array.export_stream([batch._native for batch in self.batches])


def as_table(schema: pa.Schema, batches: list[_native.Array], device: str) -> DeviceTable:
    return DeviceTable(schema, batches or [_native.Array.upload(pa.array([], pa.struct(schema)), ordinal_of(device))])


def borrow(source: Any) -> _native.Array | None:
    """`source` without a copy, if it is an array on a GPU."""
    if isinstance(source, DeviceArray):
        return source._native
    if getattr(source, "is_cpu", False) or not hasattr(source, "__arrow_c_device_array__"):
        return None
    return _native.Array.take(*source.__arrow_c_device_array__())
