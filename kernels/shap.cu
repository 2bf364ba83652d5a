// One pass of TreeSHAP; gpuboost/model/shap.py explains the method and makes the tours and tables.
// A thread takes one row round one tree. All threads of a block follow the same tour, so no warp
// diverges and each visit is one broadcast load; rows differ only in which of a split's three table
// entries they read. There are no divisions, shuffles or barriers. Results are integers, added with
// coalesced atomics that return nothing, so trees can run in any order.

#include "bins.cuh"

constexpr int THREADS = 64;

struct Points {  // a quantity at each quadrature point
  double at[SHAP_POINTS];
};

struct Factors {
  Points mix, slope;
};

// What a block must remember of the path at one depth. No thread reads another's column.
struct Frame {
  double reach[SHAP_POINTS][THREADS];
  double left_mean[SHAP_POINTS][THREADS];
  uint8 state[THREADS];
};

// Reads a 16-byte-aligned struct in 16-byte loads.
template <class T>
DEVICE T load_wide(const T* address) {
  union {
    uint4 words[sizeof(T) / sizeof(uint4)];
    T value;
  } loaded;
#pragma unroll
  for (int word = 0; word < int(sizeof(T) / sizeof(uint4)); ++word) {
    loaded.words[word] = __ldg(reinterpret_cast<const uint4*>(address) + word);
  }
  return loaded.value;
}

#define EACH_POINT _Pragma("unroll") for (int p = 0; p < SHAP_POINTS; ++p)

DEVICE int state_on_arrival(const Visit& visit, const Bins& bins, int64 row, const uint32* sets,
                            const Frame* frames) {
  const Route route{visit.feature, 0, visit.split, visit.kind};
  const int state = ROW_WENT_LEFT + goes_right(route, bins.at(row, visit.feature), sets);
  if (visit.earlier < 0) return state;
  const int way = visit.flags & VISIT_RIGHT_OF_EARLIER ? ROW_WENT_RIGHT : ROW_WENT_LEFT;
  return frames[visit.earlier].state[threadIdx.x] == way ? state : ROW_STRAYED;
}

DEVICE void run_tours(const Bins& bins, const int64* starts, const Visit* visits,
                      const uint32* sets, int64 n_tours, const Factors* tables, int64* totals,
                      int64 n_features, Frame* frames) {
  const int own = threadIdx.x;
  const int64 n_tiles = (bins.n_rows + THREADS - 1) / THREADS;
  // Neighbouring blocks take the same rows, whose bins and totals therefore stay in the L2 cache.
  for (int64 task = blockIdx.x; task < n_tiles * n_tours; task += gridDim.x) {
    const int64 tour = task % n_tours, row = task / n_tours * THREADS + own;
    if (row >= bins.n_rows) continue;
    Points reach, mean;  // of the current split, and of the subtree that was finished last
    EACH_POINT reach.at[p] = 1, mean.at[p] = 0;

    const Visit* const last = visits + starts[tour + 1] - 1;
    Visit upcoming = load_wide(visits + starts[tour]);
    for (const Visit* place = visits + starts[tour]; place <= last; ++place) {
      const Visit visit = upcoming;
      upcoming = load_wide(place < last ? place + 1 : last);  // in flight during this visit
      const bool descends = visit.flags & (VISIT_TO_LEFT | VISIT_TO_RIGHT);
      Frame& frame = frames[visit.depth];
      int state;
      if (visit.flags & VISIT_ARRIVES) {
        state = state_on_arrival(visit, bins, row, sets, frames);
        if (descends) {  // half of all splits have two leaves, and never touch their frame
          frame.state[own] = state;
          EACH_POINT frame.reach[p][own] = reach.at[p];
        }
      } else {
        state = frame.state[own];
        EACH_POINT reach.at[p] = frame.reach[p][own];
      }

      const Factors entry = load_wide(tables + int64(visit.table) * 3 + state);
      if (visit.flags & VISIT_TO_LEFT) {
        EACH_POINT reach.at[p] *= entry.mix.at[p];
      } else if (visit.flags & VISIT_TO_RIGHT) {
        EACH_POINT reach.at[p] *= 1 - entry.mix.at[p], frame.left_mean[p][own] = mean.at[p];
      } else {
        Points part;
        EACH_POINT {
          const bool right_leaf = visit.flags & VISIT_RIGHT_LEAF;
          const double right = right_leaf ? visit.right_value : mean.at[p];
          const double left = visit.flags & VISIT_LEFT_LEAF ? visit.left_value
                              : right_leaf                  ? mean.at[p]
                                                            : frame.left_mean[p][own];
          part.at[p] = reach.at[p] * entry.slope.at[p] * (left - right);
          mean.at[p] = right + entry.mix.at[p] * (left - right);
        }
        if (state != ROW_STRAYED) {
          atomic_add(totals + (visit.output * n_features + visit.feature) * bins.n_rows + row,
                     int64(part.at[0] + part.at[1] + part.at[2]));
        }
      }
    }
  }
}

#define TOUR_PARAMETERS                                                                           \
  BINS_PARAMETERS, const int64 *starts, const Visit *visits, const uint32 *sets, int64 n_tours, \
      const Factors *tables, int64 *totals, int64 n_features
#define TOUR_ARGUMENTS Bins{BINS_ARGUMENTS}, starts, visits, sets, n_tours, tables, totals, n_features

extern "C" __global__ void __launch_bounds__(THREADS) tour_trees(TOUR_PARAMETERS) {
  extern __shared__ Frame frames[];
  run_tours(TOUR_ARGUMENTS, frames);
}

// For paths too long for shared memory: each block has `n_frames` of its own in `frames`.
extern "C" __global__ void __launch_bounds__(THREADS)
    tour_deep_trees(TOUR_PARAMETERS, Frame* frames, int64 n_frames) {
  run_tours(TOUR_ARGUMENTS, frames + blockIdx.x * n_frames);
}
