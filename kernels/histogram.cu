// Histograms of dense bins in global memory, for a whole batch of nodes in one launch. The work of
// all nodes and groups is laid end to end and cut into equal shares, one a block.

constexpr int THREADS = 1024;
#include "histogram.cuh"

constexpr int LEAST_SHARE = 1024;  // rows; any fewer and flushing costs more than they do

// Four neighbouring lanes take g and h of two neighbouring bins, which is one global sector.
DEVICE void flush(const uint32* cells, const Target& target) {
  const int plane = threadIdx.x % 2, place = threadIdx.x / 4 % GROUP_WIDTH, feature = target.feature(place);
  if (feature < 0) return;
  int64* sums = reinterpret_cast<int64*>(target.cells_of(feature)) + plane;
  const int first_bin = threadIdx.x / (4 * GROUP_WIDTH) * 2 + threadIdx.x / 2 % 2;
#pragma unroll 4
  for (int bin = first_bin; bin < SHARED_BINS; bin += THREADS / (2 * GROUP_WIDTH)) {
    const uint32 cell = cells[(2 * bin + plane) * GROUP_WIDTH + place];
    if (cell != MIDDLE) atomic_add(&sums[2 * bin], int64(cell) - MIDDLE);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) build_histograms(
    TABLE_PARAMETERS, const int64* work_starts, SEARCH_PARAMETERS) {
  extern __shared__ __align__(16) uint32 cells[];
  const int64 per_group = work_starts[n_entries];
  const int64 total = per_group * ((n_places + GROUP_WIDTH - 1) / GROUP_WIDTH);
  const int64 share = max((total + gridDim.x - 1) / gridDim.x, int64(LEAST_SHARE)), first = blockIdx.x * share;
  if (first >= total) return;
  int group = int(first / per_group), number = owner_of(work_starts, int(n_entries), first % per_group);
  uint32 skipped = uint32(first % per_group - work_starts[number]);  // of the entry's cost

  // A share of 2^32 rows would be 137 GB of bins for one processor.
  for (uint32 left = uint32(min(share, total - first)); left > 0; skipped = 0, ++number) {
    if (number == n_entries) number = 0, ++group;
    const uint32 length = min(uint32(work_starts[number + 1] - work_starts[number]) - skipped, left);
    left -= length;
    if (!length || skipped >= entries[number].n_rows) continue;  // it may hold only the overhead
    const Target target = {entries[number], histograms, total_bins, offsets, {features, int(n_places)}, group};
    add_rows<false>(cells, target, skipped, min(skipped + length, uint32(entries[number].n_rows)), TABLE_ARGUMENTS);
    flush(cells, target);
    __syncthreads();  // before the next node's cells are cleared
  }
}
