// Sums whose results do not depend on how threads are scheduled. `portable_exp` and
// `portable_log` are traced from gpuboost/backends/portable.py.

#include "ordering.cuh"

constexpr int THREADS = 256;

// Softmax's normaliser. A thread adds its row's outputs in order.
extern "C" __global__ void __launch_bounds__(THREADS) log_sum_exp(
    const double* margins, int64 n_outputs, int64 n_rows, double* out) {
  for (int64 row = thread_id(); row < n_rows; row += thread_count()) {
    double top = -INFINITE, total = 0;
    for (int64 output = 0; output < n_outputs; ++output) {
      const double margin = margins[output * n_rows + row];
      top = top < margin ? margin : top;
    }
    for (int64 output = 0; output < n_outputs; ++output) {
      total += portable_exp(margins[output * n_rows + row] - top);
    }
    out[row] = top + portable_log(total);
  }
}

// Cuts each scaled value into integers and adds those up. `keys` are from `find_range`.
extern "C" __global__ void __launch_bounds__(THREADS, 4) sum_limbs(
    const double* values, int64 count, const uint64* keys, int64* totals) {
  const double largest = residual_of(max(keys[0], keys[1]));
  if (!(largest < INFINITE)) return;
  const double exponent = largest > 0 ? fmax(exponent_of(largest) + 1, double(-UNIT_RANGE)) : 0;
  const double scale = two_to(LIMB_BITS - exponent);
  int64 sums[LIMBS] = {};
  for (int64 index = thread_id(); index < count; index += thread_count()) {
    double rest = values[index] * scale;
#pragma unroll
    for (int limb = 0; limb < LIMBS; ++limb) {
      const double whole = rint(rest);
      sums[limb] += int(whole);
      rest = (rest - whole) * double(1 << LIMB_BITS);
    }
  }
#pragma unroll
  for (int limb = 0; limb < LIMBS; ++limb) {
    const int64 sum = warp_sum(sums[limb]);
    if (lane_id() == 0 && sum) atomic_add(&totals[limb], sum);
  }
}
