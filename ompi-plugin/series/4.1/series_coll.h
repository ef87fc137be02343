/* The coll interface of Open MPI 4.1. */
#pragma once

#include "coll/coll.h"

#define SERIES_COLL_VERSION MCA_COLL_BASE_VERSION_2_0_0

/* Whether coll/han falls back by calling the communicator's collective again: see compat/coll_han.h. */
#define SERIES_HAN_REENTERS true

/* Gives the communicator's context id. False if its ranks may each have a different one. */
static inline bool series_context_id(const ompi_communicator_t *comm, uint32_t *id)
{
    *id = comm->c_contextid;
    return true;
}

/* Whether this job may pass buffers in GPU memory. */
static inline bool series_has_devices(void)
{
    const bool *cuda = host_find("opal_cuda_support");
    return cuda && *cuda;
}
