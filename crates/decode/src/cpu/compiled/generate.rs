//! From a table to the function that walks it.

use std::collections::HashMap;
use std::mem::offset_of;

use protolane_codegen::{Builder, FunctionId, Module, Type::U64, Val};
use protolane_plan::{Field, Plan, Store, Table, Text};

use super::{routines, steps};
use crate::cpu::fast::{Dispatch, Slot};
use crate::wire::{FIXED32, FIXED64, LENGTH, VARINT};

/// An enum's numbers past this many runs are left to the table-driven walk.
const MOST_ENUM_RUNS: usize = 8;

/// All that the loop for a field depends on. Fields that agree in this share a function.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Form {
    pub tag_bytes: u64,
    pub wire_type: u32,
    pub is_repeated: bool,
    pub keeps: Keeps,
    /// For a closed enum, the first and the last of each run of its numbers.
    pub listed: Option<Vec<(i32, i32)>>,
    pub has_java_varints: bool,
}

/// What is kept of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Keeps {
    Nothing,
    /// Whether it is zero.
    Truth,
    Low32Bits,
    Everything,
}

/// One field of a table.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Step {
    number: u32,
    form: Form,
    pub slot: Option<usize>,
    /// The slot whose `taken` covers it.
    pub claim: Option<usize>,
    /// Whether a packed run of it can be taken.
    packs: bool,
    is_in_oneof: bool,
    /// Its enum's place in the plan, if that is closed and may be packed.
    pub closed_enum: Option<usize>,
}

impl Step {
    pub fn is_list(&self) -> bool {
        self.form.is_repeated && self.slot.is_some()
    }
}

/// A tag's bytes, as a little-endian number.
fn tag(number: u32, wire_type: u32) -> u64 {
    let tag = u64::from(number << 3 | wire_type);
    let mut bytes = 0;
    for at in 0..5 {
        let rest = tag >> (7 * at);
        let goes_on = u64::from(rest > 0x7f);
        bytes |= (rest & 0x7f | goes_on << 7) << (8 * at);
    }
    bytes
}

/// The fields that generated code can take, in order of number.
pub fn steps(plan: &Plan, table: &Table, dispatch: &Dispatch) -> Vec<Step> {
    let step = |&index: &usize| {
        let field = &table.fields[index];
        let slot = dispatch.slots[index];
        let has_contents_to_check = field.child.is_some() || field.text == Text::Verify;
        let is_plain = matches!(field.kind.wire_type(), VARINT | FIXED32 | FIXED64 | LENGTH);
        let packs = field.repeated && field.kind.is_packable() && (slot.is_some() || !field.inspected);
        let claim = dispatch.claim(table, index).filter(|_| !field.repeated);
        (is_plain && (field.column.is_some() || !has_contents_to_check)).then(|| Step {
            number: field.number,
            form: form(plan, field, slot.is_some()),
            slot,
            claim,
            packs,
            is_in_oneof: field.oneof.is_some(),
            closed_enum: field.enumeration.filter(|_| packs && field.closed),
        })
    };
    table.by_number.iter().filter_map(step).collect()
}

fn form(plan: &Plan, field: &Field, has_slot: bool) -> Form {
    let listed = field.enumeration.filter(|_| field.closed).map(|id| {
        let runs = plan.enums[id].values.chunk_by(|a, b| a.0 + 1 == b.0);
        runs.take(MOST_ENUM_RUNS).map(|run| (run[0].0, run[run.len() - 1].0)).collect()
    });
    let keeps = match field.column.as_ref().map(|column| column.store) {
        _ if !has_slot => Keeps::Nothing,
        Some(Store::Bool) => Keeps::Truth,
        Some(Store::Bits32 | Store::ZigZag32 | Store::Widen32 | Store::EnumName) => Keeps::Low32Bits,
        _ => Keeps::Everything,
    };
    let wire_type = field.kind.wire_type();
    let has_java_varints = plan.wire.java_varints;
    let tag_bytes = u64::from(tag(field.number, wire_type).ilog2() / 8 + 1);
    Form { tag_bytes, wire_type, is_repeated: field.repeated, keeps, listed, has_java_varints }
}

/// A module whose entry takes the lanes and the slots. Its fields are spread over functions of at most `most_fields`.
pub fn module(steps: &[Step], most_fields: usize) -> (Module, FunctionId) {
    let mut module = Module::default();
    let mut loops = HashMap::new();
    for form in steps.iter().flat_map(|step| [Some(step.form.clone()), skipped_runs(step)]).flatten() {
        loops.entry(form).or_insert_with_key(|form| steps::add_loop(&mut module, form));
    }
    let add_part = |part: &[Step]| {
        module.function(format!("fields_from_{}", part[0].number), |b, [lanes, slots]| {
            for step in part {
                take_field(b, step, &loops, lanes, slots);
            }
            lanes
        })
    };
    let parts: Vec<FunctionId> = steps.chunks(most_fields).map(add_part).collect();
    let entry = module.function("walk", |b, [mut lanes, slots, _, _]| {
        for &part in &parts {
            lanes = b.call(part, &[lanes, slots]);
        }
        lanes
    });
    (module, entry)
}

/// The form that passes over a field's packed runs, if they are not wanted.
fn skipped_runs(step: &Step) -> Option<Form> {
    (step.packs && step.slot.is_none()).then(|| Form { wire_type: LENGTH, listed: None, ..step.form.clone() })
}

fn take_field<'b>(b: &'b Builder<'b>, step: &Step, loops: &HashMap<Form, FunctionId>, lanes: Val<'b>, slots: Val<'b>) {
    let slot_at = |slot: Option<usize>| slots + (slot.unwrap_or(0) * size_of::<Slot>()) as u64;
    let matching = |wire_type: u32| {
        let bits = if step.form.tag_bytes == 1 { 0xff } else { 0xffff };
        b.call_routine(*routines::MATCH_TAGS, &[lanes, b.word(bits), b.word(tag(step.number, wire_type) & bits)])
    };
    let run_loop = |form: &Form, lanes_with_it: Val<'b>| {
        b.call(loops[form], &[lanes, slot_at(step.slot), lanes_with_it, b.word(tag(step.number, form.wire_type))])
    };
    let take_records = || {
        let taken = offset_of!(Slot, taken) as i32;
        let found = matching(step.form.wire_type);
        // A rival member of a oneof must be erased, which the table-driven walk does.
        let found = if !step.is_in_oneof { found } else { found & !slot_at(step.claim).load(U64, taken) };
        b.when(found.differs(0), || {
            let seen = run_loop(&step.form, found);
            if step.claim.is_some() {
                slot_at(step.claim).store(U64, taken, slot_at(step.claim).load(U64, taken) | seen);
            }
        });
    };
    if !step.packs {
        return take_records();
    }
    // One block takes a field in one spelling, so that its items are in the order of their messages.
    let packed = matching(LENGTH);
    let tag_and_enum = tag(step.number, LENGTH) | (step.closed_enum.unwrap_or(0) as u64) << routines::TAG_BITS;
    let take_runs = || match skipped_runs(step) {
        Some(form) => _ = run_loop(&form, packed),
        None => {
            _ = b.call_routine(
                routines::for_packed(&step.form),
                &[lanes, slot_at(step.slot), packed, b.word(tag_and_enum)],
            )
        }
    };
    b.either(packed.differs(0), take_runs, take_records);
}
