//! `convert`, `cat` and `encode`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use indicatif::{DecimalBytes, HumanCount, ProgressBar, ProgressStyle};
use protolane::{Encoder, Output, Scan, ScanBuilder, ScanHandle, Schema, Stats};
use protolane_io::{AtomicFile, IoError, find_inputs, is_same_file, remove_partial_files};

use crate::args::{Cat, Convert, Encode, Memory, Source};
use crate::flags::stats_as_json;
use crate::guard::watch_memory;
use crate::{INTERRUPTED, Outcome, report};

pub fn convert(args: &Convert) -> Outcome {
    let started = Instant::now();
    let output = Output::new(&args.output)
        .replace(args.force)
        .parquet(args.parquet.options().device(args.source.resources.device));
    let stats_file = source_stats_file(&args.source, Some(&args.output))?;
    let scan = open(scan_builder(&args.source, args.force)?, &args.source.memory)?;
    let bar = progress_bar(scan.handle());
    let stats = scan.write_to(&output);
    bar.finish_and_clear();
    let stats = stats?;
    report(&summary(&stats, &args.output, started.elapsed()));
    conclude(&stats, stats_file, started)
}

pub fn cat(args: &Cat) -> Outcome {
    let started = Instant::now();
    let stats_file = source_stats_file(&args.source, None)?;
    let scan =
        open(scan_builder(&args.source, args.force)?.limit(args.limit.unwrap_or(u64::MAX)), &args.source.memory)?;
    conclude(&scan.write_json_lines(std::io::stdout())?, stats_file, started)
}

pub fn encode(args: &Encode) -> Outcome {
    let started = Instant::now();
    use_threads(args.memory.threads(&args.resources));
    let encoder = Encoder::builder(&Schema::from_file_with_includes(&args.schema, &args.includes)?);
    let encoder = args.message.iter().fold(encoder, |encoder, name| encoder.message(name));
    let encoder = encoder.ignore_extra_columns(args.ignore_extra_columns).engine(args.resources.engine).build()?;
    let stats_file = stats_file(args.stats.as_ref(), &args.inputs, [&args.output, &args.schema])?;
    let scan = open(args.memory.apply(Scan::builder(&args.inputs).device(args.resources.device)), &args.memory)?;
    let bar = progress_bar(scan.handle());
    let stats = scan.encode_to(&encoder, &Output::new(&args.output).replace(args.force), args.framing);
    bar.finish_and_clear();
    let stats = stats?;
    report(&summary(&stats, &args.output, started.elapsed()));
    conclude(&stats, stats_file, started)
}

fn use_threads(threads: Option<usize>) {
    if let Some(threads) = threads {
        // This fails only when the pool exists already, and nothing has used it yet.
        let _ = rayon::ThreadPoolBuilder::new().num_threads(threads).build_global();
    }
}

fn scan_builder(source: &Source, force: bool) -> Outcome<ScanBuilder> {
    use_threads(source.memory.threads(&source.resources));
    let decoder = source.mapping.builder()?.map(|decoder| source.resources.apply(decoder).build());
    Ok(source.builder(decoder.transpose()?, force))
}

/// Opens a scan that a signal cancels, so that its unfinished files are removed. A second signal ends the process.
fn open(builder: ScanBuilder, memory: &Memory) -> Outcome<Scan> {
    let scan = builder.open()?;
    memory.memory_limit.into_iter().for_each(watch_memory);
    let mut handle = Some(scan.handle());
    let _ = ctrlc::set_handler(move || match handle.take() {
        Some(handle) => handle.cancel(),
        None => {
            remove_partial_files();
            std::process::exit(INTERRUPTED.into())
        }
    });
    Ok(scan)
}

/// Shows progress on standard error, if that is a terminal, until the bar is finished.
fn progress_bar(scan: ScanHandle) -> ProgressBar {
    let (bar, template) = match scan.total_bytes() {
        Some(total) => (
            ProgressBar::new(total),
            "{wide_bar} {decimal_bytes} of {decimal_total_bytes}, {decimal_bytes_per_sec}, {eta} left",
        ),
        None => (ProgressBar::new_spinner(), "{spinner} {decimal_bytes}, {decimal_bytes_per_sec}"),
    };
    bar.set_style(ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()));
    let shown = bar.clone();
    std::thread::spawn(move || {
        while !shown.is_hidden() && !shown.is_finished() {
            shown.set_position(scan.bytes_read());
            std::thread::sleep(Duration::from_millis(100));
        }
    });
    bar
}

fn summary(stats: &Stats, output: &Path, elapsed: Duration) -> String {
    let count = |count: u64, what: &str| format!("{} {what}{}", HumanCount(count), if count == 1 { "" } else { "s" });
    let (rows, size, seconds) = (count(stats.rows, "row"), DecimalBytes(stats.output_bytes), elapsed.as_secs_f64());
    let met = [(stats.bad_rows, "bad row"), (stats.unknown_fields, "unknown field")];
    let met: String = met.iter().filter(|met| met.0 > 0).map(|met| format!("; {}", count(met.0, met.1))).collect();
    format!("wrote {rows} to {} ({size}) in {seconds:.2} s on {}{met}", output.display(), stats.device)
}

fn source_stats_file(source: &Source, output: Option<&PathBuf>) -> Outcome<Option<(AtomicFile, PathBuf)>> {
    stats_file(
        source.stats.as_ref(),
        &source.inputs,
        output.into_iter().chain(&source.rejects).chain(&source.mapping.schema),
    )
}

/// Starts the file of `--stats` before the work, so that a bad path costs nothing. It replaces no other file of the run.
fn stats_file<'a>(
    path: Option<&PathBuf>,
    inputs: &[PathBuf],
    others: impl IntoIterator<Item = &'a PathBuf>,
) -> Outcome<Option<(AtomicFile, PathBuf)>> {
    let Some(path) = path else { return Ok(None) };
    let is_taken = |other: &PathBuf| is_same_file(path, other);
    if find_inputs(inputs)?.iter().flat_map(|input| &input.path).any(is_taken) || others.into_iter().any(is_taken) {
        return Err(IoError::Usage(format!("--stats {} is also an input or another output", path.display())).into());
    }
    Ok(Some((AtomicFile::create(path, true)?, path.clone())))
}

fn conclude(stats: &Stats, file: Option<(AtomicFile, PathBuf)>, started: Instant) -> Outcome {
    stats.warnings.iter().for_each(|warning| report(&format!("warning: {warning}")));
    let Some((mut file, path)) = file else { return Ok(()) };
    let document = stats_as_json(stats, started.elapsed());
    writeln!(file, "{document:#}").map_err(|error| IoError::file(path.display(), error))?;
    Ok(file.commit().map(drop)?)
}
