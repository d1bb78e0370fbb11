//! Counts the levels of any writer's data pages, on the host.

use std::sync::Arc;

use parquet::basic::Encoding;
use parquet::column::page::{Page, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::ColumnDescriptor;

use super::ParquetFile;
use crate::choice::bit_width;

/// Checks the pages that the `parquet` crate would decode to skip the first `rows` of a chunk. It never returns from
/// skipping into a page whose repetition levels end too soon.
pub fn check_skipped(file: &ParquetFile, group: usize, column: usize, mut rows: usize) -> Result<()> {
    let footer = file.metadata().row_group(group);
    let indexes = file.metadata().page_index_for_row_group(group);
    let leaf = footer.column(column).column_descr();
    if rows == 0 || leaf.max_rep_level() == 0 {
        return Ok(());
    }
    let places = indexes.offset_index(column).map(|offsets| offsets.page_locations().clone());
    let source = Arc::new(file.whole.clone());
    let mut pages = SerializedPageReader::new(source, footer.column(column), footer.num_rows() as usize, places)?;
    while let Some(next) = pages.peek_next_page()? {
        let page_rows = if next.is_dict { Some(0) } else { next.num_rows };
        let Some(own) = page_rows.filter(|&own| own <= rows) else { break };
        pages.skip_next_page()?;
        rows -= own;
        if rows == 0 {
            return Ok(());
        }
    }
    for page in pages {
        let page = page?;
        // Levels in the oldest encoding have no runs, so their size follows from their count.
        if !matches!(page, Page::DataPage { rep_level_encoding: Encoding::RLE, .. } | Page::DataPageV2 { .. }) {
            continue;
        }
        let entries = page.num_values().into();
        let inner = sections(&page, leaf).and_then(|[rep, ..]| count_levels(rep, leaf.max_rep_level(), entries, 1));
        let inner = inner.ok_or_else(|| damaged(leaf))?;
        let Some(left) = rows.checked_sub((entries - inner) as usize) else { break };
        rows = left;
    }
    Ok(())
}

pub fn damaged(leaf: &ColumnDescriptor) -> ParquetError {
    ParquetError::General(format!("a page of {} has damaged levels", leaf.path().string()))
}

/// A data page's repetition levels, definition levels and values.
pub fn sections<'a>(page: &'a Page, leaf: &ColumnDescriptor) -> Option<[&'a [u8]; 3]> {
    let mut rest = &page.buffer()[..];
    let mut take = |length: Option<u32>, deepest: i16| {
        let prefixed = |rest: &mut &[u8]| Some(u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?));
        let length = length.or_else(|| if deepest == 0 { Some(0) } else { prefixed(&mut rest) })?;
        rest.split_off(..length as usize)
    };
    let lengths = match page {
        Page::DataPageV2 { rep_levels_byte_len, def_levels_byte_len, .. } => {
            [Some(*rep_levels_byte_len), Some(*def_levels_byte_len)]
        }
        _ => [None; 2],
    };
    Some([take(lengths[0], leaf.max_rep_level())?, take(lengths[1], leaf.max_def_level())?, rest])
}

/// How many of the first `entries` RLE and bit-packed levels are at least `least`. A run of none ends them.
pub fn count_levels(mut bytes: &[u8], deepest: i16, entries: u64, least: u64) -> Option<u64> {
    if least == 0 || deepest == 0 {
        return Some(if least == 0 { entries } else { 0 });
    }
    let width = u64::from(bit_width(deepest as u64));
    let mut left = entries;
    let mut count = 0;
    let bits = |bytes: &[u8], first: u64| {
        let mut value = 0;
        for bit in 0..width {
            let byte = bytes.get((first + bit) as usize / 8)?;
            value |= u64::from(byte >> ((first + bit) % 8) & 1) << bit;
        }
        Some(value)
    };
    while left > 0 {
        let header = bytes.split_off(..=bytes.iter().take(5).position(|&byte| byte < 0x80)?)?;
        let header = header.iter().rev().fold(0, |value, &byte| value << 7 | u64::from(byte & 0x7f));
        if header == 0 {
            return None;
        }
        let (length, size) =
            if header & 1 == 0 { (header >> 1, width.div_ceil(8)) } else { ((header >> 1) * 8, (header >> 1) * width) };
        let run = bytes.split_off(..bytes.len().min(size as usize))?;
        let length = length.min(left);
        if header & 1 == 0 {
            count += length * u64::from(bits(run, 0)? >= least);
        } else {
            for index in 0..length {
                count += u64::from(bits(run, index * width)? >= least);
            }
        }
        left -= length;
    }
    Some(count)
}
