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
        let with_these = |used: usize| used.checked_add(bytes).filter(|&total| total <= allowance.limit);
        allowance.used.fetch_update(Relaxed, Relaxed, with_these).map_err(|_| DeviceError::no_room_for(bytes))?;
        let address = backend.allocate(bytes).inspect_err(|_| _ = allowance.used.fetch_sub(bytes, Relaxed))?;
        Ok(Self { backend: backend.clone(), allowance: allowance.clone(), address, bytes })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: this backend made the allocation, and its last buffer is gone.
        unsafe { self.backend.free(self.address, self.bytes) };
        self.allowance.used.fetch_sub(self.bytes, Relaxed);
    }
}
