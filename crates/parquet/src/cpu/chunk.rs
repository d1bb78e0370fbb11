//! One leaf's pages, from their first rows to a finished column chunk.
//!
//! A chunk's encoding depends on all its values, so until the end they wait in the form that they will likely have: plain,
//! or as keys. A wrong guess costs a conversion, and never changes the file.
//!
//! A chunk of one small page needs no guess. Its sample would be most of its values, and their keys cost no more than that.

use std::ops::Range;
use std::sync::Arc;

use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use protolane_simd::with_simd;
use rayon::prelude::*;

use super::dictionary::{Dictionary, MOST_ROOM};
use super::keys::PageKeys;
use super::levels::{ListLengths, PageLevels};
use super::narrow::{Narrow, Small, with_numbers};
use super::packing;
use super::sample::{self, guess_dictionary, rules_out_dictionary};
use super::source::{Source, valid_before};
use super::value::{Kind, PlainWriter, Strings};
use super::view::Data;
use crate::Result;
use crate::choice::{Method, SAMPLE_RUN, SAMPLE_RUNS, Sample, choose, tries_dictionary};
use crate::layout::Cuts;
use crate::page::{Body, Bounds, Codec, ColumnChunk, Facts, Finished, Header, Sections};
use crate::tree::{NodeId, Physical, SchemaNode, Tree};

/// A dictionary that takes more memory than this, and than its values would, is put off until the chunk ends.
const SMALL_DICTIONARY_BYTES: usize = 512 << 10;

pub struct ChunkEncoder {
    pub id: NodeId,
    physical: Physical,
    has_one_page: bool,
    guess: Guess,
    pages: Vec<Page>,
    /// What its values would take in the plain encoding.
    plain_bytes: usize,
}

enum Guess {
    /// Its pages are plain in all cases but the last, where those with values have keys.
    NotYet,
    Plain,
    Overflowed,
    Dictionary(Box<Dictionary>),
}

struct Page {
    levels: Arc<PageLevels>,
    /// Of the innermost list above the leaf that has items.
    lists: Option<Arc<ListLengths>>,
    /// `None` when it has none.
    values: Option<Box<Values>>,
}

/// The values of a page, in one form or both.
#[derive(Default)]
struct Values {
    plain: Option<Body>,
    keys: Option<PageKeys>,
    count: usize,
    string_bytes: usize,
    bounds: Option<Bounds>,
    /// For strings: which items have one, unless all do.
    valid: Option<BooleanBuffer>,
}

impl ChunkEncoder {
    pub fn new(id: NodeId, physical: Physical, has_one_page: bool) -> Self {
        Self { id, physical, has_one_page, guess: Guess::NotYet, pages: Vec::new(), plain_bytes: 0 }
    }

    pub fn add_page(&mut self, levels: Arc<PageLevels>, lists: Option<Arc<ListLengths>>, source: Option<Source>) {
        let values = source.map(|source| match self.physical {
            Physical::Bool => booleans(source),
            Physical::Four(_) => self.take_values::<u32>(source, &levels),
            Physical::Eight(_) => self.take_values::<u64>(source, &levels),
            Physical::Bytes { .. } => {
                Values { valid: source.valid.cloned(), ..self.take_values::<Strings>(source, &levels) }
            }
        });
        if let Some(values) = &values {
            self.plain_bytes += self.physical.plain_bytes(values.count, values.string_bytes);
        }
        self.pages.push(Page { levels, lists, values: values.map(Box::new) });
    }

    /// About the memory that it holds. Levels that leaves share count for each.
    pub fn bytes(&self) -> usize {
        let levels = self.pages.iter().map(|page| size_of::<Page>() + page.levels.sections.stored_bytes());
        let values = self.values().map(|values| {
            let plain = values.plain.as_ref().map_or(0, |plain| plain.bytes.capacity());
            size_of::<Values>() + plain + values.keys.as_ref().map_or(0, |page| page.keys.bytes())
        });
        levels.chain(values).sum::<usize>() + self.dictionary().map_or(0, Dictionary::bytes)
    }

    fn values(&self) -> impl Iterator<Item = &Values> {
        self.pages.iter().filter_map(|page| page.values.as_deref())
    }

    fn plain_pages(&self) -> Vec<&Body> {
        self.values().filter_map(|values| values.plain.as_ref()).collect()
    }

    fn dictionary(&self) -> Option<&Dictionary> {
        if let Guess::Dictionary(dictionary) = &self.guess { Some(dictionary) } else { None }
    }

