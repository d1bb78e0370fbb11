//! Files of framed records, divided into splits that can be read side by side.
//!
//! | Input | Split | Reader |
//! |---|---|---|
//! | Small files | several, which share blocks | `whole` |
//! | A pipe, and most compressed files | all of it | `whole` |
//! | A large plain file | a range of bytes | `range` |
//! | A large zstd file of several frames, or a framed Snappy file | some frames | `range` |
//!
//! Both readers fill a block of memory (`fill`), and find the records where they lie (`framer`, `guess`). `ready`
//! verifies single records, and decodes lines and compressed gRPC messages.

mod fill;
mod framer;
mod guess;
mod range;
mod ready;
mod whole;
mod zstd_frames;

use std::collections::VecDeque;
use std::sync::Arc;

use arrow_array::ListViewArray;
use framer::Framer;
use guess::FrameRules;
use range::{LargeFile, RangeReader};
use whole::WholeReader;
pub(crate) use zstd_frames::window_bytes as zstd_window_bytes;

use crate::codecs::Codec;
use crate::stream::{self, Opened, Stored};
use crate::{
    Blocks, ExpectedRecords, Framing, Head, Input, InputFile, InputOptions, IoError, Progress, Provenance, Result,
    Step, StopFlag,
};

/// Opening a file costs about as much as reading this many bytes.
const LEAST_FILE_BYTES: u64 = 8 << 10;

/// Sizes in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The largest record, which must be below 2 GiB.
    pub record: usize,
    /// The limit on memory, if that has set the others.
    pub memory: Option<usize>,
}

impl Limits {
    /// The limit on a record, and how to raise it.
    pub fn describe_record(&self) -> String {
        let option = match self.memory {
            Some(_) => "the lesser of `.max_message_size()` and a 64th of `.memory_limit()`",
            None => "`.max_message_size()`",
        };
        format!("the limit of {} ({option})", self.record)
    }
}

/// Looks at an input whose framing was not given, and may refuse it. A pipe's head is shown again as it grows, so one
/// that is not complete may be refused only if no more bytes could change that.
type Validate = Box<dyn Fn(&Head) -> Result<()> + Send + Sync>;
type IsMessage = Box<dyn Fn(&[u8]) -> bool + Send + Sync>;

/// How files of records are read.
pub struct ReadSettings {
    /// Without a framing, each input's name decides. Records are given as they are stored, whatever their compression.
    pub options: InputOptions,
    /// Asked about each input, when there is no framing.
    pub validate: Validate,
    /// Knows a valid record, for an input that starts as compressed data does.
    pub is_message: IsMessage,
    /// The sizes.
    pub limits: Limits,
    /// Counts what is read.
    pub progress: Progress,
    /// Ends the wait for a pipe.
    pub stop: StopFlag,
}

impl ReadSettings {
    fn frame_rules(&self, framing: Framing) -> FrameRules<'_> {
        FrameRules::new(framing, &self.options.separator, self.limits.record as u64)
    }

    fn stored(&self, input: &Input) -> Result<Stored> {
        Stored::open(input, self.limits.memory, &self.stop)
    }

    fn open(&self, input: &Input, stored: Stored, progress: &Progress) -> Result<(Opened, Framer)> {
        let framing = self.options.framing.unwrap_or(input.default_framing());
        let expected = ExpectedRecords { framing, separator: &self.options.separator, is_message: &*self.is_message };
        let opened = stream::open_stored(
            input,
            stored,
            Some(expected),
            &self.options,
            self.limits.memory,
            progress,
            &self.stop,
        )?;
        if self.options.framing.is_none() {
            (self.validate)(&opened.head)?;
        }
        let framer = Framer::new(opened.head.clone(), framing, self.limits);
        Ok((opened, framer))
    }
}

/// Consecutive records from one or more inputs.
#[derive(Debug)]
pub struct Records {
    /// Each is a list of bytes.
    pub rows: ListViewArray,
    /// Where they came from.
    pub provenance: Provenance,
    /// The memory that they keep in use.
    pub bytes: usize,
}

/// Reads one split. After an error it may be asked for more: it gives no more of that input, and nor does any later split.
pub trait RecordReader: Send {
    /// Reads a chunk of about this size, into memory from `blocks`.
    fn read(&mut self, blocks: &dyn Blocks, chunk_bytes: usize) -> Result<Step<Records>>;

    /// The memory that it keeps until the next call.
    fn held_bytes(&self) -> usize;
}

/// Some of the input.
pub struct RecordSplit {
    /// Its reader.
    pub reader: Box<dyn RecordReader>,
    /// Its size as it is stored, unless it is a pipe.
    pub stored_bytes: Option<u64>,
    /// Whether it is a large input that can only be read from start to end.
    pub is_stream: bool,
}

/// The splits of some inputs, in order.
pub struct RecordSplits {
    inputs: VecDeque<Input>,
    settings: Arc<ReadSettings>,
    large_file: Option<LargeFile>,
}

impl RecordSplits {
    /// Opens nothing yet. Inputs of which no row is wanted are never opened.
    pub fn new(mut inputs: Vec<Input>, settings: ReadSettings) -> Self {
        inputs.retain(|input| !input.share.is_empty());
        Self { inputs: inputs.into(), settings: Arc::new(settings), large_file: None }
    }

    /// A split of about one chunk, where the input can be divided. `None` at the end.
    pub fn next_split(&mut self, chunk_bytes: usize) -> Result<Option<RecordSplit>> {
        if let Some(range) = self.large_file.as_mut().and_then(|file| file.next_range(chunk_bytes)) {
            return Ok(Some(range_split(range)));
        }
        self.large_file = None;
        let (mut small, mut stored_bytes, mut cost) = (Vec::new(), 0, 0);
        while let Some(size) = self.inputs.front().and_then(|input| input.size) {
            if cost + size > chunk_bytes as u64 {
                break;
            }
            small.extend(self.inputs.pop_front());
            stored_bytes += size;
            cost += size.max(LEAST_FILE_BYTES);
        }
        if !small.is_empty() {
            let reader = Box::new(WholeReader::new(small, self.settings.clone()));
            return Ok(Some(RecordSplit { reader, stored_bytes: Some(stored_bytes), is_stream: false }));
        }
        let Some(input) = self.inputs.pop_front() else { return Ok(None) };
        self.large_file = self.open_for_ranges(&input)?.filter(|file| file.has_several_ranges(chunk_bytes));
        if self.large_file.is_some() {
            return self.next_split(chunk_bytes);
        }
        let stored_bytes = input.size;
        let reader = Box::new(WholeReader::new(vec![input], self.settings.clone()));
        Ok(Some(RecordSplit { reader, stored_bytes, is_stream: true }))
    }

    /// `None` for an input that cannot be divided.
    fn open_for_ranges(&self, input: &Input) -> Result<Option<LargeFile>> {
        let (Some(_), Some(size)) = (&input.path, input.size) else { return Ok(None) };
        let (opened, framer) = self.settings.open(input, self.settings.stored(input)?, &Progress::default())?;
        let has_parts = matches!(opened.codec, None | Some(Codec::Zstd | Codec::Snappy));
        if opened.head.framing == Some(Framing::Single) || !has_parts {
            return Ok(None);
        }
        let file = InputFile::of(input, &self.settings.stop).map_err(|error| IoError::file(input.name(), error))?;
        Ok(Some(LargeFile::new(file, size, &opened, framer, self.settings.clone())))
    }
}

fn range_split(range: RangeReader) -> RecordSplit {
    RecordSplit { stored_bytes: Some(range.stored_bytes), reader: Box::new(range), is_stream: false }
}
