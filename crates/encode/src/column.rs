//! Arrays as generated code reads them, and the rows that it writes.

use std::marker::PhantomData;
use std::mem::{MaybeUninit, offset_of};
use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, LargeBinaryArray, OffsetSizeTrait};
use arrow_buffer::{Buffer, OffsetBuffer, ScalarBuffer};
use arrow_schema::DataType;
use protolane_codegen::{Routine, Type::U64, Val};
use rayon::prelude::*;

/// The addresses of an array's buffers, which start at its first value.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Addresses {
    pub validity: u64,
    /// Numbers, bits, or the bytes of strings.
    pub values: u64,
    /// Of strings or lists, in 64 bits.
    pub offsets: u64,
    /// When rows are unpacked: the bytes or items so far.
    pub count: u64,
}

/// Generated code's view of one [`Addresses`].
#[derive(Clone, Copy)]
pub struct ArrayView<'b> {
    /// The address of an [`AddressTable`]'s columns, and this array's place among them.
    pub columns: Val<'b>,
    pub index: usize,
}

impl<'b> ArrayView<'b> {
    pub fn new(columns: Val<'b>, index: usize) -> Self {
        Self { columns, index }
    }

    pub fn field(self, offset: usize) -> i32 {
        (self.index * size_of::<Addresses>() + offset) as i32
    }

    pub fn validity(self) -> Val<'b> {
        self.columns.load(U64, self.field(offset_of!(Addresses, validity)))
    }

    pub fn values(self) -> Val<'b> {
        self.columns.load(U64, self.field(offset_of!(Addresses, values)))
    }

    pub fn offsets(self) -> Val<'b> {
        self.columns.load(U64, self.field(offset_of!(Addresses, offsets)))
    }

    /// The start and the end of a string or a list.
    pub fn extent(self, index: Val<'b>) -> (Val<'b>, Val<'b>) {
        let place = self.offsets().element(U64, index);
        (place.load(U64, 0), place.load(U64, 8))
    }
}

/// # Safety
/// `count` bytes can be read at `from` and written at `to`, and the two do not overlap.
unsafe extern "C" fn copy(to: u64, from: u64, count: u64, _: u64) -> u64 {
    // SAFETY: by this function's contract.
    unsafe { (to as *mut u8).copy_from_nonoverlapping(from as *const u8, count as usize) };
    to
}

/// Takes the destination, the source and a count of bytes.
pub const COPY: Routine = Routine { name: "copy", run: copy };

/// The buffers of an array, without its children.
#[derive(Clone, Debug, Default)]
pub struct Flat {
    pub len: usize,
    validity: Option<Buffer>,
    values: Buffer,
    pub offsets: Option<ScalarBuffer<i64>>,
}

fn widened<O: OffsetSizeTrait>(offsets: &[O], first: usize) -> Option<ScalarBuffer<i64>> {
    Some(offsets.iter().map(|offset| (offset.as_usize() - first) as i64).collect())
}

impl Flat {
    /// Also gives the items, if `array` is a list, a large list or a map: only those that its offsets span.
    pub fn new(array: &dyn Array) -> (Self, Option<ArrayRef>) {
        fn list<O: OffsetSizeTrait>(
            flat: Flat,
            offsets: &OffsetBuffer<O>,
            items: &dyn Array,
        ) -> (Flat, Option<ArrayRef>) {
            let first = offsets[0].as_usize();
            let last = offsets[offsets.len() - 1].as_usize();
            (Flat { offsets: widened(offsets, first), ..flat }, Some(items.slice(first, last - first)))
        }
        let validity = array.nulls().filter(|nulls| nulls.null_count() > 0).map(|nulls| nulls.inner().sliced());
        let flat = Self { len: array.len(), validity, ..Self::default() };
        let buffer = |index: usize| array.to_data().buffers()[index].clone();
        let (values, offsets) = match array.data_type() {
            DataType::List(_) => return list(flat, array.as_list::<i32>().offsets(), array.as_list::<i32>().values()),
            DataType::LargeList(_) => {
                return list(flat, array.as_list::<i64>().offsets(), array.as_list::<i64>().values());
            }
            DataType::Map(..) => return list(flat, array.as_map().offsets(), array.as_map().entries()),
            DataType::Struct(_) => return (flat, None),
            DataType::Boolean => (array.as_boolean().values().sliced(), None),
            DataType::Utf8 | DataType::Binary => {
                (buffer(1), widened(&buffer(0).typed_data::<i32>()[..=array.len()], 0))
            }
            DataType::LargeUtf8 | DataType::LargeBinary => (buffer(1), Some(buffer(0).into())),
            _ => (buffer(0), None),
        };
        (Self { values, offsets, ..flat }, None)
    }

