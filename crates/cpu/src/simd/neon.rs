use std::arch::aarch64::*;

use super::{Simd, register_methods};

#[derive(Clone, Copy)]
pub(crate) struct Neon(());

impl Neon {
    pub fn detect() -> Option<Self> {
        std::arch::is_aarch64_feature_detected!("neon").then_some(Self(()))
    }
}

impl Simd for Neon {
    type Vector = float32x4_t;
    const LANES: usize = 4;
    const ACCUMULATORS: usize = 24;

    #[inline(always)]
    fn enter(self, body: impl FnOnce()) {
        body();
    }

    register_methods! {
        fn add(a, b) = vaddq_f32(a, b);
        fn sub(a, b) = vsubq_f32(a, b);
        fn mul(a, b) = vmulq_f32(a, b);
        fn div(a, b) = vdivq_f32(a, b);
        fn mul_add(a, b, c) = vfmaq_f32(c, a, b);
        fn at_least(bound, x) = vmaxq_f32(bound, x);
        fn at_most(bound, x) = vminq_f32(bound, x);
        fn if_at_most(a, b, then, otherwise) = vbslq_f32(vcleq_f32(a, b), then, otherwise);
        fn floor(x) = vrndmq_f32(x);
        fn sqrt(x) = vsqrtq_f32(x);
        // In two halves, because one exponent field cannot hold the whole range.
        fn scale(x, n) = {
            let n = vcvtq_s32_f32(n);
            let (half, bias) = (vshrq_n_s32::<1>(n), vdupq_n_s32(127));
            let first = vshlq_n_s32::<23>(vaddq_s32(half, bias));
            let second = vshlq_n_s32::<23>(vaddq_s32(vsubq_s32(n, half), bias));
            vmulq_f32(vmulq_f32(x, vreinterpretq_f32_s32(first)), vreinterpretq_f32_s32(second))
        };
    }

    #[inline(always)]
    fn splat(self, x: f32) -> float32x4_t {
        // SAFETY: holding `self` means that the CPU has the instruction.
        unsafe { vdupq_n_f32(x) }
    }

    #[inline(always)]
    unsafe fn load(self, from: *const f32) -> float32x4_t {
        // SAFETY: the caller vouches for the memory.
        unsafe { vld1q_f32(from) }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, x: float32x4_t) {
        // SAFETY: the caller vouches for the memory.
        unsafe { vst1q_f32(to, x) }
    }
}
