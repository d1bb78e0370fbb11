//! What a user can choose about the mapping from protobuf to Arrow.

use std::fmt;
use std::str::FromStr;

use crate::PlanError;

/// Gives an enum `FromStr` and `Display`, from the text of each variant.
macro_rules! spellings {
    ($name:ident: $($variant:ident = $text:literal),+) => {
        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match text {
                    $($text => Ok(Self::$variant),)+
                    _ => Err(format!("`{text}` is not one of {}", [$($text),+].join(", "))),
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self {
                    $(Self::$variant => $text,)+
                })
            }
        }
    };
}

/// Whose rules decide types and values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dialect {
    /// Parses as the reference parser does, and loses no data.
    #[default]
    Protobuf,
    /// Gives what Spark's `from_protobuf` gives.
    Spark,
}

spellings!(Dialect: Protobuf = "protobuf", Spark = "spark");

/// What becomes of a row that cannot be decoded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnError {
    /// Stop with an error that explains the first bad row.
    #[default]
    Fail,
    /// Keep the row, as a null.
    Null,
    /// Leave the row out.
    Skip,
}

spellings!(OnError: Fail = "fail", Skip = "skip", Null = "null");

/// The column type of an enum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Enums {
    /// The value's name; an unlisted value is its number as text.
    #[default]
    Name,
    /// The value's number, as `int32`.
    Number,
}

spellings!(Enums: Name = "name", Number = "number");

/// The value of an absent scalar that has explicit presence.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Defaults {
    /// Its declared default if it has one, else null.
    #[default]
    Declared,
    /// Always null.
    None,
    /// Its declared default if it has one, else the type's zero.
    All,
}

spellings!(Defaults: Declared = "declared", None = "none", All = "all");

/// The column type of a map.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Maps {
    /// An Arrow map.
    #[default]
    Map,
    /// A list of `{key, value}` structs.
    List,
}

spellings!(Maps: Map = "map", List = "list");

/// The column type of `Timestamp` and `Duration`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum TimeUnit {
    /// Microseconds; finer digits are dropped and counted.
    #[default]
    Microseconds,
    /// Nanoseconds; a value out of range makes its row bad.
    Nanoseconds,
    /// A struct of `seconds` and `nanos`.
    Struct,
}

spellings!(TimeUnit: Microseconds = "us", Nanoseconds = "ns", Struct = "struct");

/// The column type of `Any`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Any {
    /// A struct of `type_url` and `value`.
    #[default]
    Struct,
    /// JSON text, unpacked with the schema's types.
    Json,
}

spellings!(Any: Struct = "struct", Json = "json");

/// What becomes of fields that the schema does not have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum UnknownFields {
    /// They are counted, and left out.
    #[default]
    Drop,
    /// Each message gets a last column, `_unknown`, with their bytes or null. An encoder writes them back.
    Keep,
}

spellings!(UnknownFields: Drop = "drop", Keep = "keep");

/// What decodes and encodes on the CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Engine {
    /// Native code where the input repays compiling it and memory can be made executable; otherwise tables.
    #[default]
    Auto,
    /// Native code that is generated for the schema, or an error.
    Compiled,
    /// No native code.
    Table,
}

spellings!(Engine: Auto = "auto", Compiled = "compiled", Table = "table");

/// Bytes that precede the message in every row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Envelope {
    /// The row is the message.
    #[default]
    None,
    /// Confluent's magic byte, schema id and message indexes.
    Confluent,
    /// A header of this many bytes, which is not read.
    Skip(u32),
    /// AWS Glue's header of 18 bytes and then, compressed if that says so, a message index. Only a scan reads it.
    Glue,
}

impl FromStr for Envelope {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text, text.strip_prefix("skip:").map(str::parse)) {
            ("none", _) => Ok(Self::None),
            ("confluent", _) => Ok(Self::Confluent),
            ("glue", _) => Ok(Self::Glue),
            (_, Some(Ok(bytes))) => Ok(Self::Skip(bytes)),
            _ => Err(format!(
                "`{text}` is not an envelope. Use `confluent`, `glue`, or `skip:N` with a number of bytes."
            )),
        }
    }
}

impl fmt::Display for Envelope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("none"),
            Self::Confluent => f.write_str("confluent"),
            Self::Glue => f.write_str("glue"),
            Self::Skip(bytes) => write!(f, "skip:{bytes}"),
        }
    }
}

/// How the producer counted the message indexes of [`Envelope::Confluent`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConfluentIndexes {
    /// Zigzag varints that count every message of the descriptor, the entries of maps too.
    #[default]
    Declared,
    /// The entries of maps are not counted, as by a Java producer that normalizes its schemas.
    Normalized,
    /// As `Declared`, in plain varints.
    Unsigned,
    /// There are no indexes: the message follows the schema id.
    None,
}

spellings!(ConfluentIndexes: Declared = "declared", Normalized = "normalized", Unsigned = "unsigned", None = "none");

/// A Spark release, as `(major, minor)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SparkVersion(pub u32, pub u32);

impl FromStr for SparkVersion {
    type Err = PlanError;

    fn from_str(text: &str) -> Result<Self, PlanError> {
        let parts: Result<Vec<u32>, _> = text.split('.').map(str::parse).collect();
        match parts.as_deref() {
            Ok(&[major, minor] | &[major, minor, _]) if (major, minor) >= (3, 5) => Ok(Self(major, minor)),
            _ => Err(PlanError::Usage(format!(
                "`{text}` is not a supported Spark version. Use 3.5 or later, such as 4.3."
            ))),
        }
    }
}

/// Everything that shapes a plan. `None` is an option that the user left alone.
#[derive(Clone, Debug, Default)]
#[expect(missing_docs, reason = "each field is documented at its public setter")]
pub struct Options {
    pub message: Option<String>,
    pub select: Vec<String>,
    pub exclude: Vec<String>,
    /// The paths that a filter reads. They are built whatever `select` and `exclude` say.
    pub also: Vec<String>,
    /// The paths of `bytes` fields that hold messages, each with its message's name.
    pub embedded: Vec<(String, String)>,
    pub unknown_fields: Option<UnknownFields>,
    pub dialect: Dialect,
    pub on_error: Option<OnError>,
    pub envelope: Envelope,
    pub confluent_indexes: Option<ConfluentIndexes>,
    pub enums: Option<Enums>,
    pub defaults: Option<Defaults>,
    pub maps: Option<Maps>,
    pub time_unit: Option<TimeUnit>,
    pub max_recursion: Option<u32>,
    pub any: Option<Any>,
    pub spark_options: Vec<(String, String)>,
    pub spark_version: Option<String>,
}
