// Convolution as in conv.cu, for large products on Hopper. A few threads have the copy engine gather pixels and
// weights into a ring of stages, and run ahead into the next tile while the workers finish the last. The workers either
// share each tile, or TAKE_TURNS with whole tiles, so that one stores while the other multiplies.

constexpr int SHARERS = TAKE_TURNS ? 1 : WORKERS, TILE_M = SHARERS * SQUARES * 64;
// For a pool, a tile is two LAYERS: pixels of the picture's even rows, and those under them. A worker has a square of each.
constexpr int LAYERS = POOLS ? 2 : 1, LAYER_M = TILE_M / LAYERS, SQUARES_APART = POOLS ? LAYER_M : 64;
constexpr int LINES = phase_at(0).y.positions / LAYERS, LINE = phase_at(0).x.positions;
constexpr int PIXELS = IMAGES * LINES * LINE, TILES = (PIXELS + LAYER_M - 1) / LAYER_M * PANELS;
constexpr int PIXEL_TILE_BYTES = TILE_M * ROW_BYTES, STAGE_BYTES = PIXEL_TILE_BYTES + TILE_N * ROW_BYTES;
constexpr int TILE_K = ROW_BYTES / sizeof(Term), STEPS_PER_TAP = (DEPTH + TILE_K - 1) / TILE_K;
constexpr int TAP_ROWS = phase_at(0).y.taps, TAP_COLUMNS = phase_at(0).x.taps, STEPS = TAP_ROWS * TAP_COLUMNS * STEPS_PER_TAP;

// The driver's description of the input.
struct alignas(64) TensorMap { u64 opaque[16]; };

// A place in the ring. Each stage has a barrier that says it is full, and one that says it is free.
struct Stage {
    u32 index, lap;

    INLINE Stage(u32 count) : index(count % STAGES), lap(count / STAGES % 2) {}
    INLINE void advance(int places = 1) { if ((index += places) >= STAGES) { index -= STAGES; lap ^= 1; } }
    INLINE int start() const { return index * STAGE_BYTES; }
    INLINE u32 full() const { return shared_address(STAGES * STAGE_BYTES + index * 16); }
    INLINE u32 free() const { return full() + 8; }
};

INLINE void await_barrier(u32 barrier, u32 lap) {
    asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }"
                 ::"r"(barrier), "r"(lap) : "memory");
}

struct Tile {
    Panel panel;
    u32 first_pixel;

    // The rows of taps that count. With a wide dilation, others may read only padding for the whole tile.
    int first_tap_row = 0, tap_rows = TAP_ROWS;

    INLINE Tile(u32 number) : panel(number % PANELS), first_pixel(number / PANELS * LAYER_M) {
        constexpr PhaseAxis down = phase_at(0).y;
        const Pixel first = pixel(0), last = pixel(TILE_M - 1);
        if (!SKIPS_TAPS || first.image != last.image) return;
        UNROLL for (int row = 0; row < TAP_ROWS; row++) {
            const int offset = down.first_offset + row * down.offset_step;
            const bool above = last.y * INPUT_STEP_Y + offset < 0, below = first.y * INPUT_STEP_Y + offset >= Input::height;
            if (tap_rows > 1 && (above || below)) { first_tap_row += above; tap_rows--; }
        }
    }

    INLINE int steps() const { return tap_rows * TAP_COLUMNS * STEPS_PER_TAP; }

    // Taps change fastest, so that they find each other's pixels in the cache however deep the input is.
    INLINE u32 tap(u32 step) const { return first_tap_row * TAP_COLUMNS + step % (tap_rows * TAP_COLUMNS); }
    INLINE u32 slice(u32 step) const { return step / (tap_rows * TAP_COLUMNS); }

    INLINE Pixel pixel(u32 row) const {
        const u32 pixel = first_pixel + row, line = pixel / LINE;
        return {int(line / LINES), int(line % LINES * LAYERS), int(pixel % LINE), pixel < PIXELS};
    }

    INLINE const char* weights(const char* constants, int step) const {
        return constants + BIAS_BYTES + (u64(panel.group * STEPS + tap(step) * STEPS_PER_TAP + slice(step)) * PADDED_WIDTH + panel.first_channel) * ROW_BYTES;
    }

    INLINE u32 weight_bytes() const { return min(TILE_N, PADDED_WIDTH - panel.first_channel) * ROW_BYTES; }

    // Also tells the stage's barrier to expect the pixels.
    INLINE void copy_weights(const char* constants, int step, Stage stage) const {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(stage.full()), "r"(PIXEL_TILE_BYTES + weight_bytes()) : "memory");
        asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                     ::"r"(shared_address(stage.start() + PIXEL_TILE_BYTES)), "l"(weights(constants, step)), "r"(weight_bytes()), "r"(stage.full())
                     : "memory");
    }

    INLINE void copy_pixels(const TensorMap& input, u32 step, Stage stage) const {
        constexpr PhaseAxis down = phase_at(0).y, across = phase_at(0).x;
        const Pixel first = pixel(0);
        UNROLL for (int layer = 0; layer < LAYERS; layer++) {
            asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};"
                         ::"r"(shared_address(stage.start() + layer * LAYER_M * ROW_BYTES)), "l"(&input), "r"(panel.group * DEPTH + slice(step) * TILE_K),
                         "r"(first.x * INPUT_STEP_X + across.first_offset), "r"(first.y * INPUT_STEP_Y + down.first_offset), "r"(first.image),
                         "r"(stage.full()), "h"(u16(tap(step) % TAP_COLUMNS * across.offset_step)), "h"(u16(tap(step) / TAP_COLUMNS * down.offset_step + layer * INPUT_STEP_Y))
                         : "memory");
        }
    }
};

