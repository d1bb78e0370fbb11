//! The `protolane` command, and its flags for the Python and Java packages. This library is internal.

mod args;
mod bench;
mod convert;
pub mod flags;
mod guard;
mod inspect;
mod schema;

use std::ffi::OsString;
use std::io::Write;

use args::{Cli, Command, Mapping};
use clap::{CommandFactory, Parser};
use protolane::{Decoder, DecoderBuilder, ErrorKind, Gpu, Schema};

const BAD_DATA: u8 = 1;
const BAD_USAGE: u8 = 2;
const INTERRUPTED: u8 = 130;

/// Why the command ends with an error.
struct Failure {
    status: u8,
    message: String,
}

type Outcome<T = ()> = Result<T, Failure>;

impl From<protolane::Error> for Failure {
    fn from(error: protolane::Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Usage | ErrorKind::Schema | ErrorKind::NoGpu => BAD_USAGE,
            ErrorKind::Cancelled => INTERRUPTED,
            _ => BAD_DATA,
        };
        Self { status, message: error.to_string() }
    }
}

impl From<protolane_io::IoError> for Failure {
    fn from(error: protolane_io::IoError) -> Self {
        Self {
            status: if matches!(error, protolane_io::IoError::Usage(_)) { BAD_USAGE } else { BAD_DATA },
            message: error.to_string(),
        }
    }
}

/// Runs a command line, the name of the program included, and gives its exit status.
pub fn main(arguments: Vec<OsString>) -> u8 {
    // Libraries panic on some damaged files, which is caught and reported as an error.
    if std::env::var_os("RUST_BACKTRACE").is_none_or(|wanted| wanted == "0") {
        std::panic::set_hook(Box::new(|_| {}));
    }
    let outcome = std::panic::catch_unwind(|| run(arguments)).unwrap_or_else(|_| {
        Err(Failure {
            status: BAD_DATA,
            message: "this is a fault in protolane; please run it with RUST_BACKTRACE=1, and report it".into(),
        })
    });
    outcome.map_or_else(
        |failure| {
            report(&format!("error: {}", failure.message));
            failure.status
        },
        |()| 0,
    )
}

fn run(arguments: Vec<OsString>) -> Outcome {
    match Cli::parse_from(arguments).command {
        Command::Convert(args) => convert::convert(&args),
        Command::Cat(args) => convert::cat(&args),
        Command::Encode(args) => convert::encode(&args),
        Command::Schema(args) => schema::show(&args),
        Command::Inspect(args) => inspect::show(&args),
        Command::Bench(args) => bench::run(&args),
        Command::Devices => print(&devices()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "protolane", &mut script);
            print(&String::from_utf8_lossy(&script))
        }
    }
}

/// Writes to standard output, for which a closed pipe is no error.
fn print(text: &str) -> Outcome {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(Failure { status: BAD_DATA, message: error.to_string() })
        }
        _ => Ok(()),
    }
}

/// Writes a line to standard error, if that is still open.
fn report(line: &str) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

fn devices() -> String {
    let cpu = format!("cpu    {} threads\n", std::thread::available_parallelism().map_or(1, usize::from));
    match Gpu::list() {
        Err(why) => format!("{cpu}{why}\n"),
        Ok(gpus) => gpus.iter().fold(cpu, |text, gpu| {
            let ((major, minor), gib) = (gpu.capability, gpu.memory as f64 / f64::from(1 << 30));
            let problem = gpu.problem.as_ref().map(|why| format!("; not usable: {why}")).unwrap_or_default();
            format!(
                "{text}gpu:{}  {}, {gib:.0} GiB, compute capability {major}.{minor}{problem}\n",
                gpu.ordinal, gpu.name
            )
        }),
    }
}

impl Mapping {
    /// The decoder's options, if there is a schema.
    fn builder(&self) -> Outcome<Option<DecoderBuilder>> {
        let Some(path) = &self.schema else { return Ok(None) };
        Ok(Some(self.builder_for(&Schema::from_file_with_includes(path, &self.includes)?)))
    }

    fn builder_for(&self, schema: &Schema) -> DecoderBuilder {
        let mut builder = Decoder::builder(schema).select(&self.select);
        macro_rules! pass {
            ($($option:ident)+) => {$(
                if let Some(value) = &self.$option {
                    builder = builder.$option(value.to_owned());
                }
            )+};
        }
        pass!(message envelope on_error enums defaults maps time_unit max_recursion any dialect spark_version);
        self.options.iter().fold(builder, |builder, (key, value)| builder.spark_option(key, value))
    }

    /// The decoder's options, for a command that requires a schema.
    fn required_builder(&self) -> Outcome<DecoderBuilder> {
        self.builder()?.ok_or(Failure { status: BAD_USAGE, message: "--schema is required".into() })
    }
}
