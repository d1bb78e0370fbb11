//! From the paths that a user gives to a list of files.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use protolane_store::open_bucket;

use crate::engines::{Commits, is_marker, is_passed_over};
use crate::paths::folder_of;
use crate::tree::Kind;
use crate::{Framing, GivenReader, IoError, Result, Share, check_url, is_url};

const WILDCARDS: [char; 3] = ['*', '?', '['];

/// One file to read.
#[derive(Clone, Debug, Default)]
pub struct Input {
    /// `None` for standard input.
    pub path: Option<PathBuf>,
    /// Its size, if it is a regular file.
    pub size: Option<u64>,
    /// Changes when a regular file's content does.
    pub version: Option<String>,
    /// What gives its bytes, if `path` is only its name.
    pub reader: Option<GivenReader>,
    /// Which of its rows are wanted.
    pub share: Share,
}

impl Input {
    /// How messages refer to it.
    pub fn name(&self) -> String {
        self.path.as_ref().map_or("<stdin>".into(), |path| path.display().to_string())
    }

    /// A path to what is read, which for standard input leads to the file that it was redirected from.
    fn place(&self) -> PathBuf {
        self.path.clone().unwrap_or_else(|| "/dev/stdin".into())
    }

    /// The framing that its name suggests.
    pub fn default_framing(&self) -> Framing {
        if self.has_extension("tfrecord") || self.has_extension("tfrecords") {
            Framing::TfRecord
        } else {
            Framing::Delimited
        }
    }

    /// Whether the file's name has this extension, at its end or before that of a compression.
    pub fn has_extension(&self, wanted: &str) -> bool {
        let name = self.path.as_deref().and_then(Path::file_name).unwrap_or_default().to_string_lossy().to_lowercase();
        name.split('.')
            .skip(1)
            .any(|part| part == wanted || part.strip_prefix(wanted).is_some_and(|shard| shard.starts_with('-')))
    }
}

/// What a list of paths leads to.
pub struct FoundInputs {
    /// The files with rows, in the order to read them.
    pub files: Vec<Input>,
    commit_logs: Vec<PathBuf>,
    excluded: Vec<PathBuf>,
}

impl FoundInputs {
    /// All that is read or was excluded, and that no output may therefore replace.
    pub fn places(&self) -> Vec<PathBuf> {
        self.files.iter().map(Input::place).chain(self.commit_logs.iter().chain(&self.excluded).cloned()).collect()
    }
}

/// Expands folders and globs, each in order of name. `-` is standard input.
///
/// A file that is named is always read. One that is found is read unless it is hidden, is a marker, or was not committed.
pub fn find_inputs(paths: &[PathBuf]) -> Result<FoundInputs> {
    find_inputs_except(paths, &[])
}

/// As [`find_inputs`], without the files that match one of `globs`, whether they are named or found.
///
/// A glob is for a file's name or, if it has a slash, for its path.
pub fn find_inputs_except(paths: &[PathBuf], globs: &[String]) -> Result<FoundInputs> {
    find_inputs_with(paths, globs, &BTreeMap::new())
}

/// As [`find_inputs_except`], where the paths at some indexes only name what `readers` give.
pub fn find_inputs_with(
    paths: &[PathBuf],
    globs: &[String],
    readers: &BTreeMap<usize, GivenReader>,
) -> Result<FoundInputs> {
    let mut listing = Listing::default();
    for glob in globs {
        let invalid = |error| IoError::Usage(format!("`.exclude_files({glob})` is invalid: {error}"));
        listing.exclusions.push(glob::Pattern::new(glob.trim_start_matches("./")).map_err(invalid)?);
    }
    for (index, path) in paths.iter().enumerate() {
        if let Some(reader) = readers.get(&index) {
            listing.inputs.push(Input { path: Some(path.clone()), reader: Some(reader.clone()), ..Input::default() });
            continue;
        }
        if is_url(path) {
            listing.add_url(path)?;
            continue;
        }
        let pattern = path.to_str().filter(|text| text.contains(WILDCARDS) && !path.exists());
        if path == Path::new("-") {
            listing.inputs.push(Input::default());
        } else if let Some(pattern) = pattern {
            listing.add_matches(pattern)?;
        } else {
            listing.add(path.clone(), Kind::of_path(path))?;
        }
    }
    Ok(FoundInputs { files: listing.inputs, commit_logs: listing.commits.log_files, excluded: listing.excluded })
}

#[derive(Default)]
struct Listing {
    inputs: Vec<Input>,
    /// The folders being listed, so that a link back to one of them is not followed.
    above: Vec<PathBuf>,
    commits: Commits,
    exclusions: Vec<glob::Pattern>,
    excluded: Vec<PathBuf>,
}

impl Listing {
    fn add_matches(&mut self, pattern: &str) -> Result<()> {
        let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let matches =
            glob::glob_with(pattern, options).map_err(|error| IoError::Usage(format!("{pattern}: {error}")))?;
        let mut matches =
            matches.collect::<std::result::Result<Vec<_>, _>>().map_err(|error| IoError::file(pattern, error))?;
        if matches.is_empty() {
            return Err(IoError::file(pattern, "no file matches"));
        }
        // `**` matches a folder and also what is in it.
        matches.sort();
        matches.dedup_by(|inner, outer| inner.starts_with(outer));
        let is_spelled_out = |name: &OsStr| Path::new(pattern).iter().any(|part| part == name);
        for path in &matches {
            if !path.iter().any(|name| is_marker(name) && !is_spelled_out(name)) {
                // A match may be a table's own log.
                self.commits.check_folder(folder_of(path))?;
                self.add_found(path)?;
            }
        }
        Ok(())
    }

