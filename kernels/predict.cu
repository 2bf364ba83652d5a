// Adds trees' leaf values to margins: all of prediction, and evaluation sets after each round.
// A thread takes a row. Where the row's bins are few, it first copies them to its own bank of
// shared memory, so that each step down a tree costs one node load and one conflict-free read.
// Rows too few to fill the card get a warp each instead, whose lanes take different trees.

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
#pragma unroll 2  // further copies spill on some cards
    for (int load = 0; load < int(staged_groups) * LOADS_PER_GROUP; ++load) {
      const Bin* group_row = bin_data + (load / LOADS_PER_GROUP * n_rows + row) * GROUP_WIDTH;
      const uint4 words = __ldg(reinterpret_cast<const uint4*>(group_row) + load % LOADS_PER_GROUP);
      own[(4 * load + 0) * THREADS] = words.x;
      own[(4 * load + 1) * THREADS] = words.y;
      own[(4 * load + 2) * THREADS] = words.z;
      own[(4 * load + 3) * THREADS] = words.w;
    }
    const auto bin_of = [&](uint32 feature) -> uint32 {
      if (!staged_groups) return bins.at(row, feature);
      return Bin(own[feature / BINS_PER_WORD * THREADS] >> (feature % BINS_PER_WORD * 8 * sizeof(Bin)));
    };
    for (int64 output = 0; output < n_outputs; ++output) {
      double margin = margins[output * n_rows + row];
      for (int64 tree = output; tree < n_trees; tree += n_outputs) {
        margin += values[leaf_of(roots[tree], routes, sets, bin_of)];
      }
      margins[output * n_rows + row] = margin;
    }
  }
}

// A warp for each row and output. One lane adds the leaves, since their order decides the rounding.
extern "C" __global__ void __launch_bounds__(THREADS) add_trees_by_warps(
    BINS_PARAMETERS, const int64* __restrict__ roots, const Route* __restrict__ routes,
    const double* __restrict__ values, const uint32* sets, int64 n_trees,
    double* __restrict__ margins, int64 n_outputs) {
  __shared__ double leaves[THREADS];
  const Bins bins{BINS_ARGUMENTS};
  for (int64 item = thread_id() / WARP; item < n_outputs * n_rows; item += thread_count() / WARP) {
    const int64 row = item % n_rows;
    const auto bin_of = [&](int feature) { return bins.at(row, feature); };
    double margin = lane_id() == 0 ? margins[item] : 0;
    for (int64 first = item / n_rows; first < n_trees; first += WARP * n_outputs) {
      const int64 tree = first + lane_id() * n_outputs;
      if (tree < n_trees) leaves[threadIdx.x] = values[leaf_of(roots[tree], routes, sets, bin_of)];
      const int count = __popc(__ballot_sync(ALL_LANES, tree < n_trees));
      __syncwarp();
      if (lane_id() == 0) {
        for (int lane = 0; lane < count; ++lane) margin += leaves[threadIdx.x + lane];
      }
      __syncwarp();
    }
    if (lane_id() == 0) margins[item] = margin;
  }
}
