//! What Spark, Hadoop and table formats leave in a folder, and which of its files hold rows.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde_json::Value;

use crate::paths::folder_of;
use crate::tree::{self, Kind, Tree, ancestors, real_path, sorted_entries};
use crate::{InputFile, IoError, Result};

const SPARK_LOG: &str = "_spark_metadata";
const STARTED: &str = "_started_";
const COMMITTED: &str = "_committed_";

/// Whether a file or folder of this name is an engine's bookkeeping, or its work in progress.
pub(crate) fn is_marker(name: &OsStr) -> bool {
    const NAMES: [&str; 11] = [
        "_SUCCESS",
        "_metadata",
        "_common_metadata",
        "_temporary",
        "_logs",
        "_impala_insert_staging",
        "_protolane",
        "__magic",
        "__MACOSX",
        "+tmp",
        SPARK_LOG,
    ];
    const STARTS: [&str; 7] = ["_SUCCESS.", STARTED, COMMITTED, "_tmp.", "_task_tmp.", "__magic_", "beam-temp-"];
    const ENDS: [&str; 3] = [".crc", "_$folder$", "._COPYING_"];
    let name = name.to_string_lossy();
    let is_unfinished_by_flink =
        name.starts_with('_') && (name.ends_with(".in-progress") || name.ends_with(".pending"));
    NAMES.contains(&&*name)
        || STARTS.iter().any(|start| name.starts_with(start))
        || ENDS.iter().any(|end| name.ends_with(end))
        || is_unfinished_by_flink
}

/// Whether a file or folder of this name is left out, unless the user names it.
pub(crate) fn is_passed_over(name: &OsStr) -> bool {
    is_marker(name) || name.as_encoded_bytes().starts_with(b".")
}

/// Reads the commit logs of folders, each once.
#[derive(Default)]
pub(crate) struct Commits {
    pub tree: Tree,
    folders: HashMap<PathBuf, FolderCommits>,
    /// The files that each of Spark's logs lists, by the folder that has the log.
    spark_logs: HashMap<PathBuf, Rc<HashSet<PathBuf>>>,
    /// Every file of a log that has been read.
    pub log_files: Vec<PathBuf>,
}

struct FolderCommits {
    real_path: PathBuf,
    /// If a log of Spark's covers the folder, the only files to read.
    listed: Option<Rc<HashSet<PathBuf>>>,
    transactions: Transactions,
}

impl FolderCommits {
    /// Whether the file of this name counts. Where there is no log, all do.
    fn has_committed(&self, name: &OsStr) -> bool {
        let is_listed = self.listed.as_ref().is_none_or(|listed| listed.contains(&self.real_path.join(name)));
        is_listed && self.transactions.has_committed(name)
    }
}

impl Commits {
    /// Refuses a folder that is a table or a part of one, or whose log cannot be followed.
    pub fn check_folder(&mut self, folder: &Path) -> Result<()> {
        if self.folders.contains_key(folder) {
            return Ok(());
        }
        let mut commits = self.without_transactions(folder)?;
        let markers = self.tree.names_in(folder, &[STARTED, COMMITTED])?;
        commits.transactions = Transactions::read(folder, &markers, &mut self.log_files)?;
        self.folders.insert(folder.to_owned(), commits);
        Ok(())
    }

    /// Whether a file counts. Where there is no log, all do.
    pub fn has_committed(&mut self, file: &Path) -> Result<bool> {
        self.check_folder(folder_of(file))?;
        Ok(self.folders[folder_of(file)].has_committed(file.file_name().unwrap_or_default()))
    }

    /// Checks a local folder, and gives the folders and the files that count in it, in order of name. It is read only once.
    pub fn list_folder(&mut self, folder: &Path) -> Result<Vec<(OsString, io::Result<Kind>)>> {
        // Spark's log comes first, so that all files of its last batch are in the listing.
        let mut commits = self.without_transactions(folder)?;
        let entries = sorted_entries(folder).map_err(|error| IoError::file(folder.display(), error))?;
        commits.transactions = Transactions::read(folder, entries.iter().map(|(name, _)| name), &mut self.log_files)?;
        let mut found = Vec::with_capacity(entries.len());
        for (name, entry) in entries.into_iter().filter(|(name, _)| !is_passed_over(name)) {
            let kind = Kind::of_entry(&entry);
            if matches!(kind, Ok(Kind::Folder)) || commits.has_committed(&name) {
                found.push((name, kind));
            }
        }
        Ok(found)
    }

