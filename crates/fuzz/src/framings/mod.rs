//! Framings. An input is seven bytes of settings, and a recipe for rows whose first bytes say how each is framed.

mod codecs;
mod naive;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::UInt8Type;
use codecs::{CODECS, Codec, RECORD_COMPRESSIONS};
use naive::Contents;
use protolane_io::{
    Framing, Head, HeapBlocks, Input, InputCompression, InputOptions, IoError, Limits, OnBrokenFile, Progress,
    ReadSettings, RecordSplits, Records, Step, StopFlag, fitting_framing, fitting_separator, inflated_heads,
    write_record,
};
use tempfile::TempDir;

use crate::input::pick;
use crate::rows::{self, LETTER, ROW};
use crate::{Target, samples};

const FRAMINGS: [Framing; 8] = [
    Framing::Delimited,
    Framing::Single,
    Framing::U32Be,
    Framing::U32Le,
    Framing::Grpc,
    Framing::TfRecord,
    Framing::Base64,
    Framing::Hex,
];
const SEPARATORS: [&[u8]; 4] = [b"", b"\n", b"\r\n", &[0; 40]];
/// With this in place of a framing, the recipe is one compressed record.
const ONE_RECORD: u8 = 0xff;
const AS_PIPE: u8 = 1;
const TWICE: u8 = 2;
/// Reading goes on after an error.
const SALVAGE: u8 = 8;
/// With these flags, the stream is repeated to a size at which records are guessed at.
const LARGE: u8 = 0xa4;
const LARGE_BYTES: usize = 4200 << 10;

pub struct Framings {
    folder: TempDir,
}

/// The stream of frames. It is repeated to at least `least` bytes.
fn frames(framing: Framing, separator: &[u8], recipe: &[u8], least: usize) -> Vec<u8> {
    let (rows, mut stream) = (rows::expand(recipe), Vec::new());
    for row in rows.iter().flatten() {
        match (framing, &row[..]) {
            (_, [] | [0, ..]) => {
                stream.extend(row.iter().skip(1));
                continue;
            }
            (Framing::U32Be | Framing::U32Le, [1, ..]) => stream.extend([0xff; 4]),
            (Framing::Grpc, [4, trailers @ ..]) => {
                stream.push(0x80);
                write_record(Framing::U32Be, trailers, &mut stream).unwrap();
            }
            (Framing::Base64 | Framing::Hex, [1, ..]) => stream.extend("\u{feff} \r\n".as_bytes()),
            (Framing::Grpc, [codec @ 1..=3, record @ ..]) => {
                let stored = pick(&[Codec::Zlib, Codec::Gzip, Codec::Zstd], *codec).compress(record);
                stream.push(1);
                write_record(Framing::U32Be, &stored, &mut stream).unwrap();
            }
            // Any length or record, with a right checksum.
            (Framing::TfRecord, [1, bytes @ ..]) => stream.extend([bytes, &naive::masked_crc(bytes)].concat()),
            (_, [_, record @ ..]) => write_record(framing, record, &mut stream).unwrap(),
        }
        stream.extend(separator);
    }
    if least == 0 {
        return stream;
    }
    // A long record, full of what looks like records, keeps the count of records low.
    write_record(framing, &[2, 8, 1].repeat(100 + 10 * stream.len()), &mut stream).unwrap();
    stream.extend(separator);
    stream.repeat(least.div_ceil(stream.len()))
}

/// Reads all splits side by side, the last first, and gives their chunks in order and the errors. Without salvage it stops
/// at the first of those.
fn read_chunks(
    inputs: Vec<Input>,
    options: InputOptions,
    chunk_bytes: usize,
    limits: Limits,
) -> (Vec<Records>, Vec<IoError>) {
    let (goes_on, mut errors) = (options.on_broken_file == OnBrokenFile::Salvage, Vec::new());
    let (validate, progress, stop) = (Box::new(|_: &Head| Ok(())), Progress::default(), StopFlag::default());
    let is_message = Box::new(|_: &[u8]| false);
    let mut splits = RecordSplits::new(inputs, ReadSettings { options, validate, is_message, limits, progress, stop });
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
                Err(error) if goes_on => errors.push(error),
                Err(error) => return (chunks, vec![error]),
            }
        }
    }
    (chunks, errors)
}

