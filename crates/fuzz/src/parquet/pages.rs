//! Pages. An input is a file's number, a request and a tile's number. Its parts replace the tiles from that one.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use protolane_cuda::Stream;
use protolane_parquet::Codec;
use protolane_parquet::inspect::inspect;
use protolane_parquet::read::Plan;

use super::forge::Forge;
use super::{readers, tables};
use crate::Target;
use crate::input::{SEPARATOR, parts, pick};

/// In the request: the lengths before levels stay as the input has them.
const KEEPS_LENGTHS: u8 = 0x80;
const LONGEST_SEED: usize = 3000;

pub struct Pages {
    files: Vec<Forge>,
    stream: Stream,
    /// `inspect` reads a real file.
    scratch: File,
}

impl Pages {
    pub fn new(stream: Stream) -> Self {
        // Two short pages of each column, and a page of several tiles for each kind of tile.
        let (long, short) = (tables::columns(2600), tables::columns(100));
        let long = [long[0].clone(), long[2].slice(0, 400), long[4].clone()];
        let files = short.into_iter().map(|column| (column, 60)).chain(long.map(|column| (column, 2600)));
        let forge =
            |(column, rows)| Forge::new(tables::write(&tables::table(&[column]), Codec::Uncompressed, 2600, rows));
        Self { files: files.map(forge).collect(), stream, scratch: tempfile::tempfile().unwrap() }
    }
}

impl Target for Pages {
    fn seeds(&self) -> Vec<Vec<u8>> {
        let mut seeds = Vec::new();
        for (number, forge) in self.files.iter().enumerate() {
            let tiles: Vec<_> = forge.pages.iter().flat_map(|page| page.tiles.clone()).collect();
            for (first, count) in (0..tiles.len()).flat_map(|first| [(first, 1), (first, 3)]) {
                let Some(own) = tiles.get(first..first + count) else { continue };
                let request = if count == 1 { KEEPS_LENGTHS | 2 } else { 0 };
                seeds.push([vec![number as u8, request, first as u8], own.join(&SEPARATOR[..])].concat());
            }
        }
        seeds.retain(|seed| seed.len() <= LONGEST_SEED);
        seeds
    }

    fn run(&self, input: &[u8]) -> bool {
        let &[file, request, first, ref rest @ ..] = input else { return false };
        let forge = pick(&self.files, file);
        let mut pages = forge.pages.clone();
        let tiles: Vec<_> = pages.iter_mut().flat_map(|page| &mut page.tiles).collect();
        let first = usize::from(first) % tiles.len();
        for (tile, part) in tiles.into_iter().skip(first).zip(parts(rest)) {
            *tile = part.to_vec();
        }
        for page in pages.iter_mut().filter(|_| request & KEEPS_LENGTHS == 0) {
            for section in &page.levels {
                let size = page.tiles[section.clone()].iter().map(Vec::len).sum::<usize>() as u32;
                if let Some(length) = page.tiles[section.start].first_chunk_mut() {
                    *length = (size - 4).to_le_bytes();
                }
            }
        }
        let file = forge.file(&pages, 0);

        self.scratch.write_all_at(&file, 0).and_then(|()| self.scratch.set_len(file.len() as u64)).unwrap();
        let report = inspect(self.scratch.try_clone().unwrap());
        let Some(file) = readers::open(&file) else { return false };
        let request = readers::request(request);
        let Ok(plan) = Plan::new(&file, &request).map(Arc::new) else { return false };
        let rows = readers::on_gpu(&plan, &self.stream);
        let expected = readers::on_host(&plan);
        let Some(rows) = rows else { return false };
        if pages.iter().zip(&forge.pages).any(|(page, whole)| page.redundant_tiles() != whole.redundant_tiles()) {
            return true;
        }
        if let Some(expected) = expected {
            readers::assert_equal(&rows, &expected);
        }
        for column in report.iter().flat_map(|report| &report.columns).filter(|_| request.rows.is_none()) {
            assert_eq!(
                column.pages.iter().map(|page| page.rows).sum::<u64>(),
                file.rows(),
                "the rows that inspect counts"
            );
        }
        true
    }
}
