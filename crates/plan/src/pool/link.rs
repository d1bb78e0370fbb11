//! A descriptor set to a [`Pool`]. Nothing in the set is trusted.

use std::collections::{HashMap, HashSet};

use buffa::DecodeError;
use buffa::editions::{
    EnumType as Openness, FieldPresence, MessageEncoding, RepeatedFieldEncoding, ResolvedFeatures, Utf8Validation,
};
use buffa_descriptor::features;
use buffa_descriptor::generated::descriptor::field_descriptor_proto::{Label, Type};
use buffa_descriptor::generated::descriptor::{
    DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorProto, FileDescriptorSet,
};

use super::java_features::JavaFeatures;
use super::stored::{buf_image, repair};
use super::{Constant, EnumType, FieldType, Kind, MessageType, Pool, source};
use crate::budget::Budget;
use crate::{MAX_FIELD_NUMBER, PlanError};

/// For a file's name, and for the full name of a package or a message. Each is copied for all that is declared in it.
pub(super) const LONGEST_NAME: usize = 1024;

/// For the stored bytes of a set, the pool's copy of them, and their strings in the descriptors and in the pool.
pub(super) const BYTES_PER_STORED_BYTE: usize = 4;
/// A list of descriptors may have room for twice its items, and their options and their types in the pool come on top.
const BYTES_PER_DESCRIPTOR_BYTE: usize = 4;
/// The linker keeps the names of a scope this many times for each type that is declared in it.
const COPIES_OF_A_NAME: usize = 4;

const NOT_A_SCHEMA: &str =
    "this is neither a .proto file nor a descriptor set (`protoc --include_imports -o schema.desc`)";

pub(super) fn parse(bytes: &[u8], mut budget: Budget) -> Result<Vec<FileDescriptorProto>, PlanError> {
    const MOST_DESCRIPTOR_BYTES: usize = 1 << 30;
    budget.spend(bytes.len().saturating_mul(BYTES_PER_STORED_BYTE))?;
    let room = budget.bytes_left() / BYTES_PER_DESCRIPTOR_BYTE;
    let options = buffa::DecodeOptions::new().with_element_memory_limit(room.min(MOST_DESCRIPTOR_BYTES));
    let mut decoded = options.decode_from_slice::<FileDescriptorSet>(bytes);
    if matches!(decoded, Err(DecodeError::InvalidUtf8))
        && let Some(repaired) = repair::with_valid_text(bytes)
    {
        decoded = options.decode_from_slice(&repaired);
    }
    match decoded {
        Ok(set) if set.file.is_empty() => Err(PlanError::Schema(NOT_A_SCHEMA.into())),
        Ok(set) => Ok(set.file),
        Err(DecodeError::ElementMemoryLimitExceeded) if room < MOST_DESCRIPTOR_BYTES => Err(PlanError::SchemaOverLimit),
        Err(error @ DecodeError::InvalidUtf8) => {
            Err(PlanError::unreadable(format!("{NOT_A_SCHEMA}, or it has a name that is not UTF-8"), error))
        }
        Err(error) => Err(PlanError::unreadable(NOT_A_SCHEMA.into(), error)),
    }
}

pub(super) fn link(descriptor_set: &[u8], budget: Budget) -> Result<Pool, PlanError> {
    let mut files = parse(descriptor_set, budget)?;
    let imported: HashSet<String> =
        files.iter().flat_map(|file| file.dependency.iter().chain(&file.option_dependency).cloned()).collect();
    let given = files.len();
    let mut lacking: Vec<_> =
        imported.iter().filter(|&name| files.iter().all(|file| name_of(&file.name) != name)).collect();
    lacking.sort();
    for built_in in lacking.into_iter().filter_map(|name| source::well_known(name)) {
        files.extend(parse(&built_in, budget)?);
    }
    let mut linker = Linker {
        pool: Pool::default(),
        symbols: HashMap::new(),
        bodies: Vec::new(),
        extensions: Vec::new(),
        budget: budget.half(),
    };
    // Concatenated sets repeat the files that they share.
    let mut seen = HashSet::new();
    for (index, file) in files.iter().enumerate().filter(|(_, file)| file.name.is_none() || seen.insert(&file.name)) {
        let is_import = buf_image::is_import(file) == Some(true) || imported.contains(name_of(&file.name));
        let scope = Scope {
            file,
            in_main_file: index < given && !is_import,
            name: name_of(&file.package).to_owned(),
            indexes: Vec::new(),
            features: features::for_file(file),
            java: JavaFeatures::of_file(file),
        };
        if file.syntax.as_deref() == Some("editions") {
            linker.pool.edition_file.get_or_insert_with(|| name_of(&file.name).to_owned());
        }
        linker.declare(&scope, &file.message_type, &file.enum_type, &file.extension)?;
    }
    linker.finish()
}

