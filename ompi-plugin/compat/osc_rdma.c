/* Access to osc/rdma's parameters and windows, for src/abi/osc_rdma.rs. */
#include "ompi_config.h"

#include "ompi/mca/osc/osc.h"
#include "ompi/win/win.h"

#include "btl/host.h"
#include "series_osc_rdma.h"

#include <string.h>

static ompi_osc_base_component_select_fn_t real_select;
static ompi_osc_base_module_win_attach_fn_t real_attach;
static bool locks_swaps;
static _Thread_local bool is_attaching;

static mca_base_framework_t *osc_framework(void)
{
    return host_find("ompi_osc_base_framework");
}

/* 4.1 starts its BTLs before it loads any osc component. Its own opening of the framework then finds
 * this step done, and counts as the only reference. */
void btl_uct_shim_register_osc(void)
{
    mca_base_framework_t *osc = osc_framework();
    if (osc && !host.mca_base_framework_is_registered(osc)) {
        host.mca_base_framework_register(osc, MCA_BASE_REGISTER_DEFAULT);
        osc->framework_refcnt--;
    }
}

bool btl_uct_shim_set_osc_default(const char *name, uint64_t *value)
{
    const mca_base_var_t *variable;
    int index = host.mca_base_var_find("ompi", "osc", "rdma", name);
    if (index < 0 || OPAL_SUCCESS != host.mca_base_var_get(index, &variable) || !variable->mbv_storage) {
        return false;
    }
    /* Each is a bool, an unsigned or an unsigned long, and the processor is little-endian. */
    size_t size = variable->mbv_type == MCA_BASE_VAR_TYPE_BOOL           ? sizeof(bool)
                  : variable->mbv_type == MCA_BASE_VAR_TYPE_UNSIGNED_INT ? sizeof(unsigned)
                                                                         : sizeof(unsigned long);
    if (variable->mbv_source == MCA_BASE_VAR_SOURCE_DEFAULT) {
        memcpy(variable->mbv_storage, value, size);
    }
    *value = 0;
    memcpy(value, variable->mbv_storage, size);
    return true;
}

static int attach(ompi_win_t *window, void *base, size_t size)
{
    is_attaching = true;
    int status = real_attach(window, base, size);
    is_attaching = false;
    return status;
}

bool btl_uct_shim_is_attaching(void)
{
    return is_attaching;
}

static int select_window(ompi_win_t *window, void **base, size_t size, int unit, struct ompi_communicator_t *comm,
                         struct opal_info_t *info, int flavor, int *model)
{
    int status = locks_swaps ? series_select_with_locked_cswap(real_select, window, base, size, unit, comm, info, flavor, model)
                             : real_select(window, base, size, unit, comm, info, flavor, model);
    if (OMPI_SUCCESS != status) {
        return status;
    }
    /* Each window has its own copy of osc/rdma's table. */
    __atomic_store_n(&real_attach, window->w_osc_module->osc_win_attach, __ATOMIC_RELAXED);
    window->w_osc_module->osc_win_attach = attach;
    return status;
}

bool osc_rdma_fits(void)
{
    const opal_class_t *window = host_find("ompi_win_t_class");
    return !window || window->cls_sizeof == sizeof(ompi_win_t);
}

void btl_uct_shim_watch_windows(bool lock_swaps)
{
    mca_base_framework_t *osc = osc_framework();
    mca_base_component_list_item_t *item;
    if (!osc) {
        return;
    }
    locks_swaps = lock_swaps;
    OPAL_LIST_FOREACH (item, &osc->framework_components, mca_base_component_list_item_t) {
        ompi_osc_base_component_t *component = (ompi_osc_base_component_t *) item->cli_component;
        if (0 == strcmp(component->osc_version.mca_component_name, "rdma") && component->osc_select != select_window) {
            real_select = component->osc_select;
            component->osc_select = select_window;
        }
    }
}
