//! One level of a well-formed message, merged as the reference decoder merges it, and read in place.
//!
//! A tree of values would take a hundred times the size of a list of small messages. A view holds only where each field's
//! records are, and a sub-message is looked into when its turn comes.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use protolane_plan::{Field, Kind, Plan, Shape, Table, TableId, Text};

use crate::validate::is_unlisted;
use crate::wire::{self, Payload, Reader, Tag};
use crate::{Cause, Fault, text};

/// One value of a field.
pub enum Value<'a> {
    /// A varint's value, or the bits of a fixed-width one.
    Number(u64),
    /// Text has been repaired.
    Bytes(Cow<'a, [u8]>),
    Message(View<'a>),
}

pub struct View<'a> {
    plan: &'a Plan,
    pub table: &'a Table,
    /// What all ranges refer to.
    bytes: &'a [u8],
    /// The runs of records that count, for each field that has any, by the field's index.
    runs: BTreeMap<usize, Vec<Range<usize>>>,
    /// Whether one of its fields had an unlisted value of a closed enum.
    had_unlisted: bool,
}

/// The records in a well-formed range, each with its extent.
fn records<'a>(
    plan: &Plan,
    bytes: &'a [u8],
    range: Range<usize>,
) -> impl Iterator<Item = (Tag, Payload, Range<usize>)> + use<'a> {
    let mut reader = Reader::new(bytes, range, plan.wire);
    std::iter::from_fn(move || {
        let start = reader.at;
        let tag = reader.tag().ok()?;
        let payload = reader.payload(tag, 0).ok()?;
        Some((tag, payload, start..reader.at))
    })
}

impl<'a> View<'a> {
    /// The message whose `fragments` lie in `bytes`. They must be well formed.
    pub fn new(
        plan: &'a Plan,
        table: TableId,
        bytes: &'a [u8],
        fragments: impl IntoIterator<Item = Range<usize>>,
    ) -> Self {
        let mut view = Self { plan, table: &plan.tables[table], bytes, runs: BTreeMap::new(), had_unlisted: false };
        for fragment in fragments {
            for (tag, payload, extent) in records(plan, bytes, fragment) {
                view.merge(tag, &payload, extent);
            }
        }
        view
    }

    fn merge(&mut self, tag: Tag, payload: &Payload, extent: Range<usize>) {
        let Some(index) = self.table.find(tag.number) else { return };
        let field = &self.table.fields[index];
        if !wire::fits(field, tag) {
            return;
        }
        if matches!(payload, Payload::Number(raw) if is_unlisted(self.plan, field, *raw)) {
            self.had_unlisted = true;
            return;
        }
        if let Some(oneof) = field.oneof {
            self.runs.retain(|&other, _| other == index || self.table.fields[other].oneof != Some(oneof));
        }
        let runs = self.runs.entry(index).or_default();
        if !field.repeated && field.child.is_none() {
            runs.clear();
        }
        match runs.last_mut() {
            Some(last) if last.end == extent.start => last.end = extent.end,
            _ => runs.push(extent),
        }
    }

    fn payloads(&self, index: usize) -> impl Iterator<Item = Payload> {
        let runs = self.runs.get(&index).into_iter().flatten();
        runs.flat_map(|run| records(self.plan, self.bytes, run.clone())).map(|(_, payload, _)| payload)
    }

