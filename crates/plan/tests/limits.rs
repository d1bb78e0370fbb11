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
