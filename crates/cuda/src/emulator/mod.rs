//! A backend for tests that runs the kernels on the host. It is never a user's device.
//!
//! It does what CUDA is allowed to do and seldom does, so that code which is right only by luck fails:
//!
//! - Each stream is a [queue](queue) whose work runs late, by a seed. Only waits order the work of two streams.
//! - A copy reads or writes pinned host memory when it runs, not when it is queued.
//! - New and freed memory is poisoned, and a write just outside an allocation is caught when it is freed.
//! - Work may touch only its own device's memory, after the allocation has run and before the free has.
//!
//! A fault is a panic and not an error, so that no test of bad input can pass on one. It comes from the next call on the
//! stream at fault, and names the seed. One thread that makes the same calls with the same seed gets the same order.

mod kernels;
mod memory;
mod queue;
#[cfg(test)]
mod tests;
mod work;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use memory::Region;
use queue::Queue;
use twox_hash::XxHash3_128;
use work::{Launch, Place, Work};

use crate::backend::Backend;
use crate::staging::Staging;
use crate::{DeviceError, Kernel, Program, Result};

const MEMORY: usize = 4 << 30;
const SEED_VARIABLE: &str = "PROTOLANE_TEST_STREAM_SEED";

/// What some work did wrong, worded to follow the work's name.
type Fault = String;

/// The seed in the environment, or else one made of the test's name and the count of seeds that it has had.
pub(crate) fn seed_for_this_test() -> u64 {
    if let Ok(seed) = std::env::var(SEED_VARIABLE) {
        return seed.parse().unwrap_or_else(|_| panic!("{SEED_VARIABLE} must be a number"));
    }
    thread_local!(static SEEDS_GIVEN: Cell<u64> = const { Cell::new(0) });
    let count = SEEDS_GIVEN.replace(SEEDS_GIVEN.get() + 1);
    // The test harness names each test's thread after the test.
    let name = format!("{} {count}", std::thread::current().name().unwrap_or_default());
    u64::from(XxHash3_128::oneshot(name.as_bytes()) as u32)
}

pub(crate) struct Emulator {
    queue: Arc<Queue>,
    /// The seed of the stream that this one descends from.
    seed: u64,
    /// Gives each sibling its own order.
    siblings: Mutex<Rng>,
    has_panicked: AtomicBool,
}

/// What an event's handle points to.
struct Marker {
    queue: Arc<Queue>,
    position: u64,
}

impl Emulator {
    pub fn new(device: usize, seed: u64) -> Self {
        // Devices that are given one seed must not keep one pace.
        let mixed = XxHash3_128::oneshot(bytemuck::bytes_of(&[device as u64, seed]));
        Self::with_rng(device, seed, Rng::with_seed(mixed as u64))
    }

    fn with_rng(device: usize, seed: u64, mut rng: Rng) -> Self {
        let queue = Queue::new(device, rng.fork());
        Self { queue, seed, siblings: Mutex::new(rng), has_panicked: AtomicBool::new(false) }
    }

    /// Panics the first time that it finds a fault. Later calls, which are mostly those of cleaning up, get an error.
    fn check(&self) -> Result<()> {
        let Some(fault) = self.queue.fault() else { return Ok(()) };
        let message = format!("emulator: {fault} ({SEED_VARIABLE}={})", self.seed);
        if !self.has_panicked.swap(true, Relaxed) && !std::thread::panicking() {
            panic!("{message}");
        }
        Err(DeviceError::Failed(message))
    }

    /// # Safety
    /// As for [`Queue::push`].
    unsafe fn push(&self, work: Work) -> Result<()> {
        // SAFETY: by this function's contract.
        unsafe { self.queue.push(work) };
        self.check()
    }

    fn fail(&self, name: &str, fault: Fault) -> DeviceError {
        self.queue.fail(name, fault);
        self.check().unwrap_err()
    }

    /// Checks a range as its work is queued, so that the panic's backtrace leads to the mistake.
    fn place(&self, address: u64, bytes: usize) -> Result<Place> {
        Place::new(self.device(), address, bytes).map_err(|fault| self.fail("a copy or zeroing", fault))
    }
}

impl Drop for Emulator {
    fn drop(&mut self) {
        self.queue.run_all();
        let _ = self.check();
    }
}

impl Backend for Emulator {
    fn device(&self) -> usize {
        self.queue.device
    }

    fn total_memory(&self) -> usize {
        MEMORY
    }

    fn free_memory(&self) -> Result<usize> {
        Ok(MEMORY.saturating_sub(memory::used_by(self.device())))
    }

    fn sibling(&self) -> Result<Option<Arc<dyn Backend>>> {
        let rng = self.siblings.lock().unwrap().fork();
        Ok(Some(Arc::new(Self::with_rng(self.device(), self.seed, rng))))
    }

