//! Writes a table with both encoders, and checks the files against each other and against arrow-rs.

use std::io::Write;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchReader, StructArray};
use arrow_select::concat::concat_batches;
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::file::metadata::PageIndexPolicy;
use protolane_cuda::{DeviceArray, Stream};
use protolane_parquet::inspect::{FileReport, inspect};
use protolane_parquet::read::{GpuReader, HostReader, ParquetFile, Plan, Request};
use protolane_parquet::{Codec, Column, Settings, Writer};

pub fn settings(group_rows: usize, page_rows: usize) -> Settings {
    Settings { codec: Codec::Uncompressed, deltas: true, group_rows, page_rows, ..Settings::default() }
}

pub fn write(table: &RecordBatch, settings: &Settings, batch_rows: usize) -> Bytes {
    write_on(None, table, settings, batch_rows)
}

pub fn write_on_gpu(table: &RecordBatch, settings: &Settings, batch_rows: usize) -> Bytes {
    write_on(Some(&Stream::for_tests()), table, settings, batch_rows)
}

/// Writes `table` in batches of `batch_rows`. For the GPU, every second batch is in device memory already.
pub fn write_on(stream: Option<&Stream>, table: &RecordBatch, settings: &Settings, batch_rows: usize) -> Bytes {
    let mut writer = Writer::new(Vec::new(), table.schema(), settings.clone(), stream.cloned()).unwrap();
    for (index, start) in (0..table.num_rows()).step_by(batch_rows).enumerate() {
        let len = batch_rows.min(table.num_rows() - start);
        let columns = table.columns().iter().map(|column| match stream.filter(|_| index % 2 == 1) {
            Some(stream) => {
                let whole = DeviceArray::upload(stream, &column.to_data()).unwrap();
                Column::Device(DeviceArray { offset: whole.offset + start, len, ..whole }, stream.clone())
            }
            None => Column::Host(column.slice(start, len)),
        });
        writer.write(&columns.collect::<Vec<_>>()).unwrap();
    }
    writer.finish().unwrap().into()
}

/// A reader that uses the page indexes and verifies checksums.
pub fn open(file: &Bytes) -> ParquetRecordBatchReaderBuilder<Bytes> {
    let options = ArrowReaderOptions::new().with_page_index_policy(PageIndexPolicy::Optional);
    ParquetRecordBatchReaderBuilder::try_new_with_options(file.clone(), options).unwrap()
}

pub fn by_arrow_rs(file: &Bytes) -> RecordBatch {
    let reader = open(file).with_batch_size(1 << 20).build().unwrap();
    concat_batches(&reader.schema(), &reader.map(Result::unwrap).collect::<Vec<_>>()).unwrap()
}

pub fn plan(file: &Bytes, request: &Request) -> Arc<Plan> {
    Arc::new(Plan::new(&ParquetFile::open(Arc::new(file.clone())).unwrap(), request).unwrap())
}

/// A host copy of a batch, which must be valid Arrow.
pub fn download(rows: &DeviceArray, stream: &Stream) -> RecordBatch {
    let data = rows.download(stream).unwrap();
    data.validate_full().unwrap();
    StructArray::from(data).into()
}

/// Both readers must give `table`.
pub fn assert_reads(plan: &Arc<Plan>, table: &RecordBatch) {
    let stream = Stream::for_tests();
    let mut reader = GpuReader::new(plan.clone(), &stream).unwrap();
    let on_gpu: Vec<_> =
        std::iter::from_fn(|| reader.next_ready()).map(|rows| download(&rows.unwrap(), &stream)).collect();
    for batches in [on_gpu, HostReader::new(plan.clone()).map(Result::unwrap).collect()] {
        assert!(
            batches
                .iter()
                .map(RecordBatch::num_rows)
                .eq(plan.describe().iter().map(|batch| batch.rows.clone().count()))
        );
        let end = batches.iter().fold(0, |start, batch| {
            assert_equal(batch, &table.slice(start, batch.num_rows()));
            start + batch.num_rows()
        });
        assert_eq!(end, table.num_rows());
    }
}

pub fn assert_holds(file: &Bytes, table: &RecordBatch) {
    assert_equal(&by_arrow_rs(file), table);
}

pub fn assert_equal(read: &RecordBatch, table: &RecordBatch) {
    assert_eq!((read.num_rows(), read.num_columns()), (table.num_rows(), table.num_columns()));
    for (index, field) in table.schema().fields().iter().enumerate() {
        assert!(read.column(index) == table.column(index), "{field} differs");
    }
}

/// The uncompressed file, which must be the same from both encoders and hold the table.
pub fn write_everywhere(table: &RecordBatch, settings: &Settings) -> Bytes {
    let rows = table.num_rows().max(1);
    let file = write(table, settings, rows);
    assert_holds(&file, table);
    assert!(write_on_gpu(table, settings, rows.div_ceil(3)) == file, "the GPU's file differs");
    file
}

pub fn report(file: &Bytes) -> FileReport {
    let mut copy = tempfile::tempfile().unwrap();
    copy.write_all(file).unwrap();
    inspect(copy).unwrap()
}
