//! `{message}` in an output's path, which gives each message of the input an output of its own.
//!
//! A survey reads only the envelopes, and judges the rows that name no message. Then each message has an ordinary scan
//! of the inputs that hold it. A run that appends commits the survey last, so its inputs are those that are done.

mod hold;
mod report;
#[cfg(feature = "kafka")]
mod round;
mod router;

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use protolane_decode::envelope::SchemaId;
use protolane_io::{FoundInputs, Input, IoError, Progress, find_inputs_except, find_inputs_with};
#[cfg(feature = "kafka")]
pub(crate) use round::MessageRoute;
pub(crate) use router::Router;
use router::{Census, Names};

use super::envelopes::{Verdict, Writers, envelope_of};
use super::kept::made_names;
use super::{Scan, ScanBuilder, ScanHandle};
use crate::dataset::{Ledger, Place};
use crate::error::Public;
use crate::iceberg::Target;
use crate::{Decoder, DecoderBuilder, Device, Error, ErrorKind, OnError, Output, Result, Schema, Stats};

const PLACEHOLDER: &str = "{message}";
/// Takes the place of a message's name, for the survey's own output and rejects.
const SURVEY: &str = "_routes";
const MOST_MESSAGES: usize = 256;

/// A scan's part in a routed run.
#[derive(Clone)]
pub(crate) struct Route {
    pub router: Arc<Router>,
    pub progress: Progress,
    /// The names that can be kept, by the folders of all inputs.
    pub made: BTreeSet<String>,
    /// `None` for the survey.
    pub own: Option<OwnRows>,
}

/// The rows of one message.
#[derive(Clone)]
pub(crate) struct OwnRows {
    pub message: Arc<str>,
    /// The schema of the first.
    pub first_id: SchemaId,
    inputs: Vec<Input>,
}

impl Route {
    /// What becomes of a row with this envelope. `indexes` is the cause, if they cannot be read.
    pub fn judge(&self, id: SchemaId, indexes: std::result::Result<Vec<u32>, String>, writers: &Writers) -> Verdict {
        match (self.router.message_of(id, &indexes), &self.own) {
            (Ok(message), None) => Verdict::Elsewhere(Some(message)),
            (Ok(message), Some(own)) if message == own.message => writers.judge(id, indexes),
            (Err(verdict), None) | (Err(verdict @ Verdict::Fatal(_)), _) => verdict,
            _ => Verdict::Elsewhere(None),
        }
    }
}

impl fmt::Debug for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Route").field(&self.own.as_ref().map(|own| &own.message)).finish()
    }
}

/// What the survey's scan needs to start the others.
pub(super) struct Routes {
    given: ScanBuilder,
    decoder: DecoderBuilder,
    survey: Route,
}

fn has_placeholder(path: &Path) -> bool {
    path.to_str().is_some_and(|text| text.contains(PLACEHOLDER))
}

fn path_for(template: &Path, message: &str) -> PathBuf {
    let template = template.to_string_lossy();
    // A dot would end a table's namespace.
    let name = if template.starts_with("iceberg://") { message.replace('.', "_") } else { message.into() };
    template.replace(PLACEHOLDER, &name).into()
}

/// Makes the local folders that a routed path leads through.
fn make_parent(path: &Path) -> Result<()> {
    match path.parent() {
        Some(parent) if !protolane_store::is_url(path) => {
            std::fs::create_dir_all(parent).map_err(|error| IoError::file(parent.display(), error)).public()
        }
        _ => Ok(()),
    }
}

impl Output {
    pub(crate) fn is_routed(&self) -> bool {
        has_placeholder(&self.path)
    }

    /// Whether there is such a file, or a dataset or table that has had a commit.
    pub(super) fn exists(&self) -> Result<bool> {
        if self.is_iceberg() {
            return Ok(Target::open(self)?.exists());
        }
        if self.is_folder() {
            return Ok(Ledger::read(self.place()?)?.state.contents.commits > 0);
        }
        let (Some(folder), Some(name)) = (self.path.parent(), self.path.file_name()) else { return Ok(false) };
        Place::new(folder)?.has(&name.to_string_lossy())
    }

    fn for_message(&self, message: &str) -> Self {
        let mut own = self.clone();
        own.path = path_for(&self.path, message);
        if message == SURVEY {
            own.partition_by.clear();
        }
        own
    }
}

