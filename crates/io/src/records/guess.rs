//! Finds most records of a block before it is known where the first one starts.
//!
//! Each length leads to the next, so readers of one file would have to take turns, and wait on memory for every record.
//! Instead a reader guesses where a record starts in each piece that it reads, and follows the lengths from there. A guess is
//! used only from the point where the true chain of records meets it, so a wrong one costs time and never changes the result.

use crate::framing::{Framing, read_frame};

/// A guess is a place from which this many records follow that start as messages do. It is sought among this many bytes.
const PLAUSIBLE_RECORDS: usize = 12;
const SOUGHT_BYTES: usize = 16 << 10;

/// Where a record's frame starts, and where its bytes start and end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordPlace {
    pub frame: u32,
    pub start: u32,
    pub end: u32,
}

/// Bytes that hold frames.
pub struct Frames<'a> {
    pub framing: Framing,
    pub bytes: &'a [u8],
    pub longest: u64,
}

impl Frames<'_> {
    /// `None` for a frame that is broken, too long or not whole.
    #[inline]
    fn place(&self, at: usize) -> Option<RecordPlace> {
        let frame = read_frame(self.framing, &self.bytes[at..], false).ok()??;
        if frame.length > self.longest {
            return None;
        }
        let (record, size) = frame.extent();
        let place = RecordPlace { frame: at as u32, start: (at + record.start) as u32, end: (at + record.end) as u32 };
        (size <= self.bytes.len() - at).then_some(place)
    }

    fn after(&self, place: &RecordPlace) -> usize {
        place.end as usize + self.framing.trailer_bytes()
    }

    fn chain(&self, from: usize) -> impl Iterator<Item = RecordPlace> {
        std::iter::successors(self.place(from), |last| self.place(self.after(last)))
    }

    /// Whether a record starts with a tag, or with the zero of a Confluent header.
    fn is_plausible(&self, place: &RecordPlace) -> bool {
        match self.bytes[place.start as usize..place.end as usize] {
            [] => false,
            [first, ..] => first == 0 || first >= 8 && matches!(first & 7, 0..=2 | 5),
        }
    }

    /// Gives `take` the records from `at`, for as long as they are whole and not too long, and returns where they end.
    /// `guesses` are those of some pieces, in order.
    pub fn find_records(
        &self,
        mut at: usize,
        guesses: &[Vec<RecordPlace>],
        mut take: impl FnMut(&[RecordPlace]),
    ) -> usize {
        let mut guesses = guesses.iter().peekable();
        while let Some(place) = self.place(at) {
            while guesses.next_if(|guess| guess.last().is_none_or(|last| last.frame < place.frame)).is_some() {}
            let mut known = std::slice::from_ref(&place);
            if let Some(guess) = guesses.peek()
                && let Ok(met) = guess.binary_search_by_key(&place.frame, |own| own.frame)
            {
                known = &guess[met..];
            }
            take(known);
            at = self.after(&known[known.len() - 1]);
        }
        at
    }
}

/// Guesses at the records of a block while it is filled.
pub struct Guesser {
    framing: Framing,
    longest: u64,
    pub guesses: Vec<Vec<RecordPlace>>,
    /// Where the last guess ended, if the last piece had one. The next most likely starts there.
    chain_end: Option<usize>,
    /// Seeking in vain is slow, and where it is, records are too large to need a guess. So pieces are then passed over.
    misses: u32,
    pieces_to_pass: usize,
}

impl Guesser {
    /// Records of more than `longest` bytes are not guessed at.
    pub fn new(framing: Framing, longest: u64) -> Self {
        Self { framing, longest, guesses: Vec::new(), chain_end: None, misses: 0, pieces_to_pass: 0 }
    }

    /// Looks at the piece of `bytes` from `start` to their end, which must be before 4 GiB.
    pub fn look_at(&mut self, bytes: &[u8], start: usize) {
        if self.pieces_to_pass > 0 {
            self.pieces_to_pass -= 1;
            return;
        }
        let frames = Frames { framing: self.framing, bytes, longest: self.longest };
        let starts_records = |&at: &usize| {
            let chain = frames.chain(at).take(PLAUSIBLE_RECORDS);
            chain.take_while(|place| frames.is_plausible(place)).count() == PLAUSIBLE_RECORDS
        };
        let sought = start..bytes.len().min(start + SOUGHT_BYTES);
        let Some(first) = self.chain_end.take().into_iter().chain(sought).find(starts_records) else {
            self.pieces_to_pass = (1 << self.misses.min(8)) - 1;
            self.misses += 1;
            return;
        };
        let mut places = Vec::with_capacity(self.guesses.last().map_or(0, |last| last.len() + last.len() / 8));
        places.extend(frames.chain(first));
        self.chain_end = places.last().map(|last| frames.after(last));
        self.misses = 0;
        self.guesses.push(places);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::write_record;

    const PIECE_BYTES: usize = 256 << 10;

    #[test]
    fn guesses_never_change_the_records() {
        let framings = [Framing::Delimited, Framing::U32Be, Framing::Grpc, Framing::TfRecord];
        for seed in 0..12 {
            let (mut rng, mut bytes) = (fastrand::Rng::with_seed(seed), Vec::new());
            let framing = framings[seed as usize % framings.len()];
            let mut lookalike = Vec::new();
            write_record(framing, &[8, 1], &mut lookalike).unwrap();
            while bytes.len() < 5 * PIECE_BYTES {
                // Some records are full of what looks like records.
                let record: Vec<u8> = match (seed % 3, rng.usize(0..400)) {
                    (_, 0) => lookalike.repeat(rng.usize(0..300_000 / lookalike.len())),
                    (0, _) => (0..rng.usize(0..300)).map(|_| rng.u8(..)).collect(),
                    _ => [8, 3].repeat(rng.usize(1..200)),
                };
                write_record(framing, &record, &mut bytes).unwrap();
            }
            bytes.truncate(bytes.len() - rng.usize(0..50));
            let (longest, mut found, mut calls) = (rng.choice([290_000, 1 << 30]).unwrap(), Vec::new(), 0);
            let mut guesser = Guesser::new(framing, longest);
            for start in (0..bytes.len()).step_by(PIECE_BYTES) {
                guesser.look_at(&bytes[..bytes.len().min(start + PIECE_BYTES)], start);
            }
            let frames = Frames { framing, bytes: &bytes, longest };
            frames.find_records(0, &guesser.guesses, |places| {
                found.extend_from_slice(places);
                calls += 1;
            });
            assert_eq!(found, frames.chain(0).collect::<Vec<_>>());
            assert!(seed % 3 == 0 || calls < found.len(), "no guess was used with seed {seed}");
        }
    }
}
