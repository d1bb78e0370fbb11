//! Holds the whole process to `--memory-limit`, and ends a run that is about to pass it.
//!
//! The schema and the scan size their own work to fit. This catches what they cannot see coming, such as rows that grow
//! far beyond the pages of their Parquet file.

use std::time::Duration;

use indicatif::BinaryBytes;
use protolane::options::LEAST_MEMORY_LIMIT;
use protolane_alloc::LowMemoryMode;

use crate::{BAD_DATA, end_now};

const INTERVAL: Duration = Duration::from_millis(2);

/// Watches the process until it ends. That needs Linux.
pub fn watch_memory(limit: usize) {
    // A scan refuses a lower limit, and says why.
    let limit = limit.max(LEAST_MEMORY_LIMIT);
    // The mode lasts as long as the process.
    std::mem::forget(LowMemoryMode::for_limit(Some(limit)));
    std::thread::spawn(move || {
        // Memory can grow by a few megabytes between two looks.
        while let Some(bytes) = resident_bytes() {
            if bytes > limit / 16 * 15 {
                let limit = BinaryBytes(limit as u64);
                end_now(BAD_DATA, &format!("this input needs more memory than the --memory-limit of {limit}"));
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
