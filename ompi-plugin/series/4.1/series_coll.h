/* The coll interface of Open MPI 4.1. */
#pragma once

#include "coll/coll.h"

#define SERIES_COLL_VERSION MCA_COLL_BASE_VERSION_2_0_0

/* Whether a module must put its functions into the communicator, and take them out again. */
#define SERIES_COLL_INSTALLS_ITSELF false

/* Whether coll/han falls back by calling the communicator's collective again: see compat/coll_han.h. */
#define SERIES_HAN_REENTERS true

/* Gives the communicator's context id. True if it takes both words. */
static inline bool series_context_id(const ompi_communicator_t *comm, uint64_t id[2])
{
    id[0] = comm->c_contextid, id[1] = 0;
    return false;
}

/* Finds out how to tell a buffer in GPU memory. */
static inline void series_bind_accelerator(void)
{
    const bool *cuda = host_find("opal_cuda_support");
    host.accelerator = cuda && *cuda ? cuda : NULL;
}

/* In a job with CUDA any buffer may be, and only a convertor could tell. */
static inline bool series_is_on_device(const void *buffer)
{
    (void) buffer;
    return host.accelerator;
}
