//! Split code, unsplit code and the interpreter agree, and the verifier refuses what would make them differ.

use fastrand::Rng;

use crate::ir::{Binary, Exit, Inst, Unary};
use crate::*;

const INTEGERS: [Type; 4] = [Type::U8, Type::U16, Type::U32, Type::U64];

/// The result and the memory after running the last function of `module` on `memory`.
fn run(module: &Module, backend: Backend, limits: Limits, inputs: &[[u64; 8]]) -> Vec<(u64, [u64; 8])> {
    let program =
        Program::new(module.clone(), Settings { backend, limits }).unwrap_or_else(|error| panic!("{error}\n{module}"));
    let call = |mut memory: [u64; 8]| {
        // SAFETY: the functions here touch only the 64 bytes at their first argument.
        (unsafe { program.call(module.functions.len() - 1, [memory.as_mut_ptr() as u64, memory[0], 0, 0]) }, memory)
    };
    inputs.iter().copied().map(call).collect()
}

struct Random<'b> {
    b: &'b Builder<'b>,
    rng: std::cell::RefCell<Rng>,
    memory: Val<'b>,
    vars: Vec<(Type, Var<'b>)>,
    callee: Option<FunctionId>,
}

impl<'b> Random<'b> {
    fn below(&self, count: usize) -> usize {
        self.rng.borrow_mut().usize(0..count)
    }

    fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn value(&self, own: Type, depth: u32) -> Val<'b> {
        use Binary::*;
        let inner = |own| self.value(own, depth - 1);
        let other = self.pick(&INTEGERS);
        match (if depth == 0 { self.below(2) } else { self.below(9) }, own) {
            (0, _) => self.b.constant(own, (self.below(usize::MAX) as u64) >> self.pick(&[0, 30, 61]) & own.mask()),
            (1, _) => self.pick(&self.vars.iter().filter(|var| var.0 == own).collect::<Vec<_>>()).1.get(),
            (2, _) => inner(Type::Bool).select(inner(own), inner(own)),
            (3, _) => !inner(own).binary(self.pick(&[And, Or, Xor]), inner(own)),
            (_, Type::Bool) => inner(other).binary(self.pick(&[Equal, NotEqual, Less, AtMost]), inner(other)),
            (4, _) => inner(self.pick(&[Type::Bool, other])).to(own),
            (5, _) => self.memory.load(own, self.below(57) as i32),
            (6, _) => inner(own).unary(self.pick(&[Unary::TrailingZeros, Unary::LeadingZeros])),
            _ => inner(own).binary(self.pick(&[Add, Sub, Mul, ShiftLeft, ShiftRight, ShiftRightSigned]), inner(own)),
        }
    }

    fn statements(&self, depth: u32) {
        for _ in 0..1 + self.below(3) {
            let (own, var) = self.pick(&self.vars);
            let integer = self.pick(&INTEGERS);
            let inner = || self.statements(depth - 1);
            // This lives across whatever follows.
            let value = self.value(own, 2);
            match (if depth == 0 { self.below(2) } else { self.below(6) }, self.callee) {
                (0, _) => self.memory.store(integer, self.below(57) as i32, self.value(integer, 2)),
                (1, Some(callee)) => self.memory.store(
                    Type::U64,
                    8,
                    self.b.call(callee, &[self.memory, self.value(Type::U64, 1), self.b.word(0), self.b.word(0)]),
                ),
                (2, _) => self.b.when(self.value(Type::Bool, 2), inner),
                (3, _) => self.b.usually(self.value(Type::Bool, 2), inner, inner),
                (4, _) => self.b.count_up(self.b.word(0), self.value(Type::U64, 1) & 3, |_| inner()),
                _ => {}
            }
            var.set(value);
        }
    }
}

fn random_module(rng: &mut Rng) -> Module {
    let mut module = Module::default();
    for (callee, depth) in [(None, 1), (Some(0), 2)] {
        module.function("random", |b, [memory, seed, _, _]| {
            let integers = INTEGERS.iter().chain(&INTEGERS).map(|&own| (own, b.var(seed.to(own))));
            let vars = integers.chain([(Type::Bool, b.var(seed.less(1 << 63)))]).collect();
            let random = Random { b, rng: rng.fork().into(), memory, vars, callee };
            random.statements(depth);
            random.vars.iter().fold(seed, |hash, var| hash * 31 + var.1.get().to(Type::U64))
        });
    }
    module
}

#[test]
fn random_code_means_the_same_however_it_is_split_and_run() {
    let mut split = 0;
    for seed in 0..40 {
        let mut rng = Rng::with_seed(seed);
        let module = random_module(&mut rng);
        let inputs = [(); 6].map(|()| [(); 8].map(|()| rng.u64(..)));
        let expected = run(&module, Backend::Interpreter, Limits::NONE, &inputs);
        assert_eq!(run(&module, Backend::Native, Limits::NONE, &inputs), expected, "seed {seed}");
        for (block, function) in
            [(1, 1), (1, usize::MAX), (usize::MAX, 1), (2, 9), (3, 30), (rng.usize(1..40), rng.usize(1..300))]
        {
            let limits = Limits { block, function, ..Limits::NONE };
            split += prepare(module.clone(), limits).unwrap().functions.len() - 2;
            for backend in [Backend::Interpreter, Backend::Native] {
                assert_eq!(run(&module, backend, limits, &inputs), expected, "seed {seed}, {limits:?}, {backend:?}");
            }
        }
    }
    assert!(split > 5000, "{split}");
}

