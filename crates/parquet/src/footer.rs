//! The page indexes and the footer, in bounded memory.
//!
//! The `parquet` crate serializes a whole footer at once, from structs that take ten times its size. So it is given some
//! row groups at a time, and their bytes are joined into one list.

use std::io::{Read, Seek, Write};
use std::sync::Arc;

use parquet::errors::ParquetError;
use parquet::file::metadata::page_index::PageIndexBuilder;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, KeyValue, ParquetMetaData, ParquetMetaDataBuilder, ParquetMetaDataOptions,
    ParquetMetaDataReader, ParquetMetaDataWriter, RowGroupMetaData,
};
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::page_index::offset_index::OffsetIndexMetaData;
use parquet::file::properties::WriterPropertiesPtr;
use parquet::schema::types::SchemaDescPtr;
use rayon::prelude::*;

use crate::Result;
use crate::file::Counted;
use crate::placed::placed_at;
use crate::spool::Spool;
use crate::thrift::{Frame, unexpected};

/// About what the structs take for each column chunk, and for each page.
const CHUNK_BYTES: usize = 1200;
const PAGE_BYTES: usize = 200;
/// Row groups are serialized side by side, in parts of about this many column chunks.
const PART_CHUNKS: usize = 500;

pub struct Described {
    pub group: RowGroupMetaData,
    pub column_indexes: Vec<Option<ColumnIndexMetaData>>,
    pub offset_indexes: Vec<Option<OffsetIndexMetaData>>,
}

pub struct Footer {
    pub leaves: SchemaDescPtr,
    pub properties: WriterPropertiesPtr,
    pub groups: usize,
    rows: u64,
    held: Vec<Described>,
    held_bytes: usize,
    most_held_bytes: usize,
    /// The parts before the row groups that are held, each as its page indexes and a footer that puts those at offset 0.
    spooled: Spool,
    spooled_sizes: Vec<PartSizes>,
}

/// Parts repeat the schema and the columns' paths, so they are spooled compressed.
struct PartSizes {
    indexes: usize,
    footer: usize,
    compressed: usize,
}

impl Footer {
    pub fn new(leaves: SchemaDescPtr, properties: WriterPropertiesPtr, most_held_bytes: usize) -> Self {
        let (held, spooled, spooled_sizes) = (Vec::new(), Spool::new(most_held_bytes / 8), Vec::new());
        Self { leaves, properties, groups: 0, rows: 0, held, held_bytes: 0, most_held_bytes, spooled, spooled_sizes }
    }

    pub fn add(&mut self, described: Described) -> Result<()> {
        let pages: usize = described.offset_indexes.iter().flatten().map(|index| index.page_locations().len()).sum();
        self.held_bytes += self.leaves.num_columns() * CHUNK_BYTES + pages * PAGE_BYTES;
        self.rows += described.group.num_rows() as u64;
        self.groups += 1;
        self.held.push(described);
        if self.held_bytes > self.most_held_bytes && self.held.len().is_multiple_of(self.part_groups()) {
            self.spool()?;
        }
        Ok(())
    }

    /// Serializes the row groups that are held.
    pub fn spool(&mut self) -> Result<()> {
        for part in self.take_parts()? {
            let (indexes, footer) = serialize(&part, 0)?;
            let compressed = zstd::bulk::compress(&[&indexes[..], &footer].concat(), 1)?;
            self.spooled.write_all(&compressed)?;
            let sizes = PartSizes { indexes: indexes.len(), footer: footer.len(), compressed: compressed.len() };
            self.spooled_sizes.push(sizes);
        }
        Ok(())
    }

    pub fn finish(mut self, pointer: KeyValue, sink: &mut Counted<impl Write>) -> Result<()> {
        let (frame, mut groups) = (self.frame()?, Spool::new(self.most_held_bytes));
        self.spooled.rewind()?;
        let mut first_group = 0;
        for sizes in &self.spooled_sizes {
            let mut compressed = vec![0; sizes.compressed];
            self.spooled.read_exact(&mut compressed)?;
            let mut indexes = zstd::bulk::decompress(&compressed, sizes.indexes + sizes.footer)?;
            let footer = indexes.split_off(sizes.indexes);
            let part = moved(&footer, &self.leaves, first_group, sink.written)?;
            first_group += part.num_row_groups();
            groups.write_all(&place(&part, 0, &frame)?.1)?;
            sink.write_all(&indexes)?;
        }
        for (indexes, own) in place_all(self.take_parts()?, sink.written, &frame)? {
            groups.write_all(&own)?;
            sink.write_all(&indexes)?;
        }

        let pairs = self.properties.key_value_metadata().into_iter().flatten().cloned().chain([pointer]).collect();
        let start = sink.written;
        sink.write_all(&frame.start(self.rows, self.groups))?;
        groups.rewind()?;
        std::io::copy(&mut groups, sink)?;
        sink.write_all(&frame.end(&self.alone(Vec::new(), Some(pairs))?, self.leaves.num_columns())?)?;
        let too_large = |_| ParquetError::General("the footer would pass 2 GiB; write fewer rows to each file".into());
        let length = i32::try_from(sink.written - start).map_err(too_large)?;
        Ok(sink.write_all(&[length.to_le_bytes(), *b"PAR1"].concat())?)
    }

