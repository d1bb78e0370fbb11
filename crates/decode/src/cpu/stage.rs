//! The bytes of one batch, in one buffer that may be read a little past any span.

use std::ops::Range;

use super::Overflow;

/// How far a read may pass the end of a span.
pub const SLACK: usize = 64;

/// Some bytes of a [`Stage`], packed so that a slot's cell can hold them.
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct Span(pub u64);

impl Span {
    pub const EMPTY: Self = Self(0);

    #[inline]
    pub fn new(start: usize, len: usize) -> Self {
        Self(start as u64 | (len as u64) << 32)
    }

    pub fn of(range: Range<usize>) -> Self {
        Self::new(range.start, range.len())
    }

    #[inline]
    pub fn start(self) -> usize {
        self.0 as u32 as usize
    }

    #[inline]
    pub fn len(self) -> usize {
        (self.0 >> 32) as usize
    }

    #[inline]
    pub fn range(self) -> Range<usize> {
        self.start()..self.start() + self.len()
    }
}

/// Rows, then defaults and joined fragments, and always [`SLACK`] more bytes.
#[derive(Debug)]
pub struct Stage(Vec<u8>);

impl Stage {
    pub fn with_capacity(bytes: usize) -> Self {
        const ROOM_FOR_DEFAULTS: usize = 4 << 10;
        let mut buffer = Vec::with_capacity(bytes + ROOM_FOR_DEFAULTS + SLACK);
        buffer.extend_from_slice(&[0; SLACK]);
        Self(buffer)
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    #[inline]
    pub fn push(&mut self, bytes: &[u8]) -> Result<Span, Overflow> {
        let start = self.end_with_room(bytes.len())?;
        self.0.truncate(start);
        self.0.extend_from_slice(bytes);
        self.0.extend_from_slice(&[0; SLACK]);
        Ok(Span::new(start, bytes.len()))
    }

    /// `first` followed by `second`. Joined spans have room up to a power of two, so that many joins take linear time.
    pub fn join(&mut self, first: Span, first_is_joined: bool, second: Span) -> Result<Span, Overflow> {
        let len = first.len() + second.len();
        let mut start = first.start();
        if !first_is_joined || len > first.len().next_power_of_two() {
            start = self.end_with_room(len.next_power_of_two())?;
            self.0.resize(start + len.next_power_of_two() + SLACK, 0);
            self.0.copy_within(first.range(), start);
        }
        self.0.copy_within(second.range(), start + first.len());
        Ok(Span::new(start, len))
    }

    #[inline]
    fn end_with_room(&self, bytes: usize) -> Result<usize, Overflow> {
        if self.0.len() + bytes > u32::MAX as usize { Err(Overflow) } else { Ok(self.0.len() - SLACK) }
    }
}
