//! The names that files declare, and protobuf's rules for finding them.

use std::collections::{HashMap, HashSet};

use super::tree::{Declarations, Enum, Field, FieldType, File, Message, Name, Reference};
use super::{Fault, check_length, fault, qualify};
use crate::budget::Budget;

/// A full name is kept in the table or the tree, in a descriptor, and in the serialized set.
const COPIES_OF_A_NAME: usize = 4;

#[derive(Clone, Copy)]
pub(super) enum Symbol<'a> {
    Package,
    Message(&'a Message),
    Enum(&'a Enum),
    /// It belongs to the scope around its enum.
    EnumValue(&'a Enum, i32),
    Field(&'a Field),
    Service,
    OneofOrMethod,
}

impl Symbol<'_> {
    fn is_type(self) -> bool {
        matches!(self, Self::Message(_) | Self::Enum(_))
    }

    fn is_scope(self) -> bool {
        self.is_type() || matches!(self, Self::Package | Self::Service)
    }
}

/// What one file can see: itself, its imports, and all that those import publicly.
#[derive(Default)]
pub(super) struct Visible<'a> {
    files: HashSet<usize>,
    packages: HashSet<&'a str>,
}

impl<'a> Visible<'a> {
    /// Gives false if the file was visible already.
    pub fn insert(&mut self, index: usize, file: &'a File) -> bool {
        let is_new = self.files.insert(index);
        if is_new {
            self.packages.extend(scopes(&file.package.text));
        }
        is_new
    }
}

/// `a.b.c`, `a.b`, `a`.
fn scopes(name: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(name), |inner| Some(inner.rsplit_once('.')?.0)).filter(|scope| !scope.is_empty())
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wanted {
    /// Other symbols of the same name are passed over.
    Type,
    Anything,
}

#[derive(Default)]
pub(super) struct Symbols<'a> {
    /// By full name, each with the index of its file.
    table: HashMap<String, (Symbol<'a>, usize)>,
    file_names: Vec<&'a str>,
}

impl<'a> Symbols<'a> {
    /// Adds a file's names and resolves its references. Files come in the order of their indexes, imports first.
    pub fn add(&mut self, name: &'a str, file: &'a File, visible: &Visible, budget: &mut Budget) -> Result<(), Fault> {
        self.file_names.push(name);
        let package = &file.package.text;
        check_length(package, file.package.offset)?;
        for scope in scopes(package) {
            if !matches!(self.get(scope), Some(Symbol::Package)) {
                self.define("", &Name { text: scope.into(), ..file.package }, Symbol::Package, budget)?;
            }
        }
        self.define_all(package, &file.declarations, budget)?;
        for service in &file.services {
            self.define(package, &service.name, Symbol::Service, budget)?;
            let scope = inner_scope(package, &service.name)?;
            for method in &service.methods {
                self.define(&scope, &method.name, Symbol::OneofOrMethod, budget)?;
            }
        }
        let mut resolver = Resolver { symbols: self, visible, budget };
        resolver.declarations(package, &file.declarations)?;
        for service in &file.services {
            let scope = qualify(package, &service.name.text);
            for method in &service.methods {
                resolver.message(&scope, &method.input)?;
                resolver.message(&scope, &method.output)?;
            }
        }
        Ok(())
    }

    fn define_all(&mut self, scope: &str, declarations: &'a Declarations, budget: &mut Budget) -> Result<(), Fault> {
        for message in &declarations.messages {
            self.define(scope, &message.name, Symbol::Message(message), budget)?;
            let inner = inner_scope(scope, &message.name)?;
            for oneof in &message.oneofs {
                self.define(&inner, &oneof.name, Symbol::OneofOrMethod, budget)?;
            }
            for field in &message.fields {
                self.define(&inner, &field.name, Symbol::Field(field), budget)?;
            }
            self.define_all(&inner, &message.declarations, budget)?;
        }
        for enumeration in &declarations.enums {
            check_length(&enumeration.name.text, enumeration.name.offset)?;
            self.define(scope, &enumeration.name, Symbol::Enum(enumeration), budget)?;
            for value in &enumeration.values {
                self.define(scope, &value.name, Symbol::EnumValue(enumeration, value.number), budget)?;
            }
        }
        for field in &declarations.extensions {
            self.define(scope, &field.name, Symbol::Field(field), budget)?;
        }
        Ok(())
    }

    fn define(&mut self, scope: &str, name: &Name, symbol: Symbol<'a>, budget: &mut Budget) -> Result<(), Fault> {
        let full_name = qualify(scope, &name.text);
        budget.spend(full_name.len() * COPIES_OF_A_NAME)?;
        if let Some(&(_, file)) = self.table.get(&full_name) {
            return fault(name.offset, format!("`{full_name}` is already defined in {}", self.file_names[file]));
        }
        self.table.insert(full_name, (symbol, self.file_names.len() - 1));
        Ok(())
    }

    /// By its full name, in any file.
    pub fn get(&self, full_name: &str) -> Option<Symbol<'a>> {
        self.table.get(full_name).map(|entry| entry.0)
    }

    /// The full name and the symbol that `name` means in `scope`.
    pub fn find(
        &self,
        scope: &str,
        name: &Name,
        wanted: Wanted,
        visible: &Visible,
    ) -> Result<(String, Symbol<'a>), Fault> {
        let mut not_imported = None;
        let mut get = |full_name: &str| {
            let &(symbol, file) = self.table.get(full_name)?;
            if let Symbol::Package = symbol {
                return visible.packages.contains(full_name).then_some(symbol);
            }
            if !visible.files.contains(&file) {
                not_imported = Some(self.file_names[file]);
                return None;
            }
            Some(symbol)
        };
        // The innermost scope that has the first word decides, even if it lacks the rest.
        let text = name.text.as_str();
        let mut full_name = text.trim_start_matches('.').to_owned();
        if !text.starts_with('.') {
            let first_word = text.split('.').next().unwrap_or(text);
            for scope in scopes(scope) {
                let decides = match get(&qualify(scope, first_word)) {
                    None => false,
                    Some(symbol) if first_word != text => symbol.is_scope(),
                    Some(symbol) => wanted == Wanted::Anything || symbol.is_type(),
                };
                if decides {
                    full_name = qualify(scope, text);
                    break;
                }
            }
        }
        if let Some(symbol) = get(&full_name) {
            return Ok((full_name, symbol));
        }
        let message = match not_imported {
            Some(file) => format!("`{text}` is defined in {file}, which this file does not import"),
            None if full_name == text.trim_start_matches('.') => format!("`{text}` is not defined"),
            None => format!("`{text}` means `{full_name}` here, which is not defined. Try `.{text}`."),
        };
        fault(name.offset, message)
    }
}

