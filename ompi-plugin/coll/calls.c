/* coll/uct: each collective goes to the engine, or else to the component underneath.
 *
 * The choice rests on the number of bytes and on a reduction's operation and type. MPI has those agree
 * on all ranks, however their datatypes are laid out. */
#include "coll/coll.h"

/* Not one of Open MPI's errors. */
enum { NOT_OURS = 1 << 20 };

struct request {
    union {
        ompi_request_t super;
        char room[REQUEST_ROOM];
    };
    struct coll_uct_request hook;
    struct buffer output;
};

static void complete_request(struct coll_uct_request *hook)
{
    struct request *request = (struct request *) ((char *) hook - offsetof(struct request, hook));
    request->super.req_status.MPI_ERROR = buffer_close(&request->output, true);
    ompi_request_complete(&request->super, true);
}

static int free_request(ompi_request_t **handle)
{
    ompi_request_t *request = *handle;
    ompi_communicator_t *comm = request->req_mpi_object.comm;
    if (!REQUEST_COMPLETE(request)) {
        return MPI_ERR_REQUEST;
    }
    request->req_state = OMPI_REQUEST_INVALID;
    if (request->req_f_to_c_index != MPI_UNDEFINED) {
        host.opal_pointer_array_set_item(host.ompi_request_f_to_c_table, request->req_f_to_c_index, NULL);
        request->req_f_to_c_index = MPI_UNDEFINED;
    }
    OBJ_RELEASE(request);
    OBJ_RELEASE(comm);
    *handle = (ompi_request_t *) host.ompi_request_null;
    return OMPI_SUCCESS;
}

static int cancel_request(ompi_request_t *request, int flag)
{
    (void) request, (void) flag;
    return MPI_ERR_REQUEST;
}

/* The request keeps the communicator, and so its banks, even if the program frees that first. */
static struct request *new_request(ompi_communicator_t *comm)
{
    struct request *ours = new_object(host.ompi_coll_base_nbc_request_t_class, sizeof *ours);
    if (ours) {
        ompi_request_t *request = &ours->super;
        OMPI_REQUEST_INIT(request, false);
        request->req_type = OMPI_REQUEST_COLL;
        request->req_state = OMPI_REQUEST_ACTIVE;
        request->req_status = (ompi_status_public_t){.MPI_SOURCE = MPI_ANY_SOURCE, .MPI_TAG = MPI_ANY_TAG};
        request->req_free = free_request;
        request->req_cancel = cancel_request;
        request->req_mpi_object.comm = comm;
        OBJ_RETAIN(comm);
        ours->hook.complete = complete_request;
    }
    return ours;
}

/* A buffer without a type is one that this rank does not use. Without `handle` the call blocks. */
static inline int run(struct module *module, struct coll_uct_call *call, struct buffer input, struct buffer output,
                      ompi_communicator_t *comm, ompi_request_t **handle)
{
    if (!plugin.takes(module->team, call)) {
        return NOT_OURS;
    }
    /* The host may have returned early on another rank. */
    bool is_empty = call->block == 0 && call->kind != COLL_UCT_KIND_BARRIER;
    struct request *request = NULL;
    if ((!is_empty && input.type && !(call->input = buffer_open(&input, true)))
        || (!is_empty && output.type && !(call->output = buffer_open(&output, false)))
        || (handle && !(request = new_request(comm)))) {
        buffer_close(&input, false);
        buffer_close(&output, false);
        return OMPI_ERR_OUT_OF_RESOURCE;
    }
    if (request) {
        request->output = output;
        *handle = &request->super;
    }
    if (!is_empty) {
        plugin.run(module->team, call, request ? &request->hook : NULL);
    } else if (request) {
        complete_request(&request->hook);
    }
    buffer_close(&input, false);
    return request ? OMPI_SUCCESS : buffer_close(&output, true);
}

static const struct buffer UNUSED;

static inline struct buffer buffer_of(const void *start, int count, ompi_datatype_t *type)
{
    return (struct buffer){(void *) start, count, type, NULL};
}

static inline size_t bytes_in(int count, const ompi_datatype_t *type)
{
    return count * type->super.size;
}

/* The elements in a block for each rank. That can overflow only for a call that we do not take. */
static inline int for_all(const struct module *module, int count)
{
    return (unsigned) count * module->ranks;
}

#define REST struct module *module, ompi_communicator_t *comm, ompi_request_t **handle

#define barrier_PARAMETERS
#define barrier_ARGUMENTS
static inline int try_barrier(REST)
{
    return run(module, &(struct coll_uct_call){.kind = COLL_UCT_KIND_BARRIER}, UNUSED, UNUSED, comm, handle);
}

