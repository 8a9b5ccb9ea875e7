// For kernels whose blocks stay for many tiles. A worker is four warps, which hold the sums of SQUARES times 64 pixels
// and finish them straight from their registers.

// A thread has two rows of each square, and RUNS runs of channels of each row.
constexpr int OWN_ROWS = 2 * SQUARES, RUN = TILE_N % 32 == 0 ? 8 : 4, RUNS = TILE_N / (4 * RUN);
constexpr int TILES_N = (WIDTH + TILE_N - 1) / TILE_N, PANELS = GROUPS * TILES_N;

// The shuffle tells the compiler that a warp agrees on it.
INLINE int worker() { return __shfl_sync(~0u, threadIdx.x / 128, 0); }
INLINE u32 square_row(int square) { return square * 64 + threadIdx.x % 128 / 32 * 16; }
INLINE u32 own_row(int row) { return square_row(row / 2) + row % 2 * 8 + lane() / 4; }
INLINE int own_channel(int run) { return (run * 4 + lane() % 4) * RUN; }

// From a tile's first channel on. Only integers have multipliers.
struct Numbers { const f32 *bias, *multipliers; };
INLINE Pack<f32, RUN> own_run(const f32* numbers, int run) { return *(const Pack<f32, RUN>*)(numbers + own_channel(run)); }

// The output channels of a tile.
struct Panel {
    int group, first_channel;
    INLINE Panel(u32 number) : group(number / TILES_N), first_channel(number % TILES_N * TILE_N) {}
    INLINE bool has(int channel) const { return WIDTH % TILE_N == 0 || first_channel + channel < WIDTH; }
    INLINE int channel() const { return group * WIDTH + first_channel; }
    INLINE int count(int run) const { return run_length<RUN, WIDTH>(first_channel + own_channel(run)); }
    INLINE Numbers numbers(const char* constants) const {
        const f32* bias = (const f32*)constants + group * PADDED_WIDTH + first_channel;
        return {bias, bias + NUMBERS_PER_ROW};
    }
};

// Of the output.
struct Pixel { int image, y, x; bool exists; };

// `locate` gives the pixel of one of the thread's rows.
struct Results {
    Sum sums[SQUARES][TILE_N / 2];
    Held<B, RUN> residuals[OWN_ROWS][RUNS];

    INLINE Sum& sum(int row, int run, int i) { return sums[row / 2][run * 2 * RUN + i / 2 * 4 + row % 2 * 2 + i % 2]; }

    template <class Locate> INLINE void start(Numbers numbers, const B* residual, Panel panel, Locate locate) {
        UNROLL for (int row = 0; row < (RESIDUAL ? OWN_ROWS : 0); row++) {
            const Pixel pixel = locate(row);
            const B* from = residual + Residual::offset(pixel.image, panel.channel() + own_channel(0), pixel.y, pixel.x);
            UNROLL for (int run = 0; run < RUNS; run++) {
                residuals[row][run] = {};
                if (pixel.exists && panel.has(own_channel(run))) residuals[row][run].load(from + run * 4 * RUN, panel.count(run));
            }
        }
        UNROLL for (int run = 0; run < RUNS; run++) {
            const Pack<f32, RUN> first = INTEGERS ? Pack<f32, RUN>{} : own_run(numbers.bias, run);
            UNROLL for (int i = 0; i < OWN_ROWS * RUN; i++) sum(i / RUN, run, i % RUN) = first.at[i % RUN];
        }
        pin(sums);
    }

    INLINE Pack<f32, RUN> finished(Numbers numbers, int row, int run) {
        Pack<f32, RUN> values, bias, multipliers;
        if (INTEGERS) { bias = own_run(numbers.bias, run); multipliers = own_run(numbers.multipliers, run); }
        UNROLL for (int i = 0; i < RUN; i++) {
            const f32 real = INTEGERS ? dequantised(sum(row, run, i), multipliers.at[i], bias.at[i]) : sum(row, run, i);
            values.at[i] = epilogue(real, RESIDUAL ? residuals[row][run].at(i) : 0.f);
        }
        return values;
    }

    // Calls `write` with the place, row and number of each run that exists.
    template <class Locate, class Write> static INLINE void for_each_run(Out* out, Panel panel, Locate locate, Write write) {
        UNROLL for (int row = 0; row < OWN_ROWS; row++) {
            const Pixel pixel = locate(row);
            Out* to = out + Output::offset(pixel.image, panel.channel() + own_channel(0), pixel.y, pixel.x);
            UNROLL for (int run = 0; run < RUNS; run++) {
                if (pixel.exists && panel.has(own_channel(run))) write(to + Output::offset(0, run * 4 * RUN, 0, 0), row, run);
            }
        }
    }

    template <class Locate> INLINE void store(Numbers numbers, Out* out, Panel panel, Locate locate) {
        for_each_run(out, panel, locate, [&](Out* to, int row, int run) {
            Output::store_floats(to, finished(numbers, row, run).at, panel.count(run));
        });
    }

    // The pixel under one of a thread's rows is its row BELOW further on, and the one on its right is in the lane 4 on.
    template <int BELOW, class Locate> INLINE void store_pooled(Numbers numbers, Out* out, Panel panel, Locate locate) {
        UNROLL for (int row = 0; row < OWN_ROWS; row++) {
            if (row & BELOW) continue;
            const Pixel pixel = locate(row);
            Out* to = out + Output::offset(pixel.image, panel.channel() + own_channel(0), pixel.y / 2, pixel.x / 2);
            UNROLL for (int run = 0; run < RUNS; run++) {
                Maxima<RUN> maxima(finished(numbers, row, run).at);
                maxima.add(Maxima<RUN>(finished(numbers, row + BELOW, run).at));
                maxima.add_lane(4);
                const bool is_own = lane() / 4 % 2 == run % 2;
                if (is_own && pixel.exists && panel.has(own_channel(run))) maxima.store(to + Output::offset(0, run * 4 * RUN, 0, 0), panel.count(run));
            }
        }
    }

    // With the results of the pixels on their right, which follow them in a planar output.
    template <class Locate> INLINE void store_beside(Results& right, Numbers numbers, Out* out, Panel panel, Locate locate) {
        for_each_run(out, panel, locate, [&](Out* to, int row, int run) {
            const Pack<f32, RUN> own = finished(numbers, row, run), next = right.finished(numbers, row, run);
            UNROLL for (int i = 0; i < RUN; i++) {
                const f32 pair[2] = {own.at[i], next.at[i]};
                if (i < panel.count(run)) *(Pack<Out, 2>*)(to + Output::offset(0, i, 0, 0)) = rounded<Out>(pair);
            }
        });
    }
};
