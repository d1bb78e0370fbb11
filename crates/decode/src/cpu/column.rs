//! Converts a field's raw values and appends them to its column, a block at a time.

use std::ops::Range;

use arrow_buffer::{BooleanBufferBuilder, Buffer};
use protolane_plan::{Column, Constant, Field, Store};

use super::fast::{BLOCK, Slot};
use super::stage::Span;
use super::strings::{Names, Strings};
use super::walk::set_bits;
use super::{CpuBatchState, Overflow};
use crate::wire::{unzigzag32, unzigzag64};

/// Converted values.
pub enum Values {
    Bits(BooleanBufferBuilder),
    Four(Vec<i32>),
    Eight(Vec<i64>),
    Sixteen(Vec<i128>),
    Strings(Strings),
    /// Messages, for a child table or for JSON.
    Spans(Vec<Span>),
}

impl Values {
    fn new(store: Store) -> Self {
        match store {
            Store::Bool => Self::Bits(BooleanBufferBuilder::new(0)),
            Store::Bits32 | Store::ZigZag32 => Self::Four(Vec::new()),
            Store::Bits64 | Store::ZigZag64 | Store::Widen32 => Self::Eight(Vec::new()),
            Store::Widen64 => Self::Sixteen(Vec::new()),
            Store::EnumName | Store::Bytes | Store::Wire => Self::Strings(Strings::default()),
            Store::Json | Store::Message => Self::Spans(Vec::new()),
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Bits(bits) => bits.len(),
            Self::Four(values) => values.len(),
            Self::Eight(values) => values.len(),
            Self::Sixteen(values) => values.len(),
            Self::Strings(strings) => strings.len(),
            Self::Spans(spans) => spans.len(),
        }
    }

    /// Adds zeros or empty values up to `len`, and makes room for `capacity` in all.
    pub fn pad(&mut self, len: usize, capacity: usize) {
        fn pad<T: bytemuck::Zeroable + Clone>(values: &mut Vec<T>, len: usize, capacity: usize) {
            values.reserve(capacity.saturating_sub(values.len()));
            values.resize(len, T::zeroed());
        }
        match self {
            Self::Bits(bits) => {
                bits.reserve(capacity.saturating_sub(bits.len()));
                bits.resize(len);
            }
            Self::Four(values) => pad(values, len, capacity),
            Self::Eight(values) => pad(values, len, capacity),
            Self::Sixteen(values) => pad(values, len, capacity),
            Self::Strings(strings) => strings.pad(len, capacity),
            Self::Spans(spans) => pad(spans, len, capacity),
        }
    }

    pub fn into_buffers(self) -> Vec<Buffer> {
        match self {
            Self::Bits(mut bits) => vec![bits.finish().into_inner()],
            Self::Four(values) => vec![Buffer::from_vec(values)],
            Self::Eight(values) => vec![Buffer::from_vec(values)],
            Self::Sixteen(values) => vec![Buffer::from_vec(values)],
            Self::Strings(strings) => strings.into_buffers(),
            Self::Spans(spans) => vec![Buffer::from_vec(bytemuck::cast_vec::<_, u64>(spans))],
        }
    }
}

/// One column in the making. It allocates nothing until it has a value that is not zero, empty or null.
pub struct Builder<'a> {
    pub field: &'a Field,
    pub column: &'a Column,
    pub values: Values,
    /// A word for each block, when the field has no default.
    pub validity: Vec<u64>,
    /// For a repeated field, where each message's items start.
    pub offsets: Vec<i32>,
    messages: usize,
    /// The default, unless padding stands for it.
    default: Option<u64>,
    names: Option<&'a Names>,
}

impl<'a> Builder<'a> {
    pub fn new(
        batch: &mut CpuBatchState<'a>,
        field: &'a Field,
        column: &'a Column,
        messages: usize,
    ) -> Result<Self, Overflow> {
        let enumeration = field.enumeration.filter(|_| column.store == Store::EnumName);
        let names = enumeration.map(|id| batch.decoder.names[id].get_or_init(|| Names::new(&batch.plan.enums[id])));
        let default = match &column.default {
            Some(default) if default.is_zero() && names.is_none() => None,
            Some(Constant::Number(raw)) => Some(*raw),
            Some(Constant::Bytes(bytes)) => Some(batch.stage.push(bytes)?.0),
            None => None,
        };
        let values = Values::new(column.store);
        Ok(Self { field, column, values, validity: Vec::new(), offsets: Vec::new(), messages, default, names })
    }

