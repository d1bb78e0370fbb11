//! Turns one chunk of input into batches, and accounts for each of its bad rows.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray};
use arrow_buffer::BooleanBuffer;
use arrow_select::filter::{filter, filter_record_batch};
use arrow_select::nullif::nullif;
use protolane_cuda::DeviceArray;
use protolane_decode::HostRows;
use protolane_io::{Chunk, Limits};
use protolane_parquet::Column;

use super::{Scan, hints};
use crate::batches::{Batcher, Columns};
use crate::error::{IntoError, Public};
use crate::output::Table;
use crate::{BadRow, Batch, Decoder, Device, Error, ErrorKind, OnError, Result, Rows};

/// The chunk being decoded.
pub(super) struct Current {
    chunk: Chunk,
    /// The records as they came, and with the damaged ones made null for the decoder.
    records: Option<(HostRows, ArrayRef)>,
    /// The rows from here on have not been given to a batcher.
    next: usize,
    /// Decodes the rows from its start, and leaves off before a damaged one when that is to end the scan.
    batcher: Option<(usize, Batcher)>,
}

impl Current {
    pub fn new(mut chunk: Chunk, limits: Limits) -> Result<Self> {
        let Some(array) = chunk.records.clone() else {
            return Ok(Self { chunk, records: None, next: 0, batcher: None });
        };
        let rows = HostRows::new(&array).public()?;
        if chunk.offsets.is_empty() {
            let sizes = (0..rows.len()).map(|index| (index, rows.get(index).map_or(0, <[u8]>::len)));
            let too_long = |size| format!("the record has {size} bytes, more than {}", limits.describe_record());
            chunk
                .damaged
                .extend(sizes.filter(|row| row.1 > limits.record).map(|(index, size)| (index, too_long(size))));
        }
        let array = match chunk.damaged.is_empty() {
            true => array,
            false => {
                nullif(&array, &BooleanArray::new(marks(0, rows.len(), chunk.damaged.iter().map(|row| row.0)), None))
                    .public()?
            }
        };
        Ok(Self { chunk, records: Some((rows, array)), next: 0, batcher: None })
    }

    /// The file and the number there of a row that lies this far before the end of what has been passed on.
    pub fn locate_from_end(&self, rows: usize) -> (String, u64) {
        let (head, row) = self.chunk.locate(self.next - rows);
        (head.name.clone(), row)
    }

    fn bytes(&self, index: usize) -> &[u8] {
        self.records.as_ref().and_then(|(rows, _)| rows.get(index)).unwrap_or_default()
    }

    fn damaged_from(&self, first: usize) -> impl Iterator<Item = usize> {
        self.chunk.damaged[self.chunk.damaged.partition_point(|row| row.0 < first)..].iter().map(|row| row.0)
    }

    fn explain(&self, decoder: &Decoder, index: usize) -> Result<BadRow> {
        let (head, row) = self.chunk.locate(index);
        let (offset, path, cause) = match self.chunk.damaged.binary_search_by_key(&index, |row| row.0) {
            Ok(at) => (0, String::new(), self.chunk.damaged[at].1.clone()),
            Err(_) => {
                let disagreement = || protolane_decode::DecodeError::Disagreement(row as usize).into_error();
                decoder
                    .explain(self.bytes(index))
                    .map(|bad| (bad.offset, bad.path, bad.cause))
                    .ok_or_else(disagreement)?
            }
        };
        Ok(BadRow {
            file: Some(head.name.clone()),
            row,
            file_offset: self.chunk.offsets.get(index).copied(),
            offset,
            path,
            cause,
        })
    }
}

/// A bit for each of `len` rows from `first`, set for the `marked` ones.
fn marks(first: usize, len: usize, marked: impl IntoIterator<Item = usize>) -> BooleanBuffer {
    let mut bits = vec![0; len.div_ceil(8)];
    marked.into_iter().for_each(|row| arrow_buffer::bit_util::set_bit(&mut bits, row - first));
    BooleanBuffer::new(bits.into(), 0, len)
}

