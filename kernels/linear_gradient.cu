// The gradient of least squares on a dense matrix, in one pass.
//
// A group of neighbouring threads shares a row. Each thread keeps up to 64 bytes of it in
// registers, beside the same columns of the centre, the model and the gradient. So a row is read
// once, the group adds up its residual, and each thread adds residual * row to its own sums. Two
// rows are in flight at once. Products are in X's precision, since most cards run float64 32 times
// slower; sums across warps are in float64 and in a fixed order.
//
// Macros: STORED (X's type), REAL (the type of products), VECTOR (elements to a load).
// `group` is a power of two up to the block's size, and covers `group * HELD` columns.
// Dynamic shared memory: 64 bytes a thread.

// Single loads need registers for their addresses, and so hold fewer columns.
constexpr int HELD = VECTOR == 1 ? 8 : 64 / sizeof(REAL);
constexpr int IN_FLIGHT = 2;
constexpr int MOST_THREADS = 512;
constexpr int MOST_WARPS = MOST_THREADS / WARP;

struct alignas(VECTOR * sizeof(STORED)) Pack {
  STORED values[VECTOR];
};

struct Rows {
  const STORED* matrix;
  const REAL* targets;
  const REAL* weights;  // or null
  const int64* order;   // or null
  int n, group;
};

struct Scratch {
  REAL dots[2][IN_FLIGHT][MOST_WARPS];  // two sets, so that a round needs only one barrier
  double scalars[2][MOST_WARPS];
};

DEVICE int column_of(int slot, int group) {
  return (slot / VECTOR * group + (threadIdx.x & (group - 1))) * VECTOR + slot % VECTOR;
}

template <class T>
DEVICE void hold(const T* source, const Rows& rows, REAL (&held)[HELD]) {
#pragma unroll
  for (int slot = 0; slot < HELD; ++slot) {
    const int column = column_of(slot, rows.group);
    held[slot] = column < rows.n ? REAL(source[column]) : REAL(0);
  }
}

// This thread's columns of a row; zeros past its end, or for no row (-1).
DEVICE void read_row(const Rows& rows, int64 row, REAL (&x)[HELD]) {
#pragma unroll
  for (int slot = 0; slot < HELD; slot += VECTOR) {
    const int column = column_of(slot, rows.group);
    Pack pack = {};
    if (row >= 0 && column < rows.n) {
      pack = *reinterpret_cast<const Pack*>(rows.matrix + row * rows.n + column);
    }
#pragma unroll
    for (int place = 0; place < VECTOR; ++place) {
      const STORED value = pack.values[place];
      x[slot + place] = sizeof(REAL) > sizeof(STORED) ? REAL(widen_finite(value)) : REAL(value);
    }
  }
}

DEVICE void add_across_group(REAL (&dots)[IN_FLIGHT], int group, REAL (*exchange)[MOST_WARPS]) {
  for (int step = min(group, WARP) / 2; step; step /= 2) {
#pragma unroll
    for (int r = 0; r < IN_FLIGHT; ++r) dots[r] += __shfl_xor_sync(ALL_LANES, dots[r], step);
  }
  if (group <= WARP) return;
  const int warp = threadIdx.x / WARP, warps = group / WARP;
#pragma unroll
  for (int r = 0; r < IN_FLIGHT; ++r) {
    if (lane_id() == 0) exchange[r][warp] = dots[r];
  }
  __syncthreads();
#pragma unroll
  for (int r = 0; r < IN_FLIGHT; ++r) {
    dots[r] = 0;
#pragma unroll 1
    for (int other = 0; other < warps; ++other) dots[r] += exchange[r][(warp & -warps) + other];
  }
}

// Leaves this block's sums over its share of positions [start, stop) for `block_sum` to read.
DEVICE void accumulate(const Rows& rows, const REAL (&center)[HELD], const double* theta,
                       int64 start, int64 stop, Scratch& scratch, REAL* tile) {
  REAL coefficients[HELD], gradient[HELD] = {};
  hold(theta, rows, coefficients);
  const REAL offset = REAL(theta[rows.n]);
  const int groups = blockDim.x / rows.group, member = threadIdx.x & (rows.group - 1);
  const int own = threadIdx.x / rows.group, per_block = groups * IN_FLIGHT;
  double residuals = 0, squares = 0;
  int parity = 0;
  for (int64 first = start + int64(blockIdx.x) * per_block; first < stop;
       first += int64(gridDim.x) * per_block) {
    REAL x[IN_FLIGHT][HELD], dots[IN_FLIGHT] = {}, target[IN_FLIGHT], weight[IN_FLIGHT];
#pragma unroll
    for (int r = 0; r < IN_FLIGHT; ++r) {
      const int64 position = first + r * groups + own;
      const int64 row = position >= stop ? -1 : rows.order ? rows.order[position] : position;
      read_row(rows, row, x[r]);
      target[r] = row < 0 ? REAL(0) : rows.targets[row];
      weight[r] = row < 0 ? REAL(0) : rows.weights ? rows.weights[row] : REAL(1);
    }
#pragma unroll
    for (int r = 0; r < IN_FLIGHT; ++r) {
#pragma unroll
      for (int slot = 0; slot < HELD; ++slot) {
        x[r][slot] -= center[slot];
        dots[r] = fma(x[r][slot], coefficients[slot], dots[r]);
      }
    }
    add_across_group(dots, rows.group, scratch.dots[parity ^= 1]);
    REAL sum = 0, square = 0;
#pragma unroll
    for (int r = 0; r < IN_FLIGHT; ++r) {
      const REAL residual = dots[r] + offset - target[r], weighted = weight[r] * residual;
#pragma unroll
      for (int slot = 0; slot < HELD; ++slot) {
        gradient[slot] = fma(weighted, x[r][slot], gradient[slot]);
      }
      sum += weighted;
      square = fma(weighted, residual, square);
    }
    residuals += sum;
    squares += square;
  }

  for (int step = rows.group; step < WARP; step *= 2) {
#pragma unroll
    for (int slot = 0; slot < HELD; ++slot) {
      gradient[slot] += __shfl_xor_sync(ALL_LANES, gradient[slot], step);
    }
  }
  const int team_size = max(rows.group, WARP);
  if ((threadIdx.x & (team_size - 1)) < rows.group) {
    REAL* line = tile + threadIdx.x / team_size * rows.group * HELD;
#pragma unroll
    for (int slot = 0; slot < HELD; ++slot) line[column_of(slot, rows.group)] = gradient[slot];
  }
  residuals = warp_sum(member == 0 ? residuals : 0.0);
  squares = warp_sum(member == 0 ? squares : 0.0);
  if (lane_id() == 0) {
    scratch.scalars[0][threadIdx.x / WARP] = residuals;
    scratch.scalars[1][threadIdx.x / WARP] = squares;
  }
  __syncthreads();
}

