// Pools samples of regions. Positions are rounded as on the CPU, because the number of samples depends on them.

// A bin along one axis.
template <int EXTENT, int BINS> struct Span {
    f32 start, size;
    int samples;

    INLINE Span(f32 low, f32 high, int bin) {
        low = __fmul_rn(low, SCALE) - (HALF_PIXEL ? 0.5f : 0.f);
        high = __fmul_rn(high, SCALE) - (HALF_PIXEL ? 0.5f : 0.f);
        size = (HALF_PIXEL ? high - low : fmaxf(high - low, 1.f)) / BINS;
        samples = SAMPLES ? SAMPLES : int(fminf(fmaxf(ceilf(size), 0.f), MAX_SAMPLES));
        start = low + __fmul_rn(bin, size);
    }

    // Each sample has two taps. Returns the weight of one.
    INLINE f32 tap(int tap, int& pixel) const {
        const f32 position = start + __fmul_rn(tap / 2 + 0.5f, size) / samples;
        const f32 inside = fminf(fmaxf(position, 0.f), EXTENT - 1), fraction = inside - floorf(inside);
        pixel = min(int(tap % 2 ? ceilf(inside) : inside), EXTENT - 1);
        return position >= -1.f && position <= EXTENT ? (tap % 2 ? fraction : 1.f - fraction) : 0.f;
    }
};

KERNEL(__launch_bounds__(THREADS)) {
    Site site;
    const bool in_grid = find_site(site, backwards);
    await_previous_step();
    if (!in_grid) return;

    const auto corner = [&](int k) { return f32(number(b[site.image * BOX_STEP + k * CORNER_STEP])); };
    const Span<Input::height, ROWS> rows(corner(1), corner(3), site.y);
    const Span<Input::width, COLUMNS> columns(corner(0), corner(2), site.x);
    const int image = wrapped<SOURCE_IMAGES>(c[site.image * IMAGE_STEP]), samples = rows.samples * columns.samples;
    const int count = run_length<RUN, CHANNELS>(site.channel);
    f32 totals[RUN];
    UNROLL for (int i = 0; i < RUN; i++) totals[i] = MAXIMUM && samples ? -INFINITE : 0.f;
    for (int down = 0; down < 2 * rows.samples; down++) {
        for (int across = 0; across < 2 * columns.samples; across++) {
            int y, x;
            const f32 weight = rows.tap(down, y) * columns.tap(across, x);
            const Pack<A, RUN> pixel = Input::load<RUN>(a + Input::offset(image, site.channel, y, x), count);
            UNROLL for (int i = 0; i < RUN; i++) {
                totals[i] = MAXIMUM ? larger(totals[i], weight * number(pixel.at[i])) : totals[i] + weight * number(pixel.at[i]);
            }
        }
    }
    UNROLL for (int i = 0; i < RUN; i++) totals[i] /= MAXIMUM ? 1 : max(samples, 1);
    Output::store_floats(out + Output::offset(site.image, site.channel, site.y, site.x), totals, count);
}