impl ScanBuilder {
    pub(super) fn find_inputs(&self) -> Result<FoundInputs> {
        let Some(Route { own: Some(own), .. }) = &self.route else {
            let paths = if self.reads_topics() { &[][..] } else { &self.inputs };
            return find_inputs_with(paths, &self.exclude_files, &self.readers).public();
        };
        let mut found = find_inputs_except(&[], &[]).public()?;
        found.files.clone_from(&own.inputs);
        Ok(found)
    }

    pub(super) fn is_survey(&self) -> bool {
        self.route.as_ref().is_some_and(|route| route.own.is_none())
    }

    /// Opens the survey, which starts the other scans when it is written.
    pub(super) fn open_routed(self, output: &Output) -> Result<Scan> {
        let mut routes = Routes::new(self)?;
        let (survey, own_output) = (routes.survey()?, output.for_message(SURVEY));
        own_output.format()?;
        let mut scan = if output.append { survey.open_for(&own_output)? } else { survey.open()? };
        if let Some(pipe) = scan.lineage.inputs.iter().find(|input| input.size.is_none()) {
            let name = pipe.name();
            return Err(Error::usage(format!(
                "{PLACEHOLDER} reads its inputs more than once, so {name} must be a file"
            )));
        }
        check_earlier_runs(&scan, output)?;
        routes.survey.made = made_names(&scan.lineage.inputs);
        // How often they will be read is not known yet.
        scan.handle.total_bytes = None;
        scan.lineage.routes = Some(routes);
        Ok(scan)
    }
}

/// A run that appends passes over the inputs that the survey's output lists, so the other outputs must still have them.
fn check_earlier_runs(survey: &Scan, output: &Output) -> Result<()> {
    let own_output = output.for_message(SURVEY);
    let name = own_output.path.display();
    if !output.append && own_output.exists()? {
        return Err(Error::usage(format!("{name} lists the inputs of these outputs; give `.append()`, or delete it")));
    }
    for message in survey.lineage.keys_found_earlier().into_iter().flat_map(|found| found.keys()) {
        check_not_gone(message, output)?;
    }
    Ok(())
}

/// For a message that the survey's output lists.
fn check_not_gone(message: &str, output: &Output) -> Result<()> {
    let (of_survey, other) = (output.for_message(SURVEY), output.for_message(message));
    if other.exists()? {
        return Ok(());
    }
    let name = of_survey.path.display();
    let hint = format!("delete {name} too, and each output is given the inputs that it lacks");
    Err(Error::usage(format!("{name} lists rows of {}, which is gone", other.path.display())).with_hint(Some(hint)))
}

/// Refuses messages that cannot each have an output.
fn check_names(messages: &BTreeSet<&str>, output: &Output) -> Result<()> {
    if messages.len() > MOST_MESSAGES {
        let count = messages.len();
        return Err(Error::usage(format!("the input has {count} messages, and {PLACEHOLDER} takes {MOST_MESSAGES}")));
    }
    let spelled = |message: &str| output.for_message(message).path.to_string_lossy().to_lowercase();
    let mut taken = HashMap::from([(spelled(SURVEY), SURVEY)]);
    for message in messages {
        if let Some(other) = taken.insert(spelled(message), message) {
            return Err(Error::usage(format!("{PLACEHOLDER} cannot tell {other} from {message} in this output")));
        }
    }
    Ok(())
}

impl Routes {
    fn new(mut given: ScanBuilder) -> Result<Self> {
        // Each of the scans needs a flag of its own.
        given.stop = None;
        let decoder = given.decoder.take().map(|own| own.options().clone()).or(given.decoder_options.take());
        let decoder = decoder.unwrap_or_else(DecoderBuilder::without_schema);
        let format = super::open::envelope_format(&decoder.options, given.registry.is_some());
        let has_schema = decoder.has_schema();
        let Some(format) = format.filter(|_| has_schema || given.registry.is_some()) else {
            let needed = "`.registry()`, or `.schema()` with `.envelope(confluent)` or `.envelope(glue)`";
            return Err(Error::usage(format!("{PLACEHOLDER} needs rows that name their messages: give {needed}")));
        };
        if decoder.options.message.is_some() || given.row_limit().is_some() {
            return Err(Error::usage(format!("{PLACEHOLDER} takes all rows, so it has no `.message()` or `.limit()`")));
        }
        if given.rejects.as_deref().is_some_and(|path| !has_placeholder(path)) {
            return Err(Error::usage(format!(
                "each output has its own rejects, so put {PLACEHOLDER} in `.rejects()` too"
            )));
        }
        let names = given.registry.clone().map_or_else(|| Names::Schema(decoder.schema.clone()), Names::Registry);
        let router = Arc::new(Router::new(names, format, decoder.options.confluent_indexes));
        let decoder = decoder.envelope(envelope_of(format));
        Ok(Self {
            given,
            decoder,
            survey: Route { router, progress: Progress::default(), made: BTreeSet::new(), own: None },
        })
    }