// Columns n and n + 1 are the weighted sums of the residuals and of their squares.
DEVICE double block_sum(const Rows& rows, int column, const Scratch& scratch, const REAL* tile) {
  const bool is_scalar = column >= rows.n;
  const int lines = blockDim.x / (is_scalar ? WARP : max(rows.group, WARP));
  double sum = 0;
#pragma unroll 1
  for (int line = 0; line < lines; ++line) {
    sum += is_scalar ? scratch.scalars[column - rows.n][line]
                     : double(tile[line * rows.group * HELD + column]);
  }
  return sum;
}

// partials: [n + 2][blocks]
extern "C" __global__ void __launch_bounds__(MOST_THREADS, 1)
linear_gradient(const STORED* __restrict__ matrix, const REAL* __restrict__ center,
                const REAL* __restrict__ targets, const REAL* __restrict__ weights, long long n,
                long long group, const long long* __restrict__ order, long long count,
                const double* __restrict__ theta, double* __restrict__ partials) {
  __shared__ Scratch scratch;
  extern __shared__ REAL tile[];
  const Rows rows = {matrix, targets, weights, order, int(n), int(group)};
  REAL held_center[HELD];
  hold(center, rows, held_center);
  accumulate(rows, held_center, theta, 0, count, scratch, tile);
  for (int column = threadIdx.x; column < rows.n + 2; column += blockDim.x) {
    partials[int64(column) * gridDim.x + blockIdx.x] = block_sum(rows, column, scratch, tile);
  }
}

// A warp adds up each column's partials. The first `n + 1` go to `sums`, or make a step from
// `theta` to `next`; the last goes to `squares`. Each output may be null.
extern "C" __global__ void linear_step(const double* partials, long long blocks, long long n,
                                       double* sums, double* squares, const double* theta,
                                       double* next, const double* gain, const double* decay,
                                       double rate, double count) {
  const int64 column = thread_id() / WARP;
  if (column >= n + 2) return;
  double sum = 0;
  for (int block = lane_id(); block < blocks; block += WARP) {
    sum += partials[column * blocks + block];
  }
  sum = warp_sum(sum);
  if (lane_id() != 0) return;
  if (column == n + 1) {
    if (squares) *squares = sum;
  } else if (next) {
    const double value = theta[column];
    next[column] = value - rate * (gain[column] * sum / count + decay[column] * value);
  } else {
    sums[column] = sum;
  }
}

// A whole epoch of small batches in one block, since each update must wait for the one before.
extern "C" __global__ void __launch_bounds__(MOST_THREADS, 1)
linear_epoch(const STORED* __restrict__ matrix, const REAL* __restrict__ center,
             const REAL* __restrict__ targets, const REAL* __restrict__ weights, long long n,
             long long group, const long long* __restrict__ order, long long count,
             long long batch_size, const double* __restrict__ gain,
             const double* __restrict__ decay, double first_rate, double slowing, double* theta) {
  __shared__ Scratch scratch;
  extern __shared__ REAL tile[];
  const Rows rows = {matrix, targets, weights, order, int(n), int(group)};
  int update = 0;
  for (int64 start = 0; start < count; start += batch_size, ++update) {
    REAL held_center[HELD];
    hold(center, rows, held_center);
    const int64 stop = min(start + batch_size, count);
    accumulate(rows, held_center, theta, start, stop, scratch, tile);
    const double rate = first_rate / (1 + slowing * update);
    for (int column = threadIdx.x; column <= rows.n; column += blockDim.x) {
      const double mean = block_sum(rows, column, scratch, tile) / double(batch_size);
      theta[column] -= rate * (gain[column] * mean + decay[column] * theta[column]);
    }
    __syncthreads();
  }
}
