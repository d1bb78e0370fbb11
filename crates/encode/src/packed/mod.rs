//! Packed rows, in Hail's layout. docs/encoding.md specifies it.

mod arrays;
mod pack;
#[cfg(test)]
mod tests;
mod unpack;

use std::ops::Range;

use arrow_array::{Array, LargeBinaryArray, RecordBatch, RecordBatchOptions, StructArray};
use arrow_schema::{DataType, FieldRef, SchemaRef};
use protolane_codegen::{FunctionId, Module, Program, Settings};
use protolane_decode::HostRows;

use crate::column::{AddressTable, Addresses, Run, Threads, write_rows};
use crate::{EncodeError, Result};

/// One array of the schema.
#[derive(Debug)]
struct PackedNode {
    /// Its place among all arrays, each before its children. The rows are 0.
    id: usize,
    data_type: DataType,
    is_optional: bool,
    shape: Shape,
    children: Vec<PackedNode>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Shape {
    Bool,
    /// Of this many bytes.
    Fixed(usize),
    Bytes,
    List,
    Struct,
}

impl PackedNode {
    fn new(data_type: &DataType, is_optional: bool, next_id: &mut usize) -> Result<Self> {
        let unsupported = || EncodeError::Usage(format!("packed rows cannot hold {data_type}"));
        let (shape, fields): (_, &[FieldRef]) = match data_type {
            DataType::Boolean => (Shape::Bool, &[]),
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Binary | DataType::LargeBinary => (Shape::Bytes, &[]),
            DataType::List(item) | DataType::LargeList(item) | DataType::Map(item, _) => {
                (Shape::List, std::slice::from_ref(item))
            }
            // With a field, every value takes a byte or a bit, which bounds what a damaged length can ask for.
            DataType::Struct(fields) if !fields.is_empty() => (Shape::Struct, fields),
            other => (Shape::Fixed(other.primitive_width().ok_or_else(unsupported)?), &[]),
        };
        let id = *next_id;
        *next_id += 1;
        let children = fields
            .iter()
            .map(|field| Self::new(field.data_type(), field.is_nullable(), next_id))
            .collect::<Result<_>>()?;
        Ok(Self { id, data_type: data_type.clone(), is_optional, shape, children })
    }

    /// A struct's fields, each with its missing bit if it is optional.
    fn fields(&self) -> Vec<(&PackedNode, Option<usize>)> {
        let mut fields = Vec::new();
        let mut next_bit = 0;
        for child in &self.children {
            fields.push((child, child.is_optional.then_some(next_bit)));
            next_bit += usize::from(child.is_optional);
        }
        fields
    }

    fn missing_bytes(&self) -> usize {
        self.children.iter().filter(|child| child.is_optional).count().div_ceil(8)
    }
}

/// Packs and unpacks the rows of one schema.
#[derive(Debug)]
pub struct PackedRows {
    schema: SchemaRef,
    root: PackedNode,
    arrays: usize,
    program: Program,
    pack: FunctionId,
    measure: FunctionId,
    fill: FunctionId,
}

impl PackedRows {
    /// Generates the code.
    pub fn new(schema: SchemaRef, settings: Settings) -> Result<Self> {
        let mut arrays = 0;
        let mut module = Module::default();
        let most_fields = settings.limits.fields;
        let root = PackedNode::new(&DataType::Struct(schema.fields().clone()), false, &mut arrays)?;
        let pack = pack::add(&mut module, &root, most_fields);
        let [measure, fill] = [false, true].map(|fills| unpack::add(&mut module, &root, fills, most_fields));
        Ok(Self { schema, root, arrays, program: Program::new(module, settings)?, pack, measure, fill })
    }

    /// The bytes of each row. Parallel work runs on the current rayon pool.
    pub fn pack(&self, batch: &RecordBatch) -> Result<LargeBinaryArray> {
        let fits = |(own, given): (&FieldRef, &dyn Array)| {
            own.data_type() == given.data_type() && (own.is_nullable() || given.null_count() == 0)
        };
        if batch.num_columns() != self.root.children.len()
            || !self.schema.fields().iter().zip(batch.columns().iter().map(AsRef::as_ref)).all(fits)
        {
            return Err(EncodeError::Usage("the batch's columns are not those of the schema".into()));
        }
        let mut arrays = Vec::new();
        arrays::flatten(&StructArray::from(batch.clone()), &mut arrays);
        let table = AddressTable::new(&arrays.iter().collect::<Vec<_>>());
        let most_bytes = |rows: &Range<usize>| arrays::most_bytes(&self.root, &arrays, rows);
        Ok(write_rows(batch.num_rows(), Threads::Pool, most_bytes, |rows, room| {
            let mut buffer = Box::new_uninit_slice(room);
            let start = buffer.as_mut_ptr() as u64;
            let mut bounds = Vec::with_capacity(rows.len() + 1);
            bounds.push(0);
            let mut end = start;
            for row in rows {
                // SAFETY: the arrays have the schema that the code was made for, and `most_bytes` bounds what it writes.
                end = unsafe { self.program.call(self.pack, [table.columns.as_ptr() as u64, row as u64, end, 0]) };
                bounds.push((end - start) as usize);
            }
            // SAFETY: each call wrote all bytes from the end that it was given up to the one that it returned.
            unsafe { Run::new(buffer, bounds) }
        }))
    }

    /// The columns of `rows`, an array of byte strings. One pass checks and measures them, and a second fills the arrays.
    pub fn unpack(&self, rows: &dyn Array) -> Result<RecordBatch> {
        let rows = HostRows::new(rows).map_err(|error| EncodeError::Usage(error.to_string()))?;
        let run = |function, columns: &mut [Addresses]| {
            for row in 0..rows.len() {
                let misfit = |cause: &str| EncodeError::Misfit { row, path: String::new(), cause: cause.into() };
                let Range { start, end } =
                    rows.get(row).ok_or_else(|| misfit("a packed row cannot be null"))?.as_ptr_range();
                // SAFETY: the code reads only the row. When it fills, the buffers have the sizes that it measured.
                let stop = unsafe {
                    self.program.call(function, [columns.as_mut_ptr() as u64, row as u64, start as u64, end as u64])
                };
                if stop < end as u64 {
                    return Err(misfit("bytes follow its last field"));
                }
                if stop > end as u64 {
                    return Err(misfit("it ends in the middle of a value"));
                }
            }
            Ok(())
        };
        let mut columns = vec![Addresses::default(); self.arrays];
        run(self.measure, &mut columns)?;
        let mut blank = arrays::Blank::new(&self.root, rows.len(), &columns)?;
        blank.point(&mut columns);
        run(self.fill, &mut columns)?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        Ok(RecordBatch::try_new_with_options(
            self.schema.clone(),
            StructArray::from(blank.finish()?).into_parts().1,
            &options,
        )?)
    }
}