    fn builder_for(&self, name: &str, route: Route) -> Result<ScanBuilder> {
        let rejects = self.given.rejects.as_deref().map(|path| path_for(path, name));
        if let Some(path) = &rejects {
            make_parent(path)?;
        }
        Ok(ScanBuilder { rejects, route: Some(route), ..self.given.clone() })
    }

    fn survey(&self) -> Result<ScanBuilder> {
        let schema = Schema::from_source(r#"syntax = "proto3"; message Any {}"#)?;
        // A row that names no message has no output to be null in.
        let goes_on = self.decoder.known_on_error().is_some_and(|choice| choice != OnError::Fail);
        let mut decoder = Decoder::builder(&schema).device(Device::Cpu).envelope(self.decoder.options.envelope);
        decoder = decoder.on_error(if goes_on { OnError::Skip } else { OnError::Fail });
        decoder.options.confluent_indexes = self.decoder.options.confluent_indexes;
        let builder = self.builder_for(SURVEY, self.survey.clone())?;
        let (keep, nest, shaping) = Default::default();
        Ok(ScanBuilder { decoder: Some(decoder.build()?), keep, nest, shaping, ..builder })
    }

    /// The rows of each message, in order of name.
    fn divide(&self, census: &Census, inputs: &[Input], output: &Output) -> Result<Vec<OwnRows>> {
        check_names(&census.keys().map(|message| &**message).collect(), output)?;
        let names: Vec<String> = inputs.iter().map(Input::name).collect();
        let mut divided = Vec::new();
        for (message, by_input) in census {
            let (mut own, mut first_id, mut unmet) = (Vec::new(), None, by_input.clone());
            for (input, name) in inputs.iter().zip(&names) {
                if let Some(found) = by_input.get(name.as_str()) {
                    first_id.get_or_insert(found.first.1);
                    unmet.remove(name.as_str());
                    own.push(input.clone());
                }
            }
            let Some(first_id) = first_id.filter(|_| unmet.is_empty()) else {
                return Err(Error::new(ErrorKind::Internal, format!("some rows of {message} are of no input")));
            };
            divided.push(OwnRows { message: message.clone(), first_id, inputs: own });
        }
        Ok(divided)
    }

    fn builder_of_message(&self, own: OwnRows) -> Result<ScanBuilder> {
        let decoder = self.decoder.clone().message(format!(".{}", own.message));
        let mut builder = self.builder_for(&own.message.clone(), Route { own: Some(own), ..self.survey.clone() })?;
        if decoder.has_schema() {
            builder.decoder = Some(decoder.build()?);
        } else {
            builder.decoder_options = Some(decoder);
        }
        Ok(builder)
    }

    fn open_message(&self, own: OwnRows, output: &Output, survey: &ScanHandle) -> Result<Scan> {
        let mut scan = self.builder_of_message(own)?.open_for(output)?;
        scan.handle.cancelled = survey.cancelled.clone();
        Ok(scan)
    }

    /// Runs the `survey` and then the scans that it finds.
    pub fn write(self, survey: &mut Scan, output: &Output) -> Result<Stats> {
        self.keep_earlier_holds(survey)?;
        for batch in &mut *survey {
            batch?;
        }
        let census = self.survey.router.take_census();
        let divided = self.divide(&census, &survey.lineage.inputs, output)?;
        // What does not fit one message stops the run before any is written.
        for own in &divided {
            let own_output = output.for_message(&own.message);
            let scan = self.open_message(own.clone(), &own_output, &survey.handle);
            scan.and_then(|scan| scan.check_for(&own_output)).map_err(|error| error.about(&own.message))?;
        }
        if output.append && !divided.is_empty() {
            self.commit_hold(survey, None, output)?;
        }
        let mut total = report::stats_of_survey(survey.stats(), &census);
        for own in divided {
            let (message, own_output) = (own.message.clone(), output.for_message(&own.message));
            make_parent(&own_output.path)?;
            let stats = self.open_message(own, &own_output, &survey.handle).and_then(|scan| scan.write_to(&own_output));
            report::add(&mut total, &message, stats.map_err(|error| error.about(&message))?);
        }
        if output.append {
            if !survey.lineage.has_nothing_new() {
                survey.give_census(&census)?;
            }
            let own_output = output.for_message(SURVEY);
            make_parent(&own_output.path)?;
            survey.write_output(&own_output)?;
        }
        Ok(total)
    }
}
