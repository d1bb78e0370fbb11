//! The levels of one page. Those of a list are made and encoded once, for all leaves below it, and a node that has no
//! nulls, or nothing else, shares those above it.

use std::hint::select_unpredictable;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use arrow_buffer::BooleanBuffer;

use super::narrow::Narrow;
use super::packing;
use super::source::{Items, Source, valid_before};
use super::view::{Data, View};
use crate::Result;
use crate::layout::Part;
use crate::page::{Body, Codec, Finished, Sections, page_size};
use crate::tree::SchemaNode;

/// In place of a definition level: the entry is an item that has met no null so far.
const REACHED: u8 = u8::MAX;
/// Short runs of levels are copied as this many bytes, which takes no branch on their length.
const BLOCK: usize = 32;

/// Lists with items are few if they are in less than one of this many entries.
const FEW_LISTS: usize = 8;

/// Repetition levels, and definition levels.
type Levels = (Vec<u8>, Vec<u8>);

/// What has been made before, by its key.
struct Cache<K, V>(Mutex<Vec<(K, Arc<V>)>>);

impl<K: PartialEq, V> Cache<K, V> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    fn get_or_make(&self, key: K, make: impl FnOnce() -> Result<V>) -> Result<Arc<V>> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, value)) = known.iter().find(|(own, _)| *own == key) {
            return Ok(value.clone());
        }
        let value = Arc::new(make()?);
        known.push((key, value.clone()));
        Ok(value)
    }
}

/// The rows, or the items of one list. It has an entry for each item, and for each null or empty list above.
pub struct Space<'a> {
    /// The items, in order.
    pub parts: Vec<Part<&'a [View]>>,
    pub items: usize,
    /// `None` for the rows.
    pub lengths: Option<Arc<ListLengths>>,
    /// The definition levels of its entries, where it starts.
    pub start: Definitions,
    rep: Vec<u8>,
    rep_histogram: Vec<i64>,
    encoded_rep: Cache<u8, Sections>,
    entry_of_item: OnceLock<Vec<u32>>,
}

/// The definition levels of a space's entries, as far down as some node.
pub struct Definitions {
    levels: Vec<u8>,
    /// How many entries have stopped at each level.
    stopped: Vec<i64>,
    /// Which items have not, unless that is all, and how many they are.
    pub valid: Option<BooleanBuffer>,
    pub count: usize,
    encoded: Cache<[u8; 3], PageLevels>,
}

/// The encoded levels of one page of some leaves.
pub struct PageLevels {
    pub sections: Sections,
    pub entries: usize,
    pub rep_histogram: Vec<i64>,
    pub def_histogram: Vec<i64>,
    /// The whole page, for the leaves that have no values.
    pub without_values: OnceLock<Finished>,
}

/// How long the lists of one page are. The decode index needs that at rows which depend on where the row group ends.
pub struct ListLengths {
    above: Option<Arc<ListLengths>>,
    /// How many lists its items are in.
    depth: u8,
    /// Which items of the space above have a list, and the length of each of those.
    valid: Option<BooleanBuffer>,
    lengths: Narrow,
}

impl ListLengths {
    /// The items that the page has before each of its ascending `rows`, in the list that is `depth` deep. That is this one,
    /// one above it, or one below it that has no items.
    pub fn items_before(list: Option<&Self>, depth: u8, rows: Vec<usize>) -> Vec<usize> {
        match list {
            _ if depth == 0 => rows,
            Some(list) if depth < list.depth => Self::items_before(list.above.as_deref(), depth, rows),
            Some(list) if depth == list.depth => {
                let mut counts = Self::items_before(list.above.as_deref(), depth - 1, rows);
                let (mut lists, mut items) = (0, 0);
                for count in &mut counts {
                    let end = valid_before(list.valid.as_ref(), *count);
                    items += list.lengths.sum(lists..end);
                    (lists, *count) = (end, items);
                }
                counts
            }
            _ => vec![0; rows.len()],
        }
    }
}

impl Definitions {
    fn new(levels: Vec<u8>, stopped: Vec<i64>, valid: Option<BooleanBuffer>, count: usize) -> Self {
        Self { levels, stopped, valid, count, encoded: Cache::new() }
    }

    /// Its histogram, once `count` more entries have stopped at `level`.
    fn stopping(&self, level: u8, count: usize) -> Vec<i64> {
        let mut stopped = self.stopped.clone();
        stopped.resize(usize::from(level) + 1, 0);
        stopped[usize::from(level)] += count as i64;
        stopped
    }

    /// Its levels, with all that have not stopped stopping at `level`.
    fn up_to(&self, level: u8) -> Vec<u8> {
        self.levels.iter().map(|&own| own.min(level)).collect()
    }
}

