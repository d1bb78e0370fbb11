//! Judges an envelope by the schema that its row was written with.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use protolane_decode::envelope::{EnvelopeFormat, SchemaId};
use protolane_io::StopFlag;
use protolane_pipeline::lock;
use protolane_plan::{Conflict, Envelope, MessageIndexes, Options, Pool, abridged};

use crate::error::Public;
use crate::registry::Registered;
use crate::scan::{Decoders, Tally};
use crate::{Decoder, Error, ErrorKind, Registry, Result, Schema};

/// Bytes that only look like envelopes would otherwise make a request for each row.
pub(crate) const MOST_IDS: usize = 10_000;

/// What an envelope says of its row.
#[derive(Clone)]
pub(crate) enum Verdict {
    /// It holds the message that is being decoded.
    Ours,
    /// It holds another, which this names.
    OtherType(String),
    /// Another scan of a routed run takes it. The survey has the name of its message here.
    Elsewhere(Option<Arc<str>>),
    /// It is a bad row, for this cause.
    Bad(String),
    /// As `Bad`, in a survey, where the cause is that the registry does not have its schema yet.
    Unknown(String),
    /// The scan cannot go on from it.
    Fatal(Error),
}

pub(crate) fn too_many_ids() -> Verdict {
    let cause = format!("the rows have more than {MOST_IDS} schema ids. Do they really have envelopes?");
    Verdict::Fatal(Error::new(ErrorKind::Data, cause))
}

enum Writer {
    Protobuf { messages: Box<MessageIndexes>, conflict: Option<Conflict>, warning: Option<String> },
    OtherFormat(String),
    Unknown,
}

type WriterCell = Arc<OnceLock<Result<Writer>>>;

/// How a registry came to give the columns. It is empty if a schema of the user's does.
#[derive(Default)]
pub(crate) struct ChosenColumns {
    pub id: Option<SchemaId>,
    /// The message as the user named it.
    pub message: Option<String>,
    /// Those of a stream, whose columns follow the newest version.
    pub decoders: Option<Arc<Decoders>>,
}

pub(crate) struct Writers {
    format: EnvelopeFormat,
    /// What is being decoded, and its message's full name.
    schema: Schema,
    options: Options,
    message: String,
    /// The end of that name, if the message was chosen among all of a registry by no more than that.
    short_name: Option<String>,
    /// Where the columns come from, in words.
    columns: String,
    registry: Option<Registry>,
    decoders: Option<Arc<Decoders>>,
    /// With no registry, each row is taken to be written with the reader's own schema.
    own: Writer,
    by_id: Mutex<HashMap<SchemaId, WriterCell>>,
    tally: Arc<Tally>,
    stop: StopFlag,
}

impl Writers {
    pub fn new(
        format: EnvelopeFormat,
        decoder: &Decoder,
        registry: Option<Registry>,
        chosen: ChosenColumns,
        tally: Arc<Tally>,
        stop: StopFlag,
    ) -> Result<Self> {
        let (schema, options) = (decoder.schema().clone(), decoder.options().options.clone());
        let message = schema.0.full_name(options.message.as_deref()).public()?.to_owned();
        let messages = MessageIndexes::around(&schema.0, &message, envelope_of(format), options.confluent_indexes);
        let own = Writer::Protobuf { messages: Box::new(messages), conflict: None, warning: None };
        let columns = chosen.id.map_or("`.schema()`".into(), |id| format!("schema {id}"));
        let short_name = chosen.message.filter(|name| name.trim_start_matches('.') != message);
        Ok(Self {
            format,
            schema,
            options,
            message,
            short_name,
            columns,
            registry,
            decoders: chosen.decoders,
            own,
            by_id: Mutex::default(),
            tally,
            stop,
        })
    }

    pub fn has_registry(&self) -> bool {
        self.registry.is_some()
    }

    /// `indexes` is the cause, if they cannot be read.
    pub fn judge(&self, id: SchemaId, indexes: std::result::Result<Vec<u32>, String>) -> Verdict {
        let Some(registry) = &self.registry else { return self.verdict(&self.own, id, indexes) };
        let mut by_id = lock(&self.by_id);
        if by_id.len() >= MOST_IDS && !by_id.contains_key(&id) {
            return too_many_ids();
        }
        let cell = by_id.entry(id).or_default().clone();
        drop(by_id);
        // Lanes that meet an id at the same time wait here for one request.
        match cell.get_or_init(|| self.look_up(registry, id)) {
            Ok(writer) => self.verdict(writer, id, indexes),
            Err(error) => Verdict::Fatal(error.clone()),
        }
    }

