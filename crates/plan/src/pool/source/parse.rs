//! Tokens to a syntax tree. Groups and maps become the messages that they stand for.

use buffa_descriptor::generated::descriptor::SymbolVisibility;
use buffa_descriptor::generated::descriptor::field_descriptor_proto::{Label, Type};

use super::text::Text;
use super::tokens::{TokenKind, Tokens};
use super::tree::{
    Declarations, Enum, EnumValue, Field, FieldType, File, Import, ImportKind, Literal, Message, Method, Name, Oneof,
    Range, Reference, Reserved, Service, Setting, Syntax, Value,
};
use super::{Fault, camel_case, check_length, fault, parse_options};
use crate::MAX_FIELD_NUMBER;
use crate::budget::Budget;

/// How deep declarations of messages may nest. Protobuf's parsers read a descriptor set to a depth of 100.
const MOST_LEVELS: usize = 90;
/// The most ranges in an `extensions` statement with options, since each range gets a copy of them.
const MOST_RANGES_WITH_OPTIONS: usize = 100;

pub(super) fn file(text: &Text, budget: &mut Budget) -> Result<File, Fault> {
    Parser { tokens: Tokens::new(text, budget)?, syntax: Syntax::Proto2, level: 0 }.file()
}

struct Parser<'a> {
    tokens: Tokens<'a>,
    syntax: Syntax,
    /// The number of messages that are open.
    level: usize,
}

/// Where a field is declared.
#[derive(Clone, Copy)]
enum Place<'a> {
    Message,
    Oneof(usize),
    Extend(&'a Name),
}

