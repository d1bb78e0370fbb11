//! Writes a scan's rows to a dataset.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use arrow_schema::{Field, Fields, Schema, SchemaRef};
use protolane_io::{AtomicFolder, Input, Progress, Spelling};
use protolane_parquet::{Column, Encoder, FileWriter, Settings};
use protolane_pipeline::{Failure, Lane, Table, Totals, Transform, lock};
use protolane_shape::{FoundKeys, Slot, rearrange, rearranged_fields};

use super::routes::Routes;
use super::run::Setup;
use super::{Redecoder, Resources, Scan, ScanBuilder, ScanHandle, State, Tally};
use crate::dataset::{
    self, Commit, Definition, FieldOrigin, Followed, Ledger, Mode, Partitioning, Place, RejectsFile, Transaction,
};
use crate::error::Public;
use crate::holds::{Hold, Holds};
use crate::iceberg::Target;
use crate::offsets::{Advance, Offsets};
use crate::output::Format;
use crate::sinks::{Destination, ParquetSink, PartitionLimits, PartitionSink, explain};
use crate::{Error, Output, Result};

/// What a dataset needs to know of a scan.
#[derive(Default)]
pub(super) struct Lineage {
    pub inputs: Vec<Input>,
    /// Whether only some rows of those are taken.
    pub is_partial: bool,
    pub message: Option<String>,
    /// One for each column.
    pub origins: Vec<FieldOrigin>,
    pub found_keys: FoundKeys,
    /// Where this is the survey of a routed run.
    pub routes: Option<Routes>,
    pub appending: Option<Appending>,
    pub table: Option<OpenTable>,
    /// Where the rows are those of topics. It is complete once the source has ended.
    pub advance: Option<Arc<Mutex<Advance>>>,
    /// What is committed, in place of rows.
    pub hold: Option<Hold>,
}

impl Lineage {
    fn is_empty(&self) -> bool {
        self.inputs.is_empty() && self.advance.is_none() && self.hold.is_none()
    }

    /// How far its partitions have been read. Files have none.
    pub fn positions(&self) -> Offsets {
        self.advance.as_deref().map(|advance| lock(advance).to.clone()).unwrap_or_default()
    }

    /// Those of the dataset or table that it was opened for.
    pub fn stored_holds(&self) -> Option<&Holds> {
        let of_dataset = self.appending.as_ref().map(|own| &own.ledger.state.contents.holds);
        of_dataset.or(self.table.as_ref().map(|own| own.target.holds()))
    }

    /// The offsets that the rows lead to, unless another stream has moved those that `stored` has.
    fn topics(&self, stored: &Offsets, output: &Output) -> Result<Offsets> {
        let Some(advance) = self.advance.as_deref().map(lock) else { return Ok(Offsets::default()) };
        advance.check_follows(stored, &output.path.display().to_string())?;
        Ok(advance.to.clone())
    }

    /// Those of the columns to `keep` that the dataset has already.
    pub fn known_of(&self, keep: &[String]) -> Fields {
        let Some(Appending { ledger, .. }) = &self.appending else { return Fields::empty() };
        let definition = &ledger.state.contents.definition;
        keep.iter().filter_map(|name| Some(Field::new(name, definition.type_of_kept(name)?, true))).collect()
    }

    /// What its dataset or table remembers of the data of earlier runs.
    pub fn keys_found_earlier(&self) -> Option<&FoundKeys> {
        let of_dataset = self.appending.as_ref().map(|own| &own.ledger.state.contents.definition.found_keys);
        of_dataset.or(self.table.as_ref().map(|own| own.target.found_keys()))
    }

    /// Whether the scan was opened as this output needs.
    pub fn is_for(&self, output: &Output) -> bool {
        match &self.table {
            Some(table) => table.name == output.path && table.appends == output.append,
            None => self.appending.as_ref().map(|own| &own.ledger.place.name) == output.append.then_some(&output.path),
        }
    }

