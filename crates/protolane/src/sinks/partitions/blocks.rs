//! Sorts rows by partition, so that each partition's share of a round is a few slices.
//!
//! A GPU sorts each table. On the CPU a table has too few rows of each partition to be worth a call for each column, so
//! tables are first joined into a **block**. That goes a column at a time, which then stays in cache while it is sorted.
//! Undecoded rows have few columns, so each table of those is sorted by itself.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use arrow_array::{Array, ArrayRef, UInt32Array};
use arrow_select::{concat::concat, take::take};
use protolane_cuda::DeviceError;
use protolane_parquet::Column;
use protolane_pipeline::{Footprint, InOrder, Job, Lane, Position, Reservation, SinkWriter, Table};
use protolane_shape::ShapeError;
use protolane_shape::partition::take_rows;
use tracing::info_span;

use super::round::Rounds;
use super::{PartitionSink, Result, on_host, undecoded};
use crate::error::{IntoError, Public};

/// Each partition's slice of a table costs a GPU a launch and a wait. With more than this, the CPU is given the table.
const MOST_PARTITIONS_ON_GPU: usize = 256;
/// A table is taken as it is if its rows change their partition no more often than once in this many.
const LONG_RUN_ROWS: usize = 256;
/// What a value takes once it has been copied, even if its whole column was absent.
const LEAST_VALUE_BYTES: usize = 4;

/// Rows in which those of a partition lie together.
pub(crate) struct Sorted {
    pub(super) columns: Vec<Column>,
    pub(super) is_undecoded: bool,
    pub(super) gpu: Option<usize>,
    /// A partition may have several.
    pub(super) runs: Vec<(u32, Range<usize>)>,
    /// As decoded columns.
    pub(super) row_bytes: usize,
    /// Its memory, or that of its decoded columns if that is more. Longer rounds of records are no faster.
    pub(super) share_of_round: usize,
    _memory: Reservation,
}

/// A table on the host, with the partition of each row.
pub(crate) struct Unsorted {
    columns: Vec<ArrayRef>,
    partitions: Vec<u32>,
    /// What a copy would take.
    bytes: usize,
    _memory: Reservation,
}

pub(crate) enum Divided {
    Sorted(Sorted),
    Unsorted(Unsorted),
}

fn runs_of(partitions: impl Iterator<Item = u32>) -> Vec<(u32, Range<usize>)> {
    let mut runs: Vec<(u32, Range<usize>)> = Vec::new();
    for (row, partition) in partitions.enumerate() {
        match runs.last_mut() {
            Some((last, rows)) if *last == partition => rows.end += 1,
            _ => runs.push((partition, row..row + 1)),
        }
    }
    runs
}

/// The rows by partition, and the runs that they then make.
fn sort_order(partitions: &[u32]) -> (Vec<u32>, Vec<(u32, Range<usize>)>) {
    let mut places = vec![0; partitions.iter().max().map_or(0, |&last| last as usize + 1)];
    for &partition in partitions {
        places[partition as usize] += 1;
    }
    let (mut runs, mut start) = (Vec::new(), 0);
    for (partition, place) in places.iter_mut().enumerate().filter(|(_, count)| **count > 0) {
        let count = std::mem::replace(place, start);
        runs.push((partition as u32, start..start + count));
        start += count;
    }
    let mut order = vec![0; partitions.len()];
    for (row, &partition) in partitions.iter().enumerate() {
        order[places[partition as usize]] = row as u32;
        places[partition as usize] += 1;
    }
    (order, runs)
}

/// What one row takes, of columns that have these `bytes`.
fn row_bytes(sink: &PartitionSink, bytes: usize, runs: &[(u32, Range<usize>)]) -> usize {
    let rows = runs.last().map_or(1, |(_, rows)| rows.end);
    bytes.div_ceil(rows).max(sink.encoder.leaf_count() * LEAST_VALUE_BYTES)
}

impl Sorted {
    fn new(
        sink: &PartitionSink,
        columns: Vec<Column>,
        runs: Vec<(u32, Range<usize>)>,
        mut memory: Reservation,
    ) -> Self {
        let (gpu, bytes) = (columns.iter().find_map(Column::gpu), Column::bytes_of(&columns));
        memory
            .resize(Footprint::on(gpu, bytes).and_host(2 * size_of_val(&runs[..]) + sink.encoder.metadata_bytes() / 8));
        let row_bytes = row_bytes(sink, bytes, &runs);
        let share_of_round = memory.footprint().total();
        Self { columns, is_undecoded: false, gpu, runs, row_bytes, share_of_round, _memory: memory }
    }

    /// `memory` counts the columns that these rows were decoded to.
    fn undecoded(
        sink: &PartitionSink,
        columns: Vec<Column>,
        runs: Vec<(u32, Range<usize>)>,
        mut memory: Reservation,
    ) -> Self {
        let decoded_bytes = memory.footprint().total();
        let row_bytes = row_bytes(sink, decoded_bytes, &runs);
        memory.resize(Footprint::host(Column::bytes_of(&columns) + 2 * size_of_val(&runs[..])));
        let share_of_round = memory.footprint().total().max(decoded_bytes);
        Self { columns, is_undecoded: true, gpu: None, runs, row_bytes, share_of_round, _memory: memory }
    }
}

/// `None` if the host must do it.
fn sort_on_gpu(sink: &PartitionSink, columns: &[Column], order: Vec<u32>, lane: &Lane) -> Result<Option<Vec<Column>>> {
    match take_rows(columns, order) {
        Ok(sorted) => Ok(Some(sorted)),
        Err(ShapeError::Device(error @ DeviceError::OutOfMemory(_))) => {
            sink.note_full_gpu(&error, lane);
            Ok(None)
        }
        Err(ShapeError::Device(error)) => Err(error.into_error().into()),
        // A table that is only rewritten may have types that the kernels do not take.
        Err(_) => Ok(None),
    }
}

