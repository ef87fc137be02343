/* The BTL component: parameter registration and btl_init. */
#include "btl/host.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(mca_btl_base_component_t) == sizeof(struct btl_uct_component_storage), "component size");
extern mca_btl_base_component_t mca_btl_uct_component;

/* Open MPI passes no component to these callbacks, so each name has its own state and entry points. */
static struct instance as_uct, as_uctrs;
/* Why this Open MPI cannot run the plugin, or null. */
static const char *refusal;

static const char *name_of(const struct instance *instance)
{
    return instance->component->btl_version.mca_component_name;
}

static const char *btl_list(void)
{
    char *const *list = host_parameter("btl", NULL, NULL);
    return list && *list ? *list : "";
}

static bool btl_list_has(const char *name)
{
    return btl_list()[0] != '^' && strstr(btl_list(), name);
}

/* Only one name is active in a job: uctrs if the btl list includes it, and otherwise uct. An inactive uct
 * registers no parameters, which leaves the btl_uct_* names free to be synonyms. */
static bool is_active(const struct instance *instance)
{
    return btl_list_has("uctrs") == (instance == &as_uctrs);
}

static void register_variables(struct instance *instance)
{
    module_register(instance);
    parameters_register(instance);
    counters_register(name_of(instance));
    instance->is_registered = true;
}

static int register_instance(struct instance *instance)
{
    refusal = host_bind();
    instance->is_registered = false;
    if (!refusal && (is_active(instance) || instance == &as_uctrs)) {
        register_variables(instance);
        if (is_active(instance) && instance == &as_uctrs) {
            parameters_add_uct_synonyms();
        }
    }
    return OPAL_SUCCESS;
}

static struct btl_uct_job describe_job(bool threads)
{
    return (struct btl_uct_job){
        .name = btl_uct_shim_name(host.opal_proc_local_get()),
        .host_name = host.opal_process_info->nodename,
        .host_version = host.version,
        .host_components = host.opal_install_dirs->opallibdir,
        .ranks = modex_job_size(),
        .local_ranks = host.opal_process_info->num_local_peers + 1,
        .local_rank = host.opal_process_info->my_local_rank,
        .threads = threads || *host.opal_uses_threads,
    };
}

const char *btl_uct_shim_misfit(bool *reads_parameters)
{
    refusal = host_bind();
    *reads_parameters = host.mca_base_var_find && host.mca_base_var_get_value && host.mca_base_var_set_value && host.opal_util_keyval_parse;
    return refusal;
}

void btl_uct_shim_refuse(const char *why)
{
    host_refuse(why);
}

uint32_t btl_uct_shim_bind_host(void)
{
    if ((refusal = host_bind())) {
        host_refuse(refusal);
    }
    return host.opal_proc_local_get()->proc_name.vpid;
}

struct btl_uct_job btl_uct_shim_describe_job(void)
{
    return describe_job(false);
}

void btl_uct_shim_register_counters(void)
{
    counters_register("uct");
}

static mca_btl_base_module_t **init_instance(struct instance *instance, int *count, bool threads)
{
    *count = 0;
    if (!is_active(instance)) {
        return NULL;
    }
    if (refusal) {
        /* Stay silent in a job that did not ask for this BTL. */
        if (btl_list_has(name_of(instance))) {
            host_refuse(refusal);
        }
        return NULL;
    }
    /* A tool can change the btl list through MPI_T after the components have registered. Open MPI has then
     * deregistered the btl_uct_* parameters, and crashes on a synonym that reuses such a name, so none is
     * added here.
     * Versions: 4.1 and 5.0.
     * Test: test_chosen_through_the_tool_interface in tests/mpi/test_loading.py. */
    if (!instance->is_registered) {
        register_variables(instance);
    }
    btl_uct_shim_bind_accelerator();
    struct btl_uct_job job = describe_job(threads);
    job.btl_list = btl_list();
    job.component_name = name_of(instance);

    /* Open MPI frees the array. */
    mca_btl_base_module_t **modules = malloc(sizeof *modules);
    if (!modules || !mca_btl_uct_open(&instance->module, module_limits(&instance->module), &job)) {
        free(modules);
        return NULL;
    }
    if (instance == &as_uctrs) {
        counters_register("uct");
    }
    modules[(*count)++] = module_in_use = &instance->module;
    return modules;
}

/* `progress_threads` is ignored, because Open MPI 4.1 always passes true. A progress thread that really
 * starts sets opal_uses_threads, which src/ompi/runtime/threads.rs follows. */
#define ENTRY_POINTS(instance)                                                                     \
    static int register_##instance(void)                                                           \
    {                                                                                              \
        return register_instance(&instance);                                                       \
    }                                                                                              \
    static mca_btl_base_module_t **init_##instance(int *count, bool progress_threads, bool threads) \
    {                                                                                              \
        (void) progress_threads;                                                                   \
        return init_instance(&instance, count, threads);                                           \
    }
ENTRY_POINTS(as_uct)
ENTRY_POINTS(as_uctrs)

/* Makes a component struct, ours or a stub's, the BTL under the name that it holds. */
void btl_uct_shim_adopt(mca_btl_base_component_t *component)
{
    bool is_uct = strcmp(component->btl_version.mca_component_name, "uctrs");
    (is_uct ? &as_uct : &as_uctrs)->component = component;
    *component = (mca_btl_base_component_t){
        .btl_version = {MCA_BTL_DEFAULT_VERSION("uct"), .mca_register_component_params = is_uct ? register_as_uct : register_as_uctrs},
        .btl_data = {.param_field = MCA_BASE_METADATA_PARAM_NONE},
        .btl_init = is_uct ? init_as_uct : init_as_uctrs,
        .btl_progress = mca_btl_uct_component_progress,
    };
    mca_base_component_t *version = &component->btl_version;
    strcpy(version->mca_component_name, is_uct ? "uct" : "uctrs");
    version->mca_component_major_version = BTL_UCT_MAJOR;
    version->mca_component_minor_version = BTL_UCT_MINOR;
    version->mca_component_release_version = BTL_UCT_PATCH;
}

/* rustc exports only what Rust defines, so Rust defines the struct's storage and this fills it in. */
__attribute__((constructor)) static void fill_own_component(void)
{
    btl_uct_shim_adopt(&mca_btl_uct_component);
}
