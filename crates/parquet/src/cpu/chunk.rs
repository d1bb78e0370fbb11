//! Encodes one leaf's levels and values as a column chunk.

use std::ops::Range;

use rayon::prelude::*;

use super::dictionary::{Dictionary, sample};
use super::packing::{self, Body};
use super::value::Value;
use crate::Result;
use crate::choice::{KeyFacts, Method, Sample, choose, tries_dictionary};
use crate::layout::Cuts;
use crate::page::{Codec, ColumnChunk, Facts, Header};
use crate::tree::{Physical, SchemaNode};

/// A leaf's levels, and how many entries and values come before each checkpoint.
pub struct Leaf<'a> {
    pub node: &'a SchemaNode,
    pub physical: Physical,
    pub codec: Codec,
    pub rep: &'a [u8],
    pub def: &'a [u8],
    pub cuts: &'a Cuts,
    pub entries_before: &'a [usize],
    pub values_before: Vec<usize>,
}

/// How many of `levels` are `level`.
pub fn count_of(level: u8, levels: &[u8]) -> usize {
    // Sums that fit a byte are made sixteen at a time.
    levels
        .chunks(224)
        .map(|run| usize::from(run.iter().fold(0u8, |count, &other| count.wrapping_add((other == level).into()))))
        .sum()
}

fn histogram(levels: &[u8], deepest: u8) -> Vec<i64> {
    if deepest == 0 {
        return Vec::new();
    }
    let mut left = levels.len();
    let mut counts = Vec::with_capacity(usize::from(deepest) + 1);
    for level in 0..=deepest {
        let count = if left == 0 || level == deepest { left } else { count_of(level, levels) };
        left -= count;
        counts.push(count as i64);
    }
    counts
}

impl Leaf<'_> {
    /// What a page has, given what comes before each checkpoint.
    fn range(&self, before: &[usize], page: usize) -> Range<usize> {
        before[self.cuts.pages[page]]..before[self.cuts.pages[page + 1]]
    }

    pub fn encode<T: Value>(&self, values: &[T]) -> Result<ColumnChunk> {
        let physical = self.physical;
        let pages = 0..self.cuts.pages();
        let string_bytes =
            |ends: &[usize]| values[ends[0]..ends[1]].iter().map(|value| value.string_bytes() as u64).sum();
        let growth: Vec<u64> = match physical {
            Physical::Bytes { .. } => self.values_before.windows(2).map(string_bytes).collect(),
            _ => Vec::new(),
        };
        let sample = if physical == Physical::Bool { Sample::default() } else { sample(values, physical) };
        let mut dictionary = if tries_dictionary(physical, values.len(), sample) {
            Dictionary::build(values, physical, sample)
        } else {
            None
        };
        let mut marks = vec![false; dictionary.as_ref().map_or(0, |dictionary| dictionary.entries.len())];
        let surveyed = pages.clone().map(|page| {
            let values = &values[self.range(&self.values_before, page)];
            let Some(dictionary) = &dictionary else {
                return (self.facts(page, values, values, &growth), KeyFacts::default());
            };
            let keys = &dictionary.keys[self.range(&self.values_before, page)];
            let (key_facts, distinct) = dictionary.survey(keys, &mut marks);
            (self.facts(page, values, &distinct, &growth), key_facts)
        });
        let (facts, key_facts): (Vec<Facts>, Vec<KeyFacts>) = surveyed.unzip();

        let method = choose(
            self.node,
            physical,
            &facts,
            sample,
            dictionary.as_ref().map(|dictionary| (dictionary.plain_bytes, &key_facts[..])),
        );
        let mut finished = Vec::new();
        let mut keys = &[][..];
        if let (Method::Dictionary { by_frequency }, Some(dictionary)) = (method, &mut dictionary) {
            if by_frequency {
                dictionary.renumber();
            }
            let mut body = Body { bytes: Vec::with_capacity(dictionary.plain_bytes), tiles: Vec::new() };
            packing::plain(&dictionary.entries, physical, &mut body);
            finished.push(Header::Dictionary { entries: dictionary.entries.len() }.finish(
                &body.bytes,
                body.tiles,
                self.codec,
            ));
            keys = &dictionary.keys;
        }
        finished.par_extend(pages.into_par_iter().map_init(Body::default, |body, page| {
            let entries = self.range(self.entries_before, page);
            let own = self.range(&self.values_before, page);
            body.bytes.clear();
            packing::levels(&self.rep[entries.clone()], self.node.rep, body);
            packing::levels(&self.def[entries.clone()], self.node.def, body);
            match method {
                Method::Plain => packing::plain(&values[own], physical, body),
                Method::Delta => packing::deltas(&values[own], body),
                Method::Dictionary { by_frequency } => {
                    body.bytes.push(key_facts[page].width(by_frequency) as u8);
                    packing::hybrid(&keys[own], key_facts[page].width(by_frequency), body);
                }
            }
            Header::Data { entries: entries.len(), method }.finish(
                &body.bytes,
                std::mem::take(&mut body.tiles),
                self.codec,
            )
        }));
        let pages = finished.into_iter().collect::<Result<_>>()?;
        Ok(ColumnChunk { method, facts, key_widths: method.key_widths(&key_facts), pages, growth })
    }

    /// `distinct` has each of the page's `values` at least once. `growth` has the string bytes of each interval.
    fn facts<T: Value>(&self, page: usize, values: &[T], distinct: &[T], growth: &[u64]) -> Facts {
        let intervals = self.cuts.pages[page]..self.cuts.pages[page + 1];
        let entries = self.range(self.entries_before, page);
        Facts {
            rows: self.range(&self.cuts.rows, page).len(),
            entries: entries.len(),
            values: values.len(),
            string_bytes: growth.get(intervals).map_or(0, |bytes| bytes.iter().sum::<u64>() as usize),
            bounds: T::bounds(distinct, self.physical),
            rep_histogram: histogram(&self.rep[entries.clone()], self.node.rep),
            def_histogram: histogram(&self.def[entries], self.node.def),
        }
    }
}
