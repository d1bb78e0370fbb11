//! Options as data, devices as text, and the sources of errors.

use std::error::Error as _;

use protolane::options::{Options, reword};
use protolane::{Compression, Decoder, Device, Envelope, ErrorKind, Framing, GpuSet, Schema};
use serde_json::json;

/// A value for every option, none of which is its default.
const EVERY_OPTION: [(&str, &str); 70] = [
    ("schema", "a,b.proto"),
    ("include", "a,b"),
    ("message", "M"),
    ("select", "a,b.c"),
    ("exclude", "b.c.d"),
    ("unknown_fields", "keep"),
    ("preset", "tf-example"),
    ("as", "a=decimal(9,2)"),
    ("explode", "b"),
    ("explode_outer", "b.c"),
    ("pivot", "m=x,y"),
    ("where", "a = 'b,c'"),
    ("flatten", "true"),
    ("envelope", "skip:3"),
    ("confluent_indexes", "unsigned"),
    ("on_error", "null"),
    ("enums", "number"),
    ("defaults", "all"),
    ("maps", "list"),
    ("time_unit", "ns"),
    ("max_recursion", "3"),
    ("any", "json"),
    ("dialect", "spark"),
    ("option", "mode=a=b"),
    ("spark_version", "4.10"),
    ("framing", "u32be"),
    ("column", "7"),
    ("separator", "0d0a"),
    ("input_compression", "zlib"),
    ("record_compression", "lz4"),
    ("input_format", "csv"),
    ("column_encoding", "hex"),
    ("exclude_files", "*.{a,b}"),
    ("shard", "1/4"),
    ("on_broken_file", "salvage"),
    ("max_bad_rows", "0.5%"),
    ("registry", "schemas"),
    ("registry_option", "timeout=5"),
    ("subject", "orders-value"),
    ("headers_column", "h"),
    ("skip_other_types", "true"),
    ("keep", "k"),
    ("nest", ""),
    ("max_message_size", "1.5KiB"),
    ("rejects", "bad.jsonl"),
    ("limit", "18446744073709551615"),
    ("from", "2026-01-31T14:00:00.5+01:00"),
    ("until", "end"),
    ("partitions", "0-3,7"),
    ("kafka_option", "client.id=a=b"),
    ("kafka_config", "kafka.properties"),
    ("accept_loss", "true"),
    ("commit_every", "1.5m"),
    ("metrics", "127.0.0.1:9100"),
    ("force", ""),
    ("file_size", "512MB"),
    ("append", "true"),
    ("partition_by", "a,bucket(4,b)"),
    ("catalog", "http://127.0.0.1:8181"),
    ("catalog_option", "warehouse=lake"),
    ("compression", "none"),
    ("encodings", "compact"),
    ("row_group_rows", "5"),
    ("page_rows", "2"),
    ("ignore_extra_columns", "true"),
    ("schema_id", "7"),
    ("device", "gpu:3,1"),
    ("engine", "table"),
    ("threads", "4"),
    ("memory_limit", "1GiB"),
];

#[test]
fn text_gives_typed_values_that_survive_serialization() {
    let options = Options::from_pairs(EVERY_OPTION.into_iter().chain([("select", "d")])).unwrap();
    assert_eq!(options.schema.include, [std::path::Path::new("a,b")]);
    assert_eq!(options.decoder.select, ["a", "b.c", "d"]);
    assert_eq!(options.decoder.envelope, Some(Envelope::Skip(3)));
    assert_eq!(options.decoder.option, [("mode".into(), "a=b".into())]);
    assert_eq!(options.decoder.spark_version.as_deref(), Some("4.10"));
    assert_eq!((options.scan.framing, options.scan.max_message_size), (Some(Framing::U32Be), Some(1536)));
    assert_eq!((options.scan.limit, options.output.file_size), (Some(u64::MAX), Some(512_000_000)));
    assert_eq!((options.output.force, options.output.compression), (true, Some(Compression::None)));

    let stored = json!(options);
    assert_eq!((&stored["memory_limit"], &stored["device"]), (&json!(1 << 30), &json!("gpu:1,3")));
    for (name, _) in EVERY_OPTION {
        assert_ne!(stored[name], json!(Options::default())[name], "{name}");
    }
    assert_eq!(serde_json::from_str::<Options>(&stored.to_string()).unwrap(), options);
}

