//! Maps, whose entries are dropped when a later one has their key.

use std::collections::HashSet;
use std::hash::Hash;

use arrow_buffer::bit_util;
use arrow_data::ArrayData;
use arrow_schema::DataType;
use protolane_plan::TableId;

use super::assemble::flag_owners;
use super::stage::Span;
use super::walk::Walked;
use super::{CpuBatchState, Flags, Overflow};
use crate::arrays::assemble;
use crate::validate::{self, Verdict};

/// Up to this many keys are compared pairwise; more go through a hash set.
const FEW_KEYS: usize = 32;

impl CpuBatchState<'_> {
    /// Decodes the entries in `spans`, which `offsets` divides into maps. `flags` is for the maps' owners.
    ///
    /// Entries are walked in the hope that all stay. If not, the rest are walked again before any value is descended into.
    pub(super) fn entries(
        &mut self,
        table: TableId,
        depth: u32,
        entry_type: &DataType,
        mut spans: Vec<Span>,
        offsets: &mut [i32],
        flags: &mut Flags,
    ) -> Result<ArrayData, Overflow> {
        let mut is_pruned = false;
        loop {
            let counts = self.counts;
            let mut entry_flags = Flags::new();
            let Walked { mut columns, unlisted } = self.walk(table, depth, &spans, None, &mut entry_flags)?;
            let keys = self.column(columns.remove(0), depth, spans.len(), &None, &mut entry_flags)?;
            let dropped = if is_pruned { Vec::new() } else { dropped_entries(&keys, offsets, unlisted) };
            if dropped.is_empty() {
                let values = self.column(columns.remove(0), depth, spans.len(), &None, &mut entry_flags)?;
                flag_owners(entry_flags, offsets, flags);
                // SAFETY: there is a key and a value for each span. The owners of bad entries are in `flags`.
                return Ok(unsafe { assemble(entry_type, spans.len(), None, Vec::new(), vec![keys, values]) });
            }
            let is_bad = |&&entry: &&usize| {
                validate::message(self.plan, table, self.stage.bytes(), spans[entry].range(), depth) == Verdict::Bad
            };
            flag_owners(dropped.iter().filter(is_bad).map(|&entry| (entry, Verdict::Bad)).collect(), offsets, flags);
            remove(&dropped, &mut spans, offsets);
            self.counts = counts;
            is_pruned = true;
        }
    }
}

/// Removes the ascending `dropped` from `spans`, and moves the offsets to match.
fn remove(dropped: &[usize], spans: &mut Vec<Span>, offsets: &mut [i32]) {
    let mut pending = dropped.iter().copied().peekable();
    let mut index = 0;
    spans.retain(|_| {
        let is_dropped = pending.next_if_eq(&index).is_some();
        index += 1;
        !is_dropped
    });
    for offset in offsets {
        *offset -= dropped.partition_point(|&entry| entry < *offset as usize) as i32;
    }
}

/// The entries in `unlisted`, and those whose key comes again in their map, in order.
fn dropped_entries(keys: &ArrayData, offsets: &[i32], mut unlisted: Vec<usize>) -> Vec<usize> {
    unlisted.dedup();
    let first = &keys.buffers()[0];
    let mut dropped = match keys.data_type() {
        DataType::Boolean => replaced(offsets, &unlisted, |entry| bit_util::get_bit(first, entry), |&key| key.into()),
        DataType::Int32 | DataType::UInt32 => replaced_numbers(first.typed_data::<u32>(), offsets, &unlisted),
        DataType::Int64 | DataType::UInt64 => replaced_numbers(first.typed_data::<u64>(), offsets, &unlisted),
        _ => {
            let starts = first.typed_data::<i32>();
            let data = keys.buffers()[1].as_slice();
            let key = |entry: usize| &data[starts[entry] as usize..starts[entry + 1] as usize];
            replaced(offsets, &unlisted, key, |key| match **key {
                [first, .., before_last, last] => u32::from_le_bytes([first, before_last, last, key.len() as u8]),
                _ => key.iter().map(|&byte| u32::from(byte)).sum(),
            })
        }
    };
    dropped.extend(unlisted);
    dropped.sort_unstable();
    dropped
}

fn replaced_numbers<K: Copy + Hash + Eq + Into<u64>>(keys: &[K], offsets: &[i32], ignored: &[usize]) -> Vec<usize> {
    replaced(offsets, ignored, |entry| keys[entry], |&key| key.into() as u32)
}

/// Equal keys have equal `sketch`es, which are cheap to compare.
fn replaced<K: Hash + Eq>(
    offsets: &[i32],
    ignored: &[usize],
    key: impl Fn(usize) -> K,
    sketch: impl Fn(&K) -> u32,
) -> Vec<usize> {
    let mut replaced = Vec::new();
    let mut sketches = [0; FEW_KEYS];
    for map in offsets.windows(2).map(|ends| ends[0] as usize..ends[1] as usize).filter(|map| map.len() > 1) {
        let counts = |entry: &usize| ignored.binary_search(entry).is_err();
        if map.len() > FEW_KEYS {
            let mut later = HashSet::with_capacity(map.len());
            replaced.extend(map.rev().filter(counts).filter(|&entry| !later.insert(key(entry))));
            continue;
        }
        for (place, entry) in map.clone().rev().enumerate() {
            sketches[place] = sketch(&key(entry));
            let may_recur = sketches[..place].iter().fold(false, |found, &later| found | (later == sketches[place]));
            if may_recur && counts(&entry) && (entry + 1..map.end).filter(counts).any(|later| key(later) == key(entry))
            {
                replaced.push(entry);
            }
        }
    }
    replaced
}
