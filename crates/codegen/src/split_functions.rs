//! Moves the single-entry, single-exit regions of large functions into functions of their own.
//!
//! A local that several of the pieces use becomes a field of a frame, with the local's own type. One that a single
//! piece uses stays there: it is set on every path before it is read, so it carries nothing from call to call.

use std::collections::HashMap;
use std::ops::Range;

use crate::ir::{Block, BlockId, Exit, Function, FunctionId, Inst, Local, Module, Type, Value, predecessors};

/// Returns whether anything changed.
pub fn run(module: &mut Module, limit: usize) -> bool {
    let count = module.functions.len();
    for id in 0..count {
        split(module, id, limit);
    }
    module.functions.len() > count
}

fn size(blocks: &[Block]) -> usize {
    blocks.iter().map(Block::size).sum()
}

fn split(module: &mut Module, id: FunctionId, limit: usize) {
    if size(&module.functions[id].blocks) <= limit {
        return;
    }
    let mut whole = module.functions[id].clone();
    let frame = whole.locals.len();
    let first_piece = module.functions.len();
    let mut pieces = Vec::new();
    whole.locals.push(Type::Frame(module.frames.len()));
    // Later rounds gather the calls that earlier ones left, for as long as that makes progress.
    let mut least_blocks = 1;
    while size(&whole.blocks) > limit {
        let regions = find_regions(&whole.blocks, least_blocks, limit);
        if regions.is_empty() {
            break;
        }
        let first = first_piece + pieces.len();
        pieces.extend(extract(&mut whole.blocks, &regions, frame, first));
        least_blocks = 2;
    }
    if pieces.is_empty() {
        return;
    }

    let fields = shared_locals(&whole, &pieces, frame);
    let mut layout = vec![Type::Bool; fields.len()];
    for (&local, &field) in &fields {
        layout[field] = whole.locals[local];
    }
    let mut prologue = vec![Inst::NewFrame(module.frames.len()), Inst::Set(frame, 0)];
    for parameter in 0..whole.parameters {
        if let Some(&field) = fields.get(&parameter) {
            prologue.extend([Inst::Get(parameter), Inst::SetField(0, field, prologue.len())]);
        }
    }
    module.frames.push(layout);

    for (number, blocks) in pieces.into_iter().enumerate() {
        let name = format!("{}_{number}", whole.name);
        let mut piece = Function { name, parameters: 1, locals: vec![whole.locals[frame]], result: None, blocks };
        for block in &mut piece.blocks {
            spill(block, &fields, frame);
        }
        renumber_locals(&mut piece, &whole.locals, frame);
        module.functions.push(piece);
    }
    for block in &mut whole.blocks {
        spill(block, &fields, frame);
        block.exit.retarget(|target| target + 1);
    }
    whole.blocks.insert(0, Block { insts: prologue, exit: Exit::Jump(1), is_cold: false });
    module.functions[id] = whole;
}

/// Consecutive blocks that are entered at the first, and left for one block.
struct Region {
    blocks: Range<BlockId>,
    exit: BlockId,
}

/// The longest regions that fit the limit, from the left. A block that passes it alone may still be one.
fn find_regions(blocks: &[Block], least_blocks: usize, limit: usize) -> Vec<Region> {
    let before = predecessors(blocks);
    let mut regions = Vec::new();
    let mut start = 0;
    while start < blocks.len() {
        let mut longest = None;
        let mut size = 0;
        let mut last_entering = start;
        let mut exits = Vec::new();
        for (id, block) in blocks.iter().enumerate().skip(start) {
            size += block.size();
            let inner_sources = if id == start { &[][..] } else { &before[id] };
            if matches!(block.exit, Exit::Return(_))
                || (id > start && size > limit)
                || inner_sources.iter().any(|&source| source < start)
            {
                break;
            }
            for &source in inner_sources {
                last_entering = last_entering.max(source);
            }
            exits.extend(block.exit.targets());
            exits.retain(|target| !(start..=id).contains(target));
            exits.sort_unstable();
            exits.dedup();
            if let [exit] = &exits[..]
                && last_entering <= id
                && id + 1 - start >= least_blocks
            {
                longest = Some(Region { blocks: start..id + 1, exit: *exit });
            }
        }
        start = longest.as_ref().map_or(start + 1, |region| region.blocks.end);
        regions.extend(longest);
    }
    regions
}

