//! Files that have no decode index, read on a GPU.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::*;
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Field};
use arrow_select::concat::concat_batches;
use bytes::Bytes;
use fastrand::Rng;
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::{Compression, Encoding, Type};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaDataReader};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder, WriterVersion};
use protolane_cuda::Stream;
use protolane_parquet::read::{GpuReader, HostReader, IndexState, ParquetFile, Plan, ReadError, Request};
use protolane_parquet::{Codec, Settings};

use crate::harness::*;
use crate::other_writers::with_footer;
use crate::random::for_each_table;
use crate::reading::wide;

fn write_with(table: &RecordBatch, properties: WriterPropertiesBuilder) -> Bytes {
    let mut writer = ArrowWriter::try_new(Vec::new(), table.schema(), Some(properties.build())).unwrap();
    writer.write(table).unwrap();
    writer.into_inner().unwrap().into()
}

/// Any version, codec and page size, and for each leaf any encoding, with or without a dictionary before it.
fn any_properties(rng: &mut Rng, table: &RecordBatch, settings: &Settings) -> WriterPropertiesBuilder {
    use Encoding::*;
    let codecs = [Compression::UNCOMPRESSED, Compression::SNAPPY, Compression::ZSTD(Default::default())];
    let mut properties = WriterProperties::builder()
        .set_writer_version(if rng.bool() { WriterVersion::PARQUET_1_0 } else { WriterVersion::PARQUET_2_0 })
        .set_max_row_group_row_count(Some(settings.group_rows))
        .set_data_page_row_count_limit(settings.page_rows)
        .set_write_batch_size(settings.page_rows.min(64))
        .set_dictionary_page_size_limit(rng.choice([100, 2000, 1 << 20]).unwrap());
    if rng.bool() {
        properties = properties.set_statistics_enabled(EnabledStatistics::None).set_offset_index_disabled(true);
    }
    for leaf in ArrowSchemaConverter::new().convert(&table.schema()).unwrap().columns() {
        let encodings = match leaf.physical_type() {
            Type::BOOLEAN => &[PLAIN, RLE][..],
            Type::INT32 | Type::INT64 => &[PLAIN, DELTA_BINARY_PACKED, BYTE_STREAM_SPLIT],
            Type::BYTE_ARRAY => &[PLAIN, DELTA_LENGTH_BYTE_ARRAY, DELTA_BYTE_ARRAY],
            _ => &[PLAIN, BYTE_STREAM_SPLIT],
        };
        properties = properties
            .set_column_encoding(leaf.path().clone(), *rng.choice(encodings).unwrap())
            .set_column_dictionary_enabled(leaf.path().clone(), rng.bool())
            .set_column_compression(leaf.path().clone(), rng.choice(codecs).unwrap());
    }
    properties
}

/// All rows, which must be valid Arrow, and the columns that were left to the host.
fn on_gpu(plan: &Arc<Plan>, stream: &Stream) -> Result<(RecordBatch, Vec<String>), ReadError> {
    assert_ne!(plan.file().index_state(), IndexState::Valid);
    let (mut reader, mut batches) = (GpuReader::new(plan.clone(), stream)?, Vec::new());
    while let Some(rows) = reader.next_ready() {
        batches.push(download(&rows?, stream));
    }
    let host_columns = reader.host_columns().into_iter().map(String::from).collect();
    Ok((concat_batches(plan.schema(), &batches).unwrap(), host_columns))
}

fn on_host(plan: &Arc<Plan>) -> Result<RecordBatch, ReadError> {
    let batches = HostReader::new(plan.clone()).collect::<Result<Vec<_>, _>>()?;
    Ok(concat_batches(plan.schema(), &batches).unwrap())
}

/// Gives the columns that were left to the host.
fn assert_gives(plan: &Arc<Plan>, table: &RecordBatch) -> Vec<String> {
    let (read, host_columns) = on_gpu(plan, &Stream::for_tests()).unwrap();
    assert_equal(&read, table);
    host_columns
}

