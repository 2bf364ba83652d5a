// One pass from a finished tree to the next one's integer gradients: it adds the tree to each
// margin, applies the traced `formula`, counts the exponents, and rounds.
//
// The units depend on those counts, so the pass guesses that they are the last tree's. They seldom
// change. A second launch checks, and goes over the rows again only after a wrong guess.

#include "bins.cuh"
#include "quantise.cuh"

#define DERIVATIVES_PARAMETERS                                                                \
  double *margins, const double *shifts, const double *targets, const double *parameters,     \
      const double *weights, const uint8 *labels, int64 target_stride
#define DERIVATIVES_ARGUMENTS \
  shifts, targets, weights, labels, blockIdx.y * target_stride, parameters[blockIdx.y]

struct Derivatives {
  const double *shifts, *targets, *weights;
  const uint8* labels;  // the targets in an eighth of the bytes, or null
  int64 first_target;
  double parameter;

  DEVICE double2 at(uint32 row, double margin) const {
    const double target = labels ? labels[first_target + row] : targets[first_target + row];
    const double2 pair = formula(shifts ? margin - shifts[row] : margin, target, parameter);
    return weights ? make_double2(pair.x * weights[row], pair.y * weights[row]) : pair;
  }
};

// `roots` is null if there is no tree to add.
extern "C" __global__ void __launch_bounds__(TILE_THREADS, 3) update_gradients(
    BINS_PARAMETERS, const int64* roots, const Route* routes, const double* values,
    const uint32* sets, DERIVATIVES_PARAMETERS, QUANTISING_PARAMETERS, int64* counts) {
  const Bins bins{BINS_ARGUMENTS};
  const Derivatives derivatives{DERIVATIVES_ARGUMENTS};
  const Quantiser quantiser{QUANTISING_ARGUMENTS};
  const ExponentCounts exponents;
  Guess& guess = quantiser.guess;
  const int64 root = roots ? roots[blockIdx.y] : 0;
  margins += blockIdx.y * n_rows;
  const Units units = {guess.g_unit, guess.h_unit, guess.g_unit > 0};
  quantiser.round_rows(units, &guess.g, &guess.n_guessed, [&](uint32 row) {
    double margin = margins[row];
    if (roots) {
      margin += values[leaf_of(root, routes, sets, [&](int feature) { return bins.at(row, feature); })];
      margins[row] = margin;
    }
    const double2 pair = derivatives.at(row, margin);
    exponents.count(pair);
    return pair;
  });
  exponents.add_to(counts);
}

extern "C" __global__ void __launch_bounds__(TILE_THREADS, 3) check_units(
    int64 n_rows, DERIVATIVES_PARAMETERS, QUANTISING_PARAMETERS, const int64* counts, Tree* trees,
    int64* totals) {
  const Quantiser quantiser{QUANTISING_ARGUMENTS};
  const Units units = quantiser.start_tree(counts, trees[blockIdx.y]);
  Guess& guess = quantiser.guess;
  totals += 2 * blockIdx.y;
  if (units.usable && units.g == guess.g_unit && units.h == guess.h_unit) {
    if (thread_id() == 0) totals[0] = guess.g, totals[1] = guess.h, guess.n_listed = guess.n_guessed;
    return;
  }
  const Derivatives derivatives{DERIVATIVES_ARGUMENTS};
  margins += blockIdx.y * n_rows;
  quantiser.round_rows(units, totals, &guess.n_listed,
                       [&](uint32 row) { return derivatives.at(row, margins[row]); });
}
