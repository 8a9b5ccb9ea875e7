use std::arch::aarch64::{vreinterpretq_f32_s32 as vector, vreinterpretq_s32_f32 as bits, *};

use super::dot::Dot;
use super::pairs::{FP16_TERMS, Pairs};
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

    type Native = DotProduct;

    fn native(self) -> Option<DotProduct> {
        std::arch::is_aarch64_feature_detected!("dotprod").then_some(DotProduct(self))
    }

    type Pairs = Fp16;

    fn pairs(self) -> Option<Self::Pairs> {
        std::arch::is_aarch64_feature_detected!("fp16").then_some(Fp16(self))
    }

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
        fn dot_widened(x, w, sums) = {
            let (x, w) = (vreinterpretq_s8_f32(x), vreinterpretq_s8_f32(w));
            let (low, high) = (vmull_s8(vget_low_s8(x), vget_low_s8(w)), vmull_high_s8(x, w));
            vector(vaddq_s32(bits(sums), vpaddq_s32(vpaddlq_s16(low), vpaddlq_s16(high))))
        };
        fn push_byte(high, low) = vector(vsliq_n_s32::<8>(bits(low), bits(high)));
        fn low_half(x) = vector(vshlq_n_s32::<16>(bits(x)));
        fn high_half(x) = vector(vandq_s32(bits(x), vdupq_n_s32(!0xffff)));
        fn add_integers(a, b) = vector(vaddq_s32(bits(a), bits(b)));
        fn integers_to_floats(x) = vcvtq_f32_s32(bits(x));
        fn round_to_integers(x) = vector(vcvtnq_s32_f32(x));
        fn raise(x, bound) = vmaxnmq_f32(x, bound);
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
    unsafe fn load_bytes(self, from: *const i8) -> float32x4_t {
        // SAFETY: the caller vouches for the memory.
        unsafe {
            let bytes = vcreate_s8(from.cast::<u32>().read_unaligned().into());
            vector(vmovl_s16(vget_low_s16(vmovl_s8(bytes))))
        }
    }

    #[inline(always)]
    unsafe fn store_bytes(self, to: *mut i8, x: float32x4_t) {
        // SAFETY: the caller vouches for the memory.
        unsafe {
            let words = vmovn_s32(bits(x));
            to.cast::<u32>()
                .write_unaligned(vget_lane_u32::<0>(vreinterpret_u32_s8(vmovn_s16(vcombine_s16(words, words)))));
        }
    }

    #[inline(always)]
    unsafe fn load(self, from: *const f32) -> float32x4_t {
        // SAFETY: the caller vouches for the memory.
        unsafe { from.cast::<float32x4_t>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, x: float32x4_t) {
        // SAFETY: the caller vouches for the memory.
        unsafe { to.cast::<float32x4_t>().write_unaligned(x) }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct DotProduct(Neon);

/// Stable Rust has no intrinsic for it.
#[inline]
#[target_feature(enable = "dotprod")]
fn sdot(x: float32x4_t, w: float32x4_t, mut sums: float32x4_t) -> float32x4_t {
    // SAFETY: the instruction touches only its registers.
    unsafe {
        std::arch::asm!(
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
            inout(vreg) sums, in(vreg) x, in(vreg) w,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

impl Dot for DotProduct {
    type Simd = Neon;
    const NAME: &'static str = "int8.dotprod";

    #[inline(always)]
    fn simd(self) -> Neon {
        self.0
    }

    #[inline(always)]
    fn enter(self, body: impl FnOnce()) {
        #[target_feature(enable = "dotprod")]
        fn enabled(body: impl FnOnce()) {
            body();
        }
        // SAFETY: `native` found the feature.
        unsafe { enabled(body) }
    }

    #[inline(always)]
    fn add_products(self, x: float32x4_t, w: float32x4_t, sums: float32x4_t) -> float32x4_t {
        // SAFETY: holding `self` means that the CPU has the instruction.
        unsafe { sdot(x, w, sums) }
    }
}

/// Multiplies and sums eight FP16 numbers at a time. The instructions that sum them in FP32 take only four, like FP32's
/// own, and few CPUs have them.
#[derive(Clone, Copy)]
pub(crate) struct Fp16(Neon);

impl Dot for Fp16 {
    type Simd = Neon;
    const NAME: &'static str = "fp16.pairs";
    const ON_BYTES: bool = false;
    const CHANNELS_PER_ROW: usize = 2;
    const FINISHES_IN_REGISTERS: bool = false;
    const MAX_TERMS: Option<usize> = Some(FP16_TERMS);

    #[inline(always)]
    fn simd(self) -> Neon {
        self.0
    }

    #[inline(always)]
    fn enter(self, body: impl FnOnce()) {
        #[target_feature(enable = "fp16")]
        fn enabled(body: impl FnOnce()) {
            body();
        }
        // SAFETY: `pairs` found the feature.
        unsafe { enabled(body) }
    }

    #[inline(always)]
    fn add_products(self, x: float32x4_t, w: float32x4_t, sums: float32x4_t) -> float32x4_t {
        // SAFETY: holding `self` means that the CPU has the instruction.
        unsafe {
            let (x, w, sums) = (vreinterpretq_f16_f32(x), vreinterpretq_f16_f32(w), vreinterpretq_f16_f32(sums));
            vreinterpretq_f32_f16(vfmaq_f16(sums, x, w))
        }
    }

    #[inline(always)]
    fn widen(self, sums: float32x4_t) -> float32x4_t {
        // SAFETY: holding `self` means that the CPU has the instructions.
        unsafe {
            let halves = vreinterpretq_f16_f32(sums);
            vpaddq_f32(vcvt_f32_f16(vget_low_f16(halves)), vcvt_high_f32_f16(halves))
        }
    }
}

impl Pairs for Fp16 {
    type Half = half::f16;

    fn speed(self) -> Option<f64> {
        // Twice the lanes, less the broadcasts of pairs and the widening of short sums.
        Some(1.3)
    }
}
