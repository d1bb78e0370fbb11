//! The calling thread, while it waits for work on another. It handles signals, reports progress and reads file objects.
//!
//! No other thread runs Python code, so a file object is used only during a call, and by the thread that made that.

use std::io::{self, Cursor, ErrorKind, Read};
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use protolane::ScanHandle;
use protolane_io::{GivenReader, StopFlag};
use protolane_pipeline::fork::Step;
use protolane_pipeline::lock;
use pyo3::prelude::*;

use crate::failure::{Failure, Outcome, guarded};
use crate::threads::{STACK_BYTES, Threads};
use crate::work::{INTERVAL, waiting};

/// How long Ctrl-C waits for opening to stop. A request that cannot be stopped is then left to end by itself.
const GRACE: Duration = Duration::from_millis(500);

enum Event {
    /// Some work has ended, though perhaps not that of this call.
    Ended,
    /// The next bytes of the input at this index are wanted.
    Read(usize, Sender<Vec<u8>>),
}

pub struct Caller {
    /// Is given an input's index, and gives its next bytes, or none at its end.
    read: Option<Py<PyAny>>,
    /// Is given the bytes that have been read, and their total if that is known.
    progress: Option<Py<PyAny>>,
    sender: Sender<Event>,
    events: Mutex<Receiver<Event>>,
    last_attended: Mutex<Instant>,
}

impl Caller {
    pub fn new(read: Option<Py<PyAny>>, progress: Option<Py<PyAny>>) -> Self {
        let (sender, events) = channel();
        Self { read, progress, sender, events: Mutex::new(events), last_attended: Mutex::new(Instant::now()) }
    }

    /// The bytes of the file object that is the input at `index`.
    pub fn reader(&self, index: usize) -> GivenReader {
        GivenReader::new(FileObject { index, caller: self.sender.clone(), bytes: Bytes::Held(Cursor::default()) })
    }

    /// Waits for `work`, which leaves nothing behind when its result is dropped. Its flag is raised at an exception.
    pub fn open<T: Send + 'static>(
        &self,
        py: Python,
        work: impl FnOnce(StopFlag) -> Outcome<T> + Send + 'static,
    ) -> Outcome<T> {
        let stop = StopFlag::default();
        let own = stop.clone();
        let work = move || {
            let _step = Step::start();
            Threads::for_waiting()?.run(|| work(own))
        };
        self.wait_for(py, None, || stop.raise(), GRACE, work)
    }

    /// Waits for `work` on a scan. At an exception the scan is cancelled, and this waits for it to clean up.
    pub fn run<T: Send + 'static>(
        &self,
        py: Python,
        scan: &ScanHandle,
        work: impl FnOnce() -> Outcome<T> + Send + 'static,
    ) -> Outcome<T> {
        self.wait_for(py, Some(scan), || scan.cancel(), Duration::MAX, work)
    }

    pub fn report(&self, py: Python, scan: &ScanHandle) -> PyResult<()> {
        if let Some(progress) = &self.progress {
            progress.call1(py, (scan.bytes_read(), scan.total_bytes()))?;
        }
        Ok(())
    }

    fn wait_for<T: Send + 'static>(
        &self,
        py: Python,
        scan: Option<&ScanHandle>,
        cancel: impl FnOnce() + Send,
        grace: Duration,
        work: impl FnOnce() -> Outcome<T> + Send + 'static,
    ) -> Outcome<T> {
        waiting(py, || {
            let ((sender, outcomes), wake) = (channel(), self.sender.clone());
            let work = move || {
                drop(sender.send(guarded(work)));
                drop(wake.send(Event::Ended));
            };
            std::thread::Builder::new().stack_size(STACK_BYTES).spawn(work).map_err(Failure::usage)?;
            loop {
                if let Ok(outcome) = outcomes.try_recv() {
                    return outcome;
                }
                // A read that fails stays unanswered until the work has ended, so nothing takes it for a broken file.
                let event = lock(&self.events).recv_timeout(INTERVAL).ok();
                if let Err(exception) = self.attend(event.as_ref(), scan) {
                    cancel();
                    drop(outcomes.recv_timeout(grace));
                    return Err(exception.into());
                }
            }
        })
    }

    fn attend(&self, event: Option<&Event>, scan: Option<&ScanHandle>) -> PyResult<()> {
        if let (Some(Event::Read(index, reply)), Some(read)) = (event, &self.read) {
            let bytes = Python::attach(|py| PyResult::Ok(read.call1(py, (index,))?.extract::<&[u8]>(py)?.to_vec()))?;
            drop(reply.send(bytes));
        }
        if lock(&self.last_attended).elapsed() < INTERVAL {
            return Ok(());
        }
        *lock(&self.last_attended) = Instant::now();
        Python::attach(|py| {
            py.check_signals()?;
            scan.map_or(Ok(()), |scan| self.report(py, scan))
        })
    }
}

/// A pipe whose bytes the caller reads.
struct FileObject {
    index: usize,
    caller: Sender<Event>,
    bytes: Bytes,
}

enum Bytes {
    Held(Cursor<Vec<u8>>),
    Requested(Receiver<Vec<u8>>),
    Ended,
}

impl Read for FileObject {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            self.bytes = match &mut self.bytes {
                Bytes::Ended => return Ok(0),
                Bytes::Held(bytes) if bytes.position() < bytes.get_ref().len() as u64 => return bytes.read(buffer),
                Bytes::Held(_) => {
                    let (reply, answer) = channel();
                    drop(self.caller.send(Event::Read(self.index, reply)));
                    Bytes::Requested(answer)
                }
                Bytes::Requested(answer) => match answer.recv_timeout(INTERVAL) {
                    Ok(bytes) if bytes.is_empty() => Bytes::Ended,
                    Ok(bytes) => Bytes::Held(Cursor::new(bytes)),
                    Err(RecvTimeoutError::Timeout) => return Err(ErrorKind::WouldBlock.into()),
                    Err(RecvTimeoutError::Disconnected) => return Err(io::Error::other("the run has stopped")),
                },
            };
        }
    }
}
