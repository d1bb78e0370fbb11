//! Prefix sums over any number of columns in two launches.

use std::sync::LazyLock;

use crate::{DeviceBuffer, DeviceError, Jobs, Kernel, Program, Ptr, Result, Stream, device_constants, device_structs};

device_constants! {
    pub SCAN_CONSTANTS {
        /// The items that one block of a scan's last step takes.
        TILE = 256,
    }
}

device_structs! {
    struct ScanJob {
        items: Ptr<u32>,
        tile_starts: Ptr<u64>,
        total: Ptr<u64>,
        count: u32,
        stride: u16,
        count_bits: u16,
    }
}

/// The scan kernels.
pub static PROGRAM: LazyLock<Program> = LazyLock::new(|| {
    Program::builder("scan")
        .constants(SCAN_CONSTANTS)
        .declare::<ScanJob>()
        .file("scan.cu", include_str!("scan.cu"))
        .build()
});
static SUM_TILES: Kernel = Kernel { program: &PROGRAM, name: "sum_tiles", threads: TILE };
static SCAN_TILES: Kernel = Kernel { program: &PROGRAM, name: "scan_tiles", threads: TILE };

/// What to add up in a column.
#[derive(Clone, Copy)]
pub enum Items {
    /// Every `stride`th word.
    Words {
        /// Words from one item to the next.
        stride: u16,
    },
    /// The number of set bits in each word.
    SetBits,
}

/// For each column, the sum of all items before each of its tiles.
pub struct TileStarts {
    starts: DeviceBuffer,
    /// Each column's first tile and count of items.
    columns: Vec<(usize, usize)>,
}

fn tiles(count: usize) -> usize {
    count.div_ceil(TILE as usize)
}

impl TileStarts {
    /// Queues the scan of `columns`, each a first item and a count, and the writing of their sums to `totals`.
    ///
    /// # Safety
    /// Each column must hold that many items, at least one, and `totals` must have room for all columns.
    pub unsafe fn scan(stream: &Stream, columns: &[(Ptr<u32>, usize)], items: Items, totals: Ptr<u64>) -> Result<Self> {
        let this = Self::allocate(stream, columns.iter().map(|column| column.1))?;
        let (stride, count_bits) = match items {
            Items::Words { stride } => (stride, 0),
            Items::SetBits => (1, 1),
        };
        let mut jobs = Jobs::new(TILE / 32);
        for (index, &(items, count)) in columns.iter().enumerate() {
            let tile_starts = this.of(index);
            let job = ScanJob { items, tile_starts, total: Ptr::NULL, count: count as u32, stride, count_bits };
            jobs.push(job, tiles(count));
        }
        // SAFETY: each job has room for its tiles, and the caller vouches for the rest.
        unsafe {
            stream.launch(&SUM_TILES, &0u64, &jobs)?;
            this.scan_sums(stream, totals)?;
        }
        Ok(this)
    }

    /// Room for columns of these many items, whose tiles the caller's own kernel will sum.
    pub fn allocate(stream: &Stream, counts: impl IntoIterator<Item = usize>) -> Result<Self> {
        let (mut columns, mut all_tiles) = (Vec::new(), 0);
        for count in counts {
            if u32::try_from(count).is_err() {
                return Err(DeviceError::Failed(format!("a column of {count} items is too long to scan")));
            }
            columns.push((all_tiles, count));
            all_tiles += tiles(count);
        }
        Ok(Self { starts: stream.allocate(all_tiles * size_of::<u64>())?, columns })
    }

    /// Queues the step from each tile's sum to its start.
    ///
    /// # Safety
    /// `totals` must have room for all columns.
    pub unsafe fn scan_sums(&self, stream: &Stream, totals: Ptr<u64>) -> Result<()> {
        let mut jobs = Jobs::new(1);
        for (index, &(_, count)) in self.columns.iter().enumerate() {
            let (tile_starts, total) = (self.of(index), totals.offset(index));
            jobs.push(ScanJob { tile_starts, total, count: count as u32, ..ScanJob::default() }, 1);
        }
        // SAFETY: each job has room for its tiles, and the caller vouches for the totals.
        unsafe { stream.launch(&SCAN_TILES, &0u64, &jobs) }
    }

    /// The tile starts of the column at `index`.
    pub fn of(&self, index: usize) -> Ptr<u64> {
        self.starts.ptr().offset(self.columns[index].0)
    }
}
