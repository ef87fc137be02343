/* spml/uct: forwards OpenSHMEM's transfers to the plugin. */
#define _GNU_SOURCE
#include "spml/spml.h"

#include "common/plugin_loader.h"
#include "compat/spml_test.h"
#include "series_spml.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <stdlib.h>
#include <string.h>

/* The OpenSHMEM routine that the program called, for error messages: the outermost function of liboshmem
 * on the stack, without the `p` of its profiling alias. */
static const char *calling_routine(void)
{
    void *frames[32];
    const char *name = NULL;
    for (int i = 0, count = backtrace(frames, 32); i < count; i++) {
        Dl_info found;
        if (dladdr((char *) frames[i] - 1, &found) && found.dli_sname && strstr(found.dli_fname, "liboshmem")) {
            name = found.dli_sname + (0 == strncasecmp(found.dli_sname, "pshmem", strlen("pshmem")));
        }
    }
    return name;
}

static int enable(bool on)
{
    (void) on;
    return OSHMEM_SUCCESS;
}

/* Endpoints are created on first use. */
static int add_procs(struct oshmem_group_t *group, size_t count)
{
    (void) group, (void) count;
    return OSHMEM_SUCCESS;
}

static int del_procs(struct oshmem_group_t *group, size_t count)
{
    (void) group, (void) count;
    series_end_teams();
    plugin.prepare_close_();
    return OSHMEM_SUCCESS;
}

static sshmem_mkey_t *register_segment(void *start, size_t size, uint64_t id, int *count)
{
    sshmem_mkey_t *key = calloc(1, sizeof *key);
    size_t len;
    (void) id;
    if (key) {
        key->u.data = (void *) plugin.register_(start, size, &len);
        key->va_base = start;
        key->len = len;
        *count = 1;
        series_see_segment(key);
    }
    return key;
}

static int deregister_segment(sshmem_mkey_t *key)
{
    if (key) {
        plugin.deregister_(key->va_base);
    }
    free(key);
    return OSHMEM_SUCCESS;
}

static void unpack_key(shmem_ctx_t context, sshmem_mkey_t *key, uint32_t segment, int pe, int transport)
{
    (void) context, (void) transport;
    plugin.learn_key_(segment, pe, key->u.data, key->len);
}

static void *pointer(const void *address, sshmem_mkey_t *key, int pe)
{
    (void) key;
    return plugin.pointer_(address, pe);
}

static int create_context(long options, shmem_ctx_t *context)
{
    *context = new_context(options, NULL, NULL, 0);
    return OSHMEM_SUCCESS;
}

static void destroy_context(shmem_ctx_t context)
{
    if (context == *host.oshmem_ctx_default) {
        plugin.refuse_("shmem_ctx_destroy", "SHMEM_CTX_DEFAULT cannot be destroyed");
    }
    series_forget_context(context);
    plugin.destroy_context_(PLUGIN_CONTEXT(context));
}

#define TRANSFER(name)                                                                             \
    static int name(shmem_ctx_t context, void *remote, size_t size, void *local, int pe)           \
    {                                                                                              \
        plugin.name##_(PLUGIN_CONTEXT(context), remote, size, local, pe, true);                              \
        return OSHMEM_SUCCESS;                                                                     \
    }                                                                                              \
    static int name##_nb(shmem_ctx_t context, void *remote, size_t size, void *local, int pe, void **handle) \
    {                                                                                              \
        (void) handle;                                                                             \
        plugin.name##_(PLUGIN_CONTEXT(context), remote, size, local, pe, false);                             \
        return OSHMEM_SUCCESS;                                                                     \
    }
TRANSFER(put)
TRANSFER(get)

static int put_to_all(void *target, const void *source, size_t size, long *counter)
{
    for (int me = host.shmem_my_pe(), pes = host.shmem_n_pes(), step = 0; step < pes; step++) {
        int pe = (me + step) % pes;
        plugin.put_signal_(PLUGIN_CONTEXT(*host.oshmem_ctx_default), (char *) target + me * size, size, (char *) source + pe * size, counter, 1, true, pe, false);
    }
    return OSHMEM_SUCCESS;
}

static int fence(shmem_ctx_t context)
{
    plugin.fence_(PLUGIN_CONTEXT(context));
    return OSHMEM_SUCCESS;
}

static int quiet(shmem_ctx_t context)
{
    plugin.quiet_(PLUGIN_CONTEXT(context));
    return OSHMEM_SUCCESS;
}

static int wait_until(void *address, int comparison, void *value, int type)
{
    check_wait(address, 1, comparison);
    int status = host.mca_spml_base_wait(address, comparison, value, type);
    /* Open MPI reads the variable with plain loads. */
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    return status;
}

