//! All options as plain data, for programs that take them from a user, store them, or send them to another process.
//!
//! The command, the Python package and the Java API each fill an [`Options`], which makes the builders. A field has the
//! name of its flag. One that is `None` or empty leaves the builder's default.
//!
//! ```
//! use protolane::OnError;
//! use protolane::options::Options;
//!
//! let mut options = Options::from_pairs([("select", "id,items.sku"), ("memory_limit", "1GiB")])?;
//! options.decoder.on_error = Some(OnError::Skip);
//!
//! let stored = serde_json::to_string(&options).unwrap();
//! assert_eq!(serde_json::from_str::<Options>(&stored).unwrap(), options);
//! # Ok::<(), protolane::Error>(())
//! ```

// To add an option, give it a field here and a line in `builders.rs`. `from_pairs` and `reword` find it by that field.

mod builders;
pub(crate) mod kafka;
mod names;
mod values;

use std::path::PathBuf;

pub use kafka::{KafkaOptions, StreamOptions};
pub use names::reword;
use serde::{Deserialize, Serialize};
use values::{as_map, as_text};
pub use values::{parse_duration, parse_hex, parse_size};

use crate::{
    Any, ColumnEncoding, Compression, Defaults, Device, Dialect, Encodings, Engine, Enums, Envelope, Framing,
    InputCompression, InputFormat, Maps, MaxBadRows, OnBrokenFile, OnError, Preset, RecordCompression, Shard, TimeUnit,
    UnknownFields,
};

/// The lowest `memory_limit` that a scan accepts.
pub const LEAST_MEMORY_LIMIT: usize = 256 << 20;
/// The highest `threads` that is read from text.
pub const MOST_THREADS: usize = 1024;

/// Every option of a run. It is serialized as one flat map, and an unknown name is an error.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Options {
    /// Where the message types are.
    #[serde(flatten)]
    pub schema: SchemaOptions,
    /// Where the schemas that rows name are looked up.
    #[serde(flatten)]
    pub registry: RegistryOptions,
    /// How a message becomes columns.
    #[serde(flatten)]
    pub decoder: DecoderOptions,
    /// What is made of those columns.
    #[serde(flatten)]
    pub shape: ShapeOptions,
    /// How inputs are read.
    #[serde(flatten)]
    pub scan: ScanOptions,
    /// How Kafka topics are read.
    #[serde(flatten)]
    pub kafka: KafkaOptions,
    /// When a stream commits, and how it is watched.
    #[serde(flatten)]
    pub stream: StreamOptions,
    /// How the result is written.
    #[serde(flatten)]
    pub output: OutputOptions,
    /// The catalog of an Iceberg table.
    #[serde(flatten)]
    pub catalog: CatalogOptions,
    /// What the work may use.
    #[serde(flatten)]
    pub resources: ResourceOptions,
}

/// Where the message types are.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct SchemaOptions {
    /// A `.proto` file or a descriptor set.
    pub schema: Option<PathBuf>,
    /// More folders that hold imports.
    pub include: Vec<PathBuf>,
    /// The records' message, by its full or unique short name.
    pub message: Option<String>,
}

/// Where the schemas that rows name are looked up. [`RegistryBuilder`](crate::RegistryBuilder) has the details.
///
/// These may hold secrets, which are serialized but never shown by `Debug`.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct RegistryOptions {
    /// The URL of a Confluent-compatible registry, or a folder of schemas that are named by their ids.
    pub registry: Option<String>,
    /// The settings of the connection, as keys and values.
    #[serde(with = "as_map")]
    pub registry_option: Vec<(String, String)>,
    /// The subject whose newest version gives the columns.
    pub subject: Option<String>,
}

impl std::fmt::Debug for RegistryOptions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RegistryOptions").field("subject", &self.subject).finish_non_exhaustive()
    }
}

/// The catalog of an `iceberg://` output. [`Output::catalog`](crate::Output::catalog) has the details.
///
/// These may hold secrets, which are serialized but never shown by `Debug`.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct CatalogOptions {
    /// The URL of a REST catalog.
    pub catalog: Option<String>,
    /// Iceberg's properties, as keys and values.
    #[serde(with = "as_map")]
    pub catalog_option: Vec<(String, String)>,
}

impl std::fmt::Debug for CatalogOptions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("CatalogOptions").finish_non_exhaustive()
    }
}

/// How a message becomes columns. [`DecoderBuilder`](crate::DecoderBuilder) has the details.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct DecoderOptions {
    /// The dotted paths to decode.
    #[serde(deserialize_with = "values::names")]
    pub select: Vec<String>,
    /// The dotted paths to leave out.
    #[serde(deserialize_with = "values::names")]
    pub exclude: Vec<String>,
    /// What becomes of fields that the schema does not have.
    #[serde(with = "as_text")]
    pub unknown_fields: Option<UnknownFields>,
    /// What precedes the message in each row.
    #[serde(with = "as_text")]
    pub envelope: Option<Envelope>,
    /// How the producer counted Confluent's message indexes.
    #[serde(with = "as_text")]
    pub confluent_indexes: Option<crate::ConfluentIndexes>,
    /// What becomes of a bad row.
    #[serde(with = "as_text")]
    pub on_error: Option<OnError>,
    /// The column type of enums.
    #[serde(with = "as_text")]
    pub enums: Option<Enums>,
    /// The value of absent scalars that have explicit presence.
    #[serde(with = "as_text")]
    pub defaults: Option<Defaults>,
    /// The column type of maps.
    #[serde(with = "as_text")]
    pub maps: Option<Maps>,
    /// The column type of `Timestamp` and `Duration`.
    #[serde(with = "as_text")]
    pub time_unit: Option<TimeUnit>,
    /// How often a message type may occur on one path before it is kept as bytes.
    #[serde(deserialize_with = "as_text::deserialize")]
    pub max_recursion: Option<u32>,
    /// The column type of `Any`.
    #[serde(with = "as_text")]
    pub any: Option<Any>,
    /// Whose rules decide types and values.
    #[serde(with = "as_text")]
    pub dialect: Option<Dialect>,
    /// The options of Spark's `from_protobuf`, as keys and values.
    #[serde(with = "as_map")]
    pub option: Vec<(String, String)>,
    /// The Spark release to agree with.
    pub spark_version: Option<String>,
}

