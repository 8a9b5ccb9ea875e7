// Convolution, deconvolution and dense layers as an implicit matrix product: M is pixels, N is output channels, and
// K is taps times input channels. The constants are rows of numbers for each channel (the bias; for integers, also the
// multipliers and any offsets), then the weights as ready-made rows of tiles.
//
// A cluster of SPLIT blocks may share one tile's K. Each sends the others its part of their rows, and each adds up its
// own rows in the order of the blocks, so results repeat.

constexpr int TILE_K = ROW_BYTES / sizeof(Term);
constexpr int TILES_N = (WIDTH + TILE_N - 1) / TILE_N;
constexpr int WEIGHT_TILE_BYTES = TILE_N * ROW_BYTES, WEIGHT_STEP_BYTES = PADDED_WIDTH * ROW_BYTES;

// A thread always copies the same COPY elements of a row, for every ROWS_PER_PASSth pixel.
constexpr int COPIES_PER_ROW = TILE_K / COPY, ROWS_PER_PASS = THREADS / COPIES_PER_ROW, PASSES = TILE_M / ROWS_PER_PASS;
// With a stage to spare, one step's products can still be running while the next are issued.
constexpr int OVERLAP = ASYNC_PRODUCTS && STAGES >= 4;
constexpr int AHEAD = MAX_STEPS <= STAGES ? STAGES : STAGES - 1 - OVERLAP;

// A thread finishes and stores runs of 8 channels. The sums reach it through shared memory, unless the tile is DIRECT.
constexpr bool DIRECT = IN_RUNS && SPLIT == 1;
// Neighbouring channels among a thread's sums, which it shares together.
constexpr int SHARED_RUN = IN_RUNS ? 4 : 2;
constexpr int SUM_PITCH = TILE_N + 16 / SHARED_RUN, OWN_ROWS = TILE_M / SPLIT, RUNS_PER_ROW = TILE_N / 8;
constexpr int SCALE_ROWS = IN_RUNS + INTEGERS;
constexpr int ITEMS = (OWN_ROWS * RUNS_PER_ROW + THREADS - 1) / THREADS;
// A small tile fetches its residual while it multiplies. A large one has no registers for it until its sums have left.
constexpr bool EARLY_RESIDUAL = TILE_M * TILE_N / THREADS <= 32 || (RESIDENT_BLOCKS == 1 && ITEMS <= 8) || sizeof(B) == 1;

struct Tile {
    Phase phase;
    int phase_number, first_pixel, pixels, group, first_channel, part;
    int first_step, steps;
    const char* weights;

    INLINE Tile(const char* constants, bool backwards) {
        u32 index = in_turn(blockIdx.x / SPLIT, gridDim.x / SPLIT, backwards);
        part = blockIdx.x % SPLIT;
        const int panel = index % (GROUPS * TILES_N); index /= GROUPS * TILES_N;
        phase_number = index % PHASE_COUNT;
        phase = phase_at(phase_number);
        first_pixel = index / PHASE_COUNT * TILE_M;
        pixels = IMAGES * phase.y.positions * phase.x.positions;
        group = panel / TILES_N;
        first_channel = panel % TILES_N * TILE_N;
        const int all_steps = (phase.y.taps * phase.x.taps * PADDED_DEPTH + TILE_K - 1) / TILE_K;
        first_step = all_steps * part / SPLIT;
        steps = all_steps * (part + 1) / SPLIT - first_step;
        weights = constants + BIAS_BYTES + (u64(phase.first_weight) + group * all_steps + first_step) * WEIGHT_STEP_BYTES + u64(first_channel) * ROW_BYTES;
    }

    // The image, row and column, within the phase, of one of the tile's rows. A pool's window is four rows on end.
    INLINE bool position(int row, int& image, int& y, int& x) const {
        constexpr u32 SIDE = POOLS ? 2 : 1;
        const u32 pixel = first_pixel + row, window = pixel / (SIDE * SIDE);
        const u32 across = phase.x.positions / SIDE, down = phase.y.positions / SIDE, line = window / across;
        image = line / down;
        x = (window - line * across) * SIDE + pixel % SIDE;
        y = (line - image * down) * SIDE + pixel / SIDE % SIDE;
        return pixel < pixels;
    }

