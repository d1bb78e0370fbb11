//! Output files.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use arrow_array::RecordBatch;
use arrow_ipc::writer::FileWriter;
use arrow_schema::SchemaRef;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use protolane_io::{AtomicFile, IoError, write_json_lines};

use crate::error::{IntoError, Public};
use crate::{Error, Result};

/// How Parquet pages are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// Snappy.
    #[default]
    Snappy,
    /// Zstandard.
    Zstd,
    /// Not at all.
    None,
}

impl FromStr for Compression {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        match text {
            "snappy" => Ok(Self::Snappy),
            "zstd" => Ok(Self::Zstd),
            "none" => Ok(Self::None),
            _ => Err(format!("`{text}` is not one of snappy, zstd, none")),
        }
    }
}

/// A file to write: `.parquet`, `.arrow` (an IPC file) or `.jsonl`, by its extension in any letter case.
#[derive(Clone, Debug)]
#[must_use]
pub struct Output {
    path: PathBuf,
    replace: bool,
    compression: Compression,
    row_group_rows: usize,
    page_rows: usize,
}

impl Output {
    /// The file at `path`, which must not exist yet.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            replace: false,
            compression: Compression::Snappy,
            row_group_rows: 1 << 20,
            page_rows: 20_000,
        }
    }

    /// Whether an existing file is replaced, once the new one is complete.
    pub fn replace(mut self, replace: bool) -> Self {
        self.replace = replace;
        self
    }

    /// How Parquet pages are compressed.
    pub fn compression(mut self, compression: Compression) -> Self {
        self.compression = compression;
        self
    }

    /// The most rows in a Parquet row group. Default: 1,048,576.
    pub fn row_group_rows(mut self, rows: usize) -> Self {
        self.row_group_rows = rows;
        self
    }

    /// The most rows in a Parquet page. Default: 20,000.
    pub fn page_rows(mut self, rows: usize) -> Self {
        self.page_rows = rows;
        self
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn create(&self, schema: SchemaRef) -> Result<Sink> {
        let name = self.path.display().to_string();
        let file = || AtomicFile::create(&self.path, self.replace).public();
        let failed = |error: &dyn std::fmt::Display| IoError::file(&name, error).into_error();
        let writer = match self.path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
            "parquet" => {
                let properties = WriterProperties::builder()
                    .set_compression(match self.compression {
                        Compression::Snappy => parquet::basic::Compression::SNAPPY,
                        Compression::Zstd => parquet::basic::Compression::ZSTD(Default::default()),
                        Compression::None => parquet::basic::Compression::UNCOMPRESSED,
                    })
                    .set_max_row_group_row_count(Some(self.row_group_rows.max(1)))
                    .set_max_row_group_bytes(Some(128 << 20))
                    .set_data_page_row_count_limit(self.page_rows.max(1));
                Writer::Parquet(Box::new(
                    ArrowWriter::try_new(file()?, schema, Some(properties.build())).map_err(|error| failed(&error))?,
                ))
            }
            "arrow" => Writer::Arrow(Box::new(FileWriter::try_new(file()?, &schema).map_err(|error| failed(&error))?)),
            "jsonl" => Writer::Json(file()?),
            _ => return Err(Error::usage(format!("{name}: the output's name must end in .parquet, .arrow or .jsonl"))),
        };
        Ok(Sink { name, writer })
    }
}

/// An output that is being written.
pub(crate) struct Sink {
    name: String,
    writer: Writer,
}

enum Writer {
    Parquet(Box<ArrowWriter<AtomicFile>>),
    Arrow(Box<FileWriter<AtomicFile>>),
    Json(AtomicFile),
}

impl Sink {
    pub fn write(&mut self, batch: RecordBatch) -> Result<()> {
        match &mut self.writer {
            Writer::Parquet(writer) => writer.write(&batch).map_err(|error| IoError::file(&self.name, error)),
            Writer::Arrow(writer) => writer.write(&batch).map_err(|error| IoError::file(&self.name, error)),
            Writer::Json(file) => write_json_lines(&batch, file).map_err(|error| IoError::file(&self.name, error)),
        }
        .public()
    }

    /// The complete file, still to be committed.
    pub fn finish(self) -> Result<AtomicFile> {
        match self.writer {
            Writer::Parquet(writer) => writer.into_inner().map_err(|error| IoError::file(&self.name, error)),
            Writer::Arrow(writer) => writer.into_inner().map_err(|error| IoError::file(&self.name, error)),
            Writer::Json(file) => Ok(file),
        }
        .public()
    }
}
