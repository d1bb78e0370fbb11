//! Sends each column to the encoder for its type and device.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, make_array};
use arrow_schema::{DataType, Field, SchemaRef};
use bytes::Bytes;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::properties::WriterPropertiesPtr;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor};
use protolane_cuda::{DeviceArray, Stream};
use rayon::prelude::*;

use crate::gpu::{DeviceViews, FRAGMENT_BYTES, GpuEncoder, OnDevice};
use crate::layout::{Cuts, Part};
use crate::metadata::describe;
use crate::page::CPU_FRAGMENT_BYTES;
use crate::tree::{Route, Tree};
use crate::{Codec, Result, Settings, WriteError, cpu, foreign, index};

/// A top-level column of a batch.
#[derive(Clone, Debug)]
pub enum Column {
    /// In host memory.
    Host(ArrayRef),
    /// In device memory, and ready in the order of this stream.
    Device(DeviceArray, Stream),
}

impl Column {
    pub(crate) fn shape(&self) -> (&DataType, usize) {
        match self {
            Self::Host(array) => (array.data_type(), array.len()),
            Self::Device(array, _) => (&array.data_type, array.len),
        }
    }

    /// The columns of a struct, without its own validity.
    pub fn into_children(self) -> Vec<Self> {
        match self {
            Self::Host(rows) => {
                rows.as_struct_opt().into_iter().flat_map(|rows| rows.columns()).cloned().map(Self::Host).collect()
            }
            Self::Device(rows, stream) => {
                let within =
                    |child: DeviceArray| DeviceArray { offset: child.offset + rows.offset, len: rows.len, ..child };
                rows.children.into_iter().map(|child| Self::Device(within(child), stream.clone())).collect()
            }
        }
    }

    fn on_host(&self) -> Result<ArrayRef> {
        match self {
            Self::Host(array) => Ok(array.clone()),
            Self::Device(array, stream) => Ok(make_array(array.download(stream)?)),
        }
    }

    /// The column in host memory, cast to a type that holds the same values.
    pub fn on_host_as(&self, data_type: &DataType) -> Result<ArrayRef> {
        let array = self.on_host()?;
        Ok(if array.data_type() == data_type { array } else { arrow_cast::cast(&array, data_type)? })
    }

    /// The column in the type of the file's `field`, which differs only in units of time and widths of keys.
    pub(crate) fn in_portable_type(&self, field: &Field) -> Result<Self> {
        let original = self.on_host()?;
        let converted = arrow_cast::cast(&original, field.data_type())?;
        if *arrow_cast::cast(&converted, original.data_type())? != *original {
            return Err(WriteError::Unsupported(format!(
                "column `{}` has a value that Parquet's {} cannot hold",
                field.name(),
                field.data_type()
            )));
        }
        Ok(Self::Host(converted))
    }
}

/// A batch as an encoder reads it. One of the two kinds of views is there.
pub struct Batch {
    host: Vec<cpu::View>,
    device: Option<DeviceViews>,
    foreign: Vec<ArrayRef>,
}

/// The rows of a row group, and where they are cut.
pub struct Group {
    pub parts: Vec<Part<Arc<Batch>>>,
    pub cuts: Cuts,
    pub weight: u64,
}

/// An encoded row group.
pub struct Encoded {
    /// For each native leaf: its bytes, its metadata, and its record in the decode index.
    pub native: Vec<(Vec<Bytes>, ColumnCloseResult, Vec<u8>)>,
    /// In place of those bytes: all of them, end to end.
    pub on_device: Option<OnDevice>,
    /// The leaves of each foreign column.
    pub foreign: Vec<Vec<ArrowColumnChunk>>,
    /// What the decode index has ahead of those records.
    pub index: Vec<u8>,
}

#[derive(Clone)]
pub struct Encoder {
    pub schema: SchemaRef,
    pub settings: Settings,
    pub tree: Arc<Tree>,
    pub gpu: Option<GpuEncoder>,
    foreign: Arc<ArrowRowGroupWriterFactory>,
    /// For each top-level column, how many leaves it has.
    pub leaf_counts: Vec<usize>,
    native_leaves: Vec<ColumnDescPtr>,
}

impl Encoder {
    /// An encoder on the CPU.
    pub fn new(
        leaves: &SchemaDescriptor,
        properties: WriterPropertiesPtr,
        schema: SchemaRef,
        settings: Settings,
    ) -> Result<Self> {
        let tree = Arc::new(Tree::new(schema.fields()));
        let (mut leaf_counts, mut native_leaves) = (vec![0; tree.routes.len()], Vec::new());
        for (index, leaf) in leaves.columns().iter().enumerate() {
            let column = leaves.get_column_root_idx(index);
            leaf_counts[column] += 1;
            native_leaves.extend(matches!(tree.routes[column], Route::Native(_)).then(|| leaf.clone()));
        }
        let file = SerializedFileWriter::new(std::io::sink(), leaves.root_schema_ptr(), properties)?;
        let foreign = Arc::new(ArrowRowGroupWriterFactory::try_new(&file, schema.clone())?);
        Ok(Self { schema, settings, tree, gpu: None, foreign, leaf_counts, native_leaves })
    }

