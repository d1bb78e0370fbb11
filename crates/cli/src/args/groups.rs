//! The groups of flags that several subcommands have.

use std::path::PathBuf;

use clap::builder::RangedU64ValueParser;
use clap::{ArgGroup, Args, ValueEnum, ValueHint};
use protolane::options::{MOST_THREADS, parse_hex, parse_size};
use protolane::{
    Any, ColumnEncoding, Compression, ConfluentIndexes, Defaults, Device, Dialect, Encodings, Engine, Enums, Envelope,
    Framing, InputCompression, InputFormat, Maps, MaxBadRows, OnBrokenFile, OnError, Preset, RecordCompression, Shard,
    TimeUnit, UnknownFields,
};

use super::values::{one_of, parse_cast, parse_pair, positive};

pub(super) const FRAMINGS: [&str; 8] = ["delimited", "single", "u32be", "u32le", "grpc", "tfrecord", "base64", "hex"];
const FILE_CODECS: [&str; 9] = ["auto", "none", "gzip", "zlib", "zstd", "bz2", "xz", "lz4", "snappy"];
const RECORD_CODECS: [&str; 5] = ["gzip", "zlib", "zstd", "lz4", "snappy"];
const FORMATS: [&str; 5] = ["parquet", "arrow", "avro", "jsonl", "csv"];

/// One value of a flag. `clap` would take a `Vec` for a list of values.
type Bytes = Vec<u8>;

/// What `convert` and `cat` read.
#[derive(Args)]
pub struct Source {
    /// Files, folders, globs, or - for standard input; compression is detected
    #[arg(required = true, value_name = "INPUT", value_hint = ValueHint::AnyPath)]
    pub inputs: Vec<PathBuf>,
    #[command(flatten)]
    pub reports: ReportFiles,
    /// Write each bad row to this file, as a line of JSON with its bytes
    #[arg(long, value_name = "FILE")]
    pub rejects: Option<PathBuf>,
    /// How records are laid end to end [default: delimited, or tfrecord for .tfrecord files]
    #[arg(long, help_heading = "Input", value_parser = one_of::<Framing>(FRAMINGS))]
    pub framing: Option<Framing>,
    /// The bytes that follow each record, such as 0a for a newline
    #[arg(long, help_heading = "Input", value_name = "HEX", value_parser = parse_hex)]
    pub separator: Option<Bytes>,
    /// How each file is compressed; auto finds all but zlib [default: auto]
    #[arg(long, help_heading = "Input", value_name = "CODEC", value_parser = one_of::<InputCompression>(FILE_CODECS))]
    pub input_compression: Option<InputCompression>,
    /// How each record is compressed by itself
    #[arg(long, help_heading = "Input", value_name = "CODEC", value_parser = one_of::<RecordCompression>(RECORD_CODECS))]
    pub record_compression: Option<RecordCompression>,
    /// Decode this column of a Parquet, Arrow, Avro, JSON lines or CSV input
    #[arg(long, help_heading = "Input", value_name = "a.b")]
    pub column: Option<String>,
    /// How that column spells its records [default: base64 in JSON lines and CSV, else raw]
    #[arg(long, help_heading = "Input", value_parser = one_of::<ColumnEncoding>(["raw", "base64", "hex"]))]
    pub column_encoding: Option<ColumnEncoding>,
    /// The format of tables whose names do not tell it
    #[arg(long, help_heading = "Input", value_name = "FORMAT", value_parser = one_of::<InputFormat>(FORMATS))]
    pub input_format: Option<InputFormat>,
    /// The column with Kafka's headers, where a row's schema id may be [default: headers, if there is one]
    #[arg(long, help_heading = "Input", value_name = "a.b")]
    pub headers_column: Option<String>,
    /// Leave out the rows whose envelopes name another message, and count them
    #[arg(long, help_heading = "Input")]
    pub skip_other_types: bool,
    /// Pass over the files that match; may be repeated
    #[arg(long, help_heading = "Input", value_name = "GLOB")]
    pub exclude_files: Vec<String>,
    /// Read only this part of the rows, such as 0/4 for the first of four; together the parts have each row once
    #[arg(long, help_heading = "Input", value_name = "INDEX/COUNT")]
    pub shard: Option<Shard>,
    /// With salvage, keep the rows before a file's break and go on [default: fail]
    #[arg(long, help_heading = "Input", value_parser = one_of::<OnBrokenFile>(["fail", "salvage"]))]
    pub on_broken_file: Option<OnBrokenFile>,
    /// Fail, and write nothing, past this many bad rows or this share of all, such as 100 or 0.5%
    #[arg(long, help_heading = "Input", value_name = "N|P%")]
    pub max_bad_rows: Option<MaxBadRows>,
    /// Put these first: a table's other columns, _file, _row, _schema_id, or the keys of key=value folders
    #[arg(long, help_heading = "Input", value_name = "A,B", value_delimiter = ',')]
    pub keep: Vec<String>,
    /// Put the decoded fields under one struct column
    #[arg(long, help_heading = "Input", value_name = "NAME")]
    pub nest: Option<String>,
    /// Refuse larger records; below 2GiB [default: 256MiB]
    #[arg(long, help_heading = "Input", value_name = "SIZE", value_parser = parse_size::<usize>)]
    pub max_message_size: Option<usize>,
    #[command(flatten)]
    pub memory: Memory,
    #[command(flatten)]
    pub mapping: Mapping,
    #[command(flatten)]
    pub shaping: Shaping,
    #[command(flatten)]
    pub resources: Resources,
}

