#include "common/objects.h"

#include "common/host_symbols.h"

#include <stdlib.h>

#define SYMBOLS(X) X(opal_class_initialize) X(ompi_request_f_to_c_table) X(opal_pointer_array_set_item) X(ompi_request_null)

static struct {
    SYMBOLS(POINTER_TO)
} host;
bool *host_uses_threads;

void objects_bind(void)
{
    SYMBOLS(BIND_HOSTS)
    host_uses_threads = host_need("opal_uses_threads");
}

void *new_object(opal_class_t *class, size_t size)
{
    opal_object_t *object = calloc(1, size);
    if (object) {
        host.opal_class_initialize(class);
        object->obj_class = class;
        object->obj_reference_count = 1;
        opal_obj_run_constructors(object);
    }
    return object;
}

static int cancel_request(ompi_request_t *request, int flag)
{
    (void) request, (void) flag;
    return MPI_ERR_REQUEST;
}

void *new_request(opal_class_t *class, size_t size, ompi_request_type_t type, ompi_request_free_fn_t free)
{
    ompi_request_t *request = new_object(class, size);
    if (request) {
        OMPI_REQUEST_INIT(request, false);
        request->req_type = type;
        request->req_state = OMPI_REQUEST_ACTIVE;
        request->req_status = (ompi_status_public_t){.MPI_SOURCE = MPI_ANY_SOURCE, .MPI_TAG = MPI_ANY_TAG};
        request->req_free = free;
        request->req_cancel = cancel_request;
    }
    return request;
}

void release_fortran_handle(ompi_request_t *request)
{
    host.opal_pointer_array_set_item(host.ompi_request_f_to_c_table, request->req_f_to_c_index, NULL);
    request->req_f_to_c_index = MPI_UNDEFINED;
}

int release_request(ompi_request_t **handle)
{
    ompi_request_t *request = *handle;
    if (!REQUEST_COMPLETE(request)) {
        return MPI_ERR_REQUEST;
    }
    invalidate_request(request);
    OBJ_RELEASE(request);
    *handle = (ompi_request_t *) host.ompi_request_null;
    return MPI_SUCCESS;
}
