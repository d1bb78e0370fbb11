//! Protobuf records to Arrow columns and Parquet files, on NVIDIA GPUs and on any CPU.
//!
//! A [`Schema`] and some options give a [`Decoder`], which turns an Arrow array of serialized messages into batches of
//! struct rows:
//!
//! ```
//! use arrow_array::{BinaryArray, cast::AsArray, types::Int32Type};
//! use protolane::{Decoder, OnError, Schema};
//!
//! let schema = Schema::from_source(r#"syntax = "proto3"; message Click { int32 x = 1; string page = 2; }"#)?;
//! let decoder = Decoder::builder(&schema).on_error(OnError::Skip).build()?;
//!
//! let rows = BinaryArray::from_vec(vec![b"\x08\x05\x12\x04home", b"\x08", b"\x08\x07"]);
//! let batch = decoder.decode(&rows)?.next().unwrap()?;
//! assert_eq!(batch.rows().column(0).as_primitive::<Int32Type>().values(), &[5, 7]);
//! assert_eq!(batch.bad_rows(), [1]);
//! # Ok::<(), protolane::Error>(())
//! ```
//!
//! A [`Scan`] streams files through a decoder, and writes them to an [`Output`]:
//!
//! ```no_run
//! use protolane::{Decoder, Output, Scan, Schema};
//!
//! let decoder = Decoder::builder(&Schema::from_file("click.proto")?).build()?;
//! let stats = Scan::builder(["clicks/"]).decoder(decoder).open()?.write_to(&Output::new("clicks.parquet"))?;
//! println!("{} rows", stats.rows);
//! # Ok::<(), protolane::Error>(())
//! ```
//!
//! With the feature `kafka`, a `Stream` adds the records of topics to a dataset or a table, exactly once.
//! An [`Encoder`] turns columns back into messages.
//! A [`ParquetWriter`] takes any Arrow batches, and a [`ParquetFile`] plans and reads them back.
//! Input and results can also stay in device memory: see [`Gpu`] and [`GpuArray`].

mod batcher;
mod batches;
mod builder;
mod dataset;
mod decoder;
mod device;
mod encoder;
mod error;
mod gpu;
mod holds;
#[cfg_attr(not(feature = "iceberg"), path = "iceberg/absent.rs")]
mod iceberg;
mod max_bad_rows;
mod offsets;
pub mod options;
mod output;
mod parquet;
mod registry;
mod scan;
mod schema;
mod schema_copy;
mod sinks;
mod sources;
mod stats;
#[cfg(feature = "kafka")]
mod stream;
#[cfg(test)]
mod tests;

pub use batches::{Batch, Batches};
pub use builder::DecoderBuilder;
pub use dataset::Dataset;
pub use decoder::{Decoder, Rows};
pub use device::{Device, GpuSet};
pub use encoder::{Encoder, EncoderBuilder, PackedRows};
pub use error::{BadRow, Error, ErrorKind, Result};
pub use gpu::{Gpu, GpuArray, GpuBuffer, GpuInfo};
pub use max_bad_rows::MaxBadRows;
pub use options::kafka::{Partitions, StartAt, Until};
pub use output::Output;
pub use parquet::{
    Compression, Encodings, GpuBatches, HostBatches, ParquetFile, ParquetOptions, ParquetWriter, QueuedBatch,
    QueuedBatches, ReadOptions, ReadPlan,
};
pub use protolane_io::{ColumnEncoding, Framing, InputCompression, InputFormat, OnBrokenFile, RecordCompression};
pub use protolane_parquet::read::{ArraySize, BatchPlan, IndexState, Step, StepKind};
pub use protolane_plan::{
    Any, ConfluentIndexes, Defaults, Dialect, Engine, Enums, Envelope, Maps, OnError, TimeUnit, UnknownFields,
};
pub use registry::{Registry, RegistryBuilder};
pub use scan::{Preset, Scan, ScanBuilder, ScanHandle, Shard};
pub use schema::{Schema, SchemaBuilder};
pub use sources::BrokenFile;
#[doc(hidden)]
pub use sources::StoredFile;
pub use stats::Stats;
#[cfg(feature = "kafka")]
pub use stream::{Stream, StreamEvent, StreamHandle};
