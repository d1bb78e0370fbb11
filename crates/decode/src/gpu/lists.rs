//! Gives each repeated field of a level its space, and fills in its offsets and items.

use protolane_cuda::scan::{TILE, TileStarts};
use protolane_cuda::{DeviceBuffer, Jobs, Kernel, Ptr, device_structs};
use protolane_plan::{Column, Field, Shape, Store};

use super::batch::{
    BatchResult, Content, GpuBatchState, IndexSpace, NodeId, Output, Stop, TableNode, removal_bytes, vector_bytes,
};
use super::kernels::{Space, Span, tiled};
use super::rules::{PACKABLE, width};

device_structs! {
    pub struct FillJob {
        /// The messages, and each one's first record and count.
        spans: Ptr<Span>,
        cells: Ptr<Span>,
        space: Ptr<Space>,
        tile_starts: Ptr<u64>,
        offsets: Ptr<u32>,
        items: Ptr<u8>,
        count: u32,
        field: u32,
        depth: u32,
        spread_bits: u32,
    }
}

static FILL_NUMBERS: Kernel = tiled("fill_numbers");
static FILL_SPANS: Kernel = tiled("fill_spans");

/// A repeated field of a walked node.
pub struct List<'a> {
    pub node: NodeId,
    /// Its place among the node's outputs, and among the table's fields.
    pub output: usize,
    pub index: usize,
    pub field: &'a Field,
    pub column: &'a Column,
    pub cells: Ptr<Span>,
}

/// Where a list's buffers go.
#[derive(Clone, Copy, PartialEq)]
enum Pool {
    Kept,
    /// Booleans are set one by one.
    Zeroed,
    Scratch,
}

impl GpuBatchState<'_> {
    /// `totals` and `tiles` are the scan of the lists' counts.
    pub(super) fn fill_lists(&mut self, lists: &[List], totals: &[u64], tiles: &TileStarts) -> BatchResult {
        if totals.iter().any(|&total| total > i32::MAX as u64) {
            return Err(Stop::TooLarge);
        }
        let filled: Vec<_> = (0..lists.len()).filter(|&at| totals[at] > 0).collect();
        if filled.is_empty() {
            return Ok(());
        }
        let needs: Vec<_> = filled.iter().map(|&at| self.needs(&lists[at], totals[at] as usize)).collect();
        let mut slab = |pool| {
            self.slab(needs.iter().flatten().filter(|need| need.0 == pool).map(|need| need.1), pool == Pool::Zeroed)
        };
        let mut slabs = [slab(Pool::Kept)?, slab(Pool::Zeroed)?, slab(Pool::Scratch)?];
        let records = self.stream.allocate(filled.len() * size_of::<Space>())?;

        let mut numbers = Jobs::new(TILE);
        let mut contents = Jobs::new(TILE);
        let mut spaces = Vec::new();
        let spread_bits =
            self.spread_bits(filled.iter().map(|&at| self.spaces[self.nodes[lists[at].node].space].len).sum());
        for (&at, needs) in filled.iter().zip(needs) {
            let [offsets, items, dropped] = needs.map(|(pool, bytes)| slabs[pool as usize].take(bytes));
            let list = &lists[at];
            let dropped = Some(dropped).filter(|bitmap| !bitmap.is_empty());
            let TableNode { table, depth, space: parent, spans, present, .. } = self.nodes[list.node];
            let IndexSpace { len, on_device: parent_record, .. } = self.spaces[parent];
            let job = FillJob {
                spans,
                cells: list.cells,
                space: parent_record,
                tile_starts: tiles.of(at),
                offsets: offsets.ptr(),
                items: items.ptr(),
                count: len as u32,
                field: self.decoder.rules.index_of(table, list.index) as u32,
                depth,
                spread_bits,
            };
            let is_packable = self.rule(table, list.index).flags & PACKABLE != 0;
            let jobs = if is_packable { &mut numbers } else { &mut contents };
            jobs.push(job, len.next_multiple_of(TILE as usize) << spread_bits);
            let on_device = records.ptr::<Space>().offset(spaces.len());
            let dropped_ptr = dropped.as_ref().map_or(Ptr::NULL, DeviceBuffer::ptr);
            spaces.push(Space {
                parent: parent_record,
                offsets: offsets.ptr(),
                dropped: dropped_ptr,
                parent_count: len as u64,
            });

            let space = self.spaces.len();
            let offsets = Some(self.add_vector(parent, Content::Offsets(space), offsets));
            self.spaces.push(IndexSpace { len: totals[at] as usize, offsets, on_device, removed: dropped });
            let items = self.items(list.field, list.column, depth, space, None, items);
            self.nodes[list.node].outputs[list.output] = Output { validity: present, offsets, items };
        }
        self.stream.write(&records, bytemuck::cast_slice(&spaces))?;
        self.held.push(records);
        // SAFETY: each list has room for its scanned total, and no lane writes more items than it counted.
        unsafe {
            self.launch(&FILL_NUMBERS, &numbers.in_slices(self.slices()))?;
            self.launch(&FILL_SPANS, &contents.in_slices(self.slices()))
        }
    }

    /// The sizes of a list's offsets, items, and bitmap of dropped entries.
    fn needs(&self, list: &List, total: usize) -> [(Pool, usize); 3] {
        let messages = self.spaces[self.nodes[list.node].space].len;
        let is_pruned =
            list.field.child.is_some_and(|child| self.plan.tables[child].shape == Shape::Entry { pruned: true });
        let pool = match list.column.store {
            Store::Bool => Pool::Zeroed,
            store if super::rules::is_span(store) => Pool::Scratch,
            _ => Pool::Kept,
        };
        [
            (Pool::Kept, (messages + 1) * size_of::<u32>()),
            (pool, vector_bytes(total, width(list.column.store))),
            (Pool::Zeroed, if is_pruned { removal_bytes(total) } else { 0 }),
        ]
    }
}
