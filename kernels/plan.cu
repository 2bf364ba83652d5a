// The plan of a search, as `plan_job` in gpuboost/backends/bookkeeping.py makes it. It leaves a
// work list on the device for the kernels that follow, so the host never has to look at a tree.

#include "blocks.cuh"
#include "nodes.cuh"

constexpr int THREADS = 256;
constexpr int CLEARED_PLACES = 16;  // by one block at a time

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

// A node's stretch of its list of rows.
DEVICE int2 rows_of(const Node* nodes, int index) {
  if (index == 0) return make_int2(nodes[0].start, nodes[0].stop);
  const Node& parent = nodes[nodes[index].parent];
  const int middle = parent.start + parent.rows_left;
  return index % 2 ? make_int2(parent.start, middle) : make_int2(middle, parent.stop);
}

DEVICE int count_rows(const Node* nodes, int index) { return rows_of(nodes, index).y - rows_of(nodes, index).x; }

// What a Bound needs. Where float64 could overflow or underflow, a scale of 0 rules out nothing.
DEVICE void prepare_search(const Rules& rules, const Tree& tree, const Node& node, Entry& entry) {
  const double g_unit = tree.g_unit, h_unit = tree.h_unit, l2 = rules.reg_lambda;
  const double weight = weight_of(rules, tree, node.g, node.h, node.lower, node.upper);
  entry.own_score = score_at(weight, node.g * g_unit, node.h * h_unit, l2, rules.reg_alpha);
  const bool ordinary = fmin(g_unit, h_unit) > 0x1p-200 && fmax(fmax(g_unit, h_unit), l2) < 0x1p200;
  entry.score_scale = ordinary ? h_unit / (g_unit * g_unit) : 0;
  entry.l1 = float(fmin(rules.reg_alpha / g_unit * (1 - 0x1p-20), 0x1p100));
  entry.l2 = float(fmin(l2 / h_unit, 0x1p80));  // so that no quotient is flushed to zero
  entry.least_h = float(least_hessian(rules, tree) / h_unit * (1 - 0x1p-20));
  entry.needed = bound_needed(entry, fmax(rules.gamma, noise_of(entry)));
  entry.merit = entry.lock = 0;
}

// Gives the node its rows and slot, and describes its search.
DEVICE void make_entry(
    const Rules& rules, const Tree& tree, Node* nodes, const Job& job, int side, int most_owned, Entry& entry) {
  const int index = side ? job.large : job.small;
  entry.node = index < 0 ? -1 : job.tree * capacity_of(rules) + index;
  entry.subtracted = side && job.subtract;
  entry.searched = entry.n_rows = 0;
  if (index < 0) return;
  Node& node = nodes[index];
  const int2 rows = rows_of(nodes, index);
  if (index > 0) node.start = rows.x, node.stop = rows.y;
  entry.tree = job.tree, entry.slot = side ? job.large_slot : job.small_slot;
  const int slot = entry.slot - job.tree * rules.slots;
  node.slot = slot < rules.kept_slots ? slot : -1;
  // The last level holds half of all nodes, and no child will need their histograms.
  entry.kept = slot < rules.kept_slots && node.depth + 1 < rules.max_depth;
  entry.list = index == 0 && rules.every_row ? -1 : 2 * job.tree + node.depth % 2;
  entry.start = rows.x, entry.n_rows = entry.subtracted ? 0 : rows.y - rows.x;
  entry.owned = count_rows(nodes, entry.subtracted ? job.small : index) <= most_owned;
  entry.g = node.g, entry.h = node.h;
  entry.searched = may_split(rules, tree, node);
  if (entry.searched) prepare_search(rules, tree, node, entry);
}

// Block 0 writes the jobs, their entries, and `work_starts`: the running cost of the histograms to
// build, each its rows plus an overhead. The other blocks clear those histograms. Nodes of up to
// `most_owned` rows are left to owned_nodes.cu.
extern "C" __global__ void __launch_bounds__(THREADS, 2) plan_search(
    int64 skip, int64 count, Job* jobs, int64 most_owned, int64 overhead, int64* work_starts,
    SEARCH_PARAMETERS) {
  const int64 n_jobs = n_entries / 2, capacity = capacity_of(*rules);
  if (blockIdx.x > 0) {
    const Places places = {features, int(n_places)};
    const int64 pieces = (n_places + CLEARED_PLACES - 1) / CLEARED_PLACES;
    for (int64 item = blockIdx.x - 1; item < n_entries * pieces; item += gridDim.x - 1) {
      // Small entries come first, since the large ones seldom need clearing.
      const bool large = item >= n_jobs * pieces;
      const Job job = job_for(*rules, trees, nodes, int(item / pieces % n_jobs), skip, count);
      const int index = !large ? job.small : job.subtract ? -1 : job.large;
      if (index < 0 || count_rows(nodes + job.tree * capacity, index) <= most_owned) continue;
      longlong2* histogram = histograms + total_bins * (large ? job.large_slot : job.small_slot);
      for (int place = threadIdx.x / WARP; place < CLEARED_PLACES; place += THREADS / WARP) {
        const int feature = places.feature(job.tree, int(item % pieces) * CLEARED_PLACES + place);
        if (feature < 0) continue;
        for (int64 cell = offsets[feature] + lane_id(); cell < offsets[feature + 1]; cell += WARP) {
          histogram[cell] = make_longlong2(0, 0);
        }
      }
    }
    return;
  }
  if (threadIdx.x == 0) work_starts[0] = 0;
  int64 work = 0;
  for (int first = 0; first < n_entries; first += blockDim.x) {
    const int number = first + threadIdx.x;
    int64 cost = 0;
    if (number < n_entries) {
      const Job job = job_for(*rules, trees, nodes, number / 2, skip, count);
      if (number % 2 == 0) jobs[number / 2] = job;
      Entry& entry = entries[number];
      make_entry(*rules, trees[job.tree], nodes + job.tree * capacity, job, number % 2, most_owned, entry);
      if (entry.n_rows && !entry.owned) cost = entry.n_rows + overhead;
    }
    const int64 stop = running_total(cost, work);
    if (number < n_entries) work_starts[number + 1] = stop;
  }
}
