//! NVIDIA's run-time compiler. It is loaded here, and not by `cudarc`, to find it in more places and versions.

use std::ffi::{CString, c_char, c_int, c_void};
use std::path::PathBuf;
use std::ptr::{null, null_mut};
use std::sync::{Mutex, OnceLock, PoisonError};

use libloading::Library;

use crate::{DeviceError, Program, Result};

const VERSIONS: [i32; 2] = [13, 12];

type Handle = *mut c_void;
type Create =
    unsafe extern "C" fn(*mut Handle, *const c_char, *const c_char, c_int, *const c_void, *const c_void) -> c_int;
type Compile = unsafe extern "C" fn(Handle, c_int, *const *const c_char) -> c_int;
type GetSize = unsafe extern "C" fn(Handle, *mut usize) -> c_int;
type GetBytes = unsafe extern "C" fn(Handle, *mut u8) -> c_int;
type Destroy = unsafe extern "C" fn(*mut Handle) -> c_int;

pub(super) struct Nvrtc(Library);

/// Compiles `program` for a compute capability. This needs NVRTC but no GPU.
pub fn compile(program: &Program, capability: (u32, u32)) -> Result<Vec<u8>> {
    load(VERSIONS[0])?.compile(program, capability)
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

fn find(newest: i32) -> Result<Nvrtc> {
    // SAFETY: loading runs the library's initializers, and it is NVIDIA's or the one that the user named.
    let open = |path: PathBuf| unsafe { Library::new(path) }.map(Nvrtc);
    if let Some(path) = std::env::var_os("PROTOLANE_NVRTC") {
        let unusable =
            |_| DeviceError::Unavailable(format!("PROTOLANE_NVRTC names {}, which cannot be loaded", path.display()));
        return open(path.clone().into()).map_err(unusable);
    }
    let toolkits =
        ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(std::env::var_os).chain(["/usr/local/cuda".into()]);
    let folders: Vec<_> = EXTRA_FOLDERS
        .get()
        .into_iter()
        .flatten()
        .cloned()
        .chain([PathBuf::new()])
        .chain(toolkits.map(|root| PathBuf::from(root).join("lib64")))
        .collect();
    let names = VERSIONS.iter().filter(|&&version| version <= newest).map(|version| format!("libnvrtc.so.{version}"));
    let mut paths = names.flat_map(|name| folders.iter().map(move |folder| folder.join(&name)));
    paths.find_map(|path| open(path).ok()).ok_or_else(|| {
        DeviceError::Unavailable(format!(
            "NVRTC for CUDA {newest} was not found. Install the CUDA toolkit, or NVIDIA's nvidia-cuda-nvrtc package \
             from PyPI and set PROTOLANE_NVRTC to its libnvrtc.so file"
        ))
    })
}

impl Nvrtc {
    pub(super) fn compile(&self, program: &Program, (major, minor): (u32, u32)) -> Result<Vec<u8>> {
        // NVRTC swaps in its own signal handlers while it works. One at a time, it always puts back the process's own.
        static COMPILING: Mutex<()> = Mutex::new(());
        let _turn = COMPILING.lock().unwrap_or_else(PoisonError::into_inner);
        let text = |text: &str| CString::new(text).unwrap_or_default();
        let options = [text(&format!("--gpu-architecture=sm_{major}{minor}")), text("--std=c++17"), text("-lineinfo")];
        let options = options.each_ref().map(|option| option.as_ptr());
        let (source, name, mut handle) = (text(&program.source), text(program.name), null_mut());
        // SAFETY: the function types are those of nvrtc.h, the strings outlive the calls, and the handle is used only
        // between a successful creation and its destruction.
        unsafe {
            if self.function::<Create>("nvrtcCreateProgram")?(
                &mut handle,
                source.as_ptr(),
                name.as_ptr(),
                0,
                null(),
                null(),
            ) != 0
            {
                return Err(DeviceError::Failed("NVRTC could not start a program".into()));
            }
            let image = match self.function::<Compile>("nvrtcCompileProgram")?(
                handle,
                options.len() as c_int,
                options.as_ptr(),
            ) {
                0 => self.output(handle, "CUBIN"),
                _ => self.output(handle, "ProgramLog").and_then(|log| {
                    let log = String::from_utf8_lossy(&log);
                    Err(DeviceError::Failed(format!(
                        "NVRTC cannot compile the kernels: {}",
                        log.trim_end_matches('\0')
                    )))
                }),
            };
            self.function::<Destroy>("nvrtcDestroyProgram")?(&mut handle);
            image
        }
    }

    /// # Safety
    /// `F` must be the function's type.
    unsafe fn function<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: the caller vouches for the type, and the library is never unloaded.
        let symbol = unsafe { self.0.get::<F>(name.as_bytes()) };
        symbol.map(|symbol| *symbol).map_err(|_| DeviceError::Failed(format!("this NVRTC lacks {name}")))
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
                status => Err(DeviceError::Failed(format!("NVRTC gave no {what} (status {status})"))),
            }
        }
    }
}
