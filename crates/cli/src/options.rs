//! From the flags to the library's options, and from the names of options in its messages back to flags.

use protolane::options::{Options, reword};
use protolane::{DecoderBuilder, Device, ParquetOptions};

use crate::args::{
    Cat, Convert, Encode, Kafka, Mapping, Memory, Parquet, Resources, Shaping, ShowSchema, Source, Stream,
};
use crate::{Failure, Outcome};

/// A message of the library, with the options that it names spelled as flags.
pub fn with_flag_names(message: &str) -> String {
    reword(message, |name, value| {
        let flag = match name {
            "include" => "-I".to_owned(),
            "kafka_option" => "-X".to_owned(),
            _ => format!("--{}", name.replace('_', "-")),
        };
        match value {
            Some(value) => format!("{flag} {value}"),
            None => flag,
        }
    })
}

/// Splits each `key=value`. An error of `clap` would quote the value, which may be a secret. So text without `=` gets an
/// empty key here, which the library refuses.
fn secret_pairs(texts: &[String]) -> Vec<(String, String)> {
    let pairs = texts.iter().map(|text| text.split_once('=').unwrap_or_default());
    pairs.map(|(key, value)| (key.into(), value.into())).collect()
}

impl Convert {
    pub fn options(&self) -> Options {
        let mut options = Options::default();
        self.source.fill(&mut options);
        self.parquet.fill(&mut options);
        options.output.force = self.force;
        options.output.file_size = self.file_size;
        options.output.append = self.append;
        options.output.partition_by = self.partition_by.clone();
        options.catalog.catalog = self.catalog.clone();
        options.catalog.catalog_option = secret_pairs(&self.catalog_option);
        options
    }
}

impl Stream {
    pub fn options(&self) -> Options {
        let mut options = self.convert.options();
        self.kafka.fill(&mut options);
        options.kafka.accept_loss = self.accept_loss;
        options.stream.commit_every = self.commit_every;
        options.stream.metrics = self.metrics.clone();
        options
    }
}

impl Kafka {
    fn fill(&self, options: &mut Options) {
        options.kafka.from = self.from;
        options.kafka.until = self.until;
        options.kafka.partitions = self.partitions.clone();
        options.kafka.kafka_option = secret_pairs(&self.kafka_option);
        options.kafka.kafka_config = self.kafka_config.clone();
    }
}

impl Cat {
    pub fn options(&self) -> Options {
        let mut options = Options::default();
        self.kafka.fill(&mut options);
        self.source.fill(&mut options);
        options.output.force = self.force;
        // With any limit a scan reads in small steps, so that the first rows are printed soon.
        options.scan.limit = Some(self.limit.unwrap_or(u64::MAX));
        options
    }
}

impl ShowSchema {
    pub fn options(&self) -> Options {
        let mut options = Options::default();
        self.mapping.fill(&mut options);
        self.shaping.fill(&mut options);
        options.scan.framing = self.framing;
        options.scan.column = self.column.clone();
        options.scan.keep = self.keep.clone();
        options.scan.nest = self.nest.clone();
        options.resources.device = Some(Device::Cpu);
        options
    }
}

impl Encode {
    /// Its `--framing` is not among them, since that is the output's.
    pub fn options(&self) -> Options {
        let mut options = Options::default();
        self.resources.fill(&mut options);
        self.memory.fill(&mut options);
        options.schema.schema = Some(self.schema.clone());
        options.schema.include = self.includes.clone();
        options.schema.message = self.message.clone();
        options.output.force = self.force;
        options.output.ignore_extra_columns = self.ignore_extra_columns;
        options.output.schema_id = self.schema_id;
        options
    }
}

impl Source {
    fn fill(&self, options: &mut Options) {
        self.mapping.fill(options);
        self.shaping.fill(options);
        self.resources.fill(options);
        self.memory.fill(options);
        options.scan.framing = self.framing;
        options.scan.column = self.column.clone();
        options.scan.separator = self.separator.clone();
        options.scan.input_compression = self.input_compression;
        options.scan.record_compression = self.record_compression;
        options.scan.input_format = self.input_format;
        options.scan.column_encoding = self.column_encoding;
        options.scan.exclude_files = self.exclude_files.clone();
        options.scan.shard = self.shard;
        options.scan.on_broken_file = self.on_broken_file;
        options.scan.max_bad_rows = self.max_bad_rows;
        options.scan.headers_column = self.headers_column.clone();
        options.scan.skip_other_types = self.skip_other_types;
        options.scan.keep = self.keep.clone();
        options.scan.nest = self.nest.clone();
        options.scan.max_message_size = self.max_message_size;
        options.scan.rejects = self.rejects.clone();
    }
}

impl Mapping {
    fn fill(&self, options: &mut Options) {
        options.schema.schema = self.schema.clone();
        options.schema.include = self.includes.clone();
        options.schema.message = self.message.clone();
        options.registry.registry = self.registry.clone();
        options.registry.subject = self.subject.clone();
        options.registry.registry_option = secret_pairs(&self.registry_option);
        options.decoder.select = self.select.clone();
        options.decoder.exclude = self.exclude.clone();
        options.decoder.unknown_fields = self.unknown_fields;
        options.shape.preset = self.preset;
        options.decoder.envelope = self.envelope;
        options.decoder.confluent_indexes = self.confluent_indexes;
        options.decoder.on_error = self.on_error;
        options.decoder.enums = self.enums;
        options.decoder.defaults = self.defaults;
        options.decoder.maps = self.maps;
        options.decoder.time_unit = self.time_unit;
        options.decoder.max_recursion = self.max_recursion;
        options.decoder.any = self.any;
        options.decoder.dialect = self.dialect;
        options.decoder.option = self.options.clone();
        options.decoder.spark_version = self.spark_version.clone();
    }

    /// The decoder's options, for a command that requires a schema.
    pub fn required_builder(&self) -> Outcome<DecoderBuilder> {
        let mut options = Options::default();
        self.fill(&mut options);
        let schema = options.read_schema()?.ok_or_else(|| Failure::usage("--schema is required"))?;
        Ok(options.decoder_builder(&schema))
    }
}

impl Shaping {
    fn fill(&self, options: &mut Options) {
        options.shape.r#as = self.casts.clone();
        options.shape.explode = self.explode.clone();
        options.shape.explode_outer = self.explode_outer.clone();
        options.shape.pivot = self.pivot.clone();
        options.shape.r#where = self.filter.clone();
        options.shape.flatten = self.flatten;
    }
}

impl Resources {
    fn fill(&self, options: &mut Options) {
        options.resources.device = Some(self.device);
        options.resources.engine = Some(self.engine);
        options.resources.threads = self.threads;
    }
}

impl Memory {
    fn fill(&self, options: &mut Options) {
        options.resources.memory_limit = self.memory_limit;
    }
}

impl Parquet {
    fn fill(&self, options: &mut Options) {
        options.output.compression = Some(self.compression);
        options.output.encodings = Some(self.encodings);
        options.output.row_group_rows = Some(self.row_group_rows);
        options.output.page_rows = Some(self.page_rows);
    }

    pub fn options(&self) -> ParquetOptions {
        let mut options = Options::default();
        self.fill(&mut options);
        options.parquet_options()
    }
}
