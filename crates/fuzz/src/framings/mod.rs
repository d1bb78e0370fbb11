//! Framings. An input is six bytes of settings, and a recipe for rows whose first bytes say how each is framed.

mod naive;

use std::io::Write;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt8Type;
use flate2::Compression;
use protolane_io::{Framing, Head, Input, IoError, Limits, Progress, Records, fitting_framing, write_record};
use rayon::{ThreadPool, ThreadPoolBuilder};
use tempfile::TempDir;

use crate::input::pick;
use crate::rows::{self, LETTER, ROW};
use crate::{Target, samples};

const FRAMINGS: [Framing; 6] =
    [Framing::Delimited, Framing::Single, Framing::U32Be, Framing::U32Le, Framing::Grpc, Framing::TfRecord];
const AS_PIPE: u8 = 1;
const TWICE: u8 = 2;
/// With these flags, the stream is repeated to a size that is read and framed on all threads.
const LARGE: u8 = 0xa4;
const LARGE_BYTES: usize = 4200 << 10;

pub struct Framings {
    folder: TempDir,
    threads: ThreadPool,
}

#[derive(Clone, Copy)]
enum Codec {
    Gzip,
    Zstd,
    Zlib,
}

impl Codec {
    fn compress(self, bytes: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        match self {
            Self::Gzip => flate2::write::GzEncoder::new(&mut out, Compression::fast()).write_all(bytes).unwrap(),
            Self::Zlib => flate2::write::ZlibEncoder::new(&mut out, Compression::fast()).write_all(bytes).unwrap(),
            Self::Zstd => out = zstd::bulk::compress(bytes, 1).unwrap(),
        }
        out
    }
}

/// The stream of frames. It is repeated to at least `least` bytes.
fn frames(framing: Framing, recipe: &[u8], least: usize) -> Vec<u8> {
    let (rows, mut stream) = (rows::expand(recipe), Vec::new());
    for row in rows.iter().flatten() {
        match (framing, &row[..]) {
            (_, [] | [0, ..]) => stream.extend(row.iter().skip(1)),
            (Framing::Grpc, [codec @ 1..=3, record @ ..]) => {
                let stored = pick(&[Codec::Zlib, Codec::Gzip, Codec::Zstd], *codec).compress(record);
                stream.push(1);
                write_record(Framing::U32Be, &stored, &mut stream).unwrap();
            }
            // Any length or record, with a right checksum.
            (Framing::TfRecord, [1, bytes @ ..]) => stream.extend([bytes, &naive::masked_crc(bytes)].concat()),
            (_, [_, record @ ..]) => write_record(framing, record, &mut stream).unwrap(),
        }
    }
    if least == 0 {
        return stream;
    }
    // A long record, full of what looks like records, keeps the count of records low.
    write_record(framing, &[2, 8, 1].repeat(100 + 10 * stream.len()), &mut stream).unwrap();
    stream.repeat(least.div_ceil(stream.len()))
}

/// The records of each input, and the offset and count of records that a broken frame reports.
fn read(inputs: Vec<Input>, framing: Framing, limits: Limits) -> (Vec<Vec<naive::Record>>, Option<(u64, u64)>) {
    let (mut found, mut broken) = (Vec::<Vec<_>>::new(), None);
    for chunk in Records::new(inputs, Some(framing), Box::new(|_| Ok(())), limits, Progress::default()) {
        assert_eq!(broken, None, "a chunk follows an error");
        let chunk = match chunk {
            Ok(chunk) => chunk,
            Err(IoError::Frame { offset, rows, .. }) => {
                broken = Some((offset, rows));
                continue;
            }
            Err(error) => panic!("{error}"),
        };
        let records = chunk.records.as_ref().unwrap().as_list_view::<i32>();
        let bytes = records.values().as_primitive::<UInt8Type>().values();
        for (index, (&start, &size)) in records.offsets().iter().zip(records.sizes()).enumerate() {
            let (_, row) = chunk.locate(index);
            found.extend((row == 0).then(Vec::new));
            let own = found.last_mut().unwrap();
            assert_eq!(row, own.len() as u64);
            let is_whole = chunk.damaged.binary_search_by_key(&index, |damaged| damaged.0).is_err();
            own.push((chunk.offsets[index], is_whole.then(|| bytes[start as usize..][..size as usize].to_vec())));
        }
    }
    (found, broken)
}

