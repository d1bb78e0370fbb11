//! The decoder's kernels, and the constants and structs that they share with Rust.

use std::sync::LazyLock;

use protolane_cuda::scan::{SCAN_CONSTANTS, TILE};
use protolane_cuda::{Kernel, Program, Ptr, device_constants, device_structs};

use super::{compact, input, json, lists, maps, rules, strings, survey, unknown, walk};

device_constants! {
    pub CONSTANTS {
        MAX_DEPTH = protolane_plan::MAX_DEPTH,
        SAFE_SECONDS_BITS = crate::validate::SAFE_SECONDS_BITS,
        /// Set in the start of a span that lies in the arena, not in the input.
        IN_ARENA = 1 << 31,
        WALK_THREADS = 128,
        /// In a block that copies strings.
        STRING_WARPS = 4,
        GOOD = 0,
        /// The reference decoder must judge the row.
        UNSURE = 1,
        /// Well formed, but it cannot be completed or converted. That is no fault in a map entry that is dropped.
        UNSETTLED = 2,
        MALFORMED = 3,
    }
}

device_structs! {
    /// Bytes of the input or the arena. For a repeated field: where its first record is, and its count of items.
    pub struct Span {
        start: u32,
        length: u32,
    }

    /// The index space of some list's items. Rows are the space with a null pointer.
    pub struct Space {
        parent: Ptr<Space>,
        /// Where the items of each message of the parent space start.
        offsets: Ptr<u32>,
        /// The map entries to drop; null unless this is a pruned map.
        dropped: Ptr<u32>,
        parent_count: u64,
    }

    /// What kernels tell the host about a batch.
    pub struct Status {
        /// May pass the capacity, and then the batch is decoded again.
        arena_used: u64,
        unknown_fields: u64,
        unknown_bytes: u64,
        times_truncated: u64,
        strings_repaired: u64,
        has_bad_rows: u32,
        has_unsure_rows: u32,
        has_dropped_entries: u32,
        has_invalid_input: u32,
    }

    /// What every kernel of a batch is given.
    pub struct Context {
        input: Ptr<u64>,
        /// The plan's constant strings, then joined fragments and rewritten text.
        arena: Ptr<u64>,
        tables: Ptr<rules::TableRule>,
        fields: Ptr<rules::FieldRule>,
        /// Lists of field indexes and message indexes, which other structs point into.
        indexes: Ptr<u32>,
        enums: Ptr<rules::EnumRule>,
        enum_values: Ptr<rules::EnumValue>,
        status: Ptr<Status>,
        bad_rows: Ptr<u32>,
        unsure_rows: Ptr<u32>,
        arena_capacity: u32,
        java_varints: u8,
        java_text: u8,
        /// Whether any `bytes` field is decoded as a message.
        has_embedded: u16,
    }
}

/// The decoder's kernels.
pub static PROGRAM: LazyLock<Program> = LazyLock::new(|| {
    let declarations = Program::builder("decode")
        .constants(SCAN_CONSTANTS)
        .constants(CONSTANTS)
        .constants(rules::CONSTANTS)
        .constants(input::CONSTANTS)
        .constants(compact::CONSTANTS)
        .declare::<Span>()
        .declare::<Space>()
        .declare::<Status>()
        .declare::<rules::TableRule>()
        .declare::<rules::FieldRule>()
        .declare::<rules::EnumRule>()
        .declare::<rules::EnumValue>()
        .declare::<Context>()
        .declare::<input::RowsJob>()
        .declare::<input::ViewsJob>()
        .declare::<survey::SurveyJob>()
        .declare::<walk::WalkJob>()
        .declare::<unknown::UnknownJob>()
        .declare::<lists::FillJob>()
        .declare::<maps::MapJob>()
        .declare::<json::FaultJob>()
        .declare::<compact::SpreadJob>()
        .declare::<compact::Removal>()
        .declare::<compact::RankJob>()
        .declare::<compact::CompactJob>()
        .declare::<strings::StringJob>()
        .file("utf8.cuh", protolane_cuda::UTF8_SOURCE);
    macro_rules! files {
        ($($name:literal)+) => { declarations$(.file($name, include_str!($name)))+ };
    }
    files!("batch.cuh" "wire.cuh" "rules.cuh" "text.cuh" "validate.cuh" "values.cuh" "runs.cuh"
           "input.cu" "survey.cu" "walk.cu" "unknown.cu" "lists.cu" "maps.cu" "json.cu" "compact.cu" "strings.cu")
    .slow_to_compile(&["walk_with_lists", "walk_without_lists", "fill_spans", "fill_numbers"])
    .build()
});

/// A kernel whose blocks have one thread for each item of a scan's tile.
pub const fn tiled(name: &'static str) -> Kernel {
    Kernel { program: &PROGRAM, name, threads: TILE }
}
