//! From flags to the library's builders. The Python and Java packages take the same options, and parse them here too.

use std::path::Path;
use std::time::Duration;

use clap::Parser;
use protolane::{
    Decoder, DecoderBuilder, Device, Encoder, EncoderBuilder, Output, ParquetOptions, Scan, ScanBuilder, Schema, Stats,
};
use serde_json::{Value, json};

use crate::args::{Mapping, Memory, Parquet, Resources, Source};

/// Parses flags that are spelled as on the command line, or says what is wrong with them.
pub fn parse<F: Parser>(flags: &[String]) -> Result<F, String> {
    F::try_parse_from(["protolane"].into_iter().chain(flags.iter().map(String::as_str))).map_err(|error| {
        let text = error.to_string();
        let lines = text.lines().take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
        lines.flat_map(str::split_whitespace).skip(1).collect::<Vec<_>>().join(" ")
    })
}

/// The options of a decoder. Its schema is given apart.
#[derive(Parser)]
#[command(mut_group("Mapping", |_| clap::ArgGroup::new("Mapping").multiple(true)))]
pub struct DecoderFlags {
    #[command(flatten)]
    mapping: Mapping,
    #[command(flatten)]
    resources: Resources,
}

impl DecoderFlags {
    /// The decoder that they describe.
    pub fn decoder(&self, schema: &Schema) -> DecoderBuilder {
        let builder = self.resources.apply(self.mapping.builder_for(schema));
        self.resources.threads.into_iter().fold(builder, DecoderBuilder::threads)
    }

    /// An encoder for the same message.
    pub fn encoder(&self, schema: &Schema) -> EncoderBuilder {
        self.mapping
            .message
            .iter()
            .fold(Encoder::builder(schema).engine(self.resources.engine), EncoderBuilder::message)
    }

    /// The most threads to work with, if that is given.
    pub fn threads(&self) -> Option<usize> {
        self.resources.threads
    }
}

/// The inputs and options of a scan, and of its output. Its schema is given apart.
#[derive(Parser)]
#[command(mut_group("Mapping", |_| clap::ArgGroup::new("Mapping").multiple(true)))]
pub struct ScanFlags {
    #[arg(long)]
    force: bool,
    #[arg(long)]
    limit: Option<u64>,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    parquet: Parquet,
}

impl ScanFlags {
    /// The scan that they describe.
    pub fn scan(&self, schema: Option<&Schema>) -> protolane::Result<ScanBuilder> {
        let Source { mapping, resources, .. } = &self.source;
        let decoder = schema.map(|schema| {
            resources
                .threads
                .into_iter()
                .fold(resources.apply(mapping.builder_for(schema)), DecoderBuilder::threads)
                .build()
        });
        Ok(self.limit.into_iter().fold(self.source.builder(decoder.transpose()?, self.force), ScanBuilder::limit))
    }

    /// The file at `path`.
    pub fn output(&self, path: &Path) -> Output {
        Output::new(path).replace(self.force).parquet(self.parquet.options().device(self.source.resources.device))
    }

    /// The most threads to work with, if that is given.
    pub fn threads(&self) -> Option<usize> {
        self.source.memory.threads(&self.source.resources)
    }
}

/// The options of a Parquet writer.
#[derive(Parser)]
pub struct WriterFlags {
    /// Whether an existing file is replaced.
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    parquet: Parquet,
    #[command(flatten)]
    resources: Resources,
}

impl WriterFlags {
    /// Under `auto`, pages are encoded on `home`, where the columns are.
    pub fn options(&self, home: Device) -> ParquetOptions {
        self.parquet.options().device(if self.resources.device == Device::Auto { home } else { self.resources.device })
    }

    /// The most threads to work with, if that is given.
    pub fn threads(&self) -> Option<usize> {
        self.resources.threads
    }
}

impl Resources {
    pub(crate) fn apply(&self, decoder: DecoderBuilder) -> DecoderBuilder {
        decoder.device(self.device).engine(self.engine)
    }
}

impl Memory {
    /// The most threads to work with, if a flag limits them.
    pub(crate) fn threads(&self, resources: &Resources) -> Option<usize> {
        let wanted =
            || resources.threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
        self.memory_limit.map(|bytes| protolane_io::most_threads(bytes).min(wanted())).or(resources.threads)
    }

    pub(crate) fn apply(&self, scan: ScanBuilder) -> ScanBuilder {
        self.memory_limit.into_iter().fold(scan, ScanBuilder::memory_limit)
    }
}

impl Source {
    pub(crate) fn builder(&self, decoder: Option<Decoder>, force: bool) -> ScanBuilder {
        let scan = Scan::builder(&self.inputs).keep(&self.keep).replace_rejects(force).device(self.resources.device);
        let mut scan = decoder.into_iter().fold(scan, ScanBuilder::decoder);
        macro_rules! pass {
            ($($option:ident)+) => {$(
                if let Some(value) = &self.$option {
                    scan = scan.$option(value.to_owned());
                }
            )+};
        }
        pass!(framing column nest max_message_size rejects);
        self.memory.apply(scan)
    }
}

/// What `--stats` writes.
pub fn stats_as_json(stats: &Stats, total: Duration) -> Value {
    json!({
        "rows": stats.rows,
        "bad_rows": stats.bad_rows,
        "unknown_fields": stats.unknown_fields,
        "unknown_bytes": stats.unknown_bytes,
        "times_truncated": stats.times_truncated,
        "strings_repaired": stats.strings_repaired,
        "bytes": stats.record_bytes,
        "output_bytes": stats.output_bytes,
        "device": stats.device.to_string(),
        "seconds": {
            "read": stats.read_time.as_secs_f64(),
            "decode": stats.decode_time.as_secs_f64(),
            "write": stats.write_time.as_secs_f64(),
            "total": total.as_secs_f64(),
        },
        "kernel_launches": stats.kernel_launches,
        "host_waits": stats.host_waits,
        "rows_repaired_on_host": stats.host_rows,
        "indexed_files": stats.indexed_files,
        "unindexed_files": stats.unindexed_files,
        "warnings": stats.warnings,
    })
}
