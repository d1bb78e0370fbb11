//! The files that come with `protoc`. `include/README.md` says where they are from.

pub(super) const DESCRIPTOR: &str = "google/protobuf/descriptor.proto";

macro_rules! files {
    ($($name:literal),*) => {
        [$((
            concat!("google/protobuf/", $name, ".proto"),
            include_str!(concat!("../../../include/google/protobuf/", $name, ".proto")),
        )),*]
    };
}

static FILES: [(&str, &str); 15] = files![
    "any",
    "api",
    "compiler/plugin",
    "cpp_features",
    "descriptor",
    "duration",
    "empty",
    "field_mask",
    "go_features",
    "java_features",
    "source_context",
    "struct",
    "timestamp",
    "type",
    "wrappers"
];

/// The text of a file such as `google/protobuf/any.proto`.
pub(super) fn source(name: &str) -> Option<&'static str> {
    FILES.iter().find(|file| file.0 == name).map(|file| file.1)
}