    // Where a row of the constants has the tile's first channel.
    INLINE const f32* numbers(const char* constants, int row) const {
        return (const f32*)constants + row * NUMBERS_PER_ROW + group * PADDED_WIDTH + first_channel;
    }

    INLINE void copy_weights(int step) const {
        const int to = step % STAGES * STAGE_BYTES + TILE_M * ROW_BYTES;
        UNROLL for (int offset = 0; offset < WEIGHT_TILE_BYTES; offset += THREADS * 16) {
            const int own = offset + threadIdx.x * 16;
            if (WEIGHT_TILE_BYTES % (THREADS * 16) == 0 || own < WEIGHT_TILE_BYTES) {
                copy_to_shared<16, false>(to + own, weights + u64(step) * WEIGHT_STEP_BYTES + own, 16);
            }
        }
    }
};

struct PixelLoader {
    int offsets[PASSES], rows[PASSES], columns[PASSES];

    INLINE PixelLoader(const Tile& tile) {
        UNROLL for (int pass = 0; pass < PASSES; pass++) {
            int image, y, x;
            const bool exists = tile.position(pass * ROWS_PER_PASS + threadIdx.x / COPIES_PER_ROW, image, y, x);
            offsets[pass] = exists ? Input::offset(image, tile.group * DEPTH, y * INPUT_STEP_Y, x * INPUT_STEP_X) : 0;
            rows[pass] = exists ? y * INPUT_STEP_Y : -(1 << 30);
            columns[pass] = x * INPUT_STEP_X;
        }
    }

    INLINE void copy(const Tile& tile, const A* input, const char* constants, int step) const {
        const PhaseAxis down = tile.phase.y, across = tile.phase.x;
        const u32 within = threadIdx.x % COPIES_PER_ROW * COPY, start = (tile.first_step + step) * TILE_K;
        // Where a step lies within one tap, all threads share the arithmetic.
        const u32 tap = (PADDED_DEPTH % TILE_K == 0 ? start : start + within) / PADDED_DEPTH, tap_row = tap / u32(across.taps);
        const int channel = start + within - tap * PADDED_DEPTH;
        const int dy = down.first_offset + tap_row * down.offset_step;
        const int dx = across.first_offset + (tap - tap_row * across.taps) * across.offset_step;
        const int bytes = tap_row < down.taps ? min(COPY, run_length<COPY, DEPTH>(channel)) * sizeof(Term) : 0;
        const int shift = dy * Input::row + dx * Input::column + channel, byte = within * sizeof(Term);
        UNROLL for (int pass = 0; pass < PASSES; pass++) {
            const bool inside = bytes && (READS_PADDING ? Input::contains(rows[pass] + dy, columns[pass] + dx) : rows[pass] >= 0);
            const int to = step % STAGES * STAGE_BYTES + swizzled(pass * ROWS_PER_PASS + threadIdx.x / COPIES_PER_ROW, byte / 16) + byte % 16;
            // Where 0 is stored as another byte, the 16 bytes before the weights hold that.
            const A* from = HAS_OFFSET && !inside ? (const A*)(constants + BIAS_BYTES - 16) : input + (inside ? offsets[pass] + shift : 0);
            if constexpr (CONVERTS) store_converted(to, load_to_convert(from, inside));
            else copy_to_shared<COPY * sizeof(Term), PIXELS_REUSED>(to, from, inside || HAS_OFFSET ? bytes : 0);
        }
    }
};

// A run of 8 channels of one pixel.
struct Item {
    int row, column, count, output, residual;
    bool exists;

    INLINE Item(const Tile& tile, int number) {
        const int index = number * THREADS + threadIdx.x;
        row = Output::planar ? index % OWN_ROWS : index / RUNS_PER_ROW;
        column = (Output::planar ? index / OWN_ROWS : threadIdx.x % RUNS_PER_ROW) * 8;
        if (POOLS) {
            row = index / (4 * RUNS_PER_ROW) * 4 + threadIdx.x % 4;
            column = threadIdx.x / 4 % RUNS_PER_ROW * 8;
        }
        if (DIRECT) {
            row = square_row(number / 2 % SQUARES_M) + pair_row(number % 2);
            column = square_column(number / 2 / SQUARES_M * 2) + lane() % 4 * 8;
        }
        int image, y, x;
        const int channel = tile.first_channel + column;
        exists = tile.position(tile.part * OWN_ROWS + row, image, y, x) && index < OWN_ROWS * RUNS_PER_ROW && channel < WIDTH;
        y = tile.phase.y.origin + y * OUTPUT_STEP_Y;
        x = tile.phase.x.origin + x * OUTPUT_STEP_X;
        count = run_length<8, WIDTH>(channel);
        output = Output::offset(image, tile.group * WIDTH + channel, y >> POOLS, x >> POOLS);
        residual = Residual::offset(image, tile.group * WIDTH + channel, y, x);
    }

