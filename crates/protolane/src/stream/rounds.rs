//! The loop of a stream.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use protolane_pipeline::lock;

use super::metrics::{Metrics, MetricsServer};
use super::routed::Routed;
use super::{Stream, StreamEvent, destination};
use crate::offsets::{Advance, Offsets};
use crate::scan::{Decoders, Round};
use crate::sources::{Intake, RoundEnd, Subscription, Topics};
use crate::{Error, ErrorKind, Output, Result, StartAt, Stats};

/// How long a stream that waits takes to see that it was stopped.
const NAP: Duration = Duration::from_millis(100);
/// The wait after an outage doubles from the first to the longest.
const FIRST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(16);
/// The stats have this many warnings at most, and this many are remembered so as not to tell them again.
const WARNINGS_IN_STATS: usize = 100;
const WARNINGS_REMEMBERED: usize = 10_000;
/// Records are expected to shrink as in the last round, up to this many times.
const MOST_SHRINKING: f64 = 64.0;

const UNKNOWN_FIELDS: &str = "some records have fields that the schema lacks, and those are left out; \
                              `.unknown_fields(keep)` keeps their bytes";

pub(super) struct Rounds {
    /// With `{message}`, its records and its output are those of the surveys.
    stream: Stream,
    routed: Option<Arc<Routed>>,
    pub topics: Arc<Topics>,
    decoders: Arc<Decoders>,
    metrics: Arc<Mutex<Metrics>>,
    /// The bytes of records that make about one file.
    round_bytes: u64,
    /// For each output, a round that has failed, and whose commit may have landed all the same.
    in_doubt: HashMap<PathBuf, (Advance, Stats)>,
    keeps_unknown_fields: bool,
    told: HashSet<String>,
}

/// A round that has been committed.
pub(super) struct Written {
    /// What has not been counted yet.
    pub stats: Stats,
    /// Of all its records, and of all its files.
    pub bytes_read: u64,
    pub output_bytes: u64,
}

/// The time from one connection to the next.
struct Session {
    subscription: Arc<Mutex<Subscription>>,
    /// What the destination holds.
    stored: Offsets,
    /// The subscription's progress at the last commit.
    committed: i64,
}

impl Rounds {
    pub fn new(mut stream: Stream) -> Result<Self> {
        let (keeps_unknown_fields, mut routed) = (stream.records.keeps_unknown_fields(), None);
        stream.output = destination::appending(stream.output)?;
        if stream.output.is_routed() {
            let survey = stream.records.survey_for(&stream.output)?;
            routed = Some(Arc::new(Routed::new(stream.records, stream.output)));
            (stream.records, stream.output) = survey;
        }
        stream.records.check_for_stream()?;
        if stream.commit_every.is_zero() {
            return Err(Error::usage("`.commit_every()` must be above 0"));
        }
        let topics = Arc::new(stream.records.topics(&destination::group_of(&stream.output))?);
        let metrics = Arc::new(Mutex::new(Metrics::new(topics.ends.clone())));
        let round_bytes = stream.output.bytes_of_a_file();
        let (decoders, in_doubt, told) = Default::default();
        Ok(Self { stream, routed, topics, decoders, metrics, round_bytes, in_doubt, keeps_unknown_fields, told })
    }

    pub fn run(mut self) -> Result<Stats> {
        let server = match &self.stream.metrics {
            Some(address) => Some(MetricsServer::start(address, self.metrics.clone())?),
            None => None,
        };
        if let Some(address) = server.as_ref().and_then(MetricsServer::address) {
            self.tell(StreamEvent::Metrics(address));
        }
        self.warn(self.topics.properties.warnings.clone());
        let outcome = self.outlast_outages();
        let stats = lock(&self.metrics).stats.clone();
        match outcome {
            Ok(()) => Ok(stats),
            Err(error) => Err(error.with_stats(stats)),
        }
    }

    pub fn tell(&self, event: StreamEvent) {
        (self.stream.listener)(event);
    }

    pub fn warn(&mut self, warnings: impl IntoIterator<Item = String>) {
        for warning in warnings {
            if self.told.len() == WARNINGS_REMEMBERED {
                self.told.clear();
            }
            if self.told.insert(warning.clone()) {
                self.tell(StreamEvent::Warning(&warning));
                let kept = &mut lock(&self.metrics).stats.warnings;
                if kept.len() < WARNINGS_IN_STATS {
                    kept.push(warning);
                }
            }
        }
    }

