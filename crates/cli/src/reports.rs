//! What a run leaves beside its rows: warnings, and the files of `--stats` and `--timeline`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use protolane::Stats;
use protolane::options::Options;
use protolane_io::{AtomicFile, IoError, find_inputs, is_inside};
use tracing::span::EnteredSpan;

use crate::args::ReportFiles;
use crate::options::with_flag_names;
use crate::timeline::Timeline;
use crate::{Outcome, report};

/// The reports of a run in progress. If it fails, none of their files appears.
pub struct Reports {
    started: Instant,
    /// Spans the whole run in the timeline.
    span: EnteredSpan,
    stats: Option<(AtomicFile, PathBuf)>,
    timeline: Option<Timeline>,
}

impl Reports {
    /// Starts the files before the work, so that a bad path costs nothing. They replace no other file of the run.
    pub fn start(files: &ReportFiles, inputs: &[PathBuf], output: Option<&Path>, options: &Options) -> Outcome<Self> {
        let started = Instant::now();
        let mut others: Vec<&Path> = output.into_iter().collect();
        others.extend(options.scan.rejects.as_deref());
        others.extend(options.schema.schema.as_deref());

        let (mut stats, mut timeline) = (None, None);
        if let Some(path) = &files.stats {
            refuse_if_taken("--stats", path, inputs, &others)?;
            others.push(path);
            stats = Some((AtomicFile::create(path, true)?, path.clone()));
        }
        if let Some(path) = &files.timeline {
            refuse_if_taken("--timeline", path, inputs, &others)?;
            timeline = Some(Timeline::start(path)?);
        }
        Ok(Self { started, span: tracing::info_span!("run").entered(), stats, timeline })
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn finish(self, mut stats: Stats) -> Outcome {
        drop(self.span);
        for warning in &mut stats.warnings {
            *warning = with_flag_names(warning);
            report(&format!("warning: {warning}"));
        }
        if let Some((mut file, path)) = self.stats {
            let document = stats.to_json(self.started.elapsed());
            writeln!(file, "{document:#}").map_err(|error| IoError::file(path.display(), error))?;
            file.commit()?;
        }
        if let Some(timeline) = self.timeline {
            timeline.finish()?;
        }
        Ok(())
    }
}

fn refuse_if_taken(flag: &str, path: &Path, inputs: &[PathBuf], others: &[&Path]) -> Outcome {
    let inputs = find_inputs(inputs)?;
    let mut taken = inputs.iter().filter_map(|input| input.path.as_deref()).chain(others.iter().copied());
    // Of the others, only an output can be a folder.
    if taken.any(|other| is_inside(path, other)) {
        return Err(IoError::Usage(format!(
            "{flag} {} is also an input or another output, or is in one",
            path.display()
        ))
        .into());
    }
    Ok(())
}
