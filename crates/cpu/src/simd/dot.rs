//! The ways to add products to a vector of sums. Each takes four bytes from each lane of its operands: one float, two
//! 16-bit numbers, or four 8-bit integers. So one tile serves them all.

use super::Simd;

pub(crate) type Vector<D> = <<D as Dot>::Simd as Simd>::Vector;

/// Like [`Simd`], a value proves that the CPU has the instructions.
pub(crate) trait Dot: Copy + Send + Sync {
    type Simd: Simd;
    /// For the names of tactics.
    const NAME: &'static str;
    const ON_BYTES: bool = true;
    /// The input channels in one row of weights.
    const CHANNELS_PER_ROW: usize = if Self::ON_BYTES { 4 } else { 1 };
    /// If sums are narrower than FP32, the rows after which they must be widened and start again from 0.
    const MAX_TERMS: Option<usize> = None;
    /// Whether a tile adds the [`Simd::byte_pairs`] of each run of rows as words, which may wrap, and then widens them.
    const IS_NARROW: bool = false;
    /// Whether it pays to have the usual epilogue of integers in every tile's code. If not, it follows a chunk's tiles.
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

    /// As `add_products`, for each vector of a row of weights.
    #[inline(always)]
    fn add_row<const V: usize>(self, x: Vector<Self>, row: [Vector<Self>; V], sums: &mut [Vector<Self>; V]) {
        for v in 0..V {
            sums[v] = self.add_products(x, row[v], sums[v]);
        }
    }

    /// Moves on by some rows of weights. If sums are narrow, says which of those runs are halved.
    #[inline(always)]
    fn pass(&mut self, _rows: usize) -> &[bool] {
        &[]
    }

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
}

/// Of bytes that were widened to 16 bits beforehand.
#[derive(Clone, Copy)]
pub(crate) struct Words<S>(pub S);

impl<S: Simd> Dot for Words<S> {
    type Simd = S;
    const NAME: &'static str = "int8.words";
    const CHANNELS_PER_ROW: usize = 2;
    const FINISHES_IN_REGISTERS: bool = false;

    #[inline(always)]
    fn simd(self) -> S {
        self.0
    }

    #[inline(always)]
    fn add_products(self, x: S::Vector, w: S::Vector, sums: S::Vector) -> S::Vector {
        self.0.dot_words(x, w, sums)
    }

    /// A CPU shares out its pipes better if both products come before both additions. There is no register for more.
    #[inline(always)]
    fn add_row<const V: usize>(self, x: S::Vector, row: [S::Vector; V], sums: &mut [S::Vector; V]) {
        let s = self.0;
        if let (&[a, b], [first, second]) = (&row[..], &mut sums[..]) {
            let (a, b) = (s.settled(s.dot_words(x, a, s.splat(0.0))), s.settled(s.dot_words(x, b, s.splat(0.0))));
            (*first, *second) = (s.settled(s.add_integers(*first, a)), s.settled(s.add_integers(*second, b)));
        } else {
            for v in 0..V {
                sums[v] = self.add_products(x, row[v], sums[v]);
            }
        }
    }
}

/// In a run of [`Narrow`].
pub(crate) const RUN_ROWS: usize = 4;

/// As [`Small`], with fewer instructions. Every segment must consist of whole runs, sums start from 0, and
/// no tile finishes them.
#[derive(Clone, Copy)]
pub(crate) struct Narrow<'a, S> {
    pub s: S,
    /// For each run from here on, whether its halves are widened apart.
    pub halved: &'a [bool],
}

impl<S: Simd> Dot for Narrow<'_, S> {
    type Simd = S;
    const NAME: &'static str = Small::<S>::NAME;
    const IS_NARROW: bool = true;
    const FINISHES_IN_REGISTERS: bool = false;
    const ACCUMULATORS: usize = Small::<S>::ACCUMULATORS;

    #[inline(always)]
    fn simd(self) -> S {
        self.s
    }

    #[inline(always)]
    fn add_products(self, x: S::Vector, w: S::Vector, sums: S::Vector) -> S::Vector {
        self.s.dot_small(x, w, sums)
    }

    #[inline(always)]
    fn pass(&mut self, rows: usize) -> &[bool] {
        self.halved.split_off(..rows / RUN_ROWS).expect("every run has an entry")
    }
}