fn has_host_type(data_type: &DataType) -> bool {
    use DataType::*;
    match data_type {
        Struct(fields) => fields.iter().any(|field| has_host_type(field.data_type())),
        List(item) | LargeList(item) | Map(item, _) => has_host_type(item.data_type()),
        other => matches!(other, Null | Float16 | FixedSizeBinary(_) | Decimal128(..) | Utf8View | BinaryView),
    }
}

fn columns_of_host_types(table: &RecordBatch) -> Vec<String> {
    let fields = table.schema_ref().fields().iter();
    fields
        .filter(|field| table.num_rows() > 0 && has_host_type(field.data_type()))
        .map(|own| own.name().clone())
        .collect()
}

#[test]
fn random_tables_of_arrow_rs_are_read_whole_and_in_any_range() {
    for_each_table(|rng, table, settings| {
        let file = write_with(table, any_properties(rng, table, settings));
        assert_eq!(assert_gives(&plan(&file, &Request::default()), table), columns_of_host_types(table));

        let start = rng.usize(0..=table.num_rows());
        let part = table.slice(start, rng.usize(0..=table.num_rows() - start));
        let bytes =
            plan(&file, &Request::default()).describe().iter().map(|batch| batch.output_bytes).max().unwrap_or(0);
        let request = Request {
            rows: Some(start as u64..(start + part.num_rows()) as u64),
            batch_bytes: Some(bytes / rng.usize(1..12) + 200),
            load_bytes: Some(bytes * 3 / 4 + 20_000),
            ..Request::default()
        };
        assert_eq!(assert_gives(&plan(&file, &request), &part), columns_of_host_types(&part));
    });
}

#[test]
fn a_row_group_is_read_in_loads_that_fit_the_budget() {
    let table = wide(2, 12_000);
    for (version, has_offset_index) in
        [(WriterVersion::PARQUET_1_0, false), (WriterVersion::PARQUET_1_0, true), (WriterVersion::PARQUET_2_0, false)]
    {
        let properties = WriterProperties::builder().set_writer_version(version).set_data_page_row_count_limit(300);
        let properties = properties.set_statistics_enabled(EnabledStatistics::Chunk).set_write_batch_size(100);
        let file = write_with(&table, properties.set_offset_index_disabled(!has_offset_index));
        let budget = 400_000;
        let plan = plan(&file, &Request { memory_budget: Some(budget), ..Request::default() });
        assert!(plan.peak_bytes() <= budget && plan.describe().len() > 5);
        let (read, host_columns) = on_gpu(&plan, &Stream::for_tests().limited(budget)).unwrap();
        assert_equal(&read, &table);
        assert_eq!(host_columns, [""; 0]);
    }
}

#[test]
fn pages_that_do_not_fit_are_left_to_the_host() {
    let table = wide(1, 20_000);
    let file = write_with(&table, WriterProperties::builder().set_dictionary_enabled(false));
    assert_eq!(
        assert_gives(&plan(&file, &Request { memory_budget: Some(200_000), ..Request::default() }), &table),
        ["c0"]
    );

    let small_batches = plan(&file, &Request { batch_bytes: Some(20_000), ..Request::default() });
    let (read, host_columns) = on_gpu(&small_batches, &Stream::for_tests().limited(100_000)).unwrap();
    assert_equal(&read, &table);
    assert_eq!(host_columns, ["c0"]);
}

#[test]
fn other_codecs_go_to_the_host_by_column() {
    let table = wide(3, 500);
    let path = ArrowSchemaConverter::new().convert(&table.schema()).unwrap().column(1).path().clone();
    let file = write_with(&table, WriterProperties::builder().set_column_compression(path, Compression::LZ4_RAW));
    assert_eq!(assert_gives(&plan(&file, &Request::default()), &table), ["c1"]);

    let stream = Stream::for_tests();
    let kept = ParquetFile::open(Arc::new(file)).unwrap().kept_on(&stream).unwrap();
    let (read, host_columns) = on_gpu(&Arc::new(Plan::new(&kept, &Request::default()).unwrap()), &stream).unwrap();
    assert_equal(&read, &table);
    assert_eq!(host_columns, ["c1"]);
}

