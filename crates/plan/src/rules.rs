//! The options, checked and reduced to the individual rules that differ between dialects.

use crate::{
    Any, Defaults, Dialect, Enums, MAX_DEPTH, Maps, OnError, Options, PlanError, Pool, TimeRule, TimeUnit,
    UnknownFields, spark,
};

/// What happens to a message that would occur too often on its path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PastRecursion {
    KeepBytes,
    Drop,
    Refuse,
}

/// What a message with no columns becomes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum EmptyMessage {
    PresenceColumn,
    DummyColumn,
    Drop,
}

pub(crate) struct Rules {
    /// Parse as protobuf-java does and convert as Spark does, where no finer rule below applies.
    pub spark: bool,
    pub on_error: OnError,
    /// Replaces the explanation's ending when a row is bad under a mode that Spark cannot honour.
    pub failure_note: Option<&'static str>,
    pub enum_numbers: bool,
    pub defaults: Defaults,
    pub maps_as_lists: bool,
    pub time: Option<TimeRule>,
    pub max_recursion: u32,
    pub past_recursion: PastRecursion,
    pub any_as_json: bool,
    pub extensions: bool,
    pub implicit_zero_is_null: bool,
    pub unwrap_wrappers: bool,
    pub wrapped_zero_is_null: bool,
    pub upcast_unsigned: bool,
    pub empty_message: EmptyMessage,
    pub keeps_unknown: bool,
}

impl Rules {
    pub fn new(pool: &Pool, options: &Options) -> Result<Self, PlanError> {
        match options.dialect {
            Dialect::Protobuf => Self::protobuf(options),
            Dialect::Spark => spark::rules(pool, options),
        }
    }

    fn protobuf(options: &Options) -> Result<Self, PlanError> {
        if !options.spark_options.is_empty() || options.spark_version.is_some() {
            return Err(PlanError::Usage("`.option()` and `.spark_version()` need `.dialect(spark)`".into()));
        }
        let max_recursion = options.max_recursion.unwrap_or(2);
        if !(1..=MAX_DEPTH).contains(&max_recursion) {
            return Err(PlanError::Usage(format!(
                "`.max_recursion()` must be from 1 to {MAX_DEPTH}, not {max_recursion}"
            )));
        }
        Ok(Self {
            spark: false,
            on_error: options.on_error.unwrap_or_default(),
            failure_note: None,
            enum_numbers: options.enums == Some(Enums::Number),
            defaults: options.defaults.unwrap_or_default(),
            maps_as_lists: options.maps == Some(Maps::List),
            time: match options.time_unit.unwrap_or_default() {
                TimeUnit::Microseconds => Some(TimeRule::Micros),
                TimeUnit::Nanoseconds => Some(TimeRule::Nanos),
                TimeUnit::Struct => None,
            },
            max_recursion,
            past_recursion: PastRecursion::KeepBytes,
            any_as_json: options.any == Some(Any::Json),
            extensions: true,
            implicit_zero_is_null: false,
            unwrap_wrappers: true,
            wrapped_zero_is_null: false,
            upcast_unsigned: false,
            empty_message: EmptyMessage::PresenceColumn,
            keeps_unknown: options.unknown_fields == Some(UnknownFields::Keep),
        })
    }
}
