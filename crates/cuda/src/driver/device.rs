//! Finding GPUs, and what is kept for each: its context, memory pool and loaded kernels.

use std::collections::HashMap;
use std::ffi::CString;
use std::ptr::null_mut;
use std::sync::{Mutex, PoisonError};

use cudarc::driver::result;
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};

use super::{cache, check, nvrtc};
use crate::staging::Staging;
use crate::{DeviceError, Kernel, Program, Result};

const OLDEST_CAPABILITY: (u32, u32) = (7, 5);
const OLDEST_DRIVER: i32 = 12000;

/// A GPU that the driver reports.
#[derive(Clone, Debug)]
pub struct DeviceInfo {
    /// The `N` of `gpu:N`.
    pub ordinal: usize,
    /// The product name.
    pub name: String,
    /// Total memory, in bytes.
    pub memory: usize,
    /// The compute capability, as major and minor.
    pub capability: (u32, u32),
    /// Why it cannot be used, if it cannot.
    pub problem: Option<String>,
}

/// Starts the driver, and gives the newest CUDA version that it supports, as 1000 × major + 10 × minor.
fn start_driver() -> Result<i32> {
    let unavailable = |why: String| Err(DeviceError::Unavailable(why));
    // SAFETY: this only loads the driver's library. Every other call panics without it.
    if !unsafe { sys::is_culib_present() } {
        return unavailable("no NVIDIA driver is installed (libcuda was not found)".into());
    }
    let mut version = 0;
    // SAFETY: `version` is a valid place for the result, and neither call has another precondition.
    match unsafe { (sys::cuDriverGetVersion(&mut version), sys::cuInit(0)).1 } {
        CUresult::CUDA_SUCCESS if version >= OLDEST_DRIVER => Ok(version),
        CUresult::CUDA_SUCCESS => {
            unavailable(format!("the NVIDIA driver supports CUDA {} only; 12 is needed", version / 1000))
        }
        CUresult::CUDA_ERROR_NO_DEVICE => {
            unavailable("the NVIDIA driver sees no GPU (check CUDA_VISIBLE_DEVICES)".into())
        }
        status => unavailable(format!("the NVIDIA driver did not start ({status:?})")),
    }
}

/// All GPUs, or why there are none.
pub fn devices() -> Result<Vec<DeviceInfo>> {
    let driver = start_driver()?;
    let compiler_problem = nvrtc::load(driver / 1000).err().map(|error| error.to_string());
    let describe = |ordinal: i32| {
        let device = result::device::get(ordinal)?;
        // SAFETY: `device` came from the driver.
        let attribute =
            |attribute| unsafe { result::device::get_attribute(device, attribute) }.map(|value| value as u32);
        let major = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let capability = (major, attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?);
        let problem = if capability < OLDEST_CAPABILITY {
            Some(format!("it is too old: compute capability {}.{} is needed", OLDEST_CAPABILITY.0, OLDEST_CAPABILITY.1))
        } else if attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? == 0 {
            Some("its driver has no stream-ordered allocator".into())
        } else {
            compiler_problem.clone()
        };
        // SAFETY: `device` came from the driver.
        let memory = unsafe { result::device::total_mem(device) }?;
        Ok(DeviceInfo {
            ordinal: ordinal as usize,
            name: result::device::get_name(device)?,
            memory,
            capability,
            problem,
        })
    };
    let all = result::device::get_count().and_then(|count| (0..count).map(describe).collect());
    all.map_err(|error| DeviceError::Unavailable(format!("the NVIDIA driver cannot list its GPUs ({:?})", error.0)))
}

/// An opened GPU. It stays open until the process ends.
pub(super) struct Device {
    pub info: DeviceInfo,
    pub pool: sys::CUmemoryPool,
    pub staging: Staging,
    context: sys::CUcontext,
    driver: i32,
    loaded: Mutex<Loaded>,
}

