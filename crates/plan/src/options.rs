//! What a user can choose about the mapping from protobuf to Arrow.

use std::str::FromStr;

use crate::{PlanError, near_matches};

/// Defines an option whose values have a spelling on the command line.
macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $text:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)+
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match text {
                    $($text => Ok(Self::$variant),)+
                    _ => Err(format!("`{text}` is not a choice.{}", near_matches(text, [$($text),+]))),
                }
            }
        }
    };
}

choice! {
    /// Whose rules decide types and values.
    Dialect {
        /// Parses as the reference parser does, and loses no data.
        #[default]
        Protobuf = "protobuf",
        /// Gives what Spark's `from_protobuf` gives.
        Spark = "spark",
    }
}

choice! {
    /// What becomes of a row that cannot be decoded.
    OnError {
        /// Stop with an error that explains the first bad row.
        #[default]
        Fail = "fail",
        /// Keep the row, as a null.
        Null = "null",
        /// Leave the row out.
        Skip = "skip",
    }
}

choice! {
    /// The column type of an enum.
    Enums {
        /// The value's name; an unlisted value is its number as text.
        #[default]
        Name = "name",
        /// The value's number, as `int32`.
        Number = "number",
    }
}

choice! {
    /// The value of an absent scalar that has explicit presence.
    Defaults {
        /// Its declared default if it has one, else null.
        #[default]
        Declared = "declared",
        /// Always null.
        None = "none",
        /// Its declared default if it has one, else the type's zero.
        All = "all",
    }
}

choice! {
    /// The column type of a map.
    Maps {
        /// An Arrow map.
        #[default]
        Map = "map",
        /// A list of `{key, value}` structs.
        List = "list",
    }
}

choice! {
    /// The column type of `Timestamp` and `Duration`.
    TimeUnit {
        /// Microseconds; finer digits are dropped and counted.
        #[default]
        Microseconds = "us",
        /// Nanoseconds; a value out of range makes its row bad.
        Nanoseconds = "ns",
        /// A struct of `seconds` and `nanos`.
        Struct = "struct",
    }
}

choice! {
    /// The column type of `Any`.
    Any {
        /// A struct of `type_url` and `value`.
        #[default]
        Struct = "struct",
        /// JSON text, unpacked with the schema's types.
        Json = "json",
    }
}

choice! {
    /// What decodes and encodes on the CPU.
    Engine {
        /// Native code where the input repays compiling it and memory can be made executable; otherwise tables.
        #[default]
        Auto = "auto",
        /// Native code that is generated for the schema, or an error.
        Compiled = "compiled",
        /// No native code.
        Table = "table",
    }
}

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
}

impl FromStr for Envelope {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text, text.strip_prefix("skip:").map(str::parse)) {
            ("none", _) => Ok(Self::None),
            ("confluent", _) => Ok(Self::Confluent),
            (_, Some(Ok(bytes))) => Ok(Self::Skip(bytes)),
            _ => Err(format!("`{text}` is not an envelope. Use `confluent`, or `skip:N` with a number of bytes.")),
        }
    }
}

/// A Spark release, as `(major, minor)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SparkVersion(pub u32, pub u32);

impl FromStr for SparkVersion {
    type Err = PlanError;

    fn from_str(text: &str) -> Result<Self, PlanError> {
        let parts: Result<Vec<u32>, _> = text.split('.').map(str::parse).collect();
        match parts.as_deref() {
            Ok(&[major, minor] | &[major, minor, _]) if major >= 4 => Ok(Self(major, minor)),
            _ => Err(PlanError::Usage(format!(
                "`{text}` is not a supported Spark version. Use 4.0 or later, such as 4.3."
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
    pub dialect: Dialect,
    pub on_error: Option<OnError>,
    pub envelope: Envelope,
    pub enums: Option<Enums>,
    pub defaults: Option<Defaults>,
    pub maps: Option<Maps>,
    pub time_unit: Option<TimeUnit>,
    pub max_recursion: Option<u32>,
    pub any: Option<Any>,
    pub spark_options: Vec<(String, String)>,
    pub spark_version: Option<String>,
}
