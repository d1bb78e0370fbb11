//! Writes a scan's rows as a file of records.

use std::time::Instant;

use protolane_io::{AtomicFile, Input, IoError, write_record};

use super::{Scan, builder};
use crate::error::Public;
use crate::{BadRow, Encoder, Error, ErrorKind, Framing, Output, Result, Stats};

impl Scan {
    /// Encodes all rows to a file of any name, which appears only when it is complete. Without a `framing`, that is
    /// [`Framing::TfRecord`] for a `.tfrecord` file and otherwise delimited.
    pub fn encode_to(mut self, encoder: &Encoder, output: &Output, framing: Option<Framing>) -> Result<Stats> {
        builder::refuse_if_taken(output.path(), &self.taken)?;
        let is_tfrecord = Input { path: Some(output.path().into()), size: None }.has_extension("tfrecord");
        let framing = framing.unwrap_or(if is_tfrecord { Framing::TfRecord } else { Framing::Delimited });
        let not_single = || Error::new(ErrorKind::Data, "--framing single needs exactly one row");
        let mut file = AtomicFile::create(output.path(), output.replaces()).public()?;
        while let Some(batch) = self.next_batch()? {
            let started = Instant::now();
            if framing == Framing::Single && self.stats.rows > 1 {
                return Err(not_single());
            }
            let messages = encoder.encode(&batch).map_err(|error| self.in_input(error, batch.num_rows()))?;
            let written = messages.iter().flatten().try_for_each(|message| write_record(framing, message, &mut file));
            written.map_err(|error| IoError::file(output.path().display(), error)).public()?;
            self.stats.record_bytes += messages.values().len() as u64;
            self.stats.write_time += started.elapsed();
        }
        if framing == Framing::Single && self.stats.rows == 0 {
            return Err(not_single());
        }
        self.handle.check()?;
        self.commit_rejects()?;
        self.stats.output_bytes = file.commit().public()?;
        Ok(self.stats())
    }

    /// Numbers a bad row of the last batch as its file does or, if the rows were decoded, as the whole result does.
    fn in_input(&self, error: Error, batch_rows: usize) -> Error {
        let Some(bad) = error.bad_row().cloned() else { return error };
        let from_end = batch_rows - bad.row as usize;
        let (file, row) = match self
            .current
            .as_ref()
            .filter(|_| self.decoder.is_none())
            .map(|current| current.locate_from_end(from_end))
        {
            Some((file, row)) => (Some(file), row),
            None => (None, self.stats.rows - from_end as u64),
        };
        Error::misfit(BadRow { file, row, ..bad })
    }
}
