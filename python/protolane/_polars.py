"""Scans as a source of Polars' lazy queries."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Unpack, cast

from ._docs import takes
from ._errors import UsageError
from ._file_objects import is_file_object
from ._options import Path, ScanOptions
from ._pairs import as_pairs, listed, split_names
from ._scan import OpenScan
from ._schemas import read_descriptor_set
from ._source import list_inputs

if TYPE_CHECKING:
    from collections.abc import Iterable

    import polars as pl
    import pyarrow as pa

NOT_REPEATABLE = "a LazyFrame reads its inputs again for each query, so it takes no pipe or file object; use `scan`"


@takes(ScanOptions)
def scan_polars(
    inputs: Path | Iterable[Path], schema: Any = None, message: str | None = None, **options: Unpack[ScanOptions]
) -> pl.LazyFrame:
    """The rows of `scan` as a Polars `LazyFrame`. A query decodes only the fields, and the first rows, that it uses.

    Under `on_error="skip"` or `"null"` all selected fields are decoded, so that every query sees the same bad rows.

    Args:
        inputs: One or more files, folders, globs or URLs.
        schema: As for `Decoder`. It may be left out with `registry` or `preset`.
        message: The full or unique short name of the records' message, if the schema leaves a choice.
    """
    import polars as pl
    from polars.io.plugins import register_io_source

    paths = list_inputs(inputs)
    if any(is_file_object(path, "read") for path in paths):
        raise UsageError(NOT_REPEATABLE)
    schema = read_descriptor_set(schema) if is_file_object(schema, "read") else schema

    def columns_with(**changes: Any) -> pa.Schema:
        opened = OpenScan(paths, schema, message, False, {**options, **changes})
        opened.native.close()
        if not opened.native.is_repeatable and not str(paths[0]).startswith("kafka://"):
            raise UsageError(NOT_REPEATABLE)
        return opened.schema

    columns = columns_with()
    fields = []
    if (schema is not None or options.get("registry") is not None) and may_leave_fields_out(options):
        names = (columns_with(flatten=False) if options.get("flatten") else columns).names
        fields = [name for name in names if name not in ["_malformed", *kept_names(options)]]

    def as_frame(rows: Any) -> pl.DataFrame:
        return cast(pl.DataFrame, pl.from_arrow(rows, rechunk=False))

    def read(
        wanted: list[str] | None, predicate: pl.Expr | None, rows: int | None, _batch_size: int | None
    ) -> Iterator[pl.DataFrame]:
        own: dict[str, Any] = {**options}
        if wanted is not None and (unused := unused_fields(fields, wanted, options)):
            own["exclude"] = [*listed(options.get("exclude") or []), *unused]
        if rows is not None:
            own["limit"] = rows if options.get("limit") is None else min(rows, int(options["limit"]))
        for batch in OpenScan(paths, schema, message, False, own).batches():
            names = columns.names if wanted is None else wanted
            # A query may want only the number of rows, which Polars loses in taking a batch without columns.
            frame = as_frame(batch.select(names)) if names else pl.DataFrame(height=len(batch))
            yield frame if predicate is None else frame.filter(predicate)

    # The schema's file, or a registry's newest version, may change before a query runs.
    return register_io_source(read, schema=as_frame(columns.empty_table()).schema, validate_schema=True)


def may_leave_fields_out(options: Mapping[str, Any]) -> bool:
    """Only Spark's dialect validates the fields that it does not build, so elsewhere fewer rows would be bad."""
    has_same_rows = options.get("on_error") in (None, "fail") or options.get("dialect") == "spark"
    return has_same_rows and options.get("nest") is None


def kept_names(options: Mapping[str, Any]) -> list[str]:
    return [name for text in listed(options.get("keep") or []) for name in split_names(text)]


def unused_fields(fields: list[str], wanted: list[str], options: Mapping[str, Any]) -> list[str]:
    """The paths of the top-level `fields` that neither the `wanted` columns nor a step of shaping need."""
    steps = ("as", "explode", "explode_outer", "pivot")
    shaped = [text.strip().removeprefix("[") for name, text in as_pairs(options, ScanOptions) if name in steps]

    def is_used(field: str) -> bool:
        is_flattened = options.get("flatten") and any(name.startswith(f"{field}_") for name in wanted)
        return bool(field in wanted or is_flattened or any(path.startswith(field) for path in shaped))

    unused = [field for field in fields if not is_used(field)]
    # A scan needs one field.
    return [f"[{field}]" if "." in field else field for field in (unused[1:] if unused == fields else unused)]
