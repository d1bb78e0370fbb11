//! The four places where a run meets what is particular to an input, a schema or an output.

use std::ops::Range;
use std::sync::Arc;

use protolane_io::{Provenance, Step};
use protolane_parquet::Column;

use crate::{Failure, Footprint, Lane, Position, Reservation, Result};

/// Divides the input into parts that can be read side by side.
pub trait Source: Send {
    /// The next split in the order of the input, of about one chunk where it can be divided. Calls come one at a time, so
    /// the reading is left to the split.
    fn next_split(&mut self, chunk_bytes: usize) -> Result<Option<Split>>;
}

/// Input that one reader reads from start to end: a compressed file, a range of a plain one, some row groups.
pub struct Split {
    /// Its reader.
    pub reader: Box<dyn SplitReader>,
    /// Its size as it is stored; `None` for a pipe, which is read to its end before the next split is listed.
    pub stored_bytes: Option<u64>,
    /// Whether it may give many chunks, one after another, so that later splits are likely to end before it does.
    pub is_stream: bool,
}

/// The chunk that a reader is asked for. It changes when a GPU joins or leaves the run.
#[derive(Clone, Copy, Debug)]
pub struct Wanted {
    /// About how large it should be.
    pub bytes: usize,
    /// Where it will be decoded.
    pub gpu: Option<usize>,
}

/// Reads one split. Each call may come on another lane.
pub trait SplitReader: Send {
    /// Reads about one chunk.
    fn read(&mut self, wanted: Wanted, lane: &Lane) -> Result<Step<Chunk>>;

    /// The host memory that it keeps until the next call.
    fn held_bytes(&self) -> usize;

    /// Whether the next call has parallel loops, which idle lanes should help with even if the input is a pipe.
    fn has_parallel_work(&self) -> bool {
        false
    }
}

/// Consecutive rows as they were read.
pub struct Chunk {
    /// The records' bytes, if there is anything to decode.
    pub records: Option<Column>,
    /// The columns that pass through.
    pub kept: Vec<Column>,
    /// How many rows there are.
    pub rows: usize,
    /// The memory that they take.
    pub bytes: usize,
    /// Where each came from.
    pub provenance: Provenance,
}

/// Consecutive rows of the result, whose columns are wherever they were made.
pub struct Table {
    /// The columns.
    pub columns: Vec<Column>,
    /// How many rows there are.
    pub rows: usize,
    /// The input of the first row that it covers, and that row's number there.
    pub origin: (Arc<str>, u64),
    /// For a sink that [takes them](Sink::takes_undecoded): the same rows as they were before they were decoded and
    /// transformed, with their records as the last column.
    pub undecoded: Option<Vec<Column>>,
}

impl Table {
    /// The GPU that has some of its columns, if any does.
    pub fn gpu(&self) -> Option<usize> {
        self.columns.iter().find_map(Column::gpu)
    }
}

/// Finds the message of each row, and decodes it.
pub trait Schemas: Send + Sync + 'static {
    /// A chunk that is ready to be decoded.
    type Staged: Send + Sync;
    /// What decoding met, such as bad rows.
    type Report: Send;

    /// Runs on the lane that read `chunk`, and sends it ahead to `gpu`. Gives the memory that it then takes too.
    fn stage(&self, chunk: Chunk, lane: &Lane, gpu: Option<usize>) -> Result<(Self::Staged, Footprint)>;

    /// Decodes one batch from the start of `rows`. Device columns must be ready for any stream.
    fn decode(&self, chunk: &Self::Staged, rows: Range<usize>, lane: &Lane) -> Result<Decoded<Self::Report>>;

    /// Whether one row of input may give several of result, or a filter may leave most out. Under a limit on rows,
    /// batches are then decoded one at a time, and `decode` itself must stop at the limit.
    fn changes_rows(&self) -> bool {
        false
    }

    /// Takes the reports, in the order of the input.
    fn report(&self, report: Self::Report) -> Result<()>;
}

/// One batch of a chunk.
pub struct Decoded<R> {
    /// How many rows of the chunk it covers: none if there is a failure, or if the same rows have more tables to give,
    /// which the next call for them must go on with.
    pub covered: usize,
    /// Its rows, if it has any.
    pub table: Option<Table>,
    /// The memory that those take.
    pub footprint: Footprint,
    /// What was met.
    pub report: R,
    /// What ends the run right after it, unless something earlier in the input does.
    pub failure: Option<Failure>,
}

/// Turns columns into other columns, on the lane that decoded them.
pub trait Transform: Send + Sync {
    /// The new table.
    fn apply(&self, table: Table, lane: &Lane) -> Result<Table>;
}

/// What a sink is told of a split, before any of it is read.
#[derive(Clone, Copy, Debug)]
pub struct SplitFacts {
    /// Where it starts.
    pub start: Position,
    /// As in [`Split`].
    pub stored_bytes: Option<u64>,
    /// As in [`Split`].
    pub is_stream: bool,
    /// Where it will be decoded.
    pub gpu: Option<usize>,
}

/// Where rows end up. Tables are prepared side by side, and then go in order to the writer of their split.
pub trait Sink: Send + Sync + 'static {
    /// A table as a writer takes it.
    type Prepared: Send;
    /// Takes the rows of some consecutive splits.
    type Writer: SinkWriter<Self::Prepared>;

    /// Whether a split starts a new writer, so that its rows need not wait for those before them. It is asked of each
    /// split in order, and the first starts one whatever the answer.
    fn starts_writer(&self, split: &SplitFacts) -> bool;

    /// The writer for the splits from this one on.
    fn writer(self: &Arc<Self>, split: &SplitFacts, lane: &Lane) -> Result<Self::Writer>;

    /// Whether it has a use for [`Table::undecoded`].
    fn takes_undecoded(&self) -> bool {
        false
    }

    /// Runs on the lane that decoded `table`. `memory` counts the table, and must go on with it.
    fn prepare(&self, table: Table, at: Position, memory: Reservation, lane: &Lane) -> Result<Self::Prepared>;

    /// Called once no more writers will start. `end` is where the next split would have.
    fn end_of_input(&self, _end: Position, _lane: &Lane) -> Result<()> {
        Ok(())
    }

    /// Makes the output appear, after a run that succeeded. Gives the bytes that were written.
    fn commit(&self) -> Result<u64> {
        Ok(0)
    }
}

/// Takes prepared tables in order. Each call may come on another lane, and may spawn jobs.
pub trait SinkWriter<P>: Send {
    /// Takes the next.
    fn write(&mut self, prepared: P, lane: &Lane) -> Result<()>;

    /// There are no more. `next` is where the next writer starts.
    fn finish(&mut self, next: Position, lane: &Lane) -> Result<()>;
}
