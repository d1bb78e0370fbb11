//! The options of a scan.

use std::collections::BTreeMap;
use std::path::PathBuf;

use protolane_decode::envelope::EnvelopeFormat;
use protolane_io::{
    ColumnEncoding, Framing, GivenReader, InputCompression, InputFormat, InputOptions, OnBrokenFile, RecordCompression,
    StopFlag,
};

use super::Round;
use super::routes::Route;
use super::shaping::Shaping;
use crate::options::KafkaOptions;
use crate::sources::check_record_options;
use crate::{Decoder, DecoderBuilder, Device, Error, MaxBadRows, OnError, Registry, Result, Shard};

const DEFAULT_MESSAGE_BYTES: usize = 256 << 20;

/// Chooses how files are read. Made by [`Scan::builder`](crate::Scan::builder).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ScanBuilder {
    pub(super) inputs: Vec<PathBuf>,
    /// By the indexes of the inputs that they give.
    pub(super) readers: BTreeMap<usize, GivenReader>,
    pub(super) shard: Option<Shard>,
    pub(super) stop: Option<StopFlag>,
    pub(super) decoder: Option<Decoder>,
    pub(super) registry: Option<Registry>,
    pub(super) decoder_options: Option<DecoderBuilder>,
    pub(super) skip_other_types: bool,
    pub(super) headers_column: Option<String>,
    pub(super) input: InputOptions,
    pub(super) exclude_files: Vec<String>,
    pub(super) max_bad_rows: Option<MaxBadRows>,
    pub(super) column: Option<String>,
    pub(super) keep: Vec<String>,
    pub(super) nest: Option<String>,
    pub(super) shaping: Shaping,
    pub(super) max_message_size: Option<usize>,
    pub(super) memory_limit: Option<usize>,
    pub(super) rejects: Option<PathBuf>,
    pub(super) replace_rejects: bool,
    pub(super) limit: Option<u64>,
    pub(super) device: Device,
    pub(super) threads: Option<usize>,
    pub(super) route: Option<Route>,
    pub(super) kafka: KafkaOptions,
    pub(super) round: Option<Round>,
}

impl ScanBuilder {
    pub(super) fn new(inputs: Vec<PathBuf>) -> Self {
        Self { inputs, ..Self::default() }
    }

    /// Decodes the records. With neither a decoder nor a registry, the inputs must be tables, and are read as they are.
    pub fn decoder(mut self, decoder: Decoder) -> Self {
        self.decoder = Some(decoder);
        self
    }

    /// Judges each row by the schema that its envelope names. That is Confluent's, unless the decoder's is Glue's.
    ///
    /// A row of another message is a bad row, and a field whose type has changed incompatibly ends the scan. The columns
    /// are those of the [decoder](Self::decoder) or, without one, of the newest version of the message.
    pub fn registry(mut self, registry: Registry) -> Self {
        self.registry = Some(registry);
        self
    }

    /// Sets the options of the decoder whose schema comes from the [registry](Self::registry) or a
    /// [preset](Self::preset). Without a message, that of the first row is decoded.
    pub fn decoder_options(mut self, choose: impl FnOnce(DecoderBuilder) -> DecoderBuilder) -> Self {
        self.decoder_options = Some(choose(self.decoder_options.unwrap_or_else(DecoderBuilder::without_schema)));
        self
    }

    /// Whether the rows whose envelopes name another message are left out and counted. Default: they are bad rows.
    pub fn skip_other_types(mut self, skip: bool) -> Self {
        self.skip_other_types = skip;
        self
    }

    /// The column of tables that holds Kafka's headers, where a row's Confluent envelope may be. Default: `headers`, if
    /// there is one.
    pub fn headers_column(mut self, name: impl Into<String>) -> Self {
        self.headers_column = Some(name.into());
        self
    }

    /// How records are laid end to end. Default: [`Framing::TfRecord`] for `.tfrecord` files, else delimited.
    pub fn framing(mut self, framing: Framing) -> Self {
        self.input.framing = Some(framing);
        self
    }

    /// The bytes that follow each record, such as a newline. Default: none.
    pub fn separator(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.input.separator = bytes.into();
        self
    }

    /// How each file is compressed. By default its first bytes tell.
    pub fn input_compression(mut self, compression: InputCompression) -> Self {
        self.input.input_compression = compression;
        self
    }

    /// How each record is compressed by itself, its envelope included. Default: it is not.
    pub fn record_compression(mut self, compression: RecordCompression) -> Self {
        self.input.record_compression = Some(compression);
        self
    }

    /// The format of tables. By default each one's first bytes or name tell.
    pub fn input_format(mut self, format: InputFormat) -> Self {
        self.input.input_format = Some(format);
        self
    }

    /// How [`Self::column`] spells its records. Default: base64 in JSON lines and CSV, else raw.
    pub fn column_encoding(mut self, encoding: ColumnEncoding) -> Self {
        self.input.column_encoding = Some(encoding);
        self
    }

    /// Passes over the files that match one of these globs.
    pub fn exclude_files(mut self, globs: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.exclude_files.extend(globs.into_iter().map(Into::into));
        self
    }

    /// What becomes of a file that cannot be read to its end. Default: the scan fails.
    pub fn on_broken_file(mut self, choice: OnBrokenFile) -> Self {
        self.input.on_broken_file = choice;
        self
    }

    /// Fails, and leaves no output, when more rows than this are skipped or made null because they are bad.
    pub fn max_bad_rows(mut self, most: MaxBadRows) -> Self {
        self.max_bad_rows = Some(most);
        self
    }

    /// Takes the records from the column of tables that has this name or dotted path.
    pub fn column(mut self, name: impl Into<String>) -> Self {
        self.column = Some(name.into());
        self
    }

