// Running sums, scatters and short sorts. A thread walks one line in order.

KERNEL(__launch_bounds__(THREADS)) {
    const u32 line = blockIdx.x * THREADS + threadIdx.x;
    await_previous_step();
    if (line >= LINES) return;

    const Offsets at = locate(line);
    const auto element = [&](int position) { return wide(a[at.of[1] + position * A_STEP]); };
#if defined(SCATTER)
    for (int position = 0; position < EXTENT; position++) {
        Out& to = out[at.of[0] + wrapped<COUNT>(b[at.of[2] + position * B_STEP]) * OUT_STEP];
        assign(to, COMBINE(wide(to), element(position)));
    }
#elif defined(SORT)
    // Each rank is the least entry above the one before.
    Entry last = {0, -1};
    for (int rank = 0; rank < COUNT; rank++) {
        Entry least = {~0ull, EXTENT};
        for (int position = 0; position < EXTENT; position++) {
            const Entry entry = {sort_key(element(position)), position};
            if (last < entry && entry < least) least = entry;
        }
        last = least;
        assign(out[at.of[0] + rank * OUT_STEP], least.position);
    }
#else
    Total total = 0;
    for (int position = 0; position < EXTENT; position++) assign(out[at.of[0] + position * OUT_STEP], total += element(position));
#endif
}
