"""Seeded random schemas, and rows for any schema."""

import struct

import wire
from google.protobuf.descriptor import FieldDescriptor as F
from oracle import TIMES, WRAPPERS, by_number, is_map, wire_type

KEYS = "int32 int64 uint32 uint64 sint32 sint64 fixed32 fixed64 sfixed32 sfixed64 bool string".split()
SCALARS = [*KEYS, "float", "double", "bytes", "string", "Color", "Color"]
WELL_KNOWN = sorted([*TIMES, *WRAPPERS, *(f"google.protobuf.{n}" for n in "Struct Value ListValue Any Empty".split())])
DEFAULTS = {
    "bool": ["true", "false"],
    "string": ['"h\\303\\251\\n"', '""'],
    "bytes": ['"\\000\\377a\\\\\\x7f"'],
    "float": ["0.1", "-inf", "nan", "-0.0", "1e30"],
    "double": ["0.1", "inf", "nan", "-0.0", "1e-300"],
    "Color": ["BLUE", "NAVY", "COLD"],
    "int64": ["-9223372036854775808"],
    "uint64": ["18446744073709551615"],
    "sint32": ["-2147483648"],
    "fixed32": ["0xffffffff"],
}
INTEGERS = [0, 0, 1, 1, 2, 3, 7, 127, 128, 300, -1, -5, 2**31 - 1, 2**31, 2**32, 2**32 + 1, -(2**31), 2**63 - 1, 2**63]
FLOATS = [0.0, -0.0, 1.0, 0.1, -1e30, 1e-40, float("inf"), float("-inf"), float("nan")]
TEXTS = ["", "a", "a", "b", "é", '"\\\n\0', "日本語", "😀", "x" * 130]
BAD_TEXTS = [b"\xff", b"a\xc3", b"\xed\xa0\x80", b"\xc0\x80", b"\xf4\x90\x80\x80", b"\xf0\x9f\x98z"]


def random_field(rng, syntax, number, messages, place):
    """One declaration. `place` is "message", "oneof" or "extend"."""
    kind = rng.choice(rng.choice([SCALARS, SCALARS, SCALARS, messages, messages, WELL_KNOWN]))
    if syntax == "2023" and kind == "Color" and rng.random() < 0.5:
        return f"{rng.choice(['', 'repeated']) if place != 'oneof' else ''} Shut f{number} = {number};"
    if place == "message" and rng.random() < 0.15:
        return f"map<{rng.choice([*KEYS, 'string', 'string'])}, {kind}> f{number} = {number};"
    scalar, options = kind in SCALARS, []
    label = "" if place == "oneof" else rng.choice(["optional", "optional", "repeated"])
    if label == "optional" and place == "message" and scalar and syntax != "proto3" and rng.random() < 0.15:
        label = "required"
    if syntax == "proto2" and rng.random() < 0.1:
        return f"{label} group G{number} = {number} {{ optional int32 x = 1; repeated {kind} y = 2; }}"
    if syntax == "proto3" and label == "optional" and rng.random() < 0.7:
        label = ""
    implicit = syntax == "2023" and scalar and label == "optional" and place == "message" and rng.random() < 0.3
    if scalar and syntax != "proto3" and label != "repeated" and not implicit and rng.random() < 0.4:
        options.append(f"default = {rng.choice(DEFAULTS.get(kind, ['42']))}")
    if syntax == "2023":
        if implicit or label == "required":
            options.append(f"features.field_presence = {'IMPLICIT' if implicit else 'LEGACY_REQUIRED'}")
        if not scalar and rng.random() < 0.4:
            options.append("features.message_encoding = DELIMITED")
        if kind == "string" and rng.random() < 0.5:
            options.append(f"features.utf8_validation = {rng.choice(['NONE', 'VERIFY'])}")
        label = label if label == "repeated" else ""
    return f"{label} {kind} f{number} = {number}{' [' + ', '.join(options) + ']' if options else ''};"


