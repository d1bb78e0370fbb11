//! Compresses page bodies, and lays them out with their checksums and headers.

use std::ops::Range;

use bytes::Bytes;
use protolane_cuda::scan::TILE;
use protolane_cuda::{DeviceBuffer, Jobs, Kernel, Ptr, device_constants, device_structs};
use rayon::prelude::*;

use super::Group;
use super::encode::Bodies;
use super::kernels::{PROGRAM, tiled};
use crate::Result;
use crate::page::{Codec, Sizes, page_size};

device_constants! {
    pub CONSTANTS {
        /// What one warp compresses, and the most that this can become.
        FRAGMENT_BYTES = 32 << 10,
        FRAGMENT_ROOM = snappy_room(FRAGMENT_BYTES as usize) as u32,
        /// What one thread checksums, and what one block checksums or copies.
        SEGMENT_BYTES = 128,
        PIECE_BYTES = TILE * SEGMENT_BYTES,
        CRC_POLYNOMIAL = 0xedb8_8320,
    }
}

device_structs! {
    pub struct SnappyJob {
        page: Ptr<u8>,
        out: Ptr<u8>,
        /// For each fragment.
        sizes: Ptr<u32>,
        size: u32,
        unused: u32,
    }

    /// Some consecutive bytes of a page.
    pub struct PieceJob {
        from: Ptr<u8>,
        to: Ptr<u8>,
        checksum: Ptr<u32>,
        size: u32,
        /// The stored bytes of its page that come before it, and all of them.
        before: u32,
        page_size: u32,
        unused: u32,
    }

    /// For each byte, its CRC; and the factors that move a CRC past N segments, and past 2^N bytes.
    pub struct CrcTables {
        bytes: Ptr<u32>,
        past_segments: Ptr<u32>,
        past_powers: Ptr<u32>,
    }
}

static COMPRESS_FRAGMENT: Kernel = Kernel { program: &PROGRAM, name: "compress_fragment", threads: 32 };
static CHECKSUM_PIECES: Kernel = tiled("checksum_pieces");
static COPY_PIECES: Kernel = tiled("copy_pieces");

const fn snappy_room(bytes: usize) -> usize {
    bytes + bytes / 6 + 32
}

/// The three arrays of [`CrcTables`], end to end.
pub fn crc_tables() -> Vec<u32> {
    const ONE: u32 = 1 << 31;
    let times_x = |value: u32| value >> 1 ^ if value & 1 == 1 { CRC_POLYNOMIAL } else { 0 };
    let shifted = |value: u32, bits: u32| (0..bits).fold(value, |value, _| times_x(value));
    let multiply =
        |a: u32, b: u32| (0..32).fold(0, |product, bit| times_x(product) ^ if a >> bit & 1 == 1 { b } else { 0 });
    let past_segment = shifted(ONE, 8 * SEGMENT_BYTES);
    let past_segments =
        std::iter::successors(Some(ONE), |&factor| Some(multiply(factor, past_segment))).take(TILE as usize);
    let past_powers = std::iter::successors(Some(shifted(ONE, 8)), |&factor| Some(multiply(factor, factor))).take(32);
    (0..256).map(|byte| shifted(byte, 8)).chain(past_segments).chain(past_powers).collect()
}

/// The stored bytes of all pages, in pieces, and where each page's pieces are in that list.
struct Stored {
    pieces: Vec<PieceJob>,
    pages: Vec<Range<usize>>,
}

impl Stored {
    fn add_page(&mut self, pieces: impl Iterator<Item = (Ptr<u8>, u32)> + Clone) {
        let (first, page_size, mut before) = (self.pieces.len(), pieces.clone().map(|piece| piece.1).sum(), 0);
        for (from, size) in pieces {
            self.pieces.push(PieceJob { from, size, before, page_size, ..PieceJob::default() });
            before += size;
        }
        self.pages.push(first..self.pieces.len());
    }

    fn jobs(&self) -> Jobs<PieceJob> {
        self.pieces.iter().fold(Jobs::new(PIECE_BYTES), |all, piece| all.with(*piece, piece.size as usize))
    }
}

