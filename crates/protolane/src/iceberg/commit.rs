//! Commits a run's files together with what it has consumed.

use std::collections::HashSet;
use std::fs::File;
use std::path::Path;

use protolane_iceberg::{Append, Metadata, ShouldStop};

use super::checkpoint::{Checkpoint, Rejects};
use super::rejects::{self, Delivery};
use super::{NewFiles, Target, inputs};
use crate::dataset::{Consumed, RejectsFile};
use crate::error::Public;
use crate::holds::Hold;
use crate::offsets::{Advance, Offsets};
use crate::{Error, ErrorKind, Result};

/// A checkpoint remembers the last rejects of this many files.
const MOST_REJECTS_FILES: usize = 100;

/// What a run's rows were made of.
pub(crate) struct Consumption<'a> {
    pub advance: Option<Advance>,
    pub inputs: Consumed,
    pub hold: Option<Hold>,
    /// The run's lines, and the file that they are meant for.
    pub rejects: Option<(File, &'a RejectsFile)>,
}

/// What the tries of a commit share.
struct Commit<'a> {
    target: &'a Target,
    consumption: Consumption<'a>,
    stop: ShouldStop<'a>,
    /// The files in the table's own folder that have been begun.
    written: Vec<String>,
    /// The list of the run's inputs, and its rejects, if it has any.
    own_list: Option<String>,
    own_rejects: Option<Rejects>,
    /// The lists that are known to have none of the run's inputs.
    checked_lists: HashSet<String>,
    /// Some lists, and the one that has all their inputs.
    joined_lists: Option<(Vec<String>, String)>,
}

impl Target {
    /// If this fails, `files` can be told to remove themselves, and do so only if the commit has surely not landed.
    pub fn commit(&self, files: &NewFiles, consumption: Consumption, stop: ShouldStop) -> Result<()> {
        let mut append = Append::new(&self.table, &files.metadata.table_uuid, files.take_manifest()?, stop);
        let mut commit = Commit {
            target: self,
            consumption,
            stop,
            written: Vec::new(),
            own_list: None,
            own_rejects: None,
            checked_lists: self.checkpoint.inputs.iter().cloned().collect(),
            joined_lists: None,
        };
        let outcome = commit.write_own_files(&files.metadata).and_then(|()| commit.land(&mut append));
        if append.may_have_landed() {
            files.keep();
            let hint = "the commit may have landed; a stream, or a run with `.append()`, adds only what is missing";
            outcome.map_err(|error| error.with_hint(Some(hint)))?;
        } else {
            append.abandon();
            self.table.remove(&commit.written);
            outcome?;
        }
        let Some((_, file)) = commit.consumption.rejects else { return Ok(()) };
        let hint = format!("the rows are committed, and the next run on {} adds their rejects", self.table);
        let delivery = Delivery { table: &self.table, uuid: &files.metadata.table_uuid, file, stop };
        let size = delivery.finish(commit.own_rejects.as_ref()).map_err(|error| error.with_hint(Some(hint)))?;
        match commit.own_rejects {
            Some(Rejects { location, file, offset, bytes }) if size < offset + bytes => Err(Error::new(
                ErrorKind::Io,
                format!(
                    "the rows are committed, but {file} changed meanwhile, so their rejects are only in {location}"
                ),
            )),
            _ => Ok(()),
        }
    }

    /// Refuses a stream's round that does not start at the offsets that are `stored`.
    pub fn check_follows(&self, advance: &Advance, stored: &Offsets) -> Result<()> {
        let table = self.table.to_string();
        for (topic, offsets) in &advance.to.0 {
            let has_gone_back = |&partition: &i32| stored.next(topic, partition) < advance.from.next(topic, partition);
            if offsets.next.keys().any(has_gone_back) {
                let message =
                    format!("{table} was rolled back, dropped or made anew, and lacks what it had of {topic}");
                let hint = "started again, the stream goes on from the offsets that the table has then";
                return Err(Error::new(ErrorKind::Io, message).with_hint(Some(hint)));
            }
        }
        advance.check_follows(stored, &table)
    }

