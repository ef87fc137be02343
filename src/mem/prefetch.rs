//! Hints that ask for a cache line early, and the processor that needs more than hints.

use once_cell::sync::Lazy;

/// How the writer of a ring takes the lines of its next frame out of the reader's cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prefetch {
    /// By [`prefetch_for_writing`].
    Hint,
    /// By storing a zero in each.
    Store,
}

impl Prefetch {
    pub fn for_this_processor() -> Self {
        if is_amd() { Self::Store } else { Self::Hint }
    }
}

/// On Zen, [`prefetch_for_writing`] leaves a line that another core has read as it is, and only a store
/// takes it. And `rep movsb`, which glibc uses for long copies, is slow there unless both ends are aligned.
#[inline]
pub fn is_amd() -> bool {
    static IS_AMD: Lazy<bool> = Lazy::new(|| {
        #[cfg(target_arch = "x86_64")]
        #[allow(unused_unsafe, reason = "the oldest Rust that we support needs it")]
        // SAFETY: every x86-64 processor has this instruction, and this leaf.
        return unsafe { std::arch::x86_64::__cpuid(0) }.ebx.to_le_bytes() == *b"Auth";
        #[cfg(not(target_arch = "x86_64"))]
        false
    });
    *IS_AMD
}

/// Whether this is Zen 5 or later. There `rep movsb` is fast if only its destination is aligned, and then
/// takes the lines that it writes without reading them.
#[inline]
pub fn streams_lines() -> bool {
    static IS_ZEN_5: Lazy<bool> = Lazy::new(|| {
        #[cfg(target_arch = "x86_64")]
        {
            const ZEN_5: u32 = 0x1a;
            #[allow(unused_unsafe, reason = "the oldest Rust that we support needs it")]
            // SAFETY: every x86-64 processor has this instruction, and this leaf.
            let signature = unsafe { std::arch::x86_64::__cpuid(1) }.eax;
            is_amd() && (signature >> 8 & 0xf) + (signature >> 20 & 0xff) >= ZEN_5
        }
        #[cfg(not(target_arch = "x86_64"))]
        false
    });
    *IS_ZEN_5
}

#[inline(always)]
pub fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint, and faults on no address.
    unsafe {
        std::arch::asm!("prefetcht0 [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
    }
    _ = address;
}

#[inline(always)]
pub fn prefetch_for_writing(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: as for `prefetch`.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as for `prefetch`.
    unsafe {
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
    }
    _ = address;
}
