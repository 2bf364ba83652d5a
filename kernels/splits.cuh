// Searching one feature of one node, by a warp. A split is ranked by
//
//     gain = G_L^2 / (H_L + lambda) + G_R^2 / (H_R + lambda) - G^2 / (H + lambda),
//
// traced in float64 from gpuboost/backends/gains.py. Most cards run float64 at 1/32 of their speed
// or less, so each split first gets an upper bound in float32. Only one whose bound reaches the
// best that any warp has found for the node is ranked exactly. The winner is always among those,
// so the order in which warps run cannot change it.

#include "nodes.cuh"

constexpr int64 ORDER_MASK = (1 << ORDER_BITS) - 1;
constexpr int RUN = 4;  // neighbouring bins that a lane takes

// Within 2^-22 of the value. A conversion from 64 bits would be as slow as float64.
DEVICE float narrow(int64 value) {
  const int low = int(value);
  return fmaf(float(int((value - low) >> 32)), 0x1p32f, float(low));
}

// The children's score in the tree's integer units, too low by no more than 2^-19 of itself, which
// `bound_needed` allows for. Limits on the children's weights can only lower the true score.
struct Bound {
  int64 g, h;
  float l1, l2, least_h;

  DEVICE Bound(const Entry& entry)
      : g(entry.g), h(entry.h), l1(entry.l1), l2(entry.l2), least_h(entry.least_h) {}

  DEVICE float side(int64 side_g, float side_h) const {
    // Rounded up before the subtraction, which could cancel.
    const float shrunk = fmaxf(fmaf(fabsf(narrow(side_g)), 1 + 0x1p-20f, -l1), 0.0f);
    return __fdividef(shrunk * shrunk, side_h + l2);
  }

  // Negative if a child is certainly too light.
  DEVICE float of(int64 left_g, int64 left_h) const {
    const float left = narrow(left_h), right = narrow(h - left_h);
    return fminf(left, right) < least_h ? -1.0f : side(left_g, left) + side(g - left_g, right);
  }
};

struct Split {
  int64 rank, left_g, left_h;  // as in CANDIDATE
  int split, kind;
};

struct Search {
  const Rules& rules;
  const Tree* trees;
  Node* nodes;
  Entry& entry;
  const int* monotone;
  int feature;

  // Looked up when needed, which is seldom, so that they take no registers meanwhile.
  DEVICE const Tree& tree() const { return trees[entry.tree]; }
  DEVICE Node& node() const { return nodes[entry.node]; }

  DEVICE Split exactly(int64 whole_g, int64 whole_h, int kind, int split, int order) const {
    const Tree& tree = this->tree();
    const double left_g = whole_g * tree.g_unit, right_g = (entry.g - whole_g) * tree.g_unit;
    const double left_h = whole_h * tree.h_unit, right_h = (entry.h - whole_h) * tree.h_unit;
    const double l2 = rules.reg_lambda, l1 = rules.reg_alpha;
    const double score = monotone ? bounded_score(left_g, left_h, right_g, right_h, l2, l1,
                                                  node().lower, node().upper, monotone[feature])
                                  : free_score(left_g, left_h, right_g, right_h, l2, l1);
    const double gain = allowed_gain(score - entry.own_score, left_h, right_h,
                                     least_hessian(rules, tree), rules.gamma, noise_of(entry));
    const int64 rounded = (__double_as_longlong(gain) + (ORDER_MASK + 1) / 2) & ~ORDER_MASK;
    return {rounded | (ORDER_MASK - order), whole_g, whole_h, split, kind};
  }

  // The bound that a split needs by now. Every lane gets the same answer.
  DEVICE float needed() const {
    __syncwarp();
    const volatile int* bits = &entry.needed;
    return __int_as_float(__shfl_sync(ALL_LANES, lane_id() == 0 ? *bits : 0, 0));
  }

  // Of the lanes' splits, the best goes to the node if it beats `top_rank` and all other features.
  DEVICE void offer(const Split& own, int64& top_rank) const {
    const int64 rank = warp_max(own.rank);
    if (rank <= top_rank) return;
    top_rank = rank;
    if (lane_id() == __ffs(__ballot_sync(ALL_LANES, own.rank == rank)) - 1) record(own);
    __syncwarp();
  }

