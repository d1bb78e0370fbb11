//! Framings. An input is six bytes of settings, and a recipe for rows whose first bytes say how each is framed.

mod naive;

use std::io::Write;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt8Type;
use flate2::Compression;
use protolane_io::{
    Framing, Head, HeapBlocks, Input, IoError, Limits, Progress, ReadSettings, RecordSplits, Records, Step, StopFlag,
    fitting_framing, write_record,
};
use tempfile::TempDir;

use crate::input::pick;
use crate::rows::{self, LETTER, ROW};
use crate::{Target, samples};

const FRAMINGS: [Framing; 6] =
    [Framing::Delimited, Framing::Single, Framing::U32Be, Framing::U32Le, Framing::Grpc, Framing::TfRecord];
const AS_PIPE: u8 = 1;
const TWICE: u8 = 2;
/// With these flags, the stream is repeated to a size at which records are guessed at.
const LARGE: u8 = 0xa4;
const LARGE_BYTES: usize = 4200 << 10;

pub struct Framings {
    folder: TempDir,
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

/// Reads all splits side by side, the last first, and gives their chunks in order, up to the first error.
fn read_chunks(
    inputs: Vec<Input>,
    framing: Framing,
    chunk_bytes: usize,
    limits: Limits,
) -> (Vec<Records>, Option<IoError>) {
    let (validate, progress, stop) = (Box::new(|_: &Head| Ok(())), Progress::default(), StopFlag::default());
    let is_message = Box::new(|_: &[u8]| false);
    let mut splits = RecordSplits::new(
        inputs,
        ReadSettings { framing: Some(framing), validate, is_message, limits, progress, stop },
    );
    let (blocks, mut readers, mut chunks) = (HeapBlocks::new(2), Vec::new(), Vec::new());
    while let Some(split) = splits.next_split(chunk_bytes).unwrap() {
        readers.push((split.reader, None));
    }
    for (reader, first) in readers.iter_mut().rev() {
        *first = Some(reader.read(&blocks, chunk_bytes));
    }
    for (mut reader, mut first) in readers {
        loop {
            let is_first = first.is_some();
            match first.take().unwrap_or_else(|| reader.read(&blocks, chunk_bytes)) {
                Ok(Step::Chunk(records)) => chunks.push(records),
                Ok(Step::Last(records)) => break chunks.push(records),
                Ok(Step::End) => break,
                Ok(Step::Again) => {}
                Ok(Step::Wait(_)) => assert!(is_first, "a reader waits for one that has ended"),
                Err(error) => return (chunks, Some(error)),
            }
        }
    }
    (chunks, None)
}

/// The records of each input, and the offset and count of records that a broken frame reports.
fn read(
    inputs: Vec<Input>,
    framing: Framing,
    chunk_bytes: usize,
    limits: Limits,
) -> (Vec<Vec<naive::Record>>, Option<(u64, u64)>) {
    let (chunks, error) = read_chunks(inputs, framing, chunk_bytes, limits);
    let mut found = Vec::<Vec<_>>::new();
    for Records { rows, provenance, .. } in chunks {
        let bytes = rows.values().as_primitive::<UInt8Type>().values();
        for (index, (&start, &size)) in rows.offsets().iter().zip(rows.sizes()).enumerate() {
            let origin = provenance.locate(index);
            if origin.row == 0 {
                found.push(Vec::new());
            }
            let own = found.last_mut().unwrap();
            assert_eq!(origin.row, own.len() as u64);
            let is_whole = provenance.damage(index).is_none();
            own.push((origin.offset, is_whole.then(|| bytes[start as usize..][..size as usize].to_vec())));
        }
    }
    match error {
        None => (found, None),
        Some(IoError::Frame { offset, rows, .. }) => (found, Some((offset, rows))),
        Some(error) => panic!("{error}"),
    }
}

impl Framings {
    pub fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap() }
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
        let chunk_bytes = *pick(&chunks[if is_large { 4 } else { 0 }..], chunk);
        let limits = Limits { record: *pick(&[8 << 20, 0, 5, 130, 1000], record), memory: None };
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
        let (found, reported) = read(inputs, framing, chunk_bytes, limits);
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
    let head = Head { name: "".into(), bytes, is_whole: true, framing: None };
    if let Some(guess) = fitting_framing(&head, |_| true).filter(|&guess| guess != Framing::TfRecord) {
        assert_eq!(naive::records(guess, &head.bytes, head.bytes.len()).1, None, "{guess} does not fit");
    }
}
