//! The handle through which all device work is queued.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow_buffer::{Buffer, MutableBuffer};
use bytemuck::Pod;
use rayon::prelude::*;

use crate::backend::Backend;
use crate::driver::Cuda;
use crate::staging::BLOCK_BYTES;
use crate::{DeviceBuffer, DeviceError, Event, Jobs, Kernel, PlacedJobs, Result, Tables};

/// Kernels read memory in aligned words, so allocations are whole multiples of this.
const GRANULE: usize = 64;
/// The driver queues an upload of this size from pageable memory without blocking.
const SMALL_UPLOAD: usize = 64 << 10;

/// An ordered queue of work on one device. Clones share the queue.
#[derive(Clone)]
pub struct Stream {
    backend: Arc<dyn Backend>,
    counters: Arc<Counters>,
}

#[derive(Default)]
struct Counters {
    launches: AtomicU64,
    waits: AtomicU64,
    allocations: AtomicU64,
}

/// The calls made through a [`Stream`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    /// Kernels launched.
    pub launches: u64,
    /// Times that the host waited for the device.
    pub waits: u64,
    /// Allocations of device memory.
    pub allocations: u64,
}

struct Allocation {
    backend: Arc<dyn Backend>,
    address: u64,
    bytes: usize,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: this backend made the allocation, and its last buffer is gone.
        unsafe { self.backend.free(self.address, self.bytes) }
    }
}

impl std::fmt::Debug for Stream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Stream(gpu:{})", self.device())
    }
}

impl Stream {
    fn new(backend: impl Backend + 'static) -> Self {
        Self { backend: Arc::new(backend), counters: Arc::default() }
    }

    /// A new stream on the GPU with this ordinal.
    pub fn open(device: usize) -> Result<Self> {
        Cuda::open(device, None).map(Self::new)
    }

    /// Queues work on the caller's `CUstream`.
    ///
    /// # Safety
    /// `stream` must belong to the device's primary context, and outlive this handle and all memory allocated by it.
    pub unsafe fn from_raw(device: usize, stream: *mut c_void) -> Result<Self> {
        Cuda::open(device, Some(stream.cast())).map(Self::new)
    }

    /// The stream for kernel tests: GPU 0 when `PROTOLANE_TEST_GPU` is set, else the emulator.
    #[cfg(feature = "emulator")]
    pub fn for_tests() -> Self {
        match std::env::var_os("PROTOLANE_TEST_GPU") {
            Some(_) => Self::open(0).expect("PROTOLANE_TEST_GPU is set, so a GPU must be usable"),
            None => Self::new(crate::emulator::Emulator),
        }
    }

    /// The same queue, with its [`Usage`] counted afresh and apart.
    pub fn metered(&self) -> Self {
        Self { backend: self.backend.clone(), counters: Arc::default() }
    }

    /// The calls made through this handle and its clones.
    pub fn usage(&self) -> Usage {
        let Counters { launches, waits, allocations } = &*self.counters;
        Usage { launches: launches.load(Relaxed), waits: waits.load(Relaxed), allocations: allocations.load(Relaxed) }
    }

    /// The ordinal of the device.
    pub fn device(&self) -> usize {
        self.backend.device()
    }

    /// The device's memory, in bytes.
    pub fn total_memory(&self) -> usize {
        self.backend.total_memory()
    }