    /// Adds to the file of `rejects` what a run that was killed after its commit did not.
    pub fn recover(&self, rejects: Option<&Path>) -> Result<()> {
        let (Some(path), Some(metadata)) = (rejects, &self.metadata) else { return Ok(()) };
        let file = &RejectsFile::new(path)?;
        let delivery = Delivery { table: &self.table, uuid: &metadata.table_uuid, file, stop: &|| false };
        delivery.finish(self.checkpoint.rejects_for(&file.name)).map(drop)
    }
}

impl Commit<'_> {
    fn write_own_files(&mut self, metadata: &Metadata) -> Result<()> {
        let table = &self.target.table;
        if !self.consumption.inputs.inputs.is_empty() {
            let location = self.own_list.insert(inputs::new_location(metadata));
            self.written.push(location.clone());
            inputs::write(table, location, &self.consumption.inputs)?;
        }
        if let Some((lines, file)) = &mut self.consumption.rejects {
            self.own_rejects = rejects::store(table, metadata, lines, file)?;
            self.written.extend(self.own_rejects.as_ref().map(|own| own.location.clone()));
        }
        Ok(())
    }

    fn land(&mut self, append: &mut Append) -> Result<()> {
        while let Some(base) = append.load().public()? {
            let mut checkpoint = Checkpoint::read(&self.target.table, &base, self.stop)?;
            // The run's list of inputs outlasts its snapshot and its manifest.
            if append.may_have_landed() && self.own_list.as_ref().is_some_and(|own| checkpoint.inputs.contains(own)) {
                break;
            }
            if let Some(advance) = &self.consumption.advance {
                self.target.check_follows(advance, &checkpoint.offsets)?;
                checkpoint.offsets.update(&advance.to);
            }
            let Consumption { hold, inputs, .. } = &self.consumption;
            checkpoint.holds.update(hold.clone(), &checkpoint.offsets, |input| inputs.inputs.contains_key(input));
            self.add_inputs(&mut checkpoint, &base)?;
            self.add_rejects(&mut checkpoint, &base)?;
            if append.try_commit(&base, checkpoint.to_notes(&base)?).public()? {
                break;
            }
        }
        Ok(())
    }

    fn add_inputs(&mut self, checkpoint: &mut Checkpoint, base: &Metadata) -> Result<()> {
        let (Some(own), table) = (&self.own_list, &self.target.table) else { return Ok(()) };
        if self.target.appends {
            let added =
                inputs::read(table, checkpoint.inputs.iter().filter(|&list| !self.checked_lists.contains(list)))?;
            if let Some(name) =
                self.consumption.inputs.inputs.keys().filter(|&name| added.inputs.contains_key(name)).min()
            {
                let message =
                    format!("another run has added {name} to {table} since this one began, so it added nothing");
                return Err(Error::new(ErrorKind::Io, message));
            }
            self.checked_lists.extend(checkpoint.inputs.iter().cloned());
        }
        if checkpoint.inputs.len() >= inputs::MOST_LISTS {
            if self.joined_lists.as_ref().is_none_or(|(parts, _)| !checkpoint.inputs.starts_with(parts)) {
                let location = inputs::new_location(base);
                self.written.push(location.clone());
                inputs::write(table, &location, &inputs::read(table, &checkpoint.inputs)?)?;
                self.joined_lists = Some((checkpoint.inputs.clone(), location));
            }
            if let Some((parts, joined)) = &self.joined_lists {
                checkpoint.inputs.splice(..parts.len(), [joined.clone()]);
            }
        }
        checkpoint.inputs.push(own.clone());
        Ok(())
    }

    /// The run's rejects take the place of the last ones for their file, so those must be in it first.
    fn add_rejects(&mut self, checkpoint: &mut Checkpoint, base: &Metadata) -> Result<()> {
        let Some((_, file)) = self.consumption.rejects else { return Ok(()) };
        let delivery = Delivery { table: &self.target.table, uuid: &base.table_uuid, file, stop: self.stop };
        let size = delivery.catch_up(checkpoint.rejects_for(&file.name))?;
        if let Some(own) = &mut self.own_rejects {
            own.offset = size;
            checkpoint.rejects.retain(|other| other.file != own.file);
            checkpoint.rejects.push(own.clone());
            checkpoint.rejects.drain(..checkpoint.rejects.len().saturating_sub(MOST_REJECTS_FILES));
        }
        Ok(())
    }
}
