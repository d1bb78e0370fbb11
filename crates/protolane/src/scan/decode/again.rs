//! Gives a sink the records of a table's rows, and decodes them a second time when it wants their columns back.
//!
//! The first time has judged and counted every record, in the order of the input. So the second reports nothing, and may take
//! the records in any order.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::UInt32Array;
use arrow_array::cast::AsArray;
use arrow_array::types::UInt32Type;
use arrow_buffer::BooleanBuffer;
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use arrow_select::nullif::nullif;
use protolane_decode::{DecodeError, HostRows};
use protolane_parquet::Column;
use protolane_pipeline::{Failure, Lane, Table, Transform};
use protolane_shape::{RowShape, ShapeError};
use tracing::info_span;

use super::{FixedSchema, StagedChunk, StagedRecords};
use crate::error::{IntoError, Public};
use crate::scan::run::Setup;
use crate::scan::write::without_dictionaries;
use crate::{Decoder, Error, ErrorKind, OnError, Result};

impl FixedSchema {
    fn records_to_give<'a>(&self, chunk: &'a StagedChunk) -> Option<&'a HostRows> {
        match &chunk.records {
            StagedRecords::Cpu(records) if self.gives_undecoded => Some(records),
            _ => None,
        }
    }

    /// If undecoded rows are given, a column with the index in the chunk of each of the `rows` that are not skipped. It goes
    /// through the steps that shape them, after all other columns.
    pub(super) fn record_numbers(
        &self,
        chunk: &StagedChunk,
        rows: Range<usize>,
        is_bad: &BooleanBuffer,
    ) -> Option<Column> {
        self.records_to_give(chunk)?;
        let skips = self.decoder.on_error() == OnError::Skip;
        let staying = rows.zip(is_bad).filter(|&(_, is_bad)| !(skips && is_bad));
        Some(Column::Host(Arc::new(UInt32Array::from_iter_values(staying.map(|(row, _)| row as u32)))))
    }

    /// Takes that column off a table's `columns`, and gives the kept ones, perhaps the flag of bad rows, and the records.
    /// The record of a bad row is null.
    pub(super) fn take_undecoded(&self, chunk: &StagedChunk, columns: &mut Vec<Column>) -> Result<Option<Vec<Column>>> {
        let Some(all_records) = self.records_to_give(chunk) else { return Ok(None) };
        let Some(Column::Host(numbers)) = columns.pop() else { unreachable!("a table lacks its records' numbers") };
        let numbers = numbers.as_primitive::<UInt32Type>().values();
        let mut records = all_records.tails(numbers, &vec![0; numbers.len()]);

        let (mut undecoded, kept) = (columns.clone(), self.kept.schema.fields().len());
        undecoded.remove(kept);
        if let Some(is_bad) = undecoded.get(kept) {
            records = nullif(&records, is_bad.on_host().public()?.as_boolean()).public()?;
        }
        undecoded.push(Column::Host(records));
        Ok(Some(undecoded))
    }
}

/// Transforms that both a scan and its redecoder apply.
#[derive(Clone)]
struct SharedTransforms(Arc<[Box<dyn Transform>]>);

impl Transform for SharedTransforms {
    fn apply(&self, table: Table, lane: &Lane) -> std::result::Result<Table, Failure> {
        self.0.iter().try_fold(table, |table, transform| transform.apply(table, lane))
    }
}

/// Makes the columns of undecoded rows, for the CPU's Parquet encoder.
pub(crate) struct Redecoder {
    /// That of undecoded rows.
    pub schema: SchemaRef,
    /// How many of those columns go before the decoded ones.
    kept: usize,
    decoder: Decoder,
    shape: Option<RowShape>,
    transforms: SharedTransforms,
}

impl Redecoder {
    /// For a scan that has all its transforms. `None` unless each of its rows has a record of its own.
    pub(in crate::scan) fn of(setup: &mut Setup) -> Option<Self> {
        let decoder = setup.decoding.as_ref()?.decoder.for_parquet();
        let shape = match &setup.shape {
            Some(planned) => Some(planned.shape.of_each_row()?),
            None => None,
        };
        // A partition's rows come from many batches, whose dictionaries may not fit one type of key together.
        let mut fields = setup.kept.schema.fields().to_vec();
        if fields.iter().any(|field| without_dictionaries(field) != *field) {
            return None;
        }
        let kept = fields.len();
        if decoder.on_error() == OnError::Null {
            fields.push(Arc::new(Field::new("is_bad", DataType::Boolean, true)));
        }
        fields.push(Arc::new(Field::new("record", DataType::LargeBinary, true)));

        let transforms = SharedTransforms(std::mem::take(&mut setup.transforms).into());
        setup.transforms.push(Box::new(transforms.clone()));
        Some(Self { schema: Arc::new(Schema::new(fields)), kept, decoder, shape, transforms })
    }

    /// Calls `visit` with the columns of the `undecoded` rows, in as many batches as they need to fit in memory.
    pub fn decode(
        &self,
        undecoded: &[Column],
        lane: &Lane,
        visit: &mut dyn FnMut(Vec<Column>) -> std::result::Result<(), Failure>,
    ) -> std::result::Result<(), Failure> {
        let Some((records, others)) = undecoded.split_last() else { return Ok(()) };
        let records = HostRows::new(&records.on_host().public()?).public()?;
        let mut rows = 0..records.len();
        while !rows.is_empty() {
            let Some(messages) = info_span!("redecode").in_scope(|| self.messages(&records, rows.clone()))? else {
                rows.end = rows.start + rows.len() / 2;
                continue;
            };
            let mut columns: Vec<Column> = others.iter().map(|column| column.slice(rows.clone())).collect();
            columns.insert(self.kept, messages);
            let table = Table { columns, rows: rows.len(), origin: Default::default(), undecoded: None };
            visit(self.transforms.apply(table, lane)?.columns)?;
            rows = rows.end..records.len().min(rows.end + 2 * rows.len());
        }
        Ok(())
    }

    /// A struct of the shaped messages. `None` if there are several, and they are too large together.
    fn messages(&self, records: &HostRows, rows: Range<usize>) -> Result<Option<Column>> {
        let (cpu, are_several) = (&self.decoder.0.cpu, rows.len() > 1);
        let messages = match cpu.decode(records, rows) {
            Ok(decoded) if decoded.bad_rows.is_empty() => Column::Host(Arc::new(decoded.rows)),
            Ok(_) => return Err(Error::new(ErrorKind::Internal, "a good record was bad when it was decoded again")),
            Err(DecodeError::TooLarge(_)) if are_several => return Ok(None),
            Err(error) => return Err(error.into_error()),
        };
        let Some(shape) = &self.shape else { return Ok(Some(messages)) };
        match shape.apply(messages, if are_several { cpu.batch_bytes } else { cpu.row_bytes }) {
            Err(ShapeError::TooLarge) if are_several => Ok(None),
            shaped => shaped.map(Some).public(),
        }
    }
}
