//! How many lanes a scan has, which GPUs it uses, and how its memory is divided.

use protolane_cuda::Stream;
use protolane_decode::cpu::BATCH_BYTES;
use protolane_io::Limits;
use protolane_pipeline::Budget;
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use crate::error::Public;
use crate::options::LEAST_MEMORY_LIMIT;
use crate::{Device, Error, Gpu, Result};

/// A GPU also needs room on the host: for its driver, its compiler and the blocks that cross the bus.
const LEAST_MEMORY_FOR_GPU: usize = 1 << 30;
/// Each thread has working memory, and an allocator keeps some more for it.
const MEMORY_PER_THREAD: usize = 128 << 20;

/// A core decodes a chunk while it is in cache. A GPU needs more to be busy.
const CPU_CHUNK_BYTES: usize = 4 << 20;
const GPU_CHUNK_BYTES: usize = 16 << 20;
/// Columns that are only rewritten come in batches that hold whole pages.
const REWRITTEN_CHUNK_BYTES: usize = 32 << 20;
/// Under a limit on rows, most of the input may not be needed.
const LEAST_CHUNK_BYTES: usize = 1 << 20;
/// While one stream waits for its host, the kernels of the others run.
const STREAMS_PER_GPU: usize = 4;

pub(crate) fn knob(name: &str, default: usize) -> usize {
    std::env::var(name).ok().and_then(|text| text.parse().ok()).unwrap_or(default)
}

/// What becomes of the columns, which decides what is worth spending on them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// They come back to the host.
    Columns,
    /// They are spelled or encoded on the host, which takes far longer than decoding them.
    Rows,
    /// They go on to the Parquet encoder.
    Parquet,
}

impl Purpose {
    /// Whether a GPU is faster, start-up included, when each thread would have this much to do.
    pub fn repays_gpu(self, bytes_per_thread: u64) -> bool {
        /// Compiling the kernels takes about this many times as long as starting.
        const COMPILING: u64 = 16;
        let least: u64 = match self {
            Self::Rows => return false,
            Self::Columns => 1 << 30,
            Self::Parquet => 192 << 20,
        };
        bytes_per_thread > least * COMPILING
            || bytes_per_thread > least && protolane_cuda::has_cached_kernels(&self.programs())
    }

    /// The kernels that decoding for it needs.
    pub fn programs(self) -> Vec<&'static protolane_cuda::Program> {
        let mut programs = vec![&*protolane_decode::gpu::PROGRAM, &*protolane_cuda::scan::PROGRAM];
        if self == Self::Parquet {
            programs.extend(protolane_parquet::writer_programs());
        }
        programs
    }
}

/// What a scan may use.
#[derive(Clone, Debug)]
pub(crate) struct Resources {
    /// Lanes that are a core.
    pub cores: usize,
    /// In bytes, for the host and again for each GPU.
    pub memory_limit: Option<usize>,
    pub record_limit: usize,
    /// Smaller than usual, to test with little data.
    pub chunk_bytes: Option<usize>,
}

impl Resources {
    pub fn new(threads: usize, memory_limit: Option<usize>, record_limit: usize, device: Device) -> Result<Self> {
        if threads == 0 {
            return Err(Error::usage("the number of threads must be at least 1"));
        }
        let Some(limit) = memory_limit else {
            return Ok(Self { cores: threads, memory_limit, record_limit, chunk_bytes: None });
        };
        if device.first_gpu().is_some() && limit < LEAST_MEMORY_FOR_GPU {
            return Err(Error::usage("`.memory_limit()` must be at least 1GiB with a GPU"));
        }
        if limit < LEAST_MEMORY_LIMIT {
            return Err(Error::usage("`.memory_limit()` must be at least 256MiB"));
        }
        let (cores, record_limit) = (threads.min(limit / MEMORY_PER_THREAD), record_limit.min(limit / 64));
        Ok(Self { cores, memory_limit, record_limit, chunk_bytes: None })
    }

