//! Long runs of records and of packed values, and long strings, which a warp or several blocks share.

use arrow_array::BinaryArray;
use fastrand::Rng;

use crate::harness::{decode, delimited, nulling, number, plan_of, spark, varint};

const SCHEMA: &str = "message M {
    message Item { string name = 1; int32 size = 2; }
    enum Kind { A = 0; B = 1; }
    repeated Item items = 1; repeated string words = 2; repeated bytes blobs = 300; map<string, int32> counts = 4;
    repeated int64 wide = 5; repeated sint32 narrow = 6; repeated float floats = 7; repeated fixed64 fixed = 8;
    repeated bool flags = 9; repeated Kind kinds = 10; bytes dump = 11; int32 last = 12;
}";

/// Many of these look like records of a run themselves.
fn text(rng: &mut Rng) -> Vec<u8> {
    match rng.u32(0..200) {
        0 => "é".repeat(rng.usize(200..2000)).into_bytes(),
        1..30 => rng.choice([[0x0a, 1, 0x0a], [0x12, 1, 0x12], [0x12, 0, 0x12]]).unwrap().repeat(rng.usize(0..20)),
        _ => (0..rng.usize(0..30)).map(|_| rng.alphanumeric() as u8).collect(),
    }
}

fn run(rng: &mut Rng) -> Vec<u8> {
    let (field, count) = (rng.u32(1..=11), rng.usize(1..3000) >> rng.u32(0..7));
    let mut many = |make: fn(&mut Rng) -> Vec<u8>| (0..count).flat_map(|_| make(rng)).collect::<Vec<u8>>();
    match field {
        1 => many(|rng| delimited(1, &[delimited(1, &text(rng)), number(2, 7).repeat(rng.usize(0..2))].concat())),
        2 => many(|rng| delimited(2, &text(rng))),
        3 => many(|rng| delimited(300, &delimited(300, &[]).repeat(rng.usize(0..6)))),
        4 => many(|rng| delimited(4, &[delimited(1, &text(rng)), number(2, rng.u64(0..99))].concat())),
        5 | 6 => delimited(field, &many(|rng| varint(rng.u64(..) >> rng.u32(0..64)))),
        7 | 8 => delimited(field, &many(|rng| rng.u64(..).to_le_bytes().to_vec())),
        9 | 10 => delimited(field, &many(|rng| varint(rng.u64(0..3)))),
        _ => delimited(11, &many(|rng| vec![rng.u8(..); 100])),
    }
}

fn row(rng: &mut Rng, share_of_long: u32) -> Vec<u8> {
    let runs = if rng.u32(0..100) < share_of_long { rng.usize(1..5) } else { 0 };
    let mut row: Vec<u8> = (0..runs).flat_map(|_| run(rng)).chain(number(12, 5)).collect();
    let at = rng.usize(0..row.len());
    match rng.u32(0..12) {
        0 => row.truncate(at),
        1 => row[at] = rng.u8(..),
        2 => row[at..].iter_mut().take(rng.usize(1..50)).for_each(|byte| *byte |= 0x80),
        _ => {}
    }
    row
}

#[test]
fn long_runs_decode_alike_whole_or_damaged() {
    let (plans, mut bad) = ([plan_of(3, SCHEMA, nulling()), plan_of(3, SCHEMA, spark(&[]))], 0);
    for seed in 0..16 {
        let mut rng = Rng::with_seed(seed);
        let (rows, share_of_long) = [(1, 100), (5, 100), (70, 15), (40, 90)][seed as usize / 2 % 4];
        let rows = BinaryArray::from_iter_values((0..rows).map(|_| row(&mut rng, share_of_long)).collect::<Vec<_>>());
        bad += decode(&plans[seed as usize % 2], &rows).unwrap().bad_rows.len();
    }
    assert!((30..200).contains(&bad), "{bad} rows are bad, which tests too little");
}
