//! The state that generated code works on, and the one call into it.

use protolane_codegen::{CodegenError, FunctionId, Program, Settings};

use super::generate::{self, Step};
use crate::cpu::fast::{BLOCK, Slot};
use crate::cpu::stage::{SLACK, Span, Stage};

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
    /// The address of the block's items, and how many there are.
    pub(super) items: u64,
    pub(super) item_count: u64,
}

impl Lanes {
    pub const EMPTY: Self =
        Self { tags: [0; BLOCK], at: [0; BLOCK], end: [0; BLOCK], stage: 0, items: 0, item_count: 0 };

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
    slots: usize,
    has_lists: bool,
}

impl Code {
    pub(super) fn new(steps: &[Step], settings: Settings) -> Result<Self, CodegenError> {
        let (module, entry) = generate::module(steps, settings.limits.fields);
        let slots = steps.iter().flat_map(|step| [step.slot, step.claim]).flatten().max().map_or(0, |last| last + 1);
        Ok(Self { program: Program::new(module, settings)?, entry, slots, has_lists: steps.iter().any(Step::is_list) })
    }

    /// Walks at most [`BLOCK`] messages into clear slots, and gives a bit for each that it did not finish. The items of
    /// repeated fields replace `items`, where each slot's `run` finds them.
    pub fn walk(
        &self,
        lanes: &mut Lanes,
        stage: &Stage,
        spans: &[Span],
        slots: &mut [Slot],
        items: &mut Vec<u64>,
    ) -> u64 {
        let (bytes, mut total) = (stage.bytes(), 0);
        lanes.stage = bytes.as_ptr() as u64;
        lanes.tags[spans.len()..].fill(0);
        for (lane, span) in spans.iter().enumerate() {
            let padded = &bytes[span.start()..][..span.len() + SLACK];
            lanes.tags[lane] = u16::from_le_bytes([padded[0], padded[1]]) * u16::from(span.len() > 0);
            lanes.at[lane] = padded.as_ptr() as u64;
            lanes.end[lane] = lanes.at[lane] + span.len() as u64;
            total += span.len();
        }
        items.clear();
        if !self.has_lists || total <= MOST_BLOCK_BYTES {
            items.reserve(if self.has_lists { total + SPARE_ITEMS } else { 0 });
            (lanes.items, lanes.item_count) = (items.as_mut_ptr() as u64, 0);
            // SAFETY: the code reads less than `SLACK` bytes past a position inside a message, and moves a position
            // only up to its end. It touches only these slots. Each item takes at least a byte of input, so all fit,
            // and it has written those that it counts.
            unsafe {
                self.program.call(self.entry, [&raw mut *lanes as u64, slots[..self.slots].as_mut_ptr() as u64, 0, 0]);
                items.set_len(lanes.item_count as usize);
            }
        }
        if lanes.at[..spans.len()] == lanes.end[..spans.len()] {
            return 0;
        }
        (0..spans.len()).fold(0, |unfinished, lane| unfinished | u64::from(lanes.at[lane] < lanes.end[lane]) << lane)
    }
}
