// A depthwise convolution, with the pointwise one that EXPANDS before it, the one that PROJECTS after it, or both.
//
// A block takes a tile of pixels and a slab of the HIDDEN channels, in BANDS of 16. It expands the patch under its tile
// into shared memory, filters that, and multiplies the result by its rows of the projection. The SLABS blocks of a tile
// are a cluster. Each sends the others its part of their sums, and adds up its own in the order of the blocks.
//
// All three stages are products of squares, the filter's with a diagonal matrix for each tap. The constants hold each
// band's weights as the threads need them, and these wait in registers while the previous step ends.

constexpr int THREADS = 32 * BANDS * SHARERS, TAPS = phase_at(0).y.taps * phase_at(0).x.taps;
constexpr int PATCH = PATCH_Y * PATCH_X, PATCH_SQUARES = (PATCH + 15) / 16;
constexpr int TILE = TILE_Y * TILE_X, TILE_SQUARES = (TILE + 15) / 16;
// An odd number of chunks puts any eight neighbours in different banks. The input's patch comes first.
constexpr int INPUT_PITCH = 32 * DEPTH_SQUARES + 16, PITCH = 32 * BANDS + 16;

// A square of weights is 16 bytes for each lane.
constexpr int SQUARE_BYTES = 512, DIAGONAL_BYTES = 256, BIAS_BYTES = 64;
constexpr int DIAGONALS_START = DEPTH_SQUARES * SQUARE_BYTES, PROJECTION_START = DIAGONALS_START + TAPS * DIAGONAL_BYTES;
constexpr int BIASES_START = PROJECTION_START + WIDTH_SQUARES * SQUARE_BYTES, BAND_BYTES = BIASES_START + 2 * BIAS_BYTES;
constexpr int ALL_BANDS = (HIDDEN + 15) / 16;

// For the projection, the warps are arranged anew: across its squares of channels, and then down the tile.
constexpr int WARPS_DOWN = BANDS * SHARERS / WARPS_ACROSS;
// An item is a run of 4 channels of a pixel of the output. Each block finishes OWN_ITEMS of its tile's.
constexpr int RUNS = (WIDTH + 3) / 4, OWN_ITEMS = (TILE * RUNS + SLABS - 1) / SLABS, TURNS = (OWN_ITEMS + THREADS - 1) / THREADS;

// Being volatile, these loads stay before the wait for the previous step.
template <int N> INLINE Pack<u32, N> fetch(const char* from) {
    Pack<u32, N> words;
    u32* at = words.at;
    if constexpr (N == 2) asm volatile("ld.global.v2.b32 {%0, %1}, [%2];" : "=r"(at[0]), "=r"(at[1]) : "l"(from));
    else asm volatile("ld.global.v4.b32 {%0, %1, %2, %3}, [%4];" : "=r"(at[0]), "=r"(at[1]), "=r"(at[2]), "=r"(at[3]) : "l"(from));
    return words;
}

// A thread's part of 16 pixels by 16 channels: 4 channels in each of two rows.
struct Square {
    f32 sums[8];

    // NVRTC 13.0 aborts on an array of these if this is a default argument instead.
    INLINE Square() : sums{} {}
    INLINE Square(const Pack<u32, 4>& bias) { UNROLL for (int i = 0; i < 8; i++) at(i / 4, i % 4) = __uint_as_float(bias.at[i % 4]); }
    INLINE f32& at(int row, int i) { return sums[i / 2 * 4 + row * 2 + i % 2]; }

    INLINE void add(const u32 (&pixels)[4], const Pack<u32, 4>& weights) {
        UNROLL for (int half = 0; half < 2; half++) mma(&sums[4 * half], pixels, weights.at[2 * half], weights.at[2 * half + 1]);
    }
    INLINE void add_diagonal(const u32 (&pixels)[4], const Pack<u32, 2>& weights) {
        UNROLL for (int half = 0; half < 2; half++) {
            f32* d = &sums[4 * half];
            asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(pixels[2 * half]), "r"(pixels[2 * half + 1]), "r"(weights.at[half]));
        }
    }
};

// The reverse of `load_square`.
INLINE void store_square(int offset, const u32 (&fragment)[4]) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                 ::"r"(shared_address(offset)), "r"(fragment[0]), "r"(fragment[1]), "r"(fragment[2]), "r"(fragment[3]) : "memory");
}

