// Questions about a node that several kernels ask. `leaf_weight` and the other formulas of
// gpuboost/backends/gains.py are traced ahead of this file.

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

// A batch has two entries for each job: its small node, then its large one.
struct Entry {
  int tree, node, slot;  // `node` is -1 if there is none
  bool subtracted;
};

DEVICE Entry entry_of(const Job& job, int side) {
  if (side) return {job.tree, job.large, job.large_slot, job.subtract != 0};
  return {job.tree, job.small, job.small_slot, false};
}

DEVICE bool is_built(const Entry& entry) { return entry.node >= 0 && !entry.subtracted; }
