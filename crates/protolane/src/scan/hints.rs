//! Guesses at what the user meant, when the data does not fit the options.

use protolane_io::{Framing, Head, IoError, TableFormat, fitting_framing};
use protolane_plan::Header;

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
pub(super) fn vet_framing(decoder: &Decoder, head: &Head) -> protolane_io::Result<()> {
    let name = &head.name;
    if TableFormat::of(head).is_some() {
        return Err(IoError::Usage(format!(
            "{name} is a Parquet or Arrow file. Name the column that holds the records with --column."
        )));
    }
    match (head.framing == Some(Framing::Delimited) && head.bytes.first() == Some(&0))
        .then(|| fitting(decoder, head))
        .flatten()
    {
        Some(other @ (Framing::U32Be | Framing::Grpc)) => Err(IoError::file(
            name,
            format!("its first bytes fit --framing {other}. Give that, or --framing delimited to insist."),
        )),
        _ => Ok(()),
    }
}

/// For an input that turned out broken or bad.
pub(super) fn for_framing(decoder: &Decoder, head: &Head) -> Option<String> {
    let used = head.framing?;
    fitting(decoder, head)
        .filter(|&fit| fit != used)
        .map(|fit| format!("the first bytes of {} fit --framing {fit}", head.name))
}

pub(super) fn for_bad_row(decoder: &Decoder, head: &Head, row: &[u8]) -> Option<String> {
    let confluent = || "the row starts with a Confluent header; try --envelope confluent".into();
    for_framing(decoder, head).or_else(|| needs_confluent(decoder, row).then(confluent))
}

/// What the counts of a finished scan should make the user look at.
pub(super) fn warnings(stats: &Stats, first_bad_row: Option<&str>, indexes: &[(String, IndexState)]) -> Vec<String> {
    let unusable = indexes.iter().find(|file| !matches!(file.1, IndexState::Valid | IndexState::Missing));
    let mostly_unknown = stats.unknown_bytes > stats.record_bytes / 2;
    let warnings = [
        unusable.map(|(name, state)| {
            format!("the decode index of {name} is {state}, so it was read without it; rewriting it adds a new one")
        }),
        first_bad_row.map(|first| format!("{} of the rows could not be decoded. The first: {first}", stats.bad_rows)),
        mostly_unknown.then(|| {
            let percent = (stats.unknown_bytes * 100 / stats.record_bytes.max(1)).min(100);
            format!(
                "{percent}% of the input's bytes are unknown fields. Is --message right, and is the schema up to date?"
            )
        }),
        (stats.times_truncated > 0).then(|| {
            format!(
                "digits below a microsecond were dropped from {} of the times; --time-unit ns keeps them",
                stats.times_truncated
            )
        }),
        (stats.strings_repaired > 0)
            .then(|| format!("invalid UTF-8 was replaced with U+FFFD in {} of the strings", stats.strings_repaired)),
    ];
    warnings.into_iter().flatten().collect()
}
