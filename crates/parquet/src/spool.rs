//! Bytes that wait for the end of a file.

use std::io::{Error, Read, Result, Seek, SeekFrom, Write};

use tempfile::SpooledTempFile;

/// Its errors name the temporary folder, so that they are not taken for the output's.
pub struct Spool(SpooledTempFile);

impl Spool {
    /// Past this size it moves from memory to a temporary file.
    pub fn new(bytes: usize) -> Self {
        Self(SpooledTempFile::new(bytes))
    }
}

fn explain(error: Error) -> Error {
    Error::new(
        error.kind(),
        format!("cannot keep its metadata in {} (TMPDIR): {}", std::env::temp_dir().display(), error.kind()),
    )
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        self.0.write(bytes).map_err(explain)
    }

    fn flush(&mut self) -> Result<()> {
        self.0.flush().map_err(explain)
    }
}

impl Read for Spool {
    fn read(&mut self, bytes: &mut [u8]) -> Result<usize> {
        self.0.read(bytes).map_err(explain)
    }
}

impl Seek for Spool {
    fn seek(&mut self, to: SeekFrom) -> Result<u64> {
        self.0.seek(to).map_err(explain)
    }
}
