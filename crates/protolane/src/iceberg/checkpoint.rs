//! What a table's rows were made of: offsets, inputs and rejects.
//!
//! Each snapshot that we commit has the whole checkpoint in its summary, so a rollback takes it back with the rows. The
//! same commit sets it as a property of the table, for when other engines have committed since and ours have expired.

use protolane_iceberg::{Metadata, Notes, Properties, ShouldStop, Snapshot, Snapshots, Table};
use serde::{Deserialize, Serialize};

use super::{FORMAT, parse, to_json};
use crate::error::Public;
use crate::holds::Holds;
use crate::offsets::Offsets;
use crate::{Error, ErrorKind, Result};

const KEY: &str = "protolane.checkpoint";

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Checkpoint {
    format: u32,
    /// The table's UUID. Some tools copy a table's properties to another.
    table: String,
    /// That of the snapshot which it was committed with, and that of the first to have a checkpoint.
    sequence: i64,
    first_sequence: i64,
    #[serde(skip_serializing_if = "Offsets::is_empty")]
    pub offsets: Offsets,
    /// The files that list the inputs, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<String>,
    /// The last ones for each file, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rejects: Vec<Rejects>,
    #[serde(skip_serializing_if = "Holds::is_empty")]
    pub holds: Holds,
}

/// The rejects of one commit, and their place in the user's file.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Rejects {
    pub location: String,
    pub file: String,
    pub offset: u64,
    pub bytes: u64,
}

impl Checkpoint {
    /// The one that goes with the current rows.
    pub fn read(table: &Table, metadata: &Metadata, stop: ShouldStop) -> Result<Self> {
        for snapshot in metadata.ancestors() {
            if let Some(checkpoint) = Self::of_snapshot(table, snapshot)? {
                return Ok(checkpoint);
            }
        }
        if metadata.current_snapshot().is_some() && !metadata.has_all_snapshots {
            return Self::read(table, &table.reload(&metadata.table_uuid, Snapshots::All, stop).public()?, stop);
        }
        let Some(text) = metadata.properties.get(KEY) else { return Ok(Self::default()) };
        let last: Self = parse(text.as_bytes(), format_args!("the property {KEY} of {table}"))?;
        if last.table != metadata.table_uuid {
            return Ok(Self::default());
        }
        // An ancestor that is older than our last commit, which is not among them, shows that this was rolled back.
        match metadata.ancestors().find(|ancestor| ancestor.sequence_number < last.sequence) {
            None => Ok(last),
            Some(older) if older.sequence_number < last.first_sequence => Ok(Self::default()),
            Some(_) => Err(Error::new(
                ErrorKind::Data,
                format!("{table} was rolled back, and the snapshot that tells what its rows were made of has expired"),
            )
            .with_hint(Some(format!(
                "make a snapshot of protolane's the current one, or remove the property {KEY} to start as if none had been"
            )))),
        }
    }

    pub fn of_snapshot(table: &Table, snapshot: &Snapshot) -> Result<Option<Self>> {
        let Some(text) = snapshot.summary.get(KEY) else { return Ok(None) };
        parse(text.as_bytes(), format_args!("{KEY} in snapshot {} of {table}", snapshot.snapshot_id)).map(Some)
    }

    pub fn rejects_for(&self, file: &str) -> Option<&Rejects> {
        self.rejects.iter().find(|rejects| rejects.file == file)
    }

    /// For the snapshot that follows `base`.
    pub fn to_notes(&self, base: &Metadata) -> Result<Notes> {
        let (table, sequence) = (base.table_uuid.clone(), base.last_sequence_number + 1);
        let first_sequence = if self.first_sequence > 0 { self.first_sequence } else { sequence };
        let text = to_json(&Self { format: FORMAT, table, sequence, first_sequence, ..self.clone() })?;
        let both = Properties::from([(KEY.to_owned(), text)]);
        Ok(Notes { summary: both.clone(), properties: both })
    }
}
