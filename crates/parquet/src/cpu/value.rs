//! The three kinds of values that the CPU encoder handles. Booleans are numbers.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;

use crate::page::{BOUND_BYTES, Bounds};
use crate::tree::{Order, Physical};

pub trait Value: Copy + Eq + Send + Sync {
    fn hash(self, state: &RandomState) -> u64;
    /// Equality, made for short values that are most likely equal.
    fn is_same(self, other: Self) -> bool {
        self == other
    }
    fn string_bytes(self) -> usize;
    /// A number's value, with its sign extended.
    fn signed(self) -> i64;
    /// `self - before` with wrapping at the number's width, and then with its sign extended.
    fn delta(self, before: Self) -> i64;
    fn write_plain(values: &[Self], out: &mut Vec<u8>);
    fn bounds(values: &[Self], physical: Physical) -> Option<Bounds>;
}

macro_rules! number {
    ($unsigned:ty, $signed:ty) => {
        impl Value for $unsigned {
            #[inline]
            fn hash(self, state: &RandomState) -> u64 {
                state.hash_one(self)
            }

            fn string_bytes(self) -> usize {
                0
            }

            fn signed(self) -> i64 {
                (self as $signed).into()
            }

            #[inline]
            fn delta(self, before: Self) -> i64 {
                self.wrapping_sub(before).signed()
            }

            fn write_plain(values: &[Self], out: &mut Vec<u8>) {
                out.extend(values.iter().flat_map(|value| value.to_le_bytes()));
            }

            fn bounds(values: &[Self], physical: Physical) -> Option<Bounds> {
                let (sign, order) = physical.number();
                let flip = if order == Order::Unsigned { 0 } else { sign as Self };
                let flip_if_negative = if order == Order::Float { Self::MAX >> 1 } else { 0 };
                let keys = values
                    .iter()
                    .map(|&bits| bits ^ flip ^ (((bits as $signed) >> (Self::BITS - 1)) as Self & flip_if_negative));
                let (min, max) = keys.fold((Self::MAX, 0), |(min, max), key| (min.min(key), max.max(key)));
                (!values.is_empty()).then(|| Bounds::Numbers(min.into(), max.into()))
            }
        }
    };
}
number!(u32, i32);
number!(u64, i64);

/// The first eight bytes, as a number that sorts as the string does, though it may tie.
#[inline]
fn prefix(value: &[u8]) -> u64 {
    match value.first_chunk() {
        Some(bytes) => u64::from_be_bytes(*bytes),
        None => {
            value.iter().zip((0..8).rev()).fold(0, |prefix, (&byte, place)| prefix | u64::from(byte) << (8 * place))
        }
    }
}

impl Value for &[u8] {
    #[inline]
    fn hash(self, state: &RandomState) -> u64 {
        let mut hasher = state.build_hasher();
        std::hash::Hasher::write(&mut hasher, self);
        std::hash::Hasher::finish(&hasher)
    }

    #[inline]
    fn is_same(self, other: Self) -> bool {
        /// Covers up to twice `N` bytes with two loads, and no call.
        fn ends_match<const N: usize>(a: &[u8], b: &[u8]) -> bool {
            (a.first_chunk::<N>() == b.first_chunk::<N>()) & (a.last_chunk::<N>() == b.last_chunk::<N>())
        }
        self.len() == other.len()
            && match self.len() {
                4..8 => ends_match::<4>(self, other),
                8..=16 => ends_match::<8>(self, other),
                17..=64 => {
                    let block = |bytes: Self, index: usize| {
                        bytes[(16 * index).min(bytes.len() - 16)..]
                            .first_chunk()
                            .map_or(0, |block| u128::from_ne_bytes(*block))
                    };
                    (0..4).fold(0, |differing, index| differing | (block(self, index) ^ block(other, index))) == 0
                }
                _ => self == other,
            }
    }

    fn string_bytes(self) -> usize {
        self.len()
    }

    fn signed(self) -> i64 {
        0
    }

    fn delta(self, _: Self) -> i64 {
        0
    }

    fn write_plain(values: &[Self], out: &mut Vec<u8>) {
        out.reserve(values.iter().map(|value| 4 + value.len()).sum());
        for value in values {
            out.extend_from_slice(&(value.len() as u32).to_le_bytes());
            out.extend_from_slice(value);
        }
    }

    fn bounds(values: &[Self], _: Physical) -> Option<Bounds> {
        let mut keys = values.iter().map(|value| (prefix(value), &value[..value.len().min(BOUND_BYTES + 1)]));
        let first = keys.next()?;
        let (min, max) = keys.fold((first, first), |(min, max), key| {
            (if key < min { key } else { min }, if key > max { key } else { max })
        });
        Some(Bounds::Strings(min.1.to_vec(), max.1.to_vec()))
    }
}

#[cfg(test)]
mod tests {
    use super::Value;

    #[test]
    fn strings_that_differ_in_any_one_byte_are_not_the_same() {
        for length in 0..70 {
            let value = vec![1; length];
            assert!(value.as_slice().is_same(&value.clone()) && !value.as_slice().is_same(&vec![1; length + 1]));
            assert!((0..length).all(|at| !value.as_slice().is_same(&[&value[..at], &[2], &value[at + 1..]].concat())));
        }
    }
}
