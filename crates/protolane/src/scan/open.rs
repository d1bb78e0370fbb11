//! Opens a scan's inputs, and settles its decoder and its columns.

use std::path::PathBuf;
use std::sync::Arc;

use arrow_schema::{Fields, Schema, SchemaRef};
use protolane_decode::envelope::EnvelopeFormat;
use protolane_io::{Input, Progress, Share, StopFlag, remove_abandoned_beside};
use protolane_pipeline::{Source, Totals};
use protolane_shape::KeySearch;

use super::dataset::{Appending, Lineage, OpenTable};
use super::envelopes::{ChosenColumns, EnvelopeReader, HeadersColumn, Writers};
use super::kept::{Kept, made_names};
use super::layout::{Arrangement, Layout};
use super::newest::newest_decoder;
use super::resources::Resources;
use super::run::{Decoding, Setup};
use super::shaping::find_keys;
use super::shard::has_pipe;
use super::{Scan, ScanBuilder, ScanHandle, State, Tally};
use crate::dataset::{FieldOrigin, unlisted};
use crate::decoder::default_threads;
use crate::error::Public;
use crate::output::refuse_if_taken;
use crate::sources::{Adapters, InputKind, RecordSettings, RecordSource, Sharded, TableSettings, Tables};
use crate::{Decoder, DecoderBuilder, Envelope, Error, Result, Shard};

/// The column in which a dump is taken to have Kafka's headers, unless another is named.
const USUAL_HEADERS: &str = "headers";

/// What a scan's source shares with the rest of it.
pub(super) struct Shared {
    pub resources: Resources,
    pub tally: Arc<Tally>,
    pub progress: Progress,
    pub stop: StopFlag,
}

pub(super) struct OpenSource {
    pub source: Box<dyn Source>,
    /// The columns that its chunks keep.
    pub read: SchemaRef,
    pub headers: Option<HeadersColumn>,
    pub is_text: bool,
}

pub(super) fn envelope_format(options: &protolane_plan::Options, has_registry: bool) -> Option<EnvelopeFormat> {
    let confluent = EnvelopeFormat::Confluent(options.confluent_indexes.unwrap_or_default());
    match options.envelope {
        Envelope::Confluent => Some(confluent),
        Envelope::Glue => Some(EnvelopeFormat::Glue),
        Envelope::None if has_registry => Some(confluent),
        _ => None,
    }
}

impl ScanBuilder {
    /// Finds the inputs, and settles the columns.
    ///
    /// With a [registry](Self::registry) that gives the columns, this may wait for the first rows and for the registry.
    /// So does a [pivot](Self::pivot) that names no keys.
    pub fn open(self) -> Result<Scan> {
        self.open_with(None, None)
    }

