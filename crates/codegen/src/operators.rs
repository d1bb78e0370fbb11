//! Values as a generator sees them. A value can be used in any block that its own block always runs before.

use crate::Builder;
use crate::ir::{Binary, BlockId, Inst, Type, Unary, Value};

/// The result of an instruction.
#[derive(Clone, Copy)]
pub struct Val<'b> {
    pub(crate) builder: &'b Builder<'b>,
    pub(crate) block: BlockId,
    pub(crate) value: Value,
    pub(crate) own: Type,
}

/// A value, or a number that takes the type of its partner.
pub trait Operand<'b> {
    /// It as a value of the current block.
    fn reach(self, builder: &'b Builder<'b>, partner: Type) -> Value;
}

impl<'b> Operand<'b> for Val<'b> {
    fn reach(self, builder: &'b Builder<'b>, _: Type) -> Value {
        builder.reach(self)
    }
}

impl<'b> Operand<'b> for u64 {
    fn reach(self, builder: &'b Builder<'b>, partner: Type) -> Value {
        builder.constant(partner, self).value
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $op:ident,)+) => {$(
        impl<'b, R: Operand<'b>> std::ops::$name<R> for Val<'b> {
            type Output = Self;

            fn $method(self, other: R) -> Self {
                self.binary(Binary::$op, other)
            }
        }
    )+};
}

operators! {
    Add add Add,
    Sub sub Sub,
    Mul mul Mul,
    BitAnd bitand And,
    BitOr bitor Or,
    BitXor bitxor Xor,
    Shl shl ShiftLeft,
    Shr shr ShiftRight,
}

impl std::ops::Not for Val<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.unary(Unary::Not)
    }
}

impl<'b> Val<'b> {
    fn here(self) -> Value {
        self.builder.reach(self)
    }

    /// Any operation on one value.
    pub fn unary(self, op: Unary) -> Self {
        self.builder.push(Inst::Unary(op, self.here()))
    }

    /// Any operation on two.
    pub fn binary(self, op: Binary, other: impl Operand<'b>) -> Self {
        self.builder.push(Inst::Binary(op, self.here(), other.reach(self.builder, self.own)))
    }

    /// `self == other`.
    pub fn equals(self, other: impl Operand<'b>) -> Self {
        self.binary(Binary::Equal, other)
    }

    /// `self != other`.
    pub fn differs(self, other: impl Operand<'b>) -> Self {
        self.binary(Binary::NotEqual, other)
    }

    /// `self < other`, unsigned.
    pub fn less(self, other: impl Operand<'b>) -> Self {
        self.binary(Binary::Less, other)
    }

    /// `self <= other`, unsigned.
    pub fn at_most(self, other: impl Operand<'b>) -> Self {
        self.binary(Binary::AtMost, other)
    }

    /// `if self { yes } else { no }`, with no branch.
    pub fn select(self, yes: Self, no: impl Operand<'b>) -> Self {
        self.builder.push(Inst::Select(self.here(), yes.here(), no.reach(self.builder, yes.own)))
    }

    /// Truncated, or extended with zeros.
    pub fn to(self, own: Type) -> Self {
        self.builder.push(Inst::Convert(own, self.here()))
    }

    /// The value `offset` bytes past this address.
    pub fn load(self, own: Type, offset: i32) -> Self {
        self.builder.push(Inst::Load(own, self.here(), offset))
    }

    /// As [`Self::load`], extended to a `u64`.
    pub fn read(self, own: Type, offset: i32) -> Self {
        if own == Type::U64 { self.load(own, offset) } else { self.load(own, offset).to(Type::U64) }
    }

    /// Writes `value`, which must have the type `own`, `offset` bytes past this address.
    pub fn store(self, own: Type, offset: i32, value: impl Operand<'b>) {
        self.builder.push(Inst::Store(own, self.here(), offset, value.reach(self.builder, own)));
    }

    /// The address of the element at `index`, in an array of `own` at this address.
    pub fn element(self, own: Type, index: Self) -> Self {
        self + (index << u64::from((own.bits() / 8).ilog2()))
    }

    /// The bit at `index` of the bitmap at this address.
    pub fn bit(self, index: Self) -> Self {
        ((self + (index >> 3)).read(Type::U8, 0) >> (index & 7) & 1).differs(0)
    }
}