    /// The bytes or items of some values.
    pub fn inner(&self, range: &Range<usize>) -> Range<usize> {
        self.offsets.as_ref().map_or(0..0, |offsets| offsets[range.start] as usize..offsets[range.end] as usize)
    }
}

/// The addresses of some arrays.
pub struct AddressTable<'a> {
    pub columns: Vec<Addresses>,
    /// Stands for the validity of all arrays with no nulls.
    _ones: Vec<u8>,
    _arrays: PhantomData<&'a Flat>,
}

impl<'a> AddressTable<'a> {
    pub fn new(arrays: &[&'a Flat]) -> Self {
        let ones = vec![0xff; arrays.iter().map(|flat| flat.len.div_ceil(8)).max().unwrap_or(0)];
        let addresses = |flat: &&Flat| Addresses {
            validity: flat.validity.as_ref().map_or(ones.as_ptr(), Buffer::as_ptr) as u64,
            values: flat.values.as_ptr() as u64,
            offsets: flat.offsets.as_ref().map_or(0, |offsets| offsets.as_ptr() as u64),
            count: 0,
        };
        Self { columns: arrays.iter().map(addresses).collect(), _ones: ones, _arrays: PhantomData }
    }
}

/// Consecutive rows in a buffer of their own.
pub struct Run {
    buffer: Box<[MaybeUninit<u8>]>,
    /// Where each row starts, and where the last one ends.
    bounds: Vec<usize>,
}

impl Run {
    /// # Safety
    /// The bytes of `buffer` from the first of `bounds` to the last must be initialized.
    pub unsafe fn new(buffer: Box<[MaybeUninit<u8>]>, bounds: Vec<usize>) -> Self {
        Self { buffer, bounds }
    }
}

/// The threads that write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Threads {
    /// Those of the current rayon pool.
    Pool,
    /// The caller's alone.
    Own,
}

/// Cuts `rows` into runs of about a cache's size by `most_bytes`, writes them, and joins them.
pub fn write_rows(
    rows: usize,
    threads: Threads,
    most_bytes: impl Fn(&Range<usize>) -> usize + Sync,
    write: impl Fn(Range<usize>, usize) -> Run + Sync,
) -> LargeBinaryArray {
    const RUN_BYTES: usize = 1 << 20;
    let step = rows.div_ceil(most_bytes(&(0..rows)).div_ceil(RUN_BYTES).max(1)).max(1);
    let ranges: Vec<_> = (0..rows).step_by(step).map(|start| start..rows.min(start + step)).collect();
    let write = |range: &Range<usize>| write(range.clone(), most_bytes(range));
    let mut data = Vec::new();
    let mut offsets = Vec::with_capacity(rows + 1);
    offsets.push(0);
    let side_by_side = if threads == Threads::Pool { 2 * rayon::current_num_threads() } else { 1 };
    for ranges in ranges.chunks(side_by_side) {
        let runs: Vec<Run> =
            if ranges.len() == 1 { vec![write(&ranges[0])] } else { ranges.par_iter().map(write).collect() };
        for Run { buffer, bounds } in runs {
            offsets.extend(bounds[1..].iter().map(|end| (data.len() + end - bounds[0]) as i64));
            // SAFETY: by the contract of `Run::new`.
            data.extend_from_slice(unsafe { buffer[bounds[0]..bounds[bounds.len() - 1]].assume_init_ref() });
        }
        let expected = (data.len() as f64 * 1.05 * rows as f64 / (offsets.len() - 1) as f64) as usize;
        if data.capacity() < expected * 9 / 10 {
            // A guess from skewed rows may be far too large, and then the vector just grows as usual.
            let _ = data.try_reserve_exact(expected - data.len());
        }
    }
    LargeBinaryArray::new(OffsetBuffer::new(offsets.into()), data.into(), None)
}
