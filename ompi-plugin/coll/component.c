/* coll/uct: the component, and its module for each communicator. It loads the plugin only in a job that
 * enables coll/uct. */
#include "coll/coll.h"

#include "common/plugin_loader.h"
#include "compat/coll_han.h"
#include "series_coll.h"

#include <stdlib.h>
#include <string.h>

struct plugin plugin;
struct host host;

extern __attribute__((visibility("default"))) mca_coll_base_component_t mca_coll_uct_component;

static struct coll_uct_parameters parameters;
static int priority;

static void add_parameter(struct coll_uct_value *value, const char *name, const char *default_value, const char *help)
{
    __typeof__(mca_base_component_var_register) *add = host_need("mca_base_component_var_register");
    value->typed = value->default_value = default_value;
    add(&mca_coll_uct_component.collm_version, name, help, MCA_BASE_VAR_TYPE_STRING, NULL, 0, 0, OPAL_INFO_LVL_4,
        MCA_BASE_VAR_SCOPE_READONLY, &value->typed);
}

static int register_parameters(void)
{
#define ADD(name, default_value, help) add_parameter(&parameters.name, #name, default_value, help)
    ADD(priority, "auto", "100 puts coll/uct above the other components, and 0 turns it off. auto is 100 if the coll list names uct, and otherwise 0");
    ADD(radix, "4", "The most ranks that meet in one round of a schedule (2 to 64)");
    ADD(size_limit, "8k", "The most bytes in one rank's result. Larger collectives go to the component underneath (0 to 16m)");
    ADD(banks, "8", "The banks of a communicator for blocking collectives, and as many for non-blocking ones. A root can run two fewer collectives ahead (3 to 1024)");
    ADD(communicators, "64", "Communicators whose Open MPI context id is below this get banks. The others go to the component underneath (1 to 65536)");
    ADD(barrier, "knomial", "The barrier's schedule: knomial, recursive_doubling or fan_in_out");
    ADD(allgather, "knomial", "The allgather's schedule: knomial or neighbour_exchange");
    return OMPI_SUCCESS;
}

static int open_component(void)
{
    bool is_listed = list_names_us("coll");
    const char *typed = parameters.priority.typed;
    if (!is_listed && (!typed || 0 == strcmp(typed, parameters.priority.default_value))) {
        return OMPI_ERR_NOT_AVAILABLE;
    }
#define BIND_OURS(name) plugin.name = plugin_need("mca_coll_uct_" #name);
    PLUGIN_FUNCTIONS(BIND_OURS)
    if (!(priority = plugin.open(&parameters, is_listed))) {
        return OMPI_ERR_NOT_AVAILABLE;
    }
    HOST_SYMBOLS(BIND_HOSTS)
    objects_bind();
    if (host.ompi_communicator_t_class->cls_sizeof != sizeof(ompi_communicator_t)
        || host.ompi_coll_base_nbc_request_t_class->cls_sizeof > REQUEST_ROOM) {
        host_refuse("coll/uct was built for an Open MPI whose communicators have another size, as between 5.0.6 and 5.0.7. "
                    "Build it with the host's own headers: make plugin OMPI_HEADERS=DIR.");
    }
    return OMPI_SUCCESS;
}

static int close_component(void)
{
    if (priority) {
        plugin.close();
    }
    priority = 0;
    return OMPI_SUCCESS;
}

static int init_query(bool progress_threads, bool threads)
{
    const bool *tolerates_faults = host_find("ompi_ftmpi_enabled");
    (void) progress_threads, (void) threads;
    if (tolerates_faults && *tolerates_faults) {
        host_refuse("coll/uct cannot survive a failed rank, and this job tolerates them. Set coll_uct_priority to 0.");
    }
    refuse_han_below(priority);
    buffers_prepare();
    return OMPI_SUCCESS;
}

