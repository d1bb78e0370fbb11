//! A small schema cannot ask for a plan of any size.

use protolane_plan::{Dialect, Options, Plan, Pool};

fn refusal(source: &str, options: &Options) -> Option<String> {
    Pool::from_source(source).and_then(|pool| Plan::new(&pool, options)).err().map(|error| error.to_string())
}

#[test]
fn fields_without_columns_and_long_defaults_count_toward_a_plans_size() {
    let recursive = |count: u32| (1..=count).map(|at| format!("optional M f{at} = {at};")).collect::<String>();
    let spark_options = vec![("recursive.fields.max.depth".into(), "10".into())];
    let long_default = format!("optional string s = 9 [default = \"{}\"];", "x".repeat(100_000));
    for (fields, options) in [
        (recursive(400), Options { dialect: Dialect::Spark, spark_options, ..Options::default() }),
        (recursive(2) + &long_default, Options { max_recursion: Some(14), ..Options::default() }),
    ] {
        let error = refusal(&format!("message M {{ {fields} }}"), &options).unwrap();
        assert!(error.starts_with("the schema takes more than 256 MiB"), "{error}");
    }
}

#[test]
fn a_full_name_may_have_1024_bytes() {
    let refusal =
        |bytes: usize| refusal(&format!("package {}; message M {{}}", "p".repeat(bytes - 2)), &Options::default());
    assert_eq!(refusal(1024), None);
    assert!(refusal(1025).unwrap().ends_with("has more than 1024 bytes"));
}

#[test]
fn declarations_and_options_nest_to_their_limits_and_no_further() {
    let error = |source: String| Pool::from_source(&source).err().map(|error| error.to_string());
    let messages = |levels: usize| {
        let field = "int32 a = 1 [features.field_presence = IMPLICIT];";
        format!("edition = '2023'; {} {field} {}", "message M {".repeat(levels), "}".repeat(levels))
    };
    let option = |levels: usize| {
        let head = "import 'google/protobuf/descriptor.proto'; message R { optional R r = 1; }
            extend google.protobuf.FileOptions { optional R r = 5000; }";
        format!("{head} option (r) = {{ {} {} }};", "r {".repeat(levels - 1), "}".repeat(levels - 1))
    };
    assert_eq!(error(messages(90)), None);
    assert_eq!(error(option(100)), None);
    for levels in [101, 100_000] {
        assert!(error(messages(levels - 10)).unwrap().ends_with("more than 90 levels deep"));
        assert!(error(option(levels)).unwrap().ends_with("more than 100 levels deep"));
    }
}

#[test]
fn a_hundred_extension_ranges_may_share_options() {
    let compile = |count: u32| {
        let ranges: Vec<String> = (1..=count).map(|number| number.to_string()).collect();
        Pool::from_source(&format!("message M {{ extensions {} [verification = UNVERIFIED]; }}", ranges.join(",")))
    };
    assert!(compile(100).is_ok());
    assert!(compile(101).unwrap_err().to_string().ends_with("more than 100 ranges share these options"));
}
