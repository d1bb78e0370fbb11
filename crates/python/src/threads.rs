//! The pools that parallel loops run on. A forked child never uses `rayon`'s global one, which may have lost its threads.

use std::sync::OnceLock;

use protolane_io::PerProcess;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::failure::{Failure, Outcome};
use crate::fork::is_child;

/// That of a main thread, for work that would otherwise run there.
pub const STACK_BYTES: usize = 8 << 20;

pub enum Threads {
    Global,
    /// What a child has in its place.
    OfChild(&'static ThreadPool),
    Own(ThreadPool),
}

/// With a count of 0 it has a thread for each core.
fn start_pool(count: usize) -> Outcome<ThreadPool> {
    ThreadPoolBuilder::new().num_threads(count).stack_size(STACK_BYTES).build().map_err(Failure::usage)
}

impl Threads {
    /// A pool of its own when a count of threads is given, and otherwise the shared one.
    pub fn new(count: Option<usize>) -> Outcome<Self> {
        match count {
            Some(count) => Ok(Self::Own(start_pool(count)?)),
            None => Self::shared(),
        }
    }

    /// For work that waits for no other.
    pub fn shared() -> Outcome<Self> {
        static POOL: PerProcess<OnceLock<ThreadPool>> = PerProcess::new();
        if !is_child() {
            return Ok(Self::Global);
        }
        if let Some(pool) = POOL.get().get() {
            return Ok(Self::OfChild(pool));
        }
        let pool = start_pool(0)?;
        Ok(Self::OfChild(POOL.get().get_or_init(|| pool)))
    }

    /// For work that may wait for long, and so must not take a thread of the shared pool.
    pub fn for_waiting() -> Outcome<Self> {
        Ok(if is_child() { Self::Own(start_pool(0)?) } else { Self::Global })
    }

    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        match self {
            Self::Global => work(),
            Self::OfChild(pool) => pool.install(work),
            Self::Own(pool) => pool.install(work),
        }
    }
}
