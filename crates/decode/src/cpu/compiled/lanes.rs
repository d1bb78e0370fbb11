//! The state that generated code works on, and the one call into it.

use std::hint::select_unpredictable;

use protolane_codegen::{CodegenError, FunctionId, Program, Settings};

use protolane_plan::Enumeration;

use super::generate::{self, Step};
use crate::cpu::fast::{BLOCK, Slot};
use crate::cpu::stage::{SLACK, Span, Stage};
use crate::cpu::walk::set_bits;

/// A block with more bytes is left to the table-driven walk, which does not set aside room for an item at each.
const MOST_BLOCK_BYTES: usize = 16 << 20;
/// How far past its last item a packed run may write.
pub const SPARE_ITEMS: usize = 32;

/// A position in each message of a block.
#[repr(C, align(64))]
pub struct Lanes {
    /// The first two bytes of its next record, or 0 once it has ended or stopped.
    pub(super) tags: [u16; BLOCK],
    /// The addresses of its next record and of its end.
    pub(super) at: [u64; BLOCK],
    pub(super) end: [u64; BLOCK],
    /// The address that spans count from.
    pub(super) stage: u64,
    /// The address of the plan's enums.
    pub(super) enums: u64,
    /// The address of the block's items, and how many there are.
    pub(super) items: u64,
    pub(super) item_count: u64,
}

impl Lanes {
    pub const EMPTY: Self =
        Self { tags: [0; BLOCK], at: [0; BLOCK], end: [0; BLOCK], stage: 0, enums: 0, items: 0, item_count: 0 };

    /// Puts a lane at the start of each span that is `present`, and gives their bytes.
    fn start(&mut self, stage: &Stage, spans: &[Span], present: u64) -> usize {
        let bytes = stage.bytes();
        let mut total = 0;
        let base = bytes.as_ptr() as u64;
        let limit = bytes.len() - SLACK;
        (self.stage, self.tags) = (base, [0; BLOCK]);
        let mut start = |lane: usize, span: Span| {
            let lane = lane % BLOCK;
            let range = span.range();
            assert!(range.end <= limit, "a span is outside its stage");
            (self.at[lane], self.end[lane]) = (base + range.start as u64, base + range.end as u64);
            // SAFETY: the span is in the stage, which has slack after it.
            let tag = unsafe { bytes.as_ptr().add(range.start).cast::<u16>().read_unaligned() };
            self.tags[lane] = select_unpredictable(span.len() > 0, tag, 0);
            total += span.len();
        };
        match spans.first_chunk::<BLOCK>().filter(|_| present == u64::MAX) {
            Some(spans) => (0..BLOCK).for_each(|lane| start(lane, spans[lane])),
            None => set_bits(present).for_each(|lane| start(lane, spans[lane])),
        }
        total
    }

    /// Where a message stopped, in the stage.
    pub fn position(&self, lane: usize) -> usize {
        (self.at[lane] - self.stage) as usize
    }
}

/// The walk of one table.
#[derive(Debug)]
pub struct Code {
    program: Program,
    entry: FunctionId,
    /// How many slots and enums the code may touch.
    slots: usize,
    enums: usize,
    has_lists: bool,
}

impl Code {
    pub(super) fn new(steps: &[Step], settings: Settings) -> Result<Self, CodegenError> {
        let (module, entry) = generate::module(steps, settings.limits.fields);
        let slots = steps.iter().flat_map(|step| [step.slot, step.claim]).flatten().max().map_or(0, |last| last + 1);
        let enums = steps.iter().filter_map(|step| step.closed_enum).max().map_or(0, |last| last + 1);
        Ok(Self {
            program: Program::new(module, settings)?,
            entry,
            slots,
            enums,
            has_lists: steps.iter().any(Step::is_list),
        })
    }

    /// Walks the `present` ones of at most [`BLOCK`] messages into clear slots, and gives a bit for each that it did not finish. The items of
    /// repeated fields replace `items`, where each slot's `run` finds them.
    pub fn walk(
        &self,
        lanes: &mut Lanes,
        enums: &[Enumeration],
        stage: &Stage,
        (spans, present): (&[Span], u64),
        slots: &mut [Slot],
        items: &mut Vec<u64>,
    ) -> u64 {
        let total = lanes.start(stage, spans, present);
        lanes.enums = enums[..self.enums].as_ptr() as u64;
        items.clear();
        if !self.has_lists || total <= MOST_BLOCK_BYTES {
            items.reserve(if self.has_lists { total + SPARE_ITEMS } else { 0 });
            (lanes.items, lanes.item_count) = (items.as_mut_ptr() as u64, 0);
            // SAFETY: the code reads less than `SLACK` bytes past a position inside a message, and moves a position
            // only up to its end. It touches only these slots and enums. Each item takes at least a byte of input, so all fit,
            // and it has written those that it counts.
            unsafe {
                self.program.call(self.entry, [&raw mut *lanes as u64, slots[..self.slots].as_mut_ptr() as u64, 0, 0]);
                items.set_len(lanes.item_count as usize);
            }
        }
        if present.count_ones() > 8 && lanes.at == lanes.end {
            return 0;
        }
        set_bits(present).fold(0, |unfinished, lane| unfinished | u64::from(lanes.at[lane] < lanes.end[lane]) << lane)
    }
}
