//! The code that packs a row. Each function takes the columns, an index and the output, and returns the output's end.

use protolane_codegen::Type::{U8, U16, U32, U64};
use protolane_codegen::{Builder, FunctionId, Module, Val};

use super::{PackedNode, Shape};
use crate::column::{ArrayView, COPY};

pub fn add(module: &mut Module, root: &PackedNode, most_fields: usize) -> FunctionId {
    let put_length = module.function("put_length", |b, [length, out]| {
        let (rest, out) = (b.var(length), b.var(out));
        b.repeat(|| {
            let goes_on = !rest.get().less(0x80);
            out.get().store(U8, 0, rest.get().to(U8) & 0x7f | goes_on.to(U8) << 7);
            out.set(out.get() + 1);
            rest.set(rest.get() >> 7);
            goes_on
        });
        out.get()
    });
    let row = Packer { module, put_length, most_fields }.structure(root);
    module.function("pack", |b, [columns, index, out, _]| b.call(row, &[columns, index, out]))
}

struct Packer<'m> {
    module: &'m mut Module,
    put_length: FunctionId,
    most_fields: usize,
}

/// A value's node, and the function that packs it if it is nested.
#[derive(Clone, Copy)]
struct Item<'n> {
    node: &'n PackedNode,
    nested: Option<FunctionId>,
    put_length: FunctionId,
}

impl Packer<'_> {
    fn item<'n>(&mut self, node: &'n PackedNode) -> Item<'n> {
        let nested = match node.shape {
            Shape::Struct => Some(self.structure(node)),
            Shape::List => Some(self.list(node)),
            _ => None,
        };
        Item { node, nested, put_length: self.put_length }
    }

    fn structure(&mut self, node: &PackedNode) -> FunctionId {
        let optional: Vec<usize> =
            node.children.iter().filter(|child| child.is_optional).map(|child| child.id).collect();
        let items = node.children.iter().map(|child| self.item(child)).collect::<Vec<_>>();
        let mut parts = Vec::new();
        for ids in optional.chunks(self.most_fields.div_ceil(8).saturating_mul(8)) {
            parts.push(self.module.function("pack_missing", |b, [columns, index, out]| {
                for (at, eight) in ids.chunks(8).enumerate() {
                    let mut byte = b.constant(U8, 0);
                    for (bit, &id) in eight.iter().enumerate() {
                        let is_missing = !ArrayView::new(columns, id).validity().bit(index);
                        byte = byte | is_missing.to(U8) << bit as u64;
                    }
                    out.store(U8, at as i32, byte);
                }
                out + ids.len().div_ceil(8) as u64
            }));
        }
        for items in items.chunks(self.most_fields) {
            parts.push(self.module.function("pack_fields", |b, [columns, index, mut out]| {
                for item in items {
                    out = item.if_present(b, columns, index, out);
                }
                out
            }));
        }
        self.module.function("pack_struct", |b, [columns, index, mut out]| {
            for &part in &parts {
                out = b.call(part, &[columns, index, out]);
            }
            out
        })
    }

    fn list(&mut self, node: &PackedNode) -> FunctionId {
        let item = self.item(&node.children[0]);
        self.module.function("pack_list", |b, [columns, index, out]| {
            let (first, end) = ArrayView::new(columns, node.id).extent(index);
            let out = b.var(b.call(item.put_length, &[end - first, out]));
            if item.node.is_optional {
                let missing = out.get();
                let byte = b.var(b.constant(U8, 0));
                b.count_up(b.word(0), end - first, |at| {
                    let bit =
                        (!ArrayView::new(columns, item.node.id).validity().bit(first + at)).to(U8) << (at & 7).to(U8);
                    byte.set((at & 7).equals(0).select(bit, byte.get() | bit));
                    (missing + (at >> 3)).store(U8, 0, byte.get());
                });
                out.set(missing + ((end - first + 7) >> 3));
            }
            b.count_up(first, end, |at| out.set(item.if_present(b, columns, at, out.get())));
            out.get()
        })
    }
}

impl Item<'_> {
    fn if_present<'b>(&self, b: &'b Builder<'b>, columns: Val<'b>, index: Val<'b>, out: Val<'b>) -> Val<'b> {
        if !self.node.is_optional {
            return self.value(b, columns, index, out);
        }
        let end = b.var(out);
        b.when(ArrayView::new(columns, self.node.id).validity().bit(index), || {
            end.set(self.value(b, columns, index, out))
        });
        end.get()
    }

    fn value<'b>(&self, b: &'b Builder<'b>, columns: Val<'b>, index: Val<'b>, out: Val<'b>) -> Val<'b> {
        let column = ArrayView::new(columns, self.node.id);
        match (self.nested, self.node.shape) {
            (Some(nested), _) => b.call(nested, &[columns, index, out]),
            (_, Shape::Fixed(bytes)) => {
                copy_fixed(out, column.values() + index * bytes as u64, bytes);
                out + bytes as u64
            }
            (_, Shape::Bool) => {
                out.store(U8, 0, column.values().bit(index).to(U8));
                out + 1
            }
            _ => {
                let (first, end) = column.extent(index);
                let after_length = b.call(self.put_length, &[end - first, out]);
                b.call_routine(COPY, &[after_length, column.values() + first, end - first]) + (end - first)
            }
        }
    }
}

/// `bytes` is a power of two.
pub fn copy_fixed<'b>(to: Val<'b>, from: Val<'b>, bytes: usize) {
    let own = [U8, U16, U32, U64][bytes.min(8).ilog2() as usize];
    for offset in (0..bytes as i32).step_by(8) {
        to.store(own, offset, from.load(own, offset));
    }
}
