// Runs a grid one block at a time, with a fibre per thread.
//
// A thread runs until it must wait at a barrier or a warp operation, then hands over directly to the
// next ready one. Stacks are taken on first use, so threads that never wait all share one.
#include <cstdarg>
#include <cstdio>
#include <numeric>

#include "context.h"
#include "runtime.h"

namespace emulator {

Launch* launch;
unsigned current_thread;
alignas(64) static char stack_memory[MAX_THREADS * STACK_BYTES];
uintptr_t stacks = reinterpret_cast<uintptr_t>(stack_memory);

namespace {

struct Thread {
    void* context;  // Null until the thread starts.
    uint3 index;
};

struct Warp {
    unsigned alive, waiting;
    unsigned mask[WARP];
    int source[WARP];
    WarpOperation operation[WARP];
    Bits value[WARP], result[WARP];
    void* site[WARP];
};

Thread threads[MAX_THREADS];
Warp warps[MAX_THREADS / WARP];
unsigned thread_count, warp_count, alive_count;
unsigned ready[MAX_THREADS], ready_count;
char *free_stacks[MAX_THREADS], *newest_stack;
unsigned free_stack_count, stacks_used;
unsigned barrier_waiting;
int barrier_line, barrier_votes, barrier_result;
uint3 block;
Bits random_state;
void *host_context, *grid_context, *abandoned_context;

Bits random_bits() {
    random_state = random_state * 6364136223846793005ull + 1442695040888963407ull;
    return random_state >> 33;
}

#define FOR_EACH_LANE(lane, lanes) \
    for (unsigned rest_##lane = (lanes), lane; \
         rest_##lane && (lane = __builtin_ctz(rest_##lane), true); rest_##lane &= rest_##lane - 1)

void wake(unsigned warp, unsigned lanes) {
    Bits random = random_bits();
    unsigned step = random | 1, lane = random >> 8;
    for (int count = 0; count < WARP; ++count) {
        lane = (lane + step) % WARP;
        if (lanes >> lane & 1) ready[ready_count++] = warp * WARP + lane;
    }
}

void wake_block() {
    unsigned order[MAX_THREADS / WARP] = {};
    for (unsigned warp = 0; warp < warp_count; ++warp) {
        unsigned place = random_bits() % (warp + 1);
        order[warp] = order[place];
        order[place] = warp;
    }
    for (unsigned place = 0; place < warp_count; ++place) wake(order[place], warps[order[place]].alive);
}

char* take_stack() {
    if (free_stack_count) return free_stacks[--free_stack_count];
    ++stacks_used;
    // Staggered, or every stack's top would compete for the same cache sets.
    return stack_memory + stacks_used * STACK_BYTES - stacks_used % 128 * 320;
}

void run_threads();

void run_next(void** save) {
    if (!ready_count) {
        fail(nullptr, "deadlock: %u threads wait at __syncthreads and %u in warp operations whose "
             "masks name lanes that never join them", barrier_waiting, alive_count - barrier_waiting);
    }
    Thread& next = threads[current_thread = ready[--ready_count]];
    if (save == &next.context) return;
    if (!next.context) next.context = new_context(newest_stack = take_stack(), run_threads);
    switch_stack(save, next.context);
}

void suspend() {
    checker::leave_thread();
    run_next(&threads[current_thread].context);
}

// As on the card, threads that have exited are not waited for.
void release_barrier_if_full() {
    if (!barrier_waiting || barrier_waiting != alive_count) return;
    barrier_result = barrier_votes;
    barrier_waiting = barrier_votes = 0;
    checker::pass_barrier();
    wake_block();
}

void exchange(Warp& warp, WarpOperation operation, unsigned lanes) {
    if (operation == WarpOperation::ballot || operation == WarpOperation::all) {
        unsigned yes = 0;
        FOR_EACH_LANE(lane, lanes) yes |= warp.value[lane] << lane;
        FOR_EACH_LANE(lane, lanes) warp.result[lane] = operation == WarpOperation::all ? yes == lanes : yes;
    } else if (operation == WarpOperation::match) {
        FOR_EACH_LANE(lane, lanes) {
            unsigned equal = 0;
            FOR_EACH_LANE(other, lanes) equal |= unsigned(warp.value[other] == warp.value[lane]) << other;
            warp.result[lane] = equal;
        }
    } else {
        FOR_EACH_LANE(lane, lanes) {
            int source = warp.source[lane];
            if (!(lanes >> source & 1)) {
                fail(warp.site[lane], "bad mask: lane %u shuffles from lane %d, which has exited or "
                     "is not in the mask %#x", lane, source, warp.mask[lane]);
            }
            warp.result[lane] = warp.value[source];
        }
    }
}

void release_lanes_if_full(unsigned warp_index, unsigned waiter) {
    Warp& warp = warps[warp_index];
    unsigned mask = warp.mask[waiter], lanes = mask & warp.alive;
    if (lanes & ~warp.waiting) return;
    WarpOperation operation = warp.operation[waiter];
    FOR_EACH_LANE(lane, lanes) {
        if (warp.mask[lane] != mask || warp.operation[lane] != operation) return;
    }
    if (operation == WarpOperation::sync) checker::pass_warp_barrier(warp_index, lanes, mask == ~0u);
    else exchange(warp, operation, lanes);
    warp.waiting &= ~lanes;
    wake(warp_index, lanes);
}

void exit_thread() {
    checker::leave_thread();
    unsigned warp = current_thread / WARP;
    warps[warp].alive &= ~(1u << current_thread % WARP);
    --alive_count;
    FOR_EACH_LANE(lane, warps[warp].waiting) release_lanes_if_full(warp, lane);
    release_barrier_if_full();
}

void run_threads() {
    char* stack = newest_stack;
    for (;;) {
        launch->entry(launch->arguments);
        exit_thread();
        if (!ready_count || threads[ready[ready_count - 1]].context) break;
        current_thread = ready[--ready_count];
    }
    free_stacks[free_stack_count++] = stack;
    if (alive_count) run_next(&abandoned_context);
    else switch_stack(&abandoned_context, grid_context);
}

void run_block() {
    for (unsigned thread = 0; thread < thread_count; ++thread) threads[thread].context = nullptr;
    for (unsigned warp = 0; warp < warp_count; ++warp) {
        unsigned lanes = thread_count - warp * WARP;
        warps[warp].alive = lanes >= WARP ? ~0u : (1u << lanes) - 1;
        warps[warp].waiting = 0;
    }
    alive_count = thread_count;
    ready_count = barrier_waiting = barrier_votes = free_stack_count = stacks_used = 0;
    checker::begin_block();
    wake_block();
    run_next(&grid_context);
    checker::end_block();
}

uint3 unflatten(Bits index, uint3 shape) {
    return {unsigned(index % shape.x), unsigned(index / shape.x % shape.y),
            unsigned(index / shape.x / shape.y)};
}

void run_grid() {
    uint3 shape = launch->block;
    thread_count = shape.x * shape.y * shape.z;
    warp_count = (thread_count + WARP - 1) / WARP;
    uint3 index = {};
    for (unsigned thread = 0; thread < thread_count; ++thread) {
        threads[thread].index = index;
        if (++index.x < shape.x) continue;
        index.x = 0;
        if (++index.y == shape.y) index = {0, 0, index.z + 1};
    }
    checker::begin_launch();

    // A step coprime to the count visits every block once.
    Bits count = Bits(launch->grid.x) * launch->grid.y * launch->grid.z;
    Bits step = random_bits() % count, position = random_bits() % count;
    while (std::gcd(step, count) != 1) ++step;
    for (Bits done = 0; done < count; ++done) {
        position = (position + step) % count;
        block = unflatten(position, launch->grid);
        run_block();
    }
    checker::end_launch();
    switch_stack(&abandoned_context, host_context);
}

int source_lane(WarpOperation operation, int lane, int operand, int width) {
    int first = lane & -width, last = first + width - 1;
    operand &= WARP - 1;
    switch (operation) {
        case WarpOperation::shuffle: return first + (operand & (width - 1));
        case WarpOperation::shuffle_up: return lane - operand >= first ? lane - operand : lane;
        case WarpOperation::shuffle_down: return lane + operand <= last ? lane + operand : lane;
        case WarpOperation::shuffle_xor: return (lane ^ operand) <= last ? lane ^ operand : lane;
        default: return lane;
    }
}

}  // namespace

uint3 thread_index() { return threads[current_thread].index; }
uint3 block_index() { return block; }
uint3 block_shape() { return launch->block; }
uint3 grid_shape() { return launch->grid; }

int barrier(int line, bool vote) {
    if (barrier_waiting && line != barrier_line) {
        fail(CALLER, "divergent barrier: threads wait at __syncthreads on lines %d and %d",
             barrier_line, line);
    }
    barrier_line = line;
    barrier_votes += vote;
    ++barrier_waiting;
    release_barrier_if_full();
    suspend();
    return barrier_result;
}

Bits warp_collective(WarpOperation operation, unsigned mask, Bits value, int operand, int width) {
    unsigned lane = current_thread % WARP;
    Warp& warp = warps[current_thread / WARP];
    if (!(mask >> lane & 1)) fail(CALLER, "bad mask: %#x leaves out the calling lane %u", mask, lane);
    if (width < 1 || width > WARP || (width & (width - 1))) fail(CALLER, "bad shuffle width %d", width);
    warp.mask[lane] = mask;
    warp.operation[lane] = operation;
    warp.value[lane] = value;
    warp.source[lane] = source_lane(operation, lane, operand, width);
    warp.site[lane] = CALLER;
    warp.waiting |= 1u << lane;
    release_lanes_if_full(current_thread / WARP, lane);
    suspend();
    return warp.result[lane];
}

void fail(void* site, const char* format, ...) {
    char cause[400];
    va_list values;
    va_start(values, format);
    vsnprintf(cause, sizeof cause, format, values);
    va_end(values);
    const char* layout = site ? "%s (block %u,%u,%u, thread %u)" : "%s";
    snprintf(launch->fault, sizeof launch->fault, layout, cause, block.x, block.y, block.z, current_thread);
    launch->fault_site = site;
    switch_stack(&abandoned_context, host_context);
    __builtin_unreachable();
}

// The grid has a stack of its own so that `fail` can abandon it from anywhere.
EXPORTED void run_launch(Launch* request) {
    alignas(16) static char grid_stack[STACK_BYTES];
    launch = request;
    random_state = request->seed * 0x9e3779b97f4a7c15ull;
    switch_stack(&host_context, new_context(grid_stack + STACK_BYTES, run_grid));
}

}  // namespace emulator
