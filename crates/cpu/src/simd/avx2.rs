use std::arch::asm;
use std::arch::x86_64::{_mm256_castps_si256 as bits, _mm256_castsi256_ps as vector, *};

use super::dot::Dot;
use super::pairs::SoftBf16;
use super::{Simd, register_methods};

#[derive(Clone, Copy)]
pub(crate) struct Avx2(());

impl Avx2 {
    pub fn detect() -> Option<Self> {
        (is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")).then_some(Self(()))
    }
}

impl Simd for Avx2 {
    type Vector = __m256;
    const LANES: usize = 8;
    const ACCUMULATORS: usize = 12;

    type Native = Vnni;
    const HAS_SMALL_DOT: bool = true;
    const HAS_WORDS: bool = true;
    const HAS_NARROW_SUMS: bool = true;

    fn native(self) -> Option<Vnni> {
        is_x86_feature_detected!("avxvnni").then_some(Vnni(self))
    }

    type Pairs = SoftBf16<Self>;

    fn pairs(self) -> Option<Self::Pairs> {
        None
    }

    #[inline(always)]
    fn enter(self, body: impl FnOnce()) {
        #[target_feature(enable = "avx2,fma")]
        fn enabled(body: impl FnOnce()) {
            body();
        }
        // SAFETY: `detect` found these features.
        unsafe { enabled(body) }
    }

    register_methods! {
        fn add(a, b) = _mm256_add_ps(a, b);
        fn sub(a, b) = _mm256_sub_ps(a, b);
        fn mul(a, b) = _mm256_mul_ps(a, b);
        fn div(a, b) = _mm256_div_ps(a, b);
        fn mul_add(a, b, c) = _mm256_fmadd_ps(a, b, c);
        fn at_least(bound, x) = _mm256_max_ps(bound, x);
        fn at_most(bound, x) = _mm256_min_ps(bound, x);
        fn if_at_most(a, b, then, otherwise) = _mm256_blendv_ps(otherwise, then, _mm256_cmp_ps::<_CMP_LE_OQ>(a, b));
        fn floor(x) = _mm256_floor_ps(x);
        fn dot_small(x, w, sums) = {
            let quads = _mm256_madd_epi16(_mm256_maddubs_epi16(bits(x), bits(w)), _mm256_set1_epi16(1));
            vector(_mm256_add_epi32(bits(sums), quads))
        };
        fn dot_widened(x, w, sums) = {
            let (x, w) = (bits(x), bits(w));
            let even_weights = _mm256_srai_epi16::<8>(_mm256_slli_epi16::<8>(w));
            let even = _mm256_madd_epi16(_mm256_and_si256(x, _mm256_set1_epi16(0xff)), even_weights);
            let odd = _mm256_madd_epi16(_mm256_srli_epi16::<8>(x), _mm256_srai_epi16::<8>(w));
            vector(_mm256_add_epi32(_mm256_add_epi32(bits(sums), even), odd))
        };
        fn push_byte(high, low) = vector(_mm256_or_si256(_mm256_slli_epi32::<8>(bits(high)), bits(low)));
        fn low_half(x) = vector(_mm256_slli_epi32::<16>(bits(x)));
        fn high_half(x) = vector(_mm256_and_si256(bits(x), _mm256_set1_epi32(!0xffff)));
        fn add_integers(a, b) = vector(_mm256_add_epi32(bits(a), bits(b)));
        fn sub_integers(a, b) = vector(_mm256_sub_epi32(bits(a), bits(b)));
        fn mul_integers(a, b) = vector(_mm256_mullo_epi32(bits(a), bits(b)));
        fn add_words(a, b) = vector(_mm256_add_epi16(bits(a), bits(b)));
        fn sub_words(a, b) = vector(_mm256_sub_epi16(bits(a), bits(b)));
        fn shift_words<const BITS>(x) = vector(_mm256_slli_epi16::<BITS>(bits(x)));
        fn dot_words(x, w, sums) = vector(_mm256_add_epi32(bits(sums), _mm256_madd_epi16(bits(x), bits(w))));
        fn byte_pairs(x, w) = vector(_mm256_maddubs_epi16(bits(x), bits(w)));
        fn integers_to_floats(x) = _mm256_cvtepi32_ps(bits(x));
        fn round_to_integers(x) = vector(_mm256_cvtps_epi32(x));
        fn raise(x, bound) = _mm256_max_ps(x, bound);
        fn sqrt(x) = _mm256_sqrt_ps(x);
        // In two halves, because one exponent field cannot hold the whole range.
        fn scale(x, n) = {
            let n = _mm256_cvtps_epi32(n);
            let (half, bias) = (_mm256_srai_epi32::<1>(n), _mm256_set1_epi32(127));
            let first = _mm256_slli_epi32::<23>(_mm256_add_epi32(half, bias));
            let second = _mm256_slli_epi32::<23>(_mm256_add_epi32(_mm256_sub_epi32(n, half), bias));
            _mm256_mul_ps(_mm256_mul_ps(x, _mm256_castsi256_ps(first)), _mm256_castsi256_ps(second))
        };
    }

