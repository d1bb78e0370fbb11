//! Literals as values of scalar types.

use buffa_descriptor::generated::descriptor::field_descriptor_proto::Type;

use super::tree::{Literal, Value};

/// The value as a descriptor's `default_value` spells it, or `None` if the type has no such value.
pub(super) fn text(scalar: Type, value: &Value) -> Option<String> {
    match (scalar, &value.literal) {
        (Type::TYPE_INT32 | Type::TYPE_SINT32 | Type::TYPE_SFIXED32, _) => integer_text::<i32>(value),
        (Type::TYPE_INT64 | Type::TYPE_SINT64 | Type::TYPE_SFIXED64, _) => integer_text::<i64>(value),
        (Type::TYPE_UINT32 | Type::TYPE_FIXED32, _) => integer_text::<u32>(value),
        (Type::TYPE_UINT64 | Type::TYPE_FIXED64, _) => integer_text::<u64>(value),
        // The debug form uses exponents, and has just enough digits to read back the same.
        (Type::TYPE_DOUBLE, _) => Some(format!("{:?}", float(value)?).to_lowercase()),
        (Type::TYPE_FLOAT, _) => Some(format!("{:?}", float(value)? as f32).to_lowercase()),
        (Type::TYPE_BOOL, Literal::Word(word)) if !value.is_negative && (word == "true" || word == "false") => {
            Some(word.clone())
        }
        // Escapes can spell invalid UTF-8. It is replaced, as it is in a row.
        (Type::TYPE_STRING, Literal::String(bytes)) => Some(String::from_utf8_lossy(bytes).into_owned()),
        (Type::TYPE_BYTES, Literal::String(bytes)) => Some(escape(bytes)),
        _ => None,
    }
}

pub(super) fn integer(value: &Value) -> Option<i128> {
    let Literal::Integer(magnitude) = value.literal else { return None };
    Some(if value.is_negative { -i128::from(magnitude) } else { i128::from(magnitude) })
}

fn integer_text<T: TryFrom<i128> + ToString>(value: &Value) -> Option<String> {
    Some(T::try_from(integer(value)?).ok()?.to_string())
}

fn float(value: &Value) -> Option<f64> {
    let magnitude = match &value.literal {
        Literal::Integer(integer) => *integer as f64,
        Literal::Float(float) => *float,
        // `inf`, `infinity` or `nan`.
        Literal::Word(word) => word.parse().ok()?,
        _ => return None,
    };
    Some(if value.is_negative { -magnitude } else { magnitude })
}

/// C escapes, with octal for bytes that cannot be printed.
fn escape(bytes: &[u8]) -> String {
    let mut text = String::new();
    for &byte in bytes {
        match byte {
            b'\n' | b'\r' | b'\t' | b' '..=b'~' => text.extend(byte.escape_ascii().map(char::from)),
            _ => text += &format!("\\{byte:03o}"),
        }
    }
    text
}
