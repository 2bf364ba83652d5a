// Refitting leaves to weighted quantiles of their residuals; see gpuboost/backends/selection.py.
//
// Each digit takes two launches: one counts weight by (side, leaf, digit), and one, with a warp for
// each leaf, picks the digit. The leading digits send most rows to a few counters, so a block
// gathers those in a small table in shared memory, which a counter claims by arriving first.

#include "ordering.cuh"
#include "pairs.cuh"

constexpr int TABLE_BITS = 11;
constexpr int TABLE_SIZE = 1 << TABLE_BITS;
constexpr uint32 UNCLAIMED = 0xffffffffu;

// The grid's second axis is the output.
extern "C" __global__ void count_digits(const double* targets, int64 target_stride,
                                        const double* margins, const double* groups,
                                        const int2* gradients, int64 packed, int64 n_rows, int64 n_outputs,
                                        int64 n_groups, int64 shift, int64 bits,
                                        const uint64* prefixes, int64* counts) {
  __shared__ uint32 owners[TABLE_SIZE], low_words[TABLE_SIZE];
  for (int slot = threadIdx.x; slot < TABLE_SIZE; slot += blockDim.x) {
    owners[slot] = UNCLAIMED;
    low_words[slot] = 0;
  }
  __syncthreads();

  const int64 output = blockIdx.y, other_side = n_outputs * n_groups;
  const uint64 known = ~0ULL << shift << bits;
  for (int64 row = thread_id(); row < n_rows; row += thread_count()) {
    const int64 place = output * n_rows + row;
    const uint64 key = ordered_bits(targets[output * target_stride + row] - margins[place]) ^ SIGN_BIT;
    int64 group = output * n_groups + int64(groups[place]);
    if (known && (key ^ prefixes[group]) & known) {
      group += other_side;
      if ((key ^ prefixes[group]) & known) continue;
    }
    const int64 cell = (group << bits) + int64((key >> shift) & ((1 << bits) - 1));
    int64 weight = packed ? Pairs(gradients, output, n_rows).at(row).y
                          : reinterpret_cast<const longlong2*>(gradients)[place].y;
    if (weight && cell < UNCLAIMED) {
      const uint32 slot = (uint32(cell) * 0x9E3779B1u) >> (32 - TABLE_BITS);
      const uint32 owner = atomicCAS(&owners[slot], UNCLAIMED, uint32(cell));
      if (owner == UNCLAIMED || owner == cell) {
        // Only 32-bit shared adds are native; the high word and any carry go to global memory.
        const uint32 low = uint32(weight), before = atomicAdd(&low_words[slot], low);
        weight += (int64(before + low < before) << 32) - low;
      }
    }
    if (weight) atomic_add(&counts[cell], weight);
  }
  __syncthreads();
  for (int slot = threadIdx.x; slot < TABLE_SIZE; slot += blockDim.x) {
    if (low_words[slot]) atomic_add(&counts[owners[slot]], low_words[slot]);
  }
}

DEVICE int64 rank_within(double position, int64 total) {
  return min(int64(fmin(fmax(position, 0.0), double(total))), total - 1);
}

// The digit that holds `rank`, which becomes a rank within that digit. The whole warp calls this.
DEVICE uint64 find_digit(const int64* tally, int n_digits, int64& rank) {
  int64 before = 0, skipped = 0;
  int digit = 0;
  for (int first = 0; first < n_digits && before <= rank; first += WARP) {
    const int own = first + lane_id();
    const int64 count = own < n_digits ? tally[own] : 0;
    const int64 through = before + warp_prefix(count);
    digit += __popc(__ballot_sync(ALL_LANES, through <= rank));
    if (through <= rank) skipped += count;
    before = __shfl_sync(ALL_LANES, through, WARP - 1);
  }
  rank -= warp_sum(skipped);
  return digit;
}

