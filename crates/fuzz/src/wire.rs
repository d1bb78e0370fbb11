//! The wire format. An input is a plan's number, a byte of flags, and a recipe for rows.

use protolane_codegen::Backend;
use protolane_cuda::Stream;
use protolane_plan::{Any, Defaults, Dialect, Enums, Envelope, Header, Maps, OnError, Options, Plan, Pool, TimeUnit};

use crate::Target;
use crate::decoders::Decoders;
use crate::input::pick;
use crate::rows::{self, NULL, ROW};
use crate::samples::{self, repeated};

pub const PROTO2: &str = include_str!("proto2.proto");
pub const PROTO3: &str = include_str!("proto3.proto");

pub struct Wire(Vec<Decoders>);

/// Each dialect with its defaults and with most rules changed, and with only the field `selected`.
fn variants(selected: &str) -> [Options; 6] {
    let spark = |flags: &[&str], others: &[(&str, &str)]| {
        let all = flags.iter().map(|&flag| (flag, "true")).chain(others.iter().copied());
        let spark_options = all.map(|(key, value)| (key.into(), value.into())).collect();
        Options { dialect: Dialect::Spark, spark_options, ..Options::default() }
    };
    let permissive = |depth| [("mode", "PERMISSIVE"), ("recursive.fields.max.depth", depth)];
    let flags = [
        "convert.any.fields.to.json",
        "emit.default.values",
        "enums.as.ints",
        "upcast.unsigned.ints",
        "unwrap.primitive.wrapper.types",
        "spark.sql.function.protobufExtensions.enabled",
    ];
    [
        Options { on_error: Some(OnError::Null), ..Options::default() },
        Options {
            on_error: Some(OnError::Skip),
            enums: Some(Enums::Number),
            defaults: Some(Defaults::All),
            maps: Some(Maps::List),
            time_unit: Some(TimeUnit::Nanoseconds),
            max_recursion: Some(3),
            any: Some(Any::Json),
            ..Options::default()
        },
        Options { select: vec![selected.into()], envelope: Envelope::Confluent, ..Options::default() },
        spark(&[], &permissive("2")),
        spark(&flags, &permissive("1")),
        Options { select: vec![selected.into()], ..spark(&flags[..1], &[("recursive.fields.max.depth", "2")]) },
    ]
}

impl Wire {
    pub fn new(stream: &Stream) -> Self {
        let [proto2, proto3] = [PROTO2, PROTO3].map(|source| Pool::from_source(source).unwrap());
        let roots = [
            (&proto3, "Scalars", "name"),
            (&proto3, "Lists", "leaves.text"),
            (&proto3, "Tree", "only.name"),
            (&proto3, "Known", "text"),
            (&proto2, "Legacy", "part.text"),
        ];
        let plans = roots.into_iter().flat_map(|(pool, message, selected)| {
            variants(selected).map(|options| Plan::new(pool, &Options { message: Some(message.into()), ..options }))
        });
        Self(plans.map(|plan| Decoders::all(plan.unwrap(), Backend::Native, stream)).collect())
    }
}

impl Target for Wire {
    fn seeds(&self) -> Vec<Vec<u8>> {
        let mut seeds = Vec::new();
        for (number, Decoders { plan, .. }) in self.0.iter().enumerate() {
            let header = match &plan.header {
                Header::Confluent(header) => vec![0, 0, 0, 0, 7, 2, 2 * header.root_indexes(header.counting)[0] as u8],
                Header::Fixed(_) => Vec::new(),
            };
            let mut add = |flags: u8, row: &[u8]| seeds.push([&[number as u8, flags], &header[..], row].concat());
            let whole = samples::message(plan, plan.root, 0);
            add(0, &whole);
            add(1, &[&whole[..], &repeated(34, &[&[ROW, NULL], &header[..], &whole].concat())].concat());
            for field in plan.tables[plan.root].fields.iter().filter(|field| field.column.is_some()) {
                if field.repeated || field.child.is_some() {
                    add(0, &repeated(150, &samples::record(plan, field, 0)));
                }
                if let Some(record) = samples::long_record(plan, field, 250) {
                    add(1, &record);
                }
            }
        }
        seeds
    }

    fn run(&self, input: &[u8]) -> bool {
        let [plan, flags, recipe @ ..] = input else { return false };
        pick(&self.0, *plan).compare(&rows::expand(recipe), flags % 2 == 1)
    }
}
