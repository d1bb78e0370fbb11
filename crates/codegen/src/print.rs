//! The IR as text.

use std::fmt::{Display, Formatter, Result};

use crate::ir::{Exit, Inst, Module, Type, Value};

fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn values(values: &[Value]) -> String {
    list(values.iter().map(|value| format!("v{value}")))
}

fn snake_case(name: impl std::fmt::Debug) -> String {
    let mut words = String::new();
    for letter in format!("{name:?}").chars() {
        if letter.is_uppercase() && !words.is_empty() {
            words.push('_');
        }
        words.extend(letter.to_lowercase());
    }
    words
}

impl Display for Type {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Frame(id) => write!(f, "frame{id}"),
            _ => f.write_str(&snake_case(self)),
        }
    }
}

impl Display for Inst {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Const(_, bits) => write!(f, "{bits:#x}"),
            Self::Get(local) => write!(f, "l{local}"),
            Self::Set(local, value) => write!(f, "l{local} = v{value}"),
            Self::Unary(op, a) => write!(f, "{} v{a}", snake_case(op)),
            Self::Binary(op, a, b) => write!(f, "{} v{a}, v{b}", snake_case(op)),
            Self::Select(condition, a, b) => write!(f, "select v{condition}, v{a}, v{b}"),
            Self::Convert(_, a) => write!(f, "convert v{a}"),
            Self::Load(_, address, offset) => write!(f, "load v{address}{offset:+}"),
            Self::Store(own, address, offset, value) => write!(f, "store {own} v{address}{offset:+}, v{value}"),
            Self::Call(id, arguments) => write!(f, "call f{id}({})", values(arguments)),
            Self::CallRoutine(routine, arguments) => write!(f, "call {}({})", routine.name, values(arguments)),
            Self::NewFrame(_) => f.write_str("new_frame"),
            Self::GetField(frame, field) => write!(f, "v{frame}.{field}"),
            Self::SetField(frame, field, value) => write!(f, "v{frame}.{field} = v{value}"),
        }
    }
}

impl Display for Exit {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Jump(to) => write!(f, "jump b{to}"),
            Self::Branch(condition, yes, no) => write!(f, "branch v{condition}, b{yes}, b{no}"),
            Self::Return(Some(value)) => write!(f, "return v{value}"),
            Self::Return(None) => f.write_str("return"),
        }
    }
}

impl Display for Module {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        for (id, fields) in self.frames.iter().enumerate() {
            writeln!(f, "frame{id} {{ {} }}", list(fields))?;
        }
        for (id, function) in self.functions.iter().enumerate() {
            let mut locals = function.locals.iter().enumerate().map(|(local, own)| format!("l{local}: {own}"));
            let result = function.result.map(|result| format!(" -> {result}")).unwrap_or_default();
            writeln!(f, "f{id} {}({}){result}", function.name, list(locals.by_ref().take(function.parameters)))?;
            for local in locals {
                writeln!(f, "  local {local}")?;
            }
            for (id, block) in function.blocks.iter().enumerate() {
                writeln!(f, "  b{id}{}:", if block.is_cold { " (cold)" } else { "" })?;
                for (value, (inst, own)) in block.insts.iter().zip(block.types(self, &function.locals)).enumerate() {
                    writeln!(f, "    {}{inst}", own.map(|own| format!("v{value}: {own} = ")).unwrap_or_default())?;
                }
                writeln!(f, "    {}", block.exit)?;
            }
        }
        Ok(())
    }
}
