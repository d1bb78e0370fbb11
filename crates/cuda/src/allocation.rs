//! Allocations of device memory, and a limit on their total.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::backend::Backend;
use crate::{DeviceError, Result};

/// How much some streams may hold at once.
pub(crate) struct Allowance {
    pub limit: usize,
    used: AtomicUsize,
}

impl Allowance {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: AtomicUsize::new(0) })
    }

    pub fn left(&self) -> usize {
        self.limit - self.used.load(Relaxed)
    }

    fn take(&self, bytes: usize) -> Result<()> {
        let with_these = |used: usize| used.checked_add(bytes).filter(|&total| total <= self.limit);
        match self.used.fetch_update(Relaxed, Relaxed, with_these) {
            Ok(_) => Ok(()),
            Err(_) => Err(DeviceError::no_room_for(bytes)),
        }
    }

    fn give_back(&self, bytes: usize) {
        self.used.fetch_sub(bytes, Relaxed);
    }
}

/// Freed, in the order of its queue, when it is dropped.
pub(crate) struct Allocation {
    backend: Arc<dyn Backend>,
    allowance: Arc<Allowance>,
    pub address: u64,
    bytes: usize,
}

impl Allocation {
    pub fn new(backend: &Arc<dyn Backend>, allowance: &Arc<Allowance>, bytes: usize) -> Result<Self> {
        allowance.take(bytes)?;
        match backend.allocate(bytes) {
            Ok(address) => Ok(Self { backend: backend.clone(), allowance: allowance.clone(), address, bytes }),
            Err(error) => {
                allowance.give_back(bytes);
                Err(error)
            }
        }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: this backend made the allocation, and its last buffer is gone.
        unsafe { self.backend.free(self.address, self.bytes) };
        self.allowance.give_back(self.bytes);
    }
}
