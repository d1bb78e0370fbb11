//! The three kinds of values that may have a dictionary, and their plain encoding.

use std::ops::Range;

use protolane_simd::{prefetch, prefetch_all};

use super::hash::Seeds;
use super::source::{BYTES_AHEAD, Items, Source};
use super::view::Data;
use crate::choice::STRING_TILE;
use crate::page::{BOUND_BYTES, Body, Bounds};
use crate::tree::{Order, Physical};

/// Strings up to this long are hashed, compared and copied as one block, with no branch on their length.
pub const SHORT: usize = 32;

/// Values go to a dictionary this many at a time, which stay in the innermost cache for all its steps.
pub const RUN: usize = 256;

pub trait Kind: Sized {
    type Value<'a>: Copy + Default + 'a;
    /// A few words that stand for a value, unless it [is long](Self::is_long).
    type Head: Copy + Default;
    /// The bytes of a number. `None` for strings.
    const WIDTH: Option<usize>;

    /// Calls `visit` with the value of each of `items`.
    fn for_each<'a>(data: &'a Data, items: Items, visit: impl FnMut(Self::Value<'a>));
    /// The values of `items`, if they lie side by side.
    fn dense<'a>(data: &'a Data, items: &Items) -> Option<&'a [Self::Value<'a>]>;

    /// Calls `visit` with the values of `items`, up to a [`RUN`] at a time. They follow the first `filled` of `run`, and the
    /// last few may be left there.
    #[inline(always)]
    fn for_each_run<'a>(
        data: &'a Data,
        items: Items,
        run: &mut [Self::Value<'a>; RUN],
        filled: &mut usize,
        mut visit: impl FnMut(&[Self::Value<'a>]),
    ) {
        let mut count = *filled;
        if let Some(values) = Self::dense(data, &items) {
            if count > 0 {
                visit(&run[..std::mem::take(&mut count)]);
            }
            for (number, values_now) in values.chunks(RUN).enumerate() {
                Self::prefetch_run(values, number + 1);
                visit(values_now);
            }
        } else {
            Self::for_each(data, items, |value| {
                run[count % RUN] = value;
                count += 1;
                if count == RUN {
                    visit(run);
                    count = 0;
                }
            });
        }
        *filled = count;
    }

    /// Asks for the run of `values` with this number, if there is one.
    fn prefetch_run(_values: &[Self::Value<'_>], _number: usize) {}
    /// The value in the plain encoding at `at`, and where it ends.
    fn read(plain: &[u8], at: usize) -> (Self::Value<'_>, usize);
    /// The value with this `index`. Only strings need their `starts`.
    fn entry<'a>(plain: &'a [u8], starts: &[u32], index: usize) -> Self::Value<'a>;
    fn write(value: Self::Value<'_>, plain: &mut Vec<u8>);
    /// Overwrites the number with this `index`.
    fn set_entry(_plain: &mut [u8], _index: usize, _value: Self::Value<'_>) {
        unreachable!("strings are only appended")
    }
    fn head(value: Self::Value<'_>) -> Self::Head;
    /// The head with this `index`. Only strings need `heads` of their own.
    fn head_at(plain: &[u8], heads: &[[u64; 4]], index: usize) -> Self::Head;
    fn keep_head(_head: Self::Head, _heads: &mut Vec<[u64; 4]>) {}
    fn is_same_head(one: Self::Head, other: Self::Head) -> bool;
    fn hash_head(head: Self::Head, seeds: &Seeds) -> u64;
    fn is_long(_value: Self::Value<'_>) -> bool {
        false
    }
    /// What a long value has after the bytes of its head.
    fn rest(value: Self::Value<'_>) -> Self::Value<'_> {
        value
    }
    /// What a long value adds to the hash of its head.
    fn hash_rest(_value: Self::Value<'_>, _seeds: &Seeds) -> u64 {
        0
    }
    /// For long values with the same head.
    fn is_same_rest(_one: Self::Value<'_>, _other: Self::Value<'_>) -> bool {
        true
    }

    #[inline(always)]
    fn hash(value: Self::Value<'_>, seeds: &Seeds) -> u64 {
        Self::hash_head(Self::head(value), seeds) ^ if Self::is_long(value) { Self::hash_rest(value, seeds) } else { 0 }
    }

    #[inline(always)]
    fn is_same(one: Self::Value<'_>, other: Self::Value<'_>) -> bool {
        Self::is_same_head(Self::head(one), Self::head(other))
            && (!Self::is_long(one) || Self::is_same_rest(one, other))
    }

    fn bounds<'a>(values: impl Iterator<Item = Self::Value<'a>>, physical: Physical) -> Option<Bounds>;
    fn string_bytes(value: Self::Value<'_>) -> usize;
    /// A number's value, with its sign extended.
    fn signed(value: Self::Value<'_>) -> i64;
    /// Where the value with this `index` starts in a plain section, or where the last one ends.
    fn place(plain: &Body, index: usize) -> usize;

    /// The values of a plain section that have these indexes.
    #[inline(always)]
    fn values(plain: &Body, indexes: Range<usize>) -> impl Iterator<Item = Self::Value<'_>> {
        let mut at = Self::place(plain, indexes.start);
        indexes.map(move |_| {
            let value;
            (value, at) = Self::read(&plain.bytes, at);
            value
        })
    }
}

/// Makes a section in the plain encoding.
pub struct PlainWriter {
    body: Body,
    /// Only strings are counted.
    count: usize,
}

impl PlainWriter {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { body: Body { bytes: Vec::with_capacity(bytes + SHORT), ..Body::default() }, count: 0 }
    }

    #[inline(always)]
    pub fn push<K: Kind>(&mut self, value: K::Value<'_>) {
        if K::WIDTH.is_none() {
            if self.count.is_multiple_of(STRING_TILE as usize) && self.count > 0 {
                self.body.end_tile();
            }
            self.count += 1;
        }
        K::write(value, &mut self.body.bytes);
    }

    pub fn extend<K: Kind>(&mut self, source: Source) {
        for (data, items) in source.runs() {
            match (data, K::WIDTH) {
                (Data::Numbers(bytes), Some(width)) if items.valid.is_none() => {
                    self.body.bytes.extend_from_slice(&bytes[items.range.start * width..items.range.end * width])
                }
                _ => K::for_each(data, items, |value| self.push::<K>(value)),
            }
        }
    }

    pub fn finish(mut self) -> Body {
        self.body.end_tile();
        if self.count > 0 && self.body.bytes.len().is_multiple_of(self.count) {
            self.body.stride = Some(self.body.bytes.len() / self.count);
        }
        self.body
    }
}

macro_rules! number {
    ($unsigned:ty, $signed:ty) => {
        impl Kind for $unsigned {
            type Value<'a> = Self;
            type Head = Self;
            const WIDTH: Option<usize> = Some(size_of::<Self>());

            #[inline(always)]
            fn for_each<'a>(data: &'a Data, items: Items, mut visit: impl FnMut(Self::Value<'a>)) {
                let Data::Numbers(numbers) = data else { unreachable!("a leaf of numbers has other data") };
                let numbers: &[Self] = numbers.typed_data();
                items.for_each(|item| {
                    prefetch(numbers.as_ptr().wrapping_add(item).wrapping_byte_add(BYTES_AHEAD).cast());
                    visit(numbers[item])
                });
            }

            #[inline(always)]
            fn prefetch_run(values: &[Self], number: usize) {
                prefetch_all(bytemuck::cast_slice(values.chunks(RUN).nth(number).unwrap_or_default()));
            }

            fn dense<'a>(data: &'a Data, items: &Items) -> Option<&'a [Self]> {
                let (Data::Numbers(numbers), None) = (data, items.valid) else { return None };
                Some(&numbers.typed_data()[items.range.clone()])
            }

            #[inline(always)]
            fn read(plain: &[u8], at: usize) -> (Self, usize) {
                let end = at + size_of::<Self>();
                (Self::from_le(bytemuck::pod_read_unaligned(&plain[at..end])), end)
            }

            #[inline(always)]
            fn entry<'a>(plain: &'a [u8], _: &[u32], index: usize) -> Self::Value<'a> {
                Self::from_le_bytes(plain.as_chunks().0[index])
            }

            #[inline(always)]
            fn write(value: Self, plain: &mut Vec<u8>) {
                plain.extend_from_slice(&value.to_le_bytes());
            }

            #[inline(always)]
            fn set_entry(plain: &mut [u8], index: usize, value: Self) {
                plain.as_chunks_mut().0[index] = value.to_le_bytes();
            }

            #[inline(always)]
            fn head(value: Self) -> Self {
                value
            }

            #[inline(always)]
            fn head_at(plain: &[u8], _: &[[u64; 4]], index: usize) -> Self {
                Self::entry(plain, &[], index)
            }

            #[inline(always)]
            fn hash_head(value: Self, seeds: &Seeds) -> u64 {
                seeds.of_number(value.into())
            }

            #[inline(always)]
            fn is_same_head(one: Self, other: Self) -> bool {
                one == other
            }

            #[inline(always)]
            fn bounds<'a>(values: impl Iterator<Item = Self::Value<'a>>, physical: Physical) -> Option<Bounds> {
                let (sign, order) = physical.number();
                let flip = if order == Order::Unsigned { 0 } else { sign as Self };
                let flip_if_negative = if order == Order::Float { Self::MAX >> 1 } else { 0 };
                let (mut min, mut max) = (Self::MAX, 0);
                for bits in values {
                    let key = bits ^ flip ^ (((bits as $signed) >> (Self::BITS - 1)) as Self & flip_if_negative);
                    min = min.min(key);
                    max = max.max(key);
                }
                (min <= max).then(|| Bounds::Numbers(min.into(), max.into()))
            }

            fn string_bytes(_: Self) -> usize {
                0
            }

            fn signed(value: Self) -> i64 {
                (value as $signed).into()
            }

            fn place(_: &Body, index: usize) -> usize {
                index * size_of::<Self>()
            }

            #[inline(always)]
            fn values(plain: &Body, indexes: Range<usize>) -> impl Iterator<Item = Self::Value<'_>> {
                plain.bytes.as_chunks().0[indexes].iter().map(|bytes| Self::from_le_bytes(*bytes))
            }
        }
    };
}
number!(u32, i32);
number!(u64, i64);

