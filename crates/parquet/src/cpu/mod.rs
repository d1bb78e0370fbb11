//! The CPU encoder. It takes a row group a page at a time, while those rows are in cache, and needs no columns afterwards.
//!
//! `view` has the buffers of a batch, `shred` walks them and makes `levels`, and each leaf's `chunk` keeps its encoded
//! levels and its values, plain or as keys of a `dictionary`, until the row group ends. Columns are encoded side by side.

mod chunk;
mod dictionary;
mod hash;
mod keys;
mod levels;
mod narrow;
mod packing;
mod sample;
mod shred;
mod source;
mod value;
mod view;

use std::sync::Arc;

use chunk::ChunkEncoder;
use rayon::prelude::*;
pub use view::{View, views, weigh};

use crate::Result;
use crate::layout::{Cuts, Part};
use crate::page::{Codec, ColumnChunk};
use crate::tree::Tree;

/// The native columns of one row group.
pub struct CpuEncoder {
    tree: Arc<Tree>,
    codec: Codec,
    chunks: Vec<ChunkEncoder>,
}

impl CpuEncoder {
    /// Knowing that the row group `has_one_page` saves time, and changes nothing.
    pub fn new(tree: Arc<Tree>, codec: Codec, has_one_page: bool) -> Self {
        let chunks = tree.leaves().map(|(id, physical)| ChunkEncoder::new(id, physical, has_one_page)).collect();
        Self { tree, codec, chunks }
    }

    /// Adds one page to every column.
    pub fn add_page(&mut self, parts: Vec<Part<&[View]>>) -> Result<()> {
        shred::add_page(&self.tree, self.codec, parts, &mut self.chunks)
    }

    /// About the memory that it holds.
    pub fn bytes(&self) -> usize {
        self.chunks.iter().map(ChunkEncoder::bytes).sum()
    }

    /// A chunk for each leaf.
    pub fn finish(self, cuts: &Cuts) -> Result<Vec<ColumnChunk>> {
        let (tree, codec) = (&*self.tree, self.codec);
        self.chunks.into_par_iter().with_max_len(1).map(|chunk| chunk.finish(tree, cuts, codec)).collect()
    }
}
