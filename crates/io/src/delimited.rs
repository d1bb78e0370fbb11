//! Finds the records of a large delimited buffer on all threads.
//!
//! Each length leads to the next, so one thread would wait on memory for every record. Instead each segment guesses where
//! a record starts in it, and follows the lengths from there. A guess is used only from the point where the true chain
//! of records meets it, so a wrong one costs time and never changes the result.

use rayon::prelude::*;

use crate::framing::{Framing, read_frame};

const SEGMENT_BYTES: usize = 256 << 10;
/// A guess is a place from which this many records follow that start as messages do. It is sought among this many bytes.
const PLAUSIBLE_RECORDS: usize = 12;
const SOUGHT_BYTES: usize = 16 << 10;

/// Where a record's frame, its bytes and the next frame start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub frame: u32,
    pub start: u32,
    pub end: u32,
}

struct Buffer<'a> {
    bytes: &'a [u8],
    longest: u64,
}

impl Buffer<'_> {
    /// `None` for a frame that is broken, too long or not whole.
    #[inline]
    fn place(&self, at: usize) -> Option<Place> {
        let frame = read_frame(Framing::Delimited, &self.bytes[at..], false)
            .ok()?
            .filter(|frame| frame.length <= self.longest)?;
        let (record, size) = frame.extent();
        (size <= self.bytes.len() - at).then(|| Place {
            frame: at as u32,
            start: (at + record.start) as u32,
            end: (at + size) as u32,
        })
    }

    fn chain(&self, from: usize) -> impl Iterator<Item = Place> {
        std::iter::successors(self.place(from), |last| self.place(last.end as usize))
    }

    fn guess(&self, start: usize) -> Vec<Place> {
        let has_tag = |place: &Place| {
            place.start < place.end
                && matches!(self.bytes[place.start as usize], tag @ 8.. if matches!(tag & 7, 0..=2 | 5))
        };
        let is_plausible =
            |&at: &usize| self.chain(at).take(PLAUSIBLE_RECORDS).take_while(has_tag).count() == PLAUSIBLE_RECORDS;
        let first = (start..self.bytes.len().min(start + SOUGHT_BYTES)).find(is_plausible);
        first
            .into_iter()
            .flat_map(|first| self.chain(first))
            .take_while(|place| (place.frame as usize) < start + SEGMENT_BYTES)
            .collect()
    }
}

/// Gives `take` the records from the start of `bytes`, which are under 4 GiB, for as long as they are whole, have at most
/// `longest` bytes, and it returns true.
pub fn find_records(bytes: &[u8], longest: u64, mut take: impl FnMut(&[Place]) -> bool) {
    let (buffer, mut at) = (Buffer { bytes, longest }, 0);
    let guesses: Vec<_> = (0..bytes.len().div_ceil(SEGMENT_BYTES))
        .into_par_iter()
        .map(|segment| buffer.guess(segment * SEGMENT_BYTES))
        .collect();
    while let Some(place) = buffer.place(at) {
        let guess = &guesses[at / SEGMENT_BYTES];
        let known = guess
            .binary_search_by_key(&place.frame, |own| own.frame)
            .map_or(std::slice::from_ref(&place), |met| &guess[met..]);
        if !take(known) {
            return;
        }
        at = known[known.len() - 1].end as usize;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::write_record;

    #[test]
    fn guesses_never_change_the_records() {
        for seed in 0..12 {
            let (mut rng, mut bytes) = (fastrand::Rng::with_seed(seed), Vec::new());
            while bytes.len() < 5 * SEGMENT_BYTES {
                // Some records are full of what looks like records.
                let record: Vec<u8> = match (seed % 3, rng.usize(0..400)) {
                    (_, 0) => [2, 8, 1].repeat(rng.usize(0..100_000)),
                    (0, _) => (0..rng.usize(0..300)).map(|_| rng.u8(..)).collect(),
                    _ => [8, 3].repeat(rng.usize(1..200)),
                };
                write_record(Framing::Delimited, &record, &mut bytes).unwrap();
            }
            bytes.truncate(bytes.len() - rng.usize(0..50));
            let (longest, mut found, mut calls) = (rng.choice([200_000, 1 << 30]).unwrap(), Vec::new(), 0);
            find_records(&bytes, longest, |places| {
                found.extend_from_slice(places);
                calls += 1;
                true
            });
            assert_eq!(found, Buffer { bytes: &bytes, longest }.chain(0).collect::<Vec<_>>());
            assert!(seed % 3 == 0 || calls < found.len(), "no guess was used");
        }
    }
}
