//! Arrow arrays in device memory.

use std::collections::HashMap;

use arrow_buffer::{BooleanBufferBuilder, Buffer};
use arrow_data::ArrayData;
use arrow_schema::DataType;

use crate::{DeviceBuffer, Result, Stream};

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
    /// Copies a host array to the device.
    pub fn upload(stream: &Stream, data: &ArrayData) -> Result<Self> {
        let validity = data.nulls().filter(|nulls| nulls.null_count() > 0).map(|nulls| {
            let mut bits = BooleanBufferBuilder::new(data.offset() + data.len());
            bits.append_n(data.offset(), false);
            bits.append_buffer(nulls.inner());
            stream.upload(bits.as_slice())
        });
        Ok(Self {
            data_type: data.data_type().clone(),
            len: data.len(),
            offset: data.offset(),
            validity: validity.transpose()?,
            buffers: data.buffers().iter().map(|buffer| stream.upload(buffer.as_slice())).collect::<Result<_>>()?,
            children: data.child_data().iter().map(|child| Self::upload(stream, child)).collect::<Result<_>>()?,
        })
    }

    /// Copies the array to the host, with one transfer for each allocation and one wait.
    pub fn download(&self, stream: &Stream) -> Result<ArrayData> {
        let mut covers = HashMap::new();
        self.cover_buffers(&mut covers);
        let copies = stream.download_all(covers.values())?;
        let copies =
            covers.iter().zip(copies).map(|((allocation, cover), copy)| (*allocation, (cover.address(), copy)));
        Ok(self.on_host(&copies.collect()))
    }

    fn cover_buffers(&self, covers: &mut HashMap<usize, DeviceBuffer>) {
        for buffer in self.validity.iter().chain(&self.buffers) {
            let cover = covers.entry(buffer.allocation()).or_insert_with(|| buffer.clone());
            *cover = cover.cover(buffer);
        }
        self.children.iter().for_each(|child| child.cover_buffers(covers));
    }

    fn on_host(&self, copies: &HashMap<usize, (u64, Buffer)>) -> ArrayData {
        let on_host = |buffer: &DeviceBuffer| {
            let (address, copy) = &copies[&buffer.allocation()];
            copy.slice_with_length((buffer.address() - address) as usize, buffer.len())
        };
        let builder = ArrayData::builder(self.data_type.clone())
            .len(self.len)
            .offset(self.offset)
            .null_bit_buffer(self.validity.as_ref().map(on_host))
            .buffers(self.buffers.iter().map(on_host).collect())
            .child_data(self.children.iter().map(|child| child.on_host(copies)).collect())
            .align_buffers(true);
        // SAFETY: the bytes are those of the device array, which its maker keeps valid.
        unsafe { builder.build_unchecked() }
    }
}
