//! One connection to a cluster, and the partitions that it reads.
//!
//! librdkafka has a thread for each broker, and these fetch and inflate side by side. All partitions go to one queue of
//! ours, since its limits on memory hold for each queue.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use rdkafka::client::NativeClient;
use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{Offset, TopicPartitionList};

use crate::events::{Listener, is_lasting};
use crate::native::{Message, Queue, high_watermark, request_topics, topics_in};
use crate::{KafkaError, Properties, Record, Result, Topic};

/// How long a request for offsets may take.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long a consumer that has done its work waits for its last report, and again for its threads.
const PATIENCE_AT_THE_END: Duration = Duration::from_secs(2);
const NAP: Duration = Duration::from_millis(50);

/// A place in a partition.
#[derive(Clone, Copy, Debug)]
pub enum Mark {
    /// The first offset that it still has.
    Start,
    /// The offset after its last record, or the start of its first open transaction.
    End,
    /// The first record from this time on, in milliseconds since 1970.
    Time(i64),
}

/// A partition that is being read.
#[derive(Clone, Debug)]
pub struct Partition {
    /// Its topic's name.
    pub topic: String,
    /// From 0.
    pub number: i32,
    /// The first offset that has not been taken.
    pub next: i64,
    /// No record from this offset on is taken.
    pub end: i64,
    /// The offset and the timestamp of the last record that was taken.
    ///
    /// A broker that lacks the last records can become the leader, and then gives their offsets to new ones. So this
    /// record is fetched again, to see that it is still the same. Its leader epoch would tell that too, but a timestamp
    /// means the same in every service that speaks Kafka's protocol.
    pub last_record: Option<(i64, i64)>,
}

impl Partition {
    /// For a `record` before the next offset. It must be the last one that was taken.
    #[cold]
    fn check_earlier(&self, record: Record) -> Result<()> {
        let (Some(last), offset) = (self.last_record, record.offset()) else { return Ok(()) };
        if offset < last.0 || (offset, record.timestamp()) == (last.0, Some(last.1)) {
            return Ok(());
        }
        let Self { topic, number, next, .. } = self;
        Err(KafkaError::Overwritten(format!(
            "the record at offset {offset} in partition {number} of {topic} was not there when it was read up to offset \
             {next}: Kafka has lost records and given their offsets to new ones, or this is another cluster"
        )))
    }
}

/// The fields are dropped in this order, and the client must be the last.
struct Handles {
    /// Those that have left the queue, and have not been taken.
    messages: VecDeque<Message>,
    partition_queues: Vec<Queue>,
    queue: Queue,
    /// For the outcomes of reports.
    reports: Queue,
    client: BaseConsumer<Listener>,
}

impl Handles {
    fn native(&self) -> &NativeClient {
        self.client.client().native_client()
    }
}

/// Gives the committed records of its partitions, each once and in order. After an error it must not be read any more,
/// unless that is [accepted](Self::accept_overwritten).
pub struct Consumer {
    /// `None` only while it is dropped.
    handles: Option<Handles>,
    properties: Properties,
    partitions: Vec<Partition>,
    /// Their indexes, by topic and number.
    indexes: HashMap<String, HashMap<i32, usize>>,
    /// The origin of the last message, and its partition's index.
    last: Option<((usize, i32), usize)>,
    /// The indexes of the partitions that are no longer fetched.
    paused: HashSet<usize>,
    /// Those whose outcome has not come.
    open_reports: usize,
}

impl Consumer {
    /// Makes no request yet.
    pub fn new(properties: &Properties) -> Result<Self> {
        let client: BaseConsumer<Listener> =
            properties.config.create_with_context(Listener::default()).map_err(|error| properties.refusal(error))?;
        let native = client.client().native_client();
        let (queue, reports) = (Queue::new(native), Queue::new(native));
        Ok(Self {
            handles: Some(Handles { messages: VecDeque::new(), partition_queues: Vec::new(), queue, reports, client }),
            properties: properties.clone(),
            partitions: Vec::new(),
            indexes: HashMap::new(),
            last: None,
            paused: HashSet::new(),
            open_reports: 0,
        })
    }

    fn handles(&self) -> &Handles {
        self.handles.as_ref().expect("it has not been dropped")
    }

    fn handles_mut(&mut self) -> &mut Handles {
        self.handles.as_mut().expect("it has not been dropped")
    }

    fn failure(&self, code: Code, what: &str) -> KafkaError {
        let message = format!("Kafka at {}: {}", self.properties.brokers, self.properties.without_secrets(what));
        if is_lasting(code) { KafkaError::Failed(message) } else { KafkaError::Unavailable(message) }
    }

    fn request_failure(&self, what: &str, error: &rdkafka::error::KafkaError) -> KafkaError {
        let code = error.rdkafka_error_code().unwrap_or(Code::Unknown);
        self.failure(code, &format!("cannot {what}: {code}"))
    }