/// Gathers two missing bits in a byte, and stores it.
fn missing_byte() -> Module {
    let mut module = Module::default();
    module.function("missing", |b, [memory, _, _, _]| {
        let [first, second] = [0, 8].map(|offset| memory.load(Type::U64, offset).equals(0).to(Type::U8));
        memory.store(Type::U8, 16, first | second << 1);
        b.word(0)
    });
    module
}

#[test]
fn a_byte_keeps_all_its_bits_across_a_region_and_a_function_split() {
    let finest = Limits { block: 1, function: 1, ..Limits::NONE };
    assert!(prepare(missing_byte(), finest).unwrap().frames[0].contains(&Type::U8));
    for (block, function, backend) in (1..25).flat_map(|block| {
        (1..40).map(move |function| (block, function, [Backend::Native, Backend::Interpreter][function % 2]))
    }) {
        assert_eq!(run(&missing_byte(), backend, Limits { block, function, ..Limits::NONE }, &[[0; 8]])[0].1[2], 3);
    }
}

#[test]
fn the_verifier_refuses_that_byte_as_a_bool() {
    let as_bool = |types: &mut Vec<Type>| *types.iter_mut().rfind(|own| **own == Type::U8).unwrap() = Type::Bool;
    let mut in_local = prepare(missing_byte(), Limits { block: 1, ..Limits::NONE }).unwrap();
    as_bool(&mut in_local.functions[0].locals);
    let mut in_frame = prepare(missing_byte(), Limits { block: 1, function: 1, ..Limits::NONE }).unwrap();
    as_bool(&mut in_frame.frames[0]);
    for module in [in_local, in_frame] {
        let refusal = Program::new(module, Settings::new(Backend::Native)).unwrap_err().to_string();
        assert!(
            refusal.contains("is u8, where bool is needed") || refusal.contains("is bool, where u8 is needed"),
            "{refusal}"
        );
    }
}

#[test]
fn the_verifier_names_each_broken_rule() {
    let fault = |insts: &[Inst], exit: Exit| {
        let block = ir::Block {
            insts: [&[Inst::Const(Type::U8, 3), Inst::Const(Type::Bool, 1), Inst::Get(0)], insts].concat(),
            exit,
            is_cold: false,
        };
        let function = ir::Function {
            name: "f".into(),
            parameters: 1,
            locals: vec![Type::U64, Type::U8],
            result: None,
            blocks: vec![block],
        };
        verify(&Module { functions: vec![function], frames: Vec::new() }).err().unwrap_or_default()
    };
    assert_eq!(fault(&[], Exit::Return(None)), "");
    for (inst, rule) in [
        (Inst::Const(Type::Bool, 3), "3 does not fit bool"),
        (Inst::Convert(Type::Bool, 0), "bool is not an integer"),
        (Inst::Load(Type::Bool, 2, 0), "bool is not an integer"),
        (Inst::Store(Type::U8, 2, 0, 1), "v1 is bool, where u8 is needed"),
        (Inst::Binary(Binary::Or, 1, 0), "v0 is u8, where bool is needed"),
        (Inst::Binary(Binary::Add, 1, 1), "bool is not an integer"),
        (Inst::Select(0, 0, 0), "v0 is u8, where bool is needed"),
        (Inst::Unary(Unary::Not, 3), "v3 is not an earlier value"),
        (Inst::Get(1), "l1 may be read before it is set"),
        (Inst::Get(2), "there is no l2"),
        (Inst::Call(0, vec![0]), "v0 is u8, where u64 is needed"),
        (Inst::GetField(2, 0), "v2 has no field 0"),
    ] {
        let found = fault(&[inst], Exit::Return(None));
        assert!(found.ends_with(rule), "{found}");
    }
    assert!(
        fault(&[], Exit::Branch(0, 0, 0)).ends_with("wrong type")
            && fault(&[], Exit::Return(Some(0))).ends_with("wrong type")
    );
    assert!(fault(&[], Exit::Jump(1)).ends_with("no such block"));
}

#[test]
fn it_prints_as_text() {
    let mut module = Module::default();
    module.function("is_odd", |_, [address]| (address.load(Type::U8, 4) & 1).differs(0));
    let lines = [
        "f0 is_odd(l0: u64) -> bool",
        "b0:",
        "v0: u64 = l0",
        "v1: u8 = load v0+4",
        "v2: u8 = 0x1",
        "v3: u8 = and v1, v2",
        "v4: u8 = 0x0",
        "v5: bool = not_equal v3, v4",
        "return v5",
    ];
    assert_eq!(module.to_string().lines().map(str::trim).collect::<Vec<_>>(), lines);
}
