// softmax(SCALE * queries x keys + mask) x values on tensor cores, without ever storing the scores. A warp takes 16
// queries through the keys, 64 at a time, and rescales its sums whenever it meets a larger score. If KEY_WARPS warps
// share the keys, the first adds the others' sums in their order, so results repeat.

constexpr int THREADS = 32 * QUERY_WARPS * KEY_WARPS, OWN_QUERIES = 16 * QUERY_WARPS, ROUND_KEYS = 64 * KEY_WARPS;
constexpr int QUERY_TILES = (QUERIES + OWN_QUERIES - 1) / OWN_QUERIES, ROUNDS = (KEYS + ROUND_KEYS - 1) / ROUND_KEYS;
constexpr int DEPTH_SQUARES = (DEPTH + 15) / 16, WIDTH_SQUARES = (WIDTH + 15) / 16;

// Shared memory holds the queries, and then two stages of keys and values if there is more than one round.
constexpr int KEYS_START = OWN_QUERIES * KEY_PITCH, STAGE_BYTES = ROUND_KEYS * (KEY_PITCH + VALUE_PITCH);
INLINE int keys_start(int round) { return KEYS_START + round % 2 * STAGE_BYTES; }
INLINE int values_start(int round) { return keys_start(round) + ROUND_KEYS * KEY_PITCH; }

// Copies ROWS rows from `first` on, with zeroes beyond the matrix's edges.
template <class Matrix, int ROWS, int PITCH> INLINE void fetch(int start, const f16* matrix, int first) {
    constexpr int CHUNKS = PITCH / 16 - 1;
    #pragma unroll 4
    for (int index = threadIdx.x; index < ROWS * CHUNKS; index += THREADS) {
        const int row = index / CHUNKS, column = index % CHUNKS * 8, to = start + row * PITCH + column * 2;
        const int count = first + row < Matrix::height ? max(0, min(8, Matrix::width - column)) : 0;
        const f16* from = matrix + (count ? Matrix::offset(0, 0, first + row, column) : 0);
        if constexpr (Matrix::column == 1 && Matrix::alignment == 8) copy_to_shared<16, false>(to, from, 2 * count);
        else *(Pack<f16, 8>*)(shared + to) = count ? load_run<8, Matrix::column, Matrix::alignment>(from, count) : Pack<f16, 8>{};
    }
}

INLINE int square_at(int start, int pitch, int row, int square) { return start + (row + lane() % 16) * pitch + (2 * square + lane() / 16) * 16; }

// The difference comes first, since a mask may hold the most negative float. Minus infinity weighs nothing, even
// while it is the peak.
INLINE f32 weight(f32 score, f32 peak) {
    f32 power = (score - (peak == -INFINITE ? 0.f : peak)) * 1.44269504f;
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
    return power;
}

// As tensor cores deal them out, a thread has two neighbouring columns of every eight, in two rows that are 8 apart.
INLINE int own_column(int i) { return i / 4 * 8 + lane() % 4 * 2 + i % 2; }
INLINE int own_half(int i) { return i / 2 % 2; }

// A thread's share of the softmax over the keys so far.
struct Partial {
    f32 peaks[2] = {-INFINITE, -INFINITE}, totals[2] = {}, sums[WIDTH_SQUARES * 8] = {};

    INLINE void raise_peak(int half, f32 peak) {
        peak = fmaxf(peak, peaks[half]);
        const f32 share = weight(peaks[half], peak);
        peaks[half] = peak;
        totals[half] *= share;
        UNROLL for (int i = 0; i < WIDTH_SQUARES * 8; i++) if (own_half(i) == half) sums[i] *= share;
    }

    // `first_row` is where the 64 keys' values lie in the round's stage.
    INLINE void add(f32 (&scores)[32], int round, int first_row) {
        UNROLL for (int half = 0; half < 2; half++) {
            f32 peak = -INFINITE;
            UNROLL for (int i = 0; i < 32; i++) if (own_half(i) == half) peak = fmaxf(peak, scores[i]);
            UNROLL for (int apart = 1; apart < 4; apart *= 2) peak = fmaxf(peak, __shfl_xor_sync(~0u, peak, apart));
            raise_peak(half, peak);
        }
        UNROLL for (int i = 0; i < 32; i++) totals[own_half(i)] += scores[i] = weight(scores[i], peaks[own_half(i)]);
        UNROLL for (int k = 0; k < 4; k++) {
            u32 weights[4], values[4];
            UNROLL for (int i = 0; i < 4; i++) weights[i] = two_halves(scores[8 * k + 2 * i], scores[8 * k + 2 * i + 1]);
            UNROLL for (int n = 0; n < WIDTH_SQUARES; n++) {
                asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                             : "=r"(values[0]), "=r"(values[1]), "=r"(values[2]), "=r"(values[3])
                             : "r"(shared_address(square_at(values_start(round), VALUE_PITCH, first_row + 16 * k, n))) : "memory");
                UNROLL for (int half = 0; half < 2; half++) mma(&sums[8 * n + 4 * half], weights, values[2 * half], values[2 * half + 1]);
            }
        }
    }

    INLINE void merge(const Partial& other) {
        UNROLL for (int half = 0; half < 2; half++) {
            raise_peak(half, other.peaks[half]);
            const f32 share = weight(other.peaks[half], peaks[half]);
            totals[half] += other.totals[half] * share;
            UNROLL for (int i = 0; i < WIDTH_SQUARES * 8; i++) if (own_half(i) == half) sums[i] += other.sums[i] * share;
        }
    }
};