    /// Appends the values of the messages in `block`, and clears the slot's cells. `items` are a repeated field's.
    #[inline]
    pub fn append(
        &mut self,
        batch: &mut CpuBatchState,
        slot: &mut Slot,
        items: &[u64],
        block: Range<usize>,
        present: u64,
    ) -> Result<(), Overflow> {
        if !items.is_empty() {
            self.append_items(batch, slot, items, block)?;
        } else if slot.seen != 0 || self.default.is_some() {
            self.append_cells(batch, slot, block, present)?;
        } else {
            return Ok(());
        }
        slot.cells = [0; BLOCK];
        Ok(())
    }

    fn append_cells(
        &mut self,
        batch: &mut CpuBatchState,
        slot: &mut Slot,
        block: Range<usize>,
        present: u64,
    ) -> Result<(), Overflow> {
        if let Some(default) = self.default {
            set_bits(present & !slot.seen).for_each(|message| slot.cells[message] = default);
        }
        let valid = match self.column {
            Column { default: Some(_), .. } => present,
            Column { zero_is_null: true, store, .. } => nonzero(&slot.cells, significant_bits(*store)),
            _ => slot.seen,
        };
        if self.column.default.is_none() {
            self.validity.resize(self.messages.div_ceil(BLOCK), 0);
            self.validity[block.start / BLOCK] = valid.to_le();
        }
        self.values.pad(block.start, self.messages);
        self.convert(batch, &slot.cells[..block.len()], valid, block.end)
    }

    fn append_items(
        &mut self,
        batch: &mut CpuBatchState,
        slot: &Slot,
        items: &[u64],
        block: Range<usize>,
    ) -> Result<(), Overflow> {
        let before = self.values.len();
        i32::try_from(before + items.len()).or(Err(Overflow))?;
        batch.spend(size_of_val(items))?;
        let mut end = before as i32;
        self.offsets.reserve(self.messages + 1 - self.offsets.len());
        self.offsets.resize(block.start + 1, end);
        self.offsets.extend(slot.cells[..block.len()].iter().map(|&count| {
            end += count as i32;
            end
        }));
        if before == 0 {
            self.values.pad(0, expected_total(items.len(), block.end, self.messages, batch));
        }
        self.convert(batch, items, u64::MAX, block.end)
    }

    /// `valid` repeats for every 64 values. `done` messages have been walked.
    fn convert(&mut self, batch: &mut CpuBatchState, raw: &[u64], valid: u64, done: usize) -> Result<(), Overflow> {
        match (&mut self.values, self.column.store) {
            (Values::Bits(bits), _) => {
                raw.chunks(BLOCK).for_each(|chunk| {
                    bits.append_packed_range(0..chunk.len(), &nonzero(chunk, u64::MAX).to_le_bytes())
                });
            }
            (Values::Four(values), Store::ZigZag32) => values.extend(raw.iter().map(|&raw| unzigzag32(raw))),
            (Values::Four(values), _) => values.extend(raw.iter().map(|&raw| raw as i32)),
            (Values::Eight(values), Store::ZigZag64) => values.extend(raw.iter().map(|&raw| unzigzag64(raw))),
            (Values::Eight(values), Store::Widen32) => values.extend(raw.iter().map(|&raw| i64::from(raw as u32))),
            (Values::Eight(values), _) => values.extend_from_slice(bytemuck::cast_slice(raw)),
            (Values::Sixteen(values), _) => values.extend(raw.iter().map(|&raw| i128::from(raw))),
            (Values::Spans(spans), _) => spans.extend_from_slice(bytemuck::cast_slice(raw)),
            (Values::Strings(strings), _) => {
                let before = strings.bytes();
                match self.names.zip(self.field.enumeration) {
                    Some((names, id)) => strings.extend_with_names(names, &batch.plan.enums[id], raw, valid)?,
                    None => strings.extend(batch.stage.bytes(), bytemuck::cast_slice(raw))?,
                }
                if before == 0 {
                    strings.reserve_bytes(expected_total(strings.bytes(), done, self.messages, batch));
                }
                batch.spend(strings.bytes() - before)?;
            }
        }
        Ok(())
    }
}

/// A guess at what all `messages` need when the first `done` of them took `so_far`, to spare regrowing.
fn expected_total(so_far: usize, done: usize, messages: usize, batch: &CpuBatchState) -> usize {
    if done == messages { so_far } else { (so_far * messages / done * 5 / 4).min(batch.stage.bytes().len()) }
}

/// The bits of a cell that tell zero or empty from other values.
fn significant_bits(store: Store) -> u64 {
    match store {
        Store::Bits32 | Store::ZigZag32 | Store::Widen32 | Store::EnumName => 0xffff_ffff,
        Store::Bytes => Span::new(0, u32::MAX as usize).0,
        _ => u64::MAX,
    }
}

/// A bit for each of at most 64 cells that has any of `bits`.
#[inline]
fn nonzero(cells: &[u64], bits: u64) -> u64 {
    cells.iter().rev().fold(0, |mask, cell| mask << 1 | u64::from(cell & bits != 0))
}
