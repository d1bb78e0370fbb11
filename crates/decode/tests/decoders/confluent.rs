//! The ways in which producers count Confluent's message indexes.

use protolane_decode::reference::fitting_indexes;
use protolane_plan::{ConfluentIndexes, Envelope, Header, Options};

use crate::harness::{check, hex, nulling, plan_of};

/// `M` is at [1, 3, 1] as declared, and at [1, 1, 0] without the maps' entries.
const AFTER_MAPS: &str = "
    message First { map<int32, int32> m = 1; message Inner {} }
    message Outer {
      map<string, int32> m = 1;
      message A { message Deep {} }
      map<string, int32> n = 2;
      message B { map<string, int32> m = 1; message M { int32 a = 1; } }
    }";
const FIVE: &str = r#"{"a":5}"#;

fn options(confluent_indexes: Option<ConfluentIndexes>) -> Options {
    Options { envelope: Envelope::Confluent, confluent_indexes, ..nulling() }
}

#[test]
fn each_way_takes_only_its_own_rows_and_is_suggested_for_them() {
    let rows = [
        (ConfluentIndexes::Declared, "00 00 00 00 07 06 02 06 02 08 05"),
        (ConfluentIndexes::Normalized, "00 00 00 00 07 06 02 02 00 08 05"),
        (ConfluentIndexes::Unsigned, "00 00 00 00 07 03 01 03 01 08 05"),
        (ConfluentIndexes::None, "00 00 00 00 07 08 05"),
    ];
    for (chosen, _) in rows {
        let cases = rows.map(|(used, row)| (row, if used == chosen { FIVE } else { "bad" }));
        check(3, AFTER_MAPS, options(Some(chosen)), &cases);
        let plan = plan_of(3, AFTER_MAPS, options(Some(chosen)));
        for (used, row) in rows {
            assert_eq!(fitting_indexes(&plan, &hex(row)), (used != chosen).then_some(used));
        }
        assert_eq!(fitting_indexes(&plan, &hex("00 00 00 00 07 08")), None);
    }
}

#[test]
fn short_headers() {
    let schema = "message M { int32 a = 1; }";
    let guid = format!("01 {}", "ab ".repeat(16));
    let (empty, five) = (r#"{"a":0}"#, format!("{guid} 08 05"));
    let cases = [("00 00 00 00 07", empty), (&guid, empty), (&five, FIVE), ("00 00 00 07", "bad"), ("", "bad")];
    check(3, schema, options(Some(ConfluentIndexes::None)), &cases);
    let cases = [
        ("00 00 00 00 07 00 08 05", FIVE),
        ("00 00 00 00 07 01 00 08 05", FIVE),
        ("00 00 00 00 07 01 80 80 80 80 10 08 05", "bad"),
        ("00 00 00 00 07 01", "bad"),
        ("00 00 00 00 07", "bad"),
    ];
    check(3, schema, options(Some(ConfluentIndexes::Unsigned)), &cases);
}

#[test]
fn indexes_are_ambiguous_only_if_they_could_name_another_message() {
    let is_ambiguous = |nested: &str, counting| match &plan_of(
        3,
        &format!("message Outer {{ {nested} }}"),
        options(counting),
    )
    .header
    {
        Header::Confluent(header) => header.ambiguity().is_some(),
        Header::Fixed(_) => unreachable!(),
    };
    let between = "map<int32, int32> m = 1; message M {} message B {}";
    assert!(is_ambiguous(between, None));
    assert!(!is_ambiguous(between, Some(ConfluentIndexes::Declared)));
    assert!(!is_ambiguous("map<int32, int32> m = 1; message M {}", None));
    assert!(!is_ambiguous("message M {} map<int32, int32> m = 1; message B {}", None));
}
