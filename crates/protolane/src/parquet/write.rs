//! Writing Parquet.

use std::io::Write;
use std::str::FromStr;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use protolane_parquet::{Codec, Column, Settings, Writer};

use crate::error::Public;
use crate::{Device, Error, Gpu, GpuArray, Result};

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

impl std::fmt::Display for Compression {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Snappy => "snappy",
            Self::Zstd => "zstd",
            Self::None => "none",
        })
    }
}

/// Which encodings Parquet pages may have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Encodings {
    /// Plain and dictionary pages, which every reader handles.
    #[default]
    Compatible,
    /// Also deltas, for integers and times. fastparquet misreads them, and Iceberg 1.9's vectorized reader fails.
    Compact,
}

impl FromStr for Encodings {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        match text {
            "compatible" => Ok(Self::Compatible),
            "compact" => Ok(Self::Compact),
            _ => Err(format!("`{text}` is not one of compatible, compact")),
        }
    }
}

impl std::fmt::Display for Encodings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Compatible => "compatible",
            Self::Compact => "compact",
        })
    }
}

/// How a Parquet file is written.
#[derive(Clone, Debug)]
#[must_use]
pub struct ParquetOptions {
    compression: Compression,
    encodings: Encodings,
    row_group_rows: usize,
    page_rows: usize,
    device: Device,
    gpu: Option<Gpu>,
}

impl Default for ParquetOptions {
    fn default() -> Self {
        let Settings { group_rows, page_rows, .. } = Settings::default();
        Self {
            compression: Compression::Snappy,
            encodings: Encodings::Compatible,
            row_group_rows: group_rows,
            page_rows,
            device: Device::Auto,
            gpu: None,
        }
    }
}

impl ParquetOptions {
    /// How pages are compressed.
    pub fn compression(mut self, compression: Compression) -> Self {
        self.compression = compression;
        self
    }

    /// Which encodings pages may have.
    pub fn encodings(mut self, encodings: Encodings) -> Self {
        self.encodings = encodings;
        self
    }

    /// The most rows in a row group. Default: 1,048,576. A row group also ends at about 256 MiB of decoded data.
    pub fn row_group_rows(mut self, rows: usize) -> Self {
        self.row_group_rows = rows;
        self
    }

    /// The most rows in a page. Default: 20,000. The pages of the same rows also hold at most 32 MiB together.
    pub fn page_rows(mut self, rows: usize) -> Self {
        self.page_rows = rows;
        self
    }

    /// Where pages are encoded. Under [`Device::Auto`] that is where a scan decodes, and otherwise the CPU.
    pub fn device(mut self, device: Device) -> Self {
        self.device = device;
        self.gpu = None;
        self
    }

    /// Encodes on this GPU, in the order of its stream.
    pub fn gpu(mut self, gpu: Gpu) -> Self {
        self.device = Device::Gpu(gpu.ordinal());
        self.gpu = Some(gpu);
        self
    }

    /// Where pages are encoded, and the GPU and stream that the caller chose, if any.
    pub(crate) fn placement(&self) -> (Device, &[Gpu]) {
        (self.device, self.gpu.as_slice())
    }

    pub(crate) fn settings(&self) -> Settings {
        let codec = match self.compression {
            Compression::Snappy => Codec::Snappy,
            Compression::Zstd => Codec::Zstd,
            Compression::None => Codec::Uncompressed,
        };
        let deltas = self.encodings == Encodings::Compact;
        Settings { codec, deltas, group_rows: self.row_group_rows, page_rows: self.page_rows, ..Settings::default() }
    }
}

/// Writes Arrow batches, from host or device memory, as one Parquet file.
///
/// Without compression the file's bytes depend only on the rows and the options: not on batches, threads or the device.
/// Work on the CPU runs on the current `rayon` pool.
///
/// ```
/// use std::sync::Arc;
/// use arrow_array::{ArrayRef, Int64Array, RecordBatch};
/// use protolane::{ParquetOptions, ParquetWriter};
///
/// let batch = RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from(vec![1, 2, 3])) as ArrayRef)]).unwrap();
/// let mut writer = ParquetWriter::new(Vec::new(), batch.schema(), &ParquetOptions::default())?;
/// writer.write(&batch)?;
/// assert!(writer.finish()?.ends_with(b"PAR1"));
/// # Ok::<(), protolane::Error>(())
/// ```
pub struct ParquetWriter<W: Write + Send>(Writer<W>);

impl<W: Write + Send> ParquetWriter<W> {
    /// Starts a file in `sink`.
    pub fn new(sink: W, schema: SchemaRef, options: &ParquetOptions) -> Result<Self> {
        let gpu = match (&options.gpu, options.device.first_gpu()) {
            (Some(gpu), _) => Some(gpu.clone()),
            (None, Some(ordinal)) => Some(Gpu::open(ordinal)?),
            (None, None) => None,
        };
        if let Some(gpu) = &gpu {
            gpu.0.load(&protolane_parquet::writer_programs()).public()?;
        }
        Writer::new(sink, schema, options.settings(), gpu.map(|gpu| gpu.0)).public().map(Self)
    }

    /// Adds rows, whose columns must have the schema's types.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.0.write(&batch.columns().iter().cloned().map(Column::Host).collect::<Vec<_>>()).public()
    }

    /// Adds the rows of a struct array, whose children are the columns, as a decoder gives it.
    ///
    /// The struct's own validity is not written, so a column with null rows must be nullable in the schema.
    pub fn write_gpu(&mut self, rows: &GpuArray) -> Result<()> {
        if !matches!(rows.data_type(), arrow_schema::DataType::Struct(_)) {
            return Err(Error::usage(format!("rows must be a struct of the columns, not {}", rows.data_type())));
        }
        self.0.write(&Column::Device(rows.array.clone(), rows.gpu.0.clone()).into_children()).public()
    }

    /// Writes the remaining rows and the footer, and gives the sink back. Without this call there is no valid file.
    pub fn finish(self) -> Result<W> {
        self.0.finish().public()
    }
}

impl<W: Write + Send> std::fmt::Debug for ParquetWriter<W> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ParquetWriter").finish_non_exhaustive()
    }
}
