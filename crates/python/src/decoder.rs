//! Decoding and encoding arrays.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use arrow_array::{Array as _, ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, StructArray};
use arrow_buffer::BooleanBufferBuilder;
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use protolane::{Batch, Encoder, EncoderBuilder, GpuArray, OnError, Rows};
use protolane_alloc::LowMemoryMode;
use pyo3::prelude::*;

use crate::caller::Caller;
use crate::capsules::{Batches, import_array, import_batch};
use crate::device::{Array, with_columns};
use crate::failure::{Failure, Outcome};
use crate::fork::Owned;
use crate::options::{Options, with_keyword_names};
use crate::threads::Threads;
use crate::work::{detached, stepwise};

/// Each array of each batch costs some microseconds to hand over, so batches are as large as a core's cache allows.
const BATCH_BYTES: usize = 2 << 20;
/// With more arrays than this in a batch, handing them over costs more than larger batches lose in decoding.
const MANY_ARRAYS: usize = 400;
const BATCH_BYTES_FOR_MANY_ARRAYS: usize = 8 << 20;
/// Encoding looks for a signal after this many rows.
const ENCODED_ROWS: usize = 1 << 16;

/// The descriptor set of a `.proto` file or a descriptor set's file.
#[pyfunction]
pub fn compile_schema(py: Python, path: PathBuf, includes: Vec<PathBuf>, options: &Options) -> Outcome<Vec<u8>> {
    let (_mode, builder) = (LowMemoryMode::for_limit(options.0.resources.memory_limit), options.0.schema_builder());
    Caller::new(None, None).open(py, move |_| Ok(builder.include(includes).read_file(path)?.descriptor_set().to_vec()))
}

/// A forked child makes its own.
#[pyclass(frozen, module = "protolane._native")]
pub struct Decoder(Owned<Coders>);

struct Coders {
    decoder: protolane::Decoder,
    schema: SchemaRef,
    encoder: EncoderBuilder,
    threads: Option<usize>,
    /// By whether extra columns are ignored.
    encoders: [OnceLock<Encoder>; 2],
}

enum Input {
    Host(ArrayRef),
    Device(GpuArray),
}

/// What one call has met.
#[pyclass(frozen, get_all, module = "protolane._native")]
#[derive(Default)]
pub struct Report {
    times_truncated: u64,
    strings_repaired: u64,
    warnings: Vec<String>,
    /// Their numbers in the data.
    bad_rows: Vec<usize>,
}

#[pymethods]
impl Decoder {
    #[new]
    fn new(py: Python, descriptor_set: &[u8], options: &Options) -> Outcome<Self> {
        let options = &options.0;
        detached(py, || {
            let schema = options.schema_builder().read_descriptor_set(descriptor_set)?;
            let build = |batch_bytes| options.decoder_builder(&schema).batch_bytes(batch_bytes).build();
            let mut decoder = build(BATCH_BYTES)?;
            if Schema::new(decoder.fields().clone()).flattened_fields().len() > MANY_ARRAYS {
                drop(decoder);
                decoder = build(BATCH_BYTES_FOR_MANY_ARRAYS)?;
            }
            let mut fields: Vec<_> =
                decoder.fields().iter().map(|field| (**field).clone().with_nullable(true)).collect();
            if decoder.on_error() == OnError::Null {
                fields.push(Field::new("_malformed", DataType::Boolean, true));
            }
            Ok(Self(Owned::new(Coders {
                decoder,
                schema: Arc::new(Schema::new(fields)),
                encoder: options.encoder_builder(&schema),
                threads: options.resources.threads,
                encoders: Default::default(),
            })))
        })
    }

    /// Whether that was set directly or through Spark's `mode`.
    fn on_error(&self) -> Outcome<String> {
        Ok(self.0.get()?.decoder.on_error().to_string())
    }

    /// The offset, the path and the cause of a row's fault, if the row has one by itself.
    fn explain(&self, row: &[u8]) -> Outcome<Option<(usize, String, String)>> {
        let bad = self.0.get()?.decoder.explain(row);
        Ok(bad.map(|bad| (bad.offset, bad.path, with_keyword_names(&bad.cause))))
    }

    fn decode(&self, py: Python, arrays: Vec<Bound<PyAny>>, progress: Option<Py<PyAny>>) -> Outcome<(Batches, Report)> {
        let own = self.0.get()?;
        let finish = |rows: StructArray, flag| {
            let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
            let columns = rows.into_parts().1.into_iter().chain(flag).collect();
            Ok(RecordBatch::try_new_with_options(own.schema.clone(), columns, &options)?)
        };
        let (batches, report) =
            own.each_batch(py, &inputs(&arrays)?, progress, |rows| own.decoder.decode(rows), finish)?;
        Ok((Batches(own.schema.clone(), batches), report))
    }

