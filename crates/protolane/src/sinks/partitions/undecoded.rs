//! Sorts rows by partition as their records.
//!
//! Moving a row of hundreds of columns, to its partition and through the temporary file, costs several times what decoding
//! it does. Its record takes one copy. So the columns that gave the keys are dropped, and made again in the right order.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::UInt32Array;
use arrow_array::builder::LargeBinaryBuilder;
use arrow_select::take::take;
use protolane_decode::HostRows;
use protolane_parquet::Column;

use super::{PartitionSink, on_host};
use crate::Result;
use crate::error::Public;

/// Records that take more than this many times their columns hold much that is not wanted.
const MOST_RECORD_BYTES_PER_COLUMN_BYTE: usize = 2;
/// One lane decodes all rows of a partition. That holds no others up if it has at most this many lanes' share of the rows.
const MOST_SHARES: usize = 4;

/// The `undecoded` rows in this `order`, which makes these `runs`. `None` if they had better wait as their decoded columns.
pub(super) fn sort(
    sink: &PartitionSink,
    undecoded: &[Column],
    order: Vec<u32>,
    runs: &[(u32, Range<usize>)],
    decoded_bytes: usize,
) -> Result<Option<Vec<Column>>> {
    let Some((records, others)) = undecoded.split_last() else { return Ok(None) };
    let records = HostRows::new(&records.on_host().public()?).public()?;
    let bytes = records.bytes_in(0..records.len());
    let is_uneven = runs.iter().any(|(_, rows)| rows.len() * sink.limits.cores > MOST_SHARES * order.len());
    if is_uneven || bytes > MOST_RECORD_BYTES_PER_COLUMN_BYTE * decoded_bytes {
        return Ok(None);
    }

    let mut sorted_records = LargeBinaryBuilder::with_capacity(order.len(), bytes);
    for &row in &order {
        sorted_records.append_option(records.get(row as usize));
    }
    let (order, mut sorted) = (UInt32Array::from(order), Vec::new());
    for column in on_host(others, sink.schema_of(true))? {
        sorted.push(Column::Host(take(&column, &order, None).public()?));
    }
    sorted.push(Column::Host(Arc::new(sorted_records.finish())));
    Ok(Some(sorted))
}