    fn take_values<K: Kind>(&mut self, source: Source, levels: &PageLevels) -> Values {
        let (count, physical) = (source.count, self.physical);
        let is_small =
            || count <= MOST_ROOM && physical.plain_bytes(count, source.most_string_bytes()) <= SMALL_DICTIONARY_BYTES;
        match self.guess {
            Guess::NotYet if self.has_one_page && is_small() => {
                self.guess = Guess::Dictionary(Box::new(Dictionary::with_room(count)))
            }
            Guess::NotYet => match guess_dictionary::<K>(source) {
                Some(true) => {
                    self.make_keys::<K>();
                    if self.dictionary().is_some() {
                        self.pages.iter_mut().flat_map(|page| &mut page.values).for_each(|values| values.plain = None);
                    }
                }
                Some(false) => self.guess = Guess::Plain,
                None => {}
            },
            Guess::Dictionary(ref own) if own.bytes() > self.plain_bytes.max(SMALL_DICTIONARY_BYTES) => {
                self.make_plain::<K>(Guess::Plain)
            }
            _ => {}
        }
        if let Guess::Dictionary(dictionary) = &mut self.guess {
            if let Some((page, bounds, string_bytes)) = dictionary.add::<K>(source, physical) {
                if self.has_one_page {
                    dictionary.close();
                }
                return Values { keys: Some(page), count, string_bytes, bounds, ..Values::default() };
            }
            self.make_plain::<K>(Guess::Overflowed);
        }
        // The finished page takes the place of its values.
        let room = levels.sections.room_with(physical.plain_bytes(count, source.most_string_bytes()));
        let mut plain = PlainWriter::with_capacity(room);
        plain.extend::<K>(source);
        let plain = plain.finish();
        let string_bytes = plain.bytes.len() - physical.plain_bytes(count, 0);
        let bounds = with_simd!(|_| K::bounds(K::values(&plain, 0..count), physical));
        Values { plain: Some(plain), count, string_bytes, bounds, ..Values::default() }
    }

    /// Gives the plain pages keys as well, unless the dictionary overflows.
    fn make_keys<K: Kind>(&mut self) {
        let (mut dictionary, mut all_keys) = (Dictionary::new(), Vec::new());
        for values in self.values() {
            match values.plain.as_ref().and_then(|plain| dictionary.add_plain::<K>(plain, values.count)) {
                Some(keys) => all_keys.push(Some(keys)),
                None => break,
            }
        }
        if all_keys.len() < self.values().count() {
            self.guess = Guess::Overflowed;
            return;
        }
        for (values, keys) in self.pages.iter_mut().flat_map(|page| &mut page.values).zip(all_keys) {
            values.keys = keys;
        }
        self.guess = Guess::Dictionary(Box::new(dictionary));
    }

    /// Gives up the dictionary, if there is one.
    fn make_plain<K: Kind>(&mut self, guess: Guess) {
        let Guess::Dictionary(dictionary) = std::mem::replace(&mut self.guess, guess) else { return };
        for values in self.pages.iter_mut().flat_map(|page| &mut page.values) {
            if let (Some(page), None) = (values.keys.take(), &values.plain) {
                let bytes = self.physical.plain_bytes(values.count, values.string_bytes);
                let plain =
                    with_numbers!(&page.keys, |keys| dictionary.spell::<K>(keys.iter().map(|key| key.index()), bytes));
                values.plain = Some(plain);
            }
        }
    }

    pub fn finish(self, tree: &Tree, cuts: &Cuts, codec: Codec) -> Result<ColumnChunk> {
        match self.physical {
            Physical::Bool | Physical::Four(_) => self.finish_as::<u32>(tree, cuts, codec),
            Physical::Eight(_) => self.finish_as::<u64>(tree, cuts, codec),
            Physical::Bytes { .. } => self.finish_as::<Strings>(tree, cuts, codec),
        }
    }