fn name_of(name: &Option<String>) -> &str {
    name.as_deref().unwrap_or_default()
}

/// A file or message in which things are declared.
#[derive(Clone)]
struct Scope<'a> {
    file: &'a FileDescriptorProto,
    in_main_file: bool,
    name: String,
    indexes: Vec<u32>,
    features: ResolvedFeatures,
    java: JavaFeatures,
}

impl Scope<'_> {
    fn qualify(&self, name: &Option<String>) -> String {
        if self.name.is_empty() { name_of(name).to_owned() } else { format!("{}.{}", self.name, name_of(name)) }
    }
}

#[derive(Clone, Copy)]
enum Symbol {
    Message(usize),
    Enum(usize),
}

struct Linker<'a> {
    pool: Pool,
    symbols: HashMap<String, Symbol>,
    /// For each message of the pool.
    bodies: Vec<(Scope<'a>, &'a DescriptorProto)>,
    extensions: Vec<(Scope<'a>, &'a FieldDescriptorProto)>,
    /// For the copies of names, which the size of the descriptors does not bound.
    budget: Budget,
}

impl<'a> Linker<'a> {
    fn declare(
        &mut self,
        scope: &Scope<'a>,
        messages: &'a [DescriptorProto],
        enums: &'a [EnumDescriptorProto],
        extensions: &'a [FieldDescriptorProto],
    ) -> Result<(), PlanError> {
        if let Some(long) = [&scope.name, name_of(&scope.file.name)].iter().find(|name| name.len() > LONGEST_NAME) {
            return Err(PlanError::Schema(format!("the name {long:.40}... has more than {LONGEST_NAME} bytes")));
        }
        let declared = messages.len() + enums.len() + extensions.len();
        self.budget.spend(declared * (scope.name.len() + name_of(&scope.file.name).len()) * COPIES_OF_A_NAME)?;
        self.extensions.extend(extensions.iter().map(|field| (scope.clone(), field)));
        for proto in enums {
            let name = scope.qualify(&proto.name);
            if proto.value.is_empty() {
                return Err(PlanError::Schema(format!("enum {name} has no values")));
            }
            self.define(&name, Symbol::Enum(self.pool.enums.len()))?;
            let features = features::resolve_child(&scope.features, features::enum_features(proto));
            let values = proto.value.iter().map(|value| (value.number.unwrap_or(0), name_of(&value.name).to_owned()));
            self.pool.enums.push(EnumType {
                name,
                values: values.collect(),
                closed: features.enum_type == Openness::Closed,
            });
        }
        for (index, proto) in messages.iter().enumerate() {
            let inner = Scope {
                name: scope.qualify(&proto.name),
                indexes: [&scope.indexes[..], &[index as u32]].concat(),
                features: features::resolve_child(&scope.features, features::message_features(proto)),
                java: scope.java.with(features::message_features(proto)),
                ..scope.clone()
            };
            self.define(&inner.name, Symbol::Message(self.pool.messages.len()))?;
            self.pool.messages.push(MessageType {
                name: inner.name.clone(),
                file: name_of(&scope.file.name).to_owned(),
                in_main_file: scope.in_main_file,
                indexes: inner.indexes.clone(),
                fields: Vec::new(),
                ambiguous_numbers: Vec::new(),
                oneofs: proto.oneof_decl.len(),
                is_map_entry: proto.options.map_entry == Some(true),
                is_message_set: proto.options.message_set_wire_format == Some(true),
            });
            self.bodies.push((inner.clone(), proto));
            self.declare(&inner, &proto.nested_type, &proto.enum_type, &proto.extension)?;
        }
        Ok(())
    }

