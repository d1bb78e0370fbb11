//! Reads each row's envelope on the host, before its chunk is decoded.
//!
//! A chunk has few different envelopes, so each is judged once and a row costs one look-up. The decoder is then given the
//! messages where they lie, as spans of the same buffer, and never sees the rows of other types that are to be left out.
//! Protobuf's fields go by number, so one decoder serves every version of the message.

mod headers;
mod writers;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{Array, LargeBinaryArray, UInt32Array};
use arrow_select::take::take;
pub(crate) use headers::HeadersColumn;
use protolane_cuda::heads::HEAD_BYTES;
use protolane_decode::envelope::{EnvelopeFormat, SchemaId};
use protolane_decode::{Cause, Fault, HostRows};
use protolane_parquet::Column;
use protolane_pipeline::{Chunk, Decoded, Failure, Footprint, Lane, Schemas};
pub(crate) use writers::{ChosenColumns, MOST_IDS, Verdict, Writers, envelope_of, too_many_ids};

use super::Tally;
use super::decode::{FixedSchema, Report, StagedChunk};
use super::routes::Route;
use crate::error::Public;
use crate::sources::DeviceRecords;
use crate::{Error, Result, Stats};

/// The envelope of each row of a chunk.
#[derive(Default)]
pub(super) struct RowEnvelopes {
    distinct: Vec<KnownEnvelope>,
    /// Indexes into `distinct`.
    of_row: Vec<u32>,
}

struct KnownEnvelope {
    /// What has been taken off the row, or was in its headers.
    bytes: Vec<u8>,
    id: Option<SchemaId>,
    verdict: Verdict,
    /// Whether its rows may belong to a hold, an earlier or a new one.
    may_be_held: bool,
}

impl RowEnvelopes {
    fn of(&self, row: usize) -> Option<&KnownEnvelope> {
        Some(&self.distinct[*self.of_row.get(row)? as usize])
    }

    pub fn schema_id(&self, row: usize) -> Option<SchemaId> {
        self.of(row)?.id
    }

    /// What goes before the decoder's row to make it whole again.
    pub fn bytes(&self, row: usize) -> &[u8] {
        self.of(row).map_or(&[], |envelope| &envelope.bytes)
    }

    /// The size of all those.
    pub fn bytes_in(&self, rows: Range<usize>) -> usize {
        let places = self.of_row.get(rows).unwrap_or_default();
        places.iter().map(|&place| self.distinct[place as usize].bytes.len()).sum()
    }
}

/// Finds the envelopes of a chunk's rows.
#[derive(Clone)]
pub(crate) struct EnvelopeReader {
    pub format: EnvelopeFormat,
    pub headers: Option<HeadersColumn>,
}

/// The records of a chunk, and the envelopes in its headers.
pub(super) struct WrappedRows {
    /// Only their first bytes, if the records are `on_device`.
    records: HostRows,
    on_device: Option<DeviceRecords>,
    in_headers: Option<LargeBinaryArray>,
}

impl EnvelopeReader {
    /// Records that are on a GPU stay there, if their first bytes hold their envelopes.
    pub(super) fn rows(&self, chunk: &Chunk) -> Result<WrappedRows> {
        if let Some(records) = &chunk.records
            && let Some(on_device) = DeviceRecords::of(records)?
        {
            let in_headers = self.in_headers(chunk)?;
            let wrapped = WrappedRows { records: on_device.heads()?, on_device: Some(on_device), in_headers };
            if (0..chunk.rows).all(|row| self.has_envelope_in_head(&wrapped, row)) {
                return Ok(wrapped);
            }
        }
        self.whole_rows(chunk)
    }

    fn whole_rows(&self, chunk: &Chunk) -> Result<WrappedRows> {
        Ok(WrappedRows { records: records_of(chunk)?, on_device: None, in_headers: self.in_headers(chunk)? })
    }

    fn in_headers(&self, chunk: &Chunk) -> Result<Option<LargeBinaryArray>> {
        let Some(headers) = &self.headers else { return Ok(None) };
        // A later table may lack the column.
        let Some(column) = chunk.kept.get(headers.index) else { return Ok(None) };
        Ok(Some(headers.envelopes(&column.on_host().public()?)?))
    }

    /// Whether the rest of a record would tell no more of its envelope.
    fn has_envelope_in_head(&self, wrapped: &WrappedRows, row: usize) -> bool {
        let Some((head, true)) = wrapped.wrapping(row) else { return true };
        head.len() < HEAD_BYTES as usize || self.format.read(head, |_| {}).is_ok()
    }
}

