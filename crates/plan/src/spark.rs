//! The options of Spark's `from_protobuf`, under their own names, and the schemas that it cannot handle.

use std::collections::{HashMap, HashSet};

use crate::pool::{MessageType, short_name};
use crate::rules::{EmptyMessage, PastRecursion, Rules};
use crate::{Defaults, OnError, Options, PlanError, Pool, Shape, SparkVersion, TimeRule, UnknownFields, near_matches};

const MODE: &str = "mode";
pub(crate) const MAX_DEPTH: &str = "recursive.fields.max.depth";
const ANY_AS_JSON: &str = "convert.any.fields.to.json";
const EMIT_DEFAULTS: &str = "emit.default.values";
const ENUMS_AS_INTS: &str = "enums.as.ints";
const UPCAST: &str = "upcast.unsigned.ints";
const UNWRAP: &str = "unwrap.primitive.wrapper.types";
const RETAIN_EMPTY: &str = "retain.empty.message.types";
const EXTENSIONS: &str = "spark.sql.function.protobufExtensions.enabled";
const NAMES: [&str; 9] =
    [MODE, MAX_DEPTH, ANY_AS_JSON, EMIT_DEFAULTS, ENUMS_AS_INTS, UPCAST, UNWRAP, RETAIN_EMPTY, EXTENSIONS];

const DEFAULT_VERSION: SparkVersion = SparkVersion(4, 3);

/// The switches that Spark 3.5 lacks, each with the release that brought it.
const LATER_SWITCHES: [(&str, SparkVersion); 4] = [
    (UPCAST, SparkVersion(4, 0)),
    (UNWRAP, SparkVersion(4, 0)),
    (RETAIN_EMPTY, SparkVersion(4, 0)),
    (EXTENSIONS, SparkVersion(4, 2)),
];

impl SparkVersion {
    /// Refuses a schema that this release misreads.
    pub fn check_pool(self, pool: &Pool) -> Result<(), PlanError> {
        match &pool.edition_file {
            Some(file) if self < Self(4, 0) => Err(PlanError::Schema(format!(
                "{file} is written in an edition, which Spark before 4.0 mistakes for proto2"
            ))),
            _ => Ok(()),
        }
    }
}

pub(crate) fn rules(pool: &Pool, options: &Options) -> Result<Rules, PlanError> {
    refuse_protobuf_options(options)?;
    let given = Given::new(&options.spark_options)?;
    let version = match &options.spark_version {
        Some(text) => text.parse()?,
        None => DEFAULT_VERSION,
    };
    version.check_pool(pool)?;
    for (name, first @ SparkVersion(major, minor)) in LATER_SWITCHES {
        if given.switch(name)? && version < first {
            return Err(PlanError::Usage(format!("{name} needs `.spark_version({major}.{minor})` or later")));
        }
    }
    let depth = given.max_depth()?;
    let emit_defaults = given.switch(EMIT_DEFAULTS)?;
    let (on_error, failure_note) = given.mode(options.on_error)?;
    Ok(Rules {
        spark: true,
        on_error,
        failure_note,
        enum_numbers: given.switch(ENUMS_AS_INTS)?,
        defaults: Defaults::Declared,
        maps_as_lists: false,
        time: Some(TimeRule::SparkMicros),
        max_recursion: depth.unwrap_or(1),
        past_recursion: if depth.is_some() { PastRecursion::Drop } else { PastRecursion::Refuse },
        any_as_json: given.switch(ANY_AS_JSON)?,
        extensions: given.switch(EXTENSIONS)?,
        implicit_zero_is_null: !emit_defaults,
        unwrap_wrappers: given.switch(UNWRAP)?,
        wrapped_zero_is_null: !emit_defaults && version < SparkVersion(4, 4),
        upcast_unsigned: given.switch(UPCAST)?,
        empty_message: if given.switch(RETAIN_EMPTY)? { EmptyMessage::DummyColumn } else { EmptyMessage::Drop },
        keeps_unknown: false,
    })
}

