//! A resolved syntax tree to the descriptor that `protoc` makes of it.

use std::collections::HashSet;

use buffa::editions::{EnumType, FieldPresence, JsonFormat, ResolvedFeatures};
use buffa_descriptor::features;
use buffa_descriptor::generated::descriptor::descriptor_proto::{ExtensionRange, ReservedRange};
use buffa_descriptor::generated::descriptor::enum_descriptor_proto::EnumReservedRange;
use buffa_descriptor::generated::descriptor::field_descriptor_proto::{Label, Type};
use buffa_descriptor::generated::descriptor::{
    DescriptorProto, Edition, EnumDescriptorProto, EnumValueDescriptorProto, FieldDescriptorProto, FileDescriptorProto,
    MethodDescriptorProto, OneofDescriptorProto, ServiceDescriptorProto,
};

use super::options::OptionEncoder;
use super::symbols::Symbol;
use super::tree::{
    Declarations, Enum, Field, FieldType, File, ImportKind, Literal, Message, Reference, Service, Setting, Syntax,
    Value,
};
use super::{Fault, camel_case, check, fault, qualify, values};

/// `closed_enums` has the full names of those in the file's imports, and gains the file's own.
pub(super) fn file(
    name: &str,
    file: &File,
    encoder: OptionEncoder,
    closed_enums: &mut HashSet<String>,
) -> Result<FileDescriptorProto, Fault> {
    let mut describer = Describer {
        encoder,
        syntax: file.syntax,
        closed_enums,
        must_be_open: Vec::new(),
        extension_numbers: HashSet::new(),
    };
    let proto = describer.file(name, file)?;
    for reference in describer.must_be_open {
        if closed_enums.contains(reference.resolved()) {
            let message = "is a closed enum, which a field with implicit presence cannot use";
            return fault(reference.name.offset, format!("`{}` {message}", reference.resolved()));
        }
    }
    Ok(proto)
}

struct Describer<'a, 'f> {
    encoder: OptionEncoder<'a>,
    syntax: Syntax,
    closed_enums: &'a mut HashSet<String>,
    /// Checked last, since an enum may be declared after its use.
    must_be_open: Vec<&'f Reference>,
    /// With the message that each extends.
    extension_numbers: HashSet<(&'f str, i32)>,
}

/// A file or message in which things are declared.
#[derive(Clone, Copy)]
struct Scope<'a> {
    name: &'a str,
    features: ResolvedFeatures,
}

type Described = (Vec<DescriptorProto>, Vec<EnumDescriptorProto>, Vec<FieldDescriptorProto>);

