//! Cuts a sequence of batches into row groups.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use protolane_cuda::Stream;

use crate::layout::{Cuts, Part, cut_group};
use crate::{Encoder, Prepared, Result};

/// Gives a stream on the GPU with an ordinal.
type StreamOn<'a> = &'a dyn Fn(usize) -> protolane_cuda::Result<Stream>;

/// The rows of a row group, and where its pages are cut.
pub struct RowGroup {
    pub(crate) parts: Vec<Part<Arc<Prepared>>>,
    pub(crate) cuts: Cuts,
    /// The weight of its rows.
    pub weight: u64,
    /// How many batches end in it.
    pub batches_ended: usize,
}

impl RowGroup {
    /// The GPU that has the middle one of its batches, unless some are on the host.
    pub fn gpu(&self) -> Option<usize> {
        let is_on_gpus = self.parts.iter().all(|part| part.batch.gpu().is_some());
        self.parts[self.parts.len() / 2].batch.gpu().filter(|_| is_on_gpus)
    }
}

/// The rows that wait for their row group. After an error, they are as they were.
pub struct Cutter {
    encoder: Arc<Encoder>,
    /// Each with the encoder's positions at its ends.
    parts: VecDeque<(Part<Arc<Prepared>>, Range<u64>)>,
    rows: usize,
    weight: u64,
}

impl Cutter {
    /// No rows yet.
    pub fn new(encoder: Arc<Encoder>) -> Self {
        Self { encoder, parts: VecDeque::new(), rows: 0, weight: 0 }
    }

    /// Adds a batch, which must have rows.
    pub fn push(&mut self, batch: Prepared) {
        assert!(batch.rows > 0, "a batch has no rows");
        self.rows += batch.rows;
        self.weight += batch.weight();
        let (rows, extent) = (0..batch.rows, batch.extent.clone());
        self.parts.push_back((Part { batch: Arc::new(batch), rows }, extent));
    }

    /// The first row group, unless it needs rows that are still to come. `is_last` says that none are.
    pub fn next_group(&mut self, is_last: bool, stream_on: StreamOn) -> Result<Option<RowGroup>> {
        let limits = self.encoder.settings.limits();
        if !is_last && self.rows < limits.group_rows && self.weight < limits.group_bytes {
            return Ok(None);
        }
        let weigh = |counts: &[usize]| self.weigh(counts, stream_on);
        let Some(cuts) = cut_group(limits, self.rows, is_last, weigh)? else { return Ok(None) };
        let (rows, mut parts) = (cuts[cuts.len() - 1], Vec::new());
        let weight = if rows == self.rows { self.weight } else { weigh(&[rows])?[0] };
        self.rows -= rows;
        self.weight -= weight;

        let (mut rows_left, mut weight_left, mut batches_ended) = (rows, weight, 0);
        while let Some((mut part, positions)) = self.parts.pop_front_if(|_| rows_left > 0) {
            if part.rows.len() > rows_left {
                let rest = Part { batch: part.batch.clone(), rows: part.rows.start + rows_left..part.rows.end };
                part.rows.end = rest.rows.start;
                self.parts.push_front((rest, positions.start + weight_left..positions.end));
            } else {
                weight_left -= positions.end - positions.start;
                batches_ended += 1;
            }
            rows_left -= part.rows.len();
            parts.push(part);
        }
        Ok(Some(RowGroup { parts, cuts: Cuts::new(&cuts), weight, batches_ended }))
    }

    /// Brings the rows that wait to the host, where weighing them needs no device memory.
    pub fn move_to_host(&mut self) -> Result<()> {
        for (part, positions) in &mut self.parts {
            let batch = self.encoder.moved(&part.batch, None)?;
            let ends = self.encoder.positions(&[(&batch, part.rows.start), (&batch, part.rows.end)], None)?;
            (part.batch, *positions) = (batch, ends[0]..ends[1]);
        }
        Ok(())
    }

    /// The weight of the first `n` rows, for each of the ascending `counts`.
    fn weigh(&self, counts: &[usize], stream_on: StreamOn) -> Result<Vec<u64>> {
        let (mut at, mut rows_before, mut weight_before) = (0, 0, 0);
        let (mut probes, mut bases) = (Vec::new(), Vec::new());
        for &count in counts {
            while count > rows_before + self.parts[at].0.rows.len() {
                let (part, positions) = &self.parts[at];
                rows_before += part.rows.len();
                weight_before += positions.end - positions.start;
                at += 1;
            }
            let (part, positions) = &self.parts[at];
            probes.push((&*part.batch, part.rows.start + count - rows_before));
            bases.push((weight_before, positions.start));
        }
        let mut positions = Vec::with_capacity(probes.len());
        for neighbours in probes.chunk_by(|one, next| one.0.gpu() == next.0.gpu()) {
            let stream = neighbours[0].0.gpu().map(stream_on).transpose()?;
            positions.extend(self.encoder.positions(neighbours, stream.as_ref())?);
        }
        Ok(positions.into_iter().zip(bases).map(|(position, (before, start))| before + position - start).collect())
    }
}
