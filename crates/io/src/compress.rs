//! Compresses an output as its name asks.

use std::io::{self, Write};
use std::path::Path;

use flate2::write::GzEncoder;

use crate::{IoError, Result};

/// Passes bytes on, compressed or as they are.
pub enum Compressor<W: Write> {
    /// As they are.
    Plain(W),
    /// With gzip.
    Gzip(GzEncoder<W>),
    /// With zstd.
    Zstd(zstd::Encoder<'static, W>),
}

impl<W: Write> Compressor<W> {
    /// For a file of this name. It is an error if the name promises a compression that cannot be written.
    pub fn by_extension(path: &Path, out: W) -> Result<Self> {
        let failed = |error| IoError::file(path.display(), error);
        match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
            "gz" | "gzip" => Ok(Self::Gzip(GzEncoder::new(out, flate2::Compression::default()))),
            "zst" | "zstd" => {
                let mut encoder = zstd::Encoder::new(out, zstd::DEFAULT_COMPRESSION_LEVEL).map_err(failed)?;
                encoder.include_checksum(true).map_err(failed)?;
                Ok(Self::Zstd(encoder))
            }
            other @ ("bz2" | "xz" | "lz4" | "snappy" | "zip") => {
                Err(IoError::Usage(format!("{}: .{other} files cannot be written; use .gz or .zst", path.display())))
            }
            _ => Ok(Self::Plain(out)),
        }
    }

    /// Takes some more bytes.
    pub fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Plain(out) => out.write_all(bytes),
            Self::Gzip(encoder) => encoder.write_all(bytes),
            Self::Zstd(encoder) => encoder.write_all(bytes),
        }
    }

    /// Ends the compressed data.
    pub fn finish(self) -> io::Result<()> {
        match self {
            Self::Plain(mut out) => out.flush(),
            Self::Gzip(encoder) => encoder.finish()?.flush(),
            Self::Zstd(encoder) => encoder.finish()?.flush(),
        }
    }
}