#[derive(Args)]
#[group(requires = "types")]
#[command(group = ArgGroup::new("types").args(["schema", "registry", "preset"]).multiple(true))]
#[command(next_help_heading = "Schema and columns")]
pub struct Mapping {
    /// A .proto file, a folder of them, or a descriptor set or Buf image
    #[arg(long, value_name = "PATH", value_hint = ValueHint::AnyPath)]
    pub schema: Option<PathBuf>,
    /// Look each row's schema up by its id: in a Confluent-compatible registry, or as ID.proto or ID.desc in a folder
    #[arg(long, value_name = "URL|DIR", value_hint = ValueHint::AnyPath)]
    pub registry: Option<String>,
    /// In place of a schema, read the examples of TensorFlow as a list column for each feature
    #[arg(long, conflicts_with_all = ["schema", "registry"], value_parser = one_of::<Preset>(["tf-example"]))]
    pub preset: Option<Preset>,
    /// A setting of the registry's client, such as basic.auth.user.info=KEY:SECRET or ssl.ca.location=FILE; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    pub registry_option: Vec<String>,
    /// Take the columns from the newest version of this subject [default: that of the first row's schema]
    #[arg(long, value_name = "NAME")]
    pub subject: Option<String>,
    /// Also look for imports under this folder
    #[arg(short = 'I', long = "include", value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub includes: Vec<PathBuf>,
    /// The records' message, by full or unique short name; optional if there is only one
    #[arg(long, value_name = "NAME")]
    pub message: Option<String>,
    /// Decode only these paths
    #[arg(long, value_name = "a.b,c", value_delimiter = ',')]
    pub select: Vec<String>,
    /// Leave these paths out, of everything or of what --select names
    #[arg(long, value_name = "a.b,c", value_delimiter = ',')]
    pub exclude: Vec<String>,
    /// With keep, each message gets a column _unknown with the bytes of the fields that the schema lacks [default: drop]
    #[arg(long, value_parser = one_of::<UnknownFields>(["drop", "keep"]))]
    pub unknown_fields: Option<UnknownFields>,
    /// What precedes each message: confluent, glue, or skip:N for N bytes
    #[arg(long)]
    pub envelope: Option<Envelope>,
    /// How the producer counted Confluent's message indexes; normalized leaves out map entries [default: declared]
    #[arg(long, value_parser = one_of::<ConfluentIndexes>(["declared", "normalized", "unsigned", "none"]))]
    pub confluent_indexes: Option<ConfluentIndexes>,
    /// What becomes of a bad row; null adds a _malformed column [default: fail]
    #[arg(long, value_parser = one_of::<OnError>(["fail", "skip", "null"]))]
    pub on_error: Option<OnError>,
    /// Enums as their names or numbers [default: name]
    #[arg(long, value_parser = one_of::<Enums>(["name", "number"]))]
    pub enums: Option<Enums>,
    /// Which absent optional fields get a default and not null [default: declared]
    #[arg(long, value_parser = one_of::<Defaults>(["declared", "none", "all"]))]
    pub defaults: Option<Defaults>,
    /// Maps as maps, or as lists of key and value [default: map]
    #[arg(long, value_parser = one_of::<Maps>(["map", "list"]))]
    pub maps: Option<Maps>,
    /// The type of Timestamp and Duration. Spark refuses Parquet timestamps in ns, and reads a Duration as a bare integer
    /// [default: us]
    #[arg(long, value_parser = one_of::<TimeUnit>(["us", "ns", "struct"]))]
    pub time_unit: Option<TimeUnit>,
    /// How often a message type may occur on one path before it is kept as bytes [default: 2]
    #[arg(long, value_name = "N")]
    pub max_recursion: Option<u32>,
    /// Any as type_url and value, or unpacked to JSON [default: struct]
    #[arg(long, value_parser = one_of::<Any>(["struct", "json"]))]
    pub any: Option<Any>,
    /// Whose rules decide types and values [default: protobuf]
    #[arg(long, value_parser = one_of::<Dialect>(["protobuf", "spark"]))]
    pub dialect: Option<Dialect>,
    /// An option of Spark's from_protobuf, under its own name; may be repeated
    #[arg(long = "option", value_name = "KEY=VALUE", value_parser = parse_pair)]
    pub options: Vec<(String, String)>,
    /// The Spark release to agree with [default: 4.3]
    #[arg(long, value_name = "VERSION")]
    pub spark_version: Option<String>,
}

