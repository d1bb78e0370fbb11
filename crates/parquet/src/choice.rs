//! Picks each column chunk's encoding by its estimated size, from facts that both encoders measure alike.

use protolane_cuda::{device_constants, device_structs};

use crate::page::Facts;
use crate::tree::{Physical, SchemaNode};

device_constants! {
    pub CONSTANTS {
        /// A chunk's sample is this many runs of consecutive values, spread over it.
        SAMPLE_RUNS = 32,
        SAMPLE_RUN = 128,
        /// A dictionary with more entries overflows, and its chunk does without.
        MOST_ENTRIES = 1 << 19,
        /// Values in a block of the delta encoding, and in each of its miniblocks.
        DELTA_BLOCK = 128,
        MINIBLOCK = 32,
        /// The RLE and bit-packed encoding looks for runs in units of values, and ends every run after this many units.
        TILE_UNITS = 256,
        /// A unit is 8 values from this bit width up, and 32 below it, where a short run would not repay its header.
        WIDE_KEYS = 4,
        /// The deltas, and the plain strings, in a tile. The decode index's format fixes all sizes of tiles.
        DELTA_TILE = 2048,
        STRING_TILE = 256,
    }
}

/// A dictionary with more bytes overflows.
pub const MOST_DICTIONARY_BYTES: usize = 16 << 20;

device_structs! {
    /// What a sample of a chunk's values shows.
    pub struct Sample {
        values: u32,
        distinct: u32,
        /// For integers: over each run's miniblocks, the sum of the bit widths of their deltas.
        delta_widths: u64,
    }

    /// What a page's dictionary keys would cost.
    pub struct KeyFacts {
        /// Its largest key, when entries are numbered by first appearance and by frequency.
        largest_by_appearance: u32,
        largest_by_frequency: u32,
        /// Its groups of eight keys that are not all equal.
        mixed_groups: u32,
        /// Its other groups, apart from those whose key is also the first of the group before.
        runs: u32,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Plain,
    Delta,
    /// Entries are in order of first appearance, or else first of their count's highest bit, from the most frequent.
    Dictionary {
        by_frequency: bool,
    },
}

/// The values of a sample's `run`, among `count`. `sample_run` in dictionary.cu is its twin.
pub fn sample_run(run: u32, count: usize) -> std::ops::Range<usize> {
    let stride = (count / SAMPLE_RUNS as usize).max(SAMPLE_RUN as usize);
    let length = SAMPLE_RUN as usize;
    // The jitter keeps the runs from falling in step with a period of the data.
    let start = run as usize * stride + (run.wrapping_mul(2_654_435_761) >> 8) as usize % (stride - length + 1);
    start.min(count)..(start + length).min(count)
}

/// Whether the sample repeats itself as it would if a good part of the chunk did. Building a dictionary is most of the
/// cost of writing, and is wasted on unique values.
pub fn tries_dictionary(physical: Physical, count: usize, sample: Sample) -> bool {
    let sampled = u64::from(sample.values);
    let repeats = u64::from(sample.values - sample.distinct);
    physical != Physical::Bool && repeats > 0 && repeats * count as u64 >= sampled * sampled / 16
}

pub fn bit_width(largest: u64) -> u32 {
    u64::BITS - largest.leading_zeros()
}

/// Values in a unit of the RLE and bit-packed encoding.
pub fn unit_values(width: u32) -> usize {
    if width >= WIDE_KEYS { 8 } else { 32 }
}

/// Values in a tile of the RLE and bit-packed encoding.
pub fn hybrid_tile(width: u32) -> usize {
    TILE_UNITS as usize * unit_values(width)
}

impl Method {
    /// The width of each page's keys. Empty without a dictionary.
    pub fn key_widths(self, pages: &[KeyFacts]) -> Vec<u8> {
        match self {
            Self::Dictionary { by_frequency } => pages.iter().map(|page| page.width(by_frequency) as u8).collect(),
            _ => Vec::new(),
        }
    }
}

impl KeyFacts {
    pub fn width(&self, by_frequency: bool) -> u32 {
        bit_width(if by_frequency { self.largest_by_frequency } else { self.largest_by_appearance }.into())
    }

    fn bytes(&self, by_frequency: bool) -> usize {
        let width = self.width(by_frequency) as usize;
        self.mixed_groups as usize * width + self.runs as usize * width.min(2 + width.div_ceil(8))
    }
}

/// `dictionary` is the size of a dictionary's page, and the facts of each data page's keys.
pub fn choose(
    leaf: &SchemaNode,
    physical: Physical,
    pages: &[Facts],
    sample: Sample,
    dictionary: Option<(usize, &[KeyFacts])>,
) -> Method {
    let count: usize = pages.iter().map(|page| page.values).sum();
    let string_bytes = pages.iter().map(|page| page.string_bytes).sum();
    // Of methods that tie, the first is kept.
    let mut best = Method::Plain;
    let mut best_bytes = physical.plain_bytes(count, string_bytes);
    let mut consider = |method: Method, bytes: usize| {
        if bytes < best_bytes {
            best = method;
            best_bytes = bytes;
        }
    };
    if let Some((dictionary_bytes, pages)) = dictionary {
        for by_frequency in [false, true] {
            let key_bytes: usize = pages.iter().map(|page| page.bytes(by_frequency)).sum();
            consider(Method::Dictionary { by_frequency }, dictionary_bytes + key_bytes);
        }
    }
    if physical.is_integer() && count > 0 && leaf.allows_deltas {
        const BLOCK_HEADER: usize = 7;
        let packed = count * sample.delta_widths as usize * MINIBLOCK as usize / 8 / sample.values as usize;
        // Packed deltas do not compress, and the other encodings may, so deltas must win by a tenth.
        consider(Method::Delta, (packed + count.div_ceil(DELTA_BLOCK as usize) * BLOCK_HEADER) * 10 / 9);
    }
    best
}