    fn is_stopped(&self) -> bool {
        self.stream.stop.is_raised()
    }

    fn commits(&self) -> Option<u64> {
        lock(&self.metrics).stats.commits
    }

    fn outlast_outages(&mut self) -> Result<()> {
        let mut wait = FIRST_WAIT;
        while !self.is_stopped() {
            let commits = self.commits();
            let Err(error) = self.run_session() else { break };
            if let Some(change) = self.decoders.move_on()? {
                self.tell(StreamEvent::SchemaChange(&change));
                continue;
            }
            if self.is_stopped() && error.kind() == ErrorKind::Cancelled {
                break;
            }
            if !error.is_outage() {
                return Err(error);
            }
            lock(&self.metrics).outages += 1;
            // The hints are for a run that has ended.
            let message = error.to_string();
            let cause = message.lines().next().unwrap_or_default();
            if self.is_stopped() {
                self.warn([format!("{cause}. The next run reads again what has not been committed")]);
                break;
            }
            if self.commits() != commits {
                wait = FIRST_WAIT;
            }
            self.tell(StreamEvent::Outage { cause, wait });
            let started = Instant::now();
            while !self.is_stopped() && started.elapsed() < wait {
                std::thread::sleep(NAP);
            }
            wait = LONGEST_WAIT.min(wait * 2);
        }
        Ok(())
    }

    fn run_session(&mut self) -> Result<()> {
        let mut session = self.start_session()?;
        while self.wait_for_work(&session)? {
            let has_columns = !self.decoders.waits_for_a_row();
            match self.run_round(&mut session, self.round_bytes) {
                // Its search for a row that names a schema was cut short.
                Err(_) if !has_columns && self.decoders.waits_for_a_row() && self.is_cut_short(&session) => break,
                outcome => outcome?,
            }
        }
        let failure = lock(&session.subscription).failure().cloned();
        if let Some(failure) = failure {
            return Err(failure);
        }
        // A run that comes to its end leaves a destination behind, even if there were no records.
        if self.topics.stops_at_end && !self.is_stopped() && self.has_unsaved_start(&session) {
            self.save_start(&mut session)?;
        }
        let warning = lock(&session.subscription).finish_reports();
        self.warn(warning);
        Ok(())
    }

    fn is_cut_short(&self, session: &Session) -> bool {
        self.is_stopped() || lock(&session.subscription).failure().is_some()
    }

    fn start_session(&mut self) -> Result<Session> {
        // Kafka comes first, so that the lag is seen to grow while the destination is down.
        let mut subscription = Subscription::connect(self.topics.clone(), self.stream.stop.clone())?;
        let stored = destination::resume(&self.stream.output, self.stream.records.rejects_file())?;
        self.stream.records = self.stream.records.clone().or_message(stored.message);
        self.decoders.set_needs_a_row(self.stream.records.takes_schema_from_rows());

        let losses = subscription.start(&stored.offsets)?;
        let positions = subscription.positions();
        if !stored.offsets.lacks(&positions) {
            subscription.report();
        }
        lock(&self.metrics).committed = positions;
        self.settle_doubt(&self.stream.output.clone(), &stored.offsets);
        let committed = subscription.progress();
        let mut session =
            Session { subscription: Arc::new(Mutex::new(subscription)), stored: stored.offsets, committed };

        if let Some(routed) = &self.routed {
            routed.check_outputs(self.next_round(&session, 0))?;
        }
        // After a kill, these would lead to other offsets. And only the surveys' output notices what Kafka has lost.
        let is_fleeting = self.topics.from != StartAt::Earliest || !losses.is_empty() || self.routed.is_some();
        self.warn(losses);
        if is_fleeting && self.has_unsaved_start(&session) {
            self.save_start(&mut session)?;
        } else if self.has_columns(&session)? {
            // Options that do not fit the schema are refused now, and not when the first record comes.
            drop(self.stream.records.clone().for_round(self.next_round(&session, 0)).open_for(&self.stream.output)?);
        }
        Ok(session)
    }

    /// Whether a round can be committed that has no records.
    fn has_columns(&self, session: &Session) -> Result<bool> {
        let lacks_keys = session.stored.is_empty() && self.stream.records.takes_keys_from_rows()?;
        Ok(!lacks_keys && !self.decoders.waits_for_a_row())
    }

