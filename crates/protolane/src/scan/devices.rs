//! Which GPUs a scan uses, and when they start.
//!
//! How fast the CPU is depends on the schema, the data and the machine, by a factor of ten. So under `auto` a scan starts on
//! the CPU, and a GPU joins only once the rate so far shows that enough work is left to repay starting it.

use std::time::{Duration, Instant};

use protolane_cuda::{DeviceError, Program, Stream};
use protolane_pipeline::{Job, Lane, Position};
use tracing::info_span;

use super::resources::Resources;
use super::{Purpose, ScanHandle};
use crate::{Device, Gpu, Result};

/// Past this, more room on a GPU only lets work queue up.
const MOST_GPU_BYTES: usize = 12 << 30;

/// The GPUs of a run, by ordinal.
#[derive(Default)]
pub(super) struct Devices {
    /// Those that decode records or read Parquet.
    pub decoding: Vec<usize>,
    pub encoding: Vec<usize>,
    /// A stream on each of them; none if GPU 0 is to join late.
    pub opened: Vec<Stream>,
}

impl Devices {
    /// Opens those that are asked for, and gives their ordinals. `given` are those that the caller has opened.
    pub fn open(&mut self, device: Device, given: &[Gpu], resources: &Resources) -> Result<Vec<usize>> {
        let ordinals = match device {
            _ if !given.is_empty() => return Ok(self.add(given, resources)),
            Device::Cpu | Device::Auto => Vec::new(),
            Device::Gpu(ordinal) => vec![ordinal],
            Device::Gpus(set) => set.ordinals().collect(),
            // With none, opening the first says why.
            Device::AllGpus => (0..Gpu::list()?.len().max(1)).collect(),
        };
        let gpus = ordinals.into_iter().map(Gpu::open).collect::<Result<Vec<_>>>()?;
        Ok(self.add(&gpus, resources))
    }

    fn add(&mut self, gpus: &[Gpu], resources: &Resources) -> Vec<usize> {
        for gpu in gpus {
            if self.opened.iter().all(|stream| stream.device() != gpu.ordinal()) {
                self.opened.push(within_limit(gpu, resources.memory_limit));
            }
        }
        gpus.iter().map(Gpu::ordinal).collect()
    }

    pub fn has_late_gpu(&self) -> bool {
        self.opened.is_empty() && !self.decoding.is_empty()
    }

    pub fn all(&self) -> Vec<usize> {
        if self.has_late_gpu() { self.decoding.clone() } else { self.opened.iter().map(Stream::device).collect() }
    }
}

fn within_limit(gpu: &Gpu, memory_limit: Option<usize>) -> Stream {
    match memory_limit {
        Some(limit) => gpu.0.limited(limit).metered(),
        None => gpu.0.metered(),
    }
}

/// Loads the kernels, and lets the run's jobs use these GPUs.
pub(super) fn start_gpus(
    streams: Vec<Stream>,
    programs: &[&'static Program],
    lane: &Lane,
) -> std::result::Result<(), DeviceError> {
    let _span = info_span!("load kernels").entered();
    for stream in &streams {
        stream.load(programs)?;
        lane.spawner().pool().set_gpu_limit(stream.device(), MOST_GPU_BYTES.min(stream.free_memory()? / 2));
    }
    lane.gpus().start(streams);
    Ok(())
}

/// A GPU that has not been opened, and may never be.
pub(super) struct LateGpu {
    programs: Vec<&'static Program>,
    memory_limit: Option<usize>,
    cores: usize,
    started: Instant,
    has_cached_kernels: bool,
}

impl LateGpu {
    /// Whether there is enough input to be worth watching the rate.
    pub fn is_worth_considering(purpose: Purpose, bytes: u64, resources: &Resources) -> bool {
        let least_per_core: u64 = match purpose {
            Purpose::Rows => return false,
            Purpose::Columns => 512 << 20,
            Purpose::Parquet => 32 << 20,
        };
        resources.has_room_for_gpu() && bytes / resources.cores as u64 > least_per_core
    }

    pub fn new(programs: Vec<&'static Program>, resources: &Resources) -> Self {
        let has_cached_kernels = protolane_cuda::has_cached_kernels(&programs);
        let Resources { memory_limit, cores, .. } = *resources;
        Self { programs, memory_limit, cores, started: Instant::now(), has_cached_kernels }
    }

    pub fn is_due(&self, scan: &ScanHandle) -> bool {
        let (read, total) = (scan.bytes_read(), scan.total_bytes().unwrap_or(0));
        repays_starting(self.started.elapsed(), read, total, self.cores, self.has_cached_kernels)
    }

    /// With no usable GPU the CPU just goes on.
    pub fn into_job(self) -> Job {
        Job::new(Position::default(), move |lane, _| {
            if let Ok(gpu) = info_span!("open gpu").in_scope(|| Gpu::open(0))
                && let Err(error) = start_gpus(vec![within_limit(&gpu, self.memory_limit)], &self.programs, lane)
            {
                lane.gpus().abandon(&error.first_line());
            }
            Ok(())
        })
    }
}

/// Whether starting a GPU would add under a tenth to the time that is left, even if it then gained nothing.
fn repays_starting(elapsed: Duration, read: u64, total: u64, cores: usize, has_cached_kernels: bool) -> bool {
    /// Before this, the rate is mostly that of starting.
    const LEAST_MEASURED: Duration = Duration::from_millis(100);
    /// What the driver adds to the end of the process.
    const CLOSING_SECONDS: f64 = 0.25;
    const OPENING_CORE_SECONDS: f64 = 0.3;
    const COMPILING_CORE_SECONDS: f64 = 15.0;
    /// However many cores there are, the run cannot end before the slowest kernel is compiled.
    const SLOWEST_KERNEL_SECONDS: f64 = 8.0;

    if elapsed < LEAST_MEASURED || read == 0 {
        return false;
    }
    let seconds_left = elapsed.as_secs_f64() * total.saturating_sub(read) as f64 / read as f64;
    let core_seconds = OPENING_CORE_SECONDS + if has_cached_kernels { 0.0 } else { COMPILING_CORE_SECONDS };
    seconds_left > 10.0 * (CLOSING_SECONDS + core_seconds / cores as f64)
        && (has_cached_kernels || seconds_left > 2.0 * SLOWEST_KERNEL_SECONDS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_starts_only_when_much_time_is_left() {
        let with_left =
            |seconds: u64, cores, cached| repays_starting(Duration::from_secs(1), 1, 1 + seconds, cores, cached);
        assert!(!with_left(2, 16, true) && with_left(3, 16, true));
        assert!(!with_left(5, 1, true) && with_left(6, 1, true));
        assert!(!with_left(15, 64, false) && with_left(17, 64, false));
        assert!(!with_left(70, 2, false) && with_left(80, 2, false));
        assert!(!repays_starting(Duration::from_millis(5), 1, 1 << 40, 16, true));
    }
}
