//! Host arrays as the CPU decoder makes them: assembled without checks, then cleared of bad rows.

use std::ops::Range;

use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder, Buffer, MutableBuffer, NullBuffer};
use arrow_data::ArrayData;
use arrow_schema::DataType;

/// Assembles an array with no offset, and checks nothing.
///
/// # Safety
/// `nulls`, `buffers` and `children` must have Arrow's layout for `len` values of `data_type`, with offsets that ascend
/// and stay inside their values. Invalid text and forbidden nulls may remain only in rows that [`without_rows`] removes
/// before anything else reads the array.
pub unsafe fn assemble(
    data_type: &DataType,
    len: usize,
    nulls: Option<NullBuffer>,
    buffers: Vec<Buffer>,
    children: Vec<ArrayData>,
) -> ArrayData {
    let builder = ArrayData::builder(data_type.clone()).len(len).nulls(nulls).buffers(buffers).child_data(children);
    // SAFETY: by this function's contract.
    unsafe { builder.build_unchecked() }
}

/// The sizes of the buffers, and the types and lengths of the children, of an array of `len` zeros or empty values.
pub fn blank_layout(data_type: &DataType, len: usize) -> (Vec<usize>, Vec<(&DataType, usize)>) {
    let offsets = (len + 1) * size_of::<i32>();
    match data_type {
        DataType::Struct(fields) => (Vec::new(), fields.iter().map(|field| (field.data_type(), len)).collect()),
        DataType::List(item) | DataType::Map(item, _) => (vec![offsets], vec![(item.data_type(), 0)]),
        DataType::Utf8 | DataType::Binary => (vec![offsets, 0], Vec::new()),
        DataType::Boolean => (vec![len.div_ceil(8)], Vec::new()),
        other => (vec![len * other.primitive_width().unwrap_or_default()], Vec::new()),
    }
}

/// One run of zeros that all the columns with no data share, so that a sparse schema costs little.
#[derive(Default)]
pub struct Zeros(Buffer);

impl Zeros {
    fn bytes(&mut self, count: usize) -> Buffer {
        if self.0.len() < count || self.0.is_empty() {
            self.0 = MutableBuffer::from_len_zeroed(count.max(64).next_power_of_two()).into();
        }
        self.0.slice_with_length(0, count)
    }

    /// Zeros or empty values, which are null where `nulls` says. The children of a struct are all null.
    pub fn blank(&mut self, data_type: &DataType, len: usize, nulls: Option<NullBuffer>) -> ArrayData {
        assert!(nulls.as_ref().is_none_or(|nulls| nulls.len() == len), "the validity has another length");
        let (sizes, children) = blank_layout(data_type, len);
        let buffers = sizes.into_iter().map(|size| self.bytes(size)).collect();
        let children = children.into_iter().map(|(child, len)| self.null(child, len)).collect();
        // SAFETY: the buffers and children have the sizes of the layout, and all offsets are zero.
        unsafe { assemble(data_type, len, nulls, buffers, children) }
    }

    /// An array that is null throughout, and in every descendant.
    pub fn null(&mut self, data_type: &DataType, len: usize) -> ArrayData {
        // SAFETY: every bit is zero, so every value is null.
        let nulls = unsafe { NullBuffer::new_unchecked(BooleanBuffer::new(self.bytes(len.div_ceil(8)), 0, len), len) };
        self.blank(data_type, len, Some(nulls))
    }
}

/// Values to keep, and then some nulls to add.
type Run = (Range<usize>, usize);

/// `data` with the given `rows`, in order, made null or left out. Nothing of them remains in any descendant.
pub fn without_rows(data: &ArrayData, rows: &[usize], as_nulls: bool, zeros: &mut Zeros) -> ArrayData {
    assert!(rows.is_sorted_by(|a, b| a < b), "the rows do not ascend");
    assert!(rows.last().is_none_or(|&last| last < data.len()), "a row is outside the array");
    let mut runs = Vec::with_capacity(rows.len() + 1);
    let mut start = 0;
    for &row in rows {
        runs.push((start..row, usize::from(as_nulls)));
        start = row + 1;
    }
    runs.push((start..data.len(), 0));
    copy_runs(data, &runs, zeros)
}

fn copy_runs(data: &ArrayData, runs: &[Run], zeros: &mut Zeros) -> ArrayData {
    assert_eq!(data.offset(), 0, "runs count from the start of the buffers");
    let len = runs.iter().map(|(kept, nulls)| kept.len() + nulls).sum();
    if data.null_count() == data.len() {
        return zeros.null(data.data_type(), len);
    }
    let nulls = NullBuffer::new(copy_bits(data.nulls().map(NullBuffer::validity), runs, len));
    let (buffers, children) = match data.data_type() {
        DataType::Struct(_) => {
            (Vec::new(), data.child_data().iter().map(|child| copy_runs(child, runs, zeros)).collect())
        }
        DataType::List(_) | DataType::Map(..) => {
            let (offsets, inner) = copy_offsets(data.buffer(0), runs, len);
            (vec![offsets], vec![copy_runs(&data.child_data()[0], &inner, zeros)])
        }
        DataType::Utf8 | DataType::Binary => {
            let (offsets, inner) = copy_offsets(data.buffer(0), runs, len);
            (vec![offsets, copy_values(&data.buffers()[1], 1, &inner)], Vec::new())
        }
        DataType::Boolean => (vec![copy_bits(Some(&data.buffers()[0]), runs, len).into_inner()], Vec::new()),
        other => (vec![copy_values(&data.buffers()[0], other.primitive_width().unwrap_or_default(), runs)], Vec::new()),
    };
    // SAFETY: each part is a copy of the same runs of `data`, with offsets that were moved to match.
    unsafe { assemble(data.data_type(), len, Some(nulls), buffers, children) }
}

/// `None` stands for all ones.
fn copy_bits(bits: Option<&[u8]>, runs: &[Run], len: usize) -> BooleanBuffer {
    let mut copy = BooleanBufferBuilder::new(len);
    for (kept, nulls) in runs {
        match bits {
            Some(bits) => copy.append_packed_range(kept.clone(), bits),
            None => copy.append_n(kept.len(), true),
        }
        copy.append_n(*nulls, false);
    }
    copy.finish()
}

fn copy_values(values: &[u8], width: usize, runs: &[Run]) -> Buffer {
    let mut copy = MutableBuffer::new(values.len());
    for (kept, nulls) in runs {
        copy.extend_from_slice(&values[kept.start * width..kept.end * width]);
        copy.extend_zeros(nulls * width);
    }
    copy.into()
}

/// The new offsets, and the runs of the values that they point into.
fn copy_offsets(offsets: &[i32], runs: &[Run], len: usize) -> (Buffer, Vec<Run>) {
    let mut copy = Vec::with_capacity(len + 1);
    let mut inner = Vec::with_capacity(runs.len());
    let mut end = 0;
    copy.push(0);
    for (kept, nulls) in runs {
        let (first, last) = (offsets[kept.start], offsets[kept.end]);
        copy.extend(offsets[kept.start + 1..kept.end + 1].iter().map(|offset| offset - first + end));
        end += last - first;
        copy.extend(std::iter::repeat_n(end, *nulls));
        inner.push((first as usize..last as usize, 0));
    }
    (Buffer::from_vec(copy), inner)
}
