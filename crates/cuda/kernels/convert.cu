// A kernel that CONVERTS reads an FP32 picture of at most COPY channels, in any layout, and rounds it on the way.

INLINE Pack<f32, COPY> load_to_convert(const A* pixel, bool inside) {
    Pack<f32, COPY> channels = {};
    UNROLL for (int i = 0; i < COPY; i++) if (i < DEPTH && inside) channels.at[i] = number(pixel[Input::offset(0, i, 0, 0)]);
    return channels;
}
INLINE void store_converted(int offset, const Pack<f32, COPY>& channels) { *(Pack<Term, COPY>*)(shared + offset) = rounded<Term>(channels.at); }
