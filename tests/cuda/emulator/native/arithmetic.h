// CUDA's integer and floating-point intrinsics.
#pragma once

EMULATOR_INLINE int __popc(unsigned x) { return __builtin_popcount(x); }
EMULATOR_INLINE int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
EMULATOR_INLINE int __clz(int x) { return x ? __builtin_clz(x) : 32; }
EMULATOR_INLINE int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
EMULATOR_INLINE int __ffs(int x) { return __builtin_ffs(x); }
EMULATOR_INLINE int __ffsll(long long x) { return __builtin_ffsll(x); }

EMULATOR_INLINE unsigned __brev(unsigned x) {
    unsigned reversed = 0;
    for (int bit = 0; bit < 32; ++bit) reversed |= (x >> bit & 1) << (31 - bit);
    return reversed;
}

EMULATOR_INLINE unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
    emulator::Bits bytes = emulator::Bits(high) << 32 | low;
    unsigned result = 0;
    for (int byte = 0; byte < 4; ++byte) {
        result |= unsigned(bytes >> 8 * (selector >> 4 * byte & 7) & 255) << 8 * byte;
    }
    return result;
}

EMULATOR_INLINE unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned shift) {
    return (emulator::Bits(high) << 32 | low) << (shift < 32 ? shift : 32) >> 32;
}
EMULATOR_INLINE unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned shift) {
    return (emulator::Bits(high) << 32 | low) >> (shift < 32 ? shift : 32);
}
EMULATOR_INLINE unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
    return __funnelshift_lc(low, high, shift & 31);
}
EMULATOR_INLINE unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
    return __funnelshift_rc(low, high, shift & 31);
}

EMULATOR_INLINE int __mulhi(int a, int b) { return (long long)a * b >> 32; }
EMULATOR_INLINE unsigned __umulhi(unsigned a, unsigned b) { return emulator::Bits(a) * b >> 32; }
EMULATOR_INLINE long long __mul64hi(long long a, long long b) { return (__int128)a * b >> 64; }
EMULATOR_INLINE unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
    return (unsigned __int128)a * b >> 64;
}

#define EMULATOR_REINTERPRET(name, From, To) \
    EMULATOR_INLINE To name(From x) { return __builtin_bit_cast(To, x); }
EMULATOR_REINTERPRET(__double_as_longlong, double, long long)
EMULATOR_REINTERPRET(__longlong_as_double, long long, double)
EMULATOR_REINTERPRET(__float_as_int, float, int)
EMULATOR_REINTERPRET(__float_as_uint, float, unsigned)
EMULATOR_REINTERPRET(__int_as_float, int, float)
EMULATOR_REINTERPRET(__uint_as_float, unsigned, float)
EMULATOR_INLINE int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
EMULATOR_INLINE int __double2loint(double x) { return __double_as_longlong(x); }
EMULATOR_INLINE double __hiloint2double(int high, int low) {
    return __longlong_as_double(emulator::Bits(high) << 32 | unsigned(low));
}

// The card saturates, and turns a float64 NaN into the most negative integer.
#define EMULATOR_ROUND(name, To, largest, rounding)                  \
    EMULATOR_INLINE To name(double x) {                              \
        double rounded = __builtin_##rounding(x);                    \
        if (rounded >= double(largest)) return largest;              \
        return rounded > -double(largest) - 1 ? (To)rounded : -largest - 1; \
    }
