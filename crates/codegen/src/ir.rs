//! The IR, and the one place that says what type each instruction has.
//!
//! A value is the result of an earlier instruction of the same block. Anything that lives longer is in a typed local.

/// The type of a value, a local or a field of a frame. An address is a `U64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "the integers have Rust's names")]
pub enum Type {
    /// True or false. It is never a byte: no integer converts to it, and it cannot be loaded or stored.
    Bool,
    U8,
    U16,
    U32,
    U64,
    /// A reference to a spill frame with this layout.
    Frame(FrameId),
}

impl Type {
    /// Its width.
    pub fn bits(self) -> u32 {
        match self {
            Self::Bool => 1,
            Self::U8 => 8,
            Self::U16 => 16,
            Self::U32 => 32,
            Self::U64 | Self::Frame(_) => 64,
        }
    }

    /// All of its bits.
    pub fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }

    fn is_integer(self) -> bool {
        !matches!(self, Self::Bool | Self::Frame(_))
    }
}

/// An index into a block's instructions.
pub type Value = usize;
/// An index into a function's locals.
pub type Local = usize;
/// An index into a function's blocks.
pub type BlockId = usize;
/// An index into a module's functions.
pub type FunctionId = usize;
/// An index into a module's frames.
pub type FrameId = usize;

/// A function of the host that generated code may call. It must not unwind.
#[derive(Clone, Copy, Debug)]
pub struct Routine {
    /// For printing.
    pub name: &'static str,
    /// Its code.
    pub run: unsafe extern "C" fn(u64, u64, u64, u64) -> u64,
}

/// Arithmetic wraps, comparisons are unsigned, and shifts take their count modulo the width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Binary {
    Add,
    Sub,
    Mul,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    ShiftRightSigned,
    Equal,
    NotEqual,
    Less,
    AtMost,
}

/// The zeros of 0 are its width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Unary {
    Not,
    TrailingZeros,
    LeadingZeros,
}

/// An instruction.
#[derive(Clone, Debug)]
pub enum Inst {
    /// A constant.
    Const(Type, u64),
    /// Reads a local.
    Get(Local),
    /// Writes a local.
    Set(Local, Value),
    /// An operation on one value.
    Unary(Unary, Value),
    /// An operation on two values of one type.
    Binary(Binary, Value, Value),
    /// The second value if the first is true, else the third.
    Select(Value, Value, Value),
    /// An integer with a value's low bits, extended with zeros.
    Convert(Type, Value),
    /// Reads at an address plus an offset, with any alignment.
    Load(Type, Value, i32),
    /// Writes the last value at an address plus an offset.
    Store(Type, Value, i32, Value),
    /// Calls a function of the module.
    Call(FunctionId, Vec<Value>),
    /// Calls the host.
    CallRoutine(Routine, [Value; 4]),
    /// A new frame, which lasts until the function returns.
    NewFrame(FrameId),
    /// Reads a field of a frame.
    GetField(Value, usize),
    /// Writes the last value to a field of a frame.
    SetField(Value, usize, Value),
}

/// How a block ends.
#[derive(Clone, Debug)]
pub enum Exit {
    /// Goes on at a block.
    Jump(BlockId),
    /// Goes on at the first block if the value is true, else at the second.
    Branch(Value, BlockId, BlockId),
    /// Leaves the function.
    Return(Option<Value>),
}

/// Instructions that run in order.
#[derive(Clone, Debug)]
pub struct Block {
    /// They are also its values.
    pub insts: Vec<Inst>,
    /// What follows them.
    pub exit: Exit,
    /// Whether it is expected to run rarely.
    pub is_cold: bool,
}

/// A function, which starts at its first block.
#[derive(Clone, Debug)]
pub struct Function {
    /// For printing.
    pub name: String,
    /// How many of its first locals are its parameters.
    pub parameters: usize,
    /// The type of each local.
    pub locals: Vec<Type>,
    /// What it returns.
    pub result: Option<Type>,
    /// Its code.
    pub blocks: Vec<Block>,
}

/// Functions that are compiled together.
#[derive(Clone, Debug, Default)]
pub struct Module {
    /// The functions.
    pub functions: Vec<Function>,
    /// The types of the fields of each layout of spill frame.
    pub frames: Vec<Vec<Type>>,
}

impl Inst {
    /// Visits each value that it takes.
    pub fn for_each_operand(&mut self, mut visit: impl FnMut(&mut Value)) {
        match self {
            Self::Const(..) | Self::Get(_) | Self::NewFrame(_) => {}
            Self::Set(_, a) | Self::Unary(_, a) | Self::Convert(_, a) | Self::Load(_, a, _) | Self::GetField(a, _) => {
                visit(a)
            }
            Self::Binary(_, a, b) | Self::Store(_, a, _, b) | Self::SetField(a, _, b) => {
                visit(a);
                visit(b);
            }
            Self::Select(a, b, c) => {
                visit(a);
                visit(b);
                visit(c);
            }
            Self::Call(_, arguments) => arguments.iter_mut().for_each(visit),
            Self::CallRoutine(_, arguments) => arguments.iter_mut().for_each(visit),
        }
    }

