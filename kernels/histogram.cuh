// Adding a node's rows into a block's shared memory, for one group of 32 features.
//
// The 32-bit cells are laid out as [bin][g or h][feature]. A lane takes a row and visits feature
// `step ^ lane`, so at every step the warp's lanes are in 32 different banks: two native,
// conflict-free atomics for each cell of the table.
//
// A shared cell is the low word of a 64-bit sum, and starts in the middle of its range. Each warp
// adds up the sizes of its rows, and before the block could overflow a cell it spills the large
// cells to global memory. Only rows that are too large even then are added with a check for carries.
// The including file sets THREADS.

#include "nodes.cuh"
#include "pairs.cuh"

using Bin = BIN;
constexpr int GROUP_WIDTH = 32;
constexpr int SHARED_BINS = 256;  // wider bins go to global memory; levels come commonest first
constexpr int CELLS = SHARED_BINS * 2 * GROUP_WIDTH;
constexpr int BINS_PER_WORD = 4 / sizeof(Bin);
constexpr int WORDS = GROUP_WIDTH / BINS_PER_WORD;
constexpr int AT_ONCE = 4;  // cells whose atomics are issued before any result is looked at
constexpr int ROWS_AT_ONCE = 3;  // of a thread, between looks at the budget
constexpr uint32 MIDDLE = 0x80000000u;
constexpr uint32 LARGE_CELL = 1 << 29;  // a spill leaves no cell further than this from the middle
constexpr uint32 WARP_BUDGET = (MIDDLE - LARGE_CELL - 1) / (THREADS / WARP);

// Where one node's sums for one group of features go.
struct Target {
  const Entry& entry;
  longlong2* histograms;
  int64 total_bins;
  const int64* offsets;
  Places places;
  int group;

  DEVICE int feature(int place) const { return places.feature(entry.tree, group * GROUP_WIDTH + place); }
  DEVICE longlong2* cells_of(int feature) const { return histograms + total_bins * entry.slot + offsets[feature]; }

  DEVICE void add(int place, uint32 bin, longlong2 amounts) const {
    if (!is_filled(amounts) || feature(place) < 0) return;
    longlong2& cell = cells_of(feature(place))[bin];
    if (amounts.x) atomic_add(&cell.x, amounts.x);
    if (amounts.y) atomic_add(&cell.y, amounts.y);
  }

  DEVICE void clear() const {
#pragma unroll 1
    for (int place = threadIdx.x / WARP; place < GROUP_WIDTH; place += THREADS / WARP) {
      const int own = feature(place), n_bins = own < 0 ? 0 : int(offsets[own + 1] - offsets[own]);
#pragma unroll 1
      for (int bin = lane_id(); bin < n_bins; bin += WARP) cells_of(own)[bin] = make_longlong2(0, 0);
    }
  }
};

// Loads a row's bins so that words[i] is word `i ^ (lane / BINS_PER_WORD)`. Registers cannot be
// indexed by lane, so the 16-byte loads are reordered by address and the rest by swaps.
DEVICE void load_row(const Bin* table, uint32 row, uint32 (&words)[WORDS]) {
  const int twist = lane_id() / BINS_PER_WORD;
  const uint4* quarters = reinterpret_cast<const uint4*>(table + int64(row) * GROUP_WIDTH);
#pragma unroll
  for (int load = 0; load < WORDS / 4; ++load) {
    const uint4 v = __ldg(quarters + (load ^ (twist / 4)));
    const uint4 halves = twist & 2 ? make_uint4(v.z, v.w, v.x, v.y) : v;
    words[4 * load + 0] = twist & 1 ? halves.y : halves.x;
    words[4 * load + 1] = twist & 1 ? halves.x : halves.y;
    words[4 * load + 2] = twist & 1 ? halves.w : halves.z;
    words[4 * load + 3] = twist & 1 ? halves.z : halves.w;
  }
}

// For 8-bit bins. One byte permutation makes a cell's address of its bin and its lane.
DEVICE void add_row(uint32* cells, const Bin* table, uint32 row, int2 pair) {
  uint32 words[WORDS];
  load_row(table, row, words);
#pragma unroll
  for (int step = 0; step < GROUP_WIDTH; ++step) {
    const uint32 selector = 0x5504 + 16 * ((step % 4) ^ (lane_id() % 4));
    const uint32 bytes = __byte_perm(words[step / 4], 4 * lane_id(), selector) ^ (4 * step);
    uint32* cell = reinterpret_cast<uint32*>(reinterpret_cast<char*>(cells) + bytes);
    atomicAdd(cell, uint32(pair.x));
    atomicAdd(cell + GROUP_WIDTH, uint32(pair.y));
  }
}

// Adds the low word and returns what is left over, in units of 2^32.
DEVICE int add_low_word(uint32* cell, int64 value) {
  return int((value + atomicAdd(cell, uint32(value))) >> 32);
}

