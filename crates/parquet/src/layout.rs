//! Where row groups and pages end. That depends on the rows alone: never on batches, threads or the device.
//!
//! All columns' pages are cut at the same rows. A row group is divided into blocks of `page_rows`, and a block that
//! weighs too much is halved until its parts do not.

use std::ops::Range;

use crate::Result;

/// The default of [`Limits::group_bytes`].
pub const GROUP_BYTES: u64 = 256 << 20;

/// Some consecutive rows of one batch.
#[derive(Clone, Debug)]
pub struct Part<B> {
    pub batch: B,
    pub rows: Range<usize>,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub group_rows: usize,
    pub page_rows: usize,
    /// A row group ends with the page that brings its weight to this.
    pub group_bytes: u64,
}

impl Limits {
    /// The most that the pages of one range of rows weigh together, unless it is one row.
    fn slice_bytes(&self) -> u64 {
        (self.group_bytes / 2).min(32 << 20)
    }
}

/// The checkpoints of a row group: the rows at which the decode index has the sizes of all columns.
#[derive(Clone, Debug)]
pub struct Cuts {
    /// From 0 to the row count.
    pub rows: Vec<usize>,
    /// Those among them at which pages start and end, by index.
    pub pages: Vec<usize>,
}

impl Cuts {
    /// A checkpoint at each of the rows where pages start and end, and at every tenth of the group.
    pub fn new(pages: &[usize]) -> Self {
        let count = pages[pages.len() - 1];
        let mut rows: Vec<usize> = (0..count).step_by((count / 10).max(1)).chain(pages.iter().copied()).collect();
        rows.sort_unstable();
        rows.dedup();
        Self { pages: pages.iter().map(|&row| rows.partition_point(|&other| other < row)).collect(), rows }
    }

    pub fn intervals(&self) -> usize {
        self.rows.len() - 1
    }

    pub fn pages(&self) -> usize {
        self.pages.len() - 1
    }

    /// Of a number for each checkpoint, those where pages start and end.
    pub fn at_pages(&self, numbers: &[usize]) -> Vec<usize> {
        self.pages.iter().map(|&checkpoint| numbers[checkpoint]).collect()
    }

    /// The nearest checkpoints around some rows.
    pub fn around(&self, rows: &Range<usize>) -> Range<usize> {
        self.rows.partition_point(|&row| row <= rows.start) - 1..self.rows.partition_point(|&row| row < rows.end)
    }

    /// The pages that hold the rows between two checkpoints.
    pub fn pages_of(&self, span: &Range<usize>) -> Range<usize> {
        self.pages.partition_point(|&start| start <= span.start) - 1
            ..self.pages.partition_point(|&start| start < span.end)
    }
}

/// A range that may become a page, and the weight of all rows before its end.
struct Slice {
    /// It may reach past the rows that have come.
    rows: Range<usize>,
    weight_to_end: u64,
}

/// The rows at which the first row group's pages start and end, or `None` when that takes rows that are still to come.
///
/// `weigh` gives the weight of the first `n` rows, for each `n`.
pub fn cut_group(
    limits: Limits,
    rows: usize,
    is_last: bool,
    mut weigh: impl FnMut(&[usize]) -> Result<Vec<u64>>,
) -> Result<Option<Vec<usize>>> {
    let starts = (0..rows.min(limits.group_rows)).step_by(limits.page_rows);
    let blocks: Vec<_> =
        starts.map(|start| start..start.saturating_add(limits.page_rows).min(limits.group_rows)).collect();
    let weights = weigh(&blocks.iter().map(|block| block.end.min(rows)).collect::<Vec<_>>())?;
    let mut slices: Vec<_> =
        blocks.into_iter().zip(weights).map(|(rows, weight_to_end)| Slice { rows, weight_to_end }).collect();
    loop {
        if let Some(last) = slices.iter().position(|slice| slice.weight_to_end >= limits.group_bytes) {
            slices.truncate(last + 1);
        }
        let weight_before = |at: usize| at.checked_sub(1).map_or(0, |before| slices[before].weight_to_end);
        let is_heavy = |&at: &usize| {
            slices[at].weight_to_end - weight_before(at) > limits.slice_bytes() && slices[at].rows.len() > 1
        };
        let heavy: Vec<usize> = (0..slices.len()).filter(is_heavy).collect();
        if heavy.is_empty() {
            break;
        }
        let middle = |at: usize| slices[at].rows.start + slices[at].rows.len() / 2;
        let middles: Vec<usize> = heavy.iter().map(|&at| middle(at)).collect();
        let weights = weigh(&middles.iter().map(|&middle| middle.min(rows)).collect::<Vec<_>>())?;
        for ((at, middle), weight_to_end) in heavy.into_iter().zip(middles).zip(weights).rev() {
            let start = std::mem::replace(&mut slices[at].rows.start, middle);
            slices.insert(at, Slice { rows: start..middle, weight_to_end });
        }
        slices.retain(|slice| slice.rows.start < rows);
    }
    let is_full = |last: &Slice| {
        last.rows.end <= rows && (last.rows.end == limits.group_rows || last.weight_to_end >= limits.group_bytes)
    };
    let is_settled = slices.last().is_some_and(|last| is_last || is_full(last));
    Ok(is_settled.then(|| [0].into_iter().chain(slices.iter().map(|slice| slice.rows.end.min(rows))).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The ends of the pages of each row group, when rows of these weights arrive `step` at a time.
    fn groups(limits: Limits, weights: &[u64], step: usize) -> Vec<Vec<usize>> {
        let (mut groups, mut first, mut end) = (Vec::new(), 0, 0);
        while first < weights.len() {
            let weigh =
                |probes: &[usize]| Ok(probes.iter().map(|&rows| weights[first..first + rows].iter().sum()).collect());
            match cut_group(limits, end - first, end == weights.len(), weigh).unwrap() {
                Some(cuts) => {
                    groups.push(cuts[1..].iter().map(|cut| first + cut).collect());
                    first += cuts[cuts.len() - 1];
                }
                None => end = weights.len().min(end + step),
            }
        }
        groups
    }

    #[test]
    fn light_rows_are_cut_by_count() {
        assert_eq!(
            groups(Limits { group_rows: 10, page_rows: 4, group_bytes: GROUP_BYTES }, &[1; 23], 5),
            [vec![4, 8, 10], vec![14, 18, 20], vec![23]]
        );
    }

    #[test]
    fn heavy_rows_are_cut_by_weight_however_they_arrive() {
        let mut rng = fastrand::Rng::with_seed(1);
        for page_rows in [7, 100, 1000, usize::MAX] {
            let weights: Vec<u64> = (0..700).map(|_| rng.u64(0..1 << 27) >> rng.u32(0..20)).collect();
            let limits = Limits { group_rows: 300, page_rows, group_bytes: GROUP_BYTES };
            let whole = groups(limits, &weights, 700);
            assert!([1, 13, 256].iter().all(|&step| groups(limits, &weights, step) == whole));
            let ends: Vec<usize> = [0].into_iter().chain(whole.concat()).collect();
            assert!(
                ends.windows(2).all(|page| page[1] - page[0] == 1
                    || weights[page[0]..page[1]].iter().sum::<u64>() <= limits.slice_bytes())
            );
            assert!(whole.len() > 10, "the weights are too small to end groups");
        }
    }
}
