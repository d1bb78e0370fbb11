//! The command line: each subcommand, with its examples and its own flags.

mod groups;
mod values;

use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Arg, Args, Parser, Subcommand, ValueEnum, ValueHint};
use protolane::options::{parse_duration, parse_size};
use protolane::{Framing, Partitions, StartAt, Until};

pub use self::groups::*;
use self::values::{one_of, parse_rows, positive};

const EXAMPLES: &str = "\
Examples:
  protolane convert clicks.bin --schema click.proto -o clicks.parquet
  protolane cat clicks.bin --schema click.proto --limit 3
  protolane schema --schema click.proto

Exit status: 0 done, 1 bad data or I/O, 2 bad usage or schema, 70 a bug in protolane, 130 interrupted.";

const CONVERT_EXAMPLES: &str = "\
Examples:
  A folder of compressed files, setting bad rows aside:
    protolane convert logs/ --schema log.proto -o logs.parquet --on-error skip --rejects bad.jsonl
  Into a folder of Parquet files, on all GPUs:
    protolane convert logs/ --schema log.proto -o logs-parquet/ --file-size 1GB --device gpu:all
  A Kafka dump:
    protolane convert dump.parquet --column value --keep offset,timestamp --envelope confluent \\
      --schema order.proto -o orders.parquet
  The orders of a topic with several types, each row by its own schema:
    protolane convert dump.parquet --column value --registry https://registry.example.com \\
      --message Order --skip-other-types -o orders.parquet
  TFRecords, on a GPU:
    protolane convert 'train-*.tfrecord.gz' --preset tf-example -o train.parquet --device gpu
  A flat table with a row for each item of an order:
    protolane convert orders.bin --schema order.proto -o items.parquet \\
      --explode items --where 'items.quantity > 0' --flatten
  What Spark's from_protobuf gives:
    protolane convert events.bin --schema events.desc --message Event -o events.parquet \\
      --dialect spark --option mode=PERMISSIVE";

const CAT_EXAMPLES: &str = "\
Examples:
  protolane cat clicks.bin.gz --schema click.proto --limit 10
  protolane cat request.pb --framing single --schema api.proto --message Request | jq .
  protolane cat kafka://localhost:9092/orders --schema order.proto --keep _offset --until end";

const STREAM_EXAMPLES: &str = "\
Examples:
  A topic to an Iceberg table, following the schema in a registry:
    protolane stream kafka://broker:9092/orders --registry https://registry.example.com \\
      -o iceberg://shop.orders --catalog https://catalog.example.com
  What has come since the last run, to a dataset:
    protolane stream kafka://broker:9093/orders --kafka-config client.properties --until end \\
      --schema order.proto -o s3://lake/orders/ --keep _timestamp --partition-by 'day(_timestamp)'

A signal commits what has been read, and exits with 0. A second one exits at once.";

/// Protobuf records to Arrow columns and Parquet files, on NVIDIA GPUs and on any CPU
#[derive(Parser)]
#[command(name = "protolane", version, after_help = EXAMPLES, max_term_width = 120)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Convert records to a Parquet, Arrow or JSON lines file, or to a folder of Parquet files
    #[command(after_help = CONVERT_EXAMPLES)]
    Convert(Convert),
    /// Add the records of Kafka topics to a dataset or an Iceberg table, each exactly once
    #[command(after_help = STREAM_EXAMPLES)]
    Stream(Stream),
    /// Print records as JSON lines
    #[command(after_help = CAT_EXAMPLES)]
    Cat(Cat),
    /// Encode the rows of Parquet or Arrow files as protobuf records
    #[command(after_help = "Example:\n  protolane encode clicks.parquet --schema click.proto -o clicks.bin")]
    Encode(Encode),
    /// Show a message's columns, without data
    #[command(after_help = "Example:\n  protolane schema --schema shop.proto --message Order --select id,items.sku")]
    Schema(ShowSchema),
    /// Show a Parquet file's columns, encodings, sizes and bit widths
    #[command(
        after_help = "Examples:\n  protolane inspect clicks.parquet\n  protolane inspect clicks.parquet --rows 0..20000"
    )]
    Inspect(Inspect),
    /// Measure the speed of each stage on your data
    #[command(after_help = "Example:\n  protolane bench clicks.bin --schema click.proto --stage decode --device gpu")]
    Bench(Bench),
    /// List the GPUs, or say why none is usable
    Devices,
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(protolane completions bash)")]
    Completions { shell: clap_complete::Shell },
}

impl Command {
    pub fn memory_limit(&self) -> Option<usize> {
        match self {
            Self::Convert(Convert { source, .. }) | Self::Cat(Cat { source, .. }) => source.memory.memory_limit,
            Self::Stream(args) => args.convert.source.memory.memory_limit,
            Self::Encode(args) => args.memory.memory_limit,
            _ => None,
        }
    }

