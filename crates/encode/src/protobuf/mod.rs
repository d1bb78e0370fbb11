//! Arrow to protobuf. `bind` matches columns to fields and checks every value, so the generated code cannot fail.
//!
//! Rows are written backward, from the end of a buffer, so that a message's length is known when its prefix is due.

mod bind;
mod convert;
mod generate;
mod json;
mod spark;
mod text;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use arrow_array::{LargeBinaryArray, RecordBatch, StructArray};
use bind::{Binder, Bound};
use protolane_codegen::{FunctionId, Program, Settings};
use protolane_plan::{Kind, Plan};
pub use spark::SparkEncoder;

use crate::column::{AddressTable, Run, Threads, write_rows};
use crate::{EncodeError, Result};

/// How a column is written. The code depends on nothing else.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Member {
    number: u32,
    kind: Kind,
    presence: Presence,
    /// The members of a message, unless it is given as its bytes.
    members: Option<Vec<Member>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Presence {
    /// Written unless null.
    Explicit,
    /// The same, and expected to be null.
    Oneof,
    /// Written unless null, zero or empty.
    Implicit,
    List,
    Packed,
    /// Unknown fields, which are written as they are unless null.
    Unknown,
}

/// A program and its entry.
type Code = Arc<(Program, FunctionId)>;

/// Encodes batches as messages of one type. One encoder serves any number of threads and Arrow schemas.
#[derive(Debug)]
pub struct Encoder {
    plan: Plan,
    ignores_extra_columns: bool,
    settings: Settings,
    programs: Mutex<HashMap<Vec<Member>, Code>>,
}

impl Encoder {
    /// `plan` comes from [`Plan::without_columns`].
    pub fn new(plan: Plan, ignores_extra_columns: bool, settings: Settings) -> Self {
        Self { plan, ignores_extra_columns, settings, programs: Mutex::default() }
    }

    /// Whether it has run native code.
    pub fn is_native(&self) -> bool {
        self.programs.lock().unwrap_or_else(PoisonError::into_inner).values().any(|code| code.0.is_native())
    }

    fn program(&self, members: Vec<Member>) -> Result<Code> {
        let mut programs = self.programs.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(program) = programs.get(&members) {
            return Ok(program.clone());
        }
        let (module, entry) = generate::module(&members, self.settings.limits.fields);
        Ok(programs.entry(members).or_insert(Arc::new((Program::new(module, self.settings)?, entry))).clone())
    }

    /// A message for each row. Parallel work runs on the current rayon pool.
    pub fn encode(&self, batch: &RecordBatch) -> Result<LargeBinaryArray> {
        self.encode_columns(batch, false)
    }

    /// As [`Self::encode`], for columns from JSON or CSV. Their text may spell numbers, times, and bytes in base64.
    pub fn encode_text(&self, batch: &RecordBatch) -> Result<LargeBinaryArray> {
        self.encode_columns(batch, true)
    }

    fn encode_columns(&self, batch: &RecordBatch, is_text: bool) -> Result<LargeBinaryArray> {
        let binder = Binder { plan: &self.plan, ignores_extra_columns: self.ignores_extra_columns, is_text };
        let (members, bound) = binder.rows(&StructArray::from(batch.clone()))?;
        let code = self.program(members)?;
        let messages = write_messages(&code, &bound, batch.num_rows(), Threads::Pool);
        let too_long = messages.offsets().lengths().position(|length| length > i32::MAX as usize);
        match too_long {
            Some(row) => {
                Err(EncodeError::Misfit { row, path: String::new(), cause: "the message would pass 2 GiB".into() })
            }
            None => Ok(messages),
        }
    }
}

/// `code` was made for the members that `bound` has the arrays of, and each of those has `count` values.
fn write_messages(code: &Code, bound: &[Bound], count: usize, threads: Threads) -> LargeBinaryArray {
    let mut arrays = Vec::new();
    for column in bound {
        column.flatten(&mut arrays);
    }
    let table = AddressTable::new(&arrays);
    let most_bytes =
        |rows: &Range<usize>| generate::OVERHANG + bound.iter().map(|column| column.most_bytes(rows)).sum::<usize>();
    write_rows(count, threads, most_bytes, |rows, room| {
        let (program, entry) = &**code;
        let mut buffer = Box::new_uninit_slice(room);
        let start = buffer.as_mut_ptr() as u64;
        let mut bounds = Vec::with_capacity(rows.len() + 1);
        bounds.push(room);
        let mut end = start + room as u64;
        for row in rows.rev() {
            // SAFETY: the code was made for these members, whose arrays have the row. `most_bytes` bounds what it writes.
            end = unsafe { program.call(*entry, [table.columns.as_ptr() as u64, row as u64, end, 0]) };
            bounds.push((end - start) as usize);
        }
        bounds.reverse();
        // SAFETY: each call wrote all bytes from the end that it was given down to the one that it returned.
        unsafe { Run::new(buffer, bounds) }
    })
}

impl Bound {
    /// No value takes more, apart from its bytes or fields: two tags, or a tag and a varint.
    const RECORD_BYTES: usize = 15;

    fn most_bytes(&self, values: &Range<usize>) -> usize {
        let items = self.list.as_ref().map_or(values.clone(), |list| list.inner(values));
        let fields = self.children.iter().map(|child| child.most_bytes(&items)).sum::<usize>();
        (self.list.as_ref().map_or(0, |_| values.len()) + items.len()) * Self::RECORD_BYTES
            + self.items.inner(&items).len()
            + fields
    }
}
