//! Opens an input as a stream of decompressed bytes.

use std::fs::File;
use std::io::{self, BufReader, Cursor, ErrorKind, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::pipe::{Patient, Pipe};
use crate::{Framing, Input, IoError, Result, StopFlag};

const HEAD_BYTES: usize = 64 << 10;
/// A pipe may be slow to fill a whole head. This much tells any format.
const PIPE_HEAD_BYTES: usize = 8;

pub(crate) type Bytes = Box<dyn Read + Send>;

/// An input's name and first bytes, from which a better framing can be guessed.
#[derive(Debug)]
pub struct Head {
    /// How messages refer to the input.
    pub name: Arc<str>,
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

    /// Counts some more.
    pub fn add(&self, bytes: u64) {
        self.0.fetch_add(bytes, Relaxed);
    }
}

pub(crate) struct Counted<R>(pub R, pub Progress);

impl<R: Read> Read for Counted<R> {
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
pub struct Opened {
    /// Its name and first bytes.
    pub head: Arc<Head>,
    /// All of its bytes, the head included. A read from a pipe may fail with [`ErrorKind::WouldBlock`].
    pub(crate) bytes: Bytes,
    pub(crate) codec: Option<Codec>,
    /// The most that the decompressor keeps of what it has given, by the first zstd frame's header.
    pub(crate) window_bytes: u64,
}

impl Opened {
    /// Whether its bytes are not those that are stored.
    pub fn is_compressed(&self) -> bool {
        self.codec.is_some()
    }

    /// All of its bytes. A read waits for a pipe until `stop` is raised.
    pub fn into_reader(self, stop: &StopFlag) -> impl Read + Send + use<> {
        Patient(self.bytes, stop.clone())
    }
}

/// Reads the head of an input, and tells its compression from that. `framing` is `None` for a table.
pub fn open(
    input: &Input,
    framing: Option<Framing>,
    memory: Option<usize>,
    progress: &Progress,
    stop: &StopFlag,
) -> Result<Opened> {
    let failed = |error| IoError::file(input.name(), error);
    let stored: Bytes = match (&input.path, input.size) {
        (Some(path), Some(_)) => Box::new(Counted(File::open(path).map_err(failed)?, progress.clone())),
        (path, _) => Box::new(Counted(Pipe::open(path.as_deref()).map_err(failed)?, progress.clone())),
    };
    let is_enough = |first: &[u8], has_paused: bool| match input.size {
        Some(_) => first.len() == HEAD_BYTES,
        None => first.len() >= PIPE_HEAD_BYTES || has_paused && is_plainly_records(first, framing),
    };
    let (mut first, mut is_whole, mut bytes) = read_ahead(stored, is_enough, stop);
    // Records can start with a magic number by chance. Then they do not go on as compressed data does.
    let is_named_so = ["gz", "gzip", "zst", "zstd"].iter().any(|extension| input.has_extension(extension));
    let starts_well = |codec: &Codec| match codec.reader(&first[..], None).and_then(|mut trial| trial.read(&mut [0])) {
        Ok(_) => true,
        Err(error) => error.kind() == ErrorKind::UnexpectedEof,
    };
    let codec = Codec::by_magic(&first).filter(|codec| is_named_so || starts_well(codec));
    let window_bytes = crate::records::zstd_window_bytes(&first);
    if let Some(codec) = codec {
        (first, is_whole, bytes) = read_ahead(codec.reader(bytes, memory).map_err(failed)?, is_enough, stop);
    }
    let head = Arc::new(Head { name: input.name().into(), bytes: first, is_whole, framing });
    Ok(Opened { head, bytes, codec, window_bytes })
}

/// Whether no more bytes are needed to tell these from a compressed file, a table, or big-endian lengths that are taken
/// for varints.
fn is_plainly_records(first: &[u8], framing: Option<Framing>) -> bool {
    const OTHER_STARTS: [&[u8]; 5] = [b"\x1f\x8b\x08", b"\x28\xb5\x2f\xfd", b"PAR1", b"ARROW1", &[0xff; 4]];
    if framing.is_none() || framing == Some(Framing::Delimited) && first.first() == Some(&0) {
        return false;
    }
    let could_start = |first: &[u8], start: &[u8]| first.iter().zip(start).all(|(own, other)| own == other);
    let could_be_skippable_frame = matches!(first, [0x50..=0x5f, rest @ ..] if could_start(rest, b"\x2a\x4d\x18"));
    !could_be_skippable_frame && !OTHER_STARTS.iter().any(|start| could_start(first, start))
}

/// The first bytes, whether they are all, and the stream from its start.
fn read_ahead(mut stream: Bytes, is_enough: impl Fn(&[u8], bool) -> bool, stop: &StopFlag) -> (Vec<u8>, bool, Bytes) {
    let (mut first, mut filled) = (vec![0; HEAD_BYTES], 0);
    let (rest, is_whole): (Bytes, bool) = loop {
        let mut has_paused = false;
        match stream.read(&mut first[filled..]) {
            Ok(0) => break (Box::new(io::empty()), true),
            Ok(count) => filled += count,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => has_paused = true,
            Err(error) => break (Box::new(Failed(Some(error))), false),
        }
        if is_enough(&first[..filled], has_paused) || has_paused && stop.is_raised() {
            break (stream, false);
        }
    };
    first.truncate(filled);
    (first.clone(), is_whole, Box::new(Cursor::new(first).chain(rest)))
}