/// Replaces each region by a call, to functions numbered from `first`, and gives their blocks.
fn extract(blocks: &mut Vec<Block>, regions: &[Region], frame: Local, first: FunctionId) -> Vec<Vec<Block>> {
    let mut old = std::mem::take(blocks).into_iter();
    let mut regions = regions.iter().peekable();
    let (mut new_ids, mut pieces) = (Vec::new(), Vec::new());
    while old.len() > 0 {
        let Some(Region { blocks: inside, exit }) = regions.next_if(|region| region.blocks.start == new_ids.len())
        else {
            new_ids.push(blocks.len());
            blocks.extend(old.next());
            continue;
        };
        let mut piece: Vec<Block> = old.by_ref().take(inside.len()).collect();
        let within = |target| if inside.contains(&target) { target - inside.start } else { inside.len() };
        for block in &mut piece {
            block.exit.retarget(within);
        }
        new_ids.resize(inside.end, blocks.len());
        let insts = vec![Inst::Get(frame), Inst::Call(first + pieces.len(), vec![0])];
        blocks.push(Block { insts, exit: Exit::Jump(*exit), is_cold: piece[0].is_cold });
        piece.push(Block { insts: Vec::new(), exit: Exit::Return(None), is_cold: false });
        pieces.push(piece);
    }
    for block in blocks {
        block.exit.retarget(|target| new_ids[target]);
    }
    pieces
}

/// The field of each local that more than one function uses.
fn shared_locals(whole: &Function, pieces: &[Vec<Block>], frame: Local) -> HashMap<Local, usize> {
    let mut first_users: Vec<_> =
        (0..whole.locals.len()).map(|local| (local < whole.parameters).then_some(0)).collect();
    let mut fields = HashMap::new();
    for (user, blocks) in [&whole.blocks].into_iter().chain(pieces).enumerate() {
        for inst in blocks.iter().flat_map(|block| &block.insts) {
            if let Inst::Get(local) | Inst::Set(local, _) = *inst
                && local != frame
                && *first_users[local].get_or_insert(user) != user
            {
                let next = fields.len();
                fields.entry(local).or_insert(next);
            }
        }
    }
    fields
}

/// Turns each use of a shared local into a use of its field. The frame becomes the block's first value.
fn spill(block: &mut Block, fields: &HashMap<Local, usize>, frame: Local) {
    let shift = |value: &mut Value| *value += 1;
    for inst in &mut block.insts {
        inst.for_each_operand(shift);
        match *inst {
            Inst::Get(local) if fields.contains_key(&local) => *inst = Inst::GetField(0, fields[&local]),
            Inst::Set(local, value) if fields.contains_key(&local) => *inst = Inst::SetField(0, fields[&local], value),
            _ => {}
        }
    }
    if let Some(operand) = block.exit.operand() {
        shift(operand);
    }
    block.insts.insert(0, Inst::Get(frame));
}

/// Gives a piece only the locals that it uses, after the frame.
fn renumber_locals(piece: &mut Function, types: &[Type], frame: Local) {
    let mut numbers = HashMap::from([(frame, 0)]);
    for inst in piece.blocks.iter_mut().flat_map(|block| &mut block.insts) {
        if let Inst::Get(local) | Inst::Set(local, _) = inst {
            *local = *numbers.entry(*local).or_insert_with(|| {
                piece.locals.push(types[*local]);
                piece.locals.len() - 1
            });
        }
    }
}
