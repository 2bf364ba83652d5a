// Histograms of sparse bins. A warp takes a row and adds its stored entries straight to global
// memory; a second launch gives each feature's zero bin whatever is left of the node's sums.

#include "nodes.cuh"

constexpr int THREADS = 256;

extern "C" __global__ void __launch_bounds__(THREADS) add_stored_entries(
    const int64* row_starts, const uint32* cells, int64 n_rows, const Rules* rules,
    const Node* nodes, const Job* jobs, int64 n_jobs, const int64* work_starts, const uint32* rows,
    const longlong2* gradients, int64* histograms, int64 n_bins) {
  const int n_entries = 2 * int(n_jobs);
  const int64 total = work_starts[n_entries];
  for (int64 position = thread_id() / WARP; position < total; position += thread_count() / WARP) {
    const int number = owner_of(work_starts, n_entries, position);
    const Entry entry = entry_of(jobs[number / 2], number % 2);
    const Node& node = nodes[int64(entry.tree) * capacity_of(*rules) + entry.node];
    const uint32* listed = rows + (2 * entry.tree + node.depth % 2) * n_rows + node.start;
    const int64 row = listed[position - work_starts[number]];
    const longlong2 pair = gradients[entry.tree * n_rows + row];
    int64* histogram = histograms + 2 * n_bins * entry.slot;
    for (int64 stored = row_starts[row] + lane_id(); stored < row_starts[row + 1]; stored += WARP) {
      atomic_add(&histogram[2 * int64(cells[stored])], pair.x);
      atomic_add(&histogram[2 * int64(cells[stored]) + 1], pair.y);
    }
  }
}

// A warp for each entry and feature.
extern "C" __global__ void __launch_bounds__(THREADS, 4) add_absent_entries(
    const int64* offsets, const uint32* zero_bins, const Rules* rules, const Node* nodes,
    const Job* jobs, int64 n_jobs, longlong2* histograms, int64 n_bins) {
  const int64 n_features = rules->n_features, total = 2 * n_jobs * n_features;
  for (int64 item = thread_id() / WARP; item < total; item += thread_count() / WARP) {
    const int number = int(item / n_features), feature = int(item % n_features);
    const Entry entry = entry_of(jobs[number / 2], number % 2);
    if (!is_built(entry)) continue;
    longlong2* cells = histograms + n_bins * entry.slot + offsets[feature];
    int64 g = 0, h = 0;
    for (int bin = lane_id(); bin < offsets[feature + 1] - offsets[feature]; bin += WARP) {
      if (bin != zero_bins[feature]) g += cells[bin].x, h += cells[bin].y;
    }
    g = warp_sum(g), h = warp_sum(h);
    const Node& node = nodes[int64(entry.tree) * capacity_of(*rules) + entry.node];
    if (lane_id() == 0) cells[zero_bins[feature]] = make_longlong2(node.g - g, node.h - h);
  }
}
