//! Cuts and joins serialized footers.

use parquet::errors::ParquetError;

use crate::Result;
use crate::page::put_varint;

/// In Thrift's compact protocol: no rows, and an empty list of structs as the next field.
const NO_ROW_GROUPS: [u8; 3] = [0, LIST_FIELD, STRUCTS];
const LIST_FIELD: u8 = 0x19;
const STRUCTS: u8 = 0x0c;
/// A list of this length or more has its length in a varint.
const LONG_LIST: usize = 15;
/// A `ColumnOrder`: the union's field, which is an empty struct, and two ends.
const TYPE_ORDER: [u8; 3] = [0x1c, 0, 0];
const TOTAL_ORDER: [u8; 3] = [0x2c, 0, 0];

/// What the footers of one file have before their count of rows, and after their row groups.
pub struct Frame {
    head: Vec<u8>,
    tail: Vec<u8>,
}

impl Frame {
    /// `empty` has no row groups, and `other` has some rows.
    pub fn find(mut empty: Vec<u8>, other: &[u8]) -> Result<Self> {
        let rest = empty.split_off(empty.iter().zip(other).take_while(|(own, other)| own == other).count());
        Ok(Self { head: empty, tail: rest.strip_prefix(&NO_ROW_GROUPS).ok_or_else(unexpected)?.to_vec() })
    }

    /// All that comes before the row groups.
    pub fn start(&self, rows: u64, groups: usize) -> Vec<u8> {
        [&self.head[..], &list_start(rows, groups)].concat()
    }

    /// The row groups of `footer`, end to end.
    pub fn groups<'a>(&self, footer: &'a [u8], rows: u64, groups: usize) -> Result<&'a [u8]> {
        let rest = footer.strip_prefix(&self.start(rows, groups)[..]);
        Ok(rest.and_then(|rest| rest.strip_suffix(&self.tail[..])).ok_or_else(unexpected)?)
    }

    /// All that comes after the row groups of `empty`, which has none.
    pub fn end(&self, empty: &[u8], leaves: usize) -> Result<Vec<u8>> {
        let mut tail = empty.strip_prefix(&self.start(0, 0)[..]).ok_or_else(unexpected)?.to_vec();
        use_type_order(&mut tail, leaves);
        Ok(tail)
    }
}

pub fn unexpected() -> ParquetError {
    ParquetError::General("the footer does not have its usual form".into())
}

/// The count of rows, and the start of the list of row groups.
fn list_start(rows: u64, groups: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    put_varint(rows * 2, &mut bytes);
    bytes.extend([LIST_FIELD, (groups.min(LONG_LIST) as u8) << 4 | STRUCTS]);
    if groups >= LONG_LIST {
        put_varint(groups as u64, &mut bytes);
    }
    bytes
}

/// The crate declares floats to be in IEEE 754 total order, with no way to choose. Readers that do not know that order
/// ignore their statistics, as pyarrow 27 does, or refuse the file, as Polars 1.30 and DataFusion 47 do. Bounds of
/// values without NaN hold in the older type-defined order too.
fn use_type_order(tail: &mut [u8], leaves: usize) {
    // The list of orders is the last field, and only the footer's end follows.
    let end = tail.len().saturating_sub(1);
    let orders = tail[end.saturating_sub(3 * leaves)..end].as_chunks_mut().0;
    // Should the footer ever end otherwise, it is left as it is, and is still valid.
    if orders.iter().all(|order| [TYPE_ORDER, TOTAL_ORDER].contains(order)) {
        orders.fill(TYPE_ORDER);
    }
}
