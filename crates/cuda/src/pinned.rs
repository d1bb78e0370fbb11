//! Blocks of pinned host memory for callers to fill, so that what they read crosses the bus with no other copy.

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::Stream;

/// Pinning is slow and the memory is never freed, so every block of the process is used again. Any GPU can read any.
struct Pool {
    free: Vec<&'static mut [u8]>,
    lent_bytes: usize,
}

fn pool() -> MutexGuard<'static, Pool> {
    static POOL: Mutex<Pool> = Mutex::new(Pool { free: Vec::new(), lent_bytes: 0 });
    POOL.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Pinned memory. [`Stream::write`] and [`Stream::upload`] copy straight from it, and are done with it when they return.
pub struct PinnedBlock(&'static mut [u8]);

impl Stream {
    /// A block of at least this size, with any contents. `None` if no more can be pinned, or that would put more than
    /// `most_lent` bytes in use.
    pub fn pinned_block(&self, bytes: usize, most_lent: usize) -> Option<PinnedBlock> {
        let mut blocks = pool();
        if let Some(at) = blocks.free.iter().rposition(|block| block.len() >= bytes) {
            let block = blocks.free.swap_remove(at);
            blocks.lent_bytes += block.len();
            return Some(PinnedBlock(block));
        }
        if blocks.lent_bytes + bytes > most_lent {
            return None;
        }
        blocks.lent_bytes += bytes;
        drop(blocks);
        let Ok(start) = self.backend.pin(bytes) else {
            pool().lent_bytes -= bytes;
            return None;
        };
        // SAFETY: the memory is new and initialized, has this size and is never freed.
        Some(PinnedBlock(unsafe { std::slice::from_raw_parts_mut(start, bytes) }))
    }
}

impl AsRef<[u8]> for PinnedBlock {
    fn as_ref(&self) -> &[u8] {
        self.0
    }
}

impl AsMut<[u8]> for PinnedBlock {
    fn as_mut(&mut self) -> &mut [u8] {
        self.0
    }
}

impl Drop for PinnedBlock {
    fn drop(&mut self) {
        let mut blocks = pool();
        blocks.lent_bytes -= self.0.len();
        blocks.free.push(std::mem::take(&mut self.0));
    }
}
