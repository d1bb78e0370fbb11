//! Writes the decode index.

use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;

use super::{Encoding, KEY, MAGIC, VERSION};
use crate::Result;
use crate::choice::Method;
use crate::layout::Cuts;
use crate::page::{Chunk, Finished, put_varint};
use crate::tree::Physical;

/// What comes before the records of a row group's chunks.
pub fn group_record(cuts: &Cuts, fragment_bytes: usize) -> Vec<u8> {
    let (mut record, rows) = (Vec::new(), cuts.rows.windows(2).map(|ends| ends[1] - ends[0]));
    [fragment_bytes, cuts.intervals()]
        .into_iter()
        .chain(rows)
        .for_each(|number| put_varint(number as u64, &mut record));
    record
}

pub fn chunk_record(chunk: &Chunk, physical: Physical, cuts: &Cuts) -> Vec<u8> {
    let encoding = match chunk.method {
        Method::Plain => Encoding::Plain,
        Method::Dictionary { .. } => Encoding::Keys,
        Method::Delta => Encoding::Deltas,
    };
    let lists = chunk.growth.len() / cuts.intervals() - usize::from(matches!(physical, Physical::Bytes { .. }));
    let mut record = vec![encoding as u8, lists as u8];
    chunk.growth.iter().for_each(|&gain| put_varint(gain, &mut record));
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
        ends.iter().zip(starts).for_each(|(end, start)| put_varint((end - start).into(), record));
    }
}

/// The bytes to store at `offset` for all `records`, and the footer's pointer to them.
pub fn seal(records: &[u8], offset: u64) -> Result<(Vec<u8>, KeyValue)> {
    let compressed = snap::raw::Encoder::new().compress_vec(records).map_err(ParquetError::from)?;
    let stored = [MAGIC, &compressed[..]].concat();
    let pointer = format!("{VERSION}:{offset}:{}:{}", stored.len(), crc32fast::hash(&stored));
    Ok((stored, KeyValue::new(KEY.into(), pointer)))
}
