//! The rows that wait for their row group.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use crate::Result;
use crate::encoder::{Batch, Encoder, Group};
use crate::layout::{Cuts, Part, cut_group};

/// After an error, the rows are as they were.
#[derive(Default)]
pub struct Waiting {
    /// Each with the encoder's positions at its ends.
    parts: VecDeque<(Part<Arc<Batch>>, Range<u64>)>,
    pub rows: usize,
    pub weight: u64,
}

impl Waiting {
    pub fn parts(&self) -> impl ExactSizeIterator<Item = &Part<Arc<Batch>>> {
        self.parts.iter().map(|(part, _)| part)
    }

    pub fn push(&mut self, encoder: &Encoder, part: Part<Arc<Batch>>) -> Result<()> {
        let ends = encoder.positions(&[(&part.batch, part.rows.start), (&part.batch, part.rows.end)])?;
        self.rows += part.rows.len();
        self.weight += ends[1] - ends[0];
        self.parts.push_back((part, ends[0]..ends[1]));
        Ok(())
    }

    /// The first row group, unless it needs rows that are still to come.
    pub fn next_group(&mut self, encoder: &Encoder, is_last: bool) -> Result<Option<Group>> {
        let weigh = |counts: &[usize]| self.weigh(encoder, counts);
        let Some(cuts) = cut_group(encoder.settings.limits(), self.rows, is_last, weigh)? else { return Ok(None) };
        let (rows, mut parts) = (cuts[cuts.len() - 1], Vec::new());
        let weight = if rows == self.rows { self.weight } else { weigh(&[rows])?[0] };
        (self.rows, self.weight) = (self.rows - rows, self.weight - weight);

        let (mut rows_left, mut weight_left) = (rows, weight);
        while let Some((mut part, positions)) = self.parts.pop_front_if(|_| rows_left > 0) {
            if part.rows.len() > rows_left {
                let rest = Part { batch: part.batch.clone(), rows: part.rows.start + rows_left..part.rows.end };
                part.rows.end = rest.rows.start;
                self.parts.push_front((rest, positions.start + weight_left..positions.end));
            } else {
                weight_left -= positions.end - positions.start;
            }
            rows_left -= part.rows.len();
            parts.push(part);
        }
        Ok(Some(Group { parts, cuts: Cuts::new(&cuts), weight }))
    }

    /// The weight of the first `n` rows, for each of the ascending `counts`.
    fn weigh(&self, encoder: &Encoder, counts: &[usize]) -> Result<Vec<u64>> {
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
        let positions = encoder.positions(&probes)?.into_iter();
        Ok(positions.zip(bases).map(|(position, (before, start))| before + position - start).collect())
    }
}
