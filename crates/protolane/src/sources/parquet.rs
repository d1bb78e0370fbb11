//! The row groups of a Parquet input, read on the CPU or on a GPU.

use std::collections::VecDeque;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use arrow_schema::SchemaRef;
use protolane_cuda::Stream;
use protolane_io::{Head, IoError, Limits, Step};
use protolane_parquet::read::{GpuReader, HostReader, ParquetFile, Plan, ReadError, Request};
use protolane_pipeline::{Chunk, Failure, Lane, Split, SplitReader};

use super::TableSettings;
use crate::error::{IntoError, Public};
use crate::{Error, IndexState, Result};

/// The `parquet` crate's structs take about this many times the size of a footer.
const MEMORY_PER_FOOTER_BYTE: u64 = 8;

pub(super) struct ParquetInput {
    shared: Arc<Shared>,
    /// The rows and the stored size of each row group that is in no split yet.
    row_groups: VecDeque<(Range<u64>, u64)>,
    /// What of the input's size no split has been given to count as progress.
    uncounted_bytes: u64,
}

struct Shared {
    file: ParquetFile,
    head: Arc<Head>,
    settings: Arc<TableSettings>,
}

fn in_file(head: &Head, error: ReadError) -> Error {
    match error {
        ReadError::Device(error) => error.into_error(),
        _ => IoError::file(&head.name, error).into_error(),
    }
}

/// `None` if the file is too short to say.
fn footer_bytes(file: &File) -> Option<u64> {
    let mut length = [0; 4];
    let size = file.metadata().ok()?.len();
    file.read_exact_at(&mut length, size.checked_sub(8)?).ok()?;
    Some(u64::from(u32::from_le_bytes(length))).filter(|&length| length < size)
}

impl ParquetInput {
    pub fn open(file: File, head: Arc<Head>, size: Option<u64>, settings: Arc<TableSettings>) -> Result<Self> {
        let footer = settings.check_memory("its footer", footer_bytes(&file).unwrap_or(0) * MEMORY_PER_FOOTER_BYTE);
        footer.map_err(|error| IoError::file(&head.name, error)).public()?;
        let file = ParquetFile::open(Arc::new(file)).map_err(|error| in_file(&head, error))?;
        settings.tally.add_parquet_input(&head.name, file.index_state());
        let row_groups = file.row_groups().collect();
        Ok(Self { shared: Arc::new(Shared { file, head, settings }), row_groups, uncounted_bytes: size.unwrap_or(0) })
    }

    pub fn schema(&self) -> SchemaRef {
        self.shared.file.schema().clone()
    }

    /// One row group, or several small ones.
    pub fn next_split(&mut self, limits: Limits) -> Option<Split> {
        let Some((mut rows, mut stored)) = self.row_groups.pop_front() else {
            self.shared.settings.progress.add(std::mem::take(&mut self.uncounted_bytes));
            return None;
        };
        while let Some((next, bytes)) = self.row_groups.pop_front_if(|_| stored < limits.chunk as u64) {
            rows.end = next.end;
            stored = stored.saturating_add(bytes);
        }
        let progress_bytes = stored.min(self.uncounted_bytes);
        self.uncounted_bytes -= progress_bytes;
        let (shared, batches) = (self.shared.clone(), Batches::Unplanned);
        let reader = Box::new(Reader { shared, rows, limits, batches, page_bytes: 0, progress_bytes });
        Some(Split { reader, stored_bytes: Some(stored), is_stream: true })
    }
}

enum Batches {
    Unplanned,
    Planned(Arc<Plan>),
    Host(HostReader),
    Device(Box<GpuReader>, Stream),
}

struct Reader {
    shared: Arc<Shared>,
    /// Those that are not read yet.
    rows: Range<u64>,
    limits: Limits,
    batches: Batches,
    /// Under a limit on memory, what the pages that are open at once take.
    page_bytes: usize,
    progress_bytes: u64,
}

impl Reader {
    fn plan(&mut self) -> Result<Plan> {
        let Shared { file, head, settings } = &*self.shared;
        // A batch that starts inside a page decodes that page's start again, so batches are large where sizes are known.
        let batch_bytes = self.limits.chunk * if file.index_state() == IndexState::Valid { 4 } else { 1 };
        let (columns, rows) = (settings.wanted(), Some(self.rows.clone()));
        let request = Request { columns, rows, batch_bytes: Some(batch_bytes), ..Request::default() };
        let plan = Plan::new(file, &request).map_err(|error| in_file(head, error))?;
        if settings.memory_limit.is_some() {
            self.page_bytes = plan.largest_pages_bytes().map_err(|error| in_file(head, error))?;
            let pages = settings.check_memory("a page of each column", self.page_bytes as u64);
            pages.map_err(|error| IoError::file(&head.name, error)).public()?;
        }
        Ok(plan)
    }

    /// Records are read on the host, and so are columns for the CPU.
    fn start(&self, plan: Arc<Plan>, lane: &Lane, gpu: Option<usize>) -> Result<Batches> {
        let Some(ordinal) = gpu.filter(|_| self.shared.settings.column.is_none()) else {
            return Ok(Batches::Host(HostReader::new(plan)));
        };
        let stream = lane.stream(ordinal).and_then(|stream| stream.fork()).public()?;
        let reader = GpuReader::new(plan, &stream).map_err(|error| in_file(&self.shared.head, error))?;
        Ok(Batches::Device(Box::new(reader), stream))
    }
}

impl SplitReader for Reader {
    fn read(&mut self, lane: &Lane, gpu: Option<usize>) -> std::result::Result<Step<Chunk>, Failure> {
        if let Batches::Planned(plan) = &self.batches {
            self.batches = self.start(plan.clone(), lane, gpu)?;
        }
        let Shared { head, settings, .. } = &*self.shared;
        let chunk = match &mut self.batches {
            // The pages are counted before any is read.
            Batches::Unplanned | Batches::Planned(_) => {
                self.batches = Batches::Planned(Arc::new(self.plan()?));
                return Ok(Step::Again);
            }
            Batches::Host(reader) => match reader.next() {
                Some(batch) => {
                    settings.chunk(&batch.map_err(|error| in_file(head, error))?, head, self.rows.start, self.limits)?
                }
                None => return Ok(Step::End),
            },
            Batches::Device(reader, stream) => match reader.next_ready() {
                Some(rows) => {
                    settings.device_chunk(rows.map_err(|error| in_file(head, error))?, stream, head, self.rows.start)
                }
                None => return Ok(Step::End),
            },
        };
        self.rows.start += chunk.rows as u64;
        settings.progress.add(std::mem::take(&mut self.progress_bytes));
        Ok(if self.rows.is_empty() { Step::Last(chunk) } else { Step::Chunk(chunk) })
    }

    fn held_bytes(&self) -> usize {
        self.page_bytes
    }
}