    pub(super) fn open_with(mut self, appending: Option<Appending>, table: Option<OpenTable>) -> Result<Scan> {
        let given_steps = self.start_shaping()?;
        let mut steps = given_steps.clone();
        let record_limit = self.check()?;
        self.check_shard(appending.is_some() || table.as_ref().is_some_and(|table| table.appends))?;
        let options = self.decoder_builder();
        let device = options.as_ref().map_or(self.device, |options| options.device);
        let threads = self.threads.or(options.as_ref().and_then(|options| options.threads));
        let resources =
            Resources::new(threads.unwrap_or_else(default_threads), self.memory_limit, record_limit, device)?;
        // A GPU that is asked for must be usable, whatever comes of the inputs.
        if let (None, Some(ordinal)) = (&self.decoder, device.first_gpu()) {
            crate::Gpu::open(ordinal)?;
        }

        let mut found = self.find_inputs()?;
        if let Some(Appending { ledger, rejects }) = &appending {
            if let Some(rejects) = rejects {
                refuse_if_taken(rejects, &found.places())?;
            }
            found.files = unlisted(ledger, found.files)?;
            steps.use_found_keys(&ledger.state.contents.definition.found_keys);
        }
        if let Some(OpenTable { target, appends, rejects, .. }) = &table {
            if let Some(rejects) = rejects {
                refuse_if_taken(rejects, &found.places())?;
            }
            found.files = if *appends { target.unlisted(found.files)? } else { found.files };
            steps.use_found_keys(target.found_keys());
        }
        let (mut taken, mut files) = (found.places(), found.files);
        if let Some(shard) = self.shard {
            shard.divide(&mut files);
        }
        let sizes = files.iter().filter(|input| !input.share.is_empty()).map(|input| input.size);
        let total_bytes = sizes.clone().sum::<Option<u64>>().filter(|_| !self.reads_topics());
        let known_bytes = sizes.flatten().sum();
        taken.extend_from_slice(self.decoder.as_ref().map_or(&[], |decoder| decoder.schema().files()));
        taken.extend_from_slice(self.registry.as_ref().map_or(&[], |registry| registry.files()));
        taken.extend(self.kafka.kafka_config.clone());
        let tally = Arc::new(self.start_tally(&mut taken, appending.is_some() || table.is_some())?);
        let is_partial = self.row_limit().is_some() || self.shard.is_some();
        let mut lineage =
            Box::new(Lineage { inputs: files.clone(), is_partial, appending, table, ..Lineage::default() });
        lineage.advance = self.round.as_ref().map(|round| round.advance.clone());
        if lineage.has_nothing_new() {
            return Ok(Scan::of_nothing(lineage, resources, taken, tally));
        }
        let progress = self.route.as_ref().map(|route| route.progress.clone()).unwrap_or_default();
        let shared = Shared { resources, tally, progress, stop: self.stop.take().unwrap_or_default() };

        let (format, mut made, known) = (self.envelope_format(), made_names(&files), lineage.known_of(&self.keep));
        made.extend(self.route.iter().flat_map(|route| route.made.iter().cloned()));
        if self.column.is_none() && options.is_some() {
            // Earlier inputs were in folders that have these names.
            made.extend(known.iter().map(|field| field.name().clone()));
        }
        let made_and_kept: Vec<_> = self.keep.iter().filter(|&name| made.contains(name)).cloned().collect();
        let share_of_pipes = self.shard.filter(|_| has_pipe(&files)).map(Shard::even_share);
        let sample = self.open_sample(&files, &made_and_kept, &known, steps.lacks_keys(), &shared)?;
        let OpenSource { mut source, read, headers, is_text } =
            self.open_source(files, made_and_kept, known, &shared)?;
        let of_shard = sample.map(|sample| std::mem::replace(&mut source, sample));
        let kept = if options.is_none() && self.keep.is_empty() {
            Kept::all(read.clone())
        } else {
            Kept::named(&self.keep, &read, &made, format)?
        };
        let reader = format.map(|format| EnvelopeReader { format, headers });

        let (mut decoder, mut chosen) = (self.decoder.clone(), ChosenColumns::default());
        if let (None, Some(registry), Some(options), Some(reader)) = (&decoder, &self.registry, options, &reader) {
            chosen.message = options.options.message.clone();
            chosen.decoders = self.round.as_ref().map(|round| round.decoders.clone());
            let first_id = self.route.as_ref().and_then(|route| Some(route.own.as_ref()?.first_id));
            let of_stream = chosen.decoders.as_deref();
            let newest = newest_decoder(source, registry, options, first_id, reader, &shared, of_stream)?;
            (source, decoder, chosen.id) = (newest.source, Some(newest.decoder), newest.id);
            shared.tally.add_warning(newest.warning);
        }
        let mut layout = Layout { schema: kept.schema.clone(), transforms: Vec::new() };
        lineage.origins = kept.schema.fields().iter().map(|field| FieldOrigin::by_name(field)).collect();
        let (mut decoding, mut shape, mut spelling) = (None, None, protolane_io::Spelling::Plain);
        if let Some(given) = decoder {
            let arrangement = self.arrangement(&kept);
            let (decoder, shown) = self.decoder_for(&steps, given, &arrangement)?;
            let mut own = self.decoding(decoder.clone(), reader, chosen, &shared)?;
            own.decoder.0.cpu.expect(known_bytes);
            (source, own) = find_keys(&mut steps, source, own, &shared)?;
            (layout, shape) = self.plan_columns(&steps, &decoder, shown, &arrangement)?;
            let plan = &decoder.0.plan;
            let shaped = shape.as_ref().map_or(decoder.fields(), |planned| planned.shape.fields());
            lineage.origins = super::origins::trace(&decoder, &steps, shaped, &arrangement)?;
            lineage.message = Some(plan.tables[plan.root].name.clone());
            lineage.found_keys = steps.found_keys(&given_steps);
            spelling = super::spelling::of_rows(plan, &steps, shaped, &arrangement);
            decoding = Some(own);
        }
        source = of_shard.unwrap_or(source);
        if share_of_pipes.is_some() {
            // A pipe can be read only once, so its rows are divided after the first ones have settled the columns.
            source = Box::new(Sharded { source, share: share_of_pipes });
        }

        let (Shared { resources, tally, progress, stop }, decodes) = (shared, decoding.is_some());
        let setup = Setup {
            source,
            given_gpus: decoding.as_ref().map_or(Vec::new(), |decoding| decoding.decoder.given_gpu().to_vec()),
            decoding,
            kept,
            shape,
            transforms: layout.transforms,
            row_limit: self.row_limit(),
            device,
            // With a limit on rows, most of the input may never be read.
            work_bytes: if self.row_limit().is_some() { 0 } else { known_bytes },
            resources: resources.clone(),
            tally: tally.clone(),
            stop,
        };
        Ok(Scan {
            state: State::Ready(Box::new(setup)),
            schema: layout.schema,
            spelling,
            decodes,
            is_text: is_text && !decodes,
            resources,
            taken,
            lineage,
            handle: ScanHandle { progress, total_bytes, cancelled: Arc::default() },
            tally,
            totals: Totals::default(),
            gpus: Vec::new(),
        })
    }

