// Local response normalisation. A thread reads its own run of channels, and enough runs on either side.

KERNEL(__launch_bounds__(THREADS)) {
    Site site;
    const bool in_grid = find_site(site, backwards);
    await_previous_step();
    if (!in_grid) return;

    constexpr int REACH = (REACH_UP + RUN - 1) / RUN;
    f32 own[RUN], squares[RUN] = {};
    #pragma unroll (REACH <= 2 ? 2 * REACH + 1 : 1)
    for (int run = -REACH; run <= REACH; run++) {
        const int first = site.channel + run * RUN;
        if (first < 0 || first >= CHANNELS) continue;
        const int count = run_length<RUN, CHANNELS>(first);
        const Pack<A, RUN> channels = Input::load<RUN>(a + Input::offset(site.image, first, site.y, site.x), count);
        UNROLL for (int from = 0; from < RUN; from++) {
            const f32 x = from < count ? number(channels.at[from]) : 0.f;
            if (run == 0) own[from] = x;
            UNROLL for (int to = 0; to < RUN; to++) {
                const int distance = run * RUN + from - to;
                if (distance >= -REACH_DOWN && distance <= REACH_UP) squares[to] += x * x;
            }
        }
    }
    UNROLL for (int i = 0; i < RUN; i++) own[i] *= BETA == 0.f ? 1.f : __powf(BIAS + SCALE * squares[i], -BETA);
    Output::store_floats(out + Output::offset(site.image, site.channel, site.y, site.x), own, run_length<RUN, CHANNELS>(site.channel));
}
