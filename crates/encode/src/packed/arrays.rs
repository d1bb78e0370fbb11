//! The arrays that are packed, and those that unpacking fills.

use std::ops::Range;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_buffer::{Buffer, MutableBuffer};
use arrow_data::ArrayData;
use arrow_schema::DataType;

use super::{PackedNode, Shape};
use crate::column::{Addresses, Flat};
use crate::{EncodeError, Result};

/// Adds `array` and all below it, in the order of their nodes.
pub fn flatten(array: &dyn Array, arrays: &mut Vec<Flat>) {
    let (flat, items) = Flat::new(array);
    arrays.push(flat);
    if let Some(items) = items {
        flatten(&items, arrays);
    }
    if let Some(fields) = array.as_struct_opt() {
        for field in fields.columns() {
            flatten(field, arrays);
        }
    }
}

pub fn most_bytes(node: &PackedNode, arrays: &[Flat], values: &Range<usize>) -> usize {
    const LENGTH_BYTES: usize = 10;
    let inner = arrays[node.id].inner(values);
    let below =
        |range: &Range<usize>| node.children.iter().map(|child| most_bytes(child, arrays, range)).sum::<usize>();
    match node.shape {
        Shape::Bool => values.len(),
        Shape::Fixed(bytes) => values.len() * bytes,
        Shape::Bytes => values.len() * LENGTH_BYTES + inner.len(),
        Shape::List => values.len() * (LENGTH_BYTES + 1) + inner.len() / 8 + below(&inner),
        Shape::Struct => values.len() * node.missing_bytes() + below(values),
    }
}

/// Zeroed buffers, so that a missing value needs no write. Offsets are first filled with lengths.
pub struct Blank<'a> {
    node: &'a PackedNode,
    len: usize,
    validity: MutableBuffer,
    values: MutableBuffer,
    lengths: Vec<i64>,
    children: Vec<Blank<'a>>,
}

impl<'a> Blank<'a> {
    /// `measured` has the count of each array's bytes or items.
    pub fn new(node: &'a PackedNode, len: usize, measured: &[Addresses]) -> Result<Self> {
        let count = measured[node.id].count as usize;
        let is_large = is_large(&node.data_type);
        if !is_large && count > i32::MAX as usize {
            return Err(EncodeError::Usage(
                "the rows are too many for a column's 32-bit offsets; unpack fewer at a time".into(),
            ));
        }
        let (values, lengths, inner) = match node.shape {
            Shape::Bool => (len.div_ceil(8), 0, 0),
            Shape::Fixed(bytes) => (len * bytes, 0, 0),
            Shape::Bytes => (count, len + 1, 0),
            Shape::List => (0, len + 1, count),
            Shape::Struct => (0, 0, len),
        };
        let [validity, values] = [len.div_ceil(8), values].map(MutableBuffer::from_len_zeroed);
        let children = node.children.iter().map(|child| Self::new(child, inner, measured)).collect::<Result<_>>()?;
        Ok(Self { node, len, validity, values, lengths: vec![0; lengths], children })
    }

    pub fn point(&mut self, columns: &mut [Addresses]) {
        let validity = self.validity.as_mut_ptr() as u64;
        let values = self.values.as_mut_ptr() as u64;
        columns[self.node.id] = Addresses { validity, values, offsets: self.lengths.as_mut_ptr() as u64, count: 0 };
        for child in &mut self.children {
            child.point(columns);
        }
    }

    /// Checks the text, too.
    pub fn finish(mut self) -> Result<ArrayData> {
        for at in 1..self.lengths.len() {
            self.lengths[at] += self.lengths[at - 1];
        }
        let offsets = || {
            if is_large(&self.node.data_type) {
                Buffer::from_vec(self.lengths)
            } else {
                self.lengths.iter().map(|&end| end as i32).collect()
            }
        };
        let buffers = match self.node.shape {
            Shape::Bool | Shape::Fixed(_) => vec![self.values.into()],
            Shape::Bytes => vec![offsets(), self.values.into()],
            Shape::List => vec![offsets()],
            Shape::Struct => Vec::new(),
        };
        let children = self.children.into_iter().map(Self::finish).collect::<Result<_>>()?;
        let builder =
            ArrayData::builder(self.node.data_type.clone()).len(self.len).buffers(buffers).child_data(children);
        Ok(builder.null_bit_buffer(self.node.is_optional.then(|| self.validity.into())).build()?)
    }
}

fn is_large(data_type: &DataType) -> bool {
    matches!(data_type, DataType::LargeUtf8 | DataType::LargeBinary | DataType::LargeList(_))
}
