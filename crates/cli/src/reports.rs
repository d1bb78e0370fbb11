//! What a run leaves beside its rows: the summary, warnings, and the files of `--stats` and `--timeline`.

use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{DecimalBytes, HumanCount};
use protolane::options::Options;
use protolane::{Registry, Schema, Stats};
use protolane_io::{
    AtomicFile, InputFile, IoError, find_inputs_except, is_inside, is_same_file, is_url, printable,
    remove_abandoned_beside,
};
use serde_json::{Value, json};
use tracing::span::EnteredSpan;

use crate::args::ReportFiles;
use crate::options::with_flag_names;
use crate::timeline::Timeline;
use crate::{Failure, Outcome, log, print};

/// Where `--stats` go, until they are written by whichever thread ends the run.
static STATS: Mutex<Option<StatsOutput>> = Mutex::new(None);

struct StatsOutput {
    started: Instant,
    /// `None` for standard output.
    file: Option<(AtomicFile, PathBuf)>,
}

pub fn is_standard_output(path: &Path) -> bool {
    path == Path::new("-")
}

/// The reports of a run in progress. If it fails, there is no timeline, and the stats are left to [`record_failure`].
pub struct Reports {
    started: Instant,
    /// Spans the whole run in the timeline.
    span: EnteredSpan,
    timeline: Option<Timeline>,
}

impl Reports {
    /// Starts the files before the work, so that a bad path costs nothing. They replace no other file of the run, and
    /// so this also reads the schema, whose imports are among those.
    pub fn start(
        files: &ReportFiles,
        inputs: &[PathBuf],
        output: Option<&Path>,
        options: &Options,
    ) -> Outcome<(Self, Option<Schema>)> {
        let started = Instant::now();
        let mut taken = inputs.to_vec();
        // A report may lie in a folder of inputs, as long as it is not one of them.
        taken.retain(|path| !path.is_dir() && path != Path::new("-"));
        taken.extend(options.scan.rejects.clone());
        taken.extend(options.schema.schema.clone());
        taken.extend(options.kafka.kafka_config.clone());
        let printed_file =
            Some(Path::new("/dev/stdout")).filter(|file| output.is_none_or(is_standard_output) && file.is_file());
        taken.extend(printed_file.map(Path::to_owned));
        let start_stats = |taken: &[PathBuf]| match &files.stats {
            Some(path) => start_stats(path, started, taken, output),
            None => Ok(()),
        };

        // Until all that the run reads is known, a failure may replace only the stats of an earlier run.
        if files.stats.as_deref().is_some_and(holds_nothing_but_stats) {
            start_stats(&taken)?;
        }
        let schema = options.read_schema()?;
        taken.extend_from_slice(schema.as_ref().map_or(&[], Schema::files));
        taken.extend_from_slice(options.open_registry()?.as_ref().map_or(&[], Registry::files));
        let mut places = Vec::new();
        if files.stats.is_some() || files.timeline.is_some() || printed_file.is_some() {
            // Listing a bucket is slow, and no local report can replace what is in it.
            let has_url = files.stats.iter().chain(&files.timeline).any(|path| is_url(path));
            let is_at_risk = |path: &&PathBuf| !is_url(path) || has_url && !path.starts_with("kafka:");
            let at_risk: Vec<PathBuf> = inputs.iter().filter(is_at_risk).cloned().collect();
            places = find_inputs_except(&at_risk, &options.scan.exclude_files)?.places();
        }
        taken.extend_from_slice(&places);
        drop(take_stats());
        start_stats(&taken)?;
        // Rows that are printed to an input would be read again, and the rejects would take their file's place.
        if let Some(printed_file) = printed_file
            && let Some(other) =
                places.iter().chain(&options.scan.rejects).find(|path| is_same_file(path, printed_file))
        {
            let name = other.display();
            return Err(Failure::usage(&format!(
                "standard output goes to {name}, which is also an input or another output"
            )));
        }
        for path in files.stats.iter().chain(&files.timeline).filter(|path| !is_standard_output(path)) {
            remove_abandoned_beside(path, &taken);
        }

        let mut timeline = None;
        if let Some(path) = &files.timeline {
            taken.extend(files.stats.clone().filter(|stats| !is_standard_output(stats)));
            if let Err(refusal) = refuse_if_taken("--timeline", path, &taken, output) {
                drop(take_stats());
                return Err(refusal);
            }
            timeline = Some(Timeline::start(path)?);
        }
        Ok((Self { started, span: tracing::info_span!("run").entered(), timeline }, schema))
    }

    /// Says what the run wrote to `output`.
    pub fn summarize(&self, stats: &Stats, output: &Path) {
        log::summary(&summary(stats, output, self.started.elapsed()), as_json(stats, self.started));
    }

