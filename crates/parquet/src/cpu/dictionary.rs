//! A chunk's dictionary, which grows page by page.

use std::hint::select_unpredictable;
use std::ops::Range;

use protolane_simd::{CACHE_LINE, prefetch_all, set_bits, with_simd};

use super::hash::Seeds;
use super::keys::{KeyWriter, PageKeys};
use super::narrow::{Narrow, Small, with_numbers};
use super::source::{Items, Source};
use super::value::{Kind, PlainWriter, RUN, SHORT, Strings, Text, sort_key};
use super::view::{Data, Enums};
use crate::choice::{KeyFacts, MOST_DICTIONARY_BYTES, MOST_ENTRIES};
use crate::page::{BOUND_BYTES, Body, Bounds};
use crate::tree::Physical;

const FEWEST_SLOTS: usize = 256;
/// Below this size a table grows fourfold.
const SMALL_TABLE_SLOTS: usize = 16 << 10;
/// Below this size a table is at most a quarter full, which saves probes, and from it nearly half, which saves memory.
const LARGE_TABLE_SLOTS: usize = 128 << 10;
/// Values are looked up this many at a time, one for each bit of a word.
const BLOCK: usize = 64;
/// A dictionary can start with room for this many values. For more, a wasted one costs more than a guess and a sample.
pub const MOST_ROOM: usize = 8 << 10;

/// Numbers the distinct values in order of first appearance.
pub struct Dictionary {
    seeds: Seeds,
    /// A hash table with linear probing, whose slots are 0 or one more than a key. Common values tend to come early, and
    /// so are in their first slot.
    slots: Narrow,
    /// The entries in the plain encoding, which take `plain_bytes`. Strings are followed by [`SHORT`] zeros.
    plain: Vec<u8>,
    pub plain_bytes: usize,
    /// Where each string starts in that, and where the last ends.
    starts: Vec<u32>,
    /// The head of each string, and that of its rest, as far as the last long string.
    heads: Vec<[u64; 4]>,
    rests: Vec<[u64; 4]>,
    /// For each entry, the count of its values.
    counts: Vec<u32>,
    has_overflowed: bool,
    /// Whether its table would hold all its values, even if none were the same.
    has_room: bool,
}

impl Dictionary {
    pub fn new() -> Self {
        Self {
            seeds: Seeds::new(),
            slots: Narrow::Halves(vec![0; FEWEST_SLOTS]),
            plain: Vec::new(),
            plain_bytes: 0,
            starts: vec![0],
            heads: Vec::new(),
            rests: Vec::new(),
            counts: Vec::new(),
            has_overflowed: false,
            has_room: false,
        }
    }

    /// For a chunk that has only this many values.
    pub fn with_room(values: usize) -> Self {
        assert!(values <= MOST_ROOM, "the keys would not fit the slots");
        Self { slots: Narrow::Halves(vec![0; (4 * values).next_power_of_two()]), has_room: true, ..Self::new() }
    }

    /// Frees what only finding keys needs, so that the next column can use that memory while it is in cache.
    pub fn close(&mut self) {
        (self.slots, self.heads, self.rests) = (Narrow::Halves(Vec::new()), Vec::new(), Vec::new());
    }

    pub fn entries(&self) -> usize {
        self.counts.len()
    }

    /// About the memory that it takes.
    pub fn bytes(&self) -> usize {
        let heads = size_of_val(&self.heads[..]) + size_of_val(&self.rests[..]);
        self.slots.bytes() + self.plain.len() + heads + size_of_val(&self.starts[..]) + size_of_val(&self.counts[..])
    }

