"""read.py READER FOLDER: reads the folder's Parquet files, and pickles what each column gave."""

import datetime
import math
import pickle
import sys
from importlib.metadata import version
from pathlib import Path

import pyarrow as pa


def by_pyarrow(path, name):
    import pyarrow.parquet as pq

    return values(pq.read_table(path, columns=[name])[0])


def by_duckdb(path, name):
    import duckdb

    return values(pa.table(duckdb.sql(f"select \"{name}\" from '{path}'"))[0])


def by_polars(path, name):
    import polars

    return values(polars.read_parquet(path, columns=[name]).to_arrow()[0])


def by_datafusion(path, name):
    import datafusion

    return values(datafusion.SessionContext().read_parquet(str(path)).select(f'"{name}"').to_arrow_table()[0])


def by_fastparquet(path, name):
    import fastparquet

    column = fastparquet.ParquetFile(str(path)).to_pandas(columns=[name])[name]
    return values(pa.array(column, from_pandas=True))


def by_chdb(path, name):
    import chdb

    in_order = "max_threads = 1, input_format_parquet_preserve_order = 1"
    query = f"select `{name}` from file('{path}', Parquet) settings {in_order}"
    return values(pa.ipc.open_file(chdb.query(query, "Arrow").bytes()).read_all()[0])


READERS = {
    "pyarrow": by_pyarrow,
    "duckdb": by_duckdb,
    "polars": by_polars,
    "datafusion": by_datafusion,
    "fastparquet": by_fastparquet,
    "chdb": by_chdb,
}
NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


def values(array):
    """Python values that do not depend on a reader's choice of Arrow type: times in nanoseconds, and text as bytes."""
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    if hasattr(array.type, "unit"):
        counts = array.view(pa.int64() if array.type.bit_width == 64 else pa.int32()).to_pylist()
        return [None if count is None else count * NANOSECONDS[array.type.unit] for count in counts]
    return [plain(value) for value in array.to_pylist()]


def plain(value):
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, str):
        return value.encode()
    if isinstance(value, datetime.date):
        return (value - datetime.date(1970, 1, 1)).days * 86_400 * 10**9
    if type(value).__name__.startswith("float"):
        return "NaN" if math.isnan(value) else float(value)
    return value


def main(reader, folder):
    found = {}
    for file, name in pickle.loads((folder / "columns.pickle").read_bytes()):
        try:
            found[file, name] = READERS[reader](folder / file, name)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # A panic in Rust is no `Exception`.
            found[file, name] = f"{type(error).__name__}: {error}"
    (folder / "found.pickle").write_bytes(pickle.dumps((version(reader), found)))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
