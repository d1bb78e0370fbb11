//! The page indexes and the footer, in bounded memory.
//!
//! The `parquet` crate serializes a whole footer at once, from structs that take ten times its size. So it is given some
//! row groups at a time, and their bytes are joined into one list.

use std::io::{Seek, Write};
use std::sync::Arc;

use parquet::errors::ParquetError;
use parquet::file::metadata::page_index::PageIndexBuilder;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, KeyValue, ParquetMetaData, ParquetMetaDataBuilder, ParquetMetaDataWriter,
    RowGroupMetaData,
};
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::page_index::offset_index::OffsetIndexMetaData;
use parquet::file::properties::WriterPropertiesPtr;
use parquet::schema::types::SchemaDescPtr;
use rayon::prelude::*;
use tempfile::SpooledTempFile;

use crate::Result;
use crate::file::Counted;
use crate::page::put_varint;
use crate::placed::placed_at;

/// About what the structs take for each column chunk, and for each page.
const CHUNK_BYTES: usize = 1200;
const PAGE_BYTES: usize = 200;
/// Row groups are serialized side by side, in parts of about this many column chunks.
const PART_CHUNKS: usize = 500;

/// In Thrift's compact protocol: no rows, and an empty list of structs as the next field.
const NO_ROW_GROUPS: [u8; 3] = [0, LIST_FIELD, STRUCTS];
const LIST_FIELD: u8 = 0x19;
const STRUCTS: u8 = 0x0c;
/// A list of this length or more has its length in a varint.
const LONG_LIST: usize = 15;
/// A `ColumnOrder`: the union's field, which is an empty struct, and two ends.
const TYPE_ORDER: [u8; 3] = [0x1c, 0, 0];
const TOTAL_ORDER: [u8; 3] = [0x2c, 0, 0];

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
    /// The ends of a footer without key-value pairs, once they are needed.
    bare_frame: Option<(Vec<u8>, Vec<u8>)>,
    /// The row groups before those that are held.
    serialized: SpooledTempFile,
}

impl Footer {
    pub fn new(leaves: SchemaDescPtr, properties: WriterPropertiesPtr, most_held_bytes: usize) -> Self {
        let serialized = SpooledTempFile::new(most_held_bytes);
        Self {
            leaves,
            properties,
            groups: 0,
            rows: 0,
            held: Vec::new(),
            held_bytes: 0,
            most_held_bytes,
            bare_frame: None,
            serialized,
        }
    }

    /// When too many row groups are held, their page indexes go to `sink` at once, and not at the file's end.
    pub fn add(&mut self, described: Described, sink: &mut Counted<impl Write>) -> Result<()> {
        let pages: usize = described.offset_indexes.iter().flatten().map(|index| index.page_locations().len()).sum();
        self.held_bytes += self.leaves.num_columns() * CHUNK_BYTES + pages * PAGE_BYTES;
        self.rows += described.group.num_rows() as u64;
        self.groups += 1;
        self.held.push(described);
        if self.held_bytes > self.most_held_bytes { self.release(sink) } else { Ok(()) }
    }

    /// `is_native` says, for each leaf, whether its statistics are ours.
    pub fn finish(mut self, pointer: KeyValue, is_native: &[bool], sink: &mut Counted<impl Write>) -> Result<()> {
        self.release(sink)?;
        let pairs = self.properties.key_value_metadata().into_iter().flatten().cloned().chain([pointer]).collect();
        let (head, empty) = (self.frame()?.0.clone(), self.alone(Vec::new(), Some(pairs))?);
        let mut tail = empty.get(head.len() + NO_ROW_GROUPS.len()..).ok_or_else(unexpected)?.to_vec();
        use_type_order(&mut tail, is_native);
        let start = sink.written;
        sink.write_all(&[head, list_start(self.rows, self.groups)].concat())?;
        self.serialized.rewind()?;
        std::io::copy(&mut self.serialized, sink)?;
        sink.write_all(&tail)?;
        let too_large = |_| ParquetError::General("the footer would pass 2 GiB; write fewer rows to each file".into());
        let length = i32::try_from(sink.written - start).map_err(too_large)?;
        Ok(sink.write_all(&[length.to_le_bytes(), *b"PAR1"].concat())?)
    }

