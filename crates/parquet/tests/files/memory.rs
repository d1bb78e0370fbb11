//! Writing when memory is short.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, Int32Array, RecordBatch, StructArray};
use protolane_cuda::{DeviceArray, DeviceError, Stream};
use protolane_parquet::{Column, Settings, WriteError, Writer};

use crate::harness::*;
use crate::random::for_each_table;
use crate::reading::wide;

fn try_write(table: &RecordBatch, settings: Settings, stream: Stream) -> Result<Vec<u8>, WriteError> {
    let mut writer = Writer::new(Vec::new(), table.schema(), settings, Some(stream))?;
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
        let outcome = try_write(&table, settings.clone(), Stream::for_tests().limited(bytes));
        outcomes.push(outcome.is_ok());
        match outcome {
            Ok(file) => assert!(file == expected, "with {bytes} bytes"),
            Err(error) => assert!(error.is_out_of_memory(), "{error}"),
        }
    }
    assert_eq!((outcomes.first(), outcomes.last()), (Some(&false), Some(&true)));
}

#[test]
fn metadata_that_waits_on_disk_gives_the_same_file() {
    for_each_table(|_, table, settings| {
        let (table, settings) =
            (table.slice(0, table.num_rows().min(300)), Settings { group_rows: 1, ..settings.clone() });
        let limited = write(&table, &Settings { memory: Some(1 << 20), ..settings.clone() }, 100);
        let plain = write(&table, &settings, 100);
        // The footers differ only in deprecated copies of some bounds, which parsing drops.
        let footer_bytes = u32::from_le_bytes(plain[plain.len() - 8..][..4].try_into().unwrap()) as usize;
        assert!(limited.starts_with(&plain[..plain.len() - 8 - footer_bytes]));
        let [limited_groups, plain_groups] =
            [&limited, &plain].map(|file| format!("{:?}", open(file).metadata().row_groups()));
        assert!(limited_groups == plain_groups);
        assert_holds(&limited, &table);
    });
}

#[test]
fn ordinals_past_sixteen_bits_survive_the_disk() {
    let ids: ArrayRef = Arc::new(Int32Array::from_iter_values(0..33_600));
    let table = RecordBatch::try_from_iter([("id", ids)]).unwrap();
    let [limited, plain] =
        [Some(1 << 20), None].map(|memory| write(&table, &Settings { memory, ..settings(1, 1) }, 500));
    assert!(limited == plain);
}

#[test]
fn a_write_that_fails_after_taking_its_rows_ends_the_file() {
    let table = wide(3, 250);
    let columns: Vec<_> = table.columns().iter().cloned().map(Column::Host).collect();
    let (stream, room) =
        (Stream::for_tests().limited(1 << 24), DeviceArray::room(&StructArray::from(table.clone()).to_data()));
    let settings = Settings { memory: Some(8 * room), ..settings(250, 250) };
    let mut writer = Writer::new(Vec::new(), table.schema(), settings, Some(stream.clone())).unwrap();
    let hoard = stream.allocate((1 << 24) - room - (24 << 10)).unwrap();
    assert!(matches!(writer.write(&columns), Err(WriteError::Device(DeviceError::OutOfMemory(_)))));
    drop(hoard);
    assert!(writer.write(&columns).unwrap_err().to_string().contains("an earlier write failed"));
    assert!(writer.finish().is_err());
}