impl Framings {
    pub fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), threads: ThreadPoolBuilder::new().num_threads(2).build().unwrap() }
    }
}

impl Target for Framings {
    fn seeds(&self) -> Vec<Vec<u8>> {
        let record = |how: u8, size: u8| [&[how, 8][..], &samples::repeated(size, &[LETTER]), &[ROW]].concat();
        let plain = [samples::repeated(20, &record(9, 3)), record(9, 200), vec![9, ROW, 0]].concat();
        let mut seeds = Vec::new();
        for framing in 0..FRAMINGS.len() as u8 {
            for (codec, chunk, flags) in [(0, 0, 0), (0, 2, AS_PIPE | TWICE), (1, 3, 0), (2, 4, 0), (3, 1, TWICE)] {
                seeds.push([&[framing, codec, 0, chunk, 0, flags], &plain[..]].concat());
            }
        }
        seeds.extend([5, 6].map(|chunk| [&[0, 0, 0, chunk, 0, LARGE], &plain[..]].concat()));
        seeds.push([vec![4, 0, 0, 3, 0, 0], record(1, 9), record(2, 200), record(3, 50), plain].concat());
        seeds
    }

    fn run(&self, input: &[u8]) -> bool {
        let &[framing, codec, cut, chunk, record, flags, ref recipe @ ..] = input else { return false };
        let (framing, is_large) = (*pick(&FRAMINGS, framing), flags & !(AS_PIPE | TWICE) == LARGE);
        let chunks = [1, 40, 100, 1000, 1 << 16, 2200 << 10, 5 << 20];
        let limits = Limits {
            chunk: *pick(&chunks[if is_large { 4 } else { 0 }..], chunk),
            record: *pick(&[8 << 20, 0, 5, 130, 1000], record),
            memory: None,
        };
        let stream = frames(framing, recipe, if is_large { LARGE_BYTES } else { 0 });
        let (expected, broken) = naive::records(framing, &stream, limits.record);

        let (name, mut stored) = match if is_large { 0 } else { codec % 8 } {
            1 => ("in.gz", Codec::Gzip.compress(&stream)),
            2 => ("in.zst", Codec::Zstd.compress(&stream)),
            own @ (3 | 4) => {
                let (codec, (first, second)) =
                    (pick(&[Codec::Gzip, Codec::Zstd], own), stream.split_at(stream.len() / 2));
                ("members", [codec.compress(first), codec.compress(second)].concat())
            }
            _ => ("plain", stream),
        };
        let is_cut = cut > 0 && name.starts_with("in.");
        if is_cut {
            stored.truncate(stored.len().saturating_sub(cut.into()).max(4));
        }
        let path = self.folder.path().join(name);
        std::fs::write(&path, &stored).unwrap();
        let file = Input { path: Some(path.clone()), size: (flags & AS_PIPE == 0).then_some(stored.len() as u64) };
        let inputs = vec![file; if flags & TWICE == 0 { 1 } else { 2 }];
        let copies = if expected.is_empty() {
            0
        } else if broken.is_some() {
            1
        } else {
            inputs.len()
        };
        let (found, reported) = match is_large {
            true => self.threads.install(|| read(inputs, framing, limits)),
            false => read(inputs, framing, limits),
        };
        std::fs::remove_file(path).unwrap();

        if name == "plain" && (naive::is_gzip(&stored) || naive::is_zstd(&stored)) {
            // It may be read as compressed data, which has no reference here.
            return false;
        }
        if is_cut {
            assert!(reported.is_some(), "a cut goes unnoticed");
            assert!(found.iter().all(|own| expected.starts_with(own)), "the records before a cut differ");
            return false;
        }
        assert_eq!(reported, broken.map(|offset| (offset, expected.len() as u64)));
        assert!(found.len() == copies && found.iter().all(|own| *own == expected), "the records differ");
        if name == "plain" && !is_large {
            assert_guess_fits(stored);
        }
        broken.is_none()
    }
}

/// A framing that is suggested for a whole input must frame it. A TFRecord's first checksum is proof enough.
fn assert_guess_fits(bytes: Vec<u8>) {
    let head = Head { name: String::new(), bytes, is_whole: true, framing: None };
    if let Some(guess) = fitting_framing(&head, |_| true).filter(|&guess| guess != Framing::TfRecord) {
        assert_eq!(naive::records(guess, &head.bytes, head.bytes.len()).1, None, "{guess} does not fit");
    }
}
