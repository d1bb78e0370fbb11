//! Walks all the messages of one table, and handles every record that the inner loop leaves.

use std::ops::Range;

use arrow_buffer::NullBuffer;
use protolane_plan::{Field, Kind, Shape, Table, TableId};

use super::column::Builder;
use super::compiled::{Code, Lanes};
use super::fast::{BLOCK, Dispatch, Slot, Walk};
use super::stage::Span;
use super::{CpuBatchState, Flags, Overflow};
use crate::validate::{self, Verdict};
use crate::wire::{self, Payload, Reader, Tag};

/// About how many bytes the table's own columns take for one message, apart from strings and items.
pub fn bytes_per_message(table: &Table) -> usize {
    (table.columns().count() + 1) * size_of::<u64>()
}

/// The outcome of walking a table's messages.
pub struct Walked<'a> {
    /// One for each field that has a column.
    pub columns: Vec<Builder<'a>>,
    /// The map entries that have an unlisted value of a closed enum.
    pub unlisted: Vec<usize>,
}

/// Why the walk of one message ended early.
enum Stop {
    Bad,
    Overflow,
}

struct Walker<'w, 'a> {
    batch: &'w mut CpuBatchState<'a>,
    table: &'a Table,
    dispatch: &'a Dispatch,
    depth: u32,
    slots: Vec<Slot>,
    /// The items that the compiled walk found in this block.
    items: Vec<u64>,
    flags: &'w mut Flags,
    unlisted: Vec<usize>,
}

impl<'a> CpuBatchState<'a> {
    /// Walks `spans`, the messages of a table at `depth`. The span of an absent message is empty.
    pub(super) fn walk(
        &mut self,
        id: TableId,
        depth: u32,
        spans: &[Span],
        present: Option<&NullBuffer>,
        flags: &mut Flags,
    ) -> Result<Walked<'a>, Overflow> {
        let table = &self.plan.tables[id];
        self.spend(spans.len() * bytes_per_message(table))?;
        let dispatch = self.decoder.dispatch[id].get_or_init(|| Dispatch::new(table));
        let columns = table.columns().map(|(_, field, column)| Builder::new(self, field, column, spans.len()));
        let mut columns = columns.collect::<Result<Vec<_>, _>>()?;
        let slots = vec![Slot::EMPTY; dispatch.fields.len()];
        let code = self.decoder.compiler.code(self.plan, id, dispatch, spans.len());
        let mut lanes = Lanes::EMPTY;
        let items = std::mem::take(&mut self.spare_items);
        let mut walker = Walker { batch: self, table, dispatch, depth, slots, items, flags, unlisted: Vec::new() };
        let chunks = present.map(|present| present.inner().bit_chunks());
        let mut masks = chunks.as_ref().map(|chunks| chunks.iter_padded());
        for start in (0..spans.len()).step_by(BLOCK) {
            let block = start..spans.len().min(start + BLOCK);
            let present = masks.as_mut().and_then(Iterator::next).unwrap_or(u64::MAX >> (BLOCK - block.len()));
            if present != 0 {
                match code {
                    Some(code) => walker.walk_compiled(code, &mut lanes, &spans[..block.end], start, present)?,
                    None => walker.walk_from(&spans[..block.end], start, spans[start].start())?,
                }
                walker.flush(&mut columns, block, present)?;
            }
        }
        walker.batch.spare_items = walker.items;
        Ok(Walked { columns, unlisted: walker.unlisted })
    }
}

impl Walker<'_, '_> {
    fn walk_compiled(
        &mut self,
        code: &Code,
        lanes: &mut Lanes,
        spans: &[Span],
        first: usize,
        present: u64,
    ) -> Result<(), Overflow> {
        let unfinished = code.walk(
            lanes,
            &self.batch.plan.enums,
            &self.batch.stage,
            (&spans[first..], present),
            &mut self.slots,
            &mut self.items,
        );
        if unfinished == 0 {
            return Ok(());
        }
        let lists = self.slots.iter().enumerate().filter(|(_, slot)| slot.run[0] < slot.run[1]);
        let counts: Vec<_> = lists.map(|(index, slot)| (index, slot.cells)).collect();
        for lane in set_bits(unfinished) {
            self.walk_from(&spans[..=first + lane], first + lane, lanes.position(lane))?;
        }
        for (index, counts) in counts {
            join_items(&mut self.slots[index], &self.items, &counts);
        }
        Ok(())
    }