    fn part_groups(&self) -> usize {
        PART_CHUNKS.div_ceil(self.leaves.num_columns())
    }

    fn take_parts(&mut self) -> Result<Vec<ParquetMetaData>> {
        self.held_bytes = 0;
        let parts = std::mem::take(&mut self.held).into_par_iter().chunks(self.part_groups());
        parts.map(|part| self.metadata(part, None)).collect()
    }

    fn frame(&self) -> Result<Frame> {
        let columns = self.leaves.columns().iter().map(|leaf| ColumnChunkMetaData::builder(leaf.clone()).build());
        let group = RowGroupMetaData::builder(self.leaves.clone()).set_num_rows(1);
        let group = group.set_column_metadata(columns.collect::<std::result::Result<_, _>>()?).build()?;
        let one_row = vec![Described { group, column_indexes: Vec::new(), offset_indexes: Vec::new() }];
        Frame::find(self.alone(Vec::new(), None)?, &self.alone(one_row, None)?)
    }

    /// The footer of a file that has only these row groups.
    fn alone(&self, held: Vec<Described>, pairs: Option<Vec<KeyValue>>) -> Result<Vec<u8>> {
        Ok(serialize(&self.metadata(held, pairs)?, 0)?.1)
    }

    fn metadata(&self, held: Vec<Described>, pairs: Option<Vec<KeyValue>>) -> Result<ParquetMetaData> {
        let (mut indexes, mut groups) = (PageIndexBuilder::try_new(held.len(), self.leaves.num_columns())?, Vec::new());
        for (at, Described { group, column_indexes, offset_indexes }) in held.into_iter().enumerate() {
            for (leaf, (bounds, places)) in column_indexes.into_iter().zip(offset_indexes).enumerate() {
                bounds.map(|index| indexes.try_put_column_index(index, at, leaf)).transpose()?;
                places.map(|index| indexes.try_put_offset_index(index, at, leaf)).transpose()?;
            }
            groups.push(group);
        }
        let (version, created_by) = (self.properties.writer_version().as_num(), self.properties.created_by().into());
        let file = FileMetaData::new(version, 0, Some(created_by), pairs, self.leaves.clone(), None);
        let metadata = ParquetMetaDataBuilder::new(file).set_row_groups(groups);
        Ok(metadata.set_page_index(Some(Arc::new(indexes.try_build()?))).build())
    }
}

/// A spooled part without its page indexes, which are to be at `offset`.
fn moved(footer: &[u8], leaves: &SchemaDescPtr, first_group: usize, offset: u64) -> Result<ParquetMetaData> {
    let options = ParquetMetaDataOptions::new().with_schema(leaves.clone()).with_encoding_stats_as_mask(false);
    let mut part = ParquetMetaDataReader::decode_metadata_with_options(footer, Some(&options))?.into_builder();
    let (mut groups, shift) = (part.take_row_groups(), |own: Option<i64>| own.map(|own| own + offset as i64));
    for chunk in groups.iter_mut().flat_map(RowGroupMetaData::columns_mut) {
        let builder = chunk.clone().into_builder().set_column_index_offset(shift(chunk.column_index_offset()));
        *chunk = builder.set_offset_index_offset(shift(chunk.offset_index_offset())).build()?;
    }
    // Ordinals past 16 bits are not stored, and parsing has made up others.
    let numbered =
        groups.into_iter().zip(first_group as i32..).map(|(group, at)| group.into_builder().set_ordinal(at).build());
    Ok(part.set_row_groups(numbered.collect::<std::result::Result<_, _>>()?).build())
}

/// As [`place`], for parts whose indexes follow each other.
fn place_all(parts: Vec<ParquetMetaData>, offset: u64, frame: &Frame) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
    let sizes = parts[..parts.len().saturating_sub(1)].par_iter().map(|part| Ok(serialize(part, 0)?.0.len() as u64));
    let mut offsets = vec![offset];
    for size in sizes.collect::<Result<Vec<_>>>()? {
        offsets.push(offsets[offsets.len() - 1] + size);
    }
    parts.into_par_iter().zip(offsets).map(|(part, offset)| place(&part, offset, frame)).collect()
}

/// A part's page indexes, which go at `offset`, and its share of the footer's list of row groups.
fn place(part: &ParquetMetaData, offset: u64, frame: &Frame) -> Result<(Vec<u8>, Vec<u8>)> {
    let ((indexes, footer), rows) =
        (serialize(part, offset)?, part.row_groups().iter().map(|group| group.num_rows() as u64));
    Ok((indexes, frame.groups(&footer, rows.sum(), part.num_row_groups())?.to_vec()))
}

/// The page indexes, which go at `offset`, and the footer.
fn serialize(metadata: &ParquetMetaData, offset: u64) -> Result<(Vec<u8>, Vec<u8>)> {
    let mut bytes = Vec::new();
    ParquetMetaDataWriter::new_with_tracked(placed_at(offset, &mut bytes)?, metadata).finish()?;
    let (&[length @ .., _, _, _, _], end) = (bytes.last_chunk::<8>().ok_or_else(unexpected)?, bytes.len() - 8);
    bytes.truncate(end);
    let footer = bytes.split_off(end - u32::from_le_bytes(length) as usize);
    Ok((bytes, footer))
}
