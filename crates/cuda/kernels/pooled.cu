// A kernel that POOLS stores only the maximum of each 2 by 2 pixels, in FP16. This is that of a run of N channels.

template <int N> struct Maxima {
    Pack<u32, N / 2> pairs;

    INLINE Maxima(const f32 (&values)[N]) {
#if __CUDA_ARCH__ >= 800
        UNROLL for (int i = 0; i < N / 2; i++) pairs.at[i] = two_halves(values[2 * i], values[2 * i + 1]);
#endif
    }
    INLINE void add(int i, u32 pair) { asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(pairs.at[i]) : "r"(pair)); }
    INLINE void add(const Maxima& other) { UNROLL for (int i = 0; i < N / 2; i++) add(i, other.pairs.at[i]); }
    // Those of the thread whose lane differs by this bit. The whole warp must take part.
    INLINE void add_lane(int bit) { UNROLL for (int i = 0; i < N / 2; i++) add(i, __shfl_xor_sync(~0u, pairs.at[i], bit)); }

    INLINE void store(Out* to, int count) const {
        if (Output::planar || Output::alignment < N || count < N) {
            Pack<f16, N> run;
            UNROLL for (int i = 0; i < N; i++) run.at[i].bits = pairs.at[i / 2] >> i % 2 * 16;
            Output::store((f16*)to, run, count);
        } else *(Pack<u32, N / 2>*)to = pairs;
    }
};