#[derive(Args)]
#[group(requires = "types")]
#[command(next_help_heading = "Shaping, in this order")]
pub struct Shaping {
    /// Give a field a type: timestamp[s|ms|us|ns], date, int64, float64, decimal(P,S), string, hex, uuid or message:NAME;
    /// may be repeated
    #[arg(long = "as", value_name = "PATH=TYPE", value_parser = parse_cast)]
    pub casts: Vec<(String, String)>,
    /// Make a row of each element of this list; all else repeats
    #[arg(long, value_name = "a.b.c")]
    pub explode: Option<String>,
    /// The same, and an empty list gives a row with a null
    #[arg(long, value_name = "a.b.c", conflicts_with = "explode")]
    pub explode_outer: Option<String>,
    /// Make a struct of a map or a list of key and value, with these keys or those of the first 10,000 records; may be
    /// repeated
    #[arg(long, value_name = "PATH[=K1,K2]")]
    pub pivot: Vec<String>,
    /// Keep the rows that make this SQL true: comparisons, between, in, is null, and, or, not
    #[arg(long = "where", value_name = "EXPR", allow_hyphen_values = true)]
    pub filter: Option<String>,
    /// Make top-level columns of the fields of structs, named as a_b_c
    #[arg(long)]
    pub flatten: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Resources")]
pub struct Resources {
    /// Where to work: auto, cpu, gpu, gpu:N, or several GPUs as gpu:0,1 or gpu:all
    #[arg(long, default_value = "auto")]
    pub device: Device,
    /// Whether the CPU runs code that is generated for the schema
    #[arg(long, default_value = "auto", value_parser = one_of::<Engine>(["auto", "compiled", "table"]))]
    pub engine: Engine,
    /// How many threads to work with [default: all cores]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=MOST_THREADS as u64))]
    pub threads: Option<usize>,
}

#[derive(Args)]
#[command(next_help_heading = "Parquet output")]
pub struct Parquet {
    /// How pages are compressed
    #[arg(long, default_value = "snappy", value_parser = one_of::<Compression>(["snappy", "zstd", "none"]))]
    pub compression: Compression,
    /// Plain and dictionary pages, which every reader handles; or also deltas, which fastparquet and Iceberg 1.9 do not
    #[arg(long, default_value = "compatible", value_parser = one_of::<Encodings>(["compatible", "compact"]))]
    pub encodings: Encodings,
    /// The most rows in a row group
    #[arg(long, value_name = "N", default_value_t = 1 << 20, value_parser = positive())]
    pub row_group_rows: usize,
    /// The most rows in a page
    #[arg(long, value_name = "N", default_value_t = 20_000, value_parser = positive())]
    pub page_rows: usize,
}

#[derive(Args)]
pub struct ReportFiles {
    /// Write the run's counts and times, or its error, as JSON to this file; or - for standard output
    #[arg(long, value_name = "FILE")]
    pub stats: Option<PathBuf>,
    /// Write what each thread did and when to this file, as a trace for Perfetto or Chrome
    #[arg(long, value_name = "FILE")]
    pub timeline: Option<PathBuf>,
}

#[derive(Args, Clone, Copy, Default)]
pub struct Logging {
    /// Show no progress and no summary; warnings and errors stay
    #[arg(short, long)]
    pub quiet: bool,
    /// How progress, the summary, warnings and errors are written to standard error
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub log: LogFormat,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Args)]
pub struct Memory {
    /// Stay within this much memory, on the host and again on a GPU; at least 256MiB, or 1GiB with a GPU
    #[arg(long, help_heading = "Resources", value_name = "SIZE", value_parser = parse_size::<usize>)]
    pub memory_limit: Option<usize>,
}
