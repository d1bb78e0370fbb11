//! Cuts long blocks into regions. A value that a later region needs is parked in a new local of its own type.

use std::collections::HashMap;

use crate::ir::{Block, Exit, Inst, Local, Module, Type, Value};

/// Returns whether anything changed.
pub fn run(module: &mut Module, limit: usize) -> bool {
    let mut has_changed = false;
    for id in 0..module.functions.len() {
        if module.functions[id].blocks.iter().all(|block| block.insts.len() <= limit) {
            continue;
        }
        let old = std::mem::take(&mut module.functions[id].blocks);
        let mut locals = module.functions[id].locals.clone();
        let mut starts = vec![0];
        for (at, block) in old.iter().enumerate() {
            starts.push(starts[at] + block.insts.len().div_ceil(limit).max(1));
        }
        let mut blocks = Vec::new();
        for mut block in old {
            block.exit.retarget(|target| starts[target]);
            let types = block.types(module, &locals);
            Cutter { blocks: &mut blocks, locals: &mut locals, types, homes: Vec::new(), parked: HashMap::new() }
                .cut(block, limit);
        }
        module.functions[id].blocks = blocks;
        module.functions[id].locals = locals;
        has_changed = true;
    }
    has_changed
}

struct Cutter<'a> {
    blocks: &'a mut Vec<Block>,
    locals: &'a mut Vec<Type>,
    /// For each value of the old block: its type, and its new block and number.
    types: Vec<Option<Type>>,
    homes: Vec<(usize, Value)>,
    parked: HashMap<Value, Local>,
}

impl Cutter<'_> {
    fn cut(mut self, Block { insts, mut exit, is_cold }: Block, limit: usize) {
        let begin = |blocks: &mut Vec<Block>| {
            blocks.push(Block { insts: Vec::new(), exit: Exit::Jump(blocks.len() + 1), is_cold })
        };
        begin(self.blocks);
        for (at, mut inst) in insts.into_iter().enumerate() {
            if at > 0 && at.is_multiple_of(limit) {
                begin(self.blocks);
            }
            inst.for_each_operand(|operand| *operand = self.reach(*operand));
            let value = self.push(inst);
            self.homes.push((self.blocks.len() - 1, value));
        }
        if let Some(operand) = exit.operand() {
            *operand = self.reach(*operand);
        }
        let last = self.blocks.len() - 1;
        self.blocks[last].exit = exit;
    }

    fn push(&mut self, inst: Inst) -> Value {
        let last = self.blocks.len() - 1;
        self.blocks[last].insts.push(inst);
        self.blocks[last].insts.len() - 1
    }

    /// An old value, as one of the last block.
    fn reach(&mut self, old: Value) -> Value {
        let (home, value) = self.homes[old];
        let Some(own) = self.types[old].filter(|_| home + 1 < self.blocks.len()) else { return value };
        let local = *self.parked.entry(old).or_insert_with(|| {
            self.locals.push(own);
            self.blocks[home].insts.push(Inst::Set(self.locals.len() - 1, value));
            self.locals.len() - 1
        });
        self.push(Inst::Get(local))
    }
}
