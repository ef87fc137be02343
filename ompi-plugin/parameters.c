/* Registers the parameters and counters that Rust describes. */
#include "host.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const GENERIC[] = {
    "exclusivity", "flags", "eager_limit", "rndv_eager_limit", "max_send_size", "get_limit", "get_alignment", "put_limit",
    "put_alignment", "rdma_pipeline_send_length", "rdma_pipeline_frag_size", "min_rdma_pipeline_size", "latency", "bandwidth",
};

static bool is_set_by_user(const mca_base_var_t *variable)
{
    return variable->mbv_storage && variable->mbv_source != MCA_BASE_VAR_SOURCE_DEFAULT;
}

/* A string, a number or a switch as text, to be freed; or null. */
static char *text_of(const mca_base_var_t *variable)
{
    const mca_base_var_storage_t *value = variable->mbv_storage;
    char number[32];
    if (variable->mbv_type == MCA_BASE_VAR_TYPE_STRING) {
        return value->stringval ? strdup(value->stringval) : NULL;
    }
    snprintf(number, sizeof number, "%d", variable->mbv_type == MCA_BASE_VAR_TYPE_BOOL ? value->boolval : value->intval);
    return strdup(number);
}

/* Copies a value that the user gave to a parameter of another `uct` component. */
static void inherit(const mca_base_var_t *ours, const mca_base_var_t *theirs)
{
    if (!is_set_by_user(theirs) || is_set_by_user(ours)) {
        return;
    }
    if (ours->mbv_type != MCA_BASE_VAR_TYPE_STRING) {
        memcpy(ours->mbv_storage, theirs->mbv_storage, ours->mbv_type == MCA_BASE_VAR_TYPE_SIZE_T ? sizeof(size_t) : sizeof(int));
        return;
    }
    free(ours->mbv_storage->stringval);
    ours->mbv_storage->stringval = text_of(theirs);
}

/* Makes btl_uct_NAME set btl_uctrs_NAME. */
static void answer_to_first_name(const char *name)
{
    int ours = host.mca_base_var_find("opal", "btl", "uctrs", name);
    int theirs = host.mca_base_var_find("opal", "btl", "uct", name);
    const mca_base_var_t *our_variable, *their_variable;
    if (theirs < 0) {
        host.mca_base_var_register_synonym(ours, "opal", "btl", "uct", name, 0);
    } else if (OPAL_SUCCESS == host.mca_base_var_get(ours, &our_variable) && OPAL_SUCCESS == host.mca_base_var_get(theirs, &their_variable)) {
        inherit(our_variable, their_variable);
    }
}

void parameters_register(struct instance *instance)
{
    const mca_base_component_t *version = &instance->component->btl_version;
    bool second_name = strcmp(version->mca_component_name, "uct");
    for (size_t i = 0; i < BTL_UCT_PARAMETERS; i++) {
        struct btl_uct_description parameter = mca_btl_uct_parameter(i);
        instance->parameters[i] = (char *) parameter.default_value;
        host.mca_base_component_var_register(version, parameter.name, parameter.help, MCA_BASE_VAR_TYPE_STRING, NULL, 0, 0,
                                             OPAL_INFO_LVL_1 + parameter.level - 1, MCA_BASE_VAR_SCOPE_READONLY, &instance->parameters[i]);
        if (second_name) {
            answer_to_first_name(parameter.name);
        }
    }
    for (size_t i = 0; second_name && i < sizeof GENERIC / sizeof *GENERIC; i++) {
        answer_to_first_name(GENERIC[i]);
    }
}

/* What the user gave to a parameter, to be freed; or null. `storage` is for the host to keep it in. */
static char *typed_value(struct btl_uct_description parameter, char **storage)
{
    const mca_base_var_t *variable;
    char name[100];
    int index = host.mca_base_var_find("opal", "btl", "uctrs", parameter.name);
    index = index >= 0 ? index : host.mca_base_var_find("opal", "btl", "uct", parameter.name);
    if (index < 0) {
        *storage = (char *) parameter.default_value;
        index = host.mca_base_var_register("opal", "btl", "uct", parameter.name, parameter.help, MCA_BASE_VAR_TYPE_STRING, NULL, 0, 0,
                                           OPAL_INFO_LVL_1 + parameter.level - 1, MCA_BASE_VAR_SCOPE_READONLY, storage);
    }
    if (index >= 0 && OPAL_SUCCESS == host.mca_base_var_get(index, &variable)) {
        return is_set_by_user(variable) ? text_of(variable) : NULL;
    }
    /* A stock btl/uct that has been closed keeps the name for its own type. */
    snprintf(name, sizeof name, "OMPI_MCA_btl_uct_%s", parameter.name);
    return getenv(name) ? strdup(getenv(name)) : NULL;
}

void parameters_read(const char *values[BTL_UCT_PARAMETERS])
{
    static char *storage[BTL_UCT_PARAMETERS], *typed[BTL_UCT_PARAMETERS];
    for (size_t i = 0; i < BTL_UCT_PARAMETERS; i++) {
        free(typed[i]);
        values[i] = typed[i] = typed_value(mca_btl_uct_parameter(i), &storage[i]);
    }
}

/* Across nodes, osc/rdma swaps a rank's own word by a plain load and store, under a lock that remote
 * swaps do not take. From 4.1.5 on this parameter only makes the owner call the BTL like the others.
 * Before, the owner does so anyway. */
void parameters_make_swaps_atomic(void)
{
    const mca_base_var_t *variable;
    int patch, index = host.mca_base_var_find("ompi", "osc", "rdma", "acc_single_intrinsic");
    if (index < 0 || (1 == sscanf(host.version, "4.1.%d", &patch) && patch < 5)) {
        return;
    }
    if (OPAL_SUCCESS == host.mca_base_var_get(index, &variable) && variable->mbv_storage && !is_set_by_user(variable)) {
        variable->mbv_storage->boolval = true;
    }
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
