// The node table's upkeep: roots and new children, by the rules of gpuboost/backends/bookkeeping.py,
// and setting finished trees aside.

#include "blocks.cuh"
#include "nodes.cuh"
#include "tiles.cuh"

constexpr int THREADS = 256;

DEVICE double make_leaf(const Rules& rules, const Tree& tree, Node& node, Route& route, int index) {
  node.gain = 0, node.slot = -1, node.best_leaf = index;
  node.rows_left = node.rows_right = 0;
  route = {0, index, uint32(LEAF_SPLIT), uint32(MISSING_LEFT)};
  return weight_of(rules, tree, node.g, node.h, node.lower, node.upper) * rules.learning_rate;
}

// A block for each tree. It also clears what the next tree's gradients will be added up in.
extern "C" __global__ void __launch_bounds__(THREADS) start_roots(
    const Rules* rules, const Tree* trees, Node* nodes, Route* routes, double* values,
    int64 n_rows, int64* totals, Guess* guesses, int64* exponent_counts) {
  for (int field = threadIdx.x; field < 2 * EXPONENTS; field += THREADS) {
    exponent_counts[int64(blockIdx.x) * 2 * EXPONENTS + field] = 0;
  }
  if (threadIdx.x > 0) return;
  const Tree& tree = trees[blockIdx.x];
  const int64 first = int64(blockIdx.x) * capacity_of(*rules);
  totals += 2 * blockIdx.x;
  Node& root = nodes[first];
  root.g = totals[0], root.h = totals[1];
  root.lower = -rules->max_weight, root.upper = rules->max_weight;
  root.key = mix(tree.key, ROOT_DRAW);
  root.start = 0, root.stop = rules->every_row ? int(n_rows) : guesses[blockIdx.x].n_listed;
  root.parent = -1, root.depth = 0;
  const double value = make_leaf(*rules, tree, root, routes[first], 0);
  values[first] = root.h * tree.h_unit >= rules->min_child_weight ? value : 0;
  totals[0] = totals[1] = 0;
  guesses[blockIdx.x] = {tree.g_unit, tree.h_unit, 0, 0, 0, 0};
}

DEVICE void make_children(
    const Rules& rules, const Tree& tree, Node* nodes, Route* routes, double* values,
    const int* monotone, int index, int first_child) {
  const Node& node = nodes[index];
  routes[index] = {node.feature, first_child, uint32(node.split), uint32(node.kind)};
  Node &left = nodes[first_child], &right = nodes[first_child + 1];
  left.g = node.left_g, right.g = node.g - node.left_g;
  left.h = node.left_h, right.h = node.h - node.left_h;
  left.lower = right.lower = node.lower;
  left.upper = right.upper = node.upper;
  if (const int direction = monotone ? monotone[node.feature] : 0) {
    const double middle = 0.5 * (weight_of(rules, tree, left.g, left.h, node.lower, node.upper) +
                                 weight_of(rules, tree, right.g, right.h, node.lower, node.upper));
    if (direction > 0) left.upper = right.lower = middle;
    else left.lower = right.upper = middle;
  }
  for (int side = 0; side < 2; ++side) {
    const int number = first_child + side;
    Node& child = nodes[number];
    child.key = mix(node.key, side);
    child.parent = index, child.depth = node.depth + 1;
    values[number] = make_leaf(rules, tree, child, routes[number], number);
  }
}

DEVICE double leaf_gain(const Node* nodes, const Route* routes, int index) {
  return routes[index].left == index ? nodes[index].gain : 0;
}

// By one warp, after a change at this node. In this heap a node has one below it for each lane.
DEVICE void update_best_leaves(Node* nodes, const Route* routes, int n_nodes, int index) {
  for (;; index = (index - 1) / WARP) {
    const int below = WARP * index + 1 + lane_id();
    int leaf = below < n_nodes ? int(nodes[below].best_leaf) : index;
    double gain = leaf_gain(nodes, routes, leaf);
    if (const double own = leaf_gain(nodes, routes, index); own >= gain) gain = own, leaf = index;
    const int best = -warp_max(gain == warp_max(gain) ? -leaf : -n_nodes);
    if (lane_id() == 0) nodes[index].best_leaf = best;
    __syncwarp();
    if (index == 0) return;
  }
}

