#include "pml/requests.h"

#include "series_bsend.h"

enum { MOST_SPARE = 4096 };

struct spare_requests spare;

static __attribute__((noinline)) void release_type(struct request *request)
{
    OBJ_RELEASE(request->call.type);
}

static __attribute__((noinline)) void destroy(opal_object_t *object)
{
    opal_obj_run_destructors(object);
    free(object);
}

static inline __attribute__((always_inline)) void drop_owner(struct request *request)
{
    if (OPAL_THREAD_ADD_FETCH32(&request->owners, -1) > 0) {
        return;
    }
    opal_object_t *comm = (opal_object_t *) request->super.req_mpi_object.comm;
    if (OPAL_UNLIKELY(request->super.req_persistent)) {
        release_type(request);
    }
    if (OPAL_LIKELY(!opal_using_threads() && spare.count < MOST_SPARE)) {
        request->next_spare = spare.first;
        spare.first = request;
        spare.count++;
    } else {
        destroy((opal_object_t *) request);
    }
    if (OPAL_UNLIKELY(0 == opal_obj_update(comm, -1))) {
        destroy(comm);
    }
}

void disown(struct request *request)
{
    request->super.req_state = OMPI_REQUEST_INVALID;
    drop_owner(request);
}

/* An active request goes on, and is released when it ends. */
inline __attribute__((always_inline)) int free_request(ompi_request_t **handle)
{
    ompi_request_t *request = *handle;
    *handle = &host.ompi_request_null->request;
    invalidate_request(request);
    drop_owner((struct request *) request);
    return OMPI_SUCCESS;
}

void free_all(size_t count, ompi_request_t **handles)
{
    for (size_t i = 0; i < count; i++) {
        if (handles[i] == host.ompi_request_empty) {
            handles[i] = &host.ompi_request_null->request;
        } else {
            free_request(&handles[i]);
        }
    }
}

static int cancel_request(ompi_request_t *super, int flag)
{
    struct request *request = (struct request *) super;
    (void) flag;
    if (!REQUEST_COMPLETE(super)) {
        uint32_t index = series_index(super->req_mpi_object.comm);
        complete_if(request->is_receive ? plugin.cancel_receive(&request->core, index, request->call.rank, request->call.tag)
                                        : plugin.cancel_send(&request->core),
                    request);
    }
    return OMPI_SUCCESS;
}

struct request *allocate_request(void)
{
    struct request *request = new_request(host.ompi_request_t_class, sizeof *request, OMPI_REQUEST_PML, free_request);
    if (request) {
        request->super.req_cancel = cancel_request;
    }
    return request;
}

void free_spare_requests(void)
{
    for (struct request *request; (request = spare.first);) {
        spare.first = request->next_spare;
        destroy((opal_object_t *) request);
    }
    spare.count = 0;
}

/* A completion's callback may free its request, and start others. */
void complete_all(struct pml_uct_request *latest)
{
    struct pml_uct_request *oldest = NULL, *next;
    for (; latest; oldest = latest, latest = next) {
        next = latest->next;
        latest->next = oldest;
    }
    for (; oldest; oldest = next) {
        struct request *request = (struct request *) ((char *) oldest - offsetof(struct request, core));
        next = oldest->next;
        request->super.req_status.MPI_ERROR = fill_status(&request->super.req_status, oldest);
        if (OPAL_UNLIKELY(oldest->shape == PML_UCT_SHAPE_CONVERTED)) {
            release_convertor(oldest);
        }
        if (OPAL_UNLIKELY(request->attached != NULL)) {
            series_bsend_free(request->super.req_mpi_object.comm, request->attached);
            request->attached = NULL;
        }
        ompi_request_complete(&request->super, true);
        drop_owner(request);
    }
}

int wait_for(struct request *request, ompi_status_public_t *status)
{
    ompi_request_t *handle = &request->super;
    int error = host.ompi_request_functions->req_wait(&handle, status);
    /* Open MPI keeps a request that has failed. */
    if (handle == &request->super) {
        free_request(&handle);
    }
    return error;
}