/// Refuses a message that Spark accepts in its schema and then cannot convert, or that we cannot read as Spark does.
pub(crate) fn check_message(
    message: &MessageType,
    shape: Shape,
    is_root: bool,
    rules: &Rules,
) -> Result<(), PlanError> {
    let names =
        message.fields.iter().filter(|field| rules.extensions || field.extension.is_none()).map(|field| &field.name);
    let mut seen = HashSet::new();
    let why = if let Some(name) = names.clone().find(|name| !seen.insert(name.to_lowercase())) {
        format!("has two fields named `{name}`, letter case aside, so Spark finds every row malformed")
    } else if !is_root
        && shape == Shape::Struct
        && matches!(short_name(&message.name), "Timestamp" | "Duration")
        && names.eq(["seconds", "nanos"])
    {
        "is a time to Spark, which cannot convert fields of these types".into()
    } else if message.is_message_set && rules.extensions {
        "is a MessageSet, whose extensions the spark dialect does not decode".into()
    } else {
        return Ok(());
    };
    Err(PlanError::Schema(format!("{} {why}. The protobuf dialect reads it.", message.name)))
}

fn refuse_protobuf_options(options: &Options) -> Result<(), PlanError> {
    let protobuf_options = [
        (options.enums.is_some(), "enums", Some(ENUMS_AS_INTS)),
        (options.defaults.is_some(), "defaults", Some(EMIT_DEFAULTS)),
        (options.max_recursion.is_some(), "max_recursion", Some(MAX_DEPTH)),
        (options.any.is_some(), "any", Some(ANY_AS_JSON)),
        (options.maps.is_some(), "maps", None),
        (options.time_unit.is_some(), "time_unit", None),
        (options.unknown_fields == Some(UnknownFields::Keep), "unknown_fields", None),
    ];
    for (is_given, name, spark_name) in protobuf_options {
        if is_given {
            let instead = spark_name.map(|key| format!("; use `.option({key}=...)`")).unwrap_or_default();
            return Err(PlanError::Usage(format!("`.{name}()` does not apply to the spark dialect{instead}")));
        }
    }
    Ok(())
}

/// The options that the user gave, by their usual spelling.
struct Given<'a>(HashMap<&'static str, &'a str>);

impl<'a> Given<'a> {
    fn new(options: &'a [(String, String)]) -> Result<Self, PlanError> {
        let named = options.iter().map(|(key, value)| match NAMES.iter().find(|name| name.eq_ignore_ascii_case(key)) {
            Some(name) => Ok((*name, value.as_str())),
            None => Err(PlanError::Usage(format!("from_protobuf has no option `{key}`.{}", near_matches(key, NAMES)))),
        });
        named.collect::<Result<_, _>>().map(Self)
    }

    fn switch(&self, name: &str) -> Result<bool, PlanError> {
        let Some(text) = self.0.get(name) else { return Ok(false) };
        text.to_lowercase().parse().map_err(|_| PlanError::Usage(format!("{name} must be true or false, not `{text}`")))
    }

    /// `None` when recursion is not allowed, which is what Spark makes of any number outside 1 to 10.
    fn max_depth(&self) -> Result<Option<u32>, PlanError> {
        let Some(text) = self.0.get(MAX_DEPTH) else { return Ok(None) };
        let depth: i32 =
            text.parse().map_err(|_| PlanError::Usage(format!("{MAX_DEPTH} must be a whole number, not `{text}`")))?;
        Ok(u32::try_from(depth).ok().filter(|depth| (1..=10).contains(depth)))
    }

    fn mode(&self, on_error: Option<OnError>) -> Result<(OnError, Option<&'static str>), PlanError> {
        let Some(text) = self.0.get(MODE) else { return Ok((on_error.unwrap_or_default(), None)) };
        let mode = match text.to_uppercase().as_str() {
            "FAILFAST" => (OnError::Fail, None),
            "DROPMALFORMED" => (OnError::Fail, Some("from_protobuf does not support mode DROPMALFORMED")),
            // Spark reads any other text as PERMISSIVE.
            _ => (OnError::Null, None),
        };
        if on_error.is_some_and(|on_error| on_error != mode.0) {
            return Err(PlanError::Usage(format!(
                "`.on_error()` contradicts `.option(mode={text})`; give one of them"
            )));
        }
        Ok(mode)
    }
}
