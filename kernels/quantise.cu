// Float64 gradients that were written beforehand become integers in place, in two launches.

#include "quantise.cuh"

extern "C" __global__ void __launch_bounds__(TILE_THREADS) count_exponents(
    const double2* gradients, int64 n_rows, int64* counts) {
  const ExponentCounts exponents;
  for (int64 row = thread_id(); row < n_rows; row += thread_count()) {
    exponents.count(gradients[blockIdx.y * n_rows + row]);
  }
  exponents.add_to(counts);
}

extern "C" __global__ void __launch_bounds__(TILE_THREADS, 4) quantise(
    int64 n_rows, QUANTISING_PARAMETERS, const int64* counts, Tree* trees, int64* totals) {
  const Quantiser quantiser{QUANTISING_ARGUMENTS};
  const Units units = quantiser.start_tree(counts, trees[blockIdx.y]);
  const double2* given = reinterpret_cast<const double2*>(quantiser.pairs.words);
  quantiser.round_rows(units, totals + 2 * blockIdx.y, &quantiser.guess.n_listed,
                       [&](uint32 row) { return given[row]; });
}