    /// Puts these columns ahead of the decoded ones. Each is a column of the input's tables, or else `_file`, `_row`,
    /// `_schema_id`, `_schema_guid`, or the key of `key=value` folders.
    pub fn keep(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.keep.extend(names.into_iter().map(Into::into));
        self
    }

    /// Puts the decoded fields under one struct column, which is null for null and bad rows.
    pub fn nest(mut self, name: impl Into<String>) -> Self {
        self.nest = Some(name.into());
        self
    }

    /// The largest record to accept, below 2 GiB. Default: 256 MiB.
    pub fn max_message_size(mut self, bytes: usize) -> Self {
        self.max_message_size = Some(bytes);
        self
    }

    /// Keeps the scan within this much host memory, and again within this much of each GPU's.
    ///
    /// It must be at least 256 MiB, or 1 GiB for a GPU. A record may have a 64th of it, and a row group a 16th.
    pub fn memory_limit(mut self, bytes: usize) -> Self {
        self.memory_limit = Some(bytes);
        self
    }

    /// Writes each bad row to this file as a line of JSON, with its bytes. The file appears when the scan ends.
    pub fn rejects(mut self, path: impl Into<PathBuf>) -> Self {
        self.rejects = Some(path.into());
        self
    }

    /// Whether the file of rejects may replace an existing one. Default: no.
    pub fn replace_rejects(mut self, replace: bool) -> Self {
        self.replace_rejects = replace;
        self
    }

    /// Where Parquet inputs are read when there is no decoder. Under [`Device::Auto`] that is the CPU.
    pub fn device(mut self, device: Device) -> Self {
        self.device = device;
        self
    }

    /// How many cores to keep busy. A GPU adds a few threads that mostly wait. Default: the decoder's threads, or else
    /// one for each core.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = Some(threads);
        self
    }

    /// Stops after this many rows of result.
    pub fn limit(mut self, rows: u64) -> Self {
        self.limit = Some(rows);
        self
    }

    /// Not part of the API: for Python's file objects. The input at `index` is a pipe, and its path only names it.
    #[doc(hidden)]
    pub fn reader(mut self, index: usize, reader: GivenReader) -> Self {
        self.readers.insert(index, reader);
        self
    }

    /// Not part of the API: for Python's Ctrl-C. Raising `stop` ends the waits of opening. The scan raises it as it ends.
    #[doc(hidden)]
    pub fn stop_flag(mut self, stop: StopFlag) -> Self {
        self.stop = Some(stop);
        self
    }

    /// Refuses options that do not go together, and gives the limit on a record's size.
    pub(super) fn check(&self) -> Result<usize> {
        self.check_topic_options()?;
        let decodes = self.decoder.is_some() || self.registry.is_some();
        let has_column = self.column.is_some() || self.reads_topics();
        check_record_options(&self.input, decodes, has_column)?;
        self.check_registry_options()?;
        let on_error = match &self.decoder {
            Some(decoder) => Some(decoder.on_error()),
            None => self.decoder_builder().map_or(Some(OnError::Fail), |builder| builder.known_on_error()),
        };
        let limit = self.max_message_size.unwrap_or(DEFAULT_MESSAGE_BYTES);
        let refusal = if self.inputs.is_empty() {
            "there is no input"
        } else if !decodes && has_column {
            "`.column()` needs `.schema()`, to decode it with"
        } else if !decodes && (self.input.framing.is_some() || self.nest.is_some() || self.rejects.is_some()) {
            "`.framing()`, `.nest()` and `.rejects()` need `.schema()`"
        } else if self.max_bad_rows.is_some() && on_error == Some(OnError::Fail) {
            "`.max_bad_rows()` needs `.on_error(skip)` or `.on_error(null)`; otherwise the first bad row ends the run"
        } else if !has_column && (self.input.column_encoding.is_some() || decodes && self.input.input_format.is_some())
        {
            "`.column_encoding()` and `.input_format()` need `.column()`, to say where a table has its records"
        } else if has_column && self.input.framing.is_some() {
            "`.framing()` does not apply to `.column()`, whose every value is one record"
        } else if self.keep.iter().enumerate().any(|(at, name)| self.keep[..at].contains(name)) {
            "`.keep()` names a column twice"
        } else if limit == 0 || limit > i32::MAX as usize {
            "`.max_message_size()` must be above 0 and below 2 GiB"
        } else {
            // A record shares 31 bits of offsets with its frame.
            return Ok(limit.min(i32::MAX as usize - 128));
        };
        Err(Error::usage(refusal))
    }

    fn check_registry_options(&self) -> Result<()> {
        let format = self.envelope_format();
        let names_message =
            self.decoder.is_some() || self.decoder_builder().is_some_and(|own| own.options.message.is_some());
        let refusal = if self.decoder_options.is_some() && (self.registry.is_none() || self.decoder.is_some()) {
            "decoder_options is for a scan that has a registry and no decoder"
        } else if self.registry.is_some() && format.is_none() {
            "`.registry()` needs an envelope that names a schema: confluent or glue"
        } else if self.skip_other_types && format.is_none() {
            "`.skip_other_types()` needs `.registry()`, `.envelope(confluent)` or `.envelope(glue)`"
        } else if self.skip_other_types && !names_message {
            "`.skip_other_types()` needs `.message()`, to say which type stays"
        } else if self.headers_column.is_some()
            && (self.column.is_none() || matches!(format, None | Some(EnvelopeFormat::Glue)))
        {
            "`.headers_column()` needs `.column()`, and `.registry()` or `.envelope(confluent)`"
        } else {
            return Ok(());
        };
        Err(Error::usage(refusal))
    }
}
