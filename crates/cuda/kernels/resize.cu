// Nearest and linear resizing, with any residual. The constants are a sample per output row, then one per output column.

struct alignas(16) Sample { int low, high; f32 fraction; };

// A sample that falls on a pixel copies it, even if it is infinite.
INLINE f32 mix(f32 low, f32 high, f32 fraction) { return fraction == 0.f ? low : low * (1.f - fraction) + high * fraction; }

KERNEL(__launch_bounds__(THREADS)) {
    Site site;
    const bool in_grid = find_site(site, backwards);
    const Sample row = ((const Sample*)constants)[site.y], column = ((const Sample*)constants)[ROWS + site.x];
    await_previous_step();
    if (!in_grid) return;

    const int count = run_length<RUN, CHANNELS>(site.channel);
    Pack<A, RUN> corners[2][2];
    UNROLL for (int corner = 0; corner < (LINEAR ? 4 : 1); corner++) {
        const int y = corner / 2 ? row.high : row.low, x = corner % 2 ? column.high : column.low;
        corners[corner / 2][corner % 2] = Input::load<RUN>(a + Input::offset(site.image, site.channel, y, x), count);
    }
    Pack<B, RUN> residual = {};
    if (RESIDUAL) residual = Residual::load<RUN>(b + Residual::offset(site.image, site.channel, site.y, site.x), count);
    f32 values[RUN];
    UNROLL for (int i = 0; i < RUN; i++) {
        values[i] = number(corners[0][0].at[i]);
        if (LINEAR) {
            const f32 below = mix(number(corners[1][0].at[i]), number(corners[1][1].at[i]), column.fraction);
            values[i] = mix(mix(values[i], number(corners[0][1].at[i]), column.fraction), below, row.fraction);
        }
        if (RESIDUAL) values[i] = __fadd_rn(values[i], number(residual.at[i]));
    }
    Output::store_floats(out + Output::offset(site.image, site.channel, site.y, site.x), values, count);
}
