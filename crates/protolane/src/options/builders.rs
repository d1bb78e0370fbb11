//! From options to the builders.

use std::path::PathBuf;

use super::Options;
use super::values::split_pivot;
use crate::scan::MESSAGE_PREFIX;
use crate::{
    Decoder, DecoderBuilder, Encoder, EncoderBuilder, Envelope, Error, Output, ParquetOptions, Registry, Result, Scan,
    ScanBuilder, Schema, SchemaBuilder,
};

/// For each of the named options that is set, calls the builder's method of the same name.
macro_rules! pass_on {
    ($options:expr => $builder:ident: $($name:ident),+) => {$(
        if let Some(value) = &$options.$name {
            $builder = $builder.$name(value.to_owned());
        }
    )+};
}

impl Options {
    /// Reads schemas with these folders of imports, and within the memory limit.
    pub fn schema_builder(&self) -> SchemaBuilder {
        let mut builder = Schema::builder().include(&self.schema.include);
        pass_on!(self.resources => builder: memory_limit);
        builder
    }

    /// Reads the file that the `schema` option names, if it names one.
    pub fn read_schema(&self) -> Result<Option<Schema>> {
        match &self.schema.schema {
            Some(path) => Ok(Some(self.schema_builder().read_file(path)?)),
            None => Ok(None),
        }
    }

    /// Opens what the `registry` option names, if it names anything.
    pub fn open_registry(&self) -> Result<Option<Registry>> {
        let Some(location) = &self.registry.registry else {
            if self.registry.subject.is_some() || !self.registry.registry_option.is_empty() {
                return Err(Error::usage("`.subject()` and `.registry_option()` need `.registry()`"));
            }
            return Ok(None);
        };
        let mut builder = Registry::builder(location).schema_builder(self.schema_builder());
        pass_on!(self.registry => builder: subject);
        for (key, value) in &self.registry.registry_option {
            builder = builder.option(key, value);
        }
        builder.open().map(Some)
    }

    /// A decoder for arrays in memory. If `threads` is set, it has a pool of that size.
    pub fn decoder_builder(&self, schema: &Schema) -> DecoderBuilder {
        let mut builder = self.set_decoder_options(Decoder::builder(schema));
        pass_on!(self.resources => builder: threads);
        builder
    }

