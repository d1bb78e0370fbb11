//! What is known of a page, and its header and compression.

use bytes::Bytes;
use parquet::errors::ParquetError;

use crate::choice::{DELTA_BLOCK, MINIBLOCK, Method};
use crate::{Result, WriteError};

/// Bounds on strings are cut to this many bytes.
pub const BOUND_BYTES: usize = 64;

/// How pages are compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are Parquet's")]
pub enum Codec {
    Uncompressed,
    Snappy,
    Zstd,
}

/// The least and the greatest of some values.
#[derive(Clone, Debug, PartialEq)]
pub enum Bounds {
    /// As keys that sort as the numbers do.
    Numbers(u64, u64),
    /// Cut to one byte more than [`BOUND_BYTES`].
    Strings(Vec<u8>, Vec<u8>),
}

/// The contents of a data page.
#[derive(Clone, Debug)]
pub struct Facts {
    pub rows: usize,
    /// Values, nulls and empty lists.
    pub entries: usize,
    pub values: usize,
    pub string_bytes: usize,
    /// `None` when there are no values.
    pub bounds: Option<Bounds>,
    /// How many entries have each level. Empty where the only level is 0.
    pub rep_histogram: Vec<i64>,
    pub def_histogram: Vec<i64>,
}

/// The sizes of a page.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    pub header: usize,
    pub uncompressed: usize,
    pub stored: usize,
}

/// One column of one row group, encoded.
#[derive(Debug)]
pub struct Chunk {
    pub method: Method,
    pub facts: Vec<Facts>,
    /// For each page: the dictionary's first, if there is one.
    pub sizes: Vec<Sizes>,
    /// The pages with their headers, in pieces. The pieces are empty when they were left on the device.
    pub bytes: Vec<Bytes>,
}

#[derive(Clone, Copy, Debug)]
pub enum Header {
    Dictionary { entries: usize },
    Data { entries: usize, method: Method },
}

pub fn put_varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub fn put_zigzag(value: i64, out: &mut Vec<u8>) {
    put_varint(((value << 1) ^ (value >> 63)) as u64, out);
}

/// What a page of `count` delta-encoded values starts with.
pub fn put_delta_header(count: usize, first: i64, out: &mut Vec<u8>) {
    [DELTA_BLOCK.into(), (DELTA_BLOCK / MINIBLOCK).into(), count as u64]
        .into_iter()
        .for_each(|value| put_varint(value, out));
    put_zigzag(first, out);
}

/// A size or count as a page's header holds it.
pub fn page_size(value: usize) -> Result<i32> {
    value.try_into().map_err(|_| {
        WriteError::Unsupported("one row has more than 2 GiB in a column, which a Parquet page cannot hold".into())
    })
}

impl Header {
    /// Appends the page's `PageHeader`, in Thrift's compact protocol.
    pub fn write(self, uncompressed: usize, stored: usize, checksum: u32, out: &mut Vec<u8>) -> Result<Sizes> {
        // A field starts with how far its id is from the last one, and its type.
        const NEXT_I32: u8 = 1 << 4 | 5;
        const STRUCT: u8 = 12;
        const END: u8 = 0;
        const PLAIN: i32 = 0;
        const RLE: i32 = 3;
        const DELTA_BINARY_PACKED: i32 = 5;
        const RLE_DICTIONARY: i32 = 8;
        let int = page_size;
        let (page_type, id_step, inner): (i32, u8, &[i32]) = match self {
            Self::Dictionary { entries } => (2, 3, &[int(entries)?, PLAIN]),
            Self::Data { entries, method: Method::Plain } => (0, 1, &[int(entries)?, PLAIN, RLE, RLE]),
            Self::Data { entries, method: Method::Delta } => (0, 1, &[int(entries)?, DELTA_BINARY_PACKED, RLE, RLE]),
            Self::Data { entries, method: Method::Dictionary { .. } } => {
                (0, 1, &[int(entries)?, RLE_DICTIONARY, RLE, RLE])
            }
        };
        let start = out.len();
        let put_fields = |values: &[i32], out: &mut Vec<u8>| {
            for &value in values {
                out.push(NEXT_I32);
                put_zigzag(value.into(), out);
            }
        };
        put_fields(&[page_type, int(uncompressed)?, int(stored)?, checksum as i32], out);
        out.push(id_step << 4 | STRUCT);
        put_fields(inner, out);
        out.extend([END, END]);
        Ok(Sizes { header: out.len() - start, uncompressed, stored })
    }

    /// Compresses `body`, and gives the page's header and stored bytes.
    pub fn finish(self, body: &[u8], codec: Codec) -> Result<(Sizes, [Bytes; 2])> {
        const ZSTD_LEVEL: i32 = 3;
        let stored = match codec {
            Codec::Uncompressed => body.to_vec(),
            Codec::Snappy => snap::raw::Encoder::new().compress_vec(body).map_err(ParquetError::from)?,
            Codec::Zstd => zstd::bulk::compress(body, ZSTD_LEVEL).map_err(ParquetError::from)?,
        };
        let mut header = Vec::new();
        let sizes = self.write(body.len(), stored.len(), crc32fast::hash(&stored), &mut header)?;
        // The page waits for its whole row group, so it gives back the room that compression saved.
        Ok((sizes, [header.into(), stored.into_boxed_slice().into()]))
    }
}
