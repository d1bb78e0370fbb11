//! How large a plan's pages are, from their headers. A footer has only the sizes of whole column chunks.

use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::ChunkReader;

use super::compact::{CompactReader, Kind};
use super::source::Cursor;
use super::{Plan, Result, guarded};

/// What a page's header says of its size.
#[derive(Clone, Copy, Debug, Default)]
pub struct PageSize {
    pub inflated_bytes: u64,
    stored_bytes: u64,
    pub is_dictionary: bool,
    /// The values and nulls of a data page.
    pub entries: u64,
    /// Only data pages of version 2 count them.
    pub rows: Option<u64>,
    /// A data page's `Encoding` in parquet.thrift.
    encoding: u64,
}

impl PageSize {
    /// `PLAIN_DICTIONARY` or `RLE_DICTIONARY`.
    pub fn has_keys(&self) -> bool {
        matches!(self.encoding, 2 | 8)
    }

    /// `DELTA_BYTE_ARRAY`, in which each value may repeat any amount of the one before.
    pub fn has_shared_prefixes(&self) -> bool {
        self.encoding == 7
    }

    fn parse(reader: &mut CompactReader) -> Option<Self> {
        const DATA_V1: i16 = 5;
        const DICTIONARY: i16 = 7;
        const DATA_V2: i16 = 8;
        let count = |reader: &mut CompactReader| u32::try_from(reader.integer()?).ok().map(u64::from);
        let mut page = Self::default();
        reader.fields(|reader, field| {
            match (field.id, field.kind) {
                (2, Kind::Integer) => page.inflated_bytes = count(reader)?,
                (3, Kind::Integer) => page.stored_bytes = count(reader)?,
                (DICTIONARY, Kind::Struct) => {
                    page.is_dictionary = true;
                    reader.skip(field.kind)?;
                }
                (DATA_V1 | DATA_V2, Kind::Struct) => reader.fields(|reader, inner| {
                    match (field.id, inner.id, inner.kind) {
                        (_, 1, Kind::Integer) => page.entries = count(reader)?,
                        (DATA_V2, 3, Kind::Integer) => page.rows = Some(count(reader)?),
                        (DATA_V1, 2, Kind::Integer) | (DATA_V2, 4, Kind::Integer) => page.encoding = count(reader)?,
                        _ => reader.skip(inner.kind)?,
                    }
                    Some(())
                })?,
                _ => reader.skip(field.kind)?,
            }
            Some(())
        })?;
        Some(page)
    }
}

/// The sizes of all of a chunk's pages.
pub fn page_sizes(file: &Cursor, chunk: &ColumnChunkMetaData) -> ParquetResult<Vec<PageSize>> {
    let (mut start, length) = chunk.byte_range();
    let end = start + length;
    let mut pages = Vec::new();
    // A header's length is not stored, and its statistics can make it long.
    let mut window = 256;
    while start < end {
        let bytes = file.get_bytes(start, window.min(end - start) as usize)?;
        let mut reader = CompactReader { rest: &bytes };
        match PageSize::parse(&mut reader) {
            Some(page) => {
                start += (bytes.len() - reader.rest.len()) as u64 + page.stored_bytes;
                window = 256;
                pages.push(page);
            }
            None if window < end - start => window *= 4,
            None => {
                let path = chunk.column_path().string();
                return Err(ParquetError::General(format!("a page of {path} has a damaged header")));
            }
        }
    }
    Ok(pages)
}

impl Plan {
    /// The most that the largest pages of a row group's selected columns take together, once they are inflated.
    pub fn largest_pages_bytes(&self) -> Result<usize> {
        let mut most = 0;
        for group in self.row_groups() {
            let (group, mut together) = (self.file.metadata().row_group(group), 0);
            for &leaf in self.selection.columns.iter().flat_map(|column| &column.leaves) {
                let pages = guarded(|| page_sizes(&self.file.whole, group.column(leaf)))?;
                together += pages.iter().map(|page| page.inflated_bytes).max().unwrap_or(0) as usize;
            }
            most = most.max(together);
        }
        Ok(most)
    }
}
