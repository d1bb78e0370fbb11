//! The decoder, and its choice of device.

use std::sync::{Arc, OnceLock};

use arrow_array::{Array, StructArray};
use arrow_schema::Fields;
use protolane_codegen::{Backend, Settings};
use protolane_decode::cpu::{Compile, CpuDecoder};
use protolane_decode::gpu::{GpuDecoder, GpuRows};
use protolane_decode::{HostRows, reference};
use protolane_plan::{BadRows, Options, Plan};
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::batches::Batcher;
use crate::error::Public;
use crate::memory::MemoryLimit;
use crate::{BadRow, Batches, DecoderBuilder, Device, Engine, Error, Gpu, GpuArray, OnError, Result, Schema};

/// How many batches each thread is given at a time.
const BATCHES_PER_THREAD: usize = 4;

/// What is done with rows from the host.
#[derive(Clone, Copy)]
pub(crate) enum Job {
    /// Their columns come back to the host.
    Decode,
    /// Their columns go on to the Parquet writer.
    Convert,
}

impl Job {
    /// Whether a GPU is faster, start-up included, when each thread would have this much to do.
    pub fn repays_gpu(self, bytes_per_thread: u64) -> bool {
        let least: u64 = match self {
            Self::Decode => 1 << 30,
            Self::Convert => 96 << 20,
        };
        // Compiling the kernels takes about this many times as long as starting.
        const COMPILING: u64 = 32;
        bytes_per_thread > least * COMPILING
            || bytes_per_thread > least && protolane_cuda::has_cached_kernels(&[&protolane_decode::gpu::PROGRAM])
    }
}

/// Serialized messages, one to a row: a binary, large binary or binary view array, or a list of bytes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Rows<'a> {
    /// In host memory.
    Host(&'a dyn Array),
    /// In device memory.
    Gpu(&'a GpuArray),
}

impl<'a, A: Array> From<&'a A> for Rows<'a> {
    fn from(array: &'a A) -> Self {
        Self::Host(array)
    }
}

impl<'a> From<&'a dyn Array> for Rows<'a> {
    fn from(array: &'a dyn Array) -> Self {
        Self::Host(array)
    }
}

impl<'a> From<&'a GpuArray> for Rows<'a> {
    fn from(array: &'a GpuArray) -> Self {
        Self::Gpu(array)
    }
}

/// Decodes rows of one message type. It can be reused, and shared between threads; clones are cheap.
#[derive(Clone, Debug)]
pub struct Decoder(pub(crate) Arc<Shared>);

#[derive(Debug)]
pub(crate) struct Shared {
    pub plan: Arc<Plan>,
    pub cpu: CpuDecoder,
    /// How many batches the CPU decodes side by side.
    pub batches_at_once: usize,
    /// `None` for the global pool.
    pub pool: Option<Arc<ThreadPool>>,
    options: DecoderBuilder,
    memory: Option<MemoryLimit>,
    gpu: OnceLock<Result<Arc<OnGpu>>>,
}

#[derive(Debug)]
pub(crate) struct OnGpu {
    pub gpu: Gpu,
    pub decoder: GpuDecoder,
}

fn new_pool(threads: usize) -> Result<Arc<ThreadPool>> {
    match threads {
        0 => Err(Error::usage("the number of threads must be at least 1")),
        _ => ThreadPoolBuilder::new().num_threads(threads).build().map(Arc::new).map_err(Error::usage),
    }
}

impl Decoder {
    /// Starts choosing the options of a decoder for one of `schema`'s messages.
    pub fn builder(schema: &Schema) -> DecoderBuilder {
        DecoderBuilder {
            schema: schema.clone(),
            options: Options::default(),
            device: Device::Auto,
            gpu: None,
            threads: None,
            engine: Engine::Auto,
            gpu_memory: None,
            batch_bytes: None,
        }
    }

    pub(crate) fn new(plan: Plan, builder: DecoderBuilder) -> Result<Self> {
        Self::assemble(Arc::new(plan), builder.threads.map(new_pool).transpose()?, builder, None)
    }

