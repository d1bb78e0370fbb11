//! `inspect`: what a Parquet file holds, as a table or as JSON.

use std::fs::File;

use indicatif::{DecimalBytes, HumanCount};
use protolane_io::IoError;
use protolane_parquet::inspect::{ColumnReport, FileReport, PageReport, inspect};
use serde_json::{Value, json};

use crate::args::Inspect;
use crate::{Outcome, print};

/// The table shows this many runs of equal widths.
const SHOWN_WIDTHS: usize = 8;

pub fn show(args: &Inspect) -> Outcome {
    let failed = |cause: &dyn std::fmt::Display| IoError::file(args.file.display(), cause);
    let file = File::open(&args.file).map_err(|error| failed(&error))?;
    // The `parquet` crate may panic on a damaged file.
    let report = std::panic::catch_unwind(|| inspect(file))
        .map_err(|_| failed(&"the file is damaged"))?
        .map_err(|error| failed(&error))?;
    print(&if args.json { format!("{:#}\n", as_json(&report)) } else { as_table(&report) })
}

fn as_json(report: &FileReport) -> Value {
    let page = |page: &PageReport| json!({ "row_group": page.row_group, "rows": page.rows, "encoding": page.encoding, "bit_width": page.bit_width });
    let columns = report.columns.iter().map(|column| {
        json!({
            "path": column.path,
            "type": column.physical_type,
            "compression": column.compression,
            "values": column.values,
            "data_bytes": column.data_bytes,
            "stored_bytes": column.stored_bytes,
            "uncompressed_bytes": column.uncompressed_bytes,
            "dictionary_entries": column.dictionary_entries,
            "pages": column.pages.iter().map(page).collect::<Value>(),
        })
    });
    json!({
        "created_by": report.created_by,
        "rows": report.row_groups.iter().sum::<u64>(),
        "row_groups": report.row_groups,
        "columns": columns.collect::<Value>(),
    })
}

fn as_table(report: &FileReport) -> String {
    let header = ["column", "type", "encodings", "values", "pages", "stored", "uncompressed", "key bits by page"]
        .map(String::from);
    let rows: Vec<[String; 8]> = [header].into_iter().chain(report.columns.iter().map(cells)).collect();
    let widths: [usize; 8] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; 8]| {
        let pad = |(at, (cell, width)): (usize, (&String, usize))| {
            if (3..7).contains(&at) { format!("{cell:>width$}") } else { format!("{cell:<width$}") }
        };
        row.iter().zip(widths).enumerate().map(pad).collect::<Vec<_>>().join("  ").trim_end().to_owned() + "\n"
    };
    let (total, groups) = (HumanCount(report.row_groups.iter().sum()), report.row_groups.len());
    format!(
        "rows: {total}; row groups: {groups}; written by: {}\n\n{}",
        report.created_by,
        rows.iter().map(line).collect::<String>()
    )
}

fn cells(column: &ColumnReport) -> [String; 8] {
    let mut encodings: Vec<&str> = column.pages.iter().map(|page| page.encoding.as_str()).collect();
    encodings.sort_unstable();
    encodings.dedup();
    let widths: Vec<u8> = column.pages.iter().filter_map(|page| page.bit_width).collect();
    let spell = |run: &[u8]| if run.len() == 1 { run[0].to_string() } else { format!("{}x{}", run[0], run.len()) };
    let mut runs: Vec<String> = widths.chunk_by(|a, b| a == b).map(spell).collect();
    if runs.len() > SHOWN_WIDTHS {
        runs.splice(SHOWN_WIDTHS.., ["...".into()]);
    }
    [
        column.path.clone(),
        column.physical_type.clone(),
        encodings.join(","),
        HumanCount(column.values).to_string(),
        HumanCount(column.pages.len() as u64).to_string(),
        DecimalBytes(column.stored_bytes).to_string(),
        DecimalBytes(column.uncompressed_bytes).to_string(),
        runs.join(" "),
    ]
}
