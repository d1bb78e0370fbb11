//! Seeded random nested tables. `PROTOLANE_TEST_SEEDS=A..B` runs other seeds.

use std::sync::Arc;

use arrow_array::*;
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field, TimeUnit};
use bytes::Bytes;
use fastrand::Rng;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use parquet::file::statistics::Statistics;
use protolane_parquet::{Codec, Settings};

use crate::harness::{assert_holds, open, report, settings, write, write_everywhere, write_on_gpu};

/// Bits with one of the patterns that encodings care about.
fn numbers(rng: &mut Rng, len: usize) -> Vec<u64> {
    let (pattern, shift, run) = (rng.u32(0..6), rng.u32(0..64), rng.choice([1, 1, 3, 20, 500]).unwrap());
    let pool: Vec<u64> = (0..rng.choice([1, 2, 9, 300]).unwrap()).map(|_| rng.u64(..) >> shift).collect();
    let mut last = rng.u64(..);
    let mut next = |index: usize| {
        last = match pattern {
            _ if !index.is_multiple_of(run) => last,
            0 => rng.u64(..),
            1 => (rng.i64(..) >> shift) as u64,
            2 => last.wrapping_add(rng.u64(0..50)),
            // The common values come late.
            3 if index > len / 5 => pool[pool.len() - 1 - rng.usize(0..3) % pool.len()],
            _ => pool[rng.usize(0..pool.len())],
        };
        last
    };
    (0..len).map(&mut next).collect()
}

fn text(bits: u64) -> String {
    let start = ["", "k", "https://example.com/", "\u{6771}\u{10ffff}"][bits as usize % 4];
    format!("{}{}", start.repeat(if bits % 7 == 3 { bits as usize % 23 } else { 1 }), &format!("{bits:x}")[1..])
}

fn leaf(rng: &mut Rng, len: usize, nulls: Option<NullBuffer>) -> ArrayRef {
    let bits = numbers(rng, len);
    let each = || bits.iter().copied();
    let (array, casts): (ArrayRef, _) = match rng.u32(0..10) {
        0 => (Arc::new(BooleanArray::from_iter(each().map(|bits| Some(bits % 2 == 0)))), vec![]),
        1 => (
            Arc::new(Int32Array::from_iter_values(each().map(|bits| bits as i32))),
            vec![DataType::Date32, DataType::Decimal128(20, 0)],
        ),
        2 => (Arc::new(UInt32Array::from_iter_values(each().map(|bits| bits as u32))), vec![]),
        3 => (Arc::new(UInt64Array::from_iter_values(each())), vec![]),
        4 => {
            let times = vec![
                DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
                DataType::Duration(TimeUnit::Nanosecond),
            ];
            (Arc::new(Int64Array::from_iter_values(each().map(|bits| bits as i64))), times)
        }
        5 => (Arc::new(Float32Array::from_iter_values(each().map(|bits| f32::from_bits(bits as u32)))), vec![]),
        6 => (Arc::new(Float64Array::from_iter_values(each().map(f64::from_bits))), vec![]),
        7 => (Arc::new(Int8Array::from_iter_values(each().map(|bits| bits as i8))), vec![DataType::Int16]),
        8 => (
            Arc::new(BinaryArray::from_iter_values(each().map(|bits| bits.to_le_bytes().repeat(bits as usize % 11)))),
            vec![DataType::LargeBinary],
        ),
        _ => (Arc::new(StringArray::from_iter_values(each().map(text))), vec![DataType::LargeUtf8, DataType::Utf8View]),
    };
    let array = make_array(array.to_data().into_builder().nulls(nulls).build().unwrap());
    rng.choice(casts).filter(|_| rng.bool()).map_or(array.clone(), |to| arrow_cast::cast(&array, &to).unwrap())
}

/// Nulls hide arbitrary values and items, and children are slices of longer arrays.
fn column(rng: &mut Rng, name: &str, len: usize, depth: u32) -> (Arc<Field>, ArrayRef) {
    let (spare, nullable, null_share) = (rng.usize(0..4), rng.u32(0..4) > 0, rng.choice([0, 1, 30, 99, 100]).unwrap());
    let (len, run) = (len + spare, rng.choice([1, 1, 70]).unwrap());
    let flags: Vec<bool> = (0..len.div_ceil(run)).map(|_| rng.u32(0..100) >= null_share).collect();
    let nulls = nullable.then(|| (0..len).map(|index| flags[index / run]).collect());
    let longest = rng.choice([0, 1, 3, 6]).unwrap();
    let offsets =
        OffsetBuffer::from_lengths((0..len).map(|_| if rng.u32(0..400) == 0 { 300 } else { rng.usize(0..=longest) }));
    let items = offsets[len] as usize;
    let array: ArrayRef = match rng.u32(0..4 + 3 * depth) {
        0 if depth < 4 => {
            let (field, values) = column(rng, "element", items, depth + 1);
            Arc::new(ListArray::new(field, offsets, values, nulls))
        }
        1 if depth < 4 => {
            let (fields, columns): (Vec<_>, _) =
                (0..rng.u32(1..4)).map(|index| column(rng, &format!("f{index}"), len, depth + 1)).unzip();
            Arc::new(StructArray::new(fields.into(), columns, nulls))
        }
        2 if depth < 2 => {
            let keys = leaf(rng, items, None);
            let key = (Arc::new(Field::new("key", keys.data_type().clone(), false)), keys);
            let entries = StructArray::from(vec![key, column(rng, "value", items, depth + 2)]);
            Arc::new(MapArray::new(
                Arc::new(Field::new("key_value", entries.data_type().clone(), false)),
                offsets,
                entries,
                nulls,
                false,
            ))
        }
        _ => leaf(rng, len, nulls),
    };
    (Arc::new(Field::new(name, array.data_type().clone(), nullable)), array.slice(spare, len - spare))
}

