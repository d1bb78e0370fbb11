//! A schema's messages and enums, with names and edition features resolved.

mod compile;
mod constant;
mod link;

use std::path::{Path, PathBuf};

pub use constant::Constant;

use crate::error::abridged;
use crate::{PlanError, near_matches};

/// A protobuf field type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "the names are protobuf's")]
pub enum Kind {
    Double,
    Float,
    Int32,
    Int64,
    Uint32,
    Uint64,
    Sint32,
    Sint64,
    Fixed32,
    Fixed64,
    Sfixed32,
    Sfixed64,
    Bool,
    Enum,
    String,
    Bytes,
    Message,
    Group,
}

impl Kind {
    /// The wire type of one unpacked value.
    pub fn wire_type(self) -> u32 {
        match self {
            Self::Double | Self::Fixed64 | Self::Sfixed64 => 1,
            Self::String | Self::Bytes | Self::Message => 2,
            Self::Group => 3,
            Self::Float | Self::Fixed32 | Self::Sfixed32 => 5,
            _ => 0,
        }
    }

    /// Whether a list of these may come as a packed run.
    pub fn is_packable(self) -> bool {
        !matches!(self, Self::String | Self::Bytes | Self::Message | Self::Group)
    }
}

/// All the types of a schema.
#[derive(Debug, Default)]
pub struct Pool {
    pub(crate) messages: Vec<MessageType>,
    pub(crate) enums: Vec<EnumType>,
    /// The serialized `FileDescriptorSet` that they came from.
    pub descriptor_set: Vec<u8>,
}

#[derive(Debug)]
pub(crate) struct MessageType {
    pub name: String,
    pub file: String,
    /// Whether no other file of the schema imports this message's file.
    pub in_main_file: bool,
    /// Declaration positions, from the file down to this message.
    pub indexes: Vec<u32>,
    /// Regular fields in declaration order, then extensions by number.
    pub fields: Vec<FieldType>,
    pub oneofs: usize,
    pub is_map_entry: bool,
    pub is_message_set: bool,
}

#[derive(Debug)]
pub(crate) struct FieldType {
    pub name: String,
    /// For an extension, its full name.
    pub extension: Option<String>,
    pub number: u32,
    pub kind: Kind,
    /// The index of the message or enum, for those kinds.
    pub target: usize,
    pub repeated: bool,
    pub packed: bool,
    pub required: bool,
    pub implicit: bool,
    pub oneof: Option<usize>,
    pub default: Option<Constant>,
    pub verify_utf8: bool,
    pub java_verify_utf8: bool,
    pub java_closed_enum: bool,
}

#[derive(Debug)]
pub(crate) struct EnumType {
    pub name: String,
    /// In declaration order; never empty.
    pub values: Vec<(i32, String)>,
    pub closed: bool,
}

pub(crate) fn short_name(full_name: &str) -> &str {
    full_name.rsplit('.').next().unwrap_or(full_name)
}

impl Pool {
    /// Reads a `.proto` file, whose imports are found beside it or under `includes`, or a descriptor set.
    pub fn from_file(path: &Path, includes: &[PathBuf]) -> Result<Self, PlanError> {
        let in_file = |error: &dyn std::fmt::Display| PlanError::Schema(format!("{}: {error}", path.display()));
        let bytes = std::fs::read(path).map_err(|error| in_file(&error))?;
        let named_proto = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("proto"));
        if named_proto || (link::parse(&bytes).is_err() && compile::looks_like_source(&bytes)) {
            return Self::from_descriptor_set(&compile::file(path, &bytes, includes)?);
        }
        Self::from_descriptor_set(&bytes).map_err(|error| in_file(&error))
    }

    /// Compiles the text of a `.proto` file that imports only well-known types.
    pub fn from_source(source: &str) -> Result<Self, PlanError> {
        Self::from_descriptor_set(&compile::source(source)?)
    }

    /// Reads a serialized `FileDescriptorSet`. Well-known imports that it lacks are built in.
    pub fn from_descriptor_set(bytes: &[u8]) -> Result<Self, PlanError> {
        Ok(Self { descriptor_set: bytes.to_vec(), ..link::link(link::parse(bytes)?)? })
    }

    /// The message with this full or unique short name or, without a name, the only top-level one.
    pub(crate) fn find_root(&self, name: Option<&str>) -> Result<usize, PlanError> {
        let named = |matches: &dyn Fn(&MessageType) -> bool| -> Vec<usize> {
            (0..self.messages.len())
                .filter(|&id| !self.messages[id].is_map_entry && matches(&self.messages[id]))
                .collect()
        };
        let list = |ids: &[usize]| abridged(ids.iter().map(|&id| self.messages[id].name.as_str()));
        let Some(name) = name else {
            return match named(&|message| message.in_main_file && message.indexes.len() == 1)[..] {
                [only] => Ok(only),
                [] => Err(PlanError::Usage("the schema's main file has no message; choose one with --message".into())),
                ref all => Err(PlanError::Usage(format!("choose a message with --message: {}", list(all)))),
            };
        };
        let full_name = name.strip_prefix('.').unwrap_or(name);
        if let [exact] = named(&|message| message.name == full_name)[..] {
            return Ok(exact);
        }
        let suffix = format!(".{name}");
        match named(&|message| message.name.ends_with(&suffix))[..] {
            [only] => Ok(only),
            [] => {
                let names = named(&|_| true).into_iter().map(|id| self.messages[id].name.as_str());
                Err(PlanError::Usage(format!("the schema has no message `{name}`.{}", near_matches(name, names))))
            }
            ref all => Err(PlanError::Usage(format!("`{name}` names several messages; choose one of {}", list(all)))),
        }
    }
}
