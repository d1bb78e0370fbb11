//! The columns of a scan: those kept, those decoded, and the flag of bad rows.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::{Array, BooleanArray, RecordBatch};
use arrow_buffer::BooleanBuffer;
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use protolane_parquet::Column;

use crate::batches::Columns;
use crate::output::Table;
use crate::{Decoder, Error, OnError, Result};

const MALFORMED: &str = "_malformed";

pub(super) struct Layout {
    pub schema: SchemaRef,
    is_nested: bool,
    has_flag: bool,
}

impl Layout {
    pub fn new(kept: SchemaRef, decoder: Option<&Decoder>, nest: Option<String>) -> Result<Self> {
        let Some(decoder) = decoder else { return Ok(Self { schema: kept, is_nested: false, has_flag: false }) };

        let (is_nested, has_flag) = (nest.is_some(), decoder.on_error() == OnError::Null);
        let mut fields: Vec<Field> = kept.fields().iter().map(|field| (**field).clone()).collect();
        match nest {
            Some(name) => fields.push(Field::new(name, DataType::Struct(decoder.fields().clone()), true)),
            // With no struct above them, the columns themselves hold the null rows.
            None => fields.extend(decoder.fields().iter().map(|field| (**field).clone().with_nullable(true))),
        }
        fields.extend(has_flag.then(|| Field::new(MALFORMED, DataType::Boolean, true)));
        let mut names = HashSet::new();
        if let Some(clash) = fields.iter().find(|field| !names.insert(field.name())) {
            let fix =
                if is_nested { "choose another name" } else { "--nest NAME puts the decoded fields under one column" };
            return Err(Error::usage(format!("two columns would be named `{}`; {fix}", clash.name())));
        }
        Ok(Self { schema: Arc::new(Schema::new(fields)), is_nested, has_flag })
    }

    /// `is_bad` has a bit for each row of `decoded`, and is read only when bad rows are kept.
    pub fn table(&self, kept: Option<RecordBatch>, decoded: Columns, is_bad: BooleanBuffer) -> Table {
        let (rows, decoded) = match decoded {
            Columns::Host(rows) => (rows.len(), Column::Host(Arc::new(rows))),
            Columns::Device(rows, stream) => (rows.len, Column::Device(rows, stream)),
        };
        let mut columns: Vec<_> = kept.iter().flat_map(RecordBatch::columns).cloned().map(Column::Host).collect();
        columns.extend(if self.is_nested { vec![decoded] } else { decoded.into_children() });
        columns.extend(self.has_flag.then(|| Column::Host(Arc::new(BooleanArray::new(is_bad, None)))));
        Table { columns, rows }
    }
}
