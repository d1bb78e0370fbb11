//! Arrow's C device data interface, through which other libraries lend and borrow device arrays.

use std::collections::HashMap;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use arrow_schema::{DataType, FieldRef};

use crate::{DeviceArray, DeviceBuffer, DeviceError, Result, Stream};

/// `ARROW_DEVICE_CUDA`.
pub const CUDA: i32 = 2;

/// `struct ArrowArray`.
#[repr(C)]
struct CArray {
    length: i64,
    null_count: i64,
    offset: i64,
    n_buffers: i64,
    n_children: i64,
    buffers: *mut u64,
    children: *mut *mut CArray,
    dictionary: *mut CArray,
    release: Option<unsafe extern "C" fn(*mut CArray)>,
    private_data: *mut c_void,
}

/// `struct ArrowDeviceArray`. Dropping it releases it.
#[repr(C)]
pub struct CDeviceArray {
    array: CArray,
    /// The ordinal of its device.
    pub device_id: i64,
    /// What kind of device that is.
    pub device_type: i32,
    sync_event: *mut u64,
    reserved: [i64; 3],
}

// SAFETY: the interface lets any thread read and release an array.
unsafe impl Send for CDeviceArray {}
// SAFETY: as above.
unsafe impl Sync for CDeviceArray {}

impl Drop for CArray {
    fn drop(&mut self) {
        if let Some(release) = self.release {
            // SAFETY: it has not been released, and this value owns it.
            unsafe { release(self) }
        }
    }
}

/// Keeps a lent array's memory. Its borrower may have queued work on any stream, so all must end before it is freed.
struct Loan {
    _array: DeviceArray,
    stream: Stream,
}

impl Drop for Loan {
    fn drop(&mut self) {
        let _ = self.stream.wait_for_device();
    }
}

/// What an exported `CArray` points to. A child may be moved out and outlive its parent.
struct Exported {
    buffers: Vec<u64>,
    children: Vec<CArray>,
    child_addresses: Vec<*mut CArray>,
    _loan: Arc<Loan>,
}

unsafe extern "C" fn release(array: *mut CArray) {
    // SAFETY: `export_node` made this array, and the interface releases it once.
    unsafe {
        drop(Box::from_raw((*array).private_data.cast::<Exported>()));
        (*array).release = None;
    }
}

/// Some bits of a validity bitmap: its address, the first bit and their number. Columns may share them.
type Bits = (u64, usize, usize);

/// The number of nulls under each bitmap of `array` and its descendants, after one wait for `stream`.
///
/// The interface allows -1 for a count that is not known, but cuDF takes that for no nulls.
fn count_nulls(array: &DeviceArray, stream: &Stream) -> Result<HashMap<Bits, usize>> {
    let (mut bitmaps, mut unvisited) = (HashMap::new(), vec![array]);
    while let Some(array) = unvisited.pop() {
        unvisited.extend(&array.children);
        if let Some(bitmap) = array.validity.as_ref().filter(|_| array.len > 0) {
            let bytes = array.offset / 8..(array.offset + array.len).div_ceil(8);
            bitmaps.insert((bitmap.address(), array.offset, array.len), bitmap.slice(bytes));
        }
    }
    let mut counts = HashMap::new();
    if bitmaps.is_empty() {
        stream.wait()?;
        return Ok(counts);
    }
    let (places, bitmaps): (Vec<Bits>, Vec<DeviceBuffer>) = bitmaps.into_iter().unzip();
    for ((address, offset, len), copy) in places.into_iter().zip(stream.download_all(&bitmaps)?) {
        counts.insert((address, offset, len), len - copy.count_set_bits_offset(offset % 8, len));
    }
    Ok(counts)
}

