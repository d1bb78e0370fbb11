//! librdkafka's properties: our defaults, the user's, and those that the user may not change.

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;

use crate::{KafkaError, Result};

const DEFAULTS: [(&str, &str); 5] = [
    // Brokers send a batch as their disk has it, and librdkafka would take a damaged one for good.
    ("check.crcs", "true"),
    ("client.id", "protolane"),
    // With librdkafka's second, a full queue would run dry long before the next fetch.
    ("fetch.queue.backoff.ms", "10"),
    // Few large fetches cost less than many small ones. A fetch that waits holds up the next, so it does not wait long.
    ("fetch.min.bytes", "65536"),
    ("fetch.wait.max.ms", "100"),
];

/// A fetch comes on top of a full queue. It is inflated at once, and takes some hundred bytes more for each record.
const FETCH_BYTES: usize = 8 << 20;

const OFFSETS_ARE_OURS: &str = "offsets are committed with the rows";
const FROM_THE_URL: &str = "the brokers are those of the URL";

/// Each with its value, and the reason for that.
const FIXED: [(&str, &str, &str); 6] = [
    ("enable.auto.commit", "false", OFFSETS_ARE_OURS),
    ("enable.auto.offset.store", "false", OFFSETS_ARE_OURS),
    ("auto.offset.reset", "error", "it could pass over records or repeat them; `.from()` says where to start"),
    ("isolation.level", "read_committed", "only committed records are read"),
    ("enable.partition.eof", "true", "protolane must see where a partition ends"),
    ("allow.auto.create.topics", "false", "a reader makes no topics"),
];

/// Reads the `key=value` lines of a file, and passes over empty ones and comments.
pub fn parse_properties(text: &str) -> std::result::Result<Vec<(String, String)>, String> {
    let mut pairs = Vec::new();
    for (index, line) in text.lines().map(str::trim).enumerate() {
        if line.is_empty() || line.starts_with(['#', '!']) {
            continue;
        }
        // The line may be a secret, so it is not quoted.
        let (key, value) = line.split_once('=').ok_or_else(|| format!("line {} is not key=value", index + 1))?;
        pairs.push((key.trim_end().to_owned(), value.trim_start().to_owned()));
    }
    Ok(pairs)
}

/// All settings of a consumer. It has no `Debug`, since it may hold credentials.
#[derive(Clone)]
pub struct Properties {
    pub(crate) config: ClientConfig,
    pub(crate) brokers: String,
    secrets: Vec<String>,
    /// One for each of the user's properties that has been overridden.
    pub warnings: Vec<String>,
}

impl Properties {
    /// Offsets are reported to `group`, unless `given` names another. Fetches are sized to fit a `memory_limit`.
    pub fn new(brokers: &str, group: &str, memory_limit: Option<usize>, given: &[(String, String)]) -> Result<Self> {
        let (mut config, mut secrets, mut warnings) = (ClientConfig::new(), Vec::new(), Vec::new());
        config.set("bootstrap.servers", brokers).set("group.id", group).set_log_level(RDKafkaLogLevel::Emerg);
        for (key, value) in DEFAULTS.into_iter().chain(FIXED.map(|(key, value, _)| (key, value))) {
            config.set(key, value);
        }
        // An OpenSSL that is linked in does not know where this system keeps its certificates.
        if ["SSL_CERT_FILE", "SSL_CERT_DIR"].iter().all(|name| std::env::var_os(name).is_none()) {
            config.set("ssl.ca.location", "probe");
        }
        if let Some(limit) = memory_limit {
            config.set("queued.max.messages.kbytes", (limit / 32 / 1024).clamp(1024, 65_536).to_string());
            config.set("queued.min.messages", (limit / 16 / 512).clamp(1, 100_000).to_string());
        }
        for (key, value) in given {
            if key.is_empty() {
                return Err(KafkaError::Usage("`.kafka_option()` is invalid: write it as key=value".into()));
            }
            let name = usual_name(key);
            let fixed = FIXED.into_iter().chain([("bootstrap.servers", brokers, FROM_THE_URL)]);
            match fixed.into_iter().find(|own| own.0 == name) {
                Some((_, own, _)) if own == value => {}
                Some((_, _, why)) => warnings.push(format!("the Kafka property {key} is ignored, since {why}")),
                None => drop(config.set(key, value)),
            }
            if is_secret(key) && !value.is_empty() {
                secrets.push(value.clone());
            }
        }
        if config.get("fetch.max.bytes").is_none() {
            let bytes = memory_limit.map_or(FETCH_BYTES, |limit| (limit / 1024).clamp(128 << 10, FETCH_BYTES));
            // The second is for producers, but librdkafka wants it no larger. A broker sends a larger batch all the same.
            config.set("fetch.max.bytes", bytes.to_string()).set("message.max.bytes", bytes.to_string());
        }
        let properties = Self { config, brokers: brokers.to_owned(), secrets, warnings };
        properties.config.create_native_config().map_err(|error| properties.refusal(error))?;
        Ok(properties)
    }

    /// For an error of making a client. The library's own message would quote the value.
    pub(crate) fn refusal(&self, error: rdkafka::error::KafkaError) -> KafkaError {
        let why = match error {
            rdkafka::error::KafkaError::ClientConfig(_, why, ..) | rdkafka::error::KafkaError::ClientCreation(why) => {
                why
            }
            other => other.to_string(),
        };
        KafkaError::Usage(format!("the Kafka properties are invalid: {}", self.without_secrets(&why)))
    }

    pub(crate) fn without_secrets(&self, text: &str) -> String {
        let mut text = text.trim().to_owned();
        for secret in &self.secrets {
            text = text.replace(secret, "***");
        }
        text
    }
}

/// librdkafka takes some properties under several names.
fn usual_name(key: &str) -> &str {
    match key.strip_prefix("topic.").unwrap_or(key) {
        "auto.commit.enable" => "enable.auto.commit",
        "metadata.broker.list" => "bootstrap.servers",
        name => name,
    }
}

fn is_secret(key: &str) -> bool {
    ["password", "passphrase", "secret", "key.pem", "oauthbearer.config", "jaas"].iter().any(|part| key.contains(part))
}
