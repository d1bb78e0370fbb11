//! Questions that the top-level fields of a message answer, without decoding it.

use protolane_plan::{Plan, WireRules};

use crate::header;
use crate::wire::{self, Payload, Reader, Tag};

/// The fields of a message, up to the first that does not parse.
fn fields(message: &[u8], rules: WireRules) -> impl Iterator<Item = (Tag, Payload)> {
    let mut reader = Reader::new(message, 0..message.len(), rules);
    std::iter::from_fn(move || {
        let tag = reader.tag().ok()?;
        Some((tag, reader.payload(tag, 0).ok()?))
    })
}

/// The name of a singular field that occurs twice in `row`, as it does when messages are laid end to end with no frames.
pub fn doubled_field<'a>(plan: &'a Plan, row: &[u8]) -> Option<&'a str> {
    let (table, start) = (&plan.tables[plan.root], header::message_start(plan, row).ok()?);
    let (mut seen_fields, mut seen_oneofs) = (vec![false; table.fields.len()], vec![false; table.oneofs.len()]);
    for (tag, _) in fields(&row[start..], plan.wire) {
        let Some(index) = table.find(tag.number) else { continue };
        let field = &table.fields[index];
        let seen = match field.oneof {
            Some(oneof) => &mut seen_oneofs[oneof],
            None => &mut seen_fields[index],
        };
        if !field.repeated && wire::fits(field, tag) && std::mem::replace(seen, true) {
            return Some(&field.name);
        }
    }
    None
}

/// The names of the files of a serialized `FileDescriptorSet`.
pub fn file_names(descriptor_set: &[u8]) -> impl Iterator<Item = &str> {
    // Both the set's files and a file's name are field 1.
    fn first_fields(message: &[u8]) -> impl Iterator<Item = &[u8]> {
        fields(message, WireRules { java_varints: false, java_text: false }).filter_map(|field| match field {
            (Tag { number: 1, .. }, Payload::Bytes(range)) => Some(&message[range]),
            _ => None,
        })
    }
    first_fields(descriptor_set).flat_map(first_fields).filter_map(|name| str::from_utf8(name).ok())
}
