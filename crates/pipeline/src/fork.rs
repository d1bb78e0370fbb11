//! Holds work back while the process forks.
//!
//! A child has only the thread that forked. Whatever another thread was in the middle of stays so for ever: a lock of
//! the allocator, or a table that is made on first use. So work is done in short [`Step`]s, and whoever forks waits
//! until none is under way. Neither side waits longer than a moment, since a step may be blocked on its input.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use protolane_io::PerProcess;

use crate::lock;

/// How long a fork waits for steps to end. A step waits twice as long for the fork.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Gate {
    counts: Mutex<Counts>,
    changed: Condvar,
}

#[derive(Default)]
struct Counts {
    steps: usize,
    forks: usize,
}

static GATE: PerProcess<Gate> = PerProcess::new();

/// Work that a fork should not cut short. It lasts until this is dropped.
pub struct Step(&'static Gate);

impl Step {
    /// Waits for any fork that is about to happen.
    pub fn start() -> Self {
        let gate = GATE.get();
        let waited = gate.changed.wait_timeout_while(lock(&gate.counts), 2 * PATIENCE, |counts| counts.forks > 0);
        let (mut counts, _) = waited.unwrap_or_else(PoisonError::into_inner);
        counts.steps += 1;
        Self(gate)
    }
}

impl Drop for Step {
    fn drop(&mut self) {
        let mut counts = lock(&self.0.counts);
        counts.steps -= 1;
        if counts.forks > 0 {
            self.0.changed.notify_all();
        }
    }
}

/// Waits for the steps that are under way, and holds new ones back until [`resume`].
pub fn pause() {
    let gate = GATE.get();
    let mut counts = lock(&gate.counts);
    counts.forks += 1;
    drop(gate.changed.wait_timeout_while(counts, PATIENCE, |counts| counts.steps > 0));
}

/// For the parent, after the fork. A child starts with nothing held back.
pub fn resume() {
    let gate = GATE.get();
    let mut counts = lock(&gate.counts);
    counts.forks = counts.forks.saturating_sub(1);
    gate.changed.notify_all();
}
