//! Reading and writing Parquet.

mod read;
mod write;

pub use read::{GpuBatches, HostBatches, ParquetFile, QueuedBatch, QueuedBatches, ReadOptions, ReadPlan};
pub use write::{Compression, Encodings, ParquetOptions, ParquetWriter};