    /// Whether the scan appends to a dataset or a table that has all its inputs.
    pub fn has_nothing_new(&self) -> bool {
        if let Some(table) = &self.table {
            return self.is_empty() && table.appends && table.target.exists();
        }
        self.is_empty() && self.appending.as_ref().is_some_and(|own| own.ledger.state.contents.commits > 0)
    }
}

/// The dataset that a scan was opened for, as it was then.
pub(super) struct Appending {
    pub ledger: Ledger,
    pub rejects: Option<PathBuf>,
}

/// The Iceberg table that a scan was opened for.
pub(super) struct OpenTable {
    pub target: Target,
    pub name: PathBuf,
    /// Whether only the inputs that it lacks are added.
    pub appends: bool,
    pub rejects: Option<PathBuf>,
}

impl ScanBuilder {
    /// As [`Self::open`], for a scan that will be [written](Scan::write_to) to `output`.
    ///
    /// If that [appends](Output::append), the scan reads only the inputs that the dataset does not have yet. Where there
    /// are none, it has no columns either.
    ///
    /// If its path has `{message}`, each message that the rows' envelopes name is written by itself, with its full name
    /// in that place. The schema then comes from the [registry](Self::registry) or [`Self::decoder_options`].
    pub fn open_for(self, output: &Output) -> Result<Scan> {
        if self.reads_topics() && self.round.is_none() {
            return Err(Error::usage(
                "a kafka:// input is written by `stream`, which keeps its offsets, and not by `convert`",
            ));
        }
        if output.append && !output.is_iceberg() {
            let is_around = |input: &&PathBuf| input.is_dir() && protolane_io::is_inside(&output.path, input);
            if let Some(input) = self.inputs.iter().find(is_around) {
                let (output, input) = (output.path.display(), input.display());
                return Err(Error::usage(format!(
                    "{output} is in {input}, so the next run would take it for an input"
                )));
            }
        }
        if output.is_routed() {
            return self.open_routed(output);
        }
        if !output.append && !output.is_iceberg() {
            return self.open();
        }
        output.format()?;
        if output.append && self.row_limit().is_some() {
            return Err(Error::usage("`.append()` takes whole inputs, so it does not go with `.limit()`"));
        }
        if output.is_iceberg() {
            let (name, appends, rejects) = (output.path.clone(), output.append, self.rejects.clone());
            return self.open_with(None, Some(OpenTable { target: Target::open(output)?, name, appends, rejects }));
        }
        let appending = Appending { ledger: Ledger::read(output.place()?)?, rejects: self.rejects.clone() };
        self.open_with(Some(appending), None)
    }
}

/// Puts a table's columns in the dataset's order, with nulls for those that it lacks.
struct Rearrange(Vec<Slot>);

impl Transform for Rearrange {
    fn apply(&self, table: Table, _: &Lane) -> std::result::Result<Table, Failure> {
        Ok(Table { columns: rearrange(&self.0, &table.columns, table.rows).public()?, ..table })
    }
}

/// Gives columns the types of a schema that has their dictionaries' values.
struct Unpack(SchemaRef);

impl Transform for Unpack {
    fn apply(&self, mut table: Table, _: &Lane) -> std::result::Result<Table, Failure> {
        // Only the host reads dictionaries.
        for (column, field) in table.columns.iter_mut().zip(self.0.fields()).filter(|(own, _)| own.gpu().is_none()) {
            *column = Column::Host(column.on_host_as(field.data_type()).public()?);
        }
        Ok(table)
    }
}

/// All that is settled before anything is written.
struct Planned {
    setup: Setup,
    encoder: Encoder,
    /// The columns that the encoder is given.
    stored: SchemaRef,
    partitioning: Partitioning,
    commit: Commit,
    is_first: bool,
}

impl Scan {
    /// For a run that has nothing new. It needs no columns, which a registry or a table could not give without input.
    pub(super) fn of_nothing(
        lineage: Box<Lineage>,
        resources: Resources,
        taken: Vec<PathBuf>,
        tally: Arc<Tally>,
    ) -> Self {
        Self {
            state: State::Ended,
            schema: Arc::new(Schema::empty()),
            spelling: Spelling::Plain,
            decodes: false,
            is_text: false,
            resources,
            taken,
            lineage,
            handle: ScanHandle { progress: Progress::default(), total_bytes: Some(0), cancelled: Arc::default() },
            tally,
            totals: Totals::default(),
            gpus: Vec::new(),
        }
    }

