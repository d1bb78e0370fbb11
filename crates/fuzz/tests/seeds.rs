//! Each target accepts its seeds, so fuzzing starts from deep inside its parser, and refuses some damaged ones.

use protolane_cuda::Stream;

const TRIED: usize = 40;

fn check(name: &str) {
    let target = protolane_fuzz::target(name, Stream::for_tests()).unwrap();
    let (seeds, mut refused) = (target.seeds(), 0);
    for (number, seed) in seeds.iter().enumerate().step_by(seeds.len().div_ceil(TRIED)) {
        assert!(target.run(seed), "seed {number} is refused");
        refused += usize::from(!target.run(&[&seed[..], &[0xff; 3]].concat()));
    }
    assert!(refused > 0, "no damaged seed is refused");
}

macro_rules! tests {
    ($($name:ident)+) => {$(
        #[test]
        fn $name() {
            check(stringify!($name));
        }
    )+};
}

tests!(wire framings plan index pages snappy packed);
