//! JSON lines, CSV and Avro. An input is a byte that chooses the size of pieces and what is kept, and then a file.

use std::io::Write;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type};
use arrow_array::{Array, ArrayRef, BinaryArray, Int64Array, RecordBatch, StringArray};
use arrow_avro::compression::CompressionCodec;
use arrow_avro::writer::WriterBuilder;
use arrow_avro::writer::format::AvroOcfFormat;
use arrow_schema::{DataType, Fields};
use arrow_select::concat::concat;
use protolane_io::tables::{NamedColumns, Projection, RecordColumn, RowTable, find_columns, has_encoded_records};
use protolane_io::{ColumnEncoding, Input, InputFormat, Limits, Progress, Step, StopFlag, stream};
use serde_json::Value;

use crate::Target;
use crate::input::pick;

const LIMITS: Limits = Limits { record: 1 << 10, memory: None };
const WHOLE: usize = 1 << 20;
/// A file of no more than this is one split, whose blocks are a quarter of it. A larger one is read in ranges.
const CHUNK_BYTES: [usize; 6] = [1, 7, 32, 100, 400, 1600];
const COLUMN: &str = "data";

pub struct Tables(pub InputFormat);

/// All that came of reading a file.
#[derive(Debug, Default, PartialEq)]
struct Outcome {
    /// The records, if there are any, and then the kept columns.
    columns: Vec<ArrayRef>,
    fields: Fields,
    rows: usize,
    damaged: Vec<usize>,
    has_failed: bool,
}

fn projection(table: &RowTable, format: InputFormat, has_records: bool) -> Option<Projection> {
    if !has_records {
        return Some(Projection { records: None, kept: None, kept_fields: table.fields().clone() });
    }
    let [(path, field)] = find_columns(table.fields(), COLUMN).try_into().ok()?;
    let encoding = if format == InputFormat::Avro { ColumnEncoding::Raw } else { ColumnEncoding::Base64 };
    let records = Some(RecordColumn { path, encoding });
    has_encoded_records(field.data_type()).then(|| Projection {
        records,
        kept: Some(Vec::new()),
        kept_fields: Fields::empty(),
    })
}

/// `None` if it cannot be opened.
fn read(input: &Input, format: InputFormat, has_records: bool, chunk_bytes: usize) -> Option<Outcome> {
    let (progress, stop) = (Progress::default(), StopFlag::default());
    let opened = stream::open(input, None, &Default::default(), None, &progress, &stop).ok()?;
    let records = has_records.then_some(COLUMN);
    let named = NamedColumns { records, records_are_raw: true, sets_types: true, ..NamedColumns::default() };
    let table = RowTable::open(format, input, opened, named, LIMITS, &stop).ok()??;
    let projection = projection(&table, format, has_records)?;
    let mut outcome = Outcome { fields: projection.kept_fields.clone(), ..Outcome::default() };
    let mut splits = table.into_splits(projection, progress, Progress::default()).unwrap();
    let mut parts: Vec<Vec<ArrayRef>> = Vec::new();
    while let Some(mut split) = splits.next_split(chunk_bytes).unwrap() {
        let mut is_over = false;
        while !is_over {
            let step = split.reader.read(chunk_bytes);
            outcome.has_failed |= step.is_err();
            is_over = matches!(step, Err(_) | Ok(Step::End | Step::Last(_)));
            assert!(!matches!(step, Ok(Step::Wait(_))), "a split waits for one that has ended");
            let Ok(Step::Chunk(rows) | Step::Last(rows)) = step else { continue };
            assert_eq!(rows.first_row, outcome.rows as u64);
            outcome.damaged.extend(rows.damaged.iter().map(|(index, _)| outcome.rows + index));
            outcome.rows += rows.count;
            if rows.count > 0 {
                parts.push(rows.records.into_iter().chain(rows.kept).collect());
            }
        }
    }
    for index in 0..parts.first().map_or(0, Vec::len) {
        let column = concat(&parts.iter().map(|part| part[index].as_ref()).collect::<Vec<_>>()).unwrap();
        column.to_data().validate_full().unwrap();
        assert_eq!(column.len(), outcome.rows);
        outcome.columns.push(column);
    }
    Some(outcome)
}

