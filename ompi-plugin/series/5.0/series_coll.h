/* The coll interface of Open MPI 5.0. */
#pragma once

#include "coll/coll.h"

#include <string.h>

#define SERIES_COLL_VERSION MCA_COLL_BASE_VERSION_2_4_0

/* Whether coll/han falls back by calling the communicator's collective again: see compat/coll_han.h. */
#define SERIES_HAN_REENTERS false

/* Gives the communicator's context id. False if its ranks may each have a different one, as after
 * MPI_Comm_create_from_group. */
static inline bool series_context_id(const ompi_communicator_t *comm, uint32_t *id)
{
    *id = comm->c_index;
    return OMPI_COMM_IS_GLOBAL_INDEX(comm);
}

/* Whether this job may pass buffers in GPU memory. */
static inline bool series_has_devices(void)
{
    const mca_base_component_t *accelerator = host_find("opal_accelerator_base_selected_component");
    return !accelerator || strcmp(accelerator->mca_component_name, "null");
}
