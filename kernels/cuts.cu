// Where numeric columns are cut: `cuts_of` in gpuboost/data/cuts.py. One launch turns values into
// integers that sort alike, CuPy sorts each column, and a block for each column finds the values on
// either side of its cuts. KEY is the signed integer as wide as the values.

#include "blocks.cuh"
#include "ordering.cuh"

using Key = KEY;
constexpr int THREADS = 256;
constexpr Key MAGNITUDE = sizeof(Key) == 4 ? 0x7fffffff : Key(0x7fffffffffffffffLL);  // and NaN's key
constexpr Key INFINITY_BITS = sizeof(Key) == 4 ? 0x7f800000 : Key(0x7ff0000000000000LL);

// From a float's bits to its key, and back.
DEVICE Key flipped(Key bits) { return bits < 0 ? bits ^ MAGNITUDE : bits; }

extern "C" __global__ void __launch_bounds__(THREADS) make_keys(Key* cells, int64 count) {
  for (int64 cell = thread_id(); cell < count; cell += thread_count()) {
    const Key size = cells[cell] & MAGNITUDE;
    cells[cell] = size > INFINITY_BITS ? MAGNITUDE : size ? flipped(cells[cell]) : 0;
  }
}

// How many of some values are heavy, above 32 bits, and the rows of the light ones below.
DEVICE int64 weigh(const int* starts, int value, double share) {
  const int rows = starts[value + 1] - starts[value];
  return rows > share ? 1LL << 32 : rows;
}

DEVICE double weight_of(int64 packed, double share) { return double(uint32(packed)) + int(packed >> 32) * share; }

// `sizes` gets each column's distinct values, its rows with a value, and its rows with the lowest.
// `found` gets the bits of all distinct values if there are at most `n_bins`, and otherwise the pair
// on either side of each cut.
extern "C" __global__ void __launch_bounds__(1024) find_cuts(
    const Key* keys, int64 n_rows, int64 n_bins, int* starts, int* sizes, Key* found, int64 room) {
  keys += blockIdx.x * n_rows, starts += blockIdx.x * (n_rows + 1), found += blockIdx.x * room;
  const int n_present = int(partition_point(0, n_rows, [&](int64 row) { return keys[row] < MAGNITUDE; }));
  int64 n_values = 0;
  for (int64 row = threadIdx.x; row - threadIdx.x < n_present; row += blockDim.x) {
    const bool is_first = row < n_present && (row == 0 || keys[row] != keys[row - 1]);
    const int64 place = running_total(is_first, n_values) - 1;
    if (is_first) starts[place] = int(row);
  }
  if (threadIdx.x == 0) starts[n_values] = n_present;
  __syncthreads();
  if (threadIdx.x == 0) {
    sizes[3 * blockIdx.x] = int(n_values), sizes[3 * blockIdx.x + 1] = n_present;
    sizes[3 * blockIdx.x + 2] = n_values ? starts[1] : 0;
  }
  if (n_values <= n_bins) {
    for (int value = threadIdx.x; value < n_values; value += blockDim.x) found[value] = flipped(keys[starts[value]]);
    return;
  }

  double share = double(n_present) / n_bins;
  for (int n_heavy = 0;;) {
    int64 own = 0, all = 0;
    for (int64 value = threadIdx.x; value < n_values; value += blockDim.x) own += weigh(starts, value, share);
    running_total(own, all);
    if (all >> 32 <= n_heavy) break;
    n_heavy = int(all >> 32), share = double(uint32(all)) / (n_bins - n_heavy);
  }

  int64 passed = 0;
  for (int64 value = threadIdx.x; value - threadIdx.x < n_values; value += blockDim.x) {
    const int64 own = value < n_values ? weigh(starts, value, share) : 0, through = running_total(own, passed);
    const double before = weight_of(through - own, share), after = weight_of(through, share);
    for (int cut = max(int(before / share), 1); cut < n_bins; ++cut) {
      const double end = cut * share - BIN_END_SLACK * share;
      if (end > after) break;
      if (end <= before) continue;
      const int above = starts[min(value + 1, n_values - 1)];
      found[2 * cut - 2] = flipped(keys[above - 1]), found[2 * cut - 1] = flipped(keys[above]);
    }
  }
}
