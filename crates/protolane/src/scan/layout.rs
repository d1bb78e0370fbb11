//! The columns of a scan: those kept, those decoded, and the flag of bad rows.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_schema::{DataType, Field, Schema, SchemaRef};
use protolane_pipeline::{Failure, Lane, Table, Transform};

use crate::{Decoder, Error, OnError, Result};

const MALFORMED: &str = "_malformed";

pub(super) struct Layout {
    pub schema: SchemaRef,
    /// What makes its columns of those that are decoded.
    pub transforms: Vec<Box<dyn Transform>>,
}

impl Layout {
    pub fn new(kept: SchemaRef, decoder: Option<&Decoder>, nest: Option<&str>) -> Result<Self> {
        let mut transforms: Vec<Box<dyn Transform>> = Vec::new();
        let Some(decoder) = decoder else { return Ok(Self { schema: kept, transforms }) };

        let mut fields: Vec<Field> = kept.fields().iter().map(|field| (**field).clone()).collect();
        if let Some(name) = nest {
            fields.push(Field::new(name, DataType::Struct(decoder.fields().clone()), true));
        } else {
            transforms.push(Box::new(Unnest { column: fields.len() }));
            // With no struct above them, the columns themselves hold the null rows.
            fields.extend(decoder.fields().iter().map(|field| (**field).clone().with_nullable(true)));
        }
        if decoder.on_error() == OnError::Null {
            fields.push(Field::new(MALFORMED, DataType::Boolean, true));
        }
        let mut names = HashSet::new();
        if let Some(clash) = fields.iter().find(|field| !names.insert(field.name())) {
            let fix = match nest {
                Some(_) => "choose another name",
                None => "`.nest(NAME)` puts the decoded fields under one column",
            };
            return Err(Error::usage(format!("two columns would be named `{}`; {fix}", clash.name())));
        }
        Ok(Self { schema: Arc::new(Schema::new(fields)), transforms })
    }
}

/// Puts the fields of a struct column in its place.
struct Unnest {
    column: usize,
}

impl Transform for Unnest {
    fn apply(&self, mut table: Table, _: &Lane) -> std::result::Result<Table, Failure> {
        let fields = table.columns.remove(self.column).into_children();
        table.columns.splice(self.column..self.column, fields);
        Ok(table)
    }
}