/// Text and binary values.
pub struct Strings;

/// A string, with all that follows it in its buffer.
#[derive(Clone, Copy, Default)]
pub struct Text<'a> {
    onward: &'a [u8],
    len: usize,
}

impl<'a> Text<'a> {
    #[inline(always)]
    pub fn at(offsets: &[i32], bytes: &'a [u8], index: usize) -> Self {
        Self { onward: &bytes[offsets[index] as usize..], len: (offsets[index + 1] - offsets[index]) as usize }
    }

    #[inline(always)]
    fn bytes(self) -> &'a [u8] {
        &self.onward[..self.len]
    }

    /// At most its first `len` bytes.
    #[inline(always)]
    pub fn start(self, len: usize) -> &'a [u8] {
        &self.onward[..self.len.min(len)]
    }
}

/// Sorts as the string with this head does, though it may tie.
#[inline(always)]
pub fn sort_key(head: [u64; 4]) -> (u128, u128) {
    let [first, second] = bytemuck::cast::<_, [u128; 2]>(head);
    (u128::from_be(first), u128::from_be(second))
}

#[inline(always)]
fn words(bytes: &[u8]) -> [u64; 4] {
    bytemuck::pod_read_unaligned(&bytes[..SHORT])
}

impl Kind for Strings {
    type Value<'a> = Text<'a>;
    /// The first 31 bytes, filled with zeros, and then the length, up to 32.
    type Head = [u64; 4];
    const WIDTH: Option<usize> = None;

