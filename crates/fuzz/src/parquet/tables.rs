//! The columns that the files hold. Among them are all encodings, and all shapes of levels.

use std::sync::Arc;

use arrow_array::*;
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::Field;
use bytes::Bytes;
use fastrand::Rng;
use protolane_parquet::{Codec, Column, Settings, Writer};

pub fn write(table: &RecordBatch, codec: Codec, group_rows: usize, page_rows: usize) -> Bytes {
    let settings = Settings { codec, deltas: true, group_rows, page_rows, ..Settings::default() };
    let mut writer = Writer::new(Vec::new(), table.schema(), settings, None).unwrap();
    writer.write(&table.columns().iter().cloned().map(Column::Host).collect::<Vec<_>>()).unwrap();
    writer.finish().unwrap().into()
}

/// Only columns that have nulls are nullable.
pub fn table(columns: &[ArrayRef]) -> RecordBatch {
    RecordBatch::try_from_iter(columns.iter().enumerate().map(|(at, column)| (format!("c{at}"), column.clone())))
        .unwrap()
}

fn field(name: &str, array: &dyn Array) -> Arc<Field> {
    Arc::new(Field::new(name, array.data_type().clone(), array.null_count() > 0))
}

pub fn columns(rows: usize) -> Vec<ArrayRef> {
    let mut maker = Maker(Rng::with_seed(rows as u64));
    vec![
        maker.deltas(rows),
        maker.keyed_text(rows),
        maker.plain_text(rows),
        maker.flags(rows),
        maker.keyed_numbers(rows),
        maker.list(rows, |maker, len| maker.list(len, Maker::deltas)),
        maker.list(rows, |maker, len| {
            let a = maker.keyed_text(len);
            let b = maker.list(len, Maker::floats);
            let fields = vec![field("a", &a), field("b", &b)];
            Arc::new(StructArray::new(fields.into(), vec![a, b], maker.nulls(len)))
        }),
        maker.map(rows),
    ]
}

struct Maker(Rng);

impl Maker {
    fn nulls(&mut self, len: usize) -> Option<NullBuffer> {
        // A stretch with none gives runs.
        Some((0..len).map(|at| at > len / 2 || self.0.u32(0..5) > 0).collect())
    }

    fn some<T>(&mut self, len: usize, mut value: impl FnMut(&mut Rng, usize) -> T) -> Vec<Option<T>> {
        let nulls = self.nulls(len).unwrap();
        nulls.iter().enumerate().map(|(at, is_valid)| is_valid.then(|| value(&mut self.0, at))).collect()
    }

    fn deltas(&mut self, len: usize) -> ArrayRef {
        Arc::new(Int64Array::from(self.some(len, |rng, at| (1 << 40) + 9 * at as i64 + rng.i64(0..9))))
    }

    fn keyed_numbers(&mut self, len: usize) -> ArrayRef {
        let values = (0..len).map(|at| if at % 200 < 70 { 7 } else { self.0.i16(0..11) * 2999 });
        Arc::new(Int16Array::from_iter_values(values))
    }

    fn floats(&mut self, len: usize) -> ArrayRef {
        Arc::new(Float32Array::from_iter_values((0..len).map(|_| self.0.f32())))
    }

    fn flags(&mut self, len: usize) -> ArrayRef {
        Arc::new(BooleanArray::from(self.some(len, |rng, _| rng.bool())))
    }

    fn keyed_text(&mut self, len: usize) -> ArrayRef {
        Arc::new(StringArray::from(self.some(len, |rng, _| rng.choice(["", "north", "\u{6771}\u{4eac}"]).unwrap())))
    }

    fn plain_text(&mut self, len: usize) -> ArrayRef {
        Arc::new(LargeStringArray::from(self.some(len, |_, at| format!("\u{e9}{at}"))))
    }

    fn offsets(&mut self, len: usize) -> OffsetBuffer<i32> {
        OffsetBuffer::from_lengths((0..len).map(|_| self.0.usize(0..4)))
    }

    fn list(&mut self, len: usize, items: impl FnOnce(&mut Self, usize) -> ArrayRef) -> ArrayRef {
        let offsets = self.offsets(len);
        let items = items(self, offsets[len] as usize);
        Arc::new(ListArray::new(field("element", &items), offsets, items, self.nulls(len)))
    }

    fn map(&mut self, len: usize) -> ArrayRef {
        let offsets = self.offsets(len);
        let keys: ArrayRef = Arc::new(Int32Array::from_iter_values(0..offsets[len]));
        let values = self.flags(keys.len());
        let entries = StructArray::from(vec![(field("key", &keys), keys), (field("value", &values), values)]);
        Arc::new(MapArray::new(field("key_value", &entries), offsets, entries, None, false))
    }
}
