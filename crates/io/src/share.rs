//! Which rows of an input are read, when several readers divide it.

use std::ops::Range;

/// A share is a range of fractions with this many bits.
const BITS: u32 = 32;
/// The fraction of the golden ratio. Its multiples spread evenly over any range, and follow no period of the data.
const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

/// A part of an input. Shares that are laid end to end have each row once. The default is the whole input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Share(Range<u64>);

impl Default for Share {
    fn default() -> Self {
        Self(0..1 << BITS)
    }
}

impl Share {
    /// What `part` is of `0..whole`.
    pub fn new(part: Range<u128>, whole: u128) -> Self {
        let fraction = |at: u128| ((at.min(whole) << BITS) / whole) as u64;
        Self(fraction(part.start)..fraction(part.end))
    }

    /// Whether it has no row.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether it has every row.
    pub fn is_whole(&self) -> bool {
        *self == Self::default()
    }

    /// For an input whose rows are not counted in advance: whether it has the row with this number.
    pub fn has_row(&self, row: u64) -> bool {
        self.0.contains(&(row.wrapping_mul(GOLDEN) >> BITS))
    }

    /// For an input that is known to have `count` rows: the consecutive ones that it has.
    pub fn rows_among(&self, count: u64) -> Range<u64> {
        let row = |fraction: u64| ((u128::from(count) * u128::from(fraction)) >> BITS) as u64;
        row(self.0.start)..row(self.0.end)
    }
}
