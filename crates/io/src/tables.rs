//! Reads Parquet and Arrow inputs as chunks: a column of records, and columns to keep.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Seek;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions, RecordBatchReader};
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_schema::{ArrowError, DataType, Field, Schema, SchemaRef};
use protolane_cuda::{DeviceArray, Stream};

use crate::stream::{self, Opened};
use crate::{Chunk, Head, IndexStates, Input, IoError, Origin, Progress, Result};

pub(crate) type Batches = Box<dyn Iterator<Item = Result<Rows>> + Send>;

pub(crate) enum Rows {
    Host(RecordBatch),
    /// A struct of the columns, in the file's order.
    Device(DeviceArray),
}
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

/// What to take from Parquet or Arrow inputs.
pub struct TableOptions {
    /// The column of records. Without one, and with nothing to keep, all columns are kept.
    pub column: Option<String>,
    /// The other columns to pass on.
    pub keep: Vec<String>,
    /// For a column that a file lacks.
    pub suggest: Suggest,
    /// About how much to read at a time.
    pub chunk_bytes: usize,
    /// The limit on memory, if there is one.
    pub memory: Option<usize>,
    /// Where Parquet is read when there is no column of records; `None` for the CPU.
    pub stream: Option<Stream>,
}

impl TableOptions {
    pub(crate) fn keeps_all(&self) -> bool {
        self.column.is_none() && self.keep.is_empty()
    }
}

/// The rows of some Parquet or Arrow inputs, in order. After an error there are no more.
pub struct Tables {
    inputs: VecDeque<Input>,
    options: TableOptions,
    index_states: IndexStates,
    progress: Progress,
    kept: Option<SchemaRef>,
    current: Option<(Arc<Head>, Batches, u64)>,
}

