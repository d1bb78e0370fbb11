//! Removes bad rows and dropped map entries from the vectors, without decoding anything again.

use protolane_cuda::scan::{Items, TILE, TileStarts};
use protolane_cuda::{Jobs, Kernel, Ptr, device_constants, device_structs};
use protolane_plan::BadRows;

use super::batch::{BatchResult, Content, GpuBatchState, ROWS, removal_bytes, vector_bytes};
use super::kernels::{Span, tiled};

device_constants! {
    pub CONSTANTS {
        /// The values, or words of a bitmap, that one block moves.
        COMPACT_ITEMS = 8 * TILE,
        /// In place of a width, for a list's offsets.
        OFFSETS_WIDTH = 0,
    }
}

device_structs! {
    /// The indexes that go from one space.
    pub struct Removal {
        bitmap: Ptr<u32>,
        /// The count of them before each word. Null when they stay, as nulls.
        before: Ptr<u32>,
    }

    pub struct SpreadJob {
        owners: Ptr<u32>,
        offsets: Ptr<u32>,
        items: Ptr<u32>,
        words: u64,
    }

    pub struct RankJob {
        removal: Removal,
        tile_starts: Ptr<u64>,
        words: u64,
    }

    pub struct CompactJob {
        from: Ptr<u8>,
        to: Ptr<u8>,
        removal: Removal,
        /// For offsets, the removal from the space that they point into.
        item_removal: Removal,
        count: u32,
        width: u32,
    }
}

static SPREAD_REMOVAL: Kernel = tiled("spread_removal");
static RANK_REMOVAL: Kernel = tiled("rank_removal");
static COMPACT: Kernel = tiled("compact");

fn words(len: usize) -> usize {
    len / 32 + 1
}

impl GpuBatchState<'_> {
    pub(super) fn compact(&mut self) -> BatchResult {
        let mut removals = self.spread_removals()?;
        let mut removed = self.rank_removals(&removals)?;
        if self.plan.on_error == BadRows::Null {
            removals[ROWS].before = Ptr::NULL;
            removed[ROWS] = 0;
        }
        let lens: Vec<usize> =
            self.spaces.iter().zip(&removed).map(|(space, &removed)| space.len - removed as usize).collect();
        let sizes = self.vectors.iter().map(|vector| match vector.content {
            Content::Fixed(bits) => vector_bytes(lens[vector.space], bits),
            Content::Strings => lens[vector.space] * size_of::<Span>(),
            Content::Offsets(_) => (lens[vector.space] + 1) * size_of::<u32>(),
        });
        let sizes: Vec<(usize, bool)> =
            sizes.zip(self.vectors.iter().map(|vector| vector.content == Content::Strings)).collect();
        let mut slab =
            |of_spans: bool| self.slab(sizes.iter().filter(|size| size.1 == of_spans).map(|size| size.0), true);
        let mut slabs = [slab(false)?, slab(true)?];

        let mut jobs = Jobs::new(COMPACT_ITEMS);
        for (vector, (bytes, is_spans)) in self.vectors.iter_mut().zip(sizes) {
            let to = slabs[usize::from(is_spans)].take(bytes);
            let count = self.spaces[vector.space].len;
            let (width, items, item_removal) = match vector.content {
                Content::Fixed(1) => (1, count.div_ceil(32), Removal::default()),
                Content::Fixed(bits) => (bits as u32, count, Removal::default()),
                Content::Strings => (8 * size_of::<Span>() as u32, count, Removal::default()),
                Content::Offsets(space) => (OFFSETS_WIDTH, count + 1, removals[space]),
            };
            let removal = removals[vector.space];
            jobs.push(
                CompactJob {
                    from: vector.buffer.ptr(),
                    to: to.ptr(),
                    removal,
                    item_removal,
                    count: count as u32,
                    width,
                },
                items,
            );
            vector.buffer = to;
        }
        for (space, len) in self.spaces.iter_mut().zip(lens) {
            space.len = len;
        }
        // SAFETY: each new vector has room for what stays, and the old ones are in slabs that the batch holds.
        Ok(unsafe { self.stream.launch(&COMPACT, &0u64, &jobs) }?)
    }

    /// For each space, what goes from it: its own marks, and all that lies below those of the spaces above.
    fn spread_removals(&mut self) -> BatchResult<Vec<Removal>> {
        let sizes: Vec<usize> = self.spaces.iter().map(|space| removal_bytes(space.len)).collect();
        let mut slab = self.slab(sizes.iter().flat_map(|&bytes| [bytes; 2]), true)?;
        let (mut removals, mut depths) = (Vec::<Removal>::new(), Vec::<usize>::new());
        let mut jobs_by_depth: Vec<Jobs<SpreadJob>> = Vec::new();
        for (space, bytes) in self.spaces.iter().zip(sizes) {
            let (unmarked, before) = (slab.take(bytes), slab.take(bytes));
            let removal = Removal { bitmap: space.removed.as_ref().unwrap_or(&unmarked).ptr(), before: before.ptr() };
            let offsets = space.offsets.map(|offsets| &self.vectors[offsets]);
            if let Some(offsets) = offsets {
                let depth = depths[offsets.space];
                let words = words(self.spaces[offsets.space].len);
                jobs_by_depth.resize_with(jobs_by_depth.len().max(depth + 1), || Jobs::new(TILE));
                let owners = removals[offsets.space].bitmap;
                jobs_by_depth[depth].push(
                    SpreadJob { owners, offsets: offsets.buffer.ptr(), items: removal.bitmap, words: words as u64 },
                    words,
                );
            }
            depths.push(offsets.map_or(0, |offsets| depths[offsets.space] + 1));
            removals.push(removal);
        }
        for jobs in &jobs_by_depth {
            // SAFETY: each bitmap covers its space, and only indexes of the space are marked in it.
            unsafe { self.stream.launch(&SPREAD_REMOVAL, &0u64, jobs) }?;
        }
        Ok(removals)
    }

    /// Fills in each removal's `before`, and gives how many go from each space.
    fn rank_removals(&mut self, removals: &[Removal]) -> BatchResult<Vec<u64>> {
        let columns: Vec<_> =
            removals.iter().zip(&self.spaces).map(|(removal, space)| (removal.bitmap, words(space.len))).collect();
        let totals = self.stream.allocate(columns.len() * size_of::<u64>())?;
        // SAFETY: each bitmap has that many words, and each has a total.
        let tiles = unsafe { TileStarts::scan(self.stream, &columns, Items::SetBits, totals.ptr()) }?;
        let mut jobs = Jobs::new(TILE);
        for (index, (&removal, (_, words))) in removals.iter().zip(columns).enumerate() {
            jobs.push(RankJob { removal, tile_starts: tiles.of(index), words: words as u64 }, words);
        }
        // SAFETY: `before` is as large as the bitmap.
        unsafe { self.stream.launch(&RANK_REMOVAL, &0u64, &jobs) }?;
        Ok(self.stream.download(&totals)?)
    }
}
