/* Part of libbtl_uct_preload.so. It adds our components to those that are built into Open MPI, so that they need no
 * component path, and so that an Open MPI without dlopen finds them at all. */
#include "opal_config.h"

#include "opal/constants.h"
#include "opal/mca/base/mca_base_framework.h"

#include "common/host_symbols.h"
#include "common/plugin_loader.h"

#include <stdlib.h>
#include <string.h>

static void add_built_in(mca_base_framework_t *framework, const char *name)
{
    const mca_base_component_t **old = framework->framework_static_components, **all, *ours;
    size_t count = 0;
    for (; old && old[count]; count++) {
        if (0 == strcmp(old[count]->mca_component_name, name)) {
            return;
        }
    }
    if ((ours = component_find(framework->framework_name, name)) && (all = calloc(count + 2, sizeof *all))) {
        for (size_t i = 0; i < count; i++) {
            all[i] = old[i];
        }
        all[count] = ours;
        framework->framework_static_components = all;
    }
}

/* A tool registers the frameworks long before they are opened, and Open MPI's own call of that may not reach us. */
#define ADDS_OURS_FIRST(function, flags_type)                                                      \
    __attribute__((visibility("default"))) int function(mca_base_framework_t *framework, flags_type flags) \
    {                                                                                              \
        __typeof__(function) *real = host_find_own(#function);                                     \
        add_built_in(framework, strcmp(framework->framework_name, "btl") ? "uct" : "uctrs");       \
        return real ? real(framework, flags) : OPAL_ERR_NOT_FOUND;                                 \
    }
ADDS_OURS_FIRST(mca_base_framework_register, mca_base_register_flag_t)
ADDS_OURS_FIRST(mca_base_framework_open, mca_base_open_flag_t)
