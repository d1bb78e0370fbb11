//! Every Arrow layout of rows gives the same result.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, Int32Array, ListArray, UInt8Array};
use arrow_schema::{DataType, Field};
use protolane_cuda::{DeviceArray, Stream};
use protolane_decode::HostRows;
use protolane_decode::gpu::GpuRows;

use crate::harness::{binary, decode, delimited, nulling, number, on_gpu, plan_of};

const SCHEMA: &str = "message M { int32 a = 1; string s = 2; }";

fn layouts() -> Vec<ArrayRef> {
    let row = |index: u64| {
        (index % 7 != 3).then(|| [number(1, index), delimited(2, &b"x".repeat(index as usize % 23))].concat())
    };
    let rows = binary(&(0..300).map(row).collect::<Vec<_>>());
    let byte = Arc::new(Field::new_list_field(DataType::UInt8, true));
    let bytes = Arc::new(UInt8Array::new(rows.values().clone().into(), None));
    let list = ListArray::new(byte.clone(), rows.offsets().clone(), bytes, rows.nulls().cloned());
    let binaries =
        [DataType::Binary, DataType::LargeBinary, DataType::BinaryView].map(|to| arrow_cast::cast(&rows, &to).unwrap());
    let lists = [DataType::List, DataType::LargeList, DataType::ListView]
        .map(|to| arrow_cast::cast(&list, &to(byte.clone())).unwrap());
    [binaries, lists].concat()
}

#[test]
fn sliced_arrays_with_nulls_decode_alike_in_every_layout() {
    let (plan, layouts, stream) = (plan_of(3, SCHEMA, nulling()), layouts(), Stream::for_tests());
    let expected = decode(&plan, &layouts[0]).unwrap().rows.slice(13, 270);
    for array in layouts {
        assert_eq!(decode(&plan, &array.slice(13, 270)).unwrap().rows, expected, "{}", array.data_type());
        let sliced_on_device =
            DeviceArray { offset: 13, len: 270, ..DeviceArray::upload(&stream, &array.to_data()).unwrap() };
        assert_eq!(on_gpu(&plan, &stream, &GpuRows::from_device(sliced_on_device).unwrap()).unwrap().rows, expected);
    }
}

#[test]
fn device_bytes_need_no_alignment() {
    let (plan, rows, stream) = (plan_of(3, SCHEMA, nulling()), layouts().remove(0).to_data(), Stream::for_tests());
    let expected = decode(&plan, &layouts()[0]).unwrap().rows;
    for shift in 1..8 {
        let mut array = DeviceArray::upload(&stream, &rows).unwrap();
        let shifted = stream.upload(&[&vec![0xff; shift], rows.buffers()[1].as_slice()].concat()).unwrap();
        array.buffers[1] = shifted.slice(shift..shifted.len());
        assert_eq!(on_gpu(&plan, &stream, &GpuRows::from_device(array).unwrap()).unwrap().rows, expected);
    }
}

#[test]
fn other_arrays_and_wild_offsets_are_refused() {
    let (numbers, stream) = (Int32Array::from(vec![1]), Stream::for_tests());
    assert!(HostRows::new(&numbers).unwrap_err().to_string().contains("not Int32"));
    assert!(GpuRows::from_device(DeviceArray::upload(&stream, &numbers.to_data()).unwrap()).is_err());
    let mut array = DeviceArray::upload(&stream, &binary(&[Some(number(1, 1))]).to_data()).unwrap();
    array.buffers[0] = stream.upload(&[0, 3]).unwrap();
    let error = on_gpu(&plan_of(3, SCHEMA, nulling()), &stream, &GpuRows::from_device(array).unwrap()).unwrap_err();
    assert!(error.to_string().contains("outside its data"));
}
