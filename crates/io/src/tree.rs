//! Looks at local folders and at buckets in one way. A bucket has only keys, so its folders are what they start with.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::fs::{DirEntry, Metadata};
use std::io::{self, ErrorKind};
use std::ops::Bound;
use std::path::{Path, PathBuf};

use protolane_store::{is_url, local_version, open_bucket};

use crate::{Input, IoError, Result};

/// Remembers what buckets hold, so that a prefix is listed once.
#[derive(Default)]
pub(crate) struct Tree {
    /// The size and version of each object, by URL.
    objects: BTreeMap<String, (u64, String)>,
    /// The starts of URLs for which `objects` is complete.
    listed: HashSet<String>,
}

/// What a local path leads to.
pub(crate) enum Kind {
    Folder,
    File {
        size: u64,
        version: String,
    },
    /// Or a device.
    Pipe,
}

impl Kind {
    pub fn of_path(path: &Path) -> io::Result<Self> {
        Ok(Self::of(&path.metadata()?))
    }

    /// This is quicker, since the system need not walk the folder's path again.
    pub fn of_entry(entry: &DirEntry) -> io::Result<Self> {
        let metadata = entry.metadata()?;
        if metadata.is_symlink() { Self::of_path(&entry.path()) } else { Ok(Self::of(&metadata)) }
    }

    fn of(metadata: &Metadata) -> Self {
        if metadata.is_dir() {
            Self::Folder
        } else if metadata.is_file() {
            Self::File { size: metadata.len(), version: local_version(metadata) }
        } else {
            Self::Pipe
        }
    }
}

/// All that is in a local folder, in order of name.
pub(crate) fn sorted_entries(folder: &Path) -> io::Result<Vec<(OsString, DirEntry)>> {
    let mut entries = Vec::new();
    for entry in folder.read_dir()? {
        let entry = entry?;
        entries.push((entry.file_name(), entry));
    }
    entries.sort_unstable_by(|first, second| first.0.cmp(&second.0));
    Ok(entries)
}

/// A folder and those above it, up to the root or the bucket.
pub(crate) fn ancestors(folder: &Path) -> impl Iterator<Item = &Path> {
    folder.ancestors().take_while(move |above| is_url(above) == is_url(folder))
}

pub(crate) fn real_path(folder: &Path) -> io::Result<PathBuf> {
    if is_url(folder) { Ok(folder.to_owned()) } else { folder.canonicalize() }
}

pub(crate) fn read(file: &Path) -> Result<Vec<u8>> {
    let read = || {
        if !is_url(file) {
            return std::fs::read(file);
        }
        let (bucket, key) = open_bucket(file)?;
        Ok(bucket.get(key)?.ok_or(ErrorKind::NotFound)?.into())
    };
    read().map_err(|error| IoError::file(file.display(), error))
}

fn inside(folder: &Path) -> String {
    format!("{}/", folder.to_string_lossy().trim_end_matches('/'))
}

impl Tree {
    fn list(&mut self, start: &str) -> io::Result<()> {
        if (1..=start.len()).filter_map(|end| start.get(..end)).any(|shorter| self.listed.contains(shorter)) {
            return Ok(());
        }
        let (folder, name) = start.split_at(start.rfind('/').map_or(0, |slash| slash + 1));
        let (bucket, key) = open_bucket(Path::new(folder))?;
        let root = &folder[..folder.len() - key.len()];
        for entry in bucket.list_starting(&format!("{key}{name}"))? {
            self.objects.insert(format!("{root}{}", entry.key), (entry.size, entry.version));
        }
        self.listed.insert(start.to_owned());
        Ok(())
    }

    fn known<'a>(&'a self, start: &'a str) -> impl Iterator<Item = (&'a String, &'a (u64, String))> {
        let from = self.objects.range::<str, _>((Bound::Included(start), Bound::Unbounded));
        from.take_while(move |(url, _)| url.starts_with(start))
    }

    /// The objects whose URLs start so, in the order that a local folder would give them.
    pub fn objects(&mut self, start: &str) -> io::Result<Vec<Input>> {
        self.list(start)?;
        let input = |(url, (size, version)): (&String, &(u64, String))| Input {
            path: Some(url.into()),
            size: Some(*size),
            version: Some(version.clone()),
            ..Input::default()
        };
        let mut inputs: Vec<Input> = self.known(start).map(input).collect();
        inputs.sort_by(|first, second| first.path.cmp(&second.path));
        Ok(inputs)
    }

    /// The URLs that start so. There are none where the credentials allow no listing, as is usual above a user's prefix.
    fn urls(&mut self, start: &str) -> Result<Vec<String>> {
        match self.list(start) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                self.listed.insert(start.to_owned());
            }
            outcome => outcome.map_err(|error| IoError::file(start, error))?,
        }
        Ok(self.known(start).map(|(url, _)| url.clone()).collect())
    }

    pub fn is_folder(&mut self, path: &Path) -> Result<bool> {
        if is_url(path) { Ok(!self.urls(&inside(path))?.is_empty()) } else { Ok(path.is_dir()) }
    }

    /// Whether a file is below `folder`, all of which is listed for that.
    pub fn has_file(&mut self, folder: &Path, file: &Path) -> Result<bool> {
        if !is_url(folder) {
            return Ok(file.is_file());
        }
        self.list(&inside(folder)).map_err(|error| IoError::file(folder.display(), error))?;
        Ok(self.objects.contains_key(&*file.to_string_lossy()))
    }

    /// The names in a folder that have one of these starts.
    pub fn names_in(&mut self, folder: &Path, starts: &[&str]) -> Result<Vec<OsString>> {
        if !is_url(folder) {
            let names = folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
            let mut names: Vec<OsString> = names.map_err(|error| IoError::file(folder.display(), error))?;
            names.retain(|name| starts.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes())));
            return Ok(names);
        }
        let (folder, mut names) = (inside(folder), Vec::new());
        for start in starts {
            let urls = self.urls(&format!("{folder}{start}"))?;
            names.extend(
                urls.iter().map(|url| &url[folder.len()..]).filter(|name| !name.contains('/')).map(OsString::from),
            );
        }
        Ok(names)
    }
}
