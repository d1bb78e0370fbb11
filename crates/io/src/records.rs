//! Reads framed inputs as chunks of records, in bounded memory. Records stay where they were read.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::sync::Arc;

use arrow_array::{ListViewArray, UInt8Array};
use arrow_buffer::Buffer;
use arrow_schema::{DataType, Field};

use crate::delimited::{Place, find_records, guess_records};
use crate::framing::{Frame, read_frame};
use crate::plain::PlainFile;
use crate::stream::{self, Codec, Opened};
use crate::{Chunk, Framing, Head, Input, IoError, Origin, Progress, Result};

/// The most to ask of a stream at once.
const READ_BYTES: usize = 1 << 20;
/// A plain file of this size is read and framed on all threads.
const PARALLEL_BYTES: u64 = 4 << 20;
/// A pipe that gives less than this is trickling, and what has come is passed on at once.
const TRICKLE_BYTES: usize = 2 << 10;
/// A record weighs at least this much toward the size of a chunk.
const RECORD_WEIGHT: usize = 32;
const MOST_LENT: usize = 3;

/// Sizes in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// About how large a chunk is.
    pub chunk: usize,
    /// The largest record, which must be below 2 GiB.
    pub record: usize,
    /// The limit on memory, if that has set the others.
    pub memory: Option<usize>,
}

impl Limits {
    /// A longer record is an error, or starts a chunk of its own.
    fn longest_in_passing(&self) -> u64 {
        self.record.min(self.chunk) as u64
    }

    /// The limit on a record, and how to raise it.
    pub fn describe_record(&self) -> String {
        let flag = if self.memory.is_some() {
            "the lesser of --max-message-size and a 64th of --memory-limit"
        } else {
            "--max-message-size"
        };
        format!("the limit of {} ({flag})", self.record)
    }
}

/// Looks at an input whose framing was not given, and may refuse it.
type Vet = Box<dyn Fn(&Head) -> Result<()> + Send>;

/// The records of some inputs, in order. After an error there are no more.
pub struct Records {
    inputs: VecDeque<Input>,
    framing: Option<Framing>,
    vet: Vet,
    limits: Limits,
    progress: Progress,
    current: Option<Current>,
    /// Bytes of the current input that the last chunk did not frame.
    unframed: Vec<u8>,
    /// The bytes of the last chunks. Once nobody else holds one, it is filled again, which saves its page faults.
    lent: VecDeque<Buffer>,
    /// Comes after the records before it.
    error: Option<IoError>,
}

struct Current {
    opened: Opened,
    framing: Framing,
    /// Read in place of the stream.
    plain: Option<PlainFile>,
    is_pipe: bool,
    is_drained: bool,
    /// The next record's number and position.
    row: u64,
    offset: u64,
}

/// A chunk in the making.
#[derive(Default)]
struct Filling {
    bytes: Vec<u8>,
    /// Where the bytes that are not framed yet start.
    framed: usize,
    starts: Vec<i32>,
    sizes: Vec<i32>,
    offsets: Vec<u64>,
    origins: Vec<Origin>,
    damaged: Vec<(usize, String)>,
    /// Records that were compressed one by one, and their indexes. They go after `bytes`.
    inflated: Vec<u8>,
    inflated_rows: Vec<usize>,
}

impl Records {
    /// With no `framing`, each input's name decides, and `vet` is asked about it.
    pub fn new(inputs: Vec<Input>, framing: Option<Framing>, vet: Vet, limits: Limits, progress: Progress) -> Self {
        Self {
            inputs: inputs.into(),
            framing,
            vet,
            limits,
            progress,
            current: None,
            unframed: Vec::new(),
            lent: VecDeque::new(),
            error: None,
        }
    }

    fn open(&self, input: &Input) -> Result<Current> {
        let is_tfrecord = input.has_extension("tfrecord") || input.has_extension("tfrecords");
        let framing = self.framing.unwrap_or(if is_tfrecord { Framing::TfRecord } else { Framing::Delimited });
        let opened = stream::open(input, Some(framing), &self.progress, self.limits.memory)?;
        if self.framing.is_none() {
            (self.vet)(&opened.head)?;
        }
        let is_large = input.size.is_some_and(|size| size >= PARALLEL_BYTES)
            && !opened.is_compressed
            && rayon::current_num_threads() > 1;
        let file = input
            .path
            .as_ref()
            .filter(|_| is_large)
            .map(File::open)
            .transpose()
            .map_err(|error| IoError::file(input.name(), error))?;
        let plain = file.map(|file| PlainFile::new(file, opened.head.bytes.len() as u64, self.progress.clone()));
        Ok(Current { opened, framing, plain, is_pipe: input.size.is_none(), is_drained: false, row: 0, offset: 0 })
    }