    fn look_up(&self, registry: &Registry, id: SchemaId) -> Result<Writer> {
        Ok(match registry.catalog().look_up(id, &self.stop)? {
            Registered::Protobuf(pool) => {
                if let Some(decoders) = self.decoders.as_ref().filter(|_| pool.declares(&self.message)) {
                    decoders.check(registry, &self.message, id)?;
                }
                self.compare(&pool, id)?
            }
            Registered::OtherFormat(format) => Writer::OtherFormat(format),
            Registered::Nothing => Writer::Unknown,
        })
    }

    fn compare(&self, writer: &Pool, id: SchemaId) -> Result<Writer> {
        let (envelope, counting) = (envelope_of(self.format), self.options.confluent_indexes);
        let messages = Box::new(MessageIndexes::of_main_file(writer, &self.message, envelope, counting));
        let differences = self.schema.0.differences(&self.options, writer).public()?.unwrap_or_default();
        let (columns, mut warnings) = (&self.columns, Vec::new());
        if !differences.lacking.is_empty() {
            let names = abridged(differences.lacking.iter().map(String::as_str));
            warnings.push(format!("schema {id} has fields that {columns} lacks, so they are left out: {names}"));
        }
        if !differences.doubts.is_empty() {
            let doubts = abridged(differences.doubts.iter().map(String::as_str));
            warnings.push(format!("rows of schema {id} may change their meaning in {columns}, where {doubts}"));
        }
        let warning = Some(warnings.join("; ")).filter(|all| !all.is_empty());
        Ok(Writer::Protobuf { messages, conflict: differences.conflict, warning })
    }

    fn verdict(&self, writer: &Writer, id: SchemaId, indexes: std::result::Result<Vec<u32>, String>) -> Verdict {
        const COUNTING: &str = "; `.confluent_indexes()` says how the producer wrote them";
        let (wanted, advice) = (&self.message, if self.format == EnvelopeFormat::Glue { "" } else { COUNTING });
        let (messages, conflict, warning) = match (writer, &self.registry) {
            (Writer::Protobuf { messages, conflict, warning }, _) => (messages, conflict, warning),
            (Writer::OtherFormat(format), _) => {
                return Verdict::OtherType(format!("the row's schema {id} is {format}, not protobuf"));
            }
            (Writer::Unknown, registry) => {
                let place = registry.as_ref().map(|registry| registry.catalog().name()).unwrap_or_default();
                return Verdict::Bad(format!("the row's schema {id} is not in {place}"));
            }
        };
        let indexes = match indexes {
            Ok(indexes) => indexes,
            Err(cause) => return Verdict::Bad(format!("{cause}{advice}")),
        };
        match messages.message_at(&indexes) {
            Some(name) if name == wanted => {}
            Some(name)
                if self.short_name.as_ref().is_some_and(|short| format!(".{name}").ends_with(&format!(".{short}"))) =>
            {
                return Verdict::Fatal(Error::usage(format!(
                    "`.message()` fits both {wanted} and {name}; give one in full"
                )));
            }
            Some(name) => return Verdict::OtherType(format!("the row holds {name} (schema {id}), not {wanted}")),
            None if self.has_registry() => {
                return Verdict::Bad(format!("schema {id} has no message with the indexes {indexes:?}{advice}"));
            }
            None => {
                let lacking = format!("a message that this schema lacks (schema {id}, indexes {indexes:?})");
                return Verdict::OtherType(format!("the row holds {lacking}, not {wanted}"));
            }
        }
        if let Some(conflict) = conflict {
            return Verdict::Fatal(self.incompatible(id, conflict));
        }
        if let Some(warning) = warning.clone().or_else(|| messages.ambiguity().filter(|_| self.has_registry())) {
            self.tally.warn_of_schema(id, warning);
        }
        Verdict::Ours
    }

    fn incompatible(&self, id: SchemaId, Conflict { path, number, written, read }: &Conflict) -> Error {
        let message = format!(
            "the type of {}.{path} (number {number}) has changed incompatibly: it is `{written}` in the row's schema {id}, \
             and `{read}` in {}, which gives the columns",
            self.message, self.columns
        );
        Error::new(ErrorKind::Schema, message)
            .with_hint(Some("leave the field out with `.select()`, or give a `.schema()` whose type holds both"))
    }
}

pub(crate) fn envelope_of(format: EnvelopeFormat) -> Envelope {
    if format == EnvelopeFormat::Glue { Envelope::Glue } else { Envelope::Confluent }
}
