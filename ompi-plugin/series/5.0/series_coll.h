/* The coll interface of Open MPI 5.0. */
#pragma once

#include "coll/coll.h"

#include "opal/mca/accelerator/accelerator.h"

#include <string.h>

#define SERIES_COLL_VERSION MCA_COLL_BASE_VERSION_2_4_0

/* Whether coll/han falls back by calling the communicator's collective again: see compat/coll_han.h. */
#define SERIES_HAN_REENTERS false

/* Gives the communicator's context id. True if it takes both words, as after MPI_Comm_create_from_group. */
static inline bool series_context_id(const ompi_communicator_t *comm, uint64_t id[2])
{
    bool is_extended = !OMPI_COMM_IS_GLOBAL_INDEX(comm);
    id[0] = is_extended ? comm->c_contextid.cid_base : comm->c_index, id[1] = comm->c_contextid.cid_sub.u64;
    return is_extended;
}

/* For a job that has devices. */
static inline bool series_is_on_device(const void *buffer)
{
    static const opal_accelerator_base_module_t *accelerator;
    accelerator = accelerator ? accelerator : host_need("opal_accelerator");
    return accelerator->check_addr(buffer, &(int){0}, &(uint64_t){0}) != 0;
}

/* Whether this job may pass buffers in GPU memory. */
static inline bool series_has_devices(void)
{
    const mca_base_component_t *accelerator = host_find("opal_accelerator_base_selected_component");
    return !accelerator || strcmp(accelerator->mca_component_name, "null");
}
