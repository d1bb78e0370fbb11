//! `convert`, `cat` and `encode`.

use std::path::Path;
use std::time::Duration;

use indicatif::{DecimalBytes, HumanCount, ProgressBar, ProgressStyle};
use protolane::{ScanHandle, Stats};
use protolane_io::printable;

use crate::args::{Cat, Convert, Encode};
use crate::reports::{Reports, is_standard_output};
use crate::signals::Signals;
use crate::{Failure, Outcome, report};

pub fn convert(args: &Convert) -> Outcome {
    let signals = Signals::catch();
    let (options, inputs) = (args.options(), &args.source.inputs);
    let (reports, schema) = Reports::start(&args.source.reports, inputs, Some(&args.output), &options)?;
    let scan = signals.open(options.scan_builder(inputs, schema.as_ref())?)?;
    let bar = progress_bar(scan.handle());
    let stats = scan.write_to(&options.output_at(&args.output));
    bar.finish_and_clear();
    let stats = stats?;
    report(&summary(&stats, &args.output, reports.elapsed()));
    reports.finish(stats)
}

pub fn cat(args: &Cat) -> Outcome {
    let signals = Signals::catch();
    let (options, inputs) = (args.options(), &args.source.inputs);
    let (reports, schema) = Reports::start(&args.source.reports, inputs, None, &options)?;
    let scan = signals.open(options.scan_builder(inputs, schema.as_ref())?)?;
    reports.finish(scan.write_json_lines(std::io::stdout())?)
}

pub fn encode(args: &Encode) -> Outcome {
    let signals = Signals::catch();
    if is_standard_output(&args.output) && args.reports.stats.as_deref().is_some_and(is_standard_output) {
        return Err(Failure::usage("-o and --stats cannot both be standard output"));
    }
    let options = args.options();
    let (reports, schema) = Reports::start(&args.reports, &args.inputs, Some(&args.output), &options)?;
    let schema = schema.ok_or_else(|| Failure::usage("--schema is required"))?;
    let encoder = options.encoder_builder(&schema).build()?;
    let scan = signals.open(options.scan_builder(&args.inputs, None)?)?;
    let bar = progress_bar(scan.handle());
    let stats = scan.encode_to(&encoder, &options.output_at(&args.output), args.framing);
    bar.finish_and_clear();
    let stats = stats?;
    report(&summary(&stats, &args.output, reports.elapsed()));
    reports.finish(stats)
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
    let name = if is_standard_output(output) { "standard output".into() } else { printable(&output.to_string_lossy()) };
    let mut line = format!("wrote {rows} to {name} ({size}) in {seconds:.2} s on {}", stats.device);
    for (number, what) in [(stats.bad_rows, "bad row"), (stats.unknown_fields, "unknown field")] {
        if number > 0 {
            line += &format!("; {}", count(number, what));
        }
    }
    line
}
