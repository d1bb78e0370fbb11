//! Corners of the `spark` dialect, with the results that Spark 4.3.0 gives.

use protolane_plan::{Options, Plan, Pool};

use crate::harness::{as_json, check, delimited, hex, nulling, plan, plan_of, spark};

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

const JAVA_FEATURES: &str = "edition = '2023'; import 'google/protobuf/java_features.proto';";

fn in_edition(source: &str, options: Options, rows: &[&str]) -> Vec<String> {
    let plan = plan(source, &Options { message: Some("M".into()), ..options });
    as_json(&plan, &rows.iter().map(|row| hex(row)).collect::<Vec<_>>())
}

#[test]
fn javas_closed_enums_are_inherited_from_the_file() {
    let source = format!(
        "{JAVA_FEATURES} option features.(pb.java).legacy_closed_enum = true; enum E {{ A = 0; }}
         message M {{ E closed = 1; E open = 2 [features.(pb.java).legacy_closed_enum = false]; }}"
    );
    let rows = ["08 07", "10 07"];
    assert_eq!(in_edition(&source, spark(&[]), &rows), ["bad", r#"{"closed":null,"open":"UNKNOWN_ENUM_VALUE_E_7"}"#]);
    assert_eq!(in_edition(&source, nulling(), &rows[..1]), [r#"{"closed":"7","open":null}"#]);
}

#[test]
fn java_verifies_text_that_other_languages_do_not() {
    let source = format!(
        "{JAVA_FEATURES} option features.utf8_validation = NONE; option features.(pb.java).utf8_validation = VERIFY;
         message M {{ string strict = 1; string lax = 2 [features.(pb.java).utf8_validation = DEFAULT]; }}"
    );
    let rows = ["0a 01 ff", "12 01 ff"];
    assert_eq!(in_edition(&source, spark(&[]), &rows), ["bad", "{\"strict\":null,\"lax\":\"\u{fffd}\"}"]);
    assert_eq!(in_edition(&source, nulling(), &rows[..1]), ["{\"strict\":\"\u{fffd}\",\"lax\":null}"]);
}

#[test]
fn spark_3_5_has_fewer_options_and_no_editions() {
    let refusal = |source: &str, version: &str, given: &[(&str, &str)]| {
        let options = Options { spark_version: Some(version.into()), ..spark(given) };
        Plan::new(&Pool::from_source(source).unwrap(), &options).err().map(|error| error.to_string())
    };
    let (proto3, edition) = ("syntax = 'proto3'; message M { uint32 a = 1; }", "edition = '2023'; message M {}");
    assert_eq!(refusal(proto3, "3.5.1", &[("enums.as.ints", "true"), ("upcast.unsigned.ints", "false")]), None);
    for name in ["upcast.unsigned.ints", "unwrap.primitive.wrapper.types", "retain.empty.message.types"] {
        let expected = format!("{name} needs `.spark_version(4.0)` or later");
        assert_eq!(refusal(proto3, "3.5", &[(name, "true")]), Some(expected));
    }
    assert!(refusal(edition, "3.5", &[]).unwrap().contains("written in an edition"));
    assert!(refusal(proto3, "3.4", &[]).unwrap().contains("Use 3.5 or later"));
}
