//! The grammar of options, whose values are in protobuf's text format.

use super::tokens::{self, TokenKind, Tokens};
use super::tree::{Key, Literal, Setting, Value};
use super::{Fault, fault};

/// How deep an option's name and value may nest, together.
const MOST_LEVELS: usize = 100;

/// `option name = value;`
pub(super) fn statement(tokens: &mut Tokens) -> Result<Setting, Fault> {
    tokens.expect("option")?;
    let option = option(tokens)?;
    tokens.expect(";")?;
    Ok(option)
}

/// `[name = value, ...]`, if it is there.
pub(super) fn list(tokens: &mut Tokens) -> Result<Vec<Setting>, Fault> {
    let mut options = Vec::new();
    if tokens.take("[")? {
        options.push(option(tokens)?);
        while tokens.take(",")? {
            options.push(option(tokens)?);
        }
        tokens.expect("]")?;
    }
    Ok(options)
}

fn option(tokens: &mut Tokens) -> Result<Setting, Fault> {
    let mut path = Vec::new();
    while path.is_empty() || tokens.take(".")? {
        if tokens.take("(")? {
            path.push(Key { name: tokens.type_name("an option's name")?, is_extension: true });
            tokens.expect(")")?;
        } else {
            path.push(Key { name: tokens.word("an option's name")?, is_extension: false });
        }
    }
    tokens.expect("=")?;
    let value = value(tokens, path.len())?;
    Ok(Setting { path, value })
}

fn value(tokens: &mut Tokens, level: usize) -> Result<Value, Fault> {
    let offset = tokens.next.offset;
    if level > MOST_LEVELS {
        return fault(offset, format!("this option nests more than {MOST_LEVELS} levels deep"));
    }
    let is_negative = tokens.take("-")?;
    let literal = match tokens.next.kind {
        TokenKind::Word => Literal::Word(tokens.word("a value")?.text),
        TokenKind::Number => {
            let text = tokens.advance()?.text;
            match (tokens::integer(text), tokens::float(text)) {
                (Some(integer), _) => Literal::Integer(integer),
                (None, Some(float)) => Literal::Float(float),
                (None, None) => return fault(offset, format!("`{text}` is not a valid number")),
            }
        }
        _ if is_negative => return tokens.expected("a number"),
        TokenKind::String => Literal::String(tokens.string("a value")?),
        _ if tokens.is_at("{") || tokens.is_at("<") => Literal::Message(fields(tokens, level)?),
        _ => return tokens.expected("a value"),
    };
    Ok(Value { literal, is_negative, offset })
}

/// The fields between `{ }` or `< >`. A list gives one setting for each item.
fn fields(tokens: &mut Tokens, level: usize) -> Result<Vec<Setting>, Fault> {
    let end = if tokens.advance()?.text == "{" { "}" } else { ">" };
    let mut settings = Vec::new();
    while !tokens.take(end)? {
        if tokens.is_at("#") {
            tokens.skip_line()?;
            continue;
        }
        let key = key(tokens)?;
        tokens.take(":")?;
        if tokens.take("[")? {
            while !tokens.take("]")? {
                tokens.budget.spend(key.name.text.len())?;
                settings.push(Setting { path: vec![key.clone()], value: value(tokens, level + 1)? });
                if !tokens.is_at("]") {
                    tokens.expect(",")?;
                }
            }
        } else {
            settings.push(Setting { path: vec![key], value: value(tokens, level + 1)? });
        }
        if !tokens.take(",")? {
            tokens.take(";")?;
        }
    }
    Ok(settings)
}

/// `name`, `[an.extension]` or `[host/a.Type]`.
fn key(tokens: &mut Tokens) -> Result<Key, Fault> {
    let is_extension = tokens.take("[")?;
    let mut name =
        if is_extension { tokens.type_name("an extension's name")? } else { tokens.word("a field's name")? };
    if is_extension {
        while tokens.take("/")? {
            name.text.push('/');
            name.text += &tokens.dotted_name("a type's name")?.text;
        }
        tokens.expect("]")?;
    }
    super::check_length(&name.text, name.offset)?;
    Ok(Key { name, is_extension })
}
