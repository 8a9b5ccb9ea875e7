// The product of two computed matrices with any strides, in FP32. A thread makes 4 by 4 of a 64 by 64 tile.

constexpr int TILE = 64, STEP = 16, TILES_M = (M + TILE - 1) / TILE, TILES_N = (N + TILE - 1) / TILE;

// Fills `tile[k][i]` from a matrix of EXTENT by K, with zeros beyond its edges.
template <int EXTENT, int STRIDE, int K_STRIDE, class T> INLINE void fetch(f32 (*tile)[TILE + 4], const T* matrix, int first, int first_k) {
    UNROLL for (int round = 0; round < TILE * STEP / THREADS; round++) {
        const int index = round * THREADS + threadIdx.x;
        const int k = K_STRIDE == 1 ? index % STEP : index / TILE, i = K_STRIDE == 1 ? index / STEP : index % TILE;
        const bool inside = first + i < EXTENT && first_k + k < K;
        tile[k][i] = inside ? number(matrix[(first + i) * STRIDE + (first_k + k) * K_STRIDE]) : 0.f;
    }
}

KERNEL(__launch_bounds__(THREADS)) {
    __shared__ alignas(16) f32 left[STEP][TILE + 4];
    __shared__ alignas(16) f32 right[STEP][TILE + 4];
    const Offsets batch = locate(blockIdx.x / (TILES_M * TILES_N));
    const int first_m = blockIdx.x / TILES_N % TILES_M * TILE, first_n = blockIdx.x % TILES_N * TILE;
    const int row = threadIdx.x / 16 * 4, column = threadIdx.x % 16 * 4;
    await_previous_step();

    f32 sums[4][4] = {};
    for (int first_k = 0; first_k < K; first_k += STEP) {
        fetch<M, A_ROW, A_COLUMN>(left, a + batch.of[1], first_m, first_k);
        fetch<N, B_COLUMN, B_ROW>(right, b + batch.of[2], first_n, first_k);
        __syncthreads();
        UNROLL for (int k = 0; k < STEP; k++) {
            const Pack<f32, 4> x = *(const Pack<f32, 4>*)&left[k][row], y = *(const Pack<f32, 4>*)&right[k][column];
            UNROLL for (int i = 0; i < 16; i++) sums[i / 4][i % 4] += x.at[i / 4] * y.at[i % 4];
        }
        __syncthreads();
    }
    UNROLL for (int i = 0; i < 16; i++) {
        const int m = first_m + row + i / 4, n = first_n + column + i % 4;
        if (m < M && n < N) assign(out[batch.of[0] + m * OUT_ROW + n * OUT_COLUMN], sums[i / 4][i % 4]);
    }
}
