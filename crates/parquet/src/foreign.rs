//! Columns with a type that our encoders lack, written by the `parquet` crate's column writer.

use arrow_array::{Array, ArrayRef};
use arrow_schema::Field;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowColumnWriter, compute_leaves};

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
    writers.into_iter().map(|writer| Ok(writer.close()?)).collect()
}
