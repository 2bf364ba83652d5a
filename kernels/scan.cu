// The split search. One warp takes one node and feature: it subtracts the sibling's histogram if
// need be, gives each lane a run of neighbouring bins, and ranks each threshold with missing values
// on either side by
//
//     gain = G_L^2 / (H_L + lambda) + G_R^2 / (H_R + lambda) - G^2 / (H + lambda),
//
// traced from gpuboost/backends/gains.py. A second launch picks each node's best feature.
//
// CONSTRAINED is 0 without categories, bounds on weights or interaction constraints. Leaving those
// out saves enough registers for more warps to share a processor.

#include "nodes.cuh"

constexpr int THREADS = 128;
constexpr int64 ORDER_MASK = (1 << ORDER_BITS) - 1;
constexpr int LONGEST_RUN = 8;
constexpr int STRETCH = LONGEST_RUN * WARP;  // the bins that a warp scans with one prefix sum
constexpr int NO_LEVEL = 0x7fffffff;

// Ranks the splits of one node on one feature, and keeps the best that this lane has seen.
struct Judge {
  const Rules& rules;
  double g_unit, h_unit;
  int64 g, h;
  double lower, upper, direction, own_score, noise, least_h;
  bool bounded;
  Candidate best;

  DEVICE Judge(const Rules& rules, const Tree& tree, const Node& node, const int* monotone, int feature)
      : rules(rules), g_unit(tree.g_unit), h_unit(tree.h_unit), g(node.g), h(node.h),
        lower(node.lower), upper(node.upper), direction(monotone ? monotone[feature] : 0),
        least_h(least_hessian(rules, tree)), bounded(monotone), best{0, 0, 0, feature, 0, 0} {
    const double weight = weight_of(rules, tree, g, h, lower, upper);
    own_score = score_at(weight, g * g_unit, h * h_unit, rules.reg_lambda, rules.reg_alpha);
    noise = fabs(own_score) * RELATIVE_NOISE;
  }

  DEVICE void consider(int64 whole_g, int64 whole_h, int kind, int split, int order) {
    const double left_g = whole_g * g_unit, right_g = (g - whole_g) * g_unit;
    const double left_h = whole_h * h_unit, right_h = (h - whole_h) * h_unit;
    const double l2 = rules.reg_lambda, l1 = rules.reg_alpha;
    const double score =
        bounded ? bounded_score(left_g, left_h, right_g, right_h, l2, l1, lower, upper, direction)
                : free_score(left_g, left_h, right_g, right_h, l2, l1);
    const double gain = allowed_gain(score - own_score, left_h, right_h, least_h, rules.gamma, noise);
    const int64 rounded = (__double_as_longlong(gain) + (ORDER_MASK + 1) / 2) & ~ORDER_MASK;
    const int64 rank = rounded | (ORDER_MASK - order);
    if (rank > best.rank) best = {rank, whole_g, whole_h, best.feature, split, kind};
  }
};

DEVICE bool is_filled(longlong2 cell) { return (cell.x | cell.y) != 0; }

// One node's sums for one categorical feature.
struct Levels {
  const longlong2* cells;
  int n_bins;
  bool open_ended;

  DEVICE double key(const Rules& rules, double g_unit, double h_unit, int bin) const {
    const double g = bin == 0 && open_ended ? 0.0 : cells[bin].x * g_unit;
    return level_key(g, cells[bin].y * h_unit, rules.reg_lambda, rules.min_child_weight);
  }
};

// One node's sums for one feature, from which the sibling's may still have to be taken.
struct Sums {
  const longlong2 *cells, *sibling;

  DEVICE longlong2 at(int bin) const {
    const longlong2 whole = cells[bin], part = sibling ? __ldg(&sibling[bin]) : make_longlong2(0, 0);
    return make_longlong2(whole.x - part.x, whole.y - part.y);
  }
};

// A gap after every run keeps lanes that read their runs in step in different banks.
DEVICE int staged_place(int place) { return place + place / LONGEST_RUN; }

