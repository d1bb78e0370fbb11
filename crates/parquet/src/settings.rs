//! How a file is written.

use crate::Codec;
use crate::layout::{GROUP_BYTES, Limits};

/// A row group that is being encoded, with the rows that wait for the next, takes up to this many times its weight.
pub(crate) const MEMORY_PER_WEIGHT: usize = 8;

/// How a file is written.
#[derive(Clone, Debug)]
pub struct Settings {
    /// How pages are compressed.
    pub codec: Codec,
    /// Whether integers may be stored as deltas, which not every reader handles.
    pub deltas: bool,
    /// The most rows in a row group.
    pub group_rows: usize,
    /// A row group ends with the page that brings its weight to this. It counts only where it is below the default.
    pub group_bytes: u64,
    /// The most rows in a page.
    pub page_rows: usize,
    /// About the most memory to use for one row group, on the host and on the device.
    pub memory: Option<usize>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            codec: Codec::Snappy,
            deltas: false,
            group_rows: 1 << 20,
            group_bytes: GROUP_BYTES,
            page_rows: 20_000,
            memory: None,
        }
    }
}

impl Settings {
    pub(crate) fn limits(&self) -> Limits {
        let fitting = self.memory.map_or(GROUP_BYTES, |bytes| (bytes / MEMORY_PER_WEIGHT) as u64);
        let group_bytes = self.group_bytes.min(fitting).clamp(1, GROUP_BYTES);
        Limits { group_rows: self.group_rows, page_rows: self.page_rows, group_bytes }
    }

    /// How much of a file's metadata may stay in memory.
    pub(crate) fn metadata_bytes(&self) -> usize {
        self.memory.map_or(usize::MAX, |bytes| bytes / 32)
    }
}
