//! Columns to and from the Spark extension, which uses no Arrow library: each Spark release has another.
//!
//! Types pass as Spark's JSON. Spark's columns come as Java arrays in Arrow's layout, and results go back as
//! `ArrowArray`s, which the extension reads in place.

use std::sync::Arc;

use arrow_array::ffi::FFI_ArrowArray;
use arrow_array::{Array, ArrayRef, BinaryArray, LargeBinaryArray, make_array};
use arrow_buffer::{Buffer, MutableBuffer, OffsetBuffer};
use arrow_data::ArrayData;
use arrow_schema::{DataType, Field, Fields, TimeUnit};
use jni::JNIEnv;
use jni::objects::{JByteArray, JObjectArray};
use serde_json::{Value, json};

use crate::call::{Failure, Outcome};

/// Spark's type for a column of the `spark` dialect.
pub fn spark_type(own: &DataType) -> Outcome<Value> {
    Ok(match own {
        DataType::Boolean => json!("boolean"),
        DataType::Int32 => json!("integer"),
        DataType::Int64 => json!("long"),
        DataType::Float32 => json!("float"),
        DataType::Float64 => json!("double"),
        DataType::Decimal128(20, 0) => json!("decimal(20,0)"),
        DataType::Utf8 => json!("string"),
        DataType::Binary => json!("binary"),
        DataType::Timestamp(TimeUnit::Microsecond, _) => json!("timestamp"),
        DataType::Duration(TimeUnit::Microsecond) => json!("interval day to second"),
        DataType::List(item) => {
            json!({ "type": "array", "elementType": spark_type(item.data_type())?, "containsNull": item.is_nullable() })
        }
        DataType::Map(entries, _) => {
            let halves = &spark_type(entries.data_type())?["fields"];
            let (key, value) = (&halves[0]["type"], &halves[1]["type"]);
            json!({ "type": "map", "keyType": key, "valueType": value, "valueContainsNull": halves[1]["nullable"] })
        }
        DataType::Struct(columns) => {
            let mut fields = Vec::new();
            for column in columns {
                let own = spark_type(column.data_type())?;
                fields.push(json!({ "name": column.name(), "type": own, "nullable": column.is_nullable() }));
            }
            json!({ "type": "struct", "fields": fields })
        }
        _ => return Err(Failure::usage(format!("Spark has no type for {own}"))),
    })
}

/// How the extension's `ColumnWriter` lays out a type of Spark's.
pub fn layout(spark: &Value) -> Outcome<DataType> {
    let field = |name: &str, spark: &Value| Outcome::Ok(Field::new(name, layout(spark)?, true));
    Ok(match spark.as_str().or(spark["type"].as_str()).unwrap_or_default() {
        "boolean" => DataType::Boolean,
        "byte" | "short" | "integer" | "date" => DataType::Int32,
        "long" => DataType::Int64,
        "float" => DataType::Float32,
        "double" => DataType::Float64,
        "decimal(20,0)" => DataType::Decimal128(20, 0),
        "string" | "binary" => DataType::Binary,
        name if name == "timestamp" || name.starts_with("interval ") => {
            DataType::Timestamp(TimeUnit::Microsecond, None)
        }
        "array" => DataType::List(Arc::new(field("element", &spark["elementType"])?)),
        "map" => {
            let halves = [field("key", &spark["keyType"])?.with_nullable(false), field("value", &spark["valueType"])?];
            DataType::Map(Arc::new(Field::new_struct("entries", halves.to_vec(), false)), false)
        }
        "struct" => {
            let columns = spark["fields"].as_array().into_iter().flatten();
            let fields = columns.map(|column| field(column["name"].as_str().unwrap_or_default(), &column["type"]));
            DataType::Struct(fields.collect::<Outcome<Fields>>()?)
        }
        _ => return Err(Failure::usage(format!("protolane does not encode Spark's type {spark}"))),
    })
}

/// Copies arrays from Java. Each array has a validity, which may be null; then offsets and values, if its type has
/// them; and then the arrays below it. A Java array may be longer than its contents.
pub struct BufferReader<'a, 'j> {
    env: &'a mut JNIEnv<'j>,
    buffers: &'a JObjectArray<'a>,
    next: i32,
}

impl<'a, 'j> BufferReader<'a, 'j> {
    pub fn read(env: &'a mut JNIEnv<'j>, buffers: &'a JObjectArray<'a>, own: &DataType, len: i32) -> Outcome<ArrayRef> {
        Ok(make_array(Self { env, buffers, next: 0 }.array(own, count(len)?)?))
    }

    fn array(&mut self, own: &DataType, len: usize) -> Outcome<ArrayData> {
        let mut array = ArrayData::builder(own.clone()).len(len).null_bit_buffer(self.buffer(len.div_ceil(8))?);
        match own {
            DataType::Struct(fields) => {
                for field in fields {
                    array = array.add_child_data(self.array(field.data_type(), len)?);
                }
            }
            DataType::List(item) | DataType::Map(item, _) => {
                let (offsets, items) = self.offsets(len)?;
                array = array.add_buffer(offsets).add_child_data(self.array(item.data_type(), items)?);
            }
            DataType::Binary => {
                let (offsets, bytes) = self.offsets(len)?;
                array = array.add_buffer(offsets).add_buffer(self.needed_buffer(bytes)?);
            }
            _ => {
                let bytes = own.primitive_width().map_or(len.div_ceil(8), |width| width * len);
                array = array.add_buffer(self.needed_buffer(bytes)?);
            }
        }
        Ok(array.build()?)
    }

    /// Also gives the last of them.
    fn offsets(&mut self, len: usize) -> Outcome<(Buffer, usize)> {
        let offsets = self.needed_buffer((len + 1) * size_of::<i32>())?;
        let last = count(offsets.typed_data::<i32>()[len])?;
        Ok((offsets, last))
    }

    fn needed_buffer(&mut self, bytes: usize) -> Outcome<Buffer> {
        self.buffer(bytes)?.ok_or_else(|| Failure::usage("a buffer is missing"))
    }

    fn buffer(&mut self, bytes: usize) -> Outcome<Option<Buffer>> {
        let array = JByteArray::from(self.env.get_object_array_element(self.buffers, self.next)?);
        self.next += 1;
        if array.is_null() {
            return Ok(None);
        }
        let mut copy = MutableBuffer::from_len_zeroed(bytes);
        self.env.get_byte_array_region(&array, 0, copy.typed_data_mut())?;
        self.env.delete_local_ref(array)?;
        Ok(Some(copy.into()))
    }
}

fn count(number: i32) -> Outcome<usize> {
    usize::try_from(number).map_err(|_| Failure::usage("a count is negative"))
}

/// Spark's vectors have 32-bit offsets. Messages that pass those together are all left to Spark, as nulls.
pub fn narrowed(messages: LargeBinaryArray) -> BinaryArray {
    if i32::try_from(messages.values().len()).is_err() {
        return BinaryArray::new_null(messages.len());
    }
    let (offsets, bytes, nulls) = messages.into_parts();
    BinaryArray::new(OffsetBuffer::new(offsets.iter().map(|&offset| offset as i32).collect()), bytes, nulls)
}

/// The address of a new `ArrowArray`, which `freeArray` frees.
pub fn exported(array: &dyn Array) -> i64 {
    crate::handle(FFI_ArrowArray::new(&array.to_data()))
}
