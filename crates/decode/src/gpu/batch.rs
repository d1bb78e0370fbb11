//! The state of one batch on the device, and the order of its steps.

use std::borrow::Cow;
use std::ops::Range;

use arrow_buffer::Buffer;
use arrow_buffer::bit_iterator::BitIndexIterator;
use bytemuck::Pod;
use protolane_cuda::{DeviceArray, DeviceBuffer, DeviceError, Jobs, Kernel, Ptr, Slab, Stream};
use protolane_plan::{BadRows, Plan, TableId};

use super::GpuDecoder;
use super::input::{GpuRows, Staged};
use super::kernels::{Context, Space, Span, Status};
use super::rules::FieldRule;
use crate::{Counts, DecodeError, Decoded, reference};

/// Vectors have room for a multiple of this many values, which keeps each of them aligned to 16 bytes.
const PADDING: usize = 128;

/// Why a batch was given up.
pub enum Stop {
    /// It needs an arena of at least this many bytes.
    ArenaFull(usize),
    TooLarge,
    Failed(DecodeError),
}

impl Stop {
    pub fn into_error(self, input: Range<usize>) -> DecodeError {
        match self {
            Self::ArenaFull(_) | Self::TooLarge => DecodeError::TooLarge(input),
            Self::Failed(error) => error,
        }
    }
}

impl From<DeviceError> for Stop {
    fn from(error: DeviceError) -> Self {
        Self::Failed(error.into())
    }
}

impl From<DecodeError> for Stop {
    fn from(error: DecodeError) -> Self {
        Self::Failed(error)
    }
}

pub type BatchResult<T = ()> = Result<T, Stop>;
pub type SpaceId = usize;
pub type VectorId = usize;
pub type NodeId = usize;

pub const ROWS: SpaceId = 0;

/// The rows, or the items of one repeated field. A singular sub-message shares its parent's space.
pub struct IndexSpace {
    pub len: usize,
    /// The vector of the parent space that divides these items among its messages.
    pub offsets: Option<VectorId>,
    pub on_device: Ptr<Space>,
    /// The bad rows, or the map entries to drop.
    pub removed: Option<DeviceBuffer>,
}

/// One value for each index of a space. Vectors become the buffers of the result.
pub struct Vector {
    pub space: SpaceId,
    pub content: Content,
    pub buffer: DeviceBuffer,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    /// Values of this many bits.
    Fixed(usize),
    /// Spans, until `strings` has run.
    Strings,
    /// Where each message's items start in this space, and one more for the end.
    Offsets(SpaceId),
}

/// The messages of one table.
pub struct TableNode {
    pub table: TableId,
    pub depth: u32,
    pub space: SpaceId,
    pub spans: Ptr<Span>,
    /// `None` when there is a message at every index.
    pub present: Option<VectorId>,
    /// For each field that has a column, once the node is walked.
    pub outputs: Vec<Output>,
}

/// What a field's column is made of.
#[derive(Clone, Copy)]
pub struct Output {
    pub validity: Option<VectorId>,
    pub offsets: Option<VectorId>,
    pub items: Items,
}

#[derive(Clone, Copy)]
pub enum Items {
    /// All null.
    Null,
    /// All zero or empty.
    Blank,
    Vector(VectorId),
    Messages(NodeId),
}

/// The bytes of a vector of `len` values of `bits` each.
pub fn vector_bytes(len: usize, bits: usize) -> usize {
    len.next_multiple_of(PADDING) / 8 * bits
}

/// The bytes of a bitmap that also has a bit for the end.
pub fn removal_bytes(len: usize) -> usize {
    vector_bytes(len + 1, 1)
}

pub struct GpuBatchState<'a> {
    pub decoder: &'a GpuDecoder,
    pub plan: &'a Plan,
    pub stream: &'a Stream,
    pub input: &'a Staged,
    pub context: Context,
    /// The rules that `context` points to: the decoder's, until a survey changes them.
    pub fields: Cow<'a, [FieldRule]>,
    pub arena: DeviceBuffer,
    /// As of the last wait.
    pub status: Status,
    pub spaces: Vec<IndexSpace>,
    pub vectors: Vec<Vector>,
    pub nodes: Vec<TableNode>,
    /// Memory that is only pointed to.
    pub held: Vec<DeviceBuffer>,
    status_buffer: DeviceBuffer,
    bad_rows: DeviceBuffer,
    unsure_rows: DeviceBuffer,
    bytes_left: usize,
}

impl<'a> GpuBatchState<'a> {
    pub fn new(
        decoder: &'a GpuDecoder,
        stream: &'a Stream,
        input: &'a Staged,
        arena_bytes: usize,
    ) -> BatchResult<Self> {
        let arena = stream.allocate(arena_bytes)?;
        stream.copy(&arena, &decoder.device.constants)?;
        let status = Status { arena_used: decoder.device.constants.len() as u64, ..Status::default() };
        let status_buffer = stream.upload(&[status])?;
        let bad_rows = stream.zeroed(removal_bytes(input.rows))?;
        let unsure_rows = stream.zeroed(removal_bytes(input.rows))?;
        let context = Context {
            input: Ptr::at(input.bytes.address() - u64::from(input.misalignment())),
            arena: arena.ptr(),
            arena_capacity: arena_bytes as u32,
            status: status_buffer.ptr(),
            bad_rows: bad_rows.ptr(),
            unsure_rows: unsure_rows.ptr(),
            ..decoder.device.context
        };
        Ok(Self {
            decoder,
            plan: &decoder.plan,
            stream,
            input,
            context,
            fields: Cow::Borrowed(&decoder.rules.fields),
            arena,
            status,
            spaces: vec![IndexSpace {
                len: input.rows,
                offsets: None,
                on_device: Ptr::NULL,
                removed: Some(bad_rows.clone()),
            }],
            vectors: Vec::new(),
            nodes: Vec::new(),
            held: Vec::new(),
            status_buffer,
            bad_rows,
            unsure_rows,
            bytes_left: if input.rows == 1 { usize::MAX } else { decoder.batch_bytes },
        })
    }

