//! Bytes to spans: files, compression and framings. This crate knows how records are packed in files, and nothing of
//! their contents. It also has the files that outputs are written to.

mod atomic;
mod blocks;
mod codecs;
mod compress;
mod detect;
mod digits;
mod engines;
mod file;
mod folder;
mod format;
mod framing;
pub mod handoff;
mod inputs;
mod json;
mod partial;
mod paths;
mod pipe;
mod provenance;
mod records;
mod share;
pub mod stream;
pub mod tables;
mod text;
mod tree;

pub use atomic::AtomicFile;
pub use blocks::{BlockMemory, Blocks, HeapBlocks, shared_bytes};
pub use codecs::{NotInflated, inflate_record};
pub use compress::Compressor;
pub use detect::{ExpectedRecords, inflated_heads};
pub use file::{FileCursor, InputFile, check_url};
pub use folder::AtomicFolder;
pub use format::{ColumnEncoding, InputCompression, InputFormat, InputOptions, OnBrokenFile, RecordCompression};
pub use framing::{Fit, Framing, first_records_fit, fitting_framing, fitting_separator, write_record};
pub use handoff::Signal;
pub use inputs::{FoundInputs, Input, find_inputs, find_inputs_except, find_inputs_with};
pub use json::{Spelling, write_json_lines};
pub use partial::{remove_abandoned_beside, remove_partial_files};
pub use paths::{is_inside, is_same_file};
pub use pipe::{GivenReader, StopFlag};
pub use protolane_store::{PerProcess, is_url};
pub use provenance::{Origin, Provenance};
pub use records::{Limits, ReadSettings, RecordReader, RecordSplit, RecordSplits, Records};
pub use share::Share;
pub use stream::{Head, Progress};
pub use text::{printable, printable_lines};

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why reading or writing stopped.
#[derive(Debug, thiserror::Error)]
pub enum IoError {
    /// The request does not fit the files.
    #[error("{0}")]
    Usage(String),
    /// A file cannot be read or written, or is damaged.
    #[error("{file}: {source}")]
    File {
        /// Its name.
        file: String,
        /// What went wrong.
        source: Cause,
    },
    /// The position of the next record is lost.
    #[error("{}: broken frame at byte {offset}, after {rows} records: {cause}. Nothing after it can be read.", head.name)]
    Frame {
        /// The input.
        head: std::sync::Arc<Head>,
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
    pub fn file(file: impl ToString, cause: impl Into<Cause>) -> Self {
        Self::File { file: file.to_string(), source: cause.into() }
    }
}

/// The result of reading or writing.
pub type Result<T> = std::result::Result<T, IoError>;

/// What came of asking a reader for more. A reader never waits long, so that its thread can do other work.
pub enum Step<T> {
    /// Some rows, which more may follow.
    Chunk(T),
    /// The last rows.
    Last(T),
    /// There are no more.
    End,
    /// Nothing yet: ask again.
    Again,
    /// Nothing until the reader before it has got further: ask again after the signal.
    Wait(Signal),
}

impl<T> Step<T> {
    /// The same step, with its rows converted.
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Step<U> {
        match self {
            Self::Chunk(rows) => Step::Chunk(convert(rows)),
            Self::Last(rows) => Step::Last(convert(rows)),
            Self::End => Step::End,
            Self::Again => Step::Again,
            Self::Wait(signal) => Step::Wait(signal),
        }
    }
}

fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
