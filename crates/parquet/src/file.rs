//! Lays encoded row groups end to end, and closes the file.

use std::io::{self, IoSlice, Write};
use std::sync::Arc;

use bytes::Bytes;
use parquet::errors::ParquetError;
use parquet::file::writer::SerializedRowGroupWriter;
use protolane_cuda::Stream;

use crate::encoder::{Encoded, Encoder};
use crate::footer::{Described, Footer};
use crate::placed::{Placeholder, placed_at};
use crate::spool::Spool;
use crate::tree::Route;
use crate::{FileSummary, Result, index};

/// A sink, and how much has been written to it.
pub struct Counted<W> {
    inner: W,
    pub written: u64,
}

impl<W: Write> Write for Counted<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.inner.write(bytes).inspect(|&count| self.written += count as u64)
    }

    fn write_vectored(&mut self, pieces: &[IoSlice]) -> io::Result<usize> {
        self.inner.write_vectored(pieces).inspect(|&count| self.written += count as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

impl<W: Write> Counted<W> {
    /// Offers the sink all pieces at once, so that it can copy them side by side.
    fn write_pieces<'a>(&mut self, pieces: impl IntoIterator<Item = &'a [u8]>) -> Result<()> {
        let mut pieces: Vec<_> = pieces.into_iter().filter(|piece| !piece.is_empty()).map(IoSlice::new).collect();
        let mut rest = &mut pieces[..];
        while !rest.is_empty() {
            match self.write_vectored(rest) {
                Ok(0) => return Err(io::Error::from(io::ErrorKind::WriteZero).into()),
                Ok(count) => IoSlice::advance_slices(&mut rest, count),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}

/// Writes encoded row groups as one file.
pub struct FileWriter<W> {
    sink: Counted<W>,
    encoder: Arc<Encoder>,
    footer: Footer,
    /// The records of the decode index so far.
    index: Spool,
    rows: u64,
    summary: FileSummary,
    /// A write was left unfinished.
    pub(crate) is_broken: bool,
}

impl<W: Write + Send> FileWriter<W> {
    /// Starts a file in `inner`, for the row groups of `encoder`.
    pub fn new(inner: W, encoder: Arc<Encoder>) -> Result<Self> {
        let mut sink = Counted { inner, written: 0 };
        sink.write_all(b"PAR1")?;
        let metadata_bytes = encoder.settings.metadata_bytes();
        let footer = Footer::new(encoder.leaves.clone(), encoder.properties.clone(), metadata_bytes);
        let (index, summary) = (Spool::new(metadata_bytes), FileSummary::default());
        Ok(Self { sink, encoder, footer, index, rows: 0, summary, is_broken: false })
    }

    /// Adds a row group. If its pages are on a GPU, they are fetched through `stream`, which must be on that one.
    pub fn append(&mut self, mut encoded: Encoded, stream: Option<&Stream>) -> Result<()> {
        self.check()?;
        self.is_broken = true;
        let (start, encoder) = (self.sink.written, &*self.encoder);
        let described = if encoded.foreign.is_empty() {
            match encoded.on_device.take() {
                Some((bytes, own)) => stream.unwrap_or(&own).drain(&bytes, |piece| self.sink.write_pieces([piece]))?,
                None => {
                    self.sink.write_pieces(encoded.native.iter().flat_map(|leaf| &leaf.0).map(|piece| &piece[..]))?
                }
            }
            splice(&self.footer, &mut self.index, encoder, encoded, start, io::sink())?
        } else {
            splice(&self.footer, &mut self.index, encoder, encoded, start, &mut self.sink)?
        };
        self.rows += described.group.num_rows() as u64;
        self.summary.add(start, &described.group);
        self.footer.add(described)?;
        self.is_broken = false;
        Ok(())
    }

    /// Has the metadata so far take about a sixteenth of the memory, for a file that waits among many others.
    pub fn shrink(&mut self) -> Result<()> {
        self.check()?;
        self.footer.spool().inspect_err(|_| self.is_broken = true)
    }

    /// How many rows it has been given.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// What the row groups add up to, for when the last has been added.
    pub fn take_summary(&mut self) -> FileSummary {
        std::mem::take(&mut self.summary)
    }

    /// Writes the indexes and the footer, and gives the sink back with the file's size.
    pub fn finish(mut self) -> Result<(W, u64)> {
        self.check()?;
        let pointer = index::seal(self.index, self.sink.written, &mut self.sink)?;
        self.footer.finish(pointer, &mut self.sink)?;
        self.sink.flush()?;
        Ok((self.sink.inner, self.sink.written))
    }

    pub(crate) fn check(&self) -> Result<()> {
        let broken = || ParquetError::General("an earlier write failed, so the file cannot be completed".into());
        if self.is_broken { Err(broken().into()) } else { Ok(()) }
    }
}

/// Places a row group's chunks from `start`. Their bytes pass through `out` only if some are the `parquet` crate's.
fn splice(
    footer: &Footer,
    records: &mut Spool,
    encoder: &Encoder,
    Encoded { native, foreign, mut index, .. }: Encoded,
    start: u64,
    out: impl Write + Send,
) -> Result<Described> {
    let (mut placed, mut described, has_foreign) = (placed_at(start, out)?, None, !foreign.is_empty());
    let on_close = Box::new(|_, group, _, column_indexes, offset_indexes| {
        described = Some(Described { group, column_indexes, offset_indexes });
        Ok(())
    });
    let (leaves, properties) = (footer.leaves.clone(), footer.properties.clone());
    let mut group =
        SerializedRowGroupWriter::new(leaves, properties, &mut placed, footer.groups as i32, Some(on_close));
    let (mut native, mut foreign) = (native.into_iter(), foreign.into_iter());
    for (route, &leaves) in encoder.tree.routes.iter().zip(&encoder.leaf_counts) {
        match route {
            Route::Native(_) => {
                for (pieces, chunk, record) in native.by_ref().take(leaves) {
                    index.extend(record);
                    if has_foreign {
                        group.append_column(&Bytes::from(pieces.concat()), chunk)?;
                    } else {
                        group.append_column(&Placeholder, chunk)?;
                    }
                }
            }
            Route::Foreign => {
                index.extend(std::iter::repeat_n(index::UNDESCRIBED, leaves));
                for chunk in foreign.next().unwrap_or_default() {
                    chunk.append_to_row_group(&mut group)?;
                }
            }
        }
    }
    group.close()?;
    placed.flush()?;
    records.write_all(&index)?;
    Ok(described.ok_or_else(|| ParquetError::General("a row group was not described".into()))?)
}
