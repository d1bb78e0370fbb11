//! GPUs, and Arrow arrays in their memory.

use std::any::Any;
use std::ffi::c_void;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, make_array};
use arrow_schema::DataType;
use protolane_cuda::exchange::{self, CDeviceArray};
use protolane_cuda::{DeviceArray, DeviceBuffer, Stream};

use crate::error::Public;
use crate::{Error, Result};

/// A GPU that the driver reports.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GpuInfo {
    /// The `N` of `gpu:N`.
    pub ordinal: usize,
    /// The product name.
    pub name: String,
    /// Its memory, in bytes.
    pub memory: usize,
    /// The compute capability, as major and minor.
    pub capability: (u32, u32),
    /// Why it cannot be used, if it cannot.
    pub problem: Option<String>,
}

/// A GPU and one CUDA stream on it. Clones share the stream.
#[derive(Clone, Debug)]
pub struct Gpu(pub(crate) Stream);

impl Gpu {
    /// All GPUs, or an error that says why there are none.
    pub fn list() -> Result<Vec<GpuInfo>> {
        let devices = protolane_cuda::devices().public()?.into_iter();
        let describe = |protolane_cuda::DeviceInfo { ordinal, name, memory, capability, problem }| GpuInfo {
            ordinal,
            name,
            memory,
            capability,
            problem,
        };
        Ok(devices.map(describe).collect())
    }

    /// Opens a GPU, with a new stream.
    pub fn open(ordinal: usize) -> Result<Self> {
        Stream::open(ordinal).public().map(Self)
    }

    /// Opens a GPU, and queues all work on the caller's `CUstream` or `cudaStream_t`.
    ///
    /// # Safety
    /// `stream` must belong to the device's primary context, and outlive this value and all that is made with it.
    pub unsafe fn with_stream(ordinal: usize, stream: *mut c_void) -> Result<Self> {
        // SAFETY: by this function's contract.
        unsafe { Stream::from_raw(ordinal, stream) }.public().map(Self)
    }

    /// The `N` of `gpu:N`.
    pub fn ordinal(&self) -> usize {
        self.0.device()
    }

    /// Blocks until all work on the stream has run.
    pub fn synchronize(&self) -> Result<()> {
        self.0.wait().public()
    }

    /// Blocks until the work of all streams on this GPU has run, those of other libraries too.
    pub fn synchronize_device(&self) -> Result<()> {
        self.0.wait_for_device().public()
    }

    /// Copies a host array to this GPU.
    pub fn upload(&self, array: &dyn Array) -> Result<GpuArray> {
        Ok(GpuArray { array: DeviceArray::upload(&self.0, &array.to_data()).public()?, gpu: self.clone() })
    }
}

/// A range of device memory. Clones share it.
#[derive(Clone, Debug)]
pub struct GpuBuffer(DeviceBuffer);

impl GpuBuffer {
    /// Wraps the caller's memory.
    ///
    /// # Safety
    /// The range must be device memory that stays allocated until `owner` is dropped and the work queued by then on the
    /// stream of any array that holds it has run.
    pub unsafe fn from_raw(address: u64, len: usize, owner: Arc<dyn Any + Send + Sync>) -> Self {
        // SAFETY: by this function's contract.
        Self(unsafe { DeviceBuffer::from_raw(address, len, Arc::new(owner)) })
    }

    /// The device address of the first byte.
    pub fn address(&self) -> u64 {
        self.0.address()
    }

    /// The size in bytes.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no bytes.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// An Arrow array in device memory, laid out as in Arrow's C data interface. Clones share its memory.
///
/// Its contents are ready in the order of its [`Gpu`]'s stream. Synchronize before reading it from another stream.
#[derive(Clone, Debug)]
pub struct GpuArray {
    pub(crate) array: DeviceArray,
    pub(crate) gpu: Gpu,
}

impl GpuArray {
    /// Assembles an array from the caller's memory. `offset` values are passed over in `validity` and `buffers`.
    ///
    /// # Safety
    /// The parts must make a valid, aligned Arrow array on `gpu` that is ready in the order of its stream and is not
    /// changed afterward.
    pub unsafe fn from_parts(
        gpu: &Gpu,
        data_type: DataType,
        len: usize,
        offset: usize,
        validity: Option<GpuBuffer>,
        buffers: Vec<GpuBuffer>,
        children: Vec<Self>,
    ) -> Self {
        let (validity, buffers) =
            (validity.map(|bitmap| bitmap.0), buffers.into_iter().map(|buffer| buffer.0).collect());
        let children = children.into_iter().map(|child| child.array).collect();
        Self { array: DeviceArray { data_type, len, offset, validity, buffers, children }, gpu: gpu.clone() }
    }

