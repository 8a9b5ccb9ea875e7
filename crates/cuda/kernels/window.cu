// Depthwise convolution and pooling. The constants are the bias in FP32, for integers the multipliers, and then a row
// of weights per tap.
//
// A thread makes STRIP pixels, one below the other. Their windows are undilated, and share their loads.

// The taps of a pooling window, along one axis, that lie in [low, high).
INLINE int taps_between(int first, int kernel, int dilation, int low, int high) {
    int count = 0;
    for (int tap = 0; tap < kernel; tap++) count += first + tap * dilation >= low && first + tap * dilation < high;
    return count;
}

#if INTEGERS
typedef i8 Weight;
#else
typedef A Weight;
#endif

// A run of channels of one pixel of the input, or of the padding, and what a window of those comes to.
template <bool> struct Window {
    struct Tap { Pack<A, RUN> run; bool inside; };
    Sum sums[RUN];

    // Loading the nearest pixel instead of branching lets all the loads be in flight together.
    static INLINE Tap load(const A* picture, int y, int x, int count) {
        const int near_y = min(max(y, 0), Input::height - 1), near_x = min(max(x, 0), Input::width - 1);
        return {Input::load<RUN>(picture + Input::offset(0, 0, near_y, near_x), count), Input::contains(y, x)};
    }
    INLINE void start(const Pack<f32, RUN>& bias) {
        UNROLL for (int i = 0; i < RUN; i++) sums[i] = INTEGERS ? (MAXIMUM ? -256 : 0) : WEIGHTED ? bias.at[i] : MAXIMUM ? -INFINITE : 0.f;
    }
    INLINE void add(const Tap& tap, const Weight* weights) {
        Pack<Weight, RUN> weight;
        if (WEIGHTED) weight = *(const Pack<Weight, RUN>*)weights;
        UNROLL for (int i = 0; i < RUN; i++) {
            const Sum value = summand(tap.run.at[i]);
            const Sum next = WEIGHTED ? value * number(weight.at[i]) + sums[i] : MAXIMUM ? larger(sums[i], value) : sums[i] + value;
            sums[i] = tap.inside ? next : sums[i];
        }
    }
    INLINE Sum total(int i) const { return sums[i]; }
};

// Whole runs of FP16 numbers, or of bytes that are to be weighted, stay packed, which takes far fewer instructions.
template <> struct Window<true> : Window<false> {
    static constexpr int WORDS = (RUN * sizeof(A) + 3) / 4;
    static constexpr u32 PADDING = MAXIMUM ? 0xfc00fc00 : 0;
    typedef Pack<u32, WORDS> Tap;
    u32 maxima[WORDS];

    static INLINE Tap load(const A* picture, int y, int x, int) {
        Tap tap;
        UNROLL for (int i = 0; i < WORDS; i++) tap.at[i] = PADDING;
        if (Input::contains(y, x)) tap = *(const Tap*)(picture + i64(y) * Input::row + i64(x) * Input::column);
        return tap;
    }
    INLINE void start(const Pack<f32, RUN>& bias) {
        Window<false>::start(bias);
        UNROLL for (int i = 0; i < WORDS; i++) maxima[i] = PADDING;
    }
    INLINE void add(const Tap& tap, const Weight* weights) {
        Tap weight;
        if (WEIGHTED) weight = *(const Tap*)weights;
        UNROLL for (int i = 0; i < RUN; i++) {
#if INTEGERS
            asm("dp4a." INPUT_SIGN "32.s32 %0, %1, %2, %0;" : "+r"(sums[i]) : "r"(tap.at[i / 4]), "r"(weight.at[i / 4] & 0xffu << i % 4 * 8));
#else
            if (!MAXIMUM) sums[i] += half_of(tap.at[i / 2], i % 2) * (WEIGHTED ? half_of(weight.at[i / 2], i % 2) : 1.f);
            else if (i % 2 == 0) asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(maxima[i / 2]) : "r"(tap.at[i / 2]));
#endif
        }
    }
    INLINE Sum total(int i) const { return MAXIMUM ? Sum(half_of(maxima[i / 2], i % 2)) : sums[i]; }
};

KERNEL(__launch_bounds__(THREADS)) {
    Site site;
    const bool in_grid = find_site(site, backwards);
    const Phase phase = phase_at(site.phase);
    const int count = run_length<RUN, CHANNELS>(site.channel), top = site.y * STRIP;
    Pack<f32, RUN> bias;
    if (WEIGHTED) bias = *(const Pack<f32, RUN>*)((const f32*)constants + site.channel);
    await_previous_step();
    if (!in_grid || top >= phase.y.positions || site.x >= phase.x.positions) return;

    Window<IN_WORDS> windows[STRIP];
    UNROLL for (int row = 0; row < STRIP; row++) windows[row].start(bias);
    const A* picture = a + Input::offset(site.image, site.channel, 0, 0);
    const Weight* weights = (const Weight*)(constants + BIAS_BYTES) + phase.first_weight * RUNS * RUN + site.channel;
    #pragma unroll ROW_UNROLL
    for (int line = 0; line < (STRIP - 1) * INPUT_STEP_Y + phase.y.taps; line++) {
        #pragma unroll COLUMN_UNROLL
        for (int across = 0; across < phase.x.taps; across++) {
            const int y = top * INPUT_STEP_Y + phase.y.first_offset + line * phase.y.offset_step;
            const int x = site.x * INPUT_STEP_X + phase.x.first_offset + across * phase.x.offset_step;
            const auto tap = Window<IN_WORDS>::load(picture, y, x, count);
            UNROLL for (int row = 0; row < STRIP; row++) {
                const int down = line - row * INPUT_STEP_Y;
                if (down >= 0 && down < phase.y.taps) windows[row].add(tap, weights + (down * phase.x.taps + across) * RUNS * RUN);
            }
        }
    }

    UNROLL for (int row = 0; row < STRIP; row++) {
        if (phase.y.positions % STRIP != 0 && top + row >= phase.y.positions) break;
        const int y = phase.y.origin + (top + row) * OUTPUT_STEP_Y, x = phase.x.origin + site.x * OUTPUT_STEP_X;
        Pack<B, RUN> residual = {};
        if (RESIDUAL) residual = Residual::load<RUN>(b + Residual::offset(site.image, site.channel, y, x), count);
        const f32 counted = COUNTED_TAPS(y, x);
        f32 results[RUN];
        UNROLL for (int i = 0; i < RUN; i++) {
            const Sum sum = windows[row].total(i);
#if INTEGERS
            const f32 real = WEIGHTED ? dequantised(sum, ((const f32*)(constants + BIAS_BYTES / 2))[site.channel + i], bias.at[i])
                                      : __fmul_rn(MAXIMUM ? f32(sum) : __fdiv_rn(sum, counted), STEP);
#else
            const f32 real = sum * (1.f / counted);
#endif
            results[i] = epilogue(real, number(residual.at[i]));
        }
        Output::store_floats(out + Output::offset(site.image, site.channel, y, x), results, count);
    }
}
