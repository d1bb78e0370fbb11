//! Divides rows among the folders of partitions, in bounded memory and with few files open.
//!
//! Tables are sorted by partition, and wait until they fill a **round**. Each partition's rows of that round then become a row group in its file, if
//! they are enough for one and the file can stay open. Otherwise they go to a temporary file, until they are enough or
//! the input ends. So in whatever order the rows come, a small partition gets one file.
//!
//! Rows of many columns wait `undecoded`, as their records, and are decoded again for their row group.

mod blocks;
mod round;
mod spill;
mod undecoded;
mod writer;

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use arrow_array::ArrayRef;
use arrow_schema::SchemaRef;
use blocks::{Blocks, Divided};
use protolane_parquet::{Column, Encoder};
use protolane_pipeline::{Failure, Lane, Position, Reservation, Sink, SplitFacts, Table, Totals, lock};
use spill::Spill;

use super::{Divider, Encoding, Parts};
use crate::error::Public;
use crate::scan::{Redecoder, Resources};
use crate::{Error, ErrorKind};

type Result<T> = std::result::Result<T, Failure>;

/// The most partitions that one run writes to.
const MOST_PARTITIONS: usize = 20_000;
const MOST_OPEN_FILES: usize = 128;
/// Each column chunk has a cost in time and in the footer, so a row group of many columns waits for more rows.
const LEAST_GROUP_BYTES: usize = 4 << 20;
const LEAST_CHUNK_BYTES: usize = 64 << 10;
/// What the footers of all open files may weigh. Under a limit on memory they go to temporary files instead.
const FOOTER_BYTES: usize = 64 << 20;
/// About what a column chunk takes in the footer of an open file, once that has been shrunk.
const FOOTER_CHUNK_BYTES: usize = 128;
/// Sorting fewer leaf columns than this is faster than decoding them again.
const LEAST_LEAVES_TO_REDECODE: usize = 64;

/// Sizes are those of columns in memory, but for a file's.
pub(crate) struct PartitionLimits {
    round_bytes: usize,
    /// About how much the CPU sorts at once.
    block_bytes: usize,
    /// Fewer of a partition's rows than this wait for more.
    least_group_bytes: usize,
    most_group_bytes: usize,
    /// About how much one job gathers.
    job_bytes: usize,
    /// Between rounds. Each lane may have one more.
    open_files: usize,
    file_size: u64,
    footer_bytes: usize,
    cores: usize,
}

impl PartitionLimits {
    pub fn new(resources: &Resources, encoder: &Encoder, is_local: bool, file_size: u64) -> Self {
        // The pool holds the round that is filled, the one that is written, and the work on that.
        let round_bytes = match resources.chunk_bytes {
            Some(tiny) => 16 * tiny,
            None => (resources.parquet_pool_bytes() / 3).min(512 << 20),
        };
        let job_bytes = (round_bytes / 8).min(LEAST_GROUP_BYTES);
        let least_group_bytes = (encoder.leaf_count() * LEAST_CHUNK_BYTES).clamp(job_bytes, round_bytes / 8);
        let most_group_bytes = (round_bytes / 2 / resources.cores).max(least_group_bytes);
        let most_group_bytes = if resources.memory_limit.is_some() { most_group_bytes } else { round_bytes / 8 };
        let uploads = resources.memory_limit.map_or(1 << 30, |limit| limit / 8) / protolane_store::UPLOAD_MEMORY;
        let open_files = if is_local { MOST_OPEN_FILES } else { uploads.min(MOST_OPEN_FILES) };
        let block_bytes = round_bytes / 8;
        let footer_bytes = if resources.memory_limit.is_some() { usize::MAX } else { FOOTER_BYTES };
        Self {
            round_bytes,
            block_bytes,
            least_group_bytes,
            most_group_bytes,
            job_bytes,
            open_files,
            file_size,
            footer_bytes,
            cores: resources.cores,
        }
    }
}

pub(crate) struct PartitionSink {
    encoder: Arc<Encoder>,
    encoding: Encoding,
    divider: Box<dyn Divider>,
    /// The columns that files hold.
    schema: SchemaRef,
    /// `None` if rows always wait as columns.
    redecoder: Option<Redecoder>,
    parts: Arc<dyn Parts>,
    limits: PartitionLimits,
    totals: Totals,
    spill: Spill,
    folders: Mutex<Folders>,
    jobs: AtomicUsize,
}

