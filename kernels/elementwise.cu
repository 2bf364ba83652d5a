// One traced `formula` over every margin: an objective's derivatives, a link or a metric's loss.

constexpr int THREADS = 256;

DEVICE void store(double* out, int64 index, double result, double weight) {
  out[index] = result * weight;
}

DEVICE void store(double* out, int64 index, double2 result, double weight) {
  reinterpret_cast<double2*>(out)[index] = make_double2(result.x * weight, result.y * weight);
}

extern "C" __global__ void __launch_bounds__(THREADS, 4) evaluate(
    const double* margins, const double* offsets, const double* targets, const double* parameters,
    const double* weights, double* out, int64 n_outputs, int64 n_rows, int64 target_stride) {
  for (int64 output = blockIdx.y; output < n_outputs; output += gridDim.y) {
#pragma unroll 1  // copies of a long formula would spill
    for (int64 row = thread_id(); row < n_rows; row += thread_count()) {
      const int64 index = output * n_rows + row;
      const double margin = offsets ? margins[index] - offsets[row] : margins[index];
      const double target = targets[output * target_stride + row];
      store(out, index, formula(margin, target, parameters[output]), weights ? weights[row] : 1.0);
    }
  }
}
