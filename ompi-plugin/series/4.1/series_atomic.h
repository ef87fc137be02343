/* Open MPI 4.1 has only the blocking atomics, which every series has. */
#pragma once

#include "atomic/atomic.h"

static inline void series_fill_atomic(mca_atomic_base_module_t *module)
{
    (void) module;
}
