// Handlers for -fsanitize: operations that trap on the card, or whose result differs from the host's.
#include "runtime.h"

using emulator::fail;

EXPORTED void __ubsan_handle_type_mismatch_v1_abort(void*, void* address) {
    if (!address) fail(CALLER, "null pointer access");
    fail(CALLER, "misaligned access at %p", address);
}

EXPORTED void __ubsan_handle_out_of_bounds_abort() {
    fail(CALLER, "out of bounds: an index exceeds its array's declared length");
}

EXPORTED void __ubsan_handle_divrem_overflow_abort() { fail(CALLER, "integer division by zero"); }

EXPORTED void __ubsan_handle_shift_out_of_bounds_abort() {
    fail(CALLER, "shift by a negative count, or by the type's width or more");
}

EXPORTED void __ubsan_handle_float_cast_overflow_abort() {
    fail(CALLER, "cast of a float that the integer type cannot hold");
}
