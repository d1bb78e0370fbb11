//! Checks a module. It trusts nothing that a builder or a pass worked out.
//!
//! - Every instruction obeys [`Inst::result_type`], and takes only earlier values of its block.
//! - A branch takes a `bool`, a return gives the function's type, and every target exists.
//! - No frame outlives its function by being returned.
//! - A local is set on every path before it is read. Function splitting relies on this.
//!
//! It does not check what addresses point to.

use crate::ir::{Block, Exit, Function, Inst, Module, Type, predecessors};

/// The first rule that `module` breaks, and where.
pub fn verify(module: &Module) -> Result<(), String> {
    for function in &module.functions {
        check_function(module, function).map_err(|fault| format!("in {}: {fault}", function.name))?;
    }
    Ok(())
}

fn check_function(module: &Module, function: &Function) -> Result<(), String> {
    check_signature(function)?;
    for (id, block) in function.blocks.iter().enumerate() {
        check_block(module, function, block).map_err(|fault| format!("b{id}, {fault}"))?;
    }
    check_locals_are_set(function)
}

fn check_signature(function: &Function) -> Result<(), String> {
    match function.result {
        _ if function.blocks.is_empty() => Err("there is no block".into()),
        _ if function.parameters > function.locals.len() => Err("a parameter has no type".into()),
        Some(Type::Frame(_)) => Err("a frame cannot be returned".into()),
        _ => Ok(()),
    }
}

fn check_block(module: &Module, function: &Function, block: &Block) -> Result<(), String> {
    let mut types = Vec::with_capacity(block.insts.len());
    for inst in &block.insts {
        types.push(inst.result_type(module, &function.locals, &types).map_err(|fault| format!("`{inst}`: {fault}"))?);
    }
    let has = |value: usize, wanted: Option<Type>| wanted.is_some() && types.get(value) == Some(&wanted);
    let is_typed = match block.exit {
        Exit::Jump(_) => true,
        Exit::Branch(condition, ..) => has(condition, Some(Type::Bool)),
        Exit::Return(value) => value.map_or(function.result.is_none(), |value| has(value, function.result)),
    };
    if !is_typed {
        return Err(format!("`{}`: its value has the wrong type", block.exit));
    }
    if block.exit.targets().any(|target| target >= function.blocks.len()) {
        return Err(format!("`{}`: there is no such block", block.exit));
    }
    Ok(())
}

/// Walks back from each read to the writes before it, so the work grows with how long locals live.
fn check_locals_are_set(function: &Function) -> Result<(), String> {
    let mut setters = vec![Vec::new(); function.locals.len()];
    let mut readers = vec![Vec::new(); function.locals.len()];
    for (id, block) in function.blocks.iter().enumerate() {
        for inst in &block.insts {
            match *inst {
                Inst::Set(local, _) => setters[local].push(id),
                Inst::Get(local) if setters[local].last() != Some(&id) => readers[local].push(id),
                _ => {}
            }
        }
    }
    let before = predecessors(&function.blocks);
    let mut is_settled_for = vec![usize::MAX; function.blocks.len()];
    for (local, (setters, mut pending)) in setters.into_iter().zip(readers).enumerate().skip(function.parameters) {
        for id in setters {
            is_settled_for[id] = local;
        }
        while let Some(id) = pending.pop() {
            if id == 0 {
                return Err(format!("l{local} may be read before it is set"));
            }
            for &earlier in &before[id] {
                if is_settled_for[earlier] != local {
                    is_settled_for[earlier] = local;
                    pending.push(earlier);
                }
            }
        }
    }
    Ok(())
}
