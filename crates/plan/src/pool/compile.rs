//! `.proto` source to a serialized descriptor set: in process, or through `protoc` for editions.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;

use protox::Compiler;
use protox::file::{File, FileResolver, GoogleFileResolver};
use protox::prost_reflect::prost_types::FileDescriptorProto;

use super::{cost, read_within};
use crate::PlanError;
use crate::budget::Budget;

pub(super) fn looks_like_source(bytes: &[u8]) -> bool {
    text(bytes).is_some_and(|text| text.contains("message") && text.contains('{') && !text.contains('\0'))
}

/// Compiles `path`, whose contents are `bytes`.
pub(super) fn file(path: &Path, bytes: Vec<u8>, includes: &[PathBuf], budget: Budget) -> Result<Vec<u8>, PlanError> {
    if let Some(missing) = includes.iter().find(|folder| !folder.is_dir()) {
        return Err(PlanError::Usage(format!("`.include({})`: no such folder", missing.display())));
    }
    let beside = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let folders = includes.iter().cloned().chain([beside.to_owned()]).collect();
    let source = text(&bytes).ok_or_else(|| PlanError::Schema(NOT_TEXT.into()).in_file(path))?;
    drop(bytes);
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    compile(Sources { name, source, folders }, budget)
}

pub(super) fn source(source: &str, includes: &[PathBuf], budget: Budget) -> Result<Vec<u8>, PlanError> {
    let source = source.trim_start_matches('\u{feff}').to_owned();
    compile(Sources { name: "schema.proto".into(), source, folders: includes.to_vec() }, budget)
}

/// The descriptor set of a built-in file such as `google/protobuf/any.proto`.
pub(super) fn well_known(name: &str) -> Option<Vec<u8>> {
    let mut compiler = Compiler::with_file_resolver(GoogleFileResolver::new());
    Some(compiler.include_imports(true).open_file(name).ok()?.encode_file_descriptor_set())
}

const NOT_TEXT: &str = "this is not the text of a .proto file";

/// The text of a source file, without its byte order mark. Stray bytes in comments do no harm.
fn text(bytes: &[u8]) -> Option<String> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&rest.as_chunks().0.iter().map(|pair| unit(*pair)).collect::<Vec<_>>()).ok()
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => Some(String::from_utf8_lossy(rest).into_owned()),
    }
}

/// The main file, and the folders that hold its imports.
struct Sources {
    name: String,
    source: String,
    folders: Vec<PathBuf>,
}

/// Gives the compiler its files, for one attempt.
struct Resolver {
    sources: Rc<Sources>,
    /// Positions let an error name its line and column, and take about as much memory as all else.
    keeps_positions: bool,
    budget: Cell<Budget>,
    /// Why it stopped the compiler, if that calls for more than the compiler's own error.
    stop: Rc<Cell<Option<Stop>>>,
}

#[derive(Clone, Copy)]
enum Stop {
    Editions,
    OverLimit,
}

impl FileResolver for Resolver {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        if name == self.sources.name {
            return self.parse(name, &self.sources.source);
        }
        if let Ok(built_in) = GoogleFileResolver::new().open_file(name) {
            return Ok(built_in);
        }
        let path = self.sources.folders.iter().map(|folder| folder.join(name)).find(|path| path.is_file());
        let path = path.ok_or_else(|| protox::Error::file_not_found(name))?;
        let bytes = read_within(&path, self.budget.get()).map_err(|error| self.stop_with(error))?;
        let source = text(&bytes).ok_or_else(|| self.stop_with(PlanError::Schema(format!("{name}: {NOT_TEXT}"))))?;
        self.parse(name, &source)
    }
}

impl Resolver {
    fn parse(&self, name: &str, source: &str) -> Result<File, protox::Error> {
        self.spend(cost::of_source(source))?;
        let file = File::from_source(name, source);
        if file.is_err() && declares_edition(source) {
            self.stop.set(Some(Stop::Editions));
        }
        let file = file?;
        self.spend(cost::of_full_names(file.file_descriptor_proto()))?;
        if self.keeps_positions {
            return Ok(file);
        }
        let descriptor = FileDescriptorProto { source_code_info: None, ..file.into() };
        Ok(File::from_file_descriptor_proto(descriptor))
    }

