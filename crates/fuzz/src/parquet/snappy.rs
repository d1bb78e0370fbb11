//! Snappy. An input is a layout's number and a byte of flags. Its parts are the elements of a page's fragments, in turn.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{ArrayRef, Int32Array};
use protolane_cuda::Stream;
use protolane_parquet::Codec;
use protolane_parquet::read::{Plan, Request};
use snap::raw::{Decoder, Encoder};

use super::forge::Forge;
use super::{readers, tables};
use crate::Target;
use crate::input::{SEPARATOR, parts, pick, take_varint, varint};

/// The bytes of the page, and of a fragment.
const LAYOUTS: [(usize, usize); 6] =
    [(40, 1 << 16), (300, 1 << 15), (300, 128), (2500, 1 << 16), (2500, 1001), (66_000, 1 << 16)];
/// Fragments are not filled up to their size.
const IS_EXACT: u8 = 1;
/// The input brings the stream's length.
const HAS_LENGTH: u8 = 2;

/// Each file is one page of plain numbers, so its values are the decompressed bytes.
pub struct Snappy(Vec<(Forge, usize, usize)>, Stream);

impl Snappy {
    pub fn new(stream: Stream) -> Self {
        let mut rng = fastrand::Rng::with_seed(0);
        let files = LAYOUTS.map(|(size, fragment_bytes)| {
            let numbers: ArrayRef = Arc::new(Int32Array::from_iter_values((0..size / 4).map(|_| rng.i32(..))));
            let file = tables::write(&tables::table(&[numbers]), Codec::Uncompressed, size, size);
            (Forge::new(file), size, fragment_bytes)
        });
        Self(files.into(), stream)
    }
}

fn literal(bytes: &[u8]) -> Vec<u8> {
    [&[63 << 2][..], &(bytes.len() as u32 - 1).to_le_bytes(), bytes].concat()
}

/// The bytes that `elements` claim to make.
fn claimed_size(mut elements: &[u8]) -> usize {
    let mut made = 0;
    while let [tag, rest @ ..] = elements {
        let high = usize::from(tag >> 2);
        let (length, size) = match tag % 4 {
            0 if high < 60 => (high + 1, high + 1),
            0 => {
                let length = 1 + rest.iter().take(high - 59).rev().fold(0, |sum, &byte| sum << 8 | usize::from(byte));
                (length, high - 59 + length)
            }
            1 => (4 + high % 8, 1),
            kind => (high + 1, if kind == 2 { 2 } else { 4 }),
        };
        made += length;
        elements = rest.get(size..).unwrap_or_default();
    }
    made
}

/// `elements` after a literal that brings them to `size`, so that their copies can reach far back.
fn filled(elements: &[u8], size: usize) -> Vec<u8> {
    let filling: Vec<u8> = (0..size.saturating_sub(claimed_size(elements))).map(|at| (at * at / 7) as u8).collect();
    if filling.is_empty() { elements.to_vec() } else { [&literal(&filling), elements].concat() }
}

/// The reference. `snap` refuses some valid literals in a stream's last four bytes, so `padding` may follow.
fn decompress(elements: &[u8], size: usize, padding: usize) -> Option<Vec<u8>> {
    let stream = [&varint((size + padding) as u64), elements, &[0, 0xff].repeat(padding)].concat();
    Decoder::new().decompress_vec(&stream).ok().map(|bytes| bytes[..size].to_vec())
}

impl Target for Snappy {
    fn seeds(&self) -> Vec<Vec<u8>> {
        let mut seeds = Vec::new();
        for (number, &(_, size, fragment_bytes)) in self.0.iter().enumerate() {
            let sizes = (0..size).step_by(fragment_bytes).map(|start| fragment_bytes.min(size - start));
            let compressed = |size: usize| {
                let text = (0..)
                    .flat_map(|word| format!("{} ", "ab".repeat(word % 7) + &(word % 40).to_string()).into_bytes());
                let stored = Encoder::new().compress_vec(&text.take(size).collect::<Vec<_>>()).unwrap();
                stored[varint(size as u64).len()..].to_vec()
            };
            let whole = sizes.map(compressed).collect::<Vec<_>>().join(&SEPARATOR[..]);
            seeds.push([&[number as u8, IS_EXACT | HAS_LENGTH], &varint(size as u64)[..], &whole].concat());
            // A literal, and a copy of each kind.
            seeds.push(vec![number as u8, 0, 4, b'a', b'b', 0x05, 2, 0x1a, 1, 0, 0x0f, 9, 0, 0, 0]);
        }
        seeds
    }

    fn run(&self, input: &[u8]) -> bool {
        let &[layout, flags, ref rest @ ..] = input else { return false };
        let &(ref forge, size, fragment_bytes) = pick(&self.0, layout);
        let mut rest = rest;
        let mut length = varint(size as u64);
        if flags & HAS_LENGTH != 0 {
            let Some(own) = rest.split_off(..length.len()) else { return false };
            length = own.to_vec();
        }
        let sizes = (0..size).step_by(fragment_bytes).map(|start| fragment_bytes.min(size - start));
        let fragment = |(size, part): (usize, &[u8])| {
            (if flags & IS_EXACT == 0 { filled(part, size) } else { part.to_vec() }, size)
        };
        let fragments: Vec<_> = sizes.zip(parts(rest).into_iter().cycle()).map(fragment).collect();
        let reference = |padding| {
            let parts = fragments.iter().map(|(elements, size)| decompress(elements, *size, padding));
            let has_length = take_varint(&mut &length[..], 5) == Some(size as u64);
            parts.collect::<Option<Vec<_>>>().filter(|_| has_length).map(|parts| parts.concat())
        };

        let mut pages = forge.pages.clone();
        pages[0].fragments = fragments.iter().map(|fragment| fragment.0.clone()).collect();
        pages[0].fragments[0].splice(..0, length.iter().copied());
        let plan = readers::open(&forge.file(&pages, fragment_bytes)).map(|file| Plan::new(&file, &Request::default()));
        let Some(rows) = plan.and_then(|plan| readers::on_gpu(&Arc::new(plan.unwrap()), &self.1)) else {
            assert!(reference(0).is_none(), "the kernel refuses what snap accepts");
            return false;
        };
        let expected = reference(4).expect("the kernel accepts what snap refuses");
        assert!(rows.column(0).as_primitive::<Int32Type>().values().inner().as_slice() == expected, "the bytes differ");
        true
    }
}
