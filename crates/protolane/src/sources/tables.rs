//! Inputs that are tables: a column of records, and columns to keep.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{Fields, Schema, SchemaRef};
use arrow_select::concat::concat;
use protolane_decode::HostRows;
use protolane_io::stream::{self, Opened};
use protolane_io::tables::{
    NamedColumns, Projection, RowTable, TableRows, TableSplits, format_by_content, format_by_name,
};
use protolane_io::{
    ColumnEncoding, Head, Input, InputFile, InputFormat, InputOptions, IoError, Limits, OnBrokenFile, Progress,
    Provenance, StopFlag,
};
use protolane_parquet::Column;
use protolane_pipeline::{Chunk, Failure, Source, Split};

use super::arrow::ArrowInput;
use super::columns::{KeptColumns, TableColumns};
use super::parquet::ParquetInput;
use super::row_tables;
use super::table_hints::{compression_hint, format_name, unfinished_table};
use crate::error::Public;
use crate::scan::Tally;
use crate::{Error, Result};

/// A kind of table that has a magic number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TableFormat {
    Parquet,
    ArrowFile,
    ArrowStream,
    Avro,
}

impl TableFormat {
    /// The format that starts with these bytes.
    pub fn of(head: &Head) -> Option<Self> {
        match head.bytes[..] {
            [b'P', b'A', b'R', b'1' | b'E', ..] => Some(Self::Parquet),
            [b'A', b'R', b'R', b'O', b'W', b'1', ..] => Some(Self::ArrowFile),
            [0xff, 0xff, 0xff, 0xff, ..] => Some(Self::ArrowStream),
            [b'O', b'b', b'j', 1, ..] => Some(Self::Avro),
            _ => None,
        }
    }

    fn input_format(self) -> InputFormat {
        match self {
            Self::Parquet => InputFormat::Parquet,
            Self::ArrowFile | Self::ArrowStream => InputFormat::Arrow,
            Self::Avro => InputFormat::Avro,
        }
    }
}

fn is_text(format: InputFormat) -> bool {
    matches!(format, InputFormat::JsonLines | InputFormat::Csv)
}

/// The format of the first input, if the options or the names say that all are JSON lines or CSV.
fn text_format(inputs: &[Input], options: &InputOptions) -> Option<InputFormat> {
    if let Some(format) = options.input_format {
        return is_text(format).then_some(format);
    }
    let mut formats = inputs.iter().map(|input| format_by_name(&input.name()).filter(|&own| is_text(own)));
    let first = formats.next()?;
    first.filter(|_| formats.all(|format| format.is_some()))
}

/// What to take from tables.
pub(crate) struct TableSettings {
    pub input: InputOptions,
    /// The column of records. Without one, and with nothing to keep, all columns are kept.
    pub column: Option<String>,
    pub keep: Vec<String>,
    /// Those of `keep` that are left out if the first table lacks them.
    pub may_lack: Vec<String>,
    /// Those of `keep` whose types an earlier run has settled. The first rows of JSON lines then have no say.
    pub known: Fields,
    /// A column that follows the kept ones in the chunks of each table that has it, with whatever type it has there.
    pub optional: Option<String>,
    pub limits: Limits,
    pub progress: Progress,
    pub stop: StopFlag,
    pub tally: Arc<Tally>,
}

impl TableSettings {
    pub(super) fn keeps_all(&self) -> bool {
        self.column.is_none() && self.keep.is_empty()
    }

    /// How a table of this format spells its records.
    pub(super) fn encoding(&self, format: InputFormat) -> ColumnEncoding {
        self.input.column_encoding.unwrap_or(if is_text(format) { ColumnEncoding::Base64 } else { ColumnEncoding::Raw })
    }

    /// Refuses what another library would hold at once, if the limit on memory cannot allow for it.
    pub(super) fn check_memory(&self, what: &str, bytes: u64) -> std::io::Result<()> {
        match self.limits.memory {
            Some(limit) if bytes > limit as u64 / 4 * 3 => {
                Err(std::io::Error::other(format!("{what} would take {bytes} bytes, too much for `.memory_limit()`")))
            }
            _ => Ok(()),
        }
    }

