//! Arrays in device memory, and Arrow's PyCapsule interface for them.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;

use arrow_array::cast::AsArray;
use arrow_array::ffi::FFI_ArrowSchema;
use arrow_schema::{DataType, Fields};
use protolane::{Gpu, GpuArray, GpuBuffer};
use protolane_cuda::exchange::{CDeviceArray, CUDA};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::capsules::{Batches, Capsule, SCHEMA, import_array, schema_in};
use crate::failure::{Failure, Outcome};
use crate::work::detached;

const DEVICE_ARRAY: &CStr = c"arrow_device_array";

#[pyclass(frozen, module = "protolane._native")]
pub struct Array(pub GpuArray);

/// Another view of the memory of `array`. Each caller takes parts that make a valid array together.
fn view(
    array: &GpuArray,
    data_type: DataType,
    (offset, len): (usize, usize),
    validity: Option<GpuBuffer>,
    buffers: Vec<GpuBuffer>,
    children: Vec<GpuArray>,
) -> GpuArray {
    // SAFETY: the parts come from arrays of this stream, and the callers below keep their layouts.
    unsafe { GpuArray::from_parts(array.gpu(), data_type, len, offset, validity, buffers, children) }
}

/// The columns of `rows` and perhaps one more, as a struct of `fields` with no null rows.
pub fn with_columns(rows: &GpuArray, fields: &Fields, last: Option<GpuArray>) -> GpuArray {
    view(
        rows,
        DataType::Struct(fields.clone()),
        (0, rows.len()),
        None,
        Vec::new(),
        children(rows).into_iter().chain(last).collect(),
    )
}

/// A struct's children are cut to its own rows.
fn children(array: &GpuArray) -> Vec<GpuArray> {
    let cut = |child: GpuArray| {
        view(
            &child,
            child.data_type().clone(),
            (child.offset() + array.offset(), array.len()),
            child.validity(),
            child.buffers(),
            child.children(),
        )
    };
    if matches!(array.data_type(), DataType::Struct(_)) {
        array.children().into_iter().map(cut).collect()
    } else {
        array.children()
    }
}

fn export(array: &GpuArray) -> protolane::Result<CDeviceArray> {
    let mut exported = MaybeUninit::<CDeviceArray>::uninit();
    // SAFETY: there is room for the array, which a successful export writes.
    unsafe { array.export_to(exported.as_mut_ptr().cast()).map(|()| exported.assume_init()) }
}

#[pymethods]
impl Array {
    /// Takes over what `__arrow_c_device_array__` gave. `None`, with the capsules left as they are, for host memory.
    #[staticmethod]
    fn take(schema: Capsule, array: Capsule) -> Outcome<Option<Self>> {
        const CPU: i32 = 1;
        let (data_type, pointer) =
            (DataType::try_from(schema_in(&schema)?)?, array.pointer_checked(Some(DEVICE_ARRAY))?.as_ptr() as usize);
        // SAFETY: a capsule of this name holds a valid `struct ArrowDeviceArray` of that schema.
        detached(array.py(), || unsafe {
            if (*(pointer as *const CDeviceArray)).device_type == CPU {
                return Ok(None);
            }
            Ok(Some(Self(GpuArray::import_from(pointer as *mut c_void, &data_type, None)?)))
        })
    }