    fn without_transactions(&mut self, folder: &Path) -> Result<FolderCommits> {
        let real_path = real_path(folder).map_err(|error| IoError::file(folder.display(), error))?;
        refuse_table_around(&mut self.tree, &real_path)?;
        let mut listed = None;
        for root in ancestors(&real_path) {
            if listed.is_none() && self.tree.is_folder(&root.join(SPARK_LOG))? {
                listed = Some(self.spark_log(root)?);
            }
            // Only from a partition, or from a folder of data, is there a log to find further up.
            if !root.file_name().is_some_and(|name| is_partition(name.as_bytes()) || name == "data") {
                break;
            }
        }
        Ok(FolderCommits { real_path, listed, transactions: Transactions::default() })
    }

    fn spark_log(&mut self, root: &Path) -> Result<Rc<HashSet<PathBuf>>> {
        if !self.spark_logs.contains_key(root) {
            self.spark_logs
                .insert(root.to_owned(), Rc::new(read_spark_log(&mut self.tree, root, &mut self.log_files)?));
        }
        Ok(self.spark_logs[root].clone())
    }
}

fn is_partition(name: &[u8]) -> bool {
    name.contains(&b'=')
}

/// A table's files may lie at any depth: Hudi names partitions by their values alone, and Delta and Iceberg can spread
/// files over folders with random names. None of them lie in a folder whose name starts with a dot or an underscore.
fn refuse_table_around(tree: &mut Tree, folder: &Path) -> Result<()> {
    let mut came_from = None;
    for root in ancestors(folder) {
        refuse_table(tree, root, came_from.is_none_or(|name: &[u8]| name == b"data" || is_partition(name)))?;
        let name = root.file_name().unwrap_or_default().as_bytes();
        if matches!(name, [b'.' | b'_', ..]) && !is_partition(name) {
            break;
        }
        came_from = Some(name);
    }
    Ok(())
}

fn refuse_table(tree: &mut Tree, folder: &Path, may_be_iceberg: bool) -> Result<()> {
    let is_iceberg_metadata = |name: &OsString| {
        let name = name.to_string_lossy();
        let is_versioned = name.trim_start_matches('v').starts_with(|first: char| first.is_ascii_digit());
        is_versioned && name.trim_end_matches(".gz").ends_with(".metadata.json")
    };
    let format = if tree.is_folder(&folder.join("_delta_log"))? {
        "a Delta"
    } else if tree.is_folder(&folder.join(".hoodie"))? {
        "a Hudi"
    } else if may_be_iceberg
        && tree.is_folder(&folder.join("metadata"))?
        && tree.names_in(&folder.join("metadata"), &[""]).is_ok_and(|names| names.iter().any(is_iceberg_metadata))
    {
        "an Iceberg"
    } else {
        return Ok(());
    };
    Err(IoError::Usage(format!(
        "{} is {format} table, whose files also hold rows that were deleted or never committed. Export it with an \
         engine that reads such tables, or name each file to read.",
        folder.display()
    )))
}

/// The files that Spark's structured streaming has committed to `root`.
fn read_spark_log(tree: &mut Tree, root: &Path, log_files: &mut Vec<PathBuf>) -> Result<HashSet<PathBuf>> {
    let log = root.join(SPARK_LOG);
    // Each batch has a file, and one that ends in `.compact` also lists all that came before it.
    let (mut batches, mut first) = (BTreeMap::new(), 0);
    for name in tree.names_in(&log, &[""])? {
        let text = name.to_string_lossy();
        let Ok(number) = text.trim_end_matches(".compact").parse::<u64>() else { continue };
        if text.ends_with(".compact") {
            first = first.max(number);
            batches.insert(number, log.join(name));
        } else {
            batches.entry(number).or_insert(log.join(name));
        }
    }
    let mut uris = HashSet::new();
    for (expected, (&number, path)) in (first..=u64::MAX).zip(batches.range(first..)) {
        if number != expected {
            return Err(IoError::file(log.display(), format!("the commit log lacks batch {expected}")));
        }
        read_spark_batch(path, &mut uris)?;
        log_files.push(path.clone());
    }
    let mut uris = Vec::from_iter(uris);
    uris.sort();
    let missing = |uri| IoError::file(log.display(), format!("the commit log lists {uri}, which is not in the folder"));
    uris.iter().map(|uri| find_logged_file(tree, root, uri)?.ok_or_else(|| missing(uri))).collect()
}

