//! Which partitions are read, and from where to where.

use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex};

use protolane_io::IoError;
use protolane_kafka::{Address, Consumer, KafkaError, Mark, Partition, Properties, Topic, parse_properties};
use protolane_pipeline::lock;

use crate::error::{IntoError, Public};
use crate::offsets::Offsets;
use crate::options::kafka::{KafkaOptions, milliseconds};
use crate::{Error, ErrorKind, Partitions, Result, StartAt};

const LOSS_HINT: &str = "`.accept_loss()` goes on without them";

impl IntoError for KafkaError {
    fn into_error(self) -> Error {
        match self {
            Self::Usage(_) => Error::usage(self),
            Self::Unavailable(_) => Error::new(ErrorKind::Io, self).into_outage(),
            Self::NoTopic(_) | Self::Failed(_) => Error::new(ErrorKind::Io, self),
            Self::Overwritten(_) => Error::new(ErrorKind::Io, self).with_hint(Some(LOSS_HINT)),
            Self::Stopped => Error::new(ErrorKind::Cancelled, self),
        }
    }
}

/// What stays the same from one connection to the next.
pub(crate) struct Topics {
    pub names: Vec<String>,
    pub properties: Properties,
    pub from: StartAt,
    pub stops_at_end: bool,
    partitions: Option<Partitions>,
    pub(super) accepts_loss: bool,
    /// Where `from` and `until` led when they were first looked up.
    first_starts: Mutex<Offsets>,
    first_ends: Mutex<Offsets>,
    /// Where the partitions were last seen to end, for the lag.
    pub ends: Arc<Mutex<Offsets>>,
}

/// The first offset of some partitions of a topic, and the one after the last.
pub(super) struct Extent {
    pub numbers: Vec<i32>,
    starts: Vec<i64>,
    ends: Vec<i64>,
}

impl Extent {
    /// The offsets that a partition has.
    pub fn of(&self, number: i32) -> Option<Range<i64>> {
        let index = self.numbers.binary_search(&number).ok()?;
        Some(self.starts[index]..self.ends[index])
    }

    /// Whether a partition ends before the offset that is `stored` for it.
    pub fn ends_before(&self, topic: &str, stored: &Offsets) -> bool {
        self.numbers.iter().zip(&self.ends).any(|(&number, &end)| stored.next(topic, number) > Some(end))
    }
}

fn read_properties(path: &Path) -> Result<Vec<(String, String)>> {
    let text = std::fs::read_to_string(path).map_err(|error| IoError::Usage(format!("{}: {error}", path.display())));
    parse_properties(&text.public()?).map_err(|why| Error::usage(format!("{}: {why}", path.display())))
}

/// For a topic whose id is not the one that its offsets belong to.
pub(super) fn made_anew(topic: &Topic, old_id: &str) -> Error {
    let (name, id) = (&topic.name, topic.id.as_deref().unwrap_or_default());
    let message = format!(
        "the topic {name} has been made anew: its id was {old_id} and is {id}, so the records of the old one that were \
         not committed are gone"
    );
    Error::new(ErrorKind::Io, message).with_hint(Some("`.accept_loss()` goes on at the start of the new one"))
}

/// The id that a topic had, if that is known and it now has another.
pub(super) fn former_id<'a>(topic: &Topic, known: Option<&'a str>) -> Option<&'a str> {
    known.filter(|&known| topic.id.as_deref().is_some_and(|id| id != known))
}

impl Topics {
    /// Offsets are reported to `group`, unless the properties name another.
    pub fn new(url: &Path, options: &KafkaOptions, group: &str, memory_limit: Option<usize>) -> Result<Self> {
        let address = Address::parse(&url.to_string_lossy()).public()?;
        let mut given = match &options.kafka_config {
            Some(path) => read_properties(path)?,
            None => Vec::new(),
        };
        given.extend_from_slice(&options.kafka_option);
        Ok(Self {
            properties: Properties::new(&address.brokers, group, memory_limit, &given).public()?,
            names: address.topics,
            from: options.from.unwrap_or_default(),
            stops_at_end: options.until.is_some(),
            partitions: options.partitions.clone(),
            accepts_loss: options.accept_loss,
            first_starts: Mutex::default(),
            first_ends: Mutex::default(),
            ends: Arc::default(),
        })
    }

    /// Looks up those of a topic's partitions that are ours, from the number `first` on.
    pub(super) fn extent(&self, consumer: &Consumer, topic: &Topic, first: i32) -> Result<Extent> {
        let is_ours = |&number: &i32| self.partitions.as_ref().is_none_or(|ours| ours.contains(number));
        let numbers: Vec<i32> = (first..topic.partitions).filter(is_ours).collect();
        if numbers.is_empty() {
            return Ok(Extent { numbers, starts: Vec::new(), ends: Vec::new() });
        }
        consumer.refresh(&topic.name).public()?;
        let offsets = |mark| -> Result<Vec<i64>> {
            Ok(consumer.offsets(&topic.name, &numbers, mark).public()?.into_iter().flatten().collect())
        };
        let (starts, ends) = (offsets(Mark::Start)?, offsets(Mark::End)?);
        for (&number, &end) in numbers.iter().zip(&ends) {
            lock(&self.ends).set(&topic.name, number, end);
        }
        Ok(Extent { numbers, starts, ends })
    }

