//! Sends each column to the encoder for its type and device.
//!
//! Each step takes the stream to work on, or `None` for the CPU, and has finished its device work when it returns. So any
//! thread and stream may do the next.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use arrow_array::{Array, ArrayRef, make_array};
use arrow_schema::{DataType, FieldRef, Fields, Schema, SchemaRef};
use bytes::Bytes;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory};
use parquet::arrow::{ArrowSchemaConverter, add_encoded_arrow_schema_to_metadata};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::properties::{WriterProperties, WriterPropertiesPtr};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{ColumnDescPtr, SchemaDescPtr, SchemaDescriptor};
use protolane_cuda::{DeviceArray, DeviceBuffer, Stream};
use rayon::prelude::*;

use crate::cpu::CpuEncoder;
use crate::gpu::{DeviceViews, FRAGMENT_BYTES, GpuEncoder, Uploader};
use crate::layout::{Cuts, Part, parts_of};
use crate::metadata::describe;
use crate::page::{CPU_FRAGMENT_BYTES, ColumnChunk};
use crate::read::MOST_SCHEMA_DEPTH;
use crate::tree::{Route, Tree, is_form_of, portable_field};
use crate::weight::{NodeWeight, Weight, add_pieces};
use crate::{Codec, Column, Pages, Result, Settings, WriteError, annotation, cpu, foreign, index};

/// What our footers say of their writer, before its version.
pub const CREATED_BY: &str = "protolane version ";

/// A GPU has room for a column in all rows of a row group if it has a value in any. So a row group goes to the CPU where
/// that would take more than this many times the weight of a full one.
const MOST_GPU_BYTES_PER_WEIGHT: u64 = 4;

/// Some rows as an encoder reads them.
pub struct Prepared {
    native: Views,
    foreign: Vec<ArrayRef>,
    pub(crate) rows: usize,
    /// Its weight, if no node were absent.
    pub(crate) dense_weight: u64,
    /// About what it holds on its GPU.
    pub(crate) device_bytes_per_row: u64,
}

enum Views {
    Host(Vec<cpu::View>),
    /// With the stream that it was prepared on.
    Device(DeviceViews, Stream),
}

impl Prepared {
    /// The ordinal of the GPU that has it, if one does.
    pub fn gpu(&self) -> Option<usize> {
        match &self.native {
            Views::Host(_) => None,
            Views::Device(_, stream) => Some(stream.device()),
        }
    }

    /// Empty if it is on a GPU.
    fn host_views(&self) -> &[cpu::View] {
        match &self.native {
            Views::Host(views) => views,
            Views::Device(..) => &[],
        }
    }

    fn device_views(&self) -> Option<&DeviceViews> {
        match &self.native {
            Views::Host(_) => None,
            Views::Device(views, _) => Some(views),
        }
    }
}

/// An encoded row group.
pub struct Encoded {
    /// For each native leaf: its bytes, its metadata, and its record in the decode index.
    pub(crate) native: Vec<(Vec<Bytes>, ColumnCloseResult, Vec<u8>)>,
    /// In place of those bytes: all of them, end to end, and the stream that made them.
    pub(crate) on_device: Option<(DeviceBuffer, Stream)>,
    /// The leaves of each foreign column.
    pub(crate) foreign: Vec<Vec<ArrowColumnChunk>>,
    /// What the decode index has ahead of those records.
    pub(crate) index: Vec<u8>,
}

impl Encoded {
    /// The ordinal of the GPU that has its pages, if one does.
    pub fn gpu(&self) -> Option<usize> {
        self.on_device.as_ref().map(|(_, stream)| stream.device())
    }

    /// The size of its pages.
    pub fn bytes(&self) -> u64 {
        let native = self.native.iter().map(|leaf| leaf.1.bytes_written);
        native.chain(self.foreign.iter().flatten().map(|leaf| leaf.close().bytes_written)).sum()
    }
}

