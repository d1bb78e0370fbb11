//! Streams files through a decoder, in bounded memory.

mod builder;
mod encode;
mod hints;
mod layout;
mod reader;
mod records;
mod rejects;
mod write;

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
pub use builder::ScanBuilder;
use layout::Layout;
use protolane_io::{IndexStates, IoError, Limits, Progress, write_json_lines};
use reader::Reader;
use records::Current;
use rejects::Rejects;

use crate::decoder::OnGpu;
use crate::error::IntoError;
use crate::output::Table;
use crate::{Decoder, Error, ErrorKind, Gpu, IndexState, Result, Stats};

/// The rows of some files, as record batches in input order. After an error there are no more.
pub struct Scan {
    decoder: Option<Decoder>,
    gpu: Option<Arc<OnGpu>>,
    /// The GPU that reads Parquet inputs, when nothing is decoded.
    reading: Option<Gpu>,
    index_states: IndexStates,
    layout: Layout,
    reader: Reader,
    handle: ScanHandle,
    rejects: Option<Rejects>,
    /// The files that no output may replace.
    taken: Vec<PathBuf>,
    limits: Limits,
    /// How much input is known to come, for the choice of a device.
    work_bytes: u64,
    rows_left: u64,
    current: Option<Current>,
    stats: Stats,
    first_bad_row: Option<String>,
    /// Whether decoded columns go on to a writer on their GPU.
    keeps_on_device: bool,
    has_left_gpu: bool,
    is_done: bool,
}

/// Follows or stops a [`Scan`] from another thread.
#[derive(Clone, Debug)]
pub struct ScanHandle {
    progress: Progress,
    total_bytes: Option<u64>,
    cancelled: Arc<AtomicBool>,
}

impl ScanHandle {
    /// How many bytes of the inputs, as they are stored, have been read.
    pub fn bytes_read(&self) -> u64 {
        self.progress.bytes()
    }

    /// The size of all inputs, unless one is a pipe.
    pub fn total_bytes(&self) -> Option<u64> {
        self.total_bytes
    }

    /// Makes the scan end soon with [`ErrorKind::Cancelled`], leaving no output.
    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    fn check(&self) -> Result<()> {
        if self.cancelled.load(Relaxed) { Err(Error::new(ErrorKind::Cancelled, "interrupted")) } else { Ok(()) }
    }
}

impl Scan {
    /// Starts choosing how to read `inputs`: files, folders, globs, or `-` for standard input, plain or compressed
    /// with gzip or zstd.
    pub fn builder(inputs: impl IntoIterator<Item = impl Into<PathBuf>>) -> ScanBuilder {
        ScanBuilder::new(inputs.into_iter().map(Into::into).collect())
    }

    /// The columns of every batch.
    pub fn schema(&self) -> SchemaRef {
        self.layout.schema.clone()
    }

    /// A handle for other threads.
    pub fn handle(&self) -> ScanHandle {
        self.handle.clone()
    }

    /// The counts so far.
    pub fn stats(&self) -> Stats {
        let (mut stats, states) = (self.stats.clone(), self.index_states.list());
        stats.indexed_files = states.iter().filter(|file| file.1 == IndexState::Valid).count() as u64;
        stats.unindexed_files = states.len() as u64 - stats.indexed_files;
        stats.warnings = hints::warnings(&stats, self.first_bad_row.as_deref(), &states);
        stats.warnings.extend(self.has_left_gpu.then(|| "the GPU ran out of memory, so the CPU took over".into()));
        if let Some(usage) = self.reading.as_ref().map(|gpu| gpu.0.usage()) {
            stats.kernel_launches += usage.launches;
            stats.host_waits += usage.waits;
        }
        stats
    }

    /// Writes all rows as JSON lines. A closed pipe ends the scan early, and is no error.
    pub fn write_json_lines(mut self, mut out: impl Write + Send) -> Result<Stats> {
        while let Some(batch) = self.next_batch()? {
            match install(self.decoder.as_ref(), || write_json_lines(&batch, &mut out).and_then(|()| out.flush())) {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
                outcome => {
                    outcome.map_err(|error| Error::new(ErrorKind::Io, format!("cannot write the rows: {error}")))?
                }
            }
        }
        self.commit_rejects()?;
        Ok(self.stats())
    }

    fn commit_rejects(&mut self) -> Result<()> {
        self.rejects.take().map_or(Ok(()), Rejects::commit)
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        self.next_table()?.map(|table| table.into_batch(&self.layout.schema)).transpose()
    }

    fn next_table(&mut self) -> Result<Option<Table>> {
        while self.rows_left > 0 {
            self.handle.check()?;
            let Some(mut current) = self.current.take() else {
                let (chunk, read_time) = self.reader.next(&self.handle)?;
                self.stats.read_time += read_time;
                match chunk {
                    Some(chunk) => {
                        self.current = Some(Current::new(chunk.map_err(|error| self.explain(error))?, self.limits)?)
                    }
                    None => break,
                }
                continue;
            };
            let started = Instant::now();
            let Some(table) = self.next_of(&mut current)? else { continue };
            self.stats.decode_time += started.elapsed();
            self.stats.rows += table.rows as u64;
            self.rows_left -= table.rows as u64;
            self.current = Some(current);
            return Ok(Some(table));
        }
        Ok(None)
    }

    fn explain(&self, error: IoError) -> Error {
        let hint = match (&error, &self.decoder) {
            (IoError::Frame { head, .. }, Some(decoder)) => hints::for_framing(decoder, head),
            _ => None,
        };
        error.into_error().with_hint(hint)
    }
}

fn install<T: Send>(decoder: Option<&Decoder>, work: impl FnOnce() -> T + Send) -> T {
    match decoder {
        Some(decoder) => decoder.install(work),
        None => work(),
    }
}

impl Iterator for Scan {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.is_done {
            return None;
        }
        let next = self.next_batch().transpose().or_else(|| self.commit_rejects().err().map(Err));
        self.is_done = !matches!(next, Some(Ok(_)));
        next
    }
}

impl std::fmt::Debug for Scan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Scan").field("schema", &self.layout.schema).finish_non_exhaustive()
    }
}