    fn value_of(&self, field: &Field, payload: Payload) -> Value<'a> {
        match (payload, field.child) {
            (Payload::Number(raw), _) => Value::Number(raw),
            (Payload::Bytes(range), Some(child)) => Value::Message(Self::new(self.plan, child, self.bytes, [range])),
            (Payload::Bytes(range), None) => {
                let bytes = &self.bytes[range];
                if field.text != Text::Repair || text::is_valid(bytes) {
                    return Value::Bytes(bytes.into());
                }
                let mut repaired = Vec::new();
                text::repair(bytes, self.plan.wire, &mut repaired);
                Value::Bytes(repaired.into())
            }
        }
    }

    /// The index of the first field that is present.
    pub fn first_present(&self) -> Option<usize> {
        self.runs.keys().copied().find(|&index| self.has(index))
    }

    /// Whether a field has a value. A packed run may hold none.
    pub fn has(&self, index: usize) -> bool {
        self.runs.contains_key(&index) && (!self.table.fields[index].repeated || self.items(index).next().is_some())
    }

    /// The value of a singular field.
    pub fn get(&self, index: usize) -> Option<Value<'a>> {
        let field = &self.table.fields[index];
        let Some(child) = field.child else {
            return self.payloads(index).last().map(|payload| self.value_of(field, payload));
        };
        self.runs.get(&index)?;
        let fragments = self.payloads(index).filter_map(|payload| match payload {
            Payload::Bytes(range) => Some(range),
            Payload::Number(_) => None,
        });
        Some(Value::Message(Self::new(self.plan, child, self.bytes, fragments)))
    }

    pub fn number(&self, index: usize) -> u64 {
        if let Some(Value::Number(raw)) = self.get(index) { raw } else { 0 }
    }

    pub fn bytes(&self, index: usize) -> Cow<'a, [u8]> {
        if let Some(Value::Bytes(bytes)) = self.get(index) { bytes } else { Cow::default() }
    }

    /// The value of a singular field that is absent.
    pub fn zero(&self, index: usize) -> Value<'a> {
        let field = &self.table.fields[index];
        match field.child {
            Some(child) => Value::Message(Self::new(self.plan, child, &[], [])),
            None if field.kind.is_packable() => Value::Number(0),
            None => Value::Bytes(Cow::default()),
        }
    }

    /// The values of a repeated field, but for those that the dialect drops from a map.
    pub fn items(&self, index: usize) -> Box<dyn Iterator<Item = Value<'a>> + '_> {
        let field = &self.table.fields[index];
        if field.kind.is_packable() {
            let numbers = self.payloads(index).flat_map(|payload| self.numbers(field, payload));
            return Box::new(numbers.filter(|&raw| !is_unlisted(self.plan, field, raw)).map(Value::Number));
        }
        let values = self.payloads(index).map(move |payload| self.value_of(field, payload));
        if !field.child.is_some_and(|child| self.plan.tables[child].shape == (Shape::Entry { pruned: true })) {
            return Box::new(values);
        }
        Box::new(values.zip(self.kept_entries(index)).filter_map(|(value, is_kept)| is_kept.then_some(value)))
    }

    /// Whether each entry of a map stays: its value is no unlisted enum, and no later one has its key.
    ///
    /// The keys are laid end to end and sorted, since a hash table of short keys takes twenty times their size.
    fn kept_entries(&self, index: usize) -> Vec<bool> {
        let count = self.payloads(index).count();
        let (mut keys, mut bounds) = (Vec::new(), Vec::with_capacity(count + 1));
        let mut candidates = Vec::with_capacity(count);
        bounds.push(0);
        for (position, payload) in self.payloads(index).enumerate() {
            if let Value::Message(entry) = self.value_of(&self.table.fields[index], payload)
                && !entry.had_unlisted
            {
                entry.append_key(&mut keys);
                candidates.push(position);
            }
            bounds.push(keys.len());
        }
        let key = |position: usize| &keys[bounds[position]..bounds[position + 1]];
        candidates.sort_unstable_by_key(|&position| (key(position), Reverse(position)));
        candidates.dedup_by_key(|position| key(*position));
        let mut is_kept = vec![false; count];
        for position in candidates {
            is_kept[position] = true;
        }
        is_kept
    }

    /// Appends bytes that are equal for the entries of a map whose keys are equal.
    fn append_key(&self, keys: &mut Vec<u8>) {
        let number = match self.table.fields[0].kind {
            Kind::String | Kind::Bytes => return keys.extend_from_slice(&self.bytes(0)),
            Kind::Bool => (self.number(0) != 0).into(),
            Kind::Int32 | Kind::Uint32 | Kind::Sint32 => self.number(0) & 0xffff_ffff,
            _ => self.number(0),
        };
        keys.extend(number.to_be_bytes().into_iter().skip_while(|&byte| byte == 0));
    }

    /// The numbers of one record, packed or not.
    fn numbers(&self, field: &'a Field, payload: Payload) -> impl Iterator<Item = u64> + use<'a> {
        let (single, run) = match payload {
            Payload::Number(raw) => (Some(raw), 0..0),
            Payload::Bytes(run) => (None, run),
        };
        let mut reader = Reader::new(self.bytes, run, self.plan.wire);
        single.into_iter().chain(std::iter::from_fn(move || reader.number(field.kind.wire_type()).ok()))
    }

    /// Looks for a missing required field, in this message and in all below it.
    pub fn check_required(&self) -> Result<(), Fault> {
        for (index, field) in self.table.fields.iter().enumerate() {
            if field.required && !self.has(index) {
                return Err(Fault::at(0, Cause::MissingRequired).under(&field.name));
            }
            if field.child.is_none() {
                continue;
            }
            let check = |value: Value| match value {
                Value::Message(message) => message.check_required().map_err(|fault| fault.under(&field.name)),
                _ => Ok(()),
            };
            if field.repeated {
                self.items(index).try_for_each(check)?;
            } else if let Some(value) = self.get(index) {
                check(value)?;
            }
        }
        Ok(())
    }
}
