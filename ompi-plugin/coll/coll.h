/* What the files of coll/uct share. */
#pragma once

#include "common/objects.h"

#include "ompi/datatype/ompi_datatype.h"
#include "ompi/mca/coll/coll.h"
#include "ompi/mca/pml/pml.h"

#include "btl_uct.h"
#include "common/communicators.h"
#include "common/host_symbols.h"
#include "compat/coll_declarations.h"
#include "series_counts.h"

/* The most bytes that Open MPI's ompi_coll_base_nbc_request_t may have. It writes that struct's fields in
 * every non-blocking collective's request, so ours come after them. */
enum { REQUEST_ROOM = 384 };

#define PLUGIN_FUNCTIONS(X) X(priority) X(decline) X(open) X(close) X(join) X(leave) X(takes) X(run) X(prepare) X(start) X(discard)
#define HOST_SYMBOLS(X)                                                                            \
    X(mca_coll_base_module_t_class) X(ompi_coll_base_nbc_request_t_class) X(ompi_mpi_comm_null)    \
    X(ompi_mpi_group_null) X(ompi_mpi_byte) X(mca_pml) X(ompi_datatype_create_indexed) X(opal_datatype_commit)

/* The functions of mca_btl_uct.so, without their prefix mca_coll_uct_. */
extern struct plugin {
#define MEMBER(name) __typeof__(mca_coll_uct_##name) *name;
    PLUGIN_FUNCTIONS(MEMBER)
#undef MEMBER
} plugin;

extern struct host {
    HOST_SYMBOLS(POINTER_TO)
    /* For series_is_on_device. Only Open MPI's datatype engine can copy GPU memory. */
    const void *accelerator;
    uintptr_t without_devices;
    /* Of a communicator's fields: see common/communicators.h. */
    ptrdiff_t shift;
} host;

#define COLLECTIVES(X) X(barrier) X(bcast) X(reduce) X(allreduce) X(allgather) X(allgatherv) X(alltoall) X(reduce_scatter) X(reduce_scatter_block)
/* Applies `step` to a collective's blocking, non-blocking and persistent names. */
#define EACH_FORM(step, name) step(name) step(i##name) step(name##_init)

struct module {
    union {
        mca_coll_base_module_t super;
        /* mca_coll_base_module_t grew between releases of 5.0. */
        char room[sizeof(mca_coll_base_module_t) + 64];
    };
    struct coll_uct_team *team;
    int rank, ranks;
    /* Whether the component underneath must get no broadcast: see compat/coll_han.h. */
    bool keeps_broadcasts;
    /* For each collective, the function and module that coll/uct replaced. They get the calls it declines. */
#define FALLBACK(name)                                                                             \
    mca_coll_base_module_##name##_fn_t name;                                                       \
    mca_coll_base_module_t *name##_module;
#define FALLBACKS(name) EACH_FORM(FALLBACK, name)
    COLLECTIVES(FALLBACKS)
};

/* calls.c. Sets the module's function for each collective that coll/uct implements. */
void calls_install(mca_coll_base_module_t *module);

/* A user buffer, and its packed copy if it is not contiguous or is in GPU memory. One with a null type is unused. */
struct buffer {
    void *start;
    size_t count;
    ompi_datatype_t *type;
    void *copy;
};

/* A collective as the program has called it. */
struct call {
    struct coll_uct_call core;
    struct buffer input, output;
    /* The bytes in the longer of the two, on a rank that has both. */
    size_t total;
    /* Whether the output's type is ours to release. */
    bool owns_type;
};

/* buffers.c. Looks up the predefined datatypes, and whether the job uses a GPU. */
void buffers_prepare(void);
/* Fills in a reduction's operator and element type. False if the operation is the program's own. */
bool describe_reduction(struct coll_uct_call *call, ompi_op_t *op, ompi_datatype_t *type);
/* Makes a call's output the blocks that lie at `displacements`, in the order of their ranks. False without memory. */
bool gather_blocks(struct call *call, int ranks, series_counts counts, series_displacements displacements);
/* Gives contiguous memory for both buffers. False if none can be had. */
bool buffers_open(struct call *call, struct coll_uct_buffers *contiguous);
/* Unpacks and frees any copies. Returns an OMPI status. */
int buffers_close(struct call *call);
void call_release(struct call *call);

/* requests.c. Makes the request of a call that we take, and starts it unless it is persistent. Returns an OMPI status. */
int request_make(struct module *module, struct call *call, bool is_persistent, ompi_communicator_t *comm, ompi_request_t **handle);

/* Open MPI's bindings may skip an empty collective on other ranks, so it must not communicate. */
static inline bool is_empty(const struct call *call)
{
    return call->total == 0 && call->core.kind != COLL_UCT_KIND_BARRIER;
}

/* messages.c */
extern const struct coll_uct_host FOR_THE_PLUGIN;
