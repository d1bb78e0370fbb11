//! Estimates of the memory that compiling a `.proto` file takes.

use protox::prost_reflect::prost_types::{DescriptorProto, EnumDescriptorProto, FileDescriptorProto};

/// For the copies of the text, and for comments and strings.
pub(super) const BYTES_PER_SOURCE_BYTE: usize = 8;
/// For the syntax tree and the descriptors. Measured: 500 for plain fields, and 1,100 for a file of only maps, which
/// the unused half of the limit covers.
const BYTES_PER_WORD: usize = 800;
/// The compiler keeps each full name several times.
const COPIES_OF_A_NAME: usize = 4;

/// For all but the full names, which are known only after parsing.
pub(super) fn of_source(source: &str) -> usize {
    source.len() * BYTES_PER_SOURCE_BYTE + count_words(source) * BYTES_PER_WORD
}

/// Counts the names, numbers and strings outside comments, and all for which the parser may keep an error.
fn count_words(source: &str) -> usize {
    let is_in_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let (mut words, mut rest) = (0, source);
    while let Some(first) = rest.chars().next() {
        if let Some(comment) = rest.strip_prefix("//") {
            rest = after(comment, "\n");
        } else if let Some(comment) = rest.strip_prefix("/*") {
            rest = after(comment, "*/");
        } else if first == '"' || first == '\'' {
            let after = after_string(&rest[1..], first);
            let escapes = rest[..rest.len() - after.len()].matches('\\').count();
            words += 1 + escapes;
            rest = after;
        } else if is_in_word(first) {
            words += 1;
            rest = rest.trim_start_matches(is_in_word);
        } else {
            let is_valid = first.is_ascii_whitespace() || ";,.:=+-{}[]()<>".contains(first);
            words += usize::from(!is_valid);
            rest = &rest[first.len_utf8()..];
        }
    }
    words
}

fn after<'a>(text: &'a str, end: &str) -> &'a str {
    text.split_once(end).map_or("", |(_, rest)| rest)
}

/// `text` starts inside a string, which ends at `quote` or, if it is broken, with its line.
fn after_string(text: &str, quote: char) -> &str {
    let mut chars = text.chars();
    while let Some(next) = chars.next() {
        if next == '\\' {
            chars.next();
        } else if next == quote || next == '\n' {
            break;
        }
    }
    chars.as_str()
}

/// For the full names of a file's declarations, each of which repeats the names of all that it is declared in.
pub(super) fn of_full_names(file: &FileDescriptorProto) -> usize {
    let methods: usize = file.service.iter().map(|service| 1 + service.method.len()).sum();
    let scope = file.package().len();
    let bytes = scope * (file.extension.len() + methods) + in_scope(scope, &file.message_type, &file.enum_type);
    bytes.saturating_mul(COPIES_OF_A_NAME)
}

/// The bytes by which a scope whose full name has this length lengthens the names in it.
fn in_scope(scope: usize, messages: &[DescriptorProto], enums: &[EnumDescriptorProto]) -> usize {
    let mut bytes = 0;
    for enumeration in enums {
        bytes += scope * (1 + enumeration.value.len());
    }
    for message in messages {
        let inner = scope + 1 + message.name().len();
        bytes += scope + inner * (message.field.len() + message.extension.len() + message.oneof_decl.len());
        bytes += in_scope(inner, &message.nested_type, &message.enum_type);
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::count_words;

    #[test]
    fn comments_have_no_words_and_strings_hide_no_code() {
        assert_eq!(count_words("int32 a_b = 1; // two words\n/* and\nmore */ x"), 4);
        assert_eq!(count_words(r#"option a = "http://é\"/*"; b '"' c"#), 7);
        assert_eq!(count_words("$ é {};"), 2);
    }
}
