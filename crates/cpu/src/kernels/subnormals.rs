//! On x86, a product with a subnormal number can take a hundred times as long, and the dead channels of trained
//! networks are full of them. In a sum of products, taking them as 0 moves the result by next to nothing.

/// While it lives, this thread's arithmetic takes subnormal numbers as 0.
pub(super) struct Flush {
    #[cfg(target_arch = "x86_64")]
    before: u32,
}

#[cfg(not(target_arch = "x86_64"))]
impl Flush {
    /// Other processors take them at full speed.
    pub fn begin() -> Self {
        Self {}
    }
}

#[cfg(target_arch = "x86_64")]
impl Flush {
    /// MXCSR's flags for results and for operands.
    const FLAGS: u32 = 1 << 15 | 1 << 6;

    pub fn begin() -> Self {
        let mut before = 0u32;
        // SAFETY: this only stores the control register into `before`.
        unsafe { std::arch::asm!("stmxcsr [{}]", in(reg) &raw mut before, options(nostack, preserves_flags)) };
        Self::set(before | Self::FLAGS);
        Self { before }
    }

    fn set(control: u32) {
        // SAFETY: the compiler assumes the default mode, so it might fold or move arithmetic across this. Only a kernel
        // runs in between, behind a virtual call and on data from memory, and either mode's result is acceptable.
        unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &raw const control, options(nostack)) };
    }
}

#[cfg(target_arch = "x86_64")]
impl Drop for Flush {
    fn drop(&mut self) {
        Self::set(self.before);
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use std::hint::black_box;

    #[test]
    fn the_callers_mode_comes_back() {
        let halved = || black_box(black_box(f32::MIN_POSITIVE) * black_box(0.5)).to_bits();
        let flush = super::Flush::begin();
        assert_eq!(halved(), 0);
        drop(flush);
        assert_eq!(halved(), 1 << 22);
    }
}
