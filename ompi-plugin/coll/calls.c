/* coll/uct: each collective goes to the plugin, or else to the fallback component.
 *
 * All ranks must choose alike. So the choice depends only on what MPI requires to be equal on all of them:
 * the number of bytes, and a reduction's operation and type. It never depends on a datatype's layout. */
#include "coll/coll.h"

/* The call is for the fallback component. No status of Open MPI has this value. */
enum { DECLINED = 1 << 20 };

struct request {
    union {
        ompi_request_t super;
        char room[REQUEST_ROOM];
    };
    struct coll_uct_request completion;
    struct buffer output;
};

static void complete_request(struct coll_uct_request *completion)
{
    struct request *request = (struct request *) ((char *) completion - offsetof(struct request, completion));
    request->super.req_status.MPI_ERROR = buffer_close(&request->output, true);
    ompi_request_complete(&request->super, true);
}

static int free_request(ompi_request_t **handle)
{
    ompi_communicator_t *comm = (*handle)->req_mpi_object.comm;
    int status = release_request(handle);
    if (status == MPI_SUCCESS) {
        OBJ_RELEASE(comm);
    }
    return status;
}

/* The request retains the communicator, because the program may free that before the collective ends. */
static struct request *request_on(ompi_communicator_t *comm)
{
    struct request *ours = new_request(host.ompi_coll_base_nbc_request_t_class, sizeof *ours, OMPI_REQUEST_COLL, free_request);
    if (ours) {
        ours->super.req_mpi_object.comm = comm;
        OBJ_RETAIN(comm);
        ours->completion.complete = complete_request;
    }
    return ours;
}

