//! Options to their wire form. The standard ones are fields of descriptor.proto's messages, and custom ones extend those.

use std::collections::HashSet;
use std::sync::LazyLock;

use buffa::encoding::encode_varint;
use buffa_descriptor::generated::descriptor::field_descriptor_proto::{Label, Type};

use super::symbols::{Symbol, Symbols, Visible, Wanted};
use super::text::Text;
use super::tree::{Field, FieldType, File, Key, Literal, Name, Setting, Value};
use super::{Fault, built_in, fault, parse, qualify, values};
use crate::budget::Budget;
use crate::pool::Constant;
use crate::pool::link::scalar_kind;

/// descriptor.proto, for the files that use its options without importing it.
static STANDARD: LazyLock<Symbols<'static>> = LazyLock::new(|| {
    const VALID: &str = "the built-in descriptor.proto is valid";
    static FILE: LazyLock<File> = LazyLock::new(|| {
        let text = Text::decode(built_in::source(built_in::DESCRIPTOR).expect(VALID).as_bytes());
        parse::file(&text, &mut Budget::for_schema(None)).expect(VALID)
    });
    let (mut symbols, mut visible) = (Symbols::default(), Visible::default());
    visible.insert(0, &FILE);
    symbols.add(built_in::DESCRIPTOR, &FILE, &visible, &mut Budget::for_schema(None)).expect(VALID);
    symbols
});

const VARINT: u32 = 0;
const FIXED64: u32 = 1;
const LENGTH: u32 = 2;
const START_GROUP: u32 = 3;
const END_GROUP: u32 = 4;

/// Encodes the options of one file.
pub(super) struct OptionEncoder<'a> {
    pub symbols: &'a Symbols<'a>,
    pub visible: &'a Visible<'a>,
}

impl<'a> OptionEncoder<'a> {
    /// The bytes of a `message` such as `google.protobuf.FieldOptions`, for options that are written in `scope`.
    pub fn encode(&self, message: &str, scope: &str, options: &[Setting]) -> Result<Vec<u8>, Fault> {
        let (mut bytes, mut already_set) = (Vec::new(), HashSet::new());
        for option in options {
            // Older versions of `protoc` knew it, as they did `php_generic_services`.
            if !option.path[0].is_extension && self.is_reserved(message, &option.path[0].name.text) {
                continue;
            }
            let mut fields: Vec<&Field> = Vec::new();
            for key in &option.path {
                let parent = match fields.last() {
                    None => message,
                    Some(parent) => self.message_type(parent, key.name.offset)?,
                };
                fields.push(self.field(parent, scope, key)?);
            }
            let numbers: Vec<i32> = fields.iter().map(|field| field.number).collect();
            let is_repeated = fields.iter().any(|field| field.label == Some(Label::LABEL_REPEATED));
            if !is_repeated && !already_set.insert(numbers) {
                return fault(option.path[0].name.offset, "this option is already set");
            }
            let Some((last, parents)) = fields.split_last() else { continue };
            let mut record = match option.value.literal {
                // Outside the text format, `-0` is an integer, and so has no sign even as a float.
                Literal::Integer(0) => self.record(last, &Value { is_negative: false, ..option.value.clone() })?,
                _ => self.record(last, &option.value)?,
            };
            for parent in parents.iter().rev() {
                record = nested(parent, &record);
            }
            bytes.extend(record);
        }
        Ok(bytes)
    }

