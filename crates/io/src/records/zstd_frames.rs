//! Finds where zstd frames end from their headers alone, as RFC 8878 lays them out.

use std::fs::File;
use std::os::unix::fs::FileExt;

const MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
/// The magic number, the descriptor, the window, a dictionary's id and the content's size.
const LONGEST_HEADER: usize = 4 + 1 + 1 + 4 + 8;
/// A frame with more blocks than this holds over a gigabyte, and the rest of its file is read as one stream.
const MOST_BLOCKS: usize = 1 << 13;

struct FrameHeader {
    size: usize,
    window_bytes: u64,
    content_bytes: Option<u64>,
    has_checksum: bool,
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

fn frame_header(bytes: &[u8]) -> Option<FrameHeader> {
    let (&descriptor, rest) = bytes.strip_prefix(&MAGIC)?.split_first()?;
    let is_single_segment = descriptor & 0x20 != 0;
    let content_at = usize::from(!is_single_segment) + [0, 1, 2, 4][usize::from(descriptor & 3)];
    let content_width = [usize::from(is_single_segment), 2, 4, 8][usize::from(descriptor >> 6)];
    let content = little_endian(rest.get(content_at..content_at + content_width)?);
    let content = if content_width == 2 { content + 256 } else { content };
    let window_bytes = if is_single_segment { content } else { (8 + u64::from(rest[0] & 7)) << (7 + (rest[0] >> 3)) };
    Some(FrameHeader {
        size: MAGIC.len() + 1 + content_at + content_width,
        window_bytes,
        content_bytes: (content_width > 0).then_some(content),
        has_checksum: descriptor & 4 != 0,
    })
}

/// The size of the skippable frame that starts `bytes`, if one does.
fn skippable_size(bytes: &[u8]) -> Option<u64> {
    match bytes {
        [0x50..=0x5f, 0x2a, 0x4d, 0x18, rest @ ..] => Some(8 + little_endian(rest.get(..4)?)),
        _ => None,
    }
}

/// The window of the first frame in `head`; 0 if there is none.
pub fn window_bytes(mut head: &[u8]) -> u64 {
    while let Some(size) = skippable_size(head) {
        head = head.get(size as usize..).unwrap_or_default();
    }
    frame_header(head).map_or(0, |header| header.window_bytes)
}

/// Where the frames from `start` end that hold about `content_bytes`, and at least one.
///
/// `None` at the end of the file, or at anything that is not understood: inflating will say what is wrong with it.
pub fn end_of_some(file: &File, start: u64, content_bytes: u64) -> Option<u64> {
    let (mut end, mut content) = (start, 0u64);
    loop {
        let (next_end, next_content) = measure_frame(file, end)?;
        content = content.saturating_add(next_content);
        if content > content_bytes {
            return Some(if end == start { next_end } else { end });
        }
        end = next_end;
    }
}

/// Where the frame at `start` ends, and about how many bytes it holds.
fn measure_frame(file: &File, start: u64) -> Option<(u64, u64)> {
    const LARGEST_BLOCK: u64 = 128 << 10;
    let mut first = [0; LONGEST_HEADER];
    file.read_exact_at(&mut first, start).ok()?;
    if let Some(size) = skippable_size(&first) {
        return Some((start + size, size));
    }
    let header = frame_header(&first)?;
    let (mut at, mut content) = (start + header.size as u64, 0);
    for _ in 0..MOST_BLOCKS {
        let mut block = [0; 3];
        file.read_exact_at(&mut block, at).ok()?;
        let block = little_endian(&block);
        let (is_last, kind, size) = (block & 1 != 0, block >> 1 & 3, block >> 3);
        let (stored, inflated) = match kind {
            0 => (size, size),
            1 => (1, size),
            2 => (size, LARGEST_BLOCK),
            _ => return None,
        };
        (at, content) = (at + 3 + stored, content + inflated);
        if is_last {
            let end = at + if header.has_checksum { 4 } else { 0 };
            return Some((end, header.content_bytes.unwrap_or(content).max(end - start)));
        }
    }
    None
}
