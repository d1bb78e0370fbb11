//! Takes a scan's columns from its registry: those of the newest version of the rows' message.

use std::collections::HashMap;

use protolane_decode::envelope::{EnvelopeFormat, SchemaId};
use protolane_io::StopFlag;
use protolane_pipeline::{Chunk, Source};
use protolane_plan::{MessageIndexes, Options, abridged};

use super::Decoders;
use super::bad_rows::Rejected;
use super::envelopes::{EnvelopeReader, envelope_of};
use super::open::Shared;
use super::peek::peek;
use crate::registry::{NO_COLUMNS, Registered};
use crate::{Decoder, DecoderBuilder, Error, Registry, Result, Schema};

/// How far the first row of the message is looked for.
const MOST_PEEKED_BYTES: usize = 64 << 20;
const MOST_PEEKED_IDS: usize = 1000;

pub(super) struct NewestDecoder {
    /// The same rows as before.
    pub source: Box<dyn Source>,
    pub decoder: Decoder,
    pub id: Option<SchemaId>,
    pub warning: Option<String>,
}

/// `row` is the schema of the first row that holds the message, if that is known.
pub(super) fn newest_decoder(
    mut source: Box<dyn Source>,
    registry: &Registry,
    mut options: DecoderBuilder,
    mut row: Option<SchemaId>,
    reader: &EnvelopeReader,
    Shared { resources, stop, .. }: &Shared,
    of_stream: Option<&Decoders>,
) -> Result<NewestDecoder> {
    if let Some((decoder, id)) = of_stream.and_then(Decoders::chosen) {
        return Ok(NewestDecoder { source, decoder, id, warning: None });
    }
    if row.is_none() && registry.catalog().needs_a_row(options.options.message.as_deref()) {
        let most_bytes = MOST_PEEKED_BYTES.min(resources.memory_limit.map_or(usize::MAX, |limit| limit / 8));
        let mut search = Search::new(registry.clone(), reader.clone(), options.options.clone(), stop.clone());
        (source, search) = peek(source, most_bytes, stop, search, Search::look_at)?;
        let (id, message) = search.outcome()?;
        (row, options.options.message) = (Some(id), Some(message));
    }
    let newest = registry.newest(options.options.message.as_deref(), row)?;
    options.schema = Schema::of_pool(newest.pool);
    options.options.envelope = envelope_of(reader.format);
    let decoder = options.build()?;
    if let Some(decoders) = of_stream {
        decoders.choose(decoder.clone(), newest.id);
    }
    Ok(NewestDecoder { source, decoder, id: newest.id, warning: newest.warning })
}

/// Looks for the first row that holds the wanted message or, if none is named, any message.
struct Search {
    registry: Registry,
    reader: EnvelopeReader,
    options: Options,
    stop: StopFlag,
    /// Those of each protobuf schema that was met.
    messages: HashMap<SchemaId, Option<MessageIndexes>>,
    /// A schema's id, and a message's full name.
    found: Option<(SchemaId, String)>,
    /// The messages that the first rows held instead.
    met: Vec<String>,
    /// The first row that held none.
    first_bad_row: Option<Rejected>,
}

impl Search {
    fn new(registry: Registry, reader: EnvelopeReader, options: Options, stop: StopFlag) -> Self {
        let (messages, met) = (HashMap::new(), Vec::new());
        Self { registry, reader, options, stop, messages, found: None, met, first_bad_row: None }
    }

    /// Says whether the search is over.
    fn look_at(&mut self, chunk: &Chunk) -> Result<bool> {
        let wrapped = self.reader.rows(chunk)?;
        for row in 0..chunk.rows {
            let Some((bytes, _)) = wrapped.wrapping(row) else { continue };
            let held = match chunk.provenance.damage(row) {
                Some(cause) => Err(cause.to_owned()),
                None => self.message_of(bytes)?,
            };
            match held {
                Ok((id, name)) if self.is_wanted(&name) => self.found = Some((id, name)),
                Ok((_, other)) if self.met.len() < 5 && !self.met.contains(&other) => self.met.push(other),
                Err(cause) if self.first_bad_row.is_none() => {
                    self.first_bad_row =
                        Some(Rejected::new(&chunk.provenance, row, bytes.to_vec(), false).because(cause));
                }
                _ => {}
            }
            if self.found.is_some() || self.messages.len() > MOST_PEEKED_IDS {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Or, in the inner error, why the row has no message.
    fn message_of(&mut self, row: &[u8]) -> Result<std::result::Result<(SchemaId, String), String>> {
        let format = self.reader.format;
        let id = match format.schema_id(row) {
            Ok((id, _)) => id,
            Err(fault) => return Ok(Err(fault.cause.to_string())),
        };
        if !self.messages.contains_key(&id) {
            let mut messages = None;
            if let Registered::Protobuf(pool) = self.registry.catalog().look_up(id, &self.stop)? {
                let wanted = pool.full_name(self.options.message.as_deref()).unwrap_or_default();
                let counting = self.options.confluent_indexes;
                messages = Some(MessageIndexes::of_main_file(&pool, wanted, envelope_of(format), counting));
            }
            self.messages.insert(id, messages);
        }
        let Some(messages) = &self.messages[&id] else {
            return Ok(Err(format!("{} has no protobuf schema {id}", self.registry.catalog().name())));
        };
        Ok(match format.indexes(row).ok().and_then(|indexes| messages.message_at(&indexes)) {
            Some(name) => Ok((id, name.to_owned())),
            None if format == EnvelopeFormat::Glue => Err(format!("a message index does not fit schema {id}")),
            None => Err(format!("message indexes do not fit schema {id}, as `.confluent_indexes()` counts them")),
        })
    }

    fn is_wanted(&self, full_name: &str) -> bool {
        let Some(name) = &self.options.message else { return true };
        full_name == name.trim_start_matches('.') || full_name.ends_with(&format!(".{name}"))
    }

    fn outcome(self) -> Result<(SchemaId, String)> {
        if let Some(found) = self.found {
            return Ok(found);
        }
        if self.met.is_empty() {
            return Err(match self.first_bad_row {
                Some(row) => row.describe(&Decoder::of_any_message(self.reader.format)?),
                None => Error::usage(format!("the input has no records, so {NO_COLUMNS}")),
            });
        }
        let (wanted, met) = (self.options.message.unwrap_or_default(), abridged(self.met.iter().map(String::as_str)));
        Err(Error::usage(format!("none of the first rows holds `{wanted}` (found: {met})"))
            .with_hint(Some(format!("if later rows do, {NO_COLUMNS}"))))
    }
}
