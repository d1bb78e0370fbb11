//! Records that have been found, on their way out of a reader. Here they are verified, and inflated one by one.

use std::collections::VecDeque;
use std::io::Read;
use std::sync::Arc;

use arrow_array::{ListViewArray, UInt8Array};
use arrow_buffer::Buffer;
use arrow_schema::{DataType, Field};
use bytes::Bytes;

use super::guess::RecordPlace;
use crate::framing::has_right_checksum;
use crate::stream::Codec;
use crate::{BlockMemory, Framing, IoError, Limits, Origin, Provenance, Records, Result, Step};

/// The records of one block.
#[derive(Default)]
pub struct Found {
    starts: Vec<i32>,
    sizes: Vec<i32>,
    pub provenance: Provenance,
}

impl Found {
    pub fn len(&self) -> usize {
        self.starts.len()
    }

    pub fn reserve(&mut self, records: usize) {
        self.starts.reserve(records);
        self.sizes.reserve(records);
        self.provenance.frames.reserve(records);
    }

    pub fn extend(&mut self, places: &[RecordPlace]) {
        self.starts.extend(places.iter().map(|place| place.start as i32));
        self.sizes.extend(places.iter().map(|place| (place.end - place.start) as i32));
        self.provenance.frames.extend(places.iter().map(|place| place.frame));
    }

    fn record(&self, index: usize) -> std::ops::Range<usize> {
        self.starts[index] as usize..self.starts[index] as usize + self.sizes[index] as usize
    }

    /// The indexes of the records that are in this framing.
    fn framed_as(&self, framing: Framing) -> impl Iterator<Item = usize> {
        let origins = &self.provenance.origins;
        let ends = origins.iter().skip(1).map(|next| next.index).chain([self.len()]);
        let own = origins.iter().zip(ends).filter(move |(origin, _)| origin.head.framing == Some(framing));
        own.flat_map(|(origin, end)| origin.index..end)
    }

    /// Only the bytes from the first record to the last are kept in view, since all of those go to a GPU.
    fn into_records(mut self, bytes: Bytes) -> Records {
        let extent = self.record(0).start..self.record(self.len() - 1).end;
        for start in &mut self.starts {
            *start -= extent.start as i32;
        }
        let in_use = bytes.len() + self.len() * size_of::<RecordPlace>();
        let item = Arc::new(Field::new_list_field(DataType::UInt8, false));
        let values = Arc::new(UInt8Array::new(Buffer::from(bytes.slice(extent)).into(), None));
        let rows = ListViewArray::new(item, self.starts.into(), self.sizes.into(), values, None);
        Records { rows, provenance: self.provenance, bytes: in_use }
    }
}

struct Owner(Box<dyn BlockMemory>);

impl AsRef<[u8]> for Owner {
    fn as_ref(&self) -> &[u8] {
        (*self.0).as_ref()
    }
}

/// The blocks that a reader has framed, and the error that comes after them.
#[derive(Default)]
pub struct Ready {
    blocks: VecDeque<(Bytes, Found)>,
    /// How many records of the first block have been given.
    given: usize,
    pub error: Option<IoError>,
}

impl Ready {
    pub fn push(&mut self, memory: Box<dyn BlockMemory>, found: Found) {
        if found.len() > 0 {
            self.blocks.push_back((Bytes::from_owner(Owner(memory)), found));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty() && self.error.is_none()
    }

    pub fn held_bytes(&self) -> usize {
        self.blocks.iter().map(|(bytes, _)| bytes.len()).sum()
    }

    /// The reader's next step. `is_all` says that it will add no more.
    pub fn step(&mut self, is_all: bool, chunk_bytes: usize, limits: Limits) -> Result<Step<Records>> {
        let Some((bytes, mut found)) = self.blocks.pop_front() else {
            return match self.error.take() {
                Some(error) => Err(error),
                None if is_all => Ok(Step::End),
                None => Ok(Step::Again),
            };
        };
        let records = if found.framed_as(Framing::Grpc).any(|index| is_compressed(&bytes, &found, index)) {
            let records = inflate_some(&bytes, &found, &mut self.given, chunk_bytes, limits);
            if self.given < found.len() {
                self.blocks.push_front((bytes, found));
            } else {
                self.given = 0;
            }
            records
        } else {
            let wrong = found.framed_as(Framing::TfRecord).filter(|&at| !has_right_checksum(&bytes, found.record(at)));
            let damaged = wrong.map(|index| (index, "the record does not match its TFRecord checksum".into()));
            found.provenance.damaged = damaged.collect();
            found.into_records(bytes)
        };
        Ok(if is_all && self.is_empty() { Step::Last(records) } else { Step::Chunk(records) })
    }
}

/// A gRPC frame starts with its flag.
fn is_compressed(bytes: &[u8], found: &Found, index: usize) -> bool {
    bytes[found.provenance.frames[index] as usize] == 1
}

/// About a chunk of the gRPC messages from `next` on, which is moved past them.
fn inflate_some(bytes: &[u8], found: &Found, next: &mut usize, chunk_bytes: usize, limits: Limits) -> Records {
    let (mut inflated, mut own) = (Vec::new(), Found::default());
    while *next < found.len() && (own.len() == 0 || inflated.len() < chunk_bytes) {
        let (start, stored, origin) = (inflated.len(), &bytes[found.record(*next)], found.provenance.locate(*next));
        let limits = Limits { record: limits.record.min(i32::MAX as usize - start), ..limits };
        if !is_compressed(bytes, found, *next) {
            inflated.extend_from_slice(stored);
        } else if let Err(cause) = inflate(stored, limits, &mut inflated) {
            inflated.truncate(start);
            inflated.extend_from_slice(stored);
            own.provenance.damaged.push((own.len(), format!("the compressed gRPC message {cause}")));
        }
        if own.len() == 0 || origin.row == 0 {
            own.provenance.origins.push(Origin { index: own.len(), ..origin });
        }
        own.extend(&[RecordPlace {
            frame: found.provenance.frames[*next],
            start: start as u32,
            end: inflated.len() as u32,
        }]);
        *next += 1;
    }
    own.into_records(inflated.into())
}

/// gRPC names its codec in a header that a file does not have, so the contents decide.
fn inflate(stored: &[u8], limits: Limits, out: &mut Vec<u8>) -> std::result::Result<(), String> {
    let reader = Codec::by_magic(stored).unwrap_or(Codec::Zlib).reader(stored, limits.memory);
    match reader.and_then(|reader| reader.take(limits.record as u64 + 1).read_to_end(out)) {
        Ok(size) if size <= limits.record => Ok(()),
        Ok(_) => Err(format!("has more bytes than {}", limits.describe_record())),
        Err(error) => Err(format!("is not valid gzip, deflate or zstd ({error})")),
    }
}
