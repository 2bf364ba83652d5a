// Counts the extra passes that shared atomics need because lanes of a warp meet in one bank.
//
// Fibres do not run in lockstep, so the n-th time each lane reaches an instruction since the last
// barrier is taken as one request. That is exact unless lanes skip turns of a loop.
#pragma once
#include <vector>

#include "runtime.h"

namespace emulator {

class BankConflicts {
    static constexpr int BANKS = 32;

    struct Request { uint8_t lanes_in_bank[BANKS], passes; };
    struct Instruction {
        void* site;
        unsigned visits[WARP];
        std::vector<Request> requests;
    };
    std::vector<Instruction> instructions[MAX_THREADS / WARP];

    Instruction& find(void* site, unsigned warp) {
        for (Instruction& instruction : instructions[warp]) {
            if (instruction.site == site) return instruction;
        }
        return instructions[warp].emplace_back(Instruction{site});
    }

public:
    void restart() {
        for (auto& of_warp : instructions) of_warp.clear();
    }

    bool adds_a_pass(void* site, unsigned thread, uintptr_t address) {
        Instruction& instruction = find(site, thread / WARP);
        unsigned visit = instruction.visits[thread % WARP]++;
        if (visit == instruction.requests.size()) instruction.requests.push_back({{}, 1});
        Request& request = instruction.requests[visit];
        if (++request.lanes_in_bank[address / 4 % BANKS] <= request.passes) return false;
        ++request.passes;
        return true;
    }
};

}  // namespace emulator
