//! Iceberg tables as outputs. `docs/iceberg.md` specifies what is stored in them.
//!
//! A run first gives the table the columns that it needs, since field ids must be settled before a file has them. It then
//! writes its files, and commits them as one snapshot, together with a checkpoint of what it has consumed.

mod checkpoint;
mod columns;
mod commit;
mod definition;
mod files;
mod inputs;
mod numbering;
mod partition_by;
mod partitions;
mod rejects;
mod types;

use std::path::PathBuf;
use std::sync::Arc;

use checkpoint::Checkpoint;
pub(crate) use columns::RunColumns;
pub(crate) use commit::Consumption;
pub(crate) use definition::Defined;
pub(crate) use files::NewFiles;
use numbering::Numbering;
pub(crate) use partitions::Partitions;
use protolane_iceberg::{IcebergError, Metadata, Snapshots, Table};
use protolane_io::Input;
use protolane_shape::FoundKeys;
pub(crate) use types::labelled;

use crate::error::{IntoError, Public};
use crate::holds::Holds;
use crate::offsets::Offsets;
use crate::{Error, ErrorKind, Output, Result, dataset};

/// The version of what is stored in a table. Whatever an older reader may not pass over needs a new one.
const FORMAT: u32 = 1;
/// The table's folder for files that are not Iceberg's. Spark's removal of orphans passes over such a name.
const OWN_FOLDER: &str = "_protolane";

/// A table, as it was when it was opened.
pub(crate) struct Target {
    /// As the user gave it.
    name: PathBuf,
    table: Arc<Table>,
    /// `None` if there is no table yet.
    metadata: Option<Metadata>,
    checkpoint: Checkpoint,
    numbering: Numbering,
    /// Whether only the inputs that it lacks are added.
    appends: bool,
}

impl Target {
    /// Loads the table of an output that [is one](Output::is_iceberg). Nothing is created.
    pub fn open(output: &Output) -> Result<Self> {
        let name = output.path.to_str().and_then(|path| path.split_once("://")).map_or("", |(_, name)| name);
        let Some(url) = &output.catalog.catalog else {
            return Err(Error::usage("an iceberg:// output needs `.catalog(URL)`"));
        };
        let never = &|| false;
        let table = Table::connect(url, &output.catalog.catalog_option, name, never).public()?;
        let metadata = table.load(Snapshots::Newest, never).public()?;
        let (mut checkpoint, mut numbering) = (Checkpoint::default(), Numbering::default());
        if let Some(metadata) = &metadata {
            checkpoint = Checkpoint::read(&table, metadata, never)?;
            numbering = Numbering::read(&table, metadata)?;
        }
        let (name, table, appends) = (output.path.clone(), Arc::new(table), output.append);
        Ok(Self { name, table, metadata, checkpoint, numbering, appends })
    }

    /// How far streams have written to it.
    pub fn offsets(&self) -> Offsets {
        self.checkpoint.offsets.clone()
    }

    pub fn holds(&self) -> &Holds {
        &self.checkpoint.holds
    }

    /// The full name that its rows' message has had last.
    #[cfg_attr(not(feature = "kafka"), allow(dead_code))]
    pub fn message(&self) -> Option<String> {
        self.numbering.messages.last().cloned()
    }

    /// Those that pivots took from the data of earlier runs.
    pub fn found_keys(&self) -> &FoundKeys {
        &self.numbering.found_keys
    }

    pub fn exists(&self) -> bool {
        self.metadata.is_some()
    }

    pub fn has_snapshot(&self) -> bool {
        self.metadata.as_ref().is_some_and(|metadata| metadata.current_snapshot().is_some())
    }

    pub fn warning(&self) -> Option<String> {
        self.table.warning.clone()
    }

    /// The inputs that it does not have yet, each once. It is an error if one that it has has changed.
    pub fn unlisted(&self, found: Vec<Input>) -> Result<Vec<Input>> {
        if found.is_empty() {
            return Ok(found);
        }
        dataset::not_among(&inputs::read(&self.table, &self.checkpoint.inputs)?, &self.name, found)
    }
}

impl IntoError for IcebergError {
    fn into_error(self) -> Error {
        match self {
            Self::Usage(_) => Error::usage(self),
            Self::Unavailable(_) => Error::new(ErrorKind::Io, self).into_outage(),
            Self::Failed(_) => Error::new(ErrorKind::Io, self),
            Self::Stopped => Error::new(ErrorKind::Cancelled, self),
        }
    }
}

/// Reads something that has a `format`. `what` names it in errors.
fn parse<T: serde::de::DeserializeOwned>(json: &[u8], what: impl std::fmt::Display) -> Result<T> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        format: u32,
    }
    let damaged = |error| Error::new(ErrorKind::Data, format!("{what} is damaged: {error}"));
    match serde_json::from_slice::<Versioned>(json).map_err(damaged)?.format {
        FORMAT => serde_json::from_slice(json).map_err(damaged),
        other => Err(Error::usage(format!("{what} has format {other}, which needs another release of protolane"))),
    }
}

fn to_json(stored: &impl serde::Serialize) -> Result<String> {
    serde_json::to_string(stored).map_err(|error| Error::new(ErrorKind::Internal, error))
}
