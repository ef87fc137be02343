/* Open MPI 6.0 adds a slot for shmem_atomic_set. */
#pragma once

#define series_fill_atomic fill_non_blocking
#include "series/5.0/series_atomic.h"
#undef series_fill_atomic

static int do_set(shmem_ctx_t context, void *target, OPERAND) FORWARD(NULL, SWAP, 0, true)

static inline void series_fill_atomic(mca_atomic_base_module_t *module)
{
    fill_non_blocking(module);
    module->atomic_set = do_set;
}
