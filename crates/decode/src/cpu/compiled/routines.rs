//! What generated code calls for work that wants vector instructions. Each routine has a portable version, and an AVX2
//! one that is chosen at run time.

use std::sync::LazyLock;

use protolane_codegen::Routine;
use protolane_plan::Enumeration;

use super::Lanes;
use super::generate::Form;
use crate::cpu::fast::{self, CONTINUES, Slot};
use crate::cpu::walk::set_bits;
use crate::wire::{FIXED32, FIXED64};

/// A routine's last argument has a tag in this many bits, and above it the place of a closed enum in the plan.
pub const TAG_BITS: u64 = 40;
/// In place of the size of a packed number.
const VARINTS: usize = 0;
const CLOSED_ENUM: usize = 1;

/// The few operations that differ between instruction sets.
trait Vectors {
    /// A bit for each of 32 bytes that has its high bit set.
    fn high_bits(bytes: &[u8; 32]) -> u32;
    /// A bit for each of 32 tags whose `bits` are `wanted`.
    fn matching(tags: &[u16; 32], bits: u16, wanted: u16) -> u32;
}

struct Portable;

impl Vectors for Portable {
    #[inline(always)]
    fn high_bits(bytes: &[u8; 32]) -> u32 {
        let of_word =
            |word: &[u8; 8]| ((u64::from_le_bytes(*word) & CONTINUES).wrapping_mul(0x0002_0408_1020_4081) >> 56) as u32;
        bytes.as_chunks().0.iter().rev().fold(0, |bits, word| bits << 8 | of_word(word))
    }

    #[inline(always)]
    fn matching(tags: &[u16; 32], bits: u16, wanted: u16) -> u32 {
        Self::high_bits(&tags.map(|tag| u8::from(tag & bits == wanted) << 7))
    }
}

