//! Reads Thrift's compact protocol, for what the `parquet` crate does not tell or check of footers and page headers.
//!
//! Every method gives `None` for bytes that are damaged or end too soon.

/// The type of a field or of a list's elements. Types that are spelled alike are one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Bool,
    Byte,
    Integer,
    Double,
    Binary,
    List,
    Map,
    Struct,
    Uuid,
}

impl Kind {
    /// From the low four bits of a header.
    fn of(header: u8) -> Option<Self> {
        Some(match header & 0x0f {
            1 | 2 => Self::Bool,
            3 => Self::Byte,
            4..=6 => Self::Integer,
            7 => Self::Double,
            8 => Self::Binary,
            9 | 10 => Self::List,
            11 => Self::Map,
            12 => Self::Struct,
            13 => Self::Uuid,
            _ => return None,
        })
    }
}

/// What comes before a field's value.
#[derive(Clone, Copy, Debug)]
pub struct FieldHeader {
    pub id: i16,
    pub kind: Kind,
    /// The type as it is stored, which is also the value of a boolean.
    pub code: u8,
}

/// Values that are skipped may nest this deep, as in Thrift's own libraries.
const DEEPEST_VALUE: usize = 64;

#[derive(Clone)]
pub struct CompactReader<'a> {
    pub rest: &'a [u8],
}

impl CompactReader<'_> {
    fn byte(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    fn varint(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }

    pub fn integer(&mut self) -> Option<i64> {
        let zigzag = self.varint()?;
        Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// Calls `visit` for each field of a struct, which must read or skip the value.
    pub fn fields(&mut self, mut visit: impl FnMut(&mut Self, FieldHeader) -> Option<()>) -> Option<()> {
        let mut id: i16 = 0;
        loop {
            let header = self.byte()?;
            let code = header & 0x0f;
            if code == 0 {
                return Some(());
            }
            id = match header >> 4 {
                0 => self.integer()?.try_into().ok()?,
                delta => id.checked_add(delta.into())?,
            };
            visit(self, FieldHeader { id, kind: Kind::of(code)?, code })?;
        }
    }

    /// The kind and the count of a list's elements, which come next.
    pub fn list(&mut self) -> Option<(Kind, u64)> {
        let header = self.byte()?;
        let count = if header >> 4 == 15 { self.varint()? } else { (header >> 4).into() };
        // Some writers give an empty list no type.
        Some((if count == 0 { Kind::Struct } else { Kind::of(header)? }, count))
    }

    /// Passes over a field's value.
    pub fn skip(&mut self, kind: Kind) -> Option<()> {
        self.skip_field(kind, 0)
    }

    fn skip_field(&mut self, kind: Kind, depth: usize) -> Option<()> {
        if kind == Kind::Bool { Some(()) } else { self.skip_element(kind, depth) }
    }

    fn skip_element(&mut self, kind: Kind, depth: usize) -> Option<()> {
        if depth > DEEPEST_VALUE {
            return None;
        }
        match kind {
            Kind::Bool | Kind::Byte => self.skip_bytes(1)?,
            Kind::Double => self.skip_bytes(8)?,
            Kind::Uuid => self.skip_bytes(16)?,
            Kind::Integer => _ = self.varint()?,
            Kind::Binary => {
                let length = self.varint()?;
                self.skip_bytes(length)?;
            }
            Kind::List => {
                let (element, count) = self.list()?;
                for _ in 0..count {
                    self.skip_element(element, depth + 1)?;
                }
            }
            Kind::Map => {
                let count = self.varint()?;
                let kinds = if count > 0 { self.byte()? } else { 0 };
                for _ in 0..count {
                    self.skip_element(Kind::of(kinds >> 4)?, depth + 1)?;
                    self.skip_element(Kind::of(kinds)?, depth + 1)?;
                }
            }
            Kind::Struct => self.fields(|reader, field| reader.skip_field(field.kind, depth + 1))?,
        }
        Some(())
    }

    fn skip_bytes(&mut self, count: u64) -> Option<()> {
        self.rest = self.rest.get(usize::try_from(count).ok()?..)?;
        Some(())
    }
}
