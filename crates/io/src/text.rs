//! Makes text from data and file names safe to show.

/// A long line keeps this many characters of its start, and of its end.
const KEPT_START: usize = 600;
const KEPT_END: usize = 300;
const MOST_LINES: usize = 40;

/// `text` as one line of limited length, with escapes for all that a terminal would act on.
///
/// It is the middle that is left out, since a message starts with the place of a fault and ends with its remedy.
pub fn printable(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if is_acted_on(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    let count = escaped.chars().count();
    // The margin is longer than the note, so that text which has been cut is not cut again.
    if count <= KEPT_START + KEPT_END + 100 {
        return escaped;
    }
    let start: String = escaped.chars().take(KEPT_START).collect();
    let end: String = escaped.chars().skip(count - KEPT_END).collect();
    format!("{start}[... {} more characters ...]{end}", count - KEPT_START - KEPT_END)
}

/// As [`printable`], for a compiler's report, whose first lines are kept as lines.
pub fn printable_lines(text: &str) -> String {
    let mut lines = text.split('\n');
    let mut shown: Vec<String> = lines.by_ref().take(MOST_LINES).map(printable).collect();
    match lines.count() {
        0 => {}
        more => shown.push(format!("[... {more} more lines]")),
    }
    shown.join("\n")
}

/// Control characters, line separators, and those that change the direction of writing.
fn is_acted_on(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
