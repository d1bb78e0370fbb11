//! DLPack, through which PyTorch, CuPy and JAX borrow a column of numbers.

use std::ffi::CStr;
use std::ptr::{NonNull, null_mut};

use protolane::GpuArray;
use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::failure::Outcome;
use crate::work::detached;

/// A consumer renames the capsule when it takes the tensor over.
const UNUSED: &CStr = c"dltensor";
const CUDA: i32 = 2;

/// `DLManagedTensor`, followed by what it points to.
#[repr(C)]
struct Tensor {
    data: u64,
    device: [i32; 2],
    dimensions: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *mut i64,
    strides: *mut i64,
    byte_offset: u64,
    context: *mut Tensor,
    deleter: unsafe extern "C" fn(*mut Tensor),
    len: i64,
    array: GpuArray,
}

unsafe extern "C" fn delete(tensor: *mut Tensor) {
    // SAFETY: `export` boxed it, and DLPack deletes a tensor once.
    let tensor = unsafe { Box::from_raw(tensor) };
    // The borrower's kernels may still be running, on streams that ours does not follow.
    let _ = tensor.array.gpu().synchronize_device();
}

unsafe extern "C" fn delete_if_unused(capsule: *mut ffi::PyObject) {
    // SAFETY: Python passes the capsule that `export` made.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, UNUSED.as_ptr()) == 1 {
            delete(ffi::PyCapsule_GetPointer(capsule, UNUSED.as_ptr()).cast());
        }
    }
}

/// The values are complete when this returns, so they are in order for whichever stream the consumer uses.
pub fn export<'py>(py: Python<'py>, array: &GpuArray) -> Outcome<Bound<'py, PyAny>> {
    let own = array.data_type();
    let Some(width) =
        own.primitive_width().filter(|&width| width <= 8 && !matches!(own, arrow_schema::DataType::Interval(_)))
    else {
        return Err(PyBufferError::new_err(format!("DLPack cannot hold {own}; use .values or .offsets")).into());
    };
    // This form of tensor cannot be marked as read-only.
    let array = detached(py, || {
        let writable = array.unaliased()?;
        writable.gpu().synchronize()?;
        Ok(writable)
    })?;
    let tensor = Box::leak(Box::new(Tensor {
        data: array.buffers()[0].address() + (array.offset() * width) as u64,
        device: [CUDA, array.gpu().ordinal() as i32],
        dimensions: 1,
        code: if own.is_floating() { 2 } else { own.is_unsigned_integer().into() },
        bits: 8 * width as u8,
        lanes: 1,
        shape: null_mut(),
        strides: null_mut(),
        byte_offset: 0,
        context: null_mut(),
        deleter: delete,
        len: array.len() as i64,
        array,
    }));
    tensor.shape = &raw mut tensor.len;
    // SAFETY: the tensor lives until its deleter runs, which the capsule does unless a consumer took it.
    Ok(unsafe {
        PyCapsule::new_with_pointer_and_destructor(py, NonNull::from(tensor).cast(), UNUSED, Some(delete_if_unused))
    }?
    .into_any())
}
