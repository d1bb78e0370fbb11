//! Measures the items of lists and the bytes of strings between checkpoints, for the decode index.

use protolane_cuda::{DeviceBuffer, Jobs, Kernel, Ptr, device_structs};

use super::Group;
use super::kernels::tiled;
use super::shred::{Entry, Leaf};
use crate::Result;

device_structs! {
    /// A list's entries, or else the lengths of a leaf's strings.
    pub struct GrowthJob {
        entries: Ptr<Entry>,
        lengths: Ptr<u32>,
        /// For each checkpoint but the first, how many of those come before it.
        ends: Ptr<u64>,
        growth: Ptr<u64>,
    }
}

static MEASURE_GROWTH: Kernel = tiled("measure_growth");

impl Group<'_> {
    /// Queues the work, and gives its result: for each series of each leaf, a number for each interval.
    pub(super) fn measure_growth(&self, leaves: &[Leaf]) -> Result<DeviceBuffer> {
        let series = leaves.iter().flat_map(|leaf| &leaf.series);
        let intervals = self.cuts.intervals();
        let growth = self.stream.allocate(series.clone().count() * intervals * size_of::<u64>())?;
        let mut jobs = Jobs::new(1);
        for (index, job) in series.enumerate() {
            jobs.push(GrowthJob { growth: growth.ptr().offset(index * intervals), ..*job }, intervals);
        }
        // SAFETY: shredding counted each job's ends in its own array, and each interval has a word.
        unsafe { self.stream.launch(&MEASURE_GROWTH, &0u64, &jobs) }?;
        Ok(growth)
    }
}
