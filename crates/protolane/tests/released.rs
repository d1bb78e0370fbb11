//! The interface of release 0.1.0, as a program outside the crate uses it. Additions need no change here, and a change
//! that needs one breaks such programs: leave this file as it is.

#![allow(clippy::type_complexity, reason = "signatures are spelled out")]

use std::ffi::c_void;
use std::fmt::{Debug, Display};
use std::ops::Range;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{Array, ArrayRef, BinaryArray, Int32Array, LargeBinaryArray, RecordBatch, StructArray};
use arrow_schema::{DataType, Fields, SchemaRef};
use protolane::{
    Any, ArraySize, BadRow, Batch, BatchPlan, Batches, Compression, Decoder, DecoderBuilder, Defaults, Device, Dialect,
    Encoder, EncoderBuilder, Engine, Enums, Envelope, Error, ErrorKind, Framing, Gpu, GpuArray, GpuBatches, GpuBuffer,
    GpuInfo, HostBatches, IndexState, Maps, OnError, Output, PackedRows, ParquetFile, ParquetOptions, ParquetWriter,
    QueuedBatch, QueuedBatches, ReadOptions, ReadPlan, Result, Rows, Scan, ScanBuilder, ScanHandle, Schema, Stats,
    Step, StepKind, TimeUnit,
};

/// Compiles only if each of the types has all of the traits.
macro_rules! have {
    ([$($type:ty),+]: $($bounds:tt)+) => {{
        fn check<T: $($bounds)+>() {}
        $(check::<$type>();)+
    }};
}

// The compiler checks the constants below.