def random_schema(rng, syntax):
    """The body of a .proto whose root is M0."""
    lines = ["enum Color { option allow_alias = true; RED = 0; BLUE = 1; NAVY = 1; GREEN = 2; COLD = -5; }"]
    if syntax == "2023":
        lines.append("enum Shut { option features.enum_type = CLOSED; THREE = 3; ONE = 1; FAR = 300; }")
        lines.append(
            rng.choice(["", "option features.utf8_validation = NONE;", "option features.message_encoding = DELIMITED;"])
        )
    lines.append("message Nothing {}")
    for index, size in enumerate([16, 7, 5]):
        messages = ["Nothing", f"M{rng.randrange(3)}", "Nothing", *(f"M{later}" for later in range(index + 1, 3))]
        numbers = rng.sample([*range(1, 24), 2047, 2048, 2**29 - 1], size)
        plain = [random_field(rng, syntax, number, messages, "message") for number in numbers[3:]]
        members = [random_field(rng, syntax, number, messages, "oneof") for number in numbers[:3]]
        plain.insert(rng.randrange(len(plain)), f"oneof choice {{ {' '.join(members)} }}")
        lines += [f"message M{index} {{", *plain, "}" if syntax == "proto3" else "extensions 100 to 199; }"]
        if syntax != "proto3":
            extensions = [random_field(rng, syntax, number + index, messages, "extend") for number in (150, 100)]
            lines.append(f"extend M{index} {{ {' '.join(extensions)} }}")
    return "\n".join(lines)


def random_payload(rng, field, depth):
    if field.message_type:
        return random_message(rng, field.message_type, depth + 1)
    if field.type in (F.TYPE_STRING, F.TYPE_BYTES):
        return rng.choice(BAD_TEXTS) if rng.random() < 0.04 else rng.choice(TEXTS).encode()
    if field.type in (F.TYPE_FLOAT, F.TYPE_DOUBLE):
        return struct.pack("<f" if field.type == F.TYPE_FLOAT else "<d", rng.choice(FLOATS))
    if wire_type(field):
        return rng.choice([bytes, rng.randbytes])(8 if wire_type(field) == 1 else 4)
    encoded = wire.varint(rng.choice(INTEGERS) if rng.random() < 0.9 else rng.getrandbits(rng.randint(1, 64)))
    padded = len(encoded) < 10 and rng.random() < 0.05
    return encoded[:-1] + bytes([encoded[-1] | 128, 0]) if padded else encoded


def random_message(rng, descriptor, depth=0):
    """Well-framed bytes, with fields in any order, repeated, unknown, or of the wrong wire type."""
    known = list(by_number(descriptor).values())
    chosen = rng.choices(known, k=rng.randint(0, max(0, 7 - depth * 3 // 2))) if known else []
    chosen += [field for field in known if field.is_required and rng.random() < 0.98]
    if descriptor.GetOptions().message_set_wire_format:
        return b""
    if descriptor.GetOptions().map_entry:
        chosen = [field for field in known if rng.random() < 0.9]
        chosen += [field for field in known if rng.random() < 0.1 and not field.enum_type]
    parts = []
    for field in chosen:
        for _ in range(rng.randint(1, 3) if field.is_repeated else 1):
            if field.is_repeated and wire_type(field) in (0, 1, 5) and rng.random() < 0.5:
                run = b"".join(random_payload(rng, field, depth) for _ in range(rng.choice([0, 1, 3, 40])))
                parts.append(wire.field(field.number, 2, run))
            else:
                parts.append(
                    wire.field(
                        field.number, 2 if is_map(field) else wire_type(field), random_payload(rng, field, depth)
                    )
                )
    if rng.random() < 0.1:
        kind, payload = rng.choice([(0, b"\x01"), (1, bytes(8)), (2, b""), (3, b"\x08\x01\x13\x14"), (5, bytes(4))])
        parts.append(wire.field(rng.choice([99, 5000, *(field.number for field in known[:2])]), kind, payload))
    rng.shuffle(parts)
    return b"".join(parts)


def mutate(rng, row):
    data = bytearray(row or b"\0")
    at = rng.randrange(len(data))
    data[at : at + rng.choice([0, 1, 1, 1])] = rng.choice(
        [b"", rng.randbytes(1), bytes([data[at] ^ 1 << rng.randrange(8)])]
    )
    return bytes(data)


def random_rows(rng, descriptor, count):
    """Five times `count` rows: as generated, in field order, concatenated, truncated and mutated."""
    rows = [random_message(rng, descriptor) for _ in range(count)]
    for row in rows[:count]:
        rows.append(b"".join(wire.field(*field) for field in sorted(wire.fields(row), key=lambda field: field[0])))
        rows.append(row + rng.choice(rows[:count]))
        rows.append(row[: rng.randint(0, len(row))])
        rows.append(mutate(rng, row))
    rng.shuffle(rows)
    return rows