/* A buffer with a null type is one that this rank does not use. With a null `handle` the call blocks. */
static inline int run(struct module *module, struct coll_uct_call *call, struct buffer input, struct buffer output,
                      ompi_communicator_t *comm, ompi_request_t **handle)
{
    if (!plugin.takes(module->team, call)) {
        return DECLINED;
    }
    /* Open MPI's bindings may skip an empty collective on other ranks, so it must not communicate. */
    bool is_empty = call->block == 0 && call->kind != COLL_UCT_KIND_BARRIER;
    struct request *request = NULL;
    if ((!is_empty && input.type && !(call->input = buffer_open(&input, true)))
        || (!is_empty && output.type && !(call->output = buffer_open(&output, false)))
        || (handle && !(request = request_on(comm)))) {
        buffer_close(&input, false);
        buffer_close(&output, false);
        return OMPI_ERR_OUT_OF_RESOURCE;
    }
    if (request) {
        request->output = output;
        *handle = &request->super;
    }
    if (!is_empty) {
        plugin.run(module->team, call, request ? &request->completion : NULL);
    } else if (request) {
        complete_request(&request->completion);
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

/* `count` times the number of ranks. It can overflow only for a call that is then declined. */
static inline int total_count(const struct module *module, int count)
{
    return (unsigned) count * module->ranks;
}

/* Each collective has NAME_PARAMETERS, NAME_ARGUMENTS and try_NAME, from which BOTH_FORMS generates its
 * blocking and non-blocking functions. */
#define COMMON_PARAMETERS struct module *module, ompi_communicator_t *comm, ompi_request_t **handle

#define barrier_PARAMETERS
#define barrier_ARGUMENTS
static inline int try_barrier(COMMON_PARAMETERS)
{
    return run(module, &(struct coll_uct_call){.kind = COLL_UCT_KIND_BARRIER}, UNUSED, UNUSED, comm, handle);
}

#define bcast_PARAMETERS void *start, int count, ompi_datatype_t *type, int root,
#define bcast_ARGUMENTS start, count, type, root,
static inline int try_bcast(bcast_PARAMETERS COMMON_PARAMETERS)
{
    struct coll_uct_call call = {.kind = COLL_UCT_KIND_BROADCAST, .root = root, .block = bytes_in(count, type)};
    struct buffer buffer = buffer_of(start, count, type);
    return run(module, &call, root == module->rank ? buffer : UNUSED, root == module->rank ? UNUSED : buffer, comm, handle);
}

#define allreduce_PARAMETERS const void *from, void *into, int count, ompi_datatype_t *type, ompi_op_t *op,
#define allreduce_ARGUMENTS from, into, count, type, op,
static inline int try_reduction(struct coll_uct_call call, bool gets_result, allreduce_PARAMETERS COMMON_PARAMETERS)
{
    call.block = bytes_in(count, type);
    struct buffer input = buffer_of(from == MPI_IN_PLACE ? into : from, count, type);
    struct buffer output = gets_result ? buffer_of(into, count, type) : UNUSED;
    return describe_reduction(&call, op, type) ? run(module, &call, input, output, comm, handle) : DECLINED;
}

static inline int try_allreduce(allreduce_PARAMETERS COMMON_PARAMETERS)
{
    return try_reduction((struct coll_uct_call){.kind = COLL_UCT_KIND_ALLREDUCE}, true, allreduce_ARGUMENTS module, comm, handle);
}

#define reduce_PARAMETERS allreduce_PARAMETERS int root,
#define reduce_ARGUMENTS allreduce_ARGUMENTS root,
static inline int try_reduce(reduce_PARAMETERS COMMON_PARAMETERS)
{
    struct coll_uct_call call = {.kind = COLL_UCT_KIND_REDUCE, .root = root};
    return try_reduction(call, root == module->rank, allreduce_ARGUMENTS module, comm, handle);
}

#define allgather_PARAMETERS const void *from, int send_count, ompi_datatype_t *send_type, void *into, int count, ompi_datatype_t *type,
#define allgather_ARGUMENTS from, send_count, send_type, into, count, type,
static inline int try_allgather(allgather_PARAMETERS COMMON_PARAMETERS)
{
    struct coll_uct_call call = {.kind = COLL_UCT_KIND_ALLGATHER, .block = bytes_in(count, type)};
    void *own = (void *) ((uintptr_t) into + (uintptr_t) module->rank * count * (type->super.ub - type->super.lb));
    struct buffer input = from == MPI_IN_PLACE ? buffer_of(own, count, type) : buffer_of(from, send_count, send_type);
    if (bytes_in(input.count, input.type) != call.block) {
        return plugin.takes(module->team, &call) ? MPI_ERR_TRUNCATE : DECLINED;
    }
    return run(module, &call, input, buffer_of(into, total_count(module, count), type), comm, handle);
}

#define alltoall_PARAMETERS allgather_PARAMETERS
#define alltoall_ARGUMENTS allgather_ARGUMENTS
static inline int try_alltoall(alltoall_PARAMETERS COMMON_PARAMETERS)
{
    struct coll_uct_call call = {.kind = COLL_UCT_KIND_ALLTOALL, .block = bytes_in(count, type)};
    struct buffer output = buffer_of(into, total_count(module, count), type);
    if (from != MPI_IN_PLACE && bytes_in(send_count, send_type) != call.block) {
        return plugin.takes(module->team, &call) ? MPI_ERR_TRUNCATE : DECLINED;
    }
    return run(module, &call, from == MPI_IN_PLACE ? output : buffer_of(from, total_count(module, send_count), send_type), output, comm, handle);
}

#define BOTH_FORMS(name)                                                                           \
    static int blocking_##name(name##_PARAMETERS ompi_communicator_t *comm, mca_coll_base_module_t *base) \
    {                                                                                              \
        struct module *module = (struct module *) base;                                            \
        int status = try_##name(name##_ARGUMENTS module, comm, NULL);                              \
        return status != DECLINED ? status : module->name(name##_ARGUMENTS comm, module->name##_module); \
    }                                                                                              \
    static int nonblocking_##name(name##_PARAMETERS ompi_communicator_t *comm, ompi_request_t **handle, mca_coll_base_module_t *base) \
    {                                                                                              \
        struct module *module = (struct module *) base;                                            \
        int status = try_##name(name##_ARGUMENTS module, comm, handle);                            \
        return status != DECLINED ? status : module->i##name(name##_ARGUMENTS comm, handle, module->i##name##_module); \
    }
COLLECTIVES(BOTH_FORMS)

void calls_install(mca_coll_base_module_t *module)
{
#define INSTALL(name) module->coll_##name = blocking_##name, module->coll_i##name = nonblocking_##name;
    COLLECTIVES(INSTALL)
}
