//! The vector operations that kernels are written in, once for every instruction set.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
pub(crate) mod dot;
pub(crate) mod math;
#[cfg(target_arch = "aarch64")]
mod neon;
pub(crate) mod pairs;
mod portable;

#[cfg(target_arch = "aarch64")]
pub(crate) use neon::Neon;
pub(crate) use portable::Portable;
#[cfg(target_arch = "x86_64")]
pub(crate) use {avx2::Avx2, avx512::Avx512};

pub(crate) const MAX_LANES: usize = 16;

/// How INT8 tensors are stored. x86 multiplies unsigned bytes by signed ones, and Arm signed by signed.
#[cfg(target_arch = "x86_64")]
pub(crate) type Byte = u8;
#[cfg(not(target_arch = "x86_64"))]
pub(crate) type Byte = i8;

/// Defines methods of [`Simd`] lane by lane, for instruction sets that have none of their own.
macro_rules! lane_defaults {
    ($(fn $name:ident$(<const $constant:ident>)?($($argument:ident: $lane:ty),*) = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name$(<const $constant: i32>)?(self, $($argument: Self::Vector),*) -> Self::Vector {
            $(let $argument = self.lanes($argument);)*
            let mut lanes = [0.0; MAX_LANES];
            for (index, lane) in lanes[..Self::LANES].iter_mut().enumerate() {
                $(let $argument: $lane = bytemuck::cast($argument[index]);)*
                *lane = bytemuck::cast($body);
            }
            self.vector(lanes)
        }
    )*};
}

