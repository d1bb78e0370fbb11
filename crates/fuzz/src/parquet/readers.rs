//! Reads a file with the kernels, and with the `parquet` crate.

use std::sync::Arc;

use arrow_array::{RecordBatch, StructArray};
use arrow_select::concat::concat_batches;
use bytes::Bytes;
use protolane_cuda::Stream;
use protolane_parquet::read::{GpuReader, HostReader, IndexState, ParquetFile, Plan, Request};

/// One of the ways to cut a file into batches.
pub fn request(choice: u8) -> Request {
    Request {
        batch_bytes: (choice & 1 != 0).then_some(3000),
        rows: (choice & 2 != 0).then_some(13..47),
        memory_budget: (choice & 4 != 0).then_some(64 << 10),
        ..Request::default()
    }
}

/// `None` unless the file's index is used.
pub fn open(file: &Bytes) -> Option<ParquetFile> {
    ParquetFile::open(Arc::new(file.clone())).ok().filter(|file| file.index_state() == IndexState::Valid)
}

/// All rows, unless a batch is refused. Refused or not, each must be valid Arrow, and as long as planned.
pub fn on_gpu(plan: &Arc<Plan>, stream: &Stream) -> Option<RecordBatch> {
    let mut batches = Vec::new();
    for (queued, planned) in GpuReader::new(plan.clone(), stream).ok()?.zip(plan.describe()) {
        let queued = queued.ok()?;
        let rows = queued.rows.download(stream).unwrap();
        rows.validate_full().unwrap();
        assert_eq!(rows.len(), planned.rows.count());
        queued.wait().ok()?;
        batches.push(StructArray::from(rows).into());
    }
    Some(concat_batches(plan.schema(), &batches).unwrap())
}

pub fn on_host(plan: &Arc<Plan>) -> Option<RecordBatch> {
    let batches = HostReader::new(plan.clone()).collect::<Result<Vec<_>, _>>().ok()?;
    Some(concat_batches(plan.schema(), &batches).unwrap())
}

pub fn assert_equal(actual: &RecordBatch, expected: &RecordBatch) {
    assert_eq!((actual.num_rows(), actual.num_columns()), (expected.num_rows(), expected.num_columns()));
    for (actual, expected) in actual.columns().iter().zip(expected.columns()) {
        if actual != expected {
            let row =
                (0..actual.len()).find(|&row| *actual.slice(row, 1) != *expected.slice(row, 1)).unwrap_or_default();
            panic!("row {row} is {:?}, and not {:?}", actual.slice(row, 1), expected.slice(row, 1));
        }
    }
}