    pub fn logging(&self) -> Logging {
        match self {
            Self::Convert(args) => args.logging,
            Self::Stream(args) => args.convert.logging,
            Self::Cat(args) => args.logging,
            Self::Encode(args) => args.logging,
            _ => Logging::default(),
        }
    }
}

#[derive(Args)]
pub struct Convert {
    /// The file to write: .parquet, .arrow or .jsonl; with a trailing slash, a folder of Parquet files; or iceberg://NAMESPACE.TABLE
    #[arg(short, long, value_hint = ValueHint::AnyPath)]
    pub output: PathBuf,
    /// About this much in each file of a folder [default: 512MB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size::<u64>)]
    pub file_size: Option<u64>,
    /// Add to a folder the inputs that it does not have yet, each exactly once
    #[arg(long)]
    pub append: bool,
    /// Divide a folder into Hive partitions: by PATH, year(PATH), month(PATH), day(PATH), hour(PATH) or bucket(N,PATH)
    #[arg(long, value_name = "KEYS")]
    pub partition_by: Vec<String>,
    /// The REST catalog of an iceberg:// output
    #[arg(long, value_name = "URL")]
    pub catalog: Option<String>,
    /// One of Iceberg's catalog properties, such as warehouse=NAME, token=TOKEN or credential=ID:SECRET; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    pub catalog_option: Vec<String>,
    /// Replace the output and the rejects if they exist
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub logging: Logging,
    #[command(flatten)]
    pub source: Source,
    #[command(flatten)]
    pub parquet: Parquet,
}

/// These have no meaning for a stream. They are parsed all the same, so that the library can say why it refuses them.
const OF_FILES: [&str; 10] = [
    "append",
    "force",
    "framing",
    "separator",
    "input_compression",
    "input_format",
    "headers_column",
    "exclude_files",
    "shard",
    "on_broken_file",
];

/// Words a flag of `convert` for `stream`.
fn for_stream(flag: Arg) -> Arg {
    match flag.get_id().as_str() {
        "inputs" => flag.value_name("URL").help("kafka://HOST:PORT[,HOST:PORT]/TOPIC[,TOPIC]"),
        "output" => flag.help("A dataset, whose name ends in a slash, or iceberg://NAMESPACE.TABLE"),
        "keep" => flag.help("Put these first: _topic, _partition, _offset, _timestamp, _key, _headers or _schema_id"),
        "column" => flag.value_name("key|value").help("The part of each record to decode [default: value]"),
        "column_encoding" => flag.help("How that part spells its message [default: raw]"),
        "max_bad_rows" => {
            flag.help("Stop, and do not commit, when one commit has more bad rows than this count or share")
        }
        "rejects" => flag.help("Add each bad row to this file, as a line of JSON with its offset and its bytes"),
        name if OF_FILES.contains(&name) => flag.hide(true),
        _ => flag,
    }
}

#[derive(Args)]
#[command(mut_args(for_stream))]
pub struct Stream {
    /// Commit this long after the first record, or sooner when a file is full; such as 500ms or 5m [default: 60s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub commit_every: Option<Duration>,
    /// Serve Prometheus metrics at this address
    #[arg(long, value_name = "HOST:PORT")]
    pub metrics: Option<String>,
    /// Go on when Kafka has deleted the records that come next, or their topic
    #[arg(long)]
    pub accept_loss: bool,
    #[command(flatten)]
    pub convert: Convert,
    #[command(flatten)]
    pub kafka: Kafka,
}

#[derive(Args)]
#[command(next_help_heading = "Kafka")]
pub struct Kafka {
    /// Where a topic starts that has not been read before: earliest, latest, or an RFC 3339 time [default: earliest]
    #[arg(long, value_name = "START")]
    pub from: Option<StartAt>,
    /// Stop at the offsets that were the last at the start [default: run until a signal]
    #[arg(long, value_parser = one_of::<Until>(["end"]))]
    pub until: Option<Until>,
    /// Read only these partitions of each topic
    #[arg(long, value_name = "A-B,C")]
    pub partitions: Option<Partitions>,
    /// One of librdkafka's properties, such as security.protocol=SASL_SSL or group.id=NAME; may be repeated
    #[arg(short = 'X', long, value_name = "KEY=VALUE")]
    pub kafka_option: Vec<String>,
    /// A file of such properties, one a line
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub kafka_config: Option<PathBuf>,
}

#[derive(Args)]
pub struct Cat {
    /// Stop after this many rows
    #[arg(long, value_name = "N")]
    pub limit: Option<u64>,
    /// Replace the rejects if they exist
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub logging: Logging,
    #[command(flatten)]
    pub source: Source,
    #[command(flatten)]
    pub kafka: Kafka,
}

