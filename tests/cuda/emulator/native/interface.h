// What compiled kernels call in the runtime. It includes nothing, because NVRTC has no libc headers.
#pragma once

typedef decltype(sizeof(0)) size_t;
struct uint3 { unsigned x, y, z; };

namespace emulator {

typedef unsigned long long Bits;

enum class WarpOperation { sync, shuffle, shuffle_up, shuffle_down, shuffle_xor, ballot, all, match };

#pragma GCC visibility push(default)
// `const` holds because a fibre never changes identity in the middle of a kernel.
__attribute__((const)) uint3 thread_index();
__attribute__((const)) uint3 block_index();
__attribute__((const)) uint3 block_shape();
__attribute__((const)) uint3 grid_shape();

// Dynamic shared memory has a fixed address, so that it can be declared outside a function.
extern unsigned shared_memory[];
constexpr size_t DYNAMIC_SHARED_OFFSET = 16;
#define EMULATOR_DYNAMIC_SHARED ((char*)emulator::shared_memory + emulator::DYNAMIC_SHARED_OFFSET)
void* static_shared(const void* declaration, const char* name, size_t bytes, size_t alignment);


int barrier(int line, bool vote);  // Returns how many threads voted yes.
Bits warp_collective(WarpOperation operation, unsigned mask, Bits value, int operand, int width);
void fence();
void note_atomic(void* address, size_t bytes, void* site);
#pragma GCC visibility pop

}  // namespace emulator