/// Encodes the row groups of one schema, on any thread and device.
pub struct Encoder {
    /// The columns as they are given, and as the file has them.
    given: Fields,
    schema: SchemaRef,
    /// For each column, whether the CPU reads it as it is given.
    is_read_as_given: Vec<bool>,
    pub(crate) settings: Settings,
    pub(crate) tree: Arc<Tree>,
    pub(crate) leaves: SchemaDescPtr,
    pub(crate) properties: WriterPropertiesPtr,
    /// One for each GPU that has been used.
    gpus: Mutex<Vec<GpuEncoder>>,
    foreign: ArrowRowGroupWriterFactory,
    /// For each top-level column, how many leaves it has.
    pub(crate) leaf_counts: Vec<usize>,
    native_leaves: Vec<ColumnDescPtr>,
}

impl Encoder {
    /// Fails if Parquet cannot hold `schema`.
    pub fn new(schema: &Schema, settings: Settings) -> Result<Self> {
        Self::labelled(schema, schema, settings)
    }

    /// For columns of `schema`, which the file describes as `labelled`: the same fields, with other names and metadata.
    pub fn labelled(schema: &Schema, labelled: &Schema, settings: Settings) -> Result<Self> {
        if settings.group_rows == 0 || settings.page_rows == 0 {
            return Err(WriteError::Unsupported("row groups and pages need at least one row".into()));
        }
        let portable = |schema: &Schema| {
            let fields: Fields = schema.fields().iter().map(portable_field).collect();
            index::without_pointer(Schema::new_with_metadata(fields, schema.metadata().clone()))
        };
        let (given, schema, labelled) = (schema.fields().clone(), portable(schema), portable(labelled));
        let leaves = Arc::new(parquet_schema(&labelled)?);
        if let Some(deep) = leaves.columns().iter().find(|leaf| leaf.path().parts().len() > MOST_SCHEMA_DEPTH + 1) {
            let name = &deep.path().parts()[0];
            return Err(WriteError::Unsupported(format!("column `{name}` nests more than {MOST_SCHEMA_DEPTH} deep")));
        }
        let mut properties = WriterProperties::builder()
            .set_created_by(format!("{CREATED_BY}{}", env!("CARGO_PKG_VERSION")))
            .set_compression(settings.codec.for_footer())
            .set_data_page_row_count_limit(settings.page_rows)
            .set_write_batch_size(settings.page_rows.min(1000))
            .build();
        add_encoded_arrow_schema_to_metadata(&labelled, &mut properties);
        let properties = Arc::new(properties);

        let tree = Arc::new(Tree::new(schema.fields(), settings.deltas));
        let (mut leaf_counts, mut native_leaves) = (vec![0; tree.routes.len()], Vec::new());
        for (index, leaf) in leaves.columns().iter().enumerate() {
            let column = leaves.get_column_root_idx(index);
            leaf_counts[column] += 1;
            if let Route::Native(_) = tree.routes[column] {
                native_leaves.push(leaf.clone());
            }
        }
        let file = SerializedFileWriter::new(std::io::sink(), leaves.root_schema_ptr(), properties.clone())?;
        let foreign = ArrowRowGroupWriterFactory::try_new(&file, labelled)?;
        let is_read_as_given = |(field, route): (&FieldRef, &Route)| match route {
            Route::Native(stored) => is_form_of(field.data_type(), stored),
            Route::Foreign => false,
        };
        let is_read_as_given = given.iter().zip(&tree.routes).map(is_read_as_given).collect();
        let gpus = Mutex::default();
        Ok(Self {
            given,
            schema,
            is_read_as_given,
            settings,
            tree,
            leaves,
            properties,
            gpus,
            foreign,
            leaf_counts,
            native_leaves,
        })
    }

    /// How many column chunks a row group has.
    pub fn leaf_count(&self) -> usize {
        self.leaves.num_columns()
    }

    /// About the host memory that describes an encoded row group.
    pub fn metadata_bytes(&self) -> usize {
        const LEAF_BYTES: usize = 2 << 10;
        self.leaf_count() * LEAF_BYTES
    }

