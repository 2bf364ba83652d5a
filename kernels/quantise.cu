// Gradients become integers in three launches: count their exponents, choose each tree's units
// from the counts, then round every row in place while summing and listing the rows in use.
// blockIdx.y is the tree.

#include "tiles.cuh"

DEVICE int exponent_field(int64 bits) { return int(bits >> 52) & (EXPONENTS - 1); }

extern "C" __global__ void __launch_bounds__(TILE_THREADS) count_exponents(
    const longlong2* gradients, int64 n_rows, int64* counts) {
  __shared__ int local[2 * EXPONENTS];
  for (int field = threadIdx.x; field < 2 * EXPONENTS; field += TILE_THREADS) local[field] = 0;
  __syncthreads();
  for (int64 row = thread_id(); row < n_rows; row += thread_count()) {
    const longlong2 pair = gradients[blockIdx.y * n_rows + row];
    atomicAdd(&local[exponent_field(pair.x)], 1);
    atomicAdd(&local[EXPONENTS + exponent_field(pair.y)], 1);
  }
  __syncthreads();
  for (int field = threadIdx.x; field < 2 * EXPONENTS; field += TILE_THREADS) {
    if (local[field]) atomic_add(&counts[int64(blockIdx.y) * 2 * EXPONENTS + field], local[field]);
  }
}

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

// Two warps: one for the gradients and one for the hessians.
extern "C" __global__ void __launch_bounds__(2 * WARP) start_trees(
    const Rules* rules, Tree* trees, const int64* counts, int64 first_number, int64* totals) {
  Tree& tree = trees[blockIdx.y];
  counts += int64(blockIdx.y) * 2 * EXPONENTS;
  const int part = threadIdx.x / WARP;
  const double unit = unit_for(*rules, counts + part * EXPONENTS);
  if (lane_id() != 0) return;
  totals[2 * blockIdx.y + part] = 0;
  if (part == 1) {
    tree.h_unit = unit;
    return;
  }
  tree.g_unit = unit;
  tree.overflowed = counts[EXPONENTS - 1] + counts[2 * EXPONENTS - 1] > 0;
  tree.key = mix(rules->seed, first_number + blockIdx.y);
  tree.first_pair = tree.n_rows = 0;
  tree.n_pairs = 1;
}

extern "C" __global__ void __launch_bounds__(TILE_THREADS) quantise(
    const Rules* rules, Tree* trees, longlong2* gradients, int64 n_rows, const int64* row_ids,
    uint32* rows, int64* totals) {
  Tree& tree = trees[blockIdx.y];
  gradients += blockIdx.y * n_rows;
  rows += blockIdx.y * n_rows * 2;
  const double g_scale = 1 / tree.g_unit, h_scale = 1 / tree.h_unit;
  const double share = tree.overflowed ? 0 : rules->subsample;
  const uint64 key = mix(tree.key, ROW_DRAWS);
  int64 g_total = 0, h_total = 0;

  for (int64 first = int64(blockIdx.x) * TILE; first < n_rows; first += int64(gridDim.x) * TILE) {
    longlong2 pairs[ITEMS];
#pragma unroll
    for (int item = 0; item < ITEMS; ++item) {
      const int64 row = first + place_in_tile(item);
      pairs[item] = row < n_rows ? gradients[row] : make_longlong2(0, 0);
    }
    uint32 used[ITEMS];
    int count = 0;
#pragma unroll
    for (int item = 0; item < ITEMS; ++item) {
      const int64 row = first + place_in_tile(item);
      longlong2 whole = make_longlong2(0, 0);
      if (row < n_rows) {
        if (share >= 1 || uniform(key, row_ids ? row_ids[row] : row) < share) {
          const double h = __longlong_as_double(pairs[item].y);
          whole.x = __double2ll_rn(__longlong_as_double(pairs[item].x) * g_scale);
          whole.y = h > 0 ? max(__double2ll_rn(h * h_scale), 1LL) : 0;
        }
        gradients[row] = whole;
      }
      g_total += whole.x, h_total += whole.y;
      used[item] = __ballot_sync(ALL_LANES, (whole.x | whole.y) != 0);
      count += __popc(used[item]);
    }
    int next = reserve(make_int2(count, 0), &tree.n_rows, nullptr).x;
#pragma unroll
    for (int item = 0; item < ITEMS; ++item) {
      const uint32 row = uint32(first + place_in_tile(item));
      if (used[item] >> lane_id() & 1) rows[next + votes_before(used[item])] = row;
      next += __popc(used[item]);
    }
  }
  g_total = warp_sum(g_total), h_total = warp_sum(h_total);
  if (lane_id() == 0) {
    atomic_add(&totals[2 * blockIdx.y], g_total);
    atomic_add(&totals[2 * blockIdx.y + 1], h_total);
  }
}
