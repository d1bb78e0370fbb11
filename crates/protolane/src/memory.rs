//! How a limit on memory is divided among the stages of a scan.

use protolane_decode::cpu::BATCH_BYTES;
use protolane_io::Limits;

use crate::{Error, Result};

/// A limit in bytes, for the host and again for a device.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MemoryLimit(pub usize);

impl MemoryLimit {
    const LEAST: usize = 256 << 20;
    /// A GPU also needs room on the host: for its driver, its compiler and the blocks that cross the bus.
    pub const LEAST_FOR_GPU: usize = 1 << 30;

    pub fn new(bytes: usize, needs_gpu: bool) -> Result<Self> {
        match (bytes < Self::LEAST, needs_gpu && bytes < Self::LEAST_FOR_GPU) {
            (_, true) => Err(Error::usage("--memory-limit must be at least 1GiB with a GPU")),
            (true, _) => Err(Error::usage("--memory-limit must be at least 256MiB")),
            _ => Ok(Self(bytes)),
        }
    }

    /// Three chunks are held at most, each of which may end in a large record.
    pub fn for_reading(self, Limits { chunk, record, .. }: Limits) -> Limits {
        Limits { chunk: chunk.min(self.0 / 64), record: record.min(self.0 / 64), memory: Some(self.0) }
    }

    pub fn most_threads(self) -> usize {
        protolane_io::most_threads(self.0)
    }

    /// For the columns of all batches that are being decoded.
    pub fn for_decoding(self) -> usize {
        self.0 / 8
    }

    /// For the columns of one of at most `batches` on the CPU. Very small ones would be mostly overhead.
    pub fn for_batch(self, batches: usize) -> usize {
        (self.for_decoding() / batches).clamp(16 << 20, BATCH_BYTES)
    }

    pub fn for_writing(self) -> usize {
        self.0 / 2
    }
}
