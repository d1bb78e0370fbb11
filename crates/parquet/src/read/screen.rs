//! Looks through a footer's bytes before the `parquet` crate parses them.
//!
//! That crate recurses as deep as the schema, does not see encryption, and takes a field for what its number means
//! today. Thrift's rule is to pass over a field of another type, and writers with private fields rely on it.

use std::collections::BTreeSet;

use super::compact::{CompactReader, FieldHeader, Kind};
use super::{ReadError, Result};
use crate::page::put_varint;

/// The most groups above a leaf. A list or a map of messages takes three, and messages nest 100 deep.
pub const MOST_SCHEMA_DEPTH: usize = 320;

/// The structs of parquet.thrift whose fields are checked.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Struct {
    FileMetaData,
    SchemaElement,
    RowGroup,
    ColumnChunk,
    ColumnMetaData,
}

impl Struct {
    /// The kinds of its fields, from number 1.
    fn kinds(self) -> &'static [Kind] {
        use Kind::{Binary as B, Integer as I, List as L, Struct as S};
        match self {
            Self::FileMetaData => &[I, L, I, L, L, B, L, S, B],
            Self::SchemaElement => &[I, I, I, B, I, I, I, I, I, S],
            Self::RowGroup => &[L, I, I, L, I, I, I],
            Self::ColumnChunk => &[B, I, S, I, I, I, I, S, B],
            Self::ColumnMetaData => &[I, L, L, I, I, I, I, L, I, I, I, S, L, I, I, S, S],
        }
    }

    /// Fields that are newer than this table fit.
    fn fits(self, field: FieldHeader) -> bool {
        let known = usize::try_from(i32::from(field.id) - 1).ok().and_then(|at| self.kinds().get(at));
        known.is_none_or(|&kind| kind == field.kind)
    }
}

#[derive(Default)]
pub struct Screened {
    /// The footer without its fields of the wrong type.
    pub bytes: Vec<u8>,
    pub encrypted_leaves: BTreeSet<usize>,
    /// For each group that the current schema element is in, how many of its children are still to come.
    open_groups: Vec<i64>,
}

pub fn screen(footer: &[u8]) -> Result<Screened> {
    let mut screened = Screened { bytes: Vec::with_capacity(footer.len()), ..Screened::default() };
    match screened.copy_struct(&mut CompactReader { rest: footer }, Struct::FileMetaData, 0) {
        Some(()) => Ok(screened),
        None if screened.is_too_deep() => {
            Err(ReadError::damaged(format!("its schema nests more than {MOST_SCHEMA_DEPTH} deep")))
        }
        None => Err(ReadError::damaged("its footer is damaged")),
    }
}

impl Screened {
    /// The root is a group too, and does not count.
    fn is_too_deep(&self) -> bool {
        self.open_groups.len() > MOST_SCHEMA_DEPTH + 1
    }

    /// `position` is the struct's place in its list.
    fn copy_struct(&mut self, reader: &mut CompactReader, own: Struct, position: usize) -> Option<()> {
        let (mut last_id, mut children) = (0, 0);
        reader.fields(|reader, field| {
            if !own.fits(field) {
                return reader.skip(field.kind);
            }
            self.put_header(field, last_id);
            last_id = field.id;
            match (own, field.id) {
                (Struct::FileMetaData, 2) => return self.copy_list(reader, Struct::SchemaElement),
                (Struct::FileMetaData, 4) => return self.copy_list(reader, Struct::RowGroup),
                (Struct::RowGroup, 1) => return self.copy_list(reader, Struct::ColumnChunk),
                (Struct::ColumnChunk, 3) => return self.copy_struct(reader, Struct::ColumnMetaData, 0),
                // `crypto_metadata`
                (Struct::ColumnChunk, 8) => _ = self.encrypted_leaves.insert(position),
                // `num_children`
                (Struct::SchemaElement, 5) => children = i64::from(reader.clone().integer()? as i32),
                _ => {}
            }
            let start = reader.rest;
            reader.skip(field.kind)?;
            self.copy_read(start, reader);
            Some(())
        })?;
        self.bytes.push(0);
        if own == Struct::SchemaElement {
            self.add_schema_element(children);
        }
        (!self.is_too_deep()).then_some(())
    }

    fn copy_list(&mut self, reader: &mut CompactReader, element: Struct) -> Option<()> {
        let start = reader.rest;
        let (Kind::Struct, count) = reader.list()? else { return None };
        self.copy_read(start, reader);
        for position in 0..count {
            self.copy_struct(reader, element, position as usize)?;
        }
        Some(())
    }

    /// Copies what `reader` has read since it was at `start`.
    fn copy_read(&mut self, start: &[u8], reader: &CompactReader) {
        self.bytes.extend_from_slice(&start[..start.len() - reader.rest.len()]);
    }

    fn put_header(&mut self, field: FieldHeader, last_id: i16) {
        let id = i32::from(field.id);
        match id - i32::from(last_id) {
            delta @ 1..=15 => self.bytes.push((delta as u8) << 4 | field.code),
            _ => {
                self.bytes.push(field.code);
                put_varint(((id << 1) ^ (id >> 31)) as u64, &mut self.bytes);
            }
        }
    }

    /// The schema lists each group before its children.
    fn add_schema_element(&mut self, children: i64) {
        while self.open_groups.last() == Some(&0) {
            self.open_groups.pop();
        }
        if let Some(to_come) = self.open_groups.last_mut() {
            *to_come -= 1;
        }
        if children > 0 {
            self.open_groups.push(children);
        }
    }
}
