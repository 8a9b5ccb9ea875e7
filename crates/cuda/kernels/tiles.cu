// The shared-memory tiles of a convolution, and the four ways to multiply them.
//
// A stage holds TILE_M rows of pixels and then TILE_N rows of weights.

constexpr int STAGE_BYTES = (TILE_M + TILE_N) * ROW_BYTES;
constexpr int WARPS_M = THREADS / 32 / WARPS_N;
// A warp's share, in squares of 16 by 16. A thread holds 8 sums of each square.
constexpr int SQUARES_M = TILE_M / WARPS_M / 16, SQUARES_N = TILE_N / WARPS_N / 16;
typedef Sum Sums[SQUARES_M][SQUARES_N * 8];

// Warps take turns, as the four of a warpgroup must.
INLINE int square_row(int m) { return (m * WARPS_M + threadIdx.x / 32 % WARPS_M) * 16; }
INLINE int square_column(int n) { return (threadIdx.x / 32 / WARPS_M * SQUARES_N + n) * 16; }

// Where in its square a thread's sums 2 * pair and 2 * pair + 1 lie. They are neighbours in a row.
#if defined(QUAD_MMA)
INLINE int pair_row(int pair) { return (lane() & 1) + pair % 2 * 2 + lane() / 16 * 4 + (lane() & 4) * 2; }
INLINE int pair_column(int pair) { return (lane() & 2) + pair / 2 * 4 + (lane() & 8); }
#else
INLINE int pair_row(int pair) { return lane() / 4 + pair % 2 * 8; }
INLINE int pair_column(int pair) { return lane() % 4 * 2 + pair / 2 * 8; }
#endif

// `start_products` adds the first `steps` quarters of a stage's rows to the sums, which may be read only after
// `await_products<0>`.
#if defined(WGMMA)

INLINE void start_products(Sums& sums, int stage, int steps) {
    begin_product_group();
    UNROLL for (int step = 0; step < steps; step++) {
        UNROLL for (int m = 0; m < SQUARES_M; m++) {
            const int pixels = stage + square_row(m) / 64 * 64 * ROW_BYTES, weights = stage + TILE_M * ROW_BYTES;
            wgmma(sums[m], describe_tile(pixels) + 2 * step, describe_tile(weights) + 2 * step);
        }
    }
    end_product_group();
}

#elif defined(MMA)

INLINE void start_products(Sums& sums, int stage, int steps) {
    UNROLL for (int step = 0; step < steps; step++) {
        u32 x[SQUARES_M][4], w[SQUARES_N][4];
        const int chunk = 2 * step + lane() / 16;
        UNROLL for (int m = 0; m < SQUARES_M; m++) load_square(x[m], stage + swizzled(square_row(m) + lane() % 16, chunk));
        UNROLL for (int n = 0; n < SQUARES_N; n++) load_square(w[n], stage + swizzled(TILE_M + square_column(n) + lane() % 16, chunk));
        UNROLL for (int m = 0; m < SQUARES_M; m++) {
            UNROLL for (int half = 0; half < 2 * SQUARES_N; half++) mma(&sums[m][4 * half], x[m], w[half / 2][half % 2], w[half / 2][half % 2 + 2]);
        }
    }
}

#elif defined(QUAD_MMA)

// Volta's instruction: four groups of eight threads each make one 8 by 8 quarter of a square.
INLINE void start_products(Sums& sums, int stage, int steps) {
    const int within = lane() % 4 + lane() / 16 * 4;
    UNROLL for (int chunk = 0; chunk < 2 * steps; chunk++) {
        Pack<u32, 4> x[SQUARES_M], w[SQUARES_N];
        const auto load = [&](int row) { return *(const Pack<u32, 4>*)(shared + stage + swizzled(row + within, chunk)); };
        UNROLL for (int m = 0; m < SQUARES_M; m++) x[m] = load(square_row(m) + (lane() & 4) * 2);
        UNROLL for (int n = 0; n < SQUARES_N; n++) w[n] = load(TILE_M + square_column(n) + (lane() & 8));
        UNROLL for (int i = 0; i < 2 * SQUARES_M * SQUARES_N; i++) {
            const int k = i / (SQUARES_M * SQUARES_N) * 2, m = i / SQUARES_N % SQUARES_M, n = i % SQUARES_N;
            f32* d = &sums[m][8 * n];
            asm("mma.sync.aligned.m8n8k4.row.col.f32.f16.f16.f32 {%0, %1, %2, %3, %4, %5, %6, %7}, {%8, %9}, {%10, %11}, "
                "{%0, %1, %2, %3, %4, %5, %6, %7};"
                : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]), "+f"(d[4]), "+f"(d[5]), "+f"(d[6]), "+f"(d[7])
                : "r"(x[m].at[k]), "r"(x[m].at[k + 1]), "r"(w[n].at[k]), "r"(w[n].at[k + 1]));
        }
    }
}

#else

// True FP32, which tensor cores do not offer, and bytes on GPUs before Ampere.
INLINE f32 add_products(f32 x, f32 w, f32 sum) { return x * w + sum; }
INLINE i32 add_products(i32 x, i32 w, i32 sum) {
    asm("dp4a." INPUT_SIGN "32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(x), "r"(w));
    return sum;
}

INLINE void start_products(Sums& sums, int stage, int steps) {
    #pragma unroll 2
    for (int chunk = 0; chunk < 2 * steps; chunk++) {
        const auto load = [&](int row) { return *(const Pack<Sum, 4>*)(shared + stage + swizzled(row, chunk)); };
        UNROLL for (int i = 0; i < SQUARES_M * SQUARES_N * 8; i++) {
            const int m = i / (SQUARES_N * 8), n = i / 8 % SQUARES_N, pair = i % 8 / 2;
            const Pack<Sum, 4> x = load(square_row(m) + pair_row(pair)), w = load(TILE_M + square_column(n) + pair_column(pair) + i % 2);
            Sum& sum = sums[m][i % (SQUARES_N * 8)];
            UNROLL for (int k = 0; k < 4; k++) sum = add_products(x.at[k], w.at[k], sum);
        }
    }
}

#endif