static int test(void *address, int comparison, void *value, int type, int *holds)
{
    check_wait(address, 1, comparison);
    int status = test_with_progress(address, comparison, value, type, holds);
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    return status;
}

/* Open MPI's OpenSHMEM collectives use spml_send and spml_recv. Its exchange of memory keys takes tag 0 of
 * the same communicator. */
enum { MESSAGE_TAG = 1 };

static int send_message(void *bytes, size_t size, int pe, mca_spml_base_put_mode_t mode)
{
    (void) mode;
    return host.PMPI_Send(bytes, size, (MPI_Datatype) host.ompi_mpi_byte, pe, MESSAGE_TAG, *host.oshmem_comm_world);
}

static int receive_message(void *bytes, size_t size, int pe)
{
    return host.PMPI_Recv(bytes, size, (MPI_Datatype) host.ompi_mpi_byte, pe, MESSAGE_TAG, *host.oshmem_comm_world, MPI_STATUS_IGNORE);
}

/* MPI_Finalize first deletes the attributes of MPI_COMM_SELF. shmem_finalize calls it once we have closed. */
static int on_mpi_finalize(MPI_Comm self, int key, void *value, void *state)
{
    (void) self, (void) key, (void) value, (void) state;
    if (*host.oshmem_ctx_default) {
        refuse("MPI_Finalize", "OpenSHMEM still runs, and needs MPI until its end.\nCall shmem_finalize instead, which finalizes MPI too");
    }
    return MPI_SUCCESS;
}

static void watch_mpi_finalize(void)
{
    int key;
    host.PMPI_Comm_create_keyval(host_need("OMPI_C_MPI_COMM_NULL_COPY_FN"), on_mpi_finalize, &key, NULL);
    host.PMPI_Comm_set_attr((MPI_Comm) host.ompi_mpi_comm_self, key, NULL);
}

/* Open MPI calls this only if the `spml` parameter names uct. */
static mca_spml_base_module_t *init(int *priority, bool progress_threads, bool threads)
{
    static mca_spml_base_module_t module;
    (void) progress_threads, (void) threads;
#define BIND_OURS(name) plugin.name##_ = plugin_need("mca_spml_uct_" #name);
    PLUGIN_FUNCTIONS(BIND_OURS)
    HOST_SYMBOLS(BIND_HOSTS)
    plugin.open_((struct spml_uct_host){host.oshmem_shmem_allgather, host.shmem_addr_accessible, calling_routine},
                 *host.oshmem_mpi_thread_provided == SHMEM_THREAD_MULTIPLE);
    watch_mpi_finalize();
    create_context(0, host.oshmem_ctx_default);
    module = (mca_spml_base_module_t){
        /* The casts are needed because the first parameter's type changed between releases of 4.1. */
        .spml_add_procs = (mca_spml_base_module_add_procs_fn_t) add_procs,
        .spml_del_procs = (mca_spml_base_module_del_procs_fn_t) del_procs,
        .spml_enable = enable,
        .spml_register = register_segment,
        .spml_deregister = deregister_segment,
        .spml_oob_get_mkeys = host.mca_spml_base_oob_get_mkeys,
        .spml_ctx_create = create_context,
        .spml_ctx_destroy = destroy_context,
        .spml_put = put,
        .spml_put_nb = put_nb,
        .spml_get = get,
        .spml_get_nb = get_nb,
        .spml_recv = receive_message,
        .spml_send = send_message,
        .spml_wait = wait_until,
        .spml_wait_nb = host.mca_spml_base_wait_nb,
        .spml_test = test,
        .spml_fence = fence,
        .spml_quiet = quiet,
        .spml_rmkey_unpack = unpack_key,
        .spml_rmkey_free = host.mca_spml_base_rmkey_free,
        .spml_rmkey_ptr = pointer,
        .spml_memuse_hook = host.mca_spml_base_memuse_hook,
        .spml_put_all_nb = put_to_all,
        .self = &module,
    };
    series_fill_spml(&module);
    *priority = 100;
    return &module;
}

static int finalize(void)
{
    plugin.destroy_context_(PLUGIN_CONTEXT(*host.oshmem_ctx_default));
    *host.oshmem_ctx_default = NULL;
    plugin.close_();
    return OSHMEM_SUCCESS;
}

__attribute__((visibility("default"))) mca_spml_base_component_t mca_spml_uct_component = {
    .spmlm_version = {MCA_SPML_BASE_VERSION_2_0_0, .mca_component_name = "uct",
                      OUR_VERSION},
    .spmlm_init = init,
    .spmlm_finalize = finalize,
};
