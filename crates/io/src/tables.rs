//! Reads Parquet and Arrow inputs as chunks: a column of records, and columns to keep.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Seek;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions, RecordBatchReader};
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_schema::{ArrowError, DataType, Field, Schema, SchemaRef};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use crate::stream::{self, Opened};
use crate::{Chunk, Head, Input, IoError, Origin, Progress, Result};

type Batches = Box<dyn RecordBatchReader + Send>;
/// Words that suggest the closest of some names.
type Suggest = fn(&str, &[&str]) -> String;

/// A kind of file that holds columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableFormat {
    /// A Parquet file.
    Parquet,
    /// An Arrow IPC file.
    ArrowFile,
    /// An Arrow IPC stream.
    ArrowStream,
}

impl TableFormat {
    /// The format that starts with these bytes.
    pub fn of(head: &Head) -> Option<Self> {
        match head.bytes[..] {
            [b'P', b'A', b'R', b'1', ..] => Some(Self::Parquet),
            [b'A', b'R', b'R', b'O', b'W', b'1', ..] => Some(Self::ArrowFile),
            [0xff, 0xff, 0xff, 0xff, ..] => Some(Self::ArrowStream),
            _ => None,
        }
    }
}

/// The rows of some Parquet or Arrow inputs, in order. After an error there are no more.
pub struct Tables {
    inputs: VecDeque<Input>,
    /// The column of records. Without one, and with nothing to keep, all columns are kept.
    column: Option<String>,
    keep: Vec<String>,
    suggest: Suggest,
    chunk_bytes: usize,
    progress: Progress,
    kept: Option<SchemaRef>,
    current: Option<(Arc<Head>, Batches, u64)>,
}

impl Tables {
    /// Opens the first input, to learn the types of the kept columns.
    pub fn new(
        inputs: Vec<Input>,
        column: Option<String>,
        keep: Vec<String>,
        suggest: Suggest,
        chunk_bytes: usize,
        progress: Progress,
    ) -> Result<Self> {
        let mut tables =
            Self { inputs: inputs.into(), column, keep, suggest, chunk_bytes, progress, kept: None, current: None };
        tables.open_next()?;
        if tables.kept.is_none() && (tables.column.is_none() || !tables.keep.is_empty()) {
            return Err(IoError::Usage(
                "the input has no Parquet or Arrow file to take the columns' types from".into(),
            ));
        }
        Ok(tables)
    }

    /// The columns that are kept.
    pub fn kept(&self) -> SchemaRef {
        self.kept.clone().unwrap_or_else(|| Arc::new(Schema::empty()))
    }

    fn open_next(&mut self) -> Result<()> {
        self.current = None;
        while let Some(input) = self.inputs.pop_front() {
            let opened = stream::open(&input, None, &Progress::default())?;
            let head = opened.head.clone();
            if head.bytes.is_empty() && head.is_whole {
                continue;
            }
            let format = TableFormat::of(&head).ok_or_else(|| {
                let advice =
                    if self.column.is_some() { "--column needs one" } else { "protobuf records need --schema" };
                IoError::Usage(format!("{} is not a Parquet or Arrow file; {advice}", head.name))
            })?;
            let (schema, batches) = guarded(&head, || self.open_format(&input, opened, format))?;
            self.check(&head, &schema)?;
            self.progress.add(input.size.unwrap_or(0));
            self.current = Some((head, batches, 0));
            break;
        }
        Ok(())
    }

    /// The file's whole schema, and batches of at least the wanted columns.
    fn open_format(
        &self,
        input: &Input,
        mut opened: Opened,
        format: TableFormat,
    ) -> std::result::Result<(SchemaRef, Batches), ArrowError> {
        if format == TableFormat::ArrowStream {
            let reader = StreamReader::try_new_buffered(opened.bytes, None)?;
            return Ok((reader.schema(), Box::new(reader)));
        }
        let file = match input.path.as_ref().filter(|_| input.size.is_some() && !opened.is_compressed) {
            Some(path) => File::open(path)?,
            None => {
                // These formats are read from their end.
                let mut spool = tempfile::tempfile()?;
                std::io::copy(&mut opened.bytes, &mut spool)?;
                spool.rewind().map(|()| spool)?
            }
        };
        if format == TableFormat::ArrowFile {
            let reader = FileReader::try_new_buffered(file, None)?;
            return Ok((reader.schema(), Box::new(reader)));
        }
        let builder = ParquetRecordBatchReaderBuilder::try_new(file)?;
        let schema = builder.schema().clone();
        let is_wanted =
            |name: &String| self.keeps_all() || self.keep.contains(name) || self.column.as_ref() == Some(name);
        let roots = (0..schema.fields().len()).filter(|&index| is_wanted(schema.field(index).name()));
        let mask = ProjectionMask::roots(builder.parquet_schema(), roots);
        let row_bytes = builder.metadata().row_groups().iter().map(|group| {
            let sizes = group
                .columns()
                .iter()
                .map(|chunk| chunk.uncompressed_size().max(chunk.unencoded_byte_array_data_bytes().unwrap_or(0)));
            sizes.fold(0, i64::saturating_add) / group.num_rows().max(1)
        });
        let rows = (self.chunk_bytes / row_bytes.max().unwrap_or(0).max(1) as usize).clamp(1, 1 << 17);
        Ok((schema, Box::new(builder.with_projection(mask).with_batch_size(rows).build()?)))
    }