    /// `batch` has at least the wanted columns. Its first row has the number `first_row` in its file.
    pub(super) fn batch_chunk(
        &self,
        batch: &RecordBatch,
        projection: &Projection,
        head: &Arc<Head>,
        first_row: u64,
    ) -> Result<Chunk> {
        let mut rows = projection.apply(batch).map_err(|error| IoError::file(&head.name, error)).public()?;
        // The columns of an Arrow batch share one allocation, which a few kept ones must not hold until they are written.
        let own_bytes: usize = rows.kept.iter().map(|array| array.to_data().get_slice_memory_size().unwrap_or(0)).sum();
        let columns: Vec<Column> = rows.kept.iter().cloned().map(Column::Host).collect();
        if !self.keeps_all() && Column::bytes_of(&columns) > 4 * own_bytes {
            for array in &mut rows.kept {
                *array = concat(&[array, &array.slice(0, 0)]).public()?;
            }
        }
        self.chunk(TableRows { first_row, ..rows }, head)
    }

    pub(super) fn chunk(&self, rows: TableRows, head: &Arc<Head>) -> Result<Chunk> {
        let mut provenance = Provenance { damaged: rows.damaged, ..Provenance::of_table(head.clone(), rows.first_row) };
        if let Some(records) = &rows.records {
            let (records, mut too_large) = (HostRows::new(records).public()?, Vec::new());
            for index in 0..records.len() {
                let size = records.get(index).map_or(0, <[u8]>::len);
                if size > self.limits.record && provenance.damage(index).is_none() {
                    let cause = format!("the record has {size} bytes, more than {}", self.limits.describe_record());
                    too_large.push((index, cause));
                }
            }
            provenance.damaged.append(&mut too_large);
            provenance.damaged.sort_by_key(|&(index, _)| index);
        }
        let (records, kept) = (rows.records.map(Column::Host), Vec::from_iter(rows.kept.into_iter().map(Column::Host)));
        let bytes = Column::bytes_of(kept.iter().chain(&records));
        Ok(Chunk { records, kept, rows: rows.count, bytes, provenance })
    }
}

enum OpenTable {
    Parquet(ParquetInput, Arc<Projection>),
    Arrow(ArrowInput, Projection),
    Rows(TableSplits, Arc<Head>),
    /// It was opened only for its columns.
    OfOtherShards,
}

/// Some inputs, of which the first is open, so that the columns are known.
pub(crate) struct Tables {
    inputs: VecDeque<Input>,
    settings: Arc<TableSettings>,
    kept: Option<KeptColumns>,
    open: Option<OpenTable>,
    has_input: bool,
    /// What a broken table had against the options. It stands unless another table fits them.
    doubt: Option<Error>,
    /// Whether a table so far has had the optional column.
    pub has_optional: bool,
}

impl Tables {
    pub fn open(inputs: Vec<Input>, settings: TableSettings) -> Result<Self> {
        let needs_types = settings.column.is_none() || settings.keep.iter().any(|own| !settings.may_lack.contains(own));
        let text_format = text_format(&inputs, &settings.input);
        let mut tables = Self {
            inputs: inputs.into(),
            settings: Arc::new(settings),
            kept: None,
            open: None,
            has_input: false,
            doubt: None,
            has_optional: false,
        };
        let settings = tables.settings.clone();
        tables.open = settings.tally.broken_files.open_first(&settings.input, || tables.open_next())?;
        tables.has_input = tables.kept.is_some();
        if tables.has_input {
            return Ok(tables);
        }
        if let Some(error) = tables.doubt.take() {
            return Err(error);
        }
        if let Some(format) = text_format.filter(|_| !settings.keeps_all()) {
            tables.kept = Some(KeptColumns::without_rows(&settings, format));
        } else if needs_types {
            let Some(broken) = settings.tally.broken_files.in_order().into_iter().next() else {
                return Err(Error::usage("the input has no table to take the columns' types from"));
            };
            let error: Result<Self> = Err(IoError::file(broken.file, broken.cause)).public();
            return error
                .map_err(|error| error.with_hint(Some("no other input is a table to take the columns' types from")));
        }
        Ok(tables)
    }

    /// Whether any input is a table, and not empty.
    pub fn has_input(&self) -> bool {
        self.has_input
    }

