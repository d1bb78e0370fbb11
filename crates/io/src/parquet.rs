//! Reads a Parquet input by a plan, on the CPU or on a GPU.

use std::fs::File;
use std::sync::{Arc, Mutex, PoisonError};

use arrow_schema::SchemaRef;
use protolane_parquet::read::{GpuReader, HostReader, IndexState, ParquetFile, Plan, ReadError, Request};

use crate::tables::{Batches, Rows, TableOptions};
use crate::{IoError, Result};

/// The name of each Parquet input that has been opened, and the state of its decode index. Clones share the list.
#[derive(Clone, Debug, Default)]
pub struct IndexStates(Arc<Mutex<Vec<(String, IndexState)>>>);

impl IndexStates {
    /// The inputs so far.
    pub fn list(&self) -> Vec<(String, IndexState)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

/// The file's whole schema, and batches of the wanted columns that it has.
pub(crate) fn open(
    name: &str,
    file: File,
    options: &TableOptions,
    states: &IndexStates,
) -> Result<(SchemaRef, Batches)> {
    let name = name.to_owned();
    let file = ParquetFile::open(Arc::new(file)).map_err(|error| in_file(&name, error))?;
    states.0.lock().unwrap_or_else(PoisonError::into_inner).push((name.clone(), file.index_state()));

    let wanted = options.column.iter().chain(&options.keep).filter(|name| file.schema().field_with_name(name).is_ok());
    // A batch that starts inside a page decodes that page's start again, so batches are large where sizes are known.
    let batch_bytes = options.chunk_bytes * if file.index_state() == IndexState::Valid { 4 } else { 1 };
    let request = Request {
        columns: (!options.keeps_all()).then(|| wanted.cloned().collect()),
        batch_bytes: Some(batch_bytes),
        ..Request::default()
    };
    let plan = Arc::new(Plan::new(&file, &request).map_err(|error| in_file(&name, error))?);
    let batches: Box<dyn Iterator<Item = _> + Send> = match &options.stream {
        Some(stream) => {
            let mut reader = GpuReader::new(plan, stream).map_err(|error| in_file(&name, error))?;
            Box::new(std::iter::from_fn(move || Some(reader.next_ready()?.map(Rows::Device))))
        }
        None => Box::new(HostReader::new(plan).map(|batch| batch.map(Rows::Host))),
    };
    Ok((file.schema().clone(), Box::new(batches.map(move |batch| batch.map_err(|error| in_file(&name, error))))))
}

fn in_file(name: &str, error: ReadError) -> IoError {
    match error {
        ReadError::Device(error) => IoError::Device(error),
        _ => IoError::file(name, error),
    }
}
