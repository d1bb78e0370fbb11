//! The bytes of a `.proto` file to its text.

/// The text of one file.
pub(super) struct Text {
    pub content: String,
    /// Whether some bytes were not valid, and stand as U+FFFD. In a comment they do no harm.
    pub has_invalid_bytes: bool,
}

impl Text {
    /// Reads UTF-8, or UTF-16 after its byte order mark. No encoding is guessed.
    pub fn decode(bytes: &[u8]) -> Self {
        let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
            let units: Vec<u16> = rest.as_chunks().0.iter().map(|pair| unit(*pair)).collect();
            (String::from_utf16_lossy(&units), String::from_utf16(&units).is_err())
        };
        let (content, has_invalid_bytes) = match bytes {
            [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
            [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
            _ => (String::from_utf8_lossy(bytes).into_owned(), str::from_utf8(bytes).is_err()),
        };
        let content = content.trim_start_matches('\u{feff}');
        // Where lines end in CR alone, the first `//` would otherwise hide the rest of the file.
        let has_line_feeds = content.trim_end().contains('\n');
        let content = if has_line_feeds { content.to_owned() } else { content.replace('\r', "\n") };
        Self { content, has_invalid_bytes }
    }

    /// The line and column of a byte, both from 1.
    pub fn position(&self, offset: usize) -> (usize, usize) {
        let before = &self.content[..offset];
        let line_start = before.rfind('\n').map_or(0, |at| at + 1);
        (before.matches('\n').count() + 1, before[line_start..].chars().count() + 1)
    }
}