// Bins are read in full lines, all at once, and reach their lanes through shared memory.
DEVICE void scan_thresholds(Judge& judge, const Sums& sums, int n_bins) {
  __shared__ longlong2 stretches[THREADS / WARP][STRETCH + WARP];
  longlong2* const staged = stretches[threadIdx.x / WARP];
  const longlong2 missing = sums.at(0);
  int64 g_before = 0, h_before = 0;
  for (int first = 1; first < n_bins; first += STRETCH) {
    const int size = min(STRETCH, n_bins - first), run = (size + WARP - 1) / WARP;
    longlong2 loaded[LONGEST_RUN];
#pragma unroll
    for (int turn = 0; turn < LONGEST_RUN; ++turn) {
      const int place = turn * WARP + lane_id();
      loaded[turn] = place < size ? sums.at(first + place) : make_longlong2(0, 0);
    }
#pragma unroll
    for (int turn = 0; turn < LONGEST_RUN; ++turn) {
      if (turn < run) staged[staged_place(turn * WARP + lane_id())] = loaded[turn];
    }
    __syncwarp();

    const int start = lane_id() * run, stop = min(start + run, size);
    int64 own_g = 0, own_h = 0;
    for (int place = start; place < stop; ++place) {
      const longlong2 cell = staged[staged_place(place)];
      own_g += cell.x, own_h += cell.y;
    }
    int64 g = g_before + warp_prefix(own_g) - own_g, h = h_before + warp_prefix(own_h) - own_h;
#pragma unroll 1
    for (int place = start; place < stop; ++place) {
      const longlong2 cell = staged[staged_place(place)];
      if (!is_filled(cell)) continue;
      const int bin = first + place;
      if (is_filled(missing)) {
        judge.consider(g + missing.x, h + missing.y, MISSING_LEFT, bin - 1, 2 * ORDER_SPAN - (bin - 1));
      }
      g += cell.x, h += cell.y;
      judge.consider(g, h, MISSING_RIGHT, bin, bin);
    }
    if (first + STRETCH < n_bins) {
      g_before = __shfl_sync(ALL_LANES, g, WARP - 1);
      h_before = __shfl_sync(ALL_LANES, h, WARP - 1);
    }
    __syncwarp();  // before the next stretch is staged
  }
}

// A level's place in the sorted order. Negating both fields reverses the order.
struct Level {
  double key;
  int bin;

  DEVICE bool operator<(const Level& other) const {
    return key < other.key || (key == other.key && bin < other.bin);
  }
};

DEVICE Level warp_first(Level level) {
  for (int step = WARP / 2; step; step /= 2) {
    const Level other = {__shfl_xor_sync(ALL_LANES, level.key, step),
                         __shfl_xor_sync(ALL_LANES, level.bin, step)};
    if (other < level) level = other;
  }
  return level;
}

// The first level after `last` among bins `first`, `first + stride` and so on.
DEVICE Level next_level(
    const Judge& judge, const Levels& levels, int sign, int first, int stride, Level last) {
  Level next = {INFINITE, NO_LEVEL};
  for (int bin = first; bin < levels.n_bins; bin += stride) {
    if (!is_filled(levels.cells[bin])) continue;
    const Level level = {sign * levels.key(judge.rules, judge.g_unit, judge.h_unit, bin), sign * bin};
    if (last < level && level < next) next = level;
  }
  return next;
}

// Takes levels from each end of their order without sorting them: each lane knows the next among
// its own bins, and when that one is taken the whole warp finds the lane another.
DEVICE void scan_sets(Judge& judge, const Levels& levels) {
  const longlong2* cells = levels.cells;
  if (levels.n_bins - 1 < judge.rules.max_cat_to_onehot) {
    for (int bin = lane_id(); bin < levels.n_bins; bin += WARP) {
      if (is_filled(cells[bin])) judge.consider(cells[bin].x, cells[bin].y, ONE_LEVEL, bin, bin);
    }
    return;
  }
  for (int end = 0; end < 2; ++end) {
    const int sign = 1 - 2 * end;
    Level own = next_level(judge, levels, sign, lane_id(), WARP, {-INFINITE, -NO_LEVEL});
    int64 g = 0, h = 0;
    for (int taken = 0; taken < judge.rules.max_cat_threshold; ++taken) {
      const Level level = warp_first(own);
      if (level.bin == NO_LEVEL) break;
      const int bin = sign * level.bin, owner = bin % WARP;
      g += cells[bin].x, h += cells[bin].y;
      const int order = taken + (end + 2 * (h > judge.h - h)) * ORDER_SPAN;
      judge.consider(g, h, LOWEST_LEVELS + end, bin, order);
      const int first = owner + lane_id() * WARP;
      const Level next = warp_first(next_level(judge, levels, sign, first, WARP * WARP, level));
      if (lane_id() == owner) own = next;
    }
  }
}

DEVICE bool survives_draw(uint64 key, int& feature, int from, int drawn) {
  if (drawn < from) feature = int(shuffled(key, feature, from));
  return feature < drawn;
}

DEVICE bool is_drawn(const Rules& rules, const Tree& tree, const Node& node, int feature) {
  const uint64 level_key = mix(mix(tree.key, LEVEL_DRAWS), node.depth);
  return survives_draw(mix(tree.key, TREE_DRAW), feature, rules.n_features, rules.tree_features) &&
         survives_draw(level_key, feature, rules.tree_features, rules.level_features) &&
         survives_draw(node.key, feature, rules.level_features, rules.node_features);
}

DEVICE bool may_interact(const Node* nodes, int index, const uint64* groups, int64 words, int feature) {
  for (int word = 0; index > 0 && word < words; ++word) {
    uint64 shared = groups[feature * words + word];
    for (int above = nodes[index].parent; above >= 0; above = nodes[above].parent) {
      if (nodes[above].feature == feature) return true;
      shared &= groups[nodes[above].feature * words + word];
    }
    if (shared) return true;
  }
  return index == 0;
}

