//! Tells compressed data from records that start with the same magic number by chance.
//!
//! A pipe gives its first bytes in any pieces. So an answer is given only when no later byte of the head could change it.

use std::io::{ErrorKind, Read};

use crate::Framing;
use crate::framing::{Fit, first_records_fit};
use crate::stream::{Codec, HEAD_BYTES};

/// Says whether some bytes are a valid record.
pub type IsMessage<'a> = &'a (dyn Fn(&[u8]) -> bool + Send + Sync);

/// What an input should hold, unless it is a table.
#[derive(Clone, Copy)]
pub struct ExpectedRecords<'a> {
    /// How they are laid end to end.
    pub framing: Framing,
    /// Which are valid.
    pub is_message: IsMessage<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Storage {
    Plain,
    Compressed(Codec),
}

/// What comes of inflating the first bytes.
struct Trial {
    output: Vec<u8>,
    end: TrialEnd,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum TrialEnd {
    /// There is as much output as was asked for, or the data ends where compressed data may.
    Sound,
    Unfinished,
    Damaged,
}

impl Trial {
    fn new(codec: Codec, first: &[u8], most_output: usize) -> Self {
        let mut output = Vec::new();
        let outcome = codec.reader(first, None).and_then(|own| own.take(most_output as u64).read_to_end(&mut output));
        let end = match outcome {
            Ok(_) => TrialEnd::Sound,
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => TrialEnd::Unfinished,
            Err(_) => TrialEnd::Damaged,
        };
        Self { output, end }
    }
}

/// How an input that starts with `first` is stored, or `None` if that takes more bytes to tell.
pub(crate) fn storage(first: &[u8], is_whole: bool, records: Option<ExpectedRecords>) -> Option<Storage> {
    let is_final = is_whole || first.len() == HEAD_BYTES;
    let Some(codec) = Codec::by_magic(first) else {
        return (is_final || !may_become_magic(first)).then_some(Storage::Plain);
    };
    let compressed = Storage::Compressed(codec);
    let fit = |bytes: &[u8], is_whole, count| match records {
        Some(records) => first_records_fit(records, bytes, is_whole, count),
        None => Fit::No,
    };

    let as_plain = fit(first, is_whole, 1);
    let trial = Trial::new(codec, first, if as_plain == Fit::No { 1 } else { HEAD_BYTES });
    let is_all_output = is_whole && trial.end == TrialEnd::Sound && trial.output.len() < HEAD_BYTES;
    if as_plain == Fit::No && !trial.output.is_empty() || fit(&trial.output, is_all_output, 1) == Fit::Yes {
        return Some(compressed);
    }
    if as_plain == Fit::Yes && (trial.end == TrialEnd::Damaged || skips_the_head(first)) {
        return Some(Storage::Plain);
    }
    if !is_final {
        return None;
    }
    let is_plain = match trial.end {
        _ if as_plain != Fit::No && has_unusual_gzip_header(first) => true,
        TrialEnd::Sound => false,
        TrialEnd::Damaged => true,
        TrialEnd::Unfinished if is_whole => fit(first, true, usize::MAX) == Fit::Yes,
        TrialEnd::Unfinished => {
            as_plain == Fit::Yes && trial.output.is_empty() && fit(first, false, usize::MAX) != Fit::No
        }
    };
    Some(if is_plain { Storage::Plain } else { compressed })
}

fn may_become_magic(first: &[u8]) -> bool {
    match first {
        [0x50..=0x5f, rest @ ..] => b"\x2a\x4d\x18".starts_with(rest),
        _ => b"\x1f\x8b\x08".starts_with(first) || b"\x28\xb5\x2f\xfd".starts_with(first),
    }
}

/// Whether it starts as gzip does, but with a level and a system that no tool writes. Much that is no deflate data inflates.
fn has_unusual_gzip_header(first: &[u8]) -> bool {
    match *first {
        [0x1f, _, _, _, _, _, _, _, level, system, ..] => {
            !matches!(level, 0 | 2 | 4) && !matches!(system, 0..=19 | 255)
        }
        _ => false,
    }
}

/// Whether it starts as a skippable zstd frame that is longer than the head. Those that tools write are short.
fn skips_the_head(first: &[u8]) -> bool {
    match *first {
        [0x50..=0x5f, _, _, _, a, b, c, d, ..] => u32::from_le_bytes([a, b, c, d]) as usize > HEAD_BYTES,
        _ => false,
    }
}
