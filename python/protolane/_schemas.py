"""Schemas in all their forms."""

import os
from collections.abc import Mapping
from typing import Any

from . import _native
from ._errors import UsageError
from ._file_objects import Readable, is_file_object, name_of, read_all
from ._pairs import Pairs, as_pairs, as_text, listed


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


def read_descriptor_set(file: Readable) -> bytes:
    if name_of(file).lower().endswith(".proto"):
        raise UsageError(f"give {name_of(file)} by its path, so that its imports can be found")
    return read_all(file)


def resolve(schema: Any, message: str | None, options: Mapping[str, Any], known: type) -> tuple[bytes, Pairs]:
    """The schema's descriptor set, and the options with the message among them."""
    pairs, descriptor = as_pairs(options, known), getattr(schema, "DESCRIPTOR", schema)
    if isinstance(schema, str | os.PathLike):
        stored = _native.compile_schema(schema, listed(options.get("include") or []), _native.Options(pairs))
    elif isinstance(schema, bytes | bytearray | memoryview):
        stored = bytes(schema)
    elif is_file_object(schema, "read"):
        stored = read_descriptor_set(schema)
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
    return stored, pairs if message is None else [*pairs, ("message", as_text(message))]