extern "C" __global__ void __launch_bounds__(THREADS, CONSTRAINED ? 4 : 5) scan_features(
    const Rules* __restrict__ rules, const Tree* trees, const Node* all_nodes, const Job* jobs,
    int64 n_jobs, const int64* offsets, const uint8* categorical, const int* monotone,
    const uint64* interactions, int64 interaction_words, longlong2* histograms, int64 total_bins,
    Candidate* candidates) {
  if (!CONSTRAINED) categorical = nullptr, monotone = nullptr, interactions = nullptr;
  const int64 n_features = rules->n_features, total = 2 * n_jobs * n_features;
  for (int64 item = thread_id() / WARP; item < total; item += thread_count() / WARP) {
    const int number = int(item / n_features), feature = int(item % n_features);
    const Entry entry = entry_of(jobs[number / 2], number % 2);
    if (entry.node < 0) continue;
    const Tree& tree = trees[entry.tree];
    const Node* nodes = all_nodes + int64(entry.tree) * capacity_of(*rules);
    const Node& node = nodes[entry.node];
    if (!may_split(*rules, tree, node)) continue;

    longlong2* cells = histograms + total_bins * entry.slot + offsets[feature];
    const int n_bins = int(offsets[feature + 1] - offsets[feature]);
    const longlong2* sibling = histograms + total_bins * jobs[number / 2].small_slot + offsets[feature];
    Sums sums = {cells, entry.subtracted ? sibling : nullptr};
    const bool by_sets = categorical && categorical[feature];
    // The last level holds half of all nodes, and no child will need their differences.
    if (entry.subtracted && (by_sets || node.depth + 1 < rules->max_depth)) {
#pragma unroll 4
      for (int bin = lane_id(); bin < n_bins; bin += WARP) cells[bin] = sums.at(bin);
      sums.sibling = nullptr;
      __syncwarp();
    }

    Judge judge(*rules, tree, node, monotone, feature);
    if (is_drawn(*rules, tree, node, feature) &&
        (!interactions || may_interact(nodes, entry.node, interactions, interaction_words, feature))) {
      if (by_sets) scan_sets(judge, {cells, n_bins, categorical[feature] == OPEN_ENDED});
      else scan_thresholds(judge, sums, n_bins);
    }
    const uint32 winners = __ballot_sync(ALL_LANES, judge.best.rank == warp_max(judge.best.rank));
    if (lane_id() == __ffs(winners) - 1) candidates[item] = judge.best;
  }
}

// A warp for each entry.
extern "C" __global__ void __launch_bounds__(THREADS) choose_splits(
    const Rules* rules, const Tree* trees, Node* nodes, const Job* jobs, int64 n_jobs,
    const int64* offsets, const uint8* categorical, const longlong2* histograms, int64 total_bins,
    const Candidate* candidates, uint32* sets) {
  for (int64 number = thread_id() / WARP; number < 2 * n_jobs; number += thread_count() / WARP) {
    const Entry entry = entry_of(jobs[number / 2], number % 2);
    if (entry.node < 0) continue;
    const Tree& tree = trees[entry.tree];
    const int64 index = int64(entry.tree) * capacity_of(*rules) + entry.node;
    Node& node = nodes[index];
    if (!may_split(*rules, tree, node)) continue;

    const Candidate* own = candidates + number * rules->n_features;
    int64 top = 0;  // the gain's bits over a preference for the lowest feature
#pragma unroll 4
    for (int feature = lane_id(); feature < rules->n_features; feature += WARP) {
      top = max(top, (own[feature].rank & ~ORDER_MASK) | (ORDER_MASK - feature));
    }
    top = warp_max(top);
    if (top <= ORDER_MASK) continue;
    const Candidate& best = own[ORDER_MASK - (top & ORDER_MASK)];
    const bool is_set = best.kind >= LOWEST_LEVELS;
    if (lane_id() == 0) {
      node.gain = __longlong_as_double(top & ~ORDER_MASK);
      node.feature = best.feature;
      node.left_g = best.left_g, node.left_h = best.left_h;
      node.split = is_set ? int(index * rules->set_words) : best.split;
      node.kind = is_set ? SET_SPLIT : best.kind;
    }
    if (!is_set) continue;

    const longlong2* cells = histograms + total_bins * entry.slot + offsets[best.feature];
    const int n_bins = int(offsets[best.feature + 1] - offsets[best.feature]);
    const Levels levels = {cells, n_bins, categorical[best.feature] == OPEN_ENDED};
    const double last_key = levels.key(*rules, tree.g_unit, tree.h_unit, best.split);
    for (int word = 0; word < rules->set_words; ++word) {
      const int bin = word * WARP + lane_id();
      const bool taken = bin < n_bins && is_filled(cells[bin]) &&
                         goes_in_set(best.kind, levels.key(*rules, tree.g_unit, tree.h_unit, bin),
                                     bin, last_key, best.split);
      const uint32 bits = __ballot_sync(ALL_LANES, taken);
      if (lane_id() == 0) sets[index * rules->set_words + word] = bits;
    }
  }
}