    /// The type of its result, or the rule that it breaks. `earlier` has the types of its block's values so far.
    pub fn result_type(
        &self,
        module: &Module,
        locals: &[Type],
        earlier: &[Option<Type>],
    ) -> Result<Option<Type>, String> {
        let of = |value: &Value| {
            earlier.get(*value).copied().flatten().ok_or_else(|| format!("v{value} is not an earlier value"))
        };
        let expect = |value: &Value, wanted: Type| match of(value)? {
            found if found == wanted => Ok(wanted),
            found => Err(format!("v{value} is {found}, where {wanted} is needed")),
        };
        let integer = |own: Type| if own.is_integer() { Ok(own) } else { Err(format!("{own} is not an integer")) };
        let logical = |own: Type| if own == Type::Bool { Ok(own) } else { integer(own) };
        let local = |local: &Local| locals.get(*local).copied().ok_or_else(|| format!("there is no l{local}"));
        let field = |frame: &Value, field: &usize| {
            let layout = if let Type::Frame(id) = of(frame)? { module.frames.get(id) } else { None };
            layout
                .and_then(|fields| fields.get(*field).copied())
                .ok_or_else(|| format!("v{frame} has no field {field}"))
        };
        Ok(Some(match self {
            Self::Const(own, bits) if bits & !own.mask() != 0 => return Err(format!("{bits} does not fit {own}")),
            Self::Const(own, _) => logical(*own)?,
            Self::Get(from) => local(from)?,
            Self::Set(to, value) => return expect(value, local(to)?).map(|_| None),
            Self::Unary(Unary::Not, value) => logical(of(value)?)?,
            Self::Unary(_, value) => integer(of(value)?)?,
            Self::Binary(op, a, b) => match (op, expect(b, of(a)?)?) {
                (Binary::And | Binary::Or | Binary::Xor, own) => logical(own)?,
                (Binary::Equal | Binary::NotEqual | Binary::Less | Binary::AtMost, own) => {
                    integer(own).map(|_| Type::Bool)?
                }
                (_, own) => integer(own)?,
            },
            Self::Select(condition, a, b) => expect(condition, Type::Bool).and(expect(b, of(a)?))?,
            Self::Convert(to, value) => logical(of(value)?).and(integer(*to))?,
            Self::Load(own, address, _) => expect(address, Type::U64).and(integer(*own))?,
            Self::Store(own, address, _, value) => {
                return expect(address, Type::U64).and(expect(value, integer(*own)?)).map(|_| None);
            }
            Self::Call(id, arguments) => {
                let callee = module.functions.get(*id).filter(|callee| callee.parameters == arguments.len());
                let callee = callee.ok_or_else(|| format!("there is no f{id} with {} parameters", arguments.len()))?;
                for (argument, &wanted) in arguments.iter().zip(&callee.locals) {
                    expect(argument, wanted)?;
                }
                return Ok(callee.result);
            }
            Self::CallRoutine(_, arguments) => {
                for argument in arguments {
                    expect(argument, Type::U64)?;
                }
                Type::U64
            }
            Self::NewFrame(id) => {
                module.frames.get(*id).map(|_| Type::Frame(*id)).ok_or_else(|| format!("there is no frame{id}"))?
            }
            Self::GetField(frame, index) => field(frame, index)?,
            Self::SetField(frame, index, value) => return expect(value, field(frame, index)?).map(|_| None),
        }))
    }
}

impl Exit {
    /// The value that it takes, if any.
    pub fn operand(&mut self) -> Option<&mut Value> {
        match self {
            Self::Branch(value, ..) | Self::Return(Some(value)) => Some(value),
            _ => None,
        }
    }

    /// The blocks that may follow.
    pub fn targets(&self) -> impl Iterator<Item = BlockId> + use<> {
        let targets = match *self {
            Self::Jump(to) => [Some(to), None],
            Self::Branch(_, yes, no) => [Some(yes), Some(no)],
            Self::Return(_) => [None, None],
        };
        targets.into_iter().flatten()
    }

    /// Renumbers those blocks.
    pub fn retarget(&mut self, mut new: impl FnMut(BlockId) -> BlockId) {
        match self {
            Self::Jump(to) => *to = new(*to),
            Self::Branch(_, yes, no) => (*yes, *no) = (new(*yes), new(*no)),
            Self::Return(_) => {}
        }
    }
}

impl Block {
    /// The type of each value. An instruction that breaks a rule has none.
    pub fn types(&self, module: &Module, locals: &[Type]) -> Vec<Option<Type>> {
        let mut types = Vec::with_capacity(self.insts.len());
        for inst in &self.insts {
            types.push(inst.result_type(module, locals, &types).unwrap_or(None));
        }
        types
    }

    /// Its instructions, the exit included.
    pub fn size(&self) -> usize {
        self.insts.len() + 1
    }
}

/// For each block, the blocks that may come before it.
pub(crate) fn predecessors(blocks: &[Block]) -> Vec<Vec<BlockId>> {
    let mut before = vec![Vec::new(); blocks.len()];
    for (id, block) in blocks.iter().enumerate() {
        for target in block.exit.targets() {
            before[target].push(id);
        }
    }
    before
}
