// LambdaMART's gradients from ranked rows; see gpuboost/backends/lambdas.py.
//
// A thread takes one place and pairs it with each of its query's top places in turn. It keeps its
// own sums in registers. Those of the upper row are added over the lanes that share the query, so
// a warp makes one atomic add for each query in it, however short or long the queries are.
// `standings` is (3, rows): each place's score, strength and gain.

#include "ordering.cuh"

// Where, in a tie, the run of places with this gain starts.
DEVICE int64 run_start(const double* gains, const int64* slots, int64 tie_start, int64 place) {
  const double gain = gains[slots[place]];
  return partition_point(tie_start, place, [=](int64 i) { return gains[slots[i]] > gain; });
}

extern "C" __global__ void place_rows(const int64* starts, const int64* owners, int64 n_rows,
                                      const int64* rows, const double* gains, const int64* slots,
                                      const int64* tie_starts, const int64* tie_stops,
                                      const double* scores, uint64 key, double* standings,
                                      int64* runs, int64* sums, int64* pulls) {
  for (int64 place = thread_id(); place < n_rows; place += thread_count()) {
    const int64 query = owners[place], first = starts[query];
    const int64 tie = tie_starts[place], n_tied = tie_stops[place] - tie;
    const uint64 tie_key = mix(mix(key, starts[query + 1] - first), tie - first);
    const int64 source = n_tied > 1 ? tie + shuffled(tie_key, place - tie, n_tied) : place;
    const double score = scores[rows[slots[place]]];
    standings[place] = score;
    standings[n_rows + place] = strength(score, scores[rows[slots[first]]]);
    standings[2 * n_rows + place] = gains[slots[source]];
    runs[place] = run_start(gains, slots, tie, source);
    sums[2 * place] = sums[2 * place + 1] = 0;
    if (place == first) pulls[query] = 0;
  }
}

// The sum over this lane and the `peers` lanes before it.
DEVICE int64 sum_with_peers(int64 value, int peers) {
  for (int step = 1; step < WARP; step *= 2) {
    const int64 lower = __shfl_up_sync(ALL_LANES, value, step);
    if (peers >= step) value += lower;
  }
  return value;
}

extern "C" __global__ void add_pairs(const int64* starts, const int64* owners, int64 n_rows,
                                     const double* discounts, const double* scales, int64 top,
                                     double by_score_gap, const double* standings,
                                     const int64* runs, int64* sums, int64* pulls) {
  const double *ranked = standings, *strengths = ranked + n_rows, *gains = strengths + n_rows;
  for (int64 own = thread_id(); own - lane_id() < n_rows; own += thread_count()) {
    const bool real = own < n_rows;
    const int64 place = min(own, n_rows - 1), query = owners[place];
    const int64 first = starts[query], last = starts[query + 1] - 1;
    const int rank = real ? int(place - first) : 0, n_pairs = int(min(int64(rank), top));
    const int peers = min(rank, lane_id());
    const bool collects = real && (place == last || lane_id() == WARP - 1);
    const double damp = ranked[first] != ranked[last] ? by_score_gap : 0.0;
    const double score = ranked[place], own_strength = strengths[place], gain = gains[place];
    const double scale = scales[query], discount = discounts ? discounts[rank] : 0.0;

    int64 g_sum = 0, h_sum = 0, pull = 0;
    const int steps = warp_max(n_pairs);
    for (int step = 0; step < steps; ++step) {
      const int64 upper = first + step;
      int64 g = 0, h = 0;
      if (step < n_pairs) {
        const double gain_gap = gains[upper] - gain;
        const double stake = discounts ? pair_stake(gain_gap, discounts[step] - discount, 1.0)
                                       : pair_stake(gain_gap, 0.0, 0.0);
        const double2 whole = pair_derivatives(stake * scale, gain_gap, strengths[upper],
                                               own_strength, ranked[upper] - score, damp);
        g = int64(whole.x), h = int64(whole.y);
        g_sum -= g, h_sum += h, pull += g < 0 ? -g : g;
      }
      g = sum_with_peers(g, peers), h = sum_with_peers(h, peers);
      if (collects && step < n_pairs) {
        atomic_add(&sums[2 * runs[upper]], g);
        atomic_add(&sums[2 * runs[upper] + 1], h);
      }
    }
    pull = sum_with_peers(pull, peers);
    if (collects) atomic_add(&pulls[query], pull);
    if (real) {
      atomic_add(&sums[2 * runs[place]], g_sum);
      atomic_add(&sums[2 * runs[place] + 1], h_sum);
    }
  }
}

extern "C" __global__ void share_sums(const int64* starts, const int64* owners, int64 n_rows,
                                      const int64* rows, const double* gains, const int64* slots,
                                      const int64* tie_starts, const int64* tie_stops,
                                      const double* units, const double* weights, double by_total,
                                      const int64* sums, const int64* pulls, double* out) {
  for (int64 place = thread_id(); place < n_rows; place += thread_count()) {
    const int64 query = owners[place], row = rows[slots[place]];
    const double gain = gains[slots[place]];
    const int64 start = run_start(gains, slots, tie_starts[place], place);
    const int64 stop = partition_point(place + 1, tie_stops[place],
                                       [=](int64 i) { return gains[slots[i]] == gain; });
    const double factor = query_factor(double(pulls[query]), units[query], weights[query], by_total);
    const double share = factor / double(stop - start);
    out[2 * row] = double(sums[2 * start]) * share;
    out[2 * row + 1] = double(sums[2 * start + 1]) * share;
  }
}