    fn get(&self, full_name: &str) -> Option<Symbol<'a>> {
        self.symbols.get(full_name).or_else(|| STANDARD.get(full_name))
    }

    /// The full name of a field's message type.
    fn message_type<'f>(&self, field: &'f Field, offset: usize) -> Result<&'f str, Fault> {
        if let FieldType::Named(reference) | FieldType::Group(reference) = &field.field_type
            && let Some(Symbol::Message(_)) = self.get(reference.resolved())
        {
            return Ok(reference.resolved());
        }
        fault(offset, format!("`{}` is not a message", field.name.text))
    }

    /// The field or extension of `message` that a key names.
    fn field(&self, message: &str, scope: &str, key: &Key) -> Result<&'a Field, Fault> {
        let name = &key.name;
        if !key.is_extension {
            // A group also goes by the name of its type.
            for spelling in [name.text.clone(), name.text.to_ascii_lowercase()] {
                if let Some(Symbol::Field(field)) = self.get(&qualify(message, &spelling))
                    && field.extendee.is_none()
                    && (spelling == name.text || has_type(field, &qualify(message, &name.text)))
                {
                    return Ok(field);
                }
            }
            return fault(name.offset, format!("`{message}` has no field `{}`", name.text));
        }
        let extends = |field: &Field| field.extendee.as_ref().is_some_and(|extendee| extendee.resolved() == message);
        let (full_name, symbol) = self.symbols.find(scope, name, Wanted::Anything, self.visible)?;
        let field = match symbol {
            Symbol::Field(field) if extends(field) || full_name == qualify(message, &field.name.text) => Some(field),
            // An item of a message set also goes by the name of its type.
            Symbol::Message(item) => {
                item.declarations.extensions.iter().find(|field| extends(field) && has_type(field, &full_name))
            }
            _ => None,
        };
        field.map_or_else(|| fault(name.offset, format!("`{full_name}` does not extend `{message}`")), Ok)
    }

    /// A field's tag and value.
    fn record(&self, field: &Field, value: &Value) -> Result<Vec<u8>, Fault> {
        if let Literal::Message(settings) = &value.literal {
            let message = self.message_type(field, value.offset)?;
            return Ok(nested(field, &self.message(message, settings)?));
        }
        let (wire_type, constant) = match &field.field_type {
            FieldType::Scalar(scalar) => {
                let wire_type = scalar_kind(Some(*scalar)).map_or(LENGTH, |kind| kind.wire_type());
                (wire_type, scalar_constant(*scalar, value))
            }
            FieldType::Named(reference) | FieldType::Group(reference) => {
                let number = self.enum_number(reference.resolved(), value);
                (VARINT, number.map(|number| Constant::Number(number as u64)))
            }
        };
        let mut bytes = tag(field.number, wire_type);
        match (constant, wire_type) {
            (None, _) => return fault(value.offset, format!("this is not a valid value for `{}`", field.name.text)),
            (Some(Constant::Bytes(payload)), _) => return Ok(length_delimited(field.number, &payload)),
            (Some(Constant::Number(number)), VARINT) => encode_varint(number, &mut bytes),
            (Some(Constant::Number(number)), FIXED64) => bytes.extend(number.to_le_bytes()),
            (Some(Constant::Number(number)), _) => bytes.extend((number as u32).to_le_bytes()),
        }
        Ok(bytes)
    }

    /// The number of a value of the enum with this full name.
    pub fn enum_number(&self, full_name: &str, value: &Value) -> Option<i32> {
        let Symbol::Enum(enumeration) = self.get(full_name)? else { return None };
        let Literal::Word(word) = &value.literal else { return values::integer(value)?.try_into().ok() };
        match self.get(&qualify(parent_scope(full_name), word))? {
            Symbol::EnumValue(owner, number) if owner.name.text == enumeration.name.text && !value.is_negative => {
                Some(number)
            }
            _ => None,
        }
    }

    /// The bytes of a message that is written in the text format.
    fn message(&self, message: &str, settings: &[Setting]) -> Result<Vec<u8>, Fault> {
        let mut bytes = Vec::new();
        for Setting { path, value } in settings {
            let key = &path[0];
            if key.name.text.contains('/') {
                bytes.extend(self.any(message, &key.name, value)?);
                continue;
            }
            match self.field(message, parent_scope(message), key) {
                Ok(field) => bytes.extend(self.record(field, value)?),
                // The text format passes over the names of removed fields.
                Err(_) if self.is_reserved(message, &key.name.text) => {}
                Err(fault) => return Err(fault),
            }
        }
        Ok(bytes)
    }

    fn is_reserved(&self, message: &str, name: &str) -> bool {
        let Some(Symbol::Message(message)) = self.get(message) else { return false };
        message.reserved.sorted_names.binary_search_by(|reserved| reserved.as_str().cmp(name)).is_ok()
    }

    /// `[host/a.Type] { ... }`
    fn any(&self, message: &str, url: &Name, value: &Value) -> Result<Vec<u8>, Fault> {
        let type_name = url.text.rsplit('/').next().unwrap_or_default();
        match (message, self.get(type_name), &value.literal) {
            ("google.protobuf.Any", Some(Symbol::Message(_)), Literal::Message(settings)) => {
                let payload = self.message(type_name, settings)?;
                Ok([length_delimited(1, url.text.as_bytes()), length_delimited(2, &payload)].concat())
            }
            _ => fault(url.offset, format!("`{message}` cannot hold `{}`", url.text)),
        }
    }
}

fn parent_scope(full_name: &str) -> &str {
    full_name.rsplit_once('.').map_or("", |(scope, _)| scope)
}

fn has_type(field: &Field, full_name: &str) -> bool {
    matches!(&field.field_type, FieldType::Named(name) | FieldType::Group(name) if name.resolved() == full_name)
}

fn scalar_constant(scalar: Type, value: &Value) -> Option<Constant> {
    // The text format has more spellings for a bool than a default has.
    match (scalar, &value.literal) {
        (Type::TYPE_BOOL, _) if value.is_negative => None,
        (Type::TYPE_BOOL, Literal::Integer(number @ 0..=1)) => Some(Constant::Number(*number)),
        (Type::TYPE_BOOL, Literal::Word(word)) if word == "True" || word == "t" => Some(Constant::Number(1)),
        (Type::TYPE_BOOL, Literal::Word(word)) if word == "False" || word == "f" => Some(Constant::Number(0)),
        _ => Constant::parse(&values::text(scalar, value)?, scalar_kind(Some(scalar))?, None),
    }
}

fn tag(number: i32, wire_type: u32) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_varint(((number as u64) << 3) | u64::from(wire_type), &mut bytes);
    bytes
}

fn length_delimited(number: i32, payload: &[u8]) -> Vec<u8> {
    let mut bytes = tag(number, LENGTH);
    encode_varint(payload.len() as u64, &mut bytes);
    bytes.extend(payload);
    bytes
}

/// The record of a field whose value is a message.
fn nested(field: &Field, payload: &[u8]) -> Vec<u8> {
    if field.is_delimited {
        [&tag(field.number, START_GROUP), payload, &tag(field.number, END_GROUP)].concat()
    } else {
        length_delimited(field.number, payload)
    }
}
