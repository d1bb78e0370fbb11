//! Folders of Parquet files that have a ledger, and so can grow. `docs/datasets.md` specifies what is stored.
//!
//! A run takes the ledger's next number, writes files that have this number in their names, and commits with the number
//! after it. Entries are only ever created, so once another run has that second number, the first can never commit and
//! its files may be removed. No lock is held, and no clock decides what is committed.

mod columns;
mod format;
mod inputs;
mod ledger;
mod names;
mod partition_by;
mod recovery;
mod rejects;
mod report;
mod transaction;

pub(crate) use columns::{FieldOrigin, Followed, Step};
pub(crate) use format::{Commit, Definition};
pub(crate) use inputs::{check_unchanged, consumed, names_in_ledger, unlisted};
pub(crate) use ledger::{Ledger, Place};
pub(crate) use names::is_written_by_us;
pub(crate) use partition_by::Partitioning;
pub(crate) use recovery::recover;
pub(crate) use rejects::RejectsFile;
pub use report::Dataset;
pub(crate) use transaction::{Mode, NewPart, Transaction};
#[cfg(feature = "iceberg")]
pub(crate) use {
    columns::meaning,
    format::{Consumed, InputVersions},
    inputs::not_among,
    partition_by::split_keys,
};