pub fn for_each_table(mut check: impl FnMut(&mut Rng, &RecordBatch, &Settings)) {
    let given = std::env::var("PROTOLANE_TEST_SEEDS").unwrap_or("0..40".into());
    let (start, end) = given.split_once("..").unwrap();
    for seed in start.parse().unwrap()..end.parse().unwrap() {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let rows = rng.choice([0, 1, 33, 257, 700, 700, 2049, 9000]).unwrap();
        let columns: Vec<_> = (0..rng.u32(1..5)).map(|index| column(&mut rng, &format!("c{index}"), rows, 0)).collect();
        let settings =
            settings(rows / rng.choice([1, 1, 2]).unwrap() + 1, rows / rng.choice([1, 1, 3, 5]).unwrap() + 1);
        check(&mut rng, &StructArray::from(columns).into(), &settings);
    }
}

#[test]
fn uncompressed_files_are_the_same_for_any_device_batches_and_threads() {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(5).build().unwrap();
    for_each_table(|rng, table, settings| {
        let (file, batch_rows) = (write_everywhere(table, settings), rng.usize(1..300));
        assert!(pool.install(|| write(table, settings, batch_rows)) == file);
    });
}

#[test]
fn compressed_files_hold_the_same_values() {
    for_each_table(|rng, table, settings| {
        let settings =
            Settings { codec: rng.choice([Codec::Snappy, Codec::Snappy, Codec::Zstd]).unwrap(), ..settings.clone() };
        assert_holds(&write(table, &settings, 100), table);
        assert_holds(&write_on_gpu(table, &settings, 1000), table);
    });
}

#[test]
fn statistics_and_sizes_are_those_that_arrow_rs_writes() {
    for_each_table(|_, table, settings| {
        let properties = WriterProperties::builder().set_max_row_group_row_count(Some(settings.group_rows)).build();
        let mut theirs = ArrowWriter::try_new(Vec::new(), table.schema(), Some(properties)).unwrap();
        theirs.write(table).unwrap();
        let files = [write(table, settings, 100), Bytes::from(theirs.into_inner().unwrap())];
        let [ours, theirs] = files.each_ref().map(|file| open(file).metadata().clone());
        assert_eq!(ours.num_row_groups(), theirs.num_row_groups());
        for (ours, theirs) in ours
            .row_groups()
            .iter()
            .zip(theirs.row_groups())
            .flat_map(|(ours, theirs)| ours.columns().iter().zip(theirs.columns()))
        {
            assert_eq!(ours.definition_level_histogram(), theirs.definition_level_histogram());
            assert_eq!(ours.repetition_level_histogram(), theirs.repetition_level_histogram());
            assert_eq!(
                ours.unencoded_byte_array_data_bytes().unwrap_or(0),
                theirs.unencoded_byte_array_data_bytes().unwrap_or(0)
            );
            let (ours, theirs) = (ours.statistics().unwrap(), theirs.statistics().unwrap());
            assert_eq!(ours.null_count_opt(), theirs.null_count_opt());
            if let (Statistics::Float(ours), Statistics::Float(theirs), Some(0)) =
                (ours, theirs, theirs.nan_count_opt())
            {
                // As numbers, since our bounds of zero cover both zeros.
                assert_eq!((ours.min_opt(), ours.max_opt()), (theirs.min_opt(), theirs.max_opt()));
            } else if let (Statistics::Double(ours), Statistics::Double(theirs), Some(0)) =
                (ours, theirs, theirs.nan_count_opt())
            {
                assert_eq!((ours.min_opt(), ours.max_opt()), (theirs.min_opt(), theirs.max_opt()));
            } else if theirs.nan_count_opt().unwrap_or(0) == 0 {
                assert_eq!(ours.min_bytes_opt(), theirs.min_bytes_opt());
                assert!(if ours.max_is_exact() {
                    ours.max_bytes_opt() == theirs.max_bytes_opt()
                } else {
                    !theirs.max_is_exact()
                });
            }
        }
        let [ours, theirs] = files.each_ref().map(|file| {
            report(file).columns.iter().map(|column| (column.values, column.data_bytes)).collect::<Vec<_>>()
        });
        assert_eq!(ours, theirs);
    });
}
