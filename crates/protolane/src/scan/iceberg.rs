//! Writes a scan's rows to an Iceberg table.

use std::sync::Arc;

use arrow_schema::{Schema, SchemaRef};
use protolane_parquet::{Encoder, Settings};
use protolane_pipeline::{Failure, Lane, Table, Transform, lock};
use protolane_shape::Conformance;

use super::dataset::OpenTable;
use super::run::Setup;
use super::{Redecoder, Scan, State};
use crate::dataset::{self, RejectsFile};
use crate::error::Public;
use crate::iceberg::{Consumption, NewFiles, Partitions, RunColumns, Target, labelled};
use crate::sinks::{Destination, ParquetSink, PartitionLimits, PartitionSink, Parts};
use crate::{Error, OnError, Output, Result};

/// Gives columns the table's types.
struct Conform(Conformance);

impl Transform for Conform {
    fn apply(&self, table: Table, _: &Lane) -> std::result::Result<Table, Failure> {
        Ok(Table { columns: self.0.apply(&table.columns).public()?, ..table })
    }
}

/// All that is settled before a file is written.
struct Planned {
    setup: Setup,
    encoder: Encoder,
    /// The columns that the encoder is given.
    stored: SchemaRef,
    partitions: Partitions,
}

impl Setup {
    /// Has times cast to the unit that Iceberg stores, and gives the columns if they are then not the scan's own.
    fn shape_for_iceberg(&mut self) -> Option<SchemaRef> {
        let planned = self.shape.as_mut()?;
        let (shape, schema) = planned.for_iceberg.take()?;
        planned.shape = shape;
        Some(schema)
    }
}

impl Scan {
    /// Gives the size of the new data files.
    pub(super) fn write_table(&mut self, output: &Output, file_size: u64) -> Result<u64> {
        let has_nothing_new = self.lineage.has_nothing_new();
        let (target, rejects) = match self.lineage.table.take() {
            Some(OpenTable { target, rejects, .. }) => (target, rejects),
            None => (Target::open(output)?, None),
        };
        self.tally.add_warning(target.warning());
        if output.replace && !output.append && self.lineage.advance.is_none() && target.has_snapshot() {
            let message = format!("{} has rows, and `.force()` does not replace a table", output.path.display());
            return Err(
                Error::usage(message).with_hint(Some("drop the table first, or leave the option out to add to it"))
            );
        }
        let handle = self.handle();
        let stop = &|| handle.check().is_err();
        if has_nothing_new {
            return target.recover(rejects.as_deref()).map(|()| 0);
        }
        let rejects = rejects.as_deref().map(RejectsFile::new).transpose()?;
        let is_whole = !self.lineage.is_partial && matches!(self.state, State::Ready(_));
        if output.append && !is_whole {
            return Err(Error::usage("`.append()` takes whole inputs, and some rows of this scan have been taken"));
        }
        // A table that was dropped under a stream is not made again.
        if let Some(advance) = self.lineage.advance.as_deref() {
            target.check_follows(&lock(advance), &target.offsets())?;
        }

        let (planned, files) = self.plan_table(&target, output, file_size, stop)?;
        let outcome = self.write_data_files(planned, &files, output, file_size).and_then(|()| {
            self.commit(|| {
                if output.append {
                    dataset::check_unchanged(&self.lineage.inputs)?;
                }
                let consumption = Consumption {
                    advance: self.lineage.advance.as_deref().map(|advance| lock(advance).clone()),
                    inputs: dataset::consumed(if is_whole { &self.lineage.inputs } else { &[] })?,
                    hold: self.lineage.hold.clone(),
                    rejects: self.tally.take_held_rejects().zip(rejects.as_ref()),
                };
                let bytes = files.written_bytes();
                target.commit(&files, consumption, stop).map(|()| bytes)
            })
        });
        outcome.inspect_err(|_| files.remove())
    }

    fn plan_table(
        &mut self,
        target: &Target,
        output: &Output,
        file_size: u64,
        stop: &dyn Fn() -> bool,
    ) -> Result<(Planned, Arc<NewFiles>)> {
        let mut setup = self.take_setup();
        let schema = setup.shape_for_iceberg().unwrap_or_else(|| self.schema());
        // Pages are seldom larger than their weight, so a file ends within a quarter of its size.
        let (group_bytes, memory) = (file_size / 2, setup.resources.row_group_memory());
        let settings = Settings { group_bytes, memory, ..output.parquet.settings() };
        // What the writer would refuse must not leave a table behind.
        if schema.fields().is_empty() || settings.group_rows == 0 || settings.page_rows == 0 {
            Encoder::new(&schema, settings.clone()).public()?;
        }

        let (lineage, fields) = (&self.lineage, schema.fields());
        let message = lineage.message.as_deref();
        let passes_bad_rows = setup.decoding.as_ref().is_some_and(|own| own.decoder.on_error() != OnError::Fail);
        let (origins, found_keys) = (&lineage.origins[..], &lineage.found_keys);
        let run = RunColumns { message, fields, origins, found_keys, passes_bad_rows };
        let defined = target.define(run, &output.partition_by, stop)?;
        for warning in &defined.warnings {
            self.tally.add_warning(Some(warning.clone()));
        }
        let conformance = Conformance::new(fields, &defined.wanted);
        let stored = Arc::new(Schema::new(conformance.fields(fields).public()?));
        if !conformance.is_idle() {
            setup.transforms.push(Box::new(Conform(conformance)));
        }
        let in_files = Schema::new(labelled(stored.fields(), &defined.wanted));
        let encoder = Encoder::labelled(&stored, &in_files, settings).public()?;
        let planned = Planned { setup, encoder, stored, partitions: defined.partitions.clone() };
        Ok((planned, Arc::new(NewFiles::new(target, defined)?)))
    }

    fn write_data_files(
        &mut self,
        planned: Planned,
        files: &Arc<NewFiles>,
        output: &Output,
        file_size: u64,
    ) -> Result<()> {
        let Planned { mut setup, encoder, stored, partitions } = planned;
        let (encoder, totals) = (Arc::new(encoder), self.totals.clone());
        if partitions.is_single() {
            let destination = Destination::Dataset(files.clone(), file_size);
            self.run_into(setup, &output.parquet, |encoding| ParquetSink::new(encoder, encoding, destination, totals))?;
        } else {
            let limits = PartitionLimits::new(&setup.resources, &encoder, files.are_local(), file_size);
            let redecoder = Redecoder::of(&mut setup);
            self.run_into(setup, &output.parquet, |encoding| {
                PartitionSink::new((encoder, encoding), (partitions, stored), redecoder, files.clone(), limits, totals)
            })?;
        }
        Ok(())
    }
}
