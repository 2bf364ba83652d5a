// The part of CUDA C++ that kernels may use, for g++. What NVRTC lacks is left out on purpose.
#pragma once
#include "interface.h"

#define __global__ __attribute__((noinline))
#define __device__
#define __host__
#define __constant__
#define __restrict__
#define __forceinline__ inline __attribute__((always_inline))
#define __noinline__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_assume(condition) ((void)0)
#define memcpy __builtin_memcpy
#define memset __builtin_memset

#define threadIdx (emulator::thread_index())
#define blockIdx (emulator::block_index())
#define blockDim (emulator::block_shape())
#define gridDim (emulator::grid_shape())
constexpr int warpSize = 32;
extern "C" __attribute__((visibility("default"))) int printf(const char* format, ...);

#define EMULATOR_INLINE static __forceinline__
#define EMULATOR_UNCHECKED __attribute__((noinline, no_sanitize("thread", "undefined")))

// Vector types

#define EMULATOR_VECTORS(name, T)                                                    \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };                               \
    struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };    \
    EMULATOR_INLINE name##2 make_##name##2(T x, T y) { return {x, y}; }              \
    EMULATOR_INLINE name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
EMULATOR_VECTORS(char, signed char)
EMULATOR_VECTORS(uchar, unsigned char)
EMULATOR_VECTORS(short, short)
EMULATOR_VECTORS(ushort, unsigned short)
EMULATOR_VECTORS(int, int)
EMULATOR_VECTORS(uint, unsigned)
EMULATOR_VECTORS(longlong, long long)
EMULATOR_VECTORS(ulonglong, unsigned long long)
EMULATOR_VECTORS(float, float)
EMULATOR_VECTORS(double, double)

// Barriers, shuffles and votes

EMULATOR_INLINE void __syncthreads(int line = __builtin_LINE()) { emulator::barrier(line, false); }
EMULATOR_INLINE int __syncthreads_count(int vote, int line = __builtin_LINE()) {
    return emulator::barrier(line, vote);
}
EMULATOR_INLINE int __syncthreads_or(int vote, int line = __builtin_LINE()) {
    return emulator::barrier(line, vote) != 0;
}
EMULATOR_INLINE int __syncthreads_and(int vote, int line = __builtin_LINE()) {
    return emulator::barrier(line, !vote) == 0;
}
EMULATOR_INLINE void __threadfence() { emulator::fence(); }
EMULATOR_INLINE void __threadfence_block() { emulator::fence(); }

namespace emulator {

template <class T>
EMULATOR_INLINE Bits to_bits(T value) {
    if constexpr (sizeof(T) == 4) return __builtin_bit_cast(unsigned, value);
    else return __builtin_bit_cast(Bits, value);
}

template <class T>
EMULATOR_INLINE T shuffle(WarpOperation operation, unsigned mask, T value, int operand, int width) {
    Bits result = warp_collective(operation, mask, to_bits(value), operand, width);
    if constexpr (sizeof(T) == 4) return __builtin_bit_cast(T, unsigned(result));
    else return __builtin_bit_cast(T, result);
}

EMULATOR_INLINE unsigned vote(WarpOperation operation, unsigned mask, Bits value) {
    return warp_collective(operation, mask, value, 0, warpSize);
}

}  // namespace emulator

EMULATOR_INLINE void __syncwarp(unsigned mask = ~0u) {
    emulator::vote(emulator::WarpOperation::sync, mask, 0);
}
EMULATOR_INLINE unsigned __ballot_sync(unsigned mask, int vote) {
    return emulator::vote(emulator::WarpOperation::ballot, mask, vote != 0);
}
EMULATOR_INLINE int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
EMULATOR_INLINE int __all_sync(unsigned mask, int vote) {
    return emulator::vote(emulator::WarpOperation::all, mask, vote != 0);
}

#define EMULATOR_SHUFFLE(name, operation, T)                                                     \
    EMULATOR_INLINE T name(unsigned mask, T value, int operand, int width = warpSize) {          \
        return emulator::shuffle(emulator::WarpOperation::operation, mask, value, operand, width); \
    }
