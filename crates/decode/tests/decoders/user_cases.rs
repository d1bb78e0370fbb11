//! Small inputs that other tools got wrong, with the right results.

use arrow_array::{Array, BinaryArray};
use protolane_decode::Cause;
use protolane_plan::{Dialect, Envelope, Maps, Options};

use crate::harness::{as_json, binary, check, decode, delimited, hex, nulling, number, plan_of, spark};

const ONE_INT: &str = "message M { int32 a = 1; }";
const ONE_MAP: &str = "message M { map<string, int32> m = 4; }";

#[test]
fn permissive_tells_a_bad_row_from_an_empty_one() {
    check(3, ONE_INT, spark(&[]), &[("08", "bad"), ("", r#"{"a":null}"#)]);
}

#[test]
fn spark_emits_defaults_for_implicit_presence_only() {
    let schema = "message M { int32 a = 1; optional int32 b = 2; }";
    check(3, schema, spark(&[("emit.default.values", "true")]), &[("", r#"{"a":0,"b":null}"#)]);
}

#[test]
fn a_wrapped_zero_is_zero_except_up_to_spark_4_3() {
    let schema = "message M { google.protobuf.Int32Value w = 1; }";
    let unwrapping = |version: &str| Options {
        spark_version: Some(version.into()),
        ..spark(&[("unwrap.primitive.wrapper.types", "true")])
    };
    for (options, zero) in
        [(nulling(), r#"{"w":0}"#), (unwrapping("4.4"), r#"{"w":0}"#), (unwrapping("4.3"), r#"{"w":null}"#)]
    {
        check(3, schema, options, &[("0a 00", zero), ("", r#"{"w":null}"#)]);
    }
}

#[test]
fn upcasting_keeps_large_unsigned_values() {
    let (schema, row) = ("message M { uint64 a = 1; }", "08 ff ff ff ff ff ff ff ff ff 01");
    check(3, schema, spark(&[("upcast.unsigned.ints", "true")]), &[(row, r#"{"a":"18446744073709551615"}"#)]);
    check(3, schema, spark(&[]), &[(row, r#"{"a":"-1"}"#)]);
}

#[test]
fn cut_recursion_leaves_no_column_in_spark_and_bytes_otherwise() {
    let (schema, row) = ("message M { int32 v = 1; repeated M c = 2; }", "12 04 08 01 12 00");
    check(3, schema, spark(&[("recursive.fields.max.depth", "2")]), &[(row, r#"{"v":null,"c":[{"v":1}]}"#)]);
    check(3, schema, nulling(), &[(row, r#"{"v":0,"c":[{"v":1,"c":[""]}]}"#)]);
}

#[test]
fn an_empty_message_keeps_its_presence() {
    let schema = "message E {} message M { E e = 1; string s = 2; }";
    let retained = r#"{"e":{"__dummy_field_in_empty_struct":null},"s":null}"#;
    check(3, schema, spark(&[("retain.empty.message.types", "true")]), &[("0a 00", retained)]);
    check(3, schema, spark(&[]), &[("0a 00", r#"{"s":null}"#)]);
    check(3, schema, nulling(), &[("0a 00", r#"{"e":{"_present":true},"s":""}"#), ("", r#"{"e":null,"s":""}"#)]);
}

#[test]
fn extensions_are_columns() {
    let schema = "message M { extensions 100 to 200; } extend M { optional int32 age = 100; }";
    for options in [spark(&[("spark.sql.function.protobufExtensions.enabled", "true")]), nulling()] {
        check(2, schema, options, &[("a0 06 1e", r#"{"age":30}"#)]);
    }
}

#[test]
fn any_is_unpacked_to_json() {
    let schema = "message P { int32 id = 1; } message M { google.protobuf.Any a = 1; }";
    let cases = [
        ("0a 09 0a 03 74 2f 50 12 02 08 07", r#"{"a":"{\"@type\":\"t/P\",\"id\":7}"}"#),
        ("0a 05 0a 03 74 2f 51", "bad"),
    ];
    check(3, schema, spark(&[("convert.any.fields.to.json", "true")]), &cases);
}

#[test]
fn fragments_of_a_message_merge_if_each_parses_alone() {
    let schema = "message I { optional int32 x = 1; optional int32 y = 2; } message M { optional I m = 1; }";
    for options in [spark(&[]), nulling()] {
        check(
            2,
            schema,
            options,
            &[("0a 02 08 01 0a 02 10 02", r#"{"m":{"x":1,"y":2}}"#), ("0a 01 08 0a 01 01", "bad")],
        );
    }
}

#[test]
fn an_unlisted_closed_enum_fails_spark_only_at_the_root() {
    let schema =
        "enum E { A = 0; B = 1; } message I { repeated E r = 1; } message M { optional E e = 1; optional I i = 2; }";
    check(2, schema, spark(&[]), &[("08 07", "bad"), ("12 04 08 01 08 07", r#"{"e":null,"i":{"r":["B"]}}"#)]);
}

#[test]
fn text_tags_and_groups_are_read_as_java_reads_them() {
    let schema = "message M { optional string s = 1; optional bytes b = 2; }";
    let (surrogate, long_tag) = ("0a 03 ed a0 80", "8a 80 80 80 80 00 00");
    let cases = [
        ("0a 01 ff 12 01 ff", "{\"s\":\"\u{fffd}\",\"b\":\"/w==\"}"),
        ("1b 24", "bad"),
        (surrogate, "{\"s\":\"\u{fffd}\",\"b\":null}"),
        (long_tag, r#"{"s":"","b":null}"#),
    ];
    check(2, schema, spark(&[]), &cases);
    check(2, schema, nulling(), &[(surrogate, "{\"s\":\"\u{fffd}\u{fffd}\u{fffd}\",\"b\":null}"), (long_tag, "bad")]);
}

#[test]
fn confluent_indexes_pick_the_message() {
    let options = || Options { envelope: Envelope::Confluent, ..nulling() };
    let guid = format!("01 {} 02 02 08 06", "ab ".repeat(16));
    let cases = [
        ("00 00 00 00 07 02 02 08 05", r#"{"a":5}"#),
        (&guid, r#"{"a":6}"#),
        ("00 00 00 00 07 00 08 05", "bad"),
        ("00 00 00 00 07 04 02 00", "bad"),
        ("00 00 00 00 07 02", "bad"),
        ("00 00 00 00 07 01 02", "bad"),
        ("02 00 00 00 07 02 02", "bad"),
        ("00 00 00 00 07", "bad"),
        ("", "bad"),
    ];
    check(3, &format!("message A {{}} {ONE_INT}"), options(), &cases);
    check(3, ONE_INT, options(), &[("00 00 00 00 07 00 08 05", r#"{"a":5}"#), ("00 00 00 00 07 02 00", r#"{"a":0}"#)]);
    let nested = "message A {} message B { message C {} message M { int32 a = 1; } }";
    check(3, nested, options(), &[("00 00 00 00 07 04 02 02 08 05", r#"{"a":5}"#), ("00 00 00 00 07 04 02 00", "bad")]);
}

#[test]
fn a_fixed_envelope_is_skipped() {
    let row = format!("{} 08 05", "ff ".repeat(19));
    check(3, ONE_INT, Options { envelope: Envelope::Skip(19), ..nulling() }, &[(&row, r#"{"a":5}"#), ("08 05", "bad")]);
}

#[test]
fn a_length_prefix_is_not_mistaken_for_a_message() {
    check(3, ONE_INT, nulling(), &[("08 05", r#"{"a":5}"#), ("02 08 05", "bad")]);
}

#[test]
fn proto3_zeros_are_values() {
    check(3, "message M { int32 a = 1; string s = 2; }", nulling(), &[("", r#"{"a":0,"s":""}"#)]);
}

#[test]
fn a_struct_is_json_text() {
    let cases = [
        ("0a 10 0a 0e 0a 01 6b 12 09 32 07 0a 02 20 01 0a 01 08", "bad"),
        ("0a 09 0a 07 0a 01 6b 12 02 20 01", r#"{"s":"{\"k\":true}"}"#),
    ];
    check(3, "message M { google.protobuf.Struct s = 1; }", nulling(), &cases);
}

#[test]
fn unchosen_oneof_branches_are_null_and_share_their_memory() {
    let fields: String = (1..=20).map(|number| format!("int64 f{number} = {number};")).collect();
    let members: String = (1..=200).map(|number| format!("W w{number} = {number};")).collect();
    let plan = plan_of(3, &format!("message W {{ {fields} }} message M {{ oneof o {{ {members} }} }}"), nulling());
    let rows = BinaryArray::from_iter_values(vec![hex("0a 00"); 50]);
    let decoded = decode(&plan, &rows).unwrap().rows;
    assert_eq!(
        decoded.columns().iter().map(|column| column.null_count()).collect::<Vec<_>>(),
        [vec![0], vec![50; 199]].concat()
    );
    for outcome in &crate::harness::decode_everywhere(&plan, &rows)[1..] {
        let branches = outcome.as_ref().unwrap().rows.to_data();
        let leaves = branches.child_data()[1..].iter().flat_map(|branch| branch.child_data());
        let buffers: std::collections::HashSet<_> = leaves.map(|leaf| leaf.buffers()[0].as_ptr()).collect();
        assert!(buffers.len() <= 2, "{} buffers of nulls", buffers.len());
    }
}

#[test]
fn thousands_of_fields_decode() {
    let fields: String =
        (1..=5000).map(|number| format!("{} string f{number} = {number};", ["", "repeated"][number % 2])).collect();
    let row = &as_json(
        &plan_of(3, &format!("message M {{ {fields} }}"), nulling()),
        &[[delimited(5000, b"z"), delimited(4999, b"y")].concat()],
    )[0];
    assert!(row.starts_with(r#"{"f1":[],"f2":"","#) && row.ends_with(r#""f4999":["y"],"f5000":"z"}"#));
}

#[test]
fn the_schema_needs_no_data() {
    let plan = plan_of(3, ONE_MAP, nulling());
    assert_eq!(decode(&plan, &binary(&[None])).unwrap().rows.fields(), &plan.columns);
}

#[test]
fn a_map_can_be_a_list() {
    check(
        3,
        ONE_MAP,
        Options { maps: Some(Maps::List), ..nulling() },
        &[("22 05 0a 01 61 10 01", r#"{"m":[{"key":"a","value":1}]}"#)],
    );
}

#[test]
fn the_last_oneof_member_wins() {
    let schema = "message I { int32 x = 1; int32 y = 2; } message M { oneof o { int32 a = 7; I b = 8; } }";
    let cases = [
        ("42 02 08 01 38 01", r#"{"a":1,"b":null}"#),
        ("42 02 08 01 38 01 42 02 10 02", r#"{"a":null,"b":{"x":0,"y":2}}"#),
        ("42 01 08 38 01", "bad"),
    ];
    check(3, schema, nulling(), &cases);
}

#[test]
fn the_last_duplicate_map_key_wins() {
    check(3, ONE_MAP, nulling(), &[("22 05 0a 01 61 10 01 22 05 0a 01 61 10 02", r#"{"m":{"a":2}}"#)]);
}

#[test]
fn a_bad_row_is_named_and_spares_its_neighbours() {
    for dialect in [Dialect::Protobuf, Dialect::Spark] {
        check(3, ONE_INT, Options { dialect, ..nulling() }, &[("08 80", "bad"), ("08 09", r#"{"a":9}"#)]);
        let plan = plan_of(3, ONE_INT, Options { dialect, ..Options::default() });
        let (row, fault) =
            decode(&plan, &binary(&[Some(hex("08 80")), Some(hex("08 09")), Some(hex("08"))])).unwrap_err();
        assert_eq!((row, fault.offset, &*fault.path, fault.cause), (0, 0, "a", Cause::Truncated));
    }
}

#[test]
fn a_tombstone_is_null_and_not_bad() {
    for (dialect, envelope) in [(Dialect::Protobuf, Envelope::Confluent), (Dialect::Spark, Envelope::None)] {
        let decoded =
            decode(&plan_of(3, ONE_INT, Options { dialect, envelope, ..Options::default() }), &binary(&[None]))
                .unwrap();
        assert!(decoded.rows.is_null(0) && decoded.bad_rows.is_empty());
    }
}

#[test]
fn the_first_and_last_years_are_exact() {
    let times = [
        number(1, -62_135_596_800_i64 as u64),
        [number(1, 253_402_300_799), number(2, 999_999_999)].concat(),
        number(1, 1 << 44),
    ];
    for options in [nulling(), spark(&[])] {
        let plan = plan_of(3, "message M { google.protobuf.Timestamp t = 1; }", options);
        let expected = [r#"{"t":"0001-01-01T00:00:00Z"}"#, r#"{"t":"9999-12-31T23:59:59.999999Z"}"#, "bad"];
        assert_eq!(as_json(&plan, &times.each_ref().map(|time| delimited(1, time))), expected);
    }
}
