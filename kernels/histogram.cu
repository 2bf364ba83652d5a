// Gradient and hessian histograms of dense bins, for a whole batch of nodes in one launch.
//
// A block sums 32 features in shared memory, as two planes of [256 bins][32 features] 32-bit
// cells. A lane takes a row and visits feature `step ^ lane`, so at every step the warp's lanes are
// in 32 different banks: two native, conflict-free atomics for each cell of the table.
//
// A shared cell is the low word of the 64-bit sum. atomicAdd returns the old word, which shows
// whether the addition carried; a carry, or the high word of a rare large row, goes straight to the
// global histogram. Cells start in the middle of their range, so most nodes never carry.
//
// The work of all nodes and groups is laid end to end and cut into equal shares, one a block.

#include "nodes.cuh"

using Bin = BIN;
constexpr int GROUP_WIDTH = 32;
constexpr int SHARED_BINS = 256;  // wider bins go to global memory; levels come commonest first
constexpr int PLANE = SHARED_BINS * GROUP_WIDTH;
constexpr int THREADS = 1024;
constexpr int LEAST_SHARE = 1024;  // rows; any fewer and flushing costs more than they do
constexpr uint32 MIDDLE = 0x80000000u;
constexpr int BINS_PER_WORD = 4 / sizeof(Bin);
constexpr int WORDS = GROUP_WIDTH / BINS_PER_WORD;
constexpr int AT_ONCE = 4;  // cells whose atomics are issued before any result is looked at

// Where one node's sums for one group of features go.
struct Target {
  int64* histogram;
  const int64* offsets;  // from the group's first feature on
  int width;

  DEVICE void add(int feature, uint32 bin, int plane, int64 amount) const {
    if (amount && feature < width) atomic_add(&histogram[2 * (offsets[feature] + bin) + plane], amount);
  }
};

// Loads a row's bins so that words[i] is word `i ^ (lane / BINS_PER_WORD)`. Registers cannot be
// indexed by lane, so the 16-byte loads are reordered by address and the rest by swaps.
DEVICE void load_row(const Bin* row, uint32 (&words)[WORDS]) {
  const int twist = lane_id() / BINS_PER_WORD;
#pragma unroll
  for (int load = 0; load < WORDS / 4; ++load) {
    const uint4 v = __ldg(reinterpret_cast<const uint4*>(row) + (load ^ (twist / 4)));
    const uint4 halves = twist & 2 ? make_uint4(v.z, v.w, v.x, v.y) : v;
    words[4 * load + 0] = twist & 1 ? halves.y : halves.x;
    words[4 * load + 1] = twist & 1 ? halves.x : halves.y;
    words[4 * load + 2] = twist & 1 ? halves.w : halves.z;
    words[4 * load + 3] = twist & 1 ? halves.z : halves.w;
  }
}

// Adds the low word and returns what is left over, in units of 2^32.
DEVICE int add_low_word(uint32* cell, int64 value) {
  return int((value + atomicAdd(cell, uint32(value))) >> 32);
}

DEVICE void add_row(uint32* planes, const Bin* row, longlong2 pair, const Target& target) {
  uint32 words[WORDS];
  load_row(row, words);
  const int lane = lane_id();
#pragma unroll
  for (int first = 0; first < GROUP_WIDTH; first += AT_ONCE) {
    uint32 bins[AT_ONCE];
    int g_carries[AT_ONCE], h_carries[AT_ONCE], any = 0;
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i) {
      const int step = first + i, feature = step ^ lane, place = feature % BINS_PER_WORD;
      // One byte permutation picks the bin out of its word and clears the bytes above it.
      const uint32 selector = sizeof(Bin) == 1 ? 0x4440 + place : 0x4410 + 0x22 * place;
      bins[i] = __byte_perm(words[step / BINS_PER_WORD], 0, selector);
      g_carries[i] = h_carries[i] = 0;
      if (sizeof(Bin) == 1 || bins[i] < SHARED_BINS) {
        uint32* cell = planes + ((bins[i] * GROUP_WIDTH + lane) ^ step);
        g_carries[i] = add_low_word(cell, pair.x);
        h_carries[i] = add_low_word(cell + PLANE, pair.y);
      } else {
        target.add(feature, bins[i], 0, pair.x);
        target.add(feature, bins[i], 1, pair.y);
      }
      any |= g_carries[i] | h_carries[i];
    }
    if (any) {
#pragma unroll
      for (int i = 0; i < AT_ONCE; ++i) {
        target.add((first + i) ^ lane, bins[i], 0, g_carries[i] * (1LL << 32));
        target.add((first + i) ^ lane, bins[i], 1, h_carries[i] * (1LL << 32));
      }
    }
  }
}