/// Whether a column has at `index` what `serde_json` has read.
fn holds(column: &dyn Array, index: usize, value: &Value) -> bool {
    if column.is_null(index) {
        return value.is_null();
    }
    match (column.data_type(), value) {
        (DataType::Boolean, _) => value.as_bool() == Some(column.as_boolean().value(index)),
        (DataType::Int64, _) => value.as_f64() == Some(column.as_primitive::<Int64Type>().value(index) as f64),
        (DataType::Float64, _) => value.as_f64() == Some(column.as_primitive::<Float64Type>().value(index)),
        (DataType::Utf8, Value::String(text)) => column.as_string::<i32>().value(index) == text,
        (DataType::Utf8, _) => {
            serde_json::from_str(column.as_string::<i32>().value(index)).ok().as_ref() == Some(value)
        }
        (DataType::List(_), Value::Array(values)) => {
            let items = column.as_list::<i32>().value(index);
            items.len() == values.len() && values.iter().enumerate().all(|(at, value)| holds(&items, at, value))
        }
        // A map keeps every value of a repeated key.
        (DataType::Map(..), Value::Object(members)) => column.as_map().value(index).len() >= members.len(),
        (DataType::Struct(fields), _) => holds_object(fields, column.as_struct().columns(), index, value),
        _ => false,
    }
}

fn holds_object(fields: &Fields, columns: &[ArrayRef], index: usize, value: &Value) -> bool {
    let has_all_keys = value.as_object().is_some_and(|members| members.keys().all(|key| fields.find(key).is_some()));
    has_all_keys && fields.iter().zip(columns).all(|(field, column)| holds(column, index, &value[field.name()]))
}

fn compare_with_serde(text: &[u8], outcome: &Outcome) {
    let values = serde_json::Deserializer::from_slice(text).into_iter().collect::<Result<Vec<Value>, _>>();
    let Ok(mut values) = values else { return };
    if let [Value::Array(rows)] = &values[..] {
        values = rows.clone();
    }
    assert_eq!(values.len(), outcome.rows);
    for (index, value) in values.iter().enumerate() {
        assert!(holds_object(&outcome.fields, &outcome.columns, index, value), "row {index} is not {value}");
    }
}

fn avro_file(codec: Option<CompressionCodec>) -> Vec<u8> {
    let mut lists = arrow_array::builder::ListBuilder::new(Int64Array::builder(0));
    lists.extend([Some(vec![Some(1), None]), None]);
    let columns: [(&str, ArrayRef); 3] = [
        ("id", Arc::new(StringArray::from(vec!["a", "é"]))),
        (COLUMN, Arc::new(BinaryArray::from(vec![Some(&b"\x08\x01"[..]), None]))),
        ("numbers", Arc::new(lists.finish())),
    ];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let builder = WriterBuilder::new((*batch.schema()).clone()).with_compression(codec);
    let mut writer = builder.build::<_, AvroOcfFormat>(Vec::new()).unwrap();
    for _ in 0..3 {
        writer.write(&batch).unwrap();
    }
    writer.finish().unwrap();
    writer.into_inner()
}

impl Target for Tables {
    fn seeds(&self) -> Vec<Vec<u8>> {
        use CompressionCodec::*;
        let files: Vec<Vec<u8>> = match self.0 {
            InputFormat::Avro => [None, Some(Deflate), Some(Snappy), Some(ZStandard)].map(avro_file).into(),
            InputFormat::Csv => [
                "id,data\n1,CAE=\n2,\n",
                "\u{feff}A title\r\n\r\nid;data;note\r\n1;\"CA\nE=\";\"a \"\"b\"\"\"\r\n;;\r\n2;CAI;5\" disk\r\n",
                "data\tid\n\\N\t1\n!\t2\n",
            ]
            .map(Into::into)
            .into(),
            _ => [
                "{\"id\":1,\"data\":\"CAE=\"}\n{\"id\":null,\"data\":null,\"x\":[1.5e3,-2]}\n",
                r#"{"data":"CA\/=","s":"}{\"\ud83d\ude00"}{"data":"CAI","o":{"a":[{"b":true}],"m":{}}}{}"#,
                "[\n {\"data\": \"CAE\", \"n\": 18446744073709551615},\n {\"data\": 1, \"n\": \"a\"}\n]\n",
            ]
            .map(Into::into)
            .into(),
        };
        files.iter().flat_map(|file| [0, 2, 4, 129, 131, 133].map(|choice| [&[choice], &file[..]].concat())).collect()
    }

    fn run(&self, input: &[u8]) -> bool {
        let [choice, bytes @ ..] = input else { return false };
        let (format, has_records) = (self.0, *choice >= 128);
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(bytes).unwrap();
        let input = Input { path: Some(file.path().to_owned()), size: Some(bytes.len() as u64), ..Input::default() };

        let whole = read(&input, format, has_records, WHOLE);
        let chunk_bytes = (*pick(&CHUNK_BYTES, *choice % 128)).max(bytes.len() / 200);
        assert_eq!(read(&input, format, has_records, chunk_bytes), whole);
        let Some(whole) = whole.filter(|whole| !whole.has_failed) else { return false };
        if format == InputFormat::JsonLines && !has_records {
            compare_with_serde(bytes, &whole);
        }
        true
    }
}