#[test]
fn a_bad_option_is_named() {
    for (pairs, expected) in [
        (&[("on_eror", "skip")][..], "there is no option `on_eror`. Did you mean on_error?"),
        (&[("on_error", "drop")], "`.on_error()` is invalid: `drop` is not one of fail, skip, null"),
        (&[("threads", "1025")], "`.threads()` is invalid: `1025` is not a whole number from 1 to 1024"),
        (&[("page_rows", "0")], "`.page_rows()` is invalid: `0` is not a whole number above 0"),
        (&[("file_size", "-1GB")], "`.file_size()` is invalid: write a size such as 4096, 512MB or 1.5GiB"),
        (&[("force", "yes")], "`.force()` is invalid: `yes` is not one of true, false"),
        (&[("option", "mode")], "`.option()` is invalid: write `mode` as key=value"),
        (&[("nest", "a"), ("nest", "b")], "`.nest()` is invalid: it is given twice"),
    ] {
        let error = Options::from_pairs(pairs.iter().copied()).unwrap_err();
        assert_eq!((error.kind(), error.to_string().as_str()), (ErrorKind::Usage, expected));
    }
    assert!(serde_json::from_value::<Options>(json!({ "on_eror": "skip" })).is_err());
    assert!(serde_json::from_value::<Options>(json!({ "threads": 0 })).is_err());
}

#[test]
fn only_known_options_are_reworded() {
    let spell = |name: &str, value: Option<&str>| format!("<{name} {value:?}>");
    assert_eq!(
        reword("`.pkg.M` and `.other()`, not `.force()` or `.select(a.(ext))`; `.limit(", spell),
        "`.pkg.M` and `.other()`, not <force None> or <select Some(\"a.(ext)\")>; `.limit("
    );
}

#[test]
fn several_gpus_are_parsed_and_printed() {
    let set = GpuSet::new([63, 2]).unwrap();
    assert_eq!(set.ordinals().collect::<Vec<_>>(), [2, 63]);
    for (text, device, first) in [("gpu:2,63", Device::Gpus(set), 2), ("gpu:all", Device::AllGpus, 0)] {
        assert_eq!((text.parse(), device.to_string().as_str()), (Ok(device), text));
        assert_eq!(device.first(), Device::Gpu(first));
    }
    for text in ["gpu:", "gpu:0,", "gpu:0,0", "gpu:0,64", "gpu:0,all", "cpu:0,1"] {
        assert!(text.parse::<Device>().is_err(), "{text}");
    }
    assert!(GpuSet::new([]).is_err());
}

#[test]
fn errors_keep_their_sources() {
    let folder = tempfile::tempdir().unwrap();
    let missing = Schema::from_file(folder.path().join("missing.proto")).unwrap_err().clone();
    let cause = missing.source().unwrap().downcast_ref::<std::io::Error>().unwrap();
    assert_eq!(cause.kind(), std::io::ErrorKind::NotFound);

    let unparsed = Schema::from_source("message M {\n  optional Nope a = 1; }").unwrap_err();
    assert!(unparsed.to_string().starts_with("schema.proto:2:12: "), "{unparsed}");
    assert!(unparsed.source().unwrap().to_string().contains("Nope"));
    assert!(Schema::from_descriptor_set(b"\x0a\x05").unwrap_err().source().is_some());
}

#[test]
fn a_schemas_memory_limit_holds_for_it_and_for_its_plans() {
    let within_limit = Schema::builder().memory_limit(256 << 20);
    let many_types: String = (0..200_000).map(|at| format!("message M{at} {{}}")).collect();
    let error = within_limit.read_source(&many_types).unwrap_err();
    assert!(error.kind() == ErrorKind::Schema && error.to_string().contains("`.memory_limit()`"), "{error}");

    let long_default = format!("optional string s = 9 [default = \"{}\"];", "x".repeat(100_000));
    let source = format!("message M {{ optional M a = 1; optional M b = 2; {long_default} }}");
    let build = |schema: Schema| Decoder::builder(&schema).max_recursion(9).build();
    assert!(build(Schema::from_source(&source).unwrap()).is_ok());
    let error = build(within_limit.read_source(&source).unwrap()).unwrap_err();
    assert!(error.to_string().contains("an 8th of `.memory_limit()`"), "{error}");
}

#[test]
fn debug_shows_no_secret_of_a_registry() {
    let pairs = [("registry", "https://key:secret@127.0.0.1"), ("registry_option", "bearer.auth.token=secret")];
    let builder = protolane::Registry::builder(pairs[0].1).option("bearer.auth.token", "secret");
    let shown = format!("{:?} {builder:?}", Options::from_pairs(pairs).unwrap());
    assert!(shown.contains("RegistryOptions") && !shown.contains("secret"), "{shown}");
}
