//! One connection's reading of the topics, which also watches them for new partitions and new ids.

use std::sync::Arc;
use std::time::{Duration, Instant};

use protolane_io::{Head, StopFlag};
use protolane_kafka::{Consumer, KafkaError, Partition, Record, Topic};
use protolane_pipeline::lock;

use super::topics::{Extent, Topics, former_id, made_anew};
use crate::error::{IntoError, Public};
use crate::offsets::{Advance, Offsets};
use crate::{Error, ErrorKind, Result};

const SURVEYED_EVERY: Duration = Duration::from_secs(3);
/// A cluster that does not answer in this time is taken to be down.
const PATIENCE: Duration = Duration::from_secs(10);
/// A commit waits less long for that.
const PATIENCE_OF_A_COMMIT: Duration = Duration::from_secs(3);
/// A broker may not have heard of a topic that has just been made, so it is asked again after this time.
const PROPAGATION: Duration = Duration::from_secs(1);

pub(crate) struct Subscription {
    topics: Arc<Topics>,
    consumer: Consumer,
    stop: StopFlag,
    /// As they were when their partitions were last assigned.
    known: Vec<Topic>,
    /// One for each of those, until it starts.
    extents: Vec<Extent>,
    /// One for each of the consumer's partitions.
    heads: Vec<Arc<Head>>,
    /// Zeros for the partitions that a topic had before it was made anew.
    reset: Offsets,
    takes_new_partitions: bool,
    surveyed: Instant,
    /// Its [`Self::progress`] when the topics last had their ids.
    verified: i64,
    /// Whether a topic has been made anew since then.
    is_replaced: bool,
    /// Those that have been accepted since it started, and not told yet.
    losses: Vec<String>,
    /// After this, nothing more is taken.
    failure: Option<Error>,
}

fn describe(consumer: &Consumer, names: &[String], patience: Duration, stop: &StopFlag) -> Result<Vec<Topic>> {
    let ask = || consumer.describe(names, patience, &|| stop.is_raised());
    match ask() {
        Err(KafkaError::NoTopic(_)) => {
            std::thread::sleep(PROPAGATION);
            ask().public()
        }
        answer => answer.public(),
    }
}

impl Subscription {
    /// Finds the partitions and their ends. Nothing is read until it [starts](Self::start).
    pub fn connect(topics: Arc<Topics>, stop: StopFlag) -> Result<Self> {
        let consumer = Consumer::new(&topics.properties).public()?;
        let (known, mut extents) = (describe(&consumer, &topics.names, PATIENCE, &stop)?, Vec::new());
        for topic in &known {
            extents.push(topics.extent(&consumer, topic, 0)?);
        }
        if extents.iter().all(|extent| extent.numbers.is_empty()) {
            return Err(topics.no_partition(&known));
        }
        Ok(Self {
            takes_new_partitions: !topics.stops_at_end,
            topics,
            consumer,
            stop,
            known,
            extents,
            heads: Vec::new(),
            reset: Offsets::default(),
            surveyed: Instant::now(),
            verified: 0,
            is_replaced: false,
            losses: Vec::new(),
            failure: None,
        })
    }

    /// Starts after what a destination has `stored`, and gives a warning for each loss that was accepted.
    pub fn start(&mut self, stored: &Offsets) -> Result<Vec<String>> {
        let (mut partitions, mut losses) = (Vec::new(), Vec::new());
        for (topic, mut extent) in self.known.iter().zip(std::mem::take(&mut self.extents)) {
            // Another process may have committed newer records since the ends were looked up.
            if extent.ends_before(&topic.name, stored) {
                extent = self.topics.extent(&self.consumer, topic, 0)?;
            }
            partitions.extend(self.topics.resume(&self.consumer, (topic, &extent), stored, &mut losses)?);
        }
        self.start_at(partitions, stored)?;
        Ok(losses)
    }

    /// Reads only offsets that another subscription has `read`, and of those only what comes after the `stored` ones.
    ///
    /// If Kafka no longer has them, that is an outage. The other's next connection then finds what is missing.
    pub fn start_within(&mut self, read: &Advance, stored: &Offsets) -> Result<()> {
        let mut partitions = Vec::new();
        for (topic, extent) in self.known.iter().zip(&self.extents) {
            let name = &topic.name;
            let Some(ends) = read.to.0.get(name) else { continue };
            let changed = || Error::new(ErrorKind::Io, format!("{name} has changed while it was read")).into_outage();
            if former_id(topic, ends.id.as_deref()).is_some() {
                return Err(changed());
            }
            let has_offsets = former_id(topic, stored.id(name)).is_none();
            for (&number, &end) in &ends.next {
                let present = extent.of(number).unwrap_or(0..0);
                // A partition that was added meanwhile has been read from its start.
                let first = read.from.next(name, number).unwrap_or(present.start);
                let own = stored.next(name, number).filter(|_| has_offsets);
                let next = first.max(own.unwrap_or(0));
                if next < end && (next < present.start || present.end < end) {
                    return Err(changed());
                }
                let is_there = |(offset, _): &(i64, i64)| own == Some(next) && (present.start..next).contains(offset);
                let last_record = stored.last_record(name, number).filter(is_there);
                partitions.push(Partition { topic: name.clone(), number, next, end, last_record });
            }
        }
        self.takes_new_partitions = false;
        self.start_at(partitions, stored)
    }