    /// The same encoder on the device of `stream`, or else on the CPU.
    pub fn on(&self, stream: Option<&Stream>) -> Result<Self> {
        let gpu = stream.map(|stream| GpuEncoder::new(self.tree.clone(), stream)).transpose()?;
        Ok(Self { gpu, settings: Settings { stream: stream.cloned(), ..self.settings.clone() }, ..self.clone() })
    }

    /// A batch of this encoder's, as one on the CPU reads it.
    pub fn to_host(&self, batch: &Arc<Batch>) -> Result<Arc<Batch>> {
        let (Some(gpu), Some(views)) = (&self.gpu, &batch.device) else { return Ok(batch.clone()) };
        let arrays = views.columns.iter().map(|column| Ok(make_array(column.download(&gpu.stream)?)));
        let host = cpu::views(&arrays.collect::<Result<Vec<_>>>()?);
        Ok(Arc::new(Batch { host, device: None, foreign: batch.foreign.clone() }))
    }

    /// Brings each column to where it is encoded, in its stored type.
    pub fn prepare(&self, columns: &[Column]) -> Result<Batch> {
        let routed = || columns.iter().zip(&self.tree.routes);
        let native = routed().filter_map(
            |(column, route)| if let Route::Native(stored) = route { Some((column, stored)) } else { None },
        );
        let foreign = routed()
            .filter(|(_, route)| matches!(route, Route::Foreign))
            .map(|(column, _)| column.on_host())
            .collect::<Result<_>>()?;
        let Some(gpu) = &self.gpu else {
            let arrays = native.map(|(column, stored)| column.on_host_as(stored)).collect::<Result<Vec<_>>>()?;
            return Ok(Batch { host: cpu::views(&arrays), device: None, foreign });
        };
        let on_device = |(column, stored): (&Column, &DataType)| match column {
            Column::Device(array, stream) if array.data_type == *stored && stream.device() == gpu.stream.device() => {
                if !stream.is_same_queue(&gpu.stream) {
                    stream.wait()?;
                }
                Ok(array.clone())
            }
            _ => Ok(DeviceArray::upload(&gpu.stream, &column.on_host_as(stored)?.to_data())?),
        };
        Ok(Batch { host: Vec::new(), device: Some(gpu.views(native.map(on_device).collect::<Result<_>>()?)?), foreign })
    }

    /// For each row of a batch, a number that grows from row to row by the row's weight.
    pub fn positions(&self, probes: &[(&Batch, usize)]) -> Result<Vec<u64>> {
        let native = match &self.gpu {
            Some(gpu) => {
                gpu.positions(probes.iter().filter_map(|(batch, row)| Some((batch.device.as_ref()?, *row))))?
            }
            None => probes.iter().map(|(batch, row)| cpu::position(&self.tree, &batch.host, *row)).collect(),
        };
        Ok(native
            .into_iter()
            .zip(probes)
            .map(|(native, (batch, row))| native + (batch.foreign.len() * row) as u64 * foreign::ROW_WEIGHT)
            .collect())
    }

    pub fn encode(&self, Group { parts, cuts, .. }: &Group, ordinal: usize) -> Result<Encoded> {
        let codec = self.settings.codec;
        let (chunks, on_device) = match &self.gpu {
            Some(gpu) => {
                let parts = parts
                    .iter()
                    .filter_map(|part| Some(Part { batch: part.batch.device.as_ref()?, rows: part.rows.clone() }));
                gpu.encode(&parts.collect::<Vec<_>>(), cuts, codec, self.has_foreign())?
            }
            None => {
                let parts = parts.iter().map(|part| Part { batch: &part.batch.host[..], rows: part.rows.clone() });
                (cpu::encode(&self.tree, &parts.collect::<Vec<_>>(), cuts, codec)?, None)
            }
        };
        let leaves: Vec<_> = self.tree.leaves().zip(&self.native_leaves).collect();
        let native = chunks.into_par_iter().zip(leaves).with_min_len(16).map(|(chunk, ((_, physical), leaf))| {
            let described = describe(&chunk, physical, leaf.clone(), codec)?;
            let record = index::chunk_record(&chunk, physical, cuts);
            Ok((chunk.pages.into_iter().flat_map(|page| page.bytes).collect(), described, record))
        });
        let fragment_bytes = match (codec, &self.gpu) {
            (Codec::Snappy, Some(_)) => FRAGMENT_BYTES as usize,
            (Codec::Snappy, None) => CPU_FRAGMENT_BYTES,
            _ => 0,
        };
        Ok(Encoded {
            native: native.collect::<Result<_>>()?,
            on_device,
            foreign: self.encode_foreign(parts, ordinal)?,
            index: index::group_record(cuts, fragment_bytes),
        })
    }

    fn has_foreign(&self) -> bool {
        self.tree.roots.len() < self.tree.routes.len()
    }

    fn encode_foreign(&self, parts: &[Part<Arc<Batch>>], ordinal: usize) -> Result<Vec<Vec<ArrowColumnChunk>>> {
        if !self.has_foreign() {
            return Ok(Vec::new());
        }
        let mut writers = self.foreign.create_column_writers(ordinal)?.into_iter();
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
            let arrays: Vec<_> =
                parts.iter().map(|part| part.batch.foreign[index].slice(part.rows.start, part.rows.len())).collect();
            foreign::encode(field, &arrays, writers)
        };
        columns.into_par_iter().enumerate().map(encode).collect()
    }
}
