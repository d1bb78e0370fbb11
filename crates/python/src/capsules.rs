//! Arrow's PyCapsule interface, for arrays in host memory.

use std::ffi::CStr;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi};
use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use arrow_array::{Array, ArrayRef, RecordBatch, RecordBatchIterator, make_array};
use arrow_schema::{Schema, SchemaRef};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::failure::{Failure, Outcome, guarded};

pub type Capsule<'py> = Bound<'py, PyCapsule>;
pub const SCHEMA: &CStr = c"arrow_schema";

/// The schema in a capsule, which keeps it.
pub fn schema_in<'a>(capsule: &'a Capsule) -> Outcome<&'a FFI_ArrowSchema> {
    // SAFETY: a capsule of this name holds a `struct ArrowSchema`.
    Ok(unsafe { capsule.pointer_checked(Some(SCHEMA))?.cast().as_ref() })
}

pub fn import_schema(source: &Bound<PyAny>) -> Outcome<SchemaRef> {
    let capsule = source.call_method0("__arrow_c_schema__")?.cast_into().map_err(PyErr::from)?;
    Ok(Arc::new(Schema::try_from(schema_in(&capsule)?)?))
}

pub fn import_array(source: &Bound<PyAny>) -> Outcome<ArrayRef> {
    let (schema, array): (Capsule, Capsule) = source.call_method0("__arrow_c_array__")?.extract()?;
    let array = array.pointer_checked(Some(c"arrow_array"))?.cast().as_ptr();
    // SAFETY: a capsule of this name holds a valid `struct ArrowArray` of that schema, which may be moved out.
    guarded(|| Ok(make_array(unsafe { from_ffi(FFI_ArrowArray::from_raw(array), schema_in(&schema)?) }?)))
}

pub fn import_batch(source: &Bound<PyAny>) -> Outcome<RecordBatch> {
    let rows = import_array(source)?;
    rows.as_struct_opt()
        .filter(|rows| rows.null_count() == 0)
        .map(Into::into)
        .ok_or(Failure::usage("a table is needed"))
}

/// A schema and some batches, for pyarrow to take.
#[pyclass(frozen, module = "protolane._native")]
pub struct Batches(pub SchemaRef, pub Vec<RecordBatch>);

#[pymethods]
impl Batches {
    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<PyAny>>,
    ) -> PyResult<Capsule<'py>> {
        let _ = requested_schema;
        let reader = RecordBatchIterator::new(self.1.clone().into_iter().map(Ok), self.0.clone());
        PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(reader)), c"arrow_array_stream")
    }
}

impl Batches {
    /// Arrays of one type, as a table of one column.
    pub fn of_arrays(data_type: &arrow_schema::DataType, arrays: impl IntoIterator<Item = ArrayRef>) -> Outcome<Self> {
        let schema = Arc::new(Schema::new(vec![arrow_schema::Field::new("", data_type.clone(), true)]));
        let batches = arrays.into_iter().map(|array| RecordBatch::try_new(schema.clone(), vec![array]));
        Ok(Self(schema.clone(), batches.collect::<Result<_, _>>()?))
    }
}