    /// Brings each column to where it is encoded, in its stored type. They must have equal lengths and the schema's types,
    /// except that text may come at any depth as a `Dictionary<Int32, Utf8>`, which gives the same file.
    pub fn prepare(&self, columns: &[Column], stream: Option<&Stream>) -> Result<Prepared> {
        let rows = columns.first().map_or(0, |column| column.shape().1);
        let fits = |(column, field): (&Column, &FieldRef)| {
            let (data_type, len) = column.shape();
            len == rows && is_form_of(data_type, field.data_type())
        };
        if columns.len() != self.given.len() || !columns.iter().zip(&self.given).all(fits) {
            return Err(WriteError::Unsupported("the batch's columns are not those of the file's schema".into()));
        }
        let (mut on_host, mut on_device, mut foreign) = (Vec::new(), Vec::new(), Vec::new());
        let mut uploader = Uploader::default();
        for (index, column) in columns.iter().enumerate() {
            if stream.is_none() && self.is_read_as_given[index] {
                on_host.push(column.on_host()?);
                continue;
            }
            let (given, field) = (self.given[index].data_type(), self.schema.field(index));
            let converted;
            let column = if given == field.data_type() {
                column
            } else {
                converted = Column::Host(column.on_host_as(given)?).in_portable_type(field)?;
                &converted
            };
            match (&self.tree.routes[index], stream) {
                (Route::Foreign, _) => foreign.push(column.on_host_as(field.data_type())?),
                (Route::Native(stored), None) => on_host.push(column.on_host_as(stored)?),
                (Route::Native(stored), Some(stream)) => {
                    on_device.push(to_device(column, stored, stream, &mut uploader)?)
                }
            }
        }
        let native = match stream {
            Some(stream) => Views::Device(self.gpu(stream)?.views(on_device)?, stream.clone()),
            None => Views::Host(cpu::views(&self.tree, &on_host)?),
        };
        self.weighed(native, foreign, rows, stream)
    }

    /// The same rows where `stream` is. Between two GPUs they go through the host.
    pub(crate) fn moved(&self, rows: &Arc<Prepared>, stream: Option<&Stream>) -> Result<Arc<Prepared>> {
        if rows.gpu() == stream.map(Stream::device) {
            return Ok(rows.clone());
        }
        let Views::Device(views, from) = &rows.native else {
            return Err(WriteError::Unsupported("rows that were prepared for the CPU cannot go to a GPU".into()));
        };
        let columns = views.columns.iter().map(|column| column.download(from));
        let columns = columns.collect::<protolane_cuda::Result<Vec<_>>>()?;
        let native = match stream {
            Some(stream) => {
                let columns = columns.iter().map(|column| DeviceArray::upload(stream, column));
                Views::Device(self.gpu(stream)?.views(columns.collect::<protolane_cuda::Result<_>>()?)?, stream.clone())
            }
            None => Views::Host(cpu::views(&self.tree, &columns.into_iter().map(make_array).collect::<Vec<_>>())?),
        };
        self.weighed(native, rows.foreign.clone(), rows.rows, stream).map(Arc::new)
    }

    fn weighed(&self, native: Views, foreign: Vec<ArrayRef>, rows: usize, stream: Option<&Stream>) -> Result<Prepared> {
        let mut prepared = Prepared { native, foreign, rows, dense_weight: 0, device_bytes_per_row: 0 };
        let mut nodes = Vec::with_capacity(self.tree.nodes.len());
        self.weigh(&[(&prepared, 0..rows)], stream, &mut nodes)?;
        prepared.dense_weight = nodes.iter().map(|node| node.bytes).sum::<u64>() + self.foreign_weight(rows);
        if let Some(views) = prepared.device_views() {
            // Its columns may be slices of larger ones.
            let bytes = (Column::device_bytes_of(&views.columns) as u64).min(prepared.dense_weight);
            prepared.device_bytes_per_row = bytes / rows.max(1) as u64;
        }
        Ok(prepared)
    }

    /// Appends what each node has in some rows of each of some batches. All are where `stream` is.
    pub(crate) fn weigh(
        &self,
        pieces: &[(&Prepared, Range<usize>)],
        stream: Option<&Stream>,
        out: &mut Vec<NodeWeight>,
    ) -> Result<()> {
        let Some(stream) = stream else {
            for (batch, rows) in pieces {
                cpu::weigh(&self.tree, batch.host_views(), rows.clone(), out);
            }
            return Ok(());
        };
        let pieces = pieces.iter().filter_map(|(batch, rows)| Some((batch.device_views()?, rows.clone())));
        out.extend(self.gpu(stream)?.weigh(&pieces.collect::<Vec<_>>())?);
        Ok(())
    }

    pub(crate) fn foreign_weight(&self, rows: usize) -> u64 {
        ((self.tree.routes.len() - self.tree.roots.len()) * rows) as u64 * foreign::ROW_WEIGHT
    }

