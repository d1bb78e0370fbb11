//! Columns with a type that our encoders lack, written by the `parquet` crate's column writer.

use arrow_array::{Array, ArrayRef};
use arrow_schema::Field;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowColumnWriter, compute_leaves};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::statistics::Statistics;

use crate::Result;

/// What such a column adds to the weight of each row.
pub const ROW_WEIGHT: u64 = 16;

/// Encodes one row group of a column. `writers` has one for each of its leaves.
pub fn encode(field: &Field, parts: &[ArrayRef], mut writers: Vec<ArrowColumnWriter>) -> Result<Vec<ArrowColumnChunk>> {
    // That writer ends pages between calls, so one call keeps batches from showing in the file.
    let column = arrow_select::concat::concat(&parts.iter().map(|part| part as &dyn Array).collect::<Vec<_>>())?;
    for (leaf, writer) in compute_leaves(field, &column)?.iter().zip(&mut writers) {
        writer.write(leaf)?;
    }
    let mut chunks = Vec::new();
    for writer in writers {
        let mut chunk = writer.close()?;
        drop_bounds_if_nan(chunk.close_mut())?;
        chunks.push(chunk);
    }
    Ok(chunks)
}

/// That writer leaves NaN out of its bounds and counts it instead, but most readers know nothing of the count.
fn drop_bounds_if_nan(chunk: &mut ColumnCloseResult) -> Result<()> {
    if chunk.metadata.statistics().and_then(Statistics::nan_count_opt).is_some_and(|count| count > 0) {
        chunk.metadata = chunk.metadata.clone().into_builder().clear_statistics().build()?;
        chunk.column_index = None;
    }
    Ok(())
}
