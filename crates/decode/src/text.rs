//! Checking and repairing UTF-8.

use protolane_plan::WireRules;

pub fn is_valid(bytes: &[u8]) -> bool {
    bytes.is_ascii() || simdutf8::basic::from_utf8(bytes).is_ok()
}

/// Appends `bytes` to `out`, with U+FFFD for each longest run that starts a character and does not finish it.
pub fn repair(mut bytes: &[u8], rules: WireRules, out: &mut Vec<u8>) {
    while let Err(error) = std::str::from_utf8(bytes) {
        let (valid, rest) = bytes.split_at(error.valid_up_to());
        out.extend_from_slice(valid);
        out.extend_from_slice("\u{fffd}".as_bytes());
        let invalid = match rest {
            [0xed, 0xa0..=0xbf, 0x80..=0xbf, ..] if rules.java_text => 3,
            [0xed, 0xa0..=0xbf, ..] if rules.java_text => 2,
            _ => error.error_len().unwrap_or(rest.len()),
        };
        bytes = &rest[invalid..];
    }
    out.extend_from_slice(bytes);
}