    /// The GPU and stream that it belongs to.
    pub fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    /// The type of the values.
    pub fn data_type(&self) -> &DataType {
        &self.array.data_type
    }

    /// The number of values.
    pub fn len(&self) -> usize {
        self.array.len
    }

    /// Whether there are no values.
    pub fn is_empty(&self) -> bool {
        self.array.len == 0
    }

    /// How many values to pass over in the validity bitmap and the buffers.
    pub fn offset(&self) -> usize {
        self.array.offset
    }

    /// The validity bitmap; `None` when no value is null.
    pub fn validity(&self) -> Option<GpuBuffer> {
        self.array.validity.clone().map(GpuBuffer)
    }

    /// The type's other buffers, in Arrow's order.
    pub fn buffers(&self) -> Vec<GpuBuffer> {
        self.array.buffers.iter().cloned().map(GpuBuffer).collect()
    }

    /// The type's child arrays: for a struct, its columns.
    pub fn children(&self) -> Vec<Self> {
        self.array.children.iter().map(|child| Self { array: child.clone(), gpu: self.gpu.clone() }).collect()
    }

    /// The same array, with [`buffers`](Self::buffers) that no other column uses, for a caller who writes to them.
    ///
    /// The decoded columns that have no data share one run of zeros. Only that is copied.
    pub fn unaliased(&self) -> Result<Self> {
        let mut unaliased = self.clone();
        for buffer in &mut unaliased.array.buffers {
            if buffer.is_aliased() {
                let copy = self.gpu.0.allocate(buffer.len()).public()?;
                self.gpu.0.copy(&copy, buffer).public()?;
                *buffer = copy;
            }
        }
        Ok(unaliased)
    }

    /// Lends the array through Arrow's C device data interface, with no copy. It is ready for any stream by then, and
    /// releasing it waits for the whole device before its memory is freed.
    ///
    /// # Safety
    /// `out` must have room for a `struct ArrowDeviceArray`.
    pub unsafe fn export_to(&self, out: *mut c_void) -> Result<()> {
        let exported = CDeviceArray::export(&self.array, &self.gpu.0).public()?;
        // SAFETY: by this function's contract.
        unsafe { out.cast::<CDeviceArray>().write(exported) };
        Ok(())
    }

    /// Takes over an array of Arrow's C device data interface, with no copy, once its event has happened. Its work goes
    /// on `gpu` if that is its device, and otherwise on a new stream.
    ///
    /// # Safety
    /// `array` must point to a valid `struct ArrowDeviceArray` of `data_type`.
    pub unsafe fn import_from(array: *mut c_void, data_type: &DataType, gpu: Option<&Gpu>) -> Result<Self> {
        // SAFETY: by this function's contract.
        let taken = unsafe { CDeviceArray::take(array) }.filter(|taken| taken.device_type == exchange::CUDA);
        let taken =
            taken.ok_or_else(|| Error::usage("the array is not in CUDA device memory, or has been released"))?;
        let ordinal = taken.device_id as usize;
        let gpu = gpu.filter(|gpu| gpu.ordinal() == ordinal).cloned().map_or_else(|| Gpu::open(ordinal), Ok)?;
        // SAFETY: by this function's contract, and the stream is on its device.
        Ok(Self { array: unsafe { taken.import(data_type, &gpu.0) }.public()?, gpu })
    }

    /// Copies the array to host memory.
    pub fn to_host(&self) -> Result<ArrayRef> {
        // SAFETY: every way to make a `GpuArray` gives a valid array, or is unsafe and asks for one.
        Ok(make_array(unsafe { self.array.download_unchecked(&self.gpu.0) }.public()?))
    }
}
