//! The options of a scan, and opening its inputs.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_schema::Schema;
use protolane_io::{
    Chunk, Framing, IndexStates, Limits, Progress, Records, TableOptions, Tables, find_inputs, is_same_file,
};
use protolane_plan::near_matches;

use super::layout::Layout;
use super::reader::Reader;
use super::rejects::Rejects;
use super::{Scan, ScanHandle, hints};
use crate::decoder::Job;
use crate::error::Public;
use crate::memory::MemoryLimit;
use crate::{Decoder, Device, Error, Gpu, Result, Stats};

const DEFAULT_MESSAGE_BYTES: usize = 256 << 20;
const CPU_CHUNK_BYTES_PER_THREAD: usize = 8 << 20;
const MOST_CHUNK_BYTES: usize = 128 << 20;

/// Chooses how files are read. Made by [`Scan::builder`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ScanBuilder {
    inputs: Vec<PathBuf>,
    decoder: Option<Decoder>,
    framing: Option<Framing>,
    column: Option<String>,
    keep: Vec<String>,
    nest: Option<String>,
    max_message_size: Option<usize>,
    memory_limit: Option<usize>,
    rejects: Option<PathBuf>,
    replace_rejects: bool,
    limit: Option<u64>,
    device: Device,
    threads: Option<usize>,
}

impl ScanBuilder {
    pub(super) fn new(inputs: Vec<PathBuf>) -> Self {
        Self { inputs, ..Self::default() }
    }

    /// Decodes the records. Without a decoder, the inputs must be Parquet or Arrow files, and are read as they are.
    pub fn decoder(mut self, decoder: Decoder) -> Self {
        self.decoder = Some(decoder);
        self
    }

    /// How records are laid end to end. Default: [`Framing::TfRecord`] for `.tfrecord` files, else delimited.
    pub fn framing(mut self, framing: Framing) -> Self {
        self.framing = Some(framing);
        self
    }

    /// Takes the records from this binary column of Parquet or Arrow inputs.
    pub fn column(mut self, name: impl Into<String>) -> Self {
        self.column = Some(name.into());
        self
    }

    /// Passes these columns of Parquet or Arrow inputs through, ahead of the decoded ones.
    pub fn keep(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.keep.extend(names.into_iter().map(Into::into));
        self
    }

    /// Puts the decoded fields under one struct column, which is null for null and bad rows.
    pub fn nest(mut self, name: impl Into<String>) -> Self {
        self.nest = Some(name.into());
        self
    }

    /// The largest record to accept, below 2 GiB. Default: 256 MiB.
    pub fn max_message_size(mut self, bytes: usize) -> Self {
        self.max_message_size = Some(bytes);
        self
    }

    /// Sizes chunks, batches and row groups to fit this much host memory, and again this much of a GPU's.
    ///
    /// It must be at least 256 MiB, or 1 GiB for a GPU. A record may have a 64th of it, and a row group a 16th.
    pub fn memory_limit(mut self, bytes: usize) -> Self {
        self.memory_limit = Some(bytes);
        self
    }

    /// Writes each bad row to this file as a line of JSON, with its bytes. The file appears when the scan ends.
    pub fn rejects(mut self, path: impl Into<PathBuf>) -> Self {
        self.rejects = Some(path.into());
        self
    }

    /// Whether the file of rejects may replace an existing one. Default: no.
    pub fn replace_rejects(mut self, replace: bool) -> Self {
        self.replace_rejects = replace;
        self
    }

    /// Where Parquet inputs are read when there is no decoder. Under [`Device::Auto`] that is the CPU.
    pub fn device(mut self, device: Device) -> Self {
        self.device = device;
        self
    }