    /// Fails as writing to `output` would fail before its first row, but for an Iceberg table. It writes nothing.
    pub(super) fn check_for(mut self, output: &Output) -> Result<()> {
        let is_taken = !output.append && !output.replace && output.exists()?;
        match output.format()? {
            _ if output.is_iceberg() || self.lineage.has_nothing_new() => Ok(()),
            _ if is_taken => Err(Error::usage(format!("{} exists; `.force()` replaces it", output.path.display()))),
            Format::ParquetFolder(file_size) => {
                let mode = if output.append { Mode::Append } else { Mode::Create };
                self.plan(&Ledger::read(output.place()?)?, mode, output, file_size).map(drop)
            }
            _ => Ok(()),
        }
    }

    /// Gives the size of the new files.
    pub(super) fn write_dataset(&mut self, output: &Output, file_size: u64) -> Result<u64> {
        if let Some(appending) = self.lineage.appending.take() {
            return self.append(appending, output, file_size);
        }
        let place = output.place()?;
        if !place.is_local {
            let mode = if output.replace { Mode::Replace } else { Mode::Create };
            return self.transact(Ledger::read(place)?, mode, None, output, file_size);
        }
        let folder = AtomicFolder::create(&output.path, output.replace, dataset::is_written_by_us).public()?;
        let hidden = Place { name: place.name, ..Place::new(folder.partial_path())? };
        let bytes = self.transact(Ledger::read(hidden)?, Mode::Create, None, output, file_size)?;
        folder.commit().public()?;
        Ok(bytes)
    }

    fn append(&mut self, Appending { ledger, rejects }: Appending, output: &Output, file_size: u64) -> Result<u64> {
        let rejects = rejects.as_deref().map(RejectsFile::new).transpose()?;
        if self.lineage.is_empty() && ledger.state.contents.commits > 0 {
            dataset::recover(&ledger)?;
            return rejects.map_or(Ok(()), |file| file.catch_up(&ledger)).map(|()| 0);
        }
        if !matches!(self.state, State::Ready(_)) {
            return Err(Error::usage("`.append()` takes whole inputs, and some rows of this scan have been taken"));
        }
        self.transact(ledger, Mode::Append, rejects.as_ref(), output, file_size)
    }

    fn transact(
        &mut self,
        ledger: Ledger,
        mode: Mode,
        rejects: Option<&RejectsFile>,
        output: &Output,
        file_size: u64,
    ) -> Result<u64> {
        let planned = self.plan(&ledger, mode, output, file_size)?;
        let stored = ledger.state.contents.consumed.topics.clone();
        self.lineage.topics(&stored, output)?;
        let transaction = Arc::new(Transaction::begin(ledger, mode, rejects)?);
        let outcome = self.write_files(planned, &transaction, output, file_size).and_then(|mut commit| {
            self.commit(|| {
                if mode == Mode::Append {
                    dataset::check_unchanged(&self.lineage.inputs)?;
                }
                let bytes = transaction.bytes();
                commit.consumed.topics = self.lineage.topics(&stored, output)?;
                self.tally.add_warning(transaction.warning_of_empty_value());
                commit.bad_rows = self.tally.stats().bad_rows;
                self.tally.add_warning(transaction.commit(commit, self.tally.take_held_rejects().zip(rejects))?);
                Ok(bytes)
            })
        });
        outcome.map_err(|error| transaction.abandon(error))
    }

