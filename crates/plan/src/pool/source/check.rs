//! Rules about the numbers and names inside one message or enum.

use std::collections::{HashMap, HashSet};

use super::tree::{Enum, Message, Name, Range, Reserved};
use super::{Fault, camel_case, fault};
use crate::MAX_FIELD_NUMBER;

pub(super) fn message(message: &Message) -> Result<(), Fault> {
    let mut ranges = [&message.reserved.ranges[..], &message.extension_numbers[..]].concat();
    if let Some(range) = ranges.iter().find(|range| range.first < 1) {
        return fault(range.offset, "field numbers start at 1");
    }
    for field in &message.fields {
        let offset = field.name.offset;
        if !(1..=MAX_FIELD_NUMBER as i32).contains(&field.number) {
            return fault(offset, format!("a field's number must be from 1 to {MAX_FIELD_NUMBER}"));
        }
        if (19_000..20_000).contains(&field.number) {
            return fault(offset, "the numbers from 19000 to 19999 are reserved for protobuf itself");
        }
        not_reserved(&field.name, &message.reserved)?;
        ranges.push(Range { first: field.number, last: field.number, offset });
    }
    disjoint(ranges)
}

pub(super) fn json_names(message: &Message) -> Result<(), Fault> {
    let mut fields = HashMap::new();
    for field in &message.fields {
        let name = &field.name.text;
        let json_name = field.json_name.clone().unwrap_or_else(|| camel_case(name, false));
        if let Some(other) = fields.insert(json_name, name) {
            return fault(field.name.offset, format!("`{name}` has the same JSON name as `{other}`"));
        }
    }
    Ok(())
}

pub(super) fn enumeration(enumeration: &Enum, is_open: bool, allows_alias: bool) -> Result<(), Fault> {
    match enumeration.values.first() {
        None => return fault(enumeration.name.offset, "an enum needs a value"),
        Some(first) if is_open && first.number != 0 => {
            return fault(first.name.offset, "the first value of an open enum must be 0");
        }
        Some(_) => {}
    }
    let (mut ranges, mut numbers) = (enumeration.reserved.ranges.clone(), HashSet::new());
    for value in &enumeration.values {
        let (number, offset) = (value.number, value.name.offset);
        not_reserved(&value.name, &enumeration.reserved)?;
        if numbers.insert(number) {
            ranges.push(Range { first: number, last: number, offset });
        } else if !allows_alias {
            return fault(
                offset,
                format!("the number {number} is used twice, which needs `option allow_alias = true;`"),
            );
        }
    }
    disjoint(ranges)
}

fn not_reserved(name: &Name, reserved: &Reserved) -> Result<(), Fault> {
    match reserved.sorted_names.binary_search(&name.text) {
        Ok(_) => fault(name.offset, format!("the name `{}` is reserved", name.text)),
        Err(_) => Ok(()),
    }
}

fn disjoint(mut ranges: Vec<Range>) -> Result<(), Fault> {
    ranges.retain(|range| range.first <= range.last);
    ranges.sort_by_key(|range| range.first);
    for pair in ranges.windows(2) {
        if pair[1].first <= pair[0].last {
            let later = pair[0].offset.max(pair[1].offset);
            return fault(later, format!("the number {} is already used or reserved", pair[1].first));
        }
    }
    Ok(())
}
