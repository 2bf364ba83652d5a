// Owns shared memory, and checks accesses for bounds, initialisation and races.
//
// Kernels built with -fsanitize=thread report each access to the hooks at the end of this file. Every
// 4-byte word remembers one write and one read, stamped with a clock that ticks at each launch,
// block and barrier. Two accesses race when no such tick orders them, whatever order they ran in.
// The clock never goes back, so stale records need no clearing.
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <unordered_set>
#include <vector>

#include "bank_conflicts.h"
#include "runtime.h"

namespace emulator {

constexpr size_t SHARED_BYTES = 320 * 1024;
alignas(256) unsigned shared_memory[SHARED_BYTES / 4];

namespace {

struct Record {
    Bits bytes : 4, atomic : 1, thread : 10, clock : 49;
};
struct Word { Record write, read; };

struct Region {
    uintptr_t begin, bytes;
    const char* name;
    bool writable, shared;
    Word* words;  // Null where nothing can race.
    const void* declaration;
};

// A write that races with another write is harmless if it stores the same value.
struct Overwrite {
    uintptr_t address;
    size_t bytes;
    uint32_t before;
    const Region* region;
    Record earlier;
    void* site;
};

enum class Access { read, write, atomic };

constexpr size_t SHARED_GUARD = 256, MAX_STATIC_SHARED = 48 * 1024;
constexpr size_t MAX_REGIONS = 640, RECENT_SITES = 1024;
constexpr Bits MAX_POLLS = 20'000'000;

Word shared_words[SHARED_BYTES / 4];
size_t shared_used, static_bytes;
Word* global_words;
size_t global_word_capacity;

Region regions[MAX_REGIONS];
size_t region_count, first_shared_region;
const Region no_region = {};
const Region* region_by_site[RECENT_SITES];
std::vector<Overwrite> overwrites;
BankConflicts bank_conflicts;
std::unordered_set<uintptr_t> sectors_read, sectors_written;  // since the block's last barrier

Bits now, launch_start, block_start, last_barrier, last_fence, acquired_fence, polls;
Bits last_warp_barrier[MAX_THREADS / WARP], last_barrier_with_lane[MAX_THREADS][WARP];

uintptr_t shared_base() { return reinterpret_cast<uintptr_t>(shared_memory); }

bool is_poison(uintptr_t begin, uintptr_t end) {
    uint32_t poison = launch->poison;
    for (; begin < end && begin % 4; ++begin) {
        if (*reinterpret_cast<uint8_t*>(begin) != uint8_t(poison >> begin % 4 * 8)) return false;
    }
    for (; begin + 4 <= end; begin += 4) {
        if (*reinterpret_cast<uint32_t*>(begin) != poison) return false;
    }
    return true;
}

// Each array gets the alignment it asks for and no more, and poison in and after it.
void* add_shared(const void* declaration, const char* name, size_t bytes, size_t alignment) {
    size_t offset = shared_used + alignment % SHARED_GUARD;
    size_t end = (offset + bytes + 2 * SHARED_GUARD - 1) / SHARED_GUARD * SHARED_GUARD;
    if (end > SHARED_BYTES) fail(nullptr, "too many shared arrays for the emulator");
    std::fill(shared_memory + shared_used / 4, shared_memory + end / 4, uint32_t(launch->poison));
    shared_used = end;
    Word* words = shared_words + offset / 4;
    regions[region_count++] = {shared_base() + offset, bytes, name, true, true, words, declaration};
    return reinterpret_cast<void*>(shared_base() + offset);
}

bool contains(const Region& region, uintptr_t address, size_t bytes) {
    return address >= region.begin && address - region.begin + bytes <= region.bytes;
}

__attribute__((noinline)) const Region* find_region(uintptr_t address, size_t bytes, void* site) {
    auto distance = [&](const Region& region) {
        return address < region.begin ? region.begin - address : address - region.begin - region.bytes + bytes;
    };
    const Region* nearest = regions;
    for (const Region* region = regions; region < regions + region_count; ++region) {
        if (contains(*region, address, bytes)) return region;
        if (distance(*region) < distance(*nearest)) nearest = region;
    }
    fail(site, "out of bounds: %zu bytes at offset %ld of '%s', which has %zu bytes", bytes,
         long(address - nearest->begin), nearest->name, nearest->bytes);
}

inline bool ordered_before(Record earlier, bool shared) {
    if (earlier.clock < launch_start) return true;
    if (earlier.clock < block_start) return shared || earlier.clock < acquired_fence;
    if (earlier.clock < last_barrier || earlier.thread == current_thread) return true;
    if (earlier.clock < acquired_fence) return true;
    return earlier.thread / WARP == current_thread / WARP &&
           (earlier.clock < last_warp_barrier[current_thread / WARP] ||
            earlier.clock < last_barrier_with_lane[current_thread][earlier.thread % WARP]);
}

[[noreturn]] void fail_race(const Region& region, uintptr_t address, const char* action, Record earlier,
                            const char* earlier_action, void* site) {
    fail(site, "race: %s byte %zu of '%s', which thread %u of %s block %s with no barrier between",
         action, address - region.begin, region.name, unsigned(earlier.thread),
         earlier.clock < block_start ? "another" : "this",
         earlier.atomic ? "updated atomically" : earlier_action);
}

template <Access access>
inline void check_word(const Region& region, uintptr_t address, size_t bytes, void* site) {
    Word& word = region.words[address / 4 - region.begin / 4];
    Record record = {((1u << bytes) - 1) << address % 4, access == Access::atomic, current_thread, now};
    auto races = [&](Record earlier) {
        return (earlier.bytes & record.bytes) && !(earlier.atomic && record.atomic) &&
               !ordered_before(earlier, region.shared);
    };
    const char* action = access == Access::read ? "reads" : access == Access::write ? "writes" : "updates";
    if (races(word.write)) {
        if (access != Access::write || word.write.atomic) {
            fail_race(region, address, action, word.write, "wrote", site);
        }
        overwrites.push_back({address, bytes, 0, &region, word.write, site});
        memcpy(&overwrites.back().before, reinterpret_cast<void*>(address), bytes);
    }
    if (access == Access::read) {
        // Another thread's concurrent read is kept: it is the one this thread's write would race with.
        if (!races(word.read)) word.read = record;
    } else {
        if (races(word.read)) fail_race(region, address, action, word.read, "read", site);
        word.write = record;
    }
}

// Only the start of an access counts, so that copying a struct with padding is no fault.
inline bool is_uninitialised(const Region& region, uintptr_t address, size_t bytes) {
    if (region.shared) return region.words[address / 4 - region.begin / 4].write.clock < block_start;
    return bytes >= 4 && address % 4 == 0 && is_poison(address, address + std::min<size_t>(bytes, 8));
}

// A sector that is written before it is read is taken to be in the cache.
void count_sectors(Access access, uintptr_t address, size_t bytes) {
    for (uintptr_t sector = address / 32; sector <= (address + bytes - 1) / 32; ++sector) {
        launch->sectors += sectors_read.insert(sector).second && access != Access::write;
        if (access != Access::read) launch->sectors += sectors_written.insert(sector).second;
    }
}

void forget_sectors() {
    if (launch->count_sectors) sectors_read.clear(), sectors_written.clear();
}

template <Access access>
__attribute__((always_inline)) inline void check(void* pointer, size_t bytes, void* site, bool loads) {
    uintptr_t address = reinterpret_cast<uintptr_t>(pointer);
    if (address - stacks < MAX_THREADS * STACK_BYTES) return;
    const Region*& cached = region_by_site[reinterpret_cast<uintptr_t>(site) / 4 % RECENT_SITES];
    if (!contains(*cached, address, bytes)) cached = find_region(address, bytes, site);
    const Region& region = *cached;
    if (loads && launch->check_uninitialised && is_uninitialised(region, address, bytes)) {
        fail(site, "uninitialised read: byte %zu of '%s'", address - region.begin, region.name);
    }
    if (access == Access::write && !region.writable) fail(site, "write to const '%s'", region.name);
    if (launch->count_sectors && !region.shared && region.begin != launch->image_begin) {
        count_sectors(access, address, bytes);
    }
    if (!region.words) return;
    for (uintptr_t end = address + bytes; address < end; address = address / 4 * 4 + 4) {
        check_word<access>(region, address, std::min(end - address, 4 - address % 4), site);
    }
}

// Atomics and volatile accesses are how a thread learns of another's __threadfence.
void synchronising_access(void* address, size_t bytes, void* site, bool loads) {
    if (++polls > MAX_POLLS) fail(site, "deadlock: a thread spins, waiting for another");
    acquired_fence = last_fence;
    if (launch->check_accesses) check<Access::atomic>(address, bytes, site, loads);
}

// Overlapping arguments become one region, so that they share their records.
void add_buffers() {
    for (const Buffer* buffer = launch->buffers; buffer < launch->buffers + launch->buffer_count; ++buffer) {
        regions[region_count++] = {buffer->begin, buffer->bytes, buffer->name, bool(buffer->writable)};
    }
    std::sort(regions, regions + region_count, [](auto& a, auto& b) { return a.begin < b.begin; });
    size_t kept = 0;
    for (size_t index = 0; index < region_count; ++index) {
        Region next = regions[index];
        if (kept && next.begin < regions[kept - 1].begin + regions[kept - 1].bytes) {
            Region& last = regions[kept - 1];
            last.bytes = std::max(last.bytes, next.begin + next.bytes - last.begin);
            last.writable |= next.writable;
        } else {
            regions[kept++] = next;
        }
    }
    region_count = kept;
}

void assign_words() {
    auto word_count = [](const Region& region) { return region.writable ? region.bytes / 4 + 2 : 0; };
    size_t needed = 0;
    for (size_t index = 0; index < region_count; ++index) needed += word_count(regions[index]);
    if (needed > global_word_capacity) {
        free(global_words);
        global_words = static_cast<Word*>(calloc(needed, sizeof(Word)));
        global_word_capacity = global_words ? needed : 0;
        if (!global_words) fail(nullptr, "the arguments are too large to check for races");
    }
    Word* next = global_words;
    for (Region* region = regions; region < regions + region_count; next += word_count(*region++)) {
        if (region->writable) region->words = next;
    }
}

}  // namespace

void checker::begin_launch() {
    launch_start = ++now;
    region_count = 0;
    overwrites.clear();
    add_buffers();
    if (launch->check_accesses) assign_words();
    regions[region_count++] = {launch->image_begin, launch->image_end - launch->image_begin, "constants"};
    first_shared_region = region_count;
}

void checker::begin_block() {
    block_start = last_barrier = ++now;
    acquired_fence = polls = shared_used = static_bytes = 0;
    region_count = first_shared_region;
    std::fill_n(region_by_site, RECENT_SITES, &no_region);
    add_shared(nullptr, "dynamic shared memory", launch->dynamic_bytes, DYNAMIC_SHARED_OFFSET);
    forget_sectors();
    bank_conflicts.restart();
}

void checker::leave_thread() {
    polls = 0;
    if (overwrites.empty()) return;
    for (const Overwrite& write : overwrites) {
        if (memcmp(&write.before, reinterpret_cast<void*>(write.address), write.bytes)) {
            fail_race(*write.region, write.address, "writes", write.earlier, "wrote", write.site);
        }
    }
    overwrites.clear();
}

void checker::pass_barrier() {
    last_barrier = ++now;
    forget_sectors();
    bank_conflicts.restart();
}

void checker::pass_warp_barrier(unsigned warp, unsigned lanes, bool whole_warp) {
    ++now;
    if (whole_warp) {
        last_warp_barrier[warp] = now;
        return;
    }
    for (int lane = 0; lane < WARP; ++lane) {
        if (!(lanes >> lane & 1)) continue;
        for (int other = 0; other < WARP; ++other) {
            if (lanes >> other & 1) last_barrier_with_lane[warp * WARP + lane][other] = now;
        }
    }
}

void checker::end_block() {
    for (const Region* region = regions + first_shared_region; region < regions + region_count; ++region) {
        uintptr_t end = region->begin + region->bytes;
        if (!is_poison(end, end + SHARED_GUARD)) {
            fail(nullptr, "out of bounds: the guard after '%s' was overwritten", region->name);
        }
    }
}

void checker::end_launch() {
    for (const Buffer* buffer = launch->buffers; buffer < launch->buffers + launch->buffer_count; ++buffer) {
        uintptr_t begin = buffer->allocation, end = begin + buffer->allocation_bytes;
        if (!is_poison(begin - launch->guard_bytes, begin) || !is_poison(end, end + launch->guard_bytes)) {
            fail(nullptr, "out of bounds: the guard around '%s' was overwritten", buffer->name);
        }
    }
}

void* static_shared(const void* declaration, const char* name, size_t bytes, size_t alignment) {
    for (const Region* region = regions + first_shared_region; region < regions + region_count; ++region) {
        if (region->declaration == declaration) return reinterpret_cast<void*>(region->begin);
    }
    static_bytes += bytes;
    if (static_bytes > MAX_STATIC_SHARED || static_bytes + launch->dynamic_bytes > launch->shared_limit) {
        fail(CALLER, "too much shared memory: %zu static and %llu dynamic bytes", static_bytes,
             launch->dynamic_bytes);
    }
    return add_shared(declaration, name, bytes, alignment);
}

void fence() { last_fence = ++now; }

void note_atomic(void* pointer, size_t bytes, void* site) {
    uintptr_t address = reinterpret_cast<uintptr_t>(pointer);
    if (!address || address % bytes) fail(site, "misaligned or null address in an atomic");
    if (address - stacks < MAX_THREADS * STACK_BYTES) fail(site, "atomic on a local variable");
    synchronising_access(pointer, bytes, site, true);
    if (address - shared_base() < SHARED_BYTES) {
        ++launch->shared_atomics;
        launch->bank_conflicts += bank_conflicts.adds_a_pass(site, current_thread, address);
    }
}

#define HOOKS(bytes)                                                                                      \
    EXPORTED void __tsan_read##bytes(void* at) { check<Access::read>(at, bytes, CALLER, true); }          \
    EXPORTED void __tsan_write##bytes(void* at) { check<Access::write>(at, bytes, CALLER, false); }       \
    EXPORTED void __tsan_volatile_read##bytes(void* at) { synchronising_access(at, bytes, CALLER, true); } \
    EXPORTED void __tsan_volatile_write##bytes(void* at) { synchronising_access(at, bytes, CALLER, false); }
HOOKS(1)
HOOKS(2)
HOOKS(4)
HOOKS(8)
HOOKS(16)
EXPORTED void __tsan_read_range(void* at, size_t bytes) { check<Access::read>(at, bytes, CALLER, true); }
EXPORTED void __tsan_write_range(void* at, size_t bytes) { check<Access::write>(at, bytes, CALLER, false); }
EXPORTED void __tsan_init() {}

}  // namespace emulator
