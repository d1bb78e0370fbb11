//! Encodes and writes the rows of one partition.

use std::sync::Arc;

use arrow_array::RecordBatch;
use protolane_parquet::{Column, Cutter, Encoded, FileWriter};
use protolane_pipeline::{Lane, Reservation};
use tracing::info_span;

use super::blocks::Sorted;
use super::spill::Spilled;
use super::{PartitionSink, Result, on_host};
use crate::dataset::NewPart;
use crate::error::Public;
use crate::sinks::{explain, parts};

/// Consecutive rows of a partition.
pub(super) struct Rows {
    pub batches: Vec<Vec<Column>>,
    pub is_undecoded: bool,
    /// As decoded columns.
    pub bytes: usize,
    /// The memory of their job, and the tables that they are slices of.
    pub _held: Option<(Arc<Reservation>, Arc<[Sorted]>)>,
}

/// [`Rows`] that are in the temporary file.
struct SpilledRows {
    place: Spilled,
    is_undecoded: bool,
    bytes: usize,
}

/// What is done with some rows. All but `Spill` first take up the rows that have been spilled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    Spill,
    /// More follow at once, for the same row group.
    Add,
    EndGroup,
    EndFile,
}

pub(super) struct PartitionWriter {
    folder: String,
    number: u32,
    spilled: Vec<SpilledRows>,
    /// The next row group.
    waiting: Vec<Rows>,
    waiting_bytes: usize,
    /// With the bytes of its pages.
    file: Option<(Box<FileWriter<NewPart>>, u64)>,
    /// The row groups in that file.
    groups: usize,
    files: u64,
}

impl PartitionWriter {
    pub fn new(folder: String, number: u32) -> Self {
        Self {
            folder,
            number,
            spilled: Vec::new(),
            waiting: Vec::new(),
            waiting_bytes: 0,
            file: None,
            groups: 0,
            files: 0,
        }
    }

    pub fn take(&mut self, sink: &PartitionSink, rows: Rows, action: Action, lane: &Lane) -> Result<()> {
        if action == Action::Spill {
            let (is_undecoded, schema) = (rows.is_undecoded, sink.schema_of(rows.is_undecoded));
            for columns in &rows.batches {
                let batch = RecordBatch::try_new(schema.clone(), on_host(columns, schema)?).public()?;
                let (place, bytes) = (sink.spill.write(&batch)?, rows.bytes / rows.batches.len());
                self.spilled.push(SpilledRows { place, is_undecoded, bytes });
            }
            return Ok(());
        }
        for SpilledRows { place, is_undecoded, bytes } in std::mem::take(&mut self.spilled) {
            let as_columns = |batch: &RecordBatch| batch.columns().iter().cloned().map(Column::Host).collect();
            let batches = sink.spill.read(place)?.iter().map(as_columns).collect();
            self.add(sink, Rows { batches, is_undecoded, bytes, _held: None }, lane)?;
        }
        self.add(sink, rows, lane)?;
        if action != Action::Add {
            self.end_group(sink, lane)?;
        }
        if action == Action::EndFile {
            self.end_file(sink)?;
        }
        if let (Action::EndGroup, Some((file, _))) = (action, &mut self.file) {
            file.shrink().map_err(|error| explain(sink.parts.name(), error))?;
        }
        Ok(())
    }

    fn add(&mut self, sink: &PartitionSink, rows: Rows, lane: &Lane) -> Result<()> {
        let Some(redecoder) = sink.redecoder.as_ref().filter(|_| rows.is_undecoded) else {
            return self.add_decoded(sink, rows, lane);
        };
        for undecoded in &rows.batches {
            redecoder.decode(undecoded, lane, &mut |columns| {
                let columns = sink.divider.stored(columns);
                let bytes = Column::bytes_of(&columns);
                self.add_decoded(sink, Rows { batches: vec![columns], is_undecoded: false, bytes, _held: None }, lane)
            })?;
        }
        Ok(())
    }

    fn add_decoded(&mut self, sink: &PartitionSink, rows: Rows, lane: &Lane) -> Result<()> {
        if self.waiting_bytes >= sink.limits.most_group_bytes {
            self.end_group(sink, lane)?;
        }
        self.waiting_bytes += rows.bytes;
        self.waiting.push(rows);
        Ok(())
    }

    fn end_group(&mut self, sink: &PartitionSink, lane: &Lane) -> Result<()> {
        let waiting = std::mem::take(&mut self.waiting);
        self.waiting_bytes = 0;
        let batches: Vec<&[Column]> = waiting.iter().flat_map(|rows| &rows.batches).map(Vec::as_slice).collect();
        let gpu = batches.last().and_then(|columns| columns.iter().find_map(Column::gpu));
        let groups = match encode(sink, &batches, gpu, lane) {
            Err(error) if gpu.is_some() && error.is_out_of_memory() => {
                sink.note_full_gpu(&error, lane);
                encode(sink, &batches, None, lane)
            }
            outcome => outcome,
        };
        for group in groups.public()? {
            self.append(sink, group, lane)?;
        }
        Ok(())
    }

    fn append(&mut self, sink: &PartitionSink, group: Encoded, lane: &Lane) -> Result<()> {
        let _span = info_span!("write", series = self.number, file = self.files).entered();
        let failed = |error| explain(sink.parts.name(), error);
        // A file ends where it comes closest to the size.
        let is_full = self.file.as_ref().is_some_and(|(_, bytes)| bytes + group.bytes() / 2 > sink.limits.file_size);
        if is_full || sink.is_footer_full(self.groups) {
            self.end_file(sink)?;
        }
        let (mut file, mut bytes) = match self.file.take() {
            Some(open) => open,
            None => {
                let part = sink.parts.start(&self.folder, self.number.into(), self.files)?;
                (Box::new(FileWriter::new(part, sink.encoder.clone()).map_err(failed)?), 0)
            }
        };
        bytes += group.bytes();
        self.groups += 1;
        let stream = group.gpu().map(|ordinal| lane.stream(ordinal)).transpose().public()?;
        file.append(group, stream.as_ref()).map_err(failed)?;
        self.file = Some((file, bytes));
        Ok(())
    }

    fn end_file(&mut self, sink: &PartitionSink) -> Result<()> {
        let Some((file, _)) = self.file.take() else { return Ok(()) };
        let (part, rows, summary) = parts::end(*file).map_err(|error| explain(sink.parts.name(), error))?;
        (self.files, self.groups) = (self.files + 1, 0);
        Ok(sink.parts.finish(part, rows, summary)?)
    }
}

/// The row groups of some batches. There are several if the options limit their size.
fn encode(
    sink: &PartitionSink,
    batches: &[&[Column]],
    gpu: Option<usize>,
    lane: &Lane,
) -> protolane_parquet::Result<Vec<Encoded>> {
    let _span = info_span!("encode").entered();
    let stream = gpu.map(|ordinal| lane.stream(ordinal)).transpose()?;
    let (mut cutter, mut groups) = (Cutter::new(sink.encoder.clone()), Vec::new());
    for columns in batches {
        cutter.push(sink.encoder.prepare(columns, stream.as_ref())?);
    }
    while let Some(pages) = cutter.next_group(true, &|ordinal| lane.stream(ordinal))? {
        groups.push(sink.encoder.encode(&pages, stream.as_ref().filter(|_| pages.gpu().is_some()))?);
    }
    Ok(groups)
}
