//! Makes the tables of a decoded batch, and the report on its bad rows.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::BooleanArray;
use arrow_array::cast::AsArray;
use arrow_buffer::BooleanBuffer;
use arrow_select::filter::filter;
use protolane_parquet::Column;
use protolane_pipeline::{Decoded, Footprint, Lane, Table, lock};
use protolane_shape::NONE;
use tracing::info_span;

use super::{FixedSchema, Report, StagedChunk, marks};
use crate::batches::Columns;
use crate::error::Public;
use crate::scan::bad_rows::Rejected;
use crate::scan::shaping::{Shaper, Unfinished};
use crate::scan::tally::spell_reject;
use crate::{Batch, OnError, Result, Stats};

/// For each record that stays, the row of its message among the decoded ones, or none if it is bad. If it `is_skipping`,
/// the decoder has left out those that it found `undecodable`.
fn message_rows(is_bad: &BooleanBuffer, undecodable: &BooleanBuffer, is_skipping: bool) -> Vec<u32> {
    let (mut rows, mut next) = (Vec::with_capacity(is_bad.len()), 0);
    for (is_bad, is_undecodable) in is_bad.iter().zip(undecodable) {
        if !is_bad {
            rows.push(next);
        } else if !is_skipping {
            rows.push(NONE);
        }
        next += u32::from(!(is_skipping && is_undecodable));
    }
    rows
}

impl FixedSchema {
    /// Counts the bad rows, and explains them if there is a file of rejects.
    fn report_on(&self, chunk: &StagedChunk, bad_rows: &[usize], stats: Stats, lane: &Lane) -> Result<Report> {
        let stats = Stats { bad_rows: bad_rows.len() as u64, ..stats };
        let mut report = Report { stats, ..Report::default() };
        let Some(&first) = bad_rows.first() else { return Ok(report) };
        if !self.tally.has_first_bad_row() {
            report.first_bad_row = Some(chunk.rejected(first, lane)?);
        }
        if self.tally.saves_rejects {
            for &index in bad_rows {
                let rejected = chunk.rejected(index, lane)?;
                spell_reject(&rejected.explain(&self.explainer)?, &rejected.bytes, &mut report.rejects);
            }
        }
        let held = report.rejects.capacity() + report.first_bad_row.as_ref().map_or(0, Rejected::held_bytes);
        report.memory = Some(lane.spawner().pool().reserve(Footprint::host(held)));
        Ok(report)
    }