impl Group<'_> {
    /// Each page's sizes and, if it is fetched, its header and stored bytes.
    pub(super) fn finish(&mut self, bodies: Bodies, codec: Codec, fetch: bool) -> Result<Vec<(Sizes, [Bytes; 2])>> {
        bodies.pages.iter().try_for_each(|page| page_size(page.1.len()).map(drop))?;
        let mut stored = Stored { pieces: Vec::new(), pages: Vec::with_capacity(bodies.pages.len()) };
        match codec {
            Codec::Zstd => {
                let bytes = self.fetch(&bodies.buffer)?;
                return bodies.pages.into_par_iter().map(|(header, body)| header.finish(&bytes[body], codec)).collect();
            }
            Codec::Snappy => self.compress(&bodies, &mut stored)?,
            Codec::Uncompressed => {
                bodies.pages.iter().for_each(|(_, body)| {
                    stored.add_page([(bodies.buffer.ptr().offset(body.start), body.len() as u32)].into_iter())
                });
            }
        }
        let checksums = self.checksums(&mut stored)?;
        let (mut headers, mut sizes) = (Vec::new(), Vec::with_capacity(checksums.len()));
        for (((header, body), pieces), checksum) in bodies.pages.iter().zip(&stored.pages).zip(checksums) {
            let size = stored.pieces[pieces.start].page_size as usize;
            sizes.push(header.write(body.len(), size, if size == 0 { 0 } else { !checksum }, &mut headers)?);
        }
        let file = self.assemble(stored, &headers, &sizes)?;
        let mut bytes = if fetch { Some(self.fetch(&file)?) } else { self.stream.wait().map(|()| None)? };
        let mut next = |size| bytes.as_mut().map_or_else(Bytes::new, |rest| rest.split_to(size));
        Ok(sizes.into_iter().map(|sizes| (sizes, [sizes.header, sizes.stored].map(&mut next))).collect())
    }

    fn fetch(&self, buffer: &DeviceBuffer) -> Result<Bytes> {
        struct Owner(arrow_buffer::Buffer);
        impl AsRef<[u8]> for Owner {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }
        Ok(Bytes::from_owner(Owner(self.stream.download_all([buffer])?.remove(0))))
    }

    fn compress(&mut self, bodies: &Bodies, stored: &mut Stored) -> Result<()> {
        // An empty page still has a fragment, which writes its length.
        let fragments = |body: &Range<usize>| body.len().div_ceil(FRAGMENT_BYTES as usize).max(1);
        let room = |body: &Range<usize>| {
            let whole = fragments(body) - 1;
            whole * FRAGMENT_ROOM as usize + snappy_room(body.len() - whole * FRAGMENT_BYTES as usize)
        };
        let mut slab = self.slab(bodies.pages.iter().map(|page| room(&page.1)), false)?;
        let sizes = self
            .stream
            .allocate(bodies.pages.iter().map(|page| fragments(&page.1)).sum::<usize>() * size_of::<u32>())?;
        let (mut jobs, mut outputs, mut next) = (Jobs::new(1), Vec::with_capacity(bodies.pages.len()), 0);
        for (_, body) in &bodies.pages {
            let (page, out) = (bodies.buffer.ptr().offset(body.start), slab.take_array(room(body)));
            jobs.push(
                SnappyJob { page, out, sizes: sizes.ptr().offset(next), size: body.len() as u32, unused: 0 },
                fragments(body),
            );
            outputs.push((out, next..next + fragments(body)));
            next += fragments(body);
        }
        // SAFETY: each fragment has room for Snappy's worst case, and a word for its size.
        unsafe { self.stream.launch(&COMPRESS_FRAGMENT, &0u64, &jobs) }?;
        let sizes: Vec<u32> = self.stream.download(&sizes)?;
        for (out, fragments) in outputs {
            stored.add_page(
                sizes[fragments]
                    .iter()
                    .enumerate()
                    .map(|(index, &size)| (out.offset(index * FRAGMENT_ROOM as usize), size)),
            );
        }
        Ok(())
    }

    /// The CRC-32 of each page, before its last inversion.
    fn checksums(&self, stored: &mut Stored) -> Result<Vec<u32>> {
        let checksums = self.stream.zeroed(stored.pages.len() * size_of::<u32>())?;
        for (page, pieces) in stored.pages.iter().enumerate() {
            stored.pieces[pieces.clone()].iter_mut().for_each(|piece| piece.checksum = checksums.ptr().offset(page));
        }
        let bytes = self.encoder.crc_tables.ptr();
        let tables =
            CrcTables { bytes, past_segments: bytes.offset(256), past_powers: bytes.offset(256 + TILE as usize) };
        // SAFETY: each piece has the size that its maker reported, and the tables are those of `crc_tables`.
        unsafe { self.stream.launch(&CHECKSUM_PIECES, &tables, &stored.jobs()) }?;
        Ok(self.stream.download(&checksums)?)
    }

    /// All pages as they will be in the file.
    fn assemble(&self, mut stored: Stored, headers: &[u8], sizes: &[Sizes]) -> Result<DeviceBuffer> {
        let (file, headers) = (
            self.stream.allocate(sizes.iter().map(|page| page.header + page.stored).sum())?,
            self.stream.upload(headers)?,
        );
        let (mut from, mut to) = (headers.ptr(), file.ptr());
        for (pieces, sizes) in stored.pages.iter().zip(sizes) {
            stored.pieces.push(PieceJob { from, to, size: sizes.header as u32, ..PieceJob::default() });
            stored.pieces[pieces.clone()]
                .iter_mut()
                .for_each(|piece| piece.to = to.offset(sizes.header + piece.before as usize));
            (from, to) = (from.offset(sizes.header), to.offset(sizes.header + sizes.stored));
        }
        // SAFETY: the pieces fill the file's buffer exactly.
        unsafe { self.stream.launch(&COPY_PIECES, &0u64, &stored.jobs()) }?;
        Ok(file)
    }
}
