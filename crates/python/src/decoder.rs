//! Decoding and encoding arrays.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use arrow_array::{Array as _, ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions};
use arrow_buffer::BooleanBufferBuilder;
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use protolane::{Batch, Encoder, EncoderBuilder, GpuArray, OnError, Rows};
use protolane_cli::flags::{self, DecoderFlags};
use pyo3::prelude::*;

use crate::capsules::{Batches, import_array, import_batch};
use crate::device::{Array, with_columns};
use crate::work::{Failure, Outcome, Signals, Threads, detached};

/// Each array of each batch costs some microseconds to hand over, so batches are larger than a cache would like.
const BATCH_BYTES: usize = 4 << 20;
/// Encoding looks for a signal after this many rows.
const ENCODED_ROWS: usize = 1 << 16;

/// The descriptor set of a `.proto` file or a descriptor set's file.
#[pyfunction]
pub fn compile_schema(py: Python, path: PathBuf, includes: Vec<PathBuf>) -> Outcome<Vec<u8>> {
    detached(py, |_| Ok(protolane::Schema::from_file_with_includes(path, includes)?.descriptor_set().to_vec()))
}

#[pyclass(frozen, module = "protolane._native")]
pub struct Decoder {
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

/// The times that were truncated, and the strings that were repaired.
type Counts = (u64, u64);

#[pymethods]
impl Decoder {
    #[new]
    fn new(py: Python, descriptor_set: &[u8], flags: Vec<String>) -> Outcome<Self> {
        detached(py, |_| {
            let (flags, schema) = (
                flags::parse::<DecoderFlags>(&flags).map_err(Failure::usage)?,
                protolane::Schema::from_descriptor_set(descriptor_set)?,
            );
            let (decoder, encoder) = (flags.decoder(&schema).batch_bytes(BATCH_BYTES).build()?, flags.encoder(&schema));
            let flag = (decoder.on_error() == OnError::Null).then(|| Field::new("_malformed", DataType::Boolean, true));
            let fields: Vec<_> =
                decoder.fields().iter().map(|field| (**field).clone().with_nullable(true)).chain(flag).collect();
            Ok(Self {
                decoder,
                schema: Arc::new(Schema::new(fields)),
                encoder,
                threads: flags.threads(),
                encoders: Default::default(),
            })
        })
    }

    fn decode(&self, py: Python, arrays: Vec<Bound<PyAny>>) -> Outcome<(Batches, Counts)> {
        let inputs = inputs(&arrays)?;
        let (batches, counts) = detached(py, |signals| {
            self.each_batch(
                &inputs,
                signals,
                |rows| self.decoder.decode(rows),
                |rows, flag| {
                    let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
                    let columns = rows.into_parts().1.into_iter().chain(flag).collect();
                    Ok(RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?)
                },
            )
        })?;
        Ok((Batches(self.schema.clone(), batches), counts))
    }

    fn decode_device(&self, py: Python, arrays: Vec<Bound<PyAny>>) -> Outcome<(Vec<Array>, Counts)> {
        let inputs = inputs(&arrays)?;
        detached(py, |signals| {
            self.each_batch(
                &inputs,
                signals,
                |rows| self.decoder.decode_to_gpu(rows),
                |rows, flag| {
                    let flag = flag.map(|flag| rows.gpu().upload(&flag)).transpose()?;
                    Ok(Array(with_columns(&rows, self.schema.fields(), flag)))
                },
            )
        })
    }

    fn encode(&self, py: Python, batches: Vec<Bound<PyAny>>, ignores_extra_columns: bool) -> Outcome<Batches> {
        let batches = batches.iter().map(import_batch).collect::<Outcome<Vec<_>>>()?;
        detached(py, |signals| {
            let cell = &self.encoders[usize::from(ignores_extra_columns)];
            let built = cell
                .get()
                .cloned()
                .map_or_else(|| self.encoder.clone().ignore_extra_columns(ignores_extra_columns).build(), Ok)?;
            let (encoder, threads, mut arrays, mut before) =
                (cell.get_or_init(|| built), Threads::new(self.threads)?, Vec::new(), 0);
            for batch in batches {
                for start in (0..batch.num_rows()).step_by(ENCODED_ROWS) {
                    signals.check()?;
                    let messages =
                        threads.run(|| encoder.encode(&batch.slice(start, ENCODED_ROWS.min(batch.num_rows() - start))));
                    arrays.push(Arc::new(
                        messages.map_err(|error| Failure::from(error).in_encoding().after_rows(before + start))?,
                    ) as ArrayRef);
                }
                before += batch.num_rows();
            }
            Batches::of_arrays(&DataType::LargeBinary, arrays)
        })
    }
}

fn inputs(arrays: &[Bound<PyAny>]) -> Outcome<Vec<Input>> {
    let input = |array: &Bound<PyAny>| {
        array
            .cast::<Array>()
            .map_or_else(|_| import_array(array).map(Input::Host), |array| Ok(Input::Device(array.get().0.clone())))
    };
    arrays.iter().map(input).collect()
}

impl Decoder {
    /// `finish` is given each batch's rows, and its `_malformed` column if it needs one.
    fn each_batch<A, T>(
        &self,
        inputs: &[Input],
        signals: &mut Signals,
        decode: impl Fn(Rows) -> protolane::Result<protolane::Batches<A>>,
        finish: impl Fn(A, Option<ArrayRef>) -> Outcome<T>,
    ) -> Outcome<(Vec<T>, Counts)> {
        let (mut finished, mut counts, mut before) = (Vec::new(), (0, 0), 0);
        for input in inputs {
            let (rows, len) = match input {
                Input::Host(array) => (Rows::Host(array), array.len()),
                Input::Device(array) => (Rows::Gpu(array), array.len()),
            };
            for batch in decode(rows)? {
                signals.check()?;
                let batch = batch.map_err(|error| Failure::from(error).after_rows(before))?;
                counts = (counts.0 + batch.stats().times_truncated, counts.1 + batch.stats().strings_repaired);
                let flag = (self.decoder.on_error() == OnError::Null).then(|| malformed(&batch));
                finished.push(finish(batch.into_rows(), flag)?);
            }
            before += len;
        }
        Ok((finished, counts))
    }
}

fn malformed<A>(batch: &Batch<A>) -> ArrayRef {
    let (rows, mut bits) = (batch.input_rows(), BooleanBufferBuilder::new(batch.input_rows().len()));
    bits.append_n(rows.len(), false);
    batch.bad_rows().iter().for_each(|row| bits.set_bit(row - rows.start, true));
    Arc::new(BooleanArray::new(bits.finish(), None))
}