    #[inline(always)]
    fn splat(self, x: f32) -> __m256 {
        // SAFETY: holding `self` means that the CPU has the instruction.
        unsafe { _mm256_set1_ps(x) }
    }

    #[inline(always)]
    fn may_saturate(self, x: __m256) -> u32 {
        // SAFETY: holding `self` means that the CPU has the instructions.
        unsafe {
            let carries =
                _mm256_and_si256(_mm256_maddubs_epi16(bits(x), _mm256_set1_epi8(1)), _mm256_set1_epi16(0x100));
            _mm256_movemask_ps(vector(_mm256_cmpgt_epi32(carries, _mm256_setzero_si256()))) as u32
        }
    }

    #[inline(always)]
    fn exceeds(self, mut x: [__m256; 4], limits: __m256) -> u32 {
        // SAFETY: holding `self` means that the CPU has the instructions.
        unsafe {
            for x in &mut x {
                let halves = _mm256_min_epu8(_mm256_avg_epu8(bits(*x), _mm256_setzero_si256()), _mm256_set1_epi8(127));
                *x = vector(_mm256_maddubs_epi16(bits(*x), halves));
            }
            macro_rules! add_neighbours {
                ($a:expr, $b:expr) => {{
                    let (even, odd) =
                        (_mm256_shuffle_ps::<0b10_00_10_00>($a, $b), _mm256_shuffle_ps::<0b11_01_11_01>($a, $b));
                    vector(_mm256_adds_epi16(bits(even), bits(odd)))
                }};
            }
            let (first, second) = (add_neighbours!(x[0], x[1]), add_neighbours!(x[2], x[3]));
            let over = _mm256_cmpgt_epi16(bits(add_neighbours!(first, second)), bits(limits));
            _mm256_movemask_ps(vector(_mm256_cmpeq_epi32(over, _mm256_setzero_si256()))) as u32 ^ 0xff
        }
    }

    #[inline(always)]
    fn settled(self, x: __m256) -> __m256 {
        #[inline]
        #[target_feature(enable = "avx")]
        fn in_register(mut x: __m256) -> __m256 {
            // SAFETY: there is no instruction.
            unsafe { asm!("/* {0} */", inout(ymm_reg) x, options(nomem, nostack, preserves_flags)) };
            x
        }
        // SAFETY: holding `self` means that the CPU has such registers.
        unsafe { in_register(x) }
    }

    #[inline(always)]
    fn shift_integers_down(self, x: __m256, count: u32) -> __m256 {
        // SAFETY: holding `self` means that the CPU has the instructions.
        unsafe { vector(_mm256_sra_epi32(bits(x), _mm_cvtsi32_si128(count as i32))) }
    }

