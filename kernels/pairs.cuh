// One tree's quantised gradients and hessians, stored so that most rows are read in 8 bytes.
//
// Every 32 rows keep the 512 bytes that their float64 pairs took: first each row's two low words,
// then its high ones. Those are touched only if the top bit of the low hessian says that the row
// does not fit in two int32.

struct Pairs {
  int2* words;
  int64 n_rows;

  DEVICE Pairs(const int2* all_words, int64 tree, int64 n_rows)
      : words(const_cast<int2*>(all_words) + 2 * tree * n_rows), n_rows(n_rows) {}

  DEVICE int2& low(uint32 row) const { return words[row + (row & ~31u)]; }
  DEVICE int2& high(uint32 row) const { return (&low(row))[min(32LL, n_rows - (row & ~31u))]; }

  DEVICE longlong2 at(uint32 row) const {
    const int2 lower = low(row);
    if (lower.y >= 0) return make_longlong2(lower.x, lower.y);
    const int2 upper = high(row);
    return make_longlong2(upper.x * (1LL << 32) + uint32(lower.x),
                          upper.y * (1LL << 31) + (lower.y & 0x7fffffff));
  }

  DEVICE void store(uint32 row, longlong2 pair) const {
    const bool fits = pair.x == int(pair.x) && pair.y == int(pair.y);
    low(row) = make_int2(int(pair.x), int(uint32(pair.y) | uint32(!fits) << 31));
    if (!fits) high(row) = make_int2(int(pair.x >> 32), int(pair.y >> 31));
  }
};
