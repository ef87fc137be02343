/* pml/uct: receives and probes. */
#include "pml/requests.h"

/* A receive with more room is posted at once, so that the first piece of a long message finds it. */
enum { PROBABLY_LONG = 16 << 10 };

static inline __attribute__((always_inline)) int post(void *buffer, size_t count, ompi_datatype_t *type, int source, int tag,
                                                      ompi_communicator_t *comm, bool is_blocking, struct request **posted)
{
    struct request *request = new_active(comm, true, is_blocking);
    if (OPAL_UNLIKELY(!request)) {
        return OMPI_ERR_OUT_OF_RESOURCE;
    }
    request->call.rank = source, request->call.tag = tag;
    if (OPAL_UNLIKELY(!describe(&request->core, buffer, count, type, true))) {
        return abandon(request);
    }
    *posted = request;
    complete_if(plugin.receive(&request->core, series_index(comm), source, tag), request);
    return OMPI_SUCCESS;
}

static int irecv(void *buffer, size_t count, ompi_datatype_t *type, int source, int tag, ompi_communicator_t *comm, ompi_request_t **handle)
{
    return post(buffer, count, type, source, tag, comm, false, (struct request **) handle);
}

static __attribute__((noinline)) int receive_by_request(void *buffer, size_t count, ompi_datatype_t *type, int source, int tag,
                                                        ompi_communicator_t *comm, ompi_status_public_t *status)
{
    struct request *request;
    int error = post(buffer, count, type, source, tag, comm, true, &request);
    return error == OMPI_SUCCESS ? wait_for(request, status) : error;
}

static __attribute__((noinline)) int receive_bare(uint8_t *bytes, size_t room, int source, int tag, ompi_communicator_t *comm,
                                                  ompi_status_public_t *status)
{
    struct pml_uct_request core = {.start = bytes, .size = room, .shape = PML_UCT_SHAPE_CONTIGUOUS, .is_blocking = true, .is_bare = true};
    plugin.receive(&core, series_index(comm), source, tag);
    for (unsigned polls = 0; !__atomic_load_n(&core.has_ended, __ATOMIC_ACQUIRE);) {
        poll_once(&polls);
    }
    return fill_status(status, &core);
}

/* Threads need a request of Open MPI's to sleep on. */
static int receive(void *buffer, size_t count, ompi_datatype_t *type, int source, int tag, ompi_communicator_t *comm,
                   ompi_status_public_t *status)
{
    if (OPAL_UNLIKELY(opal_using_threads() || !is_plain(type))) {
        return receive_by_request(buffer, count, type, source, tag, comm, status);
    }
    uint8_t *bytes = first_byte(buffer, type);
    size_t room = count * type->super.size;
    if (OPAL_UNLIKELY(room > PROBABLY_LONG)) {
        return receive_bare(bytes, room, source, tag, comm, status);
    }
    struct pml_uct_received message = plugin.receive_now(bytes, room, series_index(comm), source, tag, !*host.opal_progress_yield_when_idle);
    if (message.len < 0) {
        return receive_bare(bytes, room, source, tag, comm, status);
    }
    return fill_status(status, &(struct pml_uct_request){.source = message.source, .tag = message.tag, .len = message.len});
}

/* With a `message` it is a matched probe. */
static int look(int source, int tag, ompi_communicator_t *comm, int *has_found, ompi_message_t **message, ompi_status_public_t *status)
{
    struct pml_uct_probe probe = {.communicator = series_index(comm), .source = source, .tag = tag, .matches = message != NULL};
    if (!(*has_found = plugin.probe(&probe) || (host.opal_progress(), plugin.probe(&probe)))) {
        if (message) {
            *message = &host.ompi_message_null->message;
        }
        return OMPI_SUCCESS;
    }
    fill_status(status, &(struct pml_uct_request){.source = probe.source, .tag = probe.tag, .len = probe.len});
    if (message) {
        if (!(*message = new_object(host.ompi_message_t_class, sizeof **message))) {
            return OMPI_ERR_OUT_OF_RESOURCE;
        }
        OBJ_RETAIN(comm);
        (*message)->comm = comm;
        (*message)->req_ptr = (void *) probe.message;
        (*message)->peer = probe.source;
        (*message)->count = probe.len;
    }
    return OMPI_SUCCESS;
}

static int iprobe(int source, int tag, ompi_communicator_t *comm, int *has_found, ompi_status_public_t *status)
{
    return look(source, tag, comm, has_found, NULL, status);
}

static int mprobe(int source, int tag, ompi_communicator_t *comm, ompi_message_t **message, ompi_status_public_t *status)
{
    int has_found = 0, error = OMPI_SUCCESS;
    while (!has_found) {
        error = look(source, tag, comm, &has_found, message, status);
    }
    return error;
}

static int probe(int source, int tag, ompi_communicator_t *comm, ompi_status_public_t *status)
{
    return mprobe(source, tag, comm, NULL, status);
}

static int post_probed(void *buffer, size_t count, ompi_datatype_t *type, ompi_message_t **handle, bool is_blocking, struct request **posted)
{
    ompi_message_t *message = *handle;
    struct request *request = *posted = new_active(message->comm, true, is_blocking);
    if (!request) {
        return OMPI_ERR_OUT_OF_RESOURCE;
    }
    if (!describe(&request->core, buffer, count, type, true)) {
        return abandon(request);
    }
    request->call.rank = message->peer, request->call.tag = MPI_ANY_TAG;
    size_t probed = (size_t) message->req_ptr;
    if (message->m_f_to_c_index != MPI_UNDEFINED) {
        host.opal_pointer_array_set_item(host.ompi_message_f_to_c_table, message->m_f_to_c_index, NULL);
    }
    OBJ_RELEASE(message->comm);
    OBJ_RELEASE(message);
    *handle = &host.ompi_message_null->message;
    complete_if(plugin.receive_probed(&request->core, probed), request);
    return OMPI_SUCCESS;
}

static int imrecv(void *buffer, size_t count, ompi_datatype_t *type, ompi_message_t **message, ompi_request_t **handle)
{
    return post_probed(buffer, count, type, message, false, (struct request **) handle);
}

static int mrecv(void *buffer, size_t count, ompi_datatype_t *type, ompi_message_t **message, ompi_status_public_t *status)
{
    struct request *request;
    int error = post_probed(buffer, count, type, message, true, &request);
    return error == OMPI_SUCCESS ? wait_for(request, status) : error;
}

void receives_install(mca_pml_base_module_t *module)
{
    module->pml_irecv = irecv;
    module->pml_recv = receive;
    module->pml_iprobe = iprobe;
    module->pml_probe = probe;
    module->pml_improbe = look;
    module->pml_mprobe = mprobe;
    module->pml_imrecv = imrecv;
    module->pml_mrecv = mrecv;
}
