//! Arrow arrays in device memory.

use std::collections::HashMap;

use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder, Buffer, NullBuffer};
use arrow_data::{ArrayData, BufferSpec};
use arrow_schema::DataType;

use crate::{DeviceBuffer, DeviceError, Result, Slab, Stream};

/// An array laid out as in Arrow's C data interface.
///
/// Anyone can fill in the fields, so the safe methods of this crate check what they rely on.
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

/// The host's copy of part of an allocation.
struct HostCopy {
    /// The device address that it was copied from.
    address: u64,
    bytes: Buffer,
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

    /// Copies a host array to the next pieces of `slab`, which must have [room](Self::room) for it.
    pub fn upload_into(stream: &Stream, data: &ArrayData, slab: &mut Slab) -> Result<Self> {
        let mut upload = |bytes: &[u8]| -> Result<DeviceBuffer> {
            let buffer = slab.take(bytes.len());
            stream.write(&buffer, bytes)?;
            Ok(buffer)
        };
        let mut validity = None;
        if let Some(nulls) = data.nulls()
            && nulls.null_count() > 0
        {
            let mut bits = BooleanBufferBuilder::new(data.offset() + data.len());
            bits.append_n(data.offset(), false);
            bits.append_buffer(nulls.inner());
            validity = Some(upload(bits.as_slice())?);
        }
        let mut buffers = Vec::new();
        for buffer in data.buffers() {
            buffers.push(upload(buffer)?);
        }
        let mut children = Vec::new();
        for child in data.child_data() {
            children.push(Self::upload_into(stream, child, slab)?);
        }
        let data_type = data.data_type().clone();
        Ok(Self { data_type, len: data.len(), offset: data.offset(), validity, buffers, children })
    }

    /// Checks that the array and all below it have the buffers and children that their types and lengths call for.
    ///
    /// This reads no device memory, so it does not see where offsets and keys point.
    pub fn check_lengths(&self) -> Result<()> {
        use DataType::*;
        let end = self.offset.checked_add(self.len).ok_or_else(|| self.invalid("its length overflows"))?;
        if self.validity.as_ref().is_some_and(|bits| bits.len() < end.div_ceil(8)) {
            return Err(self.invalid("its validity bitmap is too short"));
        }

        let layout = arrow_data::layout(&self.data_type);
        if self.buffers.len() < layout.buffers.len() || self.buffers.len() > layout.buffers.len() && !layout.variadic {
            return Err(self.invalid("it has the wrong number of buffers"));
        }
        // There is one more offset than there are values, but an empty array may lack it.
        let has_offsets =
            matches!(self.data_type, Binary | LargeBinary | Utf8 | LargeUtf8 | List(_) | LargeList(_) | Map(..));
        let entries = end.saturating_add(usize::from(has_offsets && self.len > 0));
        for (buffer, spec) in self.buffers.iter().zip(&layout.buffers) {
            let needed = match spec {
                BufferSpec::FixedWidth { byte_width, .. } => entries.saturating_mul(*byte_width),
                BufferSpec::BitMap => end.div_ceil(8),
                BufferSpec::VariableWidth | BufferSpec::AlwaysNull => 0,
            };
            if buffer.len() < needed {
                return Err(self.invalid(&format!("a buffer has {} bytes and needs {needed}", buffer.len())));
            }
        }

        let (child_count, least_child_len) = match &self.data_type {
            Struct(fields) => (fields.len(), end),
            FixedSizeList(_, size) => (1, end.saturating_mul(*size as usize)),
            List(_) | LargeList(_) | ListView(_) | LargeListView(_) | Map(..) | Dictionary(..) => (1, 0),
            Union(fields, _) => (fields.len(), 0),
            RunEndEncoded(..) => (2, 0),
            _ => (0, 0),
        };
        if self.children.len() != child_count {
            return Err(self.invalid("it has the wrong number of children"));
        }
        for child in &self.children {
            if child.len < least_child_len {
                return Err(self.invalid(&format!("a child has {} values and needs {least_child_len}", child.len)));
            }
            child.check_lengths()?;
        }
        Ok(())
    }

    fn invalid(&self, why: &str) -> DeviceError {
        DeviceError::Failed(format!("a device array of {} is not valid: {why}", self.data_type))
    }

    /// Copies the array to the host, with one transfer for each allocation and one wait, and validates all its values.
    pub fn download(&self, stream: &Stream) -> Result<ArrayData> {
        // SAFETY: nothing but validation reads the result, unless it is valid.
        let data = unsafe { self.download_unchecked(stream) }?;
        data.validate_full().map_err(|error| self.invalid(&error.to_string()))?;
        Ok(data)
    }

