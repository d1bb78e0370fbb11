//! Samples every chunk, and builds the dictionaries that the samples call for.

use protolane_cuda::scan::TileStarts;
use protolane_cuda::{Jobs, Kernel, Ptr, device_structs};

use super::Group;
use super::kernels::{BLOCK_ITEMS, PROGRAM, RANK_THREADS, Values, tiled};
use super::shred::{Leaf, width};
use crate::Result;
use crate::choice::{MOST_DICTIONARY_BYTES, MOST_ENTRIES, Sample, tries_dictionary};
use crate::tree::Physical;

device_structs! {
    pub struct SampleJob {
        values: Values,
        sample: Ptr<Sample>,
        count: u32,
        /// The width of an integer, or 0.
        delta_bits: u32,
    }

    pub struct Slot {
        /// One more than the index of the first value that has this slot's key; 0 when it is empty.
        first: u32,
        /// The count of those values, until entries are numbered.
        count_or_key: u32,
    }

    pub struct Tally {
        entries: u64,
        string_bytes: u64,
    }

    pub struct DictionaryJob {
        values: Values,
        slots: Ptr<Slot>,
        /// For each value, its slot and, once its page is summarized, its key.
        value_slots: Ptr<u32>,
        tally: Ptr<Tally>,
        tile_starts: Ptr<u64>,
        /// For each entry in either order, its first value.
        by_appearance: Ptr<u32>,
        by_frequency: Ptr<u32>,
        /// For each entry by first appearance, its place by frequency.
        ranks: Ptr<u32>,
        count: u32,
        slot_count: u32,
    }
}

static SAMPLE_CHUNK: Kernel = tiled("sample_chunk");
static INSERT_VALUES: Kernel = tiled("insert_values");
static COUNT_FIRSTS: Kernel = tiled("count_firsts");
static NUMBER_ENTRIES: Kernel = tiled("number_entries");
static RANK_ENTRIES: Kernel = Kernel { program: &PROGRAM, name: "rank_entries", threads: RANK_THREADS };

#[derive(Clone, Copy)]
pub struct Dictionary {
    pub job: DictionaryJob,
    pub entries: usize,
    pub plain_bytes: usize,
}

fn by_values<'a>(jobs: impl Iterator<Item = &'a DictionaryJob>) -> Jobs<DictionaryJob> {
    let mut all = Jobs::new(BLOCK_ITEMS);
    for job in jobs {
        all.push(*job, job.count as usize);
    }
    all
}

impl Group<'_> {
    /// For each leaf, its sample and its dictionary, if one was tried and did not overflow.
    pub(super) fn build_dictionaries(&mut self, leaves: &[Leaf]) -> Result<(Vec<Sample>, Vec<Option<Dictionary>>)> {
        let samples = self.sample(leaves)?;
        let tried: Vec<usize> = (0..leaves.len())
            .filter(|&at| tries_dictionary(leaves[at].physical, leaves[at].count(), samples[at]))
            .collect();
        let mut dictionaries = vec![None; leaves.len()];
        for (&at, (job, tally)) in tried.iter().zip(self.insert(tried.iter().map(|&at| &leaves[at]))?) {
            let entries = tally.entries as usize;
            let physical = leaves[at].physical;
            let plain_bytes = physical.plain_bytes(entries, tally.string_bytes as usize);
            let fits = entries <= MOST_ENTRIES as usize && plain_bytes <= MOST_DICTIONARY_BYTES;
            dictionaries[at] = fits.then_some(Dictionary { job, entries, plain_bytes });
        }
        self.number(&mut dictionaries.iter_mut().flatten().collect::<Vec<_>>())?;
        Ok((samples, dictionaries))
    }

    fn sample(&mut self, leaves: &[Leaf]) -> Result<Vec<Sample>> {
        let samples = self.stream.zeroed(leaves.len() * size_of::<Sample>())?;
        let mut jobs = Jobs::new(1);
        for (index, leaf) in
            leaves.iter().enumerate().filter(|(_, leaf)| leaf.physical != Physical::Bool && leaf.count() > 0)
        {
            let delta_bits = if leaf.physical.is_integer() { width(leaf.physical).into() } else { 0 };
            jobs.push(
                SampleJob {
                    values: leaf.values_from(0),
                    sample: samples.ptr().offset(index),
                    count: leaf.count() as u32,
                    delta_bits,
                },
                1,
            );
        }
        // SAFETY: each leaf has that many values, and a sample of its own.
        unsafe { self.stream.launch(&SAMPLE_CHUNK, &self.seed, &jobs) }?;
        Ok(self.stream.download(&samples)?)
    }

    fn insert<'l>(
        &mut self,
        leaves: impl Iterator<Item = &'l Leaf<'l>> + Clone,
    ) -> Result<Vec<(DictionaryJob, Tally)>> {
        let slot_count = |leaf: &Leaf| (leaf.count() * 3 / 2 + 1).min(2 * MOST_ENTRIES as usize);
        let mut slots = self.slab(leaves.clone().map(|leaf| slot_count(leaf) * size_of::<Slot>()), true)?;
        let mut value_slots = self.slab(leaves.clone().map(|leaf| leaf.count() * size_of::<u32>()), false)?;
        let tally_bytes = leaves.clone().count() * size_of::<Tally>();
        let tallies = self.slab([tally_bytes], true)?.take(tally_bytes);
        let jobs = leaves.enumerate().map(|(index, leaf)| DictionaryJob {
            values: leaf.values_from(0),
            slots: slots.take_array(slot_count(leaf)),
            value_slots: value_slots.take_array(leaf.count()),
            tally: tallies.ptr().offset(index),
            count: leaf.count() as u32,
            slot_count: slot_count(leaf) as u32,
            ..DictionaryJob::default()
        });
        let jobs: Vec<_> = jobs.collect();
        // SAFETY: each job's arrays have the sizes that it states.
        unsafe { self.stream.launch(&INSERT_VALUES, &self.seed, &by_values(jobs.iter())) }?;
        Ok(jobs.into_iter().zip(self.stream.download(&tallies)?).collect())
    }

    /// Numbers the entries in both orders.
    fn number(&mut self, dictionaries: &mut [&mut Dictionary]) -> Result<()> {
        let tiles =
            TileStarts::allocate(self.stream, dictionaries.iter().map(|dictionary| dictionary.job.count as usize))?;
        let mut slab =
            self.slab(dictionaries.iter().flat_map(|dictionary| [dictionary.entries * size_of::<u32>(); 3]), false)?;
        for (index, Dictionary { job, entries, .. }) in
            dictionaries.iter_mut().map(|dictionary| &mut **dictionary).enumerate()
        {
            [job.by_appearance, job.by_frequency, job.ranks] = [*entries; 3].map(|count| slab.take_array(count));
            job.tile_starts = tiles.of(index);
        }
        let by_values = by_values(dictionaries.iter().map(|dictionary| &dictionary.job));
        let mut by_dictionary = Jobs::new(1);
        for dictionary in dictionaries.iter() {
            by_dictionary.push(dictionary.job, 1);
        }
        let totals = self.stream.allocate(dictionaries.len() * size_of::<u64>())?;
        // SAFETY: none of these overflowed, so every value has a slot, and the arrays have room for every entry.
        unsafe {
            self.stream.launch(&COUNT_FIRSTS, &0u64, &by_values)?;
            tiles.scan_sums(self.stream, totals.ptr())?;
            self.stream.launch(&NUMBER_ENTRIES, &0u64, &by_values)?;
            self.stream.launch(&RANK_ENTRIES, &0u64, &by_dictionary)?;
        }
        Ok(())
    }
}
