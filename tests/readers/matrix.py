"""matrix.py BINARY PYTHON...: compares the values that each reader of each Python gets from protolane's files.

A reader must give every column's values as they were written. Where it cannot, as with a type that it lacks, it must
give what it gives for pyarrow's file of the same table, and the column is listed.
"""

import datetime
import pickle
import random
import subprocess
import sys
import tempfile
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from read import READERS, values

ROWS = 3000
PEER = "pyarrow.parquet"
FILES = {
    "default.parquet": [],
    "compact.parquet": ["--encodings", "compact", "--compression", "zstd"],
}
# What docs/parquet.md warns of.
NOT_FOR = {"compact.parquet": ["fastparquet"]}


def every_type():
    """Each type with values that repeat and with values that climb, which get different encodings."""
    rng = random.Random(1)
    start = 1_700_000_000
    makers = {
        "bool": (pa.bool_(), lambda n: n % 3 == 0),
        "int8": (pa.int8(), lambda n: n % 256 - 128),
        "int16": (pa.int16(), lambda n: n - 2**15),
        "int32": (pa.int32(), lambda n: n * 7 - 2**31),
        "int64": (pa.int64(), lambda n: n * 2**33 - 2**62 + n % 5),
        "uint8": (pa.uint8(), lambda n: n % 256),
        "uint16": (pa.uint16(), lambda n: 2**16 - 1 - n),
        "uint32": (pa.uint32(), lambda n: 2**32 - 1 - n),
        "uint64": (pa.uint64(), lambda n: 2**64 - 1 - n),
        "float16": (pa.float16(), lambda n: n % 1024 / 4),
        "float32": (pa.float32(), lambda n: n / 4 - 1),
        "float64": (pa.float64(), lambda n: n / 7 - 1),
        "nan": (pa.float64(), lambda n: [float("nan"), float("inf"), n][n % 3]),
        "decimal": (pa.decimal128(9, 2), lambda n: Decimal(n - 5) / 4),
        "wide_decimal": (pa.decimal128(30, 2), lambda n: Decimal(n - 5) * 2**60),
        "string": (pa.string(), lambda n: f"é{n}" * (n % 4)),
        "binary": (pa.binary(), lambda n: b"\xff\0%d" % n),
        "fixed": (pa.binary(4), lambda n: b"%04d" % n),
        "date": (pa.date32(), lambda n: datetime.date(2020, 1, 1) + datetime.timedelta(n)),
        "time": (pa.time64("us"), lambda n: n * 1001),
        "timestamp_ms": (pa.timestamp("ms", "UTC"), lambda n: start * 10**3 + n * 1001),
        "timestamp_us": (pa.timestamp("us", "UTC"), lambda n: start * 10**6 + n * 10**9 + n * n % 977 * 10**6),
        "timestamp_ns": (pa.timestamp("ns", "UTC"), lambda n: start * 10**9 + n * 1001),
        "duration": (pa.duration("us"), lambda n: n * 1001 - 5000),
        "list": (pa.list_(pa.int64()), lambda n: [n, n + 1, n + 2][: n % 4]),
        "strings": (pa.list_(pa.string()), lambda n: [str(n), None, ""][: n % 4]),
        "map": (pa.map_(pa.string(), pa.int32()), lambda n: [("a", n), (str(n), 1)][: n % 3]),
        "struct": (pa.struct({"a": pa.int64(), "s": pa.string()}), lambda n: {"a": n, "s": str(n)}),
        "structs": (pa.list_(pa.struct({"a": pa.list_(pa.int32())})), lambda n: [{"a": [n] * (n % 3)}] * (n % 4)),
        # These floats go through the `parquet` crate, with the rest of their column.
        "vector": (pa.list_(pa.float32(), 2), lambda n: [n, -n]),
        "priced": (pa.struct({"x": pa.float64(), "d": pa.decimal128(5, 0)}), lambda n: {"x": n / 2, "d": Decimal(n)}),
    }
    columns = {}
    for name, (kind, make) in makers.items():
        columns[name] = pa.array([make(n) for n in range(ROWS)], kind)
        nulls = 0 if name == "vector" else 0.1
        columns[f"{name}_few"] = pa.array(
            [None if rng.random() < nulls else make(rng.randrange(9)) for _ in range(ROWS)], kind
        )
    return pa.table(columns)


def part_of(name):
    """ClickHouse 24.8 refuses any writer's file that has a 16-bit float, so those are in files of their own."""
    return "halves" if name.startswith("float16") else "main"


def write_files(binary, table, folder):
    folder.mkdir()
    with pa.ipc.new_file(folder / "in.arrow", table.schema) as writer:
        writer.write_table(table)
    for file, flags in FILES.items():
        sizes = ["--page-rows", "700", "--row-group-rows", "2000"]
        subprocess.run([binary, "convert", folder / "in.arrow", "-o", folder / file, *sizes, *flags], check=True)
    pq.write_table(table, folder / PEER, store_decimal_as_integer=True)


def difference(found, expected):
    if isinstance(found, str):
        return " ".join(found.split())[:300]
    if len(found) != len(expected):
        return f"{len(found)} rows"
    row = next(row for row in range(len(found)) if found[row] != expected[row])
    return f"row {row} is {found[row]!r}, not {expected[row]!r}"


def check(python, reader, expected, folder):
    """Prints a reader's result, and says whether it passed."""
    files = [file for file in FILES if reader not in NOT_FOR.get(file, [])]
    columns = [(f"{part_of(name)}/{file}", name) for file in [*files, PEER] for name in expected]
    (folder / "columns.pickle").write_bytes(pickle.dumps(columns))
    done = subprocess.run(
        [python, Path(__file__).with_name("read.py"), reader, folder], capture_output=True, timeout=600
    )
    if done.returncode:
        print(f"FAIL {reader} of {python} ended with {done.returncode}: {done.stderr.decode()[-2000:]}")
        return False
    release, found = pickle.loads((folder / "found.pickle").read_bytes())
    faults, as_for_peer = [], set()
    for file in files:
        for name, written in expected.items():
            ours, peers = found[f"{part_of(name)}/{file}", name], found[f"{part_of(name)}/{PEER}", name]
            if ours == written:
                continue
            if ours == peers or (isinstance(ours, str) and isinstance(peers, str)):
                as_for_peer.add(name)
            else:
                faults.append(f"{file}, {name}: {difference(ours, written)}")
    if len(as_for_peer) > len(expected) / 2:
        faults.append("it reads too little even of pyarrow's file")
    others = f"; as for pyarrow's file: {' '.join(sorted(as_for_peer))}" if as_for_peer else ""
    print(f"{'FAIL' if faults else 'ok  '} {reader} {release}{others}", *faults[:10], sep="\n    ", flush=True)
    return not faults


def main(binary, *pythons):
    table = every_type()
    expected = {name: values(table[name]) for name in table.column_names}
    with tempfile.TemporaryDirectory() as scratch:
        for part in ["main", "halves"]:
            write_files(binary, table.select([name for name in expected if part_of(name) == part]), Path(scratch, part))
        passed = [check(python, reader, expected, Path(scratch)) for python in pythons for reader in READERS]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
