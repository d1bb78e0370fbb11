//! Writes batches as one file, while its caller waits.

use std::io::Write;
use std::sync::Arc;

use arrow_schema::SchemaRef;
use protolane_cuda::{DeviceError, Stream};
use rayon::prelude::*;

use crate::layout::GROUP_BYTES;
use crate::settings::MEMORY_PER_WEIGHT;
use crate::{Column, Cutter, Encoded, Encoder, FileWriter, Pages, Result, Settings};

/// One's kernels run while the host plans another's.
const GROUPS_AT_ONCE_ON_GPU: usize = 4;

/// Writes one Parquet file. Parallel work runs on the current `rayon` pool.
pub struct Writer<W: Write + Send> {
    encoder: Arc<Encoder>,
    stream: Option<Stream>,
    cutter: Cutter,
    /// Row groups wait for each other, to be encoded side by side.
    settled: Vec<Pages>,
    /// A GPU's pages come back while it encodes the next row groups.
    encoded: Vec<Encoded>,
    file: FileWriter<W>,
}

impl<W: Write + Send> Writer<W> {
    /// Starts a file in `sink`, whose pages are encoded on the GPU of `stream`, or else on the CPU.
    pub fn new(sink: W, schema: SchemaRef, settings: Settings, stream: Option<Stream>) -> Result<Self> {
        let encoder = Arc::new(Encoder::new(&schema, settings)?);
        let (file, cutter) = (FileWriter::new(sink, encoder.clone())?, Cutter::new(encoder.clone()));
        Ok(Self { encoder, stream, cutter, settled: Vec::new(), encoded: Vec::new(), file })
    }

    /// Adds rows. `columns` must have the schema's types and equal lengths.
    pub fn write(&mut self, columns: &[Column]) -> Result<()> {
        self.file.check()?;
        let batch = self.encoder.prepare(columns, self.stream.as_ref())?;
        if batch.rows == 0 {
            return Ok(());
        }
        self.cutter.push(batch);
        // The rows have been taken by now, so a caller who tried again would write them twice.
        self.write_settled(false).inspect_err(|_| self.file.is_broken = true)
    }

    /// Writes the remaining rows and the footer, and gives the sink back.
    pub fn finish(mut self) -> Result<W> {
        self.file.check()?;
        self.write_settled(true)?;
        append_all(&mut self.file, self.encoded)?;
        Ok(self.file.finish()?.0)
    }

    fn write_settled(&mut self, is_last: bool) -> Result<()> {
        let stream = self.stream.clone();
        let stream_on = |_| stream.clone().ok_or(DeviceError::Failed("the writer has no GPU".into()));
        while let Some(group) = self.cutter.next_group(is_last, &stream_on)? {
            self.settled.push(group);
            if self.has_enough() {
                self.encode_settled()?;
            }
        }
        if is_last { self.encode_settled() } else { Ok(()) }
    }

    fn has_enough(&self) -> bool {
        let (most_groups, memory) = match &self.stream {
            Some(stream) => (GROUPS_AT_ONCE_ON_GPU, stream.total_memory() / 4),
            None => (rayon::current_num_threads(), MEMORY_PER_WEIGHT * GROUP_BYTES as usize),
        };
        let memory = memory.min(self.encoder.settings.memory.unwrap_or(usize::MAX));
        let weight: u64 = self.settled.iter().map(|group| group.weight).sum();
        let with_one_more = weight + weight / self.settled.len() as u64;
        self.settled.len() >= most_groups || with_one_more > (memory / MEMORY_PER_WEIGHT) as u64
    }

    fn encode_settled(&mut self) -> Result<()> {
        let groups = std::mem::take(&mut self.settled);
        let (encoder, stream) = (&*self.encoder, self.stream.as_ref());
        let encode = |group: &Pages| {
            let stream = stream.filter(|_| group.gpu().is_some());
            encoder.encode(group, stream.map(Stream::fork).transpose()?.as_ref())
        };
        let earlier = std::mem::take(&mut self.encoded);
        let is_alone = earlier.is_empty() && groups.len() == 1;
        let (appended, encoded) = rayon::join(
            || append_all(&mut self.file, earlier),
            || groups.par_iter().with_max_len(1).map(encode).collect::<Result<Vec<Encoded>>>(),
        );
        appended?;
        match encoded {
            Ok(all) if stream.is_some() => self.encoded = all,
            Ok(all) => {
                drop(groups);
                append_all(&mut self.file, all)?;
            }
            // There may be room for one at a time.
            Err(error) if error.is_out_of_memory() && !is_alone => {
                for group in groups {
                    self.file.append(encode(&group)?, None)?;
                }
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

fn append_all<W: Write + Send>(file: &mut FileWriter<W>, groups: Vec<Encoded>) -> Result<()> {
    groups.into_iter().try_for_each(|group| file.append(group, None))
}
