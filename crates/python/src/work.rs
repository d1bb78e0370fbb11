//! Runs work without the GIL, while the calling thread takes part in it. `caller` has the work that it only waits for.

use std::time::{Duration, Instant};

use protolane_pipeline::fork::Step;
use pyo3::prelude::*;

use crate::failure::{Outcome, guarded};
use crate::threads::Threads;

/// Looking for a signal and reporting progress take the GIL, so they are not done more often.
pub const INTERVAL: Duration = Duration::from_millis(50);

/// Runs `work`, which has no parallel loops and holds no lock, on this thread.
pub fn waiting<T: Send>(py: Python, work: impl FnOnce() -> Outcome<T> + Send) -> Outcome<T> {
    py.detach(|| guarded(work))
}

/// Runs `work`, which is short enough for Ctrl-C and a fork to wait for it.
pub fn detached<T: Send>(py: Python, work: impl FnOnce() -> Outcome<T> + Send) -> Outcome<T> {
    waiting(py, || {
        let _step = Step::start();
        Threads::shared()?.run(work)
    })
}

/// Calls `advance` on `threads` until it gives `None`, and otherwise the rows that it has done. Now and then this handles
/// signals, and gives `progress` the sum.
pub fn stepwise(
    py: Python,
    threads: &Threads,
    progress: Option<&Py<PyAny>>,
    mut advance: impl FnMut() -> Outcome<Option<usize>> + Send,
) -> Outcome<()> {
    let mut done = 0;
    loop {
        let for_a_while = || {
            let (_step, started) = (Step::start(), Instant::now());
            while started.elapsed() < INTERVAL {
                let Some(rows) = advance()? else { return Ok(true) };
                done += rows;
            }
            Ok(false)
        };
        if waiting(py, || threads.run(for_a_while))? {
            return Ok(());
        }
        py.check_signals()?;
        if let Some(progress) = progress {
            progress.call1(py, (done,))?;
        }
    }
}