/// The records of each input, and the offset and count of records that each broken frame reports.
fn read(
    inputs: Vec<Input>,
    options: InputOptions,
    chunk_bytes: usize,
    limits: Limits,
) -> (Vec<Vec<naive::Record>>, Vec<(u64, u64)>) {
    let (chunks, errors) = read_chunks(inputs, options, chunk_bytes, limits);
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
            let contents = match provenance.damage(index) {
                Some(_) => Contents::Damaged,
                None if rows.is_null(index) => Contents::Null,
                None => Contents::Bytes(bytes[start as usize..][..size as usize].to_vec()),
            };
            own.push((origin.offset, contents));
        }
    }
    let place = |error| match error {
        IoError::Frame { offset, rows, .. } => (offset, rows),
        error => panic!("{error}"),
    };
    (found, errors.into_iter().map(place).collect())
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
        let unusual = [record(1, 9), record(2, 200), record(3, 50), record(4, 20), record(9, 5)].concat();
        for framing in 0..FRAMINGS.len() as u8 {
            for (codec, chunk, flags) in [(0, 0, 0), (0, 2, AS_PIPE | TWICE), (1, 3, 0), (2, 4, 0), (12, 1, TWICE)] {
                seeds.push([&[framing, codec, 0, chunk, 0, flags, chunk], &plain[..]].concat());
            }
            if FRAMINGS[usize::from(framing)] != Framing::TfRecord {
                seeds.push([&[framing, 0, 0, 1, 0, TWICE | SALVAGE, 1], &unusual[..]].concat());
            }
        }
        for codec in 1..=2 * CODECS.len() as u8 {
            seeds.push([&[0, codec, 0, 2, 0, TWICE | SALVAGE, 0], &plain[..]].concat());
        }
        for (framing, chunk, separator) in [(0, 5, 0), (0, 6, 2), (6, 5, 0)] {
            seeds.push([&[framing, 0, 0, chunk, 0, LARGE, separator], &plain[..]].concat());
        }
        for (codec, compression) in RECORD_COMPRESSIONS.into_iter().enumerate() {
            let stored = codecs::compress_record(compression, &plain);
            seeds.push([&[ONE_RECORD, codec as u8, 0, 0, 0, 0, 0], &stored[..]].concat());
        }
        seeds
    }

    fn run(&self, input: &[u8]) -> bool {
        let &[framing, codec, cut, chunk, record, flags, separator, ref recipe @ ..] = input else { return false };
        let limits = Limits { record: *pick(&[8 << 20, 0, 5, 130, 1000], record), memory: None };
        if framing == ONE_RECORD {
            assert_guesses_fit(recipe.to_vec());
            return codecs::check_record(*pick(&RECORD_COMPRESSIONS, codec), recipe, limits);
        }
        let (framing, is_large) = (*pick(&FRAMINGS, framing), flags & !(AS_PIPE | TWICE | SALVAGE) == LARGE);
        let has_lengths = !matches!(framing, Framing::Single | Framing::Base64 | Framing::Hex);
        let separator = if has_lengths { *pick(&SEPARATORS, separator) } else { &[] };
        let chunks = [1, 40, 100, 1000, 1 << 16, 2200 << 10, 5 << 20];
        let chunk_bytes = *pick(&chunks[if is_large { 4 } else { 0 }..], chunk);
        let stream = frames(framing, separator, recipe, if is_large { LARGE_BYTES } else { 0 });
        let (expected, broken) = naive::records(framing, separator, &stream, limits.record);

        // From 1, each codec in one member, and then each in two.
        let number = usize::from(codec % 32).checked_sub(1).filter(|&number| number < 2 * CODECS.len() && !is_large);
        let codec = number.map(|number| CODECS[number % CODECS.len()]);
        let has_members = number >= Some(CODECS.len());
        let (name, mut stored) = match codec {
            Some(codec) if has_members => {
                let (first, second) = stream.split_at(stream.len() / 2);
                ("members", [codec.compress(first), codec.compress(second)].concat())
            }
            Some(codec) => ("in.gz", codec.compress(&stream)),
            None => ("plain", stream),
        };
        // Enough is left to tell the codec by.
        let whole_size = stored.len();
        if codec.is_some_and(Codec::marks_its_end) && !has_members {
            stored.truncate(whole_size.saturating_sub(cut.into()).max(10));
        }
        let path = self.folder.path().join(name);
        std::fs::write(&path, &stored).unwrap();
        let file = Input {
            path: Some(path.clone()),
            size: (flags & AS_PIPE == 0).then_some(stored.len() as u64),
            version: None,
            ..Input::default()
        };
        let inputs = vec![file; if flags & TWICE == 0 { 1 } else { 2 }];
        let options = InputOptions {
            framing: Some(framing),
            separator: separator.to_vec(),
            input_compression: codec.map_or(InputCompression::None, Codec::option),
            on_broken_file: if flags & SALVAGE == 0 { OnBrokenFile::Fail } else { OnBrokenFile::Salvage },
            ..InputOptions::default()
        };
        let files_read = if broken.is_some() && flags & SALVAGE == 0 { 1 } else { inputs.len() };
        let (found, reported) = read(inputs, options, chunk_bytes, limits);
        std::fs::remove_file(path).unwrap();

        if stored.len() < whole_size {
            assert!(!reported.is_empty(), "a cut goes unnoticed");
            assert!(found.iter().all(|own| expected.starts_with(own)), "the records before a cut differ");
            return false;
        }
        let breaks = broken.map_or(Vec::new(), |offset| vec![(offset, expected.len() as u64); files_read]);
        assert_eq!(reported, breaks);
        let copies = if expected.is_empty() { 0 } else { files_read };
        assert!(found.len() == copies && found.iter().all(|own| *own == expected), "the records differ");
        if codec.is_none() && !is_large {
            assert_guesses_fit(stored);
        }
        broken.is_none()
    }
}

/// A framing or separator that is suggested for a whole input must frame it. A TFRecord's first checksum is proof enough.
fn assert_guesses_fit(bytes: Vec<u8>) {
    let head = Head { bytes, is_whole: true, ..Head::default() };
    let bare = fitting_framing(&head, |_| true).filter(|&guess| guess != Framing::TfRecord);
    for (guess, separator) in bare.map(|guess| (guess, &[][..])).into_iter().chain(fitting_separator(&head, |_| true)) {
        assert_eq!(naive::records(guess, separator, &head.bytes, head.bytes.len()).1, None, "{guess} does not fit");
    }
    // Every codec's reader is tried on these bytes.
    for (compression, inflated) in inflated_heads(&head) {
        assert!(inflated.bytes.len() <= 64 << 10, "{compression} gives more than a head");
    }
}