/// What a scan makes of the decoded columns. [`ScanBuilder`](crate::ScanBuilder) has the details.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ShapeOptions {
    /// A well-known message, in place of a schema.
    #[serde(with = "as_text")]
    pub preset: Option<Preset>,
    /// Paths, each with the type to give it. Those that are `message:NAME` apply to a decoder of arrays too.
    #[serde(with = "as_map")]
    pub r#as: Vec<(String, String)>,
    /// The list whose elements become the rows.
    pub explode: Option<String>,
    /// The same, where an empty list gives a row too.
    pub explode_outer: Option<String>,
    /// Each is `PATH` or `PATH=K1,K2`. A key that has a comma goes in double quotes.
    pub pivot: Vec<String>,
    /// The SQL expression that a row must make true.
    pub r#where: Option<String>,
    /// Whether the fields of structs become top-level columns.
    pub flatten: bool,
}

/// How inputs are read. [`ScanBuilder`](crate::ScanBuilder) has the details.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ScanOptions {
    /// How records are laid end to end.
    #[serde(with = "as_text")]
    pub framing: Option<Framing>,
    /// The bytes that follow each record, which are spelled in hex.
    #[serde(with = "values::as_hex")]
    pub separator: Option<Vec<u8>>,
    /// How each file is compressed.
    #[serde(with = "as_text")]
    pub input_compression: Option<InputCompression>,
    /// How each record is compressed.
    #[serde(with = "as_text")]
    pub record_compression: Option<RecordCompression>,
    /// The format of tables whose names do not tell it.
    #[serde(with = "as_text")]
    pub input_format: Option<InputFormat>,
    /// The dotted path of a table's column that holds the records.
    pub column: Option<String>,
    /// How that column spells them.
    #[serde(with = "as_text")]
    pub column_encoding: Option<ColumnEncoding>,
    /// The column of a table that holds Kafka's headers.
    pub headers_column: Option<String>,
    /// Whether rows of another message are left out, and are not bad rows.
    pub skip_other_types: bool,
    /// Globs of the files to pass over.
    pub exclude_files: Vec<String>,
    /// The part of the rows to read, as `INDEX/COUNT`.
    #[serde(with = "as_text")]
    pub shard: Option<Shard>,
    /// What becomes of a file that cannot be read to its end.
    #[serde(with = "as_text")]
    pub on_broken_file: Option<OnBrokenFile>,
    /// The most bad rows of a run that succeeds.
    #[serde(with = "as_text")]
    pub max_bad_rows: Option<MaxBadRows>,
    /// The columns to put before the decoded ones: a table's others, a row's place, or the keys of folders.
    #[serde(deserialize_with = "values::names")]
    pub keep: Vec<String>,
    /// The struct column to put the decoded fields under.
    pub nest: Option<String>,
    /// The largest record to accept, in bytes.
    #[serde(deserialize_with = "values::size")]
    pub max_message_size: Option<usize>,
    /// The file for bad rows.
    pub rejects: Option<PathBuf>,
    /// The most rows of result.
    #[serde(deserialize_with = "as_text::deserialize")]
    pub limit: Option<u64>,
}

/// How the result is written. [`Output`](crate::Output) and [`ParquetOptions`](crate::ParquetOptions) have the details.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct OutputOptions {
    /// Whether the output and the rejects replace what exists.
    pub force: bool,
    /// About how many bytes go in each file of a folder.
    #[serde(deserialize_with = "values::size")]
    pub file_size: Option<u64>,
    /// Whether a folder is added to, with the inputs that it does not have yet.
    pub append: bool,
    /// The keys of a folder's partitions. An item may have several, with commas between them.
    pub partition_by: Vec<String>,
    /// How Parquet pages are compressed.
    #[serde(with = "as_text")]
    pub compression: Option<Compression>,
    /// Which encodings Parquet pages may have.
    #[serde(with = "as_text")]
    pub encodings: Option<Encodings>,
    /// The most rows in a row group.
    #[serde(deserialize_with = "values::positive")]
    pub row_group_rows: Option<usize>,
    /// The most rows in a page.
    #[serde(deserialize_with = "values::positive")]
    pub page_rows: Option<usize>,
    /// Whether an encoder leaves out columns that are not fields.
    pub ignore_extra_columns: bool,
    /// The id in the Confluent envelope that an encoder then writes.
    #[serde(deserialize_with = "as_text::deserialize")]
    pub schema_id: Option<u32>,
}

/// What the work may use.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ResourceOptions {
    /// Where work runs.
    #[serde(with = "as_text")]
    pub device: Option<Device>,
    /// What decodes and encodes on the CPU.
    #[serde(with = "as_text")]
    pub engine: Option<Engine>,
    /// How many threads work.
    #[serde(deserialize_with = "values::threads")]
    pub threads: Option<usize>,
    /// The most bytes of host memory, and again of a GPU's, from reading the schema to the end of a scan.
    #[serde(deserialize_with = "values::size")]
    pub memory_limit: Option<usize>,
}
