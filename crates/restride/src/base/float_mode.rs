//! Keeps a thread's own settings for floats out of a copy's arithmetic.
//!
//! A program may tell a thread to flush subnormals to zero, as `torch.set_flush_denormal` does, and
//! new threads inherit that. A cast would then depend on which thread took each part of it.

use std::arch::asm;

/// While this lives, the thread rounds to nearest and keeps subnormals.
#[must_use = "the thread's own mode comes back when this is dropped"]
pub(crate) struct DefaultFloatMode {
    own: Option<Mode>,
}

impl DefaultFloatMode {
    #[inline(always)]
    pub fn enter() -> DefaultFloatMode {
        let own = Some(mode()).filter(|own| own & !FLAGS != DEFAULT);
        own.inspect(|_| set_mode(DEFAULT));
        DefaultFloatMode { own }
    }
}

impl Drop for DefaultFloatMode {
    #[inline(always)]
    fn drop(&mut self) {
        self.own.into_iter().for_each(set_mode);
    }
}

/// The register of that mode: MXCSR on x86-64, and FPCR on Arm.
#[cfg(target_arch = "x86_64")]
type Mode = u32;
#[cfg(not(target_arch = "x86_64"))]
type Mode = u64;

const DEFAULT: Mode = if cfg!(target_arch = "x86_64") {
    0x1f80
} else {
    0
};
/// The bits that only record what earlier arithmetic has met.
const FLAGS: Mode = if cfg!(target_arch = "x86_64") {
    0x3f
} else {
    0
};

/// On any other processor it is always the default.
#[inline(always)]
fn mode() -> Mode {
    let mut mode = DEFAULT;
    // SAFETY: these only read the register, into a local.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("stmxcsr [{}]", in(reg) &raw mut mode, options(nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("mrs {}, fpcr", out(reg) mode, options(nomem, nostack, preserves_flags));
    }
    mode
}

#[cold]
fn set_mode(mode: Mode) {
    // SAFETY: it is the mode that Rust expects, or else the one that the caller's thread came with.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("ldmxcsr [{}]", in(reg) &raw const mode, options(nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("msr fpcr, {}", in(reg) mode, options(nostack));
    }
}
