/* The pml interface of Open MPI 4.1. */
#pragma once

#include "ompi/communicator/communicator.h"

#include "btl_uct.h"
#include "common/host_symbols.h"

#define SERIES_PML_VERSION MCA_PML_BASE_VERSION_2_0_0
#define SERIES_PML_FLAGS 0

/* A communicator's number in this process. */
static inline uint32_t series_index(const ompi_communicator_t *comm)
{
    return comm->c_contextid;
}

/* Null if all of its ranks give it the same number. */
static inline struct pml_uct_context_id *series_extended_id(const ompi_communicator_t *comm, struct pml_uct_context_id *id)
{
    (void) comm, (void) id;
    return NULL;
}

/* Whether only a convertor can tell that a buffer is a GPU's, as in a build for CUDA. */
static inline bool series_converts_all(void)
{
    const bool *supports_cuda = host_find("opal_cuda_support");
    return supports_cuda && *supports_cuda;
}