#define bcast_PARAMETERS void *start, int count, ompi_datatype_t *type, int root,
#define bcast_ARGUMENTS start, count, type, root,
static inline int try_bcast(bcast_PARAMETERS REST)
{
    struct coll_uct_call call = {.kind = COLL_UCT_KIND_BROADCAST, .root = root, .block = bytes_in(count, type)};
    struct buffer buffer = buffer_of(start, count, type);
    return run(module, &call, root == module->rank ? buffer : UNUSED, root == module->rank ? UNUSED : buffer, comm, handle);
}

#define allreduce_PARAMETERS const void *from, void *into, int count, ompi_datatype_t *type, ompi_op_t *op,
#define allreduce_ARGUMENTS from, into, count, type, op,
static inline int try_reduction(struct coll_uct_call call, bool gets_result, allreduce_PARAMETERS REST)
{
    call.block = bytes_in(count, type);
    struct buffer input = buffer_of(from == MPI_IN_PLACE ? into : from, count, type);
    struct buffer output = gets_result ? buffer_of(into, count, type) : UNUSED;
    return describe_reduction(&call, op, type) ? run(module, &call, input, output, comm, handle) : NOT_OURS;
}

static inline int try_allreduce(allreduce_PARAMETERS REST)
{
    return try_reduction((struct coll_uct_call){.kind = COLL_UCT_KIND_ALLREDUCE}, true, allreduce_ARGUMENTS module, comm, handle);
}

#define reduce_PARAMETERS allreduce_PARAMETERS int root,
#define reduce_ARGUMENTS allreduce_ARGUMENTS root,
static inline int try_reduce(reduce_PARAMETERS REST)
{
    struct coll_uct_call call = {.kind = COLL_UCT_KIND_REDUCE, .root = root};
    return try_reduction(call, root == module->rank, allreduce_ARGUMENTS module, comm, handle);
}

#define allgather_PARAMETERS const void *from, int given, ompi_datatype_t *given_type, void *into, int count, ompi_datatype_t *type,
#define allgather_ARGUMENTS from, given, given_type, into, count, type,
static inline int try_allgather(allgather_PARAMETERS REST)
{
    struct coll_uct_call call = {.kind = COLL_UCT_KIND_ALLGATHER, .block = bytes_in(count, type)};
    void *own = (void *) ((uintptr_t) into + (uintptr_t) module->rank * count * (type->super.ub - type->super.lb));
    struct buffer input = from == MPI_IN_PLACE ? buffer_of(own, count, type) : buffer_of(from, given, given_type);
    if (bytes_in(input.count, input.type) != call.block) {
        return plugin.takes(module->team, &call) ? MPI_ERR_TRUNCATE : NOT_OURS;
    }
    return run(module, &call, input, buffer_of(into, for_all(module, count), type), comm, handle);
}

#define alltoall_PARAMETERS allgather_PARAMETERS
#define alltoall_ARGUMENTS allgather_ARGUMENTS
static inline int try_alltoall(alltoall_PARAMETERS REST)
{
    struct coll_uct_call call = {.kind = COLL_UCT_KIND_ALLTOALL, .block = bytes_in(count, type)};
    struct buffer output = buffer_of(into, for_all(module, count), type);
    if (from != MPI_IN_PLACE && bytes_in(given, given_type) != call.block) {
        return plugin.takes(module->team, &call) ? MPI_ERR_TRUNCATE : NOT_OURS;
    }
    return run(module, &call, from == MPI_IN_PLACE ? output : buffer_of(from, for_all(module, given), given_type), output, comm, handle);
}

#define BOTH_FORMS(name)                                                                           \
    static int blocking_##name(name##_PARAMETERS ompi_communicator_t *comm, mca_coll_base_module_t *base) \
    {                                                                                              \
        struct module *module = (struct module *) base;                                            \
        int status = try_##name(name##_ARGUMENTS module, comm, NULL);                              \
        return status != NOT_OURS ? status : module->name(name##_ARGUMENTS comm, module->name##_module); \
    }                                                                                              \
    static int starting_##name(name##_PARAMETERS ompi_communicator_t *comm, ompi_request_t **handle, mca_coll_base_module_t *base) \
    {                                                                                              \
        struct module *module = (struct module *) base;                                            \
        int status = try_##name(name##_ARGUMENTS module, comm, handle);                            \
        return status != NOT_OURS ? status : module->i##name(name##_ARGUMENTS comm, handle, module->i##name##_module); \
    }
COLLECTIVES(BOTH_FORMS)

void calls_offer(mca_coll_base_module_t *module)
{
#define OFFER(name) module->coll_##name = blocking_##name, module->coll_i##name = starting_##name;
    COLLECTIVES(OFFER)
}
