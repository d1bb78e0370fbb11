//! The reference: one record after another, from a whole input in memory.

use std::io::Read;

use protolane_io::Framing;

use crate::input::take_varint;

/// Where a record's frame starts, and its bytes unless they are known to be wrong.
pub type Record = (u64, Option<Vec<u8>>);

pub fn masked_crc(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

pub fn is_gzip(bytes: &[u8]) -> bool {
    bytes.starts_with(&[0x1f, 0x8b, 8])
}

pub fn is_zstd(bytes: &[u8]) -> bool {
    matches!(bytes, [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..])
}

/// The records of at most `longest` bytes, and where the broken frame after them starts, if there is one.
pub fn records(framing: Framing, bytes: &[u8], longest: usize) -> (Vec<Record>, Option<u64>) {
    let (mut records, mut rest) = (Vec::new(), bytes);
    while !rest.is_empty() || (framing == Framing::Single && records.is_empty()) {
        let offset = (bytes.len() - rest.len()) as u64;
        let Some(record) = take(framing, &mut rest, longest) else { return (records, Some(offset)) };
        records.push((offset, record));
    }
    (records, None)
}

fn fixed<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}

fn take(framing: Framing, rest: &mut &[u8], longest: usize) -> Option<Option<Vec<u8>>> {
    let [flag] = if framing == Framing::Grpc { fixed(rest).filter(|&[flag]| flag < 2)? } else { [0] };
    let length = match framing {
        Framing::Delimited => take_varint(rest, 9)?,
        Framing::Single => rest.len() as u64,
        Framing::U32Le => u32::from_le_bytes(fixed(rest)?).into(),
        Framing::U32Be | Framing::Grpc => u32::from_be_bytes(fixed(rest)?).into(),
        Framing::TfRecord => u64::from_le_bytes(fixed(rest).filter(|length| fixed(rest) == Some(masked_crc(length)))?),
        // `Framing` is non-exhaustive, and all of today's are above.
        _ => panic!("{framing} has no reference"),
    };
    let record = rest.split_off(..length as usize).filter(|record| record.len() <= longest)?;
    Some(match framing {
        Framing::TfRecord => (fixed(rest)? == masked_crc(record)).then(|| record.to_vec()),
        _ if flag == 1 => inflate(record, longest),
        _ => Some(record.to_vec()),
    })
}

fn inflate(stored: &[u8], longest: usize) -> Option<Vec<u8>> {
    let reader: Box<dyn Read> = if is_gzip(stored) {
        Box::new(flate2::bufread::MultiGzDecoder::new(stored))
    } else if is_zstd(stored) {
        let mut decoder = zstd::Decoder::with_buffer(stored).unwrap();
        decoder.window_log_max(31).unwrap();
        Box::new(decoder)
    } else {
        Box::new(flate2::bufread::ZlibDecoder::new(stored))
    };
    let mut record = Vec::new();
    reader.take(longest as u64 + 1).read_to_end(&mut record).is_ok_and(|size| size <= longest).then_some(record)
}
