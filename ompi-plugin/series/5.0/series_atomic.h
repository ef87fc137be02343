/* The non-blocking atomics that Open MPI 5.0 adds for OpenSHMEM 1.5. */
#pragma once

#include "atomic/atomic.h"

#define UNUSED __attribute__((unused))
#define NON_BLOCKING(slot, op)                                                                     \
    static int do_##slot##_nb(shmem_ctx_t context, void *old, void *target, UNUSED void *spare, OPERAND) FORWARD(old, op, 0, false)

FETCHING_SLOTS(NON_BLOCKING)
static int do_cswap_nb(shmem_ctx_t context, void *old, void *target, UNUSED uint64_t *spare, uint64_t expected, OPERAND)
    FORWARD(old, COMPARE_SWAP, expected, false)

static inline void series_fill_atomic(mca_atomic_base_module_t *module)
{
#define FILL_NON_BLOCKING(slot, op) module->atomic_##slot##_nb = do_##slot##_nb;
    FETCHING_SLOTS(FILL_NON_BLOCKING) FILL_NON_BLOCKING(cswap, )
}
