//! Tells the inputs that a ledger lists from those that it does not.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use protolane_io::{Input, IoError};

use super::Ledger;
use super::format::{Consumed, InputVersion};
use crate::error::Public;
use crate::{Error, ErrorKind, Result};

/// Gives a file the same name however its path is spelled: its URL, or its name in the real path of its folder.
#[derive(Default)]
pub(super) struct Namer {
    /// The last folder, as it was given and as it is.
    folder: Option<(PathBuf, PathBuf)>,
}

impl Namer {
    pub fn name(&mut self, path: &Path) -> Result<String> {
        let full = match (path.parent(), path.file_name()) {
            (Some(folder), Some(name)) if !protolane_store::is_url(path) => self.real(folder)?.join(name),
            _ => path.to_owned(),
        };
        let text = full.into_os_string().into_string();
        Ok(text.unwrap_or_else(|other| other.as_encoded_bytes().escape_ascii().to_string()))
    }

    fn real(&mut self, folder: &Path) -> Result<&Path> {
        let known = match self.folder.take() {
            Some(known) if known.0.as_os_str() == folder.as_os_str() => known,
            _ => {
                let real = Path::new(".").join(folder).canonicalize();
                (folder.to_owned(), real.map_err(|error| IoError::file(folder.display(), error)).public()?)
            }
        };
        Ok(&self.folder.insert(known).1)
    }
}

/// `None` for a pipe.
fn stored(input: &Input) -> Option<(&Path, u64, &str)> {
    Some((input.path.as_deref()?, input.size?, input.version.as_deref()?))
}

/// The inputs that are not in the dataset yet, each once. It is an error if one that is there has changed.
pub(crate) fn unlisted(ledger: &Ledger, inputs: Vec<Input>) -> Result<Vec<Input>> {
    let (dataset, contents) = (ledger.place.name.display(), &ledger.state.contents);
    if contents.is_partial {
        return Err(Error::usage(format!(
            "{dataset} holds only some rows of its inputs, so `.append()` cannot add to it"
        )));
    }
    not_among(&contents.consumed, &ledger.place.name, inputs)
}

/// As [`unlisted`], for any `output` that has `consumed` some inputs.
pub(crate) fn not_among(consumed: &Consumed, output: &Path, inputs: Vec<Input>) -> Result<Vec<Input>> {
    let (mut namer, mut names, mut unlisted) = (Namer::default(), HashSet::new(), Vec::new());
    for input in inputs {
        let Some((path, size, version)) = stored(&input) else {
            let name = input.name();
            return Err(Error::usage(format!("`.append()` takes only files, which it can know again, and not {name}")));
        };
        let name = namer.name(path)?;
        let change = match consumed.inputs.get(&name) {
            None => {
                // A file of no bytes may have just been begun.
                if size > 0 && names.insert(name) {
                    unlisted.push(input);
                }
                continue;
            }
            Some(listed) if listed.size != size => format!("it had {} bytes, and has {size}", listed.size),
            Some(listed) if listed.version != version => "it has been written again".into(),
            Some(_) => continue,
        };
        let message = format!("{} has changed since it was added to {}: {change}", path.display(), output.display());
        return Err(Error::new(ErrorKind::Data, message)
            .with_hint(Some("its earlier rows stay there; `.exclude_files()` passes over it")));
    }
    Ok(unlisted)
}

/// What the ledger is to say of these inputs. Pipes are left out.
pub(crate) fn consumed(inputs: &[Input]) -> Result<Consumed> {
    let (mut namer, mut consumed) = (Namer::default(), Consumed::default());
    for (path, size, version) in inputs.iter().filter_map(stored).filter(|(_, size, _)| *size > 0) {
        consumed.inputs.insert(namer.name(path)?, InputVersion { size, version: version.to_owned() });
    }
    Ok(consumed)
}

/// Each input with the name that a ledger gives it. Pipes are left out.
pub(crate) fn names_in_ledger(inputs: &[Input]) -> Result<Vec<(&Input, String)>> {
    let (mut namer, mut names) = (Namer::default(), Vec::new());
    for input in inputs {
        if let Some((path, ..)) = stored(input) {
            names.push((input, namer.name(path)?));
        }
    }
    Ok(names)
}

/// Fails if a local input is no longer as it was listed. An object's reader finds that out by itself.
pub(crate) fn check_unchanged(inputs: &[Input]) -> Result<()> {
    for (path, size, version) in inputs.iter().filter_map(stored) {
        if !protolane_store::is_url(path)
            && path.metadata().is_ok_and(|now| now.len() != size || protolane_store::local_version(&now) != version)
        {
            let message = format!("{} changed while it was read, so nothing was added", path.display());
            return Err(Error::new(ErrorKind::Data, message));
        }
    }
    Ok(())
}
