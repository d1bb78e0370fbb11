//! A reader of Kafka topics, on librdkafka. It reads the partitions that it is told to, from the offsets that it is
//! given, and never joins a consumer group.

mod address;
mod consumer;
mod events;
mod native;
mod properties;

pub use address::Address;
pub use consumer::{Consumer, Mark, Partition};
pub use native::{Record, Topic};
pub use properties::{Properties, parse_properties};

/// Why Kafka gave no answer. No message holds a secret.
#[derive(Clone, Debug, thiserror::Error)]
pub enum KafkaError {
    /// The URL or a property is invalid.
    #[error("{0}")]
    Usage(String),
    /// A new consumer may fare better, now or later.
    #[error("{0}")]
    Unavailable(String),
    /// There is no topic with this name.
    #[error("Kafka has no topic {0}")]
    NoTopic(String),
    /// Kafka has lost a partition's last records, and has given their offsets to others.
    #[error("{0}")]
    Overwritten(String),
    /// Waiting will not help.
    #[error("{0}")]
    Failed(String),
    /// The caller no longer waits.
    #[error("interrupted")]
    Stopped,
}

/// The result of a request.
pub type Result<T> = std::result::Result<T, KafkaError>;
