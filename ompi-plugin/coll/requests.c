/* coll/uct: the requests of non-blocking and persistent collectives. */
#include "coll/coll.h"

struct request {
    union {
        ompi_request_t super;
        char room[REQUEST_ROOM];
    };
    struct coll_uct_request completion;
    struct call call;
    struct module *module;
    struct coll_uct_persistent *persistent;
};

static void complete(struct coll_uct_request *completion)
{
    struct request *request = (struct request *) ((char *) completion - offsetof(struct request, completion));
    request->super.req_status.MPI_ERROR = buffers_close(&request->call) ? MPI_ERR_NO_MEM : MPI_SUCCESS;
    ompi_request_complete(&request->super, true);
}

/* Open MPI retains the types of a non-blocking collective, but not those of a persistent one that is not active. */
static bool is_derived(const ompi_datatype_t *type)
{
    return type && !ompi_datatype_is_predefined(type);
}

static int free_request(ompi_request_t **handle)
{
    struct request *request = (struct request *) *handle;
    ompi_communicator_t *comm = request->super.req_mpi_object.comm;
    if (!REQUEST_COMPLETE(&request->super)) {
        return MPI_ERR_REQUEST;
    }
    if (request->persistent) {
        plugin.discard(request->persistent);
        for (int i = 0; i < 2; i++) {
            ompi_datatype_t *type = (i ? request->call.output : request->call.input).type;
            if (is_derived(type)) {
                OBJ_RELEASE(type);
            }
        }
    }
    call_release(&request->call);
    release_request(handle);
    OBJ_RELEASE(comm);
    return MPI_SUCCESS;
}

/* A failure is the request's error too, because MPI_Startall ignores what we return. */
static int begin(struct request *request)
{
    struct coll_uct_buffers buffers;
    request->super.req_state = OMPI_REQUEST_ACTIVE;
    request->super.req_complete = REQUEST_PENDING;
    if (is_empty(&request->call)) {
        complete(&request->completion);
    } else if (!buffers_open(&request->call, &buffers)) {
        request->super.req_status.MPI_ERROR = MPI_ERR_NO_MEM;
        ompi_request_complete(&request->super, true);
        return OMPI_ERR_OUT_OF_RESOURCE;
    } else if (request->persistent) {
        plugin.start(request->module->team, request->persistent, buffers, &request->completion);
    } else {
        plugin.run(request->module->team, &request->call.core, buffers, &request->completion);
    }
    return OMPI_SUCCESS;
}

static int start(size_t count, ompi_request_t **requests)
{
    int first_error = OMPI_SUCCESS;
    for (size_t i = 0; i < count; i++) {
        int status = REQUEST_COMPLETE(requests[i]) ? begin((struct request *) requests[i]) : OMPI_ERR_REQUEST;
        first_error = first_error == OMPI_SUCCESS ? status : first_error;
    }
    return first_error;
}

int request_make(struct module *module, struct call *call, bool is_persistent, ompi_communicator_t *comm, ompi_request_t **handle)
{
    struct request *request = new_request(host.ompi_coll_base_nbc_request_t_class, sizeof *request, OMPI_REQUEST_COLL, free_request);
    if (!request) {
        call_release(call);
        return OMPI_ERR_OUT_OF_RESOURCE;
    }
    /* The program may free the communicator before the collective ends. */
    request->super.req_mpi_object.comm = comm;
    OBJ_RETAIN(comm);
    request->completion.complete = complete;
    request->call = *call;
    request->module = module;
    *handle = &request->super;
    if (!is_persistent) {
        return begin(request);
    }
    OMPI_REQUEST_INIT(&request->super, true);
    request->super.req_start = start;
    request->persistent = is_empty(call) ? NULL : plugin.prepare(module->team, &call->core);
    for (int i = 0; request->persistent && i < 2; i++) {
        ompi_datatype_t *type = (i ? call->output : call->input).type;
        if (is_derived(type)) {
            OBJ_RETAIN(type);
        }
    }
    return OMPI_SUCCESS;
}
