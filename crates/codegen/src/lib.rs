//! A small typed IR, and the way from it to native code. This crate knows nothing of protobuf or Arrow.
//!
//! A [`Builder`] makes the functions of a [`Module`]. [`Program::new`] verifies the module, splits what is too large to
//! compile well, verifies it again after each pass, and gives native code or an interpreter.

mod builder;
mod interpret;
pub mod ir;
mod native;
mod operators;
mod print;
mod split_blocks;
mod split_functions;
#[cfg(test)]
mod tests;
mod verify;

pub use builder::{Builder, Var};
pub use ir::{FunctionId, Module, Routine, Type};
pub use operators::{Operand, Val};
pub use verify::verify;

/// Why there is no program.
#[derive(Clone, Debug, thiserror::Error)]
pub enum CodegenError {
    /// The IR breaks a rule, which is a fault in its generator or in a pass.
    #[error("the generated code is invalid {stage}: {fault}. This is a fault in protolane; please report it")]
    Invalid {
        /// When that was found.
        stage: &'static str,
        /// The place and the rule.
        fault: String,
    },
    /// This processor is not supported, or memory cannot be made executable.
    #[error("native code cannot be made here: {0}")]
    Unavailable(String),
}

/// The sizes, in instructions, above which code is split.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// For one block.
    pub block: usize,
    /// For one function.
    pub function: usize,
    /// For generators: the most fields of a schema node that go in one function.
    pub fields: usize,
}

impl Limits {
    /// No splitting.
    pub const NONE: Self = Self { block: usize::MAX, function: usize::MAX, fields: usize::MAX };
    /// From the measurements in docs/compiler.md.
    pub const MEASURED: Self = Self { block: 1000, function: 5000, fields: 32 };
}

/// What runs a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    /// Machine code from Cranelift.
    Native,
    /// The interpreter, which defines what the IR means.
    Interpreter,
    /// Machine code where that is available, and otherwise the interpreter.
    Best,
}

/// How a module becomes a program.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// What runs it.
    pub backend: Backend,
    /// Where it is split.
    pub limits: Limits,
}

impl Settings {
    /// The measured limits.
    pub fn new(backend: Backend) -> Self {
        Self { backend, limits: Limits::MEASURED }
    }
}

/// A module that can be run. Its code is freed with it.
pub struct Program(Code);

enum Code {
    Native(Box<native::Native>),
    Interpreted(Module),
}

/// Verifies `module`, and splits it. Functions keep their ids.
pub fn prepare(mut module: Module, limits: Limits) -> Result<Module, CodegenError> {
    let check = |module: &Module, stage| verify(module).map_err(|fault| CodegenError::Invalid { stage, fault });
    check(&module, "as generated")?;
    if split_blocks::run(&mut module, limits.block.max(1)) {
        check(&module, "after splitting blocks")?;
    }
    if split_functions::run(&mut module, limits.function) {
        check(&module, "after splitting functions")?;
    }
    Ok(module)
}

impl Program {
    /// Prepares `module`, and compiles it if the settings say so.
    pub fn new(module: Module, settings: Settings) -> Result<Self, CodegenError> {
        let module = prepare(module, settings.limits)?;
        if settings.backend == Backend::Interpreter {
            return Ok(Self(Code::Interpreted(module)));
        }
        match native::Native::new(&module) {
            Err(CodegenError::Unavailable(_)) if settings.backend == Backend::Best => {
                Ok(Self(Code::Interpreted(module)))
            }
            native => native.map(|native| Self(Code::Native(Box::new(native)))),
        }
    }

    /// Whether it is machine code.
    pub fn is_native(&self) -> bool {
        matches!(self.0, Code::Native(_))
    }

    /// Runs a function that takes four `u64` and returns one.
    ///
    /// # Safety
    /// Every load, store and routine that the function reaches must be sound for these arguments.
    pub unsafe fn call(&self, entry: FunctionId, arguments: [u64; 4]) -> u64 {
        // SAFETY: by this function's contract.
        unsafe {
            match &self.0 {
                Code::Native(native) => native.call(entry, arguments),
                Code::Interpreted(module) => interpret::call(module, entry, &arguments),
            }
        }
    }
}

impl std::fmt::Debug for Program {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if self.is_native() { "Program(native)" } else { "Program(interpreted)" })
    }
}
