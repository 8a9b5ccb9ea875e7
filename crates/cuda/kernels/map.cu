// Copies, casts, gathers and element-wise operators over any strides. A thread makes one run of the output.

KERNEL(__launch_bounds__(THREADS)) {
    const u32 index = blockIdx.x * THREADS + threadIdx.x;
    await_previous_step();
    if (index >= SITES) return;

    // The last two offsets count elements along the run's axis, and positions along a gather's.
    const Offsets at = locate(index);
    const int count = run_length<RUN, RUN_AXIS_EXTENT>(at.of[3]);
    const int gathered = GATHER_STRIDE ? ((const int*)constants)[at.of[4]] * GATHER_STRIDE : 0;
    const Pack<A, RUN> first = load_run<RUN, A_STRIDE, A_ALIGN>(a + at.of[1] + gathered, count);
    const Pack<B, RUN> second = load_run<RUN, B_STRIDE, B_ALIGN>(b + at.of[2], count);
    Pack<Out, RUN> result;
    UNROLL for (int i = 0; i < RUN; i++) assign(result.at[i], COMBINE(number(first.at[i]), number(second.at[i])));
    store_run<RUN, OUT_STRIDE, OUT_ALIGN>(out + at.of[0], result, count);
}
