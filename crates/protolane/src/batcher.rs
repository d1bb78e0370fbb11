//! Decodes an array as a sequence of batches, sized by the memory that their columns take.
//!
//! This works only while the caller waits, on the decoder's `rayon` pool.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use protolane_cuda::{DeviceError, Stream};
use protolane_decode::gpu::{GpuRows, Staged};
use protolane_decode::{DecodeError, HostRows};
use protolane_plan::Header;
use rayon::prelude::*;

use crate::batches::{Columns, FEWEST_GPU_ROWS};
use crate::decoder::OnGpu;
use crate::error::IntoError;
use crate::{Batch, Decoder, Error, Result};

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
    /// These go with the next batch.
    warnings: Vec<String>,
}

impl Batcher {
    pub fn cpu(decoder: &Decoder, rows: HostRows) -> Self {
        Self {
            decoder: decoder.clone(),
            unplanned: 0..rows.len(),
            records: ArrayRows::Cpu(rows),
            queue: VecDeque::new(),
            warnings: decoder.warning().into_iter().collect(),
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
        let warnings = decoder.warning().into_iter().collect();
        Self { decoder: decoder.clone(), unplanned, records, queue: VecDeque::new(), warnings }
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
    fn leave_gpu(&mut self, start: usize, why: &DeviceError) -> bool {
        if !self.decoder.may_leave_gpu() || matches!(self.records, ArrayRows::Cpu(_)) {
            return false;
        }
        let Some(rows) = self.host_rows().cloned() else { return false };
        self.records = ArrayRows::Cpu(rows);
        self.unplanned.start = start;
        self.queue.clear();
        self.warnings.push(format!("{}, so the CPU took over", why.first_line()));
        true
    }

    /// Rows that are only on a GPU come back for this.
    fn host_rows(&self) -> Option<&HostRows> {
        match &self.records {
            ArrayRows::Cpu(rows) => Some(rows),
            ArrayRows::Gpu(records) => records.rows.on_host(&records.on_gpu.gpu.0).ok(),
        }
    }

    /// Arranges for the rows of a batch that failed to be decoded in another way, if there is one.
    fn retry(&mut self, input: Range<usize>, error: &DecodeError) -> bool {
        let may_fit_in_parts = match error {
            DecodeError::Device(why @ DeviceError::Kernels(_)) => return self.leave_gpu(input.start, why),
            DecodeError::Device(why @ DeviceError::OutOfMemory(_)) => {
                if input.len() <= FEWEST_GPU_ROWS && self.leave_gpu(input.start, why) {
                    return true;
                }
                true
            }
            DecodeError::TooLarge(_) => true,
            _ => false,
        };
        if !may_fit_in_parts || input.len() == 1 {
            return false;
        }
        self.split(input);
        true
    }

    /// The error, with hints at options that may suit the rows better.
    fn describe(&self, error: DecodeError) -> Error {
        let mut hint = None;
        if let (DecodeError::BadRow { row, .. }, Header::Confluent(_)) = (&error, &self.decoder.0.plan.header)
            && let Some(bytes) = self.host_rows().and_then(|rows| rows.get(*row))
        {
            hint = self.decoder.confluent_hint(bytes);
        }
        error.into_error().with_hint(hint).with_hint(self.decoder.0.plan.failure_note)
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
            let batch = match outcome? {
                Ok(batch) => batch,
                Err(error) if self.retry(input.clone(), &error) => continue,
                Err(DecodeError::TooLarge(_)) if self.decoder.tolerates_large_rows() => {
                    Batch::from_cpu(self.decoder.0.cpu.bad_row(input.start))
                }
                Err(error) => return Some(Err(self.describe(error))),
            };
            return Some(Ok(batch.with_warnings(std::mem::take(&mut self.warnings))));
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