/// Defines the routines for one instruction set, which needs the given features.
macro_rules! routines {
    ($vectors:ty $(, $features:literal)?) => {{
        $(#[target_feature(enable = $features)])?
        unsafe extern "C" fn match_tags(lanes: u64, bits: u64, wanted: u64, _: u64) -> u64 {
            // SAFETY: generated code passes its lanes.
            let tags = unsafe { &(*(lanes as *const Lanes)).tags };
            let of_half = |half| u64::from(<$vectors>::matching(half, bits as u16, wanted as u16));
            tags.as_chunks().0.iter().rev().fold(0, |lanes, half| lanes << 32 | of_half(half))
        }

        $(#[target_feature(enable = $features)])?
        unsafe extern "C" fn packed<const SIZE: usize, const JAVA: bool>(lanes: u64, slot: u64, chosen: u64, tag: u64) -> u64 {
            // SAFETY: generated code passes its lanes, one of its slots, and lanes that are at a record.
            unsafe { take_runs::<$vectors, SIZE, JAVA>(&mut *(lanes as *mut Lanes), &mut *(slot as *mut Slot), chosen, tag) };
            chosen
        }

        Routines {
            match_tags: Routine { name: "match_tags", run: match_tags },
            fixed32: Routine { name: "packed_fixed32", run: packed::<4, false> },
            fixed64: Routine { name: "packed_fixed64", run: packed::<8, false> },
            varints: Routine { name: "packed_varints", run: packed::<VARINTS, false> },
            java_varints: Routine { name: "packed_java_varints", run: packed::<VARINTS, true> }, closed_enum: Routine { name: "packed_closed_enum", run: packed::<CLOSED_ENUM, false> },
        }
    }};
}

struct Routines {
    match_tags: Routine,
    fixed32: Routine,
    fixed64: Routine,
    varints: Routine,
    java_varints: Routine,
    closed_enum: Routine,
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    pub struct Avx2;

    impl super::Vectors for Avx2 {
        #[inline(always)]
        fn high_bits(bytes: &[u8; 32]) -> u32 {
            // SAFETY: this type is used only where AVX2 was detected.
            unsafe { _mm256_movemask_epi8(bytemuck::cast(*bytes)) as u32 }
        }

        #[inline(always)]
        fn matching(tags: &[u16; 32], bits: u16, wanted: u16) -> u32 {
            let [low, high]: [__m256i; 2] = bytemuck::cast(*tags);
            // SAFETY: as above.
            unsafe {
                let bits = _mm256_set1_epi16(bits as i16);
                let wanted = _mm256_set1_epi16(wanted as i16);
                let low = _mm256_cmpeq_epi16(_mm256_and_si256(low, bits), wanted);
                let high = _mm256_cmpeq_epi16(_mm256_and_si256(high, bits), wanted);
                _mm256_movemask_epi8(_mm256_permute4x64_epi64::<0b1101_1000>(_mm256_packs_epi16(low, high))) as u32
            }
        }
    }
}

/// `PROTOLANE_PORTABLE` turns the vector versions off, so that the others can be tested anywhere.
static ROUTINES: LazyLock<Routines> = LazyLock::new(|| {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("bmi1")
        && is_x86_feature_detected!("bmi2")
        && std::env::var_os("PROTOLANE_PORTABLE").is_none()
    {
        return routines!(x86::Avx2, "avx2,bmi1,bmi2");
    }
    routines!(Portable)
});

/// Takes the lanes, the bits of a tag that count, and their value. Gives a bit for each lane that has it next.
pub static MATCH_TAGS: LazyLock<Routine> = LazyLock::new(|| ROUTINES.match_tags);

/// Takes what a generated loop takes, and decodes one packed run of each lane.
pub fn for_packed(form: &Form) -> Routine {
    match form.wire_type {
        FIXED32 => ROUTINES.fixed32,
        FIXED64 => ROUTINES.fixed64,
        _ if form.listed.is_some() => ROUTINES.closed_enum,
        _ if form.has_java_varints => ROUTINES.java_varints,
        _ => ROUTINES.varints,
    }
}

/// A lane whose run is malformed, or has an unlisted number, stays where it is.
///
/// # Safety
/// The lanes must be as [`super::Code::walk`] set them up, and each chosen one must be before its end.
#[inline(always)]
unsafe fn take_runs<V: Vectors, const SIZE: usize, const JAVA: bool>(
    lanes: &mut Lanes,
    slot: &mut Slot,
    chosen: u64,
    tag: u64,
) {
    let (tag, enum_id) = (tag % (1 << TAG_BITS), (tag >> TAG_BITS) as usize);
    let items = lanes.items as *mut u64;
    let first = lanes.item_count as usize;
    let tag_bytes = tag.ilog2() as usize / 8 + 1;
    let mut count = first;
    let mut long_ones = Vec::new();
    for lane in set_bits(chosen) {
        // SAFETY: a stage has slack after every position in a message.
        let window = unsafe { &*(lanes.at[lane] as *const fast::Window) };
        let has_tag = fast::word(window, 0) & u64::MAX >> (64 - 8 * tag_bytes) == tag;
        let Some((len, size)) = fast::length(window, tag_bytes).filter(|_| has_tag) else { continue };
        let start = lanes.at[lane] + (tag_bytes + size) as u64;
        let next = start + len as u64;
        if next > lanes.end[lane] {
            continue;
        }
        // SAFETY: the run is inside its message, and there is room for an item at each of its bytes, and some spare.
        let (taken, tag) = unsafe {
            let taken = match SIZE {
                CLOSED_ENUM => {
                    let enumeration = &*(lanes.enums as *const Enumeration).add(enum_id);
                    let taken = split_varints::<V, JAVA>(start as *const u8, len, items, count, &mut long_ones);
                    let is_listed = |&item: &u64| enumeration.find(fast::gather_groups(item) as i32).is_some();
                    taken.filter(|&taken| std::slice::from_raw_parts(items.add(count), taken).iter().all(is_listed))
                }
                VARINTS => split_varints::<V, JAVA>(start as *const u8, len, items, count, &mut long_ones),
                _ => widen::<SIZE>(start as *const u8, len, items.add(count)),
            };
            (taken, (next as *const u16).read_unaligned())
        };
        let Some(taken) = taken else {
            long_ones.retain(|long: &(usize, u64)| long.0 < count);
            continue;
        };
        (slot.cells[lane], lanes.at[lane], lanes.tags[lane]) =
            (taken as u64, next, tag * u16::from(next < lanes.end[lane]));
        count += taken;
    }
    if matches!(SIZE, VARINTS | CLOSED_ENUM) {
        // SAFETY: those items were written above.
        let own = unsafe { std::slice::from_raw_parts_mut(items.add(first), count - first) };
        for item in own.iter_mut() {
            *item = fast::gather_groups(*item);
        }
        long_ones.into_iter().for_each(|(index, value)| own[index - first] = value);
    }
    (slot.run, lanes.item_count) = ([first, count], count as u64);
}

/// Writes a run's numbers, 32 bytes at a time, and gives their count.
///
/// # Safety
/// `run` must be `len` bytes of a stage, and `out` must have room for an item at each of them, and for the spare ones.
#[inline(always)]
unsafe fn widen<const SIZE: usize>(run: *const u8, len: usize, out: *mut u64) -> Option<usize> {
    for at in (0..len).step_by(32) {
        // SAFETY: by this function's contract: 32 bytes are within the slack, and their numbers within the spare.
        unsafe {
            let bytes = run.add(at).cast::<[u8; 32]>().read();
            let out = out.add(at / SIZE);
            match SIZE {
                4 => {
                    for (at, number) in bytes.as_chunks().0.iter().enumerate() {
                        out.add(at).write(u32::from_le_bytes(*number).into());
                    }
                }
                _ => out.cast::<[u8; 32]>().write(bytes),
            }
        }
    }
    len.is_multiple_of(SIZE).then(|| len / SIZE)
}

/// Writes the bytes of each varint as an item from `first` on, and gives their count. Their ends are found 32 bytes at a
/// time, so none waits for the one before it. One that does not fit a word goes to `long_ones`, with its index.
///
/// # Safety
/// `run` must be `len` bytes of a stage. From `first` on, `items` must have room for an item at each of them,
/// and for the spare ones.
#[inline(always)]
unsafe fn split_varints<V: Vectors, const JAVA: bool>(
    run: *const u8,
    len: usize,
    items: *mut u64,
    first: usize,
    long_ones: &mut Vec<(usize, u64)>,
) -> Option<usize> {
    let mut count = first;
    let mut start = 0;
    for base in (0..len).step_by(32) {
        // SAFETY: by this function's contract: every read is within the slack, and every write within the spare.
        unsafe {
            let bytes = run.add(base).cast::<[u8; 32]>().read();
            let inside = u32::MAX >> 32usize.saturating_sub(len - base);
            let ends = !V::high_bits(&bytes) & inside;
            if ends == inside && start == base {
                for (at, byte) in bytes.iter().enumerate() {
                    items.add(count + at).write(u64::from(*byte));
                }
                (count, start) = (count + inside.trailing_ones() as usize, len.min(base + 32));
                continue;
            }
            for end in set_bits(ends.into()) {
                let size = base + end + 1 - start;
                let window = &*run.add(start).cast::<fast::Window>();
                let mut own = fast::word(window, 0);
                if size > 8 {
                    long_ones.push((count, fast::varint(window, 0, u64::from(JAVA) << 63)?.0));
                } else {
                    own &= u64::MAX >> (64 - 8 * size);
                }
                items.add(count).write(own);
                (count, start) = (count + 1, start + size);
            }
        }
    }
    (start == len).then(|| count - first)
}
