// Sorting and non-maximum suppression. A block sorts one line in its part of the workspace.

// A bitonic network whose comparisons all point the same way, so that missing entries act as greatest.
INLINE void sort(Entry* entries, u32 count) {
    for (u32 size = 2; size / 2 < count; size *= 2) {
        for (u32 distance = size / 2; distance > 0; distance /= 2) {
            __syncthreads();
            for (u32 pair = threadIdx.x;; pair += THREADS) {
                const u32 low = 2 * pair - (pair & distance - 1), high = distance == size / 2 ? low ^ size - 1 : low + distance;
                if (low >= count) break;
                if (high >= count) continue;
                const Entry x = entries[low], y = entries[high];
                if (y < x) { entries[low] = y; entries[high] = x; }
            }
        }
    }
    __syncthreads();
}

struct Box { f32 left, top, right, bottom; };

// Each operation is rounded by itself, as on the CPU.
INLINE f32 overlap(Box p, Box q) {
    const auto area = [](Box r) { return __fmul_rn(r.right - r.left, r.bottom - r.top); };
    const f32 width = fminf(p.right, q.right) - fmaxf(p.left, q.left), height = fminf(p.bottom, q.bottom) - fmaxf(p.top, q.top);
    const f32 shared = __fmul_rn(fmaxf(width, 0.f), fmaxf(height, 0.f));
    return shared > 0.f ? shared / (area(p) + area(q) - shared) : 0.f;
}

KERNEL(__launch_bounds__(THREADS)) {
    __shared__ u32 filled;
    const Offsets at = locate(blockIdx.x);
    Entry* entries = (Entry*)c + u64(blockIdx.x) * EXTENT;
    if (threadIdx.x == 0) filled = 0;
    await_previous_step();
    __syncthreads();

    // The order of arrival varies, but no two entries are equal, so the sorted order does not.
    for (int position = threadIdx.x; position < EXTENT; position += THREADS) {
        const auto value = wide(a[at.of[1] + position * A_STEP]);
        if (QUALIFIES(value)) entries[atomicAdd(&filled, 1)] = {sort_key(value), position, 0};
    }
    __syncthreads();
    sort(entries, filled);

#if defined(MAX_OVERLAP)
    const auto box = [&](int rank) {
        const B* corners = b + at.of[2] + entries[rank].position * B_STEP;
        const f32 x = number(corners[0]), y = number(corners[CORNER_STEP]), u = number(corners[2 * CORNER_STEP]), v = number(corners[3 * CORNER_STEP]);
        return Box{fminf(x, u), fminf(y, v), fmaxf(x, u), fmaxf(y, v)};
    };
    const int candidates = min(filled, u32(CANDIDATES));
    int kept = 0;
    for (int rank = 0; rank < candidates && kept < COUNT; rank++) {
        if (entries[rank].dropped) continue;
        if (threadIdx.x == 0) out[at.of[0] + kept * OUT_STEP] = entries[rank].position;
        kept++;
        const Box own = box(rank);
        for (int other = rank + 1 + threadIdx.x; other < candidates; other += THREADS) {
            if (overlap(box(other), own) > MAX_OVERLAP) entries[other].dropped = 1;
        }
        __syncthreads();
    }
    for (int rank = kept + threadIdx.x; rank < COUNT; rank += THREADS) out[at.of[0] + rank * OUT_STEP] = -1;
#else
    for (int rank = threadIdx.x; rank < COUNT; rank += THREADS) out[at.of[0] + rank * OUT_STEP] = entries[rank].position;
#endif
}
