//! Reads the next chunk on a thread of its own, while the last one is decoded.

use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::{Duration, Instant};

use protolane_io::Chunk;
use rayon::Yield;

use super::ScanHandle;
use crate::{Error, ErrorKind, Result};

/// What a read gave, with `None` at the end, and how long it took.
type Read = (Option<protolane_io::Result<Chunk>>, Duration);

pub(super) struct Reader(Receiver<Read>);

impl Reader {
    /// The thread ends with the chunks or once this is dropped. It is never joined, since it may be blocked on a pipe.
    pub fn start(mut chunks: Box<dyn Iterator<Item = protolane_io::Result<Chunk>> + Send>) -> Result<Self> {
        let (sender, receiver) = sync_channel(0);
        let read_all = move || {
            loop {
                let started = Instant::now();
                let chunk = chunks.next();
                let is_last = chunk.is_none();
                if sender.send((chunk, started.elapsed())).is_err() || is_last {
                    return;
                }
            }
        };
        std::thread::Builder::new()
            .name("protolane-read".into())
            .spawn(read_all)
            .map_err(|error| Error::new(ErrorKind::Io, error))?;
        Ok(Self(receiver))
    }

    pub fn next(&self, handle: &ScanHandle) -> Result<Read> {
        loop {
            handle.check()?;
            // On a thread of a pool, the reader may need this very thread.
            let patience = match rayon::yield_now() {
                Some(Yield::Executed) => 0,
                Some(Yield::Idle) => 1,
                None => 50,
            };
            match self.0.recv_timeout(Duration::from_millis(patience)) {
                Ok(read) => return Ok(read),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Error::new(ErrorKind::Internal, "reading stopped before the input's end"));
                }
            }
        }
    }
}
