// Depthwise convolution and pooling. The constants are the bias in FP32, for integers the multipliers, and then a row
// of weights per tap.

// The taps of a pooling window, along one axis, that lie in [low, high).
INLINE int taps_between(int first, int kernel, int dilation, int low, int high) {
    int count = 0;
    for (int tap = 0; tap < kernel; tap++) count += first + tap * dilation >= low && first + tap * dilation < high;
    return count;
}

KERNEL(__launch_bounds__(THREADS)) {
    Site site;
    const bool in_grid = find_site(site);
    const Phase phase = phase_at(site.phase);
    const int count = run_length<RUN, CHANNELS>(site.channel);
    Pack<f32, RUN> bias;
    if (WEIGHTED) bias = *(const Pack<f32, RUN>*)((const f32*)constants + site.channel);
    await_previous_step();
    if (!in_grid || site.y >= phase.y.positions || site.x >= phase.x.positions) return;

#if INTEGERS
    typedef i8 Weight;
#else
    typedef A Weight;
#endif
    Sum sums[RUN];
    UNROLL for (int i = 0; i < RUN; i++) sums[i] = INTEGERS ? (MAXIMUM ? -256 : 0) : WEIGHTED ? bias.at[i] : MAXIMUM ? -INFINITE : 0.f;
    const Weight* weights = (const Weight*)(constants + BIAS_BYTES) + phase.first_weight * RUNS * RUN + site.channel;
    #pragma unroll ROW_UNROLL
    for (int down = 0; down < phase.y.taps; down++) {
        #pragma unroll COLUMN_UNROLL
        for (int across = 0; across < phase.x.taps; across++) {
            const int y = site.y * INPUT_STEP_Y + phase.y.first_offset + down * phase.y.offset_step;
            const int x = site.x * INPUT_STEP_X + phase.x.first_offset + across * phase.x.offset_step;
            // Loading the nearest pixel instead of branching lets all the loads be in flight together.
            const int near_y = min(max(y, 0), Input::height - 1), near_x = min(max(x, 0), Input::width - 1);
            const Pack<A, RUN> pixel = Input::load<RUN>(a + Input::offset(site.image, site.channel, near_y, near_x), count);
            Pack<Weight, RUN> weight;
            if (WEIGHTED) weight = *(const Pack<Weight, RUN>*)(weights + (down * phase.x.taps + across) * RUNS * RUN);
            UNROLL for (int i = 0; i < RUN; i++) {
                const Sum value = summand(pixel.at[i]);
                const Sum next = WEIGHTED ? value * number(weight.at[i]) + sums[i] : MAXIMUM ? larger(sums[i], value) : sums[i] + value;
                sums[i] = Input::contains(y, x) ? next : sums[i];
            }
        }
    }

    const int y = phase.y.origin + site.y * OUTPUT_STEP_Y, x = phase.x.origin + site.x * OUTPUT_STEP_X;
    Pack<B, RUN> residual = {};
    if (RESIDUAL) residual = Residual::load<RUN>(b + Residual::offset(site.image, site.channel, y, x), count);
    const f32 counted = COUNTED_TAPS(y, x);
    f32 results[RUN];
    UNROLL for (int i = 0; i < RUN; i++) {
#if INTEGERS
        const f32 real = WEIGHTED ? dequantised(sums[i], ((const f32*)(constants + BIAS_BYTES / 2))[site.channel + i], bias.at[i])
                                  : __fmul_rn(MAXIMUM ? f32(sums[i]) : __fdiv_rn(sums[i], counted), STEP);
#else
        const f32 real = sums[i] * (1.f / counted);
#endif
        results[i] = epilogue(real, number(residual.at[i]));
    }
    store_floats(out + Output::offset(site.image, site.channel, y, x), results, count);
}