#[derive(Default)]
struct Loaded {
    modules: HashMap<&'static str, sys::CUmodule>,
    functions: HashMap<&'static str, sys::CUfunction>,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Device {}
// SAFETY: as above.
unsafe impl Sync for Device {}

impl Device {
    pub fn open(ordinal: usize) -> Result<&'static Self> {
        static OPEN: Mutex<Vec<&'static Device>> = Mutex::new(Vec::new());
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(device) = open.iter().find(|device| device.info.ordinal == ordinal) {
            return Ok(device);
        }
        let all = devices()?;
        let missing = || DeviceError::Unavailable(format!("there is no gpu:{ordinal}; this machine has {}", all.len()));
        let info = all.get(ordinal).ok_or_else(missing)?;
        if let Some(problem) = &info.problem {
            return Err(DeviceError::Unavailable(format!("gpu:{ordinal} ({}) is not usable: {problem}", info.name)));
        }
        let device = Box::leak(Box::new(Self::new(info.clone())?));
        open.push(device);
        Ok(device)
    }

    fn new(info: DeviceInfo) -> Result<Self> {
        let (mut handle, mut context, mut pool) = (0, null_mut(), null_mut());
        // SAFETY: every pointer is to a live local, and all zeros is a valid pool description to fill in.
        unsafe {
            check("device lookup", sys::cuDeviceGet(&mut handle, info.ordinal as i32))?;
            check("context creation", sys::cuDevicePrimaryCtxRetain(&mut context, handle))?;
            let mut properties: sys::CUmemPoolProps = std::mem::zeroed();
            properties.allocType = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
            properties.location.type_ = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
            properties.location.id = handle;
            check("memory pool creation", sys::cuMemPoolCreate(&mut pool, &properties))?;
            // Freed memory stays in the pool up to this much, since getting it back from the driver is slow.
            let mut kept = info.memory as u64 / 4;
            let threshold = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
            check("memory pool set-up", sys::cuMemPoolSetAttribute(pool, threshold, (&raw mut kept).cast()))?;
        }
        Ok(Self { info, pool, staging: Staging::default(), context, driver: start_driver()?, loaded: Mutex::default() })
    }

    /// Makes a driver call in this device's context, and leaves the thread's own context as it was.
    pub fn call(&self, name: &str, call: impl FnOnce() -> CUresult) -> Result<()> {
        // SAFETY: the context is retained for good.
        check(name, unsafe { sys::cuCtxPushCurrent_v2(self.context) })?;
        let status = call();
        // SAFETY: this undoes the push above.
        unsafe { sys::cuCtxPopCurrent_v2(&mut null_mut()) };
        check(name, status)
    }

    pub fn is_pinned(&self, address: *const u8) -> bool {
        let (mut attribute, mut memory_type) = (sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 0u32);
        let mut place = (&raw mut memory_type).cast();
        // SAFETY: the attribute is one `u32`. It stays zero for memory that the driver does not know.
        let query = || unsafe { sys::cuPointerGetAttributes(1, &mut attribute, &mut place, address as u64) };
        self.call("pointer query", query).is_err() || memory_type != 0
    }

    pub fn function(&self, kernel: &Kernel) -> Result<sys::CUfunction> {
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&function) = loaded.functions.get(kernel.name) {
            return Ok(function);
        }
        let module = match loaded.modules.get(kernel.program.name) {
            Some(&module) => module,
            None => self.load(kernel.program)?,
        };
        loaded.modules.insert(kernel.program.name, module);
        let (name, mut function) = (CString::new(kernel.name).unwrap_or_default(), null_mut());
        // SAFETY: the module is loaded for good, and both pointers are to live locals.
        self.call(kernel.name, || unsafe { sys::cuModuleGetFunction(&mut function, module, name.as_ptr()) })?;
        loaded.functions.insert(kernel.name, function);
        Ok(function)
    }

    fn load(&self, program: &Program) -> Result<sys::CUmodule> {
        let key = format!("{:?} {} {}", self.info.capability, self.driver, program.source);
        let image = cache::get_or_make(cache::folder().as_deref(), &key, || {
            nvrtc::load(self.driver / 1000)?.compile(program, self.info.capability)
        })?;
        let mut module = null_mut();
        // SAFETY: `image` is a whole cubin: the compiler made it, and the cache checks its hash.
        self.call("kernel loading", || unsafe { sys::cuModuleLoadData(&mut module, image.as_ptr().cast()) })?;
        Ok(module)
    }
}
