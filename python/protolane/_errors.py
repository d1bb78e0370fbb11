"""What can go wrong."""

import inspect
import warnings


class Error(Exception):
    """The base of this package's exceptions."""


class UsageError(Error, ValueError):
    """The options or the schema are invalid, or do not fit the input."""


class FileError(Error, OSError):
    """A file cannot be read or written, or is damaged."""


class GpuError(Error, RuntimeError):
    """A GPU was asked for and none is usable, or it failed."""


class DecodeError(Error, ValueError):
    """A row is bad. For a broken frame, which belongs to no row, the attributes are None."""

    row: int | None = None
    """Its number in the data or in its file, from 0."""
    offset: int | None = None
    """The position in the row of the field at fault."""
    path: str | None = None
    """That field's dotted path."""
    file: str | None = None
    """The file that it came from, if any."""


class EncodeError(Error, ValueError):
    """A value does not fit its field."""

    row: int | None = None
    """Its row, from 0."""
    path: str | None = None
    """The field's dotted path."""


class DataWarning(UserWarning):
    """The result differs from the input in a way that the options allow."""


def warn(text: str) -> None:
    """Raises a `DataWarning` at the line that called this package."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(text, DataWarning, stacklevel=level)


def make(name: str, message: str, place: tuple[int, int, str, str | None] | None) -> Error:
    error: Error = globals()[name](message)
    if isinstance(error, DecodeError) and place:
        error.row, error.offset, error.path, error.file = place
    elif isinstance(error, EncodeError) and place:
        error.row, _, error.path, _ = place
    return error
