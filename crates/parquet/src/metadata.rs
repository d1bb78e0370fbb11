//! Describes an encoded chunk for the footer and the page indexes.

use parquet::basic::{Compression, Encoding, PageType, SortOrder};
use parquet::column::writer::ColumnCloseResult;
use parquet::data_type::ByteArray;
use parquet::file::metadata::{
    ColumnChunkMetaData, ColumnIndexBuilder, LevelHistogram, OffsetIndexBuilder, PageEncodingStats,
};
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::page_index::offset_index::OffsetIndexMetaData;
use parquet::file::statistics::{Statistics, ValueStatistics};
use parquet::schema::types::ColumnDescPtr;

use crate::Result;
use crate::choice::Method;
use crate::page::{BOUND_BYTES, Bounds, Codec, ColumnChunk, Facts, Sizes};
use crate::tree::{Order, Physical};

impl Codec {
    pub(crate) fn for_footer(self) -> Compression {
        match self {
            Self::Uncompressed => Compression::UNCOMPRESSED,
            Self::Snappy => Compression::SNAPPY,
            Self::Zstd => Compression::ZSTD(Default::default()),
        }
    }
}

/// Offsets count from the chunk's start.
pub fn describe(
    chunk: &ColumnChunk,
    physical: Physical,
    column: ColumnDescPtr,
    codec: Codec,
) -> Result<ColumnCloseResult> {
    let sizes: Vec<Sizes> = chunk.pages.iter().map(|page| page.sizes).collect();
    let (dictionary, pages) = sizes.split_at(sizes.len() - chunk.facts.len());
    let total = |sizes: &[Sizes], body: fn(&Sizes) -> usize| {
        sizes.iter().map(|page| (page.header + body(page)) as i64).sum::<i64>()
    };
    let sum = |count: fn(&Facts) -> usize| chunk.facts.iter().map(count).sum::<usize>();
    let encoding = match chunk.method {
        Method::Plain => Encoding::PLAIN,
        Method::Delta => Encoding::DELTA_BINARY_PACKED,
        Method::Dictionary { .. } => Encoding::RLE_DICTIONARY,
    };
    let page_counts =
        [(PageType::DICTIONARY_PAGE, Encoding::PLAIN, dictionary.len()), (PageType::DATA_PAGE, encoding, pages.len())];
    let page_counts = page_counts.into_iter().filter(|kind| kind.2 > 0);
    let first_page = total(dictionary, |page| page.stored);
    let is_bytes = matches!(physical, Physical::Bytes { .. });
    // Geometries have no order, and so no bounds.
    let is_ordered = column.sort_order() != SortOrder::UNDEFINED;
    let column_index = if is_ordered { column_index(&chunk.facts, physical, &column)? } else { None };
    let bounded_pages = if is_ordered { &chunk.facts[..] } else { &[] };
    let metadata = ColumnChunkMetaData::builder(column)
        .set_compression(codec.for_footer())
        .set_encodings(page_counts.clone().map(|kind| kind.1).chain([Encoding::RLE]).collect())
        .set_page_encoding_stats(
            page_counts
                .map(|(page_type, encoding, count)| PageEncodingStats { page_type, encoding, count: count as i32 })
                .collect(),
        )
        .set_total_compressed_size(total(&sizes, |page| page.stored))
        .set_total_uncompressed_size(total(&sizes, |page| page.uncompressed))
        .set_num_values(sum(|page| page.entries) as i64)
        .set_dictionary_page_offset((!dictionary.is_empty()).then_some(0))
        .set_data_page_offset(first_page)
        .set_statistics(statistics(bounded_pages, physical, sum(|page| page.entries - page.values) as u64))
        .set_unencoded_byte_array_data_bytes(is_bytes.then(|| sum(|page| page.string_bytes) as i64))
        .set_repetition_level_histogram(histogram(chunk.facts.iter().map(|page| &page.rep_histogram)))
        .set_definition_level_histogram(histogram(chunk.facts.iter().map(|page| &page.def_histogram)))
        .build()?;
    Ok(ColumnCloseResult {
        bytes_written: metadata.compressed_size() as u64,
        rows_written: sum(|page| page.rows) as u64,
        metadata,
        bloom_filter: None,
        column_index,
        offset_index: Some(offset_index(&chunk.facts, pages, first_page, is_bytes)),
    })
}

fn histogram<'a>(mut pages: impl Iterator<Item = &'a Vec<i64>>) -> Option<LevelHistogram> {
    let mut total = pages.next().filter(|first| !first.is_empty())?.clone();
    for page in pages {
        for (total, count) in total.iter_mut().zip(page) {
            *total += count;
        }
    }
    Some(total.into())
}

fn offset_index(facts: &[Facts], sizes: &[Sizes], mut offset: i64, is_bytes: bool) -> OffsetIndexMetaData {
    let mut index = OffsetIndexBuilder::new();
    for (page, sizes) in facts.iter().zip(sizes) {
        index.append_row_count(page.rows as i64);
        index.append_offset_and_size(offset, (sizes.header + sizes.stored) as i32);
        index.append_unencoded_byte_array_data_bytes(is_bytes.then_some(page.string_bytes as i64));
        offset += (sizes.header + sizes.stored) as i64;
    }
    index.build()
}

