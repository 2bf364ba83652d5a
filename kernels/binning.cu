// Values to bins. A block takes a tile of 64 rows by 32 features through shared memory, so that
// values are read along whichever axis is contiguous, each warp searches one feature's edges at a
// time (its lanes then share cache lines), and both layouts of the bins are written in full lines.
// VALUE and BIN are the types of the values and the bins.

using Value = VALUE;
using Bin = BIN;
constexpr int GROUP_WIDTH = 32;
constexpr int TILE_ROWS = 64;
constexpr int THREADS = 256;

DEVICE uint32 bin_of(double value, const double* edges, int n_edges, bool categorical) {
  if (categorical) return value >= 0 && value < n_edges ? uint32(__ldg(&edges[int(value)])) : 0;
  int below = 0;
  for (int candidates = n_edges + 1; candidates > 1;) {
    const int half = candidates / 2;
    below += __ldg(&edges[below + half - 1]) <= value ? half : 0;
    candidates -= half;
  }
  return value == value ? below + 1 : 0;
}

extern "C" __global__ void __launch_bounds__(THREADS, 4) bin_block(
    const Value* values, int64 block_rows, int64 row_stride, int64 column_stride,
    const int64* source_columns, const uint8* categorical, const int64* edge_starts,
    const double* edges, const int64* offsets, int64 n_features, Bin* groups, Bin* columns,
    int64 n_rows, int64 first_row, const double* expected, int64* surprised) {
  __shared__ Value tile[TILE_ROWS][GROUP_WIDTH + 1];
  __shared__ uint32 found[TILE_ROWS][GROUP_WIDTH + 1];
  const int64 n_groups = (n_features + GROUP_WIDTH - 1) / GROUP_WIDTH;
  const int64 n_tiles = (block_rows + TILE_ROWS - 1) / TILE_ROWS * n_groups;

  for (int64 item = blockIdx.x; item < n_tiles; item += gridDim.x) {
    const int64 group = item % n_groups, top = item / n_groups * TILE_ROWS;
    const int rows = int(min(int64(TILE_ROWS), block_rows - top));
    const int width = int(min(int64(GROUP_WIDTH), n_features - group * GROUP_WIDTH));

    for (int cell = threadIdx.x; cell < TILE_ROWS * GROUP_WIDTH; cell += THREADS) {
      const int row = row_stride == 1 ? cell % TILE_ROWS : cell / GROUP_WIDTH;
      const int place = row_stride == 1 ? cell / TILE_ROWS : cell % GROUP_WIDTH;
      if (row >= rows || place >= width) continue;
      const int64 column = source_columns[group * GROUP_WIDTH + place];
      tile[row][place] = values[(top + row) * row_stride + column * column_stride];
    }
    __syncthreads();

    for (int cell = threadIdx.x; cell < TILE_ROWS * width; cell += THREADS) {
      const int row = cell % TILE_ROWS, place = cell / TILE_ROWS;
      if (row >= rows) continue;
      const int64 feature = group * GROUP_WIDTH + place, first = edge_starts[feature];
      const double value = widen(tile[row][place]);
      const uint32 bin =
          bin_of(value, edges + first, int(edge_starts[feature + 1] - first), categorical[feature]);
      found[row][place] = bin;
      if (columns) columns[feature * n_rows + first_row + top + row] = Bin(bin);
      if (expected) {
        const double usual = expected[offsets[feature] + bin];
        if (usual < value || usual > value) surprised[feature] = 1;
      }
    }
    __syncthreads();

    Bin* out = groups + (group * n_rows + first_row + top) * GROUP_WIDTH;
    for (int cell = threadIdx.x; cell < rows * GROUP_WIDTH; cell += THREADS) {
      const int place = cell % GROUP_WIDTH;
      out[cell] = Bin(place < width ? found[cell / GROUP_WIDTH][place] : 0);
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) bin_entries(
    const double* values, const int* features, int64 n_entries, const uint8* categorical,
    const int64* edge_starts, const double* edges, const int64* offsets, uint32* cells) {
  for (int64 entry = thread_id(); entry < n_entries; entry += thread_count()) {
    const int feature = features[entry];
    const int64 first = edge_starts[feature];
    const int n_edges = int(edge_starts[feature + 1] - first);
    const uint32 bin = bin_of(values[entry], edges + first, n_edges, categorical[feature]);
    cells[entry] = uint32(offsets[feature] + bin);
  }
}
