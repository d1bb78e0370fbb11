//! From keywords to the library's options, and from the names of options in its messages back to keywords.

use protolane::Device;
use protolane::options::reword;
use pyo3::prelude::*;

use crate::failure::{Failure, Outcome};

const SWITCHES: [&str; 6] = ["accept_loss", "append", "flatten", "force", "ignore_extra_columns", "skip_other_types"];
const MAPPINGS: [&str; 4] = ["catalog_option", "kafka_option", "option", "registry_option"];

/// Options that have been checked.
#[pyclass(frozen, module = "protolane._native")]
pub struct Options(pub protolane::options::Options);

#[pymethods]
impl Options {
    #[new]
    fn new(pairs: Vec<(String, String)>) -> Outcome<Self> {
        Ok(Self(protolane::options::Options::from_pairs(pairs)?))
    }
}

/// The ordinal of the GPU that holds arrays for `device`, or `None` if that asks for no GPU.
#[pyfunction]
pub fn first_gpu(device: &str) -> Outcome<Option<usize>> {
    match device.parse::<Device>().map_err(Failure::usage)?.first() {
        Device::Gpu(ordinal) => Ok(Some(ordinal)),
        _ => Ok(None),
    }
}

/// A message of the library, with the options that it names spelled as keywords.
pub fn with_keyword_names(message: &str) -> String {
    reword(message, |name, value| {
        // These are keywords of Python's.
        let keyword = if matches!(name, "as" | "from") { format!("{name}_") } else { name.to_owned() };
        match value {
            _ if SWITCHES.contains(&name) => format!("`{keyword}=True`"),
            None => format!("`{keyword}`"),
            Some(value) => match value.split_once('=') {
                Some((key, value)) if MAPPINGS.contains(&name) => format!("`{keyword}={{{key:?}: {value:?}}}`"),
                _ => format!("`{keyword}={value:?}`"),
            },
        }
    })
}
