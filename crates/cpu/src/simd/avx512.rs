use std::arch::x86_64::{_mm512_castps_si512 as bits, _mm512_castsi512_ps as vector, *};
use std::mem::transmute;

use super::dot::Dot;
use super::pairs::Pairs;
use super::{Simd, register_methods};

#[derive(Clone, Copy)]
pub(crate) struct Avx512(());

impl Avx512 {
    pub fn detect() -> Option<Self> {
        (is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vl")).then_some(Self(()))
    }
}

#[inline(always)]
fn first(count: usize) -> __mmask16 {
    ((1u32 << count) - 1) as __mmask16
}

impl Simd for Avx512 {
    type Vector = __m512;
    const LANES: usize = 16;
    const ACCUMULATORS: usize = 24;

    type Native = Vnni;
    const HAS_SMALL_DOT: bool = true;

    fn native(self) -> Option<Vnni> {
        is_x86_feature_detected!("avx512vnni").then_some(Vnni(self))
    }

    type Pairs = Bf16;

    fn pairs(self) -> Option<Self::Pairs> {
        is_x86_feature_detected!("avx512bf16").then_some(Bf16(self))
    }

    #[inline(always)]
    fn enter(self, body: impl FnOnce()) {
        #[target_feature(enable = "avx512f,avx512vl,avx512bw")]
        fn enabled(body: impl FnOnce()) {
            body();
        }
        // SAFETY: `detect` found these features.
        unsafe { enabled(body) }
    }

    register_methods! {
        fn add(a, b) = _mm512_add_ps(a, b);
        fn sub(a, b) = _mm512_sub_ps(a, b);
        fn mul(a, b) = _mm512_mul_ps(a, b);
        fn div(a, b) = _mm512_div_ps(a, b);
        fn mul_add(a, b, c) = _mm512_fmadd_ps(a, b, c);
        fn at_least(bound, x) = _mm512_max_ps(bound, x);
        fn at_most(bound, x) = _mm512_min_ps(bound, x);
        fn if_at_most(a, b, then, otherwise) = _mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_LE_OQ>(a, b), otherwise, then);
        fn floor(x) = _mm512_roundscale_ps::<{ _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC }>(x);
        fn dot_small(x, w, sums) = {
            let quads = _mm512_madd_epi16(_mm512_maddubs_epi16(bits(x), bits(w)), _mm512_set1_epi16(1));
            vector(_mm512_add_epi32(bits(sums), quads))
        };
        fn dot_widened(x, w, sums) = {
            let (x, w) = (bits(x), bits(w));
            let even_weights = _mm512_srai_epi16::<8>(_mm512_slli_epi16::<8>(w));
            let even = _mm512_madd_epi16(_mm512_and_si512(x, _mm512_set1_epi16(0xff)), even_weights);
            let odd = _mm512_madd_epi16(_mm512_srli_epi16::<8>(x), _mm512_srai_epi16::<8>(w));
            vector(_mm512_add_epi32(_mm512_add_epi32(bits(sums), even), odd))
        };
        fn push_byte(high, low) = vector(_mm512_or_si512(_mm512_slli_epi32::<8>(bits(high)), bits(low)));
        fn low_half(x) = vector(_mm512_slli_epi32::<16>(bits(x)));
        fn high_half(x) = vector(_mm512_and_si512(bits(x), _mm512_set1_epi32(!0xffff)));
        fn add_integers(a, b) = vector(_mm512_add_epi32(bits(a), bits(b)));
        fn sub_integers(a, b) = vector(_mm512_sub_epi32(bits(a), bits(b)));
        fn integers_to_floats(x) = _mm512_cvtepi32_ps(bits(x));
        fn round_to_integers(x) = vector(_mm512_cvtps_epi32(x));
        fn raise(x, bound) = _mm512_max_ps(x, bound);
        fn sqrt(x) = _mm512_sqrt_ps(x);
        fn scale(x, n) = _mm512_scalef_ps(x, n);
    }

    #[inline(always)]
    fn splat(self, x: f32) -> __m512 {
        // SAFETY: holding `self` means that the CPU has the instruction.
        unsafe { _mm512_set1_ps(x) }
    }

    #[inline(always)]
    fn may_saturate(self, x: __m512) -> u32 {
        // SAFETY: holding `self` means that the CPU has the instructions.
        unsafe {
            _mm512_test_epi32_mask(_mm512_maddubs_epi16(bits(x), _mm512_set1_epi8(1)), _mm512_set1_epi16(0x100)).into()
        }
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        // SAFETY: a prefetch never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }

    #[inline(always)]
    unsafe fn load_bytes(self, from: *const u8) -> __m512 {
        // SAFETY: the caller vouches for the memory.
        unsafe { vector(_mm512_cvtepu8_epi32(_mm_loadu_si128(from.cast()))) }
    }

    #[inline(always)]
    unsafe fn store_bytes(self, to: *mut u8, x: __m512) {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm_storeu_si128(to.cast(), _mm512_cvtepi32_epi8(bits(x))) }
    }