    fn spend(&self, bytes: usize) -> Result<(), protox::Error> {
        let mut budget = self.budget.get();
        budget.spend(bytes).map_err(|error| self.stop_with(error))?;
        self.budget.set(budget);
        Ok(())
    }

    fn stop_with(&self, error: PlanError) -> protox::Error {
        if matches!(error, PlanError::SchemaOverLimit) {
            self.stop.set(Some(Stop::OverLimit));
        }
        protox::Error::new(error)
    }
}

fn declares_edition(source: &str) -> bool {
    let mut rest = source.trim_start();
    while let Some((_, end)) = [("//", "\n"), ("/*", "*/")].into_iter().find(|(start, _)| rest.starts_with(start)) {
        rest = rest.split_once(end).map_or("", |(_, after)| after.trim_start());
    }
    rest.starts_with("edition")
}

fn compile(sources: Sources, budget: Budget) -> Result<Vec<u8>, PlanError> {
    let (sources, stop) = (Rc::new(sources), Rc::new(Cell::new(None)));
    let attempt = |keeps_positions: bool, budget: Budget| {
        let resolver =
            Resolver { sources: sources.clone(), keeps_positions, budget: budget.into(), stop: stop.clone() };
        let mut compiler = Compiler::with_file_resolver(resolver);
        compiler.open_file(&sources.name)?;
        Ok::<_, protox::Error>(compiler.descriptor_pool().encode_to_vec())
    };
    let mut error = match attempt(false, budget) {
        Ok(descriptor_set) => return Ok(descriptor_set),
        Err(error) => error,
    };
    match stop.get() {
        Some(Stop::Editions) => return protoc(&sources),
        Some(Stop::OverLimit) => return Err(PlanError::SchemaOverLimit),
        None => {}
    }
    // The same fault is found again with its position, if there is memory for that.
    if let (Err(with_position), None) = (attempt(true, budget.half()), stop.get()) {
        error = with_position;
    }
    // Only the debug form has the file, line and column.
    let hint = if error.is_file_not_found() { ". Name its root folder with `.include()`." } else { "" };
    Err(PlanError::unreadable(format!("{error:?}{hint}"), error))
}

fn protoc(sources: &Sources) -> Result<Vec<u8>, PlanError> {
    let failed =
        |error: std::io::Error| PlanError::unreadable(format!("{}: cannot run protoc: {error}", sources.name), error);
    let scratch = tempfile::tempdir().map_err(failed)?;
    let (input, output) = (scratch.path().join(&sources.name), scratch.path().join("descriptors.out"));
    std::fs::write(&input, &sources.source).map_err(failed)?;
    let mut command = Command::new("protoc");
    for folder in [scratch.path()].into_iter().chain(sources.folders.iter().map(PathBuf::as_path)) {
        command.arg("-I").arg(folder);
    }
    match command.arg("--include_imports").arg("-o").arg(&output).arg(&input).output() {
        Ok(run) if run.status.success() => std::fs::read(output).map_err(failed),
        Ok(run) => {
            let scratch_prefix = format!("{}{}", scratch.path().display(), std::path::MAIN_SEPARATOR);
            let message = String::from_utf8_lossy(&run.stderr).replace(&scratch_prefix, "");
            Err(PlanError::Schema(format!("{}\n(from protoc; editions need version 27 or later)", message.trim())))
        }
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Err(PlanError::Schema(format!(
            "{} uses protobuf editions, which need `protoc` (27 or later) on the PATH, and there is none. Install it, \
             or pass a descriptor set made with `protoc --include_imports -o schema.desc`.",
            sources.name
        ))),
        Err(error) => Err(failed(error)),
    }
}