#define EMULATOR_ROUNDINGS(name, To, largest)      \
    EMULATOR_ROUND(name##_rn, To, largest, rint)   \
    EMULATOR_ROUND(name##_rz, To, largest, trunc)  \
    EMULATOR_ROUND(name##_rd, To, largest, floor)  \
    EMULATOR_ROUND(name##_ru, To, largest, ceil)
EMULATOR_ROUNDINGS(__double2ll, long long, __LONG_LONG_MAX__)
EMULATOR_ROUNDINGS(__double2int, int, __INT_MAX__)
EMULATOR_INLINE long long llrint(double x) { return __double2ll_rn(x); }
EMULATOR_INLINE double __ll2double_rn(long long x) { return x; }
EMULATOR_INLINE double __ull2double_rn(unsigned long long x) { return x; }
EMULATOR_INLINE double __int2double_rn(int x) { return x; }
EMULATOR_INLINE float __double2float_rn(double x) { return x; }

#define EMULATOR_OPERATOR(name, symbol)                                              \
    EMULATOR_INLINE double __d##name##_rn(double a, double b) { return a symbol b; } \
    EMULATOR_INLINE float __f##name##_rn(float a, float b) { return a symbol b; }
EMULATOR_OPERATOR(add, +)
EMULATOR_OPERATOR(sub, -)
EMULATOR_OPERATOR(mul, *)
EMULATOR_OPERATOR(div, /)
// The card's may be two units too low in the last place.
EMULATOR_INLINE float __fdividef(float a, float b) { return a / b * (1 - 0x1p-22f); }

#define EMULATOR_UNARY(name)                                               \
    EMULATOR_INLINE double name(double x) { return __builtin_##name(x); }  \
    EMULATOR_INLINE float name(float x) { return __builtin_##name##f(x); } \
    EMULATOR_INLINE float name##f(float x) { return name(x); }
#define EMULATOR_BINARY(name)                                                          \
    EMULATOR_INLINE double name(double a, double b) { return __builtin_##name(a, b); } \
    EMULATOR_INLINE float name(float a, float b) { return __builtin_##name##f(a, b); } \
    EMULATOR_INLINE float name##f(float a, float b) { return name(a, b); }
EMULATOR_UNARY(fabs)
EMULATOR_UNARY(rint)
EMULATOR_UNARY(nearbyint)
EMULATOR_UNARY(round)
EMULATOR_UNARY(floor)
EMULATOR_UNARY(ceil)
EMULATOR_UNARY(trunc)
EMULATOR_UNARY(sqrt)
EMULATOR_UNARY(exp)
EMULATOR_UNARY(exp2)
EMULATOR_UNARY(expm1)
EMULATOR_UNARY(log)
EMULATOR_UNARY(log2)
EMULATOR_UNARY(log1p)
EMULATOR_UNARY(tanh)
EMULATOR_BINARY(fmin)
EMULATOR_BINARY(fmax)
EMULATOR_BINARY(fmod)
EMULATOR_BINARY(pow)
EMULATOR_BINARY(copysign)
EMULATOR_BINARY(nextafter)
EMULATOR_INLINE double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
EMULATOR_INLINE float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
EMULATOR_INLINE float fmaf(float a, float b, float c) { return fma(a, b, c); }
EMULATOR_INLINE double __fma_rn(double a, double b, double c) { return fma(a, b, c); }
EMULATOR_INLINE double __dsqrt_rn(double x) { return sqrt(x); }
EMULATOR_INLINE double ldexp(double x, int exponent) { return __builtin_ldexp(x, exponent); }
EMULATOR_INLINE double scalbn(double x, int exponent) { return ldexp(x, exponent); }
EMULATOR_INLINE double frexp(double x, int* exponent) { return __builtin_frexp(x, exponent); }
EMULATOR_INLINE int ilogb(double x) { return __builtin_ilogb(x); }

#define EMULATOR_FLOAT_FUNCTIONS(T)                                      \
    EMULATOR_INLINE bool isnan(T x) { return __builtin_isnan(x); }       \
    EMULATOR_INLINE bool isinf(T x) { return __builtin_isinf(x); }       \
    EMULATOR_INLINE bool isfinite(T x) { return __builtin_isfinite(x); } \
    EMULATOR_INLINE bool signbit(T x) { return __builtin_signbit(x); }   \
    EMULATOR_INLINE T abs(T x) { return fabs(x); }                       \
    EMULATOR_INLINE T min(T a, T b) { return fmin(a, b); }               \
    EMULATOR_INLINE T max(T a, T b) { return fmax(a, b); }
EMULATOR_FLOAT_FUNCTIONS(float)
EMULATOR_FLOAT_FUNCTIONS(double)

// Operands of one width may differ in sign; operands of different widths are ambiguous.
#define EMULATOR_EXTREMES(Result, A, B)                                              \
    EMULATOR_INLINE Result min(A a, B b) { return (Result)a < (Result)b ? a : b; }   \
    EMULATOR_INLINE Result max(A a, B b) { return (Result)a > (Result)b ? a : b; }
#define EMULATOR_INTEGER_FUNCTIONS(T)                         \
    EMULATOR_EXTREMES(T, T, T)                                \
    EMULATOR_EXTREMES(unsigned T, unsigned T, unsigned T)     \
    EMULATOR_EXTREMES(unsigned T, T, unsigned T)              \
    EMULATOR_EXTREMES(unsigned T, unsigned T, T)              \
    EMULATOR_INLINE T abs(T x) { return x < 0 ? -x : x; }
EMULATOR_INTEGER_FUNCTIONS(int)
EMULATOR_INTEGER_FUNCTIONS(long)
EMULATOR_INTEGER_FUNCTIONS(long long)
EMULATOR_INLINE long long llabs(long long x) { return abs(x); }
