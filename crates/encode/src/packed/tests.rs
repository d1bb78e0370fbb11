//! Packed rows equal Hail's, however their code is split and run. `PROTOLANE_HAIL_VECTORS` names other vectors.

use std::sync::Arc;

use arrow_array::*;
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field};
use fastrand::Rng;
use protolane_codegen::{Backend, Limits, Settings};
use serde_json::Value;

use super::PackedRows;

/// Unsplit, split at every point, and split at some sizes between; each native and interpreted.
fn codecs(table: &RecordBatch, rng: &mut Rng) -> Vec<PackedRows> {
    let between =
        [(); 2].map(|()| Limits { block: rng.usize(1..12), function: rng.usize(1..150), fields: rng.usize(1..12) });
    let limits = [Limits::NONE, Limits { block: 1, function: 1, ..Limits::NONE }].into_iter().chain(between);
    let settings =
        limits.flat_map(|limits| [Backend::Native, Backend::Interpreter].map(|backend| Settings { backend, limits }));
    settings.map(|settings| PackedRows::new(table.schema(), settings).unwrap()).collect()
}

fn assert_packs(table: &RecordBatch, rows: &[Vec<u8>], rng: &mut Rng) {
    let expected = LargeBinaryArray::from_iter_values(rows);
    let start = rng.usize(0..rows.len());
    for codec in codecs(table, rng) {
        assert_eq!(codec.pack(table).unwrap(), expected);
        assert_eq!(
            codec.pack(&table.slice(start, rows.len() - start)).unwrap(),
            expected.slice(start, rows.len() - start)
        );
        assert_eq!(&codec.unpack(&expected).unwrap(), table);
    }
}

#[test]
fn all_missing_patterns_of_up_to_ten_fields_keep_every_bit() {
    for count in 1..=10 {
        let patterns = 0..1u32 << count;
        let optional = (0..count).map(|bit| {
            let values: Int8Array =
                patterns.clone().map(|missing| (missing >> bit & 1 == 0).then_some(bit + 1)).collect();
            (format!("f{bit}"), Arc::new(values) as ArrayRef, true)
        });
        let required = ("required".to_owned(), Arc::new(BooleanArray::from(vec![true; 1 << count])) as ArrayRef, false);
        let table = RecordBatch::try_from_iter_with_nullable([required].into_iter().chain(optional)).unwrap();
        let row = |missing: u32| {
            let present = (0..count as u8).filter(|bit| missing >> bit & 1 == 0).map(|bit| bit + 1);
            missing.to_le_bytes().into_iter().take((count as usize).div_ceil(8)).chain([1]).chain(present).collect()
        };
        assert_packs(&table, &patterns.clone().map(row).collect::<Vec<_>>(), &mut Rng::with_seed(count as u64));
    }
}

/// A column of JSON values. A type is a name, `["array", item]`, `["dict", key, value]` or an object of fields.
fn column(kind: &Value, values: &[&Value]) -> ArrayRef {
    let each = values.iter();
    let nulls = Some(values.iter().map(|value| !value.is_null()).collect::<NullBuffer>());
    let field =
        |name: &str, array: &ArrayRef, nullable| Arc::new(Field::new(name, array.data_type().clone(), nullable));
    match (kind, kind.as_str().unwrap_or_default()) {
        (Value::Object(fields), _) => {
            let columns = fields
                .iter()
                .map(|(name, kind)| (name, column(kind, &values.iter().map(|value| &value[name]).collect::<Vec<_>>())));
            let (fields, columns): (Vec<_>, _) =
                columns.map(|(name, array)| (field(name, &array, true), array)).unzip();
            Arc::new(StructArray::new(fields.into(), columns, nulls))
        }
        (Value::Array(parts), _) => {
            let lists: Vec<&[Value]> = each.map(|value| value.as_array().map_or(&[][..], |items| items)).collect();
            let item = if parts[0] == "dict" {
                serde_json::json!({ "key": parts[1], "value": parts[2] })
            } else {
                parts[1].clone()
            };
            let items = column(&item, &lists.iter().copied().flatten().collect::<Vec<_>>());
            let offsets = OffsetBuffer::from_lengths(lists.iter().map(|items| items.len()));
            Arc::new(ListArray::new(field("item", &items, parts[0] == "array"), offsets, items, nulls))
        }
        (_, "bool") => Arc::new(each.map(|value| value.as_bool()).collect::<BooleanArray>()),
        (_, "int32") => Arc::new(each.map(|value| Some(value.as_i64()? as i32)).collect::<Int32Array>()),
        (_, "int64") => Arc::new(each.map(|value| value.as_i64()).collect::<Int64Array>()),
        (_, "float32") => Arc::new(each.map(|value| Some(value.as_f64()? as f32)).collect::<Float32Array>()),
        (_, "float64") => Arc::new(each.map(|value| value.as_f64()).collect::<Float64Array>()),
        _ => Arc::new(each.map(|value| value.as_str()).collect::<StringArray>()),
    }
}

