//! Compiled kernels on disk. A cache that is damaged or cannot be written costs only time.
//!
//! Entries are executable code, so a folder or an entry that another user owns or could write is not used.

use std::ffi::CString;
use std::fs::{DirBuilder, File, Metadata};
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use twox_hash::XxHash3_128;

use crate::Result;

/// A larger file is damaged, and is not read.
const LARGEST_ENTRY: u64 = 256 << 20;
const EXTENSION: &str = ".kernel";

pub(super) fn folder() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    variable("PROTOLANE_CACHE_DIR")
        .or_else(|| Some(variable("XDG_CACHE_HOME")?.join("protolane")))
        .or_else(|| Some(variable("HOME")?.join(".cache/protolane")))
}

fn user() -> u32 {
    // SAFETY: this call has no precondition, and cannot fail.
    unsafe { libc::geteuid() }
}

/// The image under `key`, which must be fit for a file's name. If there is none, it is made and stored.
pub(super) fn get_or_make(folder: Option<&Path>, key: &str, make: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
    let Some(cache) = folder.and_then(Cache::create) else { return make() };
    if let Some(image) = cache.load(key) {
        return Ok(image);
    }
    let image = make()?;
    let _ = cache.store(key, &image);
    Ok(image)
}

fn entry_name(key: &str) -> String {
    format!("{key}{EXTENSION}")
}

/// It covers the key, so that an entry is good for its own key only.
fn checksum(key: &str, image: &[u8]) -> [u8; 16] {
    XxHash3_128::oneshot(&[key.as_bytes(), image].concat()).to_le_bytes()
}

fn is_written_only_by(user: u32, metadata: &Metadata) -> bool {
    metadata.uid() == user && metadata.mode() & 0o022 == 0
}

/// A folder that only its user can write.
pub(super) struct Cache<'a> {
    path: &'a Path,
    /// Entries are opened through this, since the path may lead elsewhere after it is checked.
    folder: File,
    user: u32,
}

impl<'a> Cache<'a> {
    /// The cache at `path`, if there is one that can be trusted.
    pub fn existing(path: &'a Path) -> Option<Self> {
        Self::open(path, user())
    }

    fn create(path: &'a Path) -> Option<Self> {
        DirBuilder::new().mode(0o700).recursive(true).create(path).ok()?;
        Self::existing(path)
    }

    fn open(path: &'a Path, user: u32) -> Option<Self> {
        let folder = File::options().read(true).custom_flags(libc::O_DIRECTORY).open(path).ok()?;
        is_written_only_by(user, &folder.metadata().ok()?).then_some(Self { path, folder, user })
    }

    /// The keys of all entries, whole or not.
    pub fn keys(&self) -> Vec<String> {
        let Ok(entries) = self.path.read_dir() else { return Vec::new() };
        let mut keys = Vec::new();
        for entry in entries.flatten() {
            if let Some(key) = entry.file_name().to_string_lossy().strip_suffix(EXTENSION) {
                keys.push(key.to_owned());
            }
        }
        keys
    }

    /// The image under `key`, if it is whole and private.
    pub fn load(&self, key: &str) -> Option<Vec<u8>> {
        // Opening a FIFO would otherwise wait for a writer.
        let flags = libc::O_RDONLY | libc::O_CLOEXEC | libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let name = CString::new(entry_name(key)).ok()?;
        // SAFETY: the folder is open, and the name ends with a zero.
        let descriptor = unsafe { libc::openat(self.folder.as_raw_fd(), name.as_ptr(), flags) };
        if descriptor < 0 {
            return None;
        }
        // SAFETY: the descriptor was just opened, and has no other owner.
        let mut file = unsafe { File::from_raw_fd(descriptor) };
        let metadata = file.metadata().ok()?;
        if !metadata.is_file() || !is_written_only_by(self.user, &metadata) || metadata.len() > LARGEST_ENTRY {
            return None;
        }
        let mut stored = Vec::new();
        file.read_to_end(&mut stored).ok()?;
        let (hash, image) = stored.split_first_chunk()?;
        (*hash == checksum(key, image)).then(|| image.to_vec())
    }

    /// The file is private and appears whole, so processes may race to write it.
    fn store(&self, key: &str, image: &[u8]) -> std::io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(self.path)?;
        file.write_all(&[&checksum(key, image), image].concat())?;
        file.persist(self.path.join(entry_name(key)))?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::PermissionsExt;
    use std::process::{Command, Stdio};
    use std::time::Duration;

    use super::*;

    /// A cache, two levels below a temporary folder, in which `key` has the image `first`.
    struct Filled {
        root: tempfile::TempDir,
        folder: PathBuf,
        entry: PathBuf,
    }

    impl Filled {
        fn new() -> Self {
            let root = tempfile::tempdir().unwrap();
            let folder = root.path().join("cache/protolane");
            let cache = Self { entry: folder.join(entry_name("key")), folder, root };
            assert_eq!([cache.get("first"), cache.get("second")], ["first"; 2]);
            cache
        }

        fn get(&self, made: &str) -> String {
            String::from_utf8(get_or_make(Some(&self.folder), "key", || Ok(made.into())).unwrap()).unwrap()
        }
    }

    fn set_mode(path: &Path, mode: u32) {
        fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    }

