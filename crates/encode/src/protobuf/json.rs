//! JSON text as a `google.protobuf.Struct`, `Value` or `ListValue`.

use serde_json::{Map, Value};

/// `None` when `text` is not JSON of the kind that `message` holds.
pub fn to_wire(text: &str, message: &str) -> Option<Vec<u8>> {
    match (serde_json::from_str(text).ok()?, message) {
        (Value::Object(members), "google.protobuf.Struct") => Some(object(&members)),
        (Value::Array(items), "google.protobuf.ListValue") => Some(array(&items)),
        (own, "google.protobuf.Value") => Some(value(&own)),
        _ => None,
    }
}

fn delimited(number: u8, payload: &[u8]) -> Vec<u8> {
    let mut record = vec![number << 3 | 2];
    let mut length = payload.len();
    while length >= 0x80 {
        record.push(length as u8 | 0x80);
        length >>= 7;
    }
    [&record, &[length as u8][..], payload].concat()
}

fn object(members: &Map<String, Value>) -> Vec<u8> {
    members
        .iter()
        .flat_map(|(key, own)| delimited(1, &[delimited(1, key.as_bytes()), delimited(2, &value(own))].concat()))
        .collect()
}

fn array(items: &[Value]) -> Vec<u8> {
    items.iter().flat_map(|item| delimited(1, &value(item))).collect()
}

fn value(own: &Value) -> Vec<u8> {
    match own {
        Value::Null => vec![1 << 3, 0],
        Value::Number(number) => [&[2 << 3 | 1][..], &number.as_f64().unwrap_or(f64::NAN).to_le_bytes()].concat(),
        Value::String(text) => delimited(3, text.as_bytes()),
        Value::Bool(truth) => vec![4 << 3, (*truth).into()],
        Value::Object(members) => delimited(5, &object(members)),
        Value::Array(items) => delimited(6, &array(items)),
    }
}
