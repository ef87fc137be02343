/* Room for buffered sends. The communicator says which buffer it is from, so it is kept until the room is free. */
#pragma once

#include "pml/pml.h"

static inline void *series_bsend_alloc(ompi_communicator_t *comm, size_t size)
{
    void *room = host.mca_pml_base_bsend_request_alloc_buf(comm, size);
    if (room) {
        OBJ_RETAIN(comm);
    }
    return room;
}

static inline void series_bsend_free(ompi_communicator_t *comm, void *room)
{
    host.mca_pml_base_bsend_request_free(comm, room);
    OBJ_RELEASE(comm);
}