    /// The columns that are kept.
    pub fn kept(&self) -> SchemaRef {
        self.kept.as_ref().map_or_else(|| Arc::new(Schema::empty()), |kept| kept.schema.clone())
    }

    /// Whether the first table is JSON lines or CSV, which spell bytes and times as text.
    pub fn is_text(&self) -> bool {
        self.kept.as_ref().is_some_and(|kept| is_text(kept.format))
    }

    fn open_next(&mut self) -> Result<Option<OpenTable>> {
        while let Some(input) = self.inputs.pop_front() {
            if input.share.is_empty() && self.kept.is_some() {
                continue;
            }
            if let Some(table) = self.open_input(&input)? {
                return Ok(Some(if input.share.is_empty() { OpenTable::OfOtherShards } else { table }));
            }
        }
        Ok(None)
    }

    /// `None` for an input that is empty.
    fn open_input(&mut self, input: &Input) -> Result<Option<OpenTable>> {
        let (settings, stored) = (self.settings.clone(), Progress::default());
        let opened =
            stream::open(input, None, &settings.input, settings.limits.memory, &stored, &settings.stop).public()?;
        let head = opened.head.clone();
        if head.bytes.is_empty() && head.is_whole {
            // Hive leaves files of no bytes for empty buckets, but none with such a name.
            if head.name.to_lowercase().ends_with(".parquet") {
                let cause = "it has no bytes, but even a Parquet file without rows has a footer; was it cut short?";
                return Err(IoError::file(&head.name, cause)).public();
            }
            settings.tally.warn_of_input(head.name.to_string(), "has no bytes, and was passed over");
            return Ok(None);
        }
        self.open_table(input, opened, stored).map_err(|error| error.with_hint(compression_hint(&head)))
    }

    /// `stored` is the count that `opened` adds to.
    fn open_table(&mut self, input: &Input, opened: Opened, stored: Progress) -> Result<Option<OpenTable>> {
        let (settings, head) = (self.settings.clone(), opened.head.clone());
        let format = self.format_of(&head)?;
        let table = match format {
            InputFormat::Parquet => {
                let parquet = ParquetInput::open(self.seekable(input, opened)?, head.clone(), input.size, settings)?;
                let projection = self.project(&head, format, &parquet.schema())?;
                OpenTable::Parquet(parquet, Arc::new(projection))
            }
            InputFormat::Arrow => {
                let arrow = match TableFormat::of(&head) {
                    Some(TableFormat::ArrowStream) => ArrowInput::stream(opened, input.size, settings)?,
                    _ => ArrowInput::file(self.seekable(input, opened)?.cursor(), head.clone(), input.size, settings)?,
                };
                let projection = self.project(&head, format, &arrow.schema())?;
                OpenTable::Arrow(arrow, projection)
            }
            _ => return self.open_rows(format, input, opened, stored),
        };
        Ok(Some(table))
    }

    fn open_rows(
        &mut self,
        format: InputFormat,
        input: &Input,
        opened: Opened,
        stored: Progress,
    ) -> Result<Option<OpenTable>> {
        let (settings, head) = (self.settings.clone(), opened.head.clone());
        let is_expected = |name: &&String| self.kept.as_ref().is_some_and(|kept| kept.has(name));
        let expected: Vec<String> = settings.may_lack.iter().filter(is_expected).cloned().collect();
        let named = NamedColumns {
            records: settings.column.as_deref(),
            records_are_raw: settings.encoding(format) == ColumnEncoding::Raw,
            keep: &settings.keep,
            may_lack: &settings.may_lack,
            expected: &expected,
            sets_types: self.kept.is_none(),
            has_more_inputs: !self.inputs.is_empty(),
        };
        let Some(table) = RowTable::open(format, input, opened, named, settings.limits, &settings.stop).public()?
        else {
            settings.tally.warn_of_input(head.name.to_string(), "has no rows, and was passed over");
            return Ok(None);
        };
        for (subject, cause) in table.warnings() {
            settings.tally.warn_of_input(subject.clone(), cause);
        }
        let projection = match (self.project(&head, format, &Schema::new(table.fields().clone())), table.early_break())
        {
            (Err(misfit), Some(cause)) => return self.blame_break(misfit, &head, cause),
            (projection, _) => projection?,
        };
        let splits = table.into_splits(projection, stored, settings.progress.clone()).public()?;
        Ok(Some(OpenTable::Rows(splits, head)))
    }

