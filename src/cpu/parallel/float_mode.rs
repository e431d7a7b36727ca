//! A thread's floating-point mode: how it rounds, and whether it flushes subnormal numbers.

/// The value of the control register. On processors other than x86 and AArch64 it is always zero.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct FloatMode(pub usize);

impl FloatMode {
    /// The mode that a process starts in.
    pub const DEFAULT: Self = Self(register::DEFAULT);

    pub fn current() -> Self {
        Self(register::read())
    }

    /// Puts this thread in the mode, and returns the one that it was in.
    pub fn install(self) -> Self {
        let before = Self::current();
        if before != self {
            register::write(self.0);
        }
        before
    }
}

#[cfg(all(any(target_arch = "x86", target_arch = "x86_64"), target_feature = "sse"))]
mod register {
    use std::arch::asm;

    pub const DEFAULT: usize = 0x1f80;
    /// These bits of MXCSR record exceptions, and control nothing.
    const FLAGS: u32 = 0x3f;

    pub fn read() -> usize {
        let mut value = 0u32;
        // SAFETY: it writes only to `value`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut value, options(nostack, preserves_flags)) };
        (value & !FLAGS) as usize
    }

    pub fn write(value: usize) {
        // SAFETY: it reads only the value, which is the default or a mode that the program chose
        // for its own thread. No access to memory depends on how a kernel rounds.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &(value as u32), options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod register {
    use std::arch::asm;

    pub const DEFAULT: usize = 0;

    pub fn read() -> usize {
        let value;
        // SAFETY: it only reads FPCR.
        unsafe { asm!("mrs {}, fpcr", out(reg) value, options(nostack, preserves_flags)) };
        value
    }

    pub fn write(value: usize) {
        // SAFETY: the value is the default or a mode that the program chose for its own thread. No
        // access to memory depends on how a kernel rounds.
        unsafe { asm!("msr fpcr, {}", in(reg) value, options(nostack, preserves_flags)) };
    }
}

#[cfg(not(any(
    all(any(target_arch = "x86", target_arch = "x86_64"), target_feature = "sse"),
    target_arch = "aarch64"
)))]
mod register {
    pub const DEFAULT: usize = 0;

    pub fn read() -> usize {
        DEFAULT
    }

    pub fn write(_: usize) {}
}