    fn decode_device(&self, py: Python, arrays: Vec<Bound<PyAny>>) -> Outcome<(Vec<Array>, Report)> {
        let own = self.0.get()?;
        let finish = |rows: GpuArray, flag: Option<ArrayRef>| {
            let flag = match flag {
                Some(flag) => Some(rows.gpu().upload(&flag)?),
                None => None,
            };
            Ok(Array(with_columns(&rows, own.schema.fields(), flag)))
        };
        own.each_batch(py, &inputs(&arrays)?, None, |rows| own.decoder.decode_to_gpu(rows), finish)
    }

    fn encode(
        &self,
        py: Python,
        batches: Vec<Bound<PyAny>>,
        ignores_extra_columns: bool,
        progress: Option<Py<PyAny>>,
    ) -> Outcome<Batches> {
        let (own, mut pieces) = (self.0.get()?, Vec::new());
        for batch in &batches {
            let batch = import_batch(batch)?;
            for start in (0..batch.num_rows()).step_by(ENCODED_ROWS) {
                pieces.push(batch.slice(start, ENCODED_ROWS.min(batch.num_rows() - start)));
            }
        }
        let (mut pieces, mut arrays, mut before) = (pieces.iter(), Vec::<ArrayRef>::new(), 0);
        stepwise(py, &Threads::new(own.threads)?, progress.as_ref(), || {
            let encoder = own.encoder(ignores_extra_columns)?;
            let Some(rows) = pieces.next() else { return Ok(None) };
            let messages =
                encoder.encode(rows).map_err(|error| Failure::from(error).in_encoding().after_rows(before))?;
            arrays.push(Arc::new(messages));
            before += rows.num_rows();
            Ok(Some(rows.num_rows()))
        })?;
        Batches::of_arrays(&DataType::LargeBinary, arrays)
    }
}

fn inputs(arrays: &[Bound<PyAny>]) -> Outcome<Vec<Input>> {
    let mut inputs = Vec::new();
    for array in arrays {
        match array.cast::<Array>() {
            Ok(on_device) => inputs.push(Input::Device(on_device.get().0.clone())),
            Err(_) => inputs.push(Input::Host(import_array(array)?)),
        }
    }
    Ok(inputs)
}

impl Coders {
    fn encoder(&self, ignores_extra_columns: bool) -> Outcome<&Encoder> {
        let cell = &self.encoders[usize::from(ignores_extra_columns)];
        if let Some(encoder) = cell.get() {
            return Ok(encoder);
        }
        let encoder = self.encoder.clone().ignore_extra_columns(ignores_extra_columns).build()?;
        Ok(cell.get_or_init(|| encoder))
    }

    /// `finish` is given each batch's rows, and its `_malformed` column if it needs one.
    fn each_batch<A, T: Send>(
        &self,
        py: Python,
        inputs: &[Input],
        progress: Option<Py<PyAny>>,
        decode: impl Fn(Rows) -> protolane::Result<protolane::Batches<A>> + Sync,
        finish: impl Fn(A, Option<ArrayRef>) -> Outcome<T> + Sync,
    ) -> Outcome<(Vec<T>, Report)> {
        let (mut finished, mut report) = (Vec::new(), Report::default());
        let (mut inputs, mut batches, mut input_rows) = (inputs.iter(), None, 0..0);
        stepwise(py, &Threads::shared()?, progress.as_ref(), || {
            let Some(batch) = batches.as_mut().and_then(protolane::Batches::next) else {
                let (rows, len) = match inputs.next() {
                    Some(Input::Host(array)) => (Rows::Host(array), array.len()),
                    Some(Input::Device(array)) => (Rows::Gpu(array), array.len()),
                    None => return Ok(None),
                };
                (batches, input_rows) = (Some(decode(rows)?), input_rows.end..input_rows.end + len);
                return Ok(Some(0));
            };
            let batch = batch.map_err(|error| Failure::from(error).after_rows(input_rows.start))?;
            report.times_truncated += batch.stats().times_truncated;
            report.strings_repaired += batch.stats().strings_repaired;
            report.warnings.extend(batch.stats().warnings.iter().map(|warning| with_keyword_names(warning)));
            report.bad_rows.extend(batch.bad_rows().iter().map(|row| input_rows.start + row));
            let flag = (self.decoder.on_error() == OnError::Null).then(|| malformed(&batch));
            let covered = batch.input_rows().len();
            finished.push(finish(batch.into_rows(), flag)?);
            Ok(Some(covered))
        })?;
        Ok((finished, report))
    }
}

fn malformed<A>(batch: &Batch<A>) -> ArrayRef {
    let (rows, mut bits) = (batch.input_rows(), BooleanBufferBuilder::new(batch.input_rows().len()));
    bits.append_n(rows.len(), false);
    for row in batch.bad_rows() {
        bits.set_bit(row - rows.start, true);
    }
    Arc::new(BooleanArray::new(bits.finish(), None))
}
