"""The values that the `protobuf` dialect must give, worked out from Python's protobuf (upb)."""

import json
import math
import struct
from dataclasses import dataclass
from functools import cache

import pyarrow as pa
import wire
from google.protobuf.descriptor import FieldDescriptor as F
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass

TIMES = {"google.protobuf.Timestamp", "google.protobuf.Duration"}
JSON_TYPES = {"google.protobuf.Struct", "google.protobuf.Value", "google.protobuf.ListValue"}
WRAPPERS = {
    f"google.protobuf.{kind}Value" for kind in "Double Float Int64 UInt64 Int32 UInt32 Bool String Bytes".split()
}
WIRE_TYPES = {
    **dict.fromkeys([F.TYPE_DOUBLE, F.TYPE_FIXED64, F.TYPE_SFIXED64], 1),
    **dict.fromkeys([F.TYPE_STRING, F.TYPE_BYTES, F.TYPE_MESSAGE], 2),
    **dict.fromkeys([F.TYPE_FLOAT, F.TYPE_FIXED32, F.TYPE_SFIXED32], 5),
    F.TYPE_GROUP: 3,
}


class BadRow(Exception):
    """The row must be refused."""


class Undecided(Exception):
    """upb cannot say what the row should give."""


class Map(dict):
    """A map, whose order does not matter."""


@dataclass
class Json:
    value: object


@dataclass
class Cut:
    """Wire bytes that must parse to this message."""

    message: Message


def wire_type(field):
    return WIRE_TYPES.get(field.type, 0)


def is_map(field):
    return field.message_type is not None and field.message_type.GetOptions().map_entry


def in_oneof(field):
    """A proto3 `optional` field sits in a oneof of its own, which does not count."""
    oneof = field.containing_oneof
    return oneof is not None and oneof.name != f"_{field.name}"


@cache
def columns(descriptor):
    """A message's column names and fields, in order."""
    extensions = sorted(descriptor.file.pool.FindAllExtensions(descriptor), key=lambda field: field.number)
    names = [field.name for field in [*descriptor.fields, *extensions]]
    return [(field.name, field) for field in descriptor.fields] + [
        (field.name if names.count(field.name) == 1 else field.full_name, field) for field in extensions
    ]


@cache
def by_number(descriptor):
    return {field.number: field for _, field in columns(descriptor)}


def text(value):
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def json_value(message):
    if message.DESCRIPTOR.name == "Struct":
        return Map((key, json_value(value)) for key, value in message.fields.items())
    if message.DESCRIPTOR.name == "ListValue":
        return [json_value(value) for value in message.values]
    kind = message.WhichOneof("kind")
    if kind in (None, "null_value"):
        return None
    value = getattr(message, kind)
    if kind == "number_value" and not math.isfinite(value):
        return json.dumps(value)
    return json_value(value) if isinstance(value, Message) else value


@dataclass
class Oracle:
    """Each attribute is the flag of the same name."""

    defaults: str = "declared"
    enums: str = "name"
    maps: str = "map"
    time_unit: str = "us"
    max_recursion: int = 2

    def flags(self):
        return [f"--{name.replace('_', '-')}={value}" for name, value in vars(self).items()]

    def row(self, cls, data):
        broken_cuts = []
        try:
            tidy = self.tidy(cls.DESCRIPTOR, data, (cls.DESCRIPTOR,), broken_cuts)
        except ValueError:
            tidy = data
        if broken_cuts:
            raise Undecided
        try:
            cls.FromString(data)
        except DecodeError:
            raise BadRow from None
        return self.struct(cls.FromString(tidy), (cls.DESCRIPTOR,))

    def is_cut(self, descriptor, path):
        if descriptor.full_name in JSON_TYPES or descriptor.GetOptions().map_entry:
            return False
        return descriptor.GetOptions().message_set_wire_format or path.count(descriptor) >= self.max_recursion

    def tidy(self, descriptor, data, path, broken_cuts):
        """Takes unknown fields out of map entries, which upb would drop, and notes bad bytes past a cut."""
        out = []
        for number, kind, payload in wire.fields(data):
            field = by_number(descriptor).get(number)
            if field is None or kind != wire_type(field):
                if descriptor.GetOptions().map_entry:
                    continue
            elif (child := field.message_type) and self.is_cut(child, path):
                try:
                    GetMessageClass(child).FromString(payload)
                except DecodeError:
                    broken_cuts.append(payload)
            elif child:
                payload = self.tidy(child, payload, (*path, child), broken_cuts)
            out.append(wire.field(number, kind, payload))
        return b"".join(out)

    def struct(self, message, path):
        present = dict(message.ListFields())
        row = {name: self.field(field, present.get(field), path) for name, field in columns(message.DESCRIPTOR)}
        return row or {"_present": True}

    def field(self, field, value, path):
        if is_map(field):
            key, item = field.message_type.fields
            if any(isinstance(k, bytes) for k in value or ()):
                raise Undecided  # Python cannot look up a key that is not UTF-8.
            return Map((self.value(key, k, path), self.value(item, value[k], path)) for k in value or ())
        if field.is_repeated:
            return [self.value(field, element, path) for element in value or ()]
        if value is not None:
            return self.value(field, value, path)
        if field.is_required:
            raise BadRow
        if field.message_type or in_oneof(field):
            return None
        if (
            not field.has_presence
            or self.defaults == "all"
            or (self.defaults == "declared" and field.has_default_value)
        ):
            return self.value(field, field.default_value, path)
        return None

    def value(self, field, value, path):
        if field.message_type:
            return self.message(value, path)
        if field.enum_type and self.enums == "name":
            return next((known.name for known in field.enum_type.values if known.number == value), str(value))
        if field.type in (F.TYPE_FLOAT, F.TYPE_DOUBLE):
            return float(value)
        return text(value) if field.type == F.TYPE_STRING else value

    def message(self, message, path):
        descriptor = message.DESCRIPTOR
        if descriptor.full_name in WRAPPERS:
            return message.value
        if descriptor.full_name in JSON_TYPES:
            return Json(json_value(message))
        if descriptor.full_name in TIMES and self.time_unit != "struct":
            if self.time_unit == "us":
                ticks = message.seconds * 10**6 + int(message.nanos / 1000)
            else:
                ticks = message.seconds * 10**9 + message.nanos
            if not -(2**63) <= ticks < 2**63:
                raise BadRow
            return ticks
        if self.is_cut(descriptor, path):
            return Cut(message)
        return self.struct(message, (*path, descriptor))