  DEVICE void record(const Split& own) const {
    const double gain = __longlong_as_double(own.rank & ~ORDER_MASK);
    const int64 merit = (own.rank & ~ORDER_MASK) | (ORDER_MASK - feature);
    if (atomicMax(&entry.merit, merit) > merit) return;
    atomicMax(&entry.needed, bound_needed(entry, gain));
    // Only a new best gets this far, so the lock is seldom held.
    while (atomicCAS(&entry.lock, 0, 1)) {}
    __threadfence();
    if (atomicMax(&entry.merit, merit) == merit) {
      Node& node = this->node();
      node.gain = gain, node.feature = feature;
      node.left_g = own.left_g, node.left_h = own.left_h;
      node.split = own.split, node.kind = own.kind;
    }
    __threadfence();
    atomicExch(&entry.lock, 0);
  }
};

// Ranks exactly the thresholds whose bounds reach `from`, with missing values on either side.
// Returns the highest of the other bounds. `sums.at(bin)` gives the node's sums.
template <class Sums>
DEVICE float rank_from(const Search& search, const Sums& sums, int n_bins, float from, int64& top_rank) {
  const bool has_missing = is_filled(sums.at(0));
  const auto cell_at = [&](int bin) { return bin && bin < n_bins ? sums.at(bin) : make_longlong2(0, 0); };
  float highest = -1;
  int64 g = 0, h = 0;  // of all bins up to the end of this lane's run
#pragma unroll 1
  for (int start = lane_id() * RUN; start - lane_id() * RUN < n_bins; start += RUN * WARP) {
    longlong2 cells[RUN];
    int64 own_g = 0, own_h = 0;
#pragma unroll
    for (int i = 0; i < RUN; ++i) cells[i] = cell_at(start + i), own_g += cells[i].x, own_h += cells[i].y;
    g = __shfl_sync(ALL_LANES, g, WARP - 1) + warp_prefix(own_g) - own_g;
    h = __shfl_sync(ALL_LANES, h, WARP - 1) + warp_prefix(own_h) - own_h;

    const Bound bound(search.entry);
    uint32 wanted = 0;  // two bits a bin: missing left of the threshold below it, right of its own
    const auto note = [&](float value, int bit) {
      if (value >= from) wanted |= 1 << bit;
      else highest = fmaxf(highest, value);
    };
#pragma unroll
    for (int i = 0; i < RUN; ++i) {
      if (!is_filled(cells[i])) continue;
      if (has_missing) note(bound.of(g + sums.at(0).x, h + sums.at(0).y), 2 * i);
      g += cells[i].x, h += cells[i].y;
      note(bound.of(g, h), 2 * i + 1);
    }

    for (; __any_sync(ALL_LANES, wanted); wanted &= wanted - 1) {
      Split split = {};
      if (wanted) {
        const int bit = __ffs(wanted) - 1, last_left = start + (bit + 1) / 2 - 1;
        const bool right = bit % 2;
        const longlong2 missing = right ? make_longlong2(0, 0) : sums.at(0);
        int64 left_g = g + missing.x, left_h = h + missing.y;
#pragma unroll 1
        for (int bin = last_left + 1; bin < start + RUN; ++bin) {
          const longlong2 cell = cell_at(bin);
          left_g -= cell.x, left_h -= cell.y;
        }
        split = search.exactly(left_g, left_h, right ? MISSING_RIGHT : MISSING_LEFT, last_left,
                               right ? last_left : 2 * ORDER_SPAN - last_left);
      }
      search.offer(split, top_rank);
    }
  }
  return warp_max(highest);
}

// The first pass only finds the highest bound, which for most features settles it. The second ranks
// that split, and a third any that could still beat it.
template <class Sums>
DEVICE void scan_thresholds(const Search& search, const Sums& sums, int n_bins) {
  int64 top_rank = ORDER_MASK;
  float from = 0x1p127f;  // above every bound
#pragma unroll 1
  for (int pass = 0;; ++pass) {
    const float highest = rank_from(search, sums, n_bins, from, top_rank), needed = search.needed();
    if (highest < needed) return;
    from = pass ? needed : highest;
  }
}