    /// Fails if a broker has refused our credentials, or we its certificate.
    fn check_connections(&self) -> Result<()> {
        let client = &self.handles().client;
        while let Some(event) = client.poll(Duration::ZERO) {
            if event.is_ok() {
                return Err(self.failure(Code::Unknown, "a partition has left its queue"));
            }
        }
        let Some(refusal) = client.context().heard().refusal.clone() else { return Ok(()) };
        let (brokers, refusal) = (&self.properties.brokers, self.properties.without_secrets(&refusal));
        Err(KafkaError::Failed(format!("cannot connect to Kafka at {brokers}: {refusal}")))
    }

    /// Asks a broker about these topics, and gives them in the same order.
    pub fn describe(&self, names: &[String], patience: Duration, stop: &dyn Fn() -> bool) -> Result<Vec<Topic>> {
        let replies = request_topics(self.handles().native(), names, patience);
        let answer = loop {
            let answer = replies.next_event(NAP);
            self.check_connections()?;
            match answer {
                Some(answer) => break answer,
                None if stop() => return Err(KafkaError::Stopped),
                None => {}
            }
        };
        let fault = self.handles().client.context().heard().fault.take();
        if let Some((code, _)) = answer.error() {
            // librdkafka says nothing when a listener closes a connection that speaks another protocol.
            let why = fault.unwrap_or(format!("{code}. Is it up, and is security.protocol right?"));
            return Err(self.failure(code, &format!("no answer came: {why}")));
        }
        let (found, mut topics) = (topics_in(&answer), Vec::new());
        for name in names {
            match found.iter().find(|(topic, _)| topic.name == *name) {
                Some((topic, None)) => topics.push(topic.clone()),
                Some((_, Some(Code::UnknownTopicOrPartition))) | None => return Err(KafkaError::NoTopic(name.clone())),
                Some((_, Some(code))) => return Err(self.failure(*code, &format!("cannot read {name}: {code}"))),
            }
        }
        Ok(topics)
    }

    /// The offsets at `mark` in these partitions of a topic. For a time after the last record there is none.
    pub fn offsets(&self, topic: &str, numbers: &[i32], mark: Mark) -> Result<Vec<Option<i64>>> {
        let failed = |error| self.request_failure(&format!("list the offsets of {topic}"), &error);
        let time = match mark {
            Mark::Start => Offset::Beginning,
            Mark::End => Offset::End,
            Mark::Time(milliseconds) => Offset::Offset(milliseconds.max(0)),
        };
        let mut asked = TopicPartitionList::new();
        for &number in numbers {
            asked.add_partition(topic, number).set_offset(time).map_err(failed)?;
        }
        let answer = self.handles().client.offsets_for_times(asked, PATIENCE).map_err(failed)?;
        let mut by_number = HashMap::new();
        for element in answer.elements() {
            element.error().map_err(failed)?;
            by_number.insert(element.partition(), element.offset().to_raw().filter(|&offset| offset >= 0));
        }
        let offsets: Vec<_> = numbers.iter().map(|number| by_number.get(number).copied().flatten()).collect();
        if offsets.contains(&None) && !matches!(mark, Mark::Time(_)) {
            return Err(self.failure(Code::Unknown, &format!("a partition of {topic} has no offsets yet")));
        }
        Ok(offsets)
    }

    /// Has librdkafka learn of a topic's new partitions now, and not in some minutes.
    pub fn refresh(&self, topic: &str) -> Result<()> {
        let answer = self.handles().client.fetch_metadata(Some(topic), PATIENCE);
        answer.map(drop).map_err(|error| self.request_failure(&format!("describe {topic}"), &error))
    }

    /// Starts reading these partitions too.
    pub fn assign(&mut self, partitions: Vec<Partition>) -> Result<()> {
        let mut fetched = TopicPartitionList::new();
        for partition in partitions {
            let (topic, number) = (&partition.topic, partition.number);
            if partition.next < partition.end {
                let Some(queue) = self.handles().queue.receive_partition(self.handles().native(), topic, number) else {
                    return Err(self.failure(Code::Unknown, &format!("partition {number} of {topic} has no queue")));
                };
                self.handles_mut().partition_queues.push(queue);
                let first = partition.last_record.map_or(partition.next, |(offset, _)| offset);
                let placed = fetched.add_partition(topic, number).set_offset(Offset::Offset(first));
                placed.map_err(|error| self.request_failure("seek", &error))?;
            }
            self.indexes.entry(topic.clone()).or_default().insert(number, self.partitions.len());
            self.partitions.push(partition);
        }
        let assigned = self.handles().client.incremental_assign(&fetched);
        assigned.map_err(|error| self.failure(Code::Unknown, &error.to_string()))
    }

    /// In the order in which they were assigned.
    pub fn partitions(&self) -> &[Partition] {
        &self.partitions
    }

