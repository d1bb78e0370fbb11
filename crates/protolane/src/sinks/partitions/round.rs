//! Collects tables into rounds, and hands each partition its rows of a round.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use arrow_array::Array;
use arrow_schema::SchemaRef;
use arrow_select::concat::concat;
use protolane_parquet::Column;
use protolane_pipeline::{Footprint, InOrder, Job, Lane, Position, Reservation, lock};
use tracing::info_span;

use super::blocks::Sorted;
use super::writer::{Action, PartitionWriter, Rows};
use super::{PartitionSink, Result, on_host};
use crate::error::Public;

/// A job may copy its rows, and then encodes them.
const WORK_PER_BYTE: usize = 4;

/// Some rows of one partition: the index of a table in its round, and some of that table's rows.
type Piece = (usize, Range<usize>);
type OrderedWriter = Arc<InOrder<(Rows, Action), PartitionWriter>>;

/// What has been asked of a partition's writer so far.
struct Partition {
    writer: OrderedWriter,
    turns: usize,
    spilled_bytes: usize,
    is_open: bool,
}

/// One turn of a partition's writer. Its pieces are all undecoded, or none is.
struct Task {
    writer: OrderedWriter,
    turn: usize,
    pieces: Vec<Piece>,
    bytes: usize,
    action: Action,
}

pub(super) struct Rounds {
    sink: Arc<PartitionSink>,
    /// Those of the round that is being filled.
    tables: Vec<Sorted>,
    bytes: usize,
    partitions: BTreeMap<u32, Partition>,
}

impl Rounds {
    pub fn new(sink: Arc<PartitionSink>) -> Self {
        Self { sink, tables: Vec::new(), bytes: 0, partitions: BTreeMap::new() }
    }

    pub fn add(&mut self, table: Sorted, lane: &Lane) {
        self.bytes += table.share_of_round;
        self.tables.push(table);
        if self.bytes >= self.sink.limits.round_bytes {
            self.end_round(false, lane);
        }
    }

    pub fn end_round(&mut self, is_last: bool, lane: &Lane) {
        let (sink, tables): (_, Arc<[Sorted]>) = (self.sink.clone(), std::mem::take(&mut self.tables).into());
        self.bytes = 0;
        let mut shares: BTreeMap<u32, Vec<Piece>> = BTreeMap::new();
        for (index, table) in tables.iter().enumerate() {
            for (number, rows) in &table.runs {
                shares.entry(*number).or_default().push((index, rows.clone()));
            }
        }
        for &number in shares.keys() {
            self.partitions.entry(number).or_insert_with(|| {
                let writer = PartitionWriter::new(lock(&sink.folders).names[number as usize].clone(), number);
                let writer = Arc::new(InOrder::new(Position::default(), writer));
                Partition { writer, turns: 0, spilled_bytes: 0, is_open: false }
            });
        }

        let (mut tasks, limits) = (Vec::new(), &sink.limits);
        let mut open_files = self.partitions.values().filter(|partition| partition.is_open).count();
        // Sorted input is done with a partition when a round has none of its rows.
        if is_last || open_files >= limits.open_files {
            for (number, partition) in &mut self.partitions {
                if !shares.contains_key(number) && (partition.is_open || is_last && partition.spilled_bytes > 0) {
                    open_files -= usize::from(partition.is_open);
                    (partition.is_open, partition.spilled_bytes) = (false, 0);
                    tasks.push(partition.task(Vec::new(), 0, Action::EndFile));
                }
            }
        }
        for (number, partition) in &mut self.partitions {
            let Some(pieces) = shares.remove(number) else { continue };
            let bytes: usize = pieces.iter().map(|(table, rows)| rows.len() * tables[*table].row_bytes).sum();
            let waiting = partition.spilled_bytes + bytes;
            let action = if is_last {
                Action::EndFile
            } else if waiting >= limits.least_group_bytes && (partition.is_open || open_files < limits.open_files) {
                open_files += usize::from(!partition.is_open);
                partition.is_open = true;
                Action::EndGroup
            } else {
                Action::Spill
            };
            partition.spilled_bytes = if action == Action::Spill { waiting } else { 0 };
            partition.add_tasks(pieces, action, &tables, limits.job_bytes, &mut tasks);
        }
        self.spawn(tasks, &tables, lane);
    }

