//! Reads pipes without being stuck in them.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::OFlags;

/// How long a read waits for bytes.
const PATIENCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };

/// Tells those who wait for input to give up. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct StopFlag(pub(crate) Arc<AtomicBool>);

impl StopFlag {
    /// Raises it for good.
    pub fn raise(&self) {
        self.0.store(true, Relaxed);
    }

    /// Whether it has been raised.
    pub fn is_raised(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// Anything but a regular file. A read fails with [`ErrorKind::WouldBlock`] when nothing comes for a moment.
pub(crate) struct Pipe(File);

impl Pipe {
    /// `None` is standard input. This does not wait for a named pipe to have a writer.
    pub fn open(path: Option<&Path>) -> io::Result<Self> {
        let file = match path {
            Some(path) => File::options().read(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(path)?,
            None => io::stdin().as_fd().try_clone_to_owned()?.into(),
        };
        Ok(Self(file))
    }
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&PATIENCE))? {
            0 => Err(ErrorKind::WouldBlock.into()),
            _ => self.0.read(buffer),
        }
    }
}

/// A pipe that is the caller's own reader. Like any other, it should fail with [`ErrorKind::WouldBlock`] and not wait long.
/// Clones share it.
#[derive(Clone)]
pub struct GivenReader(Arc<Mutex<dyn Read + Send>>);

impl GivenReader {
    /// Shares `reader`.
    pub fn new(reader: impl Read + Send + 'static) -> Self {
        Self(Arc::new(Mutex::new(reader)))
    }
}

impl Read for GivenReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).read(buffer)
    }
}

impl std::fmt::Debug for GivenReader {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("GivenReader")
    }
}

/// Waits for a pipe's bytes until the flag is raised, for readers that cannot go on after an error.
pub(crate) struct Patient<R>(pub R, pub StopFlag);

impl<R: Read> Read for Patient<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !self.1.is_raised() {
            match self.0.read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                outcome => return outcome,
            }
        }
        Err(io::Error::other("the run has stopped"))
    }
}
