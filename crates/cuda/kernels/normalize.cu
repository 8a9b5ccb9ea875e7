// A normalisation with its scale and shift, for lines that are short enough to stay in one warp's registers.

constexpr int ROUNDS = (TERMS + 255) / 256;

INLINE f32 sum_of_warp(f32 x) {
    UNROLL for (int apart = 16; apart > 0; apart /= 2) x += __shfl_xor_sync(~0u, x, apart);
    return x;
}

// A thread has one run of 8 terms in each round.
INLINE int first_term(int round) { return round * 256 + threadIdx.x % 32 * 8; }
INLINE int own_terms(int round) { return TERMS % 256 == 0 ? 8 : min(8, TERMS - first_term(round)); }

template <int STRIDE, int ALIGN, class T> INLINE void load_line(Pack<T, 8> (&runs)[ROUNDS], const T* line) {
    UNROLL for (int round = 0; round < ROUNDS; round++) {
        const int count = own_terms(round);
        runs[round] = count > 0 ? load_run<8, STRIDE, ALIGN>(line + first_term(round) * STRIDE, count) : Pack<T, 8>{};
    }
}

KERNEL(__launch_bounds__(THREADS)) {
    const u32 line = blockIdx.x * (THREADS / 32) + threadIdx.x / 32;
    const Offsets at = locate(min(line, u32(LINES - 1)));
    Pack<A, 8> terms[ROUNDS];
    Pack<B, 8> scales[ROUNDS];
    Pack<C, 8> shifts[ROUNDS];
    // These two are constants, which no step writes.
    load_line<B_STRIDE, B_ALIGN>(scales, b + at.of[2]);
    load_line<C_STRIDE, C_ALIGN>(shifts, c + at.of[3]);
    await_previous_step();
    if (line >= LINES) return;
    load_line<A_STRIDE, A_ALIGN>(terms, a + at.of[1]);

    const auto term = [&](int i) { return number(terms[i / 8].at[i % 8]); };
    f32 sum = 0.f, squares = 0.f;
    UNROLL for (int i = 0; i < 8 * ROUNDS; i++) if (i % 8 < own_terms(i / 8)) sum += term(i);
    const f32 mean = CENTRE ? sum_of_warp(sum) / TERMS : 0.f;
    UNROLL for (int i = 0; i < 8 * ROUNDS; i++) if (i % 8 < own_terms(i / 8)) squares += (term(i) - mean) * (term(i) - mean);
    const f32 share = 1.f / sqrtf(sum_of_warp(squares) / TERMS + EPSILON);
    UNROLL for (int round = 0; round < ROUNDS; round++) {
        f32 results[8];
        UNROLL for (int i = 0; i < 8; i++) results[i] = (term(8 * round + i) - mean) * share * scales[round].at[i] + shifts[round].at[i];
        store_run<8, OUT_STRIDE, OUT_ALIGN>(out + at.of[0] + first_term(round) * OUT_STRIDE, rounded<Out>(results), own_terms(round));
    }
}
