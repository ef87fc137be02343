/* The constant part of the component struct, which the plugin and its stubs share. */
#pragma once

#include "opal_config.h"

#include "opal/mca/btl/btl.h"

#define COMPONENT_NAMED(name)                                                                      \
    {                                                                                              \
        .btl_version = {MCA_BTL_DEFAULT_VERSION(name)},                                            \
        .btl_data = {.param_field = MCA_BASE_METADATA_PARAM_NONE},                                 \
    }
