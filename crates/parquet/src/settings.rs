//! How a file is written, and with what.

use protolane_cuda::Stream;

use crate::layout::{GROUP_BYTES, Limits};
use crate::{Codec, Workers};

/// How a file is written.
#[derive(Clone, Debug)]
pub struct Settings {
    /// How pages are compressed.
    pub codec: Codec,
    /// The most rows in a row group.
    pub group_rows: usize,
    /// The most rows in a page.
    pub page_rows: usize,
    /// About the most memory to use, on the host and on the device.
    pub memory: Option<usize>,
    /// Where to encode; `None` for the CPU.
    pub stream: Option<Stream>,
    /// Whether the CPU takes over when the device's memory runs out.
    pub may_leave_gpu: bool,
    /// Who encodes on the CPU.
    pub workers: Workers,
    /// For benchmarks: encode and describe each row group, and then neither fetch nor write it.
    pub discard: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            codec: Codec::Snappy,
            group_rows: 1 << 20,
            page_rows: 20_000,
            memory: None,
            stream: None,
            may_leave_gpu: false,
            workers: Workers::Current,
            discard: false,
        }
    }
}

/// A row group that is being encoded, with the rows that wait for the next, takes up to this many times its weight.
const MEMORY_PER_WEIGHT: usize = 8;

impl Settings {
    pub(crate) fn limits(&self) -> Limits {
        let group_bytes = self.memory.map_or(GROUP_BYTES, |bytes| GROUP_BYTES.min((bytes / MEMORY_PER_WEIGHT) as u64));
        Limits { group_rows: self.group_rows, page_rows: self.page_rows, group_bytes }
    }

    /// How many row groups of this weight are encoded at once.
    pub(crate) fn groups_at_once(&self, weight: u64) -> usize {
        /// One's kernels run while the host plans another's.
        const ON_GPU: usize = 5;
        const THREADS_PER_FULL_GROUP: usize = 3;
        const MOST_FULL_GROUPS: usize = 5;
        let (most, memory) = match &self.stream {
            Some(stream) => (ON_GPU, self.memory.unwrap_or(usize::MAX).min(stream.total_memory() / 4)),
            None => {
                let full_groups = (self.workers.threads() / THREADS_PER_FULL_GROUP).clamp(1, MOST_FULL_GROUPS);
                let roomy = full_groups * MEMORY_PER_WEIGHT * GROUP_BYTES as usize;
                (self.workers.threads(), self.memory.unwrap_or(roomy))
            }
        };
        (memory / MEMORY_PER_WEIGHT / weight.max(1) as usize).clamp(1, most)
    }

    /// How much of the file's metadata may stay in memory.
    pub(crate) fn metadata_bytes(&self) -> usize {
        self.memory.map_or(usize::MAX, |bytes| bytes / 32)
    }
}
