//! Holds the whole process to `--memory-limit`, and ends a run that is about to pass it.
//!
//! A scan sizes its own work to fit. This catches what it cannot see coming, such as a page or an Arrow batch that another
//! library inflates.

use std::time::Duration;

use indicatif::BinaryBytes;

use crate::{BAD_DATA, report};

const INTERVAL: Duration = Duration::from_millis(2);

/// Below this limit, the memory that the allocator keeps for speed would be too large a part of it.
const ROOMY: usize = 8 << 30;

/// Makes the process give freed memory back at once, and take it in small pages.
fn be_frugal() {
    const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;
    // SAFETY: this stores one word, which mimalloc reads anew whenever it has memory to give back.
    unsafe { libmimalloc_sys::mi_option_set(PURGE_DELAY, 0) };
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(true);
}

/// Watches the process until it ends. That needs Linux.
pub fn watch_memory(limit: usize) {
    if limit < ROOMY {
        be_frugal();
    }
    std::thread::spawn(move || {
        // Memory can grow by a few megabytes between two looks.
        while let Some(bytes) = resident_bytes() {
            if bytes > limit / 16 * 15 {
                protolane_io::remove_partial_files();
                report(&format!(
                    "error: this input needs more memory than the --memory-limit of {}",
                    BinaryBytes(limit as u64)
                ));
                std::process::exit(BAD_DATA.into());
            }
            std::thread::sleep(INTERVAL);
        }
    });
}

fn resident_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?.split_whitespace().next()?;
    Some(kibibytes.parse::<usize>().ok()? << 10)
}
