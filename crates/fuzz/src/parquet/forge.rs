//! Takes a file apart, and puts it together with other pages and with an index that fits them.

use std::ops::Range;

use bytes::Bytes;
use parquet::basic::{CompressionCodec, Encoding};
use parquet::column::page::Page as StoredPage;
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::{KeyValue, PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::properties::WriterProperties;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::file::writer::SerializedFileWriter;

use crate::input::{take_varint, varint};

const KEY: &str = "protolane.decode_index";

/// The metadata of a whole file, where its index is, and the index's records.
pub fn unseal(file: &Bytes) -> (ParquetMetaData, Range<usize>, Vec<u8>) {
    let reader = ParquetMetaDataReader::new().with_offset_index_policy(PageIndexPolicy::Required);
    let metadata = reader.parse_and_finish(file).unwrap();
    let pair = metadata.file_metadata().key_value_metadata().unwrap().iter().find(|pair| pair.key == KEY).unwrap();
    let numbers: Vec<usize> = pair.value.as_ref().unwrap().split(':').map(|number| number.parse().unwrap()).collect();
    let extent = numbers[1]..numbers[1] + numbers[2];
    let records = snap::raw::Decoder::new().decompress_vec(&file[extent.clone()][4..]).unwrap();
    (metadata, extent, records)
}

/// The index to store at `offset`, and the footer's keys with a pointer to it.
pub fn seal(records: &[u8], offset: usize, metadata: &ParquetMetaData) -> (Vec<u8>, Vec<KeyValue>) {
    let stored = [&b"PLDX"[..], &snap::raw::Encoder::new().compress_vec(records).unwrap()].concat();
    let pointer = KeyValue::new(KEY.into(), format!("1:{offset}:{}:{}", stored.len(), crc32fast::hash(&stored)));
    let others = metadata.file_metadata().key_value_metadata().unwrap().iter().filter(|pair| pair.key != KEY);
    (stored, others.cloned().chain([pointer]).collect())
}

#[derive(Clone)]
pub struct Page {
    column: usize,
    /// What the index has between the page before and this page's sizes.
    counts: Vec<u8>,
    entries: u32,
    /// `None` for a dictionary.
    encoding: Option<u32>,
    pub tiles: Vec<Vec<u8>>,
    /// The tiles of each of its sections of levels.
    pub levels: Vec<Range<usize>>,
    /// What is stored in place of the tiles, in a Snappy file.
    pub fragments: Vec<Vec<u8>>,
}

/// A file of one row group.
pub struct Forge {
    metadata: ParquetMetaData,
    pub pages: Vec<Page>,
}

impl Forge {
    /// `file` must be uncompressed, and have no page without values.
    pub fn new(file: Bytes) -> Self {
        let (metadata, _, records) = unseal(&file);
        let reader = SerializedFileReader::new(file).unwrap();
        let mut rest = &records[1..];
        let mut pages = Vec::new();
        for (column, leaf) in metadata.file_metadata().schema_descr().columns().iter().enumerate() {
            for page in reader.get_row_group(0).unwrap().get_column_page_reader(column).unwrap().map(Result::unwrap) {
                // In the index, the size of its header takes the byte before its checksum, and those of its tiles follow.
                let mut body = &page.buffer()[..];
                let mut tiles = Vec::new();
                let checksum = crc32fast::hash(body).to_le_bytes();
                let at = rest.windows(4).position(|bytes| bytes == checksum).unwrap();
                let counts = rest.split_off(..at + 4).unwrap()[..at - 1].to_vec();
                while !body.is_empty() {
                    tiles.push(body.split_off(..take_varint(&mut rest, 5).unwrap() as usize).unwrap().to_vec());
                }
                let encoding = matches!(page, StoredPage::DataPage { .. }).then(|| page.encoding() as u32);
                let sections = usize::from(leaf.max_rep_level() > 0) + usize::from(leaf.max_def_level() > 0);
                let levels = level_sections(&tiles, encoding.map_or(0, |_| sections));
                let entries = page.num_values();
                pages.push(Page { column, counts, entries, encoding, tiles, levels, fragments: Vec::new() });
            }
        }
        Self { metadata, pages }
    }

    /// The file with these pages in place of its own. It is uncompressed if `fragment_bytes` is 0.
    pub fn file(&self, pages: &[Page], fragment_bytes: usize) -> Bytes {
        let schema = self.metadata.file_metadata().schema_descr().root_schema_ptr();
        let mut writer = SerializedFileWriter::new(Vec::new(), schema, WriterProperties::default().into()).unwrap();
        let mut group = writer.next_row_group().unwrap();
        let mut records = varint(fragment_bytes as u64);
        let footer = self.metadata.row_group(0);
        let indexes = self.metadata.page_index_for_row_group(0);
        for (column, chunk) in footer.columns().iter().enumerate() {
            let mut bytes = Vec::new();
            let mut offsets = indexes.offset_index(column).unwrap().clone();
            let mut places = offsets.page_locations.iter_mut();
            for page in pages.iter().filter(|page| page.column == column) {
                let start = bytes.len();
                page.write(fragment_bytes > 0, &mut bytes, &mut records);
                if let Some(place) = page.encoding.and_then(|_| places.next()) {
                    place.offset = start as i64;
                    place.compressed_page_size = (bytes.len() - start) as i32;
                }
            }
            let codec = if fragment_bytes > 0 { CompressionCodec::SNAPPY } else { CompressionCodec::UNCOMPRESSED };
            let metadata = (chunk.clone().into_builder())
                .set_compression_codec(codec)
                .set_dictionary_page_offset(chunk.dictionary_page_offset().map(|_| 0))
                .set_data_page_offset(offsets.page_locations[0].offset)
                .set_total_compressed_size(bytes.len() as i64);
            let close = ColumnCloseResult {
                bytes_written: bytes.len() as u64,
                rows_written: footer.num_rows() as u64,
                metadata: metadata.build().unwrap(),
                bloom_filter: None,
                column_index: None,
                offset_index: Some(offsets),
            };
            group.append_column(&Bytes::from(bytes), close).unwrap();
        }
        group.close().unwrap();
        let (stored, pairs) = seal(&records, writer.bytes_written(), &self.metadata);
        writer.write_all(&stored).unwrap();
        for pair in pairs {
            writer.append_key_value_metadata(pair);
        }
        writer.into_inner().unwrap().into()
    }
}

/// Each section starts with the length of its rest.
fn level_sections(tiles: &[Vec<u8>], count: usize) -> Vec<Range<usize>> {
    let mut end = 0;
    let section = |_| {
        let start = end;
        let mut left = 4 + u32::from_le_bytes(*tiles[end].first_chunk().unwrap()) as usize;
        while left > 0 {
            left -= tiles[end].len();
            end += 1;
        }
        start..end
    };
    (0..count).map(section).collect()
}

impl Page {
    /// The tiles that kernels need not read, since the index or the first leaf tells the same: definition levels where
    /// all entries are values, and the repetition levels of a later leaf.
    pub fn redundant_tiles(&self) -> Vec<&Vec<u8>> {
        let gaps =
            self.counts[self.counts.len() - 1 - usize::from(self.encoding == Some(Encoding::RLE_DICTIONARY as u32))];
        let (def, rep) = self.levels.split_last().unzip();
        let sections = def.filter(|_| gaps == 0).into_iter().chain(rep.filter(|_| self.column > 0).unwrap_or_default());
        sections.flat_map(|section| &self.tiles[section.clone()]).collect()
    }

    fn write(&self, is_snappy: bool, bytes: &mut Vec<u8>, records: &mut Vec<u8>) {
        const RLE: u32 = Encoding::RLE as u32;
        // The `PageHeader`, in Thrift's compact protocol.
        let fields = |values: &[u32]| -> Vec<u8> {
            values.iter().flat_map(|&value| [vec![0x15], varint(2 * u64::from(value))].concat()).collect()
        };
        let (page_type, inner_field, inner) = match self.encoding {
            Some(encoding) => (0, 0x2c, fields(&[self.entries, encoding, RLE, RLE])),
            None => (2, 0x4c, fields(&[self.entries, 0])),
        };
        let stored = if is_snappy { &self.fragments } else { &self.tiles }.concat();
        let sizes = fields(&[page_type, self.tiles.iter().map(Vec::len).sum::<usize>() as u32, stored.len() as u32]);
        let header = [sizes, vec![inner_field], inner, vec![0, 0]].concat();
        records.extend([&self.counts[..], &[header.len() as u8], &crc32fast::hash(&stored).to_le_bytes()].concat());
        records.extend(self.tiles.iter().chain(&self.fragments).flat_map(|part| varint(part.len() as u64)));
        bytes.extend([header, stored].concat());
    }
}
