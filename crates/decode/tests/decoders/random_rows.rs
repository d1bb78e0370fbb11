//! Seeded random rows for any schema, from canonical to damaged.

use std::sync::Arc;

use fastrand::Rng;
use protolane_plan::{Any, Field, Kind, Options, Plan, Shape, TableId};

use crate::harness::{self, delimited, tag, varint};

/// How rows depart from what a serializer writes.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Disorder {
    /// Valid, with each singular field, oneof and map key at most once.
    Reordered,
    /// Valid records in any number: fragments, rivals in oneofs, repeated keys, unlisted enums and padding.
    Irregular,
    /// Also bad text, missing fields and wrong wire types, and bytes cut or changed at any depth.
    Damaged,
}

pub struct RowMaker {
    /// Has a validating table for every message of the schema.
    plan: Arc<Plan>,
    rng: Rng,
    disorder: Disorder,
}

impl RowMaker {
    pub fn new(source: &str, seed: u64, disorder: Disorder) -> Self {
        let options =
            Options { message: Some("M0".into()), any: Some(Any::Json), max_recursion: Some(1), ..Options::default() };
        Self { plan: harness::plan(source, &options), rng: Rng::with_seed(seed), disorder }
    }

    pub fn rows(&mut self, count: usize) -> Vec<Option<Vec<u8>>> {
        let root = self.plan.json.types["test.M0"];
        (0..count).map(|_| (self.rng.u32(0..20) > 0).then(|| self.message(root, 0))).collect()
    }

    fn rarely(&mut self, from: Disorder, one_in: u32) -> bool {
        self.disorder >= from && self.rng.u32(0..one_in) == 0
    }

    fn message(&mut self, table: TableId, depth: u32) -> Vec<u8> {
        let plan = self.plan.clone();
        let table = &plan.tables[table];
        if table.name == "google.protobuf.Any" && depth < 3 {
            let name = self.rng.choice(["test.M0", "google.protobuf.Value", "google.protobuf.Empty"]).unwrap();
            let url = if self.rarely(Disorder::Damaged, 20) { "t/lacking".into() } else { format!("t/{name}") };
            return [delimited(1, url.as_bytes()), delimited(2, &self.message(plan.json.types[name], depth + 2))]
                .concat();
        }
        let (mut records, mut oneofs) = (Vec::new(), Vec::new());
        for field in table.by_number.iter().map(|&index| &table.fields[index]) {
            let is_too_deep = depth >= 3 && (field.child.is_some() || table.name == "google.protobuf.Any");
            let is_rival =
                field.oneof.is_some() && oneofs.contains(&field.oneof) && !self.rarely(Disorder::Irregular, 3);
            let is_entry = matches!(table.shape, Shape::Entry { .. }) && self.disorder == Disorder::Reordered;
            let is_needed = is_entry || (field.required && !self.rarely(Disorder::Damaged, 30));
            if is_needed || !(is_too_deep || is_rival || self.rng.u32(0..3) == 0) {
                oneofs.push(field.oneof);
                self.field(field, matches!(table.shape, Shape::Time(_)), depth, &mut records);
            }
        }
        if self.rng.u32(0..8) == 0 {
            let (number, wire_type) = (self.rng.u32(4000..5000), self.rng.choice([0, 1, 2, 3, 5]).unwrap());
            records.push(self.unknown(number, wire_type));
        }
        if self.rng.u32(0..4) == 0 {
            self.rng.shuffle(&mut records);
        }
        self.damage(records.concat())
    }

    fn field(&mut self, field: &Field, is_time: bool, depth: u32, records: &mut Vec<Vec<u8>>) {
        let is_map = field.child.is_some_and(|child| matches!(self.plan.tables[child].shape, Shape::Entry { .. }));
        let count = match field.repeated {
            true if is_map && self.disorder == Disorder::Reordered => 1,
            true if depth == 0 && self.rng.u32(0..25) == 0 => self.rng.usize(9..70),
            true => self.rng.usize(1..4),
            false if self.rarely(Disorder::Irregular, 5) => self.rng.usize(2..5),
            false => 1,
        };
        let wire_type = field.kind.wire_type();
        for _ in 0..count {
            let record = if self.rarely(Disorder::Damaged, 150) {
                let wire_type = self.rng.choice([0, 1, 2, 3, 5]).unwrap();
                self.unknown(field.number, wire_type)
            } else if field.repeated && field.kind.is_packable() && self.rng.bool() {
                let run = (0..self.rng.usize(0..12)).flat_map(|_| self.number(field, false)).collect();
                delimited(field.number, &self.damage(run))
            } else if field.kind.is_packable() {
                [self.padded(tag(field.number, wire_type)), self.number(field, is_time)].concat()
            } else {
                let contents = match field.child {
                    Some(child) => self.message(child, depth + 1 + u32::from(count > 8)),
                    None => self.text(field.kind),
                };
                match field.kind {
                    Kind::Group => [tag(field.number, 3), contents, tag(field.number, 4)].concat(),
                    _ => [tag(field.number, 2), self.padded(varint(contents.len() as u64)), contents].concat(),
                }
            };
            records.push(record);
        }
    }

