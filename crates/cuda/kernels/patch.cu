// Convolution and deconvolution whose weights fit in shared memory, where a block keeps one panel of them. Each of its
// workers takes rectangles of the output in turn. It fetches the patch of the input under a rectangle once, and reads
// every tap of every phase from there. Workers never wait for each other, so one multiplies while another stores.
//
// The positions of a rectangle and the pixels of a patch lie LATTICE apart, so dilation makes a patch no larger.

constexpr int TILES = IMAGES * TILES_Y * TILES_X, STEP_BYTES = TILE_N * ROW_BYTES;
constexpr int PATCHES_START = ALL_STEPS * STEP_BYTES, NUMBERS_START = PATCHES_START + WORKERS * BUFFERS * PATCH_BYTES;

// A warp loads whole squares where pixels are chunks of 16 bytes. Otherwise each thread loads its own words.
constexpr bool IN_CHUNKS = COPY * sizeof(Term) == 16;

// Of a pixel in a row of a patch. A stride would put a square's rows in the same banks, so those are made neighbours.
INLINE constexpr int column_offset(u32 x) {
    return (IN_CHUNKS ? x % INPUT_STEP_X * ((PATCH_X + INPUT_STEP_X - 1) / INPUT_STEP_X) + x / INPUT_STEP_X : x) * PIXEL_BYTES;
}

// Which of a rectangle's positions a row of the tile is. For a pool, a thread's two rows are one above the other.
INLINE u32 position_of(u32 row) {
    const u32 pair = row / 16 * 8 + row % 8;
    return POOLS ? (pair / TILE_X * 2 + row / 8 % 2) * TILE_X + pair % TILE_X : row;
}

// Of the first pixel that a row of the tile reads. Spare rows repeat the last.
INLINE int row_offset(u32 row) {
    row = min(position_of(row), TILE_Y * TILE_X - 1);
    return row / TILE_X * INPUT_STEP_Y * PATCH_ROW_BYTES + row % TILE_X * column_offset(INPUT_STEP_X);
}

constexpr int COPIES_PER_PIXEL = PADDED_DEPTH / COPY, COPIES_PER_ROW = PATCH_X * COPIES_PER_PIXEL;
constexpr int ROWS_PER_PASS = COPIES_PER_ROW < 128 ? 128 / COPIES_PER_ROW : 1;
constexpr int PASSES_ACROSS = (COPIES_PER_ROW + 127) / 128, PASSES_DOWN = (PATCH_Y + ROWS_PER_PASS - 1) / ROWS_PER_PASS;

struct Rectangle {
    int image, y, x;

    INLINE Rectangle(u32 number) {
        const u32 across = number % TILES_X, down = number / TILES_X % TILES_Y;
        image = number / (TILES_X * TILES_Y);
        y = down / LATTICE_Y * LATTICE_Y * TILE_Y + down % LATTICE_Y;
        x = across / LATTICE_X * LATTICE_X * TILE_X + across % LATTICE_X;
    }

    // Calls `copy` with the number, place in the patch, source and valid bytes of each of the thread's copies. A thread
    // keeps to its columns, so that going down costs next to no arithmetic.
    template <class Copy> INLINE void for_each_copy(const A* input, Copy copy) const {
        UNROLL for (int across = 0; across < PASSES_ACROSS; across++) {
            const u32 index = across * 128 + threadIdx.x % 128;
            if (index >= COPIES_PER_ROW * ROWS_PER_PASS) continue;
            const u32 row = ROWS_PER_PASS > 1 ? index / COPIES_PER_ROW : 0, column = (index - row * COPIES_PER_ROW) / COPIES_PER_PIXEL;
            const u32 channel = index % COPIES_PER_PIXEL * COPY;
            const int top = y * INPUT_STEP_Y + FIRST_Y + row * LATTICE_Y, left = x * INPUT_STEP_X + FIRST_X + column * LATTICE_X;
            const int bytes = u32(left) < Input::width ? min(COPY, run_length<COPY, DEPTH>(channel)) * sizeof(Term) : 0;
            const int to = row * PATCH_ROW_BYTES + column_offset(column) + channel * sizeof(Term);
            // Where no byte is valid, the address is not used.
            const A* from = input + Input::offset(image, channel, top, left);
            UNROLL for (int pass = 0; pass < PASSES_DOWN; pass++) {
                const int down = pass * ROWS_PER_PASS;
                if (down + ROWS_PER_PASS > PATCH_Y && down + row >= PATCH_Y) continue;
                const bool inside = u32(top + down * LATTICE_Y) < Input::height;
                copy(across * PASSES_DOWN + pass, to + down * PATCH_ROW_BYTES, from + i64(down * LATTICE_Y) * Input::row, inside ? bytes : 0);
            }
        }
    }
};

