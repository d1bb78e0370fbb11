//! Shapes decoded batches on a lane. One batch may give any number of tables, each in a call of its own.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow_array::cast::AsArray;
use protolane_cuda::{DeviceError, Stream};
use protolane_decode::DecodeError;
use protolane_parquet::Column;
use protolane_pipeline::{Footprint, Lane, Reservation};
use protolane_shape::{Misfit, Records, Shape, ShapeError, ShapedRows};

use crate::batches::Columns;
use crate::error::Public;
use crate::{Batch, Result};

/// What is repeated in one table takes up to this many chunks' worth of memory, which is about what a job reserves.
const CHUNKS_PER_TABLE: usize = 3;

pub(in crate::scan) struct Shaper {
    shape: Shape,
    /// Under a limit on rows. Batches then come one at a time and in order, if the steps change the number of rows.
    rows_left: Option<AtomicU64>,
    table_bytes: usize,
}

/// A batch that has more tables to give.
pub(in crate::scan) struct Unfinished {
    rows: ShapedRows,
    /// How many of the records' own columns go before the messages.
    kept: usize,
    /// Counts it while it waits.
    memory: Option<Reservation>,
}

pub(in crate::scan) struct ShapedTable {
    /// The kept ones, a struct of the messages, and those that go after it.
    pub columns: Vec<Column>,
    pub rows: usize,
    pub footprint: Footprint,
    /// `None` if this is the batch's last.
    pub rest: Option<Unfinished>,
    /// Whether the scan needs no rows after these.
    pub reaches_limit: bool,
}

fn footprint_of<'a>(columns: impl Iterator<Item = &'a Column>) -> Footprint {
    let (on_gpu, on_host): (Vec<&Column>, Vec<&Column>) = columns.partition(|column| column.gpu().is_some());
    let gpu = on_gpu.first().and_then(|column| column.gpu());
    Footprint::on(gpu, Column::bytes_of(on_gpu)).and_host(Column::bytes_of(on_host))
}

/// Waits for the work that led to `outcome`, so that what it used may be dropped, and what it made may go to any lane.
fn awaited<T>(stream: Option<&Stream>, outcome: protolane_shape::Result<T>) -> protolane_shape::Result<T> {
    if let Some(stream) = stream {
        stream.wait()?;
    }
    outcome
}

fn stream_of(column: &Column) -> Option<&Stream> {
    if let Column::Device(_, stream) = column { Some(stream) } else { None }
}

impl Shaper {
    pub fn new(shape: Shape, row_limit: Option<u64>, chunk_bytes: usize) -> Self {
        let rows_left = row_limit.filter(|_| shape.changes_rows()).map(AtomicU64::new);
        Self { shape, rows_left, table_bytes: CHUNKS_PER_TABLE * chunk_bytes }
    }

    pub fn changes_rows(&self) -> bool {
        self.shape.changes_rows()
    }

    /// Casts and pivots a batch, within `most_bytes`. Gives the misfits by their rows among the decoded ones.
    pub fn convert(
        &self,
        batch: &mut Batch<Columns>,
        most_bytes: usize,
    ) -> std::result::Result<BTreeMap<usize, Misfit>, DecodeError> {
        let decoded = batch.rows.to_column();
        let (converted, misfits) = match awaited(stream_of(&decoded), self.shape.convert(decoded.clone(), most_bytes)) {
            Ok(outcome) => outcome,
            Err(ShapeError::TooLarge) => return Err(DecodeError::TooLarge(batch.input_rows())),
            Err(ShapeError::Device(error)) => return Err(error.into()),
            Err(error) => return Err(DecodeError::Input(error.to_string())),
        };
        batch.rows = match converted {
            Column::Host(rows) => Columns::Host(rows.as_struct().clone()),
            Column::Device(rows, stream) => Columns::Device(rows, stream),
        };
        Ok(misfits)
    }

    /// `kept` and the columns that go `after` the messages have a row for each of the records that stay, and `rows` has
    /// where each one's message is.
    pub fn start(&self, messages: Column, rows: Vec<u32>, kept: Vec<Column>, after: Vec<Column>) -> Result<Unfinished> {
        let (kept_count, mut columns) = (kept.len(), Vec::new());
        for column in kept.iter().chain(&after) {
            columns.push(Column::Host(column.on_host().public()?));
        }
        let records = || Records { columns: columns.clone(), messages: rows.clone() };
        let rows = match awaited(stream_of(&messages), self.shape.rows(messages.clone(), records())) {
            Err(ShapeError::Device(DeviceError::OutOfMemory(_))) => {
                self.shape.rows(Column::Host(messages.on_host().public()?), records())
            }
            outcome => outcome,
        };
        Ok(Unfinished { rows: rows.public()?, kept: kept_count, memory: None })
    }

    pub fn next_table(&self, mut batch: Unfinished, lane: &Lane) -> Result<ShapedTable> {
        let gpu = batch.rows.columns().find_map(Column::gpu);
        let stream = gpu.map(|ordinal| lane.stream(ordinal)).transpose().public()?;
        let most_rows = self.rows_left.as_ref().map_or(usize::MAX, |left| left.load(Relaxed) as usize);
        let next = |rows: &mut ShapedRows| {
            awaited(stream.as_ref(), rows.next_table(&self.shape, self.table_bytes, most_rows, stream.as_ref()))
        };
        let (mut columns, messages) = match next(&mut batch.rows) {
            Err(ShapeError::Device(DeviceError::OutOfMemory(_))) => {
                batch.rows.move_to_host().public()?;
                batch.memory = None;
                next(&mut batch.rows).public()?
            }
            outcome => outcome.public()?,
        };
        let rows = match &messages {
            Column::Host(array) => array.len(),
            Column::Device(array, _) => array.len,
        };
        // A slice of a large input batch counts only its share, since that batch is held anyway.
        let own_bytes =
            |column: &Column| column.on_host().map_or(0, |own| own.to_data().get_slice_memory_size().unwrap_or(0));
        let kept_bytes = columns.iter().map(own_bytes).sum::<usize>().min(Column::bytes_of(&columns));
        let footprint = footprint_of([&messages].into_iter()).and_host(kept_bytes);
        columns.insert(batch.kept, messages);

        let reaches_limit =
            self.rows_left.as_ref().is_some_and(|left| left.fetch_sub(rows as u64, Relaxed) == rows as u64);
        let mut rest = None;
        if !reaches_limit && !batch.rows.is_finished() {
            batch.memory.get_or_insert_with(|| lane.spawner().pool().reserve(footprint_of(batch.rows.columns())));
            rest = Some(batch);
        }
        Ok(ShapedTable { footprint, columns, rows, rest, reaches_limit })
    }
}