    /// Fails for a table that breaks early and does not fit the options. The break is to blame only if another table fits.
    fn blame_break<T>(&mut self, misfit: Error, head: &Head, cause: String) -> Result<T> {
        if self.kept.is_none() {
            let misfit = misfit.with_hint(Some(format!("the file is also broken: {cause}")));
            if self.settings.input.on_broken_file != OnBrokenFile::Salvage {
                return Err(misfit);
            }
            self.doubt.get_or_insert(misfit);
        }
        Err(IoError::file(&head.name, cause)).public()
    }

    /// The one that is given, or else that of the magic number, or else that of the name.
    fn format_of(&self, head: &Head) -> Result<InputFormat> {
        let by_magic = TableFormat::of(head).map(TableFormat::input_format);
        if let Some(format) = self.settings.input.input_format.or(by_magic).or_else(|| format_by_name(&head.name)) {
            return Ok(format);
        }
        if let Some(cause) = unfinished_table(head) {
            return Err(IoError::file(&head.name, cause)).public();
        }
        let advice = match (format_by_content(head), &self.settings.column) {
            (Some(format), _) => format!("it looks like {}, so try `.input_format({format})`", format_name(format)),
            (None, Some(_)) => "`.column()` needs a table, and `.input_format()` names its format".into(),
            (None, None) => "protobuf records need `.schema()`, and other tables `.input_format()`".into(),
        };
        let name = &head.name;
        Err(Error::usage(format!(
            "{name} is not a Parquet, Arrow or Avro file, nor named as JSON lines or CSV; {advice}"
        )))
    }

    /// For the formats that are read from their end.
    fn seekable(&self, input: &Input, opened: Opened) -> Result<InputFile> {
        let file = match &input.path {
            Some(_) if input.size.is_some() && !opened.is_compressed() => InputFile::of(input, &self.settings.stop),
            _ => tempfile::tempfile().and_then(|mut spool| {
                std::io::copy(&mut opened.into_reader(&self.settings.stop), &mut spool)?;
                Ok(spool.into())
            }),
        };
        file.map_err(|error| IoError::file(input.name(), error)).public()
    }

    /// What to take from a table. The first one decides what is kept.
    fn project(&mut self, head: &Head, format: InputFormat, schema: &Schema) -> Result<Projection> {
        let columns = TableColumns { file: &head.name, format, schema };
        let kept = match &mut self.kept {
            Some(kept) => kept,
            none => {
                // A wrong column of records is told first, as it may be why a CSV file's header was not found.
                columns.records(&self.settings)?;
                none.insert(columns.kept(&self.settings)?)
            }
        };
        let mut projection = columns.projection(&self.settings, kept)?;
        if let Some(name) = &self.settings.optional {
            self.has_optional |= columns.add_optional(name, &mut projection);
        }
        Ok(projection)
    }
}

/// Its splits are row groups of Parquet files, whole Arrow inputs, and pieces or all of the other tables.
impl Source for Tables {
    fn next_split(&mut self, chunk_bytes: usize) -> std::result::Result<Option<Split>, Failure> {
        loop {
            let open = match self.open.take() {
                Some(open) => Some(open),
                None => self.open_next()?,
            };
            match open {
                None => return Ok(None),
                Some(OpenTable::OfOtherShards) => {}
                Some(OpenTable::Arrow(arrow, projection)) => return Ok(Some(arrow.into_split(projection))),
                Some(OpenTable::Parquet(mut parquet, projection)) => {
                    if let Some(split) = parquet.next_split(&projection, chunk_bytes) {
                        self.open = Some(OpenTable::Parquet(parquet, projection));
                        return Ok(Some(split));
                    }
                }
                Some(OpenTable::Rows(mut splits, head)) => {
                    if let Some(split) = splits.next_split(chunk_bytes).public()? {
                        self.open = Some(OpenTable::Rows(splits, head.clone()));
                        return Ok(Some(row_tables::split(split, head, self.settings.clone())));
                    }
                }
            }
        }
    }
}
