//! Rounds with `{message}` in the output.
//!
//! A survey reads a round's records, and finds their messages. The same offsets are then read again for each of those, and
//! committed to its output. The survey is committed last. So every output has all its records before the surveys' offsets,
//! and one that a kill has left ahead of them goes on at its own.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use protolane_io::StopFlag;
use protolane_pipeline::lock;

use super::rounds::{Rounds, Written};
use super::{StreamEvent, destination};
use crate::offsets::Advance;
use crate::scan::{Decoders, MessageRoute, Round};
use crate::sources::{Intake, RoundEnd, Subscription};
use crate::{Output, Result, ScanBuilder, Stats};

pub(super) struct Routed {
    /// As the user gave them.
    records: ScanBuilder,
    output: Output,
    /// By message.
    decoders: Mutex<HashMap<Arc<str>, Arc<Decoders>>>,
}

impl Routed {
    pub fn new(records: ScanBuilder, output: Output) -> Self {
        Self { records, output, decoders: Mutex::default() }
    }

    /// Fails if an output that has had records is gone. It takes nothing from the `round`.
    pub fn check_outputs(&self, round: Round) -> Result<()> {
        self.records.clone().for_round(round).open_for(&self.output).map(drop)
    }

    /// The commit of each message is counted in `rounds` as it lands.
    pub fn write(&self, round: Round, rounds: &mut Rounds) -> Result<Written> {
        let advance = round.advance.clone();
        let from = lock(&advance).to.clone();
        let mut survey = self.records.survey_round(round, &self.output)?;
        let surveyed = Advance { from, to: lock(&advance).to.clone() };

        survey.commit_hold()?;
        let mut total = Stats::default();
        for route in survey.messages()? {
            total.add_counts(
                &self.write_message(&route, &surveyed, rounds).map_err(|error| error.about(&route.message))?,
            );
        }
        let bytes_read = survey.bytes_read();
        let stats = Stats { device: total.device, ..survey.commit()? };
        Ok(Written { stats, bytes_read, output_bytes: total.output_bytes })
    }

    fn write_message(&self, route: &MessageRoute, surveyed: &Advance, rounds: &mut Rounds) -> Result<Stats> {
        let decoders = lock(&self.decoders).entry(route.message.clone()).or_default().clone();
        loop {
            let error = match read_again(route, surveyed, &decoders, rounds) {
                Ok(stats) => return Ok(stats),
                Err(error) => error,
            };
            let Some(change) = decoders.move_on()? else { return Err(error) };
            rounds.tell(StreamEvent::SchemaChange(&format!("{}: {change}", route.message)));
        }
    }
}

/// Commits what a message's output lacks of the `surveyed` offsets. It succeeds only if that then has them all.
fn read_again(
    route: &MessageRoute,
    surveyed: &Advance,
    decoders: &Arc<Decoders>,
    rounds: &mut Rounds,
) -> Result<Stats> {
    // A stream that is stopped still commits what the survey has read.
    let stop = StopFlag::default();
    let mut subscription = Subscription::connect(rounds.topics.clone(), stop.clone())?;
    let stored = destination::offsets(&route.output)?;
    rounds.settle_doubt(&route.output, &stored);
    subscription.start_within(surveyed, &stored)?;
    if subscription.is_at_end() {
        // No commit follows, which would finish that of a killed run.
        destination::resume(&route.output, route.records.rejects_file())?;
        return Ok(Stats::default());
    }

    let advance = Arc::new(Mutex::new(Advance { from: stored, to: subscription.positions() }));
    let subscription = Arc::new(Mutex::new(subscription));
    let end =
        RoundEnd { deadline: None, most_bytes: u64::MAX, stop, decoders: decoders.clone(), advance: advance.clone() };
    let intake = Intake { subscription: subscription.clone(), round: Some(end) };
    let round = Round { advance: advance.clone(), decoders: decoders.clone(), intake };
    let scan = route.records.clone().for_round(round).open_for(&route.output)?;
    let stats = route.own_share(scan.write_to(&route.output).inspect_err(|error| {
        let stats = error.stats().map(|stats| route.own_share(stats.clone()));
        rounds.doubt(&route.output, lock(&advance).clone(), stats);
    })?);
    rounds.count_commit(stats.clone());

    // Nothing but a failure ends this round before its last offsets.
    let mut subscription = lock(&subscription);
    rounds.warn(subscription.take_losses());
    match subscription.failure() {
        Some(failure) if !subscription.is_at_end() => Err(failure.clone()),
        _ => Ok(stats),
    }
}
