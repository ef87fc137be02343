/* What the files of pml/uct share. */
#pragma once

#include "common/objects.h"

#include "ompi/communicator/communicator.h"
#include "ompi/datatype/ompi_datatype.h"
#include "ompi/mca/pml/base/pml_base_bsend.h"
#include "ompi/mca/pml/pml.h"
#include "ompi/message/message.h"

#include "btl_uct.h"
#include "common/host_symbols.h"
#include "series_pml.h"

/* Repeated here so as not to depend on Open MPI's headers declaring it. */
extern bool opal_progress_yield_when_idle;

#define PLUGIN_FUNCTIONS(X)                                                                        \
    X(open) X(decline) X(close) X(check_peer) X(add_communicator) X(remove_communicator) X(progress) \
    X(send_now) X(send) X(receive_now) X(receive) X(cancel_send) X(cancel_receive) X(probe)        \
    X(receive_probed) X(is_on_device)
#define HOST_SYMBOLS(X)                                                                            \
    X(ompi_request_t_class) X(ompi_request_empty) X(ompi_request_null) X(ompi_request_functions)   \
    X(opal_datatype_basicDatatypes)                                                                \
    X(ompi_message_t_class) X(ompi_message_f_to_c_table) X(ompi_message_null) X(ompi_mpi_byte)     \
    X(opal_pointer_array_set_item) X(mca_pml_base_bsend_request_alloc_buf)                         \
    X(mca_pml_base_bsend_request_free) X(opal_progress) X(opal_progress_yield_when_idle)           \
    X(ompi_mpi_comm_null) X(ompi_mpi_group_null) X(ompi_proc_local_proc)

/* The functions of mca_btl_uct.so, without their prefix mca_pml_uct_. */
extern struct plugin {
#define MEMBER(name) __typeof__(mca_pml_uct_##name) *name;
    PLUGIN_FUNCTIONS(MEMBER)
#undef MEMBER
} plugin;

extern struct host {
    HOST_SYMBOLS(POINTER_TO)
    struct btl_uct_accelerator accelerator;
    bool converts_all;
} host;

/* The arguments of a send or a receive. */
struct call {
    void *buffer;
    size_t count;
    ompi_datatype_t *type;
    ompi_communicator_t *comm;
    int rank, tag;
};

struct request {
    ompi_request_t super;
    struct pml_uct_request core;
    /* All of it in a persistent request. Any other keeps its communicator in req_mpi_object, and of this only
     * the rank and the tag. */
    struct call call;
    mca_pml_base_send_mode_t mode;
    bool is_receive;
    /* The program's handle, and the plugin while the request is under way. */
    volatile int32_t owners;
    /* The room that a buffered send has in the attached buffer, or null. */
    void *attached;
    struct request *next_spare;
};

static inline bool may_be_on_device(void)
{
    return *host.accelerator.check_addr != host.accelerator.without_devices;
}

/* Whether the bytes are contiguous, whatever the count, and the CPU can touch them. */
static inline bool is_plain(const ompi_datatype_t *type)
{
    return (type->super.flags & OPAL_DATATYPE_FLAG_NO_GAPS) && !may_be_on_device();
}

static inline uint8_t *first_byte(const void *buffer, const ompi_datatype_t *type)
{
    return (uint8_t *) ((uintptr_t) buffer + type->super.true_lb);
}

/* data.c. Sets where a request's bytes are. False if there is no memory for a convertor. */
bool describe_any(struct pml_uct_request *core, void *buffer, size_t count, ompi_datatype_t *type, bool is_receive);
/* Ends what that began, for a request whose shape is PML_UCT_SHAPE_CONVERTED. */
void release_convertor(struct pml_uct_request *core);
/* Copies a send's packed bytes. False as above. */
bool pack_all(const struct call *call, void *into);

static inline bool describe(struct pml_uct_request *core, void *buffer, size_t count, ompi_datatype_t *type, bool is_receive)
{
    core->size = count * type->super.size;
    if (OPAL_UNLIKELY(!is_plain(type))) {
        return describe_any(core, buffer, count, type, is_receive);
    }
    core->shape = PML_UCT_SHAPE_CONTIGUOUS;
    core->start = first_byte(buffer, type);
    return true;
}

/* The plugin's pml_uct_complete. */
void complete_all(struct pml_uct_request *latest);
void free_spare_requests(void);

/* Each sets its functions in the module. */
void sends_install(mca_pml_base_module_t *module);
void receives_install(mca_pml_base_module_t *module);
void persistent_install(mca_pml_base_module_t *module);
/* The same for Open MPI's table of waits and tests, until the second is called. */
void waits_install(void);
void waits_remove(void);

/* sends.c. Copies a send into the attached buffer, and starts it from there. Returns an OMPI status. */
int send_buffered(const struct call *call);
