// Adds trees' leaf values to margins: the update after each round, and all of prediction.
// A thread takes a row. Where the row's bins are few, it first copies them to its own bank of
// shared memory, so that each step down a tree costs one node load and one conflict-free read.

#include "bins.cuh"

constexpr int THREADS = 256;
constexpr int BINS_PER_WORD = 4 / sizeof(Bin);
constexpr int LOADS_PER_GROUP = GROUP_WIDTH * sizeof(Bin) / sizeof(uint4);

extern "C" __global__ void __launch_bounds__(THREADS) add_trees(
    BINS_PARAMETERS, int64 staged_groups, const int64* __restrict__ roots,
    const Route* __restrict__ routes, const double* __restrict__ values, const uint32* sets,
    int64 n_trees, double* __restrict__ margins, int64 n_outputs) {
  extern __shared__ uint32 staged[];  // (words of a row, THREADS); no thread reads another's
  const Bins bins{BINS_ARGUMENTS};
  uint32* const own = staged + threadIdx.x;

  for (int64 row = thread_id(); row < n_rows; row += thread_count()) {
    for (int load = 0; load < int(staged_groups) * LOADS_PER_GROUP; ++load) {
      const Bin* group_row = bin_data + (load / LOADS_PER_GROUP * n_rows + row) * GROUP_WIDTH;
      const uint4 words = __ldg(reinterpret_cast<const uint4*>(group_row) + load % LOADS_PER_GROUP);
      own[(4 * load + 0) * THREADS] = words.x;
      own[(4 * load + 1) * THREADS] = words.y;
      own[(4 * load + 2) * THREADS] = words.z;
      own[(4 * load + 3) * THREADS] = words.w;
    }
    for (int64 output = 0; output < n_outputs; ++output) {
      double margin = margins[output * n_rows + row];
      for (int64 tree = output; tree < n_trees; tree += n_outputs) {
        const int64 root = roots[tree];
        int node = 0;
        for (Route route = load_route(routes + root); route.left != node;) {
          const uint32 feature = route.feature;
          const uint32 bin = staged_groups ? Bin(own[feature / BINS_PER_WORD * THREADS] >>
                                                 (feature % BINS_PER_WORD * 8 * sizeof(Bin)))
                                           : bins.at(row, feature);
          node = route.left + goes_right(route, bin, sets);
          route = load_route(routes + root + node);
        }
        margin += values[root + node];
      }
      margins[output * n_rows + row] = margin;
    }
  }
}
