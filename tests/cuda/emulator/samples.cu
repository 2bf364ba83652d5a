// Small kernels that test the emulator. Most take `faulty`, which switches one mistake on.

#ifndef SCALE
#define SCALE 1
#endif

constexpr unsigned ALL_LANES = 0xffffffffu;
extern __shared__ __align__(16) int dynamic_cells[];
__constant__ int PRIMES[4] = {2, 3, 5, 7};

template <typename T>
__device__ __forceinline__ T warp_sum(T value) {
    for (int offset = 16; offset; offset /= 2) value += __shfl_xor_sync(ALL_LANES, value, offset);
    return value;
}

extern "C" __global__ void __launch_bounds__(256, 2)
scale(const double* __restrict__ values, double* __restrict__ out, int count) {
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < count) out[index] = values ? SCALE * values[index] : PRIMES[index % 4];
}

extern "C" __global__ void reverse(int* values, bool faulty) {
    __shared__ int cells[1024], unused[2];
    cells[threadIdx.x] = 0;
    __syncthreads();
    cells[threadIdx.x] = values[threadIdx.x];
    if (!faulty) __syncthreads();
    values[threadIdx.x] = cells[blockDim.x - 1 - threadIdx.x];
}

extern "C" __global__ void swap_neighbours(int* values, unsigned half, bool faulty) {
    int value = values[threadIdx.x ^ 1];
    if (!faulty) __syncwarp(half << (threadIdx.x & 16));
    values[threadIdx.x] = value;
}

// `fault`: 1 drops the shared atomic, 2 the global one, 3 the clearing.
extern "C" __global__ void histogram(const unsigned char* bins, int count, int* counts, int fault) {
    for (int bin = threadIdx.x; bin < 256 && fault != 3; bin += blockDim.x) dynamic_cells[bin] = 0;
    __syncthreads();
    for (int row = blockIdx.x * blockDim.x + threadIdx.x; row < count; row += gridDim.x * blockDim.x) {
        if (fault == 1) dynamic_cells[bins[row]] += 1;
        else atomicAdd(&dynamic_cells[bins[row]], 1);
    }
    __syncthreads();
    for (int bin = threadIdx.x; bin < 256; bin += blockDim.x) {
        if (fault == 2) counts[bin] += dynamic_cells[bin];
        else atomicAdd(&counts[bin], dynamic_cells[bin]);
    }
}

// The last block to finish adds up every block's partial sum.
extern "C" __global__ void total(long long* partial, unsigned* finished, long long* out, bool faulty) {
    long long sum = warp_sum((long long)threadIdx.x << 32);
    if (threadIdx.x) return;
    partial[blockIdx.x] = sum;
    if (!faulty) __threadfence();
    if (atomicAdd(finished, 1u) != gridDim.x - 1) return;
    for (unsigned block = 0; block < gridDim.x; ++block) *out += partial[block];
}

extern "C" __global__ void store(int* out, int step) { *out = step * threadIdx.x; }

extern "C" __global__ void store_shared(int index) {
    extern __shared__ int cells[];
    cells[index] = 1;
}

extern "C" __global__ void load_wide(const unsigned char* bytes, uint4* out) {
    *out = *reinterpret_cast<const uint4*>(bytes);
}

extern "C" __global__ void warp_operations(long long* out) {
    int lane = threadIdx.x;
    out += lane;
    out[0] = __shfl_sync(ALL_LANES, lane, 11, 8);
    out[32] = __shfl_up_sync(ALL_LANES, (double)lane, 3, 16);
    out[64] = __shfl_down_sync(ALL_LANES, (long long)lane << 40, 3, 16) >> 40;
    out[96] = __shfl_xor_sync(ALL_LANES, (float)lane, 5);
    out[128] = __ballot_sync(ALL_LANES, lane % 4 == 0);
    out[160] = __match_any_sync(ALL_LANES, lane / 8);
    unsigned half = 0xffffu << (lane & 16);
    out[192] = __any_sync(half, lane == 3) + 2 * __all_sync(half, lane > 3);
}

extern "C" __global__ void shuffle(unsigned mask, int callers, int source) {
    if (threadIdx.x < callers) __shfl_sync(mask, 1, source);
    __syncthreads();
}

extern "C" __global__ void divergent_barrier(int* out) {
    if (threadIdx.x < 32) {
        __syncthreads();
    } else {
        __syncthreads();
    }
}

extern "C" __global__ void spin(volatile int* flag) {
    while (!*flag) {}
}

extern "C" __global__ void arrival_order(int* next, int* order) {
    order[atomicAdd(next, 1)] = blockIdx.x * blockDim.x + threadIdx.x;
}

extern "C" __global__ void strided_atomics(int stride) {
    __shared__ int cells[1024];
    cells[threadIdx.x * stride] = 0;
    for (int turn = 0; turn < 3; ++turn) atomicAdd(&cells[threadIdx.x * stride], 1);
}

extern "C" __global__ void subnormals(float narrow, double wide, bool* positive) {
    positive[0] = narrow > 0;
    positive[1] = wide > 0;
}

#ifdef SIGNED_ATOMIC
extern "C" __global__ void signed_atomic(long long* sum) { atomicAdd(sum, 1ll); }
#endif

#ifdef SPILLING
extern "C" __global__ void __launch_bounds__(1024) spilling(volatile double* values) {
    double held[64];
#pragma unroll
    for (int index = 0; index < 64; ++index) held[index] = values[index];
#pragma unroll
    for (int index = 0; index < 64; ++index) values[63 - index] = held[index];
}
#endif
