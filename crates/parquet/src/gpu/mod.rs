//! The GPU encoder. Each step is one launch for all columns of a row group, and only facts come back between them:
//!
//! `shred` makes levels and values, `dictionary` samples them and builds dictionaries, `summary` and `growth` find the
//! facts of pages and checkpoints, `encode` writes page bodies, and `finish` adds compression, checksums and headers.

mod dictionary;
mod encode;
mod finish;
mod growth;
mod kernels;
mod shred;
mod summary;
mod views;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

pub(crate) use finish::FRAGMENT_BYTES;
pub(crate) use kernels::PROGRAM;
use protolane_cuda::{DeviceBuffer, Slab, Stream};
pub(crate) use views::DeviceViews;

use crate::Result;
use crate::checksum::CRC_TABLES;
use crate::layout::{Cuts, Part};
use crate::page::{Codec, ColumnChunk};
use crate::tree::Tree;

#[derive(Clone)]
pub(crate) struct GpuEncoder {
    pub stream: Stream,
    tree: Arc<Tree>,
    node_rules: DeviceBuffer,
    crc_tables: DeviceBuffer,
}

/// The state of encoding one row group.
struct Group<'a> {
    encoder: &'a GpuEncoder,
    stream: &'a Stream,
    cuts: &'a Cuts,
    /// Random, so that no input can make the hash tables slow.
    seed: u64,
    /// Memory that is only pointed to.
    held: Vec<DeviceBuffer>,
}

impl Group<'_> {
    /// Room for pieces of these sizes, which lasts as long as the group.
    fn slab(&mut self, sizes: impl IntoIterator<Item = usize>, zeroed: bool) -> Result<Slab> {
        Ok(Slab::new(self.stream, Slab::room(sizes), zeroed, &mut self.held)?)
    }

    fn pages(&self) -> usize {
        self.cuts.pages()
    }
}

impl GpuEncoder {
    pub fn new(tree: Arc<Tree>, stream: &Stream) -> Result<Self> {
        let (node_rules, crc_tables) = (stream.upload(&views::node_rules(&tree))?, stream.upload(&CRC_TABLES)?);
        stream.wait()?;
        Ok(Self { stream: stream.clone(), tree, node_rules, crc_tables })
    }

    /// The same encoder, for another stream of its device.
    pub fn on(&self, stream: &Stream) -> Self {
        Self { stream: stream.clone(), ..self.clone() }
    }

    /// Encodes a row group, and gives a chunk for each leaf. Unless `fetch` is set or the host compresses them, their
    /// bytes stay on the device, end to end. The work has run when this returns.
    pub fn encode(
        &self,
        parts: &[Part<&DeviceViews>],
        cuts: &Cuts,
        codec: Codec,
        fetch: bool,
    ) -> Result<(Vec<ColumnChunk>, Option<DeviceBuffer>)> {
        let outcome = self.queue(parts, cuts, codec, fetch);
        // The columns may belong to another queue, and be freed once this returns.
        self.stream.wait()?;
        outcome
    }

    fn queue(
        &self,
        parts: &[Part<&DeviceViews>],
        cuts: &Cuts,
        codec: Codec,
        fetch: bool,
    ) -> Result<(Vec<ColumnChunk>, Option<DeviceBuffer>)> {
        let stream = &self.stream;
        let mut group = Group { encoder: self, stream, cuts, seed: RandomState::new().hash_one(0), held: Vec::new() };
        let leaves = group.shred(parts)?;
        let (samples, dictionaries) = group.build_dictionaries(&leaves)?;
        let plans = group.summarize(&leaves, &samples, &dictionaries)?;
        let bodies = group.encode_pages(&leaves, &dictionaries, &plans)?;
        // What is left of the work needs only the bodies.
        group.held.clear();
        let (pages, bytes) = group.finish(bodies, codec, fetch)?;
        let mut pages = pages.into_iter();
        let chunks = plans.into_iter().map(|plan| {
            let count = usize::from(plan.by_frequency().is_some()) + plan.facts.len();
            ColumnChunk {
                key_widths: plan.method.key_widths(&plan.keys),
                method: plan.method,
                facts: plan.facts,
                pages: pages.by_ref().take(count).collect(),
                growth: plan.growth,
            }
        });
        Ok((chunks.collect(), bytes))
    }
}
