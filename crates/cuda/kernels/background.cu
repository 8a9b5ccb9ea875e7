// Shared memory, and the instructions that fill it and multiply from it in the background.

constexpr int ROW_BYTES = 128;

extern __shared__ __align__(1024) char shared[];

INLINE u32 shared_address(int offset) { return u32(__cvta_generic_to_shared(shared)) + offset; }
// A tile's row is 128 bytes of the sum, in eight chunks whose order is XORed with the row's number. That avoids bank
// conflicts, and is the layout that wgmma reads.
INLINE int swizzled(int row, int chunk) { return row * ROW_BYTES + (chunk ^ row % 8) * 16; }
INLINE int lane() { return threadIdx.x % 32; }

// Tensor cores give a thread two neighbouring columns of every eight. With the weights in this order, those are runs
// of RUN channels. For runs of 8, the order is its own inverse.
template <int RUN> INLINE u32 channel_in_runs(u32 column) {
    return column / (4 * RUN) * (4 * RUN) + column % 8 / 2 * RUN + column % (4 * RUN) / 8 * 2 + column % 2;
}

// A sum as an operand of inline PTX.
#if INTEGERS
#define SUM(x) "+r"(x)
#else
#define SUM(x) "+f"(x)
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
    constexpr int N = BYTES / sizeof(Term);
    *(Pack<Term, N>*)(shared + offset) = valid ? load_run<N, 1, N>((const Term*)from, valid / sizeof(Term)) : Pack<Term, N>{};
}

INLINE void end_copy_group() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;");
#endif
}

// Waits until at most PENDING of the thread's latest groups are unfinished.
template <int PENDING> INLINE void await_own_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}

// The same for the whole block.
template <int PENDING> INLINE void await_copies() {
    await_own_copies<PENDING>();
#if defined(WGMMA)
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
    __syncthreads();
}

#if defined(MMA) || defined(WGMMA)
// 16 rows of 32 bytes. The first 16 threads of a warp point at the rows' first halves, and the others at the second.
INLINE void load_square(u32 (&fragment)[4], int offset) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(fragment[0]), "=r"(fragment[1]), "=r"(fragment[2]), "=r"(fragment[3])
                 : "r"(shared_address(offset)) : "memory");
}
#endif

#if defined(MMA)
// Adds the product of a square and 8 columns to a thread's four sums.
INLINE void mma(Sum* d, const u32 (&x)[4], u32 upper, u32 lower) {
    asm("mma.sync.aligned." MMA " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : SUM(d[0]), SUM(d[1]), SUM(d[2]), SUM(d[3]) : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(upper), "r"(lower));
}
#endif

#if defined(WGMMA)
// Bits 0 to 13: the address. 16: unused. 32: 1024 bytes between groups of 8 rows. 62: the 128-byte swizzle.
INLINE u64 describe_tile(int offset) { return (shared_address(offset) & 0x3ffff) >> 4 | 1ull << 16 | 64ull << 32 | 1ull << 62; }
INLINE void begin_product_group() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void end_product_group() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
#endif

// Keeps the compiler from moving reads and writes of the sums across this point.
template <int M, int N> INLINE void pin(Sum (&sums)[M][N]) {
    UNROLL for (int i = 0; i < M * N; i++) asm volatile("" : SUM(sums[i / N][i % N])::"memory");
}

// The sums may be read only once no group of products is pending.
template <int PENDING, class Sums> INLINE void await_products(Sums& sums) {
#if defined(WGMMA)
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
    if (PENDING == 0) pin(sums);
#endif
}
