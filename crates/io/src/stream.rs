//! Opens an input as a stream of decompressed bytes.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::{Framing, Input, IoError, Result};

const HEAD_BYTES: usize = 64 << 10;

pub(crate) type Bytes = Box<dyn Read + Send>;

/// An input's name and first bytes, from which a better framing can be guessed.
#[derive(Debug)]
pub struct Head {
    /// How messages refer to the input.
    pub name: String,
    /// Its first bytes, decompressed.
    pub bytes: Vec<u8>,
    /// Whether those are all that it has.
    pub is_whole: bool,
    /// The framing that it is read with, unless it is a table.
    pub framing: Option<Framing>,
}

/// A shared count of the stored bytes that have been read.
#[derive(Clone, Debug, Default)]
pub struct Progress(Arc<AtomicU64>);

impl Progress {
    /// The count so far.
    pub fn bytes(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub(crate) fn add(&self, bytes: u64) {
        self.0.fetch_add(bytes, Relaxed);
    }
}

struct Counted(Bytes, Progress);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| self.1.add(count as u64))
    }
}

/// Gives an error that was met while reading ahead, once the bytes before it have been taken.
struct Failed(Option<io::Error>);

impl Read for Failed {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0.take().map_or(Ok(0), Err)
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Codec {
    Gzip,
    Zstd,
    Zlib,
}

impl Codec {
    pub fn by_magic(bytes: &[u8]) -> Option<Self> {
        match bytes {
            [0x1f, 0x8b, 0x08, ..] => Some(Self::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            _ => None,
        }
    }

    /// Its window takes at most an eighth of `memory`.
    pub fn reader<'a>(
        self,
        stored: impl Read + Send + 'a,
        memory: Option<usize>,
    ) -> io::Result<Box<dyn Read + Send + 'a>> {
        let stored = BufReader::with_capacity(HEAD_BYTES, stored);
        Ok(match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(stored)),
            Self::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(stored)),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(stored)?;
                // As far as `zstd --long` goes.
                decoder.window_log_max(memory.map_or(31, |bytes| (bytes / 8).ilog2().min(31)))?;
                Box::new(decoder)
            }
        })
    }
}

/// The `zstd` crate gives only the text of its errors.
pub(crate) fn needs_larger_window(error: &io::Error) -> bool {
    error.to_string().contains("requires too much memory")
}

/// An opened input.
pub(crate) struct Opened {
    pub head: Arc<Head>,
    /// All of its bytes, the head included.
    pub bytes: Bytes,
    pub is_compressed: bool,
}

pub(crate) fn open(
    input: &Input,
    framing: Option<Framing>,
    progress: &Progress,
    memory: Option<usize>,
) -> Result<Opened> {
    let failed = |error| IoError::file(input.name(), error);
    let stored: Bytes = match &input.path {
        Some(path) => Box::new(File::open(path).map_err(failed)?),
        None => Box::new(io::stdin()),
    };
    // A pipe may be slow to fill a whole head.
    let least = if input.size.is_some() { HEAD_BYTES } else { 8 };
    let (mut first, mut is_whole, mut bytes) = read_ahead(Box::new(Counted(stored, progress.clone())), least);
    // Records can start with a magic number by chance. Then they do not go on as compressed data does.
    let is_named_so = ["gz", "gzip", "zst", "zstd"].iter().any(|extension| input.has_extension(extension));
    let starts_well = |codec: &Codec| {
        let trial = codec.reader(&first[..], None).and_then(|mut reader| reader.read(&mut [0]));
        trial.map_or_else(|error| error.kind() == io::ErrorKind::UnexpectedEof, |_| true)
    };
    let codec = Codec::by_magic(&first).filter(|codec| is_named_so || starts_well(codec));
    if let Some(codec) = codec {
        (first, is_whole, bytes) = read_ahead(codec.reader(bytes, memory).map_err(failed)?, least);
    }
    Ok(Opened {
        head: Arc::new(Head { name: input.name(), bytes: first, is_whole, framing }),
        bytes,
        is_compressed: codec.is_some(),
    })
}

/// At least `least` first bytes, whether they are all, and the stream from its start.
fn read_ahead(mut stream: Bytes, least: usize) -> (Vec<u8>, bool, Bytes) {
    let (mut first, mut filled) = (vec![0; HEAD_BYTES], 0);
    let (rest, is_whole): (Bytes, bool) = loop {
        match stream.read(&mut first[filled..]) {
            Ok(0) => break (Box::new(io::empty()), true),
            Ok(count) => filled += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => break (Box::new(Failed(Some(error))), false),
        }
        if filled >= least {
            break (stream, false);
        }
    };
    let first = first[..filled].to_vec();
    (first.clone(), is_whole, Box::new(Cursor::new(first).chain(rest)))
}
