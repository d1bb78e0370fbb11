//! Scans of Kafka topics: their options, and their source.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use protolane_io::InputOptions;

use super::open::{OpenSource, Shared};
use super::{Decoders, ScanBuilder};
use crate::offsets::Advance;
use crate::options::KafkaOptions;
use crate::{Error, Partitions, Result, StartAt, Until};

/// What makes a scan one round of a stream.
#[derive(Clone)]
#[cfg_attr(not(feature = "kafka"), allow(dead_code))]
pub(crate) struct Round {
    pub advance: Arc<Mutex<Advance>>,
    pub decoders: Arc<Decoders>,
    #[cfg(feature = "kafka")]
    pub intake: crate::sources::Intake,
}

impl std::fmt::Debug for Round {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Round")
    }
}

fn is_kafka_url(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().starts_with(b"kafka://")
}

/// The options of an input `kafka://HOST:PORT[,HOST:PORT]/TOPIC[,TOPIC]`, which needs this crate's feature `kafka`.
///
/// A scan of topics gives their committed records, in order within each partition, and commits nothing. It can
/// [keep](Self::keep) `_topic`, `_partition`, `_offset`, `_timestamp`, `_key` and `_headers`.
impl ScanBuilder {
    /// Where a topic starts that has not been read before. Default: at its earliest record.
    pub fn from(mut self, start: StartAt) -> Self {
        self.kafka.from = Some(start);
        self
    }

    /// Where reading stops. By default it waits for new records without end.
    pub fn until(mut self, end: Until) -> Self {
        self.kafka.until = Some(end);
        self
    }

    /// Reads only these partitions of each topic.
    pub fn partitions(mut self, partitions: Partitions) -> Self {
        self.kafka.partitions = Some(partitions);
        self
    }

    /// Sets one of librdkafka's properties. Those that could lose or repeat records are ignored, with a warning.
    pub fn kafka_option(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.kafka.kafka_option.push((key.into(), value.into()));
        self
    }

    /// Reads such properties from a file of `key=value` lines. [`Self::kafka_option`] wins over it.
    pub fn kafka_config(mut self, path: impl Into<PathBuf>) -> Self {
        self.kafka.kafka_config = Some(path.into());
        self
    }

    /// Whether a stream goes on, with a warning, when Kafka has deleted the records that come next or their topic.
    /// Default: it fails.
    pub fn accept_loss(mut self, accept: bool) -> Self {
        self.kafka.accept_loss = accept;
        self
    }

    pub(crate) fn reads_topics(&self) -> bool {
        self.inputs.iter().any(|input| is_kafka_url(input))
    }

    /// Refuses the options of topics for files, and those of files for topics.
    pub(super) fn check_topic_options(&self) -> Result<()> {
        if !self.reads_topics() {
            let options = "`.from()`, `.until()`, `.partitions()`, `.kafka_option()` and `.kafka_config()`";
            let is_plain = self.kafka == KafkaOptions::default();
            return if is_plain { Ok(()) } else { Err(Error::usage(format!("{options} need a kafka:// input"))) };
        }
        let (input, usual) = (&self.input, InputOptions::default());
        let of_files = [
            ("framing", input.framing.is_some()),
            ("separator", !input.separator.is_empty()),
            ("input_compression", input.input_compression != usual.input_compression),
            ("input_format", input.input_format.is_some()),
            ("on_broken_file", input.on_broken_file != usual.on_broken_file),
            ("exclude_files", !self.exclude_files.is_empty()),
            ("headers_column", self.headers_column.is_some()),
        ];
        let refusal = if let Some((name, _)) = of_files.iter().find(|(_, is_given)| *is_given) {
            &format!("`.{name}()` is for files, and does not apply to the records of a topic")
        } else if self.inputs.len() > 1 {
            "a kafka:// URL must be the only input; it may name several topics, with commas between them"
        } else if self.decoder.is_none() && self.registry.is_none() && self.shaping.preset.is_none() {
            "a kafka:// input needs `.schema()` or `.registry()`"
        } else if !matches!(self.column.as_deref(), None | Some("key" | "value")) {
            "for a topic, `.column()` is key or value"
        } else {
            return Ok(());
        };
        Err(Error::usage(refusal))
    }

    #[cfg(not(feature = "kafka"))]
    pub(super) fn open_topics(&self, _: &Shared) -> Result<OpenSource> {
        Err(Error::usage("kafka:// needs the protolane crate's feature `kafka`"))
    }
}

#[cfg(feature = "kafka")]
mod with_kafka {
    use arrow_schema::{Field, Schema};
    use protolane_decode::envelope::EnvelopeFormat;
    use protolane_io::ColumnEncoding;

    use super::{Arc, Error, Mutex, OpenSource, Result, Round, ScanBuilder, Shared};
    use crate::error::Public;
    use crate::offsets::Offsets;
    use crate::sources::{
        Adapters, ChunkSettings, InputKind, Intake, KAFKA_COLUMNS, KafkaColumn, KafkaSource, Subscription, Topics,
    };

