//! Leaves out the rows that belong to other shards.

use arrow_array::UInt32Array;
use arrow_select::take::take;
use protolane_decode::HostRows;
use protolane_io::{Share, Step};
use protolane_parquet::Column;
use protolane_pipeline::{Chunk, Failure, Lane, Source, Split, SplitReader, Wanted};

use crate::Result;
use crate::error::Public;

pub(crate) struct Sharded {
    pub source: Box<dyn Source>,
    /// What to take of every input, in place of each one's own share.
    pub share: Option<Share>,
}

impl Source for Sharded {
    fn next_split(&mut self, chunk_bytes: usize) -> std::result::Result<Option<Split>, Failure> {
        let Some(split) = self.source.next_split(chunk_bytes)? else { return Ok(None) };
        Ok(Some(Split { reader: Box::new(ShardReader { reader: split.reader, share: self.share.clone() }), ..split }))
    }
}

struct ShardReader {
    reader: Box<dyn SplitReader>,
    share: Option<Share>,
}

impl ShardReader {
    /// The indexes of the shard's rows, or `None` if that is all of them.
    fn own_rows(&self, chunk: &Chunk) -> Option<Vec<u32>> {
        let origins = &chunk.provenance.origins;
        let shares = origins.iter().map(|origin| self.share.as_ref().unwrap_or(&origin.head.share));
        if shares.clone().all(Share::is_whole) {
            return None;
        }
        let mut own = Vec::new();
        for (at, (origin, share)) in origins.iter().zip(shares).enumerate() {
            let end = origins.get(at + 1).map_or(chunk.rows, |next| next.index.min(chunk.rows));
            for (index, row) in (origin.index..end).zip(origin.row..) {
                if share.has_row(row) {
                    own.push(index as u32);
                }
            }
        }
        Some(own)
    }

    /// `None` if no row is left.
    fn filter(&self, mut chunk: Chunk) -> Result<Option<Chunk>> {
        let Some(own) = self.own_rows(&chunk) else { return Ok(Some(chunk)) };
        if own.is_empty() {
            return Ok(None);
        }
        if let Some(records) = &mut chunk.records {
            let all = HostRows::new(&records.on_host().public()?).public()?;
            *records = Column::Host(all.tails(&own, &vec![0; own.len()]));
        }
        let mut provenance = chunk.provenance.places_at(&own);
        for (row, cause) in chunk.provenance.damaged {
            if let Ok(index) = own.binary_search(&(row as u32)) {
                provenance.damaged.push((index, cause));
            }
        }
        let (rows, own) = (own.len(), UInt32Array::from(own));
        for column in &mut chunk.kept {
            *column = Column::Host(take(&column.on_host().public()?, &own, None).public()?);
        }
        // The records stay where they are, so the others' still take memory.
        let bytes = chunk.bytes + size_of_val(&provenance.origins[..]);
        Ok(Some(Chunk { records: chunk.records, kept: chunk.kept, rows, bytes, provenance }))
    }
}

impl SplitReader for ShardReader {
    fn read(&mut self, wanted: Wanted, lane: &Lane) -> std::result::Result<Step<Chunk>, Failure> {
        Ok(match self.reader.read(wanted, lane)? {
            Step::Chunk(chunk) => self.filter(chunk)?.map_or(Step::Again, Step::Chunk),
            Step::Last(chunk) => self.filter(chunk)?.map_or(Step::End, Step::Last),
            other => other,
        })
    }

    fn held_bytes(&self) -> usize {
        self.reader.held_bytes()
    }

    fn has_parallel_work(&self) -> bool {
        self.reader.has_parallel_work()
    }
}
