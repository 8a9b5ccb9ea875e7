// Reductions, softmax and normalisation. A team of threads shares each result, and combines its parts in a fixed order.

constexpr int TEAMS = THREADS / TEAM;
// Neighbouring threads read neighbouring memory, whether that belongs to one result or to several.
constexpr int MEMBER_STRIDE = TEAMS_INTERLEAVE ? TEAMS : 1;

typedef decltype(wide(A())) Number;

template <class Term, class Combine> INLINE Number fold(int member, Number identity, Term term, Combine combine) {
    __shared__ Number parts[THREADS];
    Number total = identity;
    // Two levels keep the rounding error of a long sum small.
    for (u32 first = member; first < TERMS; first += 256 * TEAM) {
        Number part = identity;
        #pragma unroll 8
        for (u32 index = first; index < min(u32(TERMS), first + 256 * TEAM); index += TEAM) part = combine(part, term(index));
        total = combine(total, part);
    }
    if (TEAM == 1) return total;
    __syncthreads();
    parts[threadIdx.x] = total;
    UNROLL for (int half = TEAM / 2; half > 0; half /= 2) {
        __syncthreads();
        if (member < half) parts[threadIdx.x] = total = combine(total, parts[threadIdx.x + half * MEMBER_STRIDE]);
    }
    __syncthreads();
    return parts[threadIdx.x - member * MEMBER_STRIDE];
}

KERNEL(__launch_bounds__(THREADS)) {
    const int member = threadIdx.x / MEMBER_STRIDE % TEAM;
    const u32 result = blockIdx.x * TEAMS + (TEAMS_INTERLEAVE ? threadIdx.x % TEAMS : threadIdx.x / TEAM);
    // Spare teams repeat the last result, because every thread must reach the barriers.
    const Offsets site = locate_result(min(result, u32(RESULTS - 1)));
    await_previous_step();

    const auto term = [&](u32 index) { return wide(a[site.of[1] + locate_term(index).of[1]]); };
    const auto combine = [](Number x, Number y) { return COMBINE(x, y); };
#if defined(IDENTITY)
    const Number total = fold(member, IDENTITY, term, combine);
    if (member == 0 && result < RESULTS) assign(out[site.of[0]], MEAN ? total / Number(TERMS) : total);
#else
#if defined(EPSILON)
    const f32 mean = CENTRE ? fold(member, 0.f, term, combine) / TERMS : 0.f;
    const auto value = [&](u32 index) { return term(index) - mean; };
    const f32 divisor = sqrtf(fold(member, 0.f, [&](u32 index) { return value(index) * value(index); }, combine) / TERMS + EPSILON);
#else
    const f32 peak = fold(member, -INFINITE, term, [](f32 x, f32 y) { return larger(x, y); });
    const auto value = [&](u32 index) { return expf(term(index) - peak); };
    const f32 divisor = fold(member, 0.f, value, combine);
#endif
    if (result >= RESULTS) return;
    const f32 share = 1.f / divisor;
    for (u32 index = member; index < TERMS; index += TEAM) {
        const Offsets at = locate_term(index);
        f32 x = value(index) * share;
        if (SCALED) x = x * number(b[site.of[2] + at.of[2]]) + number(c[site.of[3] + at.of[3]]);
        assign(out[site.of[0] + at.of[0]], x);
    }
#endif
}
