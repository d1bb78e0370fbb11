//! Decodes a scan's chunks with one schema, and accounts for each bad row.
//!
//! A chunk goes to its device in `stage`, is decoded in `batches`, and those become tables in `tables`. A sink may
//! keep records in place of their columns, and have them decoded `again`.

mod again;
mod batches;
mod stage;
mod tables;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};

pub(crate) use again::Redecoder;
use arrow_buffer::{BooleanBuffer, ScalarBuffer};
use protolane_decode::HostRows;
use protolane_decode::gpu::{GpuDecoder, GpuRows};
use protolane_io::Provenance;
use protolane_parquet::Column;
use protolane_pipeline::{Chunk, Decoded, Failure, Footprint, Lane, Reservation, Schemas, lock};
use protolane_shape::Misfit;

use super::bad_rows::Rejected;
use super::envelopes::RowEnvelopes;
use super::kept::Kept;
use super::shaping::{Shaper, Unfinished};
use super::tally::Tally;
use crate::error::Public;
use crate::{Decoder, Result, Stats};

/// Gives each row the same message. Its tables hold the kept columns, a struct of the decoded ones, and then the flag of
/// bad rows if those are kept.
pub(super) struct FixedSchema {
    decoder: Decoder,
    explainer: Decoder,
    pub kept: Kept,
    shaper: Option<Shaper>,
    /// By ordinal.
    gpus: Mutex<HashMap<usize, Arc<GpuDecoder>>>,
    tally: Arc<Tally>,
    chunk_bytes: usize,
    /// A row that is too large for a batch may take far more than its job has reserved, so such rows take turns.
    large_row: Mutex<()>,
    /// Whether the tables that the CPU decodes come with their undecoded rows.
    pub gives_undecoded: bool,
}

pub(super) struct StagedChunk {
    records: StagedRecords,
    /// The records as they came, if some are damaged. The decoders are given nulls for those.
    original: Option<HostRows>,
    kept: Vec<Column>,
    kept_bytes_per_row: usize,
    /// The most rows in a batch, for the sake of its kept columns.
    most_kept_rows: usize,
    provenance: Provenance,
    envelopes: RowEnvelopes,
    /// The most rows to try in a batch. It shrinks when a batch is too large, and then grows slowly.
    most_rows: AtomicUsize,
    /// The rows that have been found too large even for a batch of their own.
    too_large: Mutex<HashSet<usize>>,
    /// The rows that hold a value which does not fit its cast, until they have been reported.
    misfits: Mutex<BTreeMap<usize, Misfit>>,
    /// The batches that have more tables to give, by their first rows, each with its number of rows.
    unfinished: Mutex<HashMap<usize, (Unfinished, usize)>>,
}

enum StagedRecords {
    Cpu(HostRows),
    Gpu { ordinal: usize, decoder: Arc<GpuDecoder>, rows: GpuRows, sizes: ScalarBuffer<u32> },
}

#[derive(Default)]
pub(super) struct Report {
    pub stats: Stats,
    /// How many it covers, good and bad.
    records: u64,
    first_bad_row: Option<Rejected>,
    /// Lines for the file of rejects.
    rejects: String,
    /// Counts those two while the report waits for its turn.
    memory: Option<Reservation>,
    ends_scan: bool,
}

impl StagedChunk {
    /// Rows that are only on a GPU come back for this.
    fn on_host(&self, lane: &Lane) -> Result<&HostRows> {
        match (&self.original, &self.records) {
            (Some(rows), _) | (None, StagedRecords::Cpu(rows)) => Ok(rows),
            (None, StagedRecords::Gpu { ordinal, rows, .. }) => rows.on_host(&lane.stream(*ordinal).public()?).public(),
        }
    }

    fn record_bytes(&self, range: Range<usize>) -> u64 {
        let taken_off = self.envelopes.bytes_in(range.clone()) as u64;
        taken_off
            + match (&self.original, &self.records) {
                (Some(rows), _) | (None, StagedRecords::Cpu(rows)) => rows.bytes_in(range) as u64,
                (None, StagedRecords::Gpu { sizes, .. }) => sizes[range].iter().map(|&size| u64::from(size)).sum(),
            }
    }

    fn rejected(&self, index: usize, lane: &Lane) -> Result<Rejected> {
        let bytes = [self.envelopes.bytes(index), self.on_host(lane)?.get(index).unwrap_or_default()].concat();
        let mut rejected = Rejected::new(&self.provenance, index, bytes, lock(&self.too_large).contains(&index));
        rejected.misfit = lock(&self.misfits).get(&index).cloned();
        Ok(rejected)
    }

    /// Where the table of the rows from `start` on comes from.
    fn origin(&self, start: usize) -> (Arc<str>, u64) {
        let origin = self.provenance.locate(start);
        (origin.head.name.clone(), origin.row)
    }
}

/// A bit for each of `rows`, set for the `marked` ones.
fn marks(rows: Range<usize>, marked: impl IntoIterator<Item = usize>) -> BooleanBuffer {
    let mut bits = vec![0; rows.len().div_ceil(8)];
    for row in marked {
        arrow_buffer::bit_util::set_bit(&mut bits, row - rows.start);
    }
    BooleanBuffer::new(bits.into(), 0, rows.len())
}

impl FixedSchema {
    pub fn new(
        decoder: Decoder,
        explainer: Decoder,
        kept: Kept,
        shaper: Option<Shaper>,
        tally: Arc<Tally>,
        chunk_bytes: usize,
    ) -> Self {
        tally.add_warning(explainer.warning());
        Self {
            decoder,
            explainer,
            kept,
            shaper,
            gpus: Mutex::default(),
            tally,
            chunk_bytes,
            large_row: Mutex::default(),
            gives_undecoded: false,
        }
    }
}

impl Schemas for FixedSchema {
    type Staged = StagedChunk;
    type Report = Report;

    fn stage(
        &self,
        chunk: Chunk,
        lane: &Lane,
        gpu: Option<usize>,
    ) -> std::result::Result<(StagedChunk, Footprint), Failure> {
        self.stage_unwrapped(chunk, RowEnvelopes::default(), lane, gpu)
    }

    fn decode(
        &self,
        chunk: &StagedChunk,
        rows: Range<usize>,
        lane: &Lane,
    ) -> std::result::Result<Decoded<Report>, Failure> {
        let unfinished = lock(&chunk.unfinished).remove(&rows.start);
        if let Some((shaper, batch)) = self.shaper.as_ref().zip(unfinished) {
            return Ok(self.next_shaped(shaper, chunk, batch, rows, Report::default(), lane)?);
        }
        let decoded = match self.next_batch(chunk, rows.clone(), lane)? {
            Some(batch) => self.assemble(chunk, batch, rows.end, lane),
            None => self.fail_at(chunk, rows.start, lane),
        };
        Ok(decoded?)
    }

    fn changes_rows(&self) -> bool {
        self.shaper.as_ref().is_some_and(Shaper::changes_rows)
    }

    fn report(&self, report: Report) -> std::result::Result<(), Failure> {
        self.tally.add_batch(&report.stats, report.records);
        if let Some(first) = report.first_bad_row.filter(|_| !self.tally.has_first_bad_row()) {
            self.tally.set_first_bad_row(first.describe(&self.explainer).to_string());
        }
        if !report.rejects.is_empty() {
            self.tally.save_rejects(&report.rejects)?;
        }
        if report.ends_scan {
            self.tally.commit_rejects()?;
        }
        Ok(self.tally.check_bad_rows()?)
    }
}
