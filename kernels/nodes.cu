// The node table's upkeep: roots, the plan of each search, and new children. These are the rules
// of gpuboost/backends/bookkeeping.py. Each kernel leaves a work list for the next, which is why
// the host never has to look at a tree.

#include "nodes.cuh"
#include "tiles.cuh"

constexpr int PLAN_THREADS = 256;
constexpr int CLEARED_CELLS = 2048;  // by one block at a time

// Adds the block's values to `total`, and returns the total as it was after this thread's. The
// whole block must call this.
DEVICE int64 running_total(int64 value, int64& total) {
  __shared__ int64 warp_totals[PLAN_THREADS / WARP];
  const int warp = threadIdx.x / WARP;
  int64 running = warp_prefix(value);
  if (lane_id() == WARP - 1) warp_totals[warp] = running;
  running += total;
  __syncthreads();
  for (int other = 0; other < blockDim.x / WARP; ++other) {
    if (other < warp) running += warp_totals[other];
    total += warp_totals[other];
  }
  __syncthreads();  // before the next call writes
  return running;
}

DEVICE double make_leaf(const Rules& rules, const Tree& tree, Node& node, Route& route, int index) {
  node.gain = 0, node.slot = -1;
  node.rows_left = node.rows_right = 0;
  route = {0, index, uint32(LEAF_SPLIT), uint32(MISSING_LEFT)};
  return weight_of(rules, tree, node.g, node.h, node.lower, node.upper) * rules.learning_rate;
}

extern "C" __global__ void start_roots(
    const Rules* rules, const Tree* trees, int64 n_trees, Node* nodes, Route* routes,
    double* values, const int64* totals) {
  for (int64 index = thread_id(); index < n_trees; index += thread_count()) {
    const Tree& tree = trees[index];
    const int64 first = index * capacity_of(*rules);
    Node& root = nodes[first];
    root.g = totals[2 * index], root.h = totals[2 * index + 1];
    root.lower = -rules->max_weight, root.upper = rules->max_weight;
    root.key = mix(tree.key, ROOT_DRAW);
    root.start = 0, root.stop = tree.n_rows;
    root.parent = -1, root.depth = 0;
    const double value = make_leaf(*rules, tree, root, routes[first], 0);
    values[first] = root.h * tree.h_unit >= rules->min_child_weight ? value : 0;
  }
}

// Reads nothing that `plan_search` writes, so every block can work a job out for itself.
DEVICE Job job_for(
    const Rules& rules, const Tree* trees, const Node* all_nodes, int number, int skip, int count) {
  const int index = number / count, place = number % count;
  const Tree& tree = trees[index];
  const Node* nodes = all_nodes + int64(index) * capacity_of(rules);
  const int pair = tree.first_pair + skip + place, kept = rules.kept_slots;
  Job job = {index, -1, -1, 0, 0, 0};
  if (pair >= tree.n_pairs || !pair_may_split(rules, tree, nodes, pair)) return job;
  job.small = 0;
  job.small_slot = index * rules.slots + (pair < kept ? pair : kept + 2 * place);
  if (pair == 0) return job;
  const Node &left = nodes[2 * pair - 1], &right = nodes[2 * pair], &parent = nodes[left.parent];
  const bool left_is_small =
      rules.clustered ? left.h <= right.h : parent.rows_left <= parent.rows_right;
  job.small = 2 * pair - left_is_small;
  job.large = 2 * pair - !left_is_small;
  job.subtract = parent.slot >= 0;
  job.large_slot = index * rules.slots + (job.subtract ? parent.slot : kept + 2 * place + 1);
  return job;
}

