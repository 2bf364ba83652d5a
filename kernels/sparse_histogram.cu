// Histograms of sparse bins. A warp takes a row and adds its stored entries straight to global
// memory; a second launch gives each feature's zero bin whatever is left of the node's sums.

#include "nodes.cuh"
#include "pairs.cuh"

constexpr int THREADS = 256;

// `drawn_cells` is (trees, bins), or null if every tree has every feature.
extern "C" __global__ void __launch_bounds__(THREADS) add_stored_entries(
    const int64* row_starts, const uint32* cells, const bool* drawn_cells, int64 n_rows,
    const uint32* rows, const int2* gradients, const int64* work_starts, SEARCH_PARAMETERS) {
  const int64 total = work_starts[n_entries];
  for (int64 position = thread_id() / WARP; position < total; position += thread_count() / WARP) {
    const int number = owner_of(work_starts, int(n_entries), position);
    const Entry& entry = entries[number];
    const int64 place = entry.start + position - work_starts[number];
    const uint32 row = entry.list < 0 ? uint32(place) : rows[entry.list * n_rows + place];
    const longlong2 pair = Pairs(gradients, entry.tree, n_rows).at(row);
    longlong2* histogram = histograms + total_bins * entry.slot;
    for (int64 stored = row_starts[row] + lane_id(); stored < row_starts[row + 1]; stored += WARP) {
      const uint32 cell = cells[stored];
      if (drawn_cells && !drawn_cells[total_bins * entry.tree + cell]) continue;
      atomic_add(&histogram[cell].x, pair.x);
      atomic_add(&histogram[cell].y, pair.y);
    }
  }
}

// A warp for each entry and feature.
extern "C" __global__ void __launch_bounds__(THREADS, 4) add_absent_entries(
    const uint32* zero_bins, SEARCH_PARAMETERS) {
  const Places places = {features, int(n_places)};
  for (int64 item = thread_id() / WARP; item < n_entries * n_places; item += thread_count() / WARP) {
    const Entry& entry = entries[item / n_places];
    if (entry.node < 0 || entry.subtracted) continue;
    const int feature = places.feature(entry.tree, int(item % n_places));
    longlong2* cells = histograms + total_bins * entry.slot + offsets[feature];
    int64 g = 0, h = 0;
    for (int bin = lane_id(); bin < offsets[feature + 1] - offsets[feature]; bin += WARP) {
      if (bin != zero_bins[feature]) g += cells[bin].x, h += cells[bin].y;
    }
    g = warp_sum(g), h = warp_sum(h);
    if (lane_id() == 0) cells[zero_bins[feature]] = make_longlong2(entry.g - g, entry.h - h);
  }
}
