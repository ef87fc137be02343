/* Room for buffered sends. Before Open MPI 6.0 a process has one buffer. */
#pragma once

#include "pml/pml.h"

static inline void *series_bsend_alloc(ompi_communicator_t *comm, size_t size)
{
    (void) comm;
    return host.mca_pml_base_bsend_request_alloc_buf(size);
}

static inline void series_bsend_free(ompi_communicator_t *comm, void *room)
{
    (void) comm;
    host.mca_pml_base_bsend_request_free(room);
}
