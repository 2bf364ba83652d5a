// Sorting a tile of rows into two lists with one global atomic for each list.

constexpr int TILE_THREADS = 256;
constexpr int TILE_WARPS = TILE_THREADS / WARP;
constexpr int ITEMS = 8;  // per thread
constexpr int TILE = TILE_THREADS * ITEMS;

// Each warp takes a run of the tile, so neighbouring rows stay neighbours.
DEVICE int place_in_tile(int item) { return (threadIdx.x / WARP * ITEMS + item) * WARP + lane_id(); }

// How many lower lanes voted yes.
DEVICE int votes_before(uint32 votes) { return __popc(votes & ((1u << lane_id()) - 1)); }

// Takes each warp's count for two lists and adds the block's to their counters, of which the
// second may be null. Returns where the warp's items start. The whole block must call this.
DEVICE int2 reserve(int2 counts, int* first_counter, int* second_counter) {
  __shared__ int starts[2][TILE_WARPS];
  const int warp = threadIdx.x / WARP;
  if (lane_id() == 0) starts[0][warp] = counts.x, starts[1][warp] = counts.y;
  __syncthreads();
  if (threadIdx.x == 0 || (threadIdx.x == 1 && second_counter)) {
    int* const list = starts[threadIdx.x];
    int total = 0;
    for (int other = 0; other < TILE_WARPS; ++other) total += list[other];
    int next = atomicAdd(threadIdx.x ? second_counter : first_counter, total);
    for (int other = 0; other < TILE_WARPS; ++other) {
      const int count = list[other];
      list[other] = next;
      next += count;
    }
  }
  __syncthreads();
  const int2 reserved = make_int2(starts[0][warp], starts[1][warp]);
  __syncwarp();  // before lane 0 writes the next tile's counts
  return reserved;
}
