// The linear passes that do not keep a row in registers: prediction, column statistics, and the
// gradient of CSR rows or very long dense ones. All arithmetic is float64. A group of lanes walks
// each row, and a gradient is scattered with atomics, so its rounding varies from run to run.
//
// Macros: STORED (X's type), REAL (the type of the centre, targets and weights).

struct Matrix {
  const STORED* values;
  const int* columns;   // null if dense
  const int64* starts;  // null if dense
  int64 n;
  int group;  // a power of two, up to a warp

  template <class Visit>
  DEVICE void walk(int64 row, Visit visit) const {
    if (row < 0) return;
    const int64 first = starts ? starts[row] : row * n, end = starts ? starts[row + 1] : first + n;
    for (int64 entry = first + (threadIdx.x & (group - 1)); entry < end; entry += group) {
      visit(columns ? int64(columns[entry]) : entry - first, widen(values[entry]));
    }
  }

  // The whole warp calls this together; a group without a row passes -1.
  DEVICE double dot(int64 row, const double* coefficients) const {
    double sum = 0;
    walk(row, [&](int64 column, double x) { sum = fma(x, coefficients[column], sum); });
    for (int step = group / 2; step; step /= 2) sum += __shfl_xor_sync(ALL_LANES, sum, step);
    return sum;
  }

  // Calls `visit(position)` in each group, and `visit(-1)` to keep a warp's groups together.
  template <class Visit>
  DEVICE void share(int64 start, int64 stop, Visit visit) const {
    const int64 warp_start = start + (thread_id() - lane_id()) / group;
    for (int64 first = warp_start; first < stop; first += thread_count() / group) {
      const int64 position = first + lane_id() / group;
      visit(position < stop ? position : -1);
    }
  }
};

// Adds the sums of w r x, w r and w r^2 to `sums`, for predictions x . theta + offset.
DEVICE void scatter(const Matrix& matrix, const REAL* targets, const REAL* weights,
                    const int64* order, int64 start, int64 stop, const double* theta,
                    double offset, double* sums) {
  double residuals = 0, squares = 0;
  matrix.share(start, stop, [&](int64 position) {
    const int64 row = position >= 0 && order ? order[position] : position;
    const double product = matrix.dot(row, theta);
    if (row < 0) return;
    const double residual = product + offset - targets[row];
    const double weighted = weights ? weights[row] * residual : residual;
    matrix.walk(row, [&](int64 column, double x) { atomicAdd(sums + column, weighted * x); });
    if ((threadIdx.x & (matrix.group - 1)) == 0) {
      residuals += weighted;
      squares += weighted * residual;
    }
  });
  residuals = warp_sum(residuals);
  squares = warp_sum(squares);
  if (lane_id() == 0 && (residuals != 0 || squares != 0)) {
    atomicAdd(sums + matrix.n, residuals);
    atomicAdd(sums + matrix.n + 1, squares);
  }
}

// `offset` is the prediction for a row of zeros. The caller takes the centre off the sums.
extern "C" __global__ void linear_scatter(const STORED* values, const int* columns,
                                          const long long* starts, long long n, long long group,
                                          const REAL* targets, const REAL* weights,
                                          const long long* order, long long count,
                                          const double* theta, const double* offset, double* sums) {
  const Matrix matrix = {values, columns, starts, n, int(group)};
  scatter(matrix, targets, weights, order, 0, count, theta, *offset, sums);
}

// A whole epoch in one block. `sums` starts as n + 2 zeros.
extern "C" __global__ void __launch_bounds__(512, 1)
linear_scatter_epoch(const STORED* values, const int* columns, const long long* starts,
                     long long n, long long group, const REAL* center, const REAL* targets,
                     const REAL* weights, const long long* order, long long count,
                     long long batch_size, const double* gain, const double* decay,
                     double first_rate, double slowing, double* theta, double* sums) {
  __shared__ double warp_shifts[WARP];
  const Matrix matrix = {values, columns, starts, n, int(group)};
  int update = 0;
  for (int64 start = 0; start < count; start += batch_size, ++update) {
    double shift = 0;
    for (int64 column = threadIdx.x; column < n; column += blockDim.x) {
      shift = fma(double(center[column]), theta[column], shift);
    }
    shift = warp_sum(shift);
    if (lane_id() == 0) warp_shifts[threadIdx.x / WARP] = shift;
    if (threadIdx.x == 0) sums[n] = 0;
    __syncthreads();
    shift = warp_sum(lane_id() < blockDim.x / WARP ? warp_shifts[lane_id()] : 0.0);
    const int64 stop = min(start + batch_size, count);
    scatter(matrix, targets, weights, order, start, stop, theta, theta[n] - shift, sums);
    __syncthreads();
    const double rate = first_rate / (1 + slowing * update), residuals = __ldcg(sums + n);
    for (int64 column = threadIdx.x; column <= n; column += blockDim.x) {
      double sum = residuals;
      if (column < n) {
        sum = __ldcg(sums + column) - residuals * center[column];
        sums[column] = 0;
      }
      const double mean = sum / double(batch_size);
      theta[column] -= rate * (gain[column] * mean + decay[column] * theta[column]);
    }
    __syncthreads();
  }
}

// coefficients: [k][n]; products: [m][k]
extern "C" __global__ void linear_predict(const STORED* values, const int* columns,
                                          const long long* starts, long long n, long long group,
                                          long long m, const double* coefficients, long long k,
                                          double* products) {
  const Matrix matrix = {values, columns, starts, n, int(group)};
  matrix.share(0, m, [&](int64 row) {
    for (int64 target = 0; target < k; ++target) {
      const double product = matrix.dot(row, coefficients + target * n);
      if (row >= 0 && (threadIdx.x & (group - 1)) == 0) products[row * k + target] = product;
    }
  });
}

// Dense only. `lines * n` threads read memory in order, so each stays in one column.
// partials: [2][lines][n]
extern "C" __global__ void linear_column_sums(const STORED* __restrict__ values, long long m,
                                              long long n, long long lines,
                                              const double* __restrict__ weights,
                                              const double* __restrict__ anchor,
                                              double* __restrict__ partials) {
  const int64 line = thread_id() / n, column = thread_id() % n;
  if (line >= lines) return;
  const double origin = anchor[column];
  double sum = 0, squares = 0;
#pragma unroll 4
  for (int64 row = line; row < m; row += lines) {
    const double shifted = widen(values[row * n + column]) - origin;
    const double weighted = weights ? weights[row] * shifted : shifted;
    sum += weighted;
    squares = fma(weighted, shifted, squares);
  }
  partials[thread_id()] = sum;
  partials[lines * n + thread_id()] = squares;
}

extern "C" __global__ void linear_shuffle(long long key, long long m, long long* order) {
  for (int64 position = thread_id(); position < m; position += thread_count()) {
    order[position] = shuffled(uint64(key), position, m);
  }
}
