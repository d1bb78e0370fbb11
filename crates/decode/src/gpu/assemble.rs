//! Puts a batch's vectors together as a tree of device arrays. Nothing is copied.

use arrow_schema::DataType;
use protolane_cuda::{DeviceArray, DeviceBuffer};
use protolane_plan::{Column, Shape};

use super::batch::{BatchResult, Content, GpuBatchState, Items, NodeId, Output, ROWS, VectorId};
use super::strings::StringBuffers;
use crate::arrays::blank_layout;

struct Assembler<'b, 'a> {
    batch: &'b mut GpuBatchState<'a>,
    strings: StringBuffers,
    /// Shared by all the columns with no data.
    zeros: Option<DeviceBuffer>,
}

impl GpuBatchState<'_> {
    pub(super) fn assemble(&mut self, strings: StringBuffers) -> BatchResult<DeviceArray> {
        let data_type = DataType::Struct(self.plan.columns.clone());
        let len = self.spaces[ROWS].len;
        let present = self.nodes[0].present;
        Assembler { batch: self, strings, zeros: None }.items(&data_type, len, present, Items::Messages(0))
    }
}

fn array(
    data_type: &DataType,
    len: usize,
    validity: Option<DeviceBuffer>,
    buffers: Vec<DeviceBuffer>,
    children: Vec<DeviceArray>,
) -> DeviceArray {
    DeviceArray { data_type: data_type.clone(), len, offset: 0, validity, buffers, children }
}

impl Assembler<'_, '_> {
    fn buffer(&self, vector: VectorId) -> DeviceBuffer {
        self.batch.vectors[vector].buffer.clone()
    }

    fn column(&mut self, column: &Column, len: usize, output: Output) -> BatchResult<DeviceArray> {
        let Some((offsets, Content::Offsets(space))) =
            output.offsets.map(|offsets| (offsets, self.batch.vectors[offsets].content))
        else {
            return self.items(column.field.data_type(), len, output.validity, output.items);
        };
        let items = self.items(&column.item, self.batch.spaces[space].len, None, output.items)?;
        let validity = output.validity.map(|vector| self.buffer(vector));
        Ok(array(column.field.data_type(), len, validity, vec![self.buffer(offsets)], vec![items]))
    }

    fn items(
        &mut self,
        data_type: &DataType,
        len: usize,
        validity: Option<VectorId>,
        items: Items,
    ) -> BatchResult<DeviceArray> {
        let validity = validity.map(|vector| self.buffer(vector));
        let buffers = match items {
            Items::Null => return self.null(data_type, len),
            Items::Blank => return self.blank(data_type, len, validity),
            Items::Messages(node) => return self.messages(data_type, len, validity, node),
            Items::Vector(vector) if self.batch.vectors[vector].content != Content::Strings => {
                vec![self.buffer(vector)]
            }
            Items::Vector(vector) => match self.strings.remove(&vector) {
                Some(buffers) => buffers.into(),
                None => return self.blank(data_type, len, validity),
            },
        };
        Ok(array(data_type, len, validity, buffers, Vec::new()))
    }

    fn messages(
        &mut self,
        data_type: &DataType,
        len: usize,
        validity: Option<DeviceBuffer>,
        node: NodeId,
    ) -> BatchResult<DeviceArray> {
        let table = &self.batch.plan.tables[self.batch.nodes[node].table];
        let outputs = std::mem::take(&mut self.batch.nodes[node].outputs);
        let columns = table.columns().zip(outputs).map(|((_, _, column), output)| self.column(column, len, output));
        let mut children = columns.collect::<BatchResult<Vec<_>>>()?;
        Ok(match table.shape {
            // The walk leaves a time in place of its seconds.
            Shape::Wrapper | Shape::Time(_) => DeviceArray { data_type: data_type.clone(), ..children.swap_remove(0) },
            _ => array(data_type, len, validity, Vec::new(), children),
        })
    }

    fn null(&mut self, data_type: &DataType, len: usize) -> BatchResult<DeviceArray> {
        let validity = self.zeros(len.div_ceil(8))?;
        self.blank(data_type, len, Some(validity))
    }

    fn blank(&mut self, data_type: &DataType, len: usize, validity: Option<DeviceBuffer>) -> BatchResult<DeviceArray> {
        let (sizes, children) = blank_layout(data_type, len);
        let buffers = sizes.into_iter().map(|bytes| self.zeros(bytes)).collect::<BatchResult<_>>()?;
        let children = children.into_iter().map(|(child, len)| self.null(child, len)).collect::<BatchResult<_>>()?;
        Ok(array(data_type, len, validity, buffers, children))
    }

    fn zeros(&mut self, bytes: usize) -> BatchResult<DeviceBuffer> {
        let zeros = match self.zeros.take().filter(|zeros| zeros.len() >= bytes) {
            Some(zeros) => zeros,
            None => self.batch.stream.zeroed(bytes.max(4 << 10).next_power_of_two())?.aliased(),
        };
        Ok(self.zeros.insert(zeros).slice(0..bytes))
    }
}