/// A value of such a type proves that the CPU has the instructions, so only the methods with pointers are unsafe.
/// Those need the elements that they name to be readable or writable; none needs alignment.
pub(crate) trait Simd: Copy + Send + Sync + 'static {
    type Vector: Copy;
    const LANES: usize;
    /// The most vectors that a tile can keep in registers as sums.
    const ACCUMULATORS: usize;

    /// The instruction that sums four products of bytes, which some CPUs of this family have.
    type Native: dot::Dot<Simd = Self>;
    /// Whether `dot_small` is faster than `dot_widened`.
    const HAS_SMALL_DOT: bool = false;

    /// Whether the methods on 16-bit integers are worth using.
    const HAS_WORDS: bool = false;

    /// Whether it pays to add several rows' `byte_pairs` as words.
    const HAS_NARROW_SUMS: bool = false;

    fn native(self) -> Option<Self::Native>;

    /// The products of 16-bit floats that some CPUs of this family have.
    type Pairs: pairs::Pairs<Simd = Self>;

    fn pairs(self) -> Option<Self::Pairs>;

    /// Calls `body` from a function that is compiled for this instruction set. Mark `body` `#[inline(always)]`.
    fn enter(self, body: impl FnOnce());

    fn splat(self, x: f32) -> Self::Vector;
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn sub(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn div(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// `a * b + c`
    fn mul_add(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector;
    /// The larger of the two. A NaN in `x` is kept; one in `bound` may not be.
    fn at_least(self, bound: Self::Vector, x: Self::Vector) -> Self::Vector;
    /// The smaller of the two, with NaN as in `at_least`.
    fn at_most(self, bound: Self::Vector, x: Self::Vector) -> Self::Vector;
    /// `then` where `a <= b`, and `otherwise` elsewhere, also where either is NaN.
    fn if_at_most(self, a: Self::Vector, b: Self::Vector, then: Self::Vector, otherwise: Self::Vector) -> Self::Vector;
    fn floor(self, x: Self::Vector) -> Self::Vector;
    fn sqrt(self, x: Self::Vector) -> Self::Vector;
    /// `x * 2^n` for whole `n` in -252..=252.
    fn scale(self, x: Self::Vector, n: Self::Vector) -> Self::Vector;

    // Vectors also carry the bits of `i32` lanes, and of lanes of four bytes.

    /// `sums` plus, in each lane, the four products of the [`Byte`]s of `x` and the `i8`s of `w`.
    fn dot_widened(self, x: Self::Vector, w: Self::Vector, sums: Self::Vector) -> Self::Vector;
    /// The same, if no byte of `x` exceeds 127.
    #[inline(always)]
    fn dot_small(self, x: Self::Vector, w: Self::Vector, sums: Self::Vector) -> Self::Vector {
        self.dot_widened(x, w, sums)
    }
    /// A bit for each lane of `x` on which `dot_small` may differ from `dot_widened`.
    #[inline(always)]
    fn may_saturate(self, _x: Self::Vector) -> u32 {
        0
    }
    /// Moves each lane of `high` up by a byte, and puts the [`Byte`] that `low` holds below it.
    fn push_byte(self, high: Self::Vector, low: Self::Vector) -> Self::Vector;
    /// The BF16 number in the low half of each lane.
    fn low_half(self, x: Self::Vector) -> Self::Vector;
    fn high_half(self, x: Self::Vector) -> Self::Vector;
    fn add_integers(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn integers_to_floats(self, x: Self::Vector) -> Self::Vector;
    /// Ties go to the even integer.
    fn round_to_integers(self, x: Self::Vector) -> Self::Vector;
    /// The larger of the two, or `bound` if `x` is NaN.
    fn raise(self, x: Self::Vector, bound: Self::Vector) -> Self::Vector;

    #[inline(always)]
    fn splat_integer(self, x: i32) -> Self::Vector {
        self.splat(f32::from_bits(x as u32))
    }

    // Lanes may also hold two words, which are `i16`. All these wrap around.

    lane_defaults! {
        fn sub_integers(a: i32, b: i32) = a.wrapping_sub(b);
        fn mul_integers(a: i32, b: i32) = a.wrapping_mul(b);
        fn add_words(a: [i16; 2], b: [i16; 2]) = [a[0].wrapping_add(b[0]), a[1].wrapping_add(b[1])];
        fn sub_words(a: [i16; 2], b: [i16; 2]) = [a[0].wrapping_sub(b[0]), a[1].wrapping_sub(b[1])];
        fn shift_words<const BITS>(x: [i16; 2]) = [x[0] << BITS, x[1] << BITS];
        fn dot_words(x: [i16; 2], w: [i16; 2], sums: i32) =
            sums.wrapping_add(i32::from(x[0]) * i32::from(w[0])).wrapping_add(i32::from(x[1]) * i32::from(w[1]));
    }

    /// `sums` plus both words of each lane.
    #[inline(always)]
    fn add_widened(self, words: Self::Vector, sums: Self::Vector) -> Self::Vector {
        self.dot_words(words, self.splat_integer(0x0001_0001), sums)
    }

    /// In each word, the saturated sum of two products, of which `dot_small` adds two.
    fn byte_pairs(self, _x: Self::Vector, _w: Self::Vector) -> Self::Vector {
        unreachable!("only for `HAS_NARROW_SUMS`")
    }

    /// Takes the lanes of four vectors in runs of four. Bit `4 * run + vector` says whether either word's energy there
    /// exceeds that word of the same lane of `limits`. An energy is the saturated sum of `x * min(ceil(x / 2), 127)`
    /// over the bytes that a word has in all the run's lanes.
    fn exceeds(self, _x: [Self::Vector; 4], _limits: Self::Vector) -> u32 {
        unreachable!("only for `HAS_NARROW_SUMS`")
    }

    /// `x`, which must be in a register by now. This keeps the compiler from reordering a kernel's arithmetic.
    #[inline(always)]
    fn settled(self, x: Self::Vector) -> Self::Vector {
        x
    }

    #[inline(always)]
    fn shift_integers_down(self, x: Self::Vector, bits: u32) -> Self::Vector {
        self.vector(self.lanes(x).map(|lane| bytemuck::cast(bytemuck::cast::<f32, i32>(lane) >> bits)))
    }

    /// Two bytes for each lane, as words.
    #[inline(always)]
    unsafe fn load_words(self, from: *const Byte) -> Self::Vector {
        let mut words = [0; 2 * MAX_LANES];
        for (index, word) in words[..2 * Self::LANES].iter_mut().enumerate() {
            // SAFETY: this is one of the elements that the caller named.
            *word = i16::from(unsafe { *from.add(index) });
        }
        self.vector(bytemuck::cast(words))
    }

    /// The same for `count` bytes. The other words are zero.
    #[inline(always)]
    unsafe fn load_first_words(self, from: *const Byte, count: usize) -> Self::Vector {
        // SAFETY: either way only `count` elements are read, and `bytes` has two for each lane.
        unsafe {
            if count == 2 * Self::LANES {
                return self.load_words(from);
            }
            let mut bytes = [0; 2 * MAX_LANES];
            from.copy_to_nonoverlapping(bytes.as_mut_ptr(), count);
            self.load_words(bytes.as_ptr())
        }
    }

    /// A vector's worth of bytes, as integers.
    unsafe fn load_bytes(self, from: *const Byte) -> Self::Vector;
    /// Each integer must fit a byte.
    unsafe fn store_bytes(self, to: *mut Byte, x: Self::Vector);

    #[inline(always)]
    unsafe fn load_first_bytes(self, from: *const Byte, count: usize) -> Self::Vector {
        // SAFETY: either way only `count` elements are read.
        unsafe { if count == Self::LANES { self.load_bytes(from) } else { self.gather_bytes(from, 1, count) } }
    }

    #[inline(always)]
    unsafe fn store_first_bytes(self, to: *mut Byte, x: Self::Vector, count: usize) {
        // SAFETY: either way only `count` elements are written.
        unsafe { if count == Self::LANES { self.store_bytes(to, x) } else { self.scatter_bytes(to, 1, x, count) } }
    }

    /// Raises vectors to the whole number `min`, rounds them and adds `zero`. That must make bytes, and those of two
    /// vectors are stored at each place.
    #[inline(always)]
    unsafe fn store_rounded(self, to: [*mut Byte; 2], x: [Self::Vector; 4], min: f32, zero: i32) {
        for (index, x) in x.into_iter().enumerate() {
            let integers = self.round_to_integers(self.raise(x, self.splat(min)));
            let bytes = self.add_integers(integers, self.splat_integer(zero));
            // SAFETY: the caller names a byte for each lane.
            unsafe { self.store_bytes(to[index / 2].add(index % 2 * Self::LANES), bytes) };
        }
    }

    /// Loads `count` lanes of four bytes as they are. The rest are zero.
    #[inline(always)]
    unsafe fn load_quads(self, from: *const Byte, count: usize) -> Self::Vector {
        let mut lanes = [0f32; MAX_LANES];
        // SAFETY: either way only `count` lanes are read, and `lanes` has room for them.
        unsafe {
            if count == Self::LANES {
                return self.load(from.cast());
            }
            from.copy_to_nonoverlapping(lanes.as_mut_ptr().cast(), 4 * count);
        }
        self.vector(lanes)
    }

    #[inline(always)]
    unsafe fn store_quads(self, to: *mut Byte, x: Self::Vector, count: usize) {
        // SAFETY: either way only `count` lanes are written.
        unsafe {
            if count == Self::LANES {
                self.store(to.cast(), x)
            } else {
                to.copy_from_nonoverlapping(self.lanes(x).as_ptr().cast(), 4 * count)
            }
        }
    }

    #[inline(always)]
    unsafe fn gather_bytes(self, from: *const Byte, stride: isize, count: usize) -> Self::Vector {
        let mut lanes = [0; MAX_LANES];
        // SAFETY: these are the elements that the caller named, and `lanes` holds at least a vector.
        unsafe {
            (0..count).for_each(|index| lanes[index] = *from.offset(index as isize * stride));
            self.load_bytes(lanes.as_ptr())
        }
    }

    #[inline(always)]
    unsafe fn scatter_bytes(self, to: *mut Byte, stride: isize, x: Self::Vector, count: usize) {
        for (index, &lane) in self.lanes(x)[..count].iter().enumerate() {
            // SAFETY: this is one of the elements that the caller named.
            unsafe { *to.offset(index as isize * stride) = lane.to_bits() as Byte };
        }
    }

    unsafe fn load(self, from: *const f32) -> Self::Vector;
    unsafe fn store(self, to: *mut f32, x: Self::Vector);

    /// Whether `stream` differs from `store`.
    const CAN_STREAM: bool = false;

    /// Stores past the caches, which spares reading the line first. Nothing may touch it until [`end_streams`].
    #[inline(always)]
    unsafe fn stream(self, to: *mut f32, x: Self::Vector) {
        // SAFETY: passed on from the caller.
        unsafe { self.store(to, x) }
    }

    /// As `store_first`, but a whole vector may be streamed.
    #[inline(always)]
    unsafe fn store_or_stream(self, to: *mut f32, x: Self::Vector, count: usize, streams: bool) {
        // SAFETY: either way only `count` elements are written.
        unsafe {
            match Self::CAN_STREAM && streams && count == Self::LANES {
                true => self.stream(to, x),
                false => self.store_first(to, x, count),
            }
        }
    }

    /// Asks for a line to be brought near. The address may be invalid.
    #[inline(always)]
    fn prefetch(self, _address: *const u8) {}

    /// Loads `count` lanes, at most all, and zeroes the rest.
    #[inline(always)]
    unsafe fn load_first(self, from: *const f32, count: usize) -> Self::Vector {
        // SAFETY: either way only `count` elements are read.
        unsafe { if count == Self::LANES { self.load(from) } else { self.gather(from, 1, count) } }
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut f32, x: Self::Vector, count: usize) {
        // SAFETY: either way only `count` elements are written.
        unsafe { if count == Self::LANES { self.store(to, x) } else { self.scatter(to, 1, x, count) } }
    }

    /// Loads `count` elements that lie `stride` apart. The other lanes are unspecified.
    #[inline(always)]
    unsafe fn load_strided(self, from: *const f32, stride: isize, count: usize) -> Self::Vector {
        // SAFETY: each arm reads only the elements that the caller named.
        unsafe {
            match stride {
                1 => self.load_first(from, count),
                0 => self.splat(*from),
                _ => self.gather(from, stride, count),
            }
        }
    }

    #[inline(always)]
    unsafe fn store_strided(self, to: *mut f32, stride: isize, x: Self::Vector, count: usize) {
        // SAFETY: each arm writes only the elements that the caller named.
        unsafe { if stride == 1 { self.store_first(to, x, count) } else { self.scatter(to, stride, x, count) } }
    }

    // These two count to a constant, or they would become calls of `memcpy`, which spill every register.

    #[inline(always)]
    unsafe fn gather(self, from: *const f32, stride: isize, count: usize) -> Self::Vector {
        let mut lanes = [0.0; MAX_LANES];
        for (index, lane) in lanes[..Self::LANES].iter_mut().enumerate() {
            if index < count {
                // SAFETY: this is one of the elements that the caller named.
                *lane = unsafe { *from.offset(index as isize * stride) };
            }
        }
        self.vector(lanes)
    }

    #[inline(always)]
    unsafe fn scatter(self, to: *mut f32, stride: isize, x: Self::Vector, count: usize) {
        for (index, &lane) in self.lanes(x)[..Self::LANES].iter().enumerate() {
            if index < count {
                // SAFETY: this is one of the elements that the caller named.
                unsafe { *to.offset(index as isize * stride) = lane };
            }
        }
    }

    #[inline(always)]
    fn vector(self, lanes: [f32; MAX_LANES]) -> Self::Vector {
        // SAFETY: `lanes` holds at least a vector.
        unsafe { self.load(lanes.as_ptr()) }
    }

    #[inline(always)]
    fn lanes(self, x: Self::Vector) -> [f32; MAX_LANES] {
        let mut lanes = [0.0; MAX_LANES];
        // SAFETY: `lanes` has room for a vector.
        unsafe { self.store(lanes.as_mut_ptr(), x) };
        lanes
    }
}

/// Orders this thread's streamed stores before whatever it does next.
pub(crate) fn end_streams() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}

/// `N` whole vectors, `next` floats apart.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "constant bounds and indices keep the vectors in registers")]
pub(crate) unsafe fn load_all<S: Simd, const N: usize>(s: S, first: *const f32, next: usize) -> [S::Vector; N] {
    let mut vectors = [s.splat(0.0); N];
    for i in 0..N {
        // SAFETY: the caller names `N` whole vectors.
        vectors[i] = unsafe { s.load(first.add(i * next)) };
    }
    vectors
}

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "constant bounds and indices keep the vectors in registers")]
pub(crate) unsafe fn store_all<S: Simd, const N: usize>(s: S, first: *mut f32, next: usize, vectors: [S::Vector; N]) {
    for i in 0..N {
        // SAFETY: the caller names `N` whole vectors.
        unsafe { s.store(first.add(i * next), vectors[i]) };
    }
}

/// Defines methods of [`Simd`] whose bodies are intrinsics that touch no memory.
macro_rules! register_methods {
    ($(fn $name:ident$(<const $constant:ident>)?($($argument:ident),*) = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name$(<const $constant: i32>)?(self, $($argument: Self::Vector),*) -> Self::Vector {
            // SAFETY: holding `self` means that the CPU has the instructions.
            unsafe { $body }
        }
    )*};
}
use register_methods;