fn export_node(array: &DeviceArray, null_counts: &HashMap<Bits, usize>, loan: &Arc<Loan>) -> CArray {
    let has_validity = !matches!(array.data_type, DataType::Null | DataType::Union(..) | DataType::RunEndEncoded(..));
    let mut buffers = Vec::new();
    if has_validity {
        buffers.push(array.validity.as_ref().map_or(0, DeviceBuffer::address));
    }
    buffers.extend(array.buffers.iter().map(DeviceBuffer::address));
    let children = array.children.iter().map(|child| export_node(child, null_counts, loan)).collect();
    let own = Box::leak(Box::new(Exported { buffers, children, child_addresses: Vec::new(), _loan: loan.clone() }));
    own.child_addresses = own.children.iter_mut().map(std::ptr::from_mut).collect();
    let dictionary = own.child_addresses.pop_if(|_| matches!(array.data_type, DataType::Dictionary(..)));
    let null_count = match &array.validity {
        Some(bitmap) if array.len > 0 => null_counts[&(bitmap.address(), array.offset, array.len)],
        _ if array.data_type == DataType::Null => array.len,
        _ => 0,
    };
    CArray {
        length: array.len as i64,
        null_count: null_count as i64,
        offset: array.offset as i64,
        n_buffers: own.buffers.len() as i64,
        n_children: own.child_addresses.len() as i64,
        buffers: own.buffers.as_mut_ptr(),
        children: own.child_addresses.as_mut_ptr(),
        dictionary: dictionary.unwrap_or(null_mut()),
        release: Some(release),
        private_data: std::ptr::from_mut(own).cast(),
    }
}

fn has_views(array: &DeviceArray) -> bool {
    matches!(array.data_type, DataType::Utf8View | DataType::BinaryView) || array.children.iter().any(has_views)
}

impl CDeviceArray {
    /// Lends `array` once the work on `stream` has run, so that it is ready for any other.
    pub fn export(array: &DeviceArray, stream: &Stream) -> Result<Self> {
        if has_views(array) {
            return Err(DeviceError::Failed("string and binary views cannot be lent from a GPU".into()));
        }
        array.check_lengths()?;
        let null_counts = count_nulls(array, stream)?;
        let array = export_node(array, &null_counts, &Arc::new(Loan { _array: array.clone(), stream: stream.clone() }));
        Ok(Self {
            array,
            device_id: stream.device() as i64,
            device_type: CUDA,
            sync_event: null_mut(),
            reserved: [0; 3],
        })
    }

    /// Takes an array over, and marks the original as released. `None` if it was released already.
    ///
    /// # Safety
    /// `from` must point to a `struct ArrowDeviceArray`.
    pub unsafe fn take(from: *mut c_void) -> Option<Self> {
        // SAFETY: by this function's contract.
        unsafe {
            let original = from.cast::<Self>();
            (*original).array.release?;
            let taken = original.read();
            (*original).array.release = None;
            Some(taken)
        }
    }

    /// Waits until the array is ready, and keeps it until the result is dropped and the work on `stream` has run.
    ///
    /// # Safety
    /// It must be a valid array of `data_type`, on the device of `stream`.
    pub unsafe fn import(self, data_type: &DataType, stream: &Stream) -> Result<DeviceArray> {
        let borrowed = Arc::new(Borrowed { lent: self, stream: stream.clone() });
        // SAFETY: by this function's contract.
        unsafe {
            if let Some(&event) = borrowed.lent.sync_event.as_ref() {
                stream.wait_for_foreign(event)?;
            }
            import_node(&borrowed.lent.array, data_type, &borrowed)
        }
    }
}

struct Borrowed {
    lent: CDeviceArray,
    stream: Stream,
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        let _ = self.stream.wait();
    }
}

/// What a type has after its validity bitmap.
enum Contents {
    Nothing,
    Bits,
    Values { width: usize },
    Offsets { width: usize },
    OffsetsAndBytes { width: usize },
}

impl Contents {
    /// The contents and the children of `data_type`, if it can be imported.
    fn of(data_type: &DataType) -> Option<(Self, &[FieldRef])> {
        use DataType::*;
        Some(match data_type {
            Struct(fields) => (Self::Nothing, fields),
            List(item) | Map(item, _) => (Self::Offsets { width: 4 }, std::slice::from_ref(item)),
            LargeList(item) => (Self::Offsets { width: 8 }, std::slice::from_ref(item)),
            Binary | Utf8 => (Self::OffsetsAndBytes { width: 4 }, &[]),
            LargeBinary | LargeUtf8 => (Self::OffsetsAndBytes { width: 8 }, &[]),
            Boolean => (Self::Bits, &[]),
            other => (Self::Values { width: other.primitive_width()? }, &[]),
        })
    }