// A patch that is to be converted waits in registers.
struct Unconverted {
    Pack<f32, COPY> pixels[PASSES_ACROSS * PASSES_DOWN];

    INLINE void load(Rectangle rectangle, const A* input) {
        rectangle.for_each_copy(input, [&](int number, int, const A* from, int bytes) { pixels[number] = load_to_convert(from, bytes); });
    }
    INLINE void store(int patch) const {
        Rectangle(0).for_each_copy(nullptr, [&](int number, int to, const A*, int) { store_converted(patch + to, pixels[number]); });
    }
};

template <int NUMBER> struct PhaseOfPatch {
    static constexpr int TAP_BYTES = PADDED_DEPTH * sizeof(Term), SUM_BYTES = phase_at(NUMBER).y.taps * phase_at(NUMBER).x.taps * TAP_BYTES;
    static constexpr int STEPS = (SUM_BYTES + ROW_BYTES - 1) / ROW_BYTES, QUARTERS = (SUM_BYTES + 31) / 32;
    static constexpr int FIRST_STEP = phase_at(NUMBER).first_weight / GROUPS;

    // The rows go into the order that gives this tile's threads their runs.
    static INLINE void copy_weights(const char* constants, Panel panel) {
        const char* weights = constants + BIAS_BYTES + u64(FIRST_STEP * GROUPS + panel.group * STEPS) * PADDED_WIDTH * ROW_BYTES;
        for (u32 index = threadIdx.x; index < TILE_N * 8; index += WORKERS * 128) {
            const u32 row = index / 8, chunk = index % 8, channel = min(panel.first_channel + channel_in_runs<RUN>(row), WIDTH - 1);
            const char* from = weights + swizzled(IN_RUNS ? channel_in_runs<8>(channel) : channel, chunk);
            UNROLL for (int step = 0; step < STEPS; step++) {
                copy_to_shared<16, false>((FIRST_STEP + step) * STEP_BYTES + swizzled(row, chunk), from + step * PADDED_WIDTH * ROW_BYTES, 16);
            }
        }
    }

    // From a row's first pixel to a byte of its sum.
    static INLINE int term_offset(int byte) {
        constexpr PhaseAxis down = phase_at(NUMBER).y, across = phase_at(NUMBER).x;
        constexpr int COLUMNS = across.taps > 0 ? across.taps : 1;
        byte = min(byte, SUM_BYTES - 4);
        const int tap = byte / TAP_BYTES;
        const int y = (down.first_offset + tap / COLUMNS * down.offset_step - FIRST_Y) / LATTICE_Y;
        const int x = (across.first_offset + tap % COLUMNS * across.offset_step - FIRST_X) / LATTICE_X;
        return y * PATCH_ROW_BYTES + column_offset(x) + byte % TAP_BYTES;
    }

    // Terms past the end are zeroed: their weights are too, but a pixel may be infinite.
    static INLINE void load_terms(u32 (&fragment)[4], int patch, int square, int first) {
        if constexpr (IN_CHUNKS) {
            const int near = term_offset(first), far = first + 16 < SUM_BYTES ? term_offset(first + 16) : near;
            load_square(fragment, patch + row_offset(square_row(square) + lane() % 16) + lane() / 16 * (far - near) + near);
            if (first + 16 >= SUM_BYTES) fragment[2] = fragment[3] = 0;
        } else {
            UNROLL for (int i = 0; i < 4; i++) {
                const int byte = first + i / 2 * 16, own = lane() % 4 * 4, near = term_offset(byte);
                int further = 0;
                UNROLL for (int other = 4; other < 16; other += 4) further = own == other ? term_offset(byte + other) - near : further;
                const u32 word = *(const u32*)(shared + patch + row_offset(own_row(2 * square + i % 2)) + further + near);
                fragment[i] = byte + 16 <= SUM_BYTES || byte + own < SUM_BYTES ? word : 0;
            }
        }
    }

    // One group's pixels are loaded while the group before it multiplies.
    static INLINE void start_products(Results& results, int patch) {
        constexpr int GROUP = SQUARES == 1 ? 3 : SQUARES == 2 ? 2 : 1;
        UNROLL for (int first = 0; first < QUARTERS; first += GROUP) {
            u32 fragments[GROUP * SQUARES][4];
            if (first > GROUP) await_products<1>(results.sums);
            UNROLL for (int i = 0; i < GROUP * SQUARES; i++) {
                if (first + i / SQUARES < QUARTERS) load_terms(fragments[i], patch, i % SQUARES, (first + i / SQUARES) * 32);
            }
            begin_product_group();
            UNROLL for (int i = 0; i < GROUP * SQUARES; i++) {
                const int quarter = first + i / SQUARES;
                const u64 weights = describe_tile(0) + ((FIRST_STEP + quarter / 4) * STEP_BYTES + quarter % 4 * 32) / 16;
                if (quarter < QUARTERS) wgmma(results.sums[i % SQUARES], fragments[i], weights);
            }
            end_product_group();
        }
    }

    static INLINE Pixel pixel(Rectangle rectangle, u32 row) {
        constexpr PhaseAxis down = phase_at(NUMBER).y, across = phase_at(NUMBER).x;
        const int y = rectangle.y + row / TILE_X * LATTICE_Y, x = rectangle.x + row % TILE_X * LATTICE_X;
        const bool exists = row < TILE_Y * TILE_X && y < down.positions && x < across.positions;
        return {rectangle.image, down.origin + y * OUTPUT_STEP_Y, across.origin + x * OUTPUT_STEP_X, exists};
    }
};