    /// Adds the kept columns and the flag to a batch, and leaves out what is to be skipped. The rows that were asked for
    /// go on to `asked_end`.
    pub(super) fn assemble(
        &self,
        chunk: &StagedChunk,
        batch: Batch<Columns>,
        asked_end: usize,
        lane: &Lane,
    ) -> Result<Decoded<Report>> {
        let rows = batch.input_rows();
        let undecodable = marks(rows.clone(), batch.bad_rows().iter().copied());
        let damaged = marks(rows.clone(), chunk.provenance.damaged_in(rows.clone()));
        let misfits = marks(rows.clone(), lock(&chunk.misfits).range(rows.clone()).map(|(&row, _)| row));
        let is_bad = &(&undecodable | &damaged) | &misfits;
        let bad_rows: Vec<usize> = is_bad.set_indices().map(|index| rows.start + index).collect();
        let is_skipping = self.decoder.on_error() == OnError::Skip && !bad_rows.is_empty();
        let count = rows.len() - if is_skipping { bad_rows.len() } else { 0 };
        let stats =
            Stats { rows: count as u64, record_bytes: chunk.record_bytes(rows.clone()), ..batch.stats().clone() };
        let report = Report { records: rows.len() as u64, ..self.report_on(chunk, &bad_rows, stats, lane)? };
        if misfits.count_set_bits() > 0 {
            lock(&chunk.misfits).retain(|row, _| !rows.contains(row));
        }

        let mut columns = self.kept.columns(&chunk.kept, &chunk.provenance, &chunk.envelopes, rows.clone());
        let mut decoded = batch.into_rows();
        if is_skipping {
            let is_good = BooleanArray::new(!&is_bad, None);
            for column in &mut columns {
                *column = Column::Host(filter(&column.on_host().public()?, &is_good).public()?);
            }
            if damaged.count_set_bits() > 0 && self.shaper.is_none() {
                // The decoder has left out the rows that it found bad, and made the damaged ones null.
                let stays = filter(&is_good, &BooleanArray::new(!&undecodable, None)).public()?;
                decoded =
                    Columns::Host(filter(&decoded.into_host()?, stays.as_boolean()).public()?.as_struct().clone());
            }
        }
        let decoded = decoded.to_column();
        let has_flag = self.decoder.on_error() == OnError::Null;
        let mut after =
            Vec::from_iter(has_flag.then(|| Column::Host(Arc::new(BooleanArray::new(is_bad.clone(), None)))));
        after.extend(self.record_numbers(chunk, rows.clone(), &is_bad));
        if let Some(shaper) = &self.shaper {
            let messages = message_rows(&is_bad, &undecodable, is_skipping);
            let batch = info_span!("shape").in_scope(|| shaper.start(decoded, messages, columns, after))?;
            return self.next_shaped(shaper, chunk, (batch, rows.len()), rows.start..asked_end, report, lane);
        }
        let kept_bytes = count * chunk.kept_bytes_per_row;
        let kept_on_gpu = if columns.iter().any(|column| column.gpu().is_some()) { kept_bytes } else { 0 };
        let footprint =
            Footprint::on(decoded.gpu(), Column::bytes_of([&decoded]) + kept_on_gpu).and_host(kept_bytes - kept_on_gpu);
        columns.push(decoded);
        columns.extend(after);
        let table = self.table(chunk, columns, count, rows.start)?;
        Ok(Decoded { covered: rows.len(), table: Some(table).filter(|_| count > 0), footprint, report, failure: None })
    }

    /// The next table of a batch that has the first `records` of the `asked` rows. Only its last covers them.
    pub(super) fn next_shaped(
        &self,
        shaper: &Shaper,
        chunk: &StagedChunk,
        (batch, records): (Unfinished, usize),
        asked: Range<usize>,
        mut report: Report,
        lane: &Lane,
    ) -> Result<Decoded<Report>> {
        let shaped = info_span!("shape").in_scope(|| shaper.next_table(batch, lane))?;
        let mut covered = if shaped.reaches_limit { asked.len() } else { records };
        if let Some(rest) = shaped.rest {
            lock(&chunk.unfinished).insert(asked.start, (rest, records));
            covered = 0;
        }
        report.stats.rows = shaped.rows as u64;
        let table = self.table(chunk, shaped.columns, shaped.rows, asked.start)?;
        let table = Some(table).filter(|table| table.rows > 0);
        Ok(Decoded { covered, table, footprint: shaped.footprint, report, failure: None })
    }

    /// The table of some `rows` that come from those of the chunk from `start` on.
    fn table(&self, chunk: &StagedChunk, mut columns: Vec<Column>, rows: usize, start: usize) -> Result<Table> {
        let undecoded = self.take_undecoded(chunk, &mut columns)?;
        Ok(Table { columns, rows, origin: chunk.origin(start), undecoded })
    }

    /// Ends the scan at a bad row, which still goes to the file of rejects.
    pub(super) fn fail_at(&self, chunk: &StagedChunk, index: usize, lane: &Lane) -> Result<Decoded<Report>> {
        let report = Report { records: 1, ends_scan: true, ..self.report_on(chunk, &[index], Stats::default(), lane)? };
        let failure = chunk.rejected(index, lane)?.describe(&self.explainer);
        Ok(Decoded { covered: 0, table: None, footprint: Footprint::default(), report, failure: Some(failure.into()) })
    }
}
