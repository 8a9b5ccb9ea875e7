//! The ways to add products to a vector of sums. Each takes four bytes from each lane of its operands: one float, two
//! 16-bit numbers, or four 8-bit integers. So one tile serves them all.

use super::Simd;

pub(crate) type Vector<D> = <<D as Dot>::Simd as Simd>::Vector;

/// Like [`Simd`], a value proves that the CPU has the instructions.
pub(crate) trait Dot: Copy + Send + Sync + 'static {
    type Simd: Simd;
    /// For the names of tactics.
    const NAME: &'static str;
    const ON_BYTES: bool = true;
    /// The input channels in one row of weights.
    const CHANNELS_PER_ROW: usize = if Self::ON_BYTES { 4 } else { 1 };
    /// If sums are narrower than FP32, the rows after which they must be widened and start again from 0.
    const MAX_TERMS: Option<usize> = None;
    /// Whether integer sums are so fast that it pays to have the usual epilogue in every tile's code.
    const FINISHES_IN_REGISTERS: bool = true;
    /// The most vectors that a tile can keep in registers as sums.
    const ACCUMULATORS: usize = Self::Simd::ACCUMULATORS;

    fn simd(self) -> Self::Simd;

    /// As [`Simd::enter`].
    #[inline(always)]
    fn enter(self, body: impl FnOnce()) {
        self.simd().enter(body);
    }

    fn add_products(self, x: Vector<Self>, w: Vector<Self>, sums: Vector<Self>) -> Vector<Self>;

    /// Sums as FP32 numbers.
    #[inline(always)]
    fn widen(self, sums: Vector<Self>) -> Vector<Self> {
        sums
    }
}

macro_rules! dots {
    ($($(#[$doc:meta])* $name:ident: $method:ident, $label:literal, $on_bytes:literal, $sixths:literal;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub(crate) struct $name<S>(pub S);

        impl<S: Simd> Dot for $name<S> {
            type Simd = S;
            const NAME: &'static str = $label;
            const ON_BYTES: bool = $on_bytes;
            const FINISHES_IN_REGISTERS: bool = $on_bytes && S::HAS_SMALL_DOT;
            // The rest hold constants and partial products.
            const ACCUMULATORS: usize = S::ACCUMULATORS * $sixths / 6;

            #[inline(always)]
            fn simd(self) -> S {
                self.0
            }

            #[inline(always)]
            fn add_products(self, x: S::Vector, w: S::Vector, sums: S::Vector) -> S::Vector {
                self.0.$method(x, w, sums)
            }
        }
    )*};
}

dots! {
    Floats: mul_add, "direct", false, 6;
    /// Adds pairs of products in 16 bits, which cannot saturate while the inputs stay below 128.
    Small: dot_small, "int8.pairs", true, 5;
    Widened: dot_widened, "int8.widened", true, 4;
    /// Of 16-bit integers, for Winograd's points alone.
    Words: dot_words, "int8.words", false, 6;
}
