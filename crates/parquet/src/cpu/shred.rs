//! From nested columns to each leaf's levels and values. The levels of a list are made once, for all leaves below it.

use std::borrow::Cow;
use std::ops::Range;

use arrow_buffer::{ArrowNativeType, bit_util};
use rayon::prelude::*;

use super::View;
use super::chunk::{Leaf, count_of};
use crate::Result;
use crate::layout::{Cuts, Part};
use crate::page::{Codec, ColumnChunk};
use crate::tree::{NodeId, NodeKind, Physical, SchemaNode, Tree};

/// The rows, or the items of one list.
struct Space<'a> {
    /// The items, in order.
    ranges: Vec<Part<&'a [View]>>,
    /// The levels of each entry. An entry whose definition level is `item_def` is the next item; the others stand for
    /// a null or an empty list above.
    rep: Vec<u8>,
    def: Vec<u8>,
    item_def: u8,
    /// How many entries and items come before each checkpoint.
    entries_before: Vec<usize>,
    items_before: Vec<usize>,
}

struct Shredder<'a> {
    tree: &'a Tree,
    cuts: &'a Cuts,
    codec: Codec,
}

/// Encodes a row group, and gives a chunk for each leaf.
pub fn encode(tree: &Tree, parts: &[Part<&[View]>], cuts: &Cuts, codec: Codec) -> Result<Vec<ColumnChunk>> {
    let zeros = vec![0; cuts.rows[cuts.intervals()]];
    let rows = Space {
        ranges: parts.to_vec(),
        rep: zeros.clone(),
        def: zeros,
        item_def: 0,
        entries_before: cuts.rows.clone(),
        items_before: cuts.rows.clone(),
    };
    Shredder { tree, cuts, codec }.nodes(&tree.roots, &rows, &rows.def)
}

impl Shredder<'_> {
    /// `levels` has the definition level that each item of `space` has reached above these nodes.
    fn nodes(&self, nodes: &[NodeId], space: &Space, levels: &[u8]) -> Result<Vec<ColumnChunk>> {
        let chunks = nodes.par_iter().with_max_len(1).map(|&id| {
            let node = &self.tree.nodes[id];
            let levels = if node.nullable { Cow::Owned(space.define(id, node, levels)) } else { Cow::Borrowed(levels) };
            match node.kind {
                NodeKind::Struct => self.nodes(&node.children, space, &levels),
                NodeKind::List => {
                    let items = space.expand(id, node, &levels);
                    let levels = vec![items.item_def; items.items_before[self.cuts.intervals()]];
                    let mut chunks = self.nodes(&node.children, &items, &levels)?;
                    chunks[0].growth.splice(..0, items.items_before.windows(2).map(|ends| (ends[1] - ends[0]) as u64));
                    Ok(chunks)
                }
                NodeKind::Leaf(physical) => Ok(vec![self.leaf(id, node, physical, space, &levels)?]),
            }
        });
        Ok(chunks.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }

    fn leaf(
        &self,
        id: NodeId,
        node: &SchemaNode,
        physical: Physical,
        space: &Space,
        levels: &[u8],
    ) -> Result<ColumnChunk> {
        let mut values_before = vec![0];
        for interval in space.items_before.windows(2) {
            values_before
                .push(values_before[values_before.len() - 1] + count_of(node.def, &levels[interval[0]..interval[1]]));
        }
        let gather = Gather { id, space, levels, def: node.def, count: values_before[values_before.len() - 1] };
        let def = space.entry_levels(levels);
        let leaf = Leaf {
            node,
            physical,
            codec: self.codec,
            cuts: self.cuts,
            rep: &space.rep,
            def: &def,
            entries_before: &space.entries_before,
            values_before,
        };
        match physical {
            Physical::Bool => leaf.encode(
                &gather.values(|view, items| items.map(|item| u32::from(bit_util::get_bit(&view.values, item)))),
            ),
            Physical::Four(_) => leaf.encode(&gather.numbers::<u32>()),
            Physical::Eight(_) => leaf.encode(&gather.numbers::<u64>()),
            Physical::Bytes { .. } => leaf.encode(&gather.values(|view, items| {
                let data = view.data.as_slice();
                view.offsets()[items.start..items.end + 1]
                    .windows(2)
                    .map(move |ends| &data[ends[0] as usize..ends[1] as usize])
            })),
        }
    }
}