/// `None` when a page with values has no bounds.
fn column_index(facts: &[Facts], physical: Physical, column: &ColumnDescPtr) -> Result<Option<ColumnIndexMetaData>> {
    let mut index = ColumnIndexBuilder::new(column.physical_type());
    for page in facts {
        let bounds = match &page.bounds {
            Some(bounds) => spell(bounds, physical),
            None => Some(Default::default()),
        };
        let Some([min, max]) = bounds else { return Ok(None) };
        let nans = (physical.number().1 == Order::Float).then_some(0);
        index.append(page.values == 0, min.bytes, max.bytes, (page.entries - page.values) as i64, nans);
        index.append_histograms(
            &histogram([&page.rep_histogram].into_iter()),
            &histogram([&page.def_histogram].into_iter()),
        );
    }
    Ok(Some(index.build()?))
}

fn statistics(facts: &[Facts], physical: Physical, nulls: u64) -> Statistics {
    fn typed<T>(bounds: Option<[Bound; 2]>, nulls: u64, read: impl Fn(Vec<u8>) -> T) -> ValueStatistics<T> {
        let [min, max] = bounds.map_or([None, None], |bounds| bounds.map(Some));
        let [min_is_exact, max_is_exact] = [&min, &max].map(|bound| bound.as_ref().is_some_and(|bound| bound.is_exact));
        let [min, max] = [min, max].map(|bound| bound.map(|bound| read(bound.bytes)));
        ValueStatistics::new(min, max, None, Some(nulls), false)
            .with_min_is_exact(min_is_exact)
            .with_max_is_exact(max_is_exact)
    }
    let widest = facts.iter().filter_map(|page| page.bounds.clone()).reduce(|all, page| match (all, page) {
        (Bounds::Numbers(min, max), Bounds::Numbers(low, high)) => Bounds::Numbers(min.min(low), max.max(high)),
        (Bounds::Strings(min, max), Bounds::Strings(low, high)) => Bounds::Strings(min.min(low), max.max(high)),
        (all, _) => all,
    });
    let bounds = widest.as_ref().and_then(|bounds| spell(bounds, physical));
    let nans = (bounds.is_some() || widest.is_none()).then_some(0);
    let bits = |bytes: Vec<u8>| bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
    match physical {
        Physical::Bool => Statistics::Boolean(typed(bounds, nulls, |bytes| bits(bytes) != 0)),
        Physical::Four(Order::Float) => {
            Statistics::Float(typed(bounds, nulls, |bytes| f32::from_bits(bits(bytes) as u32)).with_nan_count(nans))
        }
        Physical::Eight(Order::Float) => {
            Statistics::Double(typed(bounds, nulls, |bytes| f64::from_bits(bits(bytes))).with_nan_count(nans))
        }
        Physical::Four(_) => Statistics::Int32(typed(bounds, nulls, |bytes| bits(bytes) as i32)),
        Physical::Eight(_) => Statistics::Int64(typed(bounds, nulls, |bytes| bits(bytes) as i64)),
        Physical::Bytes { .. } => Statistics::ByteArray(typed(bounds, nulls, ByteArray::from)),
    }
}

/// A bound in the plain encoding.
#[derive(Default)]
struct Bound {
    bytes: Vec<u8>,
    is_exact: bool,
}

/// `None` when no bounds are safe: readers disagree on how NaN sorts, and some strings have no short upper bound.
fn spell(bounds: &Bounds, physical: Physical) -> Option<[Bound; 2]> {
    match bounds {
        &Bounds::Numbers(min, max) => {
            // A bound of zero covers both zeros. Their keys are the sign bit and one less.
            let (zero, order) = physical.number();
            let is_zero = |key: u64| order == Order::Float && (key == zero || key == zero - 1);
            Some([
                number(if is_zero(min) { zero - 1 } else { min }, physical)?,
                number(if is_zero(max) { zero } else { max }, physical)?,
            ])
        }
        Bounds::Strings(min, max) => {
            let is_text = physical == Physical::Bytes { is_text: true };
            let cut = |value: &[u8]| {
                let start = &value[..value.len().min(BOUND_BYTES)];
                let whole = if is_text {
                    start.utf8_chunks().next().map_or(&[][..], |chunk| chunk.valid().as_bytes())
                } else {
                    start
                };
                Bound { bytes: whole.to_vec(), is_exact: whole.len() == value.len() }
            };
            let max = cut(max);
            Some([
                cut(min),
                if max.is_exact { max } else { Bound { bytes: successor(max.bytes, is_text)?, is_exact: false } },
            ])
        }
    }
}

/// Undoes the order key of a number that is not NaN.
fn number(key: u64, physical: Physical) -> Option<Bound> {
    let (sign, order) = physical.number();
    let bits = if order == Order::Unsigned {
        key
    } else if order == Order::Float && key & sign == 0 {
        !key
    } else {
        key ^ sign
    };
    let is_nan = match physical {
        Physical::Four(Order::Float) => f32::from_bits(bits as u32).is_nan(),
        Physical::Eight(Order::Float) => f64::from_bits(bits).is_nan(),
        _ => false,
    };
    (!is_nan).then(|| Bound { bytes: bits.to_le_bytes()[..physical.plain_bytes(1, 0)].to_vec(), is_exact: true })
}

/// A short value that is greater than all that start with `prefix`.
fn successor(mut prefix: Vec<u8>, is_text: bool) -> Option<Vec<u8>> {
    if is_text {
        let mut text = String::from_utf8(prefix).ok()?;
        let next = std::iter::from_fn(|| text.pop()).find_map(|last| (last..=char::MAX).nth(1))?;
        text.push(next);
        return Some(text.into_bytes());
    }
    let next = std::iter::from_fn(|| prefix.pop()).find_map(|last| last.checked_add(1))?;
    prefix.push(next);
    Some(prefix)
}
