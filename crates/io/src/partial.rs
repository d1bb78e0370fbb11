//! The hidden files and folders that outputs are written to, and their removal when a run does not finish.
//!
//! A run holds a lock on each of its own, which the system lets go of however the process ends. So one that can be
//! locked has been abandoned.

use std::fs::{self, DirEntry, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, Once};
use std::time::Duration;

pub(crate) use protolane_store::sync_folder;

use crate::paths::{folder_of, follow_links};
use crate::{PerProcess, is_inside, is_url, lock};

const PREFIX: &str = ".protolane-";
const SUFFIX: &str = ".partial";
/// A lock may not show on another machine that shares the folder. What such a machine wrote must be this old too.
const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 60 * 60);

/// Starts the names of all processes that share this kernel, and so are sure to see each other's locks.
static OWN_PREFIX: LazyLock<Option<String>> = LazyLock::new(|| {
    let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(format!("{PREFIX}{}-", boot_id.get(..8)?))
});

/// The files and folders that this process is writing.
static CLAIMED: PerProcess<Mutex<Vec<PathBuf>>> = PerProcess::new();

/// Marks a partial file or folder as that of a live run, until it is dropped.
#[derive(Debug)]
pub(crate) struct Claim {
    path: PathBuf,
    locked: File,
}

impl Claim {
    /// Has `make` create a partial file or folder, and give it with its path and a handle to it.
    pub fn new<T>(make: impl Fn(&mut tempfile::Builder) -> io::Result<(T, PathBuf, File)>) -> io::Result<(T, Self)> {
        const ATTEMPTS: usize = 8;
        let mut builder = tempfile::Builder::new();
        builder.prefix(OWN_PREFIX.as_deref().unwrap_or(PREFIX)).suffix(SUFFIX);
        let mut claimed = lock(CLAIMED.get());
        // Until it is locked, another run may take it for abandoned and remove it.
        for _ in 0..ATTEMPTS {
            let (partial, path, locked) = match make(&mut builder) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                made => made?,
            };
            // Where locks do not work, no other run gets one either, and so none removes it.
            while locked.lock().is_err_and(|error| error.kind() == ErrorKind::Interrupted) {}
            if path.exists() {
                claimed.push(path.clone());
                return Ok((partial, Self { path, locked }));
            }
        }
        Err(ErrorKind::NotFound.into())
    }

    /// Gives it the mode of what it will replace, and the owner and group where that is allowed.
    pub fn inherit(&self, old: &Metadata) {
        // Only root may give a file away, and others only to their own groups. Some file systems have no modes.
        let _ = fchown(&self.locked, None, Some(old.gid()));
        let _ = fchown(&self.locked, Some(old.uid()), None);
        let _ = self.locked.set_permissions(old.permissions());
    }

    /// Runs `rename` at a time when [`remove_partial_files`] is not half done with this one.
    pub fn put_in_place<T>(&self, rename: impl FnOnce() -> T) -> T {
        let _claimed = lock(CLAIMED.get());
        rename()
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        lock(CLAIMED.get()).retain(|other| *other != self.path);
    }
}

fn remove(path: &Path) {
    let _ = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
}

/// Removes all files and folders that are being written, for a process that is about to end without unwinding. A thread
/// that then starts or finishes one waits for that end.
pub fn remove_partial_files() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let claimed = lock(CLAIMED.get());
        for path in claimed.iter() {
            remove(path);
        }
        protolane_store::abort_own_uploads();
        std::mem::forget(claimed);
    });
}

/// Removes what dead runs left beside `destination`, unless it is or holds one of the `spared` files.
pub fn remove_abandoned_beside(destination: &Path, spared: &[PathBuf]) {
    if is_url(destination) {
        return;
    }
    let Ok(entries) = follow_links(destination).and_then(|path| folder_of(&path).read_dir()) else { return };
    for entry in entries.flatten() {
        let path = entry.path();
        if !may_be_abandoned(&entry) || spared.iter().any(|other| is_inside(other, &path)) {
            continue;
        }
        if let Ok(file) = File::open(&path)
            && file.try_lock_shared().is_ok()
        {
            remove(&path);
        }
    }
}

fn may_be_abandoned(entry: &DirEntry) -> bool {
    let name = entry.file_name();
    let Some(text) = name.to_str().filter(|text| text.starts_with(PREFIX) && text.ends_with(SUFFIX)) else {
        return false;
    };
    let Ok(metadata) = entry.metadata() else { return false };
    let is_claimed = lock(CLAIMED.get()).iter().any(|own| own.file_name() == Some(&name));
    let is_from_here = OWN_PREFIX.as_ref().is_some_and(|prefix| text.starts_with(prefix));
    let is_old = metadata.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age > ABANDONED_AFTER));
    (metadata.is_file() || metadata.is_dir()) && !is_claimed && (is_from_here || is_old)
}
