//! Prefix sums over any number of columns in two launches.

use std::sync::LazyLock;

use crate::{DeviceBuffer, Jobs, Kernel, Program, Ptr, Result, Stream, device_constants, device_structs};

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
    first_tiles: Vec<usize>,
}

impl TileStarts {
    /// Queues the scan of `columns`, each a first item and a count, and the writing of their sums to `totals`.
    ///
    /// # Safety
    /// Each column must hold that many items, at least one, and `totals` must have room for all columns.
    pub unsafe fn scan(stream: &Stream, columns: &[(Ptr<u32>, usize)], items: Items, totals: Ptr<u64>) -> Result<Self> {
        let tiles = |count: usize| count.div_ceil(TILE as usize);
        let starts = stream.allocate(columns.iter().map(|column| tiles(column.1) * size_of::<u64>()).sum())?;
        let (stride, count_bits) = match items {
            Items::Words { stride } => (stride, 0),
            Items::SetBits => (1, 1),
        };
        let (mut sums, mut scans) = (Jobs::new(TILE / 32), Jobs::new(1));
        let (mut first_tiles, mut next) = (Vec::with_capacity(columns.len()), 0);
        for (index, &(items, count)) in columns.iter().enumerate() {
            let (tile_starts, total) = (starts.ptr().offset(next), totals.offset(index));
            let job = ScanJob { items, tile_starts, total, count: count as u32, stride, count_bits };
            sums.push(job, tiles(count));
            scans.push(job, 1);
            first_tiles.push(next);
            next += tiles(count);
        }
        // SAFETY: each job has room for its tiles, and the caller vouches for the rest.
        unsafe {
            stream.launch(&SUM_TILES, &0u64, &sums)?;
            stream.launch(&SCAN_TILES, &0u64, &scans)?;
        }
        Ok(Self { starts, first_tiles })
    }

    /// The tile starts of the column at `index`.
    pub fn of(&self, index: usize) -> Ptr<u64> {
        self.starts.ptr().offset(self.first_tiles[index])
    }
}