impl Scan {
    /// The chunk's next batch.
    pub(super) fn next_of(&mut self, current: &mut Current) -> Result<Option<Table>> {
        loop {
            if let Some((first, outcome)) =
                current.batcher.as_mut().and_then(|(first, batcher)| Some((*first, batcher.next()?)))
            {
                return match outcome {
                    Ok(batch) => self.finish(current, first, batch).map(Some),
                    Err(error) => Err(error
                        .bad_row()
                        .map_or(error.clone(), |bad| self.failure(current, first + bad.row as usize))),
                };
            }
            let (first, left) = (current.next, current.chunk.rows() - current.next);
            let mut len = left.min(self.rows_left.try_into().unwrap_or(usize::MAX));
            if len == 0 {
                return Ok(None);
            }
            let (Some(decoder), Some((_, array))) = (&self.decoder, &current.records) else {
                current.next += len;
                return self.pass_through(&current.chunk, first, len).map(Some);
            };
            match current.damaged_from(first).next().filter(|_| decoder.on_error() == OnError::Fail) {
                Some(damaged) if damaged == first => return Err(self.failure(current, first)),
                Some(damaged) => len = len.min(damaged - first),
                None => {}
            }
            current.batcher = Some((first, decoder.batcher(Rows::Host(&array.slice(first, len)), self.gpu.clone())?));
            current.next += len;
        }
    }

    /// Some rows of a chunk that has nothing to decode.
    fn pass_through(&self, chunk: &Chunk, first: usize, len: usize) -> Result<Table> {
        if let (Some(rows), Some(gpu)) = (&chunk.on_device, &self.reading) {
            let rows = Columns::Device(DeviceArray { offset: first, len, ..rows.clone() }, gpu.0.clone());
            let rows = if self.keeps_on_device { rows } else { Columns::Host(rows.into_host()?) };
            return Ok(self.layout.table(None, rows, BooleanBuffer::new_unset(0)));
        }
        let columns = chunk.kept.iter().flat_map(|kept| kept.columns());
        Ok(Table { columns: columns.map(|column| Column::Host(column.slice(first, len))).collect(), rows: len })
    }

    /// Adds the kept columns and the flag to a batch of a batcher that started at row `first` of the chunk.
    fn finish(&mut self, current: &Current, first: usize, batch: Batch<Columns>) -> Result<Table> {
        let (start, len) = (first + batch.input_rows().start, batch.input_rows().len());
        let damaged: Vec<usize> = current.damaged_from(start).take_while(|&row| row < start + len).collect();
        let undecodable = marks(start, len, batch.bad_rows().iter().map(|row| first + row));
        let is_bad = &undecodable | &marks(start, len, damaged.iter().copied());
        is_bad.set_indices().try_for_each(|index| self.reject(current, start + index))?;
        self.stats.add_decoding(batch.stats());
        self.stats.record_bytes +=
            current.records.as_ref().map_or(0, |(rows, _)| rows.bytes_in(start..start + len)) as u64;
        self.has_left_gpu |= self.gpu.is_some() && batch.stats().device == Device::Cpu;

        let mut kept = current.chunk.kept.as_ref().map(|kept| kept.slice(start, len));
        let mut decoded = if self.keeps_on_device { batch.rows } else { Columns::Host(batch.rows.into_host()?) };
        if self.decoder.as_ref().is_some_and(|decoder| decoder.on_error() == OnError::Skip)
            && is_bad.count_set_bits() > 0
        {
            let is_good = BooleanArray::new(!&is_bad, None);
            kept = kept.map(|kept| filter_record_batch(&kept, &is_good)).transpose().public()?;
            if !damaged.is_empty() {
                // The decoder has left out the rows that it found bad, and made the damaged ones null.
                let stays = filter(&is_good, &BooleanArray::new(!&undecodable, None)).public()?;
                decoded =
                    Columns::Host(filter(&decoded.into_host()?, stays.as_boolean()).public()?.as_struct().clone());
            }
        }
        Ok(self.layout.table(kept, decoded, is_bad))
    }

    /// Counts a bad row, and explains it if it is the first or there is a file of rejects.
    fn reject(&mut self, current: &Current, index: usize) -> Result<()> {
        self.stats.bad_rows += 1;
        if self.first_bad_row.is_none() {
            self.first_bad_row = Some(self.describe(current, index).to_string());
        }
        match (&mut self.rejects, &self.decoder) {
            (Some(rejects), Some(decoder)) => rejects.add(&current.explain(decoder, index)?, current.bytes(index)),
            _ => Ok(()),
        }
    }

    /// The error that ends the scan at a bad row, which still goes to the file of rejects.
    fn failure(&mut self, current: &Current, index: usize) -> Error {
        let saved = self.reject(current, index).and_then(|()| self.commit_rejects());
        saved.err().unwrap_or_else(|| self.describe(current, index))
    }

    fn describe(&self, current: &Current, index: usize) -> Error {
        let Some(decoder) = &self.decoder else {
            return Error::new(ErrorKind::Internal, "a row is bad, but nothing decodes it");
        };
        let hint = hints::for_bad_row(decoder, current.chunk.locate(index).0, current.bytes(index));
        current
            .explain(decoder, index)
            .map_or_else(|error| error, |bad| bad.into_error().with_hint(hint).with_hint(decoder.0.plan.failure_note))
    }
}
