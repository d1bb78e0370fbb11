//! Seeded random schemas, and options to decode them with.

use std::fmt::Write;

use fastrand::Rng;
use protolane_plan::{Any, Defaults, Dialect, Enums, Maps, OnError, Options, TimeUnit};

const KEYS: [&str; 12] = [
    "string", "int32", "int64", "uint32", "uint64", "sint32", "sint64", "fixed32", "fixed64", "sfixed32", "sfixed64",
    "bool",
];
const OTHER_SCALARS: [&str; 8] = ["float", "double", "bytes", "string", "string", "E", "E", "bool"];
const WELL_KNOWN: [&str; 11] = [
    "Timestamp",
    "Duration",
    "Int32Value",
    "UInt64Value",
    "StringValue",
    "BoolValue",
    "DoubleValue",
    "Struct",
    "Value",
    "Any",
    "Empty",
];

pub struct Schema {
    pub source: String,
    /// The names of the root's fields.
    root_fields: Vec<String>,
}

struct Generator<'a> {
    rng: &'a mut Rng,
    is_proto2: bool,
    messages: usize,
    numbers: Vec<u32>,
    names: Vec<String>,
}

pub fn schema(rng: &mut Rng) -> Schema {
    let (is_proto2, messages) = (rng.bool(), rng.usize(1..5));
    let mut source = format!("syntax = \"proto{}\";\npackage test;\n", if is_proto2 { 2 } else { 3 });
    for file in ["timestamp", "duration", "wrappers", "struct", "any", "empty"] {
        writeln!(source, "import \"google/protobuf/{file}.proto\";").unwrap();
    }
    source += "enum E { option allow_alias = true; ZERO = 0; ONE = 1; UNO = 1; TWO = 2; MINUS = -3; A_NAME_THAT_IS_LONGER_THAN_ANY_FIXED_COPY = 300; }\n";
    let mut generator = Generator { rng, is_proto2, messages, numbers: Vec::new(), names: Vec::new() };
    // The root is written last, so that its names are the ones left.
    for message in (0..messages).rev() {
        source += &generator.message(message);
    }
    Schema { source, root_fields: generator.names }
}

impl Generator<'_> {
    fn message(&mut self, message: usize) -> String {
        self.numbers.clear();
        self.names.clear();
        let count = if message == 0 { self.rng.usize(1..14) } else { self.rng.usize(0..6) };
        let fields: String = (0..count).map(|_| self.member()).collect();
        let mut text = format!("message M{message} {{\n{fields}");
        if self.is_proto2 && self.rng.u32(0..3) == 0 {
            let kind = self.any_type();
            write!(text, "extensions 3000 to 3100;\n}}\nextend M{message} {{ optional {kind} x{message} = 3001; repeated sint32 y{message} = 3000;").unwrap();
        }
        text + "}\n"
    }

    fn member(&mut self) -> String {
        let (number, name) = self.new_field();
        let optional = if self.is_proto2 || self.rng.bool() { "optional" } else { "" };
        match self.rng.u32(0..20) {
            0..2 => format!(
                "map<{}, {}> {name} = {number};\n",
                KEYS[self.rng.usize(0..16) % 12 * self.rng.usize(0..2)],
                self.any_type()
            ),
            2..7 => format!("repeated {} {name} = {number};\n", self.any_type()),
            7..9 => {
                let mut members = format!("{} {name} = {number};", self.any_type());
                for _ in 0..self.rng.usize(0..4) {
                    let (number, name) = self.new_field();
                    write!(members, " {} {name} = {number};", self.any_type()).unwrap();
                }
                format!("oneof o{number} {{ {members} }}\n")
            }
            9 if self.is_proto2 => {
                let label = if self.rng.bool() { "repeated" } else { "optional" };
                format!(
                    "{label} group F{number} = {number} {{ optional {} a = 1; repeated {} b = 2; }}\n",
                    self.any_type(),
                    self.any_type()
                )
            }
            10 if self.is_proto2 => format!("required {} {name} = {number};\n", self.scalar()),
            11..14 if self.is_proto2 => {
                let defaults = [
                    ("sint32", "-7"),
                    ("sint64", "-8"),
                    ("int32", "-1"),
                    ("uint64", "18446744073709551615"),
                    ("float", "-inf"),
                    ("double", "1.5"),
                    ("bool", "true"),
                    ("string", "\"d\u{e9}faut\""),
                    ("bytes", "\"\\377\\n\""),
                    ("E", "MINUS"),
                    ("uint32", "0"),
                ];
                let (kind, default) = self.rng.choice(defaults).unwrap();
                format!("optional {kind} {name} = {number} [default = {default}];\n")
            }
            _ => format!("{optional} {} {name} = {number};\n", self.any_type()),
        }
    }

    fn new_field(&mut self) -> (u32, String) {
        let number = std::iter::repeat_with(|| match self.rng.u32(0..12) {
            0 => self.rng.u32(16..2500),
            1 => (1 << 29) - self.rng.u32(1..4),
            _ => self.rng.u32(1..24),
        });
        let number = number.into_iter().find(|number| !self.numbers.contains(number)).unwrap();
        self.numbers.push(number);
        self.names.push(format!("f{number}"));
        (number, format!("f{number}"))
    }

    fn scalar(&mut self) -> &'static str {
        if self.rng.bool() { self.rng.choice(KEYS) } else { self.rng.choice(OTHER_SCALARS) }.unwrap()
    }

    fn any_type(&mut self) -> String {
        match self.rng.u32(0..10) {
            0..3 => format!("M{}", self.rng.usize(0..self.messages)),
            3 => format!("google.protobuf.{}", self.rng.choice(WELL_KNOWN).unwrap()),
            _ => self.scalar().into(),
        }
    }
}

pub fn options(rng: &mut Rng, schema: &Schema) -> Options {
    let mut options = Options { message: Some("M0".into()), ..Options::default() };
    options.on_error = rng.choice([OnError::Null, OnError::Null, OnError::Skip, OnError::Skip, OnError::Fail]);
    if rng.u32(0..4) == 0 {
        options.select = schema.root_fields.iter().filter(|_| rng.bool()).cloned().collect();
    }
    if rng.u32(0..3) == 0 {
        options.dialect = Dialect::Spark;
        let flags = [
            "convert.any.fields.to.json",
            "emit.default.values",
            "enums.as.ints",
            "upcast.unsigned.ints",
            "unwrap.primitive.wrapper.types",
            "retain.empty.message.types",
            "spark.sql.function.protobufExtensions.enabled",
        ];
        // Selecting a field that Spark leaves out is an error.
        let needed = |flag: &str| flag.starts_with("retain") && !options.select.is_empty();
        options.spark_options = flags.map(|flag| (flag.into(), (rng.bool() || needed(flag)).to_string())).into();
        let depth = if options.select.is_empty() { rng.u32(1..3) } else { 2 };
        options.spark_options.push(("recursive.fields.max.depth".into(), depth.to_string()));
        options.spark_version = rng.choice(["4.3", "4.4"]).map(Into::into);
        return options;
    }
    options.enums = rng.choice([Enums::Name, Enums::Name, Enums::Number]);
    options.defaults = rng.choice([Defaults::Declared, Defaults::None, Defaults::All]);
    options.maps = rng.choice([Maps::Map, Maps::List]);
    options.time_unit = rng.choice([TimeUnit::Microseconds, TimeUnit::Nanoseconds, TimeUnit::Struct]);
    options.any = rng.choice([Any::Struct, Any::Json]);
    options.max_recursion = Some(rng.u32(1..3));
    options
}
