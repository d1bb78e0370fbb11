//! A peer for the benchmarks: prints the median seconds that arrow-rs takes to write an Arrow file as Snappy Parquet.

use std::error::Error;
use std::time::Instant;

use arrow_ipc::reader::FileReader;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

/// The allocator that the command has.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<(), Box<dyn Error>> {
    let reader = FileReader::try_new(std::fs::File::open(std::env::args().nth(1).ok_or("give an Arrow file")?)?, None)?;
    let table = arrow_select::concat::concat_batches(&reader.schema(), &reader.collect::<Result<Vec<_>, _>>()?)?;
    let mut times = Vec::new();
    for _ in 0..6 {
        let (started, properties) =
            (Instant::now(), WriterProperties::builder().set_compression(Compression::SNAPPY).build());
        let mut writer =
            ArrowWriter::try_new(Vec::with_capacity(table.get_array_memory_size()), table.schema(), Some(properties))?;
        writer.write(&table)?;
        writer.close()?;
        times.push(started.elapsed());
    }
    times[1..].sort();
    println!("{}", times[3].as_secs_f64());
    Ok(())
}
