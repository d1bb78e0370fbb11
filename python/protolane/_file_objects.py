"""File objects in place of paths."""

import io
import os
import shutil
import tempfile
import weakref
from typing import Any, Protocol, Self

from ._errors import UsageError

PIECE_BYTES = 1 << 20


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class Writable(Protocol):
    def write(self, data: bytes, /) -> object: ...


def is_file_object(value: object, method: str) -> bool:
    if isinstance(value, os.PathLike) or not callable(getattr(value, method, None)):
        return False
    if isinstance(value, io.TextIOBase):
        raise TypeError(f"{name_of(value)} is open as text; a file object must be binary")
    if isinstance(value, io.IOBase) and not (value.readable() if method == "read" else value.writable()):
        raise UsageError(f"{name_of(value)} is not open to {method}")
    return True


def as_path(given: Any) -> str:
    if isinstance(given, bytes | bytearray | memoryview):
        raise TypeError("a file is given by its path or as a file object; put its bytes in an io.BytesIO")
    return os.fsdecode(given)


def name_of(file: object) -> str:
    """Python's files have a `name`, and those of fsspec a `path`."""
    for name in getattr(file, "name", None), getattr(file, "path", None):
        if name and isinstance(name, str | os.PathLike):
            return os.fsdecode(name)
    return "<file object>"


def read_piece(file: Readable) -> bytes:
    """It is empty only at the end."""
    piece: object = file.read(PIECE_BYTES)
    if not isinstance(piece, bytes | bytearray | memoryview):
        raise TypeError(f"{name_of(file)} gave {type(piece).__name__}; a file object must be binary, and must block")
    return bytes(piece)


def read_all(file: Readable) -> bytes:
    content = io.BytesIO()
    while piece := read_piece(file):
        content.write(piece)
    return content.getvalue()


def write_all(file: Writable, data: bytes) -> None:
    # A file without a buffer may take only some.
    while isinstance(file, io.RawIOBase) and data:
        if not (count := file.write(data)):
            raise TypeError(f"{name_of(file)} took no bytes; a file object must block")
        data = data[count:]
    if data:
        file.write(data)


def remove_own(folder: str, process: int) -> None:
    if process == os.getpid():
        shutil.rmtree(folder, ignore_errors=True)


class Destination:
    """Where to write an output. A file object gets it from a temporary file, and so gets all of it or nothing."""

    def __init__(self, given: Any, extension: str) -> None:
        self.path = given
        self._file: Writable | None = None
        self._process = os.getpid()
        if is_file_object(given, "write"):
            folder = tempfile.mkdtemp(prefix="protolane-")
            self._file, self.path = given, os.path.join(folder, f"output{extension}")
            self._remove = weakref.finalize(self, remove_own, folder, self._process)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file is None or self._process != os.getpid():
            return
        try:
            # It appears only when it is complete, which rejects are after some failures too.
            if os.path.exists(self.path):
                with open(self.path, "rb") as complete:
                    while piece := complete.read(PIECE_BYTES):
                        write_all(self._file, piece)
        finally:
            self._remove()