    fn finish_as<K: Kind>(mut self, tree: &Tree, cuts: &Cuts, codec: Codec) -> Result<ColumnChunk> {
        let (node, physical) = (&tree.nodes[self.id], self.physical);
        let growth = self.growth(tree, cuts);
        let facts = self.take_facts(cuts);
        let counts: Vec<usize> = facts.iter().map(|page| page.values).collect();
        let count = counts.iter().sum();
        let sample = if physical == Physical::Bool { Sample::default() } else { self.sample::<K>(node, &counts) };
        match (&self.guess, tries_dictionary(physical, count, sample)) {
            (Guess::NotYet | Guess::Plain, true) if !rules_out_dictionary::<K>(&self.plain_pages()) => {
                self.make_keys::<K>()
            }
            (Guess::Dictionary(_), false) => self.make_plain::<K>(Guess::Plain),
            _ => {}
        }

        let (mut ranks, mut key_facts) = (Vec::new(), Vec::new());
        if let Some(dictionary) = self.dictionary() {
            let keys = self.pages.iter().map(|page| page.values.as_ref().and_then(|values| values.keys.as_ref()));
            (key_facts, ranks) = dictionary.survey(&keys.collect::<Vec<_>>());
        }
        let dictionary = self.dictionary().map(|dictionary| (dictionary.plain_bytes, &key_facts[..]));
        let method = choose(node, physical, &facts, sample, dictionary);
        let key_widths = method.key_widths(&key_facts);
        let ranks = Some(&ranks[..]).filter(|_| method == Method::Dictionary { by_frequency: true });

        let mut pages = Vec::with_capacity(self.pages.len() + 1);
        if let (Method::Dictionary { .. }, Some(dictionary)) = (method, self.dictionary()) {
            let (header, body) = (Header::Dictionary { entries: dictionary.entries() }, dictionary.page::<K>(ranks));
            pages.push(header.finish_over(&Sections::default(), body, codec)?);
        } else {
            self.make_plain::<K>(Guess::Plain);
        }
        drop(self.guess);
        let finish = |(number, page): (usize, Page)| {
            page.finish::<K>(method, key_widths.get(number).copied().unwrap_or(0), ranks, codec)
        };
        let least_pages = if count == 0 { usize::MAX } else { 1 };
        let data_pages = self.pages.into_par_iter().enumerate().with_min_len(least_pages).map(finish);
        pages.extend(data_pages.collect::<Result<Vec<_>>>()?);
        Ok(ColumnChunk { method, facts, key_widths, pages, growth })
    }

    fn take_facts(&mut self, cuts: &Cuts) -> Vec<Facts> {
        let facts = self.pages.iter_mut().zip(cuts.pages.windows(2)).map(|(page, ends)| Facts {
            rows: cuts.rows[ends[1]] - cuts.rows[ends[0]],
            entries: page.levels.entries,
            values: page.values.as_ref().map_or(0, |values| values.count),
            string_bytes: page.values.as_ref().map_or(0, |values| values.string_bytes),
            bounds: page.values.as_mut().and_then(|values| values.bounds.take()),
            rep_histogram: page.levels.rep_histogram.clone(),
            def_histogram: page.levels.def_histogram.clone(),
        });
        facts.collect()
    }

    /// `counts` has the number of values in each page.
    fn sample<K: Kind>(&self, node: &SchemaNode, counts: &[usize]) -> Sample {
        let (count, needs_deltas) = (counts.iter().sum::<usize>(), node.allows_deltas && self.physical.is_integer());
        let takes_all = count <= (SAMPLE_RUNS * SAMPLE_RUN) as usize;
        if let Some(dictionary) = self.dictionary().filter(|_| takes_all && !needs_deltas) {
            return Sample { values: count as u32, distinct: dictionary.entries() as u32, ..Sample::default() };
        }
        let (mut keys, mut values) = (Vec::new(), Vec::new());
        for (page, range) in sample::places(counts) {
            match self.pages[page].values.as_deref() {
                Some(Values { keys: Some(page), .. }) => keys.extend(range.map(|index| page.keys.get(index))),
                Some(Values { plain: Some(plain), .. }) => values.extend(K::values(plain, range)),
                _ => {}
            }
        }
        let mut sample = Sample { values: (keys.len() + values.len()) as u32, ..Sample::default() };
        if let Some(dictionary) = self.dictionary() {
            let mut is_seen = vec![false; dictionary.entries()];
            sample.distinct = keys.iter().map(|&key| u32::from(!std::mem::replace(&mut is_seen[key], true))).sum();
            if needs_deltas {
                values.extend(keys.iter().map(|&key| dictionary.entry::<K>(key)));
            }
        } else {
            sample.distinct = sample::distinct::<K>(&values) as u32;
        }
        if needs_deltas {
            // Only the last run can be short.
            sample.delta_widths = values.chunks(SAMPLE_RUN as usize).map(sample::delta_widths::<K>).sum();
        }
        sample
    }

