// The split search in histograms that lie in global memory. One warp takes one node and feature,
// and first subtracts the sibling's histogram if need be. See splits.cuh.
//
// CONSTRAINED is 0 without categories, bounds on weights or interaction constraints. Leaving those
// out saves enough registers for more warps to share a processor.

#include "splits.cuh"

constexpr int THREADS = 128;
constexpr int NO_LEVEL = 0x7fffffff;

// One node's sums for one categorical feature.
struct Levels {
  const longlong2* cells;
  int n_bins;
  bool open_ended;

  DEVICE double key(const Rules& rules, const Tree& tree, int bin) const {
    const double g = bin == 0 && open_ended ? 0.0 : cells[bin].x * tree.g_unit;
    return level_key(g, cells[bin].y * tree.h_unit, rules.reg_lambda, rules.min_child_weight);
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
    const Search& search, const Levels& levels, int sign, int first, int stride, Level last) {
  Level next = {INFINITE, NO_LEVEL};
  for (int bin = first; bin < levels.n_bins; bin += stride) {
    if (!is_filled(levels.cells[bin])) continue;
    const Level level = {sign * levels.key(search.rules, search.tree(), bin), sign * bin};
    if (last < level && level < next) next = level;
  }
  return next;
}

// Takes levels from each end of their order without sorting them: each lane knows the next among
// its own bins, and when that one is taken the whole warp finds the lane another.
DEVICE void scan_sets(const Search& search, const Levels& levels) {
  const longlong2* cells = levels.cells;
  const float needed = search.needed();
  Split best = {};
  const auto consider = [&](int64 g, int64 h, int kind, int bin, int order) {
    if (Bound(search.entry).of(g, h) < needed) return;
    const Split split = search.exactly(g, h, kind, bin, order);
    if (split.rank > best.rank) best = split;
  };
  const bool one_hot = levels.n_bins - 1 < search.rules.max_cat_to_onehot;
  for (int bin = lane_id(); one_hot && bin < levels.n_bins; bin += WARP) {
    if (is_filled(cells[bin])) consider(cells[bin].x, cells[bin].y, ONE_LEVEL, bin, bin);
  }
#pragma unroll 1
  for (int end = 0; !one_hot && end < 2; ++end) {
    const int sign = 1 - 2 * end;
    Level own = next_level(search, levels, sign, lane_id(), WARP, {-INFINITE, -NO_LEVEL});
    int64 g = 0, h = 0;
    for (int taken = 0; taken < search.rules.max_cat_threshold; ++taken) {
      const Level level = warp_first(own);
      if (level.bin == NO_LEVEL) break;
      const int bin = sign * level.bin, owner = bin % WARP;
      g += cells[bin].x, h += cells[bin].y;
      consider(g, h, LOWEST_LEVELS + end, bin, taken + (end + 2 * (h > search.entry.h - h)) * ORDER_SPAN);
      const int first = owner + lane_id() * WARP;
      const Level next = warp_first(next_level(search, levels, sign, first, WARP * WARP, level));
      if (lane_id() == owner) own = next;
    }
  }
  int64 top_rank = ORDER_MASK;
  search.offer(best, top_rank);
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

extern "C" __global__ void __launch_bounds__(THREADS, CONSTRAINED ? 4 : 6) scan_features(
    const uint8* categorical, const int* monotone, const uint64* interactions,
    int64 interaction_words, SEARCH_PARAMETERS) {
  if (!CONSTRAINED) categorical = nullptr, monotone = nullptr, interactions = nullptr;
  const Places places = {features, int(n_places)};
  for (int64 item = thread_id() / WARP; item < n_entries * n_places; item += thread_count() / WARP) {
    const int number = int(item / n_places);
    Entry& entry = entries[number];
    if (!entry.searched || entry.owned) continue;
    const int feature = places.feature(entry.tree, int(item % n_places));
    if (feature < 0) continue;

    longlong2* cells = histograms + total_bins * entry.slot + offsets[feature];
    const int n_bins = int(offsets[feature + 1] - offsets[feature]);
    Sums sums = {cells, nullptr};
    if (entry.subtracted) sums.sibling = histograms + total_bins * entries[number - 1].slot + offsets[feature];
    const bool by_sets = categorical && categorical[feature];
    if (entry.subtracted && (by_sets || entry.kept)) {
#pragma unroll 4
      for (int bin = lane_id(); bin < n_bins; bin += WARP) cells[bin] = sums.at(bin);
      sums.sibling = nullptr;
      __syncwarp();
    }

    const Search search = {*rules, trees, nodes, entry, monotone, feature};
    const int root = entry.tree * capacity_of(*rules);
    if (is_drawn(*rules, search.tree(), search.node(), feature) &&
        (!interactions ||
         may_interact(nodes + root, entry.node - root, interactions, interaction_words, feature))) {
      if (by_sets) scan_sets(search, {cells, n_bins, categorical[feature] == OPEN_ENDED});
      else scan_thresholds(search, sums, n_bins);
    }
  }
}

#if CONSTRAINED
// A warp for each entry turns a winning split on levels into the bits of its set.
extern "C" __global__ void __launch_bounds__(THREADS) write_sets(
    const uint8* categorical, uint32* sets, SEARCH_PARAMETERS) {
  for (int64 number = thread_id() / WARP; number < n_entries; number += thread_count() / WARP) {
    const Entry& entry = entries[number];
    if (!entry.searched) continue;
    Node& node = nodes[entry.node];
    if (node.gain == 0 || node.kind < LOWEST_LEVELS) continue;
    const int feature = node.feature, kind = node.kind, last = node.split;
    const int first_word = entry.node * rules->set_words;
    __syncwarp();
    if (lane_id() == 0) node.split = first_word, node.kind = SET_SPLIT;

    const Tree& tree = trees[entry.tree];
    const Levels levels = {histograms + total_bins * entry.slot + offsets[feature],
                           int(offsets[feature + 1] - offsets[feature]), categorical[feature] == OPEN_ENDED};
    const double last_key = levels.key(*rules, tree, last);
    for (int word = 0; word < rules->set_words; ++word) {
      const int bin = word * WARP + lane_id();
      const bool taken = bin < levels.n_bins && is_filled(levels.cells[bin]) &&
                         goes_in_set(kind, levels.key(*rules, tree, bin), bin, last_key, last);
      const uint32 bits = __ballot_sync(ALL_LANES, taken);
      if (lane_id() == 0) sets[first_word + word] = bits;
    }
  }
}
#endif
