//! The write stage on a GPU: columns in device memory to finished pages there, with their metadata but no footer.

use std::sync::Arc;

use arrow_array::{Array, RecordBatch};
use arrow_schema::Schema;
use protolane::{Compression, Encodings};
use protolane_cuda::{DeviceArray, Stream};
use protolane_parquet::{Codec, Column, Cutter, Encoder, Settings, WriteError};
use rayon::prelude::*;

use super::median_seconds;
use crate::args::Parquet;
use crate::{BAD_DATA, Failure, Outcome};

impl From<WriteError> for Failure {
    fn from(error: WriteError) -> Self {
        Self::new(BAD_DATA, &error.to_string())
    }
}

pub fn seconds(ordinal: usize, schema: &Schema, batches: &[RecordBatch], options: &Parquet) -> Outcome<f64> {
    let codec = match options.compression {
        Compression::None => Codec::Uncompressed,
        Compression::Zstd => Codec::Zstd,
        _ => Codec::Snappy,
    };
    let deltas = options.encodings == Encodings::Compact;
    let settings = Settings {
        codec,
        deltas,
        group_rows: options.row_group_rows,
        page_rows: options.page_rows,
        ..Settings::default()
    };
    let stream = Stream::open(ordinal).map_err(WriteError::from)?;
    let batches = batches.iter().filter(|batch| batch.num_rows() > 0).map(|batch| upload(batch, &stream));
    let batches = batches.collect::<Result<Vec<_>, _>>()?;
    median_seconds(|| encode(&batches, Arc::new(Encoder::new(schema, settings.clone())?), &stream))
}

fn upload(batch: &RecordBatch, stream: &Stream) -> Result<Vec<Column>, WriteError> {
    let mut columns = Vec::new();
    for column in batch.columns() {
        columns.push(Column::Device(DeviceArray::upload(stream, &column.to_data())?, stream.clone()));
    }
    Ok(columns)
}

fn encode(batches: &[Vec<Column>], encoder: Arc<Encoder>, stream: &Stream) -> Result<(), WriteError> {
    let (mut cutter, mut groups) = (Cutter::new(encoder.clone()), Vec::new());
    for columns in batches {
        cutter.push(encoder.prepare(columns, Some(stream))?);
    }
    while let Some(group) = cutter.next_group(true, &|_| Ok(stream.clone()))? {
        groups.push(group);
    }
    groups.par_iter().try_for_each(|group| encoder.encode(group, Some(&stream.fork()?)).map(drop))
}
