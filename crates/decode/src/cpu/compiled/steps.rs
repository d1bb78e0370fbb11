//! The generated loop that takes one field from each message that has it next.

use std::mem::offset_of;

use protolane_codegen::Type::{U8, U16, U32, U64};
use protolane_codegen::ir::Unary::TrailingZeros;
use protolane_codegen::{Builder, FunctionId, Module, Val};

use super::Lanes;
use super::generate::{Form, Keeps};
use crate::cpu::fast::{CONTINUES, Slot};
use crate::wire::{FIXED32, FIXED64, VARINT};

const TAGS: i32 = offset_of!(Lanes, tags) as i32;
const AT: i32 = offset_of!(Lanes, at) as i32;
const END: i32 = offset_of!(Lanes, end) as i32;
const CELLS: i32 = offset_of!(Slot, cells) as i32;
const RUN: i32 = offset_of!(Slot, run) as i32;
/// The end of a record that cannot be taken, which is past that of any message.
const REFUSED: u64 = u64::MAX;

struct Loop<'b, 'f> {
    b: &'b Builder<'b>,
    form: &'f Form,
    lanes: Val<'b>,
    slot: Val<'b>,
    tag: Val<'b>,
    stage: Val<'b>,
}

/// Adds a function of the lanes, the field's slot, a bit for each lane to take, and the tag. For a singular field, it
/// returns the lanes that it took.
pub fn add_loop(module: &mut Module, form: &Form) -> FunctionId {
    module.function(format!("take_wire_type_{}", form.wire_type), |b, [lanes, slot, chosen, tag]| {
        let this = Loop { b, form, lanes, slot, tag, stage: lanes.load(U64, offset_of!(Lanes, stage) as i32) };
        if form.is_repeated { this.repeated(chosen) } else { this.singular(chosen) }
    })
}

/// The 7-bit groups of a word, side by side.
fn gather_groups(word: Val) -> Val {
    let pairs = word & 0x007f_007f_007f_007f | (word & 0x7f00_7f00_7f00_7f00) >> 1;
    let fours = pairs & 0x0000_3fff_0000_3fff | (pairs & 0x3fff_0000_3fff_0000) >> 2;
    fours.to(U32).to(U64) | fours >> 32 << 28
}

