// Depthwise convolution and pooling. The constants are the bias in FP32, then a row of weights per tap.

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

    f32 sums[RUN];
    UNROLL for (int i = 0; i < RUN; i++) sums[i] = WEIGHTED ? bias.at[i] : MAXIMUM ? -INFINITE : 0.f;
    const A* weights = (const A*)(constants + BIAS_BYTES) + phase.first_weight * RUNS * RUN + site.channel;
    #pragma unroll ROW_UNROLL
    for (int down = 0; down < phase.y.taps; down++) {
        #pragma unroll COLUMN_UNROLL
        for (int across = 0; across < phase.x.taps; across++) {
            const int y = site.y * INPUT_STEP_Y + phase.y.first_offset + down * phase.y.offset_step;
            const int x = site.x * INPUT_STEP_X + phase.x.first_offset + across * phase.x.offset_step;
            // Loading the nearest pixel instead of branching lets all the loads be in flight together.
            const int near_y = min(max(y, 0), Input::height - 1), near_x = min(max(x, 0), Input::width - 1);
            const Pack<A, RUN> pixel = Input::load<RUN>(a + Input::offset(site.image, site.channel, near_y, near_x), count);
            Pack<A, RUN> weight;
            if (WEIGHTED) weight = *(const Pack<A, RUN>*)(weights + (down * phase.x.taps + across) * RUNS * RUN);
            UNROLL for (int i = 0; i < RUN; i++) {
                const f32 value = number(pixel.at[i]);
                const f32 next = WEIGHTED ? fmaf(value, number(weight.at[i]), sums[i]) : MAXIMUM ? larger(sums[i], value) : sums[i] + value;
                sums[i] = Input::contains(y, x) ? next : sums[i];
            }
        }
    }

    const int y = phase.y.origin + site.y * OUTPUT_STEP_Y, x = phase.x.origin + site.x * OUTPUT_STEP_X;
    Pack<B, RUN> residual = {};
    if (RESIDUAL) residual = Residual::load<RUN>(b + Residual::offset(site.image, site.channel, y, x), count);
    const f32 share = 1.f / (COUNTED_TAPS(y, x));
    UNROLL for (int i = 0; i < RUN; i++) sums[i] = epilogue(sums[i] * share, number(residual.at[i]));
    store_floats(out + Output::offset(site.image, site.channel, y, x), sums, count);
}
