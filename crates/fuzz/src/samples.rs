//! Recipes for valid records of any plan.

use protolane_plan::{Field, Kind, Plan, Shape, TableId};

use crate::input::varint;
use crate::rows::{COUNTER, END, LETTER, REPEAT, SIZED, literal};

/// The fields of each message that get a record. It keeps the samples of wide, recursive schemas small.
const MOST_FIELDS: usize = 24;
const MOST_DEPTH: u32 = 2;

fn tag(field: &Field, wire_type: u32) -> Vec<u8> {
    literal(&varint(u64::from(field.number << 3 | wire_type)))
}

fn sized(field: &Field, contents: &[u8]) -> Vec<u8> {
    [&tag(field, 2)[..], &[SIZED], contents, &[END]].concat()
}

pub fn repeated(count: u8, recipe: &[u8]) -> Vec<u8> {
    [&[REPEAT, count], recipe, &[END]].concat()
}

/// A message that lies `depth` levels below the root.
pub fn message(plan: &Plan, table: TableId, depth: u32) -> Vec<u8> {
    let table = &plan.tables[table];
    if let ("google.protobuf.Any", [url, value]) = (&*table.name, &table.fields[..]) {
        return [sized(url, b"t/Leaf"), sized(value, &[8, 1])].concat();
    }
    let is_entry = matches!(table.shape, Shape::Entry { .. });
    let fields = table.by_number.iter().map(|&index| &table.fields[index]).take(MOST_FIELDS);
    let wanted = fields.filter(|field| depth < MOST_DEPTH || (field.child.is_none() && (field.required || is_entry)));
    wanted.flat_map(|field| record(plan, field, depth)).collect()
}

pub fn record(plan: &Plan, field: &Field, depth: u32) -> Vec<u8> {
    let inner = field.child.map(|child| message(plan, child, depth + 1)).unwrap_or_default();
    match field.kind {
        Kind::Message => sized(field, &inner),
        Kind::Group => [tag(field, 3), inner, tag(field, 4)].concat(),
        Kind::String | Kind::Bytes => sized(field, &[LETTER, 0xc3, 0xa9]),
        kind => [tag(field, kind.wire_type()), number(plan, field)].concat(),
    }
}

/// One record with `count` numbers, or with a string of as many letters.
pub fn long_record(plan: &Plan, field: &Field, count: u8) -> Option<Vec<u8>> {
    match field.kind {
        Kind::String | Kind::Bytes => Some(sized(field, &repeated(count, &[LETTER]))),
        kind => (kind.is_packable() && field.repeated).then(|| sized(field, &repeated(count, &number(plan, field)))),
    }
}

fn number(plan: &Plan, field: &Field) -> Vec<u8> {
    match (field.enumeration, field.kind.wire_type()) {
        (Some(id), _) => literal(&varint(plan.enums[id].values[0].0 as u64)),
        (_, 0) => vec![COUNTER],
        (_, 1) => vec![LETTER, 0, 0, 0, 0, 0, 0, 0x40],
        _ => vec![LETTER, 0, 0, 0x40],
    }
}