#[derive(Args)]
#[command(mut_group("types", |types| types.required(true)))]
pub struct ShowSchema {
    /// Records to take keys from, for --preset or a --pivot that names none
    #[arg(value_name = "INPUT", value_hint = ValueHint::AnyPath)]
    pub inputs: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// How the records are laid end to end [default: delimited, or tfrecord for .tfrecord files]
    #[arg(long, requires = "inputs", value_parser = one_of::<Framing>(FRAMINGS))]
    pub framing: Option<Framing>,
    /// The column of a table that holds the records
    #[arg(long, requires = "inputs", value_name = "a.b")]
    pub column: Option<String>,
    /// Put these first: a table's other columns, _file, _row, _schema_id, or the keys of key=value folders
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub keep: Vec<String>,
    /// Put the decoded fields under one struct column
    #[arg(long, value_name = "NAME")]
    pub nest: Option<String>,
    #[command(flatten)]
    pub mapping: Mapping,
    #[command(flatten)]
    pub shaping: Shaping,
}

#[derive(Args)]
#[command(mut_arg("schema", |schema| schema.conflicts_with("registry")))]
pub struct Bench {
    /// Files of records; or, without --schema, one Parquet file to read
    #[arg(required = true, value_name = "INPUT", value_hint = ValueHint::AnyPath)]
    pub inputs: Vec<PathBuf>,
    /// How records are laid end to end
    #[arg(long, value_parser = one_of::<Framing>(FRAMINGS))]
    pub framing: Option<Framing>,
    /// Repeat or cut the records to this many bytes
    #[arg(long, default_value = "512MB", value_parser = parse_size::<usize>)]
    pub size: usize,
    /// Take this many records, and not --size bytes
    #[arg(long, value_name = "N", value_parser = positive(), conflicts_with = "size")]
    pub rows: Option<usize>,
    /// Measure only these stages
    #[arg(long, value_delimiter = ',')]
    pub stage: Vec<Stage>,
    /// Keep all batches of the CPU decode stage until it ends, as a table does
    #[arg(long)]
    pub collect: bool,
    /// Start the read stage from an unopened file in host memory
    #[arg(long)]
    pub from_host: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub mapping: Mapping,
    #[command(flatten)]
    pub resources: Resources,
    #[command(flatten)]
    pub parquet: Parquet,
}

#[derive(Args)]
pub struct Encode {
    /// Parquet or Arrow files, folders, globs, or - for standard input
    #[arg(required = true, value_name = "INPUT", value_hint = ValueHint::AnyPath)]
    pub inputs: Vec<PathBuf>,
    /// The file to write, compressed if it ends in .gz or .zst; or - for standard output
    #[arg(short, long, value_hint = ValueHint::FilePath)]
    pub output: PathBuf,
    /// Replace the output if it exists
    #[arg(long)]
    pub force: bool,
    /// A .proto file, a folder of them, or a descriptor set or Buf image
    #[arg(long, value_name = "PATH", value_hint = ValueHint::AnyPath)]
    pub schema: PathBuf,
    /// Also look for imports under this folder
    #[arg(short = 'I', long = "include", value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub includes: Vec<PathBuf>,
    /// The records' message, by full or unique short name; optional if there is only one
    #[arg(long, value_name = "NAME")]
    pub message: Option<String>,
    /// How records are laid end to end [default: delimited, or tfrecord for a .tfrecord file]
    #[arg(long, value_parser = one_of::<Framing>(FRAMINGS))]
    pub framing: Option<Framing>,
    /// Put each message in this envelope
    #[arg(long, value_parser = ["confluent"], requires = "schema_id")]
    pub envelope: Option<String>,
    /// The id of the schema in its registry, for the envelope
    #[arg(long, value_name = "ID", requires = "envelope")]
    pub schema_id: Option<u32>,
    /// Leave out columns that are not fields of the message
    #[arg(long)]
    pub ignore_extra_columns: bool,
    #[command(flatten)]
    pub logging: Logging,
    #[command(flatten)]
    pub reports: ReportFiles,
    #[command(flatten)]
    pub resources: Resources,
    #[command(flatten)]
    pub memory: Memory,
}

#[derive(Args)]
pub struct Inspect {
    /// A Parquet file from any writer, or the folder of a dataset
    pub file: PathBuf,
    /// Give the decoded sizes of these rows, the end excluded, from metadata alone
    #[arg(long, value_name = "A..B", value_parser = parse_rows)]
    pub rows: Option<Range<u64>>,
    /// Print JSON, with every page of a file, or every partition and input of a dataset
    #[arg(long)]
    pub json: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Stage {
    /// Records to Arrow columns
    Decode,
    /// Arrow columns to Parquet pages
    Write,
    /// Parquet pages to Arrow columns
    Read,
    /// Records to a Parquet file, from host memory to host memory
    Convert,
    /// Arrow columns to records, on the CPU
    Encode,
}
