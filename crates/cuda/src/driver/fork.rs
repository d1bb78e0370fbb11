//! Keeps a forked child away from a driver that its parent has started, which cannot serve it and may hang or crash.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::{DeviceError, Result};

pub(super) const ADVICE: &str = "CUDA does not work in a process that was forked after it had started. Start workers with \
                                 `spawn` or `forkserver`, or use `.device(cpu)` in them";

static IS_STARTED: AtomicBool = AtomicBool::new(false);
static IS_INHERITED: AtomicBool = AtomicBool::new(false);

extern "C" fn in_child() {
    IS_INHERITED.store(IS_STARTED.load(Relaxed), Relaxed);
}

/// Runs `start`, which starts the driver and says whether that worked. A fork in the middle of it counts as one after it.
pub(super) fn watch_start(start: impl FnOnce() -> bool) {
    static HANDLER: Once = Once::new();
    HANDLER.call_once(|| {
        // SAFETY: the handler only loads and stores flags, which a child may do.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    });
    IS_STARTED.store(true, Relaxed);
    IS_STARTED.store(start(), Relaxed);
}

/// Every use of the driver comes after this.
pub(super) fn check() -> Result<()> {
    if IS_INHERITED.load(Relaxed) { Err(DeviceError::Unavailable(ADVICE.into())) } else { Ok(()) }
}