fn records_of(chunk: &Chunk) -> Result<HostRows> {
    let records = chunk.records.as_ref().ok_or_else(|| Error::usage("the input has no records"))?;
    HostRows::new(&records.on_host().public()?).public()
}

/// A header that has no schema id is passed over, since the value may have one.
fn starts_with_id(header: &[u8]) -> bool {
    EnvelopeFormat::Confluent(Default::default()).schema_id(header).is_ok()
}

impl WrappedRows {
    /// The bytes that start with a row's envelope, and whether those are the record's own. `None` for a null record.
    #[inline]
    pub fn wrapping(&self, row: usize) -> Option<(&[u8], bool)> {
        let record = self.records.get(row)?;
        match &self.in_headers {
            Some(headers) if headers.is_valid(row) && starts_with_id(headers.value(row)) => {
                Some((headers.value(row), false))
            }
            _ => Some((record, true)),
        }
    }
}

/// Visits the first `most` records of a chunk as its decoder will be given them, without those of other types. One that is
/// known to be bad is a null. `unwrapping` takes the envelopes off, unless the decoder does.
pub(super) fn own_messages(
    chunk: &Chunk,
    unwrapping: Option<(&EnvelopeReader, &Writers)>,
    most: usize,
    mut visit: impl FnMut(Option<&[u8]>),
) -> Result<()> {
    let is_whole = |row: usize| chunk.provenance.damage(row).is_none();
    let Some((reader, writers)) = unwrapping else {
        let records = records_of(chunk)?;
        (0..chunk.rows.min(most)).for_each(|row| visit(records.get(row).filter(|_| is_whole(row))));
        return Ok(());
    };
    let (wrapped, format, mut left) = (reader.whole_rows(chunk)?, reader.format, most);
    for row in 0..chunk.rows {
        let mut message = None;
        if let Some((bytes, is_in_record)) = wrapped.wrapping(row).filter(|_| is_whole(row))
            && let (Ok((id, _)), Ok(end)) = (format.schema_id(bytes), format.read(bytes, |_| {}))
        {
            match writers.judge(id, format.indexes(bytes).map_err(|fault| fault.cause.to_string())) {
                Verdict::Ours => message = if is_in_record { Some(&bytes[end..]) } else { wrapped.records.get(row) },
                Verdict::OtherType(_) | Verdict::Elsewhere(_) => continue,
                Verdict::Bad(_) | Verdict::Unknown(_) | Verdict::Fatal(_) => {}
            }
        }
        visit(message);
        left -= 1;
        if left == 0 {
            break;
        }
    }
    Ok(())
}

/// Decodes the rows whose envelopes name the decoder's message.
pub(super) struct Enveloped {
    pub decoding: FixedSchema,
    pub reader: EnvelopeReader,
    /// `None` when the decoder checks the envelopes itself, and only their ids are wanted here.
    pub writers: Option<Writers>,
    pub skips_other_types: bool,
    pub route: Option<Route>,
    pub tally: Arc<Tally>,
}

pub(super) struct EnvelopedChunk {
    /// `None` if no row is left for the decoder.
    staged: Option<StagedChunk>,
    /// The rows that the decoder has, unless it has all.
    given: Option<Vec<u32>>,
    /// The row at which the scan must end, and why.
    fatal: Option<(usize, Error)>,
}

/// What the envelopes make of a chunk.
#[derive(Default)]
struct Sorted {
    envelopes: RowEnvelopes,
    /// The rows for the decoder, and where each one's message starts.
    rows: Vec<u32>,
    starts: Vec<u32>,
    /// By their places in `rows`.
    damaged: Vec<(usize, String)>,
    /// In a survey, the rows of each envelope that names a message.
    routed: Vec<Vec<u32>>,
    fatal: Option<(usize, Error)>,
}

impl Enveloped {
    /// `start` is as much of an envelope as could be read, and `fault` says why not more.
    fn judge(&self, start: &[u8], fault: Option<Fault>) -> KnownEnvelope {
        let format = self.reader.format;
        let id = format.schema_id(start).ok().map(|(id, _)| id);
        if let Some(id) = id.filter(|_| self.writers.as_ref().is_none_or(|writers| !writers.has_registry())) {
            self.tally.add_unchecked_id(id);
        }
        if matches!(id, Some(SchemaId::Guid(_))) && self.decoding.kept.loses_guids() {
            self.tally
                .warn_of_input("_schema_id".into(), "is null where a row has a GUID; `.keep(_schema_guid)` gives that");
        }
        let Some(writers) = &self.writers else {
            return KnownEnvelope { bytes: Vec::new(), id, verdict: Verdict::Ours, may_be_held: false };
        };
        let indexes = fault.map_or_else(|| format.indexes(start), Err);
        let indexes = indexes.map_err(|fault| fault.cause.to_string());
        let verdict = match (id, &self.route) {
            (Some(id), Some(route)) => route.judge(id, indexes, writers),
            (Some(id), None) => writers.judge(id, indexes),
            (None, _) => self.without_message(Verdict::Bad(indexes.err().unwrap_or(Cause::ShortEnvelope.to_string()))),
        };
        let was_unknown = |(id, route): (SchemaId, &Route)| route.router.unknown_rows.has_held(id);
        let may_be_held =
            matches!(verdict, Verdict::Unknown(_)) || id.zip(self.route.as_ref()).is_some_and(was_unknown);
        KnownEnvelope { bytes: start.to_vec(), id, verdict, may_be_held }
    }

