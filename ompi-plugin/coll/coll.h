/* What the files of coll/uct share. */
#pragma once

#include "common/objects.h"

#include "ompi/communicator/communicator.h"
#include "ompi/datatype/ompi_datatype.h"
#include "ompi/mca/coll/coll.h"

#include "btl_uct.h"
#include "common/host_symbols.h"
#include "compat/coll_declarations.h"

/* The most bytes that Open MPI's ompi_coll_base_nbc_request_t may have. It writes that struct's fields in
 * every non-blocking collective's request, so ours come after them. */
enum { REQUEST_ROOM = 384 };

#define PLUGIN_FUNCTIONS(X) X(open) X(close) X(join) X(leave) X(takes) X(run)
#define HOST_SYMBOLS(X)                                                                            \
    X(mca_coll_base_module_t_class) X(ompi_communicator_t_class) X(ompi_coll_base_nbc_request_t_class) \
    X(ompi_mpi_comm_world) X(ompi_group_translate_ranks) X(ompi_datatype_sndrcv) X(ompi_mpi_packed)

/* The functions of mca_btl_uct.so, without their prefix mca_coll_uct_. */
extern struct plugin {
#define MEMBER(name) __typeof__(mca_coll_uct_##name) *name;
    PLUGIN_FUNCTIONS(MEMBER)
#undef MEMBER
} plugin;

extern struct host {
    HOST_SYMBOLS(POINTER_TO)
    /* Whether a buffer may be in GPU memory, which only Open MPI's datatype engine can copy. */
    bool has_devices;
} host;

#define COLLECTIVES(X) X(barrier) X(bcast) X(reduce) X(allreduce) X(allgather) X(alltoall)

struct module {
    union {
        mca_coll_base_module_t super;
        /* mca_coll_base_module_t grew between releases of 5.0. */
        char room[sizeof(mca_coll_base_module_t) + 64];
    };
    struct coll_uct_team *team;
    int rank, ranks;
    /* For each collective, the function and module that coll/uct replaced. They get the calls it declines. */
#define FALLBACK(name)                                                                                \
    mca_coll_base_module_##name##_fn_t name;                                                       \
    mca_coll_base_module_t *name##_module;
#define FALLBACK_BOTH(name) FALLBACK(name) FALLBACK(i##name)
    COLLECTIVES(FALLBACK_BOTH)
};

/* Sets the module's function for each collective that coll/uct implements. */
void calls_install(mca_coll_base_module_t *module);

/* Looks up the predefined datatypes, and whether the job uses a GPU. */
void buffers_prepare(void);
/* Fills in a reduction's operator and element type. False if coll/uct does not implement them. */
bool describe_reduction(struct coll_uct_call *call, ompi_op_t *op, ompi_datatype_t *type);

/* A user buffer, and its packed copy if it is not contiguous or may be in GPU memory. */
struct buffer {
    void *start;
    int count;
    ompi_datatype_t *type;
    void *copy;
};

/* Returns contiguous memory for the buffer, or null if none can be had. If `is_read`, it holds the data. */
void *buffer_open(struct buffer *buffer, bool is_read);
/* Frees any packed copy, after unpacking it into the user buffer if `was_written`. Returns an OMPI status. */
int buffer_close(struct buffer *buffer, bool was_written);