    fn has_unsaved_start(&self, session: &Session) -> bool {
        session.stored.lacks(&lock(&session.subscription).positions())
    }

    fn save_start(&mut self, session: &mut Session) -> Result<()> {
        if self.has_columns(session)? { self.run_round(session, 0) } else { Ok(()) }
    }

    /// Says whether there is something to commit, or else that there will be nothing more.
    fn wait_for_work(&self, session: &Session) -> Result<bool> {
        let (has_columns, mut subscription) = (self.has_columns(session)?, lock(&session.subscription));
        while !self.is_stopped() && subscription.failure().is_none() {
            // Offsets that have no records are committed too, or retention would seem to have passed them unread.
            let has_moved = has_columns && subscription.progress() != session.committed;
            if has_moved || subscription.is_at_end() {
                return Ok(has_moved);
            }
            if subscription.wait(NAP) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn next_round(&self, session: &Session, most_bytes: u64) -> Round {
        let advance = Advance { from: session.stored.clone(), to: lock(&session.subscription).positions() };
        let (advance, decoders) = (Arc::new(Mutex::new(advance)), self.decoders.clone());
        let end = RoundEnd {
            deadline: Instant::now().checked_add(self.stream.commit_every),
            most_bytes,
            stop: self.stream.stop.clone(),
            decoders: decoders.clone(),
            advance: advance.clone(),
        };
        let intake = Intake { subscription: session.subscription.clone(), round: Some(end) };
        Round { advance, decoders, intake }
    }

    fn write(&self, round: Round) -> Result<Written> {
        let scan = self.stream.records.clone().for_round(round).open_for(&self.stream.output)?;
        let handle = scan.handle();
        let stats = scan.write_to(&self.stream.output)?;
        Ok(Written { bytes_read: handle.bytes_read(), output_bytes: stats.output_bytes, stats })
    }

    fn run_round(&mut self, session: &mut Session, most_bytes: u64) -> Result<()> {
        let round = self.next_round(session, most_bytes);
        let advance = round.advance.clone();
        let outcome = match self.routed.clone() {
            Some(routed) => routed.write(round, self),
            None => self.write(round),
        };
        let advance = lock(&advance).clone();
        let Written { stats, bytes_read, output_bytes } = outcome.inspect_err(|error| {
            self.doubt(&self.stream.output.clone(), advance.clone(), error.stats().cloned());
        })?;

        session.stored.update(&advance.to);
        let mut subscription = lock(&session.subscription);
        session.committed = subscription.progress();
        self.warn(subscription.take_losses());
        self.warn(subscription.report());
        if output_bytes > 0 && bytes_read > self.round_bytes / 8 {
            // A little less than a file, since a little more would make a tiny second one.
            let shrinking = (bytes_read as f64 / output_bytes as f64 * 0.95).clamp(1.0, MOST_SHRINKING);
            self.round_bytes = (self.stream.output.bytes_of_a_file() as f64 * shrinking) as u64;
        }
        lock(&self.metrics).committed = advance.to;
        self.count_commit(stats);
        Ok(())
    }

    /// Remembers the `stats` of a round that has failed, if it came so far as to have any.
    pub fn doubt(&mut self, output: &Output, advance: Advance, stats: Option<Stats>) {
        if let Some(stats) = stats {
            self.in_doubt.insert(output.path.clone(), (advance, stats));
        }
    }

    /// Counts that round, if the offsets that are `stored` show that it has landed.
    pub fn settle_doubt(&mut self, output: &Output, stored: &Offsets) {
        if let Some((advance, stats)) = self.in_doubt.remove(&output.path)
            && !stored.lacks(&advance.to)
            && advance.from.lacks(&advance.to)
        {
            self.count_commit(stats);
        }
    }

    pub fn count_commit(&mut self, stats: Stats) {
        let mut metrics = lock(&self.metrics);
        metrics.add_commit(&stats);
        let lag = metrics.lag();
        drop(metrics);
        self.tell(StreamEvent::Commit { stats: &stats, lag });
        if stats.unknown_fields > 0 && !self.keeps_unknown_fields {
            self.warn([UNKNOWN_FIELDS.to_owned()]);
        }
        self.warn(stats.warnings);
    }
}
