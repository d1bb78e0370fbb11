//! How far topics have been read. A destination stores this in the same commit as the rows.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, Result};

/// By the topic's name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Offsets(pub BTreeMap<String, TopicOffsets>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct TopicOffsets {
    /// Kafka's id of the topic, which changes when it is made anew. Old brokers give none.
    pub id: Option<String>,
    /// For each partition, the first offset that has not been taken.
    pub next: BTreeMap<i32, i64>,
    /// For some of those, the offset and the timestamp of the last record that was taken.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub last: BTreeMap<i32, (i64, i64)>,
}

impl Offsets {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn next(&self, topic: &str, partition: i32) -> Option<i64> {
        self.0.get(topic)?.next.get(&partition).copied()
    }

    pub fn id(&self, topic: &str) -> Option<&str> {
        self.0.get(topic)?.id.as_deref()
    }

    #[cfg(feature = "kafka")]
    pub fn set(&mut self, topic: &str, partition: i32, next: i64) {
        self.0.entry(topic.to_owned()).or_default().next.insert(partition, next);
    }

    #[cfg(feature = "kafka")]
    pub fn last_record(&self, topic: &str, partition: i32) -> Option<(i64, i64)> {
        self.0.get(topic)?.last.get(&partition).copied()
    }

    /// Its partitions that have come further than those of `other`, unless that has another topic of the same name.
    pub fn ahead_of(&self, other: &Self) -> Vec<(&str, i32)> {
        let mut ahead = Vec::new();
        for (topic, offsets) in &self.0 {
            if self.id(topic).zip(other.id(topic)).is_some_and(|(own, others)| own != others) {
                continue;
            }
            for (&partition, &next) in &offsets.next {
                if Some(next) > other.next(topic, partition) {
                    ahead.push((topic.as_str(), partition));
                }
            }
        }
        ahead
    }

    /// Whether an [update](Self::update) with `newer` would change an offset or an id.
    #[cfg(feature = "kafka")]
    pub fn lacks(&self, newer: &Self) -> bool {
        let mut updated = self.clone();
        updated.update(newer);
        let is_same = |(new, old): (&TopicOffsets, &TopicOffsets)| new.id == old.id && new.next == old.next;
        !updated.0.keys().eq(self.0.keys()) || !updated.0.values().zip(self.0.values()).all(is_same)
    }

    /// Takes the partitions that `newer` has, and keeps the others.
    pub fn update(&mut self, newer: &Self) {
        for (topic, offsets) in &newer.0 {
            let own = self.0.entry(topic.clone()).or_default();
            own.id = offsets.id.clone().or(own.id.take());
            own.next.extend(&offsets.next);
            own.last.retain(|partition, _| !offsets.next.contains_key(partition));
            own.last.extend(&offsets.last);
        }
    }
}

/// What one commit of a stream consumes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Advance {
    /// What the destination held when the stream last read or wrote these partitions' offsets.
    pub from: Offsets,
    /// Only the partitions that the commit is about.
    pub to: Offsets,
}

impl Advance {
    /// Refuses to commit if another writer has moved one of the partitions, since it has then written the same records.
    pub fn check_follows(&self, stored: &Offsets, destination: &str) -> Result<()> {
        for (topic, offsets) in &self.to.0 {
            for &partition in offsets.next.keys() {
                if stored.next(topic, partition) != self.from.next(topic, partition) {
                    let message = format!(
                        "another stream has written partition {partition} of {topic} to {destination}, so this one stops"
                    );
                    let hint = "`.partitions()` gives each process its own";
                    return Err(Error::new(ErrorKind::Io, message).with_hint(Some(hint)));
                }
            }
        }
        Ok(())
    }
}
