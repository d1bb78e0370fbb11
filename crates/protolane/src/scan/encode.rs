//! Writes a scan's rows as a file of records.

use std::sync::Arc;

use arrow_array::{Array, LargeBinaryArray};
use protolane_io::{Input, IoError, write_record};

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

impl Scan {
    /// Encodes all rows to a file of any name, which appears only when it is complete. Without a `framing`, that is
    /// [`Framing::TfRecord`] for a `.tfrecord` file and otherwise delimited.
    pub fn encode_to(mut self, encoder: &Encoder, output: &Output, framing: Option<Framing>) -> Result<Stats> {
        if output.is_folder() {
            return Err(Error::usage(format!("{} is a folder, and records go to one file", output.path.display())));
        }
        output.refuse_to_replace(&self.taken)?;
        let is_tfrecord = Input { path: Some(output.path.clone()), size: None }.has_extension("tfrecord");
        let framing = framing.unwrap_or(if is_tfrecord { Framing::TfRecord } else { Framing::Delimited });
        let (schema, encoder, decodes) = (self.schema(), encoder.clone(), self.decodes);
        let (mut rows, mut record_bytes) = (0, 0);

        let output_bytes = self.write_file(output, |scan, file, name| {
            let mut batches = scan.deliver(Purpose::Rows, move |table| {
                let encoded = encoder.encode(&record_batch(&table, &schema)?);
                let bytes = encoded.as_ref().map_or(0, Array::get_array_memory_size);
                Ok((Messages { encoded, origin: table.origin }, bytes))
            })?;
            while let Some(Messages { encoded, origin }) = batches.next()? {
                // A row is numbered as its file does or, if it was decoded, as the whole result does.
                let (input, first_row) = if decodes { (None, rows) } else { (Some(origin.0.to_string()), origin.1) };
                let messages = encoded.map_err(|error| match error.bad_row().cloned() {
                    Some(bad) => Error::misfit(BadRow { file: input, row: first_row + bad.row, ..bad }),
                    None => error,
                })?;
                rows += messages.len() as u64;
                record_bytes += messages.values().len() as u64;
                if framing == Framing::Single && rows > 1 {
                    break;
                }
                for message in messages.iter().flatten() {
                    write_record(framing, message, file).map_err(|error| IoError::file(name, error)).public()?;
                }
            }
            if framing == Framing::Single && rows != 1 {
                return Err(Error::new(ErrorKind::Data, "`.framing(single)` needs exactly one row"));
            }
            Ok(())
        })?;
        let stats = self.stats();
        Ok(Stats { record_bytes: stats.record_bytes + record_bytes, output_bytes, ..stats })
    }
}