    fn keeps_all(&self) -> bool {
        self.column.is_none() && self.keep.is_empty()
    }

    /// Checks that a file has the wanted columns, with the types that they have in the first file.
    fn check(&mut self, head: &Head, schema: &Schema) -> Result<()> {
        let names: Vec<&str> = schema.fields().iter().map(|field| field.name().as_str()).collect();
        let lacks = |name: &str| {
            IoError::Usage(format!("{} has no column `{name}`.{}", head.name, (self.suggest)(name, &names)))
        };
        let find = |name: &String| schema.field_with_name(name).map_err(|_| lacks(name));
        if let Some(field) =
            self.column.as_ref().map(find).transpose()?.filter(|field| !holds_records(field.data_type()))
        {
            return Err(IoError::Usage(format!(
                "{}: column `{}` is {}, not binary",
                head.name,
                field.name(),
                field.data_type()
            )));
        }
        let kept = match self.keeps_all() {
            true => schema.clone(),
            false => Schema::new(
                self.keep.iter().map(|name| Ok(find(name)?.clone().with_nullable(true))).collect::<Result<Vec<_>>>()?,
            ),
        };
        let first = self.kept.get_or_insert_with(|| Arc::new(kept.clone()));
        let outline =
            |schema: &Schema| -> Vec<String> { schema.fields().iter().map(|field| describe(field)).collect() };
        let (wanted, found) = (outline(first), outline(&kept));
        let Some(at) = (0..wanted.len().max(found.len())).find(|&at| wanted.get(at) != found.get(at)) else {
            return Ok(());
        };
        let [wanted, found] =
            [wanted, found].map(|columns| columns.get(at).cloned().unwrap_or("no more columns".into()));
        Err(IoError::file(&head.name, format!("it has {found} where the first input has {wanted}")))
    }

    fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        let (kept, keeps_all) = (self.kept(), self.keeps_all());
        while let Some((head, batches, row)) = &mut self.current {
            let Some(batch) = guarded(head, || batches.next().transpose())? else {
                self.open_next()?;
                continue;
            };
            let named = |name: &String| batch.column_by_name(name).cloned();
            let columns =
                if keeps_all { batch.columns().to_vec() } else { self.keep.iter().filter_map(named).collect() };
            let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            let kept = Some(guarded(head, || RecordBatch::try_new_with_options(kept, columns, &options))?);
            let origins = vec![Origin { head: head.clone(), index: 0, row: *row }];
            *row += batch.num_rows() as u64;
            let records = self.column.as_ref().and_then(named).map(|records| match records.data_type() {
                DataType::Dictionary(..) | DataType::FixedSizeBinary(_) => {
                    guarded(head, || arrow_cast::cast(&records, &DataType::LargeBinary))
                }
                _ => Ok(records),
            });
            return Ok(Some(Chunk {
                records: records.transpose()?,
                kept,
                origins,
                offsets: Vec::new(),
                damaged: Vec::new(),
            }));
        }
        Ok(None)
    }
}

impl Iterator for Tables {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Result<Chunk>> {
        self.next_chunk().inspect_err(|_| self.current = None).transpose()
    }
}

fn describe(field: &Field) -> String {
    format!("`{}` ({}{})", field.name(), field.data_type(), if field.is_nullable() { "" } else { ", not null" })
}

fn holds_records(data_type: &DataType) -> bool {
    match data_type {
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_) => true,
        DataType::List(item) | DataType::LargeList(item) | DataType::ListView(item) => {
            matches!(item.data_type(), DataType::UInt8 | DataType::Int8)
        }
        DataType::Dictionary(_, values) => {
            matches!(**values, DataType::Binary | DataType::LargeBinary | DataType::BinaryView)
        }
        _ => false,
    }
}

/// Runs a step of another library's reader, which may panic on a damaged file.
fn guarded<T>(head: &Head, step: impl FnOnce() -> std::result::Result<T, ArrowError>) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(step)) {
        Ok(outcome) => outcome.map_err(|error| IoError::file(&head.name, error)),
        Err(_) => Err(IoError::file(&head.name, "the file is damaged")),
    }
}
