// The operators that C++ lacks or leaves undefined, on FP32 and on 64-bit integers.

// Every integer is computed in 64 bits, and wraps when it is stored.
template <class T> INLINE i64 widened(T x) { return x; }
INLINE u64 widened(u64 x) { return x; }
INLINE f32 widened(f32 x) { return x; }
INLINE f64 widened(f64 x) { return x; }
template <class T> INLINE auto wide(T x) { return widened(number(x)); }

template <class T> INLINE T larger(T x, T y) { return x > y ? x : y; }
template <class T> INLINE T smaller(T x, T y) { return x < y ? x : y; }
template <class T> INLINE T leaky(T x, T slope) { return x < T(0) ? T(u64(x) * u64(slope)) : x; }
template <class T> INLINE T magnitude(T x) { return x < T(0) ? T(-u64(x)) : x; }
template <class T> INLINE T sign(T x) { return x > T(0) ? T(1) : x < T(0) ? T(-1) : x; }

template <class T> INLINE T quotient(T x, T y) { return y == T(0) ? 0 : x / y; }
INLINE f32 quotient(f32 x, f32 y) { return x / y; }
template <class T> INLINE T rest(T x, T y) { return y == T(0) ? 0 : x % y; }
INLINE f32 rest(f32 x, f32 y) { return fmodf(x, y); }
template <class T> INLINE T modulo(T x, T y) {
    const T r = rest(x, y);
    return r != T(0) && (r < T(0)) != (y < T(0)) ? r + y : r;
}

template <class T> INLINE T power(T x, T y) {
    u64 result = y >= T(0) || magnitude(x) == 1, base = x;
    for (u64 bits = magnitude(y); bits; bits >>= 1, base *= base) if (bits & 1) result *= base;
    return result;
}
INLINE f32 power(f32 x, f32 y) { return y == 2.f ? x * x : powf(x, y); }

template <class T> INLINE T shift_left(T x, T y) { return u64(magnitude(y)) >= 64 ? 0 : u64(x) << magnitude(y); }
template <class T> INLINE T shift_right(T x, T y) { return u64(magnitude(y)) >= 64 ? x >> 63 >> 1 : x >> magnitude(y); }

// An index, wrapped around an axis.
template <int EXTENT, class T> INLINE int wrapped(T stored) {
    const auto index = wide(stored);
    return u64(index) < EXTENT ? index : modulo(index, decltype(index)(EXTENT));
}
