//! The syntax tree of a `.proto` file. Each `offset` is a byte of its text, for errors.

use std::sync::OnceLock;

use buffa_descriptor::generated::descriptor::SymbolVisibility;
use buffa_descriptor::generated::descriptor::field_descriptor_proto::{Label, Type};

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(super) enum Syntax {
    #[default]
    Proto2,
    Proto3,
    Edition2023,
    Edition2024,
}

impl Syntax {
    pub fn is_edition(self) -> bool {
        self >= Self::Edition2023
    }
}

#[derive(Clone, Default)]
pub(super) struct Name {
    pub text: String,
    pub offset: usize,
}

#[derive(Default)]
pub(super) struct File {
    pub syntax: Syntax,
    /// Empty if there is none.
    pub package: Name,
    pub imports: Vec<Import>,
    pub options: Vec<Setting>,
    pub declarations: Declarations,
    pub services: Vec<Service>,
}

pub(super) struct Import {
    pub name: Name,
    pub kind: ImportKind,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ImportKind {
    Plain,
    Public,
    Weak,
    Option,
}

/// What both a file and a message can hold.
#[derive(Default)]
pub(super) struct Declarations {
    /// With those that groups and maps stand for, in the order of the text.
    pub messages: Vec<Message>,
    pub enums: Vec<Enum>,
    pub extensions: Vec<Field>,
}

#[derive(Default)]
pub(super) struct Message {
    pub name: Name,
    pub visibility: Option<SymbolVisibility>,
    pub is_map_entry: bool,
    pub fields: Vec<Field>,
    pub oneofs: Vec<Oneof>,
    pub declarations: Declarations,
    pub extension_ranges: Vec<(Range, Vec<Setting>)>,
    /// The same ranges, sorted.
    pub extension_numbers: Vec<Range>,
    pub reserved: Reserved,
    pub options: Vec<Setting>,
}

pub(super) struct Field {
    pub name: Name,
    pub label: Option<Label>,
    pub field_type: FieldType,
    pub is_map: bool,
    /// Whether a message value is written as a group. Options need this before features are resolved.
    pub is_delimited: bool,
    pub number: i32,
    pub oneof: Option<usize>,
    pub extendee: Option<Reference>,
    pub default: Option<Value>,
    pub json_name: Option<String>,
    pub options: Vec<Setting>,
}

pub(super) enum FieldType {
    Scalar(Type),
    /// A message or an enum.
    Named(Reference),
    Group(Reference),
}

/// The use of a type's name.
pub(super) struct Reference {
    pub name: Name,
    /// With no leading dot. Set when the file's names are resolved.
    pub full_name: OnceLock<String>,
}

impl Reference {
    pub fn new(name: Name) -> Self {
        Self { name, full_name: OnceLock::new() }
    }

    pub fn resolved(&self) -> &str {
        self.full_name.get().map_or("", String::as_str)
    }
}

pub(super) struct Oneof {
    pub name: Name,
    pub options: Vec<Setting>,
}

/// Both ends are in the range.
#[derive(Clone, Copy)]
pub(super) struct Range {
    pub first: i32,
    pub last: i32,
    pub offset: usize,
}

#[derive(Default)]
pub(super) struct Reserved {
    pub ranges: Vec<Range>,
    /// In the order of the text.
    pub names: Vec<String>,
    pub sorted_names: Vec<String>,
}

impl Reserved {
    /// To be called when all names are in.
    pub fn sort_names(&mut self) {
        self.sorted_names = self.names.clone();
        self.sorted_names.sort();
    }
}

#[derive(Default)]
pub(super) struct Enum {
    pub name: Name,
    pub visibility: Option<SymbolVisibility>,
    pub values: Vec<EnumValue>,
    pub reserved: Reserved,
    pub options: Vec<Setting>,
}

pub(super) struct EnumValue {
    pub name: Name,
    pub number: i32,
    pub options: Vec<Setting>,
}

pub(super) struct Service {
    pub name: Name,
    pub methods: Vec<Method>,
    pub options: Vec<Setting>,
}

pub(super) struct Method {
    pub name: Name,
    pub input: Reference,
    pub output: Reference,
    pub streams_input: bool,
    pub streams_output: bool,
    pub options: Vec<Setting>,
}

/// An option with its value, or one field of an option's value.
#[derive(Clone)]
pub(super) struct Setting {
    /// Never empty. `(a.b).c` has two keys.
    pub path: Vec<Key>,
    pub value: Value,
}

impl Setting {
    /// The word that this option gives to a feature, as `features.name = WORD` or `features = { name: WORD }`.
    pub fn feature(&self, name: &str) -> Option<&str> {
        let value = match (&self.path[1..], &self.value.literal) {
            _ if !self.is("features") => return None,
            ([key], _) if key.name.text == name => &self.value,
            ([], Literal::Message(settings)) => &settings.iter().find(|setting| setting.is(name))?.value,
            _ => return None,
        };
        if let Literal::Word(word) = &value.literal { Some(word) } else { None }
    }

    /// Whether the path starts with this field of descriptor.proto.
    pub fn is(&self, name: &str) -> bool {
        !self.path[0].is_extension && self.path[0].name.text == name
    }
}

#[derive(Clone)]
pub(super) struct Key {
    pub name: Name,
    /// Whether it is in brackets or parentheses, as an extension's name and the URL of an `Any` are.
    pub is_extension: bool,
}

#[derive(Clone)]
pub(super) struct Value {
    pub literal: Literal,
    pub is_negative: bool,
    pub offset: usize,
}

#[derive(Clone)]
pub(super) enum Literal {
    Word(String),
    Integer(u64),
    Float(f64),
    String(Vec<u8>),
    Message(Vec<Setting>),
}
