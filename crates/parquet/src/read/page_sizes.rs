//! How large a plan's pages are, from their headers. A footer has only the sizes of whole column chunks.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use parquet::column::page::PageReader;
use parquet::errors::Result as ParquetResult;
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;

use super::source::Cursor;
use super::{Plan, Result, guarded};

impl Plan {
    /// The most that the largest pages of a row group's selected columns take together, once they are inflated.
    pub fn largest_pages_bytes(&self) -> Result<usize> {
        let mut groups: Vec<usize> = self.batches.iter().map(|batch| batch.group).collect();
        groups.dedup();
        let mut most = 0;
        for group in groups {
            let (group, mut together) = (self.file.metadata().row_group(group), 0);
            for &leaf in self.selection.columns.iter().flat_map(|column| &column.leaves) {
                let headers = Arc::new(Headers { file: self.file.whole.clone(), largest_page: AtomicU64::new(0) });
                guarded(|| -> ParquetResult<()> {
                    let mut pages = SerializedPageReader::new(
                        headers.clone(),
                        group.column(leaf),
                        group.num_rows() as usize,
                        None,
                    )?;
                    while pages.peek_next_page()?.is_some() {
                        pages.skip_next_page()?;
                    }
                    Ok(())
                })?;
                together += headers.largest_page.load(Relaxed) as usize;
            }
            most = most.max(together);
        }
        Ok(most)
    }
}

/// A file that notes the size in each page header that is read from it, which the `parquet` crate does not tell.
struct Headers {
    file: Cursor,
    largest_page: AtomicU64,
}

impl Length for Headers {
    fn len(&self) -> u64 {
        self.file.len()
    }
}

impl ChunkReader for Headers {
    type T = <Cursor as ChunkReader>::T;

    fn get_read(&self, start: u64) -> ParquetResult<Self::T> {
        /// In Thrift's compact protocol, the start of the next field when that is an `i32`.
        const NEXT_I32: u8 = 0x15;
        // A header starts with the page's type, and then its inflated size as a zigzag varint.
        if let Ok(first) = self.file.get_bytes(start, 8)
            && let [NEXT_I32, _, NEXT_I32, ref varint @ ..] = first[..]
            && let Some(last) = varint.iter().position(|&byte| byte < 0x80)
        {
            let zigzag = varint[..=last].iter().rev().fold(0, |number, &byte| number << 7 | u64::from(byte & 0x7f));
            self.largest_page.fetch_max(zigzag / 2, Relaxed);
        }
        self.file.get_read(start)
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        self.file.get_bytes(start, length)
    }
}
