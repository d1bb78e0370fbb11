//! Copies a large write on several threads, since one copies more slowly than a GPU encodes.

use std::io::IoSlice;

/// A thread is worth starting for this much.
const SHARE_BYTES: usize = 2 << 20;

/// Consecutive bytes of a write, for one thread.
pub struct Share<'a> {
    /// How many bytes of the write come before it.
    pub start: usize,
    /// Its size.
    pub len: usize,
    pieces: Vec<&'a [u8]>,
}

impl<'a> Share<'a> {
    /// Divides `pieces` evenly among at most `threads`. All shares but the last have one size.
    pub fn divide(pieces: &'a [IoSlice], threads: usize) -> Vec<Self> {
        let total: usize = pieces.iter().map(|piece| piece.len()).sum();
        let (each, mut shares) = (total.div_ceil(threads).max(SHARE_BYTES), Vec::<Self>::new());
        for mut rest in pieces.iter().map(|piece| &piece[..]) {
            while !rest.is_empty() {
                let start = shares.len() * each;
                let open = shares.pop_if(|last| last.len < each);
                let mut share = open.unwrap_or(Self { start, len: 0, pieces: Vec::new() });
                let (own, others) = rest.split_at(rest.len().min(each - share.len));
                share.pieces.push(own);
                (share.len, rest) = (share.len + own.len(), others);
                shares.push(share);
            }
        }
        shares
    }

    /// Fills `to`, which must have its size.
    pub fn copy_to(&self, to: &mut [u8]) {
        self.pieces.iter().fold(to, |to, piece| {
            let (own, rest) = to.split_at_mut(piece.len());
            own.copy_from_slice(piece);
            rest
        });
    }
}
