//! Writes a scan's rows as a file of records.

use std::io::{self, Write};
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use arrow_array::{Array, LargeBinaryArray};
use protolane_io::{Compressor, Input, IoError, write_record};

use super::Scan;
use super::resources::Purpose;
use crate::error::Public;
use crate::sinks::record_batch;
use crate::{BadRow, Encoder, Error, ErrorKind, Framing, Output, Result, Stats};

/// The messages of one batch. A value that does not fit ends the scan only when its turn has come.
struct Messages {
    encoded: Result<LargeBinaryArray>,
    origin: (Arc<str>, u64),
}

/// Frames are gathered to about this many bytes before they are written.
const PIECE_BYTES: usize = 64 << 10;

#[derive(Default)]
struct Written {
    rows: u64,
    record_bytes: u64,
    frame_bytes: u64,
}

impl Scan {
    /// Encodes all rows to a file, which appears only when it is complete, or to standard output if its path is `-`.
    ///
    /// A `.gz` or `.zst` file is compressed. Without a `framing`, that is [`Framing::TfRecord`] for a `.tfrecord` file
    /// and otherwise delimited.
    pub fn encode_to(mut self, encoder: &Encoder, output: &Output, framing: Option<Framing>) -> Result<Stats> {
        let mut written = Written::default();
        let outcome = self.encode_output(encoder, output, framing, &mut written);
        let mut stats = self.stats();
        stats.record_bytes += written.record_bytes;
        match outcome {
            Ok(output_bytes) => Ok(Stats { output_bytes, ..stats }),
            Err(error) => Err(error.with_stats(stats)),
        }
    }

    /// Gives the size of the output.
    fn encode_output(
        &mut self,
        encoder: &Encoder,
        output: &Output,
        framing: Option<Framing>,
        written: &mut Written,
    ) -> Result<u64> {
        if output.is_folder() {
            return Err(Error::usage(format!("{} is a folder, and records go to one file", output.path.display())));
        }
        let framing =
            framing.unwrap_or(Input { path: Some(output.path.clone()), ..Input::default() }.default_framing());
        if output.path == Path::new("-") {
            let mut stdout = io::stdout();
            self.encode_rows(encoder, framing, written, |frames| {
                match stdout.write_all(frames).and_then(|()| stdout.flush()) {
                    Ok(()) => Ok(ControlFlow::Continue(())),
                    Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(ControlFlow::Break(())),
                    Err(error) => Err(IoError::file("<stdout>", error)).public(),
                }
            })?;
            self.tally.finish()?;
            return Ok(written.frame_bytes);
        }
        self.taken.extend_from_slice(encoder.schema.files());
        output.make_way(&self.taken)?;
        self.write_file(output, |scan, file, name| {
            let failed = |error| IoError::file(name, error);
            let mut out = Compressor::by_extension(&output.path, file).public()?;
            scan.encode_rows(encoder, framing, written, |frames| {
                out.write_all(frames).map(ControlFlow::Continue).map_err(failed).public()
            })?;
            out.finish().map_err(failed).public()
        })
    }

    /// Hands the framed records to `write`, until that wants no more.
    fn encode_rows(
        &mut self,
        encoder: &Encoder,
        framing: Framing,
        written: &mut Written,
        mut write: impl FnMut(&[u8]) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let (schema, encoder, decodes) = (self.schema(), encoder.clone(), self.decodes);
        let is_text = self.is_text;
        let mut batches = self.deliver(Purpose::Rows, move |table| {
            let batch = record_batch(&table, &schema)?;
            let encoded = if is_text { encoder.encode_text(&batch) } else { encoder.encode(&batch) };
            let bytes = encoded.as_ref().map_or(0, Array::get_array_memory_size);
            Ok((Messages { encoded, origin: table.origin }, bytes))
        })?;
        let mut frames = Vec::new();
        while let Some(Messages { encoded, origin }) = batches.next()? {
            // A row is numbered as its file does or, if it was decoded, as the whole result does.
            let (input, first_row) =
                if decodes { (None, written.rows) } else { (Some(origin.0.to_string()), origin.1) };
            let messages = encoded.map_err(|error| match error.bad_row().cloned() {
                Some(bad) => Error::misfit(BadRow { file: input, row: first_row + bad.row, ..bad }),
                None => error,
            })?;
            written.rows += messages.len() as u64;
            written.record_bytes += messages.values().len() as u64;
            if framing == Framing::Single && written.rows > 1 {
                break;
            }
            for (index, message) in messages.iter().flatten().enumerate() {
                write_record(framing, message, &mut frames).map_err(|error| Error::new(ErrorKind::Internal, error))?;
                if frames.len() >= PIECE_BYTES || index + 1 == messages.len() {
                    if write(&frames)?.is_break() {
                        return Ok(());
                    }
                    written.frame_bytes += frames.len() as u64;
                    frames.clear();
                }
            }
        }
        if framing == Framing::Single && written.rows != 1 {
            return Err(Error::new(ErrorKind::Data, "`.framing(single)` needs exactly one row"));
        }
        Ok(())
    }
}
