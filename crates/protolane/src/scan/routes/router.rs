//! Names the message of each envelope, and counts the rows of each input by those names.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, OnceLock};

use protolane_decode::envelope::{EnvelopeFormat, SchemaId};
use protolane_io::{Provenance, StopFlag};
use protolane_pipeline::lock;
use protolane_plan::{ConfluentIndexes, MessageIndexes};

use super::hold::UnknownRows;
use crate::registry::Registered;
use crate::scan::envelopes::{MOST_IDS, Verdict, envelope_of, too_many_ids};
use crate::{Registry, Schema};

/// The messages of a schema, or else what becomes of its rows.
type Messages = Result<(Schema, MessageIndexes), Verdict>;

/// Where the names come from.
pub(super) enum Names {
    Registry(Registry),
    Schema(Schema),
}

/// The rows that one input has of one message.
#[derive(Clone, Copy)]
pub(super) struct Found {
    pub rows: u64,
    /// The number of the first, and its schema.
    pub first: (u64, SchemaId),
}

/// By the message's full name, and then by the input's name.
pub(super) type Census = BTreeMap<Arc<str>, BTreeMap<Arc<str>, Found>>;

/// All scans of a routed run share one, so that they agree on whose each row is.
pub(crate) struct Router {
    names: Names,
    format: EnvelopeFormat,
    counting: Option<ConfluentIndexes>,
    by_id: Mutex<HashMap<SchemaId, Arc<OnceLock<Messages>>>>,
    census: Mutex<Census>,
    pub unknown_rows: UnknownRows,
}

impl Router {
    pub(super) fn new(names: Names, format: EnvelopeFormat, counting: Option<ConfluentIndexes>) -> Self {
        let (by_id, census, unknown_rows) = Default::default();
        Self { names, format, counting, by_id, census, unknown_rows }
    }

    /// The full name of an envelope's message, or else what becomes of its row.
    pub fn message_of(&self, id: SchemaId, indexes: &Result<Vec<u32>, String>) -> Result<Arc<str>, Verdict> {
        let mut by_id = lock(&self.by_id);
        if by_id.len() >= MOST_IDS && !by_id.contains_key(&id) {
            return Err(too_many_ids());
        }
        let cell = by_id.entry(id).or_default().clone();
        drop(by_id);
        let (schema, messages) = cell.get_or_init(|| self.look_up(id)).as_ref().map_err(Verdict::clone)?;
        let indexes = indexes.as_ref().map_err(|cause| Verdict::Bad(cause.clone()))?;
        match messages.message_at(indexes) {
            Some(name) if schema.0.full_name(Some(&format!(".{name}"))).is_ok() => Ok(name.into()),
            Some(name) => Err(Verdict::Bad(format!(
                "the indexes name {name}, the entry of a map; `.confluent_indexes()` says how the producer wrote them"
            ))),
            None => Err(Verdict::Bad(format!("schema {id} has no message with the indexes {indexes:?}"))),
        }
    }

    fn look_up(&self, id: SchemaId) -> Messages {
        let of_schema = |schema: Schema| {
            let messages = MessageIndexes::of_main_file(&schema.0, "", envelope_of(self.format), self.counting);
            (schema, messages)
        };
        let catalog = match &self.names {
            Names::Schema(schema) => return Ok(of_schema(schema.clone())),
            Names::Registry(registry) => registry.catalog(),
        };
        match catalog.look_up(id, &StopFlag::default()).map_err(Verdict::Fatal)? {
            Registered::Protobuf(pool) => Ok(of_schema(Schema::of_pool(pool))),
            Registered::OtherFormat(format) => {
                Err(Verdict::OtherType(format!("the row's schema {id} is {format}, not protobuf")))
            }
            Registered::Nothing => Err(Verdict::Unknown(format!("the row's schema {id} is not in {}", catalog.name()))),
        }
    }

    /// Counts the `rows` of a chunk, which are in order and have one envelope.
    pub fn count(&self, message: &Arc<str>, id: SchemaId, mut rows: &[u32], provenance: &Provenance) {
        let mut census = lock(&self.census);
        let inputs = census.entry(message.clone()).or_default();
        while let Some(&row) = rows.first() {
            let origin = provenance.locate(row as usize);
            let next = provenance.origins.get(provenance.origins.partition_point(|own| own.index <= origin.index));
            let count = next.map_or(rows.len(), |next| rows.partition_point(|&row| (row as usize) < next.index));
            let found = inputs.entry(origin.head.name.clone()).or_insert(Found { rows: 0, first: (origin.row, id) });
            found.rows += count as u64;
            found.first = found.first.min((origin.row, id));
            rows = &rows[count..];
        }
    }

    pub(super) fn take_census(&self) -> Census {
        std::mem::take(&mut lock(&self.census))
    }
}