// Clears `own_counts`, which may be `counts`. `quantiles` holds fractions until the last digit.
extern "C" __global__ void choose_digits(const Tree* trees, const double* alphas, double step,
                                         int64 n_outputs, int64 n_groups, int64 shift, int64 bits,
                                         const int64* counts, int64* own_counts, uint64* prefixes,
                                         int64* ranks, double* quantiles) {
  const int64 other_side = n_outputs * n_groups;
  const int n_digits = 1 << bits;
  for (int64 group = thread_id() / WARP; group < other_side; group += thread_count() / WARP) {
    const int64 twin = group + other_side;
    uint64 low = 0, high = 0;
    int64 low_rank, high_rank;
    double result;
    if (shift + bits == 64) {
      int64 total = 0;
      for (int digit = lane_id(); digit < n_digits; digit += WARP) {
        total += counts[(group << bits) + digit];
      }
      total = warp_sum(total);
      const double own_step = step / trees[group / n_groups].h_unit;
      const double2 position = bracket(double(total), alphas[group / n_groups], own_step);
      low_rank = rank_within(position.x, total);
      high_rank = rank_within(position.x + own_step, total);
      result = total ? position.y : 0.0;
    } else {
      low = prefixes[group], high = prefixes[twin];
      low_rank = ranks[group], high_rank = ranks[twin];
      result = quantiles[group];
    }
    if (low_rank >= 0) {
      const int64* high_tally = counts + ((low == high ? group : twin) << bits);
      low |= find_digit(counts + (group << bits), n_digits, low_rank) << shift;
      high |= find_digit(high_tally, n_digits, high_rank) << shift;
      for (int digit = lane_id(); digit < n_digits; digit += WARP) {
        own_counts[(group << bits) + digit] = own_counts[(twin << bits) + digit] = 0;
      }
      if (shift == 0) result = residual_of(low) + result * (residual_of(high) - residual_of(low));
    }
    __syncwarp();
    if (lane_id() == 0) {
      prefixes[group] = low, prefixes[twin] = high;
      ranks[group] = low_rank, ranks[twin] = high_rank;
      quantiles[group] = result;
    }
  }
}

DEVICE double clipped(double value, const Node& node) {
  value = value < node.lower ? node.lower : value;
  return value > node.upper ? node.upper : value;
}

// `settle_tree`, with a block for each tree that goes up and then down it a level at a time.
extern "C" __global__ void settle_leaves(const Rules* rules, const Tree* trees, Node* nodes,
                                         const Route* routes, double* values, int64 capacity,
                                         double* wanted, int64 wanted_stride, const int* monotone) {
  __shared__ int deepest;
  const int n_nodes = 2 * trees[blockIdx.x].n_pairs - 1;
  nodes += blockIdx.x * capacity, routes += blockIdx.x * capacity;
  values += blockIdx.x * capacity, wanted += blockIdx.x * wanted_stride;
  if (threadIdx.x == 0) deepest = 0;
  __syncthreads();
  for (int index = threadIdx.x; index < n_nodes; index += blockDim.x) {
    atomicMax(&deepest, nodes[index].depth);
  }
  __syncthreads();

  for (int depth = deepest - 1; depth >= 0; --depth) {
    for (int index = threadIdx.x; index < n_nodes; index += blockDim.x) {
      const int left = routes[index].left;
      if (nodes[index].depth != depth || left == index) continue;
      const double share = double(nodes[left].h) / double(nodes[index].h);
      wanted[index] = wanted[left + 1] + share * (wanted[left] - wanted[left + 1]);
    }
    __syncthreads();
  }
  for (int depth = 0; depth <= deepest; ++depth) {
    for (int index = threadIdx.x; index < n_nodes; index += blockDim.x) {
      const Node& node = nodes[index];
      if (node.depth != depth) continue;
      const int left = routes[index].left;
      const double weight = clipped(wanted[index], node);
      values[index] = weight * rules->learning_rate;
      if (left == index || !monotone) continue;
      const int direction = monotone[routes[index].feature];
      double middle = weight;
      if (direction * (wanted[left + 1] - wanted[left]) >= 0.0) {
        middle = 0.5 * (clipped(wanted[left], node) + clipped(wanted[left + 1], node));
      }
      nodes[left].lower = direction < 0 ? middle : node.lower;
      nodes[left].upper = direction > 0 ? middle : node.upper;
      nodes[left + 1].lower = direction > 0 ? middle : node.lower;
      nodes[left + 1].upper = direction < 0 ? middle : node.upper;
    }
    __syncthreads();
  }
}
