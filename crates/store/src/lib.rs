//! Places that hold files under keys: a local folder or, with the feature `buckets`, a prefix in S3, Google Cloud
//! Storage or Azure Blob Storage. The interface has only what all of them can do, so there is no rename.
//!
//! Every call blocks, and has done its retries when it fails. Errors do not name the file: the caller does.

#[cfg(feature = "buckets")]
mod bucket;
mod local;
mod object;
mod per_process;
mod task;
#[cfg(test)]
mod tests;
mod url;

use std::fmt::Debug;
use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
pub use local::sync_folder;
pub use object::{Object, ObjectReader, PIECE_BYTES};
pub use per_process::PerProcess;
pub use task::Task;
use url::Url;
pub use url::{check_url, is_url};

/// Starts the message of every failure to reach a store or to read one version from it. Decompressors and table readers
/// pass on only an error's text, and must not take such a failure for damage in a file.
pub const FAILURE: &str = "store error: ";

/// Whether a message has a [`FAILURE`] that may pass: no reply, or one of a server that is broken or overloaded. It goes
/// by the text, since that is all that some writers pass on.
pub fn tells_of_outage(message: &str) -> bool {
    const CAUSES: [&str; 3] = ["cannot connect to ", "no whole reply came from ", "the server sent more or fewer "];
    const REPLIES: [&str; 8] =
        ["408", "429", "500", "502", "503", "504", "with an error (InternalError)", "with an error (SlowDown)"];
    let Some((_, cause)) = message.split_once(FAILURE) else { return false };
    match cause.strip_prefix("the server answered ") {
        Some(reply) => REPLIES.iter().any(|start| reply.starts_with(start)),
        None => CAUSES.iter().any(|start| cause.starts_with(start)),
    }
}

/// The most memory that one upload to a bucket holds, until it passes 20 GiB.
pub const UPLOAD_MEMORY: usize = 32 << 20;

/// A file in a store, as it was at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Its name below the store's root, with `/` between the parts.
    pub key: String,
    /// Its length in bytes.
    pub size: u64,
    /// Changes when the content does.
    pub version: String,
}

/// The files below a folder or prefix.
pub trait Store: Debug + Send + Sync {
    /// The path or URL of a key.
    fn locate(&self, key: &str) -> PathBuf;

    /// All finished files at any depth below `folder`, in order of key. The root is `""`.
    fn list(&self, folder: &str) -> io::Result<Vec<Entry>>;

    /// As [`Self::list`], for the keys that start with any text.
    fn list_starting(&self, start: &str) -> io::Result<Vec<Entry>> {
        let mut entries = self.list(start.rsplit_once('/').map_or("", |(folder, _)| folder))?;
        entries.retain(|entry| entry.key.starts_with(start));
        Ok(entries)
    }

    /// The file with this key, if there is one.
    fn stat(&self, key: &str) -> io::Result<Option<Entry>>;

    /// All of a small file, if it is there.
    fn get(&self, key: &str) -> io::Result<Option<Bytes>>;

    /// Part of a file. It is an error if the file has changed since `entry` was made.
    fn read_range(&self, entry: &Entry, range: Range<u64>) -> io::Result<Bytes>;

    /// As [`Self::read_range`], but returns early if the store can read in the background.
    fn start_read(&self, entry: &Entry, range: Range<u64>) -> Task<Bytes> {
        Task::finished(self.read_range(entry, range))
    }

    /// Creates a file at once, unless its key is taken, and says whether the key now holds `content`.
    ///
    /// The reply to a write can be lost, and the retry then finds the key taken. So writers that compete for a key
    /// must differ in their content. After an error the file may be there or not.
    fn put_new(&self, key: &str, content: Bytes) -> io::Result<bool>;

    /// Starts a file of any size, which appears when it is finished.
    fn create(&self, key: &str) -> io::Result<Box<dyn Upload>>;

    /// Removes those of these files that exist.
    fn delete(&self, keys: &[String]) -> io::Result<()>;

    /// Removes what killed processes left of uploads below `folder`, and counts them. `is_abandoned` is given the key
    /// that each was meant for.
    fn abort_uploads(&self, folder: &str, is_abandoned: &dyn Fn(&str) -> bool) -> io::Result<usize>;
}

/// A file that is being written. Nothing remains of one that is dropped unfinished.
pub trait Upload: Write + Debug + Send + Sync {
    /// Puts the file durably in place of whatever has its key, and gives its size.
    fn finish(self: Box<Self>) -> io::Result<u64>;

    /// As [`Self::finish`], but fails with [`ErrorKind::AlreadyExists`] if the key is taken.
    fn finish_new(self: Box<Self>) -> io::Result<u64>;
}

/// The store whose root is this folder or URL, which need not exist.
pub fn open(root: &Path) -> io::Result<Arc<dyn Store>> {
    open_with(root, &[])
}

/// As [`open`], as if the environment had these `variables` too. An empty value takes one away.
pub fn open_with(root: &Path, variables: &[(&str, String)]) -> io::Result<Arc<dyn Store>> {
    if is_url(root) { open_prefix(Url::parse(root)?, variables) } else { Ok(Arc::new(local::Folder::new(root))) }
}

/// The whole bucket that a URL leads into, and the rest of the URL.
pub fn open_bucket(url: &Path) -> io::Result<(Arc<dyn Store>, &str)> {
    let url = Url::parse(url)?;
    Ok((open_prefix(Url { key: "", ..url }, &[])?, url.key))
}

#[cfg(feature = "buckets")]
fn open_prefix(url: Url, variables: &[(&str, String)]) -> io::Result<Arc<dyn Store>> {
    Ok(Arc::new(bucket::Prefix::open(url, variables)?))
}

#[cfg(not(feature = "buckets"))]
fn open_prefix(url: Url, _: &[(&str, String)]) -> io::Result<Arc<dyn Store>> {
    Err(invalid(format!("{} needs the `store` feature of protolane", url.root())))
}

/// Aborts the uploads to buckets that are under way, for a process that is about to end without unwinding.
pub fn abort_own_uploads() {
    #[cfg(feature = "buckets")]
    bucket::abort_own_uploads();
}

/// The version of a local file, as in an [`Entry`].
pub fn local_version(metadata: &std::fs::Metadata) -> String {
    use std::os::unix::fs::MetadataExt;
    format!("{}.{:09}", metadata.mtime(), metadata.mtime_nsec())
}

fn invalid(message: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, message.into())
}

fn failure(kind: ErrorKind, message: &str) -> io::Error {
    io::Error::new(kind, format!("{FAILURE}{message}"))
}

fn changed() -> io::Error {
    failure(ErrorKind::Other, "it was changed or removed while it was being read")
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Refuses a key that could lead out of the root, or that some store cannot hold.
fn check_key(key: &str) -> io::Result<()> {
    if key.split('/').any(|part| matches!(part, "" | "." | "..")) || key.contains(|c: char| c.is_ascii_control()) {
        return Err(invalid(format!("the name {key:?} has a control character, or a part that is empty, `.` or `..`")));
    }
    Ok(())
}
