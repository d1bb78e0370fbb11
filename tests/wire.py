"""The wire format and the framings, written out by hand."""

import struct


def varint(value):
    value &= 2**64 - 1
    out = bytearray()
    while value > 127:
        out.append(value & 127 | 128)
        value >>= 7
    return bytes([*out, value])


def read_varint(data, at):
    value = 0
    for shift in range(0, 70, 7):
        if at >= len(data):
            break
        value |= (data[at] & 127) << shift
        at += 1
        if data[at - 1] < 128:
            return value, at
    raise ValueError("bad varint")


def field(number, wire_type, payload):
    tag = varint(number << 3 | wire_type)
    if wire_type == 2:
        return tag + varint(len(payload)) + payload
    return tag + payload + (varint(number << 3 | 4) if wire_type == 3 else b"")


def read_field(data, at):
    """Returns the number, wire type, payload and end of the field that starts at `at`."""
    tag, start = read_varint(data, at)
    number, wire_type = tag >> 3, tag & 7
    if wire_type == 3:
        end = start
        while read_varint(data, end)[0] != tag + 1:
            end = read_field(data, end)[3]
        return number, 3, data[start:end], read_varint(data, end)[1]
    if wire_type == 0:
        end = read_varint(data, start)[1]
    elif wire_type == 2:
        size, start = read_varint(data, start)
        end = start + size
    elif wire_type in (1, 5):
        end = start + (8 if wire_type == 1 else 4)
    else:
        raise ValueError("bad wire type")
    if end > len(data):
        raise ValueError("truncated")
    return number, wire_type, data[start:end], end


def fields(data):
    at = 0
    while at < len(data):
        number, wire_type, payload, at = read_field(data, at)
        yield number, wire_type, payload


def delimited(rows):
    return b"".join(varint(len(row)) + row for row in rows)


def split_delimited(data):
    at = 0
    while at < len(data):
        size, at = read_varint(data, at)
        yield data[at : at + size]
        at += size


def masked_crc(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def prefix(framing, size):
    if framing == "delimited":
        return varint(size)
    head = struct.pack({"u32be": ">I", "u32le": "<I", "grpc": ">xI", "tfrecord": "<Q"}[framing], size)
    return head + masked_crc(head) if framing == "tfrecord" else head


def framed(framing, rows):
    return b"".join(
        prefix(framing, len(row)) + row + (masked_crc(row) if framing == "tfrecord" else b"") for row in rows
    )


STREAM_FRAMINGS = ["delimited", "u32be", "u32le", "grpc", "tfrecord"]
