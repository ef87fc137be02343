/* Reads and sets the frameworks' lists of components, and tells which components won. */
#include "ompi_config.h"

#include "btl/host.h"

#include "common/built_in.h"
#include "common/communicators.h"

#include "ompi/mca/coll/coll.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *btl_uct_shim_registered_list(const char *framework)
{
    const char *const *list = NULL;
    int index = host.mca_base_var_find(NULL, framework, NULL, NULL);
    if (index < 0 || OPAL_SUCCESS != host.mca_base_var_get_value(index, &list, NULL, NULL)) {
        return NULL;
    }
    return *list ? *list : "";
}

void btl_uct_shim_set_list(const char *project, const char *framework, const char *list)
{
    char variable[64];
    int index = host.mca_base_var_find(NULL, framework, NULL, NULL);
    if (index >= 0) {
        host.mca_base_var_set_value(index, list, strlen(list) + 1, MCA_BASE_VAR_SOURCE_SET, NULL);
    }
    /* The name with its project goes before the one that users type. */
    snprintf(variable, sizeof variable, "OMPI_MCA_%s_%s", project, framework);
    setenv(variable, list, true);
}

void btl_uct_shim_search_folders(const char *path)
{
    int (*add)(const char *) = host_find("mca_base_component_repository_add");
    if (add) {
        add(path);
    }
}

bool btl_uct_shim_has_stock_btl(void)
{
    const mca_base_component_t *built_in;
    for (size_t i = 0; (built_in = built_in_at(host.opal_btl_base_framework, i)); i++) {
        if (0 == strcmp(built_in->mca_component_name, "uct")) {
            /* A preloaded stub has taken its place if the two differ. */
            return built_in == host_find_own("mca_btl_uct_component");
        }
    }
    return false;
}

bool btl_uct_shim_has_openshmem(void)
{
    return host_find("oshmem_shmem_initialized");
}

const char *btl_uct_shim_selected_pml(void)
{
    const mca_base_component_t *pml = host_find("mca_pml_base_selected_component");
    return pml ? pml->mca_component_name : NULL;
}

const char *btl_uct_shim_available_osc(size_t index)
{
    mca_base_framework_t *framework = host_find("ompi_osc_base_framework");
    mca_base_component_list_item_t *item;
    if (framework && host.mca_base_framework_is_registered(framework)) {
        OPAL_LIST_FOREACH (item, &framework->framework_components, mca_base_component_list_item_t) {
            if (0 == index--) {
                return item->cli_component->mca_component_name;
            }
        }
    }
    return NULL;
}

bool btl_uct_shim_has_our_btl(void)
{
    mca_btl_base_selected_module_t *item;
    OPAL_LIST_FOREACH (item, host.mca_btl_base_modules_initialized, mca_btl_base_selected_module_t) {
        if (item->btl_module == module_in_use) {
            return true;
        }
    }
    return false;
}

const char *btl_uct_shim_rival_btl(size_t index)
{
    mca_btl_base_selected_module_t *item;
    OPAL_LIST_FOREACH (item, host.mca_btl_base_modules_initialized, mca_btl_base_selected_module_t) {
        const mca_btl_base_module_t *other = item->btl_module;
        if (other != module_in_use && other->btl_exclusivity >= module_in_use->btl_exclusivity && 0 == index--) {
            return item->btl_component->btl_version.mca_component_name;
        }
    }
    return NULL;
}

/* A module does not point to its component, but its class is named after it. */
const char *btl_uct_shim_world_coll_class(void)
{
    const char *world = host_find("ompi_mpi_comm_world");
    ptrdiff_t shift;
    if (!world || !communicator_shift(host_find("ompi_mpi_comm_null"), host_find("ompi_mpi_group_null"), &shift)) {
        return NULL;
    }
    const mca_coll_base_comm_coll_t *table = SHIFTED(world, c_coll, shift);
    return table && table->coll_barrier_module ? table->coll_barrier_module->super.obj_class->cls_name : NULL;
}
