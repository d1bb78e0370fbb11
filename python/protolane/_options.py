"""Options, which are the command's flags as keywords, and schemas in all their forms."""

import difflib
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from . import _native
from ._errors import UsageError

Path = str | os.PathLike[str]


class Resources(TypedDict, total=False):
    device: str
    threads: int


class DecoderOptions(Resources, total=False):
    include: Path | Sequence[Path]
    select: str | Sequence[str]
    envelope: str
    on_error: Literal["fail", "skip", "null"]
    enums: Literal["name", "number"]
    defaults: Literal["declared", "none", "all"]
    maps: Literal["map", "list"]
    time_unit: Literal["us", "ns", "struct"]
    max_recursion: int
    any: Literal["struct", "json"]
    dialect: Literal["protobuf", "spark"]
    option: Mapping[str, object]
    spark_version: str
    engine: Literal["auto", "compiled", "table"]


class ScanOptions(DecoderOptions, total=False):
    framing: Literal["delimited", "single", "u32be", "u32le", "grpc", "tfrecord"]
    column: str
    keep: str | Sequence[str]
    nest: str
    max_message_size: int | str
    memory_limit: int | str
    rejects: Path
    limit: int
    force: bool


class WriterOptions(Resources, total=False):
    compression: Literal["snappy", "zstd", "none"]
    row_group_rows: int
    page_rows: int
    force: bool


class ConvertOptions(ScanOptions, WriterOptions, total=False):
    pass


def listed(value: Any) -> list[Any]:
    """One name or path, or any number of them."""
    return [value] if isinstance(value, str | bytes | os.PathLike | int) else list(value)


def as_flags(options: Mapping[str, Any], known: type) -> list[str]:
    flags = []
    for name, value in options.items():
        if name not in known.__annotations__:
            hint = "".join(
                f"; did you mean {near}?" for near in difflib.get_close_matches(name, known.__annotations__, 1)
            )
            raise TypeError(f"there is no option {name}{hint}")
        flag = "--" + name.replace("_", "-")
        if isinstance(value, bool):
            flags += [flag] * value
        elif isinstance(value, Mapping):
            flags += [
                f"{flag}={key}={str(own).lower() if isinstance(own, bool) else own}" for key, own in value.items()
            ]
        elif value is not None and name != "include":
            items = listed(value) if name in ("select", "keep") else [value]
            if not items and name == "select":
                raise UsageError("select names no column")
            flags += [f"{flag}={os.fspath(item) if isinstance(item, os.PathLike) else item}" for item in items]
    return flags


def descriptor_set(file: Any) -> bytes:
    """A `FileDescriptor` with all that it imports, serialized."""
    files, pending = {}, [file]
    while pending:
        if (own := pending.pop()).name not in files:
            files[own.name] = own.serialized_pb
            pending += own.dependencies
    stored = bytearray()
    for serialized in files.values():
        stored.append(1 << 3 | 2)
        length = len(serialized)
        while length >= 0x80:
            stored.append(length & 0x7F | 0x80)
            length >>= 7
        stored += bytes([length]) + serialized
    return bytes(stored)


def resolve(schema: Any, message: str | None, options: Mapping[str, Any], known: type) -> tuple[bytes, list[str]]:
    """The schema's descriptor set, and the flags for the message and the options."""
    flags, descriptor = as_flags(options, known), getattr(schema, "DESCRIPTOR", schema)
    if isinstance(schema, str | os.PathLike):
        stored = _native.compile_schema(schema, listed(options.get("include") or []))
    elif isinstance(schema, bytes | bytearray | memoryview):
        stored = bytes(schema)
    elif (
        getattr(descriptor, "full_name", "") == "google.protobuf.FileDescriptorSet"
        and hasattr(schema, "ListFields")
        and not isinstance(schema, type)
    ):
        stored = schema.SerializeToString()
    elif hasattr(descriptor, "fields_by_name"):
        stored, message = descriptor_set(descriptor.file), message or descriptor.full_name
    elif hasattr(descriptor, "serialized_pb"):
        stored = descriptor_set(descriptor)
    else:
        raise TypeError(f"schema must be a message class, a descriptor, a path or bytes, not {type(schema).__name__}")
    return stored, flags + ([f"--message={message}"] if message is not None else [])
