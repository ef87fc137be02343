/* The C half of the workarounds for osc/rdma. src/ompi/compat/osc_rdma.rs picks those that a job needs. */
#include "compat/osc_rdma.h"

#include "ompi_config.h"

#include "ompi/mca/osc/osc.h"
#include "ompi/win/win.h"

#include "btl/host.h"
#include "series_counts.h"
#include "series_osc_rdma.h"

#include <string.h>

static ompi_osc_base_component_select_fn_t real_select;
static ompi_osc_base_module_win_attach_fn_t real_attach;
static bool cswap_takes_lock;
static _Thread_local bool is_attaching;

static mca_base_framework_t *osc_framework(void)
{
    return host_find("ompi_osc_base_framework");
}

/* Open MPI 4.1 initialises its BTLs before it loads any osc component, so the parameters that
 * btl_uct_shim_set_osc_default changes do not exist yet. This registers them early. It then drops its
 * reference to the framework, or Open MPI's own close would not be the last.
 * Versions: 4.1.
 * Tests: those of btl_uct_shim_set_osc_default. */
void btl_uct_shim_register_osc(void)
{
    mca_base_framework_t *osc = osc_framework();
    if (osc && !host.mca_base_framework_is_registered(osc)) {
        host.mca_base_framework_register(osc, MCA_BASE_REGISTER_DEFAULT);
        osc->framework_refcnt--;
    }
}

/* Three defaults of osc/rdma fail on any BTL that has atomics. A value that the user has set stands.
 *
 * network_max_amo: MPI_Get_accumulate with a derived datatype fetches wrong values.
 * Versions: 4.1.0 to 4.1.4.
 * Test: test_get_accumulate_on_arrays in tests/mpi/test_atomics.py.
 *
 * acc_single_intrinsic: a rank swaps its own word by a load and a store, and so loses a remote swap.
 * Versions: 4.1.5 and later, and 5.0.
 * Test: test_the_owner_swaps_against_another_node in tests/mpi/test_atomics.py.
 *
 * max_attach: the 65th MPI_Win_attach fails.
 * Versions: 4.1 and 5.0.
 * Test: test_a_thousand_buffers_are_attached in tests/mpi/test_one_sided.py. */
bool btl_uct_shim_set_osc_default(const char *name, uint64_t *value)
{
    const mca_base_var_t *variable;
    int index = host.mca_base_var_find("ompi", "osc", "rdma", name);
    if (index < 0 || OPAL_SUCCESS != host.mca_base_var_get(index, &variable) || !variable->mbv_storage) {
        return false;
    }
    /* Copying the first bytes of `value` narrows it, because we build only for little-endian processors. */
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

/* osc/rdma keeps one registration handle for all the buffers of a dynamic window that share a page, and
 * goes on using it after its own buffer is detached. So the handle of an attached buffer must give access
 * to any attached buffer. btl_register_mem is not told why it is called, and this wrapper tells it.
 * Versions: 4.1 and 5.0.
 * Test: test_get_outlives_the_buffer_that_shares_its_page in tests/mpi/test_one_sided.py. */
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

/* Wraps osc/rdma's creation of a window, to install `attach` and for one more workaround: with
 * network_max_amo at 0 an accumulate is a get and a put under a lock. Compare-and-swap skips that lock, so
 * the put can overwrite its result.
 * Versions: 4.1.0 to 4.1.4.
 * Test: test_swaps_and_additions_lose_nothing_of_each_other in tests/mpi/test_atomics.py. */
static int select_window(ompi_win_t *window, void **base, size_t size, series_unit unit, struct ompi_communicator_t *comm,
                         struct opal_info_t *info, int flavor, int *model)
{
    int status = cswap_takes_lock
                     ? series_select_with_locked_cswap(real_select, window, base, size, unit, comm, info, flavor, model)
                     : real_select(window, base, size, unit, comm, info, flavor, model);
    if (OMPI_SUCCESS != status) {
        return status;
    }
    /* Each window has its own copy of osc/rdma's function table. */
    __atomic_store_n(&real_attach, window->w_osc_module->osc_win_attach, __ATOMIC_RELAXED);
    window->w_osc_module->osc_win_attach = attach;
    return status;
}

bool osc_rdma_window_size_matches(void)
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
    cswap_takes_lock = lock_swaps;
    OPAL_LIST_FOREACH (item, &osc->framework_components, mca_base_component_list_item_t) {
        ompi_osc_base_component_t *component = (ompi_osc_base_component_t *) item->cli_component;
        if (0 == strcmp(component->osc_version.mca_component_name, "rdma") && component->osc_select != select_window) {
            real_select = component->osc_select;
            component->osc_select = select_window;
        }
    }
}
