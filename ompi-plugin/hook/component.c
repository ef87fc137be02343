/* hook/uct: runs before Open MPI opens its other components, to apply btl_uct_use and btl_uct_stack, and again
 * once it has chosen among them. */
#include "ompi_config.h"

#include "ompi/constants.h"
#include "ompi/mca/hook/hook.h"

#include "btl_uct.h"
#include "common/host_symbols.h"
#include "common/plugin_loader.h"

#define PLUGIN(name) ((__typeof__(mca_hook_uct_##name) *) plugin_need("mca_hook_uct_" #name))

static int open_component(void)
{
    __typeof__(mca_hook_uct_open) *open = plugin_find("mca_hook_uct_open");
    return open && open(host_find("oshmem_shmem_initialized") && component_find("spml", "uct")) ? OMPI_SUCCESS : OMPI_ERR_NOT_AVAILABLE;
}

static void end_of_init(int argc, char **argv, int requested, int *provided)
{
    (void) argc, (void) argv, (void) requested, (void) provided;
    PLUGIN(judge)();
}

__attribute__((visibility("default"))) ompi_hook_base_component_t mca_hook_uct_component = {
    .hookm_version = {OMPI_HOOK_BASE_VERSION_1_0_0, .mca_component_name = "uct", OUR_VERSION, .mca_open_component = open_component},
    .hookm_mpi_init_bottom = end_of_init,
};
