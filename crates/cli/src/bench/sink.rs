//! Host memory that a benchmark's file is written to.

use std::io::{IoSlice, Result, Write};

use rayon::prelude::*;

/// Less than this is not worth a thread.
const SHARE_BYTES: usize = 128 << 10;

/// It is kept from run to run, and takes large writes on all threads.
#[derive(Default)]
pub struct MemorySink {
    room: Vec<u8>,
    pub len: usize,
}

impl Write for MemorySink {
    fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, pieces: &[IoSlice]) -> Result<usize> {
        let (start, count) = (self.len, pieces.iter().map(|piece| piece.len()).sum::<usize>());
        self.len += count;
        self.room.resize(self.room.len().max(self.len), 0);
        let (mut room, mut copies) = (&mut self.room[start..], Vec::new());
        for from in pieces.iter().flat_map(|piece| piece.chunks(SHARE_BYTES)) {
            let to;
            (to, room) = room.split_at_mut(from.len());
            copies.push((to, from));
        }
        let least = if count > SHARE_BYTES { 1 } else { usize::MAX };
        copies.into_par_iter().with_min_len(least).for_each(|(to, from)| to.copy_from_slice(from));
        Ok(count)
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}