def values(array):
    """An Arrow array as Python values, with times as integers and maps as lists of key and value."""
    kind = array.type
    if pa.types.is_struct(kind):
        names = [field.name for field in kind]
        rows = [dict(zip(names, row, strict=True)) for row in zip(*map(values, array.flatten()), strict=True)]
    elif pa.types.is_nested(kind):
        items, offsets = values(array.values), array.offsets.to_pylist()
        rows = [items[offsets[i] : offsets[i + 1]] for i in range(len(array))]
    else:
        return (array.view(pa.int64()) if pa.types.is_temporal(kind) else array).to_pylist()
    return [row if valid else None for row, valid in zip(rows, array.is_valid().to_pylist(), strict=True)]


def table_rows(table):
    return [row for batch in table.to_batches() for row in values(batch.to_struct_array())]


def difference(want, got, path=""):
    """Describes the first difference between an oracle value and a value read back, or returns None."""
    pairs = None
    if isinstance(want, Json) and isinstance(got, str):
        parsed = json.loads(got, parse_int=float, object_pairs_hook=lambda kv: [{"key": k, "value": v} for k, v in kv])
        return difference(want.value, parsed, path)
    if isinstance(want, Cut) and isinstance(got, bytes):
        parsed = type(want.message).FromString(got)
        if parsed.SerializePartialToString(deterministic=True) == want.message.SerializePartialToString(
            deterministic=True
        ):
            return None
    elif isinstance(want, Map):
        entries = {entry["key"]: entry["value"] for entry in got} if isinstance(got, list) else None
        if entries is not None and len(got) == len(want) and entries.keys() == want.keys():
            pairs = ((key, want[key], entries[key]) for key in want)
    elif type(want) is not type(got):
        pass
    elif isinstance(want, dict):
        if list(want) == list(got):
            pairs = ((key, want[key], got[key]) for key in want)
    elif isinstance(want, list):
        if len(want) == len(got):
            pairs = zip(range(len(want)), want, got, strict=True)
    elif struct.pack("d", want) == struct.pack("d", got) if isinstance(want, float) else want == got:
        return None
    if pairs is None:
        return f"{path}: want {want!r:.300}, got {got!r:.300}"
    return next(filter(None, (difference(w, g, f"{path}.{key}") for key, w, g in pairs)), None)


def check(table, cls, rows, oracle=None):
    """Compares a table with the oracle, in acceptance and values. Returns the number of good rows."""
    oracle = oracle or Oracle()
    good, faults = 0, []
    for data, got in zip(rows, table_rows(table), strict=True):
        refused = got.pop("_malformed", False)
        try:
            want = oracle.row(cls, data)
            good += 1
            fault = "refused a good row" if refused else difference(want, got)
        except BadRow:
            fault = difference(dict.fromkeys(got), got) if refused else "accepted a bad row"
        except Undecided:
            continue
        if fault:
            faults.append((len(data), f"{fault}; row {data.hex():.600}"))
    assert not faults, f"{len(faults)} rows differ. The shortest: {min(faults)[1]}"
    return good
