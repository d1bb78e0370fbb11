//! The choice of where work runs.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result};

/// Where work runs.
///
/// A scan spreads its work over several GPUs. Work on arrays in memory uses the [first](Self::first) of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// On a GPU when the data is there, or is large enough to repay the trip; otherwise on the CPU.
    #[default]
    Auto,
    /// On the CPU.
    Cpu,
    /// On the GPU with this ordinal, and never quietly on the CPU.
    Gpu(usize),
    /// On these GPUs, and never quietly on the CPU.
    Gpus(GpuSet),
    /// On all GPUs, and never quietly on the CPU.
    AllGpus,
}

impl Device {
    /// Of several GPUs, the one with the lowest ordinal. Any other device stays as it is.
    pub fn first(self) -> Self {
        match self.first_gpu() {
            Some(ordinal) => Self::Gpu(ordinal),
            None => self,
        }
    }

    /// The lowest ordinal, if this asks for a GPU.
    pub(crate) fn first_gpu(self) -> Option<usize> {
        match self {
            Self::Auto | Self::Cpu => None,
            Self::Gpu(ordinal) => Some(ordinal),
            Self::Gpus(set) => set.ordinals().next(),
            Self::AllGpus => Some(0),
        }
    }
}

impl FromStr for Device {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let unknown = || format!("`{text}` is not one of auto, cpu, gpu, gpu:N, gpu:N,M, gpu:all");
        let list = match text {
            "auto" => return Ok(Self::Auto),
            "cpu" => return Ok(Self::Cpu),
            "gpu" => return Ok(Self::Gpu(0)),
            "gpu:all" => return Ok(Self::AllGpus),
            _ => text.strip_prefix("gpu:").ok_or_else(unknown)?,
        };
        let mut ordinals = Vec::new();
        for ordinal in list.split(',') {
            ordinals.push(ordinal.parse().map_err(|_| unknown())?);
        }
        match ordinals[..] {
            [only] => Ok(Self::Gpu(only)),
            _ => GpuSet::new(ordinals).map(Self::Gpus).map_err(|error| error.to_string()),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Cpu => f.write_str("cpu"),
            Self::Gpu(ordinal) => write!(f, "gpu:{ordinal}"),
            Self::Gpus(set) => {
                let ordinals: Vec<String> = set.ordinals().map(|ordinal| ordinal.to_string()).collect();
                write!(f, "gpu:{}", ordinals.join(","))
            }
            Self::AllGpus => f.write_str("gpu:all"),
        }
    }
}

/// One or more GPUs, by their ordinals.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct GpuSet {
    /// A bit for each ordinal.
    bits: u64,
}

impl GpuSet {
    const CAPACITY: usize = u64::BITS as usize;

    /// The GPUs with these ordinals. There must be at least one, each below 64, and none twice.
    pub fn new(ordinals: impl IntoIterator<Item = usize>) -> Result<Self> {
        let mut bits = 0_u64;
        for ordinal in ordinals {
            if ordinal >= Self::CAPACITY {
                return Err(Error::usage(format!("in a list of GPUs, ordinals must be below {}", Self::CAPACITY)));
            }
            if bits & (1 << ordinal) != 0 {
                return Err(Error::usage(format!("gpu:{ordinal} is listed twice")));
            }
            bits |= 1 << ordinal;
        }
        if bits == 0 {
            return Err(Error::usage("the list of GPUs is empty"));
        }
        Ok(Self { bits })
    }

    /// The ordinals, from the lowest.
    pub fn ordinals(self) -> impl Iterator<Item = usize> {
        (0..Self::CAPACITY).filter(move |ordinal| self.bits & (1 << ordinal) != 0)
    }
}

impl fmt::Debug for GpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.ordinals()).finish()
    }
}
