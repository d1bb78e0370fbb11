//! Collects batches into row groups, and has them encoded and written.

use std::collections::VecDeque;
use std::io::Write;
use std::sync::Arc;

use arrow_schema::{DataType, Fields, Schema, SchemaRef};
use parquet::arrow::{ArrowSchemaConverter, add_encoded_arrow_schema_to_metadata};
use parquet::file::properties::WriterProperties;
use parquet::schema::types::SchemaDescriptor;
use protolane_cuda::DeviceError;
use rayon::prelude::*;

use crate::encoder::Encoder;
use crate::file::FileWriter;
use crate::flight::Flight;
use crate::layout::Part;
use crate::tree::portable_field;
use crate::waiting::Waiting;
use crate::workers::Pools;
use crate::{Column, Result, Settings, Workers, WriteError, index};

/// Writes one Parquet file.
pub struct Writer<W: Write + Send> {
    file: FileWriter<W>,
    /// The columns as batches have them.
    given: Fields,
    encoder: Arc<Encoder>,
    waiting: Waiting,
    flights: VecDeque<Flight>,
    pools: Pools,
    /// The device's memory has run out, so row groups take turns.
    is_cramped: bool,
}

impl<W: Write + Send> Writer<W> {
    /// Starts a file in `sink`.
    pub fn new(sink: W, schema: SchemaRef, settings: Settings) -> Result<Self> {
        if settings.group_rows == 0 || settings.page_rows == 0 {
            return Err(WriteError::Unsupported("row groups and pages need at least one row".into()));
        }
        let (given, fields) = (schema.fields().clone(), schema.fields().iter().map(portable_field).collect::<Fields>());
        let schema = index::without_pointer(Schema::new_with_metadata(fields, schema.metadata().clone()));
        let leaves = Arc::new(parquet_schema(&schema)?);
        let mut properties = WriterProperties::builder()
            .set_created_by(concat!("protolane version ", env!("CARGO_PKG_VERSION")).into())
            .set_compression(settings.codec.for_footer())
            .set_data_page_row_count_limit(settings.page_rows)
            .set_write_batch_size(settings.page_rows.min(1000))
            .build();
        add_encoded_arrow_schema_to_metadata(&schema, &mut properties);
        let properties = Arc::new(properties);
        let file = FileWriter::new(sink, leaves.clone(), properties.clone(), settings.metadata_bytes())?;
        let on_cpu = Encoder::new(&leaves, properties, schema, Settings { stream: None, ..settings.clone() })?;
        let encoder = match settings.stream.as_ref().map(|stream| on_cpu.on(Some(stream))) {
            Some(Err(error)) if settings.may_leave_gpu && is_out_of_memory(&error) => on_cpu,
            on_gpu => on_gpu.unwrap_or(Ok(on_cpu))?,
        };
        Ok(Self {
            file,
            given,
            encoder: Arc::new(encoder),
            pools: Pools::default(),
            waiting: Waiting::default(),
            flights: VecDeque::new(),
            is_cramped: false,
        })
    }

    /// Whether pages are encoded on a GPU.
    pub fn is_on_gpu(&self) -> bool {
        self.encoder.gpu.is_some()
    }

    /// Adds rows. `columns` must have the schema's types and equal lengths.
    pub fn write(&mut self, columns: &[Column]) -> Result<()> {
        const MOST_WAITING_BATCHES: usize = 1 << 10;
        let (fields, rows) = (&self.given, columns.first().map_or(0, |column| column.shape().1));
        if columns.len() != fields.len()
            || columns.iter().zip(fields).any(|(column, field)| column.shape() != (field.data_type(), rows))
        {
            return Err(WriteError::Unsupported("the batch's columns are not those of the file's schema".into()));
        }
        self.file.check()?;
        if rows == 0 {
            return Ok(());
        }
        let portable = columns.iter().zip(self.encoder.schema.fields()).map(|(column, field)| {
            if column.shape().0 == field.data_type() { Ok(column.clone()) } else { column.in_portable_type(field) }
        });
        let portable = portable.collect::<Result<Vec<_>>>()?;
        self.with_room(|Self { encoder, waiting, .. }| {
            waiting.push(encoder, Part { batch: Arc::new(encoder.prepare(&portable)?), rows: 0..rows })
        })?;
        // Unless they can go to the background, small row groups wait for each other, to be encoded side by side.
        let limits = self.encoder.settings.limits();
        let is_enough = self.waiting.weight >= limits.group_bytes
            || self.waiting.rows >= limits.group_rows
                && (self.is_on_gpu() || !matches!(self.encoder.settings.workers, Workers::Current))
            || self.waiting.parts().len().is_multiple_of(MOST_WAITING_BATCHES);
        // The rows have been taken by now, so a caller who tried again would write them twice.
        self.with_room(|writer| if is_enough { writer.flush(false) } else { writer.land_if_finished() })
            .inspect_err(|_| self.file.is_broken = true)
    }