    /// As [`Self::download`], but it checks only [lengths](Self::check_lengths), which saves a pass over the values.
    ///
    /// # Safety
    /// Once the work on `stream` has run, this must be a valid Arrow array: its offsets and keys in range, its text UTF-8,
    /// and its children of the right types.
    pub unsafe fn download_unchecked(&self, stream: &Stream) -> Result<ArrayData> {
        self.check_lengths()?;
        let mut covers = HashMap::new();
        self.cover_buffers(&mut covers);
        let downloads = stream.download_all(covers.values())?;
        let mut copies = HashMap::new();
        for ((&allocation, cover), bytes) in covers.iter().zip(downloads) {
            copies.insert(allocation, HostCopy { address: cover.address(), bytes });
        }
        // SAFETY: by this function's contract.
        Ok(unsafe { self.on_host(&copies, 0, self.len) })
    }

    /// Notes, for each allocation, the smallest buffer that holds all that the array uses of it.
    fn cover_buffers(&self, covers: &mut HashMap<usize, DeviceBuffer>) {
        for buffer in self.validity.iter().chain(&self.buffers) {
            let cover = covers.entry(buffer.allocation()).or_insert_with(|| buffer.clone());
            *cover = cover.cover(buffer);
        }
        for child in &self.children {
            child.cover_buffers(covers);
        }
    }

    /// `len` values from `start`. A struct's offset moves to its children, since arrow-rs misreads nested ones.
    ///
    /// # Safety
    /// `copies` must hold a valid array's bytes, and the array must have those values.
    unsafe fn on_host(&self, copies: &HashMap<usize, HostCopy>, start: usize, len: usize) -> ArrayData {
        let on_host = |buffer: &DeviceBuffer| {
            let copy = &copies[&buffer.allocation()];
            copy.bytes.slice_with_length((buffer.address() - copy.address) as usize, buffer.len())
        };
        let offset = self.offset + start;
        let is_struct = matches!(self.data_type, DataType::Struct(_));
        let mut children = Vec::new();
        for child in &self.children {
            let (start, len) = if is_struct { (offset, len) } else { (0, child.len) };
            // SAFETY: the children of a valid array are valid, and a struct's have all its values.
            children.push(unsafe { child.on_host(copies, start, len) });
        }
        let builder = ArrayData::builder(self.data_type.clone())
            .len(len)
            .offset(if is_struct { 0 } else { offset })
            .nulls(self.validity.as_ref().map(|bits| NullBuffer::new(BooleanBuffer::new(on_host(bits), offset, len))))
            .buffers(self.buffers.iter().map(on_host).collect())
            .child_data(children)
            .align_buffers(true);
        // SAFETY: by this function's contract.
        unsafe { builder.build_unchecked() }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::{Array, ArrayRef, Int64Array, StringArray, StructArray};

    use super::*;
    use crate::exchange::CDeviceArray;

    fn rows() -> ArrayData {
        let numbers: ArrayRef = Arc::new(Int64Array::from(vec![Some(1), None, Some(3)]));
        let texts: ArrayRef = Arc::new(StringArray::from(vec!["a", "bc", "d"]));
        StructArray::try_from(vec![("number", numbers), ("text", texts)]).unwrap().into_data()
    }

    #[test]
    fn wrong_lengths_are_errors() {
        type Harm = fn(&mut DeviceArray);
        let harms: [(Harm, &str); 7] = [
            (|rows| rows.offset = 1, "a child has 3 values and needs 4"),
            (|rows| rows.offset = usize::MAX, "its length overflows"),
            (|rows| rows.children.truncate(1), "wrong number of children"),
            (|rows| rows.children[0].len = 4, "a buffer has 24 bytes and needs 32"),
            (|rows| rows.children[0].len = 9, "validity bitmap is too short"),
            (|rows| rows.children[1].len = 4, "a buffer has 16 bytes and needs 20"),
            (|rows| rows.children[1].buffers.truncate(1), "wrong number of buffers"),
        ];
        let stream = Stream::for_tests();
        let whole = DeviceArray::upload(&stream, &rows()).unwrap();
        assert_eq!(whole.download(&stream).unwrap(), rows());
        for (harm, reason) in harms {
            let mut array = whole.clone();
            harm(&mut array);
            let errors = [array.download(&stream).err(), CDeviceArray::export(&array, &stream).err()];
            for error in errors.map(|error| error.unwrap().to_string()) {
                assert!(error.contains(reason), "{error}");
            }
        }
    }

    #[test]
    fn wild_offsets_and_broken_text_are_errors() {
        let stream = Stream::for_tests();
        let harms = [(0, stream.upload(&[0, 99, 3, 4]).unwrap()), (1, stream.upload(b"a\xffcd").unwrap())];
        for (index, buffer) in harms {
            let mut array = DeviceArray::upload(&stream, &rows()).unwrap();
            array.children[1].buffers[index] = buffer;
            assert!(array.download(&stream).unwrap_err().to_string().contains("is not valid"));
        }
    }

    #[test]
    fn a_size_that_overflows_is_out_of_memory() {
        assert!(matches!(Stream::for_tests().allocate(usize::MAX), Err(DeviceError::OutOfMemory(_))));
    }
}