    fn release(&mut self, sink: &mut Counted<impl Write>) -> Result<()> {
        let ((head, tail), held) = (self.frame()?.clone(), std::mem::take(&mut self.held));
        let (part_groups, mut offset) = (PART_CHUNKS.div_ceil(self.leaves.num_columns()), sink.written);
        let (part_count, mut offsets) = (held.len().div_ceil(part_groups), Vec::new());
        // A part's place depends on the size of the indexes before it.
        let measured = held.into_par_iter().chunks(part_groups).enumerate().map(|(at, part)| {
            let part = self.metadata(part, None)?;
            Ok((if at + 1 < part_count { serialize(&part, 0)?.0.len() as u64 } else { 0 }, part))
        });
        let (sizes, parts): (Vec<_>, Vec<_>) = measured.collect::<Result<_>>()?;
        for size in sizes {
            offsets.push(offset);
            offset += size;
        }
        let serialized = parts.into_par_iter().zip(offsets).map(|(part, offset)| {
            let rows = part.row_groups().iter().map(|group| group.num_rows() as u64).sum();
            let (start, (indexes, footer)) =
                ([&head[..], &list_start(rows, part.num_row_groups())].concat(), serialize(&part, offset)?);
            let groups = footer.strip_prefix(&start[..]).and_then(|rest| rest.strip_suffix(&tail[..]));
            Ok((indexes, groups.ok_or_else(unexpected)?.to_vec()))
        });
        for (indexes, groups) in serialized.collect::<Result<Vec<_>>>()? {
            sink.write_all(&indexes)?;
            self.serialized.write_all(&groups)?;
        }
        self.held_bytes = 0;
        Ok(())
    }

    /// What a footer has before its count of rows, and after its row groups.
    fn frame(&mut self) -> Result<&(Vec<u8>, Vec<u8>)> {
        let frame = self.bare_frame.take().map_or_else(|| self.find_frame(), Ok)?;
        Ok(self.bare_frame.insert(frame))
    }

    fn find_frame(&self) -> Result<(Vec<u8>, Vec<u8>)> {
        let columns = self.leaves.columns().iter().map(|leaf| ColumnChunkMetaData::builder(leaf.clone()).build());
        let group = RowGroupMetaData::builder(self.leaves.clone()).set_num_rows(1);
        let group = group.set_column_metadata(columns.collect::<std::result::Result<_, _>>()?).build()?;
        let one_row = vec![Described { group, column_indexes: Vec::new(), offset_indexes: Vec::new() }];
        let (mut head, other) = (self.alone(Vec::new(), None)?, self.alone(one_row, None)?);
        let rest = head.split_off(head.iter().zip(other).take_while(|(own, other)| *own == other).count());
        Ok((head, rest.strip_prefix(&NO_ROW_GROUPS).ok_or_else(unexpected)?.to_vec()))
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

/// The page indexes, which go at `offset`, and the footer.
fn serialize(metadata: &ParquetMetaData, offset: u64) -> Result<(Vec<u8>, Vec<u8>)> {
    let mut bytes = Vec::new();
    ParquetMetaDataWriter::new_with_tracked(placed_at(offset, &mut bytes)?, metadata).finish()?;
    let (&[length @ .., _, _, _, _], end) = (bytes.last_chunk::<8>().ok_or_else(unexpected)?, bytes.len() - 8);
    bytes.truncate(end);
    let footer = bytes.split_off(end - u32::from_le_bytes(length) as usize);
    Ok((bytes, footer))
}

fn unexpected() -> ParquetError {
    ParquetError::General("the footer does not have its usual form".into())
}

/// The count of rows, and the start of the list of row groups.
fn list_start(rows: u64, groups: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    put_varint(rows * 2, &mut bytes);
    bytes.extend([LIST_FIELD, (groups.min(LONG_LIST) as u8) << 4 | STRUCTS]);
    if groups >= LONG_LIST {
        put_varint(groups as u64, &mut bytes);
    }
    bytes
}

/// The crate declares floats to be in IEEE 754 total order, with no way to choose. Readers that do not know that order,
/// such as pyarrow 27, then ignore their statistics. Our bounds follow the older type-defined order.
fn use_type_order(tail: &mut [u8], is_native: &[bool]) {
    // The list of orders is the last field, and only the footer's end follows.
    let end = tail.len().saturating_sub(1);
    let orders = tail[end.saturating_sub(3 * is_native.len())..end].as_chunks_mut().0;
    // Should the footer ever end otherwise, it is left as it is, and is still valid.
    if orders.iter().all(|order| [TYPE_ORDER, TOTAL_ORDER].contains(order)) {
        orders.iter_mut().zip(is_native).filter(|leaf| *leaf.1).for_each(|(order, _)| *order = TYPE_ORDER);
    }
}