    pub fn run(mut self, rows: &GpuRows, input: Range<usize>) -> BatchResult<Decoded<DeviceArray>> {
        self.find_rows()?;
        let mut level = 0..self.nodes.len();
        while !level.is_empty() {
            self.walk_level(level.clone())?;
            level = level.end..self.nodes.len();
        }
        self.render_json()?;
        let mut sizes = self.measure_strings()?;
        let (bad_rows, host_rows) = self.bad_rows(rows, input.start)?;
        if let Some(&row) = bad_rows.first()
            && self.plan.on_error == BadRows::Fail
        {
            let bytes = rows.on_host(self.stream)?.get(row).unwrap_or_default();
            return Err(reference::failure(self.plan, row, bytes).into());
        }
        if !bad_rows.is_empty() || self.status.has_dropped_entries != 0 {
            self.compact()?;
            sizes = self.measure_strings()?;
        }
        let string_bytes = self.copy_strings(sizes)?;
        let Status { unknown_fields, unknown_bytes, times_truncated, strings_repaired, .. } = self.status;
        let counts = Counts { unknown_fields, unknown_bytes, times_truncated, strings_repaired, host_rows };
        Ok(Decoded { rows: self.assemble(string_bytes)?, input, bad_rows, counts })
    }

    /// The bad rows, counting from `first`, and how many rows the host had to judge.
    fn bad_rows(&mut self, rows: &GpuRows, first: usize) -> BatchResult<(Vec<usize>, u64)> {
        if self.status.has_bad_rows == 0 && self.status.has_unsure_rows == 0 {
            return Ok((Vec::new(), 0));
        }
        let bitmaps = self.stream.download_all([&self.bad_rows, &self.unsure_rows])?;
        let mut bad = bitmaps[0].to_vec();
        let mut judged = 0;
        for index in BitIndexIterator::new(&bitmaps[1], 0, self.input.rows) {
            judged += 1;
            let bytes = rows.on_host(self.stream)?.get(first + index).unwrap_or_default();
            if reference::explain(self.plan, bytes).is_some() {
                arrow_buffer::bit_util::set_bit(&mut bad, index);
            }
        }
        if judged > 0 {
            self.stream.write(&self.bad_rows, &bad)?;
        }
        Ok((BitIndexIterator::new(&bad, 0, self.input.rows).map(|index| first + index).collect(), judged))
    }

    /// Room for pieces of these sizes. It lasts as long as the batch, or as any piece.
    pub fn slab(&mut self, sizes: impl IntoIterator<Item = usize>, zeroed: bool) -> BatchResult<Slab> {
        let bytes = Slab::room(sizes);
        self.bytes_left = self.bytes_left.checked_sub(bytes).ok_or(Stop::TooLarge)?;
        Ok(Slab::new(self.stream, bytes, zeroed, &mut self.held)?)
    }

    pub fn add_vector(&mut self, space: SpaceId, content: Content, buffer: DeviceBuffer) -> VectorId {
        self.vectors.push(Vector { space, content, buffer });
        self.vectors.len() - 1
    }

    /// The rule of the plan's `field` of `table`, in this batch.
    pub fn rule(&self, table: TableId, field: usize) -> FieldRule {
        self.fields[self.decoder.rules.index_of(table, field)]
    }

    pub fn len_of(&self, vector: VectorId) -> usize {
        self.spaces[self.vectors[vector].space].len
    }

    /// For a launch over this many messages, the `bits` of its `Spread`: enough to fill the device, if they are large.
    pub fn spread_bits(&self, messages: usize) -> u32 {
        const LARGE_MESSAGE_BYTES: usize = 8 << 10;
        const ENOUGH_LANES: usize = 1 << 18;
        if messages * LARGE_MESSAGE_BYTES > self.input.bytes.len() {
            return 0;
        }
        (ENOUGH_LANES / messages.max(1)).clamp(1, 32).ilog2()
    }

    /// Into how many slices to divide a launch whose jobs each read all over the input, so that a slice's input stays in cache.
    pub fn slices(&self) -> usize {
        const SLICE_BYTES: usize = 4 << 20;
        self.input.bytes.len() / SLICE_BYTES
    }

    /// Launches a kernel that takes the batch's context.
    ///
    /// # Safety
    /// As for [`Stream::launch`]. What the context points to lasts as long as the batch.
    pub unsafe fn launch<J: Pod>(&self, kernel: &Kernel, jobs: &Jobs<J>) -> BatchResult {
        // SAFETY: by this function's contract.
        Ok(unsafe { self.stream.launch(kernel, &self.context, jobs) }?)
    }

    /// Waits for the device, updates the status, and gives copies of `buffers`.
    pub fn wait<'b>(&mut self, buffers: impl IntoIterator<Item = &'b DeviceBuffer>) -> BatchResult<Vec<Buffer>> {
        let buffers: Vec<_> = buffers.into_iter().collect();
        let mut copies = self.stream.download_all([&self.status_buffer].into_iter().chain(buffers))?;
        self.status = bytemuck::pod_read_unaligned(&copies.remove(0));
        if self.status.has_invalid_input != 0 {
            return Err(DecodeError::Input("the array's offsets point outside its data".into()).into());
        }
        if self.status.arena_used > self.arena.len() as u64 {
            return Err(Stop::ArenaFull(self.status.arena_used as usize));
        }
        Ok(copies)
    }
}