const _TRAITS: fn() = || {
    have!([Any, Compression, Defaults, Device, Dialect, Engine, Enums, Envelope, Maps, OnError, TimeUnit]:
        Copy + Debug + Default + Eq + FromStr<Err = String> + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);
    have!([ErrorKind, Framing, IndexState, StepKind]:
        Copy + Debug + Eq + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);
    have!([Framing]: FromStr<Err = String>);
    have!([BadRow, Device, Error, Framing, IndexState]: Display);
    have!([Error]: std::error::Error + 'static);
    have!([ArraySize, BadRow, Step]: Eq);
    have!([ParquetOptions, ReadOptions, ScanBuilder, Stats]: Default);
    have!([ArraySize, BadRow, BatchPlan, Error, GpuInfo, ReadOptions, ScanHandle, Schema, Stats, Step]:
        Clone + Debug + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);
    have!([
        Batch<StructArray>, Batch<GpuArray>, Decoder, DecoderBuilder, Encoder, EncoderBuilder, Gpu, GpuArray, GpuBuffer,
        Output, PackedRows, ParquetFile, ParquetOptions, ReadPlan, ScanBuilder
    ]: Clone + Debug + Send + Sync + Unpin);
    have!([Batch<u8>, EncoderBuilder]: UnwindSafe + RefUnwindSafe);
    have!([Rows<'static>]: Copy + Debug + Send + Sync + Unpin);
    have!([Rows<'static>]: From<&'static BinaryArray> + From<&'static dyn Array> + From<&'static GpuArray>);
    have!([
        Batches<StructArray>, Batches<GpuArray>, GpuBatches, HostBatches, ParquetWriter<Vec<u8>>, QueuedBatch,
        QueuedBatches, Scan
    ]: Debug + Send + Unpin + 'static);
    have!([Batches<StructArray>, Batches<GpuArray>, QueuedBatch]: Sync);
    have!([Batches<StructArray>]: Iterator<Item = Result<Batch<StructArray>>>);
    have!([Batches<GpuArray>]: Iterator<Item = Result<Batch<GpuArray>>>);
    have!([HostBatches, Scan]: Iterator<Item = std::result::Result<RecordBatch, Error>>);
    have!([GpuBatches]: Iterator<Item = Result<GpuArray>>);
    have!([QueuedBatches]: Iterator<Item = Result<QueuedBatch>>);
};

const _DECODING: fn() = || {
    let _: fn(PathBuf) -> Result<Schema> = Schema::from_file;
    let _: fn(&'static str, Vec<&'static str>) -> Result<Schema> = Schema::from_file_with_includes;
    let _: fn(&str) -> Result<Schema> = Schema::from_source;
    let _: fn(&[u8]) -> Result<Schema> = Schema::from_descriptor_set;
    let _: fn(&Schema) -> &[u8] = Schema::descriptor_set;

    type Setter<T> = fn(DecoderBuilder, T) -> DecoderBuilder;
    let _: Setter<&'static str> = DecoderBuilder::message;
    let _: Setter<Vec<&'static str>> = DecoderBuilder::select;
    let _: Setter<Dialect> = DecoderBuilder::dialect;
    let _: Setter<OnError> = DecoderBuilder::on_error;
    let _: Setter<Envelope> = DecoderBuilder::envelope;
    let _: Setter<Enums> = DecoderBuilder::enums;
    let _: Setter<Defaults> = DecoderBuilder::defaults;
    let _: Setter<Maps> = DecoderBuilder::maps;
    let _: Setter<TimeUnit> = DecoderBuilder::time_unit;
    let _: Setter<u32> = DecoderBuilder::max_recursion;
    let _: Setter<Any> = DecoderBuilder::any;
    let _: fn(DecoderBuilder, &'static str, String) -> DecoderBuilder = DecoderBuilder::spark_option;
    let _: Setter<&'static str> = DecoderBuilder::spark_version;
    let _: Setter<Device> = DecoderBuilder::device;
    let _: Setter<Gpu> = DecoderBuilder::gpu;
    let _: Setter<Engine> = DecoderBuilder::engine;
    let _: [Setter<usize>; 3] = [DecoderBuilder::batch_bytes, DecoderBuilder::gpu_memory, DecoderBuilder::threads];
    let _: fn(DecoderBuilder) -> Result<Decoder> = DecoderBuilder::build;

    let _: fn(&Schema) -> DecoderBuilder = Decoder::builder;
    let _: fn(&Decoder) -> &Fields = Decoder::fields;
    let _: fn(&Decoder) -> OnError = Decoder::on_error;
    let _: fn(&Decoder) -> Engine = Decoder::engine;
    let _: fn(&Decoder, Rows) -> Result<Batches<StructArray>> = |decoder, rows| decoder.decode(rows);
    let _: fn(&Decoder, Rows) -> Result<Batches<GpuArray>> = |decoder, rows| decoder.decode_to_gpu(rows);
    let _: fn(&Decoder, &[u8]) -> Option<BadRow> = Decoder::explain;
    let _: fn(&'static dyn Array) -> Rows<'static> = Rows::Host;
    let _: fn(&'static GpuArray) -> Rows<'static> = Rows::Gpu;

    let _: fn(&Batch<GpuArray>) -> &GpuArray = Batch::rows;
    let _: fn(Batch<StructArray>) -> StructArray = Batch::into_rows;
    let _: fn(&Batch<StructArray>) -> Range<usize> = Batch::input_rows;
    let _: fn(&Batch<StructArray>) -> &[usize] = Batch::bad_rows;
    let _: fn(&Batch<StructArray>) -> &Stats = Batch::stats;
};

const _ENCODING: fn() = || {
    let _: fn(&Schema) -> EncoderBuilder = Encoder::builder;
    let _: fn(EncoderBuilder, &'static str) -> EncoderBuilder = EncoderBuilder::message;
    let _: fn(EncoderBuilder, bool) -> EncoderBuilder = EncoderBuilder::ignore_extra_columns;
    let _: fn(EncoderBuilder, Engine) -> EncoderBuilder = EncoderBuilder::engine;
    let _: fn(EncoderBuilder) -> Result<Encoder> = EncoderBuilder::build;
    let _: fn(&Encoder, &RecordBatch) -> Result<LargeBinaryArray> = Encoder::encode;
    let _: fn(&Encoder) -> Engine = Encoder::engine;
    let _: fn(SchemaRef) -> Result<PackedRows> = PackedRows::new;
    let _: fn(&PackedRows, &RecordBatch) -> Result<LargeBinaryArray> = PackedRows::pack;
    let _: fn(&PackedRows, &dyn Array) -> Result<RecordBatch> = PackedRows::unpack;
};

const _SCANNING: fn() = || {
    type Setter<T> = fn(ScanBuilder, T) -> ScanBuilder;
    let _: fn(Vec<&'static str>) -> ScanBuilder = Scan::builder;
    let _: Setter<Decoder> = ScanBuilder::decoder;
    let _: Setter<Framing> = ScanBuilder::framing;
    let _: [Setter<&'static str>; 3] = [ScanBuilder::column, ScanBuilder::nest, ScanBuilder::rejects];
    let _: Setter<Vec<&'static str>> = ScanBuilder::keep;
    let _: [Setter<usize>; 2] = [ScanBuilder::max_message_size, ScanBuilder::memory_limit];
    let _: Setter<bool> = ScanBuilder::replace_rejects;
    let _: Setter<Device> = ScanBuilder::device;
    let _: Setter<u64> = ScanBuilder::limit;
    let _: fn(ScanBuilder) -> Result<Scan> = ScanBuilder::open;

    let _: fn(&Scan) -> SchemaRef = Scan::schema;
    let _: fn(&Scan) -> ScanHandle = Scan::handle;
    let _: fn(&Scan) -> Stats = Scan::stats;
    let _: fn(Scan, &mut Vec<u8>) -> Result<Stats> = |scan, borrowed| scan.write_json_lines(borrowed);
    let _: fn(Scan, &Output) -> Result<Stats> = Scan::write_to;
    let _: fn(Scan, &Encoder, &Output, Option<Framing>) -> Result<Stats> = Scan::encode_to;
    let _: fn(&ScanHandle) -> u64 = ScanHandle::bytes_read;
    let _: fn(&ScanHandle) -> Option<u64> = ScanHandle::total_bytes;
    let _: fn(&ScanHandle) = ScanHandle::cancel;

    let _: fn(&'static str) -> Output = Output::new;
    let _: fn(Output, bool) -> Output = Output::replace;
    let _: fn(Output, ParquetOptions) -> Output = Output::parquet;
};

const _PARQUET: fn() = || {
    type Setter<T> = fn(ParquetOptions, T) -> ParquetOptions;
    let _: Setter<Compression> = ParquetOptions::compression;
    let _: [Setter<usize>; 2] = [ParquetOptions::row_group_rows, ParquetOptions::page_rows];
    let _: Setter<Device> = ParquetOptions::device;
    let _: Setter<Gpu> = ParquetOptions::gpu;

    type Writer = ParquetWriter<Vec<u8>>;
    let _: fn(Vec<u8>, SchemaRef, &ParquetOptions) -> Result<Writer> = Writer::new;
    let _: fn(&mut Writer, &RecordBatch) -> Result<()> = Writer::write;
    let _: fn(&mut Writer, &GpuArray) -> Result<()> = Writer::write_gpu;
    let _: fn(Writer) -> Result<Vec<u8>> = Writer::finish;

    let _: fn(&'static str) -> Result<ParquetFile> = ParquetFile::open;
    let _: fn(Vec<u8>) -> Result<ParquetFile> = ParquetFile::from_bytes;
    let _: fn(&ParquetFile) -> SchemaRef = ParquetFile::schema;
    let _: fn(&ParquetFile) -> u64 = ParquetFile::rows;
    let _: fn(&ParquetFile) -> IndexState = ParquetFile::index_state;
    let _: fn(&ParquetFile, &Gpu) -> Result<ParquetFile> = ParquetFile::keep_on;
    let _: fn(&ParquetFile, &ReadOptions) -> Result<ReadPlan> = ParquetFile::plan;

    let _: fn(ReadOptions, Vec<&'static str>) -> ReadOptions = ReadOptions::columns;
    let _: fn(ReadOptions, Range<u64>) -> ReadOptions = ReadOptions::rows;
    let _: [fn(ReadOptions, usize) -> ReadOptions; 2] = [ReadOptions::memory_budget, ReadOptions::batch_bytes];

    let _: fn(&ReadPlan) -> SchemaRef = ReadPlan::schema;
    let _: fn(&ReadPlan) -> Vec<BatchPlan> = ReadPlan::batches;
    let _: fn(&ReadPlan) -> usize = ReadPlan::peak_bytes;
    let _: fn(&ReadPlan) -> HostBatches = ReadPlan::read;
    let _: fn(&ReadPlan, &Gpu) -> Result<GpuBatches> = ReadPlan::read_to_gpu;
    let _: fn(&ReadPlan, &Gpu) -> Result<QueuedBatches> = ReadPlan::queue_on;
    let _: fn(&QueuedBatch) -> GpuArray = QueuedBatch::rows;
    let _: fn(&QueuedBatch) -> *mut c_void = QueuedBatch::event;
    let _: fn(&QueuedBatch) -> bool = QueuedBatch::is_done;
    let _: fn(&QueuedBatch) -> Result<()> = QueuedBatch::wait;

    let _: fn(BatchPlan) -> ([usize; 3], [Range<u64>; 2], Vec<Range<u64>>, Vec<ArraySize>, Vec<Step>) = |plan| {
        let numbers = [plan.row_group, plan.output_bytes, plan.working_bytes];
        (numbers, [plan.rows, plan.decoded_rows], plan.byte_ranges, plan.arrays, plan.steps)
    };
    let _: fn(ArraySize) -> (String, [usize; 4], bool) =
        |size| (size.path, [size.len, size.validity_bytes, size.offset_bytes, size.data_bytes], size.is_exact);
    let _: fn(Step) -> (StepKind, Vec<StepKind>) = |step| (step.kind, step.after);
    use StepKind::{Assemble, Count, Decompress, Dictionary, Keys, Levels, ReadOnHost, Strings, Values, Verify};
    let _ =
        [ReadOnHost, StepKind::Send, Verify, Decompress, Levels, Dictionary, Keys, Values, Count, Strings, Assemble];
    let _ = [IndexState::Valid, IndexState::Missing, IndexState::Stale, IndexState::Damaged, IndexState::TooNew];
};

const _GPUS: fn() = || {
    let _: fn() -> Result<Vec<GpuInfo>> = Gpu::list;
    let _: fn(usize) -> Result<Gpu> = Gpu::open;
    let _: unsafe fn(usize, *mut c_void) -> Result<Gpu> = Gpu::with_stream;
    let _: fn(&Gpu) -> usize = Gpu::ordinal;
    let _: [fn(&Gpu) -> Result<()>; 2] = [Gpu::synchronize, Gpu::synchronize_device];
    let _: fn(&Gpu, &dyn Array) -> Result<GpuArray> = Gpu::upload;
    let _: fn(GpuInfo) -> (usize, String, usize, (u32, u32), Option<String>) =
        |info| (info.ordinal, info.name, info.memory, info.capability, info.problem);

    let _: unsafe fn(u64, usize, Arc<dyn std::any::Any + Send + Sync>) -> GpuBuffer = GpuBuffer::from_raw;
    let _: fn(&GpuBuffer) -> u64 = GpuBuffer::address;
    let _: fn(&GpuBuffer) -> usize = GpuBuffer::len;
    let _: fn(&GpuBuffer) -> bool = GpuBuffer::is_empty;

    let _: unsafe fn(&Gpu, DataType, usize, usize, Option<GpuBuffer>, Vec<GpuBuffer>, Vec<GpuArray>) -> GpuArray =
        GpuArray::from_parts;
    let _: fn(&GpuArray) -> &Gpu = GpuArray::gpu;
    let _: fn(&GpuArray) -> &DataType = GpuArray::data_type;
    let _: [fn(&GpuArray) -> usize; 2] = [GpuArray::len, GpuArray::offset];
    let _: fn(&GpuArray) -> bool = GpuArray::is_empty;
    let _: fn(&GpuArray) -> Option<GpuBuffer> = GpuArray::validity;
    let _: fn(&GpuArray) -> Vec<GpuBuffer> = GpuArray::buffers;
    let _: fn(&GpuArray) -> Vec<GpuArray> = GpuArray::children;
    let _: unsafe fn(&GpuArray, *mut c_void) -> Result<()> = GpuArray::export_to;
    let _: unsafe fn(*mut c_void, &DataType, Option<&Gpu>) -> Result<GpuArray> = GpuArray::import_from;
    let _: fn(&GpuArray) -> Result<ArrayRef> = GpuArray::to_host;
};

const _RESULTS: fn() = || {
    let _: fn(&Error) -> ErrorKind = Error::kind;
    let _: fn(&Error) -> Option<&BadRow> = Error::bad_row;
    use ErrorKind::{Cancelled, Data, Internal, Io, NoGpu, Usage};
    let _ = [Usage, ErrorKind::Schema, Data, Io, NoGpu, ErrorKind::Gpu, Cancelled, Internal];
    let _: fn(BadRow) -> (Option<String>, u64, Option<u64>, usize, String, String) =
        |bad| (bad.file, bad.row, bad.file_offset, bad.offset, bad.path, bad.cause);

    let stats = Stats::default();
    let _: [u64; 4] = [stats.rows, stats.bad_rows, stats.unknown_fields, stats.unknown_bytes];
    let _: [u64; 4] = [stats.times_truncated, stats.strings_repaired, stats.record_bytes, stats.output_bytes];
    let _: [u64; 3] = [stats.kernel_launches, stats.host_waits, stats.host_rows];
    let _: [u64; 2] = [stats.indexed_files, stats.unindexed_files];
    let _: [Duration; 3] = [stats.read_time, stats.decode_time, stats.write_time];
    let _: (Device, Vec<String>) = (stats.device, stats.warnings);
};

fn assert_spellings<T: FromStr<Err = String> + PartialEq + Debug>(spellings: &[(&str, T)]) {
    for (text, value) in spellings {
        assert_eq!(&text.parse::<T>().unwrap(), value);
    }
    assert!("no such choice".parse::<T>().is_err());
}

/// The first is the default.
fn assert_choices<T: FromStr<Err = String> + Default + PartialEq + Debug>(spellings: &[(&str, T)]) {
    assert_eq!(T::default(), spellings[0].1);
    assert_spellings(spellings);
}

#[test]
fn choices_keep_their_spellings_and_defaults() {
    assert_choices(&[("struct", Any::Struct), ("json", Any::Json)]);
    assert_choices(&[("snappy", Compression::Snappy), ("zstd", Compression::Zstd), ("none", Compression::None)]);
    assert_choices(&[("declared", Defaults::Declared), ("none", Defaults::None), ("all", Defaults::All)]);
    assert_choices(&[
        ("auto", Device::Auto),
        ("cpu", Device::Cpu),
        ("gpu", Device::Gpu(0)),
        ("gpu:99", Device::Gpu(99)),
    ]);
    assert_choices(&[("protobuf", Dialect::Protobuf), ("spark", Dialect::Spark)]);
    assert_choices(&[("auto", Engine::Auto), ("compiled", Engine::Compiled), ("table", Engine::Table)]);
    assert_choices(&[("name", Enums::Name), ("number", Enums::Number)]);
    assert_choices(&[("none", Envelope::None), ("confluent", Envelope::Confluent), ("skip:3", Envelope::Skip(3_u32))]);
    assert_choices(&[("map", Maps::Map), ("list", Maps::List)]);
    assert_choices(&[("fail", OnError::Fail), ("null", OnError::Null), ("skip", OnError::Skip)]);
    assert_choices(&[("us", TimeUnit::Microseconds), ("ns", TimeUnit::Nanoseconds), ("struct", TimeUnit::Struct)]);
    let framings = [
        ("delimited", Framing::Delimited),
        ("single", Framing::Single),
        ("u32be", Framing::U32Be),
        ("u32le", Framing::U32Le),
        ("grpc", Framing::Grpc),
        ("tfrecord", Framing::TfRecord),
    ];
    assert_spellings(&framings);
    for (text, framing) in framings {
        assert_eq!(framing.to_string(), text);
    }
    assert_eq!([Device::Auto, Device::Cpu, Device::Gpu(2)].map(|device| device.to_string()), ["auto", "cpu", "gpu:2"]);
}

fn schema() -> Schema {
    Schema::from_source(r#"syntax = "proto3"; message M { int32 a = 1; string s = 2; }"#).unwrap()
}

fn decoder() -> DecoderBuilder {
    Decoder::builder(&schema()).device(Device::Cpu)
}

fn numbers(values: Range<i32>) -> RecordBatch {
    RecordBatch::try_from_iter([("a", Arc::new(Int32Array::from_iter_values(values)) as ArrayRef)]).unwrap()
}

/// Writes a delimited file whose records hold these values of `a`.
fn write_records(path: &Path, values: Range<i32>) {
    let messages = Encoder::builder(&schema()).build().unwrap().encode(&numbers(values)).unwrap();
    let mut bytes = Vec::new();
    for message in messages.iter().flatten() {
        bytes.push(message.len() as u8);
        bytes.extend(message);
    }
    std::fs::write(path, bytes).unwrap();
}

fn column_a(batches: impl Iterator<Item = Result<RecordBatch>>) -> Vec<i32> {
    batches.flat_map(|batch| batch.unwrap()["a"].as_primitive::<Int32Type>().values().to_vec()).collect()
}

fn read_column_a(path: &Path) -> Vec<i32> {
    column_a(ParquetFile::open(path).unwrap().plan(&ReadOptions::default()).unwrap().read())
}

#[test]
fn arrays_are_decoded_and_bad_rows_named() {
    let rows = BinaryArray::from_vec(vec![b"\x08\x05", b"\x08\x01\x12\x01\xff", b"\x08\x07"]);
    let batch = decoder().on_error(OnError::Skip).threads(2).build().unwrap().decode(&rows).unwrap().next().unwrap();
    let batch = batch.unwrap();
    assert_eq!(batch.rows().column(0).as_primitive::<Int32Type>().values(), &[5, 7]);
    assert_eq!((batch.input_rows(), batch.bad_rows(), batch.stats().rows), (0..3, &[1][..], 2));

    let error = decoder().build().unwrap().decode(&rows).unwrap().next().unwrap().unwrap_err();
    let bad = error.bad_row().unwrap();
    assert_eq!((error.kind(), bad.row, bad.offset, bad.path.as_str()), (ErrorKind::Data, 1, 2, "s"));
}

#[test]
fn errors_keep_their_kinds() {
    let folder = tempfile::tempdir().unwrap();
    let scan = |name: &str| Scan::builder([folder.path().join(name)]).decoder(decoder().build().unwrap());
    let output = Output::new(folder.path().join("out.parquet"));
    write_records(&folder.path().join("in.bin"), 1..3);
    assert_eq!(Schema::from_source("message {").unwrap_err().kind(), ErrorKind::Schema);
    assert_eq!(decoder().select(["nope"]).build().unwrap_err().kind(), ErrorKind::Usage);
    assert_eq!(decoder().device(Device::Gpu(99)).build().unwrap_err().kind(), ErrorKind::NoGpu);
    assert_eq!(scan("missing.bin").open().unwrap_err().kind(), ErrorKind::Io);
    assert_eq!(scan("in.bin").memory_limit(1 << 20).open().unwrap_err().kind(), ErrorKind::Usage);

    let cancelled = scan("in.bin").open().unwrap();
    cancelled.handle().cancel();
    assert_eq!(cancelled.write_to(&output).unwrap_err().kind(), ErrorKind::Cancelled);
    scan("in.bin").open().unwrap().write_to(&output).unwrap();
    assert_eq!(scan("in.bin").open().unwrap().write_to(&output).unwrap_err().kind(), ErrorKind::Usage);
    assert_eq!(scan("in.bin").open().unwrap().write_to(&output.replace(true)).unwrap().rows, 2);
}

#[test]
fn files_go_to_parquet_and_back() {
    let folder = tempfile::tempdir().unwrap();
    let [input, table, again] = ["in.bin", "out.parquet", "again.bin"].map(|name| folder.path().join(name));
    write_records(&input, 1..4);
    let scan = || Scan::builder([&input]).decoder(decoder().build().unwrap());
    assert_eq!(column_a(scan().open().unwrap()), [1, 2, 3]);
    assert_eq!(scan().open().unwrap().handle().total_bytes(), Some(9));

    let mut lines = Vec::new();
    scan().limit(1).open().unwrap().write_json_lines(&mut lines).unwrap();
    assert_eq!(lines, b"{\"a\":1,\"s\":\"\"}\n");

    let stats = scan().open().unwrap().write_to(&Output::new(&table)).unwrap();
    assert_eq!((stats.rows, stats.record_bytes, stats.device), (3, 6, Device::Cpu));
    assert_eq!(stats.output_bytes, table.metadata().unwrap().len());
    assert_eq!(read_column_a(&table), [1, 2, 3]);

    let encoder = Encoder::builder(&schema()).build().unwrap();
    Scan::builder([&table]).open().unwrap().encode_to(&encoder, &Output::new(&again), None).unwrap();
    assert_eq!(std::fs::read(again).unwrap(), std::fs::read(input).unwrap());
}

#[test]
fn a_scan_that_was_partly_iterated_writes_its_remaining_rows() {
    const ROWS: i32 = 200_000;
    let folder = tempfile::tempdir().unwrap();
    let [input, output] = ["in.bin", "out.parquet"].map(|name| folder.path().join(name));
    write_records(&input, 1..ROWS + 1);
    let mut scan = Scan::builder([&input]).decoder(decoder().batch_bytes(10_000).build().unwrap()).open().unwrap();
    let mut values = column_a(scan.by_ref().take(1));
    assert!((1..ROWS as usize).contains(&values.len()), "the first batch has {} rows", values.len());
    assert_eq!(scan.write_to(&Output::new(&output)).unwrap().rows, ROWS as u64);
    values.extend(read_column_a(&output));
    assert!(values.into_iter().eq(1..ROWS + 1));
}

#[test]
fn batches_go_to_parquet_and_packed_rows_and_back() {
    let batch = numbers(0..10);
    let (mut bytes, options) = (Vec::new(), ParquetOptions::default().row_group_rows(6));
    let mut writer = ParquetWriter::new(&mut bytes, batch.schema(), &options).unwrap();
    writer.write(&batch).unwrap();
    writer.finish().unwrap();
    let file = ParquetFile::from_bytes(bytes).unwrap();
    assert_eq!((file.rows(), file.index_state()), (10, IndexState::Valid));
    let plan = file.plan(&ReadOptions::default().columns(["a"]).rows(4..8)).unwrap();
    assert_eq!(plan.batches().into_iter().map(|batch| batch.rows).collect::<Vec<_>>(), [4..6, 6..8]);
    assert_eq!(column_a(plan.read()), [4, 5, 6, 7]);

    let codec = PackedRows::new(batch.schema()).unwrap();
    assert_eq!(codec.unpack(&codec.pack(&batch).unwrap()).unwrap(), batch);
}
