//! The RLE and bit-packed encoding, and the delta encoding. gpu/encode.cu writes the same bytes.

use std::ops::Range;

use super::value::Value;
use crate::choice::{DELTA_BLOCK, DELTA_TILE, MINIBLOCK, STRING_TILE, TILE_UNITS, bit_width, unit_values};
use crate::page::{put_delta_header, put_varint, put_zigzag};
use crate::tree::Physical;

/// An uncompressed page, and where its tiles end. Every section has at least one tile.
#[derive(Default)]
pub struct Body {
    pub bytes: Vec<u8>,
    pub tiles: Vec<u32>,
}

impl Body {
    /// Appends a section, with one call of `put` for each tile of `size` among `count` values.
    fn put_tiles(&mut self, count: usize, size: usize, mut put: impl FnMut(Range<usize>, &mut Vec<u8>)) {
        for start in (0..count.max(1)).step_by(size) {
            put(start..count.min(start + size), &mut self.bytes);
            self.tiles.push(self.bytes.len() as u32);
        }
    }
}

/// Appends values in the plain encoding.
pub fn plain<T: Value>(values: &[T], physical: Physical, body: &mut Body) {
    let size = if matches!(physical, Physical::Bytes { .. }) { STRING_TILE as usize } else { values.len().max(1) };
    body.put_tiles(values.len(), size, |tile, out| match physical {
        Physical::Bool => pack(&values[tile].iter().map(|value| value.signed() as u8).collect::<Vec<_>>(), 1, out),
        _ => T::write_plain(&values[tile], out),
    });
}

/// Appends `values` in groups of eight, the last filled with zeros.
#[inline]
pub fn pack<T: Copy + Into<u64>>(values: &[T], width: u32, out: &mut Vec<u8>) {
    let start = out.len();
    let size = values.len().div_ceil(8) * width as usize;
    // Whole words are stored, and the next one overwrites the excess.
    out.resize(start + size + 24, 0);
    let bytes = &mut out[start..];
    if width <= 16 {
        let join = |values: &[T]| values.iter().rev().fold(0, |bits, &value| bits << width | value.into());
        let mut put = |index: usize, low: u64, high: u64| {
            let bits = u128::from(low) | u128::from(high) << (4 * width);
            bytes[index * width as usize..][..16].copy_from_slice(&bits.to_le_bytes());
        };
        let (groups, rest) = values.as_chunks::<8>();
        groups.iter().enumerate().for_each(|(index, group)| put(index, join(&group[..4]), join(&group[4..])));
        let (low, high) = rest.split_at(rest.len().min(4));
        put(groups.len(), join(low), join(high));
    } else {
        let mut pending = 0u128;
        let mut bits = 0;
        let mut at = 0;
        for &value in values {
            pending |= u128::from(value.into()) << (bits % 8);
            bytes[at..at + 16].copy_from_slice(&pending.to_le_bytes());
            bits = bits % 8 + width;
            pending >>= bits / 8 * 8;
            at += bits as usize / 8;
        }
    }
    out.truncate(start + size);
}

/// Appends `values` in the RLE and bit-packed encoding. A unit whose values are all equal is part of a run.
pub fn hybrid<T: Copy + Eq + Into<u64>>(values: &[T], width: u32, body: &mut Body) {
    if unit_values(width) == 8 {
        hybrid_in_units::<T, 8>(values, width, body)
    } else {
        hybrid_in_units::<T, 32>(values, width, body)
    }
}

fn hybrid_in_units<T: Copy + Eq + Into<u64>, const UNIT: usize>(values: &[T], width: u32, body: &mut Body) {
    let only_value = |unit: &[T]| unit.iter().fold(true, |same, &value| same & (value == unit[0])).then_some(unit[0]);
    let mut kinds = Vec::with_capacity(TILE_UNITS as usize);
    body.put_tiles(values.len(), UNIT * TILE_UNITS as usize, |tile, out| {
        let mut tile = &values[tile];
        let (units, rest) = tile.as_chunks::<UNIT>();
        kinds.clear();
        kinds.extend(units.iter().map(|unit| only_value(unit)));
        if !rest.is_empty() {
            kinds.push(only_value(rest));
        }
        for alike in kinds.chunk_by(|a, b| a == b) {
            let run;
            (run, tile) = tile.split_at(tile.len().min(alike.len() * UNIT));
            if let Some(value) = alike[0] {
                put_varint((run.len() as u64) << 1, out);
                out.extend(value.into().to_le_bytes().into_iter().take(width.div_ceil(8) as usize));
            } else {
                put_varint((run.len().div_ceil(8) as u64) << 1 | 1, out);
                pack(run, width, out);
            }
        }
    });
}

/// Appends the levels of a version 1 data page, with their length.
pub fn levels(levels: &[u8], deepest: u8, body: &mut Body) {
    if deepest > 0 {
        let start = body.bytes.len();
        body.bytes.extend([0; 4]);
        hybrid(levels, bit_width(deepest.into()), body);
        let length = (body.bytes.len() - start - 4) as u32;
        body.bytes[start..start + 4].copy_from_slice(&length.to_le_bytes());
    }
}

/// Appends integers in the `DELTA_BINARY_PACKED` encoding.
pub fn deltas<T: Value>(values: &[T], body: &mut Body) {
    put_delta_header(values.len(), values.first().map_or(0, |first| first.signed()), &mut body.bytes);
    body.put_tiles(values.len(), DELTA_TILE as usize, |tile, out| {
        delta_blocks(&values[tile.start..values.len().min(tile.end + 1)], out)
    });
}

/// Appends the deltas of all values but the first.
fn delta_blocks<T: Value>(values: &[T], out: &mut Vec<u8>) {
    const BLOCK: usize = DELTA_BLOCK as usize;
    for start in (1..values.len()).step_by(BLOCK) {
        let pairs = values[start - 1..values.len().min(start + BLOCK)].windows(2);
        let mut block = [0u64; BLOCK];
        let count = pairs.len();
        let mut least = i64::MAX;
        for (delta, pair) in block.iter_mut().zip(pairs) {
            *delta = pair[1].delta(pair[0]) as u64;
            least = least.min(*delta as i64);
        }
        block[..count].iter_mut().for_each(|delta| *delta = delta.wrapping_sub(least as u64));
        put_zigzag(least, out);
        let miniblocks = block.as_chunks::<{ MINIBLOCK as usize }>().0;
        let widths_at = out.len();
        out.extend(
            miniblocks.iter().map(|miniblock| bit_width(miniblock.iter().fold(0, |bits, delta| bits | delta)) as u8),
        );
        for (index, miniblock) in miniblocks.iter().enumerate() {
            pack(miniblock, out[widths_at + index].into(), out);
        }
    }
}
