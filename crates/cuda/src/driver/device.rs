//! Finding GPUs, and what is kept for each: its context, memory pool and loaded kernels.

use std::collections::{BTreeMap, HashMap};
use std::ffi::CString;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use cudarc::driver::{DriverError, result};

use super::images::{IMAGES, Target, Unit};
use super::{check, fork, nvrtc};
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
    fork::check()?;
    let unavailable = |why: String| Err(DeviceError::Unavailable(why));
    // SAFETY: this only loads the driver's library. Every other call panics without it.
    if !unsafe { sys::is_culib_present() } {
        return unavailable("no NVIDIA driver is installed (libcuda was not found)".into());
    }
    let (mut version, mut status) = (0, CUresult::CUDA_SUCCESS);
    fork::watch_start(|| {
        // SAFETY: `version` is a valid place for the result, and neither call has another precondition.
        status = unsafe {
            sys::cuDriverGetVersion(&mut version);
            sys::cuInit(0)
        };
        status == CUresult::CUDA_SUCCESS
    });
    match status {
        CUresult::CUDA_SUCCESS if version >= OLDEST_DRIVER => Ok(version),
        CUresult::CUDA_SUCCESS => {
            unavailable(format!("the NVIDIA driver supports CUDA {} only; 12 is needed", version / 1000))
        }
        CUresult::CUDA_ERROR_NO_DEVICE => {
            unavailable("the NVIDIA driver sees no GPU (check CUDA_VISIBLE_DEVICES)".into())
        }
        // This is its answer in the child of a process in which another library has started it.
        CUresult::CUDA_ERROR_NOT_INITIALIZED => {
            unavailable(format!("the NVIDIA driver did not start ({status:?}). {}", fork::ADVICE))
        }
        status => unavailable(format!("the NVIDIA driver did not start ({status:?})")),
    }
}

fn cannot_list(error: DriverError) -> DeviceError {
    DeviceError::Unavailable(format!("the NVIDIA driver cannot list its GPUs ({:?})", error.0))
}

/// All GPUs, or why there are none.
pub fn devices() -> Result<Vec<DeviceInfo>> {
    let cuda = start_driver()? / 1000;
    let mut all = Vec::new();
    for ordinal in 0..result::device::get_count().map_err(cannot_list)? {
        let mut info = describe(ordinal as usize).map_err(cannot_list)?;
        if info.problem.is_none() {
            info.problem = compiler_problem(cuda);
        }
        all.push(info);
    }
    Ok(all)
}

/// What the driver says of a GPU. The `problem` takes no account of the compiler.
fn describe(ordinal: usize) -> std::result::Result<DeviceInfo, DriverError> {
    let device = result::device::get(ordinal as i32)?;
    // SAFETY: `device` came from the driver.
    let attribute = |attribute| unsafe { result::device::get_attribute(device, attribute) }.map(|value| value as u32);
    let major = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    let capability = (major, attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?);
    let problem = if capability < OLDEST_CAPABILITY {
        Some(format!("it is too old: compute capability {}.{} is needed", OLDEST_CAPABILITY.0, OLDEST_CAPABILITY.1))
    } else if attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? == 0 {
        Some("its driver has no stream-ordered allocator".into())
    } else {
        None
    };
    // SAFETY: `device` came from the driver.
    let memory = unsafe { result::device::total_mem(device) }?;
    Ok(DeviceInfo { ordinal, name: result::device::get_name(device)?, memory, capability, problem })
}

fn compiler_problem(cuda: i32) -> Option<String> {
    nvrtc::load(cuda).err().map(|error| error.to_string())
}

/// The GPU with this ordinal and what its kernels are compiled for, or why it cannot be used.
fn find_usable(ordinal: usize) -> Result<(DeviceInfo, Target)> {
    let cuda = start_driver()? / 1000;
    let count = result::device::get_count().map_err(cannot_list)? as usize;
    if ordinal >= count {
        return Err(DeviceError::Unavailable(format!("there is no gpu:{ordinal}; this machine has {count}")));
    }
    let info = describe(ordinal).map_err(cannot_list)?;
    if let Some(problem) = info.problem.clone().or_else(|| compiler_problem(cuda)) {
        return Err(DeviceError::Unavailable(format!("gpu:{ordinal} ({}) is not usable: {problem}", info.name)));
    }
    let target = Target::new(info.capability, cuda)?;
    Ok((info, target))
}