// Where a lane points in a square of rows that lie `pitch` apart.
INLINE int in_square(int square, int pitch) { return (square * 16 + lane() % 16) * pitch + lane() / 16 * 16; }
INLINE u32 own_row(int square, int row) { return square * 16 + row * 8 + lane() / 4; }

struct Place { int y, x; bool exists; };

struct Tile {
    int slab, image, y, x;

    INLINE Tile(bool backwards) : slab(blockIdx.x % SLABS) {
        const u32 number = in_turn(blockIdx.x / SLABS, gridDim.x / SLABS, backwards);
        image = number / (TILES_X * TILES_Y);
        y = number / TILES_X % TILES_Y * TILE_Y;
        x = number % TILES_X * TILE_X;
    }
    INLINE Place in_input(u32 pixel) const {
        const int row = y * INPUT_STEP_Y + phase_at(0).y.first_offset + pixel / PATCH_X;
        const int column = x * INPUT_STEP_X + phase_at(0).x.first_offset + pixel % PATCH_X;
        return {row, column, pixel < PATCH && Input::contains(row, column)};
    }
    INLINE Place in_output(u32 pixel) const {
        const int row = y + pixel / TILE_X, column = x + pixel % TILE_X;
        return {row, column, pixel < TILE && Output::contains(row, column)};
    }

    // The input's whole depth, or else the slab. Padding is zeroed.
    INLINE void copy_patch(const A* input) const {
        constexpr int CHUNKS = 2 * (EXPANDS ? DEPTH_SQUARES : BANDS), ALL = PATCH * CHUNKS;
        #pragma unroll 8
        for (int first = 0; first < ALL; first += THREADS) {
            const u32 index = first + threadIdx.x, pixel = index / CHUNKS, chunk = index % CHUNKS;
            const int channel = (EXPANDS ? 0 : slab * BANDS * 16) + chunk * 8;
            const Place place = in_input(pixel);
            const int bytes = place.exists ? 2 * min(max(DEPTH - channel, 0), 8) : 0;
            const A* from = input + (bytes ? Input::offset(image, channel, place.y, place.x) : 0);
            if (index < ALL) copy_to_shared<16, false>(pixel * (CHUNKS + 1) * 16 + chunk * 16, from, bytes);
        }
        end_copy_group();
    }
};

// One band's weights for the first two stages. Past the last band, a warp repeats it and then drops its results.
struct Band {
    int number, sharer, first_channel;
    Pack<u32, 4> expansion[EXPANDS ? DEPTH_SQUARES : 1], expansion_bias, filter_bias;
    Pack<u32, 2> diagonals[TAPS];

    INLINE Band(const Tile& tile, const char* constants) : number(threadIdx.x / 32 % BANDS), sharer(threadIdx.x / 32 / BANDS) {
        first_channel = (tile.slab * BANDS + number) * 16;
        const char* own = constants + min(first_channel / 16, ALL_BANDS - 1) * BAND_BYTES;
        UNROLL for (int k = 0; k < DEPTH_SQUARES; k++) expansion[k] = fetch<4>(own + k * SQUARE_BYTES + lane() * 16);
        if (EXPANDS) expansion_bias = fetch<4>(own + BIASES_START + lane() % 4 * 16);
        UNROLL for (int tap = 0; tap < TAPS; tap++) diagonals[tap] = fetch<2>(own + DIAGONALS_START + tap * DIAGONAL_BYTES + lane() * 8);
        filter_bias = fetch<4>(own + BIASES_START + BIAS_BYTES + lane() % 4 * 16);
    }

    // An expansion orders its columns so that a thread's channels are a run.
    INLINE int channel(int i) const { return first_channel + (EXPANDS ? lane() % 4 * 4 + i : i / 2 * 8 + lane() % 4 * 2 + i % 2); }
    INLINE bool has(int i) const { return HIDDEN == SLABS * BANDS * 16 || channel(i) < HIDDEN; }

    // Calls `work` with each of this warp's squares among ALL.
    template <int ALL, class Work> INLINE void for_own_squares(Work work) const {
        #pragma unroll 4
        for (int first = 0; first < ALL; first += SHARERS) if (ALL % SHARERS == 0 || first + sharer < ALL) work(first + sharer);
    }