static int world_rank(void *comm, int rank)
{
    int translated;
    ompi_group_t *world = ((ompi_communicator_t *) host.ompi_mpi_comm_world)->c_local_group;
    host.ompi_group_translate_ranks(((ompi_communicator_t *) comm)->c_local_group, 1, &rank, world, &translated);
    return translated;
}

/* Gives the context id, by which the ranks find each other's receive buffers. False unless all ranks share
 * that id, and this is an intracommunicator within MPI_COMM_WORLD. */
static bool shared_context_id(const ompi_communicator_t *comm, uint32_t *context_id)
{
    const ompi_communicator_t *world = (ompi_communicator_t *) host.ompi_mpi_comm_world;
    bool is_global = series_context_id(comm, context_id);
    return is_global && world->c_local_group && !OMPI_COMM_IS_INTER(comm) && !OMPI_COMM_IS_DYNAMIC(comm);
}

static int enable_module(mca_coll_base_module_t *base, ompi_communicator_t *comm)
{
    struct module *module = (struct module *) base;
    uint32_t context_id;
#define BOTH(step, name) step(name) step(i##name)
#define IS_MISSING(name) || !comm->c_coll->coll_##name##_module
#define ARE_MISSING(name) BOTH(IS_MISSING, name)
    if (!shared_context_id(comm, &context_id) COLLECTIVES(ARE_MISSING)
        || !(module->team = plugin.join(context_id, module->rank, module->ranks, comm, world_rank))) {
        return OMPI_ERR_NOT_AVAILABLE;
    }
#define KEEP(name)                                                                                 \
    module->name = comm->c_coll->coll_##name;                                                      \
    module->name##_module = comm->c_coll->coll_##name##_module;                                    \
    OBJ_RETAIN(module->name##_module);
#define KEEP_BOTH(name) BOTH(KEEP, name)
    COLLECTIVES(KEEP_BOTH)
    return OMPI_SUCCESS;
}

/* The communicator's receive buffers must be cleared before Open MPI reuses its context id. The destructor
 * is too late, because another component may retain this module for ever. Open MPI calls this once for each
 * collective that the module provides, so it must be idempotent. */
static int disable_module(mca_coll_base_module_t *base, ompi_communicator_t *comm)
{
    struct module *module = (struct module *) base;
    (void) comm;
    if (module->team) {
        plugin.leave(module->team);
        module->team = NULL;
#define RELEASE(name) OBJ_RELEASE(module->name##_module);
#define RELEASE_BOTH(name) BOTH(RELEASE, name)
        COLLECTIVES(RELEASE_BOTH)
    }
    return OMPI_SUCCESS;
}

static void destruct_module(opal_object_t *object)
{
    disable_module((mca_coll_base_module_t *) object, NULL);
}

static mca_coll_base_module_t *query(ompi_communicator_t *comm, int *module_priority)
{
    static opal_class_t class = {.cls_name = "mca_coll_uct_module_t", .cls_destruct = destruct_module, .cls_sizeof = sizeof(struct module)};
    class.cls_parent = host.mca_coll_base_module_t_class;
    struct module *module = ompi_comm_size(comm) > 1 ? new_object(&class, sizeof *module) : NULL;
    if (!module) {
        return NULL;
    }
    module->rank = ompi_comm_rank(comm);
    module->ranks = ompi_comm_size(comm);
    module->super.coll_module_enable = enable_module;
    module->super.coll_module_disable = disable_module;
    calls_install(&module->super);
    *module_priority = priority;
    return &module->super;
}

mca_coll_base_component_t mca_coll_uct_component = {
    .collm_version = {SERIES_COLL_VERSION, .mca_component_name = "uct",
                      MCA_BASE_MAKE_VERSION(component, OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION, OMPI_RELEASE_VERSION),
                      .mca_open_component = open_component, .mca_close_component = close_component,
                      .mca_register_component_params = register_parameters},
    .collm_init_query = init_query,
    .collm_comm_query = query,
};
