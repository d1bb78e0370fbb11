//! A schema's messages and enums, with names and edition features resolved.

mod constant;
mod java_features;
mod link;
mod registered;
mod source;
mod stored;

use std::borrow::Cow;
use std::fs::File;
use std::path::{Path, PathBuf};

pub use constant::Constant;

use crate::budget::Budget;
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
    /// The limit that they were read under, which also holds for their plans.
    pub memory_limit: Option<usize>,
    /// The first file that is written in an edition.
    pub(crate) edition_file: Option<String>,
}

#[derive(Debug)]
pub(crate) struct MessageType {
    pub name: String,
    pub file: String,
    /// Whether its file was asked for, as a Buf image says. In other sets, whether no other file imports it.
    pub in_main_file: bool,
    /// Declaration positions, from the file down to this message.
    pub indexes: Vec<u32>,
    /// Regular fields in declaration order, then extensions by number.
    pub fields: Vec<FieldType>,
    /// Numbers that several extensions claim, as `protoc` allows across files. `fields` has none of those.
    pub ambiguous_numbers: Vec<u32>,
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

/// Reads schemas.
#[derive(Clone, Debug, Default)]
pub struct PoolReader {
    /// The folders in which imports are looked for first.
    pub includes: Vec<PathBuf>,
    /// The memory of the whole run. A schema or a plan that would take more than its share is refused.
    pub memory_limit: Option<usize>,
}

impl PoolReader {
    /// Reads a `.proto` file, whose imports are found beside it or under `includes`; a folder of such files; or a
    /// descriptor set in any form that [`Self::descriptor_set`] takes.
    pub fn file(&self, path: &Path) -> Result<Pool, PlanError> {
        let budget = Budget::for_schema(self.memory_limit);
        let in_file = |error: PlanError| error.in_file(path);
        if path.is_dir() {
            return self.descriptor_set(&source::folder::compile(path, &self.includes, budget)?).map_err(in_file);
        }
        let bytes = stored::decompress(read_within(path, budget)?.into(), budget).map_err(in_file)?.into_owned();
        if is_named_proto(path) || is_source(&bytes, budget).map_err(in_file)? {
            let compiled = source::compile_file(path, bytes, &self.includes, budget)?;
            return self.descriptor_set(&compiled).map_err(in_file);
        }
        self.decompressed_set(bytes.into()).map_err(in_file)
    }

    /// The files that [`Self::file`] reads from a folder, apart from those that they import.
    pub fn files_in(folder: &Path) -> Result<Vec<PathBuf>, PlanError> {
        source::folder::proto_files(folder)
    }

    /// Compiles the text of a `.proto` file, whose imports are well-known types or are under `includes`.
    pub fn source(&self, source: &str) -> Result<Pool, PlanError> {
        let budget = Budget::for_schema(self.memory_limit);
        self.descriptor_set(&source::compile_text("schema.proto", source, &self.includes, budget)?)
    }

    /// Reads a `FileDescriptorSet` or a Buf image: binary or JSON, and plain, gzip or zstd. Well-known imports that it
    /// lacks are built in.
    pub fn descriptor_set(&self, bytes: &[u8]) -> Result<Pool, PlanError> {
        self.decompressed_set(stored::decompress(bytes.into(), Budget::for_schema(self.memory_limit))?)
    }

    fn decompressed_set(&self, mut bytes: Cow<[u8]>) -> Result<Pool, PlanError> {
        let budget = Budget::for_schema(self.memory_limit);
        if stored::json::is_json(&bytes, budget) {
            bytes = stored::json::to_binary(&bytes, budget)?.into();
        }
        let pool = link::link(&bytes, budget)?;
        Ok(Pool { descriptor_set: bytes.into_owned(), memory_limit: self.memory_limit, ..pool })
    }
}

fn is_named_proto(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("proto"))
}

/// Whether a file whose name does not tell is a `.proto`.
fn is_source(bytes: &[u8], budget: Budget) -> Result<bool, PlanError> {
    stored::refuse_text_format(bytes)?;
    Ok(!stored::json::is_json(bytes, budget) && source::looks_like_source(bytes) && link::parse(bytes, budget).is_err())
}

/// Reads a file of a schema, unless its size alone shows that the schema is beyond the budget.
fn read_within(path: &Path, budget: Budget) -> Result<Vec<u8>, PlanError> {
    let file = File::open(path).map_err(|error| PlanError::unreadable(error.to_string(), error).in_file(path))?;
    stored::read_all(file, budget, ToString::to_string).map_err(|error| error.in_file(path))
}

impl Pool {
    /// [`PoolReader::file`], with no memory limit.
    pub fn from_file(path: &Path, includes: &[PathBuf]) -> Result<Self, PlanError> {
        PoolReader { includes: includes.to_vec(), memory_limit: None }.file(path)
    }

    /// [`PoolReader::source`], with no memory limit.
    pub fn from_source(source: &str) -> Result<Self, PlanError> {
        PoolReader::default().source(source)
    }

    /// [`PoolReader::descriptor_set`], with no memory limit.
    pub fn from_descriptor_set(bytes: &[u8]) -> Result<Self, PlanError> {
        PoolReader::default().descriptor_set(bytes)
    }

    /// Whether any message has the wire format of a MessageSet.
    pub fn has_message_sets(&self) -> bool {
        self.messages.iter().any(|message| message.is_message_set)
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
                [] => {
                    Err(PlanError::Usage("the schema's main file has no message; choose one with `.message()`".into()))
                }
                ref all => Err(PlanError::Usage(format!("choose a message with `.message()`: {}", list(all)))),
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
