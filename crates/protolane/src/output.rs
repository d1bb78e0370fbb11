//! Output files.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_ipc::writer::FileWriter;
use arrow_schema::{DataType, FieldRef, Schema, SchemaRef};
use protolane_cuda::Stream;
use protolane_io::{AtomicFile, IoError, write_json_lines};
use protolane_parquet::{Column, Settings, Workers, WriteError, Writer};

use crate::error::{IntoError, Public};
use crate::memory::MemoryLimit;
use crate::{Error, Gpu, ParquetOptions, Result};

/// A file to write: `.parquet`, `.arrow` (an IPC file) or `.jsonl`, by its extension in any letter case.
#[derive(Clone, Debug)]
#[must_use]
pub struct Output {
    path: PathBuf,
    replace: bool,
    parquet: ParquetOptions,
    file_size: Option<u64>,
}

impl Output {
    /// The file at `path`, which must not exist yet.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), replace: false, parquet: ParquetOptions::default(), file_size: None }
    }

    /// Whether an existing file is replaced, once the new one is complete.
    pub fn replace(mut self, replace: bool) -> Self {
        self.replace = replace;
        self
    }

    /// How it is written, if it is a Parquet file.
    pub fn parquet(mut self, options: ParquetOptions) -> Self {
        self.parquet = options;
        self
    }

    /// About how many bytes go in each file of a folder.
    pub fn file_size(mut self, bytes: u64) -> Self {
        self.file_size = Some(bytes);
        self
    }

    pub(crate) fn replaces(&self) -> bool {
        self.replace
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    fn extension(&self) -> String {
        self.path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
    }

    /// Whether a GPU could write it.
    pub(crate) fn suits_gpu(&self) -> bool {
        self.extension() == "parquet" && self.parquet.allows_gpu()
    }

    /// `decoding` is the GPU that the columns will come from, if any.
    pub(crate) fn create(
        &self,
        schema: SchemaRef,
        decoding: Option<&Gpu>,
        workers: Workers,
        memory: Option<MemoryLimit>,
    ) -> Result<Sink> {
        let name = self.path.display().to_string();
        let file = || AtomicFile::create(&self.path, self.replace).public();
        let (format, stream) = match self.extension().as_str() {
            "parquet" => {
                let memory = memory.map(MemoryLimit::for_writing);
                let settings = Settings { workers, memory, ..self.parquet.settings(decoding)? };
                let stream = settings.stream.clone();
                (
                    Format::Parquet(Box::new(
                        Writer::new(file()?, schema, settings).map_err(|error| in_file(&name, error))?,
                    )),
                    stream,
                )
            }
            "arrow" => {
                let schema = Schema::new_with_metadata(
                    schema.fields().iter().map(without_dictionaries).collect::<Vec<_>>(),
                    schema.metadata().clone(),
                );
                (
                    Format::Arrow(Box::new(
                        FileWriter::try_new(file()?, &schema).map_err(|error| IoError::file(&name, error)).public()?,
                    )),
                    None,
                )
            }
            "jsonl" => (Format::Json(file()?, schema), None),
            _ => return Err(Error::usage(format!("{name}: the output's name must end in .parquet, .arrow or .jsonl"))),
        };
        Ok(Sink { name, format, stream })
    }
}

/// An IPC file cannot change a dictionary from batch to batch, so it holds the values.
fn without_dictionaries(field: &FieldRef) -> FieldRef {
    Arc::new((**field).clone().with_data_type(match field.data_type() {
        DataType::Dictionary(_, values) => (**values).clone(),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(without_dictionaries).collect()),
        DataType::List(item) => DataType::List(without_dictionaries(item)),
        DataType::LargeList(item) => DataType::LargeList(without_dictionaries(item)),
        DataType::FixedSizeList(item, size) => DataType::FixedSizeList(without_dictionaries(item), *size),
        DataType::Map(entries, sorted) => DataType::Map(without_dictionaries(entries), *sorted),
        other => other.clone(),
    }))
}

fn in_file(name: &str, error: WriteError) -> Error {
    match error {
        WriteError::Parquet(error) => {
            IoError::file(name, error.to_string().trim_start_matches("External: ")).into_error()
        }
        other => other.into_error(),
    }
}

/// Some rows, whose columns are wherever they were made.
pub(crate) struct Table {
    pub columns: Vec<Column>,
    pub rows: usize,
}

impl Table {
    /// What its columns take in host memory.
    pub fn host_bytes(&self) -> usize {
        self.columns
            .iter()
            .map(|column| if let Column::Host(array) = column { array.get_array_memory_size() } else { 0 })
            .sum()
    }

    /// The rows in host memory, with the types of `schema`.
    pub fn into_batch(self, schema: &SchemaRef) -> Result<RecordBatch> {
        let columns =
            self.columns.iter().zip(schema.fields()).map(|(column, field)| column.on_host_as(field.data_type()));
        let options = RecordBatchOptions::new().with_row_count(Some(self.rows));
        RecordBatch::try_new_with_options(
            schema.clone(),
            columns.collect::<std::result::Result<_, _>>().public()?,
            &options,
        )
        .public()
    }
}

/// An output that is being written.
pub(crate) struct Sink {
    name: String,
    format: Format,
    /// The stream that it encodes on, if it takes columns from device memory.
    pub stream: Option<Stream>,
}

enum Format {
    Parquet(Box<Writer<AtomicFile>>),
    Arrow(Box<FileWriter<AtomicFile>>),
    Json(AtomicFile, SchemaRef),
}

impl Sink {
    pub fn is_parquet(&self) -> bool {
        matches!(self.format, Format::Parquet(_))
    }

    pub fn write(&mut self, table: Table) -> Result<()> {
        let name = &self.name;
        match &mut self.format {
            Format::Parquet(writer) => writer.write(&table.columns).map_err(|error| in_file(name, error)),
            Format::Arrow(writer) => {
                writer.write(&table.into_batch(writer.schema())?).map_err(|error| IoError::file(name, error)).public()
            }
            Format::Json(file, schema) => {
                write_json_lines(&table.into_batch(schema)?, file).map_err(|error| IoError::file(name, error)).public()
            }
        }
    }

    /// The complete file, still to be committed, and whether a GPU wrote it to its end.
    pub fn finish(self) -> Result<(AtomicFile, bool)> {
        match self.format {
            Format::Parquet(writer) => writer.finish().map_err(|error| in_file(&self.name, error)),
            Format::Arrow(writer) => {
                Ok((writer.into_inner().map_err(|error| IoError::file(&self.name, error)).public()?, false))
            }
            Format::Json(file, _) => Ok((file, false)),
        }
    }
}
