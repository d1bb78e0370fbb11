"""`cat` spells the well-known types as Python protobuf's json_format does."""

import json

import pytest
from google.protobuf import json_format
from harness import M, compile_proto, json_lines, load, proto, records, run

MASK = 'import "google/protobuf/field_mask.proto";'
VALUES = {
    "NullValue": ["NULL_VALUE"],
    "FieldMask": ["", "a", "userName,home.zipCode,a1"],
    "Timestamp": ["0001-01-01T00:00:00Z", "1969-12-31T23:59:59.250Z", "9999-12-31T23:59:59.999999Z"],
    "Duration": ["0s", "-0.500s", "315576000000.000001s"],
    "DoubleValue": [0, 1e300, "NaN", "-Infinity"],
    "FloatValue": [0.1, "Infinity"],
    "Int64Value": ["-9223372036854775808"],
    "UInt64Value": ["18446744073709551615"],
    "Int32Value": [0, -1],
    "UInt32Value": [4294967295],
    "BoolValue": [False, True],
    "StringValue": ["", 'é"\n'],
    "BytesValue": ["", "+/8="],
}
# These are columns of JSON text, which `cat` writes as strings.
JSON_VALUES = {
    "Struct": [{}, {"a": [1.5, None, {"b": '\x01\t\\"'}]}],
    "ListValue": [[], [[], True]],
    "Value": ["text", 2, {"a": None}],
    "Any": [
        {},
        {"@type": "t/google.protobuf.FieldMask", "value": "userName"},
        {"@type": "t/google.protobuf.Duration", "value": "1.500s"},
        {"@type": "t/google.protobuf.Empty"},
    ],
}


def printed_and_expected(name, values, *flags):
    """Each value alone, in a list, in a map and in a sub-message: from `cat`, and from json_format."""
    kind = f"google.protobuf.{name}"
    fields = f"optional {kind} one = 1; repeated {kind} list = 2; map<string, {kind}> map = 3;"
    proto(f"{MASK} message M {{ {fields} Inner inner = 4; }} message Inner {{ optional {kind} one = 1; }}")
    message_class = load(compile_proto(), "M")
    pool = message_class.DESCRIPTOR.file.pool
    rows = [{"one": value, "list": [value] * 2, "map": {"k": value}, "inner": {"one": value}} for value in values]
    messages = [json_format.ParseDict(row, message_class(), descriptor_pool=pool) for row in rows]
    printed = run("cat", records([message.SerializeToString() for message in messages]), *M, "--message", "M", *flags)
    expected = [json.loads(json_format.MessageToJson(message, descriptor_pool=pool)) for message in messages]
    return json_lines(printed.stdout), expected


@pytest.mark.parametrize("name", VALUES)
def test_values(name):
    printed, expected = printed_and_expected(name, VALUES[name])
    assert printed == expected


@pytest.mark.parametrize("name", JSON_VALUES)
def test_json_text(name):
    printed, expected = printed_and_expected(name, JSON_VALUES[name], "--any", "json")
    assert [json.loads(row["one"]) for row in printed] == [row["one"] for row in expected]
    assert [json.loads(row["map"]["k"]) for row in printed] == [row["map"]["k"] for row in expected]


def test_spellings_follow_the_shape_of_the_columns():
    printed, _ = printed_and_expected("FieldMask", ["aB"], "--nest", "m", "--maps", "list", "--select", "map")
    assert printed == [{"m": {"map": [{"key": "k", "value": "aB"}]}}]
    printed, _ = printed_and_expected("NullValue", ["NULL_VALUE"], "--enums", "number", "--select", "list")
    assert printed == [{"list": [0, 0]}]


def test_a_path_with_no_spelling_in_camel_case_stays_as_it_is():
    proto(f"{MASK} message M {{ google.protobuf.FieldMask m = 1; }}")
    row = load(compile_proto(), "M")(m={"paths": ["a_1", "aB_c", "a_", "a_b"]}).SerializeToString()
    assert json_lines(run("cat", records([row, b""]), *M).stdout) == [{"m": "a_1,aB_c,a_,aB"}, {"m": None}]
