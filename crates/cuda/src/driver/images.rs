//! The machine code of kernels: compiled once in a process, side by side, and kept on disk.
//!
//! Each kernel is compiled by itself, so a cold start takes as long as the slowest kernel and not as long as them all.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError};

use rayon::prelude::*;
use twox_hash::XxHash3_128;

use super::cache::{self, Cache};
use super::nvrtc;
use crate::{Program, Result};

/// A cubin that holds one kernel.
pub(super) type Image = Arc<[u8]>;

/// What machine code must fit.
#[derive(Clone, Copy)]
pub(super) struct Target {
    pub capability: (u32, u32),
    /// The major version of CUDA that the driver supports. It loads the code of any compiler up to that version.
    pub cuda: i32,
    /// The version of NVRTC, as major and minor. A newer one may have a fault less, or make faster code.
    pub compiler: (i32, i32),
}

impl Target {
    /// Loads the NVRTC that suits the driver, for its version.
    pub fn new(capability: (u32, u32), cuda: i32) -> Result<Self> {
        Ok(Self { capability, cuda, compiler: nvrtc::load(cuda)?.version })
    }

    /// How the cache's keys for this target end.
    fn suffix(self) -> String {
        let Self { capability, cuda, compiler } = self;
        format!("-sm_{}{}-cuda{cuda}-nvrtc{}.{}", capability.0, capability.1, compiler.0, compiler.1)
    }
}

/// One kernel of a program: what the compiler is given at a time.
#[derive(Clone, Copy)]
pub(super) struct Unit<'a> {
    pub program: &'a Program,
    pub kernel: &'a str,
}