    impl ScanBuilder {
        /// Checks the options, and makes no request. Offsets are reported to `group`.
        pub(crate) fn topics(&self, group: &str) -> Result<Topics> {
            self.check_topic_options()?;
            self.kafka_columns()?;
            Topics::new(&self.inputs[0], &self.kafka, group, self.memory_limit)
        }

        /// Refuses the options that cannot apply to a stream.
        pub(crate) fn check_for_stream(&self) -> Result<()> {
            if !self.reads_topics() {
                return Err(Error::usage("a stream reads kafka://HOST:PORT[,HOST:PORT]/TOPIC[,TOPIC]"));
            }
            if self.row_limit().is_some() {
                return Err(Error::usage("`.limit()` does not apply to a stream; `.until(end)` ends one"));
            }
            self.check_shard(true)?;
            let mut builder = self.clone();
            builder.start_shaping()?;
            builder.check().map(drop)
        }

        pub(crate) fn for_round(mut self, round: Round) -> Self {
            self.round = Some(round);
            self
        }

        pub(crate) fn rejects_file(&self) -> Option<&std::path::Path> {
            self.rejects.as_deref()
        }

        pub(crate) fn keeps_unknown_fields(&self) -> bool {
            let decoder = self.decoder_builder().or_else(|| self.decoder_options.clone());
            decoder.is_some_and(|own| own.options.unknown_fields == Some(crate::UnknownFields::Keep))
        }

        /// Has the registry give the columns of this message, unless another is named.
        pub(crate) fn or_message(self, message: Option<String>) -> Self {
            let is_open = self.decoder.is_none() && self.registry.is_some();
            match message {
                Some(message) if is_open => self.decoder_options(|mut decoder| {
                    decoder.options.message.get_or_insert(message);
                    decoder
                }),
                _ => self,
            }
        }

        /// Whether only a record can tell which of the registry's schemas gives the columns.
        pub(crate) fn takes_schema_from_rows(&self) -> bool {
            match (&self.decoder, &self.registry, self.decoder_builder()) {
                (None, Some(registry), Some(own)) => registry.catalog().needs_a_row(own.options.message.as_deref()),
                _ => false,
            }
        }

        /// Whether a pivot or a preset takes its keys from the first records.
        pub(crate) fn takes_keys_from_rows(&self) -> Result<bool> {
            Ok(self.shaping.preset.is_some() || self.shaping.steps().public()?.lacks_keys())
        }

        /// Those that are kept, with their names.
        pub(in crate::scan) fn kafka_columns(&self) -> Result<Vec<(&'static str, KafkaColumn)>> {
            let mut columns = Vec::new();
            for name in self.keep.iter().filter(|name| !matches!(name.as_str(), "_schema_id" | "_schema_guid")) {
                let Some(&column) = KAFKA_COLUMNS.iter().find(|(own, _)| own == name) else {
                    let known = KAFKA_COLUMNS.map(|(name, _)| name).join(", ");
                    return Err(Error::usage(format!(
                        "a topic has no `{name}` for `.keep()`; it has {known}, _schema_id and _schema_guid"
                    )));
                };
                columns.push(column);
            }
            Ok(columns)
        }

        /// For a scan that is no part of a stream.
        fn subscribe(&self, shared: &Shared) -> Result<Intake> {
            let topics = self.topics("protolane")?;
            for warning in &topics.properties.warnings {
                shared.tally.add_warning(Some(warning.clone()));
            }
            let mut subscription = Subscription::connect(Arc::new(topics), shared.stop.clone())?;
            subscription.start(&Offsets::default())?;
            Ok(Intake { subscription: Arc::new(Mutex::new(subscription)), round: None })
        }

        pub(in crate::scan) fn open_topics(&self, shared: &Shared) -> Result<OpenSource> {
            let Shared { resources, tally, progress, .. } = shared;
            let (columns, format, input) = (self.kafka_columns()?, self.envelope_format(), self.input.clone());
            let settings = ChunkSettings {
                kept: columns.iter().map(|(_, column)| *column).collect(),
                decodes_key: self.column.as_deref() == Some("key"),
                encoding: input.column_encoding.unwrap_or(ColumnEncoding::Raw),
                reads_headers: matches!(format, Some(EnvelopeFormat::Confluent(_)))
                    && input.record_compression.is_none(),
                record_limit: resources.record_limit,
            };
            let intake = match &self.round {
                Some(round) => round.intake.clone(),
                None => self.subscribe(shared)?,
            };
            let (cores, pinned_bytes) = (resources.cores, resources.pinned_bytes(self.row_limit()));
            let source = Box::new(KafkaSource::new(intake, settings, progress.clone(), cores, pinned_bytes));
            let adapters = Adapters {
                input,
                kind: InputKind::Records,
                decoder: None,
                is_glue: format == Some(EnvelopeFormat::Glue),
                limits: resources.read_limits(),
                tally: tally.clone(),
                cores,
                pinned_bytes,
            };
            let fields = columns.iter().map(|(name, column)| Field::new(*name, column.data_type(), true));
            let read = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
            Ok(OpenSource { source: adapters.around(source), read, headers: None, is_text: false })
        }
    }
}