    fn fill(&mut self, chunk: &mut Filling) -> Result<()> {
        while !chunk.is_full(self.limits) {
            let next = self.current.take().map(Ok).or_else(|| self.inputs.pop_front().map(|input| self.open(&input)));
            let Some(mut current) = next.transpose()? else { break };
            chunk.origins.push(Origin {
                head: current.opened.head.clone(),
                index: chunk.starts.len(),
                row: current.row,
            });
            if !current.fill(chunk, self.limits)? {
                self.current = Some(current);
                break;
            }
        }
        Ok(())
    }
}

impl Iterator for Records {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Result<Chunk>> {
        let mut chunk = Filling::default();
        if self.error.is_none() {
            let oldest = self.lent.pop_front_if(|oldest| oldest.strong_count() == 1);
            chunk.bytes = oldest.and_then(|bytes| bytes.into_vec().ok()).unwrap_or_default();
            chunk.bytes.clear();
            chunk.bytes.reserve(self.limits.chunk + 2 * READ_BYTES);
            chunk.bytes.extend(std::mem::take(&mut self.unframed));
            self.error = self.fill(&mut chunk).err();
        }
        if chunk.starts.is_empty() {
            self.inputs.clear();
            return self.error.take().map(Err);
        }
        self.unframed = chunk.bytes.split_off(chunk.framed);
        let (chunk, bytes) = chunk.finish();
        self.lent.push_back(bytes);
        self.lent.drain(..self.lent.len().saturating_sub(MOST_LENT));
        Some(Ok(chunk))
    }
}

impl Current {
    /// Adds records to `chunk`, and returns whether the input has ended.
    fn fill(&mut self, chunk: &mut Filling, limits: Limits) -> Result<bool> {
        let mut is_trickling = false;
        loop {
            let rest = &chunk.bytes[chunk.framed..];
            if self.is_drained && rest.is_empty() && (self.framing != Framing::Single || self.row > 0) {
                return Ok(true);
            }
            let frame = read_frame(self.framing, rest, self.is_drained).map_err(|cause| self.broken(cause))?;
            let length = frame
                .as_ref()
                .map_or(if self.framing == Framing::Single { rest.len() as u64 } else { 0 }, |frame| frame.length);
            if length > limits.record as u64 {
                return Err(self.broken(too_long(length, frame.is_some(), limits)));
            }
            // Chunks have 32-bit offsets, so a large record starts one of its own.
            if chunk.is_full(limits) || (!chunk.starts.is_empty() && length > limits.chunk as u64) {
                return Ok(false);
            }
            match frame {
                Some(frame) if frame.extent().1 <= rest.len() => self.take(&frame, chunk, limits),
                Some(frame) if self.is_drained => {
                    return Err(self.broken(format!(
                        "the input ends {} bytes short of a record of {length}",
                        frame.extent().1 - rest.len()
                    )));
                }
                None if self.is_drained => return Err(self.broken("the input ends inside its header".into())),
                _ if is_trickling && !chunk.starts.is_empty() => return Ok(false),
                _ => {
                    is_trickling = self.read(chunk, limits)? < TRICKLE_BYTES && self.is_pipe;
                }
            }
        }
    }

    /// Appends one read's worth. Memory grows with the bytes that come, never with a length that a frame claims.
    fn read(&mut self, chunk: &mut Filling, limits: Limits) -> Result<usize> {
        let (before, bytes, mut guesses) = (chunk.bytes.len(), &mut chunk.bytes, Vec::new());
        let outcome = if let Some(plain) = &mut self.plain {
            let guess = |piece: &[u8], offset| match self.framing {
                Framing::Delimited => guess_records(piece, offset, limits.longest_in_passing()),
                _ => Vec::new(),
            };
            let room = limits.chunk.saturating_sub(before).max(READ_BYTES);
            plain.append_to(bytes, room, guess).map(|seen| guesses = seen).map(|()| bytes.len() - before)
        } else if self.is_pipe {
            bytes.resize(before + READ_BYTES / 16, 0);
            let outcome = self.opened.bytes.read(&mut bytes[before..]);
            bytes.truncate(before + *outcome.as_ref().unwrap_or(&0));
            outcome
        } else {
            self.opened.bytes.by_ref().take(READ_BYTES as u64).read_to_end(bytes)
        };
        match outcome {
            Ok(count) => self.is_drained = count == 0,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if limits.memory.is_some() && stream::needs_larger_window(&error) => {
                return Err(IoError::file(
                    &self.opened.head.name,
                    "its zstd window is more than an 8th of --memory-limit",
                ));
            }
            Err(error) if self.opened.is_compressed => {
                return Err(self.broken(format!("the compressed data is damaged or cut short ({error})")));
            }
            Err(error) => return Err(IoError::file(&self.opened.head.name, error)),
        }
        self.take_guessed(chunk, &guesses, limits);
        Ok(chunk.bytes.len() - before)
    }

