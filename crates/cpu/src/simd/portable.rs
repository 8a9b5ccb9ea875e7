//! Plain Rust on arrays, which the compiler maps to whatever the baseline target has.

use half::f16;

use super::dot::{Dot, Widened};
use super::pairs::{FP16_TERMS, Pairs};
use super::{Byte, Simd};

/// `--cfg wide_portable` gives the kernels the sizes and fused sums of AVX-512, to test those on a CPU without it.
const LANES: usize = if cfg!(wide_portable) { 16 } else { 4 };

#[derive(Clone, Copy)]
pub(crate) struct Portable;

#[inline(always)]
fn integer(lane: f32) -> i32 {
    lane.to_bits() as i32
}

#[inline(always)]
fn lane_of(integer: i32) -> f32 {
    f32::from_bits(integer as u32)
}

macro_rules! lane_methods {
    ($(fn $name:ident($($argument:ident),*) = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: [f32; LANES]),*) -> [f32; LANES] {
            let lane = |index: usize| {
                $(let $argument = $argument[index];)*
                $body
            };
            std::array::from_fn(lane)
        }
    )*};
}

impl Simd for Portable {
    type Vector = [f32; LANES];
    const LANES: usize = LANES;
    const ACCUMULATORS: usize = if cfg!(wide_portable) { 24 } else { 12 };

    type Native = Widened<Self>;
    const HAS_WORDS: bool = true;

    fn native(self) -> Option<Self::Native> {
        None
    }

    type Pairs = SoftFp16;

    fn pairs(self) -> Option<Self::Pairs> {
        Some(SoftFp16)
    }

    #[inline(always)]
    fn enter(self, body: impl FnOnce()) {
        body();
    }

    lane_methods! {
        fn add(a, b) = a + b;
        fn sub(a, b) = a - b;
        fn mul(a, b) = a * b;
        fn div(a, b) = a / b;
        fn mul_add(a, b, c) = if cfg!(wide_portable) { a.mul_add(b, c) } else { a * b + c };
        fn at_least(bound, x) = if bound > x { bound } else { x };
        fn at_most(bound, x) = if bound < x { bound } else { x };
        fn if_at_most(a, b, then, otherwise) = if a <= b { then } else { otherwise };
        fn floor(x) = x.floor();
        fn dot_widened(x, w, sums) = {
            let products = x.to_ne_bytes().into_iter().zip(w.to_ne_bytes()).map(|(x, w)| i32::from(x as Byte) * i32::from(w as i8));
            lane_of(products.fold(integer(sums), i32::wrapping_add))
        };
        fn push_byte(high, low) = lane_of(integer(high) << 8 | integer(low) & 0xff);
        fn low_half(x) = lane_of(integer(x) << 16);
        fn high_half(x) = lane_of(integer(x) & !0xffff);
        fn add_integers(a, b) = lane_of(integer(a).wrapping_add(integer(b)));
        fn integers_to_floats(x) = integer(x) as f32;
        fn round_to_integers(x) = lane_of(x.round_ties_even() as i32);
        fn raise(x, bound) = if x > bound { x } else { bound };
        fn sqrt(x) = x.sqrt();
        fn scale(x, n) = (f64::from(x) * f64::from_bits(((n as i64 + 1023) as u64) << 52)) as f32;
    }

    #[inline(always)]
    fn splat(self, x: f32) -> [f32; LANES] {
        [x; LANES]
    }

    #[inline(always)]
    unsafe fn load_bytes(self, from: *const Byte) -> [f32; LANES] {
        // SAFETY: the caller vouches for the memory.
        unsafe { from.cast::<[Byte; LANES]>().read().map(|byte| lane_of(byte.into())) }
    }

    #[inline(always)]
    unsafe fn store_bytes(self, to: *mut Byte, x: [f32; LANES]) {
        // SAFETY: the caller vouches for the memory.
        unsafe { to.cast::<[Byte; LANES]>().write(x.map(|lane| integer(lane) as Byte)) }
    }

    #[inline(always)]
    unsafe fn load(self, from: *const f32) -> [f32; LANES] {
        // SAFETY: the caller vouches for the memory.
        unsafe { from.cast::<[f32; LANES]>().read() }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, x: [f32; LANES]) {
        // SAFETY: the caller vouches for the memory.
        unsafe { to.cast::<[f32; LANES]>().write(x) }
    }
}

/// Arm's arithmetic in FP16, an element at a time. It lets any machine test the kernel that keeps short sums.
#[derive(Clone, Copy)]
pub(crate) struct SoftFp16;

fn halves(lane: f32) -> [f32; 2] {
    bytemuck::cast::<f32, [f16; 2]>(lane).map(f16::to_f32)
}

impl Dot for SoftFp16 {
    type Simd = Portable;
    const NAME: &'static str = "fp16.imitated";
    const ON_BYTES: bool = false;
    const CHANNELS_PER_ROW: usize = 2;
    const FINISHES_IN_REGISTERS: bool = false;
    const ACCUMULATORS: usize = 4;
    const MAX_TERMS: Option<usize> = Some(FP16_TERMS);

    fn simd(self) -> Portable {
        Portable
    }

    #[inline(never)]
    fn add_products(self, x: [f32; LANES], w: [f32; LANES], sums: [f32; LANES]) -> [f32; LANES] {
        std::array::from_fn(|lane| {
            let [x, w, sums] = [x, w, sums].map(|vector| halves(vector[lane]));
            bytemuck::cast([0, 1].map(|half| f16::from_f32(x[half] * w[half] + sums[half])))
        })
    }

    fn widen(self, sums: [f32; LANES]) -> [f32; LANES] {
        sums.map(|lane| halves(lane).iter().sum())
    }
}

impl Pairs for SoftFp16 {
    type Half = f16;

    fn speed(self) -> Option<f64> {
        None
    }
}
