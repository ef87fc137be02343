/* pml/uct: persistent requests. Partitioned ones are Open MPI's own, and are made of these. */
#include "pml/requests.h"

static int start_one(struct request *request)
{
    const struct call *call = &request->call;
    ompi_request_t *super = &request->super;
    bool is_buffered = !request->is_receive && request->mode == MCA_PML_BASE_SEND_BUFFERED;
    int status = is_buffered ? send_buffered(call)
                 : describe(&request->core, call->buffer, call->count, call->type, request->is_receive) ? OMPI_SUCCESS
                                                                                                        : OMPI_ERR_OUT_OF_RESOURCE;
    super->req_state = OMPI_REQUEST_ACTIVE;
    super->req_complete = REQUEST_PENDING;
    super->req_status = (ompi_status_public_t){.MPI_SOURCE = MPI_ANY_SOURCE, .MPI_TAG = MPI_ANY_TAG};
    if (is_buffered || status != OMPI_SUCCESS) {
        /* MPI_Startall ignores what we return, so the request carries the error too. */
        super->req_status.MPI_ERROR = status == OMPI_SUCCESS ? MPI_SUCCESS : status == OMPI_ERR_BUFFER ? MPI_ERR_BUFFER : MPI_ERR_NO_MEM;
        ompi_request_complete(super, true);
        return status;
    }
    OPAL_THREAD_ADD_FETCH32(&request->owners, 1);
    uint32_t index = series_index(call->comm);
    bool has_ended = request->is_receive ? plugin.receive(&request->core, index, call->rank, call->tag)
                                         : plugin.send(&request->core, index, call->rank, call->tag, request->mode == MCA_PML_BASE_SEND_SYNCHRONOUS);
    complete_if(has_ended, request);
    return OMPI_SUCCESS;
}

static int start(size_t count, ompi_request_t **requests)
{
    int first_error = OMPI_SUCCESS;
    for (size_t i = 0; i < count; i++) {
        if (requests[i] && requests[i]->req_type == OMPI_REQUEST_PML) {
            int status = REQUEST_COMPLETE(requests[i]) ? start_one((struct request *) requests[i]) : OMPI_ERR_REQUEST;
            first_error = first_error == OMPI_SUCCESS ? status : first_error;
        }
    }
    return first_error;
}

static int make(struct call call, bool is_receive, mca_pml_base_send_mode_t mode, ompi_request_t **handle)
{
    struct request *request = new_active(call.comm, is_receive, false);
    if (!request) {
        return OMPI_ERR_OUT_OF_RESOURCE;
    }
    OMPI_REQUEST_INIT(&request->super, true);
    OBJ_RETAIN(call.type);
    request->super.req_status = (ompi_status_public_t){.MPI_SOURCE = MPI_ANY_SOURCE, .MPI_TAG = MPI_ANY_TAG};
    request->super.req_start = start;
    request->call = call;
    request->mode = mode;
    request->owners = 1;
    *handle = &request->super;
    return OMPI_SUCCESS;
}

static int isend_init(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag, mca_pml_base_send_mode_t mode,
                      ompi_communicator_t *comm, ompi_request_t **handle)
{
    return make((struct call){(void *) buffer, count, type, comm, rank, tag}, false, mode, handle);
}

static int irecv_init(void *buffer, size_t count, ompi_datatype_t *type, int source, int tag, ompi_communicator_t *comm,
                      ompi_request_t **handle)
{
    return make((struct call){buffer, count, type, comm, source, tag}, true, MCA_PML_BASE_SEND_STANDARD, handle);
}

void persistent_install(mca_pml_base_module_t *module)
{
    module->pml_isend_init = isend_init;
    module->pml_irecv_init = irecv_init;
    module->pml_start = start;
}
