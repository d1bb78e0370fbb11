//! Collects batches into row groups, and writes the file.

use std::collections::VecDeque;
use std::io::Write;
use std::sync::Arc;

use arrow_schema::{DataType, Fields, Schema, SchemaRef};
use parquet::arrow::{ArrowSchemaConverter, add_encoded_arrow_schema_to_metadata};
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::SchemaDescriptor;
use protolane_cuda::Stream;
use rayon::prelude::*;

use crate::encoder::{Batch, Encoded, Encoder, Group};
use crate::footer::Sink;
use crate::layout::{Cuts, GROUP_BYTES, Limits, Part, cut_group};
use crate::tree::{Route, portable_field};
use crate::{Codec, Column, Result, WriteError, index};

/// How a file is written.
#[derive(Clone, Debug)]
pub struct Settings {
    /// How pages are compressed.
    pub codec: Codec,
    /// The most rows in a row group.
    pub group_rows: usize,
    /// The most rows in a page.
    pub page_rows: usize,
    /// Where to encode; `None` for the CPU.
    pub stream: Option<Stream>,
    /// For benchmarks: encode and describe each row group, and then neither fetch nor write it.
    pub discard: bool,
}

/// Rows that wait for their row group, and the encoder's positions at their ends.
struct Waiting {
    part: Part<Arc<Batch>>,
    positions: std::ops::Range<u64>,
}

/// Writes one Parquet file. Parallel work runs on the current rayon pool.
pub struct Writer<W: Write + Send> {
    file: SerializedFileWriter<Sink<W>>,
    /// The columns as batches have them.
    given: Fields,
    encoder: Encoder,
    waiting: VecDeque<Waiting>,
    /// The total weight of `waiting`.
    weight: u64,
    /// The records of the decode index so far.
    index: Vec<u8>,
}

impl<W: Write + Send> Writer<W> {
    /// Starts a file in `sink`.
    pub fn new(sink: W, schema: SchemaRef, settings: Settings) -> Result<Self> {
        if settings.group_rows == 0 || settings.page_rows == 0 {
            return Err(WriteError::Unsupported("row groups and pages need at least one row".into()));
        }
        let (given, fields) = (schema.fields().clone(), schema.fields().iter().map(portable_field).collect::<Fields>());
        let schema = index::without_pointer(Schema::new_with_metadata(fields, schema.metadata().clone()));
        let leaves = parquet_schema(&schema)?;
        let mut properties = WriterProperties::builder()
            .set_created_by(concat!("protolane version ", env!("CARGO_PKG_VERSION")).into())
            .set_compression(settings.codec.for_footer())
            .set_data_page_row_count_limit(settings.page_rows)
            .set_write_batch_size(settings.page_rows.min(1000))
            .build();
        add_encoded_arrow_schema_to_metadata(&schema, &mut properties);
        let file = SerializedFileWriter::new(Sink::new(sink), leaves.root_schema_ptr(), Arc::new(properties))?;
        Ok(Self {
            encoder: Encoder::new(&file, schema, settings)?,
            file,
            given,
            waiting: VecDeque::new(),
            weight: 0,
            index: Vec::new(),
        })
    }

    /// Adds rows. `columns` must have the schema's types and equal lengths.
    pub fn write(&mut self, columns: &[Column]) -> Result<()> {
        let (fields, rows) = (&self.given, columns.first().map_or(0, |column| column.shape().1));
        if columns.len() != fields.len()
            || columns.iter().zip(fields).any(|(column, field)| column.shape() != (field.data_type(), rows))
        {
            return Err(WriteError::Unsupported("the batch's columns are not those of the file's schema".into()));
        }
        if rows == 0 {
            return Ok(());
        }
        let portable = columns.iter().zip(self.encoder.schema.fields()).map(|(column, field)| {
            if column.shape().0 == field.data_type() { Ok(column.clone()) } else { column.in_portable_type(field) }
        });
        let batch = Arc::new(self.encoder.prepare(&portable.collect::<Result<Vec<_>>>()?)?);
        let ends = self.encoder.positions(&[(&batch, 0), (&batch, rows)])?;
        self.weight += ends[1] - ends[0];
        self.waiting.push_back(Waiting { part: Part { batch, rows: 0..rows }, positions: ends[0]..ends[1] });
        // Small row groups wait for each other, to be encoded side by side.
        const MOST_WAITING_BATCHES: usize = 1 << 10;
        let is_enough = self.weight >= GROUP_BYTES * self.groups_on_gpu().unwrap_or(1) as u64;
        if is_enough || self.waiting.len().is_multiple_of(MOST_WAITING_BATCHES) { self.flush(false) } else { Ok(()) }
    }

    /// Writes the remaining rows and the footer, and gives the sink back.
    pub fn finish(mut self) -> Result<W> {
        self.flush(true)?;
        let (stored, pointer) = index::seal(&self.index, self.file.bytes_written() as u64)?;
        self.file.write_all(&stored).map_err(ParquetError::from)?;
        self.file.append_key_value_metadata(pointer);
        self.file.flush().map_err(ParquetError::from)?;
        self.file.inner_mut().hold_back();
        let routes = self.encoder.tree.routes.iter().zip(&self.encoder.leaf_counts);
        let is_native: Vec<bool> =
            routes.flat_map(|(route, &leaves)| vec![matches!(route, Route::Native(_)); leaves]).collect();
        Ok(self.file.into_inner()?.finish(&is_native).map_err(ParquetError::from)?)
    }

