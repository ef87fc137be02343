/* pml/uct: the component, its peers and its communicators. It loads the plugin only if the pml list names it. */
#include "pml/requests.h"

#include "ompi/mca/bml/base/base.h"
#include "ompi/mca/pml/base/base.h"

#include "common/communicators.h"
#include "common/convertors.h"
#include "common/groups.h"
#include "common/plugin_loader.h"

#include <limits.h>
#include <string.h>

/* Above ucx's 51. */
enum { PRIORITY = 100 };

struct plugin plugin;
struct host host;

static bool is_open, has_other;

static bool runs_under_ulfm(void)
{
    const bool *enabled = host_find("ompi_ftmpi_enabled");
    return enabled && *enabled;
}

/* Of a list such as uct,ob1 Open MPI tries only the first name. So if we are going to decline, it is given the
 * others one by one. */
static int open_component(void)
{
    has_other = false;
    if (list_names_us("pml") && runs_under_ulfm()) {
        __typeof__(opal_pointer_array_add) *add = host_need("opal_pointer_array_add");
        const char *const *list = mpi_parameter("pml", NULL, NULL);
        for (const char *comma = *list; (comma = strchr(comma, ',')); has_other = true) {
            comma += strspn(comma, ", ");
            add(host_need("mca_pml_base_pml"), strndup(comma, strcspn(comma, ", ")));
        }
    }
    return OMPI_SUCCESS;
}

/* A rank has to agree with the first of its own job, and with each of another job's. */
static int add_procs(ompi_proc_t **procs, size_t count)
{
    uint32_t our_job = (*host.ompi_proc_local_proc)->super.proc_name.jobid;
    plugin.check_peer((struct btl_uct_name){.job = our_job, .rank = 0});
    for (size_t i = 0; i < count; i++) {
        opal_process_name_t name = procs[i]->super.proc_name;
        if (name.jobid != our_job) {
            plugin.check_peer((struct btl_uct_name){.job = name.jobid, .rank = name.vpid});
        }
    }
    return OMPI_SUCCESS;
}

static int del_procs(ompi_proc_t **procs, size_t count)
{
    (void) procs, (void) count;
    return OMPI_SUCCESS;
}

static int enable(bool is_enabled)
{
    (void) is_enabled;
    return OMPI_SUCCESS;
}

static ompi_group_t *remote_group(const ompi_communicator_t *comm)
{
    ptrdiff_t shift;
    if (!communicator_shift(host.ompi_mpi_comm_null, host.ompi_mpi_group_null, &shift)) {
        host_refuse("pml/uct cannot find the groups in this Open MPI's communicators. Set pml to ob1.");
    }
    return SHIFTED(comm, c_remote_group, shift);
}

static int add_comm(ompi_communicator_t *comm)
{
    struct pml_uct_context_id id;
    ompi_group_t *group = remote_group(comm);
    plugin.add_communicator(series_index(comm), series_extended_id(comm, &id), comm->c_my_rank,
                            (struct pml_uct_group){.group = group, .size = group->grp_proc_count, .name_of = name_in_group});
    return OMPI_SUCCESS;
}

static int del_comm(ompi_communicator_t *comm)
{
    plugin.remove_communicator(series_index(comm));
    return OMPI_SUCCESS;
}

static int dump(ompi_communicator_t *comm, int verbose)
{
    (void) comm, (void) verbose;
    return OMPI_ERR_NOT_SUPPORTED;
}

static mca_pml_base_module_t *init(int *priority, bool progress_threads, bool threads)
{
    static mca_pml_base_module_t module = {
        .pml_add_procs = add_procs, .pml_del_procs = del_procs, .pml_enable = enable, .pml_add_comm = add_comm,
        .pml_del_comm = del_comm, .pml_dump = dump, .pml_max_contextid = INT_MAX, .pml_max_tag = INT_MAX,
        .pml_flags = SERIES_PML_FLAGS,
    };
    (void) progress_threads;
#define BIND_OURS(name) plugin.name = plugin_need("mca_pml_uct_" #name);
    PLUGIN_FUNCTIONS(BIND_OURS)
    if (runs_under_ulfm()) {
        plugin.decline(has_other);
        return NULL;
    }
    host.accelerator = plugin.open(complete_all);
    if ((host.converts_all = series_converts_all())) {
        host.accelerator.without_devices = ~*host.accelerator.check_addr;
    }
    is_open = true;
    HOST_SYMBOLS(BIND_HOSTS)
    objects_bind();
    convertors_bind();
    /* Before 5.0.9 only the pml opens the BTLs, which osc/rdma needs. */
    __typeof__(mca_bml_base_init) *open_btls = host_need("mca_bml_base_init");
    open_btls(false, threads);
    module.pml_progress = plugin.progress;
    sends_install(&module);
    receives_install(&module);
    persistent_install(&module);
    waits_install();
    *priority = PRIORITY;
    return &module;
}

static int finalize(void)
{
    if (is_open) {
        waits_remove();
        plugin.close();
        free_spare_requests();
    }
    is_open = false;
    return OMPI_SUCCESS;
}

__attribute__((visibility("default"))) mca_pml_base_component_t mca_pml_uct_component = {
    .pmlm_version = {SERIES_PML_VERSION, .mca_component_name = "uct",
                     OUR_VERSION,
                     .mca_open_component = open_component},
    .pmlm_init = init,
    .pmlm_finalize = finalize,
};
