//! The narrow interface that CUDA and the emulator implement.

use std::sync::Arc;

use crate::staging::Staging;
use crate::{Kernel, Program, Result};

/// An ordered queue of device work. Calls return before the work is done, unless they say otherwise.
///
/// # Safety
/// For every unsafe method, each address range must lie in device memory that stays allocated until the work has run.
pub(crate) trait Backend: Send + Sync {
    /// The ordinal of the device.
    fn device(&self) -> usize;
    fn total_memory(&self) -> usize;
    /// The bytes that could still be allocated.
    fn free_memory(&self) -> Result<usize>;
    /// Makes the kernels of `programs` ready to launch.
    fn load(&self, programs: &[&'static Program]) -> Result<()>;
    /// Another queue on the same device, unless this one is the caller's and all work must stay on it.
    fn sibling(&self) -> Result<Option<Arc<dyn Backend>>>;
    /// Uninitialized memory, aligned to 64 bytes.
    fn allocate(&self, bytes: usize) -> Result<u64>;
    /// Frees an allocation once the work queued so far has run.
    unsafe fn free(&self, address: u64, bytes: usize);
    unsafe fn zero(&self, address: u64, bytes: usize) -> Result<()>;
    unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()>;
    /// `from` may be reused as soon as this returns.
    unsafe fn upload(&self, to: u64, from: &[u8]) -> Result<()>;
    /// `to` must not be touched until [`Self::wait`] has returned.
    unsafe fn download(&self, to: *mut u8, from: u64, bytes: usize) -> Result<()>;
    /// `argument` holds the kernel's only parameter.
    unsafe fn launch(&self, kernel: &Kernel, blocks: u32, argument: &[u8]) -> Result<()>;
    /// Blocks until all queued work has run.
    fn wait(&self) -> Result<()>;

    /// Blocks until the work of all streams has run, those of other libraries too.
    fn wait_for_device(&self) -> Result<()>;
    /// Whether the device can read this host memory directly.
    fn is_pinned(&self, address: *const u8) -> bool;
    /// Initialized host memory that is pinned for every device, and is never freed.
    fn pin(&self, bytes: usize) -> Result<*mut u8>;
    /// The pinned blocks of this device.
    fn staging(&self) -> &'static Staging;
    /// `from` must be pinned, and must not change until the copy has run.
    unsafe fn upload_pinned(&self, to: u64, from: &[u8]) -> Result<()>;

    /// A new event, which happens when the work queued so far has run. The methods below need one that is alive.
    fn record(&self) -> Result<u64>;
    unsafe fn has_happened(&self, event: u64) -> bool;
    unsafe fn wait_for(&self, event: u64) -> Result<()>;
    /// Blocks until `event` has happened and `to` is filled, whatever else is queued.
    unsafe fn download_after(&self, event: u64, to: &mut [u8], from: u64) -> Result<()>;
    unsafe fn destroy(&self, event: u64);
}
