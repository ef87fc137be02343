/* A framework's list of the components that are built into Open MPI. One preloaded library serves every series. */
#pragma once

#include "opal_config.h"

#include "opal/mca/base/mca_base_framework.h"

#include "common/host_symbols.h"
#include "series/supported.h"

/* From 6.0 on, an entry points to a pointer to its component. */
static inline bool entries_are_indirect(void)
{
    return host_find(SYMBOL_OF_6_0);
}

static inline const void **entries_of(const mca_base_framework_t *framework)
{
    return (const void **) framework->framework_static_components;
}

/* Null at the end of the list. */
static inline const mca_base_component_t *built_in_at(const mca_base_framework_t *framework, size_t index)
{
    const void *entry = entries_of(framework) ? entries_of(framework)[index] : NULL;
    return entry && entries_are_indirect() ? *(const void *const *) entry : entry;
}
