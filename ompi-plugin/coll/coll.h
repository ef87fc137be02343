/* What the files of coll/uct share. */
#pragma once

/* The host's inline functions read this, and we link none of its symbols. */
#define opal_uses_threads (*host_uses_threads)

#include "ompi_config.h"

#include "ompi/communicator/communicator.h"
#include "ompi/datatype/ompi_datatype.h"
#include "ompi/mca/coll/coll.h"
#include "ompi/request/request.h"

#include "btl_uct.h"
#include "common/host_symbols.h"
#include "compat/coll_declarations.h"

/* The host keeps fields of its own behind a collective's request. */
enum { REQUEST_ROOM = 384 };

#define PLUGIN_FUNCTIONS(X) X(open) X(close) X(join) X(leave) X(takes) X(run)
#define HOST_SYMBOLS(X)                                                                            \
    X(opal_class_initialize) X(mca_coll_base_module_t_class) X(ompi_communicator_t_class)          \
    X(ompi_coll_base_nbc_request_t_class) X(ompi_request_f_to_c_table) X(opal_pointer_array_set_item) \
    X(ompi_request_null) X(ompi_mpi_comm_world) X(ompi_group_translate_ranks) X(ompi_datatype_sndrcv) \
    X(ompi_mpi_packed) X(ompi_mpi_op_sum) X(ompi_mpi_op_min) X(ompi_mpi_op_max)

extern struct plugin {
#define MEMBER(name) __typeof__(mca_coll_uct_##name) *name;
    PLUGIN_FUNCTIONS(MEMBER)
#undef MEMBER
} plugin;

extern struct host {
    HOST_SYMBOLS(POINTER_TO)
    /* Whether a buffer may be a GPU's, which only the host's own copies can touch. */
    bool has_devices;
} host;

#define COLLECTIVES(X) X(barrier) X(bcast) X(reduce) X(allreduce) X(allgather) X(alltoall)

struct module {
    union {
        mca_coll_base_module_t super;
        /* The host's struct grew within 5.0. */
        char room[sizeof(mca_coll_base_module_t) + 64];
    };
    struct coll_uct_team *team;
    int rank, ranks;
    /* The component underneath, for each collective. */
#define BELOW(name)                                                                                \
    mca_coll_base_module_##name##_fn_t name;                                                       \
    mca_coll_base_module_t *name##_module;
#define BELOW_BOTH(name) BELOW(name) BELOW(i##name)
    COLLECTIVES(BELOW_BOTH)
};

/* The storage of the MCA parameter coll_`component`_`name`, or null. */
const void *coll_parameter(const char *component, const char *name);
/* An object of one of the host's classes, with `size` bytes in all, or null. */
void *new_object(opal_class_t *class, size_t size);
/* Puts our collectives into a module. */
void calls_offer(mca_coll_base_module_t *module);

void buffers_prepare(void);
/* Fills in a reduction's operator and element. False if they are not ours. */
bool describe_reduction(struct coll_uct_call *call, ompi_op_t *op, ompi_datatype_t *type);

/* A buffer of the program's, and the copy that stands in for it unless it is in one piece. */
struct buffer {
    void *start;
    int count;
    ompi_datatype_t *type;
    void *copy;
};

/* Where the buffer's bytes lie in one piece, or null without memory. If `is_read`, they are there. */
void *buffer_open(struct buffer *buffer, bool is_read);
/* If `was_written`, the bytes go back to the program's layout. Returns an error of Open MPI's. */
int buffer_close(struct buffer *buffer, bool was_written);
