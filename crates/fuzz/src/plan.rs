//! Schemas and options. An input has three parts: option bytes and a message's name, selected paths, and a schema.

use protolane_codegen::Backend;
use protolane_cuda::Stream;
use protolane_plan::{Any, Defaults, Dialect, Enums, Envelope, Maps, OnError, Options, Plan, Pool, TimeUnit};

use crate::decoders::Decoders;
use crate::input::{SEPARATOR, parts, pick};
use crate::wire::{PROTO2, PROTO3};
use crate::{Target, rows, samples};

const IS_SOURCE: u8 = 1;
const IS_SPARK: u8 = 2;
/// With all of these bits, a small plan also goes to the decoders that are slow to make.
const ALL_DECODERS: u8 = 0b1100;
const SMALL_PLAN_FIELDS: usize = 200;

const SPARK_FLAGS: [&str; 7] = [
    "convert.any.fields.to.json",
    "emit.default.values",
    "enums.as.ints",
    "upcast.unsigned.ints",
    "unwrap.primitive.wrapper.types",
    "retain.empty.message.types",
    "spark.sql.function.protobufExtensions.enabled",
];

/// Types that are special by their names, where mutation can give them other fields.
const OWN_WELL_KNOWN: &str = r#"syntax = "proto3"; package google.protobuf;
    message M { Timestamp t = 1; Int32Value i = 2; Value v = 3; Any a = 4; Struct s = 5; Empty e = 6; }
    message Timestamp { int64 seconds = 1; int32 nanos = 2; }
    message Int32Value { int32 value = 1; }
    message Any { string type_url = 1; bytes value = 2; }
    message Struct { map<string, Value> fields = 1; }
    message ListValue { repeated Value values = 1; }
    message Value { oneof kind { double n = 2; Struct s = 5; ListValue l = 6; BoolValue b = 7; } }
    message BoolValue { BoolValue value = 1; }
    message Empty {}"#;

pub struct Plans(pub Stream);

fn options(mode: u8, [flags, choices, depth]: [u8; 3], message: &[u8], select: &[u8]) -> Options {
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let common = Options {
        message: (!message.is_empty()).then(|| text(message)),
        select: text(select).split_terminator(',').map(String::from).collect(),
        on_error: Some(*pick(&[OnError::Null, OnError::Skip, OnError::Fail], choices)),
        envelope: *pick(&[Envelope::None, Envelope::Confluent, Envelope::Skip(2)], choices / 3),
        ..Options::default()
    };
    let is_set = |bit: usize| flags >> bit & 1 == 1;
    if mode & IS_SPARK != 0 {
        let flags = SPARK_FLAGS.iter().enumerate().map(|(bit, &name)| (name.into(), is_set(bit).to_string()));
        let spark_options = flags.chain([("recursive.fields.max.depth".into(), depth.to_string())]).collect();
        return Options { dialect: Dialect::Spark, spark_options, ..common };
    }
    Options {
        any: is_set(0).then_some(Any::Json),
        enums: is_set(1).then_some(Enums::Number),
        maps: is_set(2).then_some(Maps::List),
        defaults: Some(*pick(&[Defaults::Declared, Defaults::None, Defaults::All], flags >> 3)),
        time_unit: Some(*pick(&[TimeUnit::Microseconds, TimeUnit::Nanoseconds, TimeUnit::Struct], choices / 9)),
        max_recursion: Some(depth.into()),
        ..common
    }
}

impl Target for Plans {
    fn seeds(&self) -> Vec<Vec<u8>> {
        let without_known = PROTO3[..PROTO3.find("message Known").unwrap()].replace("import", "//");
        let roots = [
            (PROTO2, "Legacy", ""),
            (PROTO2, "Legacy", "one.part.id,by_name"),
            (&without_known, "Scalars", ""),
            (&without_known, "Lists", "by_number.value.text"),
            (&without_known, "Tree", ""),
            (OWN_WELL_KNOWN, "M", ""),
        ];
        let mut seeds = Vec::new();
        for (source, message, select) in roots {
            let set = Pool::from_source(source).unwrap().descriptor_set;
            for (mode, flags) in [(0, 0), (ALL_DECODERS, 0x7f), (IS_SPARK, 0), (IS_SPARK, 0x7f), (IS_SOURCE, 0)] {
                let head = [&[mode, flags, 0, 2], message.as_bytes()].concat();
                let schema = if mode == IS_SOURCE { source.as_bytes() } else { &set };
                seeds.push([&head, select.as_bytes(), schema].join(&SEPARATOR[..]));
            }
        }
        seeds
    }

    fn run(&self, input: &[u8]) -> bool {
        let [&[mode, flags, choices, depth, ref message @ ..], select, schema] = parts(input)[..] else { return false };
        let pool = match String::from_utf8_lossy(schema) {
            _ if mode & IS_SOURCE == 0 => Pool::from_descriptor_set(schema),
            source => Pool::from_source(&source),
        };
        let options = options(mode, [flags, choices, depth], message, select);
        let Ok(plan) = pool.and_then(|pool| Plan::new(&pool, &options)) else { return false };
        let mut rows = rows::expand(&samples::message(&plan, plan.root, 0));
        rows.extend([None, Some(Vec::new()), rows[0].as_ref().map(|row| row.repeat(2))]);
        let is_small = plan.tables.iter().map(|table| table.fields.len()).sum::<usize>() <= SMALL_PLAN_FIELDS;
        let decoders = if mode & ALL_DECODERS == ALL_DECODERS && is_small {
            Decoders::all(plan, Backend::Interpreter, &self.0)
        } else {
            Decoders::cheap(plan)
        };
        decoders.compare(&rows, false);
        true
    }
}
