//! Encodes one leaf's levels and values as a column chunk.

use std::ops::Range;

use rayon::prelude::*;

use super::dictionary::{Dictionary, sample};
use super::packing;
use super::value::Value;
use crate::Result;
use crate::choice::{KeyFacts, Method, Sample, choose, tries_dictionary};
use crate::page::{Chunk, Codec, Facts, Header};
use crate::tree::{Node, Physical};

/// A leaf's levels, and where its pages start and end in rows, entries and values.
pub struct Leaf<'a> {
    pub node: &'a Node,
    pub physical: Physical,
    pub codec: Codec,
    pub rep: &'a [u8],
    pub def: &'a [u8],
    pub cuts: &'a [usize],
    pub page_entries: &'a [usize],
    pub page_values: Vec<usize>,
}

fn range(ends: &[usize], page: usize) -> Range<usize> {
    ends[page]..ends[page + 1]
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
    let mut left = levels.len();
    let counts = (0..=deepest).filter(|_| deepest > 0).map(|level| {
        let count = if left == 0 || level == deepest { left } else { count_of(level, levels) };
        left -= count;
        count as i64
    });
    counts.collect()
}

impl Leaf<'_> {
    pub fn encode<T: Value>(&self, values: &[T]) -> Result<Chunk> {
        let (physical, pages) = (self.physical, 0..self.cuts.len() - 1);
        let sample = if physical == Physical::Bool { Sample::default() } else { sample(values, physical) };
        let mut dictionary = tries_dictionary(physical, values.len(), sample)
            .then(|| Dictionary::build(values, physical, sample))
            .flatten();
        let mut marks = vec![false; dictionary.as_ref().map_or(0, |dictionary| dictionary.entries.len())];
        let surveyed = pages.clone().map(|page| {
            let values = &values[range(&self.page_values, page)];
            let survey = dictionary
                .as_ref()
                .map(|dictionary| dictionary.survey(&dictionary.keys[range(&self.page_values, page)], &mut marks));
            (
                self.facts(page, values, survey.as_ref().map_or(values, |survey| &survey.1)),
                survey.map(|survey| survey.0).unwrap_or_default(),
            )
        });
        let (facts, key_facts): (Vec<Facts>, Vec<KeyFacts>) = surveyed.unzip();

        let method = choose(
            self.node,
            physical,
            &facts,
            sample,
            dictionary.as_ref().map(|dictionary| (dictionary.plain_bytes, &key_facts[..])),
        );
        let (mut finished, mut keys) = (Vec::new(), &[][..]);
        if let (Method::Dictionary { by_frequency }, Some(dictionary)) = (method, &mut dictionary) {
            if by_frequency {
                dictionary.renumber();
            }
            let mut body = Vec::with_capacity(dictionary.plain_bytes);
            T::write_plain(&dictionary.entries, &mut body);
            finished.push(Header::Dictionary { entries: dictionary.entries.len() }.finish(&body, self.codec));
            keys = &dictionary.keys;
        }
        finished.par_extend(pages.into_par_iter().map_init(Vec::new, |body, page| {
            let (entries, own) = (range(self.page_entries, page), range(&self.page_values, page));
            body.clear();
            packing::levels(&self.rep[entries.clone()], self.node.rep, body);
            packing::levels(&self.def[entries.clone()], self.node.def, body);
            match method {
                Method::Plain if physical == Physical::Bool => {
                    packing::pack(&values[own].iter().map(|value| value.signed() as u8).collect::<Vec<_>>(), 1, body)
                }
                Method::Plain => T::write_plain(&values[own], body),
                Method::Delta => packing::deltas(&values[own], body),
                Method::Dictionary { by_frequency } => {
                    body.push(key_facts[page].width(by_frequency) as u8);
                    packing::hybrid(&keys[own], key_facts[page].width(by_frequency), body);
                }
            }
            Header::Data { entries: entries.len(), method }.finish(body, self.codec)
        }));
        let (sizes, bytes): (_, Vec<_>) = finished.into_iter().collect::<Result<_>>()?;
        Ok(Chunk { method, facts, sizes, bytes: bytes.into_flattened() })
    }

    /// `distinct` has each of the page's `values` at least once.
    fn facts<T: Value>(&self, page: usize, values: &[T], distinct: &[T]) -> Facts {
        let entries = range(self.page_entries, page);
        Facts {
            rows: range(self.cuts, page).len(),
            entries: entries.len(),
            values: values.len(),
            string_bytes: values.iter().map(|value| value.string_bytes()).sum(),
            bounds: T::bounds(distinct, self.physical),
            rep_histogram: histogram(&self.rep[entries.clone()], self.node.rep),
            def_histogram: histogram(&self.def[entries], self.node.def),
        }
    }
}