    /// For each of its series in the decode index, the gain over each interval between checkpoints.
    fn growth(&self, tree: &Tree, cuts: &Cuts) -> Vec<u64> {
        let (depth, mut growth) = (tree.nodes[self.id].rep, Vec::new());
        // Each page, with its rows at its checkpoints.
        let pages = self.pages.iter().zip(cuts.pages.windows(2)).map(|(page, ends)| {
            let rows = &cuts.rows[ends[0]..=ends[1]];
            (page, rows.iter().map(|row| row - rows[0]).collect::<Vec<_>>())
        });
        for list in depth + 1 - tree.own_lists(self.id)..=depth {
            for (page, rows) in pages.clone() {
                let items = ListLengths::items_before(page.lists.as_deref(), list, rows);
                growth.extend(items.windows(2).map(|ends| (ends[1] - ends[0]) as u64));
            }
        }
        if matches!(self.physical, Physical::Bytes { .. }) {
            for (page, rows) in pages {
                let Some(values) = &page.values else {
                    growth.resize(growth.len() + rows.len() - 1, 0);
                    continue;
                };
                // The last interval has what the others leave.
                let starts = ListLengths::items_before(page.lists.as_deref(), depth, rows[..rows.len() - 1].to_vec());
                let mut left = values.string_bytes;
                for items in starts.windows(2) {
                    let [first, end] = [items[0], items[1]].map(|items| valid_before(values.valid.as_ref(), items));
                    let bytes = values.string_bytes_in(first..end, self.dictionary());
                    growth.push(bytes as u64);
                    left -= bytes;
                }
                growth.push(left as u64);
            }
        }
        growth
    }
}

impl Values {
    fn string_bytes_in(&self, indexes: Range<usize>, dictionary: Option<&Dictionary>) -> usize {
        match (&self.plain, &self.keys, dictionary) {
            (Some(plain), ..) => {
                Strings::place(plain, indexes.end) - Strings::place(plain, indexes.start) - 4 * indexes.len()
            }
            (None, Some(page), Some(dictionary)) => dictionary.string_bytes(&page.keys, indexes),
            _ => unreachable!("a page has neither plain values nor keys"),
        }
    }
}

impl Page {
    /// Its values must have the form that `method` needs. `ranks` are new numbers for its keys.
    fn finish<K: Kind>(self, method: Method, key_width: u8, ranks: Option<&[u32]>, codec: Codec) -> Result<Finished> {
        let is_only_levels = self.values.is_none() && method == Method::Plain;
        if is_only_levels && let Some(known) = self.levels.without_values.get() {
            return Ok(known.clone());
        }
        let values = self.values.map_or_else(Values::default, |values| *values);
        let plain = values.plain.unwrap_or_else(|| Body { tiles: vec![0], ..Body::default() });
        let body = match method {
            Method::Plain => plain,
            Method::Delta => {
                packing::deltas::<K>(&K::values(&plain, 0..values.count).map(K::signed).collect::<Vec<_>>())
            }
            Method::Dictionary { .. } => {
                let mut keys = values.keys.map_or(Narrow::Bytes(Vec::new()), |page| page.keys);
                if let Some(ranks) = ranks {
                    let ranked: Vec<u32> =
                        with_numbers!(&keys, |keys| keys.iter().map(|key| ranks[key.index()]).collect());
                    keys = Narrow::new(&ranked);
                }
                packing::keys(&keys, key_width)
            }
        };
        let header = Header::Data { entries: self.levels.entries, method };
        let finished = header.finish_over(&self.levels.sections, body, codec)?;
        if is_only_levels {
            self.levels.without_values.get_or_init(|| finished.clone());
        }
        Ok(finished)
    }
}

fn booleans(source: Source) -> Values {
    let mut bits = BooleanBufferBuilder::new(source.count);
    for (data, items) in source.runs() {
        let Data::Bits(own) = data else { unreachable!("a leaf of booleans has other data") };
        if items.valid.is_none() {
            bits.append_packed_range(own.offset() + items.range.start..own.offset() + items.range.end, own.values());
            continue;
        }
        let (mut word, mut count) = (0, 0);
        items.for_each(|item| {
            word |= u64::from(own.value(item)) << count;
            count += 1;
            if count == 64 {
                bits.append_word(word, count);
                (word, count) = (0, 0);
            }
        });
        bits.append_word(word, count);
    }
    let mut plain = Body { bytes: bits.as_slice()[..source.count.div_ceil(8)].to_vec(), ..Body::default() };
    plain.end_tile();
    let trues = bits.finish().count_set_bits();
    let bounds = Bounds::Numbers((trues == source.count).into(), (trues > 0).into());
    Values { plain: Some(plain), count: source.count, bounds: Some(bounds), ..Values::default() }
}