    fn number(&mut self, field: &Field, is_time: bool) -> Vec<u8> {
        let value = match self.rng.u32(0..8) {
            _ if is_time && !self.rarely(Disorder::Damaged, 8) => {
                self.rng.u64(0..1_000_000) * self.rng.choice([1, 1000]).unwrap()
            }
            _ if field.kind == Kind::Enum && !self.rarely(Disorder::Irregular, 6) => {
                self.rng.choice(&self.plan.enums[field.enumeration.unwrap()].values).unwrap().0 as u64
            }
            0 => 0,
            1 => self.rng.u64(0..3) << 32,
            2 => self.rng.i64(-300..0) as u64,
            3 | 4 => self.rng.u64(0..4),
            _ => self.rng.u64(..) >> self.rng.u32(0..64),
        };
        match field.kind.wire_type() {
            0 => self.padded(varint(value)),
            1 => value.to_le_bytes().into(),
            _ => (value as u32).to_le_bytes().into(),
        }
    }

    /// A longer spelling of the same varint.
    fn padded(&mut self, mut varint: Vec<u8>) -> Vec<u8> {
        if self.rarely(Disorder::Irregular, 40) {
            let longest = if self.rarely(Disorder::Damaged, 4) { 11 } else { 5 };
            for _ in varint.len()..self.rng.usize(2..=longest) {
                *varint.last_mut().unwrap() |= 0x80;
                varint.push(0);
            }
        }
        varint
    }

    fn text(&mut self, kind: Kind) -> Vec<u8> {
        let parts = match self.rng.u32(0..100) {
            0 => self.rng.usize(100..600),
            1..15 => self.rng.usize(3..20),
            _ => self.rng.usize(0..3),
        };
        let mut text: Vec<u8> = (0..parts)
            .flat_map(|_| {
                self.rng.choice(["a", "b", "word ", "\u{e9}", "\u{6771}", "\u{1f642}", "\0"]).unwrap().bytes()
            })
            .collect();
        if self.rarely(Disorder::Damaged, 15) || (kind == Kind::Bytes && self.rng.bool()) {
            let faults: [&[u8]; 9] = [
                b"\xff",
                b"\x80",
                b"\xc0\x80",
                b"\xed\xa0\x80",
                b"\xed\xb0",
                b"\xe6\x9d",
                b"\xf4\x90\x80\x80",
                b"\xe0\x9f\x80",
                b"\xf0\x9f\x99",
            ];
            let at = self.rng.usize(0..=text.len());
            text.splice(at..at, self.rng.choice(faults).unwrap().iter().copied());
        }
        text
    }

    fn unknown(&mut self, number: u32, wire_type: u32) -> Vec<u8> {
        match wire_type {
            0 => harness::number(number, self.rng.u64(..)),
            2 => delimited(number, &self.text(Kind::Bytes)),
            3 => {
                let inner = self.rng.u32(0..4);
                [tag(number, 3), self.unknown(1, inner), tag(number, 4)].concat()
            }
            _ => [tag(number, wire_type), vec![self.rng.u8(..); if wire_type == 1 { 8 } else { 4 }]].concat(),
        }
    }

    fn damage(&mut self, mut bytes: Vec<u8>) -> Vec<u8> {
        if !bytes.is_empty() && self.rarely(Disorder::Damaged, 40) {
            let at = self.rng.usize(0..bytes.len());
            match self.rng.u32(0..4) {
                0 => bytes.truncate(at),
                1 => bytes[at] = self.rng.u8(..),
                2 => bytes[at] ^= 1 << self.rng.u32(0..8),
                _ => bytes.insert(at, self.rng.u8(..)),
            }
        }
        bytes
    }
}
