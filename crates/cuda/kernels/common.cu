// What every kernel shares. NVRTC has no headers, so FP16 and the newer instructions are inline PTX.
// A step's shapes, strides and types follow as constants, and then the kernel's own file.

struct f16 { unsigned short bits; };
struct bf16 { unsigned short bits; };
struct boolean { unsigned char set; };
typedef float f32;
typedef double f64;
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;

// A real number on a grid: (stored - ZERO) times a step, whose bits and whose inverse's bits are given.
template <class T, int ZERO, int MIN, int MAX, u32 STEP, u32 INVERSE> struct Byte { T stored; };

#define INLINE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define INFINITE __int_as_float(0x7f800000)

// The same arguments for every kernel: two inputs, a third or the workspace, the output, the step's packed constants,
// and its direction.
// The inputs are not restricted, because that would let the compiler load them before `await_previous_step`.
#define KERNEL(bounds, ...) \
    extern "C" __global__ void bounds run(const A* a, const B* b, C* c, Out* out, const char* __restrict__ constants, bool backwards __VA_ARGS__)

// A step may take its pieces of work backwards, to start on what the step before it has left in the cache.
INLINE u32 in_turn(u32 piece, u32 pieces, bool backwards) { return backwards ? pieces - 1 - piece : piece; }

// A kernel may start while the one before it is still running. Until this returns it may read only its constants.
INLINE void await_previous_step() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// A number of a type that C++ can compute with.
template <class T> INLINE T number(T x) { return x; }
INLINE f32 number(f16 x) { f32 y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x.bits)); return y; }
INLINE f32 number(bf16 x) { return __uint_as_float(u32(x.bits) << 16); }
INLINE i32 number(boolean x) { return x.set != 0; }
INLINE f32 half_of(u32 pair, int which) { return number(f16{u16(pair >> which * 16)}); }

// What kernels sum: for a byte, which multiple of its step it is.
template <class T> INLINE auto summand(T x) { return number(x); }
template <class T, int Z, int L, int H, u32 S, u32 I> INLINE i32 summand(Byte<T, Z, L, H, S, I> x) { return x.stored - Z; }
// The intrinsics are never fused into a multiply-add, which would round differently from the reference.
template <class T, int Z, int L, int H, u32 S, u32 I> INLINE f32 number(Byte<T, Z, L, H, S, I> x) { return __fmul_rn(summand(x), __uint_as_float(S)); }
INLINE f32 dequantised(i32 sum, f32 multiplier, f32 bias) { return __fadd_rn(__fmul_rn(sum, multiplier), bias); }

// Stores a number. Floats round to nearest, and integers wrap.
template <class T, class N> INLINE void assign(T& to, N x) { to = T(i64(x)); }
template <class N> INLINE void assign(u64& to, N x) { to = x < 0 ? u64(i64(x)) : u64(x); }
template <class N> INLINE void assign(f32& to, N x) { to = f32(x); }
template <class N> INLINE void assign(f64& to, N x) { to = f64(x); }
template <class N> INLINE void assign(boolean& to, N x) { to.set = x != 0; }
template <class N> INLINE void assign(f16& to, N x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(to.bits) : "f"(f32(x))); }
template <class N> INLINE void assign(bf16& to, N x) {
    const u32 bits = __float_as_uint(f32(x));
    to.bits = x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// Adding 1.5 * 2^23 rounds to even into the low bits, faster than a conversion does.
template <class T, int Z, int L, int H, u32 S, u32 I, class N> INLINE void assign(Byte<T, Z, L, H, S, I>& to, N x) {
    to.stored = T(__float_as_int(fminf(fmaxf(__fmul_rn(x, __uint_as_float(I)), L), H) + 12582912.f) + Z);
}

// N elements that move in as few instructions as their alignment, of ALIGN elements, allows.
template <class T, int N, int ALIGN = N> struct alignas(ALIGN * sizeof(T) > 16 ? 16 : ALIGN * sizeof(T)) Pack { T at[N]; };

// Loads the first `count` of N elements that lie STRIDE apart. The rest are unspecified.
template <int N, int STRIDE, int ALIGN, class T> INLINE Pack<T, N> load_run(const T* from, int count) {
    Pack<T, N> run = {};
    if (STRIDE == 1 && ALIGN > 1 && count >= N) {
        UNROLL for (int i = 0; i < N; i += ALIGN) *(Pack<T, ALIGN>*)&run.at[i] = *(const Pack<T, ALIGN>*)(from + i);
    } else {
        UNROLL for (int i = 0; i < N; i++) if (i == 0 || i < count) run.at[i] = from[i * STRIDE];
    }
    return run;
}

template <int N, int STRIDE, int ALIGN, class T> INLINE void store_run(T* to, const Pack<T, N>& run, int count) {
    // Copied as bytes, a word would be taken apart and put together again.
    if constexpr (STRIDE == 1 && sizeof(T) == 1 && ALIGN >= 4) if (count >= N) {
        UNROLL for (int i = 0; i < N; i += ALIGN) *(Pack<u32, ALIGN / 4>*)(to + i) = *(const Pack<u32, ALIGN / 4>*)&run.at[i];
        return;
    }
    if (STRIDE == 1 && ALIGN > 1 && count >= N) {
        UNROLL for (int i = 0; i < N; i += ALIGN) *(Pack<T, ALIGN>*)(to + i) = *(const Pack<T, ALIGN>*)&run.at[i];
    } else {
        UNROLL for (int i = 0; i < N; i++) if (i < count) to[i * STRIDE] = run.at[i];
    }
}

template <class T, int N> INLINE void assign_run(Pack<T, N>& run, const f32 (&values)[N]) {
    UNROLL for (int i = 0; i < N; i++) assign(run.at[i], values[i]);
}

#if __CUDA_ARCH__ >= 860
// The assembler makes one instruction of two conversions and their saturating pack. It turns NaN into 0.
template <class T, int L, int H, u32 S, u32 I, int N> INLINE void assign_run(Pack<Byte<T, 0, L, H, S, I>, N>& run, const f32 (&values)[N]) {
    constexpr bool SIGNED = T(-1) < 0;
    UNROLL for (int first = 0; first + 4 <= N; first += 4) {
        i32 steps[4];
        UNROLL for (int i = 0; i < 4; i++) {
            f32 x = __fmul_rn(values[first + i], __uint_as_float(I));
            if (SIGNED) x = fmaxf(x, L);
            steps[i] = __float2int_rn(H < (SIGNED ? 127 : 255) ? fminf(fmaxf(x, L), H) : x);
        }
        u32 word = 0;
        UNROLL for (int i = 2; i >= 0; i -= 2) {
            if (SIGNED) asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(steps[i + 1]), "r"(steps[i]));
            else asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(steps[i + 1]), "r"(steps[i]));
        }
        *(u32*)&run.at[first] = word;
    }
    UNROLL for (int i = N / 4 * 4; i < N; i++) assign(run.at[i], values[i]);
}
#endif