/// An opened GPU. It stays open until the process ends.
pub(super) struct Device {
    pub info: DeviceInfo,
    pub pool: sys::CUmemoryPool,
    pub staging: Staging,
    context: sys::CUcontext,
    target: Target,
    /// The loaded kernels, by their program's name and their own. It is never held across a call to the driver.
    functions: RwLock<HashMap<(&'static str, &'static str), sys::CUfunction>>,
    /// Held while the driver loads a kernel, so that none is loaded twice. It is never held while one is compiled.
    loading: Mutex<()>,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Device {}
// SAFETY: as above.
unsafe impl Sync for Device {}

impl Device {
    pub fn open(ordinal: usize) -> Result<&'static Self> {
        fork::check()?;
        // Each has its own lock, so that several GPUs can make their contexts side by side.
        type Slot = Arc<Mutex<Option<&'static Device>>>;
        static SLOTS: Mutex<BTreeMap<usize, Slot>> = Mutex::new(BTreeMap::new());
        let slot = SLOTS.lock().unwrap_or_else(PoisonError::into_inner).entry(ordinal).or_default().clone();
        let mut opened = slot.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(device) = *opened {
            return Ok(device);
        }
        let (info, target) = find_usable(ordinal)?;
        let device = Box::leak(Box::new(Self::new(info, target)?));
        *opened = Some(device);
        Ok(device)
    }

    fn new(info: DeviceInfo, target: Target) -> Result<Self> {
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
        Ok(Self {
            info,
            pool,
            staging: Staging::default(),
            context,
            target,
            functions: RwLock::default(),
            loading: Mutex::default(),
        })
    }

    /// Makes a driver call in this device's context, and leaves the thread's own context as it was.
    pub fn call(&self, name: &str, call: impl FnOnce() -> CUresult) -> Result<()> {
        fork::check()?;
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

    /// What the device has free, and what the pool holds unused.
    pub fn free_memory(&self) -> Result<usize> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: both pointers are to live locals.
        self.call("memory query", || unsafe { sys::cuMemGetInfo_v2(&mut free, &mut total) })?;
        let reserved = self.pool_bytes(sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)?;
        let used = self.pool_bytes(sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT)?;
        Ok(free + reserved.saturating_sub(used))
    }

    fn pool_bytes(&self, attribute: sys::CUmemPool_attribute) -> Result<usize> {
        let mut bytes = 0u64;
        let place = (&raw mut bytes).cast();
        // SAFETY: the pool is alive, and none of its attributes is larger than a `u64`.
        self.call("memory pool query", || unsafe { sys::cuMemPoolGetAttribute(self.pool, attribute, place) })?;
        Ok(bytes as usize)
    }

    pub fn load(&self, programs: &[&'static Program]) -> Result<()> {
        fork::check()?;
        let mut units = Unit::all(programs);
        units.retain(|&unit| self.loaded(unit).is_none());
        IMAGES.prepare(&units, self.target);
        for unit in units {
            self.load_unit(unit)?;
        }
        Ok(())
    }

    pub fn function(&self, kernel: &Kernel) -> Result<sys::CUfunction> {
        let unit = Unit { program: kernel.program, kernel: kernel.name };
        match self.loaded(unit) {
            Some(function) => Ok(function),
            None => self.load_unit(unit),
        }
    }

    fn loaded(&self, unit: Unit<'static>) -> Option<sys::CUfunction> {
        self.functions.read().unwrap_or_else(PoisonError::into_inner).get(&(unit.program.name, unit.kernel)).copied()
    }

    fn load_unit(&self, unit: Unit<'static>) -> Result<sys::CUfunction> {
        let image = IMAGES.get(unit, self.target)?;
        let _loading = self.loading.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(function) = self.loaded(unit) {
            return Ok(function);
        }
        let (mut module, mut function) = (null_mut(), null_mut());
        // SAFETY: `image` is a whole cubin: the compiler made it, and the cache checks its hash.
        match self.call("kernel loading", || unsafe { sys::cuModuleLoadData(&mut module, image.as_ptr().cast()) }) {
            Err(DeviceError::Failed(why)) => return Err(DeviceError::Kernels(why)),
            outcome => outcome?,
        }
        let name = CString::new(unit.kernel).unwrap_or_default();
        // SAFETY: the module is loaded for good, and both pointers are to live locals.
        self.call(unit.kernel, || unsafe { sys::cuModuleGetFunction(&mut function, module, name.as_ptr()) })?;
        let key = (unit.program.name, unit.kernel);
        self.functions.write().unwrap_or_else(PoisonError::into_inner).insert(key, function);
        Ok(function)
    }
}
