// State that the scheduler, the memory checker and the fault handlers share.
#pragma once
#include <cstdint>

#include "interface.h"

#define EXPORTED extern "C" __attribute__((visibility("default")))
#define CALLER __builtin_return_address(0)

namespace emulator {

constexpr int WARP = 32;
constexpr int MAX_THREADS = 1024;
constexpr size_t STACK_BYTES = 128 * 1024;

// One array argument: the view that was passed, and the guarded allocation around it.
struct Buffer {
    uintptr_t begin, bytes, allocation, allocation_bytes, writable;
    const char* name;
};

// Mirrored by `Launch` in binary.py.
struct Launch {
    void (*entry)(const Bits*);
    const Bits* arguments;
    const Buffer* buffers;
    Bits buffer_count, image_begin, image_end;
    Bits dynamic_bytes, shared_limit, guard_bytes, poison, seed, check_accesses, check_uninitialised, count_sectors;
    uint3 grid, block;
    Bits shared_atomics, bank_conflicts, sectors;
    void* fault_site;
    char fault[512];
};

extern Launch* launch;
extern unsigned current_thread;
extern uintptr_t stacks;

// Ends the launch. `site` is the kernel's instruction at fault, or null if no one thread is.
[[noreturn]] __attribute__((format(printf, 2, 3), cold)) void fail(void* site, const char* format, ...);

namespace checker {
void begin_launch();
void begin_block();
void leave_thread();
void pass_barrier();
void pass_warp_barrier(unsigned warp, unsigned lanes, bool whole_warp);
void end_block();
void end_launch();
}  // namespace checker

}  // namespace emulator