// Four neighbouring lanes take g and h of two neighbouring bins, which is one global sector.
DEVICE void flush(uint32* planes, const Target& target) {
  const int plane = threadIdx.x % 2, feature = threadIdx.x / 4 % GROUP_WIDTH;
  const int first_bin = threadIdx.x / (4 * GROUP_WIDTH) * 2 + threadIdx.x / 2 % 2;
  for (int bin = first_bin; bin < SHARED_BINS; bin += THREADS / (2 * GROUP_WIDTH)) {
    uint32& cell = planes[plane * PLANE + bin * GROUP_WIDTH + feature];
    if (cell == MIDDLE) continue;
    target.add(feature, bin, plane, int64(cell) - MIDDLE);
    cell = MIDDLE;
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) build_histograms(
    const Bin* groups, int64 n_rows, const int64* offsets, const Rules* rules, const Node* nodes,
    const Job* jobs, int64 n_jobs, const int64* work_starts, const uint32* rows,
    const longlong2* gradients, int64* histograms, int64 n_bins) {
  extern __shared__ uint32 planes[];
  const int n_entries = 2 * int(n_jobs), n_features = rules->n_features;
  const int64 per_group = work_starts[n_entries];
  const int64 total = per_group * ((n_features + GROUP_WIDTH - 1) / GROUP_WIDTH);
  const int64 share = max((total + gridDim.x - 1) / gridDim.x, int64(LEAST_SHARE));
  const int64 stop = min(total, (blockIdx.x + 1) * share);
  int64 position = blockIdx.x * share;
  if (position >= stop) return;

  for (int cell = threadIdx.x; cell < 2 * PLANE; cell += THREADS) planes[cell] = MIDDLE;
  while (position < stop) {
    const int group = int(position / per_group);
    const int64 in_group = position - group * per_group;
    const int number = owner_of(work_starts, n_entries, in_group);
    const int64 length = min(work_starts[number + 1] - in_group, stop - position);
    position += length;

    const Entry entry = entry_of(jobs[number / 2], number % 2);
    const Node& node = nodes[int64(entry.tree) * capacity_of(*rules) + entry.node];
    const int64 first = node.start + in_group - work_starts[number];
    const int count = int(min(length, node.stop - first));
    if (count <= 0) continue;  // this share holds only the entry's overhead
    const uint32* listed = rows + (2 * entry.tree + node.depth % 2) * n_rows + first;
    const longlong2* pairs = gradients + entry.tree * n_rows;
    const Bin* table = groups + group * n_rows * GROUP_WIDTH;
    const Target target = {histograms + 2 * n_bins * entry.slot, offsets + group * GROUP_WIDTH,
                           n_features - group * GROUP_WIDTH};

    __syncthreads();  // the cells are clear
    const uint32 last = count - 1;
    uint32 upcoming = listed[min(threadIdx.x, last)];
    for (uint32 i = threadIdx.x; i <= last; i += THREADS) {
      const int64 row = upcoming;
      upcoming = listed[min(i + THREADS, last)];  // so that a row waits for one load, not two
      add_row(planes, table + row * GROUP_WIDTH, pairs[row], target);
    }
    __syncthreads();  // the cells are complete
    flush(planes, target);
  }
}
