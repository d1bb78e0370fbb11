//! Decoding an array as a sequence of batches, sized by the memory that their columns take.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{Array, StructArray};
use protolane_cuda::{DeviceArray, DeviceError, Stream};
use protolane_decode::gpu::{GpuRows, Staged};
use protolane_decode::{DecodeError, Decoded, HostRows};
use rayon::prelude::*;

use crate::decoder::OnGpu;
use crate::error::{IntoError, Public};
use crate::uploads::Uploads;
use crate::{Decoder, Device, Gpu, GpuArray, Result, Stats};

/// Under [`Device::Auto`], the CPU takes over when a GPU has no room for this many rows.
const FEWEST_GPU_ROWS: usize = 1024;

/// Some consecutive input rows, decoded.
#[derive(Clone, Debug)]
pub struct Batch<A> {
    pub(crate) rows: A,
    input: Range<usize>,
    bad_rows: Vec<usize>,
    stats: Stats,
}

impl<A> Batch<A> {
    /// A struct for each row. A null input row is null; a bad one is null or left out, as the decoder was told.
    pub fn rows(&self) -> &A {
        &self.rows
    }

    /// The rows, without the rest.
    pub fn into_rows(self) -> A {
        self.rows
    }

    /// The input rows that this batch covers.
    pub fn input_rows(&self) -> Range<usize> {
        self.input.clone()
    }

    /// The bad ones among them, in order. [`Decoder::explain`] says what is wrong with one.
    pub fn bad_rows(&self) -> &[usize] {
        &self.bad_rows
    }

    /// The counts of this batch. Those about files and time are zero.
    pub fn stats(&self) -> &Stats {
        &self.stats
    }

    pub(crate) fn map<B>(self, convert: impl FnOnce(A) -> Result<B>) -> Result<Batch<B>> {
        Ok(Batch { rows: convert(self.rows)?, input: self.input, bad_rows: self.bad_rows, stats: self.stats })
    }
}

/// The batches of one call to a [`Decoder`], in input order. After an error there are no more.
pub struct Batches<A> {
    batcher: Batcher,
    place: Box<dyn Fn(Columns) -> Result<A> + Send + Sync>,
}

impl Batches<StructArray> {
    pub(crate) fn on_host(batcher: Batcher) -> Self {
        Self { batcher, place: Box::new(Columns::into_host) }
    }
}

impl Batches<GpuArray> {
    pub(crate) fn on_gpu(batcher: Batcher, gpu: Gpu) -> Self {
        let place = move |columns| match columns {
            Columns::Host(rows) => gpu.upload(&rows),
            Columns::Device(array, _) => Ok(GpuArray { array, gpu: gpu.clone() }),
        };
        Self { batcher, place: Box::new(place) }
    }
}

impl<A> Iterator for Batches<A> {
    type Item = Result<Batch<A>>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.batcher.next()?.and_then(|batch| batch.map(&self.place)).inspect_err(|_| self.batcher.stop()))
    }
}

impl<A> std::fmt::Debug for Batches<A> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Batches").finish_non_exhaustive()
    }
}

/// Decoded rows, where they were made.
pub(crate) enum Columns {
    Host(StructArray),
    Device(DeviceArray, Stream),
}

impl Columns {
    pub fn into_host(self) -> Result<StructArray> {
        match self {
            Self::Host(rows) => Ok(rows),
            Self::Device(array, stream) => Ok(array.download(&stream).public()?.into()),
        }
    }
}

enum Source {
    Cpu(HostRows),
    Gpu {
        on_gpu: Arc<OnGpu>,
        rows: Arc<GpuRows>,
        uploads: Uploads,
        /// The rows belong to another stream, which could free them while ours still reads.
        is_foreign: bool,
    },
}

/// Rows that have been planned as a batch, and their outcome once they are decoded.
type Work = (Range<usize>, Option<std::result::Result<Batch<Columns>, DecodeError>>);

pub(crate) struct Batcher {
    decoder: Decoder,
    source: Source,
    unplanned: Range<usize>,
    queue: VecDeque<Work>,
}

impl Batcher {
    pub fn cpu(decoder: &Decoder, rows: HostRows) -> Self {
        Self { decoder: decoder.clone(), unplanned: 0..rows.len(), source: Source::Cpu(rows), queue: VecDeque::new() }
    }

    pub fn gpu(decoder: &Decoder, on_gpu: Arc<OnGpu>, rows: GpuRows, is_foreign: bool) -> Self {
        let rows = Arc::new(rows);
        let uploads = Uploads::start(decoder, &on_gpu, &rows);
        Self {
            decoder: decoder.clone(),
            unplanned: 0..rows.len(),
            source: Source::Gpu { on_gpu, rows, uploads, is_foreign },
            queue: VecDeque::new(),
        }
    }

    fn stop(&mut self) {
        self.queue.clear();
        self.unplanned = 0..0;
    }

