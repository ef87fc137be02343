/* The pml interface of Open MPI 5.0. */
#pragma once

#include "ompi/communicator/communicator.h"

#include "btl_uct.h"
#include "common/host_symbols.h"

#define SERIES_PML_VERSION MCA_PML_BASE_VERSION_2_1_0
#define SERIES_PML_FLAGS MCA_PML_BASE_FLAG_SUPPORTS_EXT_CID

/* A communicator's number in this process. */
static inline uint32_t series_index(const ompi_communicator_t *comm)
{
    return comm->c_index;
}

/* Null if all of its ranks give it the same number, as they do unless it is from MPI_Comm_create_from_group. */
static inline struct pml_uct_context_id *series_extended_id(const ompi_communicator_t *comm, struct pml_uct_context_id *id)
{
    *id = (struct pml_uct_context_id){.base = comm->c_contextid.cid_base, .sub = comm->c_contextid.cid_sub.u64};
    return OMPI_COMM_IS_GLOBAL_INDEX(comm) ? NULL : id;
}

/* Whether only a convertor can tell that a buffer is a GPU's. */
static inline bool series_converts_all(void)
{
    return false;
}
