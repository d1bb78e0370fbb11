//! Packed rows. An input is a schema's number, and rows as its parts.

use std::sync::Arc;

use arrow_array::{Array, BinaryArray};
use arrow_schema::{DataType, Field, Fields, Schema};
use protolane_codegen::{Backend, Limits, Settings};
use protolane_encode::PackedRows;

use crate::Target;
use crate::input::{SEPARATOR, parts, pick, take_varint, varint};

/// For each type of row: its code whole, split at every point, and interpreted.
pub struct Packed(Vec<(DataType, [PackedRows; 3])>);

fn schemas() -> [Fields; 4] {
    use DataType::*;
    let fields = |types: &[(DataType, bool)]| -> Fields {
        let named = types.iter().enumerate();
        named.map(|(at, (own, nullable))| Field::new(format!("f{at}"), own.clone(), *nullable)).collect()
    };
    let item = |own: DataType, nullable| Arc::new(Field::new_list_field(own, nullable));
    let flat = [Boolean, Int8, UInt16, Float32, Int64, Decimal128(38, 0), Utf8, LargeBinary, Date32, Boolean];
    let pair = Struct(fields(&[(Utf8, false), (List(item(Boolean, true)), true)]));
    let inner = Struct(fields(&[(Int16, false), (Struct(fields(&[(Binary, false)])), false), (pair.clone(), true)]));
    [
        fields(&flat.map(|own| (own, true))),
        fields(&[(List(item(Int32, true)), true), (LargeList(item(List(item(LargeUtf8, false)), true)), false)]),
        fields(&[(Map(item(pair, false), false), true), (Boolean, false)]),
        fields(&[(inner.clone(), true), (List(item(inner, true)), false), (List(item(Float64, false)), true)]),
    ]
}

fn is_bytes(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Utf8 | DataType::LargeUtf8 | DataType::Binary | DataType::LargeBinary)
}

/// The reference: takes one value from `rest`, and appends the one way in which packing spells it.
fn respell(data_type: &DataType, rest: &mut &[u8], out: &mut Vec<u8>) -> Option<()> {
    let mut length = |rest: &mut &[u8]| take_varint(rest, 5).inspect(|&length| out.extend(varint(length)));
    let members: Vec<&Field> = match data_type {
        DataType::Struct(fields) => fields.iter().map(AsRef::as_ref).collect(),
        DataType::List(item) | DataType::LargeList(item) | DataType::Map(item, _) => {
            vec![item; length(rest).filter(|&length| length <= 8 * rest.len() as u64)? as usize]
        }
        DataType::Boolean => {
            out.push(u8::from(*rest.split_off_first()? != 0));
            return Some(());
        }
        _ => {
            let size = if is_bytes(data_type) { length(rest)? as usize } else { data_type.primitive_width()? };
            let bytes = rest.split_off(..size)?;
            out.extend(bytes);
            let is_text = matches!(data_type, DataType::Utf8 | DataType::LargeUtf8);
            return (!is_text || str::from_utf8(bytes).is_ok()).then_some(());
        }
    };
    let optional = members.iter().filter(|member| member.is_nullable()).count();
    let missing = rest.split_off(..optional.div_ceil(8))?;
    out.extend(missing.iter().enumerate().map(|(at, byte)| byte & 0xff >> (8 * at + 8).saturating_sub(optional)));
    let mut is_missing = (0..optional).map(|bit| missing[bit / 8] >> (bit % 8) & 1 == 1);
    for member in members {
        if !member.is_nullable() || is_missing.next() == Some(false) {
            respell(member.data_type(), rest, out)?;
        }
    }
    Some(())
}

/// A value with nothing missing, and with `count` bytes or items wherever there is a length.
fn sample(data_type: &DataType, count: usize) -> Vec<u8> {
    let (length, members): (_, Vec<&Field>) = match data_type {
        DataType::Struct(fields) => (Vec::new(), fields.iter().map(AsRef::as_ref).collect()),
        DataType::List(item) | DataType::LargeList(item) | DataType::Map(item, _) => {
            (varint(count as u64), vec![item; count])
        }
        _ if is_bytes(data_type) => return [varint(count as u64), vec![b'a'; count]].concat(),
        _ => return vec![1; data_type.primitive_width().unwrap_or(1)],
    };
    let missing = vec![0; members.iter().filter(|member| member.is_nullable()).count().div_ceil(8)];
    [length, missing, members.iter().flat_map(|member| sample(member.data_type(), count)).collect()].concat()
}

impl Packed {
    pub fn new() -> Self {
        let split = Settings { backend: Backend::Native, limits: Limits { block: 1, function: 1, fields: 3 } };
        let settings = [Settings::new(Backend::Native), split, Settings::new(Backend::Interpreter)];
        let codecs = |fields: Fields| {
            let schema = Arc::new(Schema::new(fields.clone()));
            (DataType::Struct(fields), settings.map(|settings| PackedRows::new(schema.clone(), settings).unwrap()))
        };
        Self(schemas().map(codecs).into())
    }
}

impl Target for Packed {
    fn seeds(&self) -> Vec<Vec<u8>> {
        let seeds = self.0.iter().enumerate().flat_map(|(number, (row, _))| {
            [&[0][..], &[2], &[9], &[1, 0, 3]].map(|counts| {
                let rows: Vec<_> = counts.iter().map(|&count| sample(row, count)).collect();
                [vec![number as u8], rows.join(&SEPARATOR[..])].concat()
            })
        });
        seeds.collect()
    }

    fn run(&self, input: &[u8]) -> bool {
        let [schema, rows @ ..] = input else { return false };
        let (row_type, codecs) = pick(&self.0, *schema);
        let rows = parts(rows);
        let respelled = rows.iter().map(|&(mut row)| {
            let mut out = Vec::new();
            respell(row_type, &mut row, &mut out)?;
            row.is_empty().then_some(out)
        });
        let expected = respelled.collect::<Option<Vec<_>>>();
        let rows = BinaryArray::from_iter_values(&rows);
        for codec in codecs {
            let unpacked = codec.unpack(&rows);
            assert_eq!(unpacked.is_ok(), expected.is_some(), "{unpacked:?}");
            let (Ok(batch), Some(expected)) = (unpacked, &expected) else { continue };
            for column in batch.columns() {
                column.to_data().validate_full().unwrap();
            }
            let packed = codec.pack(&batch).unwrap();
            assert_eq!(&packed.iter().flatten().collect::<Vec<_>>(), expected);
            assert_eq!(codec.unpack(&packed).unwrap(), batch);
        }
        expected.is_some()
    }
}