    /// For a cluster where there is nothing to read.
    pub(super) fn no_partition(&self, topics: &[Topic]) -> Error {
        let ours = self.partitions.as_ref().map(ToString::to_string).unwrap_or_default();
        let most = topics.iter().map(|topic| topic.partitions).max().unwrap_or(0);
        Error::usage(format!("`.partitions({ours})` names none of the partitions, which are 0-{}", most - 1))
    }

    /// Where each partition goes on, after what a destination has `stored`. Losses that are accepted go to `warnings`.
    pub(super) fn resume(
        &self,
        consumer: &Consumer,
        (topic, extent): (&Topic, &Extent),
        stored: &Offsets,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<Partition>> {
        let name = &topic.name;
        let (mut starts, mut last_records) = (extent.starts.clone(), vec![None; extent.numbers.len()]);
        if let Some(old_id) = former_id(topic, stored.id(name)) {
            self.accept_new_topic(topic, old_id)?;
            warnings.push(format!("the topic {name} has been made anew, and is read from its start"));
        } else if extent.numbers.iter().all(|&number| stored.next(name, number).is_none()) {
            starts = self.first_starts(consumer, name, extent)?;
        } else {
            // A partition that has no offset beside those has been added since, and is read from its start.
            for (index, &number) in extent.numbers.iter().enumerate() {
                let Some(next) = stored.next(name, number) else { continue };
                let (start, end) = (extent.starts[index], extent.ends[index]);
                starts[index] = next.clamp(start.min(end), end);
                match loss(name, number, next, start, end) {
                    Some(loss) if self.accepts_loss => warnings.push(loss),
                    Some(loss) => return Err(Error::new(ErrorKind::Io, loss).with_hint(Some(LOSS_HINT))),
                    None => {
                        let is_there = |(offset, _): &(i64, i64)| (start..next).contains(offset);
                        last_records[index] = stored.last_record(name, number).filter(is_there);
                    }
                }
            }
        }
        let mut partitions = self.partitions_from(name, extent, &starts);
        for (partition, last_record) in partitions.iter_mut().zip(last_records) {
            partition.last_record = last_record;
        }
        Ok(partitions)
    }

    fn accept_new_topic(&self, topic: &Topic, old_id: &str) -> Result<()> {
        if !self.accepts_loss {
            return Err(made_anew(topic, old_id));
        }
        if self.partitions.is_some() {
            // Other processes would take their old offsets for those of the new topic.
            return Err(made_anew(topic, old_id).with_hint(Some("that takes one run without `.partitions()`")));
        }
        Ok(())
    }

    /// Where `from` leads. A later connection gets the same answer, since no offset may have been committed by then.
    fn first_starts(&self, consumer: &Consumer, topic: &str, extent: &Extent) -> Result<Vec<i64>> {
        let mut known = lock(&self.first_starts);
        if !known.0.contains_key(topic) && !extent.numbers.is_empty() {
            let found = match self.from {
                StartAt::Earliest => return Ok(extent.starts.clone()),
                StartAt::Latest => vec![None; extent.numbers.len()],
                StartAt::Time(time) => {
                    consumer.offsets(topic, &extent.numbers, Mark::Time(milliseconds(time))).public()?
                }
            };
            for (index, &number) in extent.numbers.iter().enumerate() {
                known.set(topic, number, found[index].unwrap_or(extent.ends[index]));
            }
        }
        let start_of = |(&number, &start): (&i32, &i64)| known.next(topic, number).unwrap_or(0).max(start);
        Ok(extent.numbers.iter().zip(&extent.starts).map(start_of).collect())
    }

    /// For partitions that have been added to a topic while it was read.
    pub(super) fn added(&self, topic: &Topic, extent: &Extent) -> Vec<Partition> {
        self.partitions_from(&topic.name, extent, &extent.starts)
    }

    fn partitions_from(&self, topic: &str, extent: &Extent, starts: &[i64]) -> Vec<Partition> {
        let (mut first_ends, mut partitions) = (lock(&self.first_ends), Vec::new());
        let is_first = !first_ends.0.contains_key(topic);
        for (index, &number) in extent.numbers.iter().enumerate() {
            if is_first {
                first_ends.set(topic, number, extent.ends[index]);
            }
            // An end moves back only with a loss, and would then never be reached.
            let first_end = first_ends.next(topic, number).unwrap_or(0).min(extent.ends[index]);
            let end = if self.stops_at_end { first_end } else { i64::MAX };
            partitions.push(Partition { topic: topic.to_owned(), number, next: starts[index], end, last_record: None });
        }
        partitions
    }
}

/// What is missing, if `next` is not among a partition's offsets.
fn loss(topic: &str, number: i32, next: i64, start: i64, end: i64) -> Option<String> {
    if next < start {
        let last = start - 1;
        Some(format!(
            "the offsets {next} to {last} in partition {number} of {topic} were deleted before they were read"
        ))
    } else if next > end {
        Some(format!(
            "partition {number} of {topic} has been read up to offset {next}, and now ends at {end}: Kafka has lost \
             records, or this is another cluster"
        ))
    } else {
        None
    }
}
