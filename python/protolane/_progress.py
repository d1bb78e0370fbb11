"""The `progress` of long calls."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Literal

Report = Callable[[int, int | None], object]
"""Is given how much is done, and of how much if that is known."""
Count = Callable[[int], object]
Progress = bool | Report
Unit = Literal["bytes", "rows"]

SECONDS_BETWEEN_LINES = 0.25


class Meter:
    """One line on standard error, which is written over."""

    def __init__(self, unit: Unit) -> None:
        self.unit, self.started = unit, time.monotonic()
        self.shown_at, self.line, self.width = self.started, "", 0

    def report(self, done: int, total: int | None) -> None:
        now = time.monotonic()
        amounts = [done] if total is None else [done, total]
        if self.unit == "rows":
            text = " of ".join(f"{amount:,}" for amount in amounts) + " rows"
        else:
            text = " of ".join(f"{amount / 1e6:,.1f}" for amount in amounts) + " MB"
        share = f" ({min(100 * done // total, 100)}%)" if total else ""
        self.line = f"protolane: {text}{share}, {now - self.started:.0f} s"
        if now - self.shown_at >= SECONDS_BETWEEN_LINES:
            self.shown_at = now
            self.show(end="")

    def show(self, end: str) -> None:
        if self.line and sys.stderr is not None:
            self.width = max(self.width, len(self.line))
            print(f"\r{self.line:{self.width}}", end=end, file=sys.stderr, flush=True)


@contextmanager
def reporting(progress: Progress | None, unit: Unit) -> Iterator[Report | None]:
    if progress is True:
        meter = Meter(unit)
        try:
            yield meter.report
        finally:
            meter.show(end="\n")
    elif progress is False or progress is None:
        yield None
    elif callable(progress):
        yield progress
    else:
        raise TypeError(f"progress must be True or a function of (done, total), not {type(progress).__name__}")


def counting_rows(progress: Progress | None, total: int) -> AbstractContextManager[Count | None]:
    """For work whose rows are known in advance. When it ends without an error, they are all reported."""
    # A generator would be a good part of the time that decoding a few rows takes.
    return nullcontext() if progress is False else reporting_rows(progress, total)


@contextmanager
def reporting_rows(progress: Progress | None, total: int) -> Iterator[Count | None]:
    with reporting(progress, "rows") as report:
        yield None if report is None else lambda done: report(min(done, total), total)
        if report is not None:
            report(total, total)
