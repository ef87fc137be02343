/* coll/uct: the component, and its module for each communicator. */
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
    ADD(priority, "auto", "100 puts coll/uct above the other components, and 0 turns it off. auto is 100 if the coll list names uct, if btl_uct_stack is all, or beside spml/uct on Open MPI 5.0, and otherwise 0");
    ADD(radix, "4", "The most ranks that meet in one round of a schedule (2 to 64)");
    ADD(size_limit, "unlimited", "The most bytes in one rank's input or result. Larger collectives go to the component underneath");
    ADD(banks, "8", "The banks of a link, each for 32 KiB at most. A rank can send so many pieces ahead of its receiver (3 to 1024)");
    ADD(communicators, "unlimited", "Communicators whose Open MPI context id is below this are served. The others go to the component underneath");
    ADD(barrier, "knomial", "The barrier's schedule: knomial, recursive_doubling or fan_in_out");
    ADD(allgather, "knomial", "The allgather's schedule: knomial or neighbour_exchange");
    return OMPI_SUCCESS;
}

/* Why coll/uct cannot run in this job, or null. All ranks find the same. */
static const char *obstacle(int our_priority)
{
    const bool *tolerates_faults = host_find("ompi_ftmpi_enabled");
    if (tolerates_faults && *tolerates_faults) {
        return "it cannot survive a failed rank, and this job tolerates them";
    }
    if (host.ompi_coll_base_nbc_request_t_class->cls_sizeof > REQUEST_ROOM) {
        return "this Open MPI's requests are larger than any that it knows";
    }
    return han_is_below(our_priority) ? "it cannot run above the coll/han of Open MPI 4.1" : NULL;
}

static int open_component(void)
{
    const char *typed = parameters.priority.typed, *why;
    bool is_asked_for = list_names_us("coll") || (typed && strcmp(typed, parameters.priority.default_value));
    if (!is_asked_for && !plugin_is_loaded()) {
        return OMPI_ERR_NOT_AVAILABLE;
    }
#define BIND_OURS(name) plugin.name = plugin_need("mca_coll_uct_" #name);
    PLUGIN_FUNCTIONS(BIND_OURS)
    int wanted = plugin.priority(&parameters, list_names_us("coll"));
    if (!wanted) {
        return OMPI_ERR_NOT_AVAILABLE;
    }
    HOST_SYMBOLS(BIND_HOSTS)
    if ((why = obstacle(wanted))) {
        plugin.decline(why, is_asked_for);
        return OMPI_ERR_NOT_AVAILABLE;
    }
    plugin.open(&parameters, FOR_THE_PLUGIN);
    objects_bind();
    priority = wanted;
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
    (void) progress_threads, (void) threads;
    buffers_prepare();
    return OMPI_SUCCESS;
}

/* Ranks of another job may not run coll/uct, and no rank could tell. */
static bool is_within_our_job(ompi_communicator_t *comm, const struct module *module)
{
    uint32_t job = FOR_THE_PLUGIN.name_of(comm, module->rank).job;
    for (int rank = 0; rank < module->ranks; rank++) {
        if (FOR_THE_PLUGIN.name_of(comm, rank).job != job) {
            return false;
        }
    }
    return true;
}

static int enable_module(mca_coll_base_module_t *base, ompi_communicator_t *comm)
{
    struct module *module = (struct module *) base;
    mca_coll_base_comm_coll_t *below = SHIFTED(comm, c_coll, host.shift);
    uint64_t id[2];
#define IS_MISSING(form) || !below->coll_##form##_module
#define ARE_MISSING(name) EACH_FORM(IS_MISSING, name)
    if (OMPI_COMM_IS_INTER(comm) || !is_within_our_job(comm, module) COLLECTIVES(ARE_MISSING)) {
        return OMPI_ERR_NOT_AVAILABLE;
    }
    bool is_extended = series_context_id(comm, id);
    module->team = plugin.join(comm, &id, is_extended, module->rank, module->ranks);
    module->keeps_broadcasts = is_han(below->coll_bcast_module);
#define KEEP(form)                                                                                 \
    module->form = below->coll_##form;                                                             \
    module->form##_module = below->coll_##form##_module;                                           \
    OBJ_RETAIN(module->form##_module);                                                             \
    if (SERIES_COLL_INSTALLS_ITSELF) {                                                             \
        below->coll_##form = base->coll_##form, below->coll_##form##_module = base;                \
    }
#define KEEP_ALL(name) EACH_FORM(KEEP, name)
    COLLECTIVES(KEEP_ALL)
    return OMPI_SUCCESS;
}

/* The destructor is too late to give memory back, because another component may retain this module for ever.
 * Before 6.0, Open MPI calls this once for each collective that the module provides, so it must be idempotent. */
static int disable_module(mca_coll_base_module_t *base, ompi_communicator_t *comm)
{
    struct module *module = (struct module *) base;
    mca_coll_base_comm_coll_t *table = SERIES_COLL_INSTALLS_ITSELF && comm ? SHIFTED(comm, c_coll, host.shift) : NULL;
    if (module->team) {
        plugin.leave(module->team);
        module->team = NULL;
#define RELEASE(form)                                                                              \
    if (table && table->coll_##form##_module == base) {                                            \
        table->coll_##form = module->form, table->coll_##form##_module = module->form##_module;    \
    }                                                                                              \
    OBJ_RELEASE(module->form##_module);
#define RELEASE_ALL(name) EACH_FORM(RELEASE, name)
        COLLECTIVES(RELEASE_ALL)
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
    /* MPI_COMM_NULL does not exist yet when the component opens. */
    if (!communicator_shift(host.ompi_mpi_comm_null, host.ompi_mpi_group_null, &host.shift)) {
        host_refuse("coll/uct cannot find the groups in this Open MPI's communicators. Set coll_uct_priority to 0.");
    }
    int ranks = SHIFTED(comm, c_local_group, host.shift)->grp_proc_count;
    struct module *module = ranks > 1 ? new_object(&class, sizeof *module) : NULL;
    if (!module) {
        return NULL;
    }
    module->rank = ompi_comm_rank(comm);
    module->ranks = ranks;
    module->super.coll_module_enable = enable_module;
    module->super.coll_module_disable = disable_module;
    calls_install(&module->super);
    *module_priority = priority;
    return &module->super;
}

mca_coll_base_component_t mca_coll_uct_component = {
    .collm_version = {SERIES_COLL_VERSION, .mca_component_name = "uct",
                      OUR_VERSION,
                      .mca_open_component = open_component, .mca_close_component = close_component,
                      .mca_register_component_params = register_parameters},
    .collm_init_query = init_query,
    .collm_comm_query = query,
};
