//! Sources, framings and output files. This crate knows how records are packed in files, and nothing of their contents.

mod atomic;
mod delimited;
mod framing;
mod inputs;
mod json;
mod parquet;
mod plain;
mod records;
mod stream;
mod tables;

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
pub use atomic::{AtomicFile, is_same_file, remove_partial_files};
pub use framing::{Framing, fitting_framing, write_record};
pub use inputs::{Input, find_inputs};
pub use json::write_json_lines;
use protolane_cuda::{DeviceArray, DeviceError};
pub use records::{Limits, Records};
pub use stream::{Head, Progress};
pub use tables::{TableFormat, TableOptions, Tables};

pub use crate::parquet::IndexStates;

/// Why reading or writing stopped.
#[derive(Debug, thiserror::Error)]
pub enum IoError {
    /// The request does not fit the files.
    #[error("{0}")]
    Usage(String),
    /// A file cannot be read or written, or is damaged.
    #[error("{file}: {cause}")]
    File {
        /// Its name.
        file: String,
        /// What went wrong.
        cause: String,
    },
    /// Device work failed.
    #[error(transparent)]
    Device(DeviceError),
    /// The position of the next record is lost.
    #[error("{}: broken frame at byte {offset}, after {rows} records: {cause}. Nothing after it can be read.", head.name)]
    Frame {
        /// The input.
        head: Arc<Head>,
        /// Where the frame starts, after decompression.
        offset: u64,
        /// The whole records before it.
        rows: u64,
        /// What is wrong with it.
        cause: String,
    },
}

impl IoError {
    /// An error in the named file.
    pub fn file(file: impl ToString, cause: impl ToString) -> Self {
        Self::File { file: file.to_string(), cause: cause.to_string() }
    }
}

/// The result of reading or writing.
pub type Result<T> = std::result::Result<T, IoError>;

/// How many threads suit a limit on memory. Each has working memory, and an allocator keeps some more for it.
pub fn most_threads(memory: usize) -> usize {
    (memory / (128 << 20)).max(1)
}

/// Consecutive rows from one or more inputs.
#[derive(Debug)]
pub struct Chunk {
    /// The records' bytes, if there is anything to decode.
    pub records: Option<ArrayRef>,
    /// The other columns of a table, if any are kept.
    pub kept: Option<RecordBatch>,
    /// In place of `kept`: a struct of those columns, when they were read on a GPU.
    pub on_device: Option<DeviceArray>,
    /// Where each input's rows begin, in order.
    pub origins: Vec<Origin>,
    /// For framed input, where each record's frame starts in its decompressed file.
    pub offsets: Vec<u64>,
    /// Records whose frame is whole but whose bytes are known to be wrong, by index, with the reason.
    pub damaged: Vec<(usize, String)>,
}

/// The rows of a [`Chunk`] that come from one input.
#[derive(Debug)]
pub struct Origin {
    /// The input.
    pub head: Arc<Head>,
    /// The first one's index in the chunk.
    pub index: usize,
    /// The first one's number in the input, from 0.
    pub row: u64,
}

impl Chunk {
    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.records
            .as_ref()
            .map(|records| records.len())
            .or(self.kept.as_ref().map(RecordBatch::num_rows))
            .or(self.on_device.as_ref().map(|rows| rows.len))
            .unwrap_or(0)
    }

    /// The input of the row at `index`, and the row's number there.
    pub fn locate(&self, index: usize) -> (&Head, u64) {
        let origin = &self.origins[self.origins.partition_point(|origin| origin.index <= index) - 1];
        (&origin.head, origin.row + (index - origin.index) as u64)
    }
}
