//! Scans and conversions.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use arrow_schema::SchemaRef;
use protolane::{Output, ScanHandle};
use protolane_alloc::LowMemoryMode;
use protolane_pipeline::lock;
use pyo3::prelude::*;

use crate::caller::Caller;
use crate::capsules::Batches;
use crate::failure::Outcome;
use crate::fork::Owned;
use crate::options::{Options, with_keyword_names};
use crate::threads::Threads;
use crate::work::waiting;

/// `Source` of the package's Python code.
#[derive(FromPyObject)]
pub struct Source {
    paths: Vec<PathBuf>,
    /// The indexes of the paths that only name file objects.
    file_objects: Vec<usize>,
    read: Py<PyAny>,
    descriptor_set: Option<Vec<u8>>,
    options: Py<Options>,
}

impl Source {
    fn low_memory_mode(&self) -> Option<LowMemoryMode> {
        LowMemoryMode::for_limit(self.options.get().0.resources.memory_limit)
    }

    fn open(
        self,
        py: Python,
        output: Option<Output>,
        progress: Option<Py<PyAny>>,
    ) -> Outcome<(protolane::Scan, Caller)> {
        let Self { paths, file_objects, read, descriptor_set, options } = self;
        let (caller, options) = (Caller::new(Some(read), progress), options.get().0.clone());
        let readers: Vec<_> = file_objects.into_iter().map(|index| (index, caller.reader(index))).collect();
        let scan = caller.open(py, move |stop| {
            let schema = match descriptor_set {
                Some(bytes) => Some(options.schema_builder().read_descriptor_set(&bytes)?),
                None => None,
            };
            let mut builder = match &output {
                Some(output) => options.scan_builder_for(paths, schema.as_ref(), output)?,
                None => options.scan_builder(paths, schema.as_ref())?,
            };
            for (index, reader) in readers {
                builder = builder.reader(index, reader);
            }
            match &output {
                Some(output) => Ok(builder.stop_flag(stop).open_for(output)?),
                None => Ok(builder.stop_flag(stop).open()?),
            }
        })?;
        Ok((scan, caller))
    }
}

fn reworded(warnings: &[String]) -> Vec<String> {
    warnings.iter().map(|warning| with_keyword_names(warning)).collect()
}

/// Gives the stats as JSON.
#[pyfunction]
pub fn convert(py: Python, source: Source, output: PathBuf, progress: Option<Py<PyAny>>) -> Outcome<String> {
    let (started, _mode) = (Instant::now(), source.low_memory_mode());
    let output = source.options.get().0.output_at(output);
    let (scan, caller) = source.open(py, Some(output.clone()), progress)?;
    let handle = scan.handle();
    let mut stats = caller.run(py, &handle, move || Ok(Threads::for_waiting()?.run(|| scan.write_to(&output))?))?;
    caller.report(py, &handle)?;
    stats.warnings = reworded(&stats.warnings);
    for broken in &mut stats.broken_files {
        broken.cause = with_keyword_names(&broken.cause);
    }
    Ok(stats.to_json(started.elapsed()).to_string())
}

#[pyclass(frozen, module = "protolane._native")]
pub struct Scan {
    open: Owned<OpenScan>,
    schema: SchemaRef,
    /// Whether all its inputs are files, which can be read again.
    #[pyo3(get)]
    is_repeatable: bool,
    /// Held until the scan is closed.
    mode: Mutex<Option<LowMemoryMode>>,
}

struct OpenScan {
    /// `None` once it is closed.
    scan: Arc<Mutex<Option<protolane::Scan>>>,
    handle: ScanHandle,
    caller: Caller,
}

#[pymethods]
impl Scan {
    #[new]
    fn new(py: Python, source: Source, progress: Option<Py<PyAny>>) -> Outcome<Self> {
        let mode = Mutex::new(source.low_memory_mode());
        let (scan, caller) = source.open(py, None, progress)?;
        let (schema, handle) = (scan.schema(), scan.handle());
        let is_repeatable = handle.total_bytes().is_some();
        let open = Owned::new(OpenScan { scan: Arc::new(Mutex::new(Some(scan))), handle, caller });
        Ok(Self { open, schema, is_repeatable, mode })
    }

    fn empty(&self) -> Batches {
        Batches(self.schema.clone(), Vec::new())
    }

    fn next(&self, py: Python) -> Outcome<Option<Batches>> {
        let OpenScan { scan, handle, caller } = self.open.get()?;
        let scan = scan.clone();
        let next = caller.run(py, handle, move || Ok(lock(&scan).as_mut().and_then(Iterator::next).transpose()?))?;
        if next.is_none() {
            caller.report(py, handle)?;
        }
        Ok(next.map(|batch| Batches(self.schema.clone(), vec![batch])))
    }

    /// Stops its threads, and gives its warnings.
    fn close(&self, py: Python) -> Outcome<Vec<String>> {
        let scan = self.open.get().ok().and_then(|open| lock(&open.scan).take());
        let warnings = waiting(py, move || Ok(scan.map_or(Vec::new(), |scan| reworded(&scan.stats().warnings))));
        *lock(&self.mode) = None;
        warnings
    }
}