    template <class T = f32> INLINE Pack<T, 8> numbers(const Tile& tile, const char* constants, int row) const {
        return *(const Pack<T, 8>*)(tile.numbers(constants, row) + column % TILE_N);
    }
};

#if __CUDA_ARCH__ >= 900
// Stores in the shared memory of a block of the cluster.
template <int N> INLINE void send(int block, int offset, Pack<u32, N> words) {
    u32 to;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(to) : "r"(shared_address(offset)), "r"(block));
    const u32* at = words.at;
    if constexpr (N == 2) asm volatile("st.shared::cluster.v2.b32 [%0], {%1, %2};" ::"r"(to), "r"(at[0]), "r"(at[1]) : "memory");
    else asm volatile("st.shared::cluster.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]) : "memory");
}
#endif

INLINE void share_sums(const Tile& tile, const Sums& sums) {
#if __CUDA_ARCH__ >= 900
    // Ends the barrier that shows every block of the cluster to have started.
    if (SPLIT > 1) asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
#endif
    if (SPLIT == 1) __syncthreads();
    constexpr int PAIRS = 8 / SHARED_RUN;
    UNROLL for (int i = 0; i < SQUARES_M * SQUARES_N * PAIRS; i++) {
        const int m = i / (SQUARES_N * PAIRS), n = i / PAIRS % SQUARES_N, pair = i % PAIRS;
        const int row = square_row(m) + pair_row(pair), column = square_column(n) + pair_column(pair);
        const int channel = IN_RUNS ? channel_in_runs<8>(column) : column;
        const int offset = SUMS_START + ((tile.part * OWN_ROWS + row % OWN_ROWS) * SUM_PITCH + channel) * sizeof(f32);
        Pack<u32, SHARED_RUN> run;
        UNROLL for (int j = 0; j < SHARED_RUN; j++) run.at[j] = bits(sums[m][8 * n + 2 * pair + j / 2 * 4 + j % 2]);
        if (SPLIT == 1) *(Pack<u32, SHARED_RUN>*)(shared + offset) = run;
#if __CUDA_ARCH__ >= 900
        if (SPLIT > 1 && tile.first_pixel + row < tile.pixels) send(row / OWN_ROWS, offset, run);
#endif
    }
    if (SPLIT == 1) __syncthreads();
#if __CUDA_ARCH__ >= 900
    if (SPLIT > 1) asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
#endif
}

KERNEL(CLUSTER __launch_bounds__(THREADS, RESIDENT_BLOCKS)) {
    const Tile tile(constants, backwards);
    if (PHASE_COUNT > 1 && tile.first_pixel >= tile.pixels) return;
#if __CUDA_ARCH__ >= 900
    if (SPLIT > 1) asm volatile("barrier.cluster.arrive.relaxed.aligned;");
    // Weights do not depend on the previous step, so their way from memory can overlap it.
    if (PREFETCH && blockIdx.x < PHASE_COUNT * GROUPS * TILES_N * SPLIT) {
        for (int step = AHEAD + threadIdx.x; step < tile.steps; step += THREADS) {
            asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(tile.weights + u64(step) * WEIGHT_STEP_BYTES), "n"(WEIGHT_TILE_BYTES));
        }
    }