    // Returns once the hidden patch can be read.
    INLINE void expand(const Tile& tile) const {
        await_copies<0>();
        if (!EXPANDS) return;
        for_own_squares<PATCH_SQUARES>([&](int square) {
            Square result(expansion_bias);
            u32 pixels[4];
            UNROLL for (int k = 0; k < DEPTH_SQUARES; k++) {
                load_square(pixels, in_square(square, INPUT_PITCH) + 32 * k);
                result.add(pixels, expansion[k]);
            }
            UNROLL for (int i = 0; i < 4; i++) {
                const auto value = [&](int j) { return has(j) ? after_expansion(result.at(i % 2, j)) : 0.f; };
                pixels[i] = tile.in_input(own_row(square, i % 2)).exists ? two_halves(value(i / 2 * 2), value(i / 2 * 2 + 1)) : 0;
            }
            store_square(HIDDEN_START + in_square(square, PITCH) + 32 * number, pixels);
        });
        if (SHARERS > 1) __syncthreads();
        else __syncwarp();
    }

    // `shown` is where to store the results besides, if anywhere.
    template <class T> INLINE void filter(const Tile& tile, T* shown) const {
        constexpr PhaseAxis down = phase_at(0).y, across = phase_at(0).x;
        for_own_squares<TILE_SQUARES>([&](int square) {
            const u32 pixel = min(square * 16 + lane() % 16, TILE - 1);
            const int first = pixel / TILE_X * INPUT_STEP_Y * PATCH_X + pixel % TILE_X * INPUT_STEP_X;
            Square result(filter_bias);
            u32 pixels[4];
            UNROLL for (int tap = 0; tap < TAPS; tap++) {
                const int further = tap / across.taps * down.offset_step * PATCH_X + tap % across.taps * across.offset_step;
                load_square(pixels, HIDDEN_START + (first + further) * PITCH + 32 * number + lane() / 16 * 16);
                result.add_diagonal(pixels, diagonals[tap]);
            }
            f32 values[2][4];
            UNROLL for (int i = 0; i < 8; i++) values[i / 4][i % 4] = has(i % 4) ? after_filter(result.at(i / 4, i % 4)) : 0.f;
            UNROLL for (int i = 0; i < 4; i++) pixels[i] = two_halves(values[i % 2][i / 2 * 2], values[i % 2][i / 2 * 2 + 1]);
            if (PROJECTS) store_square(FILTERED_START + in_square(square, PITCH) + 32 * number, pixels);
            if (!EXPANDS || (PROJECTS && !shown)) return;
            UNROLL for (int row = 0; row < 2; row++) {
                const Place place = tile.in_output(own_row(square, row));
                T* to = shown + Filtered::offset(tile.image, channel(0), place.y, place.x);
                if (place.exists && has(0)) Filtered::store_floats(to, values[row], run_length<4, HIDDEN>(channel(0)));
            }
        });
    }
};

struct Item {
    int slot, channel, count;
    Place place;

    INLINE Item(const Tile& tile, int turn) : slot(turn * THREADS + threadIdx.x) {
        const u32 index = tile.slab * OWN_ITEMS + slot;
        channel = index % RUNS * 4;
        count = run_length<4, WIDTH>(channel);
        place = tile.in_output(index / RUNS);
        place.exists &= slot < OWN_ITEMS;
    }
};

struct Projection {
    Pack<u32, 4> weights[OWN_SQUARES][BANDS], biases[TURNS];
    Held<B, 4> residuals[TURNS] = {};

    static INLINE int own_square(int n) { return n * WARPS_ACROSS + threadIdx.x / 32 % WARPS_ACROSS; }
    // It counts the bytes that the blocks have sent to this one.
    static INLINE u32 barrier() { return shared_address(SUMS_START + SLABS * OWN_ITEMS * 16); }

