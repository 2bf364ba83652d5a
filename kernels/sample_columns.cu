// `colsample_bytree`: which features each tree drew, and a table of only those for its histograms.

#include "bins.cuh"
#include "blocks.cuh"
#include "nodes.cuh"

constexpr int THREADS = 256;

// A block for each tree fills its row of Places. With fewer places than features, the drawn ones
// close up. `drawn_cells`, unless null, gets a flag for each cell of a histogram.
extern "C" __global__ void __launch_bounds__(THREADS) draw_features(
    const Rules* rules, const Tree* trees, int* features, int64 n_places, const int64* offsets,
    bool* drawn_cells) {
  const int n_features = rules->n_features;
  features += blockIdx.x * n_places;
  int64 n_drawn = 0;
  for (int first = 0; first < n_features; first += THREADS) {
    const int feature = first + threadIdx.x;
    int shuffled_place = feature;
    const bool drawn = feature < n_features && tree_draws(*rules, trees[blockIdx.x], shuffled_place);
    const int64 place = running_total(drawn, n_drawn) - 1;
    if (feature >= n_features) continue;
    if (n_places == n_features) features[feature] = drawn ? feature : -1;
    else if (drawn) features[place] = feature;
    if (!drawn_cells) continue;
    for (int64 cell = offsets[feature]; cell < offsets[feature + 1]; ++cell) {
      drawn_cells[blockIdx.x * offsets[n_features] + cell] = drawn;
    }
  }
}

// A thread copies a row, 16 bytes at a time, to (trees, groups, rows, GROUP_WIDTH).
extern "C" __global__ void __launch_bounds__(THREADS, 3) gather_features(
    BINS_PARAMETERS, const int* features, int64 n_places, uint4* tables) {
  constexpr int PER_WORD = 4 / sizeof(Bin), PER_STORE = 4 * PER_WORD, STORES = GROUP_WIDTH / PER_STORE;
  const Bins bins{BINS_ARGUMENTS};
  const Places places = {features, int(n_places)};
  const int64 n_groups = (n_places + GROUP_WIDTH - 1) / GROUP_WIDTH;
  for (int64 row = thread_id(); row < n_rows; row += thread_count()) {
#pragma unroll 1
    for (int store = 0; store < n_groups * STORES; ++store) {
      uint32 words[4] = {};
#pragma unroll
      for (int i = 0; i < PER_STORE; ++i) {
        const int feature = places.feature(blockIdx.y, store * PER_STORE + i);
        if (feature >= 0) words[i / PER_WORD] |= bins.at(row, feature) << (i % PER_WORD * 8 * sizeof(Bin));
      }
      tables[((blockIdx.y * n_groups + store / STORES) * n_rows + row) * STORES + store % STORES] =
          make_uint4(words[0], words[1], words[2], words[3]);
    }
  }
}