fn inner_scope(scope: &str, name: &Name) -> Result<String, Fault> {
    let inner = qualify(scope, &name.text);
    check_length(&inner, name.offset)?;
    Ok(inner)
}

/// Gives each [`Reference`] of a file its full name.
struct Resolver<'a> {
    symbols: &'a Symbols<'a>,
    visible: &'a Visible<'a>,
    budget: &'a mut Budget,
}

impl<'a> Resolver<'a> {
    fn declarations(&mut self, scope: &str, declarations: &Declarations) -> Result<(), Fault> {
        for message in &declarations.messages {
            let inner = qualify(scope, &message.name.text);
            for field in &message.fields {
                self.field(&inner, field)?;
            }
            self.declarations(&inner, &message.declarations)?;
        }
        for field in &declarations.extensions {
            self.field(scope, field)?;
        }
        Ok(())
    }

    fn field(&mut self, scope: &str, field: &Field) -> Result<(), Fault> {
        if let Some(extendee) = &field.extendee {
            self.message(scope, extendee)?;
        }
        if let FieldType::Named(reference) | FieldType::Group(reference) = &field.field_type
            && !self.resolve(scope, reference, Wanted::Type)?.is_type()
        {
            return fault(reference.name.offset, format!("`{}` is not a type", reference.resolved()));
        }
        Ok(())
    }

    fn message(&mut self, scope: &str, reference: &Reference) -> Result<(), Fault> {
        match self.resolve(scope, reference, Wanted::Anything)? {
            Symbol::Message(_) => Ok(()),
            _ => fault(reference.name.offset, format!("`{}` is not a message", reference.resolved())),
        }
    }

    fn resolve(&mut self, scope: &str, reference: &Reference, wanted: Wanted) -> Result<Symbol<'a>, Fault> {
        let (full_name, symbol) = self.symbols.find(scope, &reference.name, wanted, self.visible)?;
        self.budget.spend(full_name.len() * COPIES_OF_A_NAME)?;
        reference.full_name.get_or_init(|| full_name);
        Ok(symbol)
    }
}