impl<'a> Unit<'a> {
    /// All kernels of `programs`, with the slowest to compile first.
    pub fn all(programs: &[&'a Program]) -> Vec<Self> {
        let mut units = Vec::new();
        for &program in programs {
            units.extend(program.kernels.iter().map(|kernel| Self { program, kernel }));
        }
        units.sort_by_key(|unit| unit.program.slowness_rank(unit.kernel));
        units
    }

    /// How the cache's keys for this kernel start. It covers all that decides the code, but for the target.
    fn prefix(self) -> String {
        let identity = format!("{} {} {:?}", self.program.source_hash, self.kernel, nvrtc::common_options());
        format!("{:032x}", XxHash3_128::oneshot(identity.as_bytes()))
    }

    fn key(self, target: Target) -> String {
        self.prefix() + &target.suffix()
    }

    fn compile(self, target: Target) -> Result<Vec<u8>> {
        let source = self.program.source_with_only(self.kernel);
        nvrtc::load(target.cuda)?.compile(self.program.name, &source, target.capability)
    }
}

/// Compiles each kernel of `program` for a compute capability, on the current rayon pool, and gives their cubins. This
/// needs NVRTC but no GPU, and uses no cache.
pub fn compile(program: &Program, capability: (u32, u32)) -> Result<Vec<Vec<u8>>> {
    let target = Target::new(capability, nvrtc::NEWEST_VERSION)?;
    Unit::all(&[program]).into_par_iter().map(|unit| unit.compile(target)).collect()
}

/// Whether the cache has every kernel of `programs` as they are now, whole, and all for one kind of GPU.
///
/// This loads neither the driver nor NVRTC, so it cannot tell whether they are for this machine's GPU and compiler.
pub fn has_cached_kernels(programs: &[&'static Program]) -> bool {
    cache::folder().is_some_and(|folder| has_all(&folder, &Unit::all(programs)))
}

fn has_all(folder: &Path, units: &[Unit]) -> bool {
    let Some(first) = units.first() else { return true };
    let Some(cache) = Cache::existing(folder) else { return false };
    let first_prefix = first.prefix();
    for key in cache.keys() {
        if let Some(suffix) = key.strip_prefix(&first_prefix)
            && units.iter().all(|unit| cache.load(&(unit.prefix() + suffix)).is_some())
        {
            return true;
        }
    }
    false
}

/// The images that this process has, for all its devices.
pub(super) static IMAGES: LazyLock<Images> =
    LazyLock::new(|| Images::new(cache::folder(), Box::new(|unit, target| unit.compile(target))));

type Compiler = dyn Fn(Unit, Target) -> Result<Vec<u8>> + Send + Sync;

pub(super) struct Images {
    folder: Option<PathBuf>,
    compiler: Box<Compiler>,
    slots: Mutex<HashMap<String, Arc<Slot>>>,
}

#[derive(Default)]
struct Slot {
    /// Whether some thread has taken on the filling of `image`, so that another can find something better to do.
    is_claimed: AtomicBool,
    /// Whoever fills it calls neither rayon nor anything else that waits for a thread, so waiting for it cannot deadlock.
    image: OnceLock<Result<Image>>,
}

impl Images {
    fn new(folder: Option<PathBuf>, compiler: Box<Compiler>) -> Self {
        Self { folder, compiler, slots: Mutex::default() }
    }

    fn slot(&self, key: &str) -> Arc<Slot> {
        self.slots.lock().unwrap_or_else(PoisonError::into_inner).entry(key.into()).or_default().clone()
    }

    /// The image of `unit`. If there is none, this thread compiles it, or waits for the one that does.
    pub fn get(&self, unit: Unit, target: Target) -> Result<Image> {
        let key = unit.key(target);
        let slot = self.slot(&key);
        slot.is_claimed.store(true, Relaxed);
        let make = || cache::get_or_make(self.folder.as_deref(), &key, || (self.compiler)(unit, target));
        slot.image.get_or_init(|| make().map(Image::from)).clone()
    }

    /// Compiles the `units` that have no image and that no other thread has taken on, in order and on all threads of the
    /// current pool. When there are none, the pool is not touched. [`Self::get`] gives the outcomes.
    pub fn prepare(&self, units: &[Unit], target: Target) {
        let missing = self.missing(units, target);
        if missing.is_empty() {
            return;
        }
        // A parallel iterator would cut the list in parts, and leave the slowest units to one thread.
        let take_units = || {
            for (unit, slot) in &missing {
                if !slot.is_claimed.swap(true, Relaxed) {
                    let _ = self.get(*unit, target);
                }
            }
        };
        rayon::scope(|scope| {
            for _ in 0..rayon::current_num_threads().min(missing.len()) {
                scope.spawn(|_| take_units());
            }
        });
    }

    /// Reads what the cache has of `units`, and gives the others.
    fn missing<'a>(&self, units: &[Unit<'a>], target: Target) -> Vec<(Unit<'a>, Arc<Slot>)> {
        let cache = self.folder.as_deref().and_then(Cache::existing);
        let mut missing = Vec::new();
        for &unit in units {
            let key = unit.key(target);
            let slot = self.slot(&key);
            if slot.is_claimed.load(Relaxed) {
                continue;
            }
            match cache.as_ref().and_then(|cache| cache.load(&key)) {
                Some(image) => {
                    slot.is_claimed.store(true, Relaxed);
                    slot.image.get_or_init(|| Ok(image.into()));
                }
                None => missing.push((unit, slot)),
            }
        }
        missing
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Condvar;
    use std::time::Duration;

    use super::*;
    use crate::DeviceError;

    const TARGET: Target = Target { capability: (9, 0), cuda: 13, compiler: (13, 0) };
    const OTHER_TARGET: Target = Target { capability: (7, 5), ..TARGET };
    const OTHER_COMPILER: Target = Target { compiler: (13, 1), ..TARGET };

    fn program(comment: &str) -> Program {
        let source = format!("// {comment}\nKERNEL(a, 32) {{}}\nKERNEL(b, 32) {{}}\nKERNEL(c, 32) {{}}\n");
        Program::builder("test").file("test.cu", &source).slow_to_compile(&["c", "b"]).build()
    }

    type Log = Arc<(Mutex<Vec<String>>, Condvar)>;

    /// Its compiler logs each kernel and gives its name as the image, but not before `together` kernels have started.
    fn images(folder: Option<&Path>, together: usize) -> (Images, Log) {
        let log = Log::default();
        let shared = log.clone();
        let compiler = move |unit: Unit, _| {
            let (started, changed) = &*shared;
            let mut started = started.lock().unwrap();
            started.push(unit.kernel.into());
            changed.notify_all();
            let waited = changed.wait_timeout_while(started, Duration::from_secs(60), |all| all.len() < together);
            assert!(!waited.unwrap().1.timed_out(), "the kernels are not compiled side by side");
            Ok(unit.kernel.into())
        };
        (Images::new(folder.map(Path::to_path_buf), Box::new(compiler)), log)
    }

    fn compiled(log: &Log) -> Vec<String> {
        log.0.lock().unwrap().clone()
    }

    fn pool(threads: usize) -> rayon::ThreadPool {
        rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap()
    }

    #[test]
    fn the_slowest_kernels_start_first() {
        let (program, (images, log)) = (program(""), images(None, 1));
        pool(1).install(|| images.prepare(&Unit::all(&[&program]), TARGET));
        assert_eq!(compiled(&log), ["c", "b", "a"]);
    }

    #[test]
    fn many_callers_compile_each_kernel_once_and_side_by_side() {
        let (program, (images, log)) = (program(""), images(None, 3));
        let units = Unit::all(&[&program]);
        pool(3).install(|| {
            (0..8).into_par_iter().for_each(|_| {
                images.prepare(&units, TARGET);
                for &unit in &units {
                    assert_eq!(*images.get(unit, TARGET).unwrap(), *unit.kernel.as_bytes());
                }
            });
        });
        assert_eq!(compiled(&log).len(), 3);
    }

    #[test]
    fn a_later_process_compiles_only_what_the_cache_lacks() {
        let (program, root) = (program(""), tempfile::tempdir().unwrap());
        let (units, folder) = (Unit::all(&[&program]), root.path().join("cache"));
        images(Some(&folder), 1).0.get(units[1], TARGET).unwrap();
        let all = &["c", "b", "a"][..];
        for (target, expected) in [(TARGET, &["c", "a"][..]), (TARGET, &[]), (OTHER_TARGET, all), (OTHER_COMPILER, all)]
        {
            let (images, log) = images(Some(&folder), 1);
            pool(1).install(|| images.prepare(&units, target));
            assert_eq!(*images.get(units[1], target).unwrap(), *b"b");
            assert_eq!(compiled(&log), expected);
        }
    }

    #[test]
    fn a_failure_to_compile_reaches_whoever_needs_the_kernel() {
        let program = program("");
        let units = Unit::all(&[&program]);
        let images = Images::new(None, Box::new(|unit, _| Err(DeviceError::Failed(unit.kernel.into()))));
        images.prepare(&units, TARGET);
        assert_eq!(images.get(units[0], TARGET).unwrap_err().to_string(), "c");
    }

    #[test]
    fn stale_partial_mixed_or_damaged_entries_do_not_count_as_cached() {
        let (old, new, root) = (program("old"), program("new"), tempfile::tempdir().unwrap());
        let (units, folder) = (Unit::all(&[&new]), root.path().join("cache"));
        let (images, _) = images(Some(&folder), 1);
        assert!(!has_all(&folder, &units) && !folder.exists());

        images.prepare(&Unit::all(&[&old]), TARGET);
        assert!(!has_all(&folder, &units));
        images.prepare(&units[..2], TARGET);
        assert!(!has_all(&folder, &units));
        images.prepare(&units[2..], OTHER_TARGET);
        assert!(!has_all(&folder, &units));
        images.prepare(&units, TARGET);
        assert!(has_all(&folder, &units));
        std::fs::write(folder.join(units[2].key(TARGET) + ".kernel"), [0; 17]).unwrap();
        assert!(!has_all(&folder, &units));
    }
}
