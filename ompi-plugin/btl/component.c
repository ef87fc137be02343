/* The component: what the host calls before there is a module. */
#include "btl/component.h"
#include "btl/host.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(mca_btl_base_component_t) == sizeof(struct btl_uct_component_storage), "component size");
extern mca_btl_base_component_t mca_btl_uct_component;

/* As `uct`, and as `uctrs` beside a built-in `uct`. The host's calls do not say which is meant. */
static struct instance first_name, second_name;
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

/* The second name serves only a job that asks for it, and then has the parameters to itself. */
static bool serves(const struct instance *instance)
{
    return btl_list_has("uctrs") == (instance == &second_name);
}

static void describe_instance(struct instance *instance)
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
    if (!refusal && serves(instance)) {
        describe_instance(instance);
        if (instance == &second_name) {
            parameters_answer_to_first_name();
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
        .threads = threads || *host.opal_uses_threads,
    };
}

uint32_t btl_uct_shim_meet_host(void)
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
    if (!serves(instance)) {
        return NULL;
    }
    if (refusal) {
        /* A job that did not ask for us hears nothing. */
        if (btl_list_has(name_of(instance))) {
            host_refuse(refusal);
        }
        return NULL;
    }
    /* A tool can change the btl list through MPI_T after the components have registered. Open MPI has then
     * deregistered the btl_uct_* parameters, and crashes on a synonym that reuses such a name, so none is
     * added here.
     * Test: test_chosen_through_the_tool_interface in tests/mpi/test_loading.py. */
    if (!instance->is_registered) {
        describe_instance(instance);
    }
    accelerator_bind();
    struct btl_uct_job job = describe_job(threads);
    job.btl_list = btl_list();
    job.component_name = name_of(instance);

    /* The host frees the array. */
    mca_btl_base_module_t **modules = malloc(sizeof *modules);
    if (!modules || !mca_btl_uct_open(&instance->module, module_limits(&instance->module), &job)) {
        free(modules);
        return NULL;
    }
    if (instance == &second_name) {
        counters_register("uct");
    }
    modules[(*count)++] = module_in_use = &instance->module;
    return modules;
}

/* 4.1 always says that there are progress threads. One that really starts turns the host's thread flag
 * on, which src/abi/threads.rs follows. */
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
ENTRY_POINTS(first_name)
ENTRY_POINTS(second_name)

void btl_uct_shim_adopt(mca_btl_base_component_t *component)
{
    bool first = 0 == strcmp(component->btl_version.mca_component_name, "uct");
    (first ? &first_name : &second_name)->component = component;
    component->btl_version.mca_register_component_params = first ? register_first_name : register_second_name;
    component->btl_init = first ? init_first_name : init_second_name;
    component->btl_progress = mca_btl_uct_component_progress;
}

__attribute__((constructor)) static void fill_own_component(void)
{
    mca_btl_uct_component = (mca_btl_base_component_t) COMPONENT_NAMED("uct");
    btl_uct_shim_adopt(&mca_btl_uct_component);
}
