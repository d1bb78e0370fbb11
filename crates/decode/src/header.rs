//! The envelope that precedes the message in a row.

use protolane_plan::{ConfluentHeader, ConfluentIndexes, Header, Plan, WireRules};

use crate::wire::{Reader, VARINT};
use crate::{Cause, Fault};

/// Where the message starts in `row`.
#[inline]
pub fn message_start(plan: &Plan, row: &[u8]) -> Result<usize, Fault> {
    match &plan.header {
        Header::Fixed(bytes) if row.len() >= *bytes as usize => Ok(*bytes as usize),
        Header::Fixed(_) => Err(Fault::at(row.len(), Cause::ShortEnvelope)),
        Header::Confluent(header) => confluent_end(header, header.counting, row),
    }
}

/// Where the Confluent header of `row` ends, if its indexes name the root by this way of counting.
pub fn confluent_end(header: &ConfluentHeader, counting: ConfluentIndexes, row: &[u8]) -> Result<usize, Fault> {
    let indexes_at = match row.first() {
        Some(0) | None => 1 + 4,
        Some(1) => 1 + 16,
        Some(&other) => return Err(Fault::at(0, Cause::Magic(other))),
    };
    if counting == ConfluentIndexes::None && row.len() >= indexes_at {
        return Ok(indexes_at);
    }
    if row.len() <= indexes_at {
        return Err(Fault::at(row.len(), Cause::ShortEnvelope));
    }
    let (found, end) = read_indexes(row, indexes_at, counting).ok_or(Fault::at(indexes_at, Cause::Indexes))?;
    let wanted = header.root_indexes(counting);
    if found == wanted {
        return Ok(end);
    }
    let name = |indexes: &[u32]| match header.message_at(indexes, counting) {
        Some(name) => format!("{name} (indexes {indexes:?})"),
        None => format!("a message that this schema lacks (indexes {indexes:?})"),
    };
    let schema = match row[1..indexes_at].try_into() {
        Ok(id) => u32::from_be_bytes(id).to_string(),
        Err(_) => row[1..indexes_at].iter().map(|byte| format!("{byte:02x}")).collect(),
    };
    Err(Fault::at(indexes_at, Cause::OtherMessage { schema, found: name(&found), wanted: name(wanted) }))
}

/// Reads a count and then that many indexes, and gives them and their end. A count of zero stands for `[0]`.
fn read_indexes(row: &[u8], at: usize, counting: ConfluentIndexes) -> Option<(Vec<u32>, usize)> {
    let mut reader = Reader::new(row, at..row.len(), WireRules { java_varints: false, java_text: false });
    let indexes = match read_index(&mut reader, counting)? {
        0 => vec![0],
        count => (0..count).map(|_| read_index(&mut reader, counting)).collect::<Option<_>>()?,
    };
    Some((indexes, reader.at))
}

fn read_index(reader: &mut Reader, counting: ConfluentIndexes) -> Option<u32> {
    let raw = reader.number(VARINT).ok()?;
    if counting == ConfluentIndexes::Unsigned {
        return raw.try_into().ok();
    }
    // An odd zigzag value is negative.
    if raw % 2 == 0 { (raw / 2).try_into().ok() } else { None }
}
