//! Runs the IR directly. This defines its meaning, and stands in where there can be no native code.

use crate::ir::{Binary, Exit, FunctionId, Inst, Module, Type, Unary};

/// A value's bits, and its width.
#[derive(Clone, Copy)]
struct Word(u64, u32);

impl Word {
    fn new(bits: u64, own: Type) -> Self {
        Self(bits & own.mask(), own.bits())
    }

    fn with(self, bits: u64) -> Self {
        Self(bits & u64::MAX >> (64 - self.1), self.1)
    }
}

/// # Safety
/// `module` must be verified, and its memory accesses and routines must be sound for these arguments.
pub unsafe fn call(module: &Module, id: FunctionId, arguments: &[u64]) -> u64 {
    // SAFETY: by this function's contract.
    unsafe { Machine { module, frames: Vec::new() }.call(id, arguments.iter().copied()).0 }
}

struct Machine<'a> {
    module: &'a Module,
    /// A frame's reference is its index. A field keeps only the bits of its declared type.
    frames: Vec<Vec<Word>>,
}

impl Machine<'_> {
    /// # Safety
    /// As for [`call`].
    unsafe fn call(&mut self, id: FunctionId, arguments: impl Iterator<Item = u64>) -> Word {
        let function = &self.module.functions[id];
        let frames_before = self.frames.len();
        let initial = arguments.chain(std::iter::repeat(0));
        let mut locals: Vec<Word> =
            function.locals.iter().zip(initial).map(|(&own, bits)| Word::new(bits, own)).collect();
        let mut block = &function.blocks[0];
        let mut values = Vec::new();
        loop {
            values.clear();
            for inst in &block.insts {
                // SAFETY: by the contract of `call`.
                values.push(unsafe { self.step(inst, &values, &mut locals) });
            }
            block = match block.exit {
                Exit::Jump(to) => &function.blocks[to],
                Exit::Branch(condition, yes, no) => &function.blocks[if values[condition].0 == 1 { yes } else { no }],
                Exit::Return(value) => {
                    self.frames.truncate(frames_before);
                    return value.map_or(Word(0, 64), |value| values[value]);
                }
            };
        }
    }

    /// An instruction with no result gives a word that nothing reads.
    ///
    /// # Safety
    /// As for [`call`].
    unsafe fn step(&mut self, inst: &Inst, values: &[Word], locals: &mut [Word]) -> Word {
        let address = |base: usize, offset: i32| values[base].0.wrapping_add_signed(offset.into()) as *mut u8;
        let assign = |place: &mut Word, value: usize| std::mem::replace(place, place.with(values[value].0));
        match *inst {
            Inst::Const(own, bits) => Word::new(bits, own),
            Inst::Get(local) => locals[local],
            Inst::Set(local, value) => assign(&mut locals[local], value),
            Inst::Unary(op, a) => unary(op, values[a]),
            Inst::Binary(op, a, b) => binary(op, values[a], values[b].0),
            Inst::Select(condition, a, b) => values[if values[condition].0 == 1 { a } else { b }],
            Inst::Convert(to, a) => Word::new(values[a].0, to),
            Inst::Load(own, base, offset) => {
                let mut bytes = [0; 8];
                // SAFETY: by the contract of `call`.
                unsafe { address(base, offset).copy_to(bytes.as_mut_ptr(), own.bits() as usize / 8) };
                Word::new(u64::from_le_bytes(bytes), own)
            }
            Inst::Store(own, base, offset, value) => {
                // SAFETY: by the contract of `call`.
                unsafe {
                    address(base, offset).copy_from(values[value].0.to_le_bytes().as_ptr(), own.bits() as usize / 8)
                };
                values[value]
            }
            // SAFETY: by the contract of `call`.
            Inst::Call(id, ref arguments) => unsafe {
                self.call(id, arguments.iter().map(|&argument| values[argument].0))
            },
            Inst::CallRoutine(routine, arguments) => {
                let [a, b, c, d] = arguments.map(|argument| values[argument].0);
                // SAFETY: by the contract of `call`.
                Word(unsafe { (routine.run)(a, b, c, d) }, 64)
            }
            Inst::NewFrame(id) => {
                self.frames.push(self.module.frames[id].iter().map(|&own| Word::new(0, own)).collect());
                Word(self.frames.len() as u64 - 1, 64)
            }
            Inst::GetField(frame, field) => self.frames[values[frame].0 as usize][field],
            Inst::SetField(frame, field, value) => assign(&mut self.frames[values[frame].0 as usize][field], value),
        }
    }
}

fn unary(op: Unary, a: Word) -> Word {
    a.with(match op {
        Unary::Not => !a.0,
        Unary::TrailingZeros => a.0.trailing_zeros().min(a.1).into(),
        Unary::LeadingZeros => (a.0.leading_zeros() - (64 - a.1)).into(),
    })
}

fn binary(op: Binary, a: Word, b: u64) -> Word {
    let truth = |is: bool| Word(is.into(), 1);
    let count = b as u32 & (a.1 - 1);
    match op {
        Binary::Add => a.with(a.0.wrapping_add(b)),
        Binary::Sub => a.with(a.0.wrapping_sub(b)),
        Binary::Mul => a.with(a.0.wrapping_mul(b)),
        Binary::And => a.with(a.0 & b),
        Binary::Or => a.with(a.0 | b),
        Binary::Xor => a.with(a.0 ^ b),
        Binary::ShiftLeft => a.with(a.0 << count),
        Binary::ShiftRight => a.with(a.0 >> count),
        Binary::ShiftRightSigned => a.with(((a.0 << (64 - a.1)) as i64 >> (64 - a.1 + count)) as u64),
        Binary::Equal => truth(a.0 == b),
        Binary::NotEqual => truth(a.0 != b),
        Binary::Less => truth(a.0 < b),
        Binary::AtMost => truth(a.0 <= b),
    }
}
