//! The ways that records are laid end to end.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use crate::{ExpectedRecords, Head};

/// How records are laid end to end in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Framing {
    /// Each follows its length as a varint, as `writeDelimitedTo` writes.
    Delimited,
    /// The file is one message.
    Single,
    /// Each follows its length in four big-endian bytes.
    U32Be,
    /// Each follows its length in four little-endian bytes.
    U32Le,
    /// gRPC's frames: a compression flag and a big-endian length.
    Grpc,
    /// TensorFlow's frames, whose checksums are verified.
    TfRecord,
}

const CHECKSUM_BYTES: usize = 4;

/// From the framing that random bytes are least likely to fit.
const NAMES: [(Framing, &str); 6] = [
    (Framing::TfRecord, "tfrecord"),
    (Framing::Grpc, "grpc"),
    (Framing::U32Be, "u32be"),
    (Framing::U32Le, "u32le"),
    (Framing::Delimited, "delimited"),
    (Framing::Single, "single"),
];

impl FromStr for Framing {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let names = || NAMES.map(|(_, name)| name).join(", ");
        NAMES
            .iter()
            .find(|known| known.1 == text)
            .map(|known| known.0)
            .ok_or_else(|| format!("`{text}` is not one of {}", names()))
    }
}

impl fmt::Display for Framing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(NAMES.iter().find(|known| known.0 == *self).map_or("", |known| known.1))
    }
}

/// Writes a record in its frame. It must be under 2 GiB.
pub fn write_record(framing: Framing, record: &[u8], out: &mut impl std::io::Write) -> std::io::Result<()> {
    let length = record.len() as u32;
    match framing {
        Framing::Single => {}
        Framing::Delimited => {
            let mut rest = length;
            while rest >= 0x80 {
                out.write_all(&[rest as u8 | 0x80])?;
                rest >>= 7;
            }
            out.write_all(&[rest as u8])?
        }
        Framing::U32Be => out.write_all(&length.to_be_bytes())?,
        Framing::U32Le => out.write_all(&length.to_le_bytes())?,
        Framing::Grpc => out.write_all(&u64::from(length).to_be_bytes()[3..])?,
        Framing::TfRecord => {
            let length = u64::from(length).to_le_bytes();
            return [&length, &masked_crc(&length)[..], record, &masked_crc(record)]
                .iter()
                .try_for_each(|part| out.write_all(part));
        }
    }
    out.write_all(record)
}

/// What the first bytes of a frame say.
pub(crate) struct Frame {
    header: usize,
    pub length: u64,
    trailer: usize,
    pub is_compressed: bool,
}

impl Frame {
    /// The place of the record in the frame, and the frame's size. The length must have been checked against a limit.
    pub fn extent(&self) -> (Range<usize>, usize) {
        let end = self.header + self.length as usize;
        (self.header..end, end + self.trailer)
    }
}

impl Framing {
    /// How many bytes of a frame follow its record.
    pub(crate) fn trailer_bytes(self) -> usize {
        if self == Self::TfRecord { CHECKSUM_BYTES } else { 0 }
    }
}

/// Whether the TFRecord at this place in `bytes` has the checksum that follows it.
pub(crate) fn has_right_checksum(bytes: &[u8], record: Range<usize>) -> bool {
    bytes[record.end..][..CHECKSUM_BYTES] == masked_crc(&bytes[record])
}