    /// Notes a row whose schema is unknown. If that was so only for an earlier run, it gives the verdict of that run.
    #[cold]
    fn verdict_of_hold(&self, envelope: &KnownEnvelope, chunk: &Chunk, row: usize) -> Option<Verdict> {
        let (unknown_rows, id) = (&self.route.as_ref()?.router.unknown_rows, envelope.id?);
        let origin = chunk.provenance.locate(row);
        if matches!(envelope.verdict, Verdict::Unknown(_)) {
            unknown_rows.note(id, &origin);
            return None;
        }
        let cause = format!(
            "the row's schema {id} was not registered when an unfinished run began to write its input, so the row stays a bad one"
        );
        unknown_rows.is_held(id, &origin).then(|| self.without_message(Verdict::Bad(cause)))
    }

    /// In a routed run, the rows that name no message are the survey's.
    fn without_message(&self, verdict: Verdict) -> Verdict {
        if self.route.as_ref().is_some_and(|route| route.own.is_some()) { Verdict::Elsewhere(None) } else { verdict }
    }

    /// For a survey, counts the rows that have each envelope.
    fn count_routed(&self, chunk: &Chunk, sorted: &Sorted) {
        let Some(route) = &self.route else { return };
        for (envelope, rows) in sorted.envelopes.distinct.iter().zip(&sorted.routed) {
            if let (Verdict::Elsewhere(Some(message)), Some(id)) = (&envelope.verdict, envelope.id)
                && !rows.is_empty()
            {
                route.router.count(message, id, rows, &chunk.provenance);
                self.tally.add_batch(&Stats::default(), rows.len() as u64);
            }
        }
    }

    fn sort(&self, chunk: &Chunk, wrapped: &WrappedRows) -> Sorted {
        const NO_ENVELOPE: u32 = 0;
        let (format, mut sorted) = (self.reader.format, Sorted::default());
        let RowEnvelopes { distinct, of_row } = &mut sorted.envelopes;
        let verdict = self.without_message(Verdict::Ours);
        distinct.push(KnownEnvelope { bytes: Vec::new(), id: None, verdict, may_be_held: false });
        for list in [&mut *of_row, &mut sorted.rows, &mut sorted.starts] {
            list.reserve(chunk.rows);
        }
        // Whole envelopes, and the starts of broken ones.
        let mut known: [HashMap<&[u8], u32, foldhash::fast::RandomState>; 2] = Default::default();
        let mut earlier_damage = chunk.provenance.damaged.iter().peekable();
        for row in 0..chunk.rows {
            let mut damage = earlier_damage.next_if(|(index, _)| *index == row).map(|(_, cause)| cause.clone());
            let (mut place, mut message_start) = (NO_ENVELOPE, 0);
            if let (Some((bytes, is_in_record)), None) = (wrapped.wrapping(row), &damage) {
                let (end, fault) = match format.read(bytes, |_| {}) {
                    Ok(end) => (end, None),
                    Err(fault) => (format.schema_id(bytes).map_or(bytes.len().min(2), |(_, end)| end), Some(fault)),
                };
                place = *known[usize::from(fault.is_some())].entry(&bytes[..end]).or_insert_with(|| {
                    distinct.push(self.judge(&bytes[..end], fault));
                    distinct.len() as u32 - 1
                });
                message_start = if is_in_record { end as u32 } else { 0 };
            }
            let envelope = &distinct[place as usize];
            let of_hold = if envelope.may_be_held { self.verdict_of_hold(envelope, chunk, row) } else { None };
            match of_hold.as_ref().unwrap_or(&envelope.verdict) {
                Verdict::Ours => {}
                Verdict::Elsewhere(None) => continue,
                Verdict::Elsewhere(Some(_)) => {
                    sorted.routed.resize_with(distinct.len(), Vec::new);
                    sorted.routed[place as usize].push(row as u32);
                    continue;
                }
                Verdict::OtherType(_) if self.skips_other_types => continue,
                Verdict::OtherType(cause) => {
                    damage = Some(format!("{cause}; `.skip_other_types()` leaves such rows out"))
                }
                Verdict::Bad(cause) | Verdict::Unknown(cause) => damage = Some(cause.clone()),
                Verdict::Fatal(error) => {
                    sorted.fatal = Some((row, error.clone().at(&chunk.provenance.locate(row))));
                    break;
                }
            }
            if let Some(cause) = damage {
                sorted.damaged.push((sorted.rows.len(), cause));
            }
            of_row.push(place);
            sorted.rows.push(row as u32);
            sorted.starts.push(message_start);
        }
        sorted
    }

