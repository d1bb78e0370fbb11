//! What a stream can be asked to do, and the doing of it.

use std::sync::Arc;
use std::{ptr, slice};

use super::Fault;
use super::kernels::EntryPoint;
use super::memory::Region;

/// An address in device memory, with the region that it lies in.
pub(super) struct Place {
    region: Arc<Region>,
    address: u64,
}

impl Place {
    /// The start of `bytes` bytes, which must lie in one allocation of `device`.
    pub fn new(device: usize, address: u64, bytes: usize) -> Result<Self, Fault> {
        Ok(Self { region: Region::holding(device, address, bytes)?, address })
    }

    fn pointer(&self) -> Result<*mut u8, Fault> {
        self.region.check_usable()?;
        Ok(self.address as *mut u8)
    }
}

pub(super) enum Work {
    Allocate(Arc<Region>),
    Free(Arc<Region>),
    Zero {
        to: Place,
        bytes: usize,
    },
    Copy {
        to: Place,
        from: Place,
        bytes: usize,
    },
    /// Pageable memory is read when the copy is queued.
    Upload {
        to: Place,
        from: Vec<u8>,
    },
    /// Pinned memory is read when the copy runs.
    UploadPinned {
        to: Place,
        from: *const u8,
        bytes: usize,
    },
    Download {
        to: *mut u8,
        from: Place,
        bytes: usize,
    },
    Launch(Launch),
    /// An event is work too: it may happen later than all that came before it.
    Event,
}

// SAFETY: whoever queues a copy leaves its host memory alone until it has run, on whichever thread that is.
unsafe impl Send for Work {}

impl Work {
    /// What a report of a fault calls it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Allocate(_) => "an allocation",
            Self::Free(_) => "a free",
            Self::Zero { .. } => "zeroing",
            Self::Copy { .. } => "a copy",
            Self::Upload { .. } | Self::UploadPinned { .. } => "an upload",
            Self::Download { .. } => "a download",
            Self::Launch(launch) => launch.name,
            Self::Event => "an event",
        }
    }

    /// # Safety
    /// The contract of the `Backend` method that made this work must have been kept.
    pub unsafe fn run(&self, device: usize) -> Result<(), Fault> {
        // SAFETY: each place holds its region, and has room for the bytes. The caller vouches for the rest.
        unsafe {
            match self {
                Self::Allocate(region) => region.make_usable(),
                Self::Free(region) => {
                    region.free();
                    region.check_guards()?;
                }
                Self::Zero { to, bytes } => to.pointer()?.write_bytes(0, *bytes),
                Self::Copy { to, from, bytes } => ptr::copy(from.pointer()?, to.pointer()?, *bytes),
                Self::Upload { to, from } => ptr::copy(from.as_ptr(), to.pointer()?, from.len()),
                Self::UploadPinned { to, from, bytes } => ptr::copy(*from, to.pointer()?, *bytes),
                Self::Download { to, from, bytes } => ptr::copy(from.pointer()?, *to, *bytes),
                Self::Launch(launch) => launch.run(device)?,
                Self::Event => {}
            }
        }
        Ok(())
    }
}

pub(super) struct Launch {
    pub name: &'static str,
    pub entry_point: EntryPoint,
    pub blocks: u32,
    pub threads: u32,
    /// A `Launch` of device.cuh.
    pub argument: Vec<u8>,
}

impl Launch {
    /// # Safety
    /// The argument must be what the kernel expects.
    unsafe fn run(&self, device: usize) -> Result<(), Fault> {
        let _held = self.check_addresses(device)?;
        // SAFETY: by this function's contract.
        unsafe { (self.entry_point)(self.blocks, self.threads, self.argument.as_ptr(), self.argument.len()) };
        Ok(())
    }

    /// Checks each word of the argument and of the jobs that is an address in device memory, and gives those regions.
    /// Addresses that the kernel finds in other tables are not seen.
    fn check_addresses(&self, device: usize) -> Result<Vec<Arc<Region>>, Fault> {
        let argument: Vec<u64> = bytemuck::pod_collect_to_vec(&self.argument);
        // `Tables::add_jobs` puts the jobs' first blocks right after the jobs.
        let (jobs_start, jobs_end) = (argument[0], argument[1]);
        let jobs_bytes = (jobs_end - jobs_start) as usize;
        let table = Place::new(device, jobs_start, jobs_bytes)?;
        // SAFETY: the place holds its region, which has these bytes. Tables start on a multiple of 64.
        let jobs = unsafe { slice::from_raw_parts(table.pointer()?.cast::<u64>(), jobs_bytes / 8) };

        let mut regions = Vec::new();
        for &word in argument.iter().chain(jobs) {
            if let Some(region) = Region::at(word) {
                region.check_device(device)?;
                region.check_usable()?;
                regions.push(region);
            }
        }
        Ok(regions)
    }
}
