// Reading a binned table and following a split. BIN is the bins' type; SPARSE is 0 or 1.

using Bin = BIN;
constexpr int GROUP_WIDTH = 32;

// The parameters that `bin_arguments` in gpuboost/backends/cuda/binning.py fills.
#define BINS_PARAMETERS                                                              \
  const Bin *bin_data, int64 n_rows, int64 width_bits, const int64 *row_starts,      \
      const uint32 *zero_bins, const int64 *offsets
#define BINS_ARGUMENTS bin_data, n_rows, int(width_bits), row_starts, zero_bins, offsets

struct Bins {
  const Bin* data;  // dense: (groups, rows, 2^width_bits); sparse: the cells
  int64 n_rows;
  int width_bits;  // 0 for the column-major copy
  const int64* row_starts;
  const uint32* zero_bins;
  const int64* offsets;

  DEVICE uint32 at(int64 row, int feature) const {
    if (!SPARSE) {
      const int place = feature & ((1 << width_bits) - 1);
      return __ldg(&data[(((feature >> width_bits) * n_rows + row) << width_bits) + place]);
    }
    const int64 first = offsets[feature], stop = row_starts[row + 1];
    int64 low = row_starts[row], high = stop;
    while (low < high) {
      const int64 middle = (low + high) / 2;
      if (data[middle] < first) low = middle + 1;
      else high = middle;
    }
    return low < stop && data[low] < offsets[feature + 1] ? data[low] - first : zero_bins[feature];
  }
};

// One 16-byte load.
DEVICE Route load_route(const Route* route) {
  const uint4 words = __ldg(reinterpret_cast<const uint4*>(route));
  return {int(words.x), int(words.y), words.z, words.w};
}

DEVICE bool goes_right(const Route& route, uint32 bin, const uint32* sets) {
  if (route.kind == SET_SPLIT) return !(__ldg(&sets[route.split + bin / 32]) >> (bin % 32) & 1);
  return bin - route.kind > route.split - route.kind;
}

template <class BinOf>
DEVICE int64 leaf_of(int64 root, const Route* routes, const uint32* sets, BinOf bin_of) {
  int node = 0;
  for (Route route = load_route(routes + root); route.left != node;) {
    node = route.left + goes_right(route, bin_of(route.feature), sets);
    route = load_route(routes + root + node);
  }
  return root + node;
}
