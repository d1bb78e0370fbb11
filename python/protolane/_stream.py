"""Kafka topics to a dataset or an Iceberg table."""

from __future__ import annotations

import json
import logging
import threading
from typing import Any, Unpack

from . import _native
from ._docs import takes
from ._file_objects import is_file_object
from ._options import Path, StreamOptions
from ._source import Source


@takes(StreamOptions)
def stream(
    url: str,
    output: Path,
    schema: Any = None,
    message: str | None = None,
    *,
    stop: threading.Event | None = None,
    **options: Unpack[StreamOptions],
) -> dict[str, Any]:
    """Adds the records of `kafka://HOST:PORT/TOPIC` to a dataset or an Iceberg table, each exactly once.

    It runs until Ctrl-C, until `stop` is set or, with `until="end"`, until it has caught up. It then commits, and
    returns what the command's `--stats` writes. Commits, warnings and outages go to the logger `protolane`. The
    options that describe files, such as `framing`, are refused.

    Args:
        url: `kafka://HOST:PORT[,HOST:PORT]/TOPIC[,TOPIC]`.
        output: A dataset, as a `str` that ends in a slash, or `iceberg://NAMESPACE.TABLE`.
        schema: As for `Decoder`. It may be left out with `registry` or `preset`.
        message: The full or unique short name of the records' message, if the schema leaves a choice.
        stop: An event that ends the stream when it is set.
    """
    if is_file_object(output, "write") or is_file_object(options.get("rejects"), "write"):
        raise TypeError("a stream commits many times, so its output and its rejects must be paths, not file objects")
    source = Source([url], schema, message, options, StreamOptions)
    should_stop = None if stop is None else stop.is_set
    log = logging.getLogger("protolane").log
    stats: dict[str, Any] = json.loads(
        _native.stream(source.paths, source.descriptor_set, source.options, output, log, should_stop)
    )
    return stats
