//! NVIDIA's run-time compiler. It is loaded here, and not by `cudarc`, to find it in more places and versions.

use std::ffi::{CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};
use std::sync::{LazyLock, OnceLock};

use libloading::Library;

use super::process_state;
use crate::{DeviceError, Result};

const OLDEST_VERSION: i32 = 12;
pub(super) const NEWEST_VERSION: i32 = 13;

type Handle = *mut c_void;
type Create =
    unsafe extern "C" fn(*mut Handle, *const c_char, *const c_char, c_int, *const c_void, *const c_void) -> c_int;
type Compile = unsafe extern "C" fn(Handle, c_int, *const *const c_char) -> c_int;
type GetSize = unsafe extern "C" fn(Handle, *mut usize) -> c_int;
type GetBytes = unsafe extern "C" fn(Handle, *mut u8) -> c_int;
type Destroy = unsafe extern "C" fn(*mut Handle) -> c_int;
type GetVersion = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;

pub(super) struct Nvrtc {
    library: Library,
    /// As major and minor.
    pub version: (i32, i32),
    _builtins: Option<Library>,
}

static EXTRA_FOLDERS: OnceLock<Vec<PathBuf>> = OnceLock::new();

/// Names folders in which to look for NVRTC before all others. Only the first call counts.
pub fn look_for_nvrtc_in(folders: Vec<PathBuf>) {
    EXTRA_FOLDERS.get_or_init(|| folders);
}

/// Finds an NVRTC whose major version is at most `newest`, as the driver needs.
pub(super) fn load(newest: i32) -> Result<&'static Nvrtc> {
    static LOADED: OnceLock<Result<Nvrtc>> = OnceLock::new();
    LOADED.get_or_init(|| find(newest)).as_ref().map_err(Clone::clone)
}

/// Where to look, in order. The system's loader looks for a name that has no folder.
fn candidates(newest: i32) -> Vec<PathBuf> {
    if let Some(path) = std::env::var_os("PROTOLANE_NVRTC") {
        return vec![path.into()];
    }
    let mut folders = EXTRA_FOLDERS.get().cloned().unwrap_or_default();
    folders.push(PathBuf::new());
    for variable in ["CUDA_HOME", "CUDA_PATH"] {
        if let Some(toolkit) = std::env::var_os(variable) {
            folders.push(PathBuf::from(toolkit).join("lib64"));
        }
    }
    folders.push("/usr/local/cuda/lib64".into());

    let mut paths = Vec::new();
    for version in (OLDEST_VERSION..=newest.min(NEWEST_VERSION)).rev() {
        paths.extend(folders.iter().map(|folder| folder.join(format!("libnvrtc.so.{version}"))));
    }
    paths
}

fn find(newest: i32) -> Result<Nvrtc> {
    let newest = newest.min(NEWEST_VERSION);
    let package = if newest == 12 { "nvidia-cuda-nvrtc-cu12" } else { "'nvidia-cuda-nvrtc==13.*'" };
    let advice = format!("`pip install {package}` and set PROTOLANE_NVRTC to its libnvrtc.so.{newest}");
    let found = candidates(newest).iter().find_map(|path| Nvrtc::open(path));
    let problem = match (found, std::env::var_os("PROTOLANE_NVRTC")) {
        (Some(nvrtc), _) if nvrtc.version.0 <= newest => return Ok(nvrtc),
        (Some(Nvrtc { version: (major, minor), .. }), _) => {
            format!("NVRTC {major}.{minor} is too new for CUDA {newest}. Run {advice}")
        }
        (None, Some(path)) => format!("PROTOLANE_NVRTC names {}, which cannot be loaded", path.display()),
        (None, None) => format!("NVRTC for CUDA {newest} was not found. Install the CUDA toolkit, or run {advice}"),
    };
    Err(DeviceError::Unavailable(problem))
}

