//! The Parquet reader.
//!
//! A [`ParquetFile`] holds metadata only. A [`Plan`] is a pure function of that and a [`Request`]: it cuts the rows into
//! batches and sizes every buffer. `gpu` runs a plan with no wait between its steps, and `host` runs it with the
//! `parquet` crate, which also reads whatever the decode index does not describe.

mod columns;
mod describe;
mod file;
pub(crate) mod gpu;
mod host;
mod intervals;
pub(crate) mod levels;
mod plan;
mod sizes;
mod source;

use std::panic::{AssertUnwindSafe, catch_unwind};

pub use describe::{ArraySize, BatchPlan, Step, StepKind};
pub use file::ParquetFile;
pub use gpu::{GpuReader, Queued};
pub use host::HostReader;
pub use plan::{Plan, Request};
use protolane_cuda::DeviceError;
pub use source::Source;

pub use crate::index::IndexState;

/// Why reading stopped.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ReadError {
    /// The request does not fit the file.
    #[error("{0}")]
    Usage(String),
    /// The file cannot be read, or is damaged.
    #[error("{0}")]
    File(String),
    /// Device work failed.
    #[error(transparent)]
    Device(#[from] DeviceError),
}

impl ReadError {
    pub(crate) fn file(cause: impl ToString) -> Self {
        Self::File(cause.to_string())
    }
}

/// The result of reading.
pub type Result<T> = std::result::Result<T, ReadError>;

/// Runs a step of the `parquet` crate, which may panic on a damaged file.
pub(crate) fn guarded<T, E: ToString>(step: impl FnOnce() -> std::result::Result<T, E>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(step))
        .map_err(|panic| {
            let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            ReadError::File(format!(
                "the file is damaged, or has what the `parquet` crate cannot read ({})",
                cause.unwrap_or("no reason given")
            ))
        })?
        .map_err(ReadError::file)
}