    #[inline(always)]
    fn for_each<'a>(data: &'a Data, items: Items, mut visit: impl FnMut(Text<'a>)) {
        let (keys, offsets, bytes) = match data {
            Data::Strings(offsets, bytes) => (None, &offsets[..], &bytes[..]),
            Data::Enums(enums) => (Some(&enums.keys[..]), enums.names.value_offsets(), enums.names.value_data()),
            _ => unreachable!("a leaf of strings has other data"),
        };
        items.for_each(|item| {
            let value = Text::at(offsets, bytes, keys.map_or(item, |keys| keys[item] as usize));
            prefetch(offsets.as_ptr().wrapping_add(item).wrapping_byte_add(BYTES_AHEAD).cast());
            prefetch(value.onward.as_ptr().wrapping_add(BYTES_AHEAD));
            visit(value)
        });
    }

    fn dense<'a>(_: &'a Data, _: &Items) -> Option<&'a [Text<'a>]> {
        None
    }

    #[inline(always)]
    fn read(plain: &[u8], at: usize) -> (Text<'_>, usize) {
        let (len, start) = <u32 as Kind>::read(plain, at);
        (Text { onward: &plain[start..], len: len as usize }, start + len as usize)
    }

    #[inline(always)]
    fn entry<'a>(plain: &'a [u8], starts: &[u32], index: usize) -> Text<'a> {
        Self::read(plain, starts[index] as usize).0
    }

    #[inline(always)]
    fn write(value: Text, plain: &mut Vec<u8>) {
        plain.extend_from_slice(&(value.len as u32).to_le_bytes());
        match value.onward.first_chunk::<SHORT>() {
            Some(block) if value.len <= SHORT => {
                let end = plain.len() + value.len;
                plain.extend_from_slice(block);
                plain.truncate(end);
            }
            _ => plain.extend_from_slice(value.bytes()),
        }
    }

    #[inline(always)]
    fn head(value: Text) -> [u64; 4] {
        /// For each length, what to keep of a block, and what to add.
        static FORMS: [[[u8; SHORT]; 2]; SHORT + 1] = {
            let (mut forms, mut len) = ([[[0; SHORT]; 2]; SHORT + 1], 1);
            while len <= SHORT {
                forms[len] = forms[len - 1];
                forms[len][0][len - 1] = if len < SHORT { 0xff } else { 0 };
                forms[len][1][SHORT - 1] = len as u8;
                len += 1;
            }
            forms
        };
        #[cold]
        fn pad(bytes: &[u8], block: &mut [u8; SHORT]) {
            block[..bytes.len()].copy_from_slice(bytes);
        }
        let mut padded;
        let block = match value.onward.first_chunk() {
            Some(block) => block,
            None => {
                padded = [0; SHORT];
                pad(value.onward, &mut padded);
                &padded
            }
        };
        let ([kept, added], block) = (&FORMS[value.len.min(SHORT)], words(block));
        let (kept, added) = (words(kept), words(added));
        [block[0] & kept[0], block[1] & kept[1], block[2] & kept[2], block[3] & kept[3] | added[3]]
    }

    #[inline(always)]
    fn head_at(_: &[u8], heads: &[[u64; 4]], index: usize) -> [u64; 4] {
        heads[index]
    }

    fn keep_head(head: [u64; 4], heads: &mut Vec<[u64; 4]>) {
        heads.push(head);
    }

    #[inline(always)]
    fn is_same_head(one: [u64; 4], other: [u64; 4]) -> bool {
        (one[0] ^ other[0]) | (one[1] ^ other[1]) | (one[2] ^ other[2]) | (one[3] ^ other[3]) == 0
    }

    #[inline(always)]
    fn hash_head(head: [u64; 4], seeds: &Seeds) -> u64 {
        seeds.of_block(head, false)
    }

    #[inline(always)]
    fn is_long(value: Text) -> bool {
        value.len >= SHORT
    }

    #[inline(always)]
    fn rest(value: Self::Value<'_>) -> Self::Value<'_> {
        Text { onward: &value.onward[SHORT - 1..], len: value.len - (SHORT - 1) }
    }

    #[inline(always)]
    fn hash_rest(value: Text, seeds: &Seeds) -> u64 {
        let rest = Self::rest(value);
        if Self::is_long(rest) { seeds.of_long_string(rest.bytes()) } else { seeds.of_block(Self::head(rest), true) }
    }

    #[inline(always)]
    fn is_same_rest(one: Text, other: Text) -> bool {
        one.bytes() == other.bytes()
    }

    #[inline(always)]
    fn bounds<'a>(mut values: impl Iterator<Item = Self::Value<'a>>, _: Physical) -> Option<Bounds> {
        let first = values.next()?;
        let mut min = (sort_key(Self::head(first)), first.start(BOUND_BYTES + 1));
        let mut max = min;
        for value in values {
            let head = sort_key(Self::head(value));
            if head <= min.0 && value.start(BOUND_BYTES + 1) < min.1 {
                min = (head, value.start(BOUND_BYTES + 1));
            } else if head >= max.0 && value.start(BOUND_BYTES + 1) > max.1 {
                max = (head, value.start(BOUND_BYTES + 1));
            }
        }
        Some(Bounds::Strings(min.1.to_vec(), max.1.to_vec()))
    }

    #[inline(always)]
    fn string_bytes(value: Text) -> usize {
        value.len
    }

    fn signed(_: Text) -> i64 {
        0
    }

    fn place(plain: &Body, index: usize) -> usize {
        let (tile, within) = (index / STRING_TILE as usize, index % STRING_TILE as usize);
        let start = tile.checked_sub(1).map_or(0, |before| plain.tiles[before] as usize);
        (0..within).fold(start, |at, _| Self::read(&plain.bytes, at).1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_are_the_same_when_their_own_bytes_are() {
        let seeds = Seeds::new();
        for len in 0..70 {
            let (value, followed) = (vec![1; len], [vec![1; len], vec![0; 40]].concat());
            let text = |onward| Text { onward, len };
            assert!(Strings::is_same(text(&value), text(&followed)));
            assert_eq!(Strings::hash(text(&value), &seeds), Strings::hash(text(&followed), &seeds));
            assert!(!Strings::is_same(text(&value), Text { onward: &followed, len: len + 1 }));
            for at in 0..len {
                let other = [&value[..at], &[2], &value[at + 1..]].concat();
                assert!(!Strings::is_same(text(&value), Text { onward: &other, len }));
            }
        }
    }
}
