//! Reads any writer's footer, and mends the known faults of old ones.

use std::collections::BTreeSet;

use parquet::errors::Result as ParquetResult;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, FooterTail, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader,
    ParquetStatisticsPolicy,
};
use parquet::file::reader::ChunkReader;

use super::screen::screen;
use super::source::Cursor;
use super::{ReadError, Result, guarded};

const MAGIC_BYTES: i64 = 4;
/// The footer's length, and the magic bytes.
const TAIL_BYTES: usize = 8;
const NO_DECRYPTION: &str = "protolane cannot decrypt Parquet";

pub struct ParsedFooter {
    pub metadata: ParquetMetaData,
    /// A footer in plain text may describe columns that are not.
    pub encrypted_leaves: BTreeSet<usize>,
}

pub fn read_footer(whole: &Cursor) -> Result<ParsedFooter> {
    let size = whole.rest.end;
    let Some(tail_start) = size.checked_sub(TAIL_BYTES as u64) else {
        return Err(ReadError::damaged(format!("it has {size} bytes, too few for a Parquet file")));
    };
    let tail = guarded(|| FooterTail::try_from(&whole.get_bytes(tail_start, TAIL_BYTES)?[..]))?;
    if tail.is_encrypted_footer() {
        return Err(ReadError::damaged(format!("it is encrypted, and {NO_DECRYPTION}")));
    }
    let Some(start) = tail_start.checked_sub(tail.metadata_length() as u64) else {
        return Err(ReadError::damaged("its footer's length is more than the file's"));
    };
    let screened = screen(&guarded(|| whole.get_bytes(start, tail.metadata_length()))?)?;
    let metadata = guarded(|| mend(parse(&screened.bytes)?, start as i64))?;
    Ok(ParsedFooter { metadata, encrypted_leaves: screened.encrypted_leaves })
}

pub fn encrypted_column(path: &str) -> ReadError {
    ReadError::damaged(format!("column `{path}` is encrypted, and {NO_DECRYPTION}"))
}

/// Reading needs no bounds of values, so malformed ones do not stop it.
fn parse(footer: &[u8]) -> ParquetResult<ParquetMetaData> {
    ParquetMetaDataReader::decode_metadata(footer).or_else(|_| {
        let options = ParquetMetaDataOptions::new().with_column_stats_policy(ParquetStatisticsPolicy::SkipAll);
        ParquetMetaDataReader::decode_metadata_with_options(footer, Some(&options))
    })
}

fn mend(metadata: ParquetMetaData, footer_start: i64) -> ParquetResult<ParquetMetaData> {
    let old = metadata.file_metadata().clone();
    let mut groups = metadata.into_builder().take_row_groups();
    for chunk in groups.iter_mut().flat_map(|group| group.columns_mut()) {
        // Some writers say 0 where there is no dictionary, or where it is at the offset of the data.
        if chunk.dictionary_page_offset().is_some_and(|offset| offset < MAGIC_BYTES) {
            *chunk = chunk.clone().into_builder().set_dictionary_page_offset(None).build()?;
        }
    }
    if leaves_out_dictionary_headers(old.created_by().unwrap_or_default()) {
        let mut starts: BTreeSet<i64> = groups.iter().flat_map(|group| group.columns()).map(chunk_start).collect();
        starts.insert(footer_start);
        for chunk in groups.iter_mut().flat_map(|group| group.columns_mut()) {
            extend_to_next(chunk, &starts)?;
        }
    }
    // Early releases of parquet-rs counted only each row group's rows.
    let rows = groups.iter().fold(0, |rows: i64, group| rows.saturating_add(group.num_rows()));
    let (writer, pairs) = (old.created_by().map(Into::into), old.key_value_metadata().cloned());
    let new =
        FileMetaData::new(old.version(), rows, writer, pairs, old.schema_descr_ptr(), old.column_orders().cloned());
    Ok(ParquetMetaData::new(new, groups))
}

fn chunk_start(chunk: &ColumnChunkMetaData) -> i64 {
    chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset())
}

/// Before 1.2.9, parquet-mr did not count the header of a dictionary page in its chunk's size.
fn leaves_out_dictionary_headers(created_by: &str) -> bool {
    let Some(rest) = created_by.strip_prefix("parquet-mr") else { return false };
    let numbers = rest.trim_start_matches(" version ").split(|c: char| !c.is_ascii_digit());
    let version: Vec<u32> = numbers.map_while(|number| number.parse().ok()).collect();
    version < vec![1, 2, 9]
}

/// Makes a chunk end at the next of `starts`, if only a page header's length is missing.
fn extend_to_next(chunk: &mut ColumnChunkMetaData, starts: &BTreeSet<i64>) -> ParquetResult<()> {
    const LONGEST_HEADER: i64 = 100;
    let (start, size) = (chunk_start(chunk), chunk.compressed_size());
    let end = start.saturating_add(size);
    if let Some(next) = starts.range(end..=end.saturating_add(LONGEST_HEADER)).next() {
        *chunk = chunk.clone().into_builder().set_total_compressed_size(size.saturating_add(next - end)).build()?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_old_releases_of_parquet_mr_have_short_chunks() {
        for old in ["parquet-mr", "parquet-mr version 1.2.8 (build 1)", "parquet-mr version 1.0.0-t11"] {
            assert!(leaves_out_dictionary_headers(old), "{old}");
        }
        for new in ["", "parquet-mr version 1.2.9", "parquet-mr version 1.13.1 (build db4)", "impala version 1.0"] {
            assert!(!leaves_out_dictionary_headers(new), "{new}");
        }
    }
}