    pub fn finish(self, stats: Stats) -> Outcome {
        for warning in &stats.warnings {
            log::warning(&with_flag_names(warning));
        }
        self.write_files(stats)
    }

    /// As [`Self::finish`], for a run whose warnings have been told.
    pub fn write_files(self, stats: Stats) -> Outcome {
        drop(self.span);
        if let Some(timeline) = self.timeline {
            timeline.finish().map_err(|failure| Failure { stats: Some(Box::new(stats.clone())), ..failure })?;
        }
        match take_stats() {
            Some(output) => output.write(as_json(&stats, self.started), AtomicFile::commit),
            None => Ok(()),
        }
    }
}

/// Writes the stats of a run that has failed, if any were asked for. Without `counts` they have only the error.
pub fn record_failure(message: &str, counts: Option<&Stats>) {
    let Some(output) = take_stats() else { return };
    let mut document = counts.map_or(json!({}), |counts| as_json(counts, output.started));
    document["error"] = message.into();
    if let Err(failure) = output.write(document, AtomicFile::commit_unsynced) {
        log::warning(&format!("the stats were not written: {}", failure.message));
    }
}

fn summary(stats: &Stats, output: &Path, elapsed: Duration) -> String {
    let count = |count: u64, what: &str| format!("{} {what}{}", HumanCount(count), if count == 1 { "" } else { "s" });
    let (rows, size, seconds) = (count(stats.rows, "row"), DecimalBytes(stats.output_bytes), elapsed.as_secs_f64());
    let name = if is_standard_output(output) { "standard output".into() } else { printable(&output.to_string_lossy()) };
    let mut line = format!("wrote {rows} to {name} ({size}) in {seconds:.2} s on {}", stats.device);
    for (number, what) in [(stats.bad_rows, "bad row"), (stats.unknown_fields, "unknown field")] {
        if number > 0 {
            line += &format!("; {}", count(number, what));
        }
    }
    line
}

/// Whether stats are yet to be written, and to standard output.
pub fn are_stats_printed() -> bool {
    STATS.lock().unwrap_or_else(PoisonError::into_inner).as_ref().is_some_and(|output| output.file.is_none())
}

fn take_stats() -> Option<StatsOutput> {
    STATS.lock().unwrap_or_else(PoisonError::into_inner).take()
}

fn start_stats(path: &Path, started: Instant, taken: &[PathBuf], output: Option<&Path>) -> Outcome {
    let mut file = None;
    if !is_standard_output(path) {
        refuse_if_taken("--stats", path, taken, output)?;
        file = Some((AtomicFile::create(path, true)?, path.to_owned()));
    }
    *STATS.lock().unwrap_or_else(PoisonError::into_inner) = Some(StatsOutput { started, file });
    Ok(())
}

fn holds_nothing_but_stats(path: &Path) -> bool {
    const LARGEST: u64 = 1 << 20;
    if is_standard_output(path) || !is_url(path) && !path.exists() {
        return true;
    }
    let file = match (is_url(path) || path.is_file()).then(|| InputFile::open(path)) {
        Some(Ok(file)) => file.cursor(),
        Some(Err(IoError::File { source, .. })) => {
            return source.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::NotFound);
        }
        _ => return false,
    };
    let document: Value = serde_json::from_reader(std::io::BufReader::new(file.take(LARGEST))).unwrap_or_default();
    document.get("bad_rows").is_some() || document.as_object().is_some_and(|keys| keys.keys().eq(["error"]))
}

fn as_json(stats: &Stats, started: Instant) -> Value {
    let mut stats = stats.clone();
    for warning in &mut stats.warnings {
        *warning = with_flag_names(warning);
    }
    for broken in &mut stats.broken_files {
        broken.cause = with_flag_names(&broken.cause);
    }
    stats.to_json(started.elapsed())
}

impl StatsOutput {
    fn write(self, document: Value, commit: fn(AtomicFile) -> protolane_io::Result<u64>) -> Outcome {
        // On one line, so that it can follow the rows of `cat`.
        let Some((mut file, path)) = self.file else { return print(&format!("{document}\n")) };
        writeln!(file, "{document:#}").map_err(|error| IoError::file(path.display(), error))?;
        commit(file)?;
        Ok(())
    }
}

/// Refuses to replace a file of the run or to write in its output.
fn refuse_if_taken(flag: &str, path: &Path, taken: &[PathBuf], output: Option<&Path>) -> Outcome {
    if taken.iter().any(|other| is_same_file(path, other)) || output.is_some_and(|output| is_inside(path, output)) {
        let name = path.display();
        return Err(Failure::usage(&format!("{flag} {name} is also an input or another output, or is in one")));
    }
    Ok(())
}