#[test]
fn a_load_takes_one_wait_and_the_same_launches_for_any_columns_and_row_groups() {
    let launches = [(1, 1), (40, 1), (3, 9)].map(|(columns, groups)| {
        let properties = WriterProperties::builder().set_max_row_group_row_count(Some(90 / groups));
        let plan = plan(&write_with(&wide(columns, 90), properties), &Request::default());
        let stream = Stream::for_tests();
        let queued: Vec<_> = GpuReader::new(plan, &stream).unwrap().map(Result::unwrap).collect();
        assert_eq!((queued.len(), stream.usage().waits), (groups, 1));
        stream.usage().launches - 2 * groups as u64
    });
    assert_eq!(launches, [launches[0]; 3]);
}

fn one_column(column: impl Array + 'static) -> RecordBatch {
    RecordBatch::try_from_iter([("v", Arc::new(column) as ArrayRef)]).unwrap()
}

#[test]
fn strings_that_look_like_lengths_are_found_in_large_pages() {
    let mut rng = Rng::with_seed(1);
    let kinds: [fn(&mut Rng) -> Vec<u8>; 5] = [
        |_| Vec::new(),
        |rng| vec![0; rng.usize(0..40)],
        |rng| (0..rng.usize(0..30)).flat_map(|_| [1, 0, 0, 0, 7]).collect(),
        |rng| vec![rng.u8(0..3); 12],
        |rng| vec![b'x'; if rng.u32(0..1000) == 0 { 50_000 } else { 2 }],
    ];
    for kind in kinds {
        let table = one_column(BinaryArray::from_iter_values((0..3000).map(|_| kind(&mut rng))));
        for has_dictionary in [false, true] {
            let file = write_with(&table, WriterProperties::builder().set_dictionary_enabled(has_dictionary));
            assert_eq!(assert_gives(&plan(&file, &Request::default()), &table), [""; 0]);
        }
    }
}

#[test]
fn required_fields_below_a_null_struct_in_a_list_are_valid_arrow() {
    let wrap = |name: &str, child: ArrayRef, nulls: Option<Vec<bool>>| -> ArrayRef {
        let field = Field::new(name, child.data_type().clone(), false);
        Arc::new(StructArray::new(vec![field].into(), vec![child], nulls.map(Into::into)))
    };
    let inner = wrap("b", wrap("c", Arc::new(StringArray::from(vec!["x", "", "z"])), None), None);
    let items = wrap("a", inner, Some(vec![true, false, true]));
    let item = Arc::new(Field::new("item", items.data_type().clone(), true));
    let table = one_column(ListArray::new(item, OffsetBuffer::from_lengths([2, 1]), items, None));
    for (codec, host_columns) in [(Compression::SNAPPY, vec![]), (Compression::LZ4_RAW, vec!["v"])] {
        let plan = plan(&write_with(&table, WriterProperties::builder().set_compression(codec)), &Request::default());
        let read = HostReader::new(plan.clone()).next().unwrap().unwrap();
        read.column(0).to_data().validate_full().unwrap();
        assert_equal(&read, &table);
        assert_eq!(assert_gives(&plan, &table), host_columns);
    }
}

/// `file` with each of its chunks' metadata changed.
fn with_chunks(file: &Bytes, change: impl Fn(&ColumnChunkMetaData) -> ColumnChunkMetaData) -> Bytes {
    let mut footer = ParquetMetaDataReader::new().parse_and_finish(file).unwrap().into_builder();
    let mut groups = footer.take_row_groups();
    for chunk in groups.iter_mut().flat_map(|group| group.columns_mut()) {
        *chunk = change(chunk);
    }
    with_footer(file, &footer.set_row_groups(groups).build())
}