impl Parser<'_> {
    fn file(mut self) -> Result<File, Fault> {
        self.syntax = self.syntax()?;
        let mut file = File { syntax: self.syntax, ..File::default() };
        while self.tokens.next.kind != TokenKind::End {
            if self.tokens.take(";")? || self.declaration(&mut file.declarations)? {
                continue;
            }
            let offset = self.tokens.next.offset;
            match self.tokens.next.text {
                "import" => file.imports.push(self.import()?),
                "option" => file.options.push(parse_options::statement(&mut self.tokens)?),
                "service" => file.services.push(self.service()?),
                "package" if !file.package.text.is_empty() => return fault(offset, "the file already has a package"),
                "package" => {
                    self.tokens.advance()?;
                    file.package = self.tokens.dotted_name("the package's name")?;
                    self.tokens.expect(";")?;
                }
                word @ ("syntax" | "edition") => return fault(offset, format!("`{word}` must be the first statement")),
                _ => return self.tokens.expected("a statement such as `message`"),
            }
        }
        if self.syntax.is_edition() {
            mark_delimited(&mut file.declarations, asks_for_delimited(&file.options).unwrap_or(false));
        }
        Ok(file)
    }

    fn syntax(&mut self) -> Result<Syntax, Fault> {
        let keyword = self.tokens.next.text;
        if !self.tokens.take("syntax")? && !self.tokens.take("edition")? {
            return Ok(Syntax::Proto2);
        }
        self.tokens.expect("=")?;
        let name = self.quoted_name("a string")?;
        self.tokens.expect(";")?;
        match (keyword, name.text.as_str()) {
            ("syntax", "proto2") => Ok(Syntax::Proto2),
            ("syntax", "proto3") => Ok(Syntax::Proto3),
            ("edition", "2023") => Ok(Syntax::Edition2023),
            ("edition", "2024") => Ok(Syntax::Edition2024),
            ("syntax", other) => fault(name.offset, format!("the syntax is \"{other}\", not \"proto2\" or \"proto3\"")),
            (_, other) => fault(name.offset, format!("the edition is \"{other}\", not \"2023\" or \"2024\"")),
        }
    }

    fn quoted_name(&mut self, what: &str) -> Result<Name, Fault> {
        let offset = self.tokens.next.offset;
        let bytes = self.tokens.string(what)?;
        Ok(Name { text: String::from_utf8_lossy(&bytes).into_owned(), offset })
    }

    fn import(&mut self) -> Result<Import, Fault> {
        self.tokens.expect("import")?;
        let kind = match self.tokens.next.text {
            "public" => ImportKind::Public,
            "weak" => ImportKind::Weak,
            "option" if self.syntax >= Syntax::Edition2024 => ImportKind::Option,
            _ => ImportKind::Plain,
        };
        if kind != ImportKind::Plain {
            self.tokens.advance()?;
        }
        let name = self.quoted_name("a file's name in quotes")?;
        self.tokens.check_encoding(name.text.as_bytes(), name.offset)?;
        check_length(&name.text, name.offset)?;
        self.tokens.expect(";")?;
        Ok(Import { name, kind })
    }

    /// Whether a block has another statement. Takes empty statements, and the brace that ends the block.
    fn has_statement(&mut self) -> Result<bool, Fault> {
        while self.tokens.take(";")? {}
        if self.tokens.next.kind == TokenKind::End {
            return self.tokens.expected("`}`");
        }
        Ok(!self.tokens.take("}")?)
    }

    /// Reads a `message`, `enum` or `extend`, if one is next.
    fn declaration(&mut self, declarations: &mut Declarations) -> Result<bool, Fault> {
        let visibility = self.visibility()?;
        if self.tokens.take("message")? {
            let name = self.tokens.word("the message's name")?;
            declarations.messages.push(Message { visibility, ..self.message(name)? });
        } else if self.tokens.take("enum")? {
            declarations.enums.push(Enum { visibility, ..self.enumeration()? });
        } else if self.tokens.take("extend")? {
            let extendee = self.tokens.type_name("a message's name")?;
            check_length(&extendee.text, extendee.offset)?;
            self.tokens.expect("{")?;
            while self.has_statement()? {
                declarations.extensions.push(self.field(Place::Extend(&extendee), &mut declarations.messages)?);
            }
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn visibility(&mut self) -> Result<Option<SymbolVisibility>, Fault> {
        let visibility = match self.tokens.next.text {
            "export" => SymbolVisibility::VISIBILITY_EXPORT,
            "local" => SymbolVisibility::VISIBILITY_LOCAL,
            _ => return Ok(None),
        };
        if self.syntax < Syntax::Edition2024 || !matches!(self.tokens.second()?.text, "message" | "enum") {
            return Ok(None);
        }
        self.tokens.advance()?;
        Ok(Some(visibility))
    }

    /// The body of a message or group.
    fn message(&mut self, name: Name) -> Result<Message, Fault> {
        self.level += 1;
        if self.level > MOST_LEVELS {
            return fault(name.offset, format!("messages are declared more than {MOST_LEVELS} levels deep"));
        }
        let mut message = Message { name, ..Message::default() };
        self.tokens.expect("{")?;
        while self.has_statement()? {
            if self.declaration(&mut message.declarations)? {
                continue;
            }
            match self.tokens.next.text {
                "option" => message.options.push(parse_options::statement(&mut self.tokens)?),
                "oneof" => self.oneof(&mut message)?,
                "extensions" => self.extension_ranges(&mut message)?,
                "reserved" => self.reserved(&mut message.reserved)?,
                _ => message.fields.push(self.field(Place::Message, &mut message.declarations.messages)?),
            }
        }
        self.level -= 1;
        message.reserved.sort_names();
        settle_ranges(&mut message);
        Ok(message)
    }

    fn oneof(&mut self, message: &mut Message) -> Result<(), Fault> {
        self.tokens.expect("oneof")?;
        let mut oneof = Oneof { name: self.tokens.word("the oneof's name")?, options: Vec::new() };
        let (place, fields_before) = (Place::Oneof(message.oneofs.len()), message.fields.len());
        self.tokens.expect("{")?;
        while self.has_statement()? {
            if self.tokens.is_at("option") {
                oneof.options.push(parse_options::statement(&mut self.tokens)?);
            } else {
                message.fields.push(self.field(place, &mut message.declarations.messages)?);
            }
        }
        if message.fields.len() == fields_before {
            return fault(oneof.name.offset, "a oneof needs a field");
        }
        message.oneofs.push(oneof);
        Ok(())
    }

    /// The message of a group or map goes to `messages`.
    fn field(&mut self, place: Place, messages: &mut Vec<Message>) -> Result<Field, Fault> {
        let offset = self.tokens.next.offset;
        let label = self.label(place)?;
        if self.tokens.is_at("map") && self.tokens.second()?.text == "<" {
            if label.is_some() || !matches!(place, Place::Message) {
                return fault(offset, "a map cannot have a label, be in a oneof or be an extension");
            }
            return self.map(messages);
        }
        if label.is_none() && self.syntax == Syntax::Proto2 && !matches!(place, Place::Oneof(_)) {
            return self.tokens.expected("`optional`, `required` or `repeated`, since the file is proto2");
        }
        let mut field = if self.tokens.take("group")? {
            self.group(messages)?
        } else {
            let field_type = self.field_type()?;
            let field = self.rest_of_field(field_type)?;
            self.tokens.expect(";")?;
            field
        };
        field.label = label;
        match place {
            Place::Message => {}
            Place::Oneof(index) => field.oneof = Some(index),
            Place::Extend(extendee) => {
                self.tokens.budget.spend(extendee.text.len())?;
                field.extendee = Some(Reference::new(extendee.clone()));
            }
        }
        Ok(field)
    }

    fn label(&mut self, place: Place) -> Result<Option<Label>, Fault> {
        let label = match self.tokens.next.text {
            "optional" => Label::LABEL_OPTIONAL,
            "required" => Label::LABEL_REQUIRED,
            "repeated" => Label::LABEL_REPEATED,
            _ => return Ok(None),
        };
        let offset = self.tokens.advance()?.offset;
        match (label, place) {
            (_, Place::Oneof(_)) => fault(offset, "a field of a oneof has no label"),
            (Label::LABEL_REPEATED, _) => Ok(Some(label)),
            _ if self.syntax.is_edition() => fault(offset, "editions use `features.field_presence`, not this label"),
            (Label::LABEL_REQUIRED, Place::Extend(_)) => fault(offset, "an extension cannot be required"),
            (Label::LABEL_REQUIRED, _) if self.syntax == Syntax::Proto3 => fault(offset, "proto3 has no `required`"),
            _ => Ok(Some(label)),
        }
    }

    fn field_type(&mut self) -> Result<FieldType, Fault> {
        let scalar = match self.tokens.next.text {
            "double" => Type::TYPE_DOUBLE,
            "float" => Type::TYPE_FLOAT,
            "int32" => Type::TYPE_INT32,
            "int64" => Type::TYPE_INT64,
            "uint32" => Type::TYPE_UINT32,
            "uint64" => Type::TYPE_UINT64,
            "sint32" => Type::TYPE_SINT32,
            "sint64" => Type::TYPE_SINT64,
            "fixed32" => Type::TYPE_FIXED32,
            "fixed64" => Type::TYPE_FIXED64,
            "sfixed32" => Type::TYPE_SFIXED32,
            "sfixed64" => Type::TYPE_SFIXED64,
            "bool" => Type::TYPE_BOOL,
            "string" => Type::TYPE_STRING,
            "bytes" => Type::TYPE_BYTES,
            _ => return Ok(FieldType::Named(Reference::new(self.tokens.type_name("a type")?))),
        };
        self.tokens.advance()?;
        Ok(FieldType::Scalar(scalar))
    }

    /// `name = number [options]`
    fn rest_of_field(&mut self, field_type: FieldType) -> Result<Field, Fault> {
        let name = self.tokens.word("the field's name")?;
        self.tokens.expect("=")?;
        let mut field = plain_field(name, field_type, self.tokens.int32("the field's number")?);
        for option in parse_options::list(&mut self.tokens)? {
            let offset = option.value.offset;
            // These two are written like options, but are parts of the field.
            if option.path.len() > 1 || !(option.is("default") || option.is("json_name")) {
                field.options.push(option);
                continue;
            }
            if let Literal::String(bytes) = &option.value.literal {
                self.tokens.check_encoding(bytes, offset)?;
            }
            let is_second = if option.is("default") {
                field.default.replace(option.value).is_some()
            } else if let Literal::String(bytes) = &option.value.literal {
                field.json_name.replace(String::from_utf8_lossy(bytes).into_owned()).is_some()
            } else {
                return fault(offset, "`json_name` takes a string");
            };
            if is_second {
                return fault(offset, "this option is already set");
            }
        }
        Ok(field)
    }

    fn group(&mut self, messages: &mut Vec<Message>) -> Result<Field, Fault> {
        let name = Name { text: self.tokens.next.text.to_owned(), offset: self.tokens.next.offset };
        if self.syntax != Syntax::Proto2 {
            return fault(name.offset, "only proto2 has groups");
        }
        if !name.text.starts_with(|first: char| first.is_ascii_uppercase()) {
            return self.tokens.expected("the group's name, which starts with a capital");
        }
        let mut field = self.rest_of_field(FieldType::Group(Reference::new(name.clone())))?;
        field.is_delimited = true;
        field.name.text.make_ascii_lowercase();
        messages.push(self.message(name)?);
        Ok(field)
    }

    fn map(&mut self, messages: &mut Vec<Message>) -> Result<Field, Fault> {
        self.tokens.expect("map")?;
        self.tokens.expect("<")?;
        let offset = self.tokens.next.offset;
        let key_type = self.field_type()?;
        if matches!(
            key_type,
            FieldType::Named(_) | FieldType::Scalar(Type::TYPE_FLOAT | Type::TYPE_DOUBLE | Type::TYPE_BYTES)
        ) {
            return fault(offset, "a map's key must be an integer, a bool or a string");
        }
        self.tokens.expect(",")?;
        let value_type = self.field_type()?;
        self.tokens.expect(">")?;
        let offset = self.tokens.next.offset;
        let name = Name { text: camel_case(self.tokens.next.text, true) + "Entry", offset };
        let field = self.rest_of_field(FieldType::Named(Reference::new(name.clone())))?;
        self.tokens.expect(";")?;

        let features: Vec<Setting> = field.options.iter().filter(|option| option.is("features")).cloned().collect();
        let member = |text: &str, field_type, number| Field {
            options: features.clone(),
            ..plain_field(Name { text: text.into(), offset }, field_type, number)
        };
        let fields = vec![member("key", key_type, 1), member("value", value_type, 2)];
        messages.push(Message { name, fields, is_map_entry: true, ..Message::default() });
        Ok(Field { label: Some(Label::LABEL_REPEATED), is_map: true, ..field })
    }

    /// `1, 3 to 5, 9 to max`
    fn ranges(&mut self) -> Result<Vec<Range>, Fault> {
        let mut ranges = Vec::new();
        while ranges.is_empty() || self.tokens.take(",")? {
            let offset = self.tokens.next.offset;
            let first = self.tokens.int32("a number")?;
            let mut last = first;
            if self.tokens.take("to")? {
                last = if self.tokens.take("max")? { i32::MAX } else { self.tokens.int32("a number or `max`")? };
            }
            ranges.push(Range { first, last, offset });
        }
        Ok(ranges)
    }

    fn extension_ranges(&mut self, message: &mut Message) -> Result<(), Fault> {
        let offset = self.tokens.advance()?.offset;
        if self.syntax == Syntax::Proto3 {
            return fault(offset, "proto3 has no extension ranges");
        }
        let ranges = self.ranges()?;
        let budget_before = self.tokens.budget.bytes_left();
        let options_start = self.tokens.next.offset;
        let options = parse_options::list(&mut self.tokens)?;
        if !options.is_empty() && ranges.len() > MOST_RANGES_WITH_OPTIONS {
            return fault(offset, format!("more than {MOST_RANGES_WITH_OPTIONS} ranges share these options"));
        }
        let for_tokens = budget_before - self.tokens.budget.bytes_left();
        let for_text = 4 * (self.tokens.next.offset - options_start);
        self.tokens.budget.spend((for_tokens + for_text) * (ranges.len() - 1))?;
        message.extension_ranges.extend(ranges.into_iter().map(|range| (range, options.clone())));
        self.tokens.expect(";")
    }

    fn reserved(&mut self, reserved: &mut Reserved) -> Result<(), Fault> {
        self.tokens.expect("reserved")?;
        if !matches!(self.tokens.next.kind, TokenKind::Word | TokenKind::String) {
            reserved.ranges.extend(self.ranges()?);
            return self.tokens.expect(";");
        }
        loop {
            let name = if self.syntax.is_edition() {
                self.tokens.word("a name without quotes, since the file uses editions")?
            } else {
                self.quoted_name("a name in quotes")?
            };
            reserved.names.push(name.text);
            if !self.tokens.take(",")? {
                return self.tokens.expect(";");
            }
        }
    }

    fn enumeration(&mut self) -> Result<Enum, Fault> {
        let mut enumeration = Enum { name: self.tokens.word("the enum's name")?, ..Enum::default() };
        self.tokens.expect("{")?;
        while self.has_statement()? {
            match self.tokens.next.text {
                "option" => enumeration.options.push(parse_options::statement(&mut self.tokens)?),
                "reserved" => self.reserved(&mut enumeration.reserved)?,
                _ => {
                    let name = self.tokens.word("a value's name")?;
                    self.tokens.expect("=")?;
                    let number = self.tokens.int32("the value's number")?;
                    let options = parse_options::list(&mut self.tokens)?;
                    self.tokens.expect(";")?;
                    enumeration.values.push(EnumValue { name, number, options });
                }
            }
        }
        enumeration.reserved.sort_names();
        Ok(enumeration)
    }

    fn service(&mut self) -> Result<Service, Fault> {
        self.tokens.expect("service")?;
        let name = self.tokens.word("the service's name")?;
        let mut service = Service { name, methods: Vec::new(), options: Vec::new() };
        self.tokens.expect("{")?;
        while self.has_statement()? {
            if self.tokens.is_at("option") {
                service.options.push(parse_options::statement(&mut self.tokens)?);
            } else {
                service.methods.push(self.method()?);
            }
        }
        Ok(service)
    }

    fn method(&mut self) -> Result<Method, Fault> {
        self.tokens.expect("rpc")?;
        let name = self.tokens.word("the method's name")?;
        let (streams_input, input) = self.method_type()?;
        self.tokens.expect("returns")?;
        let (streams_output, output) = self.method_type()?;
        let mut options = Vec::new();
        if self.tokens.take("{")? {
            while self.has_statement()? {
                options.push(parse_options::statement(&mut self.tokens)?);
            }
        } else {
            self.tokens.expect(";")?;
        }
        Ok(Method { name, input, output, streams_input, streams_output, options })
    }

    /// `(Type)` or `(stream Type)`
    fn method_type(&mut self) -> Result<(bool, Reference), Fault> {
        self.tokens.expect("(")?;
        let is_stream = self.tokens.take("stream")?;
        let name = self.tokens.type_name("a message's name")?;
        self.tokens.expect(")")?;
        Ok((is_stream, Reference::new(name)))
    }
}

fn plain_field(name: Name, field_type: FieldType, number: i32) -> Field {
    let options = Vec::new();
    Field {
        name,
        label: None,
        field_type,
        is_map: false,
        is_delimited: false,
        number,
        oneof: None,
        extendee: None,
        default: None,
        json_name: None,
        options,
    }
}

fn asks_for_delimited(options: &[Setting]) -> Option<bool> {
    options.iter().find_map(|option| option.feature("message_encoding")).map(|word| word == "DELIMITED")
}

/// Applies `features.message_encoding`, which a file or a field can set. Maps are never delimited.
fn mark_delimited(declarations: &mut Declarations, by_default: bool) {
    let mark = |field: &mut Field| {
        field.is_delimited = !field.is_map && asks_for_delimited(&field.options).unwrap_or(by_default);
    };
    declarations.extensions.iter_mut().for_each(mark);
    for message in declarations.messages.iter_mut().filter(|message| !message.is_map_entry) {
        message.fields.iter_mut().for_each(mark);
        mark_delimited(&mut message.declarations, by_default);
    }
}

/// Gives `max` its number, which depends on an option that may come after it.
fn settle_ranges(message: &mut Message) {
    let is_true = |value: &Value| matches!(&value.literal, Literal::Word(word) if word == "true");
    let is_set = message.options.iter().any(|option| option.is("message_set_wire_format") && is_true(&option.value));
    let max = if is_set { i32::MAX - 1 } else { MAX_FIELD_NUMBER as i32 };
    for range in message.extension_ranges.iter_mut().map(|(range, _)| range).chain(&mut message.reserved.ranges) {
        if range.last == i32::MAX {
            range.last = max;
        }
    }
    message.extension_numbers = message.extension_ranges.iter().map(|(range, _)| *range).collect();
    message.extension_numbers.sort_by_key(|range| range.first);
}
