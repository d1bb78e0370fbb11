//! Rows of bytes in host memory.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, BinaryViewArray};
use arrow_buffer::{Buffer, NullBuffer, ScalarBuffer};
use arrow_data::ArrayData;
use arrow_schema::DataType;

use crate::{DecodeError, Result};

/// Any Arrow array whose values are byte strings.
#[derive(Clone, Debug)]
pub struct HostRows {
    len: usize,
    nulls: Option<NullBuffer>,
    layout: Layout,
}

#[derive(Clone, Debug)]
enum Layout {
    Offsets(Buffer, ScalarBuffer<i32>),
    LargeOffsets(Buffer, ScalarBuffer<i64>),
    /// Starts and sizes, as framed files give.
    Spans(Buffer, ScalarBuffer<i32>, ScalarBuffer<i32>),
    Views(BinaryViewArray),
}

pub(crate) fn is_byte(data_type: &DataType) -> bool {
    matches!(data_type, DataType::UInt8 | DataType::Int8)
}

pub(crate) fn not_rows(data_type: &DataType) -> DecodeError {
    DecodeError::Input(format!("rows must be binary values or lists of non-null bytes, not {data_type}"))
}

impl HostRows {
    /// Wraps `array` without copying it.
    pub fn new(array: &dyn Array) -> Result<Self> {
        let data = array.to_data();
        let bytes_of = |list: &ArrayData| match &list.child_data()[0] {
            bytes if is_byte(bytes.data_type()) && bytes.null_count() == 0 => {
                Ok(bytes.buffers()[0].slice(bytes.offset()))
            }
            _ => Err(not_rows(array.data_type())),
        };
        let layout = match array.data_type() {
            DataType::Binary => Layout::Offsets(data.buffers()[1].clone(), array.as_binary().offsets().inner().clone()),
            DataType::LargeBinary => {
                Layout::LargeOffsets(data.buffers()[1].clone(), array.as_binary().offsets().inner().clone())
            }
            DataType::List(_) => Layout::Offsets(bytes_of(&data)?, array.as_list().offsets().inner().clone()),
            DataType::LargeList(_) => Layout::LargeOffsets(bytes_of(&data)?, array.as_list().offsets().inner().clone()),
            DataType::ListView(_) => {
                let list = array.as_list_view();
                Layout::Spans(bytes_of(&data)?, list.offsets().clone(), list.sizes().clone())
            }
            DataType::BinaryView => Layout::Views(array.as_binary_view().clone()),
            other => return Err(not_rows(other)),
        };
        Ok(Self { len: array.len(), nulls: array.nulls().filter(|nulls| nulls.null_count() > 0).cloned(), layout })
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The bytes of a row, or `None` for a null.
    #[inline]
    pub fn get(&self, row: usize) -> Option<&[u8]> {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return None;
        }
        Some(match &self.layout {
            Layout::Offsets(bytes, offsets) => &bytes[offsets[row] as usize..offsets[row + 1] as usize],
            Layout::LargeOffsets(bytes, offsets) => &bytes[offsets[row] as usize..offsets[row + 1] as usize],
            Layout::Spans(bytes, starts, sizes) => &bytes[starts[row] as usize..][..sizes[row] as usize],
            Layout::Views(views) => views.value(row),
        })
    }

    /// The one buffer that holds all rows, if there is one.
    pub(crate) fn buffer(&self) -> Option<&[u8]> {
        match &self.layout {
            Layout::Offsets(bytes, _) | Layout::LargeOffsets(bytes, _) | Layout::Spans(bytes, ..) => Some(bytes),
            Layout::Views(_) => None,
        }
    }

    /// The rows from `start` that fit both limits, and at least one.
    pub(crate) fn fitting(&self, start: usize, most_rows: usize, most_bytes: usize) -> Range<usize> {
        let mut bytes = 0;
        let candidates = start..self.len.min(start + most_rows.max(1));
        let fitting = candidates.take_while(|&row| {
            bytes += self.get(row).map_or(0, <[u8]>::len);
            bytes <= most_bytes || row == start
        });
        start..start + fitting.count()
    }
}