#if __CUDA_ARCH__ >= 800
INLINE u32 two_halves(f32 low, f32 high) { u32 pair; asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low)); return pair; }
#endif

template <class T, int N> INLINE Pack<T, N> rounded(const f32 (&values)[N]) {
    Pack<T, N> run;
    assign_run(run, values);
    return run;
}

// A picture's extents and strides, and how many elements its runs of channels are aligned to.
template <int HEIGHT, int WIDTH, int IMAGE, int CHANNEL, int ROW, int COLUMN, int ALIGNMENT> struct Picture {
    static constexpr int height = HEIGHT, width = WIDTH, row = ROW, column = COLUMN, alignment = ALIGNMENT;
    static constexpr bool planar = CHANNEL > 1;
    static INLINE int offset(int n, int c, int y, int x) { return n * IMAGE + c * CHANNEL + y * ROW + x * COLUMN; }
    static INLINE bool contains(int y, int x) { return u32(y) < u32(HEIGHT) && u32(x) < u32(WIDTH); }
    template <int N, class T> static INLINE Pack<T, N> load(const T* from, int count) {
        return load_run<N, CHANNEL, (ALIGNMENT < N ? ALIGNMENT : N)>(from, count);
    }
    template <int N, class T> static INLINE void store(T* to, const Pack<T, N>& run, int count) {
        store_run<N, CHANNEL, (ALIGNMENT < N ? ALIGNMENT : N)>(to, run, count);
    }
    template <int N, class T> static INLINE void store_floats(T* to, const f32 (&values)[N], int count) { store(to, rounded<T>(values), count); }
};

// As `PhaseAxis` in the planner.
struct PhaseAxis { int origin, positions, taps, first_offset, offset_step; };
struct Phase { PhaseAxis y, x; int first_weight; };

// How many of a run of N from `first` on are below END. A constant where N divides END.
template <int N, int END> INLINE int run_length(int first) { return END % N == 0 ? N : END - first; }

// These keep a NaN, which fmaxf and fminf would hide.
INLINE f32 larger(f32 x, f32 y) {
#if __CUDA_ARCH__ >= 800
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
    return x;
#else
    return x > y || x != x ? x : y;
#endif
}
INLINE f32 smaller(f32 x, f32 y) { return -larger(-x, -y); }
INLINE f32 clip(f32 x, f32 low, f32 high) { return smaller(larger(x, low), high); }
INLINE f32 leaky(f32 x, f32 slope) { return x < 0.f ? __fmul_rn(x, slope) : x; }
// The fast forms are good to about 1e-6, and the quotient goes to zero where the exponential overflows.
INLINE f32 sigmoid(f32 x) {
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * -1.44269504f));
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(1.f + x));
    return x;
}

// Where each operand's element lies: the output's first, then the inputs', then a kernel's own counters.
struct Offsets { int of[5]; };
