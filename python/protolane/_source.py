"""The inputs, the schema and the options of a scan, as the native part takes them."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from . import _native
from ._errors import UsageError
from ._file_objects import Readable, as_path, is_file_object, name_of, read_piece
from ._options import DecoderOptions, Path, Resources
from ._pairs import Pairs, as_pairs, listed
from ._schemas import resolve

Inputs = Path | Readable | Iterable[Path | Readable]


def list_inputs(inputs: Inputs) -> list[Any]:
    # A file object can be iterated too, by its lines.
    return [inputs] if is_file_object(inputs, "read") else listed(inputs)


class Source:
    def __init__(self, inputs: Inputs, schema: Any, message: str | None, options: Mapping[str, Any], known: type):
        self._inputs = list_inputs(inputs)
        self.file_objects = [index for index, own in enumerate(self._inputs) if is_file_object(own, "read")]
        self.paths = [name_of(own) if is_file_object(own, "read") else as_path(own) for own in self._inputs]
        self.descriptor_set, pairs = schema_and_pairs(schema, message, options, known)
        self.options = _native.Options(pairs)

    def read(self, index: int) -> bytes:
        return read_piece(self._inputs[index])


def as_valid_text(path: Path) -> str:
    return os.fsencode(path).decode(errors="replace")


def schema_and_pairs(
    schema: Any, message: str | None, options: Mapping[str, Any], known: type
) -> tuple[bytes | None, Pairs]:
    includes = [("include", as_valid_text(folder)) for folder in listed(options.get("include") or [])]
    if schema is not None:
        stored, pairs = resolve(schema, message, options, known)
        if isinstance(schema, str | os.PathLike):
            # So that no output replaces the schema or its imports.
            pairs += [("schema", as_valid_text(schema)), *includes]
        return stored, pairs
    if options.get("registry") is not None or options.get("preset") is not None:
        return None, as_pairs(options, known) + ([] if message is None else [("message", message)]) + includes
    given = {
        "as_" if name == "as" else name for name, value in {**options, "message": message}.items() if value is not None
    }
    if needless := given & {"message", *DecoderOptions.__annotations__} - {*Resources.__annotations__}:
        raise UsageError(f"{min(needless)} needs a schema")
    return None, as_pairs(options, known)
