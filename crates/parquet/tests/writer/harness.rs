//! Writes a table with both encoders, and checks the files against each other and against arrow-rs.

use std::io::Write;

use arrow_array::RecordBatch;
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::file::metadata::PageIndexPolicy;
use protolane_cuda::{DeviceArray, Stream};
use protolane_parquet::inspect::{FileReport, inspect};
use protolane_parquet::{Codec, Column, Settings, Writer};

pub fn settings(group_rows: usize, page_rows: usize) -> Settings {
    Settings { codec: Codec::Uncompressed, group_rows, page_rows, stream: None, discard: false }
}

pub fn on_gpu(settings: &Settings) -> Settings {
    Settings { stream: Some(Stream::for_tests()), ..settings.clone() }
}

/// Writes `table` in batches of `batch_rows`. For the GPU, every second batch is in device memory already.
pub fn write(table: &RecordBatch, settings: &Settings, batch_rows: usize) -> Bytes {
    let mut writer = Writer::new(Vec::new(), table.schema(), settings.clone()).unwrap();
    for (index, start) in (0..table.num_rows()).step_by(batch_rows).enumerate() {
        let len = batch_rows.min(table.num_rows() - start);
        let columns = table.columns().iter().map(|column| match settings.stream.as_ref().filter(|_| index % 2 == 1) {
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

pub fn assert_holds(file: &Bytes, table: &RecordBatch) {
    let batches: Vec<_> = open(file).with_batch_size(1 << 20).build().unwrap().map(Result::unwrap).collect();
    let read = arrow_select::concat::concat_batches(&table.schema(), &batches).unwrap();
    for (index, field) in table.schema().fields().iter().enumerate() {
        assert!(read.column(index) == table.column(index), "{field} differs");
    }
}

/// The uncompressed file, which must be the same from both encoders and hold the table.
pub fn write_everywhere(table: &RecordBatch, settings: &Settings) -> Bytes {
    let rows = table.num_rows().max(1);
    let file = write(table, settings, rows);
    assert_holds(&file, table);
    assert!(write(table, &on_gpu(settings), rows.div_ceil(3)) == file, "the GPU's file differs");
    file
}

pub fn report(file: &Bytes) -> FileReport {
    let mut copy = tempfile::tempfile().unwrap();
    copy.write_all(file).unwrap();
    inspect(copy).unwrap()
}
