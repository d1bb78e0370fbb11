//! Takes a fuzzer's input apart.

/// Ends a part of an input. Unlike a length, it stays right when bytes are added before it.
pub const SEPARATOR: [u8; 3] = [0xa5, 0x5a, 0xc3];

pub fn parts(mut input: &[u8]) -> Vec<&[u8]> {
    let mut parts = Vec::new();
    while let Some(at) = input.windows(SEPARATOR.len()).position(|bytes| bytes == SEPARATOR) {
        parts.push(&input[..at]);
        input = &input[at + SEPARATOR.len()..];
    }
    parts.push(input);
    parts
}

pub fn pick<T>(choices: &[T], byte: u8) -> &T {
    &choices[usize::from(byte) % choices.len()]
}

pub fn varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

/// Takes a varint of at most `longest` bytes.
pub fn take_varint(bytes: &mut &[u8], longest: usize) -> Option<u64> {
    let own = bytes.split_off(..=bytes.iter().take(longest).position(|&byte| byte < 0x80)?)?;
    Some(own.iter().rev().fold(0, |value, &byte| value << 7 | u64::from(byte & 0x7f)))
}