    /// All but the threads.
    fn set_decoder_options(&self, builder: DecoderBuilder) -> DecoderBuilder {
        let mut builder = builder.select(&self.decoder.select);
        builder = builder.exclude(self.decoder.exclude.iter().filter(|path| self.pivot_with_rest(path).is_none()));
        for (path, to) in &self.shape.r#as {
            if let Some(message) = to.strip_prefix(MESSAGE_PREFIX) {
                builder = builder.as_message(path, message);
            }
        }
        if self.registry.registry.is_some() {
            builder = builder.envelope(Envelope::Confluent);
        }
        pass_on!(self.schema => builder: message);
        pass_on!(self.decoder => builder: envelope, on_error, enums, defaults, maps, time_unit, max_recursion, any);
        pass_on!(self.decoder => builder: confluent_indexes, dialect, spark_version, unknown_fields);
        pass_on!(self.resources => builder: device, engine);
        for (key, value) in &self.decoder.option {
            builder = builder.spark_option(key, value);
        }
        builder
    }

    /// The path of the pivot whose `_rest` is at `path`, if that is one.
    fn pivot_with_rest<'a>(&self, path: &'a str) -> Option<&'a str> {
        let pivoted = path.trim().strip_suffix("._rest")?;
        self.shape.pivot.iter().any(|pivot| split_pivot(pivot).0 == pivoted).then_some(pivoted)
    }

    fn set_shape_options(&self, builder: ScanBuilder) -> ScanBuilder {
        let mut builder = builder.flatten(self.shape.flatten);
        pass_on!(self.shape => builder: preset, explode, explode_outer, r#where);
        for (path, to) in self.shape.r#as.iter().filter(|(_, to)| !to.starts_with(MESSAGE_PREFIX)) {
            builder = builder.r#as(path, to);
        }
        for (path, keys) in self.shape.pivot.iter().map(|pivot| split_pivot(pivot)) {
            builder = builder.pivot(path, keys);
        }
        for pivoted in self.decoder.exclude.iter().filter_map(|path| self.pivot_with_rest(path)) {
            builder = builder.exclude_rest(pivoted);
        }
        builder
    }

    /// An encoder for the message.
    pub fn encoder_builder(&self, schema: &Schema) -> EncoderBuilder {
        let mut builder = Encoder::builder(schema).ignore_extra_columns(self.output.ignore_extra_columns);
        pass_on!(self.schema => builder: message);
        pass_on!(self.output => builder: schema_id);
        pass_on!(self.resources => builder: engine);
        builder
    }

    /// As [`Self::scan_builder`], for a scan that is [opened for](ScanBuilder::open_for) `output`.
    pub fn scan_builder_for(
        &self,
        inputs: impl IntoIterator<Item = impl Into<PathBuf>>,
        schema: Option<&Schema>,
        output: &Output,
    ) -> Result<ScanBuilder> {
        let Some(schema) = schema.filter(|_| output.is_routed()) else { return self.scan_builder(inputs, schema) };
        // The rows will tell which messages to build decoders for.
        let schema = schema.clone().with_origin(self.schema.schema.as_deref(), &self.schema.include);
        Ok(self.scan_builder(inputs, None)?.decoder_options(|_| self.set_decoder_options(Decoder::builder(&schema))))
    }

    /// A scan that decodes `inputs` with `schema` or the registry or, with neither, reads them as tables.
    pub fn scan_builder(
        &self,
        inputs: impl IntoIterator<Item = impl Into<PathBuf>>,
        schema: Option<&Schema>,
    ) -> Result<ScanBuilder> {
        let mut builder = Scan::builder(inputs).keep(&self.scan.keep).replace_rejects(self.output.force);
        pass_on!(self.scan => builder: framing, column, nest, max_message_size, rejects, limit);
        pass_on!(self.scan => builder: separator, input_compression, record_compression, input_format);
        pass_on!(self.scan => builder: column_encoding, on_broken_file, max_bad_rows, headers_column, shard);
        builder = builder.exclude_files(&self.scan.exclude_files).skip_other_types(self.scan.skip_other_types);
        pass_on!(self.resources => builder: device, threads, memory_limit);
        builder = self.set_shape_options(builder).accept_loss(self.kafka.accept_loss);
        pass_on!(self.kafka => builder: from, until, partitions, kafka_config);
        for (key, value) in &self.kafka.kafka_option {
            builder = builder.kafka_option(key, value);
        }
        if let Some(registry) = self.open_registry()? {
            builder = builder.registry(registry);
        }
        if schema.is_none() && (self.registry.registry.is_some() || self.shape.preset.is_some()) {
            builder = builder.decoder_options(|decoder| self.set_decoder_options(decoder));
        }
        if let Some(schema) = schema {
            // A schema that has come as a descriptor set does not know its files.
            let schema = &schema.clone().with_origin(self.schema.schema.as_deref(), &self.schema.include);
            // The scan has the threads, so its decoder needs no pool.
            builder = builder.decoder(self.set_decoder_options(Decoder::builder(schema)).build()?);
        }
        Ok(builder)
    }

    /// A stream of the topics at `url` to the dataset or table at `output`.
    #[cfg(feature = "kafka")]
    pub fn stream(
        &self,
        url: impl Into<PathBuf>,
        schema: Option<&Schema>,
        output: impl Into<PathBuf>,
    ) -> Result<crate::Stream> {
        let output = self.output_at(output);
        let mut stream = crate::Stream::new(self.scan_builder_for([url], schema, &output)?, output);
        pass_on!(self.stream => stream: commit_every, metrics);
        Ok(stream)
    }

    /// The file at `path` or, if that ends in a slash, the folder.
    pub fn output_at(&self, path: impl Into<PathBuf>) -> Output {
        let mut output = Output::new(path).replace(self.output.force).parquet(self.parquet_options());
        pass_on!(self.output => output: file_size);
        pass_on!(self.catalog => output: catalog);
        for (key, value) in &self.catalog.catalog_option {
            output = output.catalog_option(key, value);
        }
        output.append(self.output.append).partition_by(&self.output.partition_by)
    }

    /// How Parquet is written.
    pub fn parquet_options(&self) -> ParquetOptions {
        let mut options = ParquetOptions::default();
        pass_on!(self.output => options: compression, encodings, row_group_rows, page_rows);
        pass_on!(self.resources => options: device);
        options
    }
}
