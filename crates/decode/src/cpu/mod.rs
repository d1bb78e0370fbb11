//! The CPU decoder. Its walk is driven by tables, or is code that `compiled` generates.
//!
//! It decodes one table at a time, for all of that table's messages in the batch, so one small set of fields is hot.
//! The walk takes 64 messages at a time and leaves each field's raw values in a `Slot`; each slot is then converted
//! and appended to its column in one tight loop. A sub-message is a span, and the spans of a field are the messages
//! of its child table.

mod assemble;
mod column;
mod compiled;
mod fast;
mod maps;
mod stage;
mod staging;
mod strings;
mod walk;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow_array::StructArray;
use arrow_schema::DataType;

pub use compiled::Compile;
use compiled::Compiler;
use protolane_codegen::CodegenError;
use protolane_plan::{BadRows, Plan};
use stage::Stage;
use staging::Staged;

use crate::arrays::{self, Zeros};
use crate::validate::Verdict;
use crate::{Counts, DecodeError, Decoded, HostRows, Result, reference};

/// A batch's input should fit in a core's cache, yet repay the set-up of its columns.
const INPUT_BYTES_PER_FIELD: usize = 4 << 10;
const INPUT_BYTES: Range<usize> = 512 << 10..8 << 20;
const MOST_ROWS: usize = 1 << 16;
/// By default, a batch whose columns pass this size is split.
pub const BATCH_BYTES: usize = 128 << 20;
/// By default, one row whose columns pass this size is refused.
const ROW_BYTES: usize = 8 << 30;

/// Decodes on the calling thread. One decoder serves any number of threads.
#[derive(Debug)]
pub struct CpuDecoder {
    plan: Arc<Plan>,
    /// For each table, made when it first has a message.
    dispatch: Vec<OnceLock<fast::Dispatch>>,
    names: Vec<OnceLock<strings::Names>>,
    compiler: Compiler,
    /// A batch whose columns pass this size is split.
    pub batch_bytes: usize,
    /// One row whose columns pass this size is refused.
    pub row_bytes: usize,
    bytes_per_row: usize,
    /// About how many bytes of input make a batch.
    pub batch_input_bytes: usize,
}

/// The columns passed their budget, or Arrow's 32-bit offsets.
struct Overflow;

/// Messages that are not known to be good, by their index among a table's messages.
type Flags = Vec<(usize, Verdict)>;

/// The state of decoding one batch.
struct CpuBatchState<'a> {
    decoder: &'a CpuDecoder,
    plan: &'a Plan,
    stage: Stage,
    zeros: Zeros,
    counts: Counts,
    bytes_left: usize,
    /// Room for the compiled walk's items, which each table takes over from the last.
    spare_items: Vec<u64>,
}

impl CpuBatchState<'_> {
    fn spend(&mut self, bytes: usize) -> std::result::Result<(), Overflow> {
        self.bytes_left = self.bytes_left.checked_sub(bytes).ok_or(Overflow)?;
        Ok(())
    }
}

impl CpuDecoder {
    /// A decoder for `plan`.
    pub fn new(plan: Arc<Plan>, compile: Compile) -> Self {
        let fields: usize = plan.tables.iter().map(|table| table.columns().count()).sum();
        Self {
            dispatch: plan.tables.iter().map(|_| OnceLock::new()).collect(),
            names: plan.enums.iter().map(|_| OnceLock::new()).collect(),
            compiler: Compiler::new(&plan, compile),
            batch_bytes: BATCH_BYTES,
            row_bytes: ROW_BYTES,
            bytes_per_row: walk::bytes_per_message(&plan.tables[plan.root]),
            batch_input_bytes: (fields * INPUT_BYTES_PER_FIELD).clamp(INPUT_BYTES.start, INPUT_BYTES.end),
            plan,
        }
    }

    /// Under [`Compile::Always`], compiles all tables that build columns, and says if that cannot be done.
    pub fn prepare(&self) -> std::result::Result<(), CodegenError> {
        for (id, table) in self.plan.tables.iter().enumerate() {
            if table.columns().next().is_some() {
                let dispatch = self.dispatch[id].get_or_init(|| fast::Dispatch::new(table));
                self.compiler.prepare(&self.plan, id, dispatch)?;
            }
        }
        Ok(())
    }

    /// Says that at least this many more bytes will be decoded, which may repay compiling.
    pub fn expect(&self, bytes: u64) {
        self.compiler.expect(bytes);
    }

    /// Whether any table has generated code.
    pub fn is_compiled(&self) -> bool {
        self.compiler.has_code()
    }

    /// The rows from `start` that make a good batch.
    pub fn next_batch(&self, rows: &HostRows, start: usize) -> Range<usize> {
        rows.fitting(start, (self.batch_bytes / 4 / self.bytes_per_row).min(MOST_ROWS), self.batch_input_bytes)
    }

    /// The batch of one row that is bad without being decoded: a null if the plan keeps bad rows, and else empty.
    pub fn bad_row(&self, row: usize) -> Decoded<StructArray> {
        let len = usize::from(self.plan.on_error == BadRows::Null);
        let rows = Zeros::default().null(&DataType::Struct(self.plan.columns.clone()), len).into();
        Decoded { rows, input: row..row + 1, bad_rows: vec![row], counts: Counts::default() }
    }

    /// Decodes `rows[input]` as one batch.
    pub fn decode(&self, rows: &HostRows, input: Range<usize>) -> Result<Decoded<StructArray>> {
        let plan = &*self.plan;
        let too_large = |Overflow| DecodeError::TooLarge(input.clone());
        let Staged { stage, spans, present, mut flags } = Staged::new(plan, rows, input.clone()).map_err(too_large)?;
        let mut batch = CpuBatchState {
            decoder: self,
            plan,
            stage,
            zeros: Zeros::default(),
            counts: Counts::default(),
            spare_items: Vec::new(),
            bytes_left: if input.len() == 1 { self.row_bytes } else { self.batch_bytes },
        };
        self.compiler.note_batch(batch.stage.bytes().len());
        let mut data = batch.rows(&spans, present, &mut flags).map_err(too_large)?;

        let bytes_of = |index: usize| rows.get(input.start + index).unwrap_or_default();
        flags.sort_unstable_by(|a, b| a.0.cmp(&b.0).then(b.1.cmp(&a.1)));
        flags.dedup_by_key(|flag| flag.0);
        flags
            .retain(|&(index, verdict)| verdict == Verdict::Bad || reference::explain(plan, bytes_of(index)).is_some());
        let mut bad_rows: Vec<usize> = flags.into_iter().map(|flag| flag.0).collect();
        if let Some(&first) = bad_rows.first() {
            if plan.on_error == BadRows::Fail {
                return Err(reference::failure(plan, input.start + first, bytes_of(first)));
            }
            data = arrays::without_rows(&data, &bad_rows, plan.on_error == BadRows::Null, &mut batch.zeros);
        }
        for row in &mut bad_rows {
            *row += input.start;
        }
        Ok(Decoded { rows: data.into(), input, bad_rows, counts: batch.counts })
    }
}
