//! The backend for real GPUs, over the CUDA driver, which is loaded at run time.

mod cache;
mod device;
mod fork;
mod huge_pages;
mod images;
mod nvrtc;
mod process_state;

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUevent, CUresult, CUstream};
use device::Device;
pub use device::{DeviceInfo, devices};
use huge_pages::HugePages;
pub use images::{compile, has_cached_kernels};
pub use nvrtc::look_for_nvrtc_in;

use crate::backend::Backend;
use crate::staging::Staging;
use crate::{DeviceError, Kernel, Program, Result};

fn check(call: &str, status: CUresult) -> Result<()> {
    if status == CUresult::CUDA_ERROR_OUT_OF_MEMORY {
        return Err(DeviceError::OutOfMemory(call.into()));
    }
    status.result().map_err(|error| {
        let text = error.error_string().map(|text| text.to_string_lossy().into_owned()).unwrap_or_default();
        DeviceError::Failed(format!("CUDA {call} failed: {text} ({status:?})"))
    })
}

pub(crate) struct Cuda {
    device: &'static Device,
    stream: CUstream,
    owns_stream: bool,
}

// SAFETY: the driver allows a stream to be used from any thread, and every call makes its context current first.
unsafe impl Send for Cuda {}
// SAFETY: as above; the driver serializes calls on one stream.
unsafe impl Sync for Cuda {}

impl Cuda {
    pub fn open(ordinal: usize, given: Option<CUstream>) -> Result<Self> {
        let device = Device::open(ordinal)?;
        let mut stream = given.unwrap_or(null_mut());
        if given.is_none() {
            let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
            // SAFETY: `stream` is a valid place for the result.
            device.call("stream creation", || unsafe { sys::cuStreamCreate(&mut stream, flags) })?;
        }
        Ok(Self { device, stream, owns_stream: given.is_none() })
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        if self.owns_stream {
            // SAFETY: the stream is ours and no handle to it remains; the driver finishes its queued work first.
            let _ = self.device.call("stream destruction", || unsafe { sys::cuStreamDestroy_v2(self.stream) });
        }
    }
}

impl Backend for Cuda {
    fn device(&self) -> usize {
        self.device.info.ordinal
    }

    fn total_memory(&self) -> usize {
        self.device.info.memory
    }

    fn sibling(&self) -> Result<Option<Arc<dyn Backend>>> {
        if !self.owns_stream {
            return Ok(None);
        }
        Ok(Some(Arc::new(Self::open(self.device(), None)?)))
    }

    fn free_memory(&self) -> Result<usize> {
        self.device.free_memory()
    }

    fn load(&self, programs: &[&'static Program]) -> Result<()> {
        self.device.load(programs)
    }

    fn allocate(&self, bytes: usize) -> Result<u64> {
        let (mut address, pool) = (0, self.device.pool);
        // SAFETY: the pool and the stream are alive, and `address` is a valid place for the result.
        let allocate = || unsafe { sys::cuMemAllocFromPoolAsync(&mut address, bytes, pool, self.stream) };
        match self.device.call("allocation", allocate) {
            Ok(()) => Ok(address),
            Err(DeviceError::OutOfMemory(_)) => Err(DeviceError::no_room_for(bytes)),
            Err(error) => Err(error),
        }
    }

    unsafe fn free(&self, address: u64, _: usize) {
        // SAFETY: by the trait's contract. A failure means a dead context, which the next call reports.
        let _ = self.device.call("free", || unsafe { sys::cuMemFreeAsync(address, self.stream) });
    }

    unsafe fn zero(&self, address: u64, bytes: usize) -> Result<()> {
        // SAFETY: by the trait's contract.
        self.device.call("memset", || unsafe { sys::cuMemsetD8Async(address, 0, bytes, self.stream) })
    }

    unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        // SAFETY: by the trait's contract.
        self.device.call("copy", || unsafe { sys::cuMemcpyDtoDAsync_v2(to, from, bytes, self.stream) })
    }

    unsafe fn upload(&self, to: u64, from: &[u8]) -> Result<()> {
        // SAFETY: by the trait's contract. The driver has read pageable memory by the time that it returns, and
        // pinned memory by the end of the wait below.
        unsafe { self.upload_pinned(to, from) }?;
        if self.device.is_pinned(from.as_ptr()) { self.wait() } else { Ok(()) }
    }

    unsafe fn download(&self, to: *mut u8, from: u64, bytes: usize) -> Result<()> {
        // SAFETY: by the trait's contract.
        self.device.call("download", || unsafe { sys::cuMemcpyDtoHAsync_v2(to.cast(), from, bytes, self.stream) })
    }

