//! Ends a run that is about to pass `--memory-limit`.
//!
//! A scan sizes its own work to fit. This catches what it cannot see coming, such as a page or an Arrow batch that another
//! library inflates.

use std::time::Duration;

use indicatif::BinaryBytes;

use crate::{BAD_DATA, report};

const INTERVAL: Duration = Duration::from_millis(2);

/// Watches the process until it ends. That needs Linux.
pub fn watch_memory(limit: usize) {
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

/// The memory that no file backs.
fn resident_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("RssAnon:"))?.split_whitespace().next()?;
    Some(kibibytes.parse::<usize>().ok()? << 10)
}