INLINE void multiply_keys(f32 (&scores)[32], int query_row, int round, int key_row) {
    UNROLL for (int k = 0; k < DEPTH_SQUARES; k++) {
        u32 queries[4], keys[4];
        load_square(queries, square_at(0, KEY_PITCH, query_row, k));
        UNROLL for (int n = 0; n < 4; n++) {
            load_square(keys, square_at(keys_start(round), KEY_PITCH, key_row + 16 * n, k));
            UNROLL for (int half = 0; half < 2; half++) mma(&scores[8 * n + 4 * half], queries, keys[half], keys[half + 2]);
        }
    }
}

KERNEL(__launch_bounds__(THREADS), , const MaskElement* mask) {
    const Offsets head = locate(blockIdx.x / QUERY_TILES);
    const int first_query = blockIdx.x % QUERY_TILES * OWN_QUERIES;
    const int query_row = threadIdx.x / 32 % QUERY_WARPS * 16, key_row = threadIdx.x / 32 / QUERY_WARPS * 64;
    const auto query = [&](int half) { return first_query + query_row + lane() / 4 + 8 * half; };
    const auto fetch_round = [&](int round) {
        fetch<Keys, ROUND_KEYS, KEY_PITCH>(keys_start(round), b + head.of[2], round * ROUND_KEYS);
        fetch<Values, ROUND_KEYS, VALUE_PITCH>(values_start(round), c + head.of[3], round * ROUND_KEYS);
        end_copy_group();
    };
    await_previous_step();
    fetch<Queries, OWN_QUERIES, KEY_PITCH>(0, a + head.of[1], first_query);
    fetch_round(0);

    Partial own;
    #pragma unroll 1
    for (int round = 0; round < ROUNDS; round++) {
        await_copies<0>();
        if (round + 1 < ROUNDS) fetch_round(round + 1);
        const int first_key = round * ROUND_KEYS + key_row;
        if (first_key >= KEYS || first_query + query_row >= QUERIES) continue;
        f32 scores[32] = {};
        multiply_keys(scores, query_row, round, key_row);
        UNROLL for (int i = 0; i < 32; i++) {
            const int row = min(query(own_half(i)), QUERIES - 1), key = first_key + own_column(i);
            const f32 bias = MASKED && key < KEYS ? number(mask[head.of[4] + Mask::offset(0, 0, row, key)]) : 0.f;
            scores[i] = KEYS % 64 == 0 || key < KEYS ? scores[i] * SCALE + bias : -INFINITE;
        }
        own.add(scores, round, key_row);
    }

    if (KEY_WARPS > 1) {
        auto* const partials = (Pack<Partial, 1, 4>*)shared + threadIdx.x;
        __syncthreads();
        if (key_row > 0) partials->at[0] = own;
        __syncthreads();
        if (key_row > 0) return;
        UNROLL for (int part = 1; part < KEY_WARPS; part++) own.merge(partials[part * QUERY_WARPS * 32].at[0]);
    }
    UNROLL for (int i = 0; i < 4; i++) own.totals[i % 2] += __shfl_xor_sync(~0u, own.totals[i % 2], 1 << i / 2);
    const f32 shares[2] = {1.f / own.totals[0], 1.f / own.totals[1]};
    UNROLL for (int i = 0; i < WIDTH_SQUARES * 8; i += 2) {
        const int row = query(own_half(i)), column = own_column(i);
        const f32 pair[2] = {own.sums[i] * shares[own_half(i)], own.sums[i + 1] * shares[own_half(i)]};
        if (row >= QUERIES || column >= WIDTH) continue;
        Out* const to = out + head.of[0] + Output::offset(0, 0, row, column);
        store_run<2, Output::column, (Output::alignment > 1 ? 2 : 1)>(to, rounded<Out>(pair), run_length<2, WIDTH>(column));
    }
}