impl<'a> Space<'a> {
    /// Raises the levels of the items that are valid at a nullable node, and at all above it.
    fn define(&self, id: NodeId, node: &SchemaNode, above: &[u8]) -> Vec<u8> {
        /// A byte of 0 or 1 for each bit.
        fn spread(bits: u8) -> [u8; 8] {
            const ONES: u64 = 0x0101_0101_0101_0101;
            ((((u64::from(bits) * ONES) & 0x8040_2010_0804_0201) + 0x7f * ONES) >> 7 & ONES).to_le_bytes()
        }
        let mut levels = Vec::with_capacity(above.len() + 128);
        for Part { batch, rows } in &self.ranges {
            let end = levels.len() + rows.len();
            if let Some(nulls) = &batch[id].nulls {
                for word in nulls.inner().slice(rows.start, rows.len()).bit_chunks().iter_padded() {
                    levels.extend_from_slice(word.to_le_bytes().map(spread).as_flattened());
                }
            }
            levels.resize(end, 1);
        }
        levels
            .iter_mut()
            .zip(above)
            .for_each(|(level, &above)| *level = above + (*level & u8::from(above + 1 == node.def)));
        levels
    }

    /// The definition level of each entry, given those of the items.
    fn entry_levels<'l>(&'l self, items: &'l [u8]) -> Cow<'l, [u8]> {
        if items.len() == self.def.len() || items.is_empty() {
            return Cow::Borrowed(if items.is_empty() { &self.def } else { items });
        }
        if count_of(items[0], items) == items.len() {
            let item_def = self.item_def;
            let level = items[0];
            return self.def.iter().map(|&def| if def == item_def { level } else { def }).collect();
        }
        let mut next = 0;
        let levels = self.def.iter().map(|&def| {
            let is_item = def == self.item_def;
            let item = items[next.min(items.len() - 1)];
            next += usize::from(is_item);
            std::hint::select_unpredictable(is_item, item, def)
        });
        levels.collect()
    }

    /// The space of the items of the list `id`, whose own definition levels are `levels`.
    fn expand(&self, id: NodeId, node: &SchemaNode, levels: &[u8]) -> Space<'a> {
        let mut lengths = Vec::with_capacity(levels.len() + 1);
        let mut ranges = Vec::new();
        for Part { batch, rows } in &self.ranges {
            let offsets = &batch[id].offsets()[rows.start..rows.end + 1];
            let levels = &levels[lengths.len()..];
            let mut start = offsets[0] as usize;
            lengths.extend(offsets.windows(2).zip(levels).map(|(ends, &level)| {
                // A null may still have items, which are not written.
                if (level != node.def) & (ends[0] != ends[1]) {
                    ranges.push(Part { batch: *batch, rows: start..ends[0] as usize });
                    start = ends[1] as usize;
                    return 0;
                }
                (ends[1] - ends[0]) as u32
            }));
            ranges.push(Part { batch: *batch, rows: start..offsets[rows.len()] as usize });
        }
        let entries = self.def.len() + lengths.iter().map(|&length| length.saturating_sub(1) as usize).sum::<usize>();
        lengths.push(0);
        let item_def = node.def + 1;
        let mut rep = vec![node.rep + 1; entries];
        let mut def = vec![item_def; entries];
        let (mut entries_before, mut items_before) = (vec![0], vec![0]);
        let owners = self.entry_levels(levels);
        let mut owner = 0;
        let mut entry = 0;
        let mut item = 0;
        for interval in self.entries_before.windows(2) {
            for at in interval[0]..interval[1] {
                let is_item = self.def[at] == self.item_def;
                let length = lengths[owner] as usize * usize::from(is_item);
                (rep[entry], def[entry]) = (self.rep[at], owners[at] + u8::from(length > 0));
                (owner, entry, item) = (owner + usize::from(is_item), entry + length.max(1), item + length);
            }
            entries_before.push(entry);
            items_before.push(item);
        }
        Space { ranges, rep, def, item_def, entries_before, items_before }
    }
}

/// Collects the `count` values of a leaf whose items have the level `def`.
struct Gather<'s, 'a> {
    id: NodeId,
    space: &'s Space<'a>,
    levels: &'s [u8],
    def: u8,
    count: usize,
}

impl<'a> Gather<'_, 'a> {
    fn numbers<T: ArrowNativeType>(&self) -> Vec<T> {
        self.values(|view, items| view.values.typed_data::<T>()[items].iter().copied())
    }

    fn values<T: Copy + Default, I: ExactSizeIterator<Item = T>>(
        &self,
        read: impl Fn(&'a View, Range<usize>) -> I,
    ) -> Vec<T> {
        let runs = self
            .space
            .ranges
            .iter()
            .filter(|_| self.count > 0)
            .map(|part| read(&part.batch[self.id], part.rows.clone()));
        if self.count == self.levels.len() {
            let mut values = Vec::with_capacity(self.count);
            for run in runs {
                values.extend(run);
            }
            return values;
        }
        // Every value is stored, and the next one overwrites it if it was null.
        let mut values = vec![T::default(); self.count + 1];
        let mut kept = 0;
        let mut levels = self.levels;
        let def = self.def;
        for run in runs {
            let own;
            (own, levels) = levels.split_at(run.len());
            for (value, &level) in run.zip(own) {
                values[kept] = value;
                kept += usize::from(level == def);
            }
        }
        values.truncate(self.count);
        values
    }
}
