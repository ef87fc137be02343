/* coll/uct: each collective goes to the plugin, or else to the fallback component.
 *
 * All ranks must choose alike. So the choice depends only on what MPI requires to be equal on all of them:
 * the number of bytes, and a reduction's operation and type. It never depends on a datatype's layout. */
#include "coll/coll.h"

/* The call is for the fallback component. No status of Open MPI has this value. */
enum { DECLINED = 1 << 20 };

static inline struct buffer buffer_of(const void *start, size_t count, ompi_datatype_t *type)
{
    return (struct buffer){(void *) start, count, type, NULL};
}

static inline size_t bytes_in(size_t count, const ompi_datatype_t *type)
{
    return count * type->super.size;
}

static size_t sum_of(series_counts counts, int ranks)
{
    size_t sum = 0;
    for (int rank = 0; rank < ranks; rank++) {
        sum += count_at(counts, rank);
    }
    return sum;
}

static inline int offer(const struct module *module, const struct call *call)
{
    return plugin.takes(module->team, &call->core, call->total) ? OMPI_SUCCESS : DECLINED;
}

/* Each collective has NAME_PARAMETERS, NAME_ARGUMENTS and describe_NAME, from which ALL_FORMS generates its
 * functions. describe_NAME fills in a call that is all zeros, and returns an OMPI status or DECLINED. */
#define DESCRIBING const struct module *module, struct call *call

#define barrier_PARAMETERS
#define barrier_ARGUMENTS
static inline int describe_barrier(DESCRIBING)
{
    call->core.kind = COLL_UCT_KIND_BARRIER;
    return offer(module, call);
}

#define bcast_PARAMETERS void *start, series_count count, ompi_datatype_t *type, int root,
#define bcast_ARGUMENTS start, count, type, root,
static inline int describe_bcast(bcast_PARAMETERS DESCRIBING)
{
    call->core = (struct coll_uct_call){.kind = COLL_UCT_KIND_BROADCAST, .root = root, .len = call->total = bytes_in(count, type)};
    *(root == module->rank ? &call->input : &call->output) = buffer_of(start, count, type);
    return module->keeps_broadcasts ? OMPI_SUCCESS : offer(module, call);
}

/* For an input of `count` elements, and an output of `kept`. */
static inline int describe_sum(const void *from, void *into, size_t count, size_t kept, ompi_datatype_t *type, ompi_op_t *op, DESCRIBING)
{
    call->total = bytes_in(count, type);
    call->core.is_in_place = from == MPI_IN_PLACE;
    if (from != MPI_IN_PLACE) {
        call->input = buffer_of(from, count, type);
    }
    call->output = buffer_of(into, from == MPI_IN_PLACE ? count : kept, type);
    return describe_reduction(&call->core, op, type) ? offer(module, call) : DECLINED;
}

#define allreduce_PARAMETERS const void *from, void *into, series_count count, ompi_datatype_t *type, ompi_op_t *op,
#define allreduce_ARGUMENTS from, into, count, type, op,
static inline int describe_allreduce(allreduce_PARAMETERS DESCRIBING)
{
    call->core = (struct coll_uct_call){.kind = COLL_UCT_KIND_ALLREDUCE, .len = bytes_in(count, type)};
    return describe_sum(from, into, count, count, type, op, module, call);
}

#define reduce_PARAMETERS allreduce_PARAMETERS int root,
#define reduce_ARGUMENTS allreduce_ARGUMENTS root,
static inline int describe_reduce(reduce_PARAMETERS DESCRIBING)
{
    bool is_root = root == module->rank;
    call->core = (struct coll_uct_call){.kind = COLL_UCT_KIND_REDUCE, .root = root, .len = bytes_in(count, type)};
    return describe_sum(from == MPI_IN_PLACE && !is_root ? into : from, into, count, is_root ? count : 0, type, op, module, call);
}

#define reduce_scatter_block_PARAMETERS allreduce_PARAMETERS
#define reduce_scatter_block_ARGUMENTS allreduce_ARGUMENTS
static inline int describe_reduce_scatter_block(allreduce_PARAMETERS DESCRIBING)
{
    call->core = (struct coll_uct_call){.kind = COLL_UCT_KIND_REDUCE_SCATTER, .len = bytes_in(count, type)};
    return describe_sum(from, into, (size_t) count * module->ranks, count, type, op, module, call);
}

#define reduce_scatter_PARAMETERS const void *from, void *into, series_counts counts, ompi_datatype_t *type, ompi_op_t *op,
#define reduce_scatter_ARGUMENTS from, into, counts, type, op,
static inline int describe_reduce_scatter(reduce_scatter_PARAMETERS DESCRIBING)
{
    call->core = (struct coll_uct_call){.kind = COLL_UCT_KIND_REDUCE_SCATTER, .len = bytes_in(1, type), .counts = counts_for_plugin(counts)};
    return describe_sum(from, into, sum_of(counts, module->ranks), count_at(counts, module->rank), type, op, module, call);
}

