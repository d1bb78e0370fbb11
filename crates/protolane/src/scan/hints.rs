//! Guesses at what the user meant, when the data does not fit the options.

use protolane_io::{Framing, Head, IoError, fitting_framing};
use protolane_plan::Header;

use crate::sources::TableFormat;
use crate::{Decoder, IndexState, Stats};

/// Whether `row` is a valid message behind a Confluent header that the decoder was not told of.
fn needs_confluent(decoder: &Decoder, row: &[u8]) -> bool {
    let indexes_at = match row.first() {
        Some(0) => 5,
        Some(1) => 17,
        _ => return false,
    };
    // Message indexes are small, so each takes one byte.
    let message = row.get(indexes_at).and_then(|count| row.get(indexes_at + 1 + usize::from(count / 2)..));
    matches!(decoder.0.plan.header, Header::Fixed(0))
        && message.is_some_and(|message| decoder.explain(message).is_none())
}

fn fitting(decoder: &Decoder, head: &Head) -> Option<Framing> {
    fitting_framing(head, |row| decoder.explain(row).is_none() || needs_confluent(decoder, row))
}

/// Refuses an input that the default framing would misread. Short records behind big-endian lengths are the danger:
/// read as delimited, each is a valid record after some empty ones.
pub(super) fn validate_framing(decoder: &Decoder, head: &Head) -> protolane_io::Result<()> {
    let name = &head.name;
    if TableFormat::of(head).is_some() {
        return Err(IoError::Usage(format!(
            "{name} is a Parquet or Arrow file. Name the column that holds the records with `.column()`."
        )));
    }
    if head.framing == Some(Framing::Delimited)
        && head.bytes.first() == Some(&0)
        && let Some(other @ (Framing::U32Be | Framing::Grpc)) = fitting(decoder, head)
    {
        let advice = format!("its first bytes fit `.framing({other})`. Give that, or `.framing(delimited)` to insist.");
        return Err(IoError::file(name, advice));
    }
    Ok(())
}

/// For an input that turned out broken or bad.
pub(crate) fn for_framing(decoder: &Decoder, head: &Head) -> Option<String> {
    let used = head.framing?;
    fitting(decoder, head)
        .filter(|&fit| fit != used)
        .map(|fit| format!("the first bytes of {} fit `.framing({fit})`", head.name))
}

pub(super) fn for_bad_row(decoder: &Decoder, head: &Head, row: &[u8]) -> Option<String> {
    let for_framing = for_framing(decoder, head);
    if for_framing.is_none() && needs_confluent(decoder, row) {
        return Some("the row starts with a Confluent header; try `.envelope(confluent)`".into());
    }
    for_framing
}

/// What the counts of a finished scan should make the user look at.
pub(super) fn warnings(
    stats: &Stats,
    first_bad_row: Option<&str>,
    unusable_index: Option<&(String, IndexState)>,
) -> Vec<String> {
    let mut warnings = Vec::new();
    if let Some((name, state)) = unusable_index {
        warnings.push(format!(
            "the decode index of {name} is {state}, so it was read without it; rewriting it adds a new one"
        ));
    }
    if let Some(first) = first_bad_row {
        warnings.push(format!("{} of the rows could not be decoded. The first: {first}", stats.bad_rows));
    }
    if stats.unknown_bytes > stats.record_bytes / 2 {
        let percent = (stats.unknown_bytes * 100 / stats.record_bytes.max(1)).min(100);
        warnings.push(format!(
            "{percent}% of the input's bytes are unknown fields. Is `.message()` right, and is the schema up to date?"
        ));
    }
    if stats.times_truncated > 0 {
        warnings.push(format!(
            "digits below a microsecond were dropped from {} of the times; `.time_unit(ns)` keeps them, in files that Spark refuses",
            stats.times_truncated
        ));
    }
    if stats.strings_repaired > 0 {
        warnings.push(format!("invalid UTF-8 was replaced with U+FFFD in {} of the strings", stats.strings_repaired));
    }
    warnings
}
