/* Open MPI 4.1 implements OpenSHMEM 1.4, whose spml functions every series has. */
#pragma once

#include "spml/spml.h"

static inline void series_fill_spml(mca_spml_base_module_t *module)
{
    (void) module;
}

/* It has no teams. */
static inline void series_see_segment(sshmem_mkey_t *key)
{
    (void) key;
}

static inline void series_forget_context(shmem_ctx_t context)
{
    (void) context;
}

static inline void series_end_teams(void)
{
}