    #[staticmethod]
    fn upload(array: Bound<PyAny>, ordinal: usize) -> Outcome<Self> {
        let host = import_array(&array)?;
        detached(array.py(), || Ok(Self(Gpu::open(ordinal)?.upload(&host)?)))
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    fn ordinal(&self) -> usize {
        self.0.gpu().ordinal()
    }

    fn children(&self) -> Vec<Self> {
        children(&self.0).into_iter().map(Self).collect()
    }

    fn without_validity(&self) -> Self {
        Self(view(
            &self.0,
            self.0.data_type().clone(),
            (self.0.offset(), self.0.len()),
            None,
            self.0.buffers(),
            self.0.children(),
        ))
    }

    fn offsets(&self) -> Outcome<Self> {
        let data_type = match self.0.data_type() {
            DataType::List(_) | DataType::Map(..) | DataType::Utf8 | DataType::Binary => DataType::Int32,
            DataType::LargeList(_) | DataType::LargeUtf8 | DataType::LargeBinary => DataType::Int64,
            other => return Err(Failure::usage(format!("{other} has no offsets"))),
        };
        Ok(Self(view(
            &self.0,
            data_type,
            (self.0.offset(), self.0.len() + 1),
            None,
            self.0.buffers()[..1].to_vec(),
            Vec::new(),
        )))
    }

    /// The bytes of strings, if these are strings.
    fn bytes(&self) -> Option<Self> {
        let is_bytes = matches!(
            self.0.data_type(),
            DataType::Utf8 | DataType::Binary | DataType::LargeUtf8 | DataType::LargeBinary
        );
        let data = self.0.buffers().pop().filter(|_| is_bytes)?;
        Some(Self(view(&self.0, DataType::UInt8, (0, data.len()), None, vec![data], Vec::new())))
    }

    fn null_count(&self, py: Python) -> Outcome<usize> {
        let Some(validity) = self.0.validity() else { return Ok(0) };
        let bits = view(&self.0, DataType::Boolean, (self.0.offset(), self.0.len()), None, vec![validity], Vec::new());
        detached(py, || Ok(bits.to_host()?.as_boolean().false_count()))
    }

    fn download(&self, py: Python) -> Outcome<Batches> {
        detached(py, || Batches::of_arrays(self.0.data_type(), [self.0.to_host()?]))
    }

    fn __arrow_c_schema__<'py>(&self, py: Python<'py>) -> Outcome<Capsule<'py>> {
        Ok(PyCapsule::new_with_value(py, FFI_ArrowSchema::try_from(self.0.data_type())?, SCHEMA)?)
    }

    fn export<'py>(&self, py: Python<'py>) -> Outcome<Capsule<'py>> {
        Ok(PyCapsule::new_with_value(py, detached(py, || Ok(export(&self.0)?))?, DEVICE_ARRAY)?)
    }

    /// `arrays` are one or more of one type.
    #[staticmethod]
    fn export_stream<'py>(py: Python<'py>, arrays: Vec<Bound<Self>>) -> Outcome<Capsule<'py>> {
        let arrays: Vec<GpuArray> = arrays.iter().map(|array| array.get().0.clone()).collect();
        let data_type = arrays.first().ok_or(Failure::usage("there is no batch"))?.data_type().clone();
        let rest = detached(py, || Ok(arrays.iter().rev().map(export).collect::<Result<Vec<_>, _>>()?))?;
        FFI_ArrowSchema::try_from(&data_type)?;
        let state = Box::into_raw(Box::new((data_type, rest)));
        let stream =
            DeviceStream { device_type: CUDA, get_schema, get_next, get_last_error, release: Some(release), state };
        Ok(PyCapsule::new_with_value(py, stream, c"arrow_device_array_stream")?)
    }

    fn dlpack<'py>(&self, py: Python<'py>) -> Outcome<Bound<'py, PyAny>> {
        crate::dlpack::export(py, &self.0)
    }
}

/// `struct ArrowDeviceArrayStream`, over arrays that have been exported already, so that it cannot fail.
#[repr(C)]
struct DeviceStream {
    device_type: i32,
    get_schema: unsafe extern "C" fn(*mut Self, *mut FFI_ArrowSchema) -> c_int,
    get_next: unsafe extern "C" fn(*mut Self, *mut CDeviceArray) -> c_int,
    get_last_error: extern "C" fn(*mut Self) -> *const c_char,
    release: Option<unsafe extern "C" fn(*mut Self)>,
    /// The type, and the arrays that are left, the next one last.
    state: *mut (DataType, Vec<CDeviceArray>),
}

// SAFETY: its state can be sent, and the interface calls it from one thread at a time.
unsafe impl Send for DeviceStream {}

impl Drop for DeviceStream {
    fn drop(&mut self) {
        // SAFETY: a stream that was moved out or released has no `release`.
        self.release.into_iter().for_each(|release| unsafe { release(self) });
    }
}

unsafe extern "C" fn get_schema(stream: *mut DeviceStream, out: *mut FFI_ArrowSchema) -> c_int {
    const EINVAL: c_int = 22;
    // SAFETY: the interface passes a live stream, and room for a schema.
    unsafe { FFI_ArrowSchema::try_from(&(*(*stream).state).0).map(|schema| out.write(schema)).map_or(EINVAL, |()| 0) }
}

unsafe extern "C" fn get_next(stream: *mut DeviceStream, out: *mut CDeviceArray) -> c_int {
    // SAFETY: the interface passes a live stream, and room for an array. All zeros is a released one, which is the end.
    unsafe { out.write((*(*stream).state).1.pop().unwrap_or_else(|| std::mem::zeroed())) };
    0
}

extern "C" fn get_last_error(_: *mut DeviceStream) -> *const c_char {
    std::ptr::null()
}

unsafe extern "C" fn release(stream: *mut DeviceStream) {
    // SAFETY: the interface releases a stream once.
    unsafe {
        drop(Box::from_raw((*stream).state));
        (*stream).release = None;
    }
}
