//! The row groups of a Parquet input, read on the CPU or on a GPU.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::StructArray;
use arrow_schema::{DataType, SchemaRef};
use protolane_cuda::{DeviceArray, DeviceError, Stream};
use protolane_io::tables::{Projection, find_columns};
use protolane_io::{ColumnEncoding, Head, InputFile, InputFormat, IoError, Provenance, Share, Step};
use protolane_parquet::Column;
use protolane_parquet::read::{GpuReader, HostReader, ParquetFile, Plan, ReadError, Request};
use protolane_pipeline::{Chunk, Failure, Lane, Split, SplitReader, Wanted};

use super::{DeviceRecords, StoredFile, TableSettings};
use crate::error::{IntoError, Public};
use crate::{Error, ErrorKind, IndexState, Result};

/// The `parquet` crate's structs take about this many times the size of a footer.
const MEMORY_PER_FOOTER_BYTE: u64 = 8;

/// A row is held at once in buffers that grow as it is read, as a column, and in the pages that are written.
const ROW_COPIES: u64 = 6;

/// Without a decode index a GPU unpacks this many chunks at once, unless that is over this share of a lane's memory on it.
const CHUNKS_PER_LOAD: usize = 4;
const LANE_MEMORY_PER_LOAD_BYTE: usize = 6;

pub(super) struct ParquetInput {
    shared: Arc<OpenParquet>,
    /// The rows and the stored size of each row group that is in no split yet.
    row_groups: VecDeque<(Range<u64>, u64)>,
    /// What of the input's size no split has been given to count as progress.
    uncounted_bytes: u64,
}

struct OpenParquet {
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
fn footer_bytes(file: &InputFile) -> Option<u64> {
    let mut length = [0; 4];
    let size = file.size().ok()?;
    file.read_exact_at(&mut length, size.checked_sub(8)?).ok()?;
    Some(u64::from(u32::from_le_bytes(length))).filter(|&length| length < size)
}

fn is_text(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => values.is_string(),
        _ => data_type.is_string(),
    }
}

impl ParquetInput {
    pub fn open(file: InputFile, mut head: Arc<Head>, size: Option<u64>, settings: Arc<TableSettings>) -> Result<Self> {
        let footer = settings.check_memory("its footer", footer_bytes(&file).unwrap_or(0) * MEMORY_PER_FOOTER_BYTE);
        footer.map_err(|error| IoError::file(&head.name, error)).public()?;
        let mut file = ParquetFile::open(Arc::new(StoredFile(file))).map_err(|error| in_file(&head, error))?;
        // ClickHouse marks every `String` as text, whatever its bytes.
        if let Some(name) = &settings.column
            && settings.encoding(InputFormat::Parquet) == ColumnEncoding::Raw
            && let [(path, field)] = &find_columns(file.schema().fields(), name)[..]
            && is_text(field.data_type())
        {
            file = file.with_text_as_bytes(path).map_err(|error| in_file(&head, error))?;
        }
        settings.tally.add_parquet_input(&head.name, file.index_state());
        let mut row_groups: VecDeque<_> = file.row_groups().collect();
        if !head.share.is_whole() {
            let own = head.share.rows_among(row_groups.back().map_or(0, |(rows, _)| rows.end));
            row_groups.retain_mut(|(rows, _)| {
                *rows = rows.start.max(own.start)..rows.end.min(own.end);
                !rows.is_empty()
            });
            // All rows that are read are now wanted.
            Arc::make_mut(&mut head).share = Share::default();
        }
        Ok(Self {
            shared: Arc::new(OpenParquet { file, head, settings }),
            row_groups,
            uncounted_bytes: size.unwrap_or(0),
        })
    }

    pub fn schema(&self) -> SchemaRef {
        self.shared.file.schema().clone()
    }

    /// One row group, or several small ones.
    pub fn next_split(&mut self, projection: &Arc<Projection>, chunk_bytes: usize) -> Option<Split> {
        let Some((mut rows, mut stored)) = self.row_groups.pop_front() else {
            self.shared.settings.progress.add(std::mem::take(&mut self.uncounted_bytes));
            return None;
        };
        while let Some((next, bytes)) = self.row_groups.pop_front_if(|_| stored < chunk_bytes as u64) {
            rows.end = next.end;
            stored = stored.saturating_add(bytes);
        }
        let progress_bytes = stored.min(self.uncounted_bytes);
        self.uncounted_bytes -= progress_bytes;
        let reader = Box::new(RowGroupsReader {
            shared: self.shared.clone(),
            projection: projection.clone(),
            rows,
            batches: ReadState::Unplanned,
            has_left_gpu: false,
            page_bytes: 0,
            progress_bytes,
        });
        Some(Split { reader, stored_bytes: Some(stored), is_stream: true })
    }
}