    fn plan(&mut self, ledger: &Ledger, mode: Mode, output: &Output, file_size: u64) -> Result<Planned> {
        let is_partial = self.lineage.is_partial || !matches!(self.state, State::Ready(_));
        let mut setup = self.take_setup();
        let mut schema = setup.shape_for_parquet().unwrap_or_else(|| self.schema());
        // A partition's rows come from many batches, whose dictionaries may not fit one type of key together.
        let unpacked: Fields = schema.fields().iter().map(super::write::without_dictionaries).collect();
        if !output.partition_by.is_empty() && unpacked != *schema.fields() {
            schema = Arc::new(Schema::new_with_metadata(unpacked, schema.metadata().clone()));
            setup.transforms.push(Box::new(Unpack(schema.clone())));
        }
        let (name, lineage, nothing) = (output.path.display().to_string(), &self.lineage, Definition::default());
        let (old, commits) = match mode {
            Mode::Append => (&ledger.state.contents.definition, ledger.state.contents.commits),
            Mode::Create | Mode::Replace => (&nothing, 0),
        };

        let given = (lineage.message.as_deref(), schema.fields(), &lineage.origins[..]);
        let mut followed = Followed::new((name.as_str(), old), given, commits + 1)?;
        if let Some(slots) = followed.slots.take() {
            let fields = rearranged_fields(&slots, schema.fields()).public()?;
            schema = Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()));
            setup.transforms.push(Box::new(Rearrange(slots)));
        }
        let partitioning = Partitioning::new(&output.partition_by, &followed.columns, &schema)?;
        if commits > 0 && partitioning.spelled != old.partition_by {
            let spell = |keys: &[String]| match keys {
                [] => "no `.partition_by()`".into(),
                _ => format!("`.partition_by({})`", keys.join(",")),
            };
            let (old, new) = (spell(&old.partition_by), spell(&partitioning.spelled));
            return Err(Error::usage(format!("{name} was written with {old}, and this run has {new}")));
        }

        let stored = Arc::new(schema.project(&partitioning.stored).public()?);
        let labelled = followed.label(&schema).project(&partitioning.stored).public()?;
        // Pages are seldom larger than their weight, so a file ends within a quarter of its size.
        let (group_bytes, memory) = (file_size / 2, setup.resources.row_group_memory());
        let settings = Settings { group_bytes, memory, ..output.parquet.settings() };
        let encoder = Encoder::labelled(&stored, &labelled, settings).public()?;

        for warning in followed.warnings.iter().chain(&partitioning.warnings) {
            self.tally.add_warning(Some(warning.clone()));
        }
        let mut found_keys = old.found_keys.clone();
        found_keys.extend(lineage.found_keys.clone());
        let definition = Definition {
            message: lineage.message.clone().or(old.message.clone()),
            columns: followed.columns,
            last_id: followed.last_id,
            partition_by: partitioning.spelled.clone(),
            found_keys,
        };
        let (consumed, definition) = (dataset::consumed(&lineage.inputs)?, Some(definition).filter(|new| new != old));
        let commit = Commit { consumed, definition, is_partial, hold: lineage.hold.clone(), ..Commit::default() };
        Ok(Planned { setup, encoder, stored, partitioning, commit, is_first: commits == 0 })
    }

    fn write_files(
        &mut self,
        planned: Planned,
        transaction: &Arc<Transaction>,
        output: &Output,
        file_size: u64,
    ) -> Result<Commit> {
        let Planned { mut setup, encoder, stored, partitioning, commit, is_first } = planned;
        let (encoder, totals) = (Arc::new(encoder), self.totals.clone());
        if !partitioning.keys.is_empty() {
            let limits = PartitionLimits::new(&setup.resources, &encoder, transaction.place.is_local, file_size);
            let (redecoder, parts) = (Redecoder::of(&mut setup), transaction.clone());
            self.run_into(setup, &output.parquet, |encoding| {
                PartitionSink::new((encoder, encoding), (partitioning, stored), redecoder, parts, limits, totals)
            })?;
            return Ok(commit);
        }
        let destination = Destination::Dataset(transaction.clone(), file_size);
        self.run_into(setup, &output.parquet, |encoding| {
            ParquetSink::new(encoder.clone(), encoding, destination, totals)
        })?;
        // So that readers find a schema in an empty dataset.
        if is_first && !transaction.has_files() {
            let empty = FileWriter::new(transaction.create("", 0, 0)?, encoder).and_then(FileWriter::finish);
            transaction.add(empty.map_err(|error| explain(&output.path, error))?.0, 0)?;
        }
        Ok(commit)
    }
}
