//! Looks at a source's first rows before the scan starts, and gives them again afterwards. So a pipe can be looked at too.

use std::collections::VecDeque;
use std::sync::mpsc::channel;

use protolane_io::{Step, StopFlag};
use protolane_pipeline::{
    Budget, Chunk, Failure, Gpus, Job, Lane, MemoryPool, Position, Runtime, Source, Split, SplitReader, Wanted,
};

use super::run::{PATIENCE, public_error};
use crate::{Error, ErrorKind, Result};

const WANTED: Wanted = Wanted { bytes: 1 << 20, gpu: None };

/// Shows chunks to `look` until it says that `search` is over, the input ends, or they take `most_bytes`.
pub(super) fn peek<T: Send + 'static>(
    source: Box<dyn Source>,
    most_bytes: usize,
    stop: &StopFlag,
    mut search: T,
    look: fn(&mut T, &Chunk) -> Result<bool>,
) -> Result<(Box<dyn Source>, T)> {
    // Readers work on a lane, so there is a runtime of one for this.
    let pool = MemoryPool::new(&Budget { host: most_bytes, undecoded: most_bytes, gpus: Vec::new() });
    let runtime = Runtime::start(1, &Gpus::new(Vec::new()), 0, pool, StopFlag::default()).map_err(public_error)?;
    let ((sender, receiver), stop) = (channel(), stop.clone());
    runtime.spawner().spawn(Job::new(Position::default(), move |lane, _| {
        let mut peeked = Peeked { splits: VecDeque::new(), rest: source };
        peeked.read(most_bytes, &stop, |chunk| look(&mut search, chunk), lane)?;
        drop(sender.send((Box::new(peeked) as Box<dyn Source>, search)));
        Ok(())
    }));
    loop {
        if let Some(outcome) = runtime.wait(PATIENCE) {
            outcome.map_err(public_error)?;
            return receiver.recv().map_err(|error| Error::new(ErrorKind::Internal, error));
        }
    }
}

struct Peeked {
    splits: VecDeque<Split>,
    rest: Box<dyn Source>,
}

impl Peeked {
    fn read(
        &mut self,
        most_bytes: usize,
        stop: &StopFlag,
        mut look: impl FnMut(&Chunk) -> Result<bool>,
        lane: &Lane,
    ) -> std::result::Result<(), Failure> {
        let (mut is_over, mut bytes) = (false, 0);
        while !is_over && let Some(split) = self.rest.next_split(WANTED.bytes)? {
            let mut replay = Replay { chunks: VecDeque::new(), rest: Some(split.reader) };
            while !is_over && let Some(reader) = &mut replay.rest {
                if stop.is_raised() {
                    return Err(Error::new(ErrorKind::Cancelled, "interrupted").into());
                }
                // The splits before this one have been read to their ends, so it has nothing to wait for.
                let step = reader.read(WANTED, lane)?;
                if matches!(step, Step::Last(_) | Step::End) {
                    replay.rest = None;
                }
                if let Step::Chunk(chunk) | Step::Last(chunk) = step
                    && chunk.rows > 0
                {
                    bytes += chunk.bytes;
                    is_over = look(&chunk)? || bytes >= most_bytes;
                    replay.chunks.push_back(chunk);
                }
            }
            self.splits.push_back(Split { reader: Box::new(replay), ..split });
        }
        Ok(())
    }
}

impl Source for Peeked {
    fn next_split(&mut self, chunk_bytes: usize) -> std::result::Result<Option<Split>, Failure> {
        match self.splits.pop_front() {
            Some(split) => Ok(Some(split)),
            None => self.rest.next_split(chunk_bytes),
        }
    }
}

struct Replay {
    chunks: VecDeque<Chunk>,
    rest: Option<Box<dyn SplitReader>>,
}

impl SplitReader for Replay {
    fn read(&mut self, wanted: Wanted, lane: &Lane) -> std::result::Result<Step<Chunk>, Failure> {
        match (self.chunks.pop_front(), &mut self.rest) {
            (Some(chunk), _) => Ok(Step::Chunk(chunk)),
            (None, Some(rest)) => rest.read(wanted, lane),
            (None, None) => Ok(Step::End),
        }
    }

    fn held_bytes(&self) -> usize {
        let of_chunks: usize = self.chunks.iter().map(|chunk| chunk.bytes).sum();
        of_chunks + self.rest.as_ref().map_or(0, |rest| rest.held_bytes())
    }

    fn has_parallel_work(&self) -> bool {
        self.rest.as_ref().is_some_and(|rest| rest.has_parallel_work())
    }
}