enum ReadState {
    Unplanned,
    Planned(Arc<Plan>),
    Host(HostReader),
    Device(Box<GpuReader>, Stream),
}

struct RowGroupsReader {
    shared: Arc<OpenParquet>,
    projection: Arc<Projection>,
    /// Those that are not read yet.
    rows: Range<u64>,
    batches: ReadState,
    has_left_gpu: bool,
    /// Under a limit on memory, what the pages that are open at once take.
    page_bytes: usize,
    /// The stored bytes of `rows`.
    progress_bytes: u64,
}

impl RowGroupsReader {
    fn plan(&mut self, wanted: Wanted, lane: &Lane) -> Result<Plan> {
        let (OpenParquet { file, head, settings }, chunk_bytes) = (&*self.shared, wanted.bytes);
        // A batch that starts inside a page decodes that page's start again, so batches are large where sizes are known.
        let batch_bytes = chunk_bytes * if file.index_state() == IndexState::Valid { 4 } else { 1 };
        let columns = self.projection.paths().map(|paths| paths.iter().map(|path| path.join(".")).collect());
        let rows = Some(self.rows.clone());
        let gpu_bytes = wanted.gpu.map_or(usize::MAX, |ordinal| lane.spawner().pool().gpu_limit(ordinal));
        let lane_bytes = gpu_bytes / rayon::current_num_threads();
        let load_bytes = Some((CHUNKS_PER_LOAD * chunk_bytes).min(lane_bytes / LANE_MEMORY_PER_LOAD_BYTE));
        let request = Request { columns, rows, batch_bytes: Some(batch_bytes), load_bytes, ..Request::default() };
        let mut plan = Plan::new(file, &request).map_err(|error| in_file(head, error))?;
        if settings.limits.memory.is_some() {
            self.page_bytes = plan.largest_pages_bytes().map_err(|error| in_file(head, error))?;
            let pages = settings.check_memory("a page of each column", self.page_bytes as u64);
            pages.map_err(|error| IoError::file(&head.name, error)).public()?;
        }
        plan.fit_to_pages(batch_bytes).map_err(|error| in_file(head, error))?;
        let row =
            settings.check_memory("a row and its copies", (plan.largest_row_bytes() as u64).saturating_mul(ROW_COPIES));
        row.map_err(|error| IoError::file(&head.name, error)).public()?;
        if let Some(column) = plan.truncated_int96_column().map_err(|error| in_file(head, error))? {
            let cause = "has INT96 times with digits below a microsecond, which were dropped";
            settings.tally.warn_of_input(format!("column `{column}` of {}", head.name), cause);
        }
        Ok(plan)
    }

    /// Whether a GPU can give the chunks: all their columns are top-level, and their records are plain bytes.
    fn suits_gpu(&self) -> bool {
        let is_binary = |name: &str| {
            let field = self.shared.file.schema().field_with_name(name);
            field.is_ok_and(|field| matches!(field.data_type(), DataType::Binary | DataType::LargeBinary))
        };
        let (paths, records) = (self.projection.paths(), self.projection.records.as_ref());
        paths.is_none_or(|paths| !paths.is_empty() && paths.iter().all(|path| path.len() == 1))
            && records.is_none_or(|records| records.encoding == ColumnEncoding::Raw && is_binary(&records.path[0]))
    }

    fn start(&self, plan: Arc<Plan>, lane: &Lane, gpu: Option<usize>) -> Result<ReadState> {
        let Some(ordinal) = gpu else { return Ok(ReadState::Host(HostReader::new(plan))) };
        if self.has_left_gpu || !self.suits_gpu() {
            self.shared.settings.tally.add_host_columns(plan.schema().fields().iter().map(|field| &field.name()[..]));
            return Ok(ReadState::Host(HostReader::new(plan)));
        }
        let stream = lane.stream(ordinal).and_then(|stream| stream.fork()).public()?;
        stream.load(&protolane_parquet::reader_programs()).public()?;
        let reader = GpuReader::new(plan, &stream).map_err(|error| in_file(&self.shared.head, error))?;
        Ok(ReadState::Device(Box::new(reader), stream))
    }

