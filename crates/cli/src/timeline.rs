//! `--timeline`: the `tracing` spans of a run, as a trace that Perfetto and Chrome show.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use protolane_io::{AtomicFile, IoError};
use tracing_chrome::{ChromeLayerBuilder, FlushGuard};
use tracing_subscriber::layer::SubscriberExt;

use crate::{BUG, Failure, Outcome};

/// Records the spans of all threads. Its file appears only at [`Self::finish`].
pub struct Timeline {
    /// Dropping this ends the trace, and waits for the thread that writes it.
    recording: FlushGuard,
    file: SharedFile,
    path: PathBuf,
}

impl Timeline {
    pub fn start(path: &Path) -> Outcome<Self> {
        let file = SharedFile(Arc::new(Mutex::new(Ok(AtomicFile::create(path, true)?))));
        let (layer, recording) =
            ChromeLayerBuilder::new().writer(file.clone()).include_args(true).include_locations(false).build();
        tracing::subscriber::set_global_default(tracing_subscriber::registry().with(layer))
            .map_err(|error| Failure::new(BUG, &format!("the timeline cannot start: {error}")))?;
        Ok(Self { recording, file, path: path.to_owned() })
    }

    pub fn finish(self) -> Outcome {
        drop(self.recording);
        let file = std::mem::replace(&mut *self.file.lock(), Err(io::Error::other("the timeline has ended")));
        file.map_err(|error| IoError::file(self.path.display(), error))?.commit()?;
        Ok(())
    }
}

/// The file, or the first error in writing it. The trace's writer would panic at an error, so it is told of none.
#[derive(Clone)]
struct SharedFile(Arc<Mutex<io::Result<AtomicFile>>>);

impl SharedFile {
    fn lock(&self) -> MutexGuard<'_, io::Result<AtomicFile>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Write for SharedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut state = self.lock();
        if let Ok(file) = &mut *state
            && let Err(error) = file.write_all(bytes)
        {
            *state = Err(error);
        }
        Ok(bytes.len())
    }

    /// The file is flushed when it is committed.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