template <int NUMBER = 0, class Work> INLINE void for_each_phase(Work work) {
    work(PhaseOfPatch<NUMBER>(), NUMBER);
    if constexpr (NUMBER + 1 < PHASE_COUNT) for_each_phase<NUMBER + 1>(work);
}

KERNEL(__launch_bounds__(WORKERS * 128, 1)) {
    const Panel panel(blockIdx.x % PANELS);
    for_each_phase([&](auto phase, int) { phase.copy_weights(constants, panel); });
    const Numbers numbers = {(const f32*)(shared + NUMBERS_START), (const f32*)(shared + NUMBERS_START) + TILE_N};
    if (threadIdx.x < (1 + INTEGERS) * TILE_N / 4) {
        const int row = threadIdx.x * 4 / TILE_N, channel = threadIdx.x * 4 % TILE_N;
        const f32* from = panel.numbers(constants).bias + row * NUMBERS_PER_ROW + (panel.has(channel) ? channel : 0);
        copy_to_shared<16, false>(NUMBERS_START + threadIdx.x * 16, from, 16);
    }
    end_copy_group();

    const int own = worker(), blocks = gridDim.x / PANELS, first = own * blocks + blockIdx.x / PANELS, stride = WORKERS * blocks;
    const auto meet = [&] { asm volatile("bar.sync %0, 128;" ::"r"(own + 1) : "memory"); };
    const auto patch_at = [&](int buffer) { return PATCHES_START + (own * BUFFERS + buffer) * PATCH_BYTES; };
    Unconverted unconverted;
    const auto fetch = [&](int tile, int buffer) {
        const Rectangle rectangle(in_turn(tile, TILES, backwards));
        if constexpr (CONVERTS) {
            if (tile < TILES) unconverted.load(rectangle, a);
        } else {
            if (tile < TILES) rectangle.for_each_copy(a + panel.group * DEPTH, [&](int, int to, const A* from, int bytes) {
                copy_to_shared<COPY * sizeof(Term), false>(patch_at(buffer) + to, from, bytes);
            });
            end_copy_group();
        }
    };
    await_previous_step();
    #pragma unroll 1
    for (int buffer = 0; buffer < BUFFERS; buffer++) fetch(first + buffer * stride, buffer);
    await_copies<CONVERTS ? 0 : BUFFERS>();

    #pragma unroll 1
    for (int tile = first, buffer = 0; tile < TILES; tile += stride, buffer = buffer + 1 < BUFFERS ? buffer + 1 : 0) {
        const Rectangle rectangle(in_turn(tile, TILES, backwards));
        Results left;
        for_each_phase([&](auto phase, int number) {
            const auto locate = [&](int row) { return phase.pixel(rectangle, position_of(own_row(row))); };
            Results results;
            results.start(numbers, b, panel, locate);
            if (number == 0 && CONVERTS) { unconverted.store(patch_at(0)); fetch(tile + stride, 0); }
            if (number == 0 && !CONVERTS) await_own_copies<BUFFERS - 1>();
            if (number == 0) meet();
            // Or the assembler would keep the pixels that phases share, and run out of registers.
            if (number > 0) __syncwarp();
            phase.start_products(results, patch_at(buffer));
            await_products<0>(results.sums);
            if (number == PHASE_COUNT - 1) meet();
            if (number == PHASE_COUNT - 1 && !CONVERTS) fetch(tile + BUFFERS * stride, buffer);
            if constexpr (POOLS) results.store_pooled<1>(numbers, out, panel, locate);
            else if constexpr (!IN_PAIRS) results.store(numbers, out, panel, locate);
            else if (number % 2 == 0) left = results;
            else left.store_beside(results, numbers, out - 1, panel, locate);
        });
    }
}
