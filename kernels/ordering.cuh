// Putting things in order.

constexpr uint64 SIGN_BIT = 1ULL << 63;

// Floats as integers that sort alike; gpuboost/backends/selection.py has the host's copy.
DEVICE int64 flip_negative(int64 bits) { return bits ^ ((bits >> 63) & 0x7fffffffffffffffLL); }

DEVICE int64 ordered_bits(double x) {
  return x == 0.0 ? 0 : flip_negative(__double_as_longlong(x));
}

DEVICE double residual_of(uint64 key) {
  return __longlong_as_double(flip_negative(int64(key ^ SIGN_BIT)));
}

// The first index from `start` to `stop` at which `comes_before`, true and then false, is false.
template <class Test>
DEVICE int64 partition_point(int64 start, int64 stop, Test comes_before) {
  while (start < stop) {
    const int64 middle = (start + stop) / 2;
    if (comes_before(middle)) start = middle + 1;
    else stop = middle;
  }
  return start;
}