impl<'b> Loop<'b, '_> {
    /// `chosen` is not zero.
    fn for_each_lane(&self, chosen: Val<'b>, body: impl FnOnce(Val<'b>, Val<'b>, Val<'b>)) {
        let rest = self.b.var(chosen);
        self.b.repeat(|| {
            let lane = rest.get().unary(TrailingZeros);
            let place = self.lanes.element(U64, lane);
            body(lane, place.load(U64, AT), place.load(U64, END));
            rest.set(rest.get() & (rest.get() - 1));
            rest.get().differs(0)
        });
    }

    fn advance(&self, lane: Val<'b>, next: Val<'b>, end: Val<'b>) {
        self.lanes.element(U64, lane).store(U64, AT, next);
        self.lanes.element(U16, lane).store(U16, TAGS, next.less(end).select(next.read(U16, 0), 0).to(U16));
    }

    fn singular(&self, chosen: Val<'b>) -> Val<'b> {
        let seen = self.b.var(chosen);
        let is_kept = self.form.keeps != Keeps::Nothing;
        self.for_each_lane(chosen, |lane, at, end| {
            let (value, next) = self.record(at);
            let take = || {
                if is_kept {
                    self.slot.element(U64, lane).store(U64, CELLS, value);
                }
                self.advance(lane, next, end);
            };
            self.b.usually(next.at_most(end), take, || seen.set(seen.get() ^ self.b.word(1) << lane));
        });
        if is_kept {
            self.slot.store(U64, offset_of!(Slot, seen) as i32, seen.get());
        }
        seen.get()
    }

    fn repeated(&self, chosen: Val<'b>) -> Val<'b> {
        let b = self.b;
        let is_kept = self.form.keeps != Keeps::Nothing;
        let item_count = offset_of!(Lanes, item_count) as i32;
        let items = self.lanes.load(U64, offset_of!(Lanes, items) as i32);
        let first = self.lanes.load(U64, item_count);
        let out = b.var(items.element(U64, first));
        self.for_each_lane(chosen, |lane, start, end| {
            let at = b.var(start);
            let before = out.get();
            b.repeat(|| {
                let (value, next) = self.record(at.get());
                // The bytes after a record, and one that matches no tag after a refusal.
                let ahead = b.var(b.word(0));
                let take = || {
                    if is_kept {
                        out.get().store(U64, 0, value);
                        out.set(out.get() + 8);
                    }
                    at.set(next);
                    ahead.set(next.less(end).select(self.tag_at(next), 0));
                };
                b.usually(next.at_most(end), take, || {});
                ahead.get().equals(self.tag)
            });
            if is_kept {
                self.slot.element(U64, lane).store(U64, CELLS, (out.get() - before) >> 3);
            }
            self.advance(lane, at.get(), end);
        });
        if is_kept {
            let last = (out.get() - items) >> 3;
            self.slot.store(U64, RUN, first);
            self.slot.store(U64, RUN + 8, last);
            self.lanes.store(U64, item_count, last);
        }
        chosen
    }

    fn tag_at(&self, at: Val<'b>) -> Val<'b> {
        match self.form.tag_bytes {
            1 => at.read(U8, 0),
            2 => at.read(U16, 0),
            bytes => at.load(U64, 0) & u64::MAX >> (64 - 8 * bytes),
        }
    }

    /// The value and the end of the record at `at`, whose first two bytes fit the tag.
    fn record(&self, at: Val<'b>) -> (Val<'b>, Val<'b>) {
        let skip = self.form.tag_bytes;
        let (value, mut next) = match self.form.wire_type {
            FIXED32 => (at.read(U32, skip as i32), at + (skip + 4)),
            FIXED64 => (at.load(U64, skip as i32), at + (skip + 8)),
            VARINT => self.varint(at),
            _ => self.span(at),
        };
        if let Some(runs) = &self.form.listed {
            let in_run = |&(first, last): &(i32, i32)| {
                (value.to(U32) - u64::from(first as u32)).at_most(u64::from(last.wrapping_sub(first) as u32))
            };
            let mut next_if_listed = self.b.word(REFUSED);
            for run in runs {
                next_if_listed = in_run(run).select(next, next_if_listed);
            }
            next = next_if_listed;
        }
        (value, if skip > 2 { self.tag_at(at).equals(self.tag).select(next, REFUSED) } else { next })
    }

    fn varint(&self, at: Val<'b>) -> (Val<'b>, Val<'b>) {
        let b = self.b;
        let skip = self.form.tag_bytes;
        let word = at.load(U64, skip as i32);
        let ends = !word & CONTINUES;
        let value = b.var(word);
        let next = b.var(at);
        let short = || {
            let own = word & (ends ^ (ends - 1));
            value.set(if self.form.keeps == Keeps::Truth { own & !CONTINUES } else { gather_groups(own) });
            next.set(at + (ends.unary(TrailingZeros) >> 3) + (skip + 1));
        };
        let long = || {
            let ninth = at.read(U8, skip as i32 + 8);
            let tenth = at.read(U8, skip as i32 + 9);
            let is_ten = ninth >> 7;
            let top_bit = tenth | u64::from(self.form.has_java_varints);
            value.set(gather_groups(word) | (ninth & 0x7f) << 56 | (top_bit & is_ten) << 63);
            next.set((is_ten & tenth >> 7).equals(0).select(at + is_ten + (skip + 9), REFUSED));
        };
        b.usually(ends.differs(0), short, long);
        (value.get(), next.get())
    }

    /// A length of five bytes or more is refused.
    fn span(&self, at: Val<'b>) -> (Val<'b>, Val<'b>) {
        let b = self.b;
        let skip = self.form.tag_bytes;
        let first = at.read(U8, skip as i32);
        let length = b.var(first);
        let start = b.var(at + (skip + 1));
        let long = || {
            let word = at.read(U32, skip as i32);
            let ends = !word & CONTINUES;
            length.set(ends.to(U32).differs(0).select(gather_groups(word & (ends ^ (ends - 1))), 1 << 40));
            start.set(start.get() + (ends.unary(TrailingZeros) >> 3));
        };
        b.usually(first.less(0x80), || {}, long);
        ((start.get() - self.stage) | length.get() << 32, start.get() + length.get())
    }
}