    fn define(&mut self, name: &str, symbol: Symbol) -> Result<(), PlanError> {
        match self.symbols.insert(name.to_owned(), symbol) {
            None => Ok(()),
            Some(_) => Err(PlanError::Schema(format!("{name} is defined twice"))),
        }
    }

    /// Looks `name` up from the innermost scope outward, unless it starts with a dot.
    fn resolve(&self, scope: &Scope, name: &str) -> Option<Symbol> {
        let Some(absolute) = name.strip_prefix('.') else {
            let prefixes = std::iter::successors(Some(scope.name.as_str()), |inner| Some(inner.rsplit_once('.')?.0));
            let mut candidates = prefixes.map(|prefix| format!("{prefix}.{name}")).chain([name.to_owned()]);
            return candidates.find_map(|candidate| self.symbols.get(&candidate).copied());
        };
        self.symbols.get(absolute).copied()
    }

    fn finish(mut self) -> Result<Pool, PlanError> {
        for (id, (scope, proto)) in self.bodies.iter().enumerate() {
            let fields = proto.field.iter().map(|field| self.field(scope, field, Some(proto)));
            self.pool.messages[id].fields = fields.collect::<Result<_, _>>()?;
        }
        self.extensions.sort_by_key(|(_, field)| field.number);
        for (scope, proto) in &self.extensions {
            // An extension of a message that the set lacks cannot occur in any row.
            if let Some(Symbol::Message(id)) = self.resolve(scope, name_of(&proto.extendee)) {
                // The items of a MessageSet may have numbers that no tag can hold.
                if self.pool.messages[id].is_message_set && proto.number > Some(MAX_FIELD_NUMBER as i32) {
                    continue;
                }
                let field = self.field(scope, proto, None)?;
                self.pool.messages[id].fields.push(field);
            }
        }
        for id in 0..self.pool.messages.len() {
            if self.pool.messages[id].is_map_entry {
                self.pool.messages[id].fields.sort_by_key(|field| field.number);
            }
            remove_ambiguous_extensions(&mut self.pool.messages[id]);
            validate(&self.pool.messages[id])?;
        }
        Ok(self.pool)
    }

