//! The envelope that precedes the message in a row.

use protolane_plan::{Header, Plan, WireRules};

use crate::wire::{Reader, VARINT};
use crate::{Cause, Fault};

/// Where the message starts in `row`.
#[inline]
pub fn message_start(plan: &Plan, row: &[u8]) -> Result<usize, Fault> {
    match &plan.header {
        Header::Fixed(bytes) if row.len() >= *bytes as usize => Ok(*bytes as usize),
        Header::Fixed(_) => Err(Fault::at(row.len(), Cause::ShortEnvelope)),
        Header::Confluent { indexes, messages } => {
            let indexes_at = match row.first() {
                Some(0) | None => 1 + 4,
                Some(1) => 1 + 16,
                Some(&other) => return Err(Fault::at(0, Cause::Magic(other))),
            };
            if row.len() <= indexes_at {
                return Err(Fault::at(row.len(), Cause::ShortEnvelope));
            }
            let (found, start) = read_indexes(row, indexes_at).ok_or(Fault::at(indexes_at, Cause::Indexes))?;
            if found == *indexes {
                return Ok(start);
            }
            let name = |indexes: &Vec<u32>| match messages.get(indexes) {
                Some(name) => format!("{name} (indexes {indexes:?})"),
                None => format!("a message that this schema lacks (indexes {indexes:?})"),
            };
            let schema = match row[1..indexes_at].try_into() {
                Ok(id) => u32::from_be_bytes(id).to_string(),
                Err(_) => row[1..indexes_at].iter().map(|byte| format!("{byte:02x}")).collect(),
            };
            Err(Fault::at(indexes_at, Cause::OtherMessage { schema, found: name(&found), wanted: name(indexes) }))
        }
    }
}

/// A count and then that many indexes, all zigzag varints, and their end. A count of zero stands for `[0]`.
fn read_indexes(row: &[u8], at: usize) -> Option<(Vec<u32>, usize)> {
    let mut reader = Reader::new(row, at..row.len(), WireRules { java_varints: false, java_text: false });
    let mut next = || reader.number(VARINT).ok().filter(|raw| raw % 2 == 0).and_then(|raw| u32::try_from(raw / 2).ok());
    let indexes = match next()? {
        0 => vec![0],
        count => (0..count).map(|_| next()).collect::<Option<_>>()?,
    };
    Some((indexes, reader.at))
}