/* For an input that must have `len` bytes. */
static inline int describe_exchange(struct buffer input, size_t len, struct buffer output, DESCRIBING)
{
    call->output = output;
    call->total = bytes_in(output.count, output.type);
    call->core.is_in_place = input.start == MPI_IN_PLACE;
    if (!call->core.is_in_place) {
        call->input = input;
    }
    int status = offer(module, call);
    return status == OMPI_SUCCESS && !call->core.is_in_place && bytes_in(input.count, input.type) != len ? MPI_ERR_TRUNCATE : status;
}

#define SENDING const void *from, series_count send_count, ompi_datatype_t *send_type,
#define allgather_PARAMETERS SENDING void *into, series_count count, ompi_datatype_t *type,
#define allgather_ARGUMENTS from, send_count, send_type, into, count, type,
static inline int describe_allgather(allgather_PARAMETERS DESCRIBING)
{
    call->core = (struct coll_uct_call){.kind = COLL_UCT_KIND_ALLGATHER, .len = bytes_in(count, type)};
    struct buffer output = buffer_of(into, (size_t) count * module->ranks, type);
    return describe_exchange(buffer_of(from, send_count, send_type), call->core.len, output, module, call);
}

#define allgatherv_PARAMETERS SENDING void *into, series_counts counts, series_displacements displacements, ompi_datatype_t *type,
#define allgatherv_ARGUMENTS from, send_count, send_type, into, counts, displacements, type,
static inline int describe_allgatherv(allgatherv_PARAMETERS DESCRIBING)
{
    call->core = (struct coll_uct_call){.kind = COLL_UCT_KIND_ALLGATHER, .len = bytes_in(1, type), .counts = counts_for_plugin(counts)};
    struct buffer output = buffer_of(into, sum_of(counts, module->ranks), type);
    int status = describe_exchange(buffer_of(from, send_count, send_type), bytes_in(count_at(counts, module->rank), type), output, module, call);
    return status == OMPI_SUCCESS && !gather_blocks(call, module->ranks, counts, displacements) ? OMPI_ERR_OUT_OF_RESOURCE : status;
}

#define alltoall_PARAMETERS allgather_PARAMETERS
#define alltoall_ARGUMENTS allgather_ARGUMENTS
static inline int describe_alltoall(alltoall_PARAMETERS DESCRIBING)
{
    size_t ranks = module->ranks;
    call->core = (struct coll_uct_call){.kind = COLL_UCT_KIND_ALLTOALL, .len = bytes_in(count, type)};
    return describe_exchange(buffer_of(from, ranks * send_count, send_type), ranks * call->core.len, buffer_of(into, ranks * count, type), module, call);
}

static inline int run(const struct module *module, struct call *call)
{
    struct coll_uct_buffers buffers;
    int status = is_empty(call) || buffers_open(call, &buffers) ? OMPI_SUCCESS : OMPI_ERR_OUT_OF_RESOURCE;
    if (status == OMPI_SUCCESS && !is_empty(call)) {
        plugin.run(module->team, &call->core, buffers, NULL);
        status = buffers_close(call);
    }
    call_release(call);
    return status;
}

/* Defines `ours_FORM`. `others` are the parameters that follow the communicator, as the fallback gets them. */
#define FORM(name, form, action, parameters, others)                                               \
    static int ours_##form(name##_PARAMETERS ompi_communicator_t *comm, UNWRAP parameters mca_coll_base_module_t *base) \
    {                                                                                              \
        struct module *module = (struct module *) base;                                            \
        struct call call = {0};                                                                    \
        int status = describe_##name(name##_ARGUMENTS module, &call);                              \
        return status == DECLINED ? module->form(name##_ARGUMENTS comm, UNWRAP others module->form##_module) \
               : status           ? status                                                         \
                                  : action;                                                        \
    }
#define UNWRAP(...) __VA_ARGS__
#define ALL_FORMS(name)                                                                            \
    FORM(name, name, run(module, &call), (), ())                                                   \
    FORM(name, i##name, request_make(module, &call, false, comm, handle), (ompi_request_t **handle, ), (handle, )) \
    FORM(name, name##_init, request_make(module, &call, true, comm, handle), (struct ompi_info_t *info, ompi_request_t **handle, ), (info, handle, ))
COLLECTIVES(ALL_FORMS)

void calls_install(mca_coll_base_module_t *module)
{
#define INSTALL(form) module->coll_##form = ours_##form;
#define INSTALL_ALL(name) EACH_FORM(INSTALL, name)
    COLLECTIVES(INSTALL_ALL)
}
