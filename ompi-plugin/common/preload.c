/* Part of libbtl_uct_preload.so. It adds our components to those that are built into Open MPI, so that they need no
 * component path, and so that an Open MPI without dlopen finds them at all. */
#include "common/built_in.h"

#include "opal/constants.h"

#include "common/plugin_loader.h"

#include <stdlib.h>
#include <string.h>

static void add_built_in(mca_base_framework_t *framework, const char *name)
{
    const mca_base_component_t *other, *ours;
    const void **all;
    size_t count = 0;
    for (; (other = built_in_at(framework, count)); count++) {
        if (0 == strcmp(other->mca_component_name, name)) {
            return;
        }
    }
    /* After the null that ends the list comes the pointer for an indirect entry. */
    if ((ours = component_find(framework->framework_name, name)) && (all = calloc(count + 3, sizeof *all))) {
        for (size_t i = 0; i < count; i++) {
            all[i] = entries_of(framework)[i];
        }
        all[count + 2] = ours;
        all[count] = entries_are_indirect() ? (const void *) &all[count + 2] : ours;
        framework->framework_static_components = (void *) all;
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