    /// How many full row groups a GPU takes at once, so that one's kernels run while the host plans another's.
    fn groups_on_gpu(&self) -> Option<usize> {
        const MOST: usize = 4;
        const DEVICE_BYTES_EACH: usize = 16 << 30;
        let room = self.encoder.gpu.as_ref()?.stream.total_memory() / DEVICE_BYTES_EACH;
        Some(room.clamp(1, MOST.min(rayon::current_num_threads())))
    }

    /// Writes every row group that is settled.
    fn flush(&mut self, is_last: bool) -> Result<()> {
        let side_by_side = self.groups_on_gpu().unwrap_or_else(rayon::current_num_threads);
        loop {
            let groups = std::iter::from_fn(|| self.next_group(is_last).transpose())
                .take(side_by_side)
                .collect::<Result<Vec<_>>>()?;
            if groups.is_empty() {
                return Ok(());
            }
            let first = self.file.flushed_row_groups().len();
            let encode = |(index, group)| self.encoder.encode(&group, first + index);
            for encoded in groups.into_par_iter().enumerate().map(encode).collect::<Result<Vec<_>>>()? {
                self.append(encoded)?;
            }
        }
    }

    fn next_group(&mut self, is_last: bool) -> Result<Option<Group>> {
        let limits =
            Limits { group_rows: self.encoder.settings.group_rows, page_rows: self.encoder.settings.page_rows };
        let rows = self.waiting.iter().map(|waiting| waiting.part.rows.len()).sum();
        let Some(cuts) = cut_group(limits, rows, is_last, |probes| self.weigh(probes))? else { return Ok(None) };
        let (mut left, mut parts) = (cuts[cuts.len() - 1], Vec::new());
        while let Some(Waiting { mut part, positions }) = self.waiting.pop_front_if(|_| left > 0) {
            self.weight -= positions.end - positions.start;
            if part.rows.len() > left {
                let rest = Part { batch: part.batch.clone(), rows: part.rows.start + left..part.rows.end };
                let start = self.encoder.positions(&[(&rest.batch, rest.rows.start)])?[0];
                self.weight += positions.end - start;
                part.rows.end = rest.rows.start;
                self.waiting.push_front(Waiting { part: rest, positions: start..positions.end });
            }
            left -= part.rows.len();
            parts.push(part);
        }
        Ok(Some(Group { parts, cuts: Cuts::new(&cuts) }))
    }

    /// The weight of the first `n` waiting rows, for each of the ascending `counts`.
    fn weigh(&self, counts: &[usize]) -> Result<Vec<u64>> {
        let (mut at, mut rows_before, mut weight_before) = (0, 0, 0);
        let (mut probes, mut bases) = (Vec::new(), Vec::new());
        for &count in counts {
            while count > rows_before + self.waiting[at].part.rows.len() {
                rows_before += self.waiting[at].part.rows.len();
                weight_before += self.waiting[at].positions.end - self.waiting[at].positions.start;
                at += 1;
            }
            let Waiting { part, positions } = &self.waiting[at];
            probes.push((&*part.batch, part.rows.start + count - rows_before));
            bases.push((weight_before, positions.start));
        }
        Ok(self
            .encoder
            .positions(&probes)?
            .into_iter()
            .zip(bases)
            .map(|(position, (before, start))| before + position - start)
            .collect())
    }

    fn append(&mut self, Encoded { native, foreign, index }: Encoded) -> Result<()> {
        if self.encoder.settings.discard {
            return Ok(());
        }
        self.index.extend(index);
        let (mut native, mut foreign, mut group) =
            (native.into_iter(), foreign.into_iter(), self.file.next_row_group()?);
        for (route, &leaves) in self.encoder.tree.routes.iter().zip(&self.encoder.leaf_counts) {
            match route {
                Route::Native(_) => native.by_ref().take(leaves).try_for_each(|(bytes, described, record)| {
                    self.index.extend(record);
                    group.append_column(&bytes, described)
                })?,
                Route::Foreign => {
                    self.index.extend(std::iter::repeat_n(index::UNDESCRIBED, leaves));
                    foreign.next().into_iter().flatten().try_for_each(|chunk| chunk.append_to_row_group(&mut group))?
                }
            }
        }
        group.close()?;
        Ok(())
    }
}

fn parquet_schema(schema: &SchemaRef) -> Result<SchemaDescriptor> {
    fn is_writable(data_type: &DataType) -> bool {
        match data_type {
            DataType::Union(..) => false,
            DataType::Struct(fields) => !fields.is_empty() && fields.iter().all(|field| is_writable(field.data_type())),
            DataType::List(item)
            | DataType::LargeList(item)
            | DataType::FixedSizeList(item, _)
            | DataType::Map(item, _) => is_writable(item.data_type()),
            _ => true,
        }
    }
    match schema.fields().iter().find(|field| !is_writable(field.data_type())) {
        Some(field) => Err(WriteError::Unsupported(format!(
            "column `{}` has a union or an empty struct, which Parquet cannot hold",
            field.name()
        ))),
        None if schema.fields().is_empty() => {
            Err(WriteError::Unsupported("there are no columns, and Parquet needs one".into()))
        }
        None => Ok(ArrowSchemaConverter::new().convert(schema)?),
    }
}
