//! `convert`, `cat` and `encode`.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use indicatif::{DecimalBytes, HumanCount, ProgressBar, ProgressStyle};
use protolane::{Scan, ScanBuilder, ScanHandle, Stats};
use protolane_io::remove_partial_files;

use crate::args::{Cat, Convert, Encode};
use crate::reports::Reports;
use crate::{INTERRUPTED, Outcome, report};

pub fn convert(args: &Convert) -> Outcome {
    let signals = Signals::catch();
    let (options, inputs) = (args.options(), &args.source.inputs);
    let reports = Reports::start(&args.source.reports, inputs, Some(&args.output), &options)?;
    let scan = signals.open(options.scan_builder(inputs, options.read_schema()?.as_ref())?)?;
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
    let reports = Reports::start(&args.source.reports, inputs, None, &options)?;
    let scan = signals.open(options.scan_builder(inputs, options.read_schema()?.as_ref())?)?;
    reports.finish(scan.write_json_lines(std::io::stdout())?)
}

pub fn encode(args: &Encode) -> Outcome {
    let signals = Signals::catch();
    let options = args.options();
    let encoder = options.encoder_builder(&options.schema_builder().read_file(&args.schema)?).build()?;
    let reports = Reports::start(&args.reports, &args.inputs, Some(&args.output), &options)?;
    let scan = signals.open(options.scan_builder(&args.inputs, None)?)?;
    let bar = progress_bar(scan.handle());
    let stats = scan.encode_to(&encoder, &options.output_at(&args.output), args.framing);
    bar.finish_and_clear();
    let stats = stats?;
    report(&summary(&stats, &args.output, reports.elapsed()));
    reports.finish(stats)
}

/// Makes a signal cancel the scan. Before there is one, and at a second signal, the process ends at once. Either way,
/// unfinished files are removed.
struct Signals {
    scan: Arc<Mutex<Option<ScanHandle>>>,
}

impl Signals {
    fn catch() -> Self {
        let scan = Arc::new(Mutex::new(None::<ScanHandle>));
        let shared = scan.clone();
        // This fails only in a process that has a handler already.
        let _ = ctrlc::set_handler(move || match shared.lock().unwrap_or_else(PoisonError::into_inner).take() {
            Some(scan) => scan.cancel(),
            None => {
                remove_partial_files();
                std::process::exit(INTERRUPTED.into())
            }
        });
        Self { scan }
    }

    fn open(&self, builder: ScanBuilder) -> Outcome<Scan> {
        let scan = builder.open()?;
        *self.scan.lock().unwrap_or_else(PoisonError::into_inner) = Some(scan.handle());
        Ok(scan)
    }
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
    let mut line = format!("wrote {rows} to {} ({size}) in {seconds:.2} s on {}", output.display(), stats.device);
    for (number, what) in [(stats.bad_rows, "bad row"), (stats.unknown_fields, "unknown field")] {
        if number > 0 {
            line += &format!("; {}", count(number, what));
        }
    }
    line
}
