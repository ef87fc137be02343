/* Registers the MCA parameters and MPI_T counters that Rust describes, and exposes Open MPI's parsers. */
#include "btl/host.h"

#include <string.h>

/* Those that mca_btl_base_param_register gives every BTL. */
static const char *const GENERIC[] = {
    "exclusivity", "flags", "eager_limit", "rndv_eager_limit", "max_send_size", "get_limit", "get_alignment", "put_limit",
    "put_alignment", "rdma_pipeline_send_length", "rdma_pipeline_frag_size", "min_rdma_pipeline_size", "latency", "bandwidth",
};

/* Makes btl_uct_`name` a synonym of btl_uctrs_`name`, unless the stock BTL has registered it. */
static void add_uct_synonym(const char *name)
{
    if (host.mca_base_var_find("opal", "btl", "uct", name) < 0) {
        host.mca_base_var_register_synonym(host.mca_base_var_find("opal", "btl", "uctrs", name), "opal", "btl", "uct", name, 0);
    }
}

void parameters_register(struct instance *instance)
{
    const mca_base_component_t *version = &instance->component->btl_version;
    for (size_t i = 0; i < BTL_UCT_PARAMETERS; i++) {
        struct btl_uct_description parameter = mca_btl_uct_parameter(i);
        instance->parameters[i] = (char *) parameter.default_value;
        host.mca_base_component_var_register(version, parameter.name, parameter.help, MCA_BASE_VAR_TYPE_STRING, NULL, 0, 0,
                                             OPAL_INFO_LVL_1 + parameter.level - 1, MCA_BASE_VAR_SCOPE_READONLY, &instance->parameters[i]);
    }
}

void parameters_add_uct_synonyms(void)
{
    for (size_t i = 0; i < BTL_UCT_PARAMETERS; i++) {
        add_uct_synonym(mca_btl_uct_parameter(i).name);
    }
    for (size_t i = 0; i < sizeof GENERIC / sizeof *GENERIC; i++) {
        add_uct_synonym(GENERIC[i]);
    }
}

/* Setting mca_base_param_files to "none" turns off every list of parameter files. */
const char *btl_uct_shim_file_list(const char *name)
{
    char *const *all = host_parameter("mca", "base", "param_files");
    char *const *list = host_parameter("mca", "base", name);
    return all && *all && strcmp(*all, "none") && list ? *list : NULL;
}

void btl_uct_shim_parse_file(const char *path, opal_keyval_parse_fn_t on_line)
{
    host.opal_util_keyval_parse(path, on_line);
}

bool btl_uct_shim_parse_flags(const char *text, uint32_t *flags)
{
    mca_base_var_enum_t *names = &(*host.mca_btl_base_flag_enum)->super;
    int value;
    if (OPAL_SUCCESS != names->value_from_string(names, text, &value)) {
        return false;
    }
    *flags = value | MCA_BTL_FLAGS_RDMA_FLUSH;
    return true;
}

static int read_counter(const struct mca_base_pvar_t *variable, void *value, void *object)
{
    (void) object;
    *(unsigned long long *) value = mca_btl_uct_count((size_t) variable->ctx);
    return OPAL_SUCCESS;
}

void counters_register(const char *component_name)
{
    struct btl_uct_description counter;
    for (size_t i = 0; (counter = mca_btl_uct_counter(i)).name; i++) {
        host.mca_base_pvar_register("opal", "btl", component_name, counter.name, counter.help, OPAL_INFO_LVL_1 + counter.level - 1,
                                    MCA_BASE_PVAR_CLASS_COUNTER, MCA_BASE_VAR_TYPE_UNSIGNED_LONG_LONG, NULL, MCA_BASE_VAR_BIND_NO_OBJECT,
                                    MCA_BASE_PVAR_FLAG_READONLY | MCA_BASE_PVAR_FLAG_CONTINUOUS | MCA_BASE_PVAR_FLAG_IWG, read_counter, NULL, NULL, (void *) i);
    }
}
