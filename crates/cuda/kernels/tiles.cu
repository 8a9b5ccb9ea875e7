// The shared-memory tiles of a convolution, and the four ways to multiply them.
//
// A stage holds TILE_M rows of pixels and then TILE_N rows of weights. A row is 128 bytes of the sum, in eight chunks
// whose order is XORed with the row's number. That avoids bank conflicts, and is the layout that wgmma reads.

constexpr int ROW_BYTES = 128, STAGE_BYTES = (TILE_M + TILE_N) * ROW_BYTES;
constexpr int WARPS_M = THREADS / 32 / WARPS_N;
// A warp's share, in squares of 16 by 16. A thread holds 8 sums of each square.
constexpr int SQUARES_M = TILE_M / WARPS_M / 16, SQUARES_N = TILE_N / WARPS_N / 16;
typedef Sum Sums[SQUARES_M][SQUARES_N * 8];

// A sum as an operand of inline PTX.
#if INTEGERS
#define SUM(x) "+r"(x)
#else
#define SUM(x) "+f"(x)
#endif

extern __shared__ __align__(1024) char shared[];

INLINE u32 shared_address(int offset) { return u32(__cvta_generic_to_shared(shared)) + offset; }
INLINE int swizzled(int row, int chunk) { return row * ROW_BYTES + (chunk ^ row % 8) * 16; }
INLINE int lane() { return threadIdx.x % 32; }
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

// Copies `valid` bytes and zeroes the rest of BYTES. Where the GPU can, the copy runs in the background.
template <int BYTES, bool REUSED> INLINE void copy_to_shared(int offset, const void* from, int valid) {
#if __CUDA_ARCH__ >= 800 && !defined(QUAD_MMA)
    if constexpr (BYTES == 16 && !REUSED) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(offset)), "l"(from), "r"(valid));
        return;
    } else if constexpr (BYTES >= 4) {
        asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(shared_address(offset)), "l"(from), "r"(valid), "n"(BYTES));
        return;
    }
#endif
    constexpr int N = BYTES / sizeof(A);
    *(Pack<A, N>*)(shared + offset) = valid ? load_run<N, 1, N>((const A*)from, valid / sizeof(A)) : Pack<A, N>{};
}

INLINE void end_copy_group() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;");
#endif
}

// Waits until at most PENDING of the block's latest groups are unfinished.
template <int PENDING> INLINE void await_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
#if defined(WGMMA)
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
    __syncthreads();
}

// `start_products` adds the first `steps` quarters of a stage's rows to the sums, which may be read only after
// `await_products<0>`.
#if defined(WGMMA)

INLINE void start_products(Sums& sums, int stage, int steps) {
    // Bits 0 to 13: the address. 16: unused. 32: 1024 bytes between groups of 8 rows. 62: the 128-byte swizzle.
    const auto describe = [](int offset) { return (shared_address(offset) & 0x3ffff) >> 4 | 1ull << 16 | 64ull << 32 | 1ull << 62; };
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    UNROLL for (int step = 0; step < steps; step++) {
        UNROLL for (int m = 0; m < SQUARES_M; m++) {
            const int pixels = stage + square_row(m) / 64 * 64 * ROW_BYTES, weights = stage + TILE_M * ROW_BYTES;
            wgmma(sums[m], describe(pixels) + 2 * step, describe(weights) + 2 * step);
        }
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int PENDING> INLINE void await_products(Sums& sums) {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
    // Keeps the compiler from moving reads of the sums above the wait.
    if (PENDING == 0) {
        UNROLL for (int i = 0; i < SQUARES_M * SQUARES_N * 8; i++) asm volatile("" : SUM(sums[i / (SQUARES_N * 8)][i % (SQUARES_N * 8)])::"memory");
    }
}

#else

template <int PENDING> INLINE void await_products(Sums&) {}

#if defined(MMA)

INLINE void load_square(u32 (&fragment)[4], int offset) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(fragment[0]), "=r"(fragment[1]), "=r"(fragment[2]), "=r"(fragment[3])
                 : "r"(shared_address(offset)) : "memory");
}

INLINE void start_products(Sums& sums, int stage, int steps) {
    UNROLL for (int step = 0; step < steps; step++) {
        u32 x[SQUARES_M][4], w[SQUARES_N][4];
        const int chunk = 2 * step + lane() / 16;
        UNROLL for (int m = 0; m < SQUARES_M; m++) load_square(x[m], stage + swizzled(square_row(m) + lane() % 16, chunk));
        UNROLL for (int n = 0; n < SQUARES_N; n++) load_square(w[n], stage + swizzled(TILE_M + square_column(n) + lane() % 16, chunk));
        UNROLL for (int m = 0; m < SQUARES_M; m++) {
            UNROLL for (int half = 0; half < 2 * SQUARES_N; half++) {
                Sum* d = &sums[m][4 * half];
                asm("mma.sync.aligned." MMA " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                    : SUM(d[0]), SUM(d[1]), SUM(d[2]), SUM(d[3])
                    : "r"(x[m][0]), "r"(x[m][1]), "r"(x[m][2]), "r"(x[m][3]), "r"(w[half / 2][half % 2]), "r"(w[half / 2][half % 2 + 2]));
            }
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
#endif
