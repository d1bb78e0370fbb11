//! The handle through which all device work is queued.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytemuck::Pod;

use crate::allocation::{Allocation, Allowance};
use crate::backend::Backend;
use crate::driver::Cuda;
use crate::{DeviceBuffer, DeviceError, Event, Jobs, Kernel, PlacedJobs, Program, Result, Slab, Tables};

/// Kernels read memory in aligned words, so allocations are whole multiples of this.
const GRANULE: usize = 64;

/// An ordered queue of work on one device. Clones share the queue.
#[derive(Clone)]
pub struct Stream {
    pub(crate) backend: Arc<dyn Backend>,
    allowance: Arc<Allowance>,
    counters: Arc<Counters>,
}

#[derive(Default)]
struct Counters {
    launches: AtomicU64,
    waits: AtomicU64,
    allocations: AtomicU64,
    downloaded_bytes: AtomicU64,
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
    /// The buffers that were copied to the host.
    pub downloaded_bytes: u64,
}

impl std::fmt::Debug for Stream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Stream(gpu:{})", self.device())
    }
}

impl Stream {
    fn new(backend: impl Backend + 'static) -> Self {
        Self { backend: Arc::new(backend), allowance: Allowance::new(usize::MAX), counters: Arc::default() }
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
    ///
    /// The emulator's seed comes from the test's name, unless `PROTOLANE_TEST_STREAM_SEED` gives one.
    pub fn for_tests() -> Self {
        match std::env::var_os("PROTOLANE_TEST_GPU") {
            Some(_) => Self::open(0).expect("PROTOLANE_TEST_GPU is set, so a GPU must be usable"),
            None => Self::emulated(0, crate::emulator::seed_for_this_test()),
        }
    }

    /// A new stream on the emulated device with this ordinal. `seed` decides how late its work and that of its forks runs.
    ///
    /// It panics when work touches memory that is freed, not yet allocated or another device's.
    pub fn emulated(ordinal: usize, seed: u64) -> Self {
        Self::new(crate::emulator::Emulator::new(ordinal, seed))
    }

    /// The same queue, with its [`Usage`] counted afresh and apart.
    pub fn metered(&self) -> Self {
        Self { counters: Arc::default(), ..self.clone() }
    }

    /// The same queue, through which no more than `bytes` can be allocated at once.
    pub fn limited(&self, bytes: usize) -> Self {
        Self { allowance: Allowance::new(bytes), ..self.clone() }
    }

    /// Waits, and gives a queue whose work runs beside this one's. They share their limit and their [`Usage`].
    ///
    /// Memory is freed in the order of the queue that allocated it, so wait for one before dropping what it uses of the
    /// other's. A caller's stream gives itself.
    pub fn fork(&self) -> Result<Self> {
        self.wait()?;
        match self.backend.sibling()? {
            Some(backend) => Ok(Self { backend, ..self.clone() }),
            None => Ok(self.clone()),
        }
    }

    /// The calls made through this handle and its clones.
    pub fn usage(&self) -> Usage {
        let Counters { launches, waits, allocations, downloaded_bytes } = &*self.counters;
        Usage {
            launches: launches.load(Relaxed),
            waits: waits.load(Relaxed),
            allocations: allocations.load(Relaxed),
            downloaded_bytes: downloaded_bytes.load(Relaxed),
        }
    }

    /// The ordinal of the device.
    pub fn device(&self) -> usize {
        self.backend.device()
    }

    /// The device's memory or this handle's limit, in bytes.
    pub fn total_memory(&self) -> usize {
        self.backend.total_memory().min(self.allowance.limit)
    }

    /// The bytes that could be allocated now: what the device has free and what our pool holds unused, or what is left of
    /// this handle's limit if that is less. Other programs may take it at any time.
    pub fn free_memory(&self) -> Result<usize> {
        Ok(self.backend.free_memory()?.min(self.allowance.left()))
    }

    /// Makes the kernels of `programs` ready on this device. Those that are not in the cache are compiled side by side, on
    /// the current rayon pool. No kernel is compiled twice, however many threads and devices ask for it.
    ///
    /// Without this, each kernel is compiled at its first launch, on the thread that launches it.
    pub fn load(&self, programs: &[&'static Program]) -> Result<()> {
        self.backend.load(programs)
    }

    /// Whether both handles feed one queue.
    pub fn is_same_queue(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.backend, &other.backend)
    }

    /// Uninitialized memory, aligned to 64 bytes.
    pub fn allocate(&self, len: usize) -> Result<DeviceBuffer> {
        let bytes = len.max(1).checked_next_multiple_of(GRANULE).ok_or_else(|| DeviceError::no_room_for(len))?;
        self.counters.allocations.fetch_add(1, Relaxed);
        let owner = Arc::new(Allocation::new(&self.backend, &self.allowance, bytes)?);
        // SAFETY: the range was just allocated, and only `owner` frees it.
        Ok(unsafe { DeviceBuffer::from_raw(owner.address, len, owner) })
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

    /// Copies `from` to the start of `to`.
    pub fn copy(&self, to: &DeviceBuffer, from: &DeviceBuffer) -> Result<()> {
        assert!(from.len() <= to.len(), "{} bytes do not fit in {}", from.len(), to.len());
        // SAFETY: the bytes fit in `to`, and both buffers are freed in stream order.
        unsafe { self.backend.copy(to.address(), from.address(), from.len()) }
    }

    /// An event that happens when the work queued so far has run.
    pub fn record(&self) -> Result<Event> {
        Event::record(&self.backend)
    }

    /// Waits for `event`, but not for work queued after it, and gives the value at the start of `buffer`.
    pub fn download_after<T: Pod>(&self, event: &Event, buffer: &DeviceBuffer) -> Result<T> {
        let mut value = T::zeroed();
        self.count_wait();
        event.then_download(bytemuck::bytes_of_mut(&mut value), buffer)?;
        Ok(value)
    }

    /// Runs `kernel` on all `jobs` in one launch. Each block gets `common`, its job, and its index in that job.
    ///
    /// # Safety
    /// `C` and `J` must be the kernel's types, and the memory that they point to must be what the kernel expects.
    pub unsafe fn launch<C: Pod, J: Pod>(&self, kernel: &Kernel, common: &C, jobs: &Jobs<J>) -> Result<()> {
        if jobs.blocks == 0 {
            return Ok(());
        }
        let (first_blocks, slice_blocks) =
            if jobs.slices > 1 { jobs.slice_table() } else { (jobs.first_blocks.clone(), 0) };
        let blocks = jobs.blocks.max(slice_blocks * jobs.slices);
        let mut tables =
            Tables::new(self.allocate(Slab::room([size_of_val(&jobs.jobs[..]), size_of_val(&first_blocks[..])]))?);
        let placed = PlacedJobs {
            jobs: tables.add(&jobs.jobs),
            first_blocks: tables.add(&first_blocks),
            count: jobs.jobs.len(),
            blocks,
        };
        tables.send(self)?;
        // SAFETY: the caller vouches for the arguments, and the tables are freed in stream order.
        unsafe { self.launch_slices(kernel, common, &placed, slice_blocks) }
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
        // SAFETY: by this function's contract.
        unsafe { self.launch_slices(kernel, common, jobs, 0) }
    }

    /// # Safety
    /// As for [`Self::launch_placed`].
    unsafe fn launch_slices<C: Pod, J: Pod>(
        &self,
        kernel: &Kernel,
        common: &C,
        jobs: &PlacedJobs<J>,
        slice_blocks: u32,
    ) -> Result<()> {
        if jobs.blocks == 0 {
            return Ok(());
        }
        // The layout of `Launch` in device.cuh.
        let counts = bytemuck::cast([jobs.count as u32, slice_blocks]);
        let header: [u64; 3] = [bytemuck::cast(jobs.jobs), bytemuck::cast(jobs.first_blocks), counts];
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

    /// Blocks until another library's `CUevent` has happened.
    ///
    /// # Safety
    /// The event must be alive.
    pub(crate) unsafe fn wait_for_foreign(&self, event: u64) -> Result<()> {
        // SAFETY: by this function's contract.
        unsafe { self.backend.wait_for(event) }
    }

    pub(crate) fn count_download(&self, bytes: usize) {
        self.counters.downloaded_bytes.fetch_add(bytes as u64, Relaxed);
    }

    pub(crate) fn count_wait(&self) {
        self.counters.waits.fetch_add(1, Relaxed);
    }
}