    /// Walks the messages from `first` on by the table, starting at the position `at`.
    fn walk_from(&mut self, spans: &[Span], first: usize, at: usize) -> Result<(), Overflow> {
        let mut resume = (first, at);
        loop {
            let mut walk = Walk::new(self.batch.plan, self.dispatch, self.batch.stage.bytes(), &mut self.slots);
            let Some((message, at)) = walk.run(spans, resume.0, resume.1) else { return Ok(()) };
            resume = match self.record(message, spans[message].range(), at) {
                Ok(next) => (message, next),
                Err(Stop::Overflow) => return Err(Overflow),
                Err(Stop::Bad) => {
                    self.flags.push((message, Verdict::Bad));
                    (message, spans[message].range().end)
                }
            };
        }
    }

    /// Moves a block's values to the columns, and clears the slots.
    fn flush(&mut self, columns: &mut [Builder], block: Range<usize>, present: u64) -> Result<(), Overflow> {
        let mut columns = columns.iter_mut();
        for (slot, &index) in self.slots.iter_mut().zip(&self.dispatch.fields) {
            let field = &self.table.fields[index];
            if field.required {
                self.flags.extend(set_bits(present & !slot.seen).map(|message| (block.start + message, Verdict::Bad)));
            }
            if let Some(column) = field.column.as_ref().and_then(|_| columns.next()) {
                let mut own = std::mem::take(&mut slot.items);
                let items = if own.is_empty() { &self.items[slot.run[0]..slot.run[1]] } else { &own };
                column.append(self.batch, slot, items, block.clone(), present)?;
                own.clear();
                slot.items = own;
            }
            slot.seen = 0;
            slot.taken = 0;
            slot.run = [0; 2];
        }
        Ok(())
    }

    /// Takes any record of the message in `extent`, and gives its end.
    fn record(&mut self, message: usize, extent: Range<usize>, at: usize) -> Result<usize, Stop> {
        let mut reader = Reader::new(self.batch.stage.bytes(), at..extent.end, self.batch.plan.wire);
        let tag = reader.tag().or(Err(Stop::Bad))?;
        let payload = reader.payload(tag, self.depth).or(Err(Stop::Bad))?;
        let next = reader.at;
        let table = self.table;
        match (table.find(tag.number).map(|index| (index, &table.fields[index])), payload) {
            (None, _) => self.unknown(None, next - at)?,
            (Some((_, field)), _) if !wire::fits(field, tag) => self.unknown(Some(field), next - at)?,
            (Some((index, _)), Payload::Number(raw)) => self.number(message, index, raw)?,
            (Some((index, field)), Payload::Bytes(run)) if wire::is_packed(field, tag) => {
                self.packed(message, index, run)?
            }
            (Some((index, _)), Payload::Bytes(range)) => self.bytes(message, &extent, index, tag, range)?,
        }
        Ok(next)
    }

    fn unknown(&mut self, field: Option<&Field>, bytes: usize) -> Result<(), Stop> {
        self.batch.counts.unknown_fields += 1;
        self.batch.counts.unknown_bytes += bytes as u64;
        if field.is_some_and(|field| field.strict) { Err(Stop::Bad) } else { Ok(()) }
    }

    fn packed(&mut self, message: usize, index: usize, mut run: Range<usize>) -> Result<(), Stop> {
        let field = &self.table.fields[index];
        while field.inspected && !run.is_empty() {
            let mut reader = Reader::new(self.batch.stage.bytes(), run.clone(), self.batch.plan.wire);
            let raw = reader.number(field.kind.wire_type()).or(Err(Stop::Bad))?;
            run.start = reader.at;
            self.number(message, index, raw)?;
        }
        Ok(())
    }

    fn number(&mut self, message: usize, index: usize, raw: u64) -> Result<(), Stop> {
        let field = &self.table.fields[index];
        if !validate::is_unlisted(self.batch.plan, field, raw) {
            return self.store(message, index, raw);
        }
        if self.table.shape == (Shape::Entry { pruned: true }) {
            self.unlisted.push(message);
        }
        self.unknown(Some(field), 0)
    }

