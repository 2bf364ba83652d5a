// Sums over a block.

// Adds the block's values to `total`, and returns the total as it was after this thread's. The
// whole block must call this.
DEVICE int64 running_total(int64 value, int64& total) {
  __shared__ int64 warp_totals[WARP];
  const int warp = threadIdx.x / WARP;
  int64 running = warp_prefix(value);
  if (lane_id() == WARP - 1) warp_totals[warp] = running;
  running += total;
  __syncthreads();
#pragma unroll 1
  for (int other = 0; other < blockDim.x / WARP; ++other) {
    if (other < warp) running += warp_totals[other];
    total += warp_totals[other];
  }
  __syncthreads();  // before the next call writes
  return running;
}
