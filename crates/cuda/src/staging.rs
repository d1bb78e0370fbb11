//! A ring of pinned host blocks, through which large copies cross the bus.
//!
//! The driver copies pageable memory at a fifth of the bus's speed, and may block on earlier work while it does.
//! Pinning is slow too, so a few blocks are pinned when first needed, and kept.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

use crate::backend::Backend;
use crate::{Event, Result};

pub(crate) const BLOCK_BYTES: usize = 4 << 20;
/// Once there are this many blocks, a thread waits for one that is in flight.
const ENOUGH_BLOCKS: usize = 48;

#[derive(Default)]
pub(crate) struct Staging(Mutex<Ring>);

#[derive(Default)]
struct Ring {
    /// The blocks that no thread holds, oldest first, each with the end of its last copy.
    blocks: VecDeque<(&'static mut [u8], Option<Event>)>,
    pinned: usize,
}

impl Staging {
    /// A block that no copy uses. `on_wait` is called if that takes a wait.
    pub fn take(&self, backend: &dyn Backend, on_wait: impl FnOnce()) -> Result<&'static mut [u8]> {
        let mut ring = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let is_free = |last_copy: &Option<Event>| last_copy.as_ref().is_none_or(Event::has_happened);
        // The one that was used last is the most likely to be in cache.
        let free = ring.blocks.iter().rposition(|block| is_free(&block.1));
        let chosen = free.or((ring.pinned >= ENOUGH_BLOCKS).then_some(0));
        let Some((block, last_copy)) = chosen.and_then(|at| ring.blocks.remove(at)) else {
            ring.pinned += 1;
            drop(ring);
            let start = backend.pin(BLOCK_BYTES)?;
            // SAFETY: the memory is new and initialized, has this size and is never freed.
            return Ok(unsafe { std::slice::from_raw_parts_mut(start, BLOCK_BYTES) });
        };
        drop(ring);
        if let Some(last_copy) = last_copy.filter(|_| free.is_none()) {
            on_wait();
            last_copy.wait()?;
        }
        Ok(block)
    }

    /// Takes a block back, for use after `last_copy`.
    pub fn put(&self, block: &'static mut [u8], last_copy: Option<Event>) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).blocks.push_back((block, last_copy));
    }
}