    /// The same decoder, within its share of `memory`.
    pub(crate) fn within(&self, memory: MemoryLimit) -> Result<Self> {
        let fewer = (self.threads() > memory.most_threads()).then(|| new_pool(memory.most_threads())).transpose()?;
        Self::assemble(self.0.plan.clone(), fewer.or(self.0.pool.clone()), self.0.options.clone(), Some(memory))
    }

    fn assemble(
        plan: Arc<Plan>,
        pool: Option<Arc<ThreadPool>>,
        builder: DecoderBuilder,
        memory: Option<MemoryLimit>,
    ) -> Result<Self> {
        let compile = match builder.engine {
            Engine::Table => Compile::Never,
            Engine::Compiled => Compile::Always(Settings::new(Backend::Native)),
            _ => Compile::WhenRepaid(Settings::new(Backend::Native)),
        };
        let mut cpu = CpuDecoder::new(plan.clone(), compile);
        cpu.batch_input_bytes = builder.batch_bytes.unwrap_or(cpu.batch_input_bytes);
        let threads = pool.as_deref().map_or_else(rayon::current_num_threads, ThreadPool::current_num_threads);
        let mut batches_at_once = if threads > 1 { threads * BATCHES_PER_THREAD } else { 1 };
        if let Some(memory) = memory {
            (cpu.batch_bytes, cpu.row_bytes) = (memory.for_batch(batches_at_once), memory.for_decoding());
            batches_at_once = batches_at_once.min(memory.for_decoding() / cpu.batch_bytes);
        }
        if builder.engine == Engine::Compiled {
            cpu.prepare().public()?;
        }
        let decoder =
            Self(Arc::new(Shared { cpu, plan, batches_at_once, pool, options: builder, memory, gpu: OnceLock::new() }));
        if decoder.device().first_gpu().is_some() {
            decoder.on_gpu(decoder.0.options.gpu.as_ref())?;
        }
        Ok(decoder)
    }

    /// The columns of every batch.
    pub fn fields(&self) -> &Fields {
        &self.0.plan.columns
    }

    /// What becomes of a bad row, whether that was set directly or through Spark's `mode`.
    pub fn on_error(&self) -> OnError {
        match self.0.plan.on_error {
            BadRows::Fail => OnError::Fail,
            BadRows::Null => OnError::Null,
            BadRows::Skip => OnError::Skip,
        }
    }

    /// What has decoded on the CPU so far: [`Engine::Compiled`] once any code has been generated.
    pub fn engine(&self) -> Engine {
        if self.0.cpu.is_compiled() { Engine::Compiled } else { Engine::Table }
    }

