//! Files of framed records.

use std::sync::Arc;

use arrow_array::Array;
use protolane_cuda::Stream;
use protolane_io::{BlockMemory, Blocks, HeapBlocks, IoError, RecordReader, RecordSplits, Step};
use protolane_parquet::Column;
use protolane_pipeline::{Chunk, Failure, Lane, Source, Split, SplitReader};

use crate::Decoder;
use crate::error::IntoError;
use crate::scan::hints;

pub(crate) struct RecordSource {
    splits: RecordSplits,
    shared: Arc<Shared>,
}

struct Shared {
    decoder: Decoder,
    heap: HeapBlocks,
    pinned_bytes: usize,
}

impl Shared {
    fn explain(&self, error: IoError) -> Failure {
        let hint = match &error {
            IoError::Frame { head, .. } => hints::for_framing(&self.decoder, head),
            _ => None,
        };
        error.into_error().with_hint(hint).into()
    }
}

impl RecordSource {
    /// Up to `pinned_bytes` of pinned memory take what a GPU will decode, and `heap` takes the rest.
    pub fn new(splits: RecordSplits, decoder: Decoder, heap: HeapBlocks, pinned_bytes: usize) -> Self {
        Self { splits, shared: Arc::new(Shared { decoder, heap, pinned_bytes }) }
    }
}

impl Source for RecordSource {
    fn next_split(&mut self) -> Result<Option<Split>, Failure> {
        let Some(split) = self.splits.next_split().map_err(|error| self.shared.explain(error))? else {
            return Ok(None);
        };
        let reader = Box::new(Reader { records: split.reader, shared: self.shared.clone() });
        Ok(Some(Split { reader, stored_bytes: split.stored_bytes, is_stream: split.is_stream }))
    }
}

struct Reader {
    records: Box<dyn RecordReader>,
    shared: Arc<Shared>,
}

impl SplitReader for Reader {
    fn read(&mut self, lane: &Lane, gpu: Option<usize>) -> Result<Step<Chunk>, Failure> {
        let stream = gpu.map(|ordinal| lane.stream(ordinal)).transpose()?;
        let step = self.records.read(&BlocksFor { stream, shared: &self.shared });
        Ok(step.map_err(|error| self.shared.explain(error))?.map(|records| Chunk {
            rows: records.rows.len(),
            records: Some(Column::Host(Arc::new(records.rows))),
            kept: Vec::new(),
            bytes: records.bytes,
            provenance: records.provenance,
        }))
    }

    fn held_bytes(&self) -> usize {
        self.records.held_bytes()
    }
}

/// The memory from which the device of `stream`, or else the CPU, takes records fastest.
struct BlocksFor<'a> {
    stream: Option<Stream>,
    shared: &'a Shared,
}

impl Blocks for BlocksFor<'_> {
    fn take(&self, bytes: usize) -> Box<dyn BlockMemory> {
        match self.stream.as_ref().and_then(|stream| stream.pinned_block(bytes, self.shared.pinned_bytes)) {
            Some(pinned) => Box::new(pinned),
            None => self.shared.heap.take(bytes),
        }
    }
}
