//! Default values.

use super::{EnumType, Kind};

/// A value in the form that it has on the wire, so that decoders store a default as they store anything else.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Constant {
    /// A varint's value, or the bits of a fixed-width one.
    Number(u64),
    /// The payload of a string, bytes or message field.
    Bytes(Vec<u8>),
}

impl Constant {
    /// The value of a field that is absent and declares no default.
    pub(crate) fn zero(kind: Kind, enumeration: Option<&EnumType>) -> Self {
        match enumeration {
            Some(enumeration) => Self::Number(enumeration.values[0].0 as u64),
            None if kind.is_packable() => Self::Number(0),
            None => Self::Bytes(Vec::new()),
        }
    }

    /// Parses a descriptor's `default_value`.
    pub(super) fn parse(text: &str, kind: Kind, enumeration: Option<&EnumType>) -> Option<Self> {
        let zigzag = |value: i64| ((value << 1) ^ (value >> 63)) as u64;
        Some(Self::Number(match kind {
            Kind::Double => text.parse::<f64>().ok()?.to_bits(),
            Kind::Float => text.parse::<f32>().ok()?.to_bits().into(),
            Kind::Int32 | Kind::Sfixed32 => text.parse::<i32>().ok()? as u64,
            Kind::Int64 | Kind::Sfixed64 => text.parse::<i64>().ok()? as u64,
            Kind::Uint32 | Kind::Fixed32 => text.parse::<u32>().ok()?.into(),
            Kind::Uint64 | Kind::Fixed64 => text.parse().ok()?,
            Kind::Sint32 => zigzag(text.parse::<i32>().ok()?.into()),
            Kind::Sint64 => zigzag(text.parse().ok()?),
            Kind::Bool => text.parse::<bool>().ok()?.into(),
            Kind::Enum => enumeration?.values.iter().find(|value| value.1 == text)?.0 as u64,
            Kind::String => return Some(Self::Bytes(text.into())),
            Kind::Bytes => return unescape(text.as_bytes()).map(Self::Bytes),
            Kind::Message | Kind::Group => return None,
        }))
    }

    /// Whether this is zero or empty.
    pub fn is_zero(&self) -> bool {
        matches!(self, Self::Number(0)) || matches!(self, Self::Bytes(bytes) if bytes.is_empty())
    }
}

/// Undoes C escapes.
fn unescape(mut text: &[u8]) -> Option<Vec<u8>> {
    fn digits(text: &[u8], radix: u32, most: usize) -> Option<(u8, &[u8])> {
        let count = text.iter().take(most).take_while(|&&byte| char::from(byte).is_digit(radix)).count();
        let value = u8::from_str_radix(std::str::from_utf8(&text[..count]).ok()?, radix).ok()?;
        Some((value, &text[count..]))
    }
    let mut bytes = Vec::new();
    loop {
        let (byte, rest) = match text {
            [] => return Some(bytes),
            [b'\\', b'x' | b'X', rest @ ..] => digits(rest, 16, 2)?,
            [b'\\', b'0'..=b'7', ..] => digits(&text[1..], 8, 3)?,
            [b'\\', letter, rest @ ..] => {
                (b"\x07\x08\x0c\n\r\t\x0b\\?'\""[b"abfnrtv\\?'\"".iter().position(|known| known == letter)?], rest)
            }
            [byte, rest @ ..] => (*byte, rest),
        };
        bytes.push(byte);
        text = rest;
    }
}
