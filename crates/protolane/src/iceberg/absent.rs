//! Stands for Iceberg tables in a build without them.

use std::path::Path;

use protolane_io::Input;
use protolane_shape::FoundKeys;

use crate::holds::Holds;
use crate::offsets::Offsets;
use crate::{Error, Output, Result};

pub(crate) enum Target {}

impl Target {
    pub fn open(_: &Output) -> Result<Self> {
        Err(Error::usage("iceberg:// needs the `iceberg` feature of protolane"))
    }

    #[cfg_attr(not(feature = "kafka"), allow(dead_code))]
    pub fn offsets(&self) -> Offsets {
        match *self {}
    }

    #[cfg_attr(not(feature = "kafka"), allow(dead_code))]
    pub fn message(&self) -> Option<String> {
        match *self {}
    }

    #[cfg_attr(not(feature = "kafka"), allow(dead_code))]
    pub fn recover(&self, _: Option<&Path>) -> Result<()> {
        match *self {}
    }

    pub fn holds(&self) -> &Holds {
        match *self {}
    }

    pub fn found_keys(&self) -> &FoundKeys {
        match *self {}
    }

    pub fn exists(&self) -> bool {
        match *self {}
    }

    pub fn unlisted(&self, _: Vec<Input>) -> Result<Vec<Input>> {
        match *self {}
    }
}