    /// The columns that the scan would have. This opens it if it has inputs. Without any, it needs a decoder, and the
    /// keys of its pivots.
    pub fn columns(mut self) -> Result<SchemaRef> {
        if !self.inputs.is_empty() {
            return Ok(self.open()?.schema());
        }
        let steps = self.start_shaping()?;
        let given = self.decoder.clone().ok_or_else(|| Error::usage("there is no input, and no `.schema()`"))?;
        let kept = Kept::named(&self.keep, &Schema::empty(), &made_names(&[]), self.envelope_format())?;
        let arrangement = self.arrangement(&kept);
        let (decoder, shown) = self.decoder_for(&steps, given, &arrangement)?;
        if let Some(search) = KeySearch::next(&steps, decoder.fields()).public()? {
            return Err(Error::usage(format!("{} takes its keys from the data, so give an input", search.option())));
        }
        Ok(self.plan_columns(&steps, &decoder, shown, &arrangement)?.0.schema)
    }

    fn arrangement(&self, kept: &Kept) -> Arrangement<'_> {
        Arrangement { kept: kept.schema.clone(), nest: self.nest.as_deref(), flattens: self.shaping.flattens }
    }

    pub(super) fn row_limit(&self) -> Option<u64> {
        self.limit.filter(|&rows| rows < u64::MAX)
    }

    /// The options of the decoder, if there is to be one.
    pub(super) fn decoder_builder(&self) -> Option<DecoderBuilder> {
        match (&self.decoder, &self.registry) {
            (Some(decoder), _) => Some(decoder.options().clone()),
            (None, Some(_)) => Some(self.decoder_options.clone().unwrap_or_else(DecoderBuilder::without_schema)),
            (None, None) => None,
        }
    }

    /// The envelope that names each row's schema, if there is one.
    pub(super) fn envelope_format(&self) -> Option<EnvelopeFormat> {
        envelope_format(&self.decoder_builder()?.options, self.registry.is_some())
    }

    /// Adds the file of rejects to the files that are `taken`.
    fn start_tally(&self, taken: &mut Vec<PathBuf>, appends: bool) -> Result<Tally> {
        let mut tally = Tally::default();
        if let Some(path) = &self.rejects {
            refuse_if_taken(path, taken)?;
            remove_abandoned_beside(path, taken);
            taken.push(path.clone());
            tally = if appends { Tally::holding_rejects()? } else { Tally::with_rejects(path, self.replace_rejects)? };
        }
        tally.max_bad_rows = self.max_bad_rows;
        tally.expects_rows =
            self.limit != Some(0) && self.round.is_none() && self.route.is_none() && self.shard.is_none();
        Ok(tally)
    }

    /// For a shard whose columns depend on the first rows: all rows, so that every shard finds the same columns.
    fn open_sample(
        &self,
        files: &[Input],
        made: &[String],
        known: &Fields,
        lacks_keys: bool,
        shared: &Shared,
    ) -> Result<Option<Box<dyn Source>>> {
        let needs_rows =
            lacks_keys || self.shaping.preset.is_some() || self.decoder.is_none() && self.registry.is_some();
        if !needs_rows || files.iter().all(|input| input.share.is_whole()) {
            return Ok(None);
        }
        let whole = files.iter().map(|input| Input { share: Share::default(), ..input.clone() }).collect();
        // What it reads and meets is not counted.
        let (resources, stop) = (shared.resources.clone(), shared.stop.clone());
        let apart = Shared { resources, tally: Arc::default(), progress: Progress::default(), stop };
        Ok(Some(self.open_source(whole, made.to_vec(), known.clone(), &apart)?.source))
    }

    /// A table need not have the columns that can be `made`. The output has the `known` ones already.
    fn open_source(&self, files: Vec<Input>, made: Vec<String>, known: Fields, shared: &Shared) -> Result<OpenSource> {
        if self.reads_topics() {
            return self.open_topics(shared);
        }
        let Shared { resources, tally, progress, stop } = shared;
        let (input, limits, cores) = (self.input.clone(), resources.read_limits(), resources.cores);
        let (pinned_bytes, format) = (resources.pinned_bytes(self.row_limit()), self.envelope_format());
        let (progress, stop) = (progress.clone(), stop.clone());
        let decoder = match (self.registry.is_some() || self.route.is_some(), format) {
            // Each row may be of another message.
            (true, Some(format)) => Some(Decoder::of_any_message(format)?),
            _ => self.decoder.clone(),
        };
        let (mut read, mut headers, mut is_text) = (Arc::new(Schema::empty()), None, false);
        let (source, kind): (Box<dyn Source>, _) = match (decoder.clone(), &self.column) {
            (Some(decoder), None) => {
                let settings = RecordSettings { input, decoder, limits, progress, stop, cores, pinned_bytes };
                (Box::new(RecordSource::new(files, settings)), InputKind::Records)
            }
            _ => {
                let (column, keep, may_lack, tally) = (self.column.clone(), self.keep.clone(), made, tally.clone());
                let optional = self.headers_name().filter(|name| !keep.contains(name));
                let settings =
                    TableSettings { input, column, keep, may_lack, known, optional, limits, progress, stop, tally };
                let tables = Tables::open(files, settings)?;
                (read, headers, is_text) = (tables.kept(), self.find_headers(&tables)?, tables.is_text());
                (Box::new(tables), InputKind::Tables)
            }
        };
        let (input, tally, is_glue) = (self.input.clone(), tally.clone(), format == Some(EnvelopeFormat::Glue));
        let adapters = Adapters { input, kind, decoder, is_glue, limits, tally, cores, pinned_bytes };
        Ok(OpenSource { source: adapters.around(source), read, headers, is_text })
    }

    /// The column that may have Kafka's headers, where those can have the envelope.
    fn headers_name(&self) -> Option<String> {
        let is_confluent = matches!(self.envelope_format(), Some(EnvelopeFormat::Confluent(_)));
        is_confluent.then(|| self.headers_column.clone().unwrap_or(USUAL_HEADERS.into()))
    }

    fn find_headers(&self, tables: &Tables) -> Result<Option<HeadersColumn>> {
        let (Some(name), Some(records), kept) = (self.headers_name(), &self.column, tables.kept()) else {
            return Ok(None);
        };
        if let Ok(index) = kept.index_of(&name) {
            return Ok(Some(HeadersColumn::new(index, records)));
        }
        if self.headers_column.is_some() && tables.has_input() && !tables.has_optional {
            return Err(Error::usage(format!(
                "the first input has no column `{name}`, which `.headers_column()` names"
            )));
        }
        let may_come = tables.has_optional || self.registry.is_some();
        Ok(may_come.then(|| HeadersColumn::new(kept.fields().len(), records)))
    }

    fn decoding(
        &self,
        given: Decoder,
        reader: Option<EnvelopeReader>,
        chosen: ChosenColumns,
        shared: &Shared,
    ) -> Result<Decoding> {
        let (mut decoder, mut writers) = (given.clone(), None);
        // A decoder can check by itself that each row starts with the Confluent envelope of its own message.
        if let Some(EnvelopeReader { format, headers }) = &reader
            && (self.registry.is_some()
                || self.skip_other_types
                || self.route.is_some()
                || headers.is_some()
                || *format == EnvelopeFormat::Glue)
        {
            let (registry, tally, stop) = (self.registry.clone(), shared.tally.clone(), shared.stop.clone());
            writers = Some(Writers::new(*format, &given, registry, chosen, tally, stop)?);
            decoder = given.behind(*format)?;
        }
        let explainer = if self.registry.is_some() || self.is_survey() { decoder.clone() } else { given };
        if let Some((batch_bytes, row_bytes)) = shared.resources.decode_limits() {
            decoder = decoder.within(batch_bytes, row_bytes)?;
        }
        if let Some(round) = &self.round {
            decoder = round.decoders.reuse(decoder);
        }
        let (skips_other_types, route) = (self.skip_other_types, self.route.clone());
        Ok(Decoding { decoder, explainer, reader, writers, skips_other_types, route })
    }
}