    #[inline]
    fn take(&mut self, frame: &Frame, chunk: &mut Filling, limits: Limits) {
        let ((record, size), whole) = (frame.extent(), &chunk.bytes[chunk.framed..]);
        let (index, mut place) = (chunk.starts.len(), chunk.framed + record.start..chunk.framed + record.end);
        if !frame.is_intact(whole) {
            chunk.damaged.push((index, "the record does not match its TFRecord checksum".into()));
        } else if frame.is_compressed {
            let start = chunk.inflated.len();
            match inflate(
                &whole[record],
                Limits { record: limits.record.min(i32::MAX as usize - start - chunk.bytes.len()), ..limits },
                &mut chunk.inflated,
            ) {
                Ok(()) => {
                    place = start..chunk.inflated.len();
                    chunk.inflated_rows.push(index);
                }
                Err(cause) => {
                    chunk.inflated.truncate(start);
                    chunk.damaged.push((index, format!("the compressed gRPC message {cause}")));
                }
            }
        }
        chunk.starts.push(place.start as i32);
        chunk.sizes.push(place.len() as i32);
        chunk.offsets.push(self.offset);
        chunk.framed += size;
        self.offset += size as u64;
        self.row += 1;
    }

    /// Takes the whole records of a large read at once. Whatever follows them is left to the usual checks.
    fn take_guessed(&mut self, chunk: &mut Filling, guesses: &[Vec<Place>], limits: Limits) {
        let (guessed, most_rows) = (guesses.iter().map(Vec::len).sum::<usize>(), limits.chunk / RECORD_WEIGHT);
        if guessed == 0 {
            return;
        }
        let (base, room) = (chunk.framed as u64, guessed.min(most_rows) + guesses.len());
        chunk.starts.reserve(room);
        chunk.sizes.reserve(room);
        chunk.offsets.reserve(room);
        find_records(&chunk.bytes, chunk.framed, limits.longest_in_passing(), guesses, |places| {
            chunk.starts.extend(places.iter().map(|place| place.start as i32));
            chunk.sizes.extend(places.iter().map(|place| (place.end - place.start) as i32));
            chunk.offsets.extend(places.iter().map(|place| self.offset + u64::from(place.frame) - base));
            self.row += places.len() as u64;
            chunk.framed = places[places.len() - 1].end as usize;
            chunk.starts.len() < most_rows
        });
        self.offset += chunk.framed as u64 - base;
    }

    fn broken(&self, cause: String) -> IoError {
        IoError::Frame { head: self.opened.head.clone(), offset: self.offset, rows: self.row, cause }
    }
}

fn too_long(length: u64, is_exact: bool, limits: Limits) -> String {
    let size = if is_exact { format!("has {length} bytes, more") } else { "has more bytes".into() };
    format!("its record {size} than {}", limits.describe_record())
}

/// gRPC names its codec in a header that a file does not have, so the contents decide.
fn inflate(stored: &[u8], limits: Limits, out: &mut Vec<u8>) -> std::result::Result<(), String> {
    let reader = Codec::by_magic(stored).unwrap_or(Codec::Zlib).reader(stored, limits.memory);
    match reader.and_then(|reader| reader.take(limits.record as u64 + 1).read_to_end(out)) {
        Ok(size) if size <= limits.record => Ok(()),
        Ok(_) => Err(format!("has more bytes than {}", limits.describe_record())),
        Err(error) => Err(format!("is not valid gzip, deflate or zstd ({error})")),
    }
}

impl Filling {
    fn is_full(&self, limits: Limits) -> bool {
        (self.framed + self.inflated.len()).max(self.starts.len() * RECORD_WEIGHT) >= limits.chunk
    }

    /// The chunk, and the buffer of its records.
    fn finish(mut self) -> (Chunk, Buffer) {
        self.inflated_rows.iter().for_each(|&index| self.starts[index] += self.bytes.len() as i32);
        self.bytes.extend(self.inflated);
        let (item, bytes) = (Arc::new(Field::new_list_field(DataType::UInt8, false)), Buffer::from_vec(self.bytes));
        let values = Arc::new(UInt8Array::new(bytes.clone().into(), None));
        let records = ListViewArray::new(item, self.starts.into(), self.sizes.into(), values, None);
        let chunk = Chunk {
            records: Some(Arc::new(records)),
            kept: None,
            on_device: None,
            origins: self.origins,
            offsets: self.offsets,
            damaged: self.damaged,
        };
        (chunk, bytes)
    }
}
