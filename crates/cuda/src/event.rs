//! Points in a stream's order.

use std::sync::Arc;

use crate::backend::Backend;
use crate::{DeviceBuffer, Result};

/// Happens when the work that was queued before it has run.
pub struct Event {
    backend: Arc<dyn Backend>,
    handle: u64,
}

impl Event {
    pub(crate) fn record(backend: &Arc<dyn Backend>) -> Result<Self> {
        Ok(Self { handle: backend.record()?, backend: backend.clone() })
    }

    /// The `CUevent`, which lives as long as this value.
    pub fn handle(&self) -> u64 {
        self.handle
    }

    /// Whether it has happened. This never blocks.
    pub fn has_happened(&self) -> bool {
        // SAFETY: the event lives until this value is dropped.
        unsafe { self.backend.has_happened(self.handle) }
    }

    pub(crate) fn wait(&self) -> Result<()> {
        // SAFETY: the event lives until this value is dropped.
        unsafe { self.backend.wait_for(self.handle) }
    }

    pub(crate) fn then_download(&self, to: &mut [u8], from: &DeviceBuffer) -> Result<()> {
        assert!(to.len() <= from.len());
        // SAFETY: the event is alive, and `from` has the bytes and is held until the copy is done.
        unsafe { self.backend.download_after(self.handle, to, from.address()) }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: this is the event's only owner.
        unsafe { self.backend.destroy(self.handle) }
    }
}

impl std::fmt::Debug for Event {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Event({:#x})", self.handle)
    }
}
