//! Corners of the `spark` dialect, with the results that Spark 4.3.0 gives.

use protolane_plan::{Options, Plan, Pool};

use crate::harness::{as_json, check, delimited, hex, nulling, plan_of, spark};

const EXTENSIONS: (&str, &str) = ("spark.sql.function.protobufExtensions.enabled", "true");

fn any(name: &str, payload: &[u8]) -> Vec<u8> {
    [delimited(1, name.as_bytes()), delimited(2, payload)].concat()
}

/// The JSON text of each `Any`, or `bad`.
fn any_json(types: &str, values: &[Vec<u8>]) -> Vec<String> {
    let schema = format!("{types} message M {{ optional google.protobuf.Any a = 1; }}");
    let plan = plan_of(2, &schema, spark(&[("convert.any.fields.to.json", "true"), EXTENSIONS]));
    let rows = as_json(&plan, &values.iter().map(|value| delimited(1, value)).collect::<Vec<_>>());
    let text = |row: &str| Some(serde_json::from_str::<serde_json::Value>(row).ok()?["a"].as_str()?.to_owned());
    rows.iter().map(|row| text(row).unwrap_or(row.clone())).collect()
}

#[test]
fn any_json_is_spelled_as_java_spells_it() {
    let types = "message P { optional float f = 2; map<string, int32> m = 3; extensions 100; } extend P { optional int32 x = 100; }";
    let cases = [
        (any("t/P", &hex("a0 06 01")), r#"{"@type":"t/P"}"#),
        (any("t/P/", &[]), r#"{"@type":"t/P/"}"#),
        (any("t/P", &hex("15 01 00 00 00")), r#"{"@type":"t/P","f":1.4E-45}"#),
        (any("t/P.MEntry", &[]), r#"{"@type":"t/P.MEntry","key":"","value":0}"#),
        (any("t/google.protobuf.Value", &hex("11 00 00 00 00 00 00 f8 7f")), "bad"),
        (
            any("t/google.protobuf.FieldMask", &[delimited(1, b""), delimited(1, b"Ab_cD.e=g")].concat()),
            r#"{"@type":"t/google.protobuf.FieldMask","value":"abCd.e=g"}"#,
        ),
    ];
    let (values, expected): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    assert_eq!(any_json(types, &values), expected);
}

#[test]
fn an_any_may_hold_a_hundred_more() {
    let nested = |depth: usize| (0..depth).fold(Vec::new(), |inner, _| any("t/google.protobuf.Any", &inner));
    let texts = any_json("", &[nested(100), nested(101)]);
    assert_eq!((texts[0].matches("@type").count(), &*texts[1]), (100, "bad"));
}

#[test]
fn a_time_is_known_by_its_names() {
    let schema = "message Timestamp { sint64 seconds = 1; uint32 nanos = 2; } message M { Timestamp t = 1; }";
    for upcast in ["false", "true"] {
        check(
            3,
            schema,
            spark(&[("upcast.unsigned.ints", upcast)]),
            &[("0a 05 08 03 10 a0 1f", r#"{"t":"1969-12-31T23:59:58.000004Z"}"#)],
        );
    }
}

#[test]
fn a_root_with_no_columns_still_has_good_and_bad_rows() {
    check(3, "message E {} message M { E e = 1; }", spark(&[]), &[("0a 00", "{}"), ("08 01", "bad")]);
}

#[test]
fn schemas_that_spark_cannot_convert_are_refused() {
    let clash = "message M { optional int32 a = 1; extensions 100; } extend M { optional int32 a = 100; }";
    let cases = [
        ("message M { optional int32 a = 1; optional int32 A = 2; }", "two fields named `A`"),
        (clash, "two fields named `a`"),
        (
            "message Duration { optional int32 seconds = 1; optional int32 nanos = 2; } message M { optional Duration d = 1; }",
            "is a time to Spark",
        ),
    ];
    for (schema, why) in cases {
        let pool = Pool::from_source(&format!("syntax = \"proto2\"; {schema}")).unwrap();
        let error = Plan::new(&pool, &Options { message: Some("M".into()), ..spark(&[EXTENSIONS]) }).unwrap_err();
        assert!(error.to_string().contains(why), "{error}");
    }
    check(2, clash, nulling(), &[("08 01 a0 06 1e", r#"{"a":1,"(a)":30}"#)]);
}
