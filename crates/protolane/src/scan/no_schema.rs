//! Passes on the columns of tables that have nothing to decode.

use std::ops::Range;
use std::sync::Arc;

use protolane_parquet::Column;
use protolane_pipeline::{Chunk, Decoded, Failure, Footprint, Lane, Schemas, Table};

use super::Tally;
use super::envelopes::RowEnvelopes;
use super::kept::{Kept, most_kept_rows};
use crate::Stats;

pub(super) struct NoSchema {
    pub kept: Kept,
    pub tally: Arc<Tally>,
    pub chunk_bytes: usize,
}

impl Schemas for NoSchema {
    type Staged = Chunk;
    /// The number of rows.
    type Report = usize;

    fn stage(&self, chunk: Chunk, _: &Lane, _: Option<usize>) -> Result<(Chunk, Footprint), Failure> {
        let footprint = Footprint::on(chunk.kept.iter().find_map(Column::gpu), chunk.bytes);
        Ok((chunk, footprint))
    }

    fn decode(&self, chunk: &Chunk, rows: Range<usize>, _: &Lane) -> Result<Decoded<usize>, Failure> {
        let made_bytes_per_row = self.kept.made_bytes_per_row(&chunk.provenance);
        let count = rows.len().min(most_kept_rows(made_bytes_per_row, self.chunk_bytes));
        let (origin, rows) = (chunk.provenance.locate(rows.start), rows.start..rows.start + count);
        let columns = self.kept.columns(&chunk.kept, &chunk.provenance, &RowEnvelopes::default(), rows);
        let table = Table { columns, rows: count, origin: (origin.head.name.clone(), origin.row), undecoded: None };
        let footprint =
            Footprint::on(table.gpu(), chunk.bytes.div_ceil(chunk.rows) * count).and_host(made_bytes_per_row * count);
        Ok(Decoded { covered: count, table: Some(table), footprint, report: count, failure: None })
    }

    fn report(&self, rows: usize) -> Result<(), Failure> {
        self.tally.add_batch(&Stats { rows: rows as u64, ..Stats::default() }, rows as u64);
        Ok(())
    }
}
