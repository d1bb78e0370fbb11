//! Files that exist already: those of earlier releases, and those of other writers.

use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::builder::{BooleanBuilder, ListBuilder, MapBuilder, StringBuilder};
use arrow_array::*;
use bytes::Bytes;
use protolane_parquet::read::{IndexState, Request};
use protolane_parquet::{Codec, Settings};

use crate::harness::*;

/// What version1.parquet holds. It has every encoding, and sections with several tiles and fragments.
fn version_1_table() -> RecordBatch {
    let (rows, scramble) = (0..9000u64, |row: u64| row.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40);
    let (mut flags, mut tags) =
        (ListBuilder::new(BooleanBuilder::new()), MapBuilder::new(None, StringBuilder::new(), StringBuilder::new()));
    for row in rows.clone() {
        flags.append_option((row % 11 > 0).then(|| (0..row % 3).map(|item| Some(item == row % 2))));
        for key in 0..row % 4 / 2 {
            tags.keys().append_value(format!("k{key}"));
            tags.values().append_option((row % 5 > 0).then(|| format!("\u{e9}{}", scramble(row) % 20)));
        }
        tags.append(true).unwrap();
    }
    let columns: [(&str, ArrayRef); 6] = [
        ("id", Arc::new(UInt64Array::from_iter_values(rows.clone().map(|row| row * 3 + row % 2)))),
        (
            "name",
            Arc::new(StringArray::from_iter(
                rows.clone().map(|row| (row % 9 == 0).then(|| format!("{row:x}{}", "-".repeat(90)))),
            )),
        ),
        ("score", Arc::new(Float32Array::from_iter(rows.clone().map(|row| (row % 50 == 0).then_some(row as f32))))),
        ("price", Arc::new(Decimal128Array::from_iter_values(rows.map(|row| (row / 1000).into())))),
        ("flags", Arc::new(flags.finish())),
        ("tags", Arc::new(tags.finish())),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

#[test]
fn a_version_1_file_opens_with_its_index() {
    let file = Bytes::from(&include_bytes!("version1.parquet")[..]);
    for batch_bytes in [None, Some(1)] {
        let plan = plan(&file, &Request { batch_bytes, ..Request::default() });
        assert_eq!(plan.file().index_state(), IndexState::Valid);
        assert_reads(&plan, &version_1_table());
    }
}

/// Among the public files, only `INT96` columns come from arrow-rs in nanoseconds.
fn with_int96_in_micros(table: &RecordBatch) -> RecordBatch {
    let mut columns = Vec::new();
    for (field, column) in table.schema_ref().fields().iter().zip(table.columns()) {
        let column: ArrayRef = match column.as_any().downcast_ref::<TimestampNanosecondArray>() {
            Some(times) => {
                Arc::new(times.unary::<_, types::TimestampMicrosecondType>(|ns| ns / 1000).with_timezone("UTC"))
            }
            None => column.clone(),
        };
        columns.push((field.name(), column, field.is_nullable()));
    }
    RecordBatch::try_from_iter_with_nullable(columns).unwrap()
}

#[test]
#[ignore = "needs PROTOLANE_CORPUS; run with --ignored"]
fn public_data_from_other_writers_is_read_before_and_after_a_rewrite() {
    let folder = PathBuf::from(std::env::var_os("PROTOLANE_CORPUS").unwrap()).join("parquet-testing");
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let paths: Vec<_> = paths.filter(|path| path.extension().is_some_and(|extension| extension == "parquet")).collect();
    assert!(paths.len() > 20);
    for path in paths {
        println!("{}", path.display());
        let file = Bytes::from(std::fs::read(path).unwrap());
        let table = with_int96_in_micros(&by_arrow_rs(&file));
        assert_reads(&plan(&file, &Request::default()), &table);
        let rewritten =
            plan(&write(&table, &Settings { codec: Codec::Snappy, ..settings(1000, 300) }, 500), &Request::default());
        assert_eq!(rewritten.file().index_state(), IndexState::Valid);
        assert_reads(&rewritten, &table);
    }
}
