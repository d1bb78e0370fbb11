//! The columns of a scan: those kept, those decoded, and the flag of bad rows.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, StructArray};
use arrow_buffer::BooleanBuffer;
use arrow_schema::{DataType, Field, Schema, SchemaRef};

use crate::error::Public;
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
    pub fn batch(
        &self,
        mut columns: Vec<ArrayRef>,
        decoded: StructArray,
        is_bad: BooleanBuffer,
    ) -> Result<RecordBatch> {
        let options = RecordBatchOptions::new().with_row_count(Some(arrow_array::Array::len(&decoded)));
        if self.is_nested {
            columns.push(Arc::new(decoded));
        } else {
            columns.extend(decoded.into_parts().1);
        }
        if self.has_flag {
            columns.push(Arc::new(BooleanArray::new(is_bad, None)));
        }
        RecordBatch::try_new_with_options(self.schema.clone(), columns, &options).public()
    }
}
