//! The file of bad rows.

use std::io::Write;
use std::path::{Path, PathBuf};

use base64::Engine;
use protolane_io::{AtomicFile, IoError};
use serde_json::json;

use crate::error::Public;
use crate::{BadRow, Result};

pub(super) struct Rejects {
    file: AtomicFile,
    path: PathBuf,
}

impl Rejects {
    pub fn create(path: &Path, replace: bool) -> Result<Self> {
        Ok(Self { file: AtomicFile::create(path, replace).public()?, path: path.to_owned() })
    }

    pub fn add(&mut self, bad: &BadRow, bytes: &[u8]) -> Result<()> {
        let line = json!({
            "file": bad.file,
            "row": bad.row,
            "file_offset": bad.file_offset,
            "offset": bad.offset,
            "path": bad.path,
            "error": bad.cause,
            "data": base64::prelude::BASE64_STANDARD.encode(bytes),
        });
        writeln!(self.file, "{line}").map_err(|error| IoError::file(self.path.display(), error)).public()
    }

    pub fn commit(self) -> Result<()> {
        self.file.commit().public().map(drop)
    }
}
