/* pml/uct: sends, blocking or not, in each mode. */
#include "pml/requests.h"

#include "series_bsend.h"

/* Starts a request with both of its owners. */
static int start(const struct call *call, mca_pml_base_send_mode_t mode, bool is_blocking, void *attached, struct request **started)
{
    struct request *request = *started = new_active(call->comm, false, is_blocking);
    if (!request) {
        return OMPI_ERR_OUT_OF_RESOURCE;
    }
    if (!describe(&request->core, call->buffer, call->count, call->type, false)) {
        return abandon(request);
    }
    request->attached = attached;
    complete_if(plugin.send(&request->core, series_index(call->comm), call->rank, call->tag, mode == MCA_PML_BASE_SEND_SYNCHRONOUS), request);
    return OMPI_SUCCESS;
}

int send_buffered(const struct call *call)
{
    size_t size = call->count * call->type->super.size;
    void *room = NULL;
    /* A failure makes progress, which may end an earlier send. */
    if (size > 0 && !(room = series_bsend_alloc(call->comm, size)) && !(room = series_bsend_alloc(call->comm, size))) {
        return OMPI_ERR_BUFFER;
    }
    struct call packed = {room, size, &host.ompi_mpi_byte->dt, call->comm, call->rank, call->tag};
    struct request *request;
    int status = !room || pack_all(call, room) ? start(&packed, MCA_PML_BASE_SEND_STANDARD, false, room, &request) : OMPI_ERR_OUT_OF_RESOURCE;
    if (status == OMPI_SUCCESS) {
        disown(request);
    } else if (room) {
        series_bsend_free(call->comm, room);
    }
    return status;
}

/* Without a `handle` it waits. */
static __attribute__((noinline)) int send_by_request(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
                                                     mca_pml_base_send_mode_t mode, ompi_communicator_t *comm, ompi_request_t **handle)
{
    const struct call call = {(void *) buffer, count, type, comm, rank, tag};
    struct request *request = (struct request *) host.ompi_request_empty;
    int status = mode == MCA_PML_BASE_SEND_BUFFERED ? send_buffered(&call) : start(&call, mode, !handle, NULL, &request);
    if (status != OMPI_SUCCESS) {
        return status;
    }
    if (handle) {
        *handle = &request->super;
    } else if (mode == MCA_PML_BASE_SEND_SYNCHRONOUS) {
        /* A send to this rank itself has just ended a receive, and programs expect to find that complete. */
        plugin.progress();
    }
    return handle || mode == MCA_PML_BASE_SEND_BUFFERED ? OMPI_SUCCESS : wait_for(request, MPI_STATUS_IGNORE);
}

static inline __attribute__((always_inline)) int send_any(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
                                                          mca_pml_base_send_mode_t mode, ompi_communicator_t *comm, ompi_request_t **handle)
{
    if (OPAL_UNLIKELY((mode != MCA_PML_BASE_SEND_STANDARD && mode != MCA_PML_BASE_SEND_READY) || !is_plain(type))) {
        return send_by_request(buffer, count, type, rank, tag, mode, comm, handle);
    }
    uint8_t *bytes = first_byte(buffer, type);
    size_t size = count * type->super.size;
    if (OPAL_UNLIKELY(!plugin.send_now(bytes, size, series_index(comm), rank, tag, !handle))) {
        return send_by_request(bytes, size, &host.ompi_mpi_byte->dt, rank, tag, MCA_PML_BASE_SEND_STANDARD, comm, handle);
    }
    if (handle) {
        *handle = host.ompi_request_empty;
    }
    return OMPI_SUCCESS;
}

static int send_and_wait(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag, mca_pml_base_send_mode_t mode,
                         ompi_communicator_t *comm)
{
    return send_any(buffer, count, type, rank, tag, mode, comm, NULL);
}

static __attribute__((nonnull(8))) int isend(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
                                             mca_pml_base_send_mode_t mode, ompi_communicator_t *comm, ompi_request_t **handle)
{
    return send_any(buffer, count, type, rank, tag, mode, comm, handle);
}

void sends_install(mca_pml_base_module_t *module)
{
    module->pml_send = send_and_wait;
    module->pml_isend = isend;
}
