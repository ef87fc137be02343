/* The part of the coll interface that later series share. */
#pragma once

#include "coll/coll.h"

#include "opal/mca/accelerator/accelerator.h"

#include <string.h>

/* Whether coll/han falls back by calling the communicator's collective again: see compat/coll_han.h. */
#define SERIES_HAN_REENTERS false

/* Gives the communicator's context id. True if it takes both words, as after MPI_Comm_create_from_group. */
static inline bool series_context_id(const ompi_communicator_t *comm, uint64_t id[2])
{
    bool is_extended = !OMPI_COMM_IS_GLOBAL_INDEX(comm);
    id[0] = is_extended ? comm->c_contextid.cid_base : comm->c_index, id[1] = comm->c_contextid.cid_sub.u64;
    return is_extended;
}

/* Finds out how to tell a buffer in GPU memory. */
static inline void series_bind_accelerator(void)
{
    const opal_accelerator_base_module_t *module = host_need("opal_accelerator");
    const mca_base_component_t *component = host_need("opal_accelerator_base_selected_component");
    host.accelerator = module;
    host.without_devices = strcmp(component->mca_component_name, "null") ? 0 : (uintptr_t) module->check_addr;
}

static inline bool series_is_on_device(const void *buffer)
{
    const opal_accelerator_base_module_t *module = host.accelerator;
    return (uintptr_t) module->check_addr != host.without_devices && module->check_addr(buffer, &(int){0}, &(uint64_t){0}) != 0;
}
