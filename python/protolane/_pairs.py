"""From keywords to the names and text that the native part takes."""

import difflib
import operator
import os
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from ._errors import UsageError

Pairs = list[tuple[str, str]]
"""Options as their names and their values as text. A list or a mapping has a pair for each item."""

# These options have an underscore after their names.
KEYWORDS = {"as", "from"}
# The options that take any number of values.
LISTS = {"select", "exclude", "as_", "pivot", "keep", "exclude_files", "partition_by"}
LISTS |= {"registry_option", "catalog_option", "kafka_option"}


def listed(value: Any) -> list[Any]:
    """One name or path, or any number of them."""
    return [value] if isinstance(value, str | bytes | os.PathLike | int) else list(value)


def split_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def as_pairs(options: Mapping[str, Any], known: type) -> Pairs:
    """`known` is the class that lists the keywords of the function that was called."""
    pairs = []
    for name, value in options.items():
        name = f"{name}_" if name in KEYWORDS else name
        if name in ("quiet", "log"):
            raise TypeError(
                f"{name} is an option of the command only. A call logs nothing: it returns its stats, "
                "gives warnings as a DataWarning, and raises its errors. progress=True shows progress."
            )
        if name not in known.__annotations__:
            hint = "".join(
                f"; did you mean {near}?" for near in difflib.get_close_matches(name, known.__annotations__, 1)
            )
            raise TypeError(f"there is no option {name}{hint}")
        # Folders of imports matter only while a schema is compiled.
        if value is None or value is False or name == "include":
            continue
        if value is True and known.__annotations__[name] is not bool:
            raise UsageError(f"{name} needs a value, not True")
        if name == "pivot" and isinstance(value, Mapping):
            pairs += [(name, pivot_text(path, keys)) for path, keys in value.items()]
        elif isinstance(value, Mapping):
            pairs += [(name, f"{key}={as_text(own)}") for key, own in value.items()]
        elif name in LISTS:
            if not (items := listed(value)) and name == "select":
                raise UsageError("select names no column")
            pairs += [(name, as_text(item)) for item in items]
        elif name == "partitions":
            pairs.append((name, ",".join(map(as_text, listed(value)))))
        elif name == "shard":
            pairs.append((name, shard_text(value)))
        elif name == "separator" and isinstance(value, bytes):
            pairs.append((name, value.hex()))
        else:
            pairs.append((name, as_text(value)))
    return [(name.removesuffix("_"), text) for name, text in pairs]


def pivot_text(path: str, keys: Any) -> str:
    """Each key is quoted, since it may hold a comma."""
    quoted = ['"' + as_text(key).replace('"', '""') + '"' for key in ([] if keys is None else listed(keys))]
    return f"{path}={','.join(quoted)}" if quoted else path


def shard_text(shard: Any) -> str:
    try:
        index, count = map(operator.index, shard)
    except (TypeError, ValueError):
        raise UsageError(f"shard must be an index and a count, such as (0, 4), not {shard!r}") from None
    if not 0 <= index < count < 1 << 32:
        raise UsageError(f"shard={shard!r} must have an index from 0 to one less than its count")
    return f"{index}/{count}"


def as_text(value: object) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, datetime):
        return value.astimezone().isoformat()
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f}"
    return f"{os.fspath(value) if isinstance(value, os.PathLike) else value}"


def pairs_of_flags(flags: list[str]) -> Pairs:
    """Pickles of release 0.1.0 hold options as `--name=value`."""
    pairs = []
    for flag in flags:
        name, _, value = flag.removeprefix("--").partition("=")
        pairs.append((name.replace("-", "_"), value))
    return pairs