// A block for each tree numbers the new pairs in their parents' order, and writes the running
// count of the tiles that the partition must move for them.
extern "C" __global__ void __launch_bounds__(THREADS, 1) split_nodes(
    const Rules* rules, Tree* trees, Node* nodes, Route* routes, double* values,
    const int* monotone, int64* tile_starts) {
  Tree& tree = trees[blockIdx.x];
  const int64 root = int64(blockIdx.x) * capacity_of(*rules);
  nodes += root, routes += root, values += root;
  tile_starts += int64(blockIdx.x) * (rules->max_pairs + 1);

  const int old_pairs = tree.n_pairs;
  int first = max(2 * tree.first_pair - 1, 0), stop = 2 * old_pairs - 1;
  if (rules->best_first) {
    if (0 < first && first < stop && threadIdx.x < WARP) {
      update_best_leaves(nodes, routes, stop, nodes[first].parent);
      update_best_leaves(nodes, routes, stop, first);
      update_best_leaves(nodes, routes, stop, first + 1);
    }
    __syncthreads();
    const int best = int(nodes[0].best_leaf);
    first = leaf_gain(nodes, routes, best) > 0 ? best : stop;
    stop = min(first + 1, stop);
  }
  __syncthreads();  // every thread has seen the tree as it was

  int64 wanted_pairs = old_pairs, all_tiles = 0;
  for (; first < stop; first += blockDim.x) {
    const int index = first + threadIdx.x;
    const bool gains = index < stop && nodes[index].gain > 0;
    const int pair = int(running_total(gains, wanted_pairs)) - 1;
    const bool splits = gains && pair < rules->max_pairs;
    int64 tiles = 0;
    if (splits) {
      make_children(*rules, tree, nodes, routes, values, monotone, index, 2 * pair - 1);
      const int64 n_rows = nodes[index].stop - nodes[index].start;
      if (pair_may_split(*rules, tree, nodes, pair)) tiles = (n_rows + TILE - 1) / TILE;
    }
    const int64 tiles_stop = running_total(tiles, all_tiles);
    if (splits) tile_starts[pair - old_pairs + 1] = tiles_stop;
  }
  if (threadIdx.x == 0) {
    tile_starts[0] = 0;
    tree.first_pair = old_pairs, tree.n_pairs = min(int(wanted_pairs), rules->max_pairs);
  }
}

// Copies what a Forest needs of each tree, blockIdx.y, to the buffer's trees from `first` on.
extern "C" __global__ void __launch_bounds__(THREADS) keep_trees(
    const Rules* rules, const Tree* trees, const Node* nodes, const Route* routes,
    const double* values, const uint32* sets, int64 first, Tree* kept_trees, Route* kept_routes,
    double* kept_values, double* kept_gains, int64* kept_hessians, uint32* kept_sets) {
  const Tree& tree = trees[blockIdx.y];
  if (thread_id() == 0) {
    kept_trees[first + blockIdx.y] = {tree.g_unit, tree.h_unit, tree.key, 0, tree.n_pairs, 0, tree.overflowed};
  }
  const int64 from = int64(blockIdx.y) * capacity_of(*rules), to = from + first * capacity_of(*rules);
  const int words = rules->set_words;
  for (int64 index = thread_id(); index < 2 * tree.n_pairs - 1; index += thread_count()) {
    kept_routes[to + index] = routes[from + index], kept_values[to + index] = values[from + index];
    kept_gains[to + index] = nodes[from + index].gain, kept_hessians[to + index] = nodes[from + index].h;
    if (routes[from + index].kind != SET_SPLIT) continue;
    for (int word = 0; word < words; ++word) {
      kept_sets[(to + index) * words + word] = sets[(from + index) * words + word];
    }
  }
}