impl Divided {
    pub(super) fn new(
        sink: &PartitionSink,
        table: Table,
        partitions: Vec<u32>,
        mut memory: Reservation,
        lane: &Lane,
    ) -> Result<Self> {
        let columns = sink.divider.stored(table.columns);
        let changes = partitions.windows(2).filter(|pair| pair[0] != pair[1]).count();
        let gpu = columns.iter().find_map(Column::gpu);
        let stays_on_gpu = gpu.is_some_and(|gpu| sink.encoding.gpus.contains(&gpu));
        if stays_on_gpu && changes == 0 || gpu.is_none() && changes <= partitions.len() / LONG_RUN_ROWS {
            return Ok(Self::Sorted(Sorted::new(sink, columns, runs_of(partitions.into_iter()), memory)));
        }
        if stays_on_gpu
            && let (order, runs) = sort_order(&partitions)
            && runs.len() <= MOST_PARTITIONS_ON_GPU
            && let Some(sorted) = sort_on_gpu(sink, &columns, order, lane)?
        {
            return Ok(Self::Sorted(Sorted::new(sink, sorted, runs, memory)));
        }
        if let Some(rows) = table.undecoded
            && let (order, runs) = sort_order(&partitions)
            && let Some(sorted) = undecoded::sort(sink, &rows, order, &runs, memory.footprint().total())?
        {
            return Ok(Self::Sorted(Sorted::undecoded(sink, sorted, runs, memory)));
        }
        let columns = on_host(&columns, &sink.schema)?;
        let held = Column::bytes_of(&Vec::from_iter(columns.iter().cloned().map(Column::Host)));
        memory.resize(Footprint::host(held + size_of_val(&partitions[..]) + sink.encoder.metadata_bytes() / 8));
        let bytes = memory.footprint().total().max(partitions.len() * sink.encoder.leaf_count() * LEAST_VALUE_BYTES);
        Ok(Self::Unsorted(Unsorted { columns, partitions, bytes, _memory: memory }))
    }
}

fn sort_block(sink: &PartitionSink, tables: Vec<Unsorted>, memory: Reservation) -> crate::Result<Sorted> {
    let partitions: Vec<u32> = tables.iter().flat_map(|table| &table.partitions).copied().collect();
    let (order, runs) = sort_order(&partitions);
    let (order, mut columns) = (UInt32Array::from(order), Vec::new());
    for index in 0..sink.schema.fields().len() {
        let parts: Vec<&dyn Array> = tables.iter().map(|table| &*table.columns[index]).collect();
        columns.push(Column::Host(take(&concat(&parts).public()?, &order, None).public()?));
    }
    Ok(Sorted::new(sink, columns, runs, memory))
}

/// Takes the tables in order, and gives them to the rounds in that order once they are sorted.
pub(crate) struct Blocks {
    sink: Arc<PartitionSink>,
    /// Those of the block that is being filled.
    tables: Vec<Unsorted>,
    bytes: usize,
    /// `None` is the end of the input.
    rounds: Arc<InOrder<Option<Sorted>, Rounds>>,
    turns: usize,
}

fn hand_on(rounds: &InOrder<Option<Sorted>, Rounds>, turn: Position, item: Option<Sorted>, lane: &Lane) -> Result<()> {
    rounds.put(turn..turn.after(1), item, |rounds, item| {
        match item {
            Some(sorted) => rounds.add(sorted, lane),
            None => rounds.end_round(true, lane),
        }
        Ok(())
    })
}

impl Blocks {
    pub(super) fn new(sink: Arc<PartitionSink>) -> Self {
        let rounds = Arc::new(InOrder::new(Position::default(), Rounds::new(sink.clone())));
        Self { sink, tables: Vec::new(), bytes: 0, rounds, turns: 0 }
    }

    fn next_turn(&mut self) -> Position {
        self.turns += 1;
        Position::default().after(self.turns - 1)
    }

    fn end_block(&mut self, lane: &Lane) {
        if self.tables.is_empty() {
            return;
        }
        let (tables, bytes) = (std::mem::take(&mut self.tables), std::mem::take(&mut self.bytes));
        let (sink, rounds, turn) = (self.sink.clone(), self.rounds.clone(), self.next_turn());
        let job = Job::new(sink.next_job(), move |lane, memory| {
            let started = Instant::now();
            let sorted = info_span!("partition").in_scope(|| sort_block(&sink, tables, memory))?;
            sink.totals.add_writing(started);
            hand_on(&rounds, turn, Some(sorted), lane)
        });
        // The sorted copy, and the joined one of a column that may be most of the block.
        lane.spawn(job.needs(Footprint::host(2 * bytes)));
    }
}

impl SinkWriter<Divided> for Blocks {
    fn write(&mut self, table: Divided, lane: &Lane) -> Result<()> {
        match table {
            Divided::Sorted(sorted) => {
                self.end_block(lane);
                let turn = self.next_turn();
                hand_on(&self.rounds, turn, Some(sorted), lane)?;
            }
            Divided::Unsorted(table) => {
                self.bytes += table.bytes;
                self.tables.push(table);
                if self.bytes >= self.sink.limits.block_bytes {
                    self.end_block(lane);
                }
            }
        }
        Ok(())
    }

    fn finish(&mut self, _: Position, lane: &Lane) -> Result<()> {
        self.end_block(lane);
        let turn = self.next_turn();
        hand_on(&self.rounds, turn, None, lane)
    }
}
