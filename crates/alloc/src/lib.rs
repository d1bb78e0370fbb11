//! The allocator of the command, the Python package and the Java API, and its settings under a memory limit.
//!
//! Batches allocate and free many buffers of every size, on many threads, which mimalloc does well. It gains some of
//! that speed by keeping freed memory for a while and by taking memory in huge pages. Both count against a limit.

use std::ffi::c_long;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use mimalloc::MiMalloc as Allocator;

/// From this limit on, the memory that the allocator keeps for speed is a small part of it.
const LARGE_LIMIT: usize = 8 << 30;
/// mimalloc's option for how many milliseconds it keeps freed memory.
const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;

/// Keeps freed memory for ten seconds, for a process that does nothing but convert. A row group's columns are then not
/// given back just before the next one needs as much.
pub fn keep_freed_memory() {
    Settings { purge_delay: 10_000, ..Settings::current() }.apply();
}

/// While any of these lives, the process gives freed memory back at once, and takes memory in small pages.
#[derive(Debug)]
#[must_use = "the settings last until it is dropped"]
pub struct LowMemoryMode(());

/// How many hold the mode, and the settings to return to after the last.
static HOLDERS: Mutex<(usize, Settings)> = Mutex::new((0, Settings::LOW_MEMORY));

fn holders() -> MutexGuard<'static, (usize, Settings)> {
    HOLDERS.lock().unwrap_or_else(PoisonError::into_inner)
}

impl LowMemoryMode {
    /// Enters the mode, if there is a limit that is small enough to need it.
    pub fn for_limit(limit: Option<usize>) -> Option<Self> {
        if limit? >= LARGE_LIMIT {
            return None;
        }
        let (count, earlier) = &mut *holders();
        if *count == 0 {
            *earlier = Settings::current();
            // SAFETY: this takes no pointer, and only gives back memory that is free.
            unsafe { libmimalloc_sys::mi_collect(true) };
            Settings::LOW_MEMORY.apply();
        }
        *count += 1;
        Some(Self(()))
    }
}

impl Drop for LowMemoryMode {
    fn drop(&mut self) {
        let (count, earlier) = &mut *holders();
        *count -= 1;
        if *count == 0 {
            earlier.apply();
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Settings {
    purge_delay: c_long,
    has_huge_pages: bool,
}

impl Settings {
    const LOW_MEMORY: Self = Self { purge_delay: 0, has_huge_pages: false };

    fn current() -> Self {
        #[cfg(target_os = "linux")]
        let has_huge_pages = rustix::thread::transparent_huge_pages_are_disabled() == Ok(false);
        #[cfg(not(target_os = "linux"))]
        let has_huge_pages = false;
        // SAFETY: this reads one word.
        Self { purge_delay: unsafe { libmimalloc_sys::mi_option_get(PURGE_DELAY) }, has_huge_pages }
    }

    fn apply(self) {
        // SAFETY: this stores one word, which mimalloc reads anew whenever it has memory to give back.
        unsafe { libmimalloc_sys::mi_option_set(PURGE_DELAY, self.purge_delay) };
        // A system that refuses this has no huge pages to turn off.
        #[cfg(target_os = "linux")]
        let _ = rustix::thread::disable_transparent_huge_pages(!self.has_huge_pages);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_holder_restores_the_settings() {
        let usual = Settings::current();
        assert_ne!(usual, Settings::LOW_MEMORY);
        assert!(LowMemoryMode::for_limit(None).is_none() && LowMemoryMode::for_limit(Some(LARGE_LIMIT)).is_none());
        let [first, second] = [256 << 20, 1 << 30].map(|limit| LowMemoryMode::for_limit(Some(limit)));
        drop(first);
        assert_eq!(Settings::current(), Settings::LOW_MEMORY);
        drop(second);
        assert_eq!(Settings::current(), usual);
    }
}
