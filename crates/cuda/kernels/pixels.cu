// For kernels in which a thread makes one run of channels of one output pixel.

struct Site { int image, channel, y, x, phase; };

constexpr int RUNS = (CHANNELS + RUN - 1) / RUN;

// Neighbouring threads write neighbouring memory, whichever way the output is laid out.
INLINE bool find_site(Site& site, bool backwards) {
    u32 index = in_turn(blockIdx.x, gridDim.x, backwards) * THREADS + threadIdx.x;
    if (!Output::planar) { site.channel = index % RUNS * RUN; index /= RUNS; }
    site.x = index % COLUMNS; index /= COLUMNS;
    site.y = index % ROWS; index /= ROWS;
    if (Output::planar) { site.channel = index % RUNS * RUN; index /= RUNS; }
    site.phase = index % PHASE_COUNT;
    site.image = index / PHASE_COUNT;
    return site.image < IMAGES;
}