    /// `message` is `None` for an extension.
    fn field(
        &self,
        scope: &Scope,
        proto: &FieldDescriptorProto,
        message: Option<&DescriptorProto>,
    ) -> Result<FieldType, PlanError> {
        let invalid = |why: String| PlanError::Schema(format!("field {} {why}", scope.qualify(&proto.name)));
        let number = proto.number.and_then(|number| u32::try_from(number).ok());
        let number = number.filter(|number| (1..=MAX_FIELD_NUMBER).contains(number));
        let number = number.ok_or_else(|| invalid("has no valid number".into()))?;
        let repeated = proto.label == Some(Label::LABEL_REPEATED);
        let oneof = proto.oneof_index.map(|index| index as usize);
        let (mut features, mut java) = (scope.features, scope.java);
        if let Some(index) = oneof {
            let oneof = message.and_then(|message| message.oneof_decl.get(index)).filter(|_| !repeated);
            let oneof = oneof.ok_or_else(|| invalid("is in an invalid oneof".into()))?;
            features = features::resolve_child(&features, features::oneof_features(oneof));
            java = java.with(features::oneof_features(oneof));
        }
        features = features::resolve_child(&features, features::field_features(proto));
        java = java.with(features::field_features(proto));

        let in_map = message.is_some_and(|message| message.options.map_entry == Some(true));
        let (kind, target) = match (scalar_kind(proto.r#type), self.resolve(scope, name_of(&proto.type_name))) {
            (Some(kind), _) => (kind, 0),
            (None, Some(Symbol::Enum(id))) => (Kind::Enum, id),
            (None, Some(Symbol::Message(id))) => {
                let is_map = self.pool.messages[id].is_map_entry;
                let delimited = features.message_encoding == MessageEncoding::Delimited && !is_map && !in_map;
                (if delimited || proto.r#type == Some(Type::TYPE_GROUP) { Kind::Group } else { Kind::Message }, id)
            }
            (None, None) if proto.type_name.is_none() => return Err(invalid("has no valid type".into())),
            (None, None) => {
                let name = name_of(&proto.type_name).trim_start_matches('.');
                return Err(invalid(format!(
                    "has type `{name}`, which the set lacks. Make it with `protoc --include_imports`."
                )));
            }
        };
        let enumeration = (kind == Kind::Enum).then(|| &self.pool.enums[target]);
        let mut default = None;
        if let Some(text) = &proto.default_value {
            let parsed = Constant::parse(text, kind, enumeration);
            default = Some(parsed.ok_or_else(|| invalid(format!("has the invalid default `{text}`")))?);
        }
        let can_be_implicit = message.is_some() && oneof.is_none() && !matches!(kind, Kind::Message | Kind::Group);
        let verify_utf8 = features.utf8_validation == Utf8Validation::Verify;
        Ok(FieldType {
            name: name_of(&proto.name).to_owned(),
            extension: message.is_none().then(|| scope.qualify(&proto.name)),
            number,
            kind,
            target,
            repeated,
            required: !repeated
                && !in_map
                && (proto.label == Some(Label::LABEL_REQUIRED)
                    || features.field_presence == FieldPresence::LegacyRequired),
            packed: repeated
                && kind.is_packable()
                && proto.options.packed.unwrap_or(features.repeated_field_encoding == RepeatedFieldEncoding::Packed),
            implicit: !repeated && can_be_implicit && features.field_presence == FieldPresence::Implicit,
            oneof: oneof.filter(|_| proto.proto3_optional != Some(true)),
            default,
            verify_utf8,
            java_verify_utf8: verify_utf8 || in_map || java.verifies_utf8,
            // protobuf-java passes this feature over in a file that imports nothing, or only options.
            java_closed_enum: java.legacy_closed_enum && !scope.file.dependency.is_empty(),
        })
    }
}

/// The message's extensions are in order of their numbers.
fn remove_ambiguous_extensions(message: &mut MessageType) {
    for pair in message.fields.windows(2) {
        if pair[0].extension.is_some() && pair[0].number == pair[1].number {
            message.ambiguous_numbers.push(pair[0].number);
        }
    }
    let ambiguous = &message.ambiguous_numbers;
    message.fields.retain(|field| field.extension.is_none() || ambiguous.binary_search(&field.number).is_err());
}

fn validate(message: &MessageType) -> Result<(), PlanError> {
    let (mut numbers, mut names) = (HashSet::new(), HashSet::new());
    for field in &message.fields {
        if !numbers.insert(field.number) || !names.insert((&field.name, &field.extension)) {
            let (message, name, number) = (&message.name, &field.name, field.number);
            return Err(PlanError::Schema(format!(
                "{message} has two fields with the name or number of {name} = {number}"
            )));
        }
    }
    let is_entry = |key: &FieldType, value: &FieldType| {
        let valid_key = !matches!(key.kind, Kind::Message | Kind::Group | Kind::Enum | Kind::Float | Kind::Double);
        let plain = |field: &FieldType| !field.repeated && field.oneof.is_none();
        (key.number, value.number) == (1, 2) && valid_key && plain(key) && plain(value)
    };
    if message.is_map_entry && !matches!(&message.fields[..], [key, value] if is_entry(key, value)) {
        return Err(PlanError::Schema(format!("{} is marked as a map entry, but is not one", message.name)));
    }
    Ok(())
}

pub(super) fn scalar_kind(declared: Option<Type>) -> Option<Kind> {
    Some(match declared? {
        Type::TYPE_DOUBLE => Kind::Double,
        Type::TYPE_FLOAT => Kind::Float,
        Type::TYPE_INT32 => Kind::Int32,
        Type::TYPE_INT64 => Kind::Int64,
        Type::TYPE_UINT32 => Kind::Uint32,
        Type::TYPE_UINT64 => Kind::Uint64,
        Type::TYPE_SINT32 => Kind::Sint32,
        Type::TYPE_SINT64 => Kind::Sint64,
        Type::TYPE_FIXED32 => Kind::Fixed32,
        Type::TYPE_FIXED64 => Kind::Fixed64,
        Type::TYPE_SFIXED32 => Kind::Sfixed32,
        Type::TYPE_SFIXED64 => Kind::Sfixed64,
        Type::TYPE_BOOL => Kind::Bool,
        Type::TYPE_STRING => Kind::String,
        Type::TYPE_BYTES => Kind::Bytes,
        Type::TYPE_ENUM | Type::TYPE_MESSAGE | Type::TYPE_GROUP => return None,
    })
}
