//! Small numbers that last as long as their row group: keys, slots of tables and lengths of lists.

use std::ops::Range;

/// Numbers, in the narrowest type that holds them all.
pub enum Narrow {
    Bytes(Vec<u8>),
    Halves(Vec<u16>),
    Words(Vec<u32>),
}

/// Evaluates `$body` with `$numbers` as a slice of whichever type they have.
macro_rules! with_numbers {
    ($narrow:expr, |$numbers:ident| $body:expr) => {
        match $narrow {
            $crate::cpu::narrow::Narrow::Bytes($numbers) => $body,
            $crate::cpu::narrow::Narrow::Halves($numbers) => $body,
            $crate::cpu::narrow::Narrow::Words($numbers) => $body,
        }
    };
}
pub(super) use with_numbers;

/// A type of [`Narrow`].
pub trait Small: Copy + Eq + Into<u64> {
    /// The low bits of `number`.
    fn of(number: u32) -> Self;

    #[inline(always)]
    fn index(self) -> usize {
        self.into() as usize
    }
}

macro_rules! small {
    ($type:ty) => {
        impl Small for $type {
            #[inline(always)]
            fn of(number: u32) -> Self {
                number as Self
            }
        }
    };
}
small!(u8);
small!(u16);
small!(u32);

impl Narrow {
    pub fn new(numbers: &[u32]) -> Self {
        let mut narrow = Self::Bytes(Vec::new());
        narrow.make_room(numbers.len(), numbers.iter().fold(0, |bits, number| bits | number));
        narrow.extend(numbers);
        narrow
    }

    /// Makes room for `count` numbers in all, in a type that holds `widest`.
    #[inline(always)]
    pub fn make_room(&mut self, count: usize, widest: u32) {
        match (&*self, widest) {
            (Self::Bytes(_), 0x100..=0xffff) => *self = Self::Halves(self.widened(count)),
            (Self::Bytes(_) | Self::Halves(_), 0x1_0000..) => *self = Self::Words(self.widened(count)),
            _ => with_numbers!(self, |numbers| numbers.reserve_exact(count - numbers.len())),
        }
    }

    #[cold]
    fn widened<T: Small>(&self, capacity: usize) -> Vec<T> {
        let mut wider = Vec::with_capacity(capacity);
        with_numbers!(self, |numbers| wider.extend(numbers.iter().map(|number| T::of(number.index() as u32))));
        wider
    }

    /// Its type must hold them.
    #[inline(always)]
    pub fn extend(&mut self, more: &[u32]) {
        #[inline(always)]
        fn extend<T: Small>(numbers: &mut Vec<T>, more: &[u32]) {
            numbers.extend(more.iter().map(|&number| T::of(number)));
        }
        with_numbers!(self, |numbers| extend(numbers, more))
    }

    pub fn bytes(&self) -> usize {
        with_numbers!(self, |numbers| size_of_val(&numbers[..]))
    }

    /// Zeros, in a type that holds `largest`.
    pub fn zeros(len: usize, largest: usize) -> Self {
        if largest <= u16::MAX.into() { Self::Halves(vec![0; len]) } else { Self::Words(vec![0; len]) }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        with_numbers!(self, |numbers| numbers.len())
    }

    /// Its type must hold `number`.
    #[inline(always)]
    pub fn set(&mut self, index: usize, number: usize) {
        with_numbers!(self, |numbers| numbers[index] = number as _)
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> usize {
        with_numbers!(self, |numbers| numbers[index].index())
    }

    pub fn sum(&self, indexes: Range<usize>) -> usize {
        with_numbers!(self, |numbers| numbers[indexes].iter().map(|number| number.index()).sum())
    }
}