fn masked_crc(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

/// The frame that starts `bytes`, or `None` when more bytes are needed. `is_all` says that there are no more.
#[inline]
pub(crate) fn read_frame(framing: Framing, bytes: &[u8], is_all: bool) -> Result<Option<Frame>, String> {
    let frame = |header: usize, length: u64| Frame { header, length, trailer: 0, is_compressed: false };
    Ok(match (framing, bytes) {
        (Framing::Delimited, _) => match bytes.iter().take(9).position(|&byte| byte < 0x80) {
            Some(last) => Some(frame(
                last + 1,
                bytes[..=last].iter().rev().fold(0, |length, &byte| length << 7 | u64::from(byte & 0x7f)),
            )),
            None if bytes.len() >= 9 => return Err("its length is not a varint".into()),
            None => None,
        },
        (Framing::Single, _) => is_all.then(|| frame(0, bytes.len() as u64)),
        (Framing::U32Be, &[a, b, c, d, ..]) => Some(frame(4, u32::from_be_bytes([a, b, c, d]).into())),
        (Framing::U32Le, &[a, b, c, d, ..]) => Some(frame(4, u32::from_le_bytes([a, b, c, d]).into())),
        (Framing::Grpc, &[flag @ 2..=255, ..]) => return Err(format!("its compression flag is {flag}, not 0 or 1")),
        (Framing::Grpc, &[flag, a, b, c, d, ..]) => {
            Some(Frame { is_compressed: flag == 1, ..frame(5, u32::from_be_bytes([a, b, c, d]).into()) })
        }
        (Framing::TfRecord, _) => {
            match bytes.split_first_chunk::<8>().and_then(|(length, rest)| Some((length, rest.first_chunk::<4>()?))) {
                Some((length, checksum)) if masked_crc(length) == *checksum => {
                    Some(Frame { trailer: CHECKSUM_BYTES, ..frame(12, u64::from_le_bytes(*length)) })
                }
                Some(_) => return Err("the checksum of its length is wrong".into()),
                None => None,
            }
        }
        _ => None,
    })
}

/// Whether some first bytes are what was expected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    /// They are, whatever follows.
    Yes,
    /// They are not, whatever follows.
    No,
    /// It takes more bytes to tell.
    Unknown,
}

/// Whether `bytes` start with `count` valid records or, if they are a whole input, are fewer than that and nothing else.
pub fn first_records_fit(expected: ExpectedRecords, bytes: &[u8], is_whole: bool, count: usize) -> Fit {
    let unfinished = if is_whole { Fit::No } else { Fit::Unknown };
    let mut rest = bytes;
    for _ in 0..count {
        let frame = match read_frame(expected.framing, rest, is_whole) {
            Ok(Some(frame)) => frame,
            Ok(None) => return unfinished,
            Err(_) => return Fit::No,
        };
        // The checksum of its length is proof enough.
        if expected.framing == Framing::TfRecord {
            return Fit::Yes;
        }
        if frame.length > rest.len() as u64 || frame.extent().1 > rest.len() {
            return unfinished;
        }
        let (record, size) = frame.extent();
        if !frame.is_compressed && !(expected.is_message)(&rest[record]) {
            return Fit::No;
        }
        rest = &rest[size..];
        if rest.is_empty() && is_whole {
            break;
        }
    }
    Fit::Yes
}

/// The framing under which the first bytes of an input are whole frames of records that `is_message` accepts.
pub fn fitting_framing(head: &Head, is_message: impl Fn(&[u8]) -> bool) -> Option<Framing> {
    let fits = |framing: Framing| {
        let (mut rest, mut good, mut bad) = (&head.bytes[..], 0, 0);
        while !rest.is_empty() {
            let Ok(frame) = read_frame(framing, rest, head.is_whole) else { return false };
            let Some(frame) = frame.filter(|frame| frame.length <= rest.len() as u64 && frame.extent().1 <= rest.len())
            else {
                break;
            };
            let (record, size) = frame.extent();
            if frame.is_compressed || is_message(&rest[record.clone()]) {
                good += usize::from(!record.is_empty());
            } else {
                bad += 1;
            }
            rest = &rest[size..];
        }
        let has_checksum = framing == Framing::TfRecord && head.bytes.len() >= 12;
        has_checksum || (good > 4 * bad && (rest.is_empty() || !head.is_whole))
    };
    NAMES.iter().map(|known| known.0).find(|&framing| fits(framing))
}