    unsafe fn launch(&self, kernel: &Kernel, blocks: u32, argument: &[u8]) -> Result<()> {
        let function = self.device.function(kernel)?;
        let mut parameters = [argument.as_ptr().cast::<c_void>().cast_mut()];
        // SAFETY: by the trait's contract. The driver only reads the parameter, and does so before it returns.
        self.device.call(kernel.name, || unsafe {
            sys::cuLaunchKernel(
                function,
                blocks,
                1,
                1,
                kernel.threads,
                1,
                1,
                0,
                self.stream,
                parameters.as_mut_ptr(),
                null_mut(),
            )
        })
    }

    fn wait(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        self.device.call("stream synchronization", || unsafe { sys::cuStreamSynchronize(self.stream) })
    }

    fn wait_for_device(&self) -> Result<()> {
        // SAFETY: the context is current during the call.
        self.device.call("context synchronization", || unsafe { sys::cuCtxSynchronize() })
    }

    fn is_pinned(&self, address: *const u8) -> bool {
        self.device.is_pinned(address)
    }

    fn pin(&self, bytes: usize) -> Result<*mut u8> {
        // The driver's own allocation is six times as slow, and holds up its other calls meanwhile.
        let pages = HugePages::new(bytes).ok_or_else(|| DeviceError::no_room_for(bytes))?;
        // SAFETY: the range is mapped, and stays so for good if this succeeds.
        let register =
            || unsafe { sys::cuMemHostRegister_v2(pages.start().cast(), bytes, sys::CU_MEMHOSTREGISTER_PORTABLE) };
        if self.device.call("pinning", register).is_ok() {
            return Ok(pages.keep());
        }
        // Some sandboxes let only the driver's own memory be pinned.
        let (mut address, flags) = (null_mut(), sys::CU_MEMHOSTALLOC_PORTABLE);
        // SAFETY: `address` is a valid place for the result, which then has this size.
        unsafe {
            self.device.call("pinned allocation", || sys::cuMemHostAlloc(&mut address, bytes, flags))?;
            address.cast::<u8>().write_bytes(0, bytes);
        }
        Ok(address.cast())
    }

    fn staging(&self) -> &'static Staging {
        &self.device.staging
    }

    unsafe fn upload_pinned(&self, to: u64, from: &[u8]) -> Result<()> {
        // SAFETY: by the trait's contract.
        self.device
            .call("upload", || unsafe { sys::cuMemcpyHtoDAsync_v2(to, from.as_ptr().cast(), from.len(), self.stream) })
    }

    fn record(&self) -> Result<u64> {
        let (mut event, flags) = (null_mut(), sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32);
        // SAFETY: `event` is a valid place for the result.
        self.device.call("event creation", || unsafe { sys::cuEventCreate(&mut event, flags) })?;
        // SAFETY: the event and the stream are alive.
        self.device.call("event recording", || unsafe { sys::cuEventRecord(event, self.stream) })?;
        Ok(event as u64)
    }

    unsafe fn has_happened(&self, event: u64) -> bool {
        let mut status = CUresult::CUDA_ERROR_NOT_READY;
        let _ = self.device.call("event query", || {
            // SAFETY: by the trait's contract.
            status = unsafe { sys::cuEventQuery(event as CUevent) };
            CUresult::CUDA_SUCCESS
        });
        status == CUresult::CUDA_SUCCESS
    }

    unsafe fn wait_for(&self, event: u64) -> Result<()> {
        // SAFETY: by the trait's contract.
        self.device.call("event synchronization", || unsafe { sys::cuEventSynchronize(event as CUevent) })
    }

    unsafe fn download_after(&self, event: u64, to: &mut [u8], from: u64) -> Result<()> {
        /// `CU_STREAM_PER_THREAD`, which has none of our own stream's later work.
        const SIDE: CUstream = 2 as CUstream;
        // SAFETY: by the trait's contract, and the copy has ended when this returns.
        unsafe {
            self.device.call("event wait", || sys::cuStreamWaitEvent(SIDE, event as CUevent, 0))?;
            self.device.call("download", || sys::cuMemcpyDtoHAsync_v2(to.as_mut_ptr().cast(), from, to.len(), SIDE))?;
            self.device.call("stream synchronization", || sys::cuStreamSynchronize(SIDE))
        }
    }

    unsafe fn destroy(&self, event: u64) {
        // SAFETY: by the trait's contract. A failure means a dead context, which the next call reports.
        let _ = self.device.call("event destruction", || unsafe { sys::cuEventDestroy_v2(event as CUevent) });
    }
}