    INLINE Projection(const Tile& tile, const char* constants) {
        if (SLABS > 1) {
            const int items = min(max(TILE * RUNS - tile.slab * OWN_ITEMS, 0), OWN_ITEMS);
            if (threadIdx.x == 0) asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; fence.mbarrier_init.release.cluster;" ::"r"(barrier()) : "memory");
            // The compiler may give the initialisation to any lane of the warp.
            __syncwarp();
            if (threadIdx.x == 0) asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier()), "r"(items * SLABS * 16) : "memory");
            asm volatile("barrier.cluster.arrive.relaxed;");
        }
        UNROLL for (int i = 0; i < OWN_SQUARES * BANDS; i++) {
            const int band = min(tile.slab * BANDS + i % BANDS, ALL_BANDS - 1), square = min(own_square(i / BANDS), WIDTH_SQUARES - 1);
            weights[i / BANDS][i % BANDS] = fetch<4>(constants + band * BAND_BYTES + PROJECTION_START + square * SQUARE_BYTES + lane() * 16);
        }
        UNROLL for (int turn = 0; turn < TURNS; turn++) biases[turn] = fetch<4>(constants + ALL_BANDS * BAND_BYTES + Item(tile, turn).channel * 4);
        if (SLABS > 1) asm volatile("barrier.cluster.wait;" ::: "memory");
    }

    INLINE void fetch_residuals(const Tile& tile, const B* residual) {
        UNROLL for (int turn = 0; turn < (RESIDUAL ? TURNS : 0); turn++) {
            const Item item(tile, turn);
            if (item.place.exists) residuals[turn].load(residual + Residual::offset(tile.image, item.channel, item.place.y, item.place.x), item.count);
        }
    }

    static INLINE void send(const Tile& tile, u32 item, Pack<f32, 4> sums) {
        const int offset = SUMS_START + (tile.slab * OWN_ITEMS + (SLABS > 1 ? item % OWN_ITEMS : item)) * 16;
        if (SLABS == 1) *(Pack<f32, 4>*)(shared + offset) = sums;
        else asm volatile("{ .reg .b32 to, barrier; mapa.shared::cluster.u32 to, %0, %2; mapa.shared::cluster.u32 barrier, %1, %2;"
                          "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [to], {%3, %4, %5, %6}, [barrier]; }"
                          ::"r"(shared_address(offset)), "r"(barrier()), "r"(item / OWN_ITEMS),
                          "r"(bits(sums.at[0])), "r"(bits(sums.at[1])), "r"(bits(sums.at[2])), "r"(bits(sums.at[3])) : "memory");
    }

    INLINE void multiply(const Tile& tile) const {
        const int first = threadIdx.x / 32 / WARPS_ACROSS;
        __syncthreads();
        for (int square = first; square < TILE_SQUARES && first < WARPS_DOWN; square += WARPS_DOWN) {
            Square results[OWN_SQUARES];
            UNROLL for (int band = 0; band < BANDS; band++) {
                u32 pixels[4];
                load_square(pixels, FILTERED_START + in_square(square, PITCH) + 32 * band);
                UNROLL for (int n = 0; n < OWN_SQUARES; n++) results[n].add(pixels, weights[n][band]);
            }
            UNROLL for (int i = 0; i < 2 * OWN_SQUARES; i++) {
                const u32 pixel = own_row(square, i % 2), run = own_square(i / 2) * 4 + lane() % 4;
                Pack<f32, 4> sums;
                UNROLL for (int j = 0; j < 4; j++) sums.at[j] = results[i / 2].at(i % 2, j);
                if (pixel < TILE && run < RUNS) send(tile, pixel * RUNS + run, sums);
            }
        }
    }

    INLINE void finish(const Tile& tile, Out* out) const {
        if (SLABS == 1) __syncthreads();
        else asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 done, [%0], 0; @!done bra again; }"
                          ::"r"(barrier()) : "memory");
        UNROLL for (int turn = 0; turn < TURNS; turn++) {
            const Item item(tile, turn);
            if (!item.place.exists) continue;
            f32 totals[4];
            UNROLL for (int i = 0; i < 4; i++) totals[i] = __uint_as_float(biases[turn].at[i]);
            UNROLL for (int slab = 0; slab < SLABS; slab++) {
                const Pack<f32, 4> sums = ((const Pack<f32, 4>*)(shared + SUMS_START))[slab * OWN_ITEMS + item.slot];
                UNROLL for (int i = 0; i < 4; i++) totals[i] += sums.at[i];
            }
            UNROLL for (int i = 0; i < 4; i++) totals[i] = epilogue(totals[i], residuals[turn].at(i));
            Output::store_floats(out + Output::offset(tile.image, item.channel, item.place.y, item.place.x), totals, item.count);
        }
    }
};

// With all three stages, `c` is for the filter's results, and null unless a check wants them.
KERNEL(CLUSTER __launch_bounds__(THREADS, RESIDENT_BLOCKS)) {
    const Tile tile(backwards);
    const Band band(tile, constants);
    if constexpr (PROJECTS) {
        Projection projection(tile, constants);
        await_previous_step();
        tile.copy_patch(a);
        projection.fetch_residuals(tile, b);
        band.expand(tile);
        band.filter(tile, c);
        projection.multiply(tile);
        projection.finish(tile, out);
    } else {
        await_previous_step();
        tile.copy_patch(a);
        band.expand(tile);
        band.filter(tile, out);
    }
}