    /// Decodes `rows` into batches in host memory. Each batch is made when the iterator is asked for it.
    pub fn decode<'a>(&self, rows: impl Into<Rows<'a>>) -> Result<Batches<StructArray>> {
        let rows = rows.into();
        let gpu = match rows {
            Rows::Host(array) => {
                let bytes = array.to_data().get_slice_memory_size().unwrap_or(0) as u64;
                self.0.cpu.expect(bytes);
                self.gpu_for(Job::Decode, bytes)?
            }
            Rows::Gpu(_) if self.device() == Device::Cpu => None,
            Rows::Gpu(array) => Some(self.on_gpu(Some(&array.gpu))?),
        };
        Ok(Batches::on_host(self.batcher(rows, gpu)?))
    }

    /// Decodes `rows` into batches in device memory: on the decoder's GPU, or else that of `rows`, or else the first.
    pub fn decode_to_gpu<'a>(&self, rows: impl Into<Rows<'a>>) -> Result<Batches<GpuArray>> {
        let rows = rows.into();
        let on_gpu = self.on_gpu(if let Rows::Gpu(array) = rows { Some(&array.gpu) } else { None })?;
        let gpu = on_gpu.gpu.clone();
        Ok(Batches::on_gpu(self.batcher(rows, Some(on_gpu).filter(|_| self.device() != Device::Cpu))?, gpu))
    }

    /// What is wrong with one serialized message, if anything. The result's row number is 0.
    pub fn explain(&self, row: &[u8]) -> Option<BadRow> {
        reference::explain(&self.0.plan, row).map(|fault| BadRow::new(0, fault))
    }

    /// The GPU to use for this many bytes of host data, if any.
    pub(crate) fn gpu_for(&self, job: Job, bytes: u64) -> Result<Option<Arc<OnGpu>>> {
        match self.device().first() {
            Device::Gpu(_) => self.on_gpu(None).map(Some),
            _ if self.prefers_gpu(job, bytes) => Ok(self.on_gpu(None).ok()),
            _ => Ok(None),
        }
    }

    /// Whether [`Device::Auto`] would look for a GPU.
    pub(crate) fn prefers_gpu(&self, job: Job, bytes: u64) -> bool {
        let has_room = self.0.memory.is_none_or(|memory| memory.0 >= MemoryLimit::LEAST_FOR_GPU);
        self.device() == Device::Auto && has_room && job.repays_gpu(bytes / self.threads() as u64)
    }

    /// The decoder's GPU. The first call settles which: `preferred`, if that is given.
    pub(crate) fn on_gpu(&self, preferred: Option<&Gpu>) -> Result<Arc<OnGpu>> {
        let open = || {
            let ordinal = self.device().first_gpu().unwrap_or(0);

            let gpu = preferred.cloned().map_or_else(|| Gpu::open(ordinal), Ok)?;
            let gpu = self.0.memory.iter().fold(gpu, |gpu, memory| Gpu(gpu.0.limited(memory.0)));
            let mut decoder = GpuDecoder::new(self.0.plan.clone(), &gpu.0).public()?;
            // The uploaded rows of this batch and the next take up to a quarter as much again.
            decoder.batch_bytes = self
                .0
                .memory
                .map(MemoryLimit::for_decoding)
                .into_iter()
                .chain(self.0.options.gpu_memory)
                .min()
                .map_or(decoder.batch_bytes, |bytes| bytes / 10 * 8);
            Ok(Arc::new(OnGpu { decoder, gpu }))
        };
        self.0.gpu.get_or_init(open).clone()
    }

    pub(crate) fn batcher(&self, rows: Rows, gpu: Option<Arc<OnGpu>>) -> Result<Batcher> {
        let host_rows = |array: &dyn Array| HostRows::new(array).public();
        match (rows, gpu) {
            (Rows::Host(array), None) => Ok(Batcher::cpu(self, host_rows(array)?)),
            (Rows::Gpu(array), None) => Ok(Batcher::cpu(self, host_rows(&array.to_host()?)?)),
            (Rows::Host(array), Some(on_gpu)) => {
                Ok(Batcher::gpu(self, on_gpu, GpuRows::from_host(host_rows(array)?), false))
            }
            (Rows::Gpu(array), Some(on_gpu)) if array.gpu.ordinal() != on_gpu.gpu.ordinal() => Err(Error::usage(
                format!("the rows are on gpu:{}, and the decoder on gpu:{}", array.gpu.ordinal(), on_gpu.gpu.ordinal()),
            )),
            (Rows::Gpu(array), Some(on_gpu)) => {
                let is_foreign = !array.gpu.0.is_same_queue(&on_gpu.gpu.0);
                if is_foreign {
                    array.gpu.synchronize()?;
                }
                Ok(Batcher::gpu(self, on_gpu, GpuRows::from_device(array.array.clone()).public()?, is_foreign))
            }
        }
    }

    pub(crate) fn device(&self) -> Device {
        self.0.options.device
    }

    pub(crate) fn may_leave_gpu(&self) -> bool {
        self.device() == Device::Auto
    }

    pub(crate) fn threads(&self) -> usize {
        self.0.pool.as_deref().map_or_else(rayon::current_num_threads, ThreadPool::current_num_threads)
    }

    /// Runs `work`, so that its parallel parts use the decoder's threads.
    pub(crate) fn install<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        match &self.0.pool {
            Some(pool) => pool.install(work),
            None => work(),
        }
    }
}
