//! The decode index and the planner. An input is a file's number, a request, and up to three parts:
//!
//! 1. The index's records, unless they are the file's own.
//! 2. Moves, each of a place, a distance and an amount. Moving part of a count to another keeps totals right.
//! 3. Changes to the footer and the offset index, each of two bytes of place and a value.

use std::io::Write;
use std::sync::Arc;

use arrow_array::RecordBatch;
use bytes::Bytes;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataWriter};
use parquet::file::writer::TrackedWrite;
use protolane_cuda::Stream;
use protolane_parquet::Codec;
use protolane_parquet::inspect::inspect_rows;
use protolane_parquet::read::Plan;

use super::{forge, readers, tables};
use crate::Target;
use crate::input::{SEPARATOR, parts, pick};

/// An index may rightly ask for any amount of memory, so larger plans are made but not run.
const MOST_BYTES: usize = 64 << 20;

struct File {
    table: RecordBatch,
    pages: Bytes,
    records: Vec<u8>,
    metadata: ParquetMetaData,
}

pub struct Index(Vec<File>, Stream);

impl Index {
    pub fn new(stream: Stream) -> Self {
        let columns = tables::columns(60);
        let mut files = Vec::new();
        // The `parquet` crate writes this type, so the index does not describe it.
        let foreign = arrow_array::FixedSizeBinaryArray::try_from_iter((0..60).map(|row| [row; 3])).unwrap();
        let mixed = [columns[3].clone(), Arc::new(foreign), columns[1].clone()];
        for own in columns.chunks(1).chain([&mixed[..]]) {
            for (codec, group_rows, page_rows) in
                [(Codec::Uncompressed, 60, 25), (Codec::Snappy, 40, 40), (Codec::Zstd, 60, 60)]
            {
                let table = tables::table(own);
                let file = tables::write(&table, codec, group_rows, page_rows);
                let (metadata, extent, records) = forge::unseal(&file);
                files.push(File { table, pages: file.slice(..extent.start), records, metadata });
            }
        }
        Self(files, stream)
    }
}

impl File {
    fn with(&self, records: &[u8], changes: &[[u8; 3]]) -> Bytes {
        let (stored, pairs) = forge::seal(records, self.pages.len(), &self.metadata);
        let metadata = self.metadata.clone().into_builder().set_key_value_metadata(Some(pairs)).build();
        let mut file = Vec::new();
        let mut tracked = TrackedWrite::new(&mut file);
        tracked.write_all(&[&self.pages[..], &stored].concat()).unwrap();
        ParquetMetaDataWriter::new_with_tracked(tracked, &metadata).finish().unwrap();
        let tail = &mut file[self.pages.len() + stored.len()..];
        for &[low, high, value] in changes {
            tail[usize::from(u16::from_le_bytes([low, high])) % tail.len()] = value;
        }
        file.into()
    }
}

impl Target for Index {
    fn seeds(&self) -> Vec<Vec<u8>> {
        let seeds = self.0.iter().enumerate().flat_map(|(number, file)| {
            // The offset index starts with the id of a list, so this change leaves it as it is.
            let no_change = &[0, 0, 0x19][..];
            let no_move = &[5, 1, 0][..];
            let inputs: [(u8, &[&[u8]]); 4] =
                [(0, &[&file.records]), (1, &[&[], no_move]), (2, &[&[], no_move]), (5, &[&[], &[], no_change])];
            inputs.map(|(request, parts)| [vec![number as u8, request], parts.join(&SEPARATOR[..])].concat())
        });
        seeds.collect()
    }

    fn run(&self, input: &[u8]) -> bool {
        let [file, request, rest @ ..] = input else { return false };
        let own = pick(&self.0, *file);
        let request = readers::request(*request);
        let parts = parts(rest);
        let [moves, changes] = [1, 2].map(|part| parts.get(part).map_or(&[][..], |part| part.as_chunks().0));
        let mut records = if parts[0].is_empty() { &own.records } else { parts[0] }.to_vec();
        for &[place, distance, amount] in moves {
            let [to, from] = [0, distance].map(|step| (usize::from(place) + usize::from(step)) % records.len());
            records[to] = records[to].wrapping_add(amount);
            records[from] = records[from].wrapping_sub(amount);
        }
        let Some(file) = readers::open(&own.with(&records, changes)) else { return false };
        let report = inspect_rows(&file, &request.rows.clone().unwrap_or(0..file.rows()));
        assert_eq!(report.row_groups.iter().sum::<u64>(), file.rows());
        let Ok(plan) = Plan::new(&file, &request).map(Arc::new) else { return false };
        if plan.peak_bytes() > MOST_BYTES {
            return false;
        }
        let Some(rows) = readers::on_gpu(&plan, &self.1) else { return false };
        // Another footer may rightly give the pages another meaning. Another index may not.
        if changes.is_empty() {
            let wanted = request.rows.unwrap_or(0..own.table.num_rows() as u64);
            readers::assert_equal(&rows, &own.table.slice(wanted.start as usize, wanted.count()));
        }
        true
    }
}