    #[inline(always)]
    pub fn entry<K: Kind>(&self, key: usize) -> K::Value<'_> {
        K::entry(&self.plain, &self.starts, key)
    }

    /// Reads its tables in order, if `lookups` will touch most of them. Other columns have pushed them out of the cache
    /// since the last page, and this brings them back far sooner than the lookups would.
    fn warm_up<K: Kind>(&self, lookups: usize) {
        let entries = if K::WIDTH.is_some() { &self.plain[..] } else { bytemuck::cast_slice(&self.heads) };
        let slots = with_numbers!(&self.slots, |slots| bytemuck::cast_slice(slots));
        for bytes in [slots, entries, bytemuck::cast_slice(&self.rests), bytemuck::cast_slice(&self.counts)] {
            if bytes.len() / CACHE_LINE < lookups / 2 {
                prefetch_all(bytes);
            }
        }
    }

    /// Appends the keys of up to a [`RUN`] of values to their `page`, and counts them.
    #[inline(always)]
    fn add_run<K: Kind>(&mut self, values: &[K::Value<'_>], page: &mut KeyWriter) {
        let mut keys = [0; RUN];
        let keys = &mut keys[..values.len()];
        match K::WIDTH {
            Some(width) if self.has_room => self.find_or_add_numbers::<K>(values, width, keys),
            _ => self.find_or_add::<K>(values, keys),
        }
        self.count(keys);
        page.extend(keys);
    }

    /// In a small chunk about as many numbers are new as not, so nothing branches on that. The table must have room.
    #[inline(always)]
    fn find_or_add_numbers<K: Kind>(&mut self, values: &[K::Value<'_>], width: usize, keys: &mut [u32]) {
        let Narrow::Halves(slots) = &mut self.slots else { unreachable!("a table with room has other slots") };
        let (seeds, mask, mut entries) = (self.seeds, slots.len() - 1, self.counts.len());
        self.plain.resize((entries + values.len()) * width, 0);
        let (plain, slots) = (&mut self.plain[..], &mut slots[..=mask]);
        for (key, &value) in keys.iter_mut().zip(values) {
            let (head, mut at) = (K::head(value), K::hash(value, &seeds) as usize & mask);
            let is_free_or_same = |slot: usize| {
                let entry = K::head_at(plain, &[], slot.saturating_sub(1));
                K::is_same_head(head, select_unpredictable(slot == 0, head, entry))
            };
            while !is_free_or_same(slots[at].index()) {
                at = (at + 1) & mask;
            }
            let is_new = slots[at] == 0;
            slots[at] = select_unpredictable(is_new, entries as u16 + 1, slots[at]);
            *key = u32::from(slots[at]) - 1;
            // Every value is stored, and the next one overwrites it if it was not new.
            K::set_entry(plain, entries, value);
            entries += usize::from(is_new);
        }
        self.plain_bytes = entries * width;
        self.plain.truncate(self.plain_bytes);
        self.counts.resize(entries, 0);
    }

    #[inline(always)]
    fn find_or_add<K: Kind>(&mut self, values: &[K::Value<'_>], keys: &mut [u32]) {
        for (values, found) in values.chunks(BLOCK).zip(keys.chunks_mut(BLOCK)) {
            // Most values are in their first slot. Those are found in loops with no branch on what they load, so that
            // the processor has many under way. The others are then taken in order.
            let missing = if self.entries() == 0 {
                !u64::MAX.unbounded_shl(values.len() as u32)
            } else {
                with_numbers!(&self.slots, |slots| self.try_first_slots::<K, _>(slots, values, found))
            };
            for index in set_bits(missing) {
                found[index] = self.key::<K>(values[index]);
            }
        }
    }

    #[inline(always)]
    fn count(&mut self, keys: &[u32]) {
        let counts = &mut self.counts[..];
        for &key in keys {
            counts[key as usize] = counts[key as usize].wrapping_add(1);
        }
    }

    /// Sets `found` to the key in each value's first slot. Gives a bit for each value that has another key, or none.
    #[inline(always)]
    fn try_first_slots<K: Kind, S: Small>(&self, slots: &[S], values: &[K::Value<'_>], found: &mut [u32]) -> u64 {
        let (seeds, mask) = (self.seeds, slots.len().checked_sub(1).expect("a table has slots"));
        let (plain, entry_heads) = (&self.plain[..], &self.heads[..]);
        let key_at = |hash: u64| slots[hash as usize & mask].index().saturating_sub(1);
        let differs = |head, key| u64::from(!K::is_same_head(head, K::head_at(plain, entry_heads, key)));
        let mut missing = 0;
        if K::WIDTH.is_some() {
            for (index, (key, &value)) in found.iter_mut().zip(values).enumerate() {
                *key = key_at(K::hash(value, &seeds)) as u32;
                missing |= differs(K::head(value), *key as usize) << index;
            }
            return missing;
        }
        let (mut hashes, mut long) = ([0; BLOCK], 0);
        for (index, (&value, hash)) in values.iter().zip(&mut hashes).enumerate() {
            *hash = K::hash_head(K::head(value), &seeds);
            long |= u64::from(K::is_long(value)) << index;
        }
        for index in set_bits(long) {
            hashes[index] ^= K::hash_rest(values[index], &seeds);
        }
        for (key, &hash) in found.iter_mut().zip(&hashes) {
            *key = key_at(hash) as u32;
        }
        for (index, (&key, &value)) in found.iter().zip(values).enumerate() {
            missing |= differs(K::head(value), key as usize) << index;
        }
        // An entry with the head of a long string is long too.
        for index in set_bits(long & !missing) {
            missing |= u64::from(!self.has_same_rest::<K>(values[index], found[index] as usize)) << index;
        }
        missing
    }

    /// For a long value, and an entry with the same head.
    #[inline(always)]
    fn has_same_rest<K: Kind>(&self, value: K::Value<'_>, key: usize) -> bool {
        let rest = K::rest(value);
        if K::is_long(rest) {
            K::is_same_rest(value, self.entry::<K>(key))
        } else {
            K::is_same_head(K::head(rest), K::head_at(&self.plain, &self.rests, key))
        }
    }

    /// The key of `value`, or any number once the dictionary has overflowed.
    #[inline(always)]
    fn key<K: Kind>(&mut self, value: K::Value<'_>) -> u32 {
        let (head, mask) = (K::head(value), self.slots.len() - 1);
        let mut at = K::hash(value, &self.seeds) as usize & mask;
        while let Some(key) = self.slots.get(at).checked_sub(1) {
            if K::is_same_head(head, K::head_at(&self.plain, &self.heads, key))
                && (!K::is_long(value) || self.has_same_rest::<K>(value, key))
            {
                return key as u32;
            }
            at = (at + 1) & mask;
        }
        if self.has_overflowed {
            return 0;
        }
        let key = self.entries();
        if K::WIDTH.is_some() {
            K::write(value, &mut self.plain);
        } else {
            self.plain.truncate(self.plain_bytes);
            K::write(value, &mut self.plain);
            self.starts.push(self.plain.len() as u32);
            self.plain.extend_from_slice(&[0; SHORT]);
        }
        self.plain_bytes += K::WIDTH.unwrap_or(4) + K::string_bytes(value);
        K::keep_head(head, &mut self.heads);
        if K::is_long(value) {
            self.rests.resize(key, [0; 4]);
            K::keep_head(K::head(K::rest(value)), &mut self.rests);
        }
        self.counts.push(0);
        self.slots.set(at, key + 1);
        self.has_overflowed = self.entries() > MOST_ENTRIES as usize || self.plain_bytes > MOST_DICTIONARY_BYTES;
        if self.entries() > most_entries(self.slots.len()) && !self.has_overflowed {
            self.grow::<K>();
        }
        key as u32
    }

    #[cold]
    fn grow<K: Kind>(&mut self) {
        let size = self.slots.len() * if self.slots.len() < SMALL_TABLE_SLOTS { 4 } else { 2 };
        let mut slots = Narrow::zeros(size, most_entries(size) + 1);
        for key in 0..self.entries() {
            let mut at = K::hash(self.entry::<K>(key), &self.seeds) as usize & (size - 1);
            while slots.get(at) != 0 {
                at = (at + 1) & (size - 1);
            }
            slots.set(at, key + 1);
        }
        self.slots = slots;
    }

    /// Adds a page's values, and gives their keys, bounds and string bytes. `None` when it overflows.
    pub fn add<K: Kind>(&mut self, source: Source, physical: Physical) -> Option<(PageKeys, Option<Bounds>, usize)> {
        if self.entries() > 0 {
            self.warm_up::<K>(source.count);
        }
        // Whichever is shorter, the entries or the page, leads to every string that the page has.
        let counts_before = (K::WIDTH.is_none() && self.entries() < source.count).then(|| self.counts.clone());
        let (mut page, mut bounds, mut string_bytes) = (KeyWriter::new(source.count), None, 0);
        let mut add_run = |own: &mut Self, values: &[K::Value<'_>], page: &mut KeyWriter, string_bytes: &mut usize| {
            with_simd!(|_| {
                if K::WIDTH.is_some() {
                    bounds = Bounds::of_both(bounds.take(), K::bounds(values.iter().copied(), physical));
                }
                *string_bytes += values.iter().map(|&value| K::string_bytes(value)).sum::<usize>();
                own.add_run::<K>(values, page);
            })
        };
        let (mut run, mut filled) = ([K::Value::default(); RUN], 0);
        for (data, items) in source.runs() {
            if let Data::Enums(enums) = data {
                add_run(self, &run[..std::mem::take(&mut filled)], &mut page, &mut string_bytes);
                string_bytes += self.add_enums(enums, items, &mut page);
                continue;
            }
            K::for_each_run(data, items, &mut run, &mut filled, |values| {
                add_run(self, values, &mut page, &mut string_bytes)
            });
        }
        add_run(self, &run[..filled], &mut page, &mut string_bytes);
        if self.has_overflowed {
            return None;
        }
        let page = page.finish();
        if K::WIDTH.is_none() {
            bounds = match counts_before {
                Some(before) => self.string_bounds(0..self.entries(), |key| before.get(key) != Some(&self.counts[key])),
                None => {
                    with_numbers!(&page.keys, |keys| self.string_bounds(keys.iter().map(|key| key.index()), |_| true))
                }
            };
        }
        Some((page, bounds, string_bytes))
    }

    /// The bounds of those of `keys` that a page has.
    fn string_bounds(&self, keys: impl Iterator<Item = usize>, page_has: impl Fn(usize) -> bool) -> Option<Bounds> {
        let bytes = |key| Strings::entry(&self.plain, &self.starts, key).start(BOUND_BYTES + 1);
        let mut keys = keys.skip_while(|&key| !page_has(key)).map(|key| (sort_key(self.heads[key]), key));
        let mut min = keys.next()?;
        let mut max = min;
        // Nearly all lie between the two, which their heads show.
        for (head, key) in keys {
            if head <= min.0 && page_has(key) && bytes(key) < bytes(min.1) {
                min = (head, key);
            } else if head >= max.0 && page_has(key) && bytes(key) > bytes(max.1) {
                max = (head, key);
            }
        }
        Some(Bounds::Strings(bytes(min.1).to_vec(), bytes(max.1).to_vec()))
    }

    /// Adds a page that has been written plain, of which only the keys are not known. `None` when it overflows.
    pub fn add_plain<K: Kind>(&mut self, plain: &Body, count: usize) -> Option<PageKeys> {
        let (mut page, mut values) = (KeyWriter::new(count), K::values(plain, 0..count));
        let mut run = Vec::with_capacity(RUN);
        for _ in 0..count.div_ceil(RUN) {
            run.clear();
            run.extend(values.by_ref().take(RUN));
            self.add_run::<K>(&run, &mut page);
            if self.has_overflowed {
                return None;
            }
        }
        Some(page.finish())
    }

    /// Each name is looked up once. Gives the bytes that they would take if they were spelled out.
    fn add_enums(&mut self, enums: &Enums, items: Items, page: &mut KeyWriter) -> usize {
        const UNKNOWN: u32 = u32::MAX;
        let (places, offsets) = (&enums.keys[..], enums.names.value_offsets());
        let mut known = vec![(UNKNOWN, 0); offsets.len() - 1];
        let (mut keys, mut string_bytes) = (Vec::with_capacity(items.range.len()), 0);
        items.for_each(|item| {
            let place = places[item] as usize;
            if known[place].0 == UNKNOWN {
                let name = Text::at(offsets, enums.names.value_data(), place);
                known[place] = (self.key::<Strings>(name), Strings::string_bytes(name));
            }
            keys.push(known[place].0);
            string_bytes += known[place].1;
        });
        self.count(&keys);
        page.extend(&keys);
        string_bytes
    }

    /// The facts of the keys of each page, and the entries' ranks by frequency if those could make any page narrower.
    pub fn survey(&self, pages: &[Option<&PageKeys>]) -> (Vec<KeyFacts>, Vec<u32>) {
        // The rarest entries come last by frequency, so their keys can only grow.
        let rare = 2u64 << self.counts.iter().min().map_or(0, |least| least.max(&1).ilog2());
        let stays_as_wide = |page: &&PageKeys| {
            let widest = (1 << page.facts.width(false)) / 2;
            let is_wide_and_rare = |key: usize| (key >= widest) & (u64::from(self.counts[key]) < rare);
            with_numbers!(&page.keys, |keys| widest == 0 || keys.iter().rev().any(|key| is_wide_and_rare(key.index())))
        };
        let ranks = if pages.iter().flatten().all(stays_as_wide) { Vec::new() } else { self.ranks() };
        let facts = pages.iter().map(|page| page.map_or(KeyFacts::default(), |page| page.facts_with(&ranks)));
        (facts.collect(), ranks)
    }

    /// The bytes of the strings of the `keys` that have these indexes.
    pub fn string_bytes(&self, keys: &Narrow, indexes: Range<usize>) -> usize {
        let size = |key: usize| (self.starts[key + 1] - self.starts[key]) as usize - 4;
        with_numbers!(keys, |keys| keys[indexes].iter().map(|key| size(key.index())).sum())
    }

    /// The values of `keys`, in the plain encoding.
    pub fn spell<K: Kind>(&self, keys: impl Iterator<Item = usize>, bytes: usize) -> Body {
        let mut plain = PlainWriter::with_capacity(bytes);
        keys.for_each(|key| plain.push::<K>(self.entry::<K>(key)));
        plain.finish()
    }

    /// The body of its page, with the entries at these `ranks` or else in order of first appearance.
    pub fn page<K: Kind>(&self, ranks: Option<&[u32]>) -> Body {
        if ranks.is_none() && K::WIDTH.is_some() {
            let bytes = self.plain[..self.plain_bytes].to_vec();
            return Body { tiles: vec![bytes.len() as u32], bytes, stride: None };
        }
        let Some(ranks) = ranks else { return self.spell::<K>(0..self.entries(), self.plain_bytes) };
        let mut order = vec![0; ranks.len()];
        for (key, &rank) in ranks.iter().enumerate() {
            order[rank as usize] = key;
        }
        self.spell::<K>(order.into_iter(), self.plain_bytes)
    }

    /// For each entry, its place in a stable sort by the highest bit of its count, which is as fine as widths can tell.
    fn ranks(&self) -> Vec<u32> {
        let mut starts = [0; 34];
        for count in &self.counts {
            starts[count.leading_zeros() as usize + 1] += 1;
        }
        for class in 1..starts.len() {
            starts[class] += starts[class - 1];
        }
        let next_of_class = |count: &u32| {
            let next = &mut starts[count.leading_zeros() as usize];
            std::mem::replace(next, *next + 1)
        };
        self.counts.iter().map(next_of_class).collect()
    }
}

/// One more than this still fits the slots of the first large table in 16 bits, and makes it grow.
fn most_entries(slots: usize) -> usize {
    if slots < LARGE_TABLE_SLOTS { slots / 4 } else { slots / 2 - 2 }
}
