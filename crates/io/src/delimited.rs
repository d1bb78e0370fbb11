//! Finds the records of a large delimited buffer on all threads.
//!
//! Each length leads to the next, so one thread would wait on memory for every record. Instead the thread that has read a
//! piece guesses where a record starts in it, and follows the lengths from there. A guess is used only from the point where the true chain
//! of records meets it, so a wrong one costs time and never changes the result.

use crate::framing::{Framing, read_frame};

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
}

/// The records that a piece of a buffer seems to hold. It starts at `offset`, and ends before 4 GiB.
pub fn guess_records(piece: &[u8], offset: usize, longest: u64) -> Vec<Place> {
    let (buffer, offset) = (Buffer { bytes: piece, longest }, offset as u32);
    let has_tag = |place: &Place| {
        place.start < place.end && matches!(piece[place.start as usize], tag @ 8.. if matches!(tag & 7, 0..=2 | 5))
    };
    let is_plausible =
        |&at: &usize| buffer.chain(at).take(PLAUSIBLE_RECORDS).take_while(has_tag).count() == PLAUSIBLE_RECORDS;
    let places =
        (0..piece.len().min(SOUGHT_BYTES)).find(is_plausible).into_iter().flat_map(|first| buffer.chain(first));
    places.map(|own| Place { frame: offset + own.frame, start: offset + own.start, end: offset + own.end }).collect()
}

/// Gives `take` the records of `bytes` from `at`, for as long as they are whole, have at most `longest` bytes, and it
/// returns true. `guesses` are those of some pieces, in order.
pub fn find_records(
    bytes: &[u8],
    mut at: usize,
    longest: u64,
    guesses: &[Vec<Place>],
    mut take: impl FnMut(&[Place]) -> bool,
) {
    let (buffer, mut guesses) = (Buffer { bytes, longest }, guesses.iter().peekable());
    while let Some(place) = buffer.place(at) {
        while guesses.next_if(|guess| guess.last().is_none_or(|last| last.frame < place.frame)).is_some() {}
        let met = guesses
            .peek()
            .and_then(|guess| Some(&guess[guess.binary_search_by_key(&place.frame, |own| own.frame).ok()?..]));
        let known = met.unwrap_or(std::slice::from_ref(&place));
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

    const PIECE_BYTES: usize = 256 << 10;

    #[test]
    fn guesses_never_change_the_records() {
        for seed in 0..12 {
            let (mut rng, mut bytes) = (fastrand::Rng::with_seed(seed), Vec::new());
            while bytes.len() < 5 * PIECE_BYTES {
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
            let pieces = bytes.chunks(PIECE_BYTES).enumerate();
            let guesses: Vec<_> = pieces.map(|(at, piece)| guess_records(piece, at * PIECE_BYTES, longest)).collect();
            find_records(&bytes, 0, longest, &guesses, |places| {
                found.extend_from_slice(places);
                calls += 1;
                true
            });
            assert_eq!(found, Buffer { bytes: &bytes, longest }.chain(0).collect::<Vec<_>>());
            assert!(seed % 3 == 0 || calls < found.len(), "no guess was used");
        }
    }
}