#define EMULATOR_WARP_FUNCTIONS(T)                                                               \
    EMULATOR_SHUFFLE(__shfl_sync, shuffle, T)                                                    \
    EMULATOR_SHUFFLE(__shfl_up_sync, shuffle_up, T)                                              \
    EMULATOR_SHUFFLE(__shfl_down_sync, shuffle_down, T)                                          \
    EMULATOR_SHUFFLE(__shfl_xor_sync, shuffle_xor, T)                                            \
    EMULATOR_INLINE unsigned __match_any_sync(unsigned mask, T value) {                          \
        return emulator::vote(emulator::WarpOperation::match, mask, emulator::to_bits(value));   \
    }
EMULATOR_WARP_FUNCTIONS(int)
EMULATOR_WARP_FUNCTIONS(unsigned)
EMULATOR_WARP_FUNCTIONS(long)
EMULATOR_WARP_FUNCTIONS(unsigned long)
EMULATOR_WARP_FUNCTIONS(long long)
EMULATOR_WARP_FUNCTIONS(unsigned long long)
EMULATOR_WARP_FUNCTIONS(float)
EMULATOR_WARP_FUNCTIONS(double)

// Atomics. Fibres switch only at barriers, so a plain update is indivisible.

#define EMULATOR_ATOMIC(name, T, result, ...)                                   \
    EMULATOR_UNCHECKED static inline T name(T* address, ##__VA_ARGS__, T value) { \
        emulator::note_atomic(address, sizeof(T), __builtin_return_address(0)); \
        T old = *address;                                                       \
        *address = result;                                                      \
        return old;                                                             \
    }
#define EMULATOR_INTEGER_ATOMICS(T)                          \
    EMULATOR_ATOMIC(atomicMax, T, old > value ? old : value) \
    EMULATOR_ATOMIC(atomicMin, T, old < value ? old : value) \
    EMULATOR_ATOMIC(atomicAnd, T, old & value)               \
    EMULATOR_ATOMIC(atomicOr, T, old | value)                \
    EMULATOR_ATOMIC(atomicXor, T, old ^ value)
#define EMULATOR_EXCHANGING_ATOMICS(T)         \
    EMULATOR_ATOMIC(atomicAdd, T, old + value) \
    EMULATOR_ATOMIC(atomicExch, T, value)      \
    EMULATOR_ATOMIC(atomicCAS, T, old == expected ? value : old, T expected)
EMULATOR_INTEGER_ATOMICS(int)
EMULATOR_INTEGER_ATOMICS(unsigned)
EMULATOR_INTEGER_ATOMICS(long long)
EMULATOR_INTEGER_ATOMICS(unsigned long long)
EMULATOR_EXCHANGING_ATOMICS(int)
EMULATOR_EXCHANGING_ATOMICS(unsigned)
EMULATOR_EXCHANGING_ATOMICS(unsigned long long)
EMULATOR_ATOMIC(atomicSub, int, old - value)
EMULATOR_ATOMIC(atomicSub, unsigned, old - value)
EMULATOR_ATOMIC(atomicInc, unsigned, old >= value ? 0 : old + 1)
EMULATOR_ATOMIC(atomicAdd, float, old + value)
EMULATOR_ATOMIC(atomicAdd, double, old + value)
EMULATOR_ATOMIC(atomicExch, float, value)

// Loads and stores with cache hints

template <class T> EMULATOR_INLINE T __ldg(const T* address) { return *address; }
template <class T> EMULATOR_INLINE T __ldcs(const T* address) { return *address; }
template <class T> EMULATOR_INLINE T __ldcg(const T* address) { return *address; }
template <class T> EMULATOR_INLINE void __stcs(T* address, T value) { *address = value; }
template <class T> EMULATOR_INLINE void __stcg(T* address, T value) { *address = value; }

#include "arithmetic.h"