    #[test]
    fn new_folders_and_entries_are_private() {
        let cache = Filled::new();
        let made = [cache.folder.parent().unwrap(), &cache.folder, &cache.entry];
        assert_eq!(made.map(|path| path.metadata().unwrap().mode() & 0o777), [0o700, 0o700, 0o600]);
    }

    #[test]
    fn an_entry_that_is_damaged_or_not_private_is_replaced() {
        let harms: [fn(&Filled, Vec<u8>); 9] = [
            |cache, _| fs::write(&cache.entry, []).unwrap(),
            |cache, stored| fs::write(&cache.entry, &stored[..stored.len() - 1]).unwrap(),
            |cache, stored| fs::write(&cache.entry, [&stored[..16], b"First"].concat()).unwrap(),
            |cache, _| File::create(&cache.entry).unwrap().set_len(1 << 36).unwrap(),
            |cache, _| set_mode(&cache.entry, 0o620),
            |cache, _| set_mode(&cache.entry, 0o602),
            |cache, _| {
                get_or_make(Some(&cache.folder), "other", || Ok("other".into())).unwrap();
                fs::rename(cache.folder.join(entry_name("other")), &cache.entry).unwrap();
            },
            |cache, _| {
                let outside = cache.root.path().join("outside");
                fs::rename(&cache.entry, &outside).unwrap();
                std::os::unix::fs::symlink(outside, &cache.entry).unwrap();
            },
            |cache, _| {
                fs::remove_file(&cache.entry).unwrap();
                assert!(Command::new("mkfifo").arg(&cache.entry).status().unwrap().success());
            },
        ];
        for (number, harm) in harms.iter().enumerate() {
            let cache = Filled::new();
            harm(&cache, fs::read(&cache.entry).unwrap());
            assert_eq!([cache.get("second"), cache.get("third")], ["second"; 2], "harm {number}");
        }
    }

    #[test]
    fn a_folder_in_place_of_an_entry_costs_only_time() {
        let cache = Filled::new();
        fs::remove_file(&cache.entry).unwrap();
        fs::create_dir(&cache.entry).unwrap();
        assert_eq!([cache.get("second"), cache.get("third")], ["second", "third"]);
        assert_eq!(cache.folder.read_dir().unwrap().count(), 1);
    }

    #[test]
    fn a_folder_that_others_can_write_is_neither_read_nor_written() {
        let cache = Filled::new();
        for mode in [0o720, 0o702, 0o1777] {
            set_mode(&cache.folder, mode);
            assert_eq!(cache.get("second"), "second");
        }
        // Others may read it, and its user need not be able to write it.
        for mode in [0o500, 0o755] {
            set_mode(&cache.folder, mode);
            assert_eq!(cache.get("third"), "first");
        }
    }

    #[test]
    fn what_another_user_owns_is_not_used() {
        let filled = Filled::new();
        let owner = filled.entry.metadata().unwrap().uid();
        assert!(Cache::open(&filled.folder, owner + 1).is_none());
        let cache = Cache::open(&filled.folder, owner).unwrap();
        assert!(cache.load("key").is_some());
        assert!(Cache { user: owner + 1, ..cache }.load("key").is_none());
    }

    #[test]
    fn works_where_no_folder_can_be_made() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for folder in [file.path(), &file.path().join("below")] {
            assert_eq!(get_or_make(Some(folder), "key", || Ok(vec![1])).unwrap(), [1]);
        }
    }

    #[test]
    fn processes_that_race_to_fill_it_leave_one_whole_entry() {
        const RACERS: u8 = 4;
        const NAME: &str = "processes_that_race_to_fill_it_leave_one_whole_entry";
        const RACER: &str = "PROTOLANE_TEST_RACER";
        if let Ok(racer) = std::env::var(RACER) {
            return race(racer.parse().unwrap(), RACERS);
        }
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("missed")).unwrap();
        let start = |racer: u8| {
            let mut this_test = Command::new(std::env::current_exe().unwrap());
            this_test.arg(NAME).env(RACER, racer.to_string()).current_dir(&root).stdout(Stdio::null()).spawn().unwrap()
        };
        let racers: Vec<_> = (0..RACERS).map(start).collect();
        let statuses: Vec<_> = racers.into_iter().map(|mut racer| racer.wait().unwrap()).collect();
        assert!(statuses.iter().all(|status| status.success()), "{statuses:?}");
        assert_eq!(root.path().join("cache").read_dir().unwrap().count(), 1);
    }

    /// One process's part. It stores its image only once all have missed.
    fn race(racer: u8, racers: u8) {
        let (folder, image) = (Path::new("cache"), |racer: u8| vec![racer; (1 + usize::from(racer)) << 16]);
        let make = || {
            fs::write(format!("missed/{racer}"), []).unwrap();
            let have_all_missed = |_| {
                std::thread::sleep(Duration::from_millis(1));
                fs::read_dir("missed").unwrap().count() == usize::from(racers)
            };
            assert!((0..60_000).any(have_all_missed), "another process never started");
            Ok(image(racer))
        };
        assert!(get_or_make(Some(folder), "key", make).unwrap() == image(racer));
        for _ in 0..20 {
            let found = get_or_make(Some(folder), "key", || panic!("the entry is not whole")).unwrap();
            assert!(found == image(found[0]));
        }
    }
}
