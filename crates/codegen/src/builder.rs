//! Writes a function with structured control flow, which keeps its regions easy to split.
//!
//! The builder checks nothing: what breaks a rule is written as it is, for the verifier to refuse.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use crate::ir::{Block, BlockId, Exit, Function, FunctionId, Inst, Local, Module, Routine, Type, Value};
use crate::{Operand, Val};

/// One function in the making.
pub struct Builder<'m> {
    module: &'m Module,
    function: RefCell<Function>,
    /// The types of the values of each block.
    types: RefCell<Vec<Vec<Option<Type>>>>,
    /// The locals that hold values which later blocks use.
    parked: RefCell<HashMap<(BlockId, Value), Local>>,
    is_cold: Cell<bool>,
}

/// A local.
#[derive(Clone, Copy)]
pub struct Var<'b> {
    builder: &'b Builder<'b>,
    local: Local,
    own: Type,
}

impl<'b> Var<'b> {
    /// Its value now.
    pub fn get(self) -> Val<'b> {
        self.builder.push(Inst::Get(self.local))
    }

    /// Changes its value.
    pub fn set(self, value: impl Operand<'b>) {
        self.builder.push(Inst::Set(self.local, value.reach(self.builder, self.own)));
    }
}

impl Module {
    /// Adds a function of `N` addresses or numbers, which returns what `body` gives.
    pub fn function<const N: usize>(
        &mut self,
        name: impl Into<String>,
        body: impl for<'b> FnOnce(&'b Builder<'b>, [Val<'b>; N]) -> Val<'b>,
    ) -> FunctionId {
        let function =
            Function { name: name.into(), parameters: N, locals: vec![Type::U64; N], result: None, blocks: Vec::new() };
        let builder = Builder {
            module: self,
            function: RefCell::new(function),
            types: RefCell::default(),
            parked: RefCell::default(),
            is_cold: Cell::new(false),
        };
        builder.begin();
        let result = body(&builder, std::array::from_fn(|local| builder.push(Inst::Get(local))));
        builder.end(builder.current(), Exit::Return(Some(builder.reach(result))));
        let function = Function { result: Some(result.own), ..builder.function.into_inner() };
        self.functions.push(function);
        self.functions.len() - 1
    }
}

impl<'b> Builder<'b> {
    fn current(&self) -> BlockId {
        self.types.borrow().len() - 1
    }

    /// Starts the next block. Until it is ended otherwise, the one before it falls through.
    fn begin(&self) -> BlockId {
        self.types.borrow_mut().push(Vec::new());
        let block = Block { insts: Vec::new(), exit: Exit::Jump(self.current() + 1), is_cold: self.is_cold.get() };
        self.function.borrow_mut().blocks.push(block);
        self.current()
    }

    fn end(&self, block: BlockId, exit: Exit) {
        self.function.borrow_mut().blocks[block].exit = exit;
    }

    fn push_to(&'b self, block: BlockId, inst: Inst) -> Val<'b> {
        let mut function = self.function.borrow_mut();
        let types = &mut self.types.borrow_mut()[block];
        let own = inst.result_type(self.module, &function.locals, types).unwrap_or(None);
        function.blocks[block].insts.push(inst);
        types.push(own);
        Val { builder: self, block, value: types.len() - 1, own: own.unwrap_or(Type::U64) }
    }

    pub(crate) fn push(&'b self, inst: Inst) -> Val<'b> {
        self.push_to(self.current(), inst)
    }

    fn new_local(&self, own: Type) -> Local {
        let locals = &mut self.function.borrow_mut().locals;
        locals.push(own);
        locals.len() - 1
    }

    /// `val` as a value of the current block.
    pub(crate) fn reach(&'b self, val: Val<'b>) -> Value {
        if val.block == self.current() {
            return val.value;
        }
        let local = *self.parked.borrow_mut().entry((val.block, val.value)).or_insert_with(|| {
            let local = self.new_local(val.own);
            self.push_to(val.block, Inst::Set(local, val.value));
            local
        });
        self.push(Inst::Get(local)).value
    }

    /// A constant.
    pub fn constant(&'b self, own: Type, bits: u64) -> Val<'b> {
        self.push(Inst::Const(own, bits))
    }

    /// A constant `u64`.
    pub fn word(&'b self, bits: u64) -> Val<'b> {
        self.constant(Type::U64, bits)
    }

    /// A new local with the type and value of `initial`.
    pub fn var(&'b self, initial: Val<'b>) -> Var<'b> {
        let var = Var { builder: self, local: self.new_local(initial.own), own: initial.own };
        var.set(initial);
        var
    }

    /// Calls an earlier function of the module.
    pub fn call(&'b self, function: FunctionId, arguments: &[Val<'b>]) -> Val<'b> {
        self.push(Inst::Call(function, arguments.iter().map(|&argument| self.reach(argument)).collect()))
    }

    /// Calls the host. Its other arguments are zero.
    pub fn call_routine(&'b self, routine: Routine, arguments: &[Val<'b>]) -> Val<'b> {
        self.push(Inst::CallRoutine(
            routine,
            std::array::from_fn(|at| self.reach(arguments.get(at).copied().unwrap_or_else(|| self.word(0)))),
        ))
    }

    /// `if condition { yes } else { no }`.
    pub fn either(&'b self, condition: Val<'b>, yes: impl FnOnce(), no: impl FnOnce()) {
        self.choose(condition, yes, no, self.is_cold.get());
    }

    /// As [`Self::either`], where `no` is rare.
    pub fn usually(&'b self, condition: Val<'b>, yes: impl FnOnce(), no: impl FnOnce()) {
        self.choose(condition, yes, no, true);
    }

    fn choose(&'b self, condition: Val<'b>, yes: impl FnOnce(), no: impl FnOnce(), is_no_cold: bool) {
        let condition = self.reach(condition);
        let head = self.current();
        let first = self.begin();
        yes();
        let last = self.current();
        let was_cold = self.is_cold.replace(is_no_cold);
        self.end(head, Exit::Branch(condition, first, self.begin()));
        no();
        self.is_cold.set(was_cold);
        self.end(last, Exit::Jump(self.begin()));
    }

    /// `if condition { yes }`.
    pub fn when(&'b self, condition: Val<'b>, yes: impl FnOnce()) {
        let condition = self.reach(condition);
        let head = self.current();
        let first = self.begin();
        yes();
        self.end(head, Exit::Branch(condition, first, self.begin()));
    }

    /// Runs `body`, and again for as long as it gives true.
    pub fn repeat(&'b self, body: impl FnOnce() -> Val<'b>) {
        let first = self.begin();
        let again = self.reach(body());
        let last = self.current();
        self.end(last, Exit::Branch(again, first, self.begin()));
    }

    /// `for index in start..end`.
    pub fn count_up(&'b self, start: Val<'b>, end: Val<'b>, body: impl FnOnce(Val<'b>)) {
        let index = self.var(start);
        self.when(start.less(end), || {
            self.repeat(|| {
                body(index.get());
                index.set(index.get() + 1);
                index.get().less(end)
            })
        });
    }

    /// `for index in (start..end).rev()`.
    pub fn count_down(&'b self, start: Val<'b>, end: Val<'b>, body: impl FnOnce(Val<'b>)) {
        let index = self.var(end);
        self.when(start.less(end), || {
            self.repeat(|| {
                index.set(index.get() - 1);
                body(index.get());
                start.less(index.get())
            })
        });
    }
}