impl Tables {
    /// Opens the first input, to learn the types of the kept columns.
    pub fn new(inputs: Vec<Input>, options: TableOptions, progress: Progress) -> Result<Self> {
        let options = TableOptions { stream: options.stream.filter(|_| options.column.is_none()), ..options };
        let mut tables = Self {
            inputs: inputs.into(),
            options,
            index_states: IndexStates::default(),
            progress,
            kept: None,
            current: None,
        };
        tables.open_next()?;
        if tables.kept.is_none() && (tables.options.column.is_none() || !tables.options.keep.is_empty()) {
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

    /// A list that grows as Parquet inputs are opened.
    pub fn index_states(&self) -> IndexStates {
        self.index_states.clone()
    }

    fn open_next(&mut self) -> Result<()> {
        self.current = None;
        while let Some(input) = self.inputs.pop_front() {
            let opened = stream::open(&input, None, &Progress::default(), self.options.memory)?;
            let head = opened.head.clone();
            if head.bytes.is_empty() && head.is_whole {
                continue;
            }
            let format = TableFormat::of(&head).ok_or_else(|| {
                let advice =
                    if self.options.column.is_some() { "--column needs one" } else { "protobuf records need --schema" };
                IoError::Usage(format!("{} is not a Parquet or Arrow file; {advice}", head.name))
            })?;
            let (schema, batches) = self.open_format(&input, opened, format)?;
            self.check(&head, &schema)?;
            self.progress.add(input.size.unwrap_or(0));
            self.current = Some((head, batches, 0));
            break;
        }
        Ok(())
    }

    /// The file's whole schema, and batches of at least the wanted columns.
    fn open_format(&self, input: &Input, mut opened: Opened, format: TableFormat) -> Result<(SchemaRef, Batches)> {
        let head = opened.head.clone();
        if format == TableFormat::ArrowStream {
            return Ok(arrow_batches(guarded(&head, || StreamReader::try_new_buffered(opened.bytes, None))?, head));
        }
        let file = match input.path.as_ref().filter(|_| input.size.is_some() && !opened.is_compressed) {
            Some(path) => File::open(path),
            // These formats are read from their end.
            None => tempfile::tempfile().and_then(|mut spool| {
                std::io::copy(&mut opened.bytes, &mut spool)?;
                spool.rewind().map(|()| spool)
            }),
        };
        let file = file.map_err(|error| IoError::file(&head.name, error))?;
        match format {
            TableFormat::Parquet => crate::parquet::open(&head.name, file, &self.options, &self.index_states),
            _ => Ok(arrow_batches(guarded(&head, || FileReader::try_new_buffered(file, None))?, head)),
        }
    }

    /// Checks that a file has the wanted columns, with the types that they have in the first file.
    fn check(&mut self, head: &Head, schema: &Schema) -> Result<()> {
        let names: Vec<&str> = schema.fields().iter().map(|field| field.name().as_str()).collect();
        let lacks = |name: &str| {
            IoError::Usage(format!("{} has no column `{name}`.{}", head.name, (self.options.suggest)(name, &names)))
        };
        let find = |name: &String| match names.iter().filter(|own| *own == name).count() {
            0 | 1 => schema.field_with_name(name).map_err(|_| lacks(name)),
            count => Err(IoError::Usage(format!("{} has {count} columns named `{name}`", head.name))),
        };
        if let Some(field) =
            self.options.column.as_ref().map(find).transpose()?.filter(|field| !holds_records(field.data_type()))
        {
            return Err(IoError::Usage(format!(
                "{}: column `{}` is {}, not binary",
                head.name,
                field.name(),
                field.data_type()
            )));
        }
        let kept = match self.options.keeps_all() {
            true => schema.clone(),
            false => Schema::new(
                self.options
                    .keep
                    .iter()
                    .map(|name| Ok(find(name)?.clone().with_nullable(true)))
                    .collect::<Result<Vec<_>>>()?,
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
        let (kept, keeps_all) = (self.kept(), self.options.keeps_all());
        while let Some((head, batches, row)) = &mut self.current {
            let origins = vec![Origin { head: head.clone(), index: 0, row: *row }];
            let chunk =
                Chunk { records: None, kept: None, on_device: None, origins, offsets: Vec::new(), damaged: Vec::new() };
            let batch = match batches.next().transpose()? {
                Some(Rows::Host(batch)) => batch,
                Some(Rows::Device(rows)) => {
                    *row += rows.len as u64;
                    return Ok(Some(Chunk {
                        on_device: Some(if keeps_all { rows } else { in_order(rows, &kept) }),
                        ..chunk
                    }));
                }
                None => {
                    self.open_next()?;
                    continue;
                }
            };
            let named = |name: &String| batch.column_by_name(name).cloned();
            let columns =
                if keeps_all { batch.columns().to_vec() } else { self.options.keep.iter().filter_map(named).collect() };
            let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            let kept = Some(guarded(head, || RecordBatch::try_new_with_options(kept, columns, &options))?);
            *row += batch.num_rows() as u64;
            let records = self.options.column.as_ref().and_then(named).map(|records| match records.data_type() {
                DataType::Dictionary(..) | DataType::FixedSizeBinary(_) => {
                    guarded(head, || arrow_cast::cast(&records, &DataType::LargeBinary))
                }
                _ => Ok(records),
            });
            return Ok(Some(Chunk { records: records.transpose()?, kept, ..chunk }));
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

fn arrow_batches(mut reader: impl RecordBatchReader + Send + 'static, head: Arc<Head>) -> (SchemaRef, Batches) {
    let schema = reader.schema();
    let next = move || guarded(&head, || reader.next().transpose()).map(|batch| batch.map(Rows::Host)).transpose();
    (schema, Box::new(std::iter::from_fn(next)))
}

/// The columns of `kept` among those of a struct, in that order.
fn in_order(rows: DeviceArray, kept: &Schema) -> DeviceArray {
    let DataType::Struct(fields) = &rows.data_type else { return rows };
    let children = kept.fields().iter().filter_map(|field| Some(rows.children[fields.find(field.name())?.0].clone()));
    DeviceArray { data_type: DataType::Struct(kept.fields().clone()), children: children.collect(), ..rows }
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