    fn spawn(&self, tasks: Vec<Task>, tables: &Arc<[Sorted]>, lane: &Lane) {
        // Files are slow to finish, so several lanes share those of a round however small they are.
        const MOST_FILES_IN_A_JOB: usize = 16;
        let shared_gpu = tables.first().and_then(|first| first.gpu);
        let shared_gpu = shared_gpu.filter(|_| tables.iter().all(|table| table.gpu == shared_gpu));
        let gpu_for = |task: &Task| shared_gpu.filter(|_| task.action != Action::Spill);
        let mut tasks = tasks.into_iter().peekable();
        while let Some(first) = tasks.next() {
            let (gpu, mut bytes, mut own) = (gpu_for(&first), first.bytes, vec![first]);
            while let Some(task) = tasks.next_if(|next| {
                let has_room = next.action == Action::Spill || own.len() < MOST_FILES_IN_A_JOB;
                has_room && bytes + next.bytes <= self.sink.limits.job_bytes && gpu_for(next) == gpu
            }) {
                bytes += task.bytes;
                own.push(task);
            }
            let (sink, tables) = (self.sink.clone(), tables.clone());
            let position = sink.next_job();
            let job = Job::new(position, move |lane, memory| run(&sink, tables, own, gpu.is_some(), memory, lane));
            lane.spawn(job.on(gpu).needs(Footprint::on(gpu, bytes * WORK_PER_BYTE)));
        }
    }
}

impl Partition {
    fn task(&mut self, pieces: Vec<Piece>, bytes: usize, action: Action) -> Task {
        self.turns += 1;
        Task { writer: self.writer.clone(), turn: self.turns - 1, pieces, bytes, action }
    }

    /// Divides its rows of a round into tasks of about `most_bytes`, the last of which has the `action`.
    fn add_tasks(
        &mut self,
        pieces: Vec<Piece>,
        action: Action,
        tables: &[Sorted],
        most_bytes: usize,
        tasks: &mut Vec<Task>,
    ) {
        let before_last = if action == Action::Spill { Action::Spill } else { Action::Add };
        let (mut own, mut bytes) = (Vec::<Piece>::new(), 0);
        for (table, mut rows) in pieces {
            while !rows.is_empty() {
                let differs =
                    own.last().is_some_and(|(last, _)| tables[*last].is_undecoded != tables[table].is_undecoded);
                if bytes >= most_bytes || differs {
                    tasks.push(self.task(std::mem::take(&mut own), std::mem::take(&mut bytes), before_last));
                }
                let row_bytes = tables[table].row_bytes;
                let count = rows.len().min((most_bytes - bytes).div_ceil(row_bytes));
                own.push((table, rows.start..rows.start + count));
                rows.start += count;
                bytes += count * row_bytes;
            }
        }
        tasks.push(self.task(own, bytes, action));
    }
}

/// Gives the tasks' rows to their writers, as slices of the tables if they are encoded at once where those are.
fn run(
    sink: &PartitionSink,
    tables: Arc<[Sorted]>,
    tasks: Vec<Task>,
    is_on_gpu: bool,
    memory: Reservation,
    lane: &Lane,
) -> Result<()> {
    let (_span, started) = (info_span!("partition").entered(), Instant::now());
    let memory = Arc::new(memory);
    for Task { writer, turn, pieces, bytes, action } in tasks {
        let is_in_place = is_on_gpu || pieces.iter().all(|(table, _)| tables[*table].gpu.is_none());
        let is_undecoded = pieces.iter().any(|(table, _)| tables[*table].is_undecoded);
        let mut batches: Vec<Vec<Column>> = Vec::with_capacity(pieces.len());
        for (table, rows) in pieces {
            batches.push(tables[table].columns.iter().map(|column| column.slice(rows.clone())).collect());
        }
        if !batches.is_empty() && (action == Action::Spill || !is_in_place || is_undecoded) {
            batches = vec![join_on_host(&batches, sink.schema_of(is_undecoded))?];
        }
        let rows = Rows { batches, is_undecoded, bytes, _held: Some((memory.clone(), tables.clone())) };
        let turn = Position::default().after(turn);
        writer
            .put(turn..turn.after(1), (rows, action), |writer, (rows, action)| writer.take(sink, rows, action, lane))?;
    }
    sink.totals.add_writing(started);
    Ok(())
}

fn join_on_host(batches: &[Vec<Column>], schema: &SchemaRef) -> Result<Vec<Column>> {
    let batches = batches.iter().map(|columns| on_host(columns, schema)).collect::<crate::Result<Vec<_>>>()?;
    let mut columns = Vec::new();
    for index in 0..schema.fields().len() {
        let parts: Vec<&dyn Array> = batches.iter().map(|batch| &*batch[index]).collect();
        columns.push(Column::Host(concat(&parts).public()?));
    }
    Ok(columns)
}
