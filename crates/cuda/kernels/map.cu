// Copies, casts, gathers and element-wise operators over any strides. A thread makes one run of the output.

KERNEL(__launch_bounds__(THREADS)) {
    const u32 index = blockIdx.x * THREADS + threadIdx.x;
    await_previous_step();
    if (index >= SITES) return;

    // The last offset counts elements along the axis of the runs.
    const Offsets at = locate(index);
    const int count = run_length<RUN, RUN_AXIS_EXTENT>(at.of[4]);
    // A gather's runs share one index.
    const Pack<B, RUN> y = load_run<RUN, B_STRIDE, B_ALIGN>(b + at.of[2], count);
    const Pack<A, RUN> x = load_run<RUN, A_STRIDE, A_ALIGN>(a + at.of[1] + GATHERED(y.at[0]), count);
    const Pack<C, RUN> z = load_run<RUN, C_STRIDE, C_ALIGN>(c + at.of[3], count);
    Pack<Out, RUN> result;
    UNROLL for (int i = 0; i < RUN; i++) assign(result.at[i], COMBINE(wide(x.at[i]), wide(y.at[i]), wide(z.at[i])));
    store_run<RUN, OUT_STRIDE, OUT_ALIGN>(out + at.of[0], result, count);
}