    /// Whether both handles feed one queue.
    pub fn is_same_queue(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.backend, &other.backend)
    }

    /// Uninitialized memory, aligned to 64 bytes.
    pub fn allocate(&self, len: usize) -> Result<DeviceBuffer> {
        let bytes = len.max(1).next_multiple_of(GRANULE);
        self.counters.allocations.fetch_add(1, Relaxed);
        let address = self.backend.allocate(bytes)?;
        let owner = Arc::new(Allocation { backend: self.backend.clone(), address, bytes });
        // SAFETY: the range was just allocated, and only `owner` frees it.
        Ok(unsafe { DeviceBuffer::from_raw(address, len, owner) })
    }

    /// Memory full of zeros.
    pub fn zeroed(&self, len: usize) -> Result<DeviceBuffer> {
        let buffer = self.allocate(len)?;
        // SAFETY: the allocation is rounded up likewise, and is freed in stream order.
        unsafe { self.backend.zero(buffer.address(), len.next_multiple_of(GRANULE))? };
        Ok(buffer)
    }

    /// Fills `buffer` with zeros.
    pub fn zero(&self, buffer: &DeviceBuffer) -> Result<()> {
        // SAFETY: the buffer is freed in stream order.
        unsafe { self.backend.zero(buffer.address(), buffer.len()) }
    }

    /// A device copy of `values`.
    pub fn upload<T: Pod>(&self, values: &[T]) -> Result<DeviceBuffer> {
        let buffer = self.allocate(size_of_val(values))?;
        self.write(&buffer, bytemuck::cast_slice(values))?;
        Ok(buffer)
    }

    /// Overwrites the start of `to`.
    pub fn write(&self, to: &DeviceBuffer, bytes: &[u8]) -> Result<()> {
        assert!(bytes.len() <= to.len());
        if bytes.len() > SMALL_UPLOAD && !self.backend.is_pinned(bytes.as_ptr()) {
            return self.fill(&to.slice(0..bytes.len()), |at, block| {
                block.copy_from_slice(&bytes[at..][..block.len()]);
                Ok(())
            });
        }
        // SAFETY: the bytes fit in `to`, which is freed in stream order.
        unsafe { self.backend.upload(to.address(), bytes) }
    }

    /// Overwrites `to` with what `read` puts in each block of pinned memory, given its offset. Blocks are read in parallel.
    pub fn fill<E: From<DeviceError> + Send>(
        &self,
        to: &DeviceBuffer,
        read: impl Fn(usize, &mut [u8]) -> std::result::Result<(), E> + Sync,
    ) -> std::result::Result<(), E> {
        let staging = self.backend.staging();
        (0..to.len().div_ceil(BLOCK_BYTES)).into_par_iter().try_for_each(|index| {
            let (at, block) = (index * BLOCK_BYTES, staging.take(&*self.backend, || self.count_wait())?);
            let len = BLOCK_BYTES.min(to.len() - at);
            if let Err(error) = read(at, &mut block[..len]) {
                staging.put(block, None);
                return Err(error);
            }
            // SAFETY: the bytes fit in `to`, and the block is lent again only after the event, or never on an error.
            unsafe { self.backend.upload_pinned(to.address() + at as u64, &block[..len]) }?;
            staging.put(block, Some(self.record()?));
            Ok(())
        })
    }

    /// Copies `from` to the start of `to`.
    pub fn copy(&self, to: &DeviceBuffer, from: &DeviceBuffer) -> Result<()> {
        assert!(from.len() <= to.len());
        // SAFETY: the bytes fit in `to`, and both buffers are freed in stream order.
        unsafe { self.backend.copy(to.address(), from.address(), from.len()) }
    }

    /// Waits once, and gives a host copy of each buffer.
    pub fn download_all<'a>(&self, buffers: impl IntoIterator<Item = &'a DeviceBuffer>) -> Result<Vec<Buffer>> {
        let mut copies: Vec<_> =
            buffers.into_iter().map(|from| (MutableBuffer::from_len_zeroed(from.len()), from)).collect();
        let queued = copies.iter_mut().try_for_each(|(to, from)| {
            if from.len() > BLOCK_BYTES {
                return self.download_through_staging(to, from);
            }
            // SAFETY: both sides have this length, and `to` is left alone until the wait below, even on an error.
            unsafe { self.backend.download(to.as_mut_ptr(), from.address(), from.len()) }
        });
        self.wait().and(queued)?;
        Ok(copies.into_iter().map(|(copy, _)| copy.into()).collect())
    }

    /// The driver copies to pageable memory slowly, and on one thread.
    fn download_through_staging(&self, to: &mut [u8], from: &DeviceBuffer) -> Result<()> {
        let staging = self.backend.staging();
        to.par_chunks_mut(BLOCK_BYTES).enumerate().try_for_each(|(index, to)| {
            let block = staging.take(&*self.backend, || {})?;
            // SAFETY: both sides have this length. The block is read after the event, and on an error never again.
            unsafe {
                self.backend.download(block.as_mut_ptr(), from.address() + (index * BLOCK_BYTES) as u64, to.len())
            }?;
            self.record()?.wait()?;
            to.copy_from_slice(&block[..to.len()]);
            staging.put(block, None);
            Ok(())
        })
    }

    /// Waits, and gives the values in `buffer`.
    pub fn download<T: Pod>(&self, buffer: &DeviceBuffer) -> Result<Vec<T>> {
        Ok(bytemuck::pod_collect_to_vec(&self.download_all([buffer])?[0]))
    }

    /// An event that happens when the work queued so far has run.
    pub fn record(&self) -> Result<Event> {
        Event::record(&self.backend)
    }

    /// Waits for `event`, but not for work queued after it, and gives the value at the start of `buffer`.
    pub fn download_after<T: Pod>(&self, event: &Event, buffer: &DeviceBuffer) -> Result<T> {
        let mut value = T::zeroed();
        self.count_wait();
        event.then_download(bytemuck::bytes_of_mut(&mut value), buffer).map(|()| value)
    }

    /// Runs `kernel` on all `jobs` in one launch. Each block gets `common`, its job, and its index in that job.
    ///
    /// # Safety
    /// `C` and `J` must be the kernel's types, and the memory that they point to must be what the kernel expects.
    pub unsafe fn launch<C: Pod, J: Pod>(&self, kernel: &Kernel, common: &C, jobs: &Jobs<J>) -> Result<()> {
        if jobs.blocks == 0 {
            return Ok(());
        }
        let mut tables = Tables::new(self.allocate(Tables::room_for_jobs::<J>(jobs.jobs.len()))?);
        let placed = tables.add_jobs(jobs);
        tables.send(self)?;
        // SAFETY: the caller vouches for the arguments, and the tables are freed in stream order.
        unsafe { self.launch_placed(kernel, common, &placed) }
    }

    /// As [`Self::launch`], and allocates nothing.
    ///
    /// # Safety
    /// As for [`Self::launch`]. The jobs' tables must have been sent, and stay in place until the kernel has run.
    pub unsafe fn launch_placed<C: Pod, J: Pod>(
        &self,
        kernel: &Kernel,
        common: &C,
        jobs: &PlacedJobs<J>,
    ) -> Result<()> {
        if jobs.blocks == 0 {
            return Ok(());
        }
        // The layout of `Launch` in device.cuh.
        let header: [u64; 3] = [bytemuck::cast(jobs.jobs), bytemuck::cast(jobs.first_blocks), jobs.count as u64];
        let mut argument = [bytemuck::bytes_of(&header), bytemuck::bytes_of(common)].concat();
        argument.resize(argument.len().next_multiple_of(8), 0);
        self.counters.launches.fetch_add(1, Relaxed);
        // SAFETY: the caller vouches for the arguments.
        unsafe { self.backend.launch(kernel, jobs.blocks, &argument) }
    }

    /// Blocks until all queued work has run.
    pub fn wait(&self) -> Result<()> {
        self.count_wait();
        self.backend.wait()
    }

    /// Blocks until the work of all streams has run, those of other libraries too.
    pub fn wait_for_device(&self) -> Result<()> {
        self.backend.wait_for_device()
    }

    /// Blocks until another library's `CUevent`, which must be alive, has happened.
    pub(crate) unsafe fn wait_for_foreign(&self, event: u64) -> Result<()> {
        // SAFETY: by this function's contract.
        unsafe { self.backend.wait_for(event) }
    }

    fn count_wait(&self) {
        self.counters.waits.fetch_add(1, Relaxed);
    }
}
