//! The options of input that hold for any source, and those that do not go together.

use std::sync::Arc;

use protolane_io::{Framing, InputOptions, Limits, OnBrokenFile};
use protolane_pipeline::Source;

use super::blocks::ChunkMemory;
use super::inflated::{Compressed, Inflated, Inflating};
use super::salvage::{InputKind, Salvaged};
use super::sharded::Sharded;
use super::uninflated::NotCompressed;
use crate::scan::Tally;
use crate::{Decoder, Error, Result};

/// A record shares 31 bits of offsets with its frame and its separator.
const LONGEST_SEPARATOR: usize = 64;

/// Refuses a separator or a compression of records that cannot apply.
pub(crate) fn check_record_options(input: &InputOptions, decodes: bool, has_column: bool) -> Result<()> {
    let has_separator = !input.separator.is_empty();
    let refusal = match input.framing {
        _ if !decodes && (has_separator || input.record_compression.is_some()) => {
            "`.separator()` and `.record_compression()` need `.schema()`".into()
        }
        _ if has_separator && has_column => {
            "`.separator()` does not apply to `.column()`, whose every value is one record".into()
        }
        Some(Framing::Single) if has_separator => {
            "`.separator()` needs a framing with lengths, not `.framing(single)`: a message may hold any bytes, so \
             those alone cannot tell where it ends"
                .into()
        }
        Some(lines @ (Framing::Base64 | Framing::Hex)) if has_separator => {
            format!("`.separator()` does not apply to `.framing({lines})`, whose every line is one record")
        }
        _ if input.separator.len() > LONGEST_SEPARATOR => {
            format!("`.separator()` may have at most {LONGEST_SEPARATOR} bytes")
        }
        _ => return Ok(()),
    };
    Err(Error::usage(refusal))
}

/// What it takes to salvage a source's broken files, to leave out other shards' rows and to inflate its records.
pub(crate) struct Adapters {
    pub input: InputOptions,
    pub kind: InputKind,
    /// Tells a valid record, if there are records.
    pub decoder: Option<Decoder>,
    /// Whether the records have Glue's envelope, behind which they may be compressed.
    pub is_glue: bool,
    pub limits: Limits,
    pub tally: Arc<Tally>,
    pub cores: usize,
    /// Up to this much pinned memory takes what a GPU will decode.
    pub pinned_bytes: usize,
}

impl Adapters {
    /// Puts those around `source` that the options ask for.
    pub fn around(self, mut source: Box<dyn Source>) -> Box<dyn Source> {
        let inflated = |source, compressed| {
            let memory = ChunkMemory::new(self.cores, self.pinned_bytes);
            Box::new(Inflated::new(source, Inflating { compressed, limits: self.limits, memory }))
        };
        if self.input.on_broken_file == OnBrokenFile::Salvage {
            source = Box::new(Salvaged::new(source, self.kind, self.tally, self.limits.memory.is_some()));
        }
        source = Box::new(Sharded { source, share: None });
        if let Some(compression) = self.input.record_compression {
            source = inflated(source, Compressed::Record(compression));
        } else if let Some(decoder) = self.decoder {
            source = Box::new(NotCompressed { source, decoder });
        }
        if self.is_glue {
            source = inflated(source, Compressed::GluePayload);
        }
        source
    }
}
