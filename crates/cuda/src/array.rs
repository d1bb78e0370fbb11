//! Arrow arrays in device memory.

use std::collections::HashMap;

use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder, Buffer, NullBuffer};
use arrow_data::ArrayData;
use arrow_schema::DataType;

use crate::{DeviceBuffer, Result, Slab, Stream};

/// An array laid out as in Arrow's C data interface. Whoever fills in the fields keeps it a valid Arrow array.
#[derive(Clone, Debug)]
pub struct DeviceArray {
    /// The type of the values.
    pub data_type: DataType,
    /// The number of values.
    pub len: usize,
    /// Values to pass over in `validity` and `buffers`.
    pub offset: usize,
    /// The validity bitmap; `None` when no value is null.
    pub validity: Option<DeviceBuffer>,
    /// The type's other buffers.
    pub buffers: Vec<DeviceBuffer>,
    /// The type's child arrays.
    pub children: Vec<DeviceArray>,
}

impl DeviceArray {
    /// Copies a host array to the device, with one allocation.
    pub fn upload(stream: &Stream, data: &ArrayData) -> Result<Self> {
        Self::upload_into(stream, data, &mut Slab::over(stream.allocate(Self::room(data))?))
    }

    /// What a host array takes of a [`Slab`].
    pub fn room(data: &ArrayData) -> usize {
        let validity = if data.null_count() > 0 { (data.offset() + data.len()).div_ceil(8) } else { 0 };
        Slab::room(data.buffers().iter().map(Buffer::len).chain([validity]))
            + data.child_data().iter().map(Self::room).sum::<usize>()
    }

    /// Copies a host array to the next pieces of `slab`.
    pub fn upload_into(stream: &Stream, data: &ArrayData, slab: &mut Slab) -> Result<Self> {
        let mut upload = |bytes: &[u8]| {
            let buffer = slab.take(bytes.len());
            stream.write(&buffer, bytes).map(|()| buffer)
        };
        let validity = data.nulls().filter(|nulls| nulls.null_count() > 0).map(|nulls| {
            let mut bits = BooleanBufferBuilder::new(data.offset() + data.len());
            bits.append_n(data.offset(), false);
            bits.append_buffer(nulls.inner());
            upload(bits.as_slice())
        });
        Ok(Self {
            data_type: data.data_type().clone(),
            len: data.len(),
            offset: data.offset(),
            validity: validity.transpose()?,
            buffers: data.buffers().iter().map(|buffer| upload(buffer)).collect::<Result<_>>()?,
            children: data
                .child_data()
                .iter()
                .map(|child| Self::upload_into(stream, child, slab))
                .collect::<Result<_>>()?,
        })
    }

    /// Copies the array to the host, with one transfer for each allocation and one wait.
    pub fn download(&self, stream: &Stream) -> Result<ArrayData> {
        let mut covers = HashMap::new();
        self.cover_buffers(&mut covers);
        let copies = stream.download_all(covers.values())?;
        let copies =
            covers.iter().zip(copies).map(|((allocation, cover), copy)| (*allocation, (cover.address(), copy)));
        Ok(self.on_host(&copies.collect(), 0, self.len))
    }

    fn cover_buffers(&self, covers: &mut HashMap<usize, DeviceBuffer>) {
        for buffer in self.validity.iter().chain(&self.buffers) {
            let cover = covers.entry(buffer.allocation()).or_insert_with(|| buffer.clone());
            *cover = cover.cover(buffer);
        }
        self.children.iter().for_each(|child| child.cover_buffers(covers));
    }

    /// `len` values from `start`. A struct's offset moves to its children, since arrow-rs misreads nested ones.
    fn on_host(&self, copies: &HashMap<usize, (u64, Buffer)>, start: usize, len: usize) -> ArrayData {
        let on_host = |buffer: &DeviceBuffer| {
            let (address, copy) = &copies[&buffer.allocation()];
            copy.slice_with_length((buffer.address() - address) as usize, buffer.len())
        };
        let (offset, is_struct) = (self.offset + start, matches!(self.data_type, DataType::Struct(_)));
        let child = |child: &Self| {
            if is_struct { child.on_host(copies, offset, len) } else { child.on_host(copies, 0, child.len) }
        };
        let builder = ArrayData::builder(self.data_type.clone())
            .len(len)
            .offset(if is_struct { 0 } else { offset })
            .nulls(self.validity.as_ref().map(|bits| NullBuffer::new(BooleanBuffer::new(on_host(bits), offset, len))))
            .buffers(self.buffers.iter().map(on_host).collect())
            .child_data(self.children.iter().map(child).collect())
            .align_buffers(true);
        // SAFETY: the bytes are those of the device array, which its maker keeps valid.
        unsafe { builder.build_unchecked() }
    }
}