#[test]
fn size_statistics_save_the_pass_that_sizes_shared_prefixes_and_are_not_trusted() {
    let table = one_column(StringArray::from_iter_values((0..2000).map(|row| format!("{}{row}", "\u{e9}".repeat(40)))));
    let properties = WriterProperties::builder().set_dictionary_enabled(false).set_encoding(Encoding::DELTA_BYTE_ARRAY);
    let file = write_with(&table, properties.set_data_page_row_count_limit(1000));
    let stating = |bytes| {
        with_chunks(&file, |chunk| {
            chunk.clone().into_builder().set_unencoded_byte_array_data_bytes(bytes).build().unwrap()
        })
    };
    for (file, waits) in [(file.clone(), 1), (stating(None), 2), (stating(Some(100_000)), 2)] {
        let (plan, stream) = (plan(&file, &Request::default()), Stream::for_tests());
        GpuReader::new(plan.clone(), &stream).unwrap().for_each(|queued| drop(queued.unwrap()));
        assert_eq!(stream.usage().waits, waits);
        assert_eq!(assert_gives(&plan, &table), [""; 0]);
    }
}

#[test]
fn text_that_is_not_utf8_is_refused() {
    let table = one_column(StringArray::from(vec!["abc", "caf\u{e9}", "xyz"]));
    for encoding in
        [None, Some(Encoding::PLAIN), Some(Encoding::DELTA_LENGTH_BYTE_ARRAY), Some(Encoding::DELTA_BYTE_ARRAY)]
    {
        let properties = WriterProperties::builder().set_statistics_enabled(EnabledStatistics::None);
        let properties = properties.set_dictionary_enabled(encoding.is_none());
        let mut file = write_with(&table, properties.set_encoding(encoding.unwrap_or(Encoding::PLAIN))).to_vec();
        let at = file.windows(3).position(|bytes| bytes == b"caf").unwrap();
        file[at + 4] = b'!';
        let error = on_gpu(&plan(&file.into(), &Request::default()), &Stream::for_tests()).unwrap_err();
        assert!(error.to_string().to_lowercase().contains("utf"), "{error}");
    }
}

#[test]
fn checksums_are_verified_and_the_rows_before_a_fault_are_given() {
    let table = wide(2, 300);
    for codec in [Codec::Uncompressed, Codec::Snappy, Codec::Zstd] {
        let mut file = write(&table, &Settings { codec, ..settings(200, 50) }, 300).to_vec();
        let index = file.windows(4).rposition(|bytes| bytes == b"PLDX").unwrap();
        file[index + 9] ^= 1;
        assert_eq!(assert_gives(&plan(&file.clone().into(), &Request::default()), &table), [""; 0]);

        let (start, length) = open(&file.clone().into()).metadata().row_group(1).column(1).byte_range();
        file[(start + length) as usize - 2] ^= 4;
        let mut reader = GpuReader::new(plan(&file.into(), &Request::default()), &Stream::for_tests()).unwrap();
        assert_eq!(reader.next_ready().unwrap().unwrap().len, 200);
        let error = reader.next_ready().unwrap().unwrap_err();
        assert!(error.to_string().contains("checksum"), "{error}");
    }
}

/// Without checksums, damage may give other values. They must then be those that the host's reader finds.
#[test]
fn damaged_pages_give_an_error_or_what_the_host_reads() {
    let (mut refused, mut changed) = (0, 0);
    for_each_table(|rng, table, settings| {
        let table = table.slice(0, table.num_rows().min(300));
        let file = write_with(&table, any_properties(rng, &table, settings));
        let metadata = open(&file).metadata().clone();
        let chunks: Vec<_> = metadata.row_groups().iter().flat_map(|group| group.columns()).collect();
        for _ in 0..if chunks.is_empty() { 0 } else { 10 } {
            let (chunk, mut bytes) = (*rng.choice(&chunks).unwrap(), file.to_vec());
            let (start, length) = chunk.byte_range();
            let first = if rng.bool() { start } else { chunk.data_page_offset() as u64 };
            let reach = rng.choice([40, 100, 1 << 20]).unwrap();
            let at = rng.u64(first..(start + length).min(first + reach)) as usize;
            bytes[at] = rng.choice([bytes[at] ^ 1 << (at % 8), bytes[at].wrapping_add(1), 0, 0xff]).unwrap();
            let plan = plan(&bytes.into(), &Request { load_bytes: Some(1 << 20), ..Request::default() });
            println!("byte {at} in {}", chunk.column_path());
            match (on_gpu(&plan, &Stream::for_tests()), on_host(&plan)) {
                (Ok((read, _)), Ok(expected)) => {
                    assert_equal(&read, &expected);
                    changed += usize::from(read.columns() != table.columns());
                }
                // Kernels do not need all that a header says.
                (Ok((read, _)), Err(_)) => assert_equal(&read, &table),
                (Err(error), on_host) => {
                    assert!(matches!(error, ReadError::File(_)) && on_host.is_err(), "{error}");
                    refused += 1;
                }
            }
        }
    });
    assert!(refused > 30 && changed > 10, "{refused} and {changed}");
}

