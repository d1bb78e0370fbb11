//! Prints how long generated code takes to compile and to run under each limit, for packed rows of many columns.

use std::error::Error;
use std::sync::Arc;
use std::time::Instant;

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use protolane_codegen::{Backend, Limits, Settings};
use protolane_encode::PackedRows;

const COLUMNS: usize = 5000;
const ROWS: i64 = 256;

fn main() -> Result<(), Box<dyn Error>> {
    rayon::ThreadPoolBuilder::new().num_threads(1).build_global()?;
    let column: ArrayRef = Arc::new(Int64Array::from_iter((0..ROWS).map(|row| (row >= 8).then_some(row))));
    let table = RecordBatch::try_from_iter((0..COLUMNS).map(|index| (format!("c{index}"), column.clone())))?;
    let by_fields = [4, 32, 256, 1024].map(|fields| Limits { fields, ..Limits::NONE });
    let by_size =
        [(100, 200), (500, 2000), (5000, 20_000)].map(|(block, function)| Limits { block, function, ..Limits::NONE });
    for limits in by_fields.into_iter().chain(by_size).chain([Limits::MEASURED, Limits::NONE]) {
        let started = Instant::now();
        let codec = PackedRows::new(table.schema(), Settings { backend: Backend::Native, limits })?;
        let (compiling, mut running) = (started.elapsed(), Vec::new());
        for _ in 0..7 {
            let started = Instant::now();
            codec.unpack(&codec.pack(&table)?)?;
            running.push(started.elapsed());
        }
        running.sort();
        println!("{limits:?}: {compiling:.2?} to compile, {:.1?} to pack and unpack", running[3]);
    }
    Ok(())
}
