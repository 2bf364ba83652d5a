// Rounding gradients to integers: counting their exponents, choosing a tree's units from the
// counts, and rounding every row while summing and listing those in use. blockIdx.y is the tree.

#include "pairs.cuh"
#include "tiles.cuh"

// The parameters that `_quantising` in gpuboost/backends/cuda/planting.py fills.
#define QUANTISING_PARAMETERS                                                                \
  const Rules *rules, int2 *gradients, int64 first_number, const int64 *row_ids,             \
      const bool *held_out, uint32 *rows, Guess *guesses
#define QUANTISING_ARGUMENTS \
  *rules, Pairs(gradients, blockIdx.y, n_rows), first_number, row_ids, held_out, rows, guesses[blockIdx.y]

// A block's counts, in shared memory. The whole block must call the constructor and `add_to`.
struct ExponentCounts {
  int* local;

  DEVICE ExponentCounts() {
    __shared__ int fields[2 * EXPONENTS];
    local = fields;
    for (int field = threadIdx.x; field < 2 * EXPONENTS; field += TILE_THREADS) local[field] = 0;
    __syncthreads();
  }

  DEVICE void count(double2 pair) const {
    atomicAdd(&local[__double2hiint(pair.x) >> 20 & (EXPONENTS - 1)], 1);
    atomicAdd(&local[EXPONENTS + (__double2hiint(pair.y) >> 20 & (EXPONENTS - 1))], 1);
  }

  DEVICE void add_to(int64* counts) const {
    __syncthreads();
    for (int field = threadIdx.x; field < 2 * EXPONENTS; field += TILE_THREADS) {
      if (local[field]) atomic_add(&counts[int64(blockIdx.y) * 2 * EXPONENTS + field], local[field]);
    }
  }
};

// `_unit_for` in gpuboost/backends/bookkeeping.py, by one warp. Lane 0 has the largest exponents.
DEVICE double unit_for(const Rules& rules, const int64* counts) {
  constexpr int PER_LANE = EXPONENTS / WARP;
  const int top = EXPONENTS - 1 - lane_id() * PER_LANE;
  const int highest = min(top, EXPONENTS - 2), lowest = max(top - PER_LANE + 1, 1);
  int64 own = 0;
  for (int field = highest; field >= lowest; --field) own += counts[field];
  int64 above = warp_prefix(own) - own;
  const int64 nonzero = warp_sum(own);

  // The two quantiles are the smallest exponents that pass, so their negatives are maxima.
  int minus_large = -EXPONENTS, minus_typical = -EXPONENTS, coarsest = -UNIT_RANGE;
  for (int field = highest; own && field >= lowest; --field) {
    const int64 count = counts[field];
    if (count == 0) continue;
    const int magnitude = field - 1022;
    if (above * LARGE_ROW_SHARE <= nonzero) minus_large = -magnitude;
    if (above * 2 <= nonzero) minus_typical = -magnitude;
    above += count;
    coarsest = max(coarsest, magnitude + 64 - __clzll(count) - TOTAL_BITS);
  }
  const int large = -warp_max(minus_large), typical = -warp_max(minus_typical);
  coarsest = warp_max(coarsest);
  if (nonzero == 0) return two_to(-UNIT_RANGE);
  const int bits = rules.total_rows <= SMALL_TABLE_ROWS ? SMALL_TABLE_BITS : LARGE_ROW_BITS;
  const int exponent = min(large - bits, max(typical - TYPICAL_ROW_BITS, rules.finest_unit));
  return two_to(min(max(exponent, coarsest), UNIT_RANGE));
}

struct Units {
  double g, h;
  bool usable;  // or else every row becomes (0, 0)
};

// The whole block must call the member functions together.
struct Quantiser {
  const Rules& rules;
  Pairs pairs;
  int64 first_number;
  const int64* row_ids;
  const bool* held_out;
  uint32* rows;
  Guess& guess;

  DEVICE uint64 tree_key() const { return mix(rules.seed, first_number + blockIdx.y); }

  // Every block works the units out for itself, which saves a launch. The first records them.
  DEVICE Units start_tree(const int64* counts, Tree& tree) const {
    __shared__ double found[2];
    counts += int64(blockIdx.y) * 2 * EXPONENTS;
    if (const int part = threadIdx.x / WARP; part < 2) {
      const double unit = unit_for(rules, counts + part * EXPONENTS);
      if (lane_id() == 0) found[part] = unit;
    }
    __syncthreads();
    const Units units = {found[0], found[1], counts[EXPONENTS - 1] + counts[2 * EXPONENTS - 1] == 0};
    if (thread_id() == 0) {
      tree.g_unit = units.g, tree.h_unit = units.h, tree.overflowed = !units.usable;
      tree.key = tree_key();
      tree.first_pair = 0, tree.n_pairs = 1;
    }
    return units;
  }

  // `pair_of(row)` gives a row's float64 pair, which may lie where the result goes.
  template <class PairOf>
  DEVICE void round_rows(const Units& units, int64* totals, int* n_listed, PairOf pair_of) const {
    const int64 n_rows = pairs.n_rows;
    const double g_scale = 1 / units.g, h_scale = 1 / units.h;
    const bool samples = rules.subsample < 1;
    const uint64 key = mix(tree_key(), ROW_DRAWS);
    int64 g_total = 0, h_total = 0;

    for (int64 first = int64(blockIdx.x) * TILE; first < n_rows; first += int64(gridDim.x) * TILE) {
      uint32 used = 0;  // a bit for each item
#pragma unroll 1  // copies of a long formula would spill
      for (int item = 0; item < ITEMS; ++item) {
        const uint32 row = uint32(first) + place_in_tile(item);
        if (row - lane_id() >= n_rows) break;
        const double2 pair = row < n_rows ? pair_of(row) : make_double2(0, 0);
        __syncwarp();  // before any lane writes over another's pair
        if (row >= n_rows) continue;
        longlong2 whole = make_longlong2(0, 0);
        if (units.usable && !(held_out && held_out[blockIdx.y * n_rows + row]) &&
            (!samples || uniform(key, row_ids ? row_ids[row] : row) < rules.subsample)) {
          whole.x = __double2ll_rn(pair.x * g_scale);
          whole.y = pair.y > 0 ? max(__double2ll_rn(pair.y * h_scale), 1LL) : 0;
        }
        pairs.store(row, whole);
        g_total += whole.x, h_total += whole.y;
        used |= uint32((whole.x | whole.y) != 0) << item;
      }
      if (!rules.every_row) list_rows(first, used, n_listed);
    }
    g_total = warp_sum(g_total), h_total = warp_sum(h_total);
    if (lane_id() == 0) atomic_add(&totals[0], g_total), atomic_add(&totals[1], h_total);
  }

  DEVICE void list_rows(int64 first, uint32 used, int* n_listed) const {
    uint32* list = rows + blockIdx.y * pairs.n_rows * 2;
    int next = reserve(make_int2(warp_sum(__popc(used)), 0), n_listed, nullptr).x;
#pragma unroll
    for (int item = 0; item < ITEMS; ++item) {
      const uint32 votes = __ballot_sync(ALL_LANES, used >> item & 1);
      if (used >> item & 1) list[next + votes_before(votes)] = uint32(first) + place_in_tile(item);
      next += __popc(votes);
    }
  }
};
