//! Sampling a chunk, and building its dictionary.

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::value::Value;
use crate::choice::{
    KeyFacts, MINIBLOCK, MOST_DICTIONARY_BYTES, MOST_ENTRIES, SAMPLE_RUN, SAMPLE_RUNS, Sample, bit_width, sample_run,
};
use crate::tree::Physical;

/// Numbers the distinct values in order of first appearance.
struct Interner<T> {
    state: RandomState,
    table: HashTable<(T, u32)>,
    entries: Vec<T>,
}

impl<T: Value> Interner<T> {
    fn with_capacity(capacity: usize) -> Self {
        Self {
            state: RandomState::default(),
            table: HashTable::with_capacity(capacity),
            entries: Vec::with_capacity(capacity),
        }
    }

    #[inline]
    fn key(&mut self, value: T) -> u32 {
        let hash = value.hash(&self.state);
        if let Some(&(_, key)) = self.table.find(hash, |entry| entry.0.is_same(value)) {
            return key;
        }
        let key = self.entries.len() as u32;
        self.entries.push(value);
        self.table.insert_unique(hash, (value, key), |entry| entry.0.hash(&self.state));
        key
    }
}

pub fn sample<T: Value>(values: &[T], physical: Physical) -> Sample {
    let mut sample = Sample::default();
    let mut seen = Interner::with_capacity(values.len().min((SAMPLE_RUNS * SAMPLE_RUN) as usize));
    for run in (0..SAMPLE_RUNS).map(|run| &values[sample_run(run, values.len())]) {
        sample.values += run.len() as u32;
        run.iter().for_each(|&value| sample.distinct = sample.distinct.max(seen.key(value) + 1));
        if physical.is_integer() {
            let deltas: Vec<i64> = run.windows(2).map(|pair| pair[1].delta(pair[0])).collect();
            let least = deltas.iter().copied().min().unwrap_or(0);
            let width = |miniblock: &[i64]| {
                bit_width(miniblock.iter().fold(0, |bits, delta| bits | delta.wrapping_sub(least) as u64))
            };
            sample.delta_widths +=
                deltas.chunks(MINIBLOCK as usize).map(|miniblock| u64::from(width(miniblock))).sum::<u64>();
        }
    }
    sample
}

pub struct Dictionary<T> {
    /// In order of first appearance.
    pub entries: Vec<T>,
    /// For each value, its entry.
    pub keys: Vec<u32>,
    /// For each entry, its place in order of frequency.
    pub ranks: Vec<u32>,
    pub plain_bytes: usize,
}

impl<T: Value> Dictionary<T> {
    /// `None` when it overflows.
    pub fn build(values: &[T], physical: Physical, sample: Sample) -> Option<Self> {
        const CHECK_EVERY: usize = 4096;
        let mut interner = Interner::with_capacity(values.len().min(8 * sample.distinct as usize));
        let mut keys = Vec::with_capacity(values.len());
        let mut plain_bytes = 0;
        for run in values.chunks(CHECK_EVERY) {
            let before = interner.entries.len();
            keys.extend(run.iter().map(|&value| interner.key(value)));
            let added = &interner.entries[before..];
            plain_bytes += physical.plain_bytes(added.len(), added.iter().map(|entry| entry.string_bytes()).sum());
            if interner.entries.len() > MOST_ENTRIES as usize || plain_bytes > MOST_DICTIONARY_BYTES {
                return None;
            }
        }
        Some(Self { ranks: ranks(&keys, interner.entries.len()), entries: interner.entries, keys, plain_bytes })
    }

    /// The facts of a page's `keys`, and its distinct values. `marks` is a scratch flag for each entry, all clear.
    pub fn survey(&self, keys: &[u32], marks: &mut [bool]) -> (KeyFacts, Vec<T>) {
        keys.iter().for_each(|&key| marks[key as usize] = true);
        let mut distinct = vec![0; keys.len().min(marks.len()) + 1];
        let mut count = 0;
        let mut collect = |key: u32| {
            distinct[count] = key;
            count += usize::from(std::mem::take(&mut marks[key as usize]));
        };
        // Whichever is shorter leads to every mark.
        if self.entries.len() < keys.len() {
            (0..self.entries.len() as u32).for_each(collect)
        } else {
            keys.iter().for_each(|&key| collect(key))
        }
        let mut facts = KeyFacts::default();
        let values = distinct[..count].iter().map(|&key| {
            facts.largest_by_appearance = facts.largest_by_appearance.max(key);
            facts.largest_by_frequency = facts.largest_by_frequency.max(self.ranks[key as usize]);
            self.entries[key as usize]
        });
        let values = values.collect();
        let mut before = u32::MAX;
        let mut add_group = |group: &[u32]| {
            let is_mixed = group.iter().fold(0, |bits, key| bits | (key ^ group[0])) != 0;
            facts.mixed_groups += u32::from(is_mixed);
            facts.runs += u32::from(!is_mixed && group[0] != before);
            before = group[0];
        };
        let (groups, rest) = keys.as_chunks::<8>();
        groups.iter().for_each(|group| add_group(group));
        rest.chunks(8).for_each(add_group);
        (facts, values)
    }

    /// Puts the entries in order of frequency.
    pub fn renumber(&mut self) {
        let by_appearance = self.entries.clone();
        for (entry, &rank) in by_appearance.into_iter().zip(&self.ranks) {
            self.entries[rank as usize] = entry;
        }
        self.keys.iter_mut().for_each(|key| *key = self.ranks[*key as usize]);
    }
}

/// A stable sort by the highest bit of each entry's count, which is as fine as bit widths can tell.
fn ranks(keys: &[u32], entries: usize) -> Vec<u32> {
    let mut counts = vec![0u32; entries];
    keys.iter().for_each(|&key| counts[key as usize] += 1);
    let mut starts = [0; 34];
    for count in &counts {
        starts[count.leading_zeros() as usize + 1] += 1;
    }
    for class in 1..starts.len() {
        starts[class] += starts[class - 1];
    }
    let next_of_class = |count: u32| {
        let next = &mut starts[count.leading_zeros() as usize];
        std::mem::replace(next, *next + 1)
    };
    counts.into_iter().map(next_of_class).collect()
}
