// Sorting each query's rows by falling score, with a thread for each row.
//
// A row finds its place in a tile by counting the keys before its own, which settles most queries.
// Longer ones then merge their tiles in pairs: a row's new place is its old one plus a binary
// search in the neighbouring stretch. CuPy's sort would make the host wait.

#include "ordering.cuh"

extern "C" __global__ void gather_keys(const int64* starts, const int64* owners, int64 n_rows,
                                       const int64* rows, const double* scores, int64* keys) {
  for (int64 slot = thread_id(); slot < n_rows; slot += thread_count()) {
    keys[slot] = ~ordered_bits(scores[rows[slot]]);
  }
}

extern "C" __global__ void sort_tiles(const int64* starts, const int64* owners, int64 n_rows,
                                      const int64* keys, int64* new_keys, int64* slots) {
  for (int64 slot = thread_id(); slot < n_rows; slot += thread_count()) {
    const int64 query = owners[slot], key = keys[slot];
    const int own = int(slot - starts[query]) % TILE;
    const int64 start = slot - own;
    const int size = int(min(int64(TILE), starts[query + 1] - start));
    int before = 0;
    for (int other = 0; other < size; ++other) {
      before += other < own ? keys[start + other] <= key : keys[start + other] < key;
    }
    new_keys[start + before] = key;
    slots[start + before] = slot;
  }
}

extern "C" __global__ void merge_tiles(const int64* starts, const int64* owners, int64 n_rows,
                                       int64 width, const int64* keys, const int64* slots,
                                       int64* new_keys, int64* new_slots) {
  for (int64 place = thread_id(); place < n_rows; place += thread_count()) {
    const int64 query = owners[place], key = keys[place], end = starts[query + 1];
    const int64 start = place - ((place - starts[query]) & (2 * width - 1));
    const int64 middle = min(start + width, end), stop = min(middle + width, end);
    const int64 found =
        place < middle ? partition_point(middle, stop, [=](int64 i) { return keys[i] < key; })
                       : partition_point(start, middle, [=](int64 i) { return keys[i] <= key; });
    new_keys[place + found - middle] = key;
    new_slots[place + found - middle] = slots[place];
  }
}

extern "C" __global__ void find_ties(const int64* starts, const int64* owners, int64 n_rows,
                                     const int64* keys, int64* tie_starts, int64* tie_stops) {
  for (int64 place = thread_id(); place < n_rows; place += thread_count()) {
    const int64 first = starts[owners[place]], end = starts[owners[place] + 1], key = keys[place];
    int64 start = place, stop = place + 1;
    if (start > first && keys[start - 1] == key) {
      start = partition_point(first, start, [=](int64 i) { return keys[i] < key; });
    }
    if (stop < end && keys[stop] == key) {
      stop = partition_point(stop, end, [=](int64 i) { return keys[i] == key; });
    }
    tie_starts[place] = start;
    tie_stops[place] = stop;
  }
}
