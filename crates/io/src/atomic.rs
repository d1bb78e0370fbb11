//! Files that appear under their name only when complete.

use std::io::{self, BufWriter, ErrorKind, IoSlice, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use tempfile::NamedTempFile;

use crate::{IoError, Result, lock};

/// A file that is written beside its destination, and removed if it is dropped before [`Self::commit`].
#[derive(Debug)]
pub struct AtomicFile {
    writer: BufWriter<NamedTempFile>,
    path: PathBuf,
    replace: bool,
    written: u64,
    _listed: Listed,
}

/// The files and folders that are being written.
static PARTIAL: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Keeps a name among the partial ones.
#[derive(Debug)]
pub(crate) struct Listed(PathBuf);

impl Listed {
    pub fn new(path: &Path) -> Self {
        lock(&PARTIAL).push(path.to_owned());
        Self(path.to_owned())
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        lock(&PARTIAL).retain(|other| *other != self.0);
    }
}

/// Removes all files and folders that are being written, for a process that is about to end without unwinding.
pub fn remove_partial_files() {
    for path in lock(&PARTIAL).iter() {
        let _ = if path.is_dir() { std::fs::remove_dir_all(path) } else { std::fs::remove_file(path) };
    }
}

pub(crate) fn partial_name() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".protolane-").suffix(".partial");
    builder
}

fn exists(path: &Path) -> IoError {
    IoError::Usage(format!("{} exists; `.force()` replaces it", path.display()))
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Where a path leads, whether or not a file is there yet.
fn resolve(path: &Path) -> Option<PathBuf> {
    path.canonicalize().ok().or_else(|| Some(folder_of(path).canonicalize().ok()?.join(path.file_name()?)))
}

/// Whether two paths lead to one place.
pub fn is_same_file(first: &Path, second: &Path) -> bool {
    resolve(first).is_some_and(|first| Some(first) == resolve(second))
}

/// Whether `path` leads to `folder`, or to a place in it.
pub fn is_inside(path: &Path, folder: &Path) -> bool {
    resolve(folder).is_some_and(|folder| resolve(path).is_some_and(|path| path.starts_with(folder)))
}

impl AtomicFile {
    /// Starts a file. Unless `replace` is set, an existing one is an error, now and at the commit.
    pub fn create(path: &Path, replace: bool) -> Result<Self> {
        match path.metadata() {
            Ok(metadata) if !metadata.is_file() => {
                return Err(IoError::Usage(format!("{} is not a regular file", path.display())));
            }
            Ok(_) if !replace => return Err(exists(path)),
            _ => {}
        }
        let mut builder = partial_name();
        #[cfg(unix)]
        builder.permissions(
            path.metadata().map_or(std::os::unix::fs::PermissionsExt::from_mode(0o666), |old| old.permissions()),
        );
        // Through a link, the file that it points to is replaced.
        let path = if path.is_symlink() { path.canonicalize().unwrap_or(path.to_owned()) } else { path.to_owned() };
        let file = builder.tempfile_in(folder_of(&path));
        let file = file
            .map_err(|error| IoError::file(path.display(), format!("cannot write in its folder: {}", error.kind())))?;
        let _listed = Listed::new(file.path());
        Ok(Self { writer: BufWriter::with_capacity(1 << 16, file), path, replace, written: 0, _listed })
    }

    /// Puts the file in place, and gives its size.
    pub fn commit(self) -> Result<u64> {
        let failed = |error| IoError::file(self.path.display(), error);
        let file = self.writer.into_inner().map_err(|error| failed(error.into_error()))?;
        file.as_file().sync_all().map_err(failed)?;
        match if self.replace { file.persist(&self.path) } else { file.persist_noclobber(&self.path) } {
            Ok(_) => Ok(self.written),
            Err(error) if error.error.kind() == ErrorKind::AlreadyExists => Err(exists(&self.path)),
            Err(error) => Err(failed(error.error)),
        }
    }
}

impl Write for AtomicFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes).inspect(|&count| self.written += count as u64)
    }

    fn write_vectored(&mut self, pieces: &[IoSlice]) -> io::Result<usize> {
        // A temporary file itself would take one piece at a time.
        self.writer.flush()?;
        self.writer.get_ref().as_file().write_vectored(pieces).inspect(|&count| self.written += count as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}
