//! The survey of one round of a stream.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::router::Census;
use super::{OwnRows, Routes, SURVEY, check_names, check_not_gone, make_parent, report};
use crate::scan::{Round, Scan, ScanBuilder};
use crate::{Output, Result, Stats};

/// One that has read its records, and has not been committed.
pub(crate) struct Survey {
    routes: Routes,
    scan: Scan,
    round: Round,
    census: Census,
    /// With the placeholder.
    output: Output,
}

/// How one message of a survey is read, and where it goes.
pub(crate) struct MessageRoute {
    pub message: Arc<str>,
    pub records: ScanBuilder,
    pub output: Output,
}

impl ScanBuilder {
    /// What the surveys of a routed stream read, and where they are committed.
    pub(crate) fn survey_for(&self, output: &Output) -> Result<(Self, Output)> {
        self.kafka_columns()?;
        Ok((Routes::new(self.clone())?.survey()?, output.for_message(SURVEY)))
    }

    /// Reads the envelopes of a round's records.
    pub(crate) fn survey_round(&self, round: Round, output: &Output) -> Result<Survey> {
        // A router remembers failures of the registry, so it serves only one round.
        let routes = Routes::new(self.clone())?;
        let mut scan = routes.survey()?.for_round(round.clone()).open_for(&output.for_message(SURVEY))?;
        routes.keep_earlier_holds(&scan)?;
        for batch in &mut scan {
            batch?;
        }
        let census = routes.survey.router.take_census();
        let mut messages: BTreeSet<&str> = census.keys().map(|message| &**message).collect();
        for earlier in scan.lineage.keys_found_earlier().into_iter().flat_map(|found| found.keys()) {
            if messages.contains(earlier.as_str()) {
                check_not_gone(earlier, output)?;
            }
            messages.insert(earlier);
        }
        check_names(&messages, output)?;
        Ok(Survey { routes, scan, round, census, output: output.clone() })
    }
}

impl Survey {
    pub fn bytes_read(&self) -> u64 {
        self.scan.handle.bytes_read()
    }

    /// Comes before any message is written.
    pub fn commit_hold(&mut self) -> Result<()> {
        if self.census.is_empty() {
            return Ok(());
        }
        self.routes.commit_hold(&mut self.scan, Some(self.round.clone()), &self.output)
    }

    /// Those that the records hold, in order of name.
    pub fn messages(&self) -> Result<Vec<MessageRoute>> {
        let mut routes = Vec::new();
        for (message, by_partition) in &self.census {
            let Some(first_id) = by_partition.values().map(|found| found.first.1).max() else { continue };
            let own = OwnRows { message: message.clone(), first_id, inputs: Vec::new() };
            let (records, output) = (self.routes.builder_of_message(own)?, self.output.for_message(message));
            make_parent(&output.path)?;
            routes.push(MessageRoute { message: message.clone(), records, output });
        }
        Ok(routes)
    }

    /// Gives the stats of the records that went to no message.
    pub fn commit(mut self) -> Result<Stats> {
        let (stats, output) =
            (report::stats_of_survey(self.scan.stats(), &self.census), self.output.for_message(SURVEY));
        self.scan.give_census(&self.census)?;
        make_parent(&output.path)?;
        match self.scan.write_output(&output) {
            Ok(_) => Ok(stats),
            Err(error) => Err(error.with_stats(stats)),
        }
    }
}

impl MessageRoute {
    /// The stats of its scan, without the records that are counted elsewhere.
    pub fn own_share(&self, scan: Stats) -> Stats {
        let mut stats = Stats::default();
        report::add(&mut stats, &self.message, scan);
        stats
    }
}
