//! From the paths that a user gives to a list of files.

use std::path::{Path, PathBuf};

use crate::{IoError, Result};

/// One file to read.
#[derive(Clone, Debug)]
pub struct Input {
    /// `None` for standard input.
    pub path: Option<PathBuf>,
    /// Its size, if it is a regular file.
    pub size: Option<u64>,
}

impl Input {
    /// How messages refer to it.
    pub fn name(&self) -> String {
        self.path.as_ref().map_or("<stdin>".into(), |path| path.display().to_string())
    }

    /// Whether the file's name has this extension, at its end or before that of a compression.
    pub fn has_extension(&self, wanted: &str) -> bool {
        let name = self.path.as_deref().and_then(Path::file_name).unwrap_or_default().to_string_lossy().to_lowercase();
        name.split('.')
            .skip(1)
            .any(|part| part == wanted || part.strip_prefix(wanted).is_some_and(|shard| shard.starts_with('-')))
    }
}

/// Expands folders and globs, each in order of name. `-` is standard input.
pub fn find_inputs(paths: &[PathBuf]) -> Result<Vec<Input>> {
    let mut inputs = Vec::new();
    for path in paths {
        let pattern = path.to_str().filter(|text| text.contains(['*', '?', '[']) && !path.exists());
        if path == Path::new("-") {
            inputs.push(Input { path: None, size: None });
        } else if let Some(pattern) = pattern {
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
            for path in matches.iter().filter(|path| !is_marker(path)) {
                add(path, &mut Vec::new(), &mut inputs)?;
            }
        } else {
            add(path, &mut Vec::new(), &mut inputs)?;
        }
    }
    Ok(inputs)
}

/// `above` holds the folders being listed, so that a link back to one of them is not followed.
fn add(path: &Path, above: &mut Vec<PathBuf>, inputs: &mut Vec<Input>) -> Result<()> {
    let failed = |error| IoError::file(path.display(), error);
    let metadata = path.metadata().map_err(failed)?;
    if !metadata.is_dir() {
        inputs.push(Input { path: Some(path.to_owned()), size: metadata.is_file().then_some(metadata.len()) });
        return Ok(());
    }
    let real_path = path.canonicalize().map_err(failed)?;
    if above.contains(&real_path) {
        return Ok(());
    }
    let entries = path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut entries: Vec<PathBuf> = entries.map_err(failed)?;
    entries.sort();
    above.push(real_path);
    let is_hidden = |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    for entry in entries.iter().filter(|entry| !is_marker(entry) && !is_hidden(entry)) {
        add(entry, above, inputs)?;
    }
    above.pop();
    Ok(())
}

/// Whether it is something that Hadoop or Spark leaves beside the data.
fn is_marker(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    matches!(&*name, "_SUCCESS" | "_metadata" | "_common_metadata" | "_temporary") || name.ends_with(".crc")
}
