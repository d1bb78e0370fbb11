//! Opens an input as a stream of decompressed bytes.

use std::io::{self, Cursor, ErrorKind, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::codecs::Codec;
use crate::detect::{self, Storage};
use crate::pipe::{Patient, Pipe};
use crate::{
    ExpectedRecords, Framing, Input, InputCompression, InputFile, InputOptions, IoError, Result, Share, StopFlag,
};

pub(crate) const HEAD_BYTES: usize = 64 << 10;
/// A pipe may be slow to fill a whole head. This much tells the format of any table.
const TABLE_HEAD_BYTES: usize = 8;
/// How long the first rows of a pipe are held back when they may be misread.
const DOUBT_INTERVAL: Duration = Duration::from_millis(400);
/// With one of these in its name, a file that starts with a magic number is compressed, whatever else it may pass for.
const COMPRESSED_EXTENSIONS: [&str; 9] = ["gz", "gzip", "zst", "zstd", "bz2", "xz", "lz4", "sz", "snappy"];

pub(crate) type Bytes = Box<dyn Read + Send>;

/// An input's name and first bytes, from which a better framing can be guessed.
#[derive(Clone, Debug, Default)]
pub struct Head {
    /// How messages refer to the input.
    pub name: Arc<str>,
    /// Its first bytes, decompressed.
    pub bytes: Vec<u8>,
    /// Whether those are all that it has.
    pub is_whole: bool,
    /// The framing that it is read with, unless it is a table.
    pub framing: Option<Framing>,
    /// What the user has said about it.
    pub options: InputOptions,
    /// Its topic and number, if it is a partition of Kafka's. Its rows are then numbered by their offsets.
    pub partition: Option<(Arc<str>, i32)>,
    /// Which of its rows are wanted. Readers of this crate give them all.
    pub share: Share,
}

impl Head {
    /// Whether it has all the bytes that it would have from a file. That of a pipe may have fewer.
    pub fn is_complete(&self) -> bool {
        self.is_whole || self.bytes.len() == HEAD_BYTES
    }

    /// Adds what it lacks of `more`, which starts at this offset in the input.
    pub(crate) fn extend(&mut self, offset: usize, more: &[u8], is_end: bool) {
        self.bytes.extend(more.iter().skip(self.bytes.len() - offset).take(HEAD_BYTES - self.bytes.len()));
        self.is_whole = is_end && self.bytes.len() < HEAD_BYTES;
    }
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

/// An opened input.
pub struct Opened {
    /// Its name and first bytes.
    pub head: Arc<Head>,
    /// All of its bytes, the head included. A read from a pipe may fail with [`ErrorKind::WouldBlock`].
    pub(crate) bytes: Bytes,
    pub(crate) codec: Option<Codec>,
    /// The most that the decompressor keeps of what it has given.
    pub(crate) window_bytes: u64,
    /// The most that is fetched from a bucket before it is read.
    pub(crate) fetched_bytes: u64,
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

/// An input's bytes as they are stored. Those of an object are already on their way.
pub(crate) struct Stored {
    bytes: Bytes,
    fetched_bytes: u64,
}

impl Stored {
    pub fn open(input: &Input, memory: Option<usize>, stop: &StopFlag) -> Result<Self> {
        if let Some(reader) = &input.reader {
            return Ok(Self { bytes: Box::new(reader.clone()), fetched_bytes: 0 });
        }
        let failed = |error| IoError::file(input.name(), error);
        let (Some(_), Some(size)) = (&input.path, input.size) else {
            return Ok(Self { bytes: Box::new(Pipe::open(input.path.as_deref()).map_err(failed)?), fetched_bytes: 0 });
        };
        let (bytes, fetched_bytes) = InputFile::of(input, stop).map_err(failed)?.stream(memory);
        Ok(Self { bytes, fetched_bytes: fetched_bytes.min(size) })
    }
}

/// Reads the head of an input, and tells its compression from that unless `options` do. `records` is `None` for a table.
pub fn open(
    input: &Input,
    records: Option<ExpectedRecords>,
    options: &InputOptions,
    memory: Option<usize>,
    progress: &Progress,
    stop: &StopFlag,
) -> Result<Opened> {
    open_stored(input, Stored::open(input, memory, stop)?, records, options, memory, progress, stop)
}

/// As [`open`], for an input whose bytes have been asked for.
pub(crate) fn open_stored(
    input: &Input,
    Stored { bytes, fetched_bytes }: Stored,
    records: Option<ExpectedRecords>,
    options: &InputOptions,
    memory: Option<usize>,
    progress: &Progress,
    stop: &StopFlag,
) -> Result<Opened> {
    let failed = |error| IoError::file(input.name(), error);
    let stored: Bytes = Box::new(Counted(bytes, progress.clone()));
    let is_named_so = COMPRESSED_EXTENSIONS.iter().any(|extension| input.has_extension(extension));
    let storage = |first: &[u8], is_whole: bool| match (options.input_compression, Codec::by_magic(first)) {
        (InputCompression::Auto, Some(codec)) if is_named_so => Some(Storage::Compressed(codec)),
        (InputCompression::Auto, _) => detect::storage(first, is_whole, records),
        (given, _) => match Codec::named(given) {
            Some(codec) if !first.is_empty() => Some(Storage::Compressed(codec)),
            // A file of no bytes has no rows, whatever it would be compressed with.
            Some(_) if !is_whole => None,
            _ => Some(Storage::Plain),
        },
    };
    let is_pipe = input.size.is_none();
    let (mut first, mut is_whole, mut bytes) =
        read_ahead(stored, |first, _| is_pipe && storage(first, false).is_some(), stop);
    let (mut codec, mut window_bytes) = (None, 0);
    if let Some(Storage::Compressed(found)) = storage(&first, is_whole) {
        if let Some(other) = detect::contradicting_codec(&first, found) {
            let (given, other) = (found.option(), other.option());
            return Err(IoError::Usage(format!(
                "{} starts as {other} data does, not {given}; try `.input_compression({other})`",
                input.name()
            )));
        }
        (codec, window_bytes) = (Some(found), found.window_bytes(&first, memory));
        bytes = found.file_reader(bytes, options, memory).map_err(failed)?;
    }

    let (framing, started) = (records.map(|records| records.framing), Instant::now());
    let is_enough = |first: &[u8], has_paused: bool| match (framing, first) {
        (None, _) => first.len() >= TABLE_HEAD_BYTES,
        // This may be the start of a big-endian length, or that of a null record.
        (Some(Framing::Delimited), [0, ..] | [0xff, 0xff, 0xff, 0xff, ..]) => started.elapsed() > DOUBT_INTERVAL,
        _ => first.len() >= TABLE_HEAD_BYTES || has_paused && !first.is_empty(),
    };
    if codec.is_some() || is_pipe && !is_whole {
        (first, is_whole, bytes) = read_ahead(bytes, |first, has_paused| is_pipe && is_enough(first, has_paused), stop);
    }
    // An error has cut the head short, and must not pass for a table of an unknown format.
    if framing.is_none() && !is_whole && first.len() < TABLE_HEAD_BYTES && !stop.is_raised() {
        io::copy(&mut bytes, &mut io::sink()).map_err(failed)?;
    }
    let head = Arc::new(Head {
        name: input.name().into(),
        bytes: first,
        is_whole,
        framing,
        options: options.clone(),
        partition: None,
        share: input.share.clone(),
    });
    Ok(Opened { head, bytes, codec, window_bytes, fetched_bytes })
}

/// The first bytes, whether they are all, and the stream from its start. `is_enough` may settle for less than a head.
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
        if filled == HEAD_BYTES || is_enough(&first[..filled], has_paused) || has_paused && stop.is_raised() {
            break (stream, false);
        }
    };
    first.truncate(filled);
    (first.clone(), is_whole, Box::new(Cursor::new(first).chain(rest)))
}
