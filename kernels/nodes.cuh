// Questions about a node that several kernels ask. `leaf_weight` and the other formulas of
// gpuboost/backends/gains.py are traced ahead of this file.

// The parameters that `find_splits` in gpuboost/backends/cuda/searching.py gives all its kernels.
#define SEARCH_PARAMETERS                                                                       \
  const Rules *rules, const Tree *trees, Node *nodes, Entry *entries, int64 n_entries,          \
      const int64 *offsets, longlong2 *histograms, int64 total_bins, const int *features,       \
      int64 n_places
#define SEARCH_ARGUMENTS \
  rules, trees, nodes, entries, n_entries, offsets, histograms, total_bins, features, n_places

DEVICE int capacity_of(const Rules& rules) { return 2 * rules.max_pairs - 1; }

DEVICE double weight_of(
    const Rules& rules, const Tree& tree, int64 g, int64 h, double lower, double upper) {
  return leaf_weight(g * tree.g_unit, h * tree.h_unit, rules.reg_lambda, rules.reg_alpha, lower, upper);
}

DEVICE double least_hessian(const Rules& rules, const Tree& tree) {
  return rules.min_child_weight < tree.h_unit ? tree.h_unit : rules.min_child_weight;
}

DEVICE bool may_split(const Rules& rules, const Tree& tree, const Node& node) {
  return node.h * tree.h_unit >= 2 * least_hessian(rules, tree) && node.depth < rules.max_depth;
}

DEVICE bool pair_may_split(const Rules& rules, const Tree& tree, const Node* nodes, int pair) {
  return may_split(rules, tree, nodes[max(2 * pair - 1, 0)]) || may_split(rules, tree, nodes[2 * pair]);
}

DEVICE bool is_filled(longlong2 cell) { return (cell.x | cell.y) != 0; }

DEVICE double noise_of(const Entry& entry) { return fabs(entry.own_score) * RELATIVE_NOISE; }

// The bits of a float32 that the Bound of any split with this gain, or one that ties, will reach.
DEVICE int bound_needed(const Entry& entry, double gain) {
  const double score = (entry.own_score + gain * (1 - 0x1p-26)) * entry.score_scale;
  return score > 0 ? __float_as_int(float(score * (1 - 0x1p-18))) : 0;
}

// The features that a tree works on, by their place in the table that its histograms are built from.
struct Places {
  const int* features;  // (trees, count), with -1 for one not drawn; null if place is feature
  int count;

  DEVICE int feature(int tree, int place) const {
    if (place >= count) return -1;
    return features ? features[int64(tree) * count + place] : place;
  }
};

// Each draw narrows the last; `is_drawn` in gpuboost/backends/bookkeeping.py.
DEVICE bool survives_draw(uint64 key, int& feature, int from, int drawn) {
  if (drawn < from) feature = int(shuffled(key, feature, from));
  return feature < drawn;
}

DEVICE bool tree_draws(const Rules& rules, const Tree& tree, int& feature) {
  return survives_draw(mix(tree.key, TREE_DRAW), feature, rules.n_features, rules.tree_features);
}

DEVICE bool is_drawn(const Rules& rules, const Tree& tree, const Node& node, int feature) {
  if (rules.node_features == rules.tree_features) return true;  // Places has only the tree's own
  const uint64 level_key = mix(mix(tree.key, LEVEL_DRAWS), node.depth);
  return tree_draws(rules, tree, feature) &&
         survives_draw(level_key, feature, rules.tree_features, rules.level_features) &&
         survives_draw(node.key, feature, rules.level_features, rules.node_features);
}
