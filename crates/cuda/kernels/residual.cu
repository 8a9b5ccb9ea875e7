// A run of N channels of the residual, from its load to its use. Numbers narrower than a word stay packed, or the
// compiler would wait for the load in order to spread them over registers.

INLINE u32 bits(f32 x) { return __float_as_uint(x); }
INLINE u32 bits(i32 x) { return x; }
INLINE u32 bits(f16 x) { return x.bits; }
template <class T, int Z, int L, int H, u32 S, u32 I> INLINE u32 bits(Byte<T, Z, L, H, S, I> x) { return u8(x.stored); }

INLINE f32 unpacked(f32, u32 word, int) { return __uint_as_float(word); }
INLINE f32 unpacked(f16, u32 word, int which) { return half_of(word, which); }
// Placing the byte in the low bits of 2^23 is faster than a conversion.
template <class T, int Z, int L, int H, u32 S, u32 I> INLINE f32 unpacked(Byte<T, Z, L, H, S, I>, u32 word, int which) {
    constexpr u32 SIGN = T(-1) < 0 ? 0x80 : 0;
    const f32 raised = __uint_as_float(__byte_perm(word ^ SIGN * 0x01010101u, 0x4b000000, 0x7650 + which));
    return __fmul_rn(raised - f32(8388608 + int(SIGN) + Z), __uint_as_float(S));
}

template <class T, int N> struct Held {
    static constexpr int PER_WORD = 4 / sizeof(T);
    Pack<u32, N / PER_WORD> words;

    // The words must be zero before.
    INLINE void load(const T* from, int count) {
        if (Residual::alignment >= N && count >= N) words = *(const Pack<u32, N / PER_WORD>*)from;
        else UNROLL for (int i = 0; i < N; i++) if (i < count) words.at[i / PER_WORD] |= bits(from[i]) << i % PER_WORD * 8 * sizeof(T);
    }
    INLINE f32 at(int i) const { return unpacked(T(), words.at[i / PER_WORD], i % PER_WORD); }
};
