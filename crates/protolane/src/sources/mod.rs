//! Where a scan's rows come from.

mod adapters;
mod arrow;
mod blocks;
mod columns;
mod delivered;
mod device_records;
mod file;
mod inflated;
#[cfg(feature = "kafka")]
mod kafka;
mod parquet;
mod records;
mod row_tables;
mod salvage;
mod sharded;
mod table_hints;
mod tables;
mod uninflated;

pub(crate) use adapters::{Adapters, check_record_options};
pub(crate) use delivered::DeliveredSource;
pub(crate) use device_records::{DeviceRecords, device_record_sizes};
pub use file::StoredFile;
#[cfg(feature = "kafka")]
pub(crate) use kafka::{
    ChunkSettings, Intake, KAFKA_COLUMNS, KafkaColumn, KafkaSource, RoundEnd, Subscription, Topics,
};
pub(crate) use records::{RecordSettings, RecordSource};
pub use salvage::BrokenFile;
pub(crate) use salvage::{BrokenFiles, InputKind};
pub(crate) use sharded::Sharded;
pub(crate) use table_hints::{column_hint, table_hint};
pub(crate) use tables::{TableFormat, TableSettings, Tables};
