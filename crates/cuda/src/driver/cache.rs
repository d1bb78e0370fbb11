//! Compiled kernels on disk. A cache that is damaged or cannot be written costs only time.

use std::fs::DirBuilder;
use std::io::Write;
use std::path::{Path, PathBuf};

use twox_hash::XxHash3_128;

use crate::Result;

pub(super) fn folder() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    variable("PROTOLANE_CACHE_DIR")
        .or_else(|| Some(variable("XDG_CACHE_HOME")?.join("protolane")))
        .or_else(|| Some(variable("HOME")?.join(".cache/protolane")))
}

pub(super) fn get_or_make(folder: Option<&Path>, key: &str, make: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
    let Some(folder) = folder else { return make() };
    let path = folder.join(format!("{:032x}.kernel", XxHash3_128::oneshot(key.as_bytes())));
    let stored = std::fs::read(&path).unwrap_or_default();
    if let Some((_, image)) = stored.split_first_chunk().filter(|(hash, image)| **hash == checksum(image)) {
        return Ok(image.to_vec());
    }
    let image = make()?;
    let _ = store(folder, &path, &image);
    Ok(image)
}

fn checksum(image: &[u8]) -> [u8; 16] {
    XxHash3_128::oneshot(image).to_le_bytes()
}

/// The file is private and appears whole, so processes may race to write it.
fn store(folder: &Path, path: &Path, image: &[u8]) -> std::io::Result<()> {
    let mut folders = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut folders, 0o700);
    folders.recursive(true).create(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&[&checksum(image), image].concat())?;
    file.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reuses_a_whole_entry_and_replaces_a_damaged_one() {
        let folder = tempfile::tempdir().unwrap();
        let get = |made: &[u8]| get_or_make(Some(folder.path()), "key", || Ok(made.to_vec())).unwrap();
        assert_eq!(get(b"first"), b"first");
        assert_eq!(get(b"second"), b"first");
        let path = folder.path().read_dir().unwrap().next().unwrap().unwrap().path();
        let stored = std::fs::read(&path).unwrap();
        std::fs::write(&path, &stored[..stored.len() - 1]).unwrap();
        assert_eq!(get(b"third"), b"third");
    }

    #[test]
    fn works_without_a_writable_folder() {
        let file = tempfile::NamedTempFile::new().unwrap();
        assert_eq!(get_or_make(Some(&file.path().join("below")), "key", || Ok(vec![1])).unwrap(), [1]);
    }
}