fn vectors() -> Vec<(RecordBatch, Vec<Vec<u8>>)> {
    let other = std::env::var_os("PROTOLANE_HAIL_VECTORS").map(|path| std::fs::read_to_string(path).unwrap());
    let case = |line: &str| {
        let case: Value = serde_json::from_str(line).unwrap();
        let rows = column(&case["type"], &case["rows"].as_array().unwrap().iter().collect::<Vec<_>>());
        let bytes =
            |hex: &str| (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect();
        (
            StructArray::from(rows.to_data()).into(),
            case["hex"].as_array().unwrap().iter().map(|hex| bytes(hex.as_str().unwrap())).collect(),
        )
    };
    other.as_deref().unwrap_or(include_str!("hail.jsonl")).lines().map(case).collect()
}

#[test]
fn rows_have_the_bytes_that_hail_gives_them() {
    let vectors = vectors();
    let mut rng = Rng::with_seed(1);
    assert!(vectors.len() >= 8);
    for (table, rows) in &vectors {
        assert_packs(table, rows, &mut rng);
    }
}

#[test]
fn damaged_rows_are_refused_or_read_alike() {
    let mut rng = Rng::with_seed(1);
    let mut refused = 0;
    for (table, rows) in vectors().into_iter().take(8) {
        let codecs = codecs(&table, &mut rng);
        for row in &rows {
            let cut = LargeBinaryArray::from_iter_values([row, &row[..rng.usize(0..row.len())]]);
            assert!(codecs[0].unpack(&cut).unwrap_err().to_string().starts_with("row 1"));
            for _ in 0..30 {
                let mut row = row.clone();
                let at = rng.usize(0..row.len());
                for byte in row[at..].iter_mut().take(rng.usize(1..7)) {
                    *byte = rng.choice([0, 0xff, *byte ^ 1]).unwrap();
                }
                let outcomes: Vec<_> =
                    codecs.iter().map(|codec| codec.unpack(&BinaryArray::from_vec(vec![&row])).ok()).collect();
                assert!(outcomes.iter().all(|outcome| *outcome == outcomes[0]));
                refused += usize::from(outcomes[0].is_none());
            }
        }
    }
    assert!(refused > 100);
}

#[test]
fn required_items_take_no_bits_and_other_types_are_refused() {
    let mut maps =
        builder::MapBuilder::new(None, builder::LargeStringBuilder::new(), builder::Decimal128Builder::new());
    maps.keys().append_value("k");
    maps.values().append_value(-1);
    maps.append(true).unwrap();
    let table = RecordBatch::try_from_iter([("m", Arc::new(maps.finish()) as ArrayRef)]).unwrap();
    assert_packs(&table, &[[&[1, 0, 1, b'k'][..], &[0xff; 16]].concat()], &mut Rng::with_seed(1));
    let schema = arrow_schema::Schema::new(vec![Field::new("v", DataType::Utf8View, true)]);
    assert!(
        PackedRows::new(schema.into(), Settings::new(Backend::Best))
            .unwrap_err()
            .to_string()
            .contains("cannot hold Utf8View")
    );
}