    /// The GPUs for this many bytes of input. `given` are those that the caller has opened.
    pub fn open_gpus(&self, device: Device, given: &[Gpu], purpose: Purpose, bytes: u64) -> Result<Vec<Stream>> {
        if !given.is_empty() {
            return Ok(given.iter().map(|gpu| self.within_limit(gpu)).collect());
        }
        let ordinals = match device {
            Device::Cpu => Vec::new(),
            Device::Gpu(ordinal) => vec![ordinal],
            Device::Gpus(set) => set.ordinals().collect(),
            // With none, opening the first says why.
            Device::AllGpus => (0..Gpu::list()?.len().max(1)).collect(),
            Device::Auto => {
                let has_room = self.memory_limit.is_none_or(|limit| limit >= LEAST_MEMORY_FOR_GPU);
                if !has_room || !purpose.repays_gpu(bytes / self.cores as u64) {
                    return Ok(Vec::new());
                }
                return Ok(Gpu::open(0).iter().map(|gpu| self.within_limit(gpu)).collect());
            }
        };
        ordinals.into_iter().map(|ordinal| Ok(self.within_limit(&Gpu::open(ordinal)?))).collect()
    }

    fn within_limit(&self, gpu: &Gpu) -> Stream {
        match self.memory_limit {
            Some(limit) => gpu.0.limited(limit).metered(),
            None => gpu.0.metered(),
        }
    }

    pub fn streams_per_gpu(&self) -> usize {
        knob("K_STREAMS", STREAMS_PER_GPU).min(self.cores + 1)
    }

    pub fn read_limits(&self, decodes: bool, has_gpu: bool, has_row_limit: bool) -> Limits {
        let mut chunk = match (decodes, has_gpu) {
            _ if has_row_limit => LEAST_CHUNK_BYTES,
            (false, _) => REWRITTEN_CHUNK_BYTES,
            (true, true) => knob("K_GCHUNK", GPU_CHUNK_BYTES >> 20) << 20,
            (true, false) => knob("K_CCHUNK", CPU_CHUNK_BYTES >> 20) << 20,
        };
        if let Some(limit) = self.memory_limit {
            chunk = chunk.min(limit / 128 / self.cores).max(LEAST_CHUNK_BYTES);
        }
        Limits { chunk: self.chunk_bytes.unwrap_or(chunk), record: self.record_limit, memory: self.memory_limit }
    }

    /// Each core fills one block at a time, and a few more wait for their turn to be framed.
    pub fn pinned_bytes(&self, chunk_bytes: usize) -> usize {
        (self.cores + self.cores / 4 + 1) * (chunk_bytes + chunk_bytes / 8)
    }

    /// Under a limit on memory, the most that the columns of a batch, and of a row that is alone, take on the CPU.
    pub fn decode_limits(&self) -> Option<(usize, usize)> {
        let limit = self.memory_limit?;
        Some(((limit / 16 / self.cores).clamp(16 << 20, BATCH_BYTES), limit / 8))
    }

    /// What one row group may take.
    pub fn row_group_memory(&self) -> Option<usize> {
        self.memory_limit.map(|limit| limit / 2)
    }

    pub fn budget(&self, purpose: Purpose, gpus: &[Stream], chunk_bytes: usize) -> Result<Budget> {
        /// Past this, more room on a GPU only lets work queue up.
        const MOST_ON_GPU: usize = 12 << 30;
        let host = match self.memory_limit {
            // The rest is for the program, its allocator, and the earliest job, which starts even without room.
            Some(limit) if gpus.is_empty() => limit / 8 * 3,
            Some(limit) => limit / 4,
            None if purpose == Purpose::Parquet => (self.cores * (knob("K_HOST", 640) << 20)).min(machine_memory() / 2),
            None => self.cores * (64 << 20),
        };
        let mut budget = Budget { host, undecoded: self.cores * knob("K_AHEAD", 4) * chunk_bytes, gpus: Vec::new() };
        for stream in gpus {
            budget.gpus.push((
                stream.device(),
                (knob("K_DEV", MOST_ON_GPU >> 20) << 20).min(stream.free_memory().public()? / 2),
            ));
        }
        Ok(budget)
    }
}

/// That of the container, if the process is in one.
fn machine_memory() -> usize {
    let system =
        System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()));
    system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory) as usize
}
