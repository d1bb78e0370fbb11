//! The threads that encode row groups.

use std::sync::Arc;

use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::encoder::Encoder;
use crate::flight::Flight;

/// Row groups take these in turn.
const MOST_POOLS: usize = 4;
/// Threads that feed a GPU mostly wait.
const MOST_THREADS_FOR_GPU: usize = 4;

/// Who encodes row groups.
#[derive(Clone, Debug)]
pub enum Workers {
    /// The current pool, while the caller waits.
    Current,
    /// This pool or else the global one, while the caller goes on. The caller must not be one of its threads.
    Shared(Option<Arc<ThreadPool>>),
    /// A pool of this many threads for each row group, while the caller goes on.
    ///
    /// In a shared pool, a thread that waits for a short job takes on a long one, and the short one ends late.
    Own(usize),
}

impl Workers {
    pub(crate) fn threads(&self) -> usize {
        match self {
            Self::Shared(Some(pool)) => pool.current_num_threads(),
            Self::Own(threads) => *threads,
            _ => rayon::current_num_threads(),
        }
    }
}

/// The pools that have been started.
#[derive(Default)]
pub(crate) struct Pools([Option<ThreadPool>; MOST_POOLS]);

impl Pools {
    /// Starts `flight` in the background, if the encoder's workers are there and a thread can be had.
    pub fn start(&mut self, encoder: &Arc<Encoder>, flight: &mut Flight, at_once: usize) {
        let threads = match &encoder.settings.workers {
            workers if encoder.gpu.is_some() => workers.threads().min(MOST_THREADS_FOR_GPU),
            Workers::Current => return,
            Workers::Shared(pool) => return flight.start(encoder, pool.as_deref()),
            Workers::Own(threads) => *threads,
        };
        let pool = &mut self.0[flight.ordinal % at_once.min(MOST_POOLS)];
        if pool.as_ref().is_none_or(|pool| pool.current_num_threads() != threads) {
            *pool =
                ThreadPoolBuilder::new().num_threads(threads).thread_name(|_| "protolane-write".into()).build().ok();
        }
        if let Some(pool) = pool {
            flight.start(encoder, Some(pool));
        }
    }
}