    /// Where a partition ended when it was last fetched from, if it has been.
    pub fn last_seen_end(&self, partition: &Partition) -> Option<i64> {
        high_watermark(self.handles().native(), &partition.topic, partition.number)
    }

    /// Waits up to about this long for a record, and says whether there is one.
    pub fn wait(&mut self, time: Duration) -> Result<bool> {
        if self.handles().messages.is_empty() {
            let Handles { queue, messages, .. } = self.handles_mut();
            queue.take_messages(time, messages);
        }
        self.take(|_, _| false)?;
        Ok(!self.handles().messages.is_empty())
    }

    /// Shows `accept` the records that have come, each with the index of its partition, until it says no. That record
    /// stays for the next call.
    #[inline]
    pub fn take(&mut self, mut accept: impl FnMut(usize, Record) -> bool) -> Result<()> {
        let Self { handles: Some(Handles { messages, client, .. }), partitions, indexes, last, paused, .. } = self
        else {
            return Ok(());
        };
        while let Some(message) = messages.front() {
            let origin = message.origin();
            if last.is_none_or(|(known, _)| known != origin) {
                let index = message.topic().and_then(|topic| indexes.get(topic)?.get(&origin.1));
                *last = index.map(|&index| (origin, index));
            }
            let Some((_, index)) = *last else { return Err(self.error_in_queue()) };
            let (partition, offset) = (&mut partitions[index], message.offset());
            if message.is_record() && (partition.next..partition.end).contains(&offset) {
                if !accept(index, Record(message)) {
                    break;
                }
                partition.next = offset + 1;
                partition.last_record = Record(message).timestamp().map(|timestamp| (offset, timestamp));
            } else if message.is_record() && offset < partition.next {
                partition.check_earlier(Record(message))?;
            } else if message.is_record() || message.error().0 == Code::PartitionEOF {
                // All that lay before it was markers of transactions, was aborted, or has been compacted away.
                partition.next = partition.next.max(offset.min(partition.end));
                if partition.next == partition.end && paused.insert(index) {
                    pause(client, partition);
                }
            } else {
                return Err(self.error_in_queue());
            }
            messages.pop_front();
        }
        Ok(())
    }

    /// Goes on after [`KafkaError::Overwritten`], without the new records that have the offsets of lost ones.
    pub fn accept_overwritten(&mut self) {
        if let Some((_, index)) = self.last {
            self.partitions[index].last_record = None;
        }
    }

    /// librdkafka may go on behind records that it cannot read. So the error stays first in the queue.
    #[cold]
    fn error_in_queue(&self) -> KafkaError {
        let message = &self.handles().messages[0];
        let ((code, text), number, topic) = (message.error(), message.origin().1, message.topic().unwrap_or("?"));
        self.failure(code, &format!("cannot read partition {number} of {topic}: {text}"))
    }

    /// Starts telling the consumer group how far the partitions have been read, for the tools that show lag.
    pub fn report(&mut self) {
        let mut offsets = TopicPartitionList::new();
        for Partition { topic, number, next, .. } in &self.partitions {
            // This fails only for a negative offset.
            let _ = offsets.add_partition(topic, *number).set_offset(Offset::Offset(*next));
        }
        if self.handles().reports.start_commit(self.handles().native(), &offsets) == Code::NoError {
            self.open_reports += 1;
        }
    }

    /// Waits up to this long for the outcomes of reports, and says why the last one failed, if it did.
    pub fn failed_report(&mut self, wait: Duration) -> Option<String> {
        let (deadline, mut failure) = (Instant::now() + wait, None);
        while self.open_reports > 0
            && let Some(outcome) = self.handles().reports.next_event(deadline.saturating_duration_since(Instant::now()))
        {
            self.open_reports -= 1;
            failure = outcome.error();
        }
        let group = self.properties.config.get("group.id").unwrap_or_default();
        failure.map(|(code, _)| format!("the offsets were not reported to the consumer group {group}: {code}"))
    }

    /// As [`Self::failed_report`], for a consumer that has done its work.
    pub fn finish_reports(&mut self) -> Option<String> {
        self.failed_report(PATIENCE_AT_THE_END)
    }
}

/// Stops fetching a partition that has come to its end, whose later records would take the others' turns.
#[cold]
fn pause(client: &BaseConsumer<Listener>, partition: &Partition) {
    let mut list = TopicPartitionList::new();
    list.add_partition(&partition.topic, partition.number);
    // If this fails, those records are fetched and dropped.
    let _ = client.pause(&list);
}

impl Drop for Consumer {
    /// Closing waits for brokers that may be gone, so it has a thread of its own.
    fn drop(&mut self) {
        let (handles, (sender, closed)) = (self.handles.take(), channel::<()>());
        let _ = std::thread::Builder::new().name("kafka close".into()).spawn(move || drop((handles, sender)));
        let _ = closed.recv_timeout(PATIENCE_AT_THE_END);
    }
}
