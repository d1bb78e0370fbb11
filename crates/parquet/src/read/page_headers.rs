//! The headers of a column chunk's pages, and its offset index. A footer has only the sizes of whole chunks.

use std::ops::Range;

use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::ChunkReader;

use super::compact::{CompactReader, FieldHeader, Kind};
use super::source::Cursor;
use super::{Plan, Result, guarded};

/// The numbers of `Encoding` in parquet.thrift.
pub mod encoding {
    pub const PLAIN: u64 = 0;
    pub const PLAIN_DICTIONARY: u64 = 2;
    pub const RLE: u64 = 3;
    pub const DELTA_BINARY_PACKED: u64 = 5;
    pub const DELTA_LENGTH_BYTE_ARRAY: u64 = 6;
    pub const DELTA_BYTE_ARRAY: u64 = 7;
    pub const RLE_DICTIONARY: u64 = 8;
    pub const BYTE_STREAM_SPLIT: u64 = 9;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PageKind {
    DataV1,
    DataV2,
    Dictionary,
    /// Also a page that lacks the header of its own type, or a field that is required.
    #[default]
    Other,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct PageHeader {
    pub kind: PageKind,
    /// Where the header is in the file, and the stored bytes that follow it.
    pub offset: u64,
    pub body_offset: u64,
    pub stored_bytes: u64,
    pub inflated_bytes: u64,
    pub checksum: Option<u32>,
    /// A data page's values and nulls, or a dictionary's values.
    pub entries: u64,
    pub encoding: u64,
    /// In version 1, those of the repetition levels and of the definition levels.
    pub level_encodings: [u64; 2],
    /// In version 2, the sizes of those two, which come first and are never compressed.
    pub level_bytes: [u64; 2],
    /// In version 2, the rest need not be compressed either.
    pub is_stored_plainly: bool,
    /// Only data pages of version 2 count these.
    pub rows: Option<u64>,
    pub nulls: Option<u64>,
}

fn count(reader: &mut CompactReader) -> Option<u64> {
    u32::try_from(reader.integer()?).ok().map(u64::from)
}

/// The required fields of a header that have not come yet. They are its first ones, and all are integers.
struct Missing(u8);

impl Missing {
    fn first(count: u32) -> Self {
        Self((1 << count) - 1)
    }

    fn note(&mut self, field: FieldHeader) {
        if field.kind == Kind::Integer && (1..=8).contains(&field.id) {
            self.0 &= !(1 << (field.id - 1));
        }
    }

    fn is_none(&self) -> bool {
        self.0 == 0
    }
}

impl PageHeader {
    pub fn is_data(&self) -> bool {
        matches!(self.kind, PageKind::DataV1 | PageKind::DataV2)
    }

    pub fn has_keys(&self) -> bool {
        matches!(self.encoding, encoding::PLAIN_DICTIONARY | encoding::RLE_DICTIONARY)
    }

    /// Whether each value may repeat any amount of the one before.
    pub fn has_shared_prefixes(&self) -> bool {
        self.encoding == encoding::DELTA_BYTE_ARRAY
    }

    /// Where its stored bytes are in the file.
    pub fn body(&self) -> Range<u64> {
        self.body_offset..self.body_offset + self.stored_bytes
    }

    fn parse(reader: &mut CompactReader) -> Option<Self> {
        let (mut page, mut page_type) = (Self::default(), None);
        let (mut missing, mut is_own_whole) = (Missing::first(3), false);
        reader.fields(|reader, field| {
            missing.note(field);
            match (field.id, field.kind) {
                (1, Kind::Integer) => page_type = Some(reader.integer()?),
                (2, Kind::Integer) => page.inflated_bytes = count(reader)?,
                (3, Kind::Integer) => page.stored_bytes = count(reader)?,
                (4, Kind::Integer) => page.checksum = Some(reader.integer()? as u32),
                (5, Kind::Struct) => is_own_whole = page.parse_own(PageKind::DataV1, reader)?,
                (7, Kind::Struct) => is_own_whole = page.parse_own(PageKind::Dictionary, reader)?,
                (8, Kind::Struct) => is_own_whole = page.parse_own(PageKind::DataV2, reader)?,
                _ => reader.skip(field.kind)?,
            }
            Some(())
        })?;
        let is_its_type = matches!(
            (page_type?, page.kind),
            (0, PageKind::DataV1) | (2, PageKind::Dictionary) | (3, PageKind::DataV2)
        );
        Some(if is_its_type && is_own_whole && missing.is_none() {
            page
        } else {
            Self { kind: PageKind::Other, ..page }
        })
    }

    /// Reads the header that only pages of this kind have, and says whether it has all its required fields.
    fn parse_own(&mut self, kind: PageKind, reader: &mut CompactReader) -> Option<bool> {
        use PageKind::*;
        const FALSE: u8 = 2;
        if std::mem::replace(&mut self.kind, kind) != Other {
            return None;
        }
        let mut missing = Missing::first(match kind {
            DataV1 => 4,
            DataV2 => 6,
            Dictionary | Other => 2,
        });
        reader.fields(|reader, field| {
            missing.note(field);
            match (kind, field.id, field.kind) {
                (_, 1, Kind::Integer) => self.entries = count(reader)?,
                (DataV1 | Dictionary, 2, Kind::Integer) | (DataV2, 4, Kind::Integer) => self.encoding = count(reader)?,
                (DataV1, 3, Kind::Integer) => self.level_encodings[1] = count(reader)?,
                (DataV1, 4, Kind::Integer) => self.level_encodings[0] = count(reader)?,
                (DataV2, 2, Kind::Integer) => self.nulls = Some(count(reader)?),
                (DataV2, 3, Kind::Integer) => self.rows = Some(count(reader)?),
                (DataV2, 5, Kind::Integer) => self.level_bytes[1] = count(reader)?,
                (DataV2, 6, Kind::Integer) => self.level_bytes[0] = count(reader)?,
                (DataV2, 7, Kind::Bool) => self.is_stored_plainly = field.code == FALSE,
                _ => reader.skip(field.kind)?,
            }
            Some(())
        })?;
        Some(missing.is_none())
    }
}

/// The headers of all of a chunk's pages.
pub fn page_headers(file: &Cursor, chunk: &ColumnChunkMetaData) -> ParquetResult<Vec<PageHeader>> {
    // A header's length is not stored, and its statistics can make it long.
    const USUAL_WINDOW: u64 = 256;
    let damaged = || ParquetError::General(format!("a page of {} has a damaged header", chunk.column_path().string()));
    let (mut offset, length) = chunk.byte_range();
    let end = offset + length;
    let (mut pages, mut bytes, mut window) = (Vec::new(), Vec::new(), USUAL_WINDOW);
    while offset < end {
        let available = end.min(file.rest.end).checked_sub(offset).ok_or_else(damaged)?;
        bytes.resize(window.min(available) as usize, 0);
        file.source.read_at(offset, &mut bytes)?;
        let mut reader = CompactReader { rest: &bytes };
        match PageHeader::parse(&mut reader) {
            Some(page) => {
                let body_offset = offset + (bytes.len() - reader.rest.len()) as u64;
                pages.push(PageHeader { offset, body_offset, ..page });
                offset = body_offset + page.stored_bytes;
                window = USUAL_WINDOW;
            }
            None if window < available => window *= 4,
            None => return Err(damaged()),
        }
    }
    Ok(pages)
}

/// How many of a chunk's `rows` start in each of its data `pages`, if it has an offset index of just those pages.
pub fn rows_by_offset_index(
    file: &Cursor,
    chunk: &ColumnChunkMetaData,
    pages: &[PageHeader],
    rows: u64,
) -> Option<Vec<u64>> {
    let (offset, length) = (chunk.offset_index_offset()?, chunk.offset_index_length()?);
    let bytes = file.get_bytes(offset.try_into().ok()?, length.try_into().ok()?).ok()?;
    let (mut offsets, mut first_rows) = (Vec::new(), Vec::new());
    CompactReader { rest: &bytes }.fields(|reader, field| {
        if (field.id, field.kind) != (1, Kind::List) {
            return reader.skip(field.kind);
        }
        for _ in 0..reader.list()?.1 {
            reader.fields(|reader, field| {
                match (field.id, field.kind) {
                    (1, Kind::Integer) => offsets.push(reader.integer()? as u64),
                    (3, Kind::Integer) => first_rows.push(reader.integer()? as u64),
                    _ => reader.skip(field.kind)?,
                }
                Some(())
            })?;
        }
        Some(())
    })?;
    let is_of_these_pages = pages.iter().map(|page| page.offset).eq(offsets) && first_rows.len() == pages.len();
    if !is_of_these_pages || first_rows.first() != Some(&0) {
        return None;
    }
    first_rows.push(rows);
    first_rows.windows(2).map(|ends| ends[1].checked_sub(ends[0])).collect()
}

impl Plan {
    /// The most that the largest pages of a row group's selected columns take together, once they are inflated.
    pub fn largest_pages_bytes(&self) -> Result<usize> {
        let mut most = 0;
        for group in self.row_groups() {
            let (group, mut together) = (self.file.metadata().row_group(group), 0);
            for &leaf in self.selection.columns.iter().flat_map(|column| &column.leaves) {
                let pages = guarded(|| page_headers(&self.file.whole, group.column(leaf)))?;
                together += pages.iter().map(|page| page.inflated_bytes).max().unwrap_or(0) as usize;
            }
            most = most.max(together);
        }
        Ok(most)
    }
}
