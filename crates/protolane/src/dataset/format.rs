//! What the ledger stores: entries, and the state that they add up to.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use arrow_schema::DataType;
use protolane_shape::FoundKeys;
use serde::{Deserialize, Serialize};

use super::columns::{Column, Step};
use crate::holds::{Hold, Holds};
use crate::offsets::Offsets;

/// The version of entries and summaries. Whatever an older reader may not pass over needs a new one.
pub const FORMAT: u32 = 1;

/// The start of a run or, right after that, its commit.
#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub format: u32,
    /// In seconds since 1970.
    pub time: u64,
    /// Tells a run its own entry from another's, when a reply was lost.
    pub token: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<Commit>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Commit {
    pub consumed: Consumed,
    pub files: Vec<Part>,
    pub bad_rows: u64,
    pub rejects: Option<Rejects>,
    /// `None` if it is that of the commit before.
    pub definition: Option<Definition>,
    /// Whether all earlier commits are void.
    pub replaces: bool,
    /// Whether only some rows of the inputs were taken.
    pub is_partial: bool,
    /// Whether the run looked for stray files long after the last one could have been written.
    pub swept: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold: Option<Hold>,
}

/// Where the rows came from. Each kind of source has a member of its own.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Consumed {
    /// By absolute path or URL.
    pub inputs: InputVersions,
    /// Of Kafka. A commit has the partitions that its stream reads.
    #[serde(skip_serializing_if = "Offsets::is_empty")]
    pub topics: Offsets,
}

pub(crate) type InputVersions = HashMap<String, InputVersion, foldhash::fast::RandomState>;

#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct InputVersion {
    pub size: u64,
    pub version: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Part {
    /// From the dataset's folder, so with the folders of its partition.
    pub path: String,
    pub rows: u64,
    pub bytes: u64,
}

/// The rejects of one run, and their place in the user's file.
#[derive(Serialize, Deserialize)]
pub(crate) struct Rejects {
    pub run: u64,
    pub file: String,
    pub offset: u64,
    pub bytes: u64,
}

/// What the files hold, and how they are laid out.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Definition {
    pub message: Option<String>,
    pub columns: Vec<Column>,
    /// The highest field id that has been given out.
    pub last_id: u32,
    pub partition_by: Vec<String>,
    /// Those that pivots took from the first run's data.
    pub found_keys: FoundKeys,
}

impl Definition {
    /// The type of the top-level column that no field number stands behind, unless it has other columns in it.
    pub fn type_of_kept(&self, name: &str) -> Option<DataType> {
        let is_kept = |own: &&Column| own.parent == 0 && matches!(&own.key[..], [Step::Name(key)] if key == name);
        self.columns.iter().find(is_kept)?.r#type.parse().ok()
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Counts {
    pub files: u64,
    pub rows: u64,
    pub bytes: u64,
}

impl Counts {
    pub fn add(&mut self, other: Self) {
        self.files += other.files;
        self.rows += other.rows;
        self.bytes += other.bytes;
    }
}

/// All entries up to one number. A summary is this, stored.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct State {
    pub format: u32,
    /// The last entry's number; 0 if there is none.
    pub entry: u64,
    /// Whether that entry is the start of a run.
    pub is_open: bool,
    /// The runs that were followed by another start, and so can never commit.
    pub abandoned: BTreeSet<u64>,
    /// The commits of the runs before this one have been replaced.
    pub first_run: u64,
    /// When a run was last abandoned or replaced, unless its files are surely gone.
    pub unswept_since: Option<u64>,
    pub contents: Contents,
}

/// What the commits add up to.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Contents {
    pub commits: u64,
    /// That of the last commit.
    pub time: u64,
    pub is_partial: bool,
    pub definition: Definition,
    pub consumed: Consumed,
    /// By their folders. Without partitions there is one, whose name is empty.
    pub partitions: BTreeMap<String, Counts>,
    pub bad_rows: u64,
    /// The last ones for each file.
    pub rejects: BTreeMap<String, Rejects>,
    #[serde(default, skip_serializing_if = "Holds::is_empty")]
    pub holds: Holds,
}

impl State {
    /// Whether the files of this run are no part of the dataset, and never will be.
    pub fn is_void(&self, run: u64) -> bool {
        run < self.first_run || self.abandoned.contains(&run)
    }

    /// Takes in the entry that has the next number.
    pub fn apply(&mut self, entry: Entry) {
        let (run, was_open) = (self.entry, self.is_open);
        (self.format, self.entry, self.is_open) = (FORMAT, run + 1, entry.commit.is_none());
        let Some(commit) = entry.commit else {
            if was_open {
                self.abandoned.insert(run);
                self.unswept_since = Some(entry.time);
            }
            return;
        };
        if commit.swept {
            self.unswept_since = None;
        }
        if commit.replaces {
            (self.first_run, self.unswept_since, self.contents) = (run, Some(entry.time), Contents::default());
            self.abandoned.clear();
        }
        self.contents.add(commit, entry.time);
    }
}

impl Contents {
    fn add(&mut self, commit: Commit, time: u64) {
        self.commits += 1;
        self.time = time;
        self.is_partial |= commit.is_partial;
        self.bad_rows += commit.bad_rows;
        self.consumed.topics.update(&commit.consumed.topics);
        self.holds.update(commit.hold, &self.consumed.topics, |input| commit.consumed.inputs.contains_key(input));
        self.consumed.inputs.extend(commit.consumed.inputs);
        if let Some(definition) = commit.definition {
            self.definition = definition;
        }
        if let Some(rejects) = commit.rejects {
            self.rejects.insert(rejects.file.clone(), rejects);
        }
        for Part { path, rows, bytes } in commit.files {
            let folder = path.rsplit_once('/').map_or("", |(folder, _)| folder);
            self.partitions.entry(folder.to_owned()).or_default().add(Counts { files: 1, rows, bytes });
        }
    }
}