    /// The number of buffers, with the validity bitmap.
    fn buffer_count(&self) -> i64 {
        match self {
            Self::Nothing => 1,
            Self::Bits | Self::Values { .. } | Self::Offsets { .. } => 2,
            Self::OffsetsAndBytes { .. } => 3,
        }
    }
}

/// # Safety
/// As for [`CDeviceArray::import`].
unsafe fn import_node(array: &CArray, data_type: &DataType, owner: &Arc<Borrowed>) -> Result<DeviceArray> {
    let unfit = || DeviceError::Failed(format!("a device array of {data_type} cannot be taken"));
    let (contents, fields) = Contents::of(data_type).ok_or_else(unfit)?;
    if array.n_buffers != contents.buffer_count() || array.n_children != fields.len() as i64 {
        return Err(unfit());
    }
    let (Ok(len), Ok(offset)) = (usize::try_from(array.length), usize::try_from(array.offset)) else {
        return Err(unfit());
    };
    let end = offset + len;

    let lent = |index: usize, bytes: usize| {
        // SAFETY: the array has that many buffers, each of the size that its type implies, and `owner` keeps them. Each
        // gets an `Arc` of its own, since they may lie in different allocations.
        let buffer = unsafe { DeviceBuffer::from_raw(*array.buffers.add(index), bytes, Arc::new(owner.clone())) };
        (buffer.address() != 0).then_some(buffer)
    };
    // An empty array may lack even its one offset.
    let required = |index, bytes| match lent(index, bytes) {
        Some(buffer) => Ok(buffer),
        None => owner.stream.zeroed(bytes),
    };
    let validity = if array.null_count == 0 { None } else { lent(0, end.div_ceil(8)) };
    let buffers = match contents {
        Contents::Nothing => Vec::new(),
        Contents::Bits => vec![required(1, end.div_ceil(8))?],
        Contents::Values { width } => vec![required(1, width * end)?],
        Contents::Offsets { width } => vec![required(1, width * (end + 1))?],
        Contents::OffsetsAndBytes { width } => {
            let offsets = required(1, width * (end + 1))?;
            let mut last = [0; 8];
            last[..width].copy_from_slice(&owner.stream.download::<u8>(&offsets.slice(width * end..offsets.len()))?);
            vec![offsets, required(2, u64::from_le_bytes(last) as usize)?]
        }
    };

    let mut children = Vec::new();
    for (index, field) in fields.iter().enumerate() {
        // SAFETY: the array has that many children, of these types.
        children.push(unsafe { import_node(&**array.children.add(index), field.data_type(), owner) }?);
    }
    Ok(DeviceArray { data_type: data_type.clone(), len, offset, validity, buffers, children })
}

#[cfg(test)]
mod tests {
    use arrow_buffer::{Buffer, NullBuffer};
    use arrow_data::ArrayData;
    use arrow_schema::Field;

    use super::*;

    #[test]
    fn every_exported_array_has_its_true_null_count() {
        let stream = Stream::for_tests();
        let nulls: NullBuffer = (0..100).map(|row| row % 3 != 0).collect();
        let numbers = ArrayData::builder(DataType::Int32).len(100).add_buffer(Buffer::from_vec(vec![0; 100]));
        let column = DeviceArray::upload(&stream, &numbers.nulls(Some(nulls)).build().unwrap()).unwrap();
        for (offset, len, expected) in [(0, 100, 34), (1, 2, 0), (13, 9, 3), (99, 1, 1), (8, 0, 0)] {
            let children = vec![
                DeviceArray { offset, len, ..column.clone() },
                DeviceArray { len, validity: None, ..column.clone() },
                DeviceArray { len, validity: Some(stream.zeroed(13).unwrap()), ..column.clone() },
            ];
            let fields = ["some", "none", "all"].map(|name| Field::new(name, DataType::Int32, true));
            let data_type = DataType::Struct(fields.into_iter().collect());
            let rows = DeviceArray { data_type, len, offset: 0, validity: None, buffers: Vec::new(), children };
            let exported = CDeviceArray::export(&rows, &stream).unwrap();
            // SAFETY: the array has three children.
            let counts = [0, 1, 2].map(|child| unsafe { (**exported.array.children.add(child)).null_count });
            assert_eq!((exported.array.null_count, counts), (0, [expected, 0, len as i64]));
        }
    }
}
