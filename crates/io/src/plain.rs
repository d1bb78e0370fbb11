//! Reads a regular, uncompressed file on all threads.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;

use rayon::prelude::*;

use crate::Progress;

const PIECE_BYTES: usize = 2 << 20;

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

    /// Appends up to `most` more bytes, and gives their count.
    pub fn append_to(&mut self, bytes: &mut Vec<u8>, most: usize) -> io::Result<usize> {
        let count = self.file.metadata()?.len().saturating_sub(self.position).min(most as u64) as usize;
        bytes.reserve(count);
        let pieces = bytes.spare_capacity_mut()[..count].par_chunks_mut(PIECE_BYTES).enumerate();
        let read = pieces.try_for_each(|(index, piece)| {
            piece.fill(std::mem::MaybeUninit::new(0));
            // SAFETY: the piece has just been filled.
            self.file.read_exact_at(unsafe { piece.assume_init_mut() }, self.position + (index * PIECE_BYTES) as u64)
        });
        read.map_err(|error| {
            if error.kind() == ErrorKind::UnexpectedEof {
                io::Error::other("it shrank while it was read")
            } else {
                error
            }
        })?;
        // SAFETY: every piece was filled.
        unsafe { bytes.set_len(bytes.len() + count) };
        self.position += count as u64;
        self.progress.add(self.position.saturating_sub(self.counted));
        self.counted = self.counted.max(self.position);
        Ok(count)
    }
}
