//! Decodes a scan's first records before it starts, for the keys of pivots that name none.

use std::ops::Range;

use arrow_array::builder::LargeBinaryBuilder;
use protolane_decode::{DecodeError, HostRows};
use protolane_pipeline::{Chunk, Source};
use protolane_shape::{KeySearch, ShapeError, Steps};

use crate::Result;
use crate::error::{IntoError, Public};
use crate::scan::envelopes::own_messages;
use crate::scan::open::Shared;
use crate::scan::peek::peek;
use crate::scan::run::Decoding;

const SAMPLED_RECORDS: usize = 10_000;
/// They are held until the scan has started, so that a pipe can be sampled too.
const MOST_SAMPLED_BYTES: usize = 512 << 20;

/// Gives every step its keys. The source that comes back has the same rows as before.
pub(in crate::scan) fn find_keys(
    steps: &mut Steps,
    mut source: Box<dyn Source>,
    mut decoding: Decoding,
    Shared { resources, tally, stop, .. }: &Shared,
) -> Result<(Box<dyn Source>, Decoding)> {
    let most_bytes = MOST_SAMPLED_BYTES.min(resources.memory_limit.map_or(usize::MAX, |limit| limit / 8));
    while let Some(search) = KeySearch::next(steps, decoding.decoder.fields()).public()? {
        let mut sample = Sample { decoding, search, records: 0, bytes: 0, has_failed: false };
        (source, sample) = peek(source, most_bytes, stop, sample, Sample::look_at)?;
        if sample.bytes >= most_bytes && sample.records < SAMPLED_RECORDS {
            let (option, records, size) = (sample.search.option(), sample.records, most_bytes >> 20);
            tally.add_warning(Some(format!(
                "{option} took its keys from only the first {records} records, which fill the {size} MiB that are looked at"
            )));
        }
        (*steps, decoding) = (sample.search.finish(), sample.decoding);
    }
    Ok((source, decoding))
}

struct Sample {
    decoding: Decoding,
    search: KeySearch,
    /// Those that have been looked at.
    records: usize,
    bytes: usize,
    /// Whether it has come to the bad row that will end the scan.
    has_failed: bool,
}

impl Sample {
    /// Says whether the search is over.
    fn look_at(&mut self, chunk: &Chunk) -> Result<bool> {
        let mut messages = LargeBinaryBuilder::new();
        let wanted = SAMPLED_RECORDS - self.records;
        let unwrapping = self.decoding.reader.as_ref().zip(self.decoding.writers.as_ref());
        own_messages(chunk, unwrapping, wanted, |message| messages.append_option(message))?;
        let messages = HostRows::new(&messages.finish()).public()?;
        (self.records, self.bytes) = (self.records + messages.len(), self.bytes + chunk.bytes);

        let mut start = 0;
        while start < messages.len() && !self.has_failed {
            let batch = self.decoding.decoder.0.cpu.next_batch(&messages, start);
            self.search_in(&messages, batch.clone())?;
            start = batch.end;
        }
        Ok(self.records == SAMPLED_RECORDS || self.has_failed)
    }

    /// Bad rows give no keys. The scan itself reports them.
    fn search_in(&mut self, messages: &HostRows, rows: Range<usize>) -> Result<()> {
        if rows.is_empty() || self.has_failed {
            return Ok(());
        }
        let decoder = &self.decoding.decoder.0.cpu;
        let most_bytes = if rows.len() == 1 { decoder.row_bytes } else { decoder.batch_bytes };
        match decoder.decode(messages, rows.clone()) {
            Ok(decoded) => match self.search.look_at(decoded.rows, most_bytes) {
                Err(ShapeError::TooLarge) => {}
                outcome => return outcome.public(),
            },
            Err(DecodeError::TooLarge(_)) => {}
            Err(DecodeError::BadRow { row, .. }) => {
                self.search_in(messages, rows.start..row)?;
                self.has_failed = true;
                return Ok(());
            }
            Err(error) => return Err(error.into_error()),
        }
        if rows.len() > 1 {
            let middle = rows.start + rows.len() / 2;
            self.search_in(messages, rows.start..middle)?;
            self.search_in(messages, middle..rows.end)?;
        }
        Ok(())
    }
}
