//! The threads that do all network I/O. Callers wait on a channel, so they may be inside a runtime of their own.

use std::io;
use std::sync::{Mutex, mpsc};

use tokio::runtime::{Builder, Runtime};
use tokio::task::AbortHandle;

use crate::{PerProcess, Task, lock};

/// It is started on first use, and again in a forked child, which has none of its threads.
fn runtime() -> io::Result<&'static Runtime> {
    static STARTED: PerProcess<Mutex<Option<&'static Runtime>>> = PerProcess::new();
    let mut started = lock(STARTED.get());
    if let Some(runtime) = *started {
        return Ok(runtime);
    }
    let threads = (std::thread::available_parallelism().map_or(1, usize::from) / 4).clamp(2, 8);
    let runtime =
        Builder::new_multi_thread().worker_threads(threads).thread_name("protolane-store").enable_all().build()?;
    let runtime = &*Box::leak(Box::new(runtime));
    *started = Some(runtime);
    Ok(runtime)
}

struct Cancels(AbortHandle);

impl Drop for Cancels {
    fn drop(&mut self) {
        self.0.abort();
    }
}

pub(super) fn spawn<T: Send + 'static>(work: impl Future<Output = io::Result<T>> + Send + 'static) -> Task<T> {
    let runtime = match runtime() {
        Ok(runtime) => runtime,
        Err(error) => return Task::finished(Err(error)),
    };
    let (sender, receiver) = mpsc::channel();
    let handle = runtime.spawn(async move {
        let _ = sender.send(work.await);
    });
    Task { outcome: Mutex::new(receiver), _cancels: Some(Box::new(Cancels(handle.abort_handle()))) }
}