#endif
    UNROLL for (int step = 0; step < AHEAD; step++) if (step < tile.steps) tile.copy_weights(step);
    const PixelLoader pixels(tile);
    const Pack<f32, 8> own_bias = Item(tile, 0).numbers(tile, constants, 0);
    if (int(threadIdx.x) < SCALE_ROWS * TILE_N / 4) {
        copy_to_shared<16, false>(SCALES_START + threadIdx.x * 16, tile.numbers(constants, threadIdx.x / (TILE_N / 4)) + threadIdx.x % (TILE_N / 4) * 4, 16);
    }

    await_previous_step();
    UNROLL for (int step = 0; step < AHEAD; step++) {
        if (step < tile.steps) pixels.copy(tile, a, constants, step);
        end_copy_group();
    }
    Held<B, 8> residuals[RESIDUAL ? ITEMS : 1] = {};
    const auto fetch_residuals = [&](bool into_registers) {
        UNROLL for (int index = 0; index < (RESIDUAL ? ITEMS : 0); index++) {
            const Item item(tile, index);
            if (item.exists && into_registers) residuals[index].load(b + item.residual, item.count);
            if (item.exists && !into_registers && item.column % 32 == 0) asm volatile("prefetch.global.L2 [%0];" ::"l"(b + item.residual));
        }
    };
    fetch_residuals(EARLY_RESIDUAL);

    Sums sums = {};
    #pragma unroll 1
    for (int step = 0; step < tile.steps; step++) {
        await_copies<AHEAD - 1>();
        if (ASYNC_PRODUCTS) start_products(sums, step % STAGES * STAGE_BYTES, QUARTERS);
        if (MAX_STEPS > STAGES && step + AHEAD < tile.steps) {
            pixels.copy(tile, a, constants, step + AHEAD);
            tile.copy_weights(step + AHEAD);
        }
        end_copy_group();
        if (!ASYNC_PRODUCTS) start_products(sums, step % STAGES * STAGE_BYTES, QUARTERS);
        await_products<OVERLAP>(sums);
    }
    await_products<0>(sums);
    // The scales came with the first step, if there was one.
    if (IN_RUNS && tile.steps == 0) await_copies<0>();
    if (!DIRECT) share_sums(tile, sums);
    if (!EARLY_RESIDUAL) fetch_residuals(true);

    #pragma unroll (DIRECT || RESIDUAL || ITEMS <= 8 ? ITEMS : 4)
    for (int index = 0; index < ITEMS; index++) {
        const Item item(tile, index);
        if (POOLS ? !__any_sync(~0u, item.exists) : !item.exists) continue;
        const Held<B, 8> residual = residuals[RESIDUAL ? index : 0];
        const Pack<f32, 8>* scales = (const Pack<f32, 8>*)(shared + SCALES_START) + item.column / 8;
#if INTEGERS
        Pack<Sum, 8> total = HAS_OFFSET ? item.numbers<Sum>(tile, constants, 2 + tile.phase_number) : Pack<Sum, 8>{};
#else
        Pack<Sum, 8> total = IN_RUNS ? *scales : Output::planar ? item.numbers(tile, constants, 0) : own_bias;
#endif
        UNROLL for (int i = 0; i < (DIRECT ? 8 : 0); i++) {
            total.at[i] += sums[index / 2 % SQUARES_M][index / 2 / SQUARES_M * 16 + i / 2 * 4 + index % 2 * 2 + i % 2];
        }
        UNROLL for (int part = 0; part < (DIRECT ? 0 : SPLIT); part++) {
            const Pack<Sum, 8> sum = *(const Pack<Sum, 8>*)((Sum*)(shared + SUMS_START) + (part * OWN_ROWS + item.row) * SUM_PITCH + item.column);
            UNROLL for (int i = 0; i < 8; i++) total.at[i] += sum.at[i];
        }
#if INTEGERS
        const Pack<f32, 8> bias = scales[0], multipliers = scales[TILE_N / 8];
        const auto real = [&](int i) { return dequantised(total.at[i], multipliers.at[i], bias.at[i]); };
#else
        const auto real = [&](int i) { return total.at[i]; };
#endif
        f32 results[8];
        UNROLL for (int i = 0; i < 8; i++) results[i] = epilogue(real(i), residual.at(i));
        if constexpr (POOLS) {
            Maxima<8> maxima(results);
            maxima.add_lane(DIRECT ? 4 : 1);
            maxima.add_lane(DIRECT ? 8 : 2);
            if (item.exists && item.row % 4 == 0) maxima.store(out + item.output, item.count);
        } else Output::store_floats(out + item.output, results, item.count);
    }
}