impl<'a> Space<'a> {
    pub fn of_rows(parts: Vec<Part<&'a [View]>>) -> Self {
        let rows = parts.iter().map(|part| part.rows.len()).sum();
        Self {
            parts,
            items: rows,
            lengths: None,
            start: Definitions::new(vec![REACHED; rows], Vec::new(), None, rows),
            rep: vec![0; rows],
            rep_histogram: vec![rows as i64],
            encoded_rep: Cache::new(),
            entry_of_item: OnceLock::new(),
        }
    }

    /// `None` where every entry is an item.
    fn entry_of_item(&self) -> Option<&[u32]> {
        let find = || {
            // Every entry is stored, and the next one overwrites it if it was no item.
            let (mut entries, mut count) = (vec![0; self.items + 1], 0);
            for (block, levels) in self.start.levels.chunks(BLOCK).enumerate() {
                if levels.iter().fold(false, |any, &level| any | (level == REACHED)) {
                    for (at, &level) in levels.iter().enumerate() {
                        entries[count] = (block * BLOCK + at) as u32;
                        count += usize::from(level == REACHED);
                    }
                }
            }
            entries
        };
        (self.items < self.rep.len()).then(|| &self.entry_of_item.get_or_init(find)[..])
    }

    /// The levels below a nullable `node`, where `count` items are still `valid`.
    pub fn define(&self, above: &Definitions, node: &SchemaNode, valid: BooleanBuffer, count: usize) -> Definitions {
        let (level, nulls) = (node.def - 1, above.count - count);
        // Only the rarer kind is set one by one.
        let (mut levels, rarer, rarer_level) = match &above.valid {
            _ if count < nulls => (above.up_to(level), valid.clone(), REACHED),
            Some(before) => (above.levels.clone(), before ^ &valid, level),
            None => (above.levels.clone(), !&valid, level),
        };
        let items = Items { range: 0..self.items, valid: Some((&rarer, 0)) };
        match self.entry_of_item() {
            Some(entries) => items.for_each(|item| levels[entries[item] as usize] = rarer_level),
            None => items.for_each(|item| levels[item] = rarer_level),
        }
        Definitions::new(levels, above.stopping(level, nulls), Some(valid), count)
    }

    /// The space of the items of the `lists` of `node`, unless there are none.
    pub fn expand(&self, above: &Definitions, node: &SchemaNode, lists: Source) -> Result<Option<Space<'a>>> {
        let (parts, lengths) = self.items_of(lists);
        let items: usize = parts.iter().map(|part| part.rows.len()).sum();
        if items == 0 {
            return Ok(None);
        }
        let count = lengths.iter().filter(|&&length| length > 0).count();
        let entries = page_size(self.rep.len() + items - count)? as usize;
        let (rep, def) = if count * FEW_LISTS < self.rep.len() {
            self.insert_items(above, node, &lengths, entries)
        } else {
            self.spread_entries(above, node, &lengths, entries)
        };

