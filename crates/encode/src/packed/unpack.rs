//! The code that measures a row, or fills arrays from it. Each function takes the columns, an index, a position and the
//! row's end, and returns the next position.
//!
//! A row that ends too soon leaves the position past its end, where nothing more is read. So no function has an early
//! exit, and all of their regions can be split off.

use std::mem::offset_of;

use protolane_codegen::Type::{U8, U64};
use protolane_codegen::{Builder, FunctionId, Module, Val};

use super::pack::copy_fixed;
use super::{PackedNode, Shape};
use crate::column::{Addresses, ArrayView, COPY};

/// Where the rows' own column, which has no other use for it, keeps the last length that was read.
const LENGTH: i32 = offset_of!(Addresses, count) as i32;

pub fn add(module: &mut Module, root: &PackedNode, fills: bool, most_fields: usize) -> FunctionId {
    let read_length = module.function("read_length", |b, [columns, start, end]| {
        let length = b.var(b.word(0));
        let at = b.var(start);
        let shift = b.var(b.word(0));
        b.repeat(|| {
            let byte = b.var(b.word(0));
            b.when(at.get().less(end), || byte.set(at.get().read(U8, 0)));
            length.set(length.get() | (byte.get() & 0x7f) << shift.get());
            shift.set(shift.get() + 7);
            at.set(shift.get().at_most(35).select(at.get(), end) + 1);
            !byte.get().less(0x80)
        });
        columns.store(U64, LENGTH, length.get());
        at.get()
    });
    Unpacker { module, rules: Rules { read_length, fills }, most_fields }.structure(root)
}

#[derive(Clone, Copy)]
struct Rules {
    read_length: FunctionId,
    fills: bool,
}

struct Unpacker<'m> {
    module: &'m mut Module,
    rules: Rules,
    most_fields: usize,
}

/// A position in a row, and where its values go.
#[derive(Clone, Copy)]
struct Reader<'b> {
    b: &'b Builder<'b>,
    rules: Rules,
    columns: Val<'b>,
    end: Val<'b>,
}

impl Unpacker<'_> {
    fn nested(&mut self, node: &PackedNode) -> Option<FunctionId> {
        match node.shape {
            Shape::Struct => Some(self.structure(node)),
            Shape::List => Some(self.list(node)),
            _ => None,
        }
    }

    fn structure(&mut self, node: &PackedNode) -> FunctionId {
        let fields = node.fields().into_iter().map(|(field, bit)| (field, bit, self.nested(field))).collect::<Vec<_>>();
        let rules = self.rules;
        let add_part = |part: &[(&PackedNode, Option<usize>, Option<FunctionId>)]| {
            self.module.function("unpack_fields", |b, [columns, index, start, end, missing]| {
                // A byte of missing bits is loaded once, and lives across the code of up to eight fields.
                let reader = Reader { b, rules, columns, end };
                let at = b.var(start);
                let mut byte = None;
                for &(field, bit, nested) in part {
                    let take = || at.set(reader.value(field, nested, index, at.get()));
                    let Some(bit) = bit else {
                        take();
                        continue;
                    };
                    let bits = byte.filter(|_| bit % 8 > 0).unwrap_or_else(|| missing.load(U8, (bit / 8) as i32));
                    b.when((bits & 1 << (bit % 8)).equals(0), take);
                    byte = Some(bits);
                }
                at.get()
            })
        };
        let parts: Vec<_> = fields.chunks(self.most_fields).map(add_part).collect();
        self.module.function("unpack_struct", |b, [columns, index, missing, end]| {
            let fields = |mut at| {
                for &part in &parts {
                    at = b.call(part, &[columns, index, at, end, missing]);
                }
                at
            };
            Reader { b, rules, columns, end }.take(missing, b.word(node.missing_bytes() as u64), fields)
        })
    }

    fn list(&mut self, node: &PackedNode) -> FunctionId {
        let item = &node.children[0];
        let nested = self.nested(&node.children[0]);
        let rules = self.rules;
        self.module.function("unpack_list", |b, [columns, index, start, end]| {
            let reader = Reader { b, rules, columns, end };
            let (missing, length) = reader.length(start);
            // Each item takes at least a bit if it is optional, and a byte if it is not.
            reader.take(missing, if item.is_optional { (length + 7) >> 3 } else { length }, |after| {
                let first = reader.grow(node, index, length);
                let at = b.var(if item.is_optional { after } else { missing });
                b.count_up(b.word(0), length, |place| {
                    let take = || at.set(reader.value(item, nested, first + place, at.get()));
                    if item.is_optional { b.when(!missing.bit(place), take) } else { take() }
                });
                at.get()
            })
        })
    }
}

impl<'b> Reader<'b> {
    /// If `count` bytes follow `start`, what `then` makes of their end.
    fn take(self, start: Val<'b>, count: Val<'b>, then: impl FnOnce(Val<'b>) -> Val<'b>) -> Val<'b> {
        let next = self.b.var(self.end + 1);
        self.b.when((start + count).at_most(self.end), || next.set(then(start + count)));
        next.get()
    }

    /// The position after a length, and the length.
    fn length(self, start: Val<'b>) -> (Val<'b>, Val<'b>) {
        (self.b.call(self.rules.read_length, &[self.columns, start, self.end]), self.columns.load(U64, LENGTH))
    }

    /// Gives a string or a list its bytes or items, and returns how many there were before.
    fn grow(self, node: &PackedNode, index: Val<'b>, length: Val<'b>) -> Val<'b> {
        let column = ArrayView::new(self.columns, node.id);
        let count = offset_of!(Addresses, count);
        let before = self.columns.load(U64, column.field(count));
        self.columns.store(U64, column.field(count), before + length);
        if self.rules.fills {
            column.offsets().element(U64, index).store(U64, 8, length);
        }
        before
    }

    fn value(self, node: &PackedNode, nested: Option<FunctionId>, index: Val<'b>, start: Val<'b>) -> Val<'b> {
        let b = self.b;
        let column = ArrayView::new(self.columns, node.id);
        let set_bit = |bitmap: Val<'b>, bit: Val<'b>| {
            let place = bitmap + (index >> 3);
            place.store(U8, 0, place.load(U8, 0) | bit.to(U8) << (index & 7).to(U8));
        };
        let filling = |next: Val<'b>, fill: &dyn Fn()| {
            if self.rules.fills {
                fill();
            }
            next
        };
        if node.is_optional && self.rules.fills {
            set_bit(column.validity(), b.word(1));
        }
        match (nested, node.shape) {
            (Some(nested), _) => b.call(nested, &[self.columns, index, start, self.end]),
            (_, Shape::Bool) => self.take(start, b.word(1), |next| {
                filling(next, &|| set_bit(column.values(), start.load(U8, 0).differs(0)))
            }),
            (_, Shape::Fixed(bytes)) => self.take(start, b.word(bytes as u64), |next| {
                filling(next, &|| copy_fixed(column.values() + index * bytes as u64, start, bytes))
            }),
            _ => {
                let (start, length) = self.length(start);
                self.take(start, length, |next| {
                    let before = self.grow(node, index, length);
                    filling(next, &|| _ = b.call_routine(COPY, &[column.values() + before, start, length]))
                })
            }
        }
    }
}