    /// How many threads work.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = Some(threads);
        self
    }

    /// Stops after this many rows of result.
    pub fn limit(mut self, rows: u64) -> Self {
        self.limit = Some(rows);
        self
    }

    /// Finds the inputs, settles the columns, and starts reading.
    pub fn open(mut self) -> Result<Scan> {
        let record_limit = self.check()?;
        let needs_gpu = self.decoder.as_ref().map_or(self.device, Decoder::device).first_gpu().is_some();
        let memory = self.memory_limit.map(|bytes| MemoryLimit::new(bytes, needs_gpu)).transpose()?;
        if let (Some(decoder), Some(memory)) = (&mut self.decoder, memory) {
            *decoder = decoder.within(memory)?;
        }
        let inputs = find_inputs(&self.inputs).public()?;
        let mut taken: Vec<PathBuf> = inputs.iter().filter_map(|input| input.path.clone()).collect();
        let rejects = self.rejects.as_deref().map(|path| {
            refuse_if_taken(path, &taken)?;
            taken.push(path.to_owned());
            Rejects::create(path, self.replace_rejects)
        });
        let rejects = rejects.transpose()?;
        let total_bytes = inputs.iter().map(|input| input.size).sum::<Option<u64>>();
        let known_bytes = total_bytes.unwrap_or(0);
        self.decoder.iter().for_each(|decoder| decoder.0.cpu.expect(known_bytes));
        // With a limit on rows, most of the input may never be read.
        let work_bytes = if self.limit.is_some() { 0 } else { known_bytes };
        let gpu = self.decoder.as_ref().map(|decoder| decoder.gpu_for(Job::Decode, work_bytes)).transpose()?.flatten();
        let reading = match (self.device.first(), &self.decoder) {
            (Device::Gpu(ordinal), None) => {
                Some(Gpu(Gpu::open(ordinal)?.0.limited(self.memory_limit.unwrap_or(usize::MAX))))
            }
            _ => None,
        };
        let working = gpu.as_ref().map(|on_gpu| &on_gpu.gpu).or(reading.as_ref());
        let threads = self.decoder.as_ref().map_or_else(rayon::current_num_threads, Decoder::threads);
        let may_start_gpu = self.decoder.as_ref().is_some_and(|decoder| decoder.prefers_gpu(Job::Convert, work_bytes));
        let chunk = match (working.is_some() || may_start_gpu, self.limit) {
            (_, Some(_)) => CPU_CHUNK_BYTES_PER_THREAD / 8,
            (true, _) => MOST_CHUNK_BYTES,
            (false, _) => MOST_CHUNK_BYTES.min(threads * CPU_CHUNK_BYTES_PER_THREAD),
        };
        let limits = Limits { chunk, record: record_limit, memory: None };
        let limits = memory.map_or(limits, |memory| memory.for_reading(limits));

        let (progress, mut index_states) = (Progress::default(), IndexStates::default());
        let (kept, chunks): (_, Box<dyn Iterator<Item = protolane_io::Result<Chunk>> + Send>) =
            match (&self.decoder, &self.column) {
                (Some(decoder), None) => {
                    let decoder = decoder.clone();
                    let vet = Box::new(move |head: &_| hints::vet_framing(&decoder, head));
                    (
                        Arc::new(Schema::empty()),
                        Box::new(Records::new(inputs, self.framing, vet, limits, progress.clone())),
                    )
                }
                _ => {
                    let suggest = |name: &str, names: &[&str]| near_matches(name, names.iter().copied());
                    let stream = reading.as_ref().map(|gpu| gpu.0.clone());
                    let options = TableOptions {
                        column: self.column.clone(),
                        keep: self.keep,
                        suggest,
                        chunk_bytes: limits.chunk,
                        memory: limits.memory,
                        stream,
                    };
                    let tables = Tables::new(inputs, options, progress.clone()).public()?;
                    index_states = tables.index_states();
                    (tables.kept(), Box::new(tables))
                }
            };
        let layout = Layout::new(kept, self.decoder.as_ref(), self.nest)?;
        let stats = Stats { device: working.map_or(Device::Cpu, |gpu| Device::Gpu(gpu.ordinal())), ..Stats::default() };
        Ok(Scan {
            reader: Reader::start(chunks)?,
            handle: ScanHandle { progress, total_bytes, cancelled: Arc::default() },
            decoder: self.decoder,
            gpu,
            reading,
            index_states,
            layout,
            rejects,
            taken,
            limits,
            work_bytes,
            rows_left: self.limit.unwrap_or(u64::MAX),
            current: None,
            stats,
            first_bad_row: None,
            keeps_on_device: false,
            has_left_gpu: false,
            is_done: false,
        })
    }

    /// Refuses options that do not go together, and gives the limit on a record's size.
    fn check(&self) -> Result<usize> {
        let (decodes, has_column) = (self.decoder.is_some(), self.column.is_some());
        let limit = self.max_message_size.unwrap_or(DEFAULT_MESSAGE_BYTES);
        let refusals = [
            (self.inputs.is_empty(), "there is no input"),
            (!decodes && has_column, "--column needs --schema, to decode it with"),
            (
                !decodes && (self.framing.is_some() || self.nest.is_some() || self.rejects.is_some()),
                "--framing, --nest and --rejects need --schema",
            ),
            (decodes && !has_column && !self.keep.is_empty(), "--keep needs --column, and a Parquet or Arrow input"),
            (
                has_column && self.framing.is_some(),
                "--framing does not apply to --column, whose every value is one record",
            ),
            (
                self.keep.iter().enumerate().any(|(at, name)| self.keep[..at].contains(name)),
                "--keep names a column twice",
            ),
            (limit == 0 || limit > i32::MAX as usize, "--max-message-size must be above 0 and below 2 GiB"),
        ];
        // A record shares 31 bits of offsets with its frame.
        refusals
            .iter()
            .find(|refusal| refusal.0)
            .map_or(Ok(limit.min(i32::MAX as usize - 128)), |refusal| Err(Error::usage(refusal.1)))
    }
}

pub(super) fn refuse_if_taken(path: &Path, taken: &[PathBuf]) -> Result<()> {
    match taken.iter().any(|other| is_same_file(path, other)) {
        true => {
            Err(Error::usage(format!("{} is also an input or another output; write somewhere else", path.display())))
        }
        false => Ok(()),
    }
}
