//! Host memory that a benchmark's file is written to.

use std::io::{IoSlice, Result, Write};

use protolane_io::Share;
use rayon::prelude::*;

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
        let shares = Share::divide(pieces, rayon::current_num_threads());
        let (start, count) = (self.len, shares.iter().map(|share| share.len).sum::<usize>());
        self.len += count;
        self.room.resize(self.room.len().max(self.len), 0);
        let places = self.room[start..self.len].par_chunks_mut(shares.first().map_or(1, |share| share.len));
        places.zip(&shares).for_each(|(place, share)| share.copy_to(place));
        Ok(count)
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}
