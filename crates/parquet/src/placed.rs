//! Lets the `parquet` crate, which counts offsets from its own first byte, work in the middle of a file.

use std::io::{Read, Result, Write};
use std::sync::LazyLock;

use bytes::Bytes;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::writer::TrackedWrite;

/// Passes on what comes after its first bytes.
pub struct Skipping<W> {
    inner: W,
    left: u64,
}

/// A writer to `inner` that takes itself to be at `offset`.
pub fn placed_at<W: Write>(offset: u64, inner: W) -> Result<TrackedWrite<Skipping<W>>> {
    const STEP: u64 = 1 << 20;
    static FILLER: LazyLock<Vec<u8>> = LazyLock::new(|| vec![0; STEP as usize]);
    let mut tracked = TrackedWrite::new(Skipping { inner, left: offset });
    for done in (0..offset).step_by(STEP as usize) {
        tracked.write_all(&FILLER[..STEP.min(offset - done) as usize])?;
    }
    Ok(tracked)
}

impl<W: Write> Write for Skipping<W> {
    fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        let skipped = self.left.min(bytes.len() as u64);
        self.left -= skipped;
        if skipped > 0 { Ok(skipped as usize) } else { self.inner.write(bytes) }
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Stands in for a chunk whose bytes are written some other way. Reading it costs nothing, and fills in nothing.
pub struct Placeholder;

impl Length for Placeholder {
    fn len(&self) -> u64 {
        u64::MAX
    }
}

impl ChunkReader for Placeholder {
    type T = Self;

    fn get_read(&self, _: u64) -> parquet::errors::Result<Self> {
        Ok(Self)
    }

    fn get_bytes(&self, _: u64, _: usize) -> parquet::errors::Result<Bytes> {
        Err(ParquetError::General("a placeholder has no bytes".into()))
    }
}

impl Read for Placeholder {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        Ok(buffer.len())
    }
}