    fn bytes(
        &mut self,
        message: usize,
        extent: &Range<usize>,
        index: usize,
        tag: Tag,
        range: Range<usize>,
    ) -> Result<(), Stop> {
        let field = &self.table.fields[index];
        let mut span = Span::of(range);
        match self.earlier(message, index) {
            _ if field.column.is_none() => self.judge(message, self.validate(field, tag, span))?,
            Some(earlier) if matches!(field.kind, Kind::Message | Kind::Group) => {
                span = self.join(field, extent, earlier, span)?
            }
            Some(earlier) => self.judge(message, self.validate(field, tag, earlier))?,
            None => {}
        }
        self.store(message, index, span.0)
    }

    /// Joins two fragments of a sub-message. Parsing the result merges them, provided that each is whole records.
    fn join(&mut self, field: &Field, parent: &Range<usize>, first: Span, second: Span) -> Result<Span, Stop> {
        if first.len() == 0 || second.len() == 0 {
            return Ok(if first.len() == 0 { second } else { first });
        }
        let is_joined = !parent.contains(&first.start());
        let is_whole = |span: Span| {
            Reader::new(self.batch.stage.bytes(), span.range(), self.batch.plan.wire).skip_all(self.depth + 1).is_ok()
        };
        if field.child.is_some() && !((is_joined || is_whole(first)) && is_whole(second)) {
            return Err(Stop::Bad);
        }
        self.batch.stage.join(first, is_joined, second).or(Err(Stop::Overflow))
    }

    fn store(&mut self, message: usize, index: usize, value: u64) -> Result<(), Stop> {
        let (Some(slot), Some(claim)) = (self.dispatch.slots[index], self.dispatch.claim(self.table, index)) else {
            return Ok(());
        };
        let field = &self.table.fields[index];
        let cell = message % BLOCK;
        let bit = 1 << (message % BLOCK);
        if field.repeated {
            self.slots[slot].items.push(value);
            self.slots[slot].cells[cell] += 1;
            return Ok(());
        }
        if let Some(oneof) = field.oneof.filter(|_| self.slots[claim].taken & bit != 0) {
            for &rival in self.table.oneofs[oneof].iter().filter(|&&member| member != index) {
                self.erase(message, rival)?;
            }
        }
        self.slots[claim].taken |= bit;
        self.slots[slot].seen |= bit;
        self.slots[slot].cells[cell] = value;
        Ok(())
    }

    /// Removes a oneof member's value, which must still have been well formed.
    fn erase(&mut self, message: usize, index: usize) -> Result<(), Stop> {
        let field = &self.table.fields[index];
        let (Some(value), Some(slot)) = (self.earlier(message, index), self.dispatch.slots[index]) else {
            return Ok(());
        };
        self.slots[slot].seen &= !(1 << (message % BLOCK));
        self.slots[slot].cells[message % BLOCK] = 0;
        if field.column.is_none() || field.kind.is_packable() {
            return Ok(());
        }
        let tag = Tag { number: field.number, wire_type: field.kind.wire_type() };
        self.judge(message, self.validate(field, tag, value).when_erased())
    }

    /// The value that a singular field already has.
    fn earlier(&self, message: usize, index: usize) -> Option<Span> {
        let slot = &self.slots[self.dispatch.slots[index]?];
        (slot.seen >> (message % BLOCK) & 1 == 1).then_some(Span(slot.cells[message % BLOCK]))
    }

    fn validate(&self, field: &Field, tag: Tag, span: Span) -> Verdict {
        validate::contents(self.batch.plan, field, tag, self.batch.stage.bytes(), span.range(), self.depth)
    }

    fn judge(&mut self, message: usize, verdict: Verdict) -> Result<(), Stop> {
        match verdict {
            Verdict::Good => {}
            Verdict::Unsure => self.flags.push((message, verdict)),
            Verdict::Bad => return Err(Stop::Bad),
        }
        Ok(())
    }
}

/// Puts the items that both walks found in the order of their messages. `counts` are those of the compiled walk.
fn join_items(slot: &mut Slot, block_items: &[u64], counts: &[u64; BLOCK]) {
    if slot.items.is_empty() {
        return;
    }
    let later = std::mem::take(&mut slot.items);
    let mut sources = [&block_items[slot.run[0]..slot.run[1]], &later];
    for (&earlier, &all) in counts.iter().zip(&slot.cells) {
        for (source, count) in sources.iter_mut().zip([earlier, all - earlier]) {
            slot.items.extend_from_slice(source.split_off(..count as usize).unwrap_or_default());
        }
    }
}

/// The positions of the ones in `mask`.
#[inline]
pub fn set_bits(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (mask != 0).then_some(mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        bit
    })
}