/// A missing encoding would be taken for 0, which is plain.
#[test]
fn a_page_header_that_lacks_its_encoding_is_refused() {
    let table = RecordBatch::try_from_iter([("a", Arc::new(Int64Array::from_iter_values(1..40)) as ArrayRef)]).unwrap();
    for version in [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0] {
        let properties = WriterProperties::builder().set_writer_version(version).set_dictionary_enabled(false);
        let mut bytes = write_with(&table, properties.set_encoding(Encoding::BYTE_STREAM_SPLIT)).to_vec();
        // The encoding is the first integer field that holds 9. It becomes a field of one byte.
        let at = bytes.windows(2).position(|pair| pair == [0x15, 0x12]).unwrap();
        bytes[at..at + 2].copy_from_slice(&[0x13, 0x7f]);
        let plan = plan(&bytes.into(), &Request::default());
        assert!(on_host(&plan).is_err());
        assert!(matches!(on_gpu(&plan, &Stream::for_tests()), Err(ReadError::File(_))));
    }
}

fn parquet_files(folder: &Path) -> Vec<PathBuf> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = paths.filter(|path| path.extension().is_some_and(|own| own == "parquet")).collect();
    files.sort();
    assert!(!files.is_empty(), "{} has no Parquet files", folder.display());
    files
}

/// The GPU must read what the host does, and leave it only the columns of its own types and codecs.
fn assert_files_are_read(folder: &Path) {
    for path in parquet_files(folder) {
        println!("{}", path.display());
        let file = Bytes::from(std::fs::read(path).unwrap());
        let whole = plan(&file, &Request::default());
        let (table, metadata) = (on_host(&whole).unwrap(), open(&file).metadata().clone());
        let mut expected = columns_of_host_types(&table);
        for chunk in metadata.row_groups().iter().flat_map(|group| group.columns()) {
            let has_codec =
                matches!(chunk.compression(), Compression::UNCOMPRESSED | Compression::SNAPPY | Compression::ZSTD(_));
            if !has_codec || chunk.column_type() == Type::INT96 {
                expected.push(chunk.column_path().parts()[0].clone());
            }
        }
        let names = table.schema_ref().fields().iter().map(|field| field.name().clone());
        let expected: Vec<String> = names.filter(|name| expected.contains(name)).collect();
        assert_eq!(assert_gives(&whole, &table), expected);

        let rows = table.num_rows() / 3..table.num_rows() - table.num_rows() / 4;
        let part = plan(&file, &Request { rows: Some(rows.start as u64..rows.end as u64), ..Request::default() });
        assert_eq!(assert_gives(&part, &table.slice(rows.start, rows.len())), expected);
    }
}

#[test]
#[ignore = "needs the public data; set PROTOLANE_CORPUS and run with --ignored"]
fn public_data_of_other_writers_is_read() {
    assert_files_are_read(&Path::new(&std::env::var_os("PROTOLANE_CORPUS").unwrap()).join("parquet-testing"));
}

#[test]
#[ignore = "needs the folder that tests/writers.py makes; set PROTOLANE_WRITERS and run with --ignored"]
fn random_tables_of_pyarrow_duckdb_and_polars_are_read() {
    assert_files_are_read(Path::new(&std::env::var_os("PROTOLANE_WRITERS").unwrap()));
}
