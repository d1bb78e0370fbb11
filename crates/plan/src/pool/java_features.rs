//! The features of `pb.java` that change how protobuf-java reads a row. They are inherited as the common ones are.

use buffa::{UnknownFieldData, UnknownFields};
use buffa_descriptor::generated::descriptor::{FeatureSet, FileDescriptorProto};

/// The number of `pb.java` in `FeatureSet`, and those of its fields.
const JAVA: u32 = 1001;
const LEGACY_CLOSED_ENUM: u32 = 1;
const UTF8_VALIDATION: u32 = 2;
/// The last value of `JavaFeatures.Utf8Validation`, which is a closed enum.
const VERIFY: u64 = 2;

#[derive(Clone, Copy)]
pub(super) struct JavaFeatures {
    /// A field treats even an open enum as closed.
    pub legacy_closed_enum: bool,
    /// Text is verified, whatever the common `utf8_validation` says.
    pub verifies_utf8: bool,
}

impl JavaFeatures {
    pub fn of_file(file: &FileDescriptorProto) -> Self {
        let is_proto2 = matches!(file.syntax.as_deref(), None | Some("" | "proto2"));
        let defaults = Self {
            legacy_closed_enum: is_proto2,
            verifies_utf8: is_proto2 && file.options.java_string_check_utf8 == Some(true),
        };
        defaults.with(file.options.features.as_option())
    }

    /// These, overridden by what something inside their scope declares.
    pub fn with(mut self, declared: Option<&FeatureSet>) -> Self {
        let Some(declared) = declared else { return self };
        // Each option may be a record of its own, and they merge.
        for record in declared.__buffa_unknown_fields.iter().filter(|record| record.number == JAVA) {
            let UnknownFieldData::LengthDelimited(bytes) = &record.data else { continue };
            let Ok(features) = UnknownFields::decode_from_slice(bytes) else { continue };
            for feature in features.iter() {
                match (feature.number, &feature.data) {
                    (LEGACY_CLOSED_ENUM, &UnknownFieldData::Varint(value)) => self.legacy_closed_enum = value != 0,
                    (UTF8_VALIDATION, &UnknownFieldData::Varint(value @ ..=VERIFY)) => {
                        self.verifies_utf8 = value == VERIFY;
                    }
                    _ => {}
                }
            }
        }
        self
    }
}
