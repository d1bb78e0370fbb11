//! Writing when memory is short, and in the background.

use arrow_array::RecordBatch;
use protolane_cuda::{DeviceError, Stream};
use protolane_parquet::read::{IndexState, Request};
use protolane_parquet::{Column, Settings, Workers, WriteError, Writer};

use crate::harness::*;
use crate::reading::wide;

fn try_write(table: &RecordBatch, settings: Settings) -> Result<(Vec<u8>, bool), WriteError> {
    let mut writer = Writer::new(Vec::new(), table.schema(), settings)?;
    for start in (0..table.num_rows()).step_by(250) {
        writer.write(&table.slice(start, 250).columns().iter().cloned().map(Column::Host).collect::<Vec<_>>())?;
    }
    writer.finish()
}

#[test]
fn wherever_the_device_runs_out_the_file_is_the_same_or_the_error_is_clear() {
    let (table, settings) = (wide(3, 2000), settings(600, 200));
    let (expected, mut outcomes) = (write(&table, &settings, 2000), Vec::new());
    for bytes in (0..26).map(|step| (200.0 * 1.6f64.powi(step)) as usize) {
        let cramped = || Settings { stream: Some(Stream::for_tests().limited(bytes)), ..settings.clone() };
        let (file, is_on_gpu) = try_write(&table, Settings { may_leave_gpu: true, ..cramped() }).unwrap();
        assert!(file == expected, "with {bytes} bytes");
        outcomes.push(is_on_gpu);
        match try_write(&table, cramped()) {
            Ok((file, is_on_gpu)) => assert!(is_on_gpu && file == expected, "with {bytes} bytes"),
            Err(error) => assert!(matches!(error, WriteError::Device(DeviceError::OutOfMemory(_))), "{error}"),
        }
    }
    assert_eq!((outcomes.first(), outcomes.last()), (Some(&false), Some(&true)));
}

#[test]
fn workers_do_not_change_the_file() {
    let (table, settings) = (wide(30, 2000), settings(90, 40));
    let expected = write_everywhere(&table, &settings);
    for workers in [Workers::Shared(None), Workers::Own(3)] {
        assert!(write(&table, &Settings { workers, ..settings.clone() }, 70) == expected);
    }
}

#[test]
fn metadata_that_leaves_memory_early_still_describes_the_file() {
    let table = wide(4, 2000);
    let file = write(&table, &Settings { memory: Some(400_000), ..settings(50, 20) }, 300);
    let metadata = open(&file).metadata().clone();
    let first_index = metadata.row_group(0).column(0).offset_index_offset().unwrap();
    assert!(first_index < metadata.row_group(39).column(0).data_page_offset(), "the page indexes were held to the end");
    assert_holds(&file, &table);
    let plan = plan(&file, &Request::default());
    assert_eq!(plan.file().index_state(), IndexState::Valid);
    assert_reads(&plan, &table);
}
