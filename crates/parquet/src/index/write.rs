//! Writes the decode index.

use std::io::{Read, Seek, SeekFrom, Write};

use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;

use super::{Encoding, KEY, MAGIC, VERSION};
use crate::Result;
use crate::choice::Method;
use crate::layout::Cuts;
use crate::page::{ColumnChunk, Finished, put_varint};
use crate::tree::Physical;

/// What comes before the records of a row group's chunks.
pub fn group_record(cuts: &Cuts, fragment_bytes: usize) -> Vec<u8> {
    let mut record = Vec::new();
    put_varint(fragment_bytes as u64, &mut record);
    put_varint(cuts.intervals() as u64, &mut record);
    for ends in cuts.rows.windows(2) {
        put_varint((ends[1] - ends[0]) as u64, &mut record);
    }
    record
}

pub fn chunk_record(chunk: &ColumnChunk, physical: Physical, cuts: &Cuts) -> Vec<u8> {
    let encoding = match chunk.method {
        Method::Plain => Encoding::Plain,
        Method::Dictionary { .. } => Encoding::Keys,
        Method::Delta => Encoding::Deltas,
    };
    let lists = chunk.growth.len() / cuts.intervals() - usize::from(matches!(physical, Physical::Bytes { .. }));
    let mut record = vec![encoding as u8, lists as u8];
    for &gain in &chunk.growth {
        put_varint(gain, &mut record);
    }
    let (dictionary, pages) = chunk.pages.split_at(chunk.pages.len() - chunk.facts.len());
    for page in dictionary {
        put_varint(page.sizes.entries as u64, &mut record);
        put_page(page, &mut record);
    }
    for (index, (page, facts)) in pages.iter().zip(&chunk.facts).enumerate() {
        put_varint(facts.entries as u64, &mut record);
        put_varint((facts.entries - facts.values) as u64, &mut record);
        record.extend(chunk.key_widths.get(index));
        put_page(page, &mut record);
    }
    record
}

fn put_page(page: &Finished, record: &mut Vec<u8>) {
    put_varint(page.sizes.header as u64, record);
    record.extend(page.sizes.checksum.to_le_bytes());
    for ends in [&page.tiles, &page.fragments] {
        let starts = [0].iter().chain(ends);
        for (end, start) in ends.iter().zip(starts) {
            put_varint((end - start).into(), record);
        }
    }
}

/// Stores all `records` at `offset`, and gives the footer's pointer to them.
pub fn seal(mut records: impl Read + Seek, offset: u64, sink: &mut impl Write) -> Result<KeyValue> {
    /// Snappy compresses this much at a time anyway.
    const PIECE_BYTES: u64 = 64 << 10;
    let mut length = 0;
    let mut checksum = crc32fast::Hasher::new();
    let size = records.seek(SeekFrom::End(0))?;
    let mut store = |bytes: &[u8]| {
        length += bytes.len();
        checksum.update(bytes);
        sink.write_all(bytes)
    };
    let mut piece = MAGIC.to_vec();
    let mut snappy = snap::raw::Encoder::new();
    put_varint(size, &mut piece);
    store(&piece)?;
    records.rewind()?;
    for _ in 0..size.div_ceil(PIECE_BYTES) {
        piece.clear();
        records.by_ref().take(PIECE_BYTES).read_to_end(&mut piece)?;
        let compressed = snappy.compress_vec(&piece).map_err(ParquetError::from)?;
        let own_length = compressed.iter().take_while(|&&byte| byte >= 0x80).count() + 1;
        store(&compressed[own_length..])?;
    }
    Ok(KeyValue::new(KEY.into(), format!("{VERSION}:{offset}:{length}:{}", checksum.finalize())))
}
