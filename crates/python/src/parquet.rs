//! Reading and writing Parquet files.

use std::path::PathBuf;
use std::sync::Mutex;

use protolane::{Device, ErrorKind, Gpu, ParquetFile, ReadOptions, ReadPlan};
use protolane_io::{AtomicFile, remove_abandoned_beside};
use protolane_pipeline::lock;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::caller::Caller;
use crate::capsules::{Batches, import_batch, import_schema};
use crate::device::Array;
use crate::failure::{Failure, Outcome};
use crate::fork::Owned;
use crate::options::Options;
use crate::threads::Threads;
use crate::work::{detached, stepwise};

#[derive(FromPyObject)]
enum File {
    Content(PyBackedBytes),
    Path(PathBuf),
}

#[pyclass(frozen, module = "protolane._native")]
pub struct ParquetReader {
    plan: ReadPlan,
    threads: Threads,
}

#[pymethods]
impl ParquetReader {
    #[new]
    fn new(
        py: Python,
        file: File,
        columns: Option<Vec<String>>,
        rows: Option<(u64, u64)>,
        threads: Option<usize>,
    ) -> Outcome<Self> {
        let mut options = ReadOptions::default();
        if let Some(columns) = columns {
            options = options.columns(columns);
        }
        if let Some((start, end)) = rows {
            options = options.rows(start..end);
        }
        Caller::new(None, None).open(py, move |_| {
            let file = match file {
                File::Content(bytes) => ParquetFile::from_bytes(bytes)?,
                File::Path(path) => ParquetFile::open(path)?,
            };
            let threads = Threads::new(threads)?;
            Ok(Self { plan: threads.run(|| file.plan(&options))?, threads })
        })
    }

    fn warnings(&self, py: Python) -> Outcome<Vec<String>> {
        detached(py, || Ok(self.plan.warnings()?))
    }

    fn rows(&self) -> u64 {
        self.plan.batches().iter().map(|batch| batch.rows.end - batch.rows.start).sum()
    }

    fn empty(&self) -> Batches {
        Batches(self.plan.schema(), Vec::new())
    }

    fn read(&self, py: Python, progress: Option<Py<PyAny>>) -> Outcome<Batches> {
        let (mut reader, mut batches) = (None, Vec::new());
        stepwise(py, &self.threads, progress.as_ref(), || {
            let Some(batch) = reader.get_or_insert_with(|| self.plan.read()).next().transpose()? else {
                return Ok(None);
            };
            let rows = batch.num_rows();
            batches.push(batch);
            Ok(Some(rows))
        })?;
        Ok(Batches(self.plan.schema(), batches))
    }

    fn read_device(&self, py: Python, ordinal: usize, progress: Option<Py<PyAny>>) -> Outcome<Vec<Array>> {
        let (mut reader, mut batches) =
            (detached(py, || Ok(self.plan.read_to_gpu(&Gpu::open(ordinal)?)?))?, Vec::new());
        stepwise(py, &Threads::shared()?, progress.as_ref(), || {
            let Some(batch) = reader.next().transpose()? else { return Ok(None) };
            let rows = batch.len();
            batches.push(Array(batch));
            Ok(Some(rows))
        })?;
        Ok(batches)
    }
}

type Writer = protolane::ParquetWriter<AtomicFile>;

/// Its file appears at `finish`, and is removed by `discard` before that.
#[pyclass(frozen, module = "protolane._native")]
pub struct ParquetWriter {
    open: Owned<(Mutex<Option<Writer>>, Threads)>,
    /// Why the CPU took over, if it did.
    #[pyo3(get)]
    warning: Option<String>,
}

#[pymethods]
impl ParquetWriter {
    /// `ordinal` is that of the GPU that has the columns.
    #[new]
    fn new(path: PathBuf, schema: Bound<PyAny>, options: &Options, ordinal: Option<usize>) -> Outcome<Self> {
        let (py, schema, options) = (schema.py(), import_schema(&schema)?, options.0.clone());
        let threads = Threads::new(options.resources.threads)?;
        let (writer, warning) = Caller::new(None, None).open(py, move |_| {
            remove_abandoned_beside(&path, &[]);
            let create = || AtomicFile::create(&path, options.output.force);
            let parquet = options.parquet_options();
            // Under `auto`, pages are encoded where the columns are, or on the CPU if the kernels cannot be loaded.
            let mut warning = None;
            if let (Device::Auto, Some(ordinal)) = (options.resources.device.unwrap_or_default(), ordinal) {
                let on_gpu = parquet.clone().device(Device::Gpu(ordinal));
                match Writer::new(create()?, schema.clone(), &on_gpu) {
                    Err(error) if error.kind() == ErrorKind::Gpu => {
                        let why = error.to_string();
                        warning = Some(format!("{}, so the CPU took over", why.lines().next().unwrap_or_default()));
                    }
                    writer => return Ok((writer?, None)),
                }
            }
            Ok((Writer::new(create()?, schema, &parquet)?, warning))
        })?;
        Ok(Self { open: Owned::new((Mutex::new(Some(writer)), threads)), warning })
    }

    fn write(&self, batch: Bound<PyAny>) -> Outcome<()> {
        if let Ok(on_device) = batch.cast::<Array>() {
            let rows = &on_device.get().0;
            return self.with_writer(batch.py(), |writer| writer.write_gpu(rows));
        }
        let on_host = import_batch(&batch)?;
        self.with_writer(batch.py(), |writer| writer.write(&on_host))
    }

    fn finish(&self, py: Python) -> Outcome<u64> {
        let (writer, threads) = self.open.get()?;
        detached(py, || {
            let writer = lock(writer).take().ok_or(Failure::usage("the file is closed"))?;
            Ok(threads.run(|| writer.finish())?.commit()?)
        })
    }

    fn discard(&self, py: Python) {
        if let Ok((writer, _)) = self.open.get() {
            py.detach(|| drop(lock(writer).take()));
        }
    }
}

impl ParquetWriter {
    fn with_writer(&self, py: Python, write: impl FnOnce(&mut Writer) -> protolane::Result<()> + Send) -> Outcome<()> {
        let (writer, threads) = self.open.get()?;
        detached(py, || {
            let mut writer = lock(writer);
            let writer = writer.as_mut().ok_or(Failure::usage("the file is closed"))?;
            Ok(threads.run(|| write(writer))?)
        })
    }
}