DEVICE void add_row_with_carries(
    uint32* cells, const Bin* table, uint32 row, longlong2 pair, const Target& target) {
  uint32 words[WORDS];
  load_row(table, row, words);
  const int lane = lane_id();
#pragma unroll 1  // or the addresses of all features would be worked out ahead, and spill
  for (int first = 0; first < GROUP_WIDTH; first += AT_ONCE) {
    uint32 bins[AT_ONCE];
    int g_carries[AT_ONCE] = {}, h_carries[AT_ONCE] = {}, any = 0;
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i) {
      // One byte permutation picks the bin out of its word and clears the bytes above it.
      const int place = (i ^ lane) % BINS_PER_WORD;
      bins[i] = __byte_perm(words[i / BINS_PER_WORD], 0, sizeof(Bin) == 1 ? 0x4440 + place : 0x4410 + 0x22 * place);
      if (sizeof(Bin) == 1 || bins[i] < SHARED_BINS) {
        uint32* cell = cells + ((bins[i] * 2 * GROUP_WIDTH + lane) ^ (first + i));
        g_carries[i] = add_low_word(cell, pair.x);
        h_carries[i] = add_low_word(cell + GROUP_WIDTH, pair.y);
      } else {
        target.add((first + i) ^ lane, bins[i], pair);
      }
      any |= g_carries[i] | h_carries[i];
    }
#pragma unroll
    for (int i = 0; i + AT_ONCE / BINS_PER_WORD < WORDS; ++i) words[i] = words[i + AT_ONCE / BINS_PER_WORD];
    if (!any) continue;
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i) {
      target.add((first + i) ^ lane, bins[i], make_longlong2(g_carries[i] * (1LL << 32), h_carries[i] * (1LL << 32)));
    }
  }
}

DEVICE void spill_large_cells(uint32* cells, const Target& target) {
  const auto is_small = [](uint32 cell) { return cell - (MIDDLE - LARGE_CELL) <= 2 * LARGE_CELL; };
#pragma unroll 1
  for (int bin = threadIdx.x / WARP; bin < SHARED_BINS; bin += THREADS / WARP) {
    uint32 &g = cells[2 * bin * GROUP_WIDTH + lane_id()], &h = (&g)[GROUP_WIDTH];
    if (is_small(g) && is_small(h)) continue;
    target.add(lane_id(), bin, make_longlong2(int64(g) - MIDDLE, int64(h) - MIDDLE));
    g = h = MIDDLE;
  }
}

// The parameters that `find_splits` in gpuboost/backends/cuda/searching.py gives the dense kernels.
#define TABLE_PARAMETERS \
  const Bin *groups, int64 tree_stride, int64 n_rows, const uint32 *lists, const int2 *gradients
#define TABLE_ARGUMENTS groups, tree_stride, n_rows, lists, gradients

// Sets the cells to the sums of the entry's rows from `start` to `stop`. Returns whether any part
// of those went to global memory instead, which a block that OWNS the node first clears.
template <bool OWNS>
DEVICE bool add_rows(uint32* cells, const Target& target, uint32 start, uint32 stop, TABLE_PARAMETERS) {
  const Entry& entry = target.entry;
  const Bin* table = groups + entry.tree * tree_stride + target.group * n_rows * GROUP_WIDTH;
  const Pairs pairs(gradients, entry.tree, n_rows);
  const uint32* listed = entry.list < 0 ? nullptr : lists + entry.list * n_rows + entry.start;
  const auto row_at = [&](uint32 place) { return listed ? listed[place] : place; };
#pragma unroll
  for (int turn = 0; turn < CELLS / 4 / THREADS; ++turn) {
    reinterpret_cast<uint4*>(cells)[turn * THREADS + threadIdx.x] = make_uint4(MIDDLE, MIDDLE, MIDDLE, MIDDLE);
  }
  bool spilled = false;
  uint32 spent = 0;
  for (uint32 first = start; first < stop; first += ROWS_AT_ONCE * THREADS) {
    uint32 rows[ROWS_AT_ONCE], cost = 0;
    int2 lows[ROWS_AT_ONCE];
    const uint32 own = first + threadIdx.x;
#pragma unroll
    for (int i = 0; i < ROWS_AT_ONCE; ++i) rows[i] = row_at(min(own + i * THREADS, stop - 1));
#pragma unroll
    for (int i = 0; i < ROWS_AT_ONCE; ++i) {
      lows[i] = own + i * THREADS < stop ? pairs.low(rows[i]) : make_int2(0, 0);
      const uint32 g_size = lows[i].x < 0 ? -uint32(lows[i].x) : lows[i].x;
      cost = min(cost + max(g_size, min(uint32(lows[i].y), MIDDLE)), WARP_BUDGET + 1);
    }
    cost = warp_sum(cost);

    bool carries = sizeof(Bin) > 1;
    if (__syncthreads_or(!carries && spent + cost > WARP_BUDGET)) {  // the cells are at rest
      if (OWNS && !spilled) {
        target.clear();
        __syncthreads();
      }
      if (first > start) spill_large_cells(cells, target);
      carries = __syncthreads_or(cost > WARP_BUDGET);
      spilled = true, spent = 0;
    }
    spent = carries ? WARP_BUDGET + 1 : spent + cost;

    if (carries) {
#pragma unroll 1
      for (uint32 place = own; place < min(first + ROWS_AT_ONCE * THREADS, stop); place += THREADS) {
        const uint32 row = row_at(place);
        add_row_with_carries(cells, table, row, pairs.at(row), target);
      }
    } else {
#pragma unroll
      for (int i = 0; i < ROWS_AT_ONCE; ++i) {
        if (own + i * THREADS < stop) add_row(cells, table, rows[i], lows[i]);
      }
    }
  }
  __syncthreads();  // the cells are complete
  return spilled;
}
