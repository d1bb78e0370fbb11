//! Decodes an array as a sequence of batches, sized by the memory that their columns take.
//!
//! This works only while the caller waits, on the decoder's `rayon` pool.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use protolane_cuda::{DeviceError, Stream};
use protolane_decode::gpu::{GpuRows, Staged};
use protolane_decode::{DecodeError, HostRows};
use rayon::prelude::*;

use crate::batches::{Columns, FEWEST_GPU_ROWS};
use crate::decoder::OnGpu;
use crate::error::IntoError;
use crate::{Batch, Decoder, Result};

/// How many batches each thread is given at a time.
const BATCHES_PER_THREAD: usize = 4;

type Outcome = std::result::Result<Batch<Columns>, DecodeError>;

/// Rows that have been planned as a batch.
struct Planned {
    input: Range<usize>,
    outcome: Option<Outcome>,
}

enum ArrayRows {
    Cpu(HostRows),
    Gpu(Box<GpuArrayRows>),
}

struct GpuArrayRows {
    on_gpu: Arc<OnGpu>,
    rows: GpuRows,
    /// The rows belong to another stream, which could free them while ours still reads.
    is_foreign: bool,
    /// The stream that sends host rows a batch ahead, once that has been needed.
    uploading: Option<Stream>,
    uploaded: Option<(Range<usize>, Staged)>,
    /// A batch has failed, so there may be no room to send another ahead.
    is_low_on_memory: bool,
}

pub(crate) struct Batcher {
    decoder: Decoder,
    records: ArrayRows,
    unplanned: Range<usize>,
    queue: VecDeque<Planned>,
}

impl Batcher {
    pub fn cpu(decoder: &Decoder, rows: HostRows) -> Self {
        Self {
            decoder: decoder.clone(),
            unplanned: 0..rows.len(),
            records: ArrayRows::Cpu(rows),
            queue: VecDeque::new(),
        }
    }

    pub fn gpu(decoder: &Decoder, on_gpu: Arc<OnGpu>, rows: GpuRows, is_foreign: bool) -> Self {
        let unplanned = 0..rows.len();
        let records = ArrayRows::Gpu(Box::new(GpuArrayRows {
            on_gpu,
            rows,
            is_foreign,
            uploading: None,
            uploaded: None,
            is_low_on_memory: false,
        }));
        Self { decoder: decoder.clone(), unplanned, records, queue: VecDeque::new() }
    }

    pub fn stop(&mut self) {
        self.queue.clear();
        self.unplanned = 0..0;
    }

    fn plan(&mut self, batches: usize) {
        while self.queue.len() < batches && !self.unplanned.is_empty() {
            let input = match &self.records {
                ArrayRows::Cpu(rows) => self.decoder.0.cpu.next_batch(rows, self.unplanned.start),
                ArrayRows::Gpu(records) => records.on_gpu.decoder.next_batch(&records.rows, self.unplanned.start),
            };
            self.unplanned.start = input.end;
            self.queue.push_back(Planned { input, outcome: None });
        }
    }

    /// Decodes the first batch in the queue and, on the CPU, some that follow it.
    fn work(&mut self) -> Result<()> {
        let window = match (&self.records, self.decoder.threads()) {
            (ArrayRows::Gpu(_), _) => 2,
            (ArrayRows::Cpu(_), 1) => 1,
            (ArrayRows::Cpu(_), threads) => threads * BATCHES_PER_THREAD,
        };
        self.plan(window);
        let decoder = &self.decoder;
        match &mut self.records {
            ArrayRows::Cpu(rows) => {
                let mut pending: Vec<_> =
                    self.queue.iter_mut().take(window).filter(|own| own.outcome.is_none()).collect();
                let decode = |planned: &mut &mut Planned| {
                    planned.outcome = Some(decoder.0.cpu.decode(rows, planned.input.clone()).map(Batch::from_cpu));
                };
                match &mut pending[..] {
                    [] => {}
                    [only] => decode(only),
                    several => decoder.install(|| several.par_iter_mut().with_max_len(1).for_each(decode))?,
                }
            }
            ArrayRows::Gpu(records) => {
                let next = self.queue.get(1).map(|next| next.input.clone());
                if let Some(first) = self.queue.front_mut() {
                    first.outcome = Some(decoder.install(|| records.decode(first.input.clone(), next))?);
                }
            }
        }
        Ok(())
    }

    fn split(&mut self, input: Range<usize>) {
        let middle = input.start + input.len() / 2;
        self.queue.push_front(Planned { input: middle..input.end, outcome: None });
        self.queue.push_front(Planned { input: input.start..middle, outcome: None });
    }

    /// Leaves the rows from `start` to the CPU, if that is allowed.
    fn leave_gpu(&mut self, start: usize) -> bool {
        let ArrayRows::Gpu(records) = &self.records else { return false };
        if !self.decoder.may_leave_gpu() {
            return false;
        }
        let Ok(rows) = records.rows.on_host(&records.on_gpu.gpu.0).cloned() else { return false };
        *self = Self { unplanned: start..self.unplanned.end, ..Self::cpu(&self.decoder, rows) };
        true
    }
}

impl Iterator for Batcher {
    type Item = Result<Batch<Columns>>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if self.queue.front().is_none_or(|first| first.outcome.is_none())
                && let Err(error) = self.work()
            {
                return Some(Err(error));
            }
            let Planned { input, outcome } = self.queue.pop_front()?;
            let error = match outcome? {
                Ok(batch) => return Some(Ok(batch)),
                Err(error) => error,
            };
            let is_out_of_memory = matches!(error, DecodeError::Device(DeviceError::OutOfMemory(_)));
            if is_out_of_memory && input.len() <= FEWEST_GPU_ROWS && self.leave_gpu(input.start) {
                continue;
            }
            if !(is_out_of_memory || matches!(error, DecodeError::TooLarge(_))) || input.len() == 1 {
                return Some(Err(error.into_error().with_hint(self.decoder.0.plan.failure_note)));
            }
            self.split(input);
        }
    }
}

impl GpuArrayRows {
    /// Decodes `input`, while the host rows of `next` are sent.
    fn decode(&mut self, input: Range<usize>, next: Option<Range<usize>>) -> Outcome {
        let (stream, decoder) = (self.on_gpu.gpu.0.metered(), &self.on_gpu.decoder);
        let uploaded = self.uploaded.take().filter(|uploaded| uploaded.0 == input);
        let next = next.filter(|_| self.rows.need_upload() && !self.is_low_on_memory);
        if next.is_some() && self.uploading.is_none() {
            self.uploading = Some(self.on_gpu.gpu.0.fork()?);
        }
        let decode = || match &uploaded {
            Some((_, staged)) => decoder.decode_staged(&stream, &self.rows, staged, input.clone()),
            None => decoder.decode(&stream, &self.rows, input.clone()),
        };
        // At any failure the next batch is left to meet it in its own upload.
        let upload = || {
            let (next, stream) = (next?, self.uploading.as_ref()?);
            let staged = self.rows.stage(stream, next.clone()).ok()?;
            stream.wait().ok()?;
            Some((next, staged))
        };
        let (decoded, next) = rayon::join(decode, upload);
        // Memory of another queue may be freed only when the work on it has run.
        if self.is_foreign || uploaded.is_some() {
            stream.wait()?;
        }
        self.is_low_on_memory |= decoded.is_err();
        let decoded = decoded?;
        self.uploaded = next;
        Ok(Batch::from_gpu(decoded, stream))
    }
}