    /// Plans, or else reads the next chunk.
    fn next_step(&mut self, wanted: Wanted, lane: &Lane) -> Result<Step<Chunk>> {
        if let ReadState::Planned(plan) = &self.batches {
            self.batches = self.start(plan.clone(), lane, wanted.gpu)?;
        }
        let OpenParquet { head, settings, .. } = &*self.shared;
        let chunk = match &mut self.batches {
            // The pages are counted before any is read.
            ReadState::Unplanned | ReadState::Planned(_) => {
                self.batches = ReadState::Planned(Arc::new(self.plan(wanted, lane)?));
                return Ok(Step::Again);
            }
            ReadState::Host(reader) => match reader.next() {
                Some(batch) => {
                    let batch = batch.map_err(|error| in_file(head, error))?;
                    settings.batch_chunk(&batch, &self.projection, head, self.rows.start)?
                }
                None => return Ok(Step::End),
            },
            ReadState::Device(reader, stream) => {
                let Some(rows) = reader.next_ready() else { return Ok(Step::End) };
                let (rows, stream) = (rows.map_err(|error| in_file(head, error))?, stream.clone());
                settings.tally.add_host_columns(reader.host_columns());
                self.device_chunk(rows, &stream)?
            }
        };
        Ok(Step::Chunk(chunk))
    }

    /// A chunk from a struct of the columns that were read on a GPU.
    fn device_chunk(&self, rows: DeviceArray, stream: &Stream) -> Result<Chunk> {
        let OpenParquet { head, settings, .. } = &*self.shared;
        let columns = Column::Device(rows.clone(), stream.clone()).into_children();
        let column = |path: &[String]| match &rows.data_type {
            DataType::Struct(fields) => Some(columns[fields.find(&path[0])?.0].clone()),
            _ => None,
        };
        let records = self.projection.records.as_ref().and_then(|records| column(&records.path));
        let mut kept = match &self.projection.kept {
            Some(paths) => paths.iter().filter_map(|path| column(path)).collect(),
            None => columns.clone(),
        };
        if let Some(records) = &records {
            // Such a record is a bad row, and those are explained on the host.
            if may_have_record_over(settings.limits.record, records)? {
                let batch = StructArray::from(rows.download(stream).public()?).into();
                return settings.batch_chunk(&batch, &self.projection, head, self.rows.start);
            }
            // A batch is one allocation, which the kept columns must not hold until they are written.
            for column in &mut kept {
                if let Column::Device(array, _) = column {
                    *array = copy_of(array, stream).public()?;
                }
            }
            stream.wait().public()?;
        }
        let (bytes, provenance) =
            (Column::bytes_of(kept.iter().chain(&records)), Provenance::of_table(head.clone(), self.rows.start));
        Ok(Chunk { records, kept, rows: rows.len, bytes, provenance })
    }
}

fn may_have_record_over(limit: usize, records: &Column) -> Result<bool> {
    if Column::bytes_of([records]) <= limit {
        return Ok(false);
    }
    Ok(DeviceRecords::of(records)?.is_none_or(|records| records.sizes().any(|size| size as usize > limit)))
}

/// Queues a copy of each buffer to an allocation of its own.
fn copy_of(array: &DeviceArray, stream: &Stream) -> std::result::Result<DeviceArray, DeviceError> {
    let mut copy = array.clone();
    for buffer in copy.validity.iter_mut().chain(&mut copy.buffers) {
        let own = stream.allocate(buffer.len())?;
        stream.copy(&own, buffer)?;
        *buffer = own;
    }
    for child in &mut copy.children {
        *child = copy_of(child, stream)?;
    }
    Ok(copy)
}

impl SplitReader for RowGroupsReader {
    fn read(&mut self, wanted: Wanted, lane: &Lane) -> std::result::Result<Step<Chunk>, Failure> {
        let chunk = match self.next_step(wanted, lane) {
            Ok(Step::Chunk(chunk)) => chunk,
            // Records can also go up as they are, a few at a time, or be decoded by the CPU.
            Err(error) if error.kind() == ErrorKind::Gpu && self.projection.records.is_some() && !self.has_left_gpu => {
                (self.batches, self.has_left_gpu) = (ReadState::Unplanned, true);
                return Ok(Step::Again);
            }
            other => return Ok(other?),
        };
        let settings = &self.shared.settings;
        let rows_left = u128::from(self.rows.end - self.rows.start);
        let share = (u128::from(self.progress_bytes) * chunk.rows as u128 / rows_left) as u64;
        settings.progress.add(share);
        self.progress_bytes -= share;
        self.rows.start += chunk.rows as u64;
        Ok(if self.rows.is_empty() { Step::Last(chunk) } else { Step::Chunk(chunk) })
    }

    fn held_bytes(&self) -> usize {
        self.page_bytes
    }
}