    /// Encodes a whole row group. Only the CPU takes one whose [`Pages::gpu`] is `None`.
    pub fn encode(&self, group: &Pages, stream: Option<&Stream>) -> Result<Encoded> {
        assert!(group.bounds[0] == 0, "some pages of the row group have been taken before");
        let (parts, cuts) = (self.moved_parts(group, stream)?, Cuts::new(&group.bounds));
        let Some(stream) = stream else {
            let mut native = CpuEncoder::new(self.tree.clone(), self.settings.codec, cuts.pages() == 1);
            add_pages(&mut native, &parts, &group.bounds)?;
            let encoded = self.described(native.finish(&cuts)?, &cuts, CPU_FRAGMENT_BYTES)?;
            return Ok(Encoded { foreign: self.encode_foreign(&foreign_slices(&parts))?, ..encoded });
        };
        let views =
            parts.iter().filter_map(|part| Some(Part { batch: part.batch.device_views()?, rows: part.rows.clone() }));
        let pieces: Vec<_> = parts.iter().map(|part| (&*part.batch, part.rows.clone())).collect();
        let mut weights = Vec::new();
        self.weigh(&pieces, Some(stream), &mut weights)?;
        let weights = add_pieces(&self.tree, &weights);
        let full_weight = group.weight.max(self.settings.limits().group_bytes);
        if Weight::of(&weights).page > MOST_GPU_BYTES_PER_WEIGHT * full_weight {
            return self.encode(group, None);
        }
        let (chunks, bytes) = self.gpu(stream)?.encode(
            &views.collect::<Vec<_>>(),
            &weights,
            &cuts,
            self.settings.codec,
            self.has_foreign(),
        )?;
        let encoded = self.described(chunks, &cuts, FRAGMENT_BYTES as usize)?;
        let on_device = bytes.map(|bytes| (bytes, stream.clone()));
        Ok(Encoded { on_device, foreign: self.encode_foreign(&foreign_slices(&parts))?, ..encoded })
    }

    fn moved_parts(&self, pages: &Pages, stream: Option<&Stream>) -> Result<Vec<Part<Arc<Prepared>>>> {
        let mut parts = Vec::with_capacity(pages.parts.len());
        for part in &pages.parts {
            parts.push(Part { batch: self.moved(&part.batch, stream)?, rows: part.rows.clone() });
        }
        Ok(parts)
    }

    /// A row group that has these native chunks, whose Snappy fragments would have `fragment_bytes`.
    fn described(&self, chunks: Vec<ColumnChunk>, cuts: &Cuts, fragment_bytes: usize) -> Result<Encoded> {
        let codec = self.settings.codec;
        let leaves: Vec<_> = self.tree.leaves().zip(&self.native_leaves).collect();
        let native = chunks.into_par_iter().zip(leaves).with_min_len(16).map(|(chunk, ((_, physical), leaf))| {
            let described = describe(&chunk, physical, leaf.clone(), codec)?;
            let record = index::chunk_record(&chunk, physical, cuts);
            Ok((chunk.pages.into_iter().flat_map(|page| page.bytes).collect(), described, record))
        });
        Ok(Encoded {
            native: native.collect::<Result<_>>()?,
            on_device: None,
            foreign: Vec::new(),
            index: index::group_record(cuts, if codec == Codec::Snappy { fragment_bytes } else { 0 }),
        })
    }

    fn gpu(&self, stream: &Stream) -> Result<GpuEncoder> {
        let mut gpus = self.gpus.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = gpus.iter().find(|known| known.stream.device() == stream.device()) {
            return Ok(known.on(stream));
        }
        let new = GpuEncoder::new(self.tree.clone(), stream)?;
        gpus.push(new.clone());
        Ok(new)
    }

    fn has_foreign(&self) -> bool {
        self.tree.roots.len() < self.tree.routes.len()
    }

