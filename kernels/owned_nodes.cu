// The search of small nodes, where moving histograms would cost more than building them. One block
// owns a node's group of features: it builds their sums in shared memory, subtracts them from the
// parent's, and searches both siblings there, a warp for each feature. It stores only the
// histograms that children will need, and so none at the last level.

constexpr int THREADS = 512;  // the search needs more registers than 1,024 would leave
#include "histogram.cuh"
#include "splits.cuh"

// Where `transpose` puts a pair. Neither it nor a warp that reads its runs meets in a bank.
DEVICE int transposed(int place, int bin) { return place * SHARED_BINS + (bin ^ (place % 16) ^ (bin / 16 % 4)); }

// Lays the cells out as [feature][bin] signed pairs, so that a warp can read one feature.
DEVICE void transpose(uint32* cells) {
  constexpr int BINS = SHARED_BINS / (THREADS / WARP);
  const int first = threadIdx.x / WARP * BINS;
  int2 held[BINS];
#pragma unroll
  for (int i = 0; i < BINS; ++i) {
    const uint32* cell = cells + (first + i) * 2 * GROUP_WIDTH + lane_id();
    held[i] = make_int2(int(cell[0] - MIDDLE), int(cell[GROUP_WIDTH] - MIDDLE));
  }
  __syncthreads();  // every cell has been read
#pragma unroll
  for (int i = 0; i < BINS; ++i) reinterpret_cast<int2*>(cells)[transposed(lane_id(), first + i)] = held[i];
  __syncthreads();  // and written
}

// The sums of one feature: the shared cells times 1, -1 or 0, plus any in global memory.
struct OwnedSums {
  const int2* cells;
  const longlong2* stored;
  int sign, place;

  DEVICE longlong2 at(int bin) const {
    const int2 cell = cells[transposed(place, bin)];
    const longlong2 sum = stored ? stored[bin] : make_longlong2(0, 0);
    return make_longlong2(sum.x + int64(cell.x) * sign, sum.y + int64(cell.y) * sign);
  }
};

// One feature of the node of entry `number`, and of its sibling if that is subtracted.
DEVICE void search_feature(
    const int2* cells, bool spilled, int number, int place, int feature, SEARCH_PARAMETERS) {
  const int n_bins = int(offsets[feature + 1] - offsets[feature]);
  const auto slot_of = [&](int own) { return histograms + total_bins * entries[own].slot + offsets[feature]; };
  if (spilled) {  // the sums are in two parts, so both nodes' are put together in global memory
#pragma unroll 1
    for (int bin = lane_id(); bin < n_bins; bin += WARP) {
      longlong2 sum = __ldcg(&slot_of(number)[bin]);  // atomics leave L1 behind
      const int2 cell = cells[transposed(place, bin)];
      sum.x += cell.x, sum.y += cell.y;
      slot_of(number)[bin] = sum;
      if (number % 2 || !entries[number + 1].subtracted) continue;
      longlong2& whole = slot_of(number + 1)[bin];
      whole = make_longlong2(whole.x - sum.x, whole.y - sum.y);
    }
    __syncwarp();
  }
#pragma unroll 1
  do {
    Entry& entry = entries[number];
    if (!entry.searched) continue;
    const OwnedSums sums = {cells, spilled || entry.subtracted ? slot_of(number) : nullptr,
                            spilled ? 0 : entry.subtracted ? -1 : 1, place};
    const Search search = {*rules, trees, nodes, entry, nullptr, feature};
    if (is_drawn(*rules, search.tree(), search.node(), feature)) scan_thresholds(search, sums, n_bins);
    __syncwarp();
    if (!entry.kept || spilled) continue;
#pragma unroll 2
    for (int bin = lane_id(); bin < n_bins; bin += WARP) slot_of(number)[bin] = sums.at(bin);
  } while (++number % 2 && entries[number].subtracted);
}

// A block for each group and every `step`th entry; 2 will do if all large siblings are subtracted.
// Blocks that run together take different nodes, so most find a good split there to beat.
extern "C" __global__ void __launch_bounds__(THREADS, 1) search_owned_nodes(
    TABLE_PARAMETERS, int64 step, SEARCH_PARAMETERS) {
  extern __shared__ __align__(16) uint32 words[];
  const uint32 n_taken = uint32(n_entries) / uint32(step);
  const int number = blockIdx.x % n_taken * int(step);
  if (!entries[number].n_rows || !entries[number].owned) return;
  const Target target = {entries[number], histograms, total_bins, offsets, {features, int(n_places)},
                         int(blockIdx.x / n_taken)};
  const bool spilled = add_rows<true>(words, target, 0, entries[number].n_rows, TABLE_ARGUMENTS);
  transpose(words);
#pragma unroll 1
  for (int place = threadIdx.x / WARP; place < GROUP_WIDTH; place += THREADS / WARP) {
    if (const int feature = target.feature(place); feature >= 0) {
      search_feature(reinterpret_cast<int2*>(words), spilled, number, place, feature, SEARCH_ARGUMENTS);
    }
  }
}