/// The partitions so far. Each has the number of its place in `names`.
#[derive(Default)]
struct Folders {
    names: Vec<String>,
    numbers: HashMap<String, u32, foldhash::fast::RandomState>,
}

impl PartitionSink {
    pub fn new(
        (encoder, encoding): (Arc<Encoder>, Encoding),
        (divider, schema): (impl Divider + 'static, SchemaRef),
        redecoder: Option<Redecoder>,
        parts: Arc<dyn Parts>,
        limits: PartitionLimits,
        totals: Totals,
    ) -> Self {
        let (divider, spill) = (Box::new(divider), Spill::new(parts.spill_folder()));
        Self {
            redecoder: redecoder.filter(|_| encoder.leaf_count() >= LEAST_LEAVES_TO_REDECODE),
            encoder,
            encoding,
            divider,
            schema,
            parts,
            limits,
            totals,
            spill,
            folders: Mutex::default(),
            jobs: AtomicUsize::new(0),
        }
    }

    /// The place of a new job in the schedule.
    fn next_job(&self) -> Position {
        Position::default().after(self.jobs.fetch_add(1, Relaxed))
    }

    /// The columns of rows that wait.
    fn schema_of(&self, is_undecoded: bool) -> &SchemaRef {
        match &self.redecoder {
            Some(redecoder) if is_undecoded => &redecoder.schema,
            _ => &self.schema,
        }
    }

    /// Whether a file with this many row groups has had its share of the memory for footers.
    fn is_footer_full(&self, groups: usize) -> bool {
        let files = lock(&self.folders).names.len().clamp(1, MOST_OPEN_FILES);
        groups * self.encoder.leaf_count() * FOOTER_CHUNK_BYTES > self.limits.footer_bytes / files
    }

    fn numbers_of(&self, names: Vec<String>) -> Result<Vec<u32>> {
        let (mut folders, mut numbers) = (lock(&self.folders), Vec::with_capacity(names.len()));
        for name in names {
            if let Some(&number) = folders.numbers.get(&name) {
                numbers.push(number);
                continue;
            }
            if folders.names.len() == MOST_PARTITIONS {
                let keys = self.divider.spelled();
                let message =
                    format!("`.partition_by({keys})` makes more than {MOST_PARTITIONS} partitions in one run");
                let hint = "take a coarser key, such as bucket(100,KEY), or append the input in several runs";
                return Err(Error::usage(message).with_hint(Some(hint)).into());
            }
            let number = folders.names.len() as u32;
            folders.names.push(name.clone());
            folders.numbers.insert(name, number);
            numbers.push(number);
        }
        Ok(numbers)
    }

    /// The CPU takes over a step for which a GPU had no room and, if the GPU may be left, all later ones.
    fn note_full_gpu(&self, why: &dyn std::fmt::Display, lane: &Lane) {
        if self.encoding.may_leave_gpu {
            lane.gpus().abandon(why);
        }
    }
}

/// The columns on the host, with the types of `schema`.
fn on_host(columns: &[Column], schema: &SchemaRef) -> crate::Result<Vec<ArrayRef>> {
    columns.iter().zip(schema.fields()).map(|(column, field)| column.on_host_as(field.data_type()).public()).collect()
}

impl Sink for PartitionSink {
    type Prepared = Divided;
    type Writer = Blocks;

    /// With one writer, each partition has its rows in the order of the input.
    fn starts_writer(&self, _: &SplitFacts) -> bool {
        false
    }

    fn writer(self: &Arc<Self>, _: &SplitFacts, _: &Lane) -> Result<Blocks> {
        Ok(Blocks::new(self.clone()))
    }

    fn takes_undecoded(&self) -> bool {
        self.redecoder.is_some()
    }

    fn prepare(&self, table: Table, _: Position, memory: Reservation, lane: &Lane) -> Result<Divided> {
        let (folders, mut partitions) = self.divider.divide(&table.columns, table.rows).map_err(|error| {
            let (file, row) = &table.origin;
            Error::new(ErrorKind::Data, format!("{file}: in row {row} or a later one: {error}"))
                .with_hint(Some("`.where()` can leave such rows out"))
        })?;
        let numbers = self.numbers_of(folders)?;
        for partition in &mut partitions {
            *partition = numbers[*partition as usize];
        }
        Divided::new(self, table, partitions, memory, lane)
    }
}
