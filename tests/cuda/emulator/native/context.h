// Switches stacks, saving only the registers a call must preserve: ucontext would make a system call.
#pragma once

extern "C" __attribute__((visibility("hidden"))) void switch_stack(void** save, void* resume);

#if defined(__x86_64__)
asm(R"(
.pushsection .text
switch_stack:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
.popsection
)");
constexpr int FRAME_WORDS = 8, RETURN_WORD = 6;
#elif defined(__aarch64__)
asm(R"(
.pushsection .text
switch_stack:
    sub sp, sp, #160
    stp x19, x20, [sp, #0];  stp x21, x22, [sp, #16];  stp x23, x24, [sp, #32]
    stp x25, x26, [sp, #48]; stp x27, x28, [sp, #64];  stp x29, x30, [sp, #80]
    stp d8, d9, [sp, #96];   stp d10, d11, [sp, #112]; stp d12, d13, [sp, #128]
    stp d14, d15, [sp, #144]
    mov x2, sp
    str x2, [x0]
    mov sp, x1
    ldp x19, x20, [sp, #0];  ldp x21, x22, [sp, #16];  ldp x23, x24, [sp, #32]
    ldp x25, x26, [sp, #48]; ldp x27, x28, [sp, #64];  ldp x29, x30, [sp, #80]
    ldp d8, d9, [sp, #96];   ldp d10, d11, [sp, #112]; ldp d12, d13, [sp, #128]
    ldp d14, d15, [sp, #144]
    add sp, sp, #160
    ret
.popsection
)");
constexpr int FRAME_WORDS = 20, RETURN_WORD = 11;
#else
#error "the emulator runs on x86-64 and aarch64"
#endif

// A context that starts `function`, which must not return, on the 16-byte aligned `top`.
inline void* new_context(void* top, void (*function)()) {
    void** frame = static_cast<void**>(top) - FRAME_WORDS;
    frame[RETURN_WORD] = reinterpret_cast<void*>(function);
    return frame;
}
