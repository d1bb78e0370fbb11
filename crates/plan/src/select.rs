//! The selected paths, as a tree.

use std::collections::BTreeMap;

use crate::PlanError;

/// The fields wanted under one message. No entries means all of them.
#[derive(Default)]
pub(crate) struct Selection(BTreeMap<String, Selection>);

pub(crate) static EVERYTHING: Selection = Selection(BTreeMap::new());

impl Selection {
    /// Parts are split at dots, except inside brackets: `a.[pkg.extension].b`.
    pub fn parse(paths: &[String]) -> Result<Self, PlanError> {
        let mut paths = paths.iter().map(|path| split(path.trim())).collect::<Result<Vec<_>, _>>()?;
        // A path sorts before its extensions, which it makes redundant.
        paths.sort();
        paths.dedup_by(|longer, shorter| longer.starts_with(shorter));
        let mut root = Self::default();
        for path in paths {
            let mut node = &mut root;
            for part in path {
                node = node.0.entry(part.to_owned()).or_default();
            }
        }
        Ok(root)
    }

    /// What is wanted under the field `name`, or `None` when the field is not wanted.
    pub fn under(&self, name: &str) -> Option<&Selection> {
        if self.is_everything() { Some(&EVERYTHING) } else { self.0.get(name) }
    }

    pub fn is_everything(&self) -> bool {
        self.0.is_empty()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }
}

fn split(path: &str) -> Result<Vec<&str>, PlanError> {
    let mut bracketed = false;
    let is_separator = |c: char| {
        bracketed = (bracketed || c == '[') && c != ']';
        c == '.' && !bracketed
    };
    let parts: Vec<&str> = path.split(is_separator).map(|part| part.trim_matches(['[', ']'])).collect();
    if parts.contains(&"") {
        return Err(PlanError::Usage(format!("`.select()` `{path}` is not a path. Write field names joined by dots.")));
    }
    Ok(parts)
}
