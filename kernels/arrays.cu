// Conversions and reductions of whole arrays; see gpuboost/backends/arrays.py.

#include "ordering.cuh"

constexpr int THREADS = 256;

extern "C" __global__ void __launch_bounds__(THREADS) widen_floats(
    const float* values, int64 count, double* out) {
  for (int64 index = thread_id(); index < count; index += thread_count()) out[index] = widen(values[index]);
}

extern "C" __global__ void __launch_bounds__(THREADS) count_true(
    const bool* flags, int64 count, int64* total) {
  int64 own = 0;
  for (int64 index = thread_id(); index < count; index += thread_count()) own += flags[index];
  own = warp_sum(own);
  if (lane_id() == 0 && own) atomic_add(total, own);
}

// Raises two keys, which start at 0, to those of minus the lowest value and of the highest.
// A NaN takes both to the top.
extern "C" __global__ void __launch_bounds__(THREADS) find_range(
    const double* values, int64 count, uint64* keys) {
  uint64 low = 0, high = 0;
  for (int64 index = thread_id(); index < count; index += thread_count()) {
    const int64 bits = __double_as_longlong(values[index]);
    const bool is_nan = (bits & ~SIGN_BIT) > __double_as_longlong(INFINITE);
    const uint64 key = flip_negative(bits) ^ SIGN_BIT;
    low = max(low, is_nan ? ~0ULL : ~key), high = max(high, is_nan ? ~0ULL : key);
  }
  low = warp_max(low), high = warp_max(high);
  if (lane_id() == 0) atomicMax(&keys[0], low), atomicMax(&keys[1], high);
}

extern "C" __global__ void __launch_bounds__(THREADS) hash_ids(
    const int64* ids, int64 count, uint64* hashes, uint64 key) {
  for (int64 index = thread_id(); index < count; index += thread_count()) hashes[index] = mix(key, ids[index]);
}