    #[inline(always)]
    unsafe fn load_words(self, from: *const u8) -> __m256 {
        // SAFETY: the caller vouches for the memory.
        unsafe { vector(_mm256_cvtepu8_epi16(_mm_loadu_si128(from.cast()))) }
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        // SAFETY: a prefetch never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }

    #[inline(always)]
    unsafe fn load_bytes(self, from: *const u8) -> __m256 {
        // SAFETY: the caller vouches for the memory.
        unsafe { vector(_mm256_cvtepu8_epi32(_mm_loadu_si64(from))) }
    }

    #[inline(always)]
    unsafe fn store_bytes(self, to: *mut u8, x: __m256) {
        // SAFETY: the caller vouches for the memory.
        unsafe {
            let words = _mm_packs_epi32(_mm256_castsi256_si128(bits(x)), _mm256_extracti128_si256::<1>(bits(x)));
            _mm_storeu_si64(to, _mm_packus_epi16(words, words));
        }
    }

    /// Packing saturates, and NaN becomes the lowest integer, so one comparison of bytes raises them all.
    #[inline(always)]
    unsafe fn store_rounded(self, to: [*mut u8; 2], [a, b, c, d]: [__m256; 4], min: f32, zero: i32) {
        // SAFETY: the caller vouches for the memory.
        unsafe {
            let first = _mm256_packs_epi32(_mm256_cvtps_epi32(a), _mm256_cvtps_epi32(b));
            let second = _mm256_packs_epi32(_mm256_cvtps_epi32(c), _mm256_cvtps_epi32(d));
            let zeros = _mm256_set1_epi16(zero as i16);
            let bytes = _mm256_packus_epi16(_mm256_adds_epi16(first, zeros), _mm256_adds_epi16(second, zeros));
            let bytes = _mm256_max_epu8(bytes, _mm256_set1_epi8((min as i32 + zero) as i8));
            let bytes = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
            _mm256_storeu2_m128i(to[1].cast(), to[0].cast(), bytes);
        }
    }

    #[inline(always)]
    unsafe fn load(self, from: *const f32) -> __m256 {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm256_loadu_ps(from) }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, x: __m256) {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm256_storeu_ps(to, x) }
    }

    #[inline(always)]
    unsafe fn load_first(self, from: *const f32, count: usize) -> __m256 {
        static MASKS: [i32; 16] = [-1, -1, -1, -1, -1, -1, -1, -1, 0, 0, 0, 0, 0, 0, 0, 0];
        // SAFETY: masked lanes are not read, and `count` is at most 8.
        unsafe {
            if count == Self::LANES {
                return self.load(from);
            }
            _mm256_maskload_ps(from, _mm256_loadu_si256(MASKS.as_ptr().add(Self::LANES - count).cast()))
        }
    }

    /// In pieces, since a masked store takes AMD's cores dozens of cycles.
    #[inline(always)]
    unsafe fn store_first(self, mut to: *mut f32, x: __m256, count: usize) {
        // SAFETY: the pieces add up to `count` elements.
        unsafe {
            if count == Self::LANES {
                return self.store(to, x);
            }
            let mut rest = _mm256_castps256_ps128(x);
            if count & 4 != 0 {
                _mm_storeu_ps(to, rest);
                (to, rest) = (to.add(4), _mm256_extractf128_ps::<1>(x));
            }
            if count & 2 != 0 {
                _mm_storeu_si64(to.cast(), _mm_castps_si128(rest));
                (to, rest) = (to.add(2), _mm_movehl_ps(rest, rest));
            }
            if count & 1 != 0 {
                _mm_store_ss(to, rest);
            }
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Vnni(Avx2);

impl Dot for Vnni {
    type Simd = Avx2;
    const NAME: &'static str = "int8.vnni";

    #[inline(always)]
    fn simd(self) -> Avx2 {
        self.0
    }

    #[inline(always)]
    fn enter(self, body: impl FnOnce()) {
        #[target_feature(enable = "avx2,fma,avxvnni")]
        fn enabled(body: impl FnOnce()) {
            body();
        }
        // SAFETY: `detect` and `native` found these features.
        unsafe { enabled(body) }
    }

    #[inline(always)]
    fn add_products(self, x: __m256, w: __m256, sums: __m256) -> __m256 {
        // SAFETY: holding `self` means that the CPU has the instruction.
        unsafe { vector(_mm256_dpbusd_avx_epi32(bits(sums), bits(x), bits(w))) }
    }
}
