//! The message indexes of Confluent's wire format, in each way that producers count them.

use std::collections::HashMap;

use crate::pool::MessageType;
use crate::{ConfluentIndexes, Pool};

/// What the Confluent header of a row must say.
#[derive(Debug)]
pub struct ConfluentHeader {
    /// How the producer counted.
    pub counting: ConfluentIndexes,
    /// Whether the user said so.
    is_chosen: bool,
    declared: Numbering,
    normalized: Numbering,
}

/// The indexes of a file's messages, in one way of counting.
#[derive(Debug, Default)]
struct Numbering {
    root: Vec<u32>,
    names: HashMap<Vec<u32>, String>,
}

impl Numbering {
    fn add(&mut self, indexes: &[u32], message: &MessageType, root: &MessageType) {
        if message.name == root.name {
            self.root = indexes.to_vec();
        }
        self.names.insert(indexes.to_vec(), message.name.clone());
    }
}

impl ConfluentHeader {
    pub(crate) fn new(pool: &Pool, root: &MessageType, counting: Option<ConfluentIndexes>) -> Self {
        let mut messages: Vec<&MessageType> = pool.messages.iter().filter(|other| other.file == root.file).collect();
        // This puts each message after its parent and its earlier siblings.
        messages.sort_by_key(|message| &message.indexes);

        let (mut declared, mut normalized) = (Numbering::default(), Numbering::default());
        // The normalized indexes of the last message that was counted.
        let mut path: Vec<u32> = Vec::new();
        for message in messages {
            declared.add(&message.indexes, message, root);
            if message.is_map_entry {
                continue;
            }
            path.truncate(message.indexes.len());
            match path.get_mut(message.indexes.len() - 1) {
                Some(earlier_sibling) => *earlier_sibling += 1,
                None => path.push(0),
            }
            normalized.add(&path, message, root);
        }
        Self { counting: counting.unwrap_or_default(), is_chosen: counting.is_some(), declared, normalized }
    }

    fn numbering(&self, counting: ConfluentIndexes) -> &Numbering {
        if counting == ConfluentIndexes::Normalized { &self.normalized } else { &self.declared }
    }

    /// The indexes that name the root.
    pub fn root_indexes(&self, counting: ConfluentIndexes) -> &[u32] {
        if counting == ConfluentIndexes::None { &[] } else { &self.numbering(counting).root }
    }

    /// The full name of the message of the root's file that has these indexes.
    pub fn message_at(&self, indexes: &[u32], counting: ConfluentIndexes) -> Option<&str> {
        self.numbering(counting).names.get(indexes).map(String::as_str)
    }

    /// A warning, if rows of another message could pass for the root's and the user has not ruled that out.
    pub fn ambiguity(&self) -> Option<String> {
        let indexes = &self.declared.root;
        let root = self.declared.names.get(indexes)?;
        let other = self.normalized.names.get(indexes)?;
        if self.is_chosen || other == root {
            return None;
        }
        Some(format!(
            "the Confluent indexes {indexes:?} were read as {root}, but from a producer that normalizes its schemas \
             they mean {other}. Say which with `.confluent_indexes(declared)` or `.confluent_indexes(normalized)`"
        ))
    }
}