// Issuing a step's copies takes a thread longer than a small tile's products take, so four warps share the stages.
INLINE void fill_stages(const TensorMap& input, const char* constants, bool backwards, int warp) {
    // The warp's next stage, and the step of the tile that it is for.
    Stage stage(warp);
    int step = warp;
    bool has_waited = false;
    asm volatile("prefetch.tensormap [%0];" ::"l"(&input) : "memory");
    #pragma unroll 1
    for (u32 number = blockIdx.x; number < TILES; number += gridDim.x) {
        const Tile tile(in_turn(number, TILES, backwards));
        #pragma unroll 1
        while (step < tile.steps()) {
            await_barrier(stage.free(), stage.lap ^ 1);
            tile.copy_weights(constants, step, stage);
            if (!has_waited) await_previous_step();
            has_waited = true;
            tile.copy_pixels(input, step, stage);
            const int ahead = stage.index + 4 < STAGES ? 4 : STAGES - stage.index + warp;
            stage.advance(ahead);
            step += ahead;
        }
        step -= tile.steps();
    }
}

// The blocks share the fetching of all the weights into the second-level cache, 32 rows at a time.
INLINE void prefetch_weights(const char* constants) {
    for (u32 piece = threadIdx.x * gridDim.x + blockIdx.x; piece < GROUPS * STEPS * PADDED_WIDTH / 32; piece += WORKERS * 128 * gridDim.x) {
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(constants + BIAS_BYTES + u64(piece) * 32 * ROW_BYTES), "n"(32 * ROW_BYTES));
    }
}

INLINE void multiply(Results& results, Stage stage, int first_row) {
    await_barrier(stage.full(), stage.lap);
    const u64 pixels = describe_tile(stage.start() + first_row * ROW_BYTES), weights = describe_tile(stage.start() + PIXEL_TILE_BYTES);
    begin_product_group();
    UNROLL for (int i = 0; i < 4 * SQUARES; i++) {
        wgmma(results.sums[i % SQUARES], pixels + i % SQUARES * (SQUARES_APART * ROW_BYTES / 16) + i / SQUARES * 2, weights + i / SQUARES * 2);
    }
    end_product_group();
}

INLINE void release(u32 barrier) {
    if (lane() == 0) asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

KERNEL(__launch_bounds__((WORKERS + 1) * 128, 1), , const __grid_constant__ TensorMap input) {
    if (threadIdx.x < STAGES) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(Stage(threadIdx.x).full()));
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(Stage(threadIdx.x).free()), "n"(4 * SHARERS));
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }
    __syncthreads();

    const int own = worker();
    if (own == WORKERS) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 32;");
        const int warp = __shfl_sync(~0u, threadIdx.x / 32 % 4, 0);
        if (lane() == 0) fill_stages(input, constants, backwards, warp);
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
        const int first_row = TAKE_TURNS ? 0 : own * SQUARES * 64 / LAYERS;
        Stage stage(0);
        if (PREFETCH) prefetch_weights(constants);
        await_previous_step();
        #pragma unroll 1
        for (u32 turn = TAKE_TURNS ? own : 0; turn * gridDim.x + blockIdx.x < TILES; turn += WORKERS / SHARERS) {
            const u32 number = turn * gridDim.x + blockIdx.x;
            const Tile tile(in_turn(number, TILES, backwards));
            const auto locate = [&](int row) { return tile.pixel(first_row + own_row(row)); };
            Results results;
            results.start(tile.panel.numbers(constants), b, tile.panel, locate);

            // A barrier tells only two laps apart, so a worker must not wait on the ring before its turn.
            if (TAKE_TURNS && turn > 0) asm volatile("bar.sync %0, 256;" ::"r"(own + 1) : "memory");
            if (TAKE_TURNS) stage = Stage(turn * STEPS);
            multiply(results, stage, first_row);
            #pragma unroll 1
            for (int step = 1; step < tile.steps(); step++) {
                const u32 previous = stage.free();
                stage.advance();
                multiply(results, stage, first_row);
                await_products<1>(results.sums);
                release(previous);
            }
            if (TAKE_TURNS && number + gridDim.x < TILES) asm volatile("bar.arrive %0, 256;" ::"r"((own + 1) % WORKERS + 1) : "memory");
            await_products<0>(results.sums);
            release(stage.free());
            stage.advance();
            if constexpr (POOLS) results.store_pooled<2>(tile.panel.numbers(constants), out, tile.panel, locate);
            else results.store(tile.panel.numbers(constants), out, tile.panel, locate);
        }
    }
}
