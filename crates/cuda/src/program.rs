//! Kernel source, and the types and constants that it shares with Rust.
//!
//! Shared declarations are written once, in Rust, and printed as C++ ahead of the kernels, so the two cannot drift.

use std::fmt::Write;
use std::sync::LazyLock;

use bytemuck::Pod;
use twox_hash::XxHash3_128;

use crate::Ptr;

/// A type that kernels know under a C++ name.
pub trait DeviceType {
    /// The C++ spelling.
    fn name() -> String;

    /// The C++ that declares it, if it is not built in.
    fn declaration() -> String {
        String::new()
    }
}

macro_rules! built_in {
    ($($name:ident)+) => {
        $(impl DeviceType for $name {
            fn name() -> String {
                stringify!($name).into()
            }
        })+
    };
}
built_in!(u8 u16 u32 u64 i32 i64);

impl<T: DeviceType> DeviceType for Ptr<T> {
    fn name() -> String {
        T::name() + "*"
    }
}

/// Defines structs with one layout in Rust and in kernels. They may have no padding.
#[macro_export]
macro_rules! device_structs {
    ($($(#[$doc:meta])* $vis:vis struct $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)+ })+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, ::bytemuck::Pod, ::bytemuck::Zeroable)]
        #[repr(C)]
        $vis struct $name {
            $($(#[$field_doc])* pub $field: $type,)+
        }

        impl $crate::DeviceType for $name {
            fn name() -> String {
                stringify!($name).into()
            }

            fn declaration() -> String {
                let fields = [$(format!("  {} {};\n", <$type as $crate::DeviceType>::name(), stringify!($field))),+];
                // The widest alignment that the size allows lets kernels move a struct in few loads.
                let alignment = 1 << size_of::<Self>().trailing_zeros().min(3);
                format!("struct alignas({alignment}) {} {{\n{}}};\n", stringify!($name), fields.concat())
            }
        }
    )+};
}

/// Defines `u32` constants, and a list of them for [`ProgramBuilder::constants`].
#[macro_export]
macro_rules! device_constants {
    ($vis:vis $list:ident { $($(#[$doc:meta])* $name:ident = $value:expr,)+ }) => {
        $($(#[$doc])* $vis const $name: u32 = $value;)+
        /// The constants that kernels share.
        $vis const $list: &[(&str, u32)] = &[$((stringify!($name), $name)),+];
    };
}

/// The source of some kernels. Each is compiled by itself, with all the source but the other kernels.
#[derive(Debug)]
pub struct Program {
    pub(crate) name: &'static str,
    pub(crate) source: String,
    pub(crate) source_hash: u128,
    /// The names of its kernels.
    pub(crate) kernels: Vec<String>,
    slow_kernels: &'static [&'static str],
}

/// Assembles a [`Program`]. Each part sees the parts before it.
pub struct ProgramBuilder {
    name: &'static str,
    source: String,
    slow_kernels: &'static [&'static str],
}

/// The name of the kernel whose definition starts on `line`.
fn kernel_defined_by(line: &str) -> Option<&str> {
    let (name, _) = line.strip_prefix("KERNEL(")?.split_once(',')?;
    Some(name)
}

impl Program {
    /// Starts a program with the contents of `device.cuh`. `name` must be unique.
    pub fn builder(name: &'static str) -> ProgramBuilder {
        ProgramBuilder { name, source: String::new(), slow_kernels: &[] }.file("device.cuh", include_str!("device.cuh"))
    }

    /// The source, with every other kernel made an `OMITTED_KERNEL`.
    pub(crate) fn source_with_only(&self, kernel: &str) -> String {
        let mut source = String::new();
        for line in self.source.split_inclusive('\n') {
            if kernel_defined_by(line).is_some_and(|name| name != kernel) {
                source += "OMITTED_";
            }
            source += line;
        }
        source
    }

    /// Lower for a kernel that takes longer to compile.
    pub(crate) fn slowness_rank(&self, kernel: &str) -> usize {
        self.slow_kernels.iter().position(|&slow| slow == kernel).unwrap_or(usize::MAX)
    }
}

impl ProgramBuilder {
    /// Adds constants.
    pub fn constants(mut self, constants: &[(&str, u32)]) -> Self {
        for (name, value) in constants {
            let _ = writeln!(self.source, "constexpr u32 {name} = {value}u;");
        }
        self
    }

    /// Adds the declaration of a struct.
    pub fn declare<T: DeviceType>(mut self) -> Self {
        self.source += &T::declaration();
        self
    }

    /// Adds a source file.
    pub fn file(mut self, name: &str, source: &str) -> Self {
        let _ = writeln!(self.source, "#line 1 \"{name}\"\n{source}");
        self
    }

    /// Names the kernels that take longest to compile, slowest first, so that they are started first.
    pub fn slow_to_compile(mut self, kernels: &'static [&'static str]) -> Self {
        self.slow_kernels = kernels;
        self
    }

    /// The finished program.
    pub fn build(self) -> Program {
        let Self { name, source, slow_kernels } = self;
        let kernels: Vec<String> = source.lines().filter_map(kernel_defined_by).map(String::from).collect();
        for slow in slow_kernels {
            assert!(kernels.iter().any(|kernel| kernel == slow), "the {name} program has no kernel {slow}");
        }
        Program { name, source_hash: XxHash3_128::oneshot(source.as_bytes()), source, kernels, slow_kernels }
    }
}

/// One entry point of a program.
#[derive(Debug)]
pub struct Kernel {
    /// The program that defines it.
    pub program: &'static LazyLock<Program>,
    /// The name given to the `KERNEL` macro.
    pub name: &'static str,
    /// Threads in a block, as given to the `KERNEL` macro.
    pub threads: u32,
}

/// The independent pieces of work in one launch, usually one for each column.
pub struct Jobs<J> {
    pub(crate) jobs: Vec<J>,
    pub(crate) first_blocks: Vec<u32>,
    pub(crate) blocks: u32,
    items_per_block: usize,
    pub(crate) slices: u32,
}

impl<J: Pod> Jobs<J> {
    /// No jobs yet, for a kernel whose blocks each take `items_per_block` items.
    pub fn new(items_per_block: u32) -> Self {
        Self::with_capacity(items_per_block, 0)
    }

    /// As [`Self::new`], with room for this many jobs.
    pub fn with_capacity(items_per_block: u32, jobs: usize) -> Self {
        let (jobs, first_blocks) = (Vec::with_capacity(jobs), Vec::with_capacity(jobs));
        Self { jobs, first_blocks, blocks: 0, items_per_block: items_per_block as usize, slices: 1 }
    }

    /// Adds a job with enough blocks for `items`. A job with no items is left out.
    pub fn push(&mut self, job: J, items: usize) {
        if items > 0 {
            self.jobs.push(job);
            self.first_blocks.push(self.blocks);
            let blocks = items.div_ceil(self.items_per_block).saturating_add(self.blocks as usize);
            self.blocks = u32::try_from(blocks).expect("a launch has too many blocks");
        }
    }

    /// Runs the first part of every job before the second part of any, in up to this many slices. Jobs that read the same
    /// memory in the same order then find it in the cache.
    pub fn in_slices(mut self, slices: usize) -> Self {
        // Each job has a block in each slice, if only an idle one.
        const LEAST_MEAN_BLOCKS: usize = 4;
        let most = self.blocks as usize / (self.jobs.len() * LEAST_MEAN_BLOCKS).max(1);
        self.slices = if self.jobs.len() > 1 { slices.min(most).max(1) as u32 } else { 1 };
        self
    }

    /// The `first_blocks` and `slice_blocks` of device.cuh's `Launch`, for a sliced launch.
    pub(crate) fn slice_table(&self) -> (Vec<u32>, u32) {
        let ends = self.first_blocks.iter().skip(1).chain([&self.blocks]);
        let job_blocks: Vec<u32> = ends.zip(&self.first_blocks).map(|(end, first)| end - first).collect();
        let (mut table, mut slice_blocks) = (Vec::with_capacity(2 * job_blocks.len()), 0);
        for blocks in &job_blocks {
            table.push(slice_blocks);
            slice_blocks += blocks.div_ceil(self.slices);
        }
        table.extend(job_blocks);
        (table, slice_blocks)
    }

    /// These jobs and one more.
    pub fn with(mut self, job: J, items: usize) -> Self {
        self.push(job, items);
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Ptr, Stream};

    device_structs! {
        struct CountJob {
            counts: Ptr<u32>,
        }
    }

    static PROGRAM: LazyLock<Program> = LazyLock::new(|| {
        let kernel = "KERNEL(count_blocks, 32, 32, u64, CountJob) { if (!lane()) atomicAdd(job.counts + block, 1u); }";
        Program::builder("counting").declare::<CountJob>().file("count.cu", kernel).build()
    });
    static COUNT_BLOCKS: Kernel = Kernel { program: &PROGRAM, name: "count_blocks", threads: 32 };

    #[test]
    fn a_sliced_launch_runs_each_block_once() {
        const ROOM: usize = 300;
        let (stream, blocks) = (Stream::for_tests(), [1, 255, 7, 64, 2, 101]);
        for (wanted, slices) in [(0, 1), (2, 2), (7, 7), (1000, 17)] {
            let counts = stream.zeroed(blocks.len() * ROOM * size_of::<u32>()).unwrap();
            let mut jobs = Jobs::new(1);
            for (index, &count) in blocks.iter().enumerate() {
                jobs.push(CountJob { counts: counts.ptr::<u32>().offset(index * ROOM) }, count);
            }
            let jobs = jobs.in_slices(wanted);
            assert_eq!(jobs.slices, slices);
            // SAFETY: each job has a count for each of its blocks, and for those that pad it.
            unsafe { stream.launch(&COUNT_BLOCKS, &0u64, &jobs) }.unwrap();
            for (counts, own) in stream.download::<u32>(&counts).unwrap().chunks(ROOM).zip(blocks) {
                assert_eq!(counts, (0..ROOM).map(|block| u32::from(block < own)).collect::<Vec<_>>());
            }
        }
    }
}