impl<'f> Describer<'_, 'f> {
    fn file(&mut self, name: &str, file: &'f File) -> Result<FileDescriptorProto, Fault> {
        let package = &file.package.text;
        let (syntax, edition) = match file.syntax {
            Syntax::Proto2 => (None, None),
            Syntax::Proto3 => (Some("proto3"), None),
            Syntax::Edition2023 => (Some("editions"), Some(Edition::EDITION_2023)),
            Syntax::Edition2024 => (Some("editions"), Some(Edition::EDITION_2024)),
        };
        let mut proto = FileDescriptorProto {
            name: Some(name.into()),
            package: (!package.is_empty()).then(|| package.clone()),
            syntax: syntax.map(String::from),
            edition,
            options: self.options("FileOptions", package, &file.options)?.into(),
            ..Default::default()
        };
        for import in &file.imports {
            match import.kind {
                ImportKind::Plain => {}
                ImportKind::Public => proto.public_dependency.push(proto.dependency.len() as i32),
                ImportKind::Weak => proto.weak_dependency.push(proto.dependency.len() as i32),
                ImportKind::Option => {
                    proto.option_dependency.push(import.name.text.clone());
                    continue;
                }
            }
            proto.dependency.push(import.name.text.clone());
        }
        let scope = Scope { name: package, features: features::for_file(&proto) };
        (proto.message_type, proto.enum_type, proto.extension) = self.declarations(scope, &file.declarations)?;
        for service in &file.services {
            proto.service.push(self.service(package, service)?);
        }
        Ok(proto)
    }

    /// `message` is the name of `T` in descriptor.proto.
    fn options<T: buffa::Message>(&self, message: &str, scope: &str, options: &[Setting]) -> Result<Option<T>, Fault> {
        let Some(first) = options.first() else { return Ok(None) };
        if let Some(features) = options.iter().find(|option| option.is("features") && !self.syntax.is_edition()) {
            return fault(features.path[0].name.offset, "only editions have features");
        }
        let bytes = self.encoder.encode(&qualify("google.protobuf", message), scope, options)?;
        match T::decode_from_slice(&bytes) {
            Ok(options) => Ok(Some(options)),
            Err(error) => fault(first.path[0].name.offset, format!("these options are invalid: {error}")),
        }
    }

    fn declarations(&mut self, scope: Scope, declarations: &'f Declarations) -> Result<Described, Fault> {
        let (mut messages, mut enums, mut extensions) = Described::default();
        for message in &declarations.messages {
            messages.push(self.message(scope, message)?);
        }
        for enumeration in &declarations.enums {
            enums.push(self.enumeration(scope, enumeration)?);
        }
        for field in &declarations.extensions {
            extensions.push(self.field(scope, field)?);
        }
        Ok((messages, enums, extensions))
    }

    fn message(&mut self, outer: Scope, message: &'f Message) -> Result<DescriptorProto, Fault> {
        check::message(message)?;
        let name = qualify(outer.name, &message.name.text);
        // `protoc` looks for a message's options only around it. Other compilers also look inside it.
        let options = self.options("MessageOptions", outer.name, &message.options);
        let options = options.or_else(|_| self.options("MessageOptions", &name, &message.options))?;
        let mut proto = DescriptorProto {
            name: Some(message.name.text.clone()),
            visibility: message.visibility,
            options: options.into(),
            reserved_name: message.reserved.names.clone(),
            field: Vec::with_capacity(message.fields.len()),
            ..Default::default()
        };
        if message.is_map_entry {
            proto.options.get_or_insert_default().map_entry = Some(true);
        }
        let features = features::resolve_child(&outer.features, features::message_features(&proto));
        let scope = Scope { name: &name, features };
        if features.json_format == JsonFormat::Allow
            && proto.options.deprecated_legacy_json_field_conflicts != Some(true)
        {
            check::json_names(message)?;
        }
        for field in &message.fields {
            proto.field.push(self.field(scope, field)?);
        }
        for oneof in &message.oneofs {
            let options = self.options("OneofOptions", &name, &oneof.options)?.into();
            proto.oneof_decl.push(OneofDescriptorProto {
                name: Some(oneof.name.text.clone()),
                options,
                ..Default::default()
            });
        }
        add_synthetic_oneofs(&mut proto);
        for (range, options) in &message.extension_ranges {
            let options = self.options("ExtensionRangeOptions", outer.name, options)?.into();
            let (start, end) = (Some(range.first), Some(range.last + 1));
            proto.extension_range.push(ExtensionRange { start, end, options, ..Default::default() });
        }
        for range in &message.reserved.ranges {
            let (start, end) = (Some(range.first), Some(range.last + 1));
            proto.reserved_range.push(ReservedRange { start, end, ..Default::default() });
        }
        (proto.nested_type, proto.enum_type, proto.extension) = self.declarations(scope, &message.declarations)?;
        Ok(proto)
    }

    fn field(&mut self, scope: Scope, field: &'f Field) -> Result<FieldDescriptorProto, Fault> {
        let offset = field.name.offset;
        let (field_type, reference) = match &field.field_type {
            FieldType::Scalar(scalar) => (*scalar, None),
            FieldType::Group(reference) => (Type::TYPE_GROUP, Some(reference)),
            FieldType::Named(reference) => match self.encoder.symbols.get(reference.resolved()) {
                Some(Symbol::Enum(_)) => (Type::TYPE_ENUM, Some(reference)),
                _ => (Type::TYPE_MESSAGE, Some(reference)),
            },
        };
        let is_proto3 = self.syntax == Syntax::Proto3;
        let mut proto = FieldDescriptorProto {
            name: Some(field.name.text.clone()),
            number: Some(field.number),
            label: Some(field.label.unwrap_or(Label::LABEL_OPTIONAL)),
            r#type: Some(field_type),
            type_name: reference.map(absolute),
            extendee: field.extendee.as_ref().map(absolute),
            oneof_index: field.oneof.map(|index| index as i32),
            json_name: Some(field.json_name.clone().unwrap_or_else(|| camel_case(&field.name.text, false))),
            proto3_optional: (is_proto3 && field.label == Some(Label::LABEL_OPTIONAL)).then_some(true),
            options: self.options("FieldOptions", scope.name, &field.options)?.into(),
            ..Default::default()
        };
        if let Some(extendee) = &field.extendee {
            self.check_extension(field, extendee)?;
        }
        let is_repeated = field.label == Some(Label::LABEL_REPEATED);
        if proto.options.packed.is_some() && self.syntax.is_edition() {
            return fault(offset, "editions use `features.repeated_field_encoding`, not `packed`");
        }
        let features = features::resolve_child(&scope.features, features::field_features(&proto));
        let is_plain = !is_repeated && field.oneof.is_none() && field.extendee.is_none();
        let is_implicit = is_plain && features.field_presence == FieldPresence::Implicit;
        if field_type == Type::TYPE_ENUM && is_implicit && self.syntax.is_edition() {
            self.must_be_open.extend(reference);
        }
        if let Some(value) = &field.default {
            if is_proto3 || is_implicit || is_repeated {
                return fault(
                    value.offset,
                    "a field that is in proto3, repeated or of implicit presence has no default",
                );
            }
            proto.default_value = self.default(&field.field_type, value);
            if proto.default_value.is_none() {
                return fault(value.offset, format!("this is not a valid default for `{}`", field.name.text));
            }
        }
        Ok(proto)
    }

    fn default(&self, field_type: &FieldType, value: &Value) -> Option<String> {
        match (field_type, &value.literal) {
            (FieldType::Scalar(scalar), _) => values::text(*scalar, value),
            (FieldType::Named(reference), Literal::Word(word)) => {
                self.encoder.enum_number(reference.resolved(), value).map(|_| word.clone())
            }
            _ => None,
        }
    }

    fn check_extension(&mut self, field: &Field, extendee: &'f Reference) -> Result<(), Fault> {
        let (name, number, offset) = (extendee.resolved(), field.number, field.name.offset);
        let ranges = match self.encoder.symbols.get(name) {
            Some(Symbol::Message(message)) => &message.extension_numbers[..],
            _ => &[],
        };
        let range = ranges.get(ranges.partition_point(|range| range.last < number));
        if range.is_none_or(|range| number < range.first) {
            return fault(offset, format!("`{name}` has no extension range with the number {number}"));
        }
        if !self.extension_numbers.insert((name, number)) {
            return fault(offset, format!("`{name}` already has an extension with the number {number}"));
        }
        Ok(())
    }

    fn enumeration(&mut self, scope: Scope, enumeration: &Enum) -> Result<EnumDescriptorProto, Fault> {
        let mut proto = EnumDescriptorProto {
            name: Some(enumeration.name.text.clone()),
            visibility: enumeration.visibility,
            options: self.options("EnumOptions", scope.name, &enumeration.options)?.into(),
            reserved_name: enumeration.reserved.names.clone(),
            ..Default::default()
        };
        let features = features::resolve_child(&scope.features, features::enum_features(&proto));
        let is_open = features.enum_type == EnumType::Open;
        check::enumeration(enumeration, is_open, proto.options.allow_alias == Some(true))?;
        if !is_open {
            self.closed_enums.insert(qualify(scope.name, &enumeration.name.text));
        }
        for value in &enumeration.values {
            proto.value.push(EnumValueDescriptorProto {
                name: Some(value.name.text.clone()),
                number: Some(value.number),
                options: self.options("EnumValueOptions", scope.name, &value.options)?.into(),
                ..Default::default()
            });
        }
        for range in &enumeration.reserved.ranges {
            let (start, end) = (Some(range.first), Some(range.last));
            proto.reserved_range.push(EnumReservedRange { start, end, ..Default::default() });
        }
        Ok(proto)
    }

    fn service(&self, package: &str, service: &Service) -> Result<ServiceDescriptorProto, Fault> {
        let mut proto = ServiceDescriptorProto {
            name: Some(service.name.text.clone()),
            options: self.options("ServiceOptions", package, &service.options)?.into(),
            ..Default::default()
        };
        let scope = qualify(package, &service.name.text);
        for method in &service.methods {
            proto.method.push(MethodDescriptorProto {
                name: Some(method.name.text.clone()),
                input_type: Some(absolute(&method.input)),
                output_type: Some(absolute(&method.output)),
                client_streaming: method.streams_input.then_some(true),
                server_streaming: method.streams_output.then_some(true),
                options: self.options("MethodOptions", &scope, &method.options)?.into(),
                ..Default::default()
            });
        }
        Ok(proto)
    }
}

fn absolute(reference: &Reference) -> String {
    format!(".{}", reference.resolved())
}

/// Puts each `optional` field of proto3 in a oneof of its own, named as `protoc` names it.
fn add_synthetic_oneofs(message: &mut DescriptorProto) {
    let mut names: HashSet<String> = message.field.iter().filter_map(|field| field.name.clone()).collect();
    names.extend(message.oneof_decl.iter().filter_map(|oneof| oneof.name.clone()));
    for field in message.field.iter_mut().filter(|field| field.proto3_optional == Some(true)) {
        let mut name = field.name.clone().unwrap_or_default();
        if !name.starts_with('_') {
            name.insert(0, '_');
        }
        while !names.insert(name.clone()) {
            name.insert(0, 'X');
        }
        field.oneof_index = Some(message.oneof_decl.len() as i32);
        message.oneof_decl.push(OneofDescriptorProto { name: Some(name), ..Default::default() });
    }
}
