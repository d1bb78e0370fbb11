//! Protobuf schemas.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use protolane_plan::Pool;

use crate::Result;
use crate::error::Public;

/// Protobuf message types, in proto2, proto3 or editions. Clones are cheap.
#[derive(Clone, Debug)]
pub struct Schema(pub(crate) Arc<Pool>);

impl Schema {
    /// Reads a `.proto` file, whose imports lie beside it, or a descriptor set. Well-known types are built in.
    ///
    /// A `.proto` that uses editions needs `protoc` on the `PATH`; no other does.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        Self::from_file_with_includes(path, [""; 0])
    }

    /// As [`Self::from_file`], and looks for imports under `includes` first.
    pub fn from_file_with_includes(
        path: impl AsRef<Path>,
        includes: impl IntoIterator<Item = impl Into<PathBuf>>,
    ) -> Result<Self> {
        let includes: Vec<PathBuf> = includes.into_iter().map(Into::into).collect();
        Ok(Self(Arc::new(Pool::from_file(path.as_ref(), &includes).public()?)))
    }

    /// Compiles the text of a `.proto` file that imports only well-known types.
    pub fn from_source(source: &str) -> Result<Self> {
        Ok(Self(Arc::new(Pool::from_source(source).public()?)))
    }

    /// The schema as a serialized `FileDescriptorSet`, for [`Self::from_descriptor_set`] in another process.
    pub fn descriptor_set(&self) -> &[u8] {
        &self.0.descriptor_set
    }

    /// Reads a serialized `FileDescriptorSet`, as `protoc --include_imports -o` writes.
    pub fn from_descriptor_set(bytes: &[u8]) -> Result<Self> {
        Ok(Self(Arc::new(Pool::from_descriptor_set(bytes).public()?)))
    }
}
