//! Where a file's bytes come from.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;

/// Bytes that several threads can read at once.
pub trait ReadAt: Send + Sync {
    /// How many there are.
    fn size(&self) -> io::Result<u64>;

    /// Fills all of `buffer` from `offset`.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;

    /// The bytes in `range`, which lies within the size.
    fn bytes(&self, range: Range<u64>) -> io::Result<Bytes> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.read_at(range.start, &mut bytes)?;
        Ok(bytes.into())
    }
}

impl ReadAt for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        std::os::unix::fs::FileExt::read_exact_at(self, buffer, offset)
    }
}

impl ReadAt for Bytes {
    fn size(&self) -> io::Result<u64> {
        Ok(self.len() as u64)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.get(offset as usize..).unwrap_or_default().read_exact(buffer)
    }

    fn bytes(&self, range: Range<u64>) -> io::Result<Bytes> {
        Ok(self.slice(range.start as usize..range.end as usize))
    }
}

/// The rest of a source from some offset, as the `parquet` crate reads it.
#[derive(Clone)]
pub struct Cursor {
    pub source: Arc<dyn ReadAt>,
    pub rest: Range<u64>,
}

impl Cursor {
    /// The pages of one of the file's column chunks.
    pub fn pages(&self, group: &RowGroupMetaData, leaf: usize) -> parquet::errors::Result<SerializedPageReader<Self>> {
        SerializedPageReader::new(Arc::new(self.clone()), group.column(leaf), group.num_rows() as usize, None)
    }
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.rest.end.saturating_sub(self.rest.start).min(buffer.len() as u64);
        self.source.read_at(self.rest.start, &mut buffer[..count as usize])?;
        self.rest.start += count;
        Ok(count as usize)
    }
}

impl Length for Cursor {
    fn len(&self) -> u64 {
        self.rest.end
    }
}

impl ChunkReader for Cursor {
    type T = BufReader<Self>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        const PAGE_HEADER_BYTES: usize = 512;
        Ok(BufReader::with_capacity(
            PAGE_HEADER_BYTES,
            Self { source: self.source.clone(), rest: start..self.rest.end },
        ))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        let end = start.checked_add(length as u64).filter(|&end| end <= self.rest.end);
        Ok(self.source.bytes(start..end.ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))?)?)
    }
}
