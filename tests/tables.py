"""Seeded Arrow tables, and their values in a form that compares across readers."""

import math
import random
import struct

import pyarrow as pa
import pyarrow.compute as pc

T = pa.types
INTEGERS = [pa.int32(), pa.uint32(), pa.int64(), pa.uint64()]
LEAVES = [*INTEGERS, pa.float32(), pa.float64(), pa.bool_(), pa.string(), pa.binary(), pa.timestamp("us", "UTC")]
SHAPES = ["unique", "few", "constant", "late", "steps", "wrapping", "jumps"]


def wrap(number, kind):
    least = 0 if T.is_unsigned_integer(kind) else -(1 << kind.bit_width - 1)
    return (number - least) % (1 << kind.bit_width) + least


def scalar(rng, kind):
    if T.is_boolean(kind):
        return rng.random() < 0.5
    if T.is_floating(kind):
        return rng.choice([math.nan, math.inf, -math.inf, 0.0, -0.0]) if rng.random() < 0.05 else rng.gauss(0, 1e6)
    if T.is_string(kind):
        return "".join(rng.choices("ab\0é語🙂", k=rng.choice([0, 3, 9, 9, 9, 80])))
    if T.is_binary(kind):
        return rng.randbytes(rng.choice([0, 3, 9, 9, 9, 80]))
    return wrap(rng.getrandbits(64), kind) if T.is_integer(kind) else rng.randrange(-(1 << 50), 1 << 50)


def leaf_values(rng, kind, count, shape):
    if shape in ("steps", "wrapping", "jumps") and T.is_integer(kind):
        half = 1 << kind.bit_width - 1
        # "wrapping" passes the type's largest value; "jumps" has rare deltas that need every bit.
        value, values = (0 if shape == "steps" else half), []
        if shape == "wrapping":
            value = (0 if T.is_unsigned_integer(kind) else half) - 2 * count
        for index in range(count):
            value += rng.randrange(1, 9)
            if shape == "jumps" and index % 700 in (300, 301, 302):
                value += [half - 1, half, rng.getrandbits(64)][index % 700 - 300] - value % 2
            values.append(wrap(value, kind))
        return values
    if shape in ("few", "constant", "late"):
        pool = [scalar(rng, kind) for _ in range(1 if shape == "constant" else 40)]
        return [rng.choice(pool[-2:] if shape == "late" and at > count // 4 else pool) for at in range(count)]
    return [scalar(rng, kind) for _ in range(count)]


def random_field(rng, name, depth):
    choice = rng.randrange(4) if depth else 0
    if choice == 1:
        kind = pa.list_(random_field(rng, "element", depth - 1))
    elif choice == 2:
        kind = pa.struct([random_field(rng, f"f{at}", depth - 1) for at in range(rng.randint(1, 3))])
    elif choice == 3:
        kind = pa.map_(pa.int32(), random_field(rng, "value", depth - 1))
    else:
        kind = rng.choice(LEAVES)
    return pa.field(name, kind, nullable=rng.random() < 0.75)


def random_values(rng, field, count):
    kind = field.type
    if T.is_struct(kind):
        columns = [random_values(rng, child, count) for child in kind]
        values = list(zip(*columns, strict=True))
    elif T.is_nested(kind):
        lengths = rng.choices([0, 1, 2, 3, 40], [30, 30, 30, 9, 1], k=count)
        items = iter(random_values(rng, kind.item_field if T.is_map(kind) else kind.value_field, sum(lengths)))
        values = [[(at, next(items)) if T.is_map(kind) else next(items) for at in range(n)] for n in lengths]
    else:
        values = leaf_values(rng, kind, count, rng.choice(SHAPES))
    if field.nullable:
        share, gap = rng.choice([0, 0, 0.1, 0.1, 0.1, 0.5, 0.9]), range(count // 3, rng.choice([0, count // 2]))
        values = [None if at in gap or rng.random() < share else value for at, value in enumerate(values)]
    return values


def random_table(seed, rows=700):
    rng = random.Random(seed)
    schema = pa.schema([random_field(rng, f"c{at}", at % 4) for at in range(8)])
    return pa.table([pa.array(random_values(rng, field, rows), field.type) for field in schema], schema)


def shapes_table(rows=2000):
    """Each leaf type in each shape, whole and with a gap of nulls that covers pages, and with no values at all."""
    rng, columns = random.Random(1), {}
    for kind in LEAVES:
        name = str(kind).partition("[")[0]
        for shape in SHAPES if T.is_integer(kind) else SHAPES[:4]:
            values = leaf_values(rng, kind, rows, shape)
            columns[f"{name}_{shape}"] = pa.array(values, kind)
            values = [None if 400 <= at < 999 or at % 17 == 0 else value for at, value in enumerate(values)]
            columns[f"{name}_{shape}_gaps"] = pa.array(values, kind)
        columns[f"{name}_null"] = pa.nulls(rows, kind)
    return pa.table(columns)


def values(array):
    """Python values: floats as bits, times as counts of their unit, structs as tuples, and maps as lists of pairs."""
    if isinstance(array, pa.ChunkedArray):
        return [value for chunk in array.chunks for value in values(chunk)]
    kind = array.type
    if T.is_dictionary(kind):
        return values(array.dictionary_decode())
    if T.is_map(kind):
        return values(as_list(array))
    if T.is_struct(kind):
        rows = zip(*map(values, array.flatten()), strict=True)
        return [row if valid else None for row, valid in zip(rows, array.is_valid().to_pylist(), strict=True)]
    if T.is_nested(kind):
        items = iter(values(array.flatten()))
        return [n if n is None else [next(items) for _ in range(n)] for n in pc.list_value_length(array).to_pylist()]
    if T.is_temporal(kind):
        return array.view(pa.int64() if kind.bit_width == 64 else pa.int32()).to_pylist()
    if T.is_floating(kind):
        return [x if x is None else "NaN" if x != x else struct.pack(">d", x).hex() for x in array.to_pylist()]
    return array.to_pylist()


def as_list(array):
    kind = pa.list_(pa.field("entries", array.values.type, nullable=False))
    return pa.Array.from_buffers(kind, len(array), array.buffers()[:2], offset=array.offset, children=[array.values])


def leaves(array):
    """The leaf arrays, in column order."""
    if T.is_struct(array.type):
        return [leaf for child in array.flatten() for leaf in leaves(child)]
    if T.is_nested(array.type):
        return leaves((as_list(array) if T.is_map(array.type) else array).flatten())
    return [array]


def assert_same(found, expected):
    assert (found.column_names, found.num_rows) == (expected.column_names, expected.num_rows)
    for name in expected.column_names:
        pairs = enumerate(zip(values(found[name]), values(expected[name]), strict=True))
        wrong = next(((row, *pair) for row, pair in pairs if pair[0] != pair[1]), None)
        assert wrong is None, f"{name}: (row, found, expected) = {wrong}"