    fn add_url(&mut self, url: &Path) -> Result<()> {
        check_url(url)?;
        let (text, failed) = (url.to_string_lossy(), |error| IoError::file(url.display(), error));
        let (bucket, key) = open_bucket(url).map_err(failed)?;
        if !key.is_empty()
            && !key.ends_with('/')
            && !key.contains('*')
            && let Some(entry) = bucket.stat(key).map_err(failed)?
            // Azure has an empty object for a folder.
            && (entry.size > 0 || !self.commits.tree.is_folder(url)?)
        {
            let (size, version) = (Some(entry.size), Some(entry.version));
            self.add_object(Input { path: Some(url.to_owned()), size, version, ..Input::default() });
            return Ok(());
        }
        let (name, is_folder) = (text.trim_end_matches('/'), text.ends_with('/'));
        let Some(wildcard) = name.find(WILDCARDS) else {
            let objects = self.commits.tree.objects(&format!("{name}/")).map_err(failed)?;
            if objects.is_empty() {
                return Err(IoError::file(url.display(), "there is no such object, nor any below it"));
            }
            return objects.into_iter().try_for_each(|object| self.add_found_object(object, Path::new(name)));
        };
        let pattern = glob::Pattern::new(name).map_err(|error| IoError::Usage(format!("{text}: {error}")))?;
        let options = glob::MatchOptions {
            case_sensitive: true,
            require_literal_separator: true,
            require_literal_leading_dot: true,
        };
        let is_stray_marker = |name: &OsStr| is_marker(name) && !url.iter().any(|part| part == name);
        let mut has_match = false;
        for object in self.commits.tree.objects(&name[..wildcard]).map_err(failed)? {
            let path = object.place();
            let candidates = path.ancestors().skip(usize::from(is_folder));
            let Some(matched) = candidates.filter(|own| pattern.matches_path_with(own, options)).last() else {
                continue;
            };
            has_match = true;
            if !matched.iter().any(is_stray_marker) {
                // A match may be a table's own log.
                self.commits.check_folder(folder_of(matched))?;
                self.add_found_object(object, matched)?;
            }
        }
        if has_match { Ok(()) } else { Err(IoError::file(url.display(), "no object matches")) }
    }

    /// Adds an object that is `top`, or was found below it.
    fn add_found_object(&mut self, object: Input, top: &Path) -> Result<()> {
        let (path, mut folder) = (object.place(), top.to_owned());
        for name in path.iter().skip(top.iter().count()) {
            self.commits.check_folder(&folder)?;
            if is_passed_over(name) {
                return Ok(());
            }
            folder.push(name);
        }
        if self.commits.has_committed(&path)? {
            self.add_object(object);
        }
        Ok(())
    }

    fn add_object(&mut self, object: Input) {
        let path = object.place();
        if self.is_excluded(&path) { self.excluded.push(path) } else { self.inputs.push(object) }
    }

    fn add_found(&mut self, path: &Path) -> Result<()> {
        let kind = Kind::of_path(path);
        if matches!(kind, Ok(Kind::Folder)) || self.commits.has_committed(path)? {
            self.add(path.to_owned(), kind)?;
        }
        Ok(())
    }

    fn is_excluded(&self, path: &Path) -> bool {
        let matches = |glob: &glob::Pattern, path: &Path| glob.matches(&path.to_string_lossy());
        self.exclusions.iter().any(|glob| {
            if glob.as_str().contains('/') {
                let as_listed = path.strip_prefix(".").unwrap_or(path);
                let is_absolute = glob.as_str().starts_with('/');
                matches(glob, as_listed)
                    || is_absolute && std::path::absolute(path).is_ok_and(|own| matches(glob, &own))
            } else {
                path.file_name().is_some_and(|name| matches(glob, Path::new(name)))
            }
        })
    }

    /// A file that is excluded need not have a `kind`.
    fn add(&mut self, path: PathBuf, kind: io::Result<Kind>) -> Result<()> {
        match kind {
            Ok(Kind::Folder) => return self.add_folder(&path),
            _ if self.is_excluded(&path) => self.excluded.push(path),
            Ok(Kind::File { size, version }) => {
                let (size, version) = (Some(size), Some(version));
                self.inputs.push(Input { path: Some(path), size, version, ..Input::default() });
            }
            Ok(Kind::Pipe) => self.inputs.push(Input { path: Some(path), ..Input::default() }),
            Err(error) => return Err(IoError::file(path.display(), error)),
        }
        Ok(())
    }

    fn add_folder(&mut self, folder: &Path) -> Result<()> {
        let real_path = folder.canonicalize().map_err(|error| IoError::file(folder.display(), error))?;
        if self.above.contains(&real_path) {
            return Ok(());
        }
        self.above.push(real_path);
        let found = self.commits.list_folder(folder)?;
        self.inputs.reserve(found.len());
        for (name, kind) in found {
            self.add(folder.join(name), kind)?;
        }
        self.above.pop();
        Ok(())
    }
}
