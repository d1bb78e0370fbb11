//! Reads a regular, uncompressed file on all threads.

use std::fs::File;
use std::io;
use std::mem::MaybeUninit;

use rayon::prelude::*;

use crate::Progress;

/// A piece stays in a core's cache while it is looked at.
const PIECE_BYTES: usize = 512 << 10;

pub struct PlainFile {
    file: File,
    position: u64,
    /// How much of the file `progress` has been told of.
    counted: u64,
    progress: Progress,
}

impl PlainFile {
    /// Its first `counted` bytes are in `progress` already.
    pub fn new(file: File, counted: u64, progress: Progress) -> Self {
        Self { file, position: 0, counted, progress }
    }

    /// Appends up to `most` more bytes. Gives what `look` makes of each piece and its offset in `bytes`.
    pub fn append_to<T: Send>(
        &mut self,
        bytes: &mut Vec<u8>,
        most: usize,
        look: impl Fn(&[u8], usize) -> T + Sync,
    ) -> io::Result<Vec<T>> {
        let before = bytes.len();
        let count = self.file.metadata()?.len().saturating_sub(self.position).min(most as u64) as usize;
        bytes.reserve(count);
        let pieces = bytes.spare_capacity_mut()[..count].par_chunks_mut(PIECE_BYTES).enumerate();
        let seen = pieces.map(|(index, piece)| {
            self.read_at(self.position + (index * PIECE_BYTES) as u64, piece)?;
            // SAFETY: the piece has just been filled.
            Ok(look(unsafe { piece.assume_init_ref() }, before + index * PIECE_BYTES))
        });
        let seen = seen.collect::<io::Result<_>>()?;
        // SAFETY: every piece was filled.
        unsafe { bytes.set_len(bytes.len() + count) };
        self.position += count as u64;
        self.progress.add(self.position.saturating_sub(self.counted));
        self.counted = self.counted.max(self.position);
        Ok(seen)
    }

    fn read_at(&self, mut position: u64, mut piece: &mut [MaybeUninit<u8>]) -> io::Result<()> {
        while !piece.is_empty() {
            let count =
                rustix::io::retry_on_intr(|| Ok(rustix::io::pread(&self.file, &mut *piece, position)?.0.len()))?;
            if count == 0 {
                return Err(io::Error::other("it shrank while it was read"));
            }
            (position, piece) = (position + count as u64, &mut piece[count..]);
        }
        Ok(())
    }
}