/// Loads the library of built-in headers that lies beside the NVRTC at `path`.
///
/// NVRTC asks the system's loader for it by name. Some releases, such as the wheels of 13.0, do not tell the loader to look
/// in their own folder, but it does find a library that is loaded already.
fn load_builtins(path: &Path, (major, minor): (i32, i32)) -> Option<Library> {
    // Where the loader found NVRTC by its name alone, it finds the other too.
    if path.components().count() == 1 {
        return None;
    }
    let builtins = path.canonicalize().ok()?.with_file_name(format!("libnvrtc-builtins.so.{major}.{minor}"));
    // SAFETY: loading runs the library's initializers, and it is a part of the NVRTC that has been loaded.
    unsafe { Library::new(builtins) }.ok()
}

/// The options for every target. Line numbers serve only profilers and checkers, so `PROTOLANE_LINEINFO` must ask for them.
pub(super) fn common_options() -> &'static [&'static str] {
    static WANTS_LINES: LazyLock<bool> =
        LazyLock::new(|| std::env::var_os("PROTOLANE_LINEINFO").is_some_and(|value| !value.is_empty()));
    if *WANTS_LINES { &["--std=c++17", "-lineinfo"] } else { &["--std=c++17"] }
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| DeviceError::Kernels("NVRTC cannot take text that holds a zero byte".into()))
}

impl Nvrtc {
    fn open(path: &Path) -> Option<Self> {
        // SAFETY: loading runs the library's initializers, and it is NVIDIA's or the one that the user named.
        let library = unsafe { Library::new(path) }.ok()?;
        let mut version = (0, 0);
        // SAFETY: the function's type is that of nvrtc.h, and both pointers are to live locals.
        let status =
            unsafe { library.get::<GetVersion>(b"nvrtcVersion".as_slice()).ok()?(&mut version.0, &mut version.1) };
        (status == 0).then(|| Self { library, version, _builtins: load_builtins(path, version) })
    }

    /// The cubin of `source`. Any number of threads may call this at once.
    pub(super) fn compile(&self, name: &str, source: &str, (major, minor): (u32, u32)) -> Result<Vec<u8>> {
        let (name, source) = (c_string(name)?, c_string(source)?);
        let mut options = vec![c_string(&format!("--gpu-architecture=sm_{major}{minor}"))?];
        for option in common_options() {
            options.push(c_string(option)?);
        }
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();

        // SAFETY: the function types are those of nvrtc.h, the strings outlive the calls, and the handle is used only
        // between a successful creation and its destruction.
        unsafe {
            let create = self.function::<Create>("nvrtcCreateProgram")?;
            let compile = self.function::<Compile>("nvrtcCompileProgram")?;
            let destroy = self.function::<Destroy>("nvrtcDestroyProgram")?;
            let mut handle = null_mut();
            if create(&mut handle, source.as_ptr(), name.as_ptr(), 0, null(), null()) != 0 {
                return Err(DeviceError::Kernels("NVRTC could not start a program".into()));
            }
            let run = || compile(handle, options.len() as c_int, options.as_ptr());
            let status = process_state::preserved(compile as usize, run);
            let output = self.output(handle, if status == 0 { "CUBIN" } else { "ProgramLog" });
            destroy(&mut handle);
            if status != 0 {
                let log = String::from_utf8_lossy(&output?).replace('\0', "");
                return Err(DeviceError::Kernels(format!("NVRTC cannot compile the kernels: {log}")));
            }
            output
        }
    }

    /// # Safety
    /// `F` must be the function's type.
    unsafe fn function<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: the caller vouches for the type, and the library is never unloaded.
        let symbol = unsafe { self.library.get::<F>(name.as_bytes()) };
        symbol.map(|symbol| *symbol).map_err(|_| DeviceError::Kernels(format!("this NVRTC lacks {name}")))
    }

    /// # Safety
    /// `handle` must be a live program.
    unsafe fn output(&self, handle: Handle, what: &str) -> Result<Vec<u8>> {
        let mut size = 0;
        // SAFETY: the function types are those of nvrtc.h, and `bytes` has the size that NVRTC asks for.
        unsafe {
            self.function::<GetSize>(&format!("nvrtcGet{what}Size"))?(handle, &mut size);
            let mut bytes = vec![0; size];
            match self.function::<GetBytes>(&format!("nvrtcGet{what}"))?(handle, bytes.as_mut_ptr()) {
                0 => Ok(bytes),
                status => Err(DeviceError::Kernels(format!("NVRTC gave no {what} (status {status})"))),
            }
        }
    }
}
