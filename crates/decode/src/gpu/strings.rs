//! Turns the spans of all string columns into offsets and bytes.

use std::collections::HashMap;

use protolane_cuda::scan::{Items, TILE, TileStarts};
use protolane_cuda::{DeviceBuffer, Jobs, Kernel, Ptr, device_structs};

use super::batch::{BatchResult, Content, GpuBatchState, Stop, VectorId};
use super::kernels::{PROGRAM, STRING_WARPS, Span};

device_structs! {
    pub struct StringJob {
        spans: Ptr<Span>,
        tile_starts: Ptr<u64>,
        offsets: Ptr<u32>,
        bytes: Ptr<u64>,
        count: u32,
        /// Two to this power is how many warps share each tile.
        share_bits: u32,
    }
}

/// About the most that a warp should copy.
const WARP_BYTES: usize = 4 << 10;

static COPY_STRINGS: Kernel = Kernel { program: &PROGRAM, name: "copy_strings", threads: STRING_WARPS * 32 };

/// The scanned lengths of the string vectors that have any values.
pub struct StringSizes {
    vectors: Vec<VectorId>,
    totals: Vec<u64>,
    tiles: TileStarts,
}

/// The offsets and bytes of each string vector that has any values.
pub type StringBuffers = HashMap<VectorId, [DeviceBuffer; 2]>;

impl GpuBatchState<'_> {
    pub(super) fn measure_strings(&mut self) -> BatchResult<StringSizes> {
        let has_strings =
            |&vector: &VectorId| self.vectors[vector].content == Content::Strings && self.len_of(vector) > 0;
        let vectors: Vec<VectorId> = (0..self.vectors.len()).filter(has_strings).collect();
        let lengths: Vec<_> = vectors
            .iter()
            .map(|&vector| (self.vectors[vector].buffer.ptr::<u32>().offset(1), self.len_of(vector)))
            .collect();
        let totals = self.stream.allocate(vectors.len() * size_of::<u64>())?;
        // SAFETY: each vector has a span for each index, whose second word is its length, and each has a total.
        let tiles = unsafe { TileStarts::scan(self.stream, &lengths, Items::Words { stride: 2 }, totals.ptr()) }?;
        Ok(StringSizes { vectors, totals: bytemuck::pod_collect_to_vec(&self.wait([&totals])?[0]), tiles })
    }

    pub(super) fn copy_strings(
        &mut self,
        StringSizes { vectors, totals, tiles }: StringSizes,
    ) -> BatchResult<StringBuffers> {
        if totals.iter().any(|&total| total > i32::MAX as u64) {
            return Err(Stop::TooLarge);
        }
        let sizes: Vec<_> = vectors
            .iter()
            .zip(totals)
            .map(|(&vector, total)| [(self.len_of(vector) + 1) * size_of::<u32>(), total as usize])
            .collect();
        let mut slab = self.slab(sizes.iter().flatten().copied(), false)?;
        let mut jobs = Jobs::new(STRING_WARPS);
        let mut buffers = StringBuffers::new();
        for (index, (vector, sizes)) in vectors.into_iter().zip(sizes).enumerate() {
            let [offsets, bytes] = sizes.map(|bytes| slab.take(bytes));
            let count = self.len_of(vector);
            let spans = self.vectors[vector].buffer.ptr();
            let tile_count = count.div_ceil(TILE as usize);
            let share_bits = (bytes.len() / tile_count / WARP_BYTES + 1).ilog2();
            let job = StringJob {
                spans,
                tile_starts: tiles.of(index),
                offsets: offsets.ptr(),
                bytes: bytes.ptr(),
                count: count as u32,
                share_bits,
            };
            jobs.push(job, tile_count << share_bits);
            buffers.insert(vector, [offsets, bytes]);
        }
        // SAFETY: the outputs have the scanned sizes, and every span lies in the input or the arena.
        unsafe { self.launch(&COPY_STRINGS, &jobs.in_slices(self.slices())) }?;
        Ok(buffers)
    }
}
