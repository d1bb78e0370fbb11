"""Harder versions of the workloads: rows in fragments, bad rows, and large maps."""

from __future__ import annotations

import random
from collections.abc import Iterator
from pathlib import Path

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError, Message
from workloads import I32, I64, LEN, VARINT, delimited, len_field, tag, varint

MAP_SCHEMA = 'syntax = "proto3"; message Row { map<string, int64> counts = 1; }\n'


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    """The varint at `at`, and its end."""
    value = shift = 0
    while data[at] & 0x80:
        value |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
    return value | data[at] << shift, at + 1


def read_rows(path: Path) -> list[bytes]:
    data, at, rows = path.read_bytes(), 0, []
    while at < len(data):
        length, start = read_varint(data, at)
        at = start + length
        rows.append(data[start:at])
    return rows


def write_rows(path: Path, rows: list[bytes]) -> None:
    path.write_bytes(b"".join(map(delimited, rows)))


def message_class(desc: Path, name: str) -> type[Message]:
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(desc.read_bytes()).file:
        pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def records(message: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Each field's number, whole record, and contents."""
    at = 0
    while at < len(message):
        key, start = read_varint(message, at)
        if key & 7 == LEN:
            length, start = read_varint(message, start)
            end = start + length
        else:
            end = read_varint(message, start)[1] if key & 7 == VARINT else start + {I64: 8, I32: 4}[key & 7]
        yield key >> 3, message[at:end], message[start:end]
        at = end


def in_fragments(rows: list[bytes], kind: type[Message], share: float) -> list[bytes]:
    """In `share` of the rows, cuts every singular sub-message in two and moves its second half to the row's end."""
    rng = random.Random(1)
    singular = {field.number for field in kind.DESCRIPTOR.fields if field.message_type and not field.is_repeated}

    def cut(row: bytes) -> bytes:
        front, back = [], []
        for number, record, contents in records(row):
            if number not in singular:
                front.append(record)
                continue
            inner = [inner_record for _, inner_record, _ in records(contents)]
            front.append(len_field(number, b"".join(inner[: len(inner) // 2])))
            back.append(len_field(number, b"".join(inner[len(inner) // 2 :])))
        return b"".join(front + back)

    return [cut(row) if rng.random() < share else row for row in rows]


def with_bad_rows(rows: list[bytes], kind: type[Message], share: float) -> list[bytes]:
    """Cuts or overwrites `share` of the rows at a random place, until Python protobuf refuses them."""
    rng = random.Random(1)

    def damage(row: bytes) -> bytes:
        while True:
            at = rng.randrange(len(row))
            damaged = row[:at] + rng.choice([b"", b"\xff" + row[at + 1 :]])
            try:
                kind.FromString(damaged)
            except DecodeError:
                return damaged

    return [damage(row) if rng.random() < share else row for row in rows]


def maps(keys: int, total: int) -> list[bytes]:
    """Rows of `MAP_SCHEMA`, each with `keys` distinct keys in random order, `total` in all."""
    rng = random.Random(1)
    entries = [
        len_field(1, len_field(1, b"key-%06d" % key) + tag(2, VARINT) + varint(key % 100)) for key in range(40_000)
    ]
    return [b"".join(rng.sample(entries, keys)) for _ in range(total // keys)]