    /// Each of `batches` has all foreign columns.
    fn encode_foreign(&self, batches: &[Vec<ArrayRef>]) -> Result<Vec<Vec<ArrowColumnChunk>>> {
        if !self.has_foreign() {
            return Ok(Vec::new());
        }
        // The row group's ordinal matters only to encryption.
        let mut writers = self.foreign.create_column_writers(0)?.into_iter();
        let columns = self
            .schema
            .fields()
            .iter()
            .zip(&self.leaf_counts)
            .map(|(field, &leaves)| (field, writers.by_ref().take(leaves).collect()));
        let columns: Vec<_> = columns
            .zip(&self.tree.routes)
            .filter(|(_, route)| matches!(route, Route::Foreign))
            .map(|(column, _)| column)
            .collect();
        let encode = |(index, (field, writers)): (usize, (&Arc<_>, _))| {
            let arrays: Vec<_> = batches.iter().map(|columns| columns[index].clone()).collect();
            foreign::encode(field, &arrays, writers)
        };
        columns.into_par_iter().enumerate().map(encode).collect()
    }
}

/// Encodes one row group on the CPU, from the pages that [`Cutter::next_pages`](crate::Cutter::next_pages) gives.
pub struct GroupEncoder {
    encoder: Arc<Encoder>,
    native: CpuEncoder,
    /// The rows at which its pages start and end.
    bounds: Vec<usize>,
    /// Foreign columns are encoded a row group at a time, so they alone wait.
    foreign: Vec<Vec<ArrayRef>>,
    foreign_bytes: usize,
}

impl GroupEncoder {
    /// No pages yet.
    pub fn new(encoder: Arc<Encoder>) -> Self {
        let native = CpuEncoder::new(encoder.tree.clone(), encoder.settings.codec, false);
        Self { native, encoder, bounds: vec![0], foreign: Vec::new(), foreign_bytes: 0 }
    }

    /// Adds the next pages. It needs their batches no longer afterwards.
    pub fn add(&mut self, pages: &Pages) -> Result<()> {
        assert!(self.bounds.last() == pages.bounds.first(), "these are not the next pages");
        if self.encoder.has_foreign() {
            for (columns, part) in foreign_slices(&pages.parts).into_iter().zip(&pages.parts) {
                let of_batch: usize = columns.iter().map(|column| column.get_buffer_memory_size()).sum();
                self.foreign_bytes += of_batch * part.rows.len() / part.batch.rows;
                self.foreign.push(columns);
            }
        }
        self.bounds.extend(&pages.bounds[1..]);
        add_pages(&mut self.native, &self.encoder.moved_parts(pages, None)?, &pages.bounds)
    }

    /// About the memory that it holds.
    pub fn bytes(&self) -> usize {
        self.native.bytes() + self.foreign_bytes
    }

    /// Ends the row group, which must have a page.
    pub fn finish(self) -> Result<Encoded> {
        let cuts = Cuts::new(&self.bounds);
        let encoded = self.encoder.described(self.native.finish(&cuts)?, &cuts, CPU_FRAGMENT_BYTES)?;
        Ok(Encoded { foreign: self.encoder.encode_foreign(&self.foreign)?, ..encoded })
    }
}

/// The foreign columns of each part.
fn foreign_slices(parts: &[Part<Arc<Prepared>>]) -> Vec<Vec<ArrayRef>> {
    let of_part = |Part { batch, rows }: &Part<Arc<Prepared>>| {
        batch.foreign.iter().map(|column| column.slice(rows.start, rows.len())).collect()
    };
    parts.iter().map(of_part).collect()
}

/// `bounds` are the rows at which the pages of `parts` start and end.
fn add_pages(encoder: &mut CpuEncoder, parts: &[Part<Arc<Prepared>>], bounds: &[usize]) -> Result<()> {
    let pages: Vec<_> = bounds.windows(2).map(|ends| ends[0]..ends[1]).collect();
    for page in parts_of(parts, bounds[0], &pages) {
        encoder.add_page(
            page.into_iter().map(|part| Part { batch: part.batch.host_views(), rows: part.rows }).collect(),
        )?;
    }
    Ok(())
}

fn to_device(column: &Column, stored: &DataType, stream: &Stream, uploader: &mut Uploader) -> Result<DeviceArray> {
    match column {
        Column::Device(array, own) if array.data_type == *stored && own.device() == stream.device() => {
            if !own.is_same_queue(stream) {
                own.wait()?;
            }
            Ok(array.clone())
        }
        _ => uploader.upload(stream, &column.on_host_as(stored)?.to_data()),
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
        None => Ok(annotation::restore(ArrowSchemaConverter::new().convert(schema)?, schema.fields())?),
    }
}