    #[inline(always)]
    unsafe fn load_first_bytes(self, from: *const u8, count: usize) -> __m512 {
        // SAFETY: masked lanes are not read.
        unsafe { vector(_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(first(count), from.cast()))) }
    }

    #[inline(always)]
    unsafe fn store_first_bytes(self, to: *mut u8, x: __m512, count: usize) {
        // SAFETY: masked lanes are not written.
        unsafe { _mm_mask_storeu_epi8(to.cast(), first(count), _mm512_cvtepi32_epi8(bits(x))) }
    }

    #[inline(always)]
    unsafe fn load_quads(self, from: *const u8, count: usize) -> __m512 {
        // SAFETY: the caller vouches for the memory, and masked loads need no alignment.
        unsafe { self.load_first(from.cast(), count) }
    }

    #[inline(always)]
    unsafe fn store_quads(self, to: *mut u8, x: __m512, count: usize) {
        // SAFETY: the caller vouches for the memory, and masked stores need no alignment.
        unsafe { self.store_first(to.cast(), x, count) }
    }

    #[inline(always)]
    unsafe fn load(self, from: *const f32) -> __m512 {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm512_loadu_ps(from) }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, x: __m512) {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm512_storeu_ps(to, x) }
    }

    // A vector is a whole line. Parts of lines would be slow to stream.
    const CAN_STREAM: bool = true;

    #[inline(always)]
    unsafe fn stream(self, to: *mut f32, x: __m512) {
        // SAFETY: the caller vouches for the memory and for the fence, and only an aligned vector is streamed.
        unsafe { if to.cast::<__m512>().is_aligned() { _mm512_stream_ps(to, x) } else { self.store(to, x) } }
    }

    #[inline(always)]
    unsafe fn load_first(self, from: *const f32, count: usize) -> __m512 {
        // SAFETY: masked lanes are not read.
        unsafe { _mm512_maskz_loadu_ps(first(count), from) }
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut f32, x: __m512, count: usize) {
        // SAFETY: masked lanes are not written.
        unsafe { _mm512_mask_storeu_ps(to, first(count), x) }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Vnni(Avx512);

impl Dot for Vnni {
    type Simd = Avx512;
    const NAME: &'static str = "int8.vnni";

    #[inline(always)]
    fn simd(self) -> Avx512 {
        self.0
    }

    #[inline(always)]
    fn enter(self, body: impl FnOnce()) {
        #[target_feature(enable = "avx512f,avx512vl,avx512bw,avx512vnni")]
        fn enabled(body: impl FnOnce()) {
            body();
        }
        // SAFETY: `detect` and `native` found these features.
        unsafe { enabled(body) }
    }

    #[inline(always)]
    fn add_products(self, x: __m512, w: __m512, sums: __m512) -> __m512 {
        // SAFETY: holding `self` means that the CPU has the instruction.
        unsafe { vector(_mm512_dpbusd_epi32(bits(sums), bits(x), bits(w))) }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Bf16(Avx512);

impl Dot for Bf16 {
    type Simd = Avx512;
    const NAME: &'static str = "bf16.pairs";
    const ON_BYTES: bool = false;
    const CHANNELS_PER_ROW: usize = 2;
    const FINISHES_IN_REGISTERS: bool = false;

    #[inline(always)]
    fn simd(self) -> Avx512 {
        self.0
    }

    #[inline(always)]
    fn enter(self, body: impl FnOnce()) {
        #[target_feature(enable = "avx512f,avx512vl,avx512bw,avx512bf16")]
        fn enabled(body: impl FnOnce()) {
            body();
        }
        // SAFETY: `detect` and `pairs` found these features.
        unsafe { enabled(body) }
    }

    #[inline(always)]
    fn add_products(self, x: __m512, w: __m512, sums: __m512) -> __m512 {
        // SAFETY: holding `self` means that the CPU has the instruction, and both vector types take any bits.
        unsafe { _mm512_dpbf16_ps(sums, transmute::<__m512, __m512bh>(x), transmute::<__m512, __m512bh>(w)) }
    }
}

impl Pairs for Bf16 {
    type Half = half::bf16;

    fn speed(self) -> Option<f64> {
        // AMD's cores, which alone have SSE4a, issue the instruction as often as a multiply-add. Intel's do not.
        Some(if is_x86_feature_detected!("sse4a") { 2.0 } else { 1.0 })
    }
}