// Gives the entry's node its rows and slot, and returns how many rows its histogram must read.
DEVICE int settle_entry(const Rules& rules, Node* all_nodes, const Entry& entry) {
  if (entry.node < 0) return 0;
  Node* nodes = all_nodes + int64(entry.tree) * capacity_of(rules);
  Node& node = nodes[entry.node];
  if (entry.node > 0) {
    const Node& parent = nodes[node.parent];
    const int middle = parent.start + parent.rows_left;
    node.start = entry.node % 2 ? parent.start : middle;
    node.stop = entry.node % 2 ? middle : parent.stop;
  }
  const int slot = entry.slot - entry.tree * rules.slots;
  node.slot = slot < rules.kept_slots ? slot : -1;
  return entry.subtracted ? 0 : node.stop - node.start;
}

// Block 0 writes the jobs and `work_starts`, the running cost of their entries: each one's rows
// plus `overhead`. The other blocks clear the histograms that will be built.
extern "C" __global__ void __launch_bounds__(PLAN_THREADS) plan_search(
    const Rules* rules, const Tree* trees, Node* nodes, int64 skip, int64 count, Job* jobs,
    int64 n_jobs, int64 overhead, int64* work_starts, longlong2* histograms, int64 n_bins) {
  const int n_entries = 2 * int(n_jobs);
  if (blockIdx.x > 0) {
    const int64 pieces = (n_bins + CLEARED_CELLS - 1) / CLEARED_CELLS;
    for (int64 item = blockIdx.x - 1; item < n_entries * pieces; item += gridDim.x - 1) {
      // Small entries come first, since the large ones seldom need clearing.
      const int side = item >= n_jobs * pieces, number = int(item / pieces % n_jobs);
      const Entry entry = entry_of(job_for(*rules, trees, nodes, number, skip, count), side);
      if (!is_built(entry)) continue;
      const int64 first = item % pieces * CLEARED_CELLS, stop = min(first + CLEARED_CELLS, n_bins);
      for (int64 cell = first + threadIdx.x; cell < stop; cell += PLAN_THREADS) {
        histograms[entry.slot * n_bins + cell] = make_longlong2(0, 0);
      }
    }
    return;
  }
  if (threadIdx.x == 0) work_starts[0] = 0;
  int64 work = 0;
  for (int first = 0; first < n_entries; first += PLAN_THREADS) {
    const int number = first + threadIdx.x;
    int rows = 0;
    if (number < n_entries) {
      const Job job = job_for(*rules, trees, nodes, number / 2, skip, count);
      if (number % 2 == 0) jobs[number / 2] = job;
      rows = settle_entry(*rules, nodes, entry_of(job, number % 2));
    }
    const int64 stop = running_total(rows ? rows + overhead : 0, work);
    if (number < n_entries) work_starts[number + 1] = stop;
  }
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

// The first of the leaves with the largest gain, or `n_nodes` if none has any.
DEVICE int best_leaf(const Node* nodes, const Route* routes, int n_nodes) {
  double gain = 0;
  int best = n_nodes;
  for (int index = lane_id(); index < n_nodes; index += WARP) {
    if (routes[index].left == index && nodes[index].gain > gain) gain = nodes[index].gain, best = index;
  }
  return -warp_max(gain == warp_max(gain) ? -best : -n_nodes);
}

// A block for each tree numbers the new pairs in their parents' order, and writes the running
// count of the tiles that the partition must move for them.
extern "C" __global__ void __launch_bounds__(PLAN_THREADS, 1) split_nodes(
    const Rules* rules, Tree* trees, Node* nodes, Route* routes, double* values,
    const int* monotone, int64* tile_starts) {
  Tree& tree = trees[blockIdx.x];
  const int64 root = int64(blockIdx.x) * capacity_of(*rules);
  nodes += root, routes += root, values += root;
  tile_starts += int64(blockIdx.x) * (rules->max_pairs + 1);

  const int old_pairs = tree.n_pairs;
  int first = max(2 * tree.first_pair - 1, 0), stop = 2 * old_pairs - 1;
  if (rules->best_first) {
    first = best_leaf(nodes, routes, stop);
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
