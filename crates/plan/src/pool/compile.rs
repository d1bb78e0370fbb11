//! `.proto` source to a serialized descriptor set: in process, or through `protoc` for editions.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;

use protox::Compiler;
use protox::file::{File, FileResolver, GoogleFileResolver};

use crate::PlanError;

pub(super) fn looks_like_source(bytes: &[u8]) -> bool {
    text(bytes).is_some_and(|text| text.contains("message") && text.contains('{') && !text.contains('\0'))
}

/// Compiles `path`, whose contents are `bytes`.
pub(super) fn file(path: &Path, bytes: &[u8], includes: &[PathBuf]) -> Result<Vec<u8>, PlanError> {
    if let Some(missing) = includes.iter().find(|folder| !folder.is_dir()) {
        return Err(PlanError::Usage(format!("-I {}: no such folder", missing.display())));
    }
    let beside = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let folders = includes.iter().cloned().chain([beside.to_owned()]).collect();
    let source = text(bytes).ok_or_else(|| PlanError::Schema(format!("{}: {NOT_TEXT}", path.display())))?;
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    compile(Sources { name, source, folders, saw_editions: Rc::default() })
}

pub(super) fn source(source: &str) -> Result<Vec<u8>, PlanError> {
    let source = source.trim_start_matches('\u{feff}').to_owned();
    compile(Sources { name: "schema.proto".into(), source, folders: Vec::new(), saw_editions: Rc::default() })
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
#[derive(Clone)]
struct Sources {
    name: String,
    source: String,
    folders: Vec<PathBuf>,
    saw_editions: Rc<Cell<bool>>,
}

impl FileResolver for Sources {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        let source = if name == self.name {
            self.source.clone()
        } else if let Ok(built_in) = GoogleFileResolver::new().open_file(name) {
            return Ok(built_in);
        } else {
            let path = self.folders.iter().map(|folder| folder.join(name)).find(|path| path.is_file());
            let bytes = std::fs::read(path.ok_or_else(|| protox::Error::file_not_found(name))?);
            let unreadable = |why: String| protox::Error::new(std::io::Error::other(format!("{name}: {why}")));
            text(&bytes.map_err(|error| unreadable(error.to_string()))?).ok_or_else(|| unreadable(NOT_TEXT.into()))?
        };
        File::from_source(name, &source).inspect_err(|_| self.saw_editions.set(declares_edition(&source)))
    }
}

fn declares_edition(source: &str) -> bool {
    let mut rest = source.trim_start();
    while let Some((_, end)) = [("//", "\n"), ("/*", "*/")].into_iter().find(|(start, _)| rest.starts_with(start)) {
        rest = rest.split_once(end).map_or("", |(_, after)| after.trim_start());
    }
    rest.starts_with("edition")
}

fn compile(sources: Sources) -> Result<Vec<u8>, PlanError> {
    let mut compiler = Compiler::with_file_resolver(sources.clone());
    match compiler.include_imports(true).include_source_info(true).open_file(&sources.name) {
        Ok(compiler) => Ok(compiler.include_source_info(false).encode_file_descriptor_set()),
        Err(_) if sources.saw_editions.get() => protoc(&sources),
        // Only the debug form has the file, line and column.
        Err(error) if error.is_file_not_found() => {
            Err(PlanError::Schema(format!("{error:?}. Name its root folder with -I.")))
        }
        Err(error) => Err(PlanError::Schema(format!("{error:?}"))),
    }
}

fn protoc(sources: &Sources) -> Result<Vec<u8>, PlanError> {
    let failed = |error: std::io::Error| PlanError::Schema(format!("{}: cannot run protoc: {error}", sources.name));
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
