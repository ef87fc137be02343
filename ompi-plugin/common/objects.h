/* Open MPI's objects and requests, for a component that links none of its symbols. Include it first. */
#pragma once

/* Open MPI's inline functions read this variable, so they get a pointer to it. */
#define opal_uses_threads (*host_uses_threads)

#include "ompi_config.h"

#include "ompi/request/request.h"

/* Looks up what the other functions need. */
void objects_bind(void);
/* Like OBJ_NEW, for a class that was looked up at run time, and with `size` bytes in all. May return null. */
void *new_object(opal_class_t *class, size_t size);
/* An active request that cannot be cancelled, or null. Its `free` must call release_request. */
void *new_request(opal_class_t *class, size_t size, ompi_request_type_t type, ompi_request_free_fn_t free);
/* Frees a request that has completed, and makes its handle null. Returns an MPI class. */
int release_request(ompi_request_t **handle);
void release_fortran_handle(ompi_request_t *request);

/* Like OMPI_REQUEST_FINI, which refers to symbols of Open MPI. */
static inline void invalidate_request(ompi_request_t *request)
{
    request->req_state = OMPI_REQUEST_INVALID;
    if (OPAL_UNLIKELY(request->req_f_to_c_index != MPI_UNDEFINED)) {
        release_fortran_handle(request);
    }
}