    /// Writes the remaining rows and the footer, and gives the sink back, with whether a GPU encoded to the end.
    pub fn finish(mut self) -> Result<(W, bool)> {
        self.with_room(|writer| writer.flush(true))?;
        let is_on_gpu = self.is_on_gpu();
        let finish = || self.file.finish(&self.encoder);
        let sink = if let Workers::Shared(Some(pool)) = &self.encoder.settings.workers {
            pool.install(finish)
        } else {
            finish()
        };
        Ok((sink?, is_on_gpu))
    }

    /// Runs a step that can be repeated. If the device's memory runs out, row groups take turns, and then go to the CPU.
    fn with_room(&mut self, step: impl Fn(&mut Self) -> Result<()>) -> Result<()> {
        let mut outcome = step(self);
        if outcome.as_ref().is_err_and(is_out_of_memory) && !self.is_cramped {
            self.is_cramped = true;
            outcome = self.start_over(self.encoder.clone()).and_then(|()| self.flush(false)).and_then(|()| step(self));
        }
        if outcome.as_ref().is_err_and(is_out_of_memory) && self.encoder.settings.may_leave_gpu {
            outcome = self.start_over(Arc::new(self.encoder.on(None)?)).and_then(|()| step(self));
        }
        outcome
    }

    /// Makes all rows that are not written yet wait again, for `encoder`.
    fn start_over(&mut self, encoder: Arc<Encoder>) -> Result<()> {
        self.flights.iter_mut().for_each(Flight::abandon);
        let mut waiting = Waiting::default();
        for part in self.flights.iter().flat_map(|flight| &flight.group.parts).chain(self.waiting.parts()) {
            let batch = if encoder.gpu.is_some() { part.batch.clone() } else { self.encoder.to_host(&part.batch)? };
            waiting.push(&encoder, Part { batch, rows: part.rows.clone() })?;
        }
        (self.encoder, self.waiting, self.flights) = (encoder, waiting, VecDeque::new());
        Ok(())
    }

    /// Starts every row group that is settled.
    fn flush(&mut self, is_last: bool) -> Result<()> {
        while let Some(group) = self.waiting.next_group(&self.encoder, is_last)? {
            let at_once = if self.is_cramped { 1 } else { self.encoder.settings.groups_at_once(group.weight) };
            let mut flight = Flight::new(group, self.file.groups() + self.flights.len());
            let is_only = is_last && flight.ordinal == 0 && self.waiting.rows == 0;
            // The only row group of a small file is not worth starting threads for.
            if !(is_only && (self.is_on_gpu() || matches!(self.encoder.settings.workers, Workers::Own(_)))) {
                self.pools.start(&self.encoder, &mut flight, at_once);
            }
            self.flights.push_back(flight);
            while self.flights.len() >= at_once {
                self.land()?;
            }
        }
        while self.flights.back().is_some_and(|last| is_last || !last.has_begun()) {
            self.land()?;
        }
        Ok(())
    }

    /// One at a time, so that new rows keep the encoders busy meanwhile.
    fn land_if_finished(&mut self) -> Result<()> {
        if self.flights.front_mut().is_some_and(Flight::has_landed) { self.land() } else { Ok(()) }
    }

    /// Writes the oldest row group. If it could not be encoded, it stays.
    fn land(&mut self) -> Result<()> {
        if !self.flights[0].has_begun() {
            self.flights.par_iter_mut().for_each(|flight| flight.run(&self.encoder));
        }
        let encoded = self.flights[0].take(&self.encoder)?;
        self.flights.pop_front();
        self.file.append(&self.encoder, encoded)
    }
}

fn is_out_of_memory(error: &WriteError) -> bool {
    matches!(error, WriteError::Device(DeviceError::OutOfMemory(_)))
}

fn parquet_schema(schema: &SchemaRef) -> Result<SchemaDescriptor> {
    fn is_writable(data_type: &DataType) -> bool {
        match data_type {
            DataType::Union(..) => false,
            DataType::Struct(fields) => !fields.is_empty() && fields.iter().all(|field| is_writable(field.data_type())),
            DataType::List(item)
            | DataType::LargeList(item)
            | DataType::FixedSizeList(item, _)
            | DataType::Map(item, _) => is_writable(item.data_type()),
            _ => true,
        }
    }
    match schema.fields().iter().find(|field| !is_writable(field.data_type())) {
        Some(field) => Err(WriteError::Unsupported(format!(
            "column `{}` has a union or an empty struct, which Parquet cannot hold",
            field.name()
        ))),
        None if schema.fields().is_empty() => {
            Err(WriteError::Unsupported("there are no columns, and Parquet needs one".into()))
        }
        None => Ok(ArrowSchemaConverter::new().convert(schema)?),
    }
}