fn read_spark_batch(path: &Path, uris: &mut HashSet<String>) -> Result<()> {
    let failed = |error| IoError::file(path.display(), error);
    let damaged = || IoError::file(path.display(), "this commit log is damaged, or is not of version 1");
    let mut lines = BufReader::with_capacity(1 << 20, InputFile::open(path)?.cursor()).lines();
    if lines.next().transpose().map_err(failed)?.as_deref() != Some("v1") {
        return Err(damaged());
    }
    for line in lines {
        let line = line.map_err(failed)?;
        if line.is_empty() {
            continue;
        }
        let entry: Value = serde_json::from_str(&line).map_err(|_| damaged())?;
        match (entry["path"].as_str(), entry["action"].as_str()) {
            (Some(uri), Some("add")) => uris.insert(uri.to_owned()),
            (Some(uri), Some("delete")) => uris.remove(uri),
            _ => return Err(damaged()),
        };
    }
    Ok(())
}

/// The log says where a file was written. The folder may have moved since, so only its name and partitions count.
fn find_logged_file(tree: &mut Tree, root: &Path, uri: &str) -> Result<Option<PathBuf>> {
    let decoded = percent_decode(uri.as_bytes());
    let parts: Vec<&[u8]> = decoded.split(|&byte| byte == b'/').collect();
    let partitions = parts.iter().rev().skip(1).take_while(|part| is_partition(part)).count();
    // The names of `root` and the folders above it may look like partitions too.
    for start in parts.len() - 1 - partitions..parts.len() {
        let path = root.join(OsStr::from_bytes(&parts[start..].join(&b'/')));
        if tree.has_file(root, &path)? {
            return Ok(real_path(folder_of(&path)).ok().zip(path.file_name()).map(|(folder, name)| folder.join(name)));
        }
    }
    Ok(None)
}

fn percent_decode(mut text: &[u8]) -> Vec<u8> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    let mut decoded = Vec::new();
    while let [byte, rest @ ..] = text {
        if let [b'%', high, low, after @ ..] = text
            && let (Some(high), Some(low)) = (digit(high), digit(low))
        {
            decoded.push((high * 16 + low) as u8);
            text = after;
        } else {
            decoded.push(*byte);
            text = rest;
        }
    }
    decoded
}

/// Databricks' commits to one folder. A job writes `_started_ID`, then files with `-tid-ID-` in their names, and then
/// `_committed_ID`, which lists the files that it added and those that it replaced.
#[derive(Default)]
struct Transactions {
    ids: HashSet<String>,
    added: HashSet<String>,
    removed: HashSet<String>,
}

impl Transactions {
    /// Reads the markers among the `names` in a folder.
    fn read<'a>(
        folder: &Path,
        names: impl IntoIterator<Item = &'a OsString>,
        log_files: &mut Vec<PathBuf>,
    ) -> Result<Self> {
        let mut all = Self::default();
        for name in names.into_iter().filter(|name| name.as_bytes().starts_with(b"_")) {
            let (path, name) = (folder.join(name), name.to_string_lossy());
            if let Some(id) = name.strip_prefix(STARTED) {
                log_files.push(path);
                all.ids.insert(id.to_owned());
            } else if let Some(id) = name.strip_prefix(COMMITTED) {
                log_files.push(path.clone());
                let bytes = tree::read(&path)?;
                // One that lists nothing is only a marker.
                if bytes.is_empty() {
                    continue;
                }
                let commit: Value = serde_json::from_slice(&bytes)
                    .map_err(|_| IoError::file(path.display(), "this commit log is damaged"))?;
                let names = |key| commit[key].as_array().into_iter().flatten().filter_map(Value::as_str);
                all.ids.insert(id.to_owned());
                all.added.extend(names("added").map(String::from));
                all.removed.extend(names("removed").map(String::from));
            }
        }
        Ok(all)
    }

    fn has_committed(&self, name: &OsStr) -> bool {
        if self.ids.is_empty() {
            return true;
        }
        let name = &*name.to_string_lossy();
        let id = name.split_once("-tid-").and_then(|(_, rest)| rest.split('-').next());
        let has_markers = id.is_some_and(|id| self.ids.contains(id));
        !self.removed.contains(name) && (!has_markers || self.added.contains(name))
    }
}
