//! Scans, conversions and Parquet files.

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use arrow_schema::SchemaRef;
use protolane::{Device, Gpu, ParquetFile, ReadOptions, ReadPlan, ScanHandle, Schema};
use protolane_cli::flags::{self, ScanFlags, WriterFlags, stats_as_json};
use protolane_io::AtomicFile;
use pyo3::prelude::*;

use crate::capsules::{Batches, import_batch, import_schema};
use crate::device::Array;
use crate::work::{Failure, Outcome, Threads, cancellable, detached};

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn open(py: Python, descriptor_set: Option<&[u8]>, flags: &[String]) -> Outcome<(ScanFlags, Threads, protolane::Scan)> {
    detached(py, |_| {
        let flags = flags::parse::<ScanFlags>(flags).map_err(Failure::usage)?;
        let scan = flags.scan(descriptor_set.map(Schema::from_descriptor_set).transpose()?.as_ref())?.open()?;
        // A decoder has its own threads.
        let threads = Threads::new(flags.threads().filter(|_| descriptor_set.is_none()))?;
        Ok((flags, threads, scan))
    })
}

/// Gives the stats as JSON.
#[pyfunction]
pub fn convert(py: Python, descriptor_set: Option<&[u8]>, flags: Vec<String>, output: PathBuf) -> Outcome<String> {
    let (started, (flags, threads, scan)) = (Instant::now(), open(py, descriptor_set, &flags)?);
    let (handle, output) = (scan.handle(), flags.output(&output));
    let stats = cancellable(py, || handle.cancel(), || Ok(threads.run(|| scan.write_to(&output))?))?;
    Ok(stats_as_json(&stats, started.elapsed()).to_string())
}

#[pyclass(frozen, module = "protolane._native")]
pub struct Scan {
    scan: Mutex<protolane::Scan>,
    schema: SchemaRef,
    handle: ScanHandle,
}

#[pymethods]
impl Scan {
    #[new]
    fn new(py: Python, descriptor_set: Option<&[u8]>, flags: Vec<String>) -> Outcome<Self> {
        let scan = open(py, descriptor_set, &flags)?.2;
        Ok(Self { schema: scan.schema(), handle: scan.handle(), scan: Mutex::new(scan) })
    }

    fn empty(&self) -> Batches {
        Batches(self.schema.clone(), Vec::new())
    }

    fn next(&self, py: Python) -> Outcome<Option<Batches>> {
        let batch = cancellable(py, || self.handle.cancel(), || Ok(lock(&self.scan).next().transpose()?))?;
        Ok(batch.map(|batch| Batches(self.schema.clone(), vec![batch])))
    }

    fn warnings(&self, py: Python) -> Outcome<Vec<String>> {
        detached(py, |_| Ok(lock(&self.scan).stats().warnings))
    }
}

#[pyclass(frozen, module = "protolane._native")]
pub struct ParquetReader(ReadPlan);

#[pymethods]
impl ParquetReader {
    #[new]
    fn new(py: Python, path: PathBuf, columns: Option<Vec<String>>, rows: Option<(u64, u64)>) -> Outcome<Self> {
        let options = columns.into_iter().fold(ReadOptions::default(), ReadOptions::columns);
        let options = rows.into_iter().fold(options, |options, (start, end)| options.rows(start..end));
        detached(py, |_| Ok(Self(ParquetFile::open(path)?.plan(&options)?)))
    }

    fn empty(&self) -> Batches {
        Batches(self.0.schema(), Vec::new())
    }

    fn read(&self, py: Python, threads: Option<usize>) -> Outcome<Batches> {
        detached(py, |signals| {
            let threads = Threads::new(threads)?;
            let (mut reader, mut batches) = (threads.run(|| self.0.read()), Vec::new());
            while let Some(batch) = threads.run(|| reader.next()) {
                signals.check()?;
                batches.push(batch?);
            }
            Ok(Batches(self.0.schema(), batches))
        })
    }

    fn read_device(&self, py: Python, ordinal: usize) -> Outcome<Vec<Array>> {
        detached(py, |signals| {
            self.0.read_to_gpu(&Gpu::open(ordinal)?)?.map(|rows| signals.check().and(Ok(Array(rows?)))).collect()
        })
    }
}

/// Its file appears at `finish`, and is removed by `discard` before that.
#[pyclass(frozen, module = "protolane._native")]
pub struct ParquetWriter {
    writer: Mutex<Option<protolane::ParquetWriter<AtomicFile>>>,
    threads: Threads,
}

#[pymethods]
impl ParquetWriter {
    /// `ordinal` is that of the GPU that has the columns.
    #[new]
    fn new(path: PathBuf, schema: Bound<PyAny>, flags: Vec<String>, ordinal: Option<usize>) -> Outcome<Self> {
        let (py, schema, flags) =
            (schema.py(), import_schema(&schema)?, flags::parse::<WriterFlags>(&flags).map_err(Failure::usage)?);
        let (options, force, threads) =
            (flags.options(ordinal.map_or(Device::Cpu, Device::Gpu)), flags.force, Threads::new(flags.threads())?);
        let writer =
            detached(py, |_| Ok(protolane::ParquetWriter::new(AtomicFile::create(&path, force)?, schema, &options)?))?;
        Ok(Self { writer: Mutex::new(Some(writer)), threads })
    }

    fn write(&self, batch: Bound<PyAny>) -> Outcome<()> {
        let on_device = batch.cast::<Array>().ok().map(|array| array.get().0.clone());
        let on_host = on_device.is_none().then(|| import_batch(&batch)).transpose()?;
        detached(batch.py(), |_| {
            let mut writer = lock(&self.writer);
            let writer = writer.as_mut().ok_or(Failure::usage("the file is closed"))?;
            Ok(self.threads.run(|| {
                on_host
                    .map_or(Ok(()), |batch| writer.write(&batch))
                    .and(on_device.map_or(Ok(()), |rows| writer.write_gpu(&rows)))
            })?)
        })
    }

    fn finish(&self, py: Python) -> Outcome<u64> {
        detached(py, |_| {
            let writer = lock(&self.writer).take().ok_or(Failure::usage("the file is closed"))?;
            Ok(self.threads.run(|| writer.finish())?.commit()?)
        })
    }

    fn discard(&self, py: Python) {
        py.detach(|| drop(lock(&self.writer).take()));
    }
}
