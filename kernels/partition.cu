// Moves the rows of every node that was just split to the other row list: left rows fill the
// node's stretch from its start and right rows from its end. Tiles land in whatever order they
// finish, which integer sums cannot notice, so one pass is enough. blockIdx.y is the tree.

#include "bins.cuh"
#include "tiles.cuh"

extern "C" __global__ void __launch_bounds__(TILE_THREADS) partition(
    BINS_PARAMETERS, const Rules* rules, const Tree* trees, Node* nodes, const Route* routes,
    const uint32* sets, const int64* tile_starts, uint32* rows) {
  const Bins bins{BINS_ARGUMENTS};
  const Tree& tree = trees[blockIdx.y];
  const int64 root = int64(blockIdx.y) * (2 * rules->max_pairs - 1);
  nodes += root, routes += root;
  tile_starts += int64(blockIdx.y) * (rules->max_pairs + 1);
  rows += blockIdx.y * n_rows * 2;
  const int n_new = tree.n_pairs - tree.first_pair;

  for (int64 tile = blockIdx.x; tile < tile_starts[n_new]; tile += gridDim.x) {
    const int number = owner_of(tile_starts, n_new, tile);
    const int index = nodes[2 * (tree.first_pair + number)].parent;
    Node& node = nodes[index];
    const Route route = load_route(routes + index);
    const int start = node.start, stop = node.stop, list = node.depth % 2;
    const int64 first = start + (tile - tile_starts[number]) * TILE;
    const uint32* source = rows + list * n_rows + first;
    const bool is_listed = index > 0 || !rules->every_row;
    const int size = int(min(int64(TILE), stop - first));

    // Separate loops, so that all of a thread's loads of one kind are in flight together.
    uint32 moved[ITEMS], found[ITEMS], to_left[ITEMS], to_right[ITEMS];
#pragma unroll
    for (int item = 0; item < ITEMS; ++item) {
      const int place = min(place_in_tile(item), size - 1);
      moved[item] = is_listed ? source[place] : uint32(first) + place;
    }
#pragma unroll
    for (int item = 0; item < ITEMS; ++item) found[item] = bins.at(moved[item], route.feature);
    int2 counts = make_int2(0, 0);
#pragma unroll
    for (int item = 0; item < ITEMS; ++item) {
      const bool present = place_in_tile(item) < size, right = goes_right(route, found[item], sets);
      to_left[item] = __ballot_sync(ALL_LANES, present && !right);
      to_right[item] = __ballot_sync(ALL_LANES, present && right);
      counts.x += __popc(to_left[item]), counts.y += __popc(to_right[item]);
    }

    int2 next = reserve(counts, &node.rows_left, &node.rows_right);
    uint32* target = rows + (1 - list) * n_rows;
#pragma unroll
    for (int item = 0; item < ITEMS; ++item) {
      if (to_left[item] >> lane_id() & 1) {
        target[start + next.x + votes_before(to_left[item])] = moved[item];
      } else if (to_right[item] >> lane_id() & 1) {
        target[stop - 1 - next.y - votes_before(to_right[item])] = moved[item];
      }
      next.x += __popc(to_left[item]), next.y += __popc(to_right[item]);
    }
  }
}