    fn start_at(&mut self, partitions: Vec<Partition>, stored: &Offsets) -> Result<()> {
        for topic in self.known.iter().filter(|topic| former_id(topic, stored.id(&topic.name)).is_some()) {
            for &number in stored.0[&topic.name].next.keys() {
                self.reset.set(&topic.name, number, 0);
            }
        }
        self.assign(partitions)?;
        self.verified = self.progress();
        Ok(())
    }

    fn assign(&mut self, partitions: Vec<Partition>) -> Result<()> {
        for Partition { topic, number, .. } in &partitions {
            let (name, partition) = (format!("partition {number} of {topic}"), Some((topic.as_str().into(), *number)));
            self.heads.push(Arc::new(Head { name: name.into(), partition, ..Head::default() }));
        }
        self.consumer.assign(partitions).public()
    }

    /// A number that changes when a partition's position does.
    pub fn progress(&self) -> i64 {
        self.consumer.partitions().iter().fold(0, |sum, partition| sum.wrapping_add(partition.next))
    }

    /// For each partition, the first offset that has not been taken.
    pub fn positions(&self) -> Offsets {
        let mut positions = self.reset.clone();
        for Partition { topic, number, next, last_record, .. } in self.consumer.partitions() {
            let offsets = positions.0.entry(topic.clone()).or_default();
            offsets.next.insert(*number, *next);
            offsets.last.extend(last_record.map(|record| (*number, record)));
        }
        for topic in &self.known {
            if let Some(offsets) = positions.0.get_mut(&topic.name) {
                offsets.id = topic.id.clone();
            }
        }
        positions
    }

    /// The positions, unless some of the records before them may be those of a topic that has been made anew.
    ///
    /// librdkafka would go on in such a topic at the same offsets. If Kafka is down, the next connection finds that out.
    pub fn verified_positions(&mut self) -> Result<Offsets> {
        if self.verified != self.progress()
            && let Err(error) = self.check_ids(PATIENCE_OF_A_COMMIT, &StopFlag::default())
        {
            if self.is_replaced {
                self.failure = Some(error.clone());
                return Err(error);
            }
            if !error.is_outage() {
                self.failure = Some(error);
            }
        }
        Ok(self.positions())
    }

    /// Gives the topics as they are now.
    fn check_ids(&mut self, patience: Duration, stop: &StopFlag) -> Result<Vec<Topic>> {
        let found = describe(&self.consumer, &self.topics.names, patience, stop)?;
        for (topic, known) in found.iter().zip(&self.known) {
            if let Some(old_id) = former_id(topic, known.id.as_deref()) {
                self.is_replaced = true;
                let error = made_anew(topic, old_id);
                // The next connection accepts it.
                return Err(if self.topics.accepts_loss { error.into_outage() } else { error });
            }
        }
        self.verified = self.progress();
        let mut ends = lock(&self.topics.ends);
        for partition in self.consumer.partitions() {
            if let Some(end) = self.consumer.last_seen_end(partition) {
                ends.set(&partition.topic, partition.number, end);
            }
        }
        Ok(found)
    }

    fn survey(&mut self) -> Result<()> {
        for (index, topic) in self.check_ids(PATIENCE, &self.stop.clone())?.into_iter().enumerate() {
            let first_new = self.known[index].partitions;
            if topic.partitions > first_new && self.takes_new_partitions {
                let extent = self.topics.extent(&self.consumer, &topic, first_new)?;
                self.assign(self.topics.added(&topic, &extent))?;
                self.known[index].partitions = topic.partitions;
            }
        }
        Ok(())
    }

    /// Waits up to about this long for a record, and says whether there is one.
    pub fn wait(&mut self, time: Duration) -> bool {
        if self.failure.is_none() && self.surveyed.elapsed() > SURVEYED_EVERY {
            self.failure = self.survey().err();
            self.surveyed = Instant::now();
        }
        if self.failure.is_some() {
            return false;
        }
        self.consumer.wait(time).unwrap_or_else(|error| {
            self.note_error(error);
            false
        })
    }

    fn note_error(&mut self, error: KafkaError) {
        match error {
            KafkaError::Overwritten(loss) if self.topics.accepts_loss => {
                self.consumer.accept_overwritten();
                self.losses.push(loss);
            }
            error => self.failure = Some(error.into_error()),
        }
    }

    /// Shows `accept` the records that have come, until it says no.
    #[inline]
    pub fn take(&mut self, mut accept: impl FnMut(&Arc<Head>, Record) -> bool) {
        let heads = &self.heads;
        if let Err(error) = self.consumer.take(|index, record| accept(&heads[index], record)) {
            self.note_error(error);
        }
    }

    pub fn failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }

    pub fn is_at_end(&self) -> bool {
        self.consumer.partitions().iter().all(|partition| partition.next >= partition.end)
    }

    /// Whether it will give no more records.
    pub fn is_over(&self) -> bool {
        self.failure.is_some() || self.is_at_end()
    }

    /// A warning for each loss that it has accepted while it read, since the last call.
    pub fn take_losses(&mut self) -> Vec<String> {
        std::mem::take(&mut self.losses)
    }

    /// Tells the consumer group of the positions, which must have been committed. Says why an earlier report failed.
    pub fn report(&mut self) -> Option<String> {
        let failure = self.consumer.failed_report(Duration::ZERO);
        self.consumer.report();
        failure
    }

    /// Waits a little for the last report, and says why it failed.
    pub fn finish_reports(&mut self) -> Option<String> {
        self.consumer.finish_reports()
    }
}