    /// The chunk for the decoder: the messages of some rows, which must be one or more.
    fn unwrap(mut chunk: Chunk, wrapped: &WrappedRows, sorted: &mut Sorted) -> Result<Chunk> {
        chunk.records = Some(match &wrapped.on_device {
            Some(records) => records.tails(&sorted.rows, &sorted.starts)?,
            None => Column::Host(wrapped.records.tails(&sorted.rows, &sorted.starts)),
        });
        if sorted.rows.len() < chunk.rows {
            let rows = UInt32Array::from(sorted.rows.clone());
            for column in &mut chunk.kept {
                *column = Column::Host(take(&column.on_host().public()?, &rows, None).public()?);
            }
            (chunk.provenance, chunk.rows) = (chunk.provenance.places_at(&sorted.rows), sorted.rows.len());
        }
        chunk.provenance.damaged = std::mem::take(&mut sorted.damaged);
        chunk.bytes += chunk.provenance.damage_bytes() + 4 * size_of::<u32>() * chunk.rows;
        Ok(chunk)
    }
}

impl Schemas for Enveloped {
    type Staged = EnvelopedChunk;
    type Report = Report;

    fn stage(
        &self,
        mut chunk: Chunk,
        lane: &Lane,
        gpu: Option<usize>,
    ) -> std::result::Result<(EnvelopedChunk, Footprint), Failure> {
        let (wrapped, all_rows) = (self.reader.rows(&chunk)?, chunk.rows);
        let mut sorted = tracing::info_span!("envelopes").in_scope(|| self.sort(&chunk, &wrapped));
        self.count_routed(&chunk, &sorted);
        let (mut staged, mut footprint) = (None, Footprint::default());
        if !sorted.rows.is_empty() {
            if self.writers.is_some() {
                chunk = Self::unwrap(chunk, &wrapped, &mut sorted)?;
            }
            let (own, bytes) = self.decoding.stage_unwrapped(chunk, sorted.envelopes, lane, gpu)?;
            (staged, footprint) = (Some(own), bytes);
        }
        let given = Some(sorted.rows).filter(|rows| rows.len() < all_rows);
        Ok((EnvelopedChunk { staged, given, fatal: sorted.fatal }, footprint))
    }

    fn decode(
        &self,
        chunk: &EnvelopedChunk,
        mut rows: Range<usize>,
        lane: &Lane,
    ) -> std::result::Result<Decoded<Report>, Failure> {
        let nothing = |covered, failure| Decoded {
            covered,
            table: None,
            footprint: Footprint::default(),
            report: Report::default(),
            failure,
        };
        match &chunk.fatal {
            Some((row, error)) if *row <= rows.start => return Ok(nothing(0, Some(error.clone().into()))),
            Some((row, _)) => rows.end = rows.end.min(*row),
            None => {}
        }
        let place = |row: usize| match &chunk.given {
            Some(given) => given.partition_point(|&own| (own as usize) < row),
            None => row,
        };
        let places = place(rows.start)..place(rows.end);
        let mut decoded = match &chunk.staged {
            Some(staged) if !places.is_empty() => self.decoding.decode(staged, places.clone(), lane)?,
            _ => nothing(0, None),
        };
        if let Some(given) = &chunk.given {
            // The batch also covers the rows of other types, up to the next row that the decoder has.
            let next = places.start + decoded.covered;
            let covered = if next < places.end { given[next] as usize - rows.start } else { rows.len() };
            decoded.report.stats.other_types = (covered - decoded.covered) as u64;
            decoded.covered = covered;
        }
        Ok(decoded)
    }

    fn changes_rows(&self) -> bool {
        self.decoding.changes_rows()
    }

    fn report(&self, report: Report) -> std::result::Result<(), Failure> {
        self.decoding.report(report)
    }
}
