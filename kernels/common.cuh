// Types and small helpers for every kernel. The structs and constants of
// gpuboost/backends/records.py are generated ahead of this file.

using int64 = long long;
using uint64 = unsigned long long;
using uint32 = unsigned int;
using uint8 = unsigned char;

constexpr int WARP = 32;
constexpr uint32 ALL_LANES = 0xffffffffu;
#define INFINITE __longlong_as_double(0x7ff0000000000000LL)
#define DEVICE __device__ __forceinline__

DEVICE int lane_id() { return threadIdx.x % WARP; }
DEVICE int64 thread_id() { return int64(blockIdx.x) * blockDim.x + threadIdx.x; }
DEVICE int64 thread_count() { return int64(gridDim.x) * blockDim.x; }

// CUDA has no signed 64-bit atomic add; in two's complement the unsigned one is the same.
DEVICE void atomic_add(int64* address, int64 value) {
  atomicAdd(reinterpret_cast<uint64*>(address), uint64(value));
}

// CuPy compiles with -ftz=true, under which a plain conversion turns subnormal floats into zero.
// A finite float's bits, moved into a double's fields, are the same number times 2^-896.
DEVICE double widen_finite(double value) { return value; }
DEVICE double widen_finite(float value) {
  const int bits = __float_as_int(value);
  return __hiloint2double(bits >> 3 & int(0x8fffffffu), int(uint32(bits) << 29)) * 0x1p896;
}

DEVICE double widen(double value) { return value; }
DEVICE double widen(float value) { return __float_as_uint(value) & 0x7f800000u ? value : widen_finite(value); }

// All 32 lanes must call the warp_ functions together.
template <class T>
DEVICE T warp_sum(T value) {
  for (int step = WARP / 2; step; step /= 2) value += __shfl_xor_sync(ALL_LANES, value, step);
  return value;
}

template <class T>
DEVICE T warp_max(T value) {
  for (int step = WARP / 2; step; step /= 2) {
    const T other = __shfl_xor_sync(ALL_LANES, value, step);
    if (other > value) value = other;
  }
  return value;
}

// The sum over this lane and all lower ones.
template <class T>
DEVICE T warp_prefix(T value) {
  for (int step = 1; step < WARP; step *= 2) {
    const T lower = __shfl_up_sync(ALL_LANES, value, step);
    if (lane_id() >= step) value += lower;
  }
  return value;
}

// The primitives of gpuboost/backends/portable.py.
DEVICE double where(bool condition, double if_true, double if_false) {
  return condition ? if_true : if_false;
}
DEVICE double two_to(double power) { return __longlong_as_double(int64(int(power) + 1023) << 52); }
DEVICE double exponent_of(double x) { return double(int(__double_as_longlong(x) >> 52) - 1023); }

// The hashes of gpuboost/backends/hashing.py.
DEVICE uint64 mix(uint64 key, uint64 counter) {
  uint64 x = key + (counter + 1) * 0x9E3779B97F4A7C15ULL;
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL;
  return x ^ (x >> 31);
}

DEVICE double uniform(uint64 key, uint64 counter) {
  return double(int64(mix(key, counter) >> 11)) * 0x1p-53;
}

DEVICE int64 shuffled(uint64 key, int64 position, int64 size) {
#pragma unroll 1
  for (int step = 0; step < SHUFFLE_ROUNDS; ++step) {
    const uint64 draw = mix(key, step);
    const int64 pivot = int64(((draw >> 32) * uint64(size)) >> 32);
    const int64 partner = pivot - position + (position > pivot ? size : 0);
    if (step == 0 || mix(draw, partner > position ? partner : position) & 1) position = partner;
  }
  return position;
}

// Which of `count` pieces of work holds `position`, given where each piece starts.
DEVICE int owner_of(const int64* starts, int count, int64 position) {
  int low = 0, high = count;
  while (high - low > 1) {
    const int middle = (low + high) / 2;
    if (starts[middle] <= position) low = middle;
    else high = middle;
  }
  return low;
}
