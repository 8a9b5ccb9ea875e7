// The order in which elements are sorted: by value, with NaN greatest, and then by position.

struct alignas(16) Entry {
    u64 key;
    int position;
    int dropped;

    INLINE bool operator<(const Entry& other) const { return key != other.key ? key < other.key : position < other.position; }
};

INLINE u64 rising_key(u64 x) { return x; }
INLINE u64 rising_key(i64 x) { return u64(x) ^ 1ull << 63; }
INLINE u64 rising_key(f32 x) { return x != x ? ~0u : x < 0.f ? ~__float_as_uint(x) : __float_as_uint(x) | 1u << 31; }
template <class T> INLINE u64 sort_key(T x) { return DESCENDING ? ~rising_key(x) : rising_key(x); }