        let lengths = ListLengths {
            above: self.lengths.clone(),
            depth: node.rep + 1,
            valid: above.valid.clone(),
            lengths: Narrow::new(&lengths),
        };
        Ok(Some(Space {
            parts,
            items,
            lengths: Some(Arc::new(lengths)),
            start: Definitions::new(def, above.stopping(node.def, above.count - count), None, items),
            rep,
            rep_histogram: [&self.rep_histogram[..], &[(items - count) as i64]].concat(),
            encoded_rep: Cache::new(),
            entry_of_item: OnceLock::new(),
        }))
    }

    /// Calls `visit` with the entry and the length of each list.
    #[inline(always)]
    fn for_each_list(&self, above: &Definitions, lengths: &[u32], mut visit: impl FnMut(usize, u32)) {
        let (entry_of_item, mut next) = (self.entry_of_item(), 0);
        Items { range: 0..self.items, valid: above.valid.as_ref().map(|bits| (bits, 0)) }.for_each(|item| {
            visit(entry_of_item.map_or(item, |entries| entries[item] as usize), lengths[next]);
            next += 1;
        });
    }

    /// The repetition and definition levels below lists that many entries have. All start as those of a later item,
    /// and then each entry of this space is put in its place.
    fn spread_entries(&self, above: &Definitions, node: &SchemaNode, lengths: &[u32], entries: usize) -> Levels {
        let mut of_entries;
        let lengths = if lengths.len() == self.rep.len() {
            lengths
        } else {
            of_entries = vec![0; self.rep.len()];
            self.for_each_list(above, lengths, |entry, length| of_entries[entry] = length);
            &of_entries
        };
        let (mut rep, mut def, mut at) = (vec![node.rep + 1; entries], vec![REACHED; entries], 0);
        for ((&length, &own_rep), &own_def) in lengths.iter().zip(&self.rep).zip(&above.levels) {
            rep[at] = own_rep;
            def[at] = select_unpredictable(length > 0, REACHED, own_def.min(node.def));
            at += length.max(1) as usize;
        }
        (rep, def)
    }

    /// The same for lists that few entries have. The entries between them are copied in runs.
    fn insert_items(&self, above: &Definitions, node: &SchemaNode, lengths: &[u32], entries: usize) -> Levels {
        // The entry and the length of each list that is not empty. Others are stored too, and then overwritten.
        let (mut filled, mut count) = (vec![(0, 0); self.rep.len() / FEW_LISTS + 2], 0);
        self.for_each_list(above, lengths, |entry, length| {
            filled[count] = (entry as u32, length);
            count += usize::from(length > 0);
        });
        let (mut rep, mut def) = (vec![0; entries + BLOCK], vec![0; entries + BLOCK]);
        let without_items = above.up_to(node.def);
        let (mut from, mut to) = (0, 0);
        for &(entry, length) in &filled[..count] {
            let (copied, length) = (entry as usize + 1 - from, length as usize);
            copy(&self.rep[from..], copied, &mut rep[to..]);
            copy(&without_items[from..], copied, &mut def[to..]);
            let first_item = to + copied - 1;
            fill(node.rep + 1, length - 1, &mut rep[first_item + 1..]);
            fill(REACHED, length, &mut def[first_item..]);
            (from, to) = (from + copied, first_item + length);
        }
        rep.truncate(to);
        rep.extend_from_slice(&self.rep[from..]);
        def.truncate(to);
        def.extend_from_slice(&without_items[from..]);
        (rep, def)
    }

    /// Where the items of the `lists` are, and the length of each list.
    fn items_of(&self, lists: Source) -> (Vec<Part<&'a [View]>>, Vec<u32>) {
        let (mut parts, mut lengths) = (Vec::with_capacity(self.parts.len()), Vec::with_capacity(lists.count));
        for ((data, owners), part) in lists.all_runs().zip(&self.parts) {
            let Data::List(offsets) = data else {
                lengths.resize(lengths.len() + owners.count(), 0);
                continue;
            };
            let offsets = &offsets[..];
            let (mut start, mut end) = (offsets[part.rows.start], offsets[part.rows.end]);
            if owners.valid.is_none() {
                let own = &offsets[part.rows.start..part.rows.end + 1];
                lengths.extend(own[1..].iter().zip(own).map(|(end, start)| (end - start) as u32));
            } else {
                end = start;
                owners.for_each(|owner| {
                    // A null may still have items, which are not written.
                    if offsets[owner] != end {
                        parts.push(Part { batch: part.batch, rows: start as usize..end as usize });
                        start = offsets[owner];
                    }
                    end = offsets[owner + 1];
                    lengths.push((end - offsets[owner]) as u32);
                });
            }
            parts.push(Part { batch: part.batch, rows: start as usize..end as usize });
        }
        parts.retain(|part| !part.rows.is_empty());
        (parts, lengths)
    }

    /// The levels of a `leaf`, where the items that are valid in `definitions` have the level `reached`.
    pub fn encode(
        &self,
        definitions: &Definitions,
        reached: u8,
        leaf: &SchemaNode,
        codec: Codec,
    ) -> Result<Arc<PageLevels>> {
        let append = |mut sections: Sections, levels: &[u8], deepest: u8| {
            let mut body = Body::default();
            packing::levels(levels, deepest, &mut body);
            sections.append(body.section(), codec)?;
            sections.shrink_to_fit();
            Ok(sections)
        };
        let padded = |mut histogram: Vec<i64>, deepest: u8| {
            histogram.resize(if deepest == 0 { 0 } else { usize::from(deepest) + 1 }, 0);
            histogram
        };
        definitions.encoded.get_or_make([reached, leaf.rep, leaf.def], || {
            let rep = self.encoded_rep.get_or_make(leaf.rep, || append(Sections::default(), &self.rep, leaf.rep))?;
            Ok(PageLevels {
                sections: append(Sections::clone(&rep), &definitions.up_to(reached), leaf.def)?,
                entries: self.rep.len(),
                rep_histogram: padded(self.rep_histogram.clone(), leaf.rep),
                def_histogram: padded(definitions.stopping(reached, definitions.count), leaf.def),
                without_values: OnceLock::new(),
            })
        })
    }
}

/// Copies `count` levels, and maybe some more.
#[inline(always)]
fn copy(from: &[u8], count: usize, to: &mut [u8]) {
    match (from.first_chunk::<BLOCK>(), to.first_chunk_mut()) {
        (Some(from), Some(to)) if count <= BLOCK => *to = *from,
        _ => to[..count].copy_from_slice(&from[..count]),
    }
}

/// Sets `count` levels, and maybe some more.
#[inline(always)]
fn fill(level: u8, count: usize, to: &mut [u8]) {
    match to.first_chunk_mut() {
        Some(to) if count <= BLOCK => *to = [level; BLOCK],
        _ => to[..count].fill(level),
    }
}