    // A program is built when one of its kernels is first launched.
    fn load(&self, _: &[&'static Program]) -> Result<()> {
        Ok(())
    }

    fn allocate(&self, bytes: usize) -> Result<u64> {
        if bytes > MEMORY {
            return Err(DeviceError::no_room_for(bytes));
        }
        let region = Region::promise(self.device(), bytes);
        let address = region.address;
        // SAFETY: this work touches no memory.
        unsafe { self.push(Work::Allocate(region)) }?;
        Ok(address)
    }

    unsafe fn free(&self, address: u64, _: usize) {
        let region = Region::at(address).expect("only allocations are freed");
        // The free checks this again when it runs, but that may be after the test has ended.
        if let Err(fault) = region.check_guards() {
            self.queue.fail("a free", fault);
        }
        // SAFETY: this work touches only the region that it holds.
        let _ = unsafe { self.push(Work::Free(region)) };
    }

    unsafe fn zero(&self, address: u64, bytes: usize) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: this work touches only the region that it holds.
        unsafe { self.push(Work::Zero { to: self.place(address, bytes)?, bytes }) }
    }

    unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: this work touches only the regions that it holds.
        unsafe { self.push(Work::Copy { to: self.place(to, bytes)?, from: self.place(from, bytes)?, bytes }) }
    }

    unsafe fn upload(&self, to: u64, from: &[u8]) -> Result<()> {
        if from.is_empty() {
            return Ok(());
        }
        if self.is_pinned(from.as_ptr()) {
            // SAFETY: `from` is pinned, and is borrowed until the end of the wait.
            unsafe { self.upload_pinned(to, from) }?;
            return self.wait();
        }
        // SAFETY: this work touches only the region and the bytes that it holds.
        unsafe { self.push(Work::Upload { to: self.place(to, from.len())?, from: from.to_vec() }) }
    }

    unsafe fn download(&self, to: *mut u8, from: u64, bytes: usize) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: by the trait's contract.
        unsafe { self.push(Work::Download { to, from: self.place(from, bytes)?, bytes }) }
    }

    unsafe fn launch(&self, kernel: &Kernel, blocks: u32, argument: &[u8]) -> Result<()> {
        let launch = Launch {
            name: kernel.name,
            entry_point: kernels::entry_point(kernel),
            blocks,
            threads: kernel.threads,
            argument: argument.to_vec(),
        };
        // SAFETY: by the trait's contract.
        unsafe { self.push(Work::Launch(launch)) }
    }

    fn wait(&self) -> Result<()> {
        self.queue.run_all();
        self.check()
    }

    fn wait_for_device(&self) -> Result<()> {
        self.queue.run_all_on_device();
        self.check()
    }

    fn is_pinned(&self, address: *const u8) -> bool {
        memory::is_pinned(address, 1)
    }

    fn pin(&self, bytes: usize) -> Result<*mut u8> {
        Ok(memory::pin(bytes))
    }

    fn staging(&self) -> &'static Staging {
        static RINGS: Mutex<BTreeMap<usize, &'static Staging>> = Mutex::new(BTreeMap::new());
        RINGS.lock().unwrap().entry(self.device()).or_insert_with(|| Box::leak(Box::default()))
    }

    unsafe fn upload_pinned(&self, to: u64, from: &[u8]) -> Result<()> {
        let bytes = from.len();
        if bytes == 0 {
            return Ok(());
        }
        if !memory::is_pinned(from.as_ptr(), bytes) {
            return Err(self.fail("an upload", "takes memory for pinned that is not".into()));
        }
        // SAFETY: by the trait's contract.
        unsafe { self.push(Work::UploadPinned { to: self.place(to, bytes)?, from: from.as_ptr(), bytes }) }
    }

    fn record(&self) -> Result<u64> {
        // SAFETY: this work touches no memory.
        let position = unsafe { self.queue.push(Work::Event) };
        self.check()?;
        Ok(Box::into_raw(Box::new(Marker { queue: self.queue.clone(), position })) as u64)
    }

    unsafe fn has_happened(&self, event: u64) -> bool {
        // SAFETY: `record` made the event, and it is alive.
        let marker = unsafe { &*(event as *const Marker) };
        marker.queue.poll(marker.position)
    }

    unsafe fn wait_for(&self, event: u64) -> Result<()> {
        // SAFETY: `record` made the event, and it is alive.
        let marker = unsafe { &*(event as *const Marker) };
        marker.queue.run_to(marker.position);
        self.check()
    }

    unsafe fn download_after(&self, event: u64, to: &mut [u8], from: u64) -> Result<()> {
        // SAFETY: by the trait's contract.
        unsafe { self.wait_for(event) }?;
        if to.is_empty() {
            return Ok(());
        }
        let download = Work::Download { to: to.as_mut_ptr(), from: self.place(from, to.len())?, bytes: to.len() };
        // SAFETY: `to` is borrowed while this runs.
        unsafe { download.run(self.device()) }.map_err(|fault| self.fail(download.name(), fault))
    }

    unsafe fn destroy(&self, event: u64) {
        // SAFETY: `record` made the event, and this is its last use.
        drop(unsafe { Box::from_raw(event as *mut Marker) });
    }
}