    /// Decodes the first batch in the queue and, on the CPU, some that follow it.
    fn work(&mut self) {
        let window = if matches!(self.source, Source::Cpu(_)) { self.decoder.0.batches_at_once } else { 1 };
        while self.queue.len() < window && !self.unplanned.is_empty() {
            let input = match &self.source {
                Source::Cpu(rows) => self.decoder.0.cpu.next_batch(rows, self.unplanned.start),
                Source::Gpu { on_gpu, rows, .. } => on_gpu.decoder.next_batch(rows, self.unplanned.start),
            };
            self.unplanned.start = input.end;
            self.queue.push_back((input, None));
        }
        let uploaded = match (&mut self.source, self.queue.front()) {
            (Source::Gpu { uploads, .. }, Some(work)) => uploads.take(&work.0),
            _ => None,
        };
        let (decoder, source) = (&self.decoder, &self.source);
        let mut pending: Vec<&mut Work> = self.queue.iter_mut().take(window).filter(|work| work.1.is_none()).collect();
        let run = |work: &mut &mut Work| work.1 = Some(source.decode(decoder, work.0.clone(), uploaded.as_ref()));
        match (&mut pending[..], source) {
            ([only], Source::Cpu(_)) => run(only),
            _ => decoder.install(|| pending.par_iter_mut().with_max_len(1).for_each(run)),
        }
    }

    fn split(&mut self, input: Range<usize>) {
        let middle = input.start + input.len() / 2;
        self.queue.push_front((middle..input.end, None));
        self.queue.push_front((input.start..middle, None));
    }

    /// Leaves the rows from `start` to the CPU, if that is allowed.
    fn leave_gpu(&mut self, start: usize) -> bool {
        let Source::Gpu { on_gpu, rows, .. } = &self.source else { return false };
        let on_host = self.decoder.may_leave_gpu().then(|| rows.on_host(&on_gpu.gpu.0).ok()).flatten();
        let Some(rows) = on_host.cloned() else { return false };
        *self = Self { unplanned: start..self.unplanned.end, ..Self::cpu(&self.decoder, rows) };
        true
    }
}

impl Iterator for Batcher {
    type Item = Result<Batch<Columns>>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if self.queue.front().is_none_or(|work| work.1.is_none()) {
                self.work();
            }
            match self.queue.pop_front()? {
                (input, Some(Err(DecodeError::Device(DeviceError::OutOfMemory(_)))))
                    if input.len() <= FEWEST_GPU_ROWS && self.leave_gpu(input.start) => {}
                (input, Some(Err(DecodeError::TooLarge(_) | DecodeError::Device(DeviceError::OutOfMemory(_)))))
                    if input.len() > 1 =>
                {
                    self.split(input)
                }
                (_, outcome) => {
                    let note = self.decoder.0.plan.failure_note;
                    return outcome.map(|outcome| {
                        outcome.map_err(|error| error.into_error().with_hint(note)).inspect_err(|_| self.stop())
                    });
                }
            }
        }
    }
}

impl Source {
    fn decode(
        &self,
        decoder: &Decoder,
        input: Range<usize>,
        uploaded: Option<&Staged>,
    ) -> std::result::Result<Batch<Columns>, DecodeError> {
        match self {
            Self::Cpu(rows) => Ok(batch(
                decoder.0.cpu.decode(rows, input)?,
                |rows| (rows.len(), Columns::Host(rows)),
                Stats::default(),
            )),
            Self::Gpu { on_gpu, rows, is_foreign, .. } => {
                let stream = on_gpu.gpu.0.metered();
                let decoded = match uploaded {
                    Some(staged) => on_gpu.decoder.decode_staged(&stream, rows, staged, input),
                    None => on_gpu.decoder.decode(&stream, rows, input),
                };
                if *is_foreign || uploaded.is_some() {
                    stream.wait()?;
                }
                let (usage, device) = (stream.usage(), Device::Gpu(stream.device()));
                let stats =
                    Stats { device, kernel_launches: usage.launches, host_waits: usage.waits, ..Stats::default() };
                Ok(batch(decoded?, |rows| (rows.len, Columns::Device(rows, stream)), stats))
            }
        }
    }
}

fn batch<A>(decoded: Decoded<A>, wrap: impl FnOnce(A) -> (usize, Columns), stats: Stats) -> Batch<Columns> {
    let Decoded { rows, input, bad_rows, counts } = decoded;
    let (len, rows) = wrap(rows);
    let stats = Stats {
        rows: len as u64,
        bad_rows: bad_rows.len() as u64,
        unknown_fields: counts.unknown_fields,
        unknown_bytes: counts.unknown_bytes,
        times_truncated: counts.times_truncated,
        strings_repaired: counts.strings_repaired,
        host_rows: counts.host_rows,
        ..stats
    };
    Batch { rows, input, bad_rows, stats }
}
