//! Streams files through a decoder, in bounded memory.

mod bad_rows;
mod builder;
mod dataset;
mod decode;
mod devices;
mod encode;
mod envelopes;
pub(crate) mod hints;
#[cfg(feature = "iceberg")]
mod iceberg;
mod kept;
mod layout;
mod newest;
mod no_schema;
mod open;
mod origins;
mod peek;
mod resources;
mod routes;
mod run;
#[cfg(test)]
mod shape_tests;
mod shaping;
mod shard;
mod spelling;
mod tally;
#[cfg(test)]
mod tests;
mod topics;
mod versions;
mod write;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
pub use builder::ScanBuilder;
use dataset::Lineage;
pub(crate) use decode::Redecoder;
use kept::Kept;
use protolane_cuda::Stream;
use protolane_io::{Progress, StopFlag};
use protolane_parquet::Column;
use protolane_pipeline::{Gpus, Table, Totals};
pub(crate) use resources::{Purpose, Resources};
#[cfg(feature = "kafka")]
pub(crate) use routes::MessageRoute;
use run::Setup;
pub(crate) use run::{PATIENCE, Run};
pub(crate) use shaping::MESSAGE_PREFIX;
pub use shaping::Preset;
pub use shard::Shard;
pub(crate) use tally::Tally;
pub(crate) use topics::Round;
pub(crate) use versions::Decoders;

use crate::sinks::{Delivery, ToCaller, record_batch};
use crate::sources::DeliveredSource;
use crate::{Device, Error, ErrorKind, GpuSet, Result, Stats};

/// The rows of some files, as record batches in input order. After an error there are no more.
///
/// A scan has threads of its own, from when its first rows are asked for until it ends or is dropped. They read ahead of
/// the caller, within a bounded amount of memory.
pub struct Scan {
    state: State,
    schema: SchemaRef,
    /// How its columns are written as JSON.
    spelling: protolane_io::Spelling,
    /// Whether it has a decoder.
    decodes: bool,
    /// Whether its rows are those of JSON lines or CSV, which spell bytes and times as text.
    is_text: bool,
    resources: Resources,
    /// The files that no output may replace.
    taken: Vec<PathBuf>,
    lineage: Box<Lineage>,
    handle: ScanHandle,
    tally: Arc<Tally>,
    totals: Totals,
    /// Those of each run that has been started.
    gpus: Vec<Arc<Gpus>>,
}

enum State {
    Ready(Box<Setup>),
    Iterating(Delivery<RecordBatch>),
    Ended,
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
    /// Starts choosing how to read `inputs`: files, folders, globs, or `-` for standard input, plain or compressed.
    pub fn builder(inputs: impl IntoIterator<Item = impl Into<PathBuf>>) -> ScanBuilder {
        ScanBuilder::new(inputs.into_iter().map(Into::into).collect())
    }

    /// The columns of every batch.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// A handle for other threads.
    pub fn handle(&self) -> ScanHandle {
        self.handle.clone()
    }

    /// The counts so far, which may be ahead of the batches that have been taken.
    pub fn stats(&self) -> Stats {
        let mut stats = self.tally.stats();
        [stats.read_time, stats.decode_time, stats.write_time] = self.totals.times();
        let streams: Vec<&Stream> = self.gpus.iter().flat_map(|gpus| gpus.streams()).collect();
        for stream in &streams {
            stats.kernel_launches += stream.usage().launches;
            stats.host_waits += stream.usage().waits;
        }
        if let Some(first) = streams.first() {
            stats.device = match GpuSet::new(streams.iter().map(|stream| stream.device())) {
                Ok(set) if set.ordinals().count() > 1 => Device::Gpus(set),
                _ => Device::Gpu(first.device()),
            };
        } else if let State::Ready(setup) = &self.state {
            stats.device = setup.device.first_gpu().map_or(Device::Cpu, Device::Gpu);
        }
        if let Some(why) = self.gpus.iter().find_map(|gpus| gpus.why_abandoned()) {
            stats.warnings.push(format!("{why}, so the CPU took over"));
        }
        stats
    }

    /// What gives the rows that the caller has not taken yet.
    fn take_setup(&mut self) -> Setup {
        let rest = match std::mem::replace(&mut self.state, State::Ended) {
            State::Ready(setup) => return *setup,
            State::Iterating(batches) => Some(batches),
            State::Ended => None,
        };
        Setup {
            source: Box::new(DeliveredSource(rest)),
            decoding: None,
            kept: Kept::all(self.schema()),
            shape: None,
            transforms: Vec::new(),
            row_limit: None,
            device: Device::Cpu,
            given_gpus: Vec::new(),
            work_bytes: 0,
            resources: self.resources.clone(),
            // These rows have been counted.
            tally: Arc::default(),
            stop: StopFlag::default(),
        }
    }

    /// Starts a run whose lanes `convert` each table to an item, and say how much memory that takes.
    fn deliver<T: Send + 'static>(
        &mut self,
        purpose: Purpose,
        convert: impl Fn(Table) -> Result<(T, usize)> + Send + Sync + 'static,
    ) -> Result<Delivery<T>> {
        let setup = self.take_setup();
        let devices = setup.devices(purpose, (Device::Cpu, &[]))?;
        let start = |sink| setup.start(sink, purpose, devices, &self.handle, &self.totals);
        let delivery = ToCaller::deliver(Box::new(convert), start)?;
        self.gpus.push(delivery.run.gpus.clone());
        Ok(delivery)
    }

    fn record_batches(&mut self, schema: SchemaRef) -> Result<Delivery<RecordBatch>> {
        self.deliver(Purpose::Columns, move |table| {
            let batch = record_batch(&table, &schema)?;
            // A slice of a large input batch counts only its share, since that batch is held anyway.
            let own_bytes = batch.columns().iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or(0));
            let bytes = own_bytes.sum::<usize>().min(Column::bytes_of(&table.columns));
            Ok((batch, bytes))
        })
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        if let State::Ready(_) = self.state {
            self.state = State::Iterating(self.record_batches(self.schema())?);
        }
        let State::Iterating(batches) = &mut self.state else { return Ok(None) };
        let batch = batches.next()?;
        if batch.is_none() {
            self.tally.finish()?;
        }
        Ok(batch)
    }
}

impl Iterator for Scan {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = self.next_batch().transpose();
        if !matches!(next, Some(Ok(_))) {
            self.state = State::Ended;
        }
        next
    }
}

impl std::fmt::Debug for Scan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Scan").field("schema", &self.schema).finish_non_exhaustive()
    }
}
