//! The memory that a batch's kernels work in. The planner adds up the same pieces that `jobs` hands out.

use protolane_cuda::{Slab, Tables};

use super::kernels::*;
use crate::Codec;
use crate::checksum::{CRC_TABLES, ChecksumJob};
use crate::choice::{DELTA_TILE, STRING_TILE};
use crate::index::{ChunkIndex, Encoding, PageIndex};
use crate::read::columns::SelectedLeaf;
use crate::read::sizes::Window;

/// The pieces for one page, in bytes. One that is not needed is empty.
#[derive(Default)]
pub struct PageRoom {
    pub inflated: usize,
    pub rep: usize,
    pub def: usize,
    /// Keys, sums of deltas, or spans of strings.
    pub unpacked: usize,
    pub tile_sums: usize,
    pub positions: usize,
    /// For each node that is made from its levels.
    pub counts: usize,
}

impl PageRoom {
    pub fn of_dictionary(codec: Codec, chunk: &ChunkIndex, page: &PageIndex) -> Self {
        Self {
            inflated: if codec == Codec::Snappy { page.uncompressed as usize } else { 0 },
            unpacked: if chunk.string_bytes.is_some() { page.values as usize * size_of::<Span>() } else { 0 },
            ..Self::default()
        }
    }

    pub fn of_data(codec: Codec, leaf: &SelectedLeaf, chunk: &ChunkIndex, page: &PageIndex) -> Self {
        let entries = page.entries as usize;
        let values = page.values as usize;
        let is_bytes = chunk.string_bytes.is_some();
        let sums = |count: usize, each: u32| count.div_ceil(each as usize).max(1) * size_of::<u64>();
        let plain = Self::of_dictionary(codec, chunk, page);
        let (unpacked, tile_sums) = match chunk.encoding {
            Encoding::Plain => (plain.unpacked, 0),
            Encoding::Keys => (values * size_of::<u32>(), 0),
            Encoding::Deltas => (values * size_of::<u64>(), sums(values, DELTA_TILE)),
        };
        Self {
            inflated: plain.inflated,
            rep: if leaf.needs_repetition { entries } else { 0 },
            def: if values < entries { entries } else { 0 },
            unpacked,
            tile_sums: if is_bytes { sums(values, STRING_TILE) } else { tile_sums },
            positions: if is_bytes { (values + 1) * size_of::<u32>() } else { 0 },
            counts: sums(entries, SEGMENT),
        }
    }

    fn total(&self, nodes: usize) -> usize {
        let Self { inflated, rep, def, unpacked, tile_sums, positions, counts } = *self;
        Slab::room([inflated, rep, def, unpacked, tile_sums, positions]) + nodes * Slab::room([counts])
    }
}

/// The most that the tables of a batch take, when each page has every kind of job.
pub fn tables_room(window: &Window) -> usize {
    let data_pages = window.pages().len();
    let selection = window.selection;
    let pages = (data_pages + 1) * selection.leaves.len();
    let arrays = data_pages * selection.nodes.len();
    let bounds =
        window.chunks().flat_map(|(_, chunk)| window.pages_in(chunk)).map(|page| page.bounds.len() * size_of::<u32>());
    Slab::room(bounds.chain([size_of_val(&CRC_TABLES[..]), pages * size_of::<Remainder>()]))
        + Tables::room_for_jobs::<ChecksumJob>(pages)
        + Tables::room_for_jobs::<VerifyJob>(1)
        + Tables::room_for_jobs::<InflateJob>(pages)
        + Tables::room_for_jobs::<UnpackJob>(3 * pages)
        + Tables::room_for_jobs::<StringsJob>(pages)
        + Tables::room_for_jobs::<TotalJob>(pages + arrays)
        + Tables::room_for_jobs::<ArrayJob>(arrays)
        + Tables::room_for_jobs::<ClearJob>(1)
}

pub fn scratch_bytes(window: &Window) -> usize {
    let codec = window.group.codec;
    let pages = window.pages();
    let of_chunk = |(leaf, chunk): (&SelectedLeaf, &ChunkIndex)| {
        let dictionary = chunk.dictionary.iter().map(|page| PageRoom::of_dictionary(codec, chunk, page));
        let data = chunk.pages[pages.clone()].iter().map(|page| PageRoom::of_data(codec, leaf, chunk, page));
        dictionary.chain(data).map(|room| room.total(leaf.nodes.len())).sum::<usize>()
    };
    tables_room(window) + window.chunks().map(of_chunk).sum::<usize>()
}
