//! A temporary file for the rows that wait for their partition's file. It has no name, so nothing can leave it behind.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use arrow_array::RecordBatch;
use arrow_buffer::Buffer;
use arrow_ipc::MetadataVersion;
use arrow_ipc::reader::StreamDecoder;
use arrow_ipc::writer::{IpcWriteOptions, StreamEncoder};
use protolane_io::IoError;
use protolane_pipeline::lock;

use crate::error::{IntoError, Public};
use crate::{Error, Result};

/// Smaller buffers are joined before they are written.
const WRITE_BYTES: usize = 256 << 10;

pub(super) struct Spill {
    folder: PathBuf,
    /// With its size, from when it is first needed.
    file: Mutex<Option<(Arc<File>, u64)>>,
}

/// Where a batch is.
pub(super) struct Spilled(Arc<File>, Range<u64>);

/// Writes a file from an offset on, while others write elsewhere in it.
struct WriterAt<'a>(&'a File, u64);

impl Write for WriterAt<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write_at(bytes, self.1).inspect(|&count| self.1 += count as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Gives the file system some of a file's room back. Where it cannot take that, it gets it when the file is closed.
#[cfg(target_os = "linux")]
fn free(file: &File, range: Range<u64>) {
    use rustix::fs::{FallocateFlags, fallocate};
    const LEAST_FREED_BYTES: u64 = 64 << 10;
    if range.end - range.start >= LEAST_FREED_BYTES {
        let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let _ = fallocate(file, hole, range.start, range.end - range.start);
    }
}

#[cfg(not(target_os = "linux"))]
fn free(_: &File, _: Range<u64>) {}

impl Spill {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, file: Mutex::default() }
    }

    fn failed(&self, error: io::Error) -> Error {
        IoError::file(format!("a temporary file in {}", self.folder.display()), error).into_error()
    }

    pub fn write(&self, batch: &RecordBatch) -> Result<Spilled> {
        // Batches may have few rows, so their buffers are padded as little as the format allows.
        let options = IpcWriteOptions::try_new(8, false, MetadataVersion::V5).public()?;
        let mut encoder = StreamEncoder::try_new_with_options(batch.schema_ref(), options).public()?;
        let mut buffers = encoder.encode(batch).public()?;
        buffers.extend(encoder.finish().public()?);

        let mut state = lock(&self.file);
        let (file, start) = match state.take() {
            Some(open) => open,
            None => (Arc::new(tempfile::tempfile_in(&self.folder).map_err(|error| self.failed(error))?), 0),
        };
        let end = start + buffers.iter().map(|buffer| buffer.len() as u64).sum::<u64>();
        *state = Some((file.clone(), end));
        drop(state);
        let mut out = BufWriter::with_capacity(WRITE_BYTES, WriterAt(&file, start));
        let written = buffers.iter().try_for_each(|buffer| out.write_all(buffer)).and_then(|()| out.flush());
        drop(out);
        written.map_err(|error| self.failed(error))?;
        Ok(Spilled(file, start..end))
    }

    pub fn read(&self, Spilled(file, range): Spilled) -> Result<Vec<RecordBatch>> {
        let mut bytes = vec![0u8; (range.end - range.start) as usize];
        file.read_exact_at(&mut bytes, range.start).map_err(|error| self.failed(error))?;
        free(&file, range);
        let (mut bytes, mut decoder, mut batches) = (Buffer::from_vec(bytes), StreamDecoder::new(), Vec::new());
        while let Some(batch) = decoder.decode(&mut bytes).public()? {
            batches.push(batch);
        }
        decoder.finish().public()?;
        Ok(batches)
    }
}
